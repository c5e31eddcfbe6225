"""Inner cross-validation folds of the training rows, used to score feature subsets."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

import numpy as np

from hpcfs.data.folds import Split, assign_folds, convert_folds_to_splits
from hpcfs.data.samples import SampleSet
from hpcfs.errors import InputError, require_count


@runtime_checkable
class Splitter(Protocol):
    def split(self, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> Iterable[Split]: ...


CrossValidation = int | Splitter | Iterable[Split]


def build_inner_splits(samples: SampleSet, cv: CrossValidation, rng: np.random.Generator) -> list[Split]:
    """Return the splits of `cv`: a fold count, a scikit-learn splitter or an iterable of index pairs."""
    strata, rows = samples.target.strata, np.arange(len(samples))
    pairs: Iterable[Split]
    if isinstance(cv, str) or not isinstance(cv, Splitter | Iterable):
        require_count("cv", cv, 2)
        pairs = convert_folds_to_splits(assign_folds(strata, int(cv), rng, samples.groups))
    else:
        pairs = cv.split(rows[:, None], strata, samples.groups) if isinstance(cv, Splitter) else cv
    splits = [(rows[train], rows[test]) for train, test in pairs]
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError("cross-validation needs training and test rows in every fold, and so two groups or more")
    return splits
