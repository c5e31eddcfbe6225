"""Function interfaces to the filter methods."""

from typing import Any

import numpy as np

from hpcfs.data.arguments import build_sample_set
from hpcfs.errors import build_unknown_error, require_count
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.filters.bins import bin_columns
from hpcfs.selection.filters.entropy import CRITERIA
from hpcfs.selection.filters.greedy import GreedyRanking
from hpcfs.selection.filters.relief import Relief


def rank_features(X: Any, y: Any, criterion: str, k: int | None = None, bins: int = 3) -> np.ndarray:
    """Rank the columns of `X` by a greedy information criterion.

    Parameters
    ----------
    X, y
        A samples x features matrix or DataFrame, and each sample's outcome.
    criterion : {"mifs", "mrmr", "jmi", "icap", "cife", "disr"}
    k, bins : int
        The maximum number of columns to return (default: all), and the number of equal-frequency bins per column.

    Returns
    -------
    ndarray
        Column indices in selection order. Ties go to the lowest index, and constant columns are left out.
    """
    if str(criterion).lower() not in CRITERIA:
        raise build_unknown_error("criterion", str(criterion), CRITERIA)
    require_count("bins", bins, 2, 64)
    if k is not None:
        require_count("k", k, 1)
    train = Preprocessor(build_sample_set(X, y), "median")
    columns = train.find_candidate_columns()
    if not len(columns):
        return columns
    binned = bin_columns(train, columns, bins)
    ranking = GreedyRanking(binned, train.target.class_codes, [criterion.lower()], k or len(columns))
    return columns[ranking.run_to_completion().picks[0]]


def relieff(X: Any, y: Any, n_neighbors: int = 10) -> np.ndarray:
    """Compute the ReliefF weight of each column of `X` for the outcome `y`.

    Parameters
    ----------
    n_neighbors : int
        The number of nearest neighbors per sample and class. For `X` and `y`, see `rank_features`.

    Returns
    -------
    ndarray
        Weights from -1 to 1. Higher is better; a constant column gets 0.
    """
    require_count("n_neighbors", n_neighbors, 1)
    train = Preprocessor(build_sample_set(X, y), "median")
    return Relief(train, np.arange(train.samples.n_features), n_neighbors).run_to_completion().weights
