"""Correlated proxies: features that could replace a feature of the panel."""

import numpy as np

from hpcfs.matrix.blocks import Block, to_dense
from hpcfs.preprocessing.products import Multiplier, Query
from hpcfs.selection.filter_cache import FilterCache
from hpcfs.selection.filters.discoveries import get_test_scaling
from hpcfs.selection.passes import find_largest
from hpcfs.selection.result import CorrelatedProxies

MIN_CORRELATION, MAX_PROXIES, MAX_PANEL_SIZE = 0.8, 5, 100
SCREENED_COLUMNS, MIN_SCREENED_CORRELATION = 3000, 0.7
"""In a large matrix: the columns that are compared, and the approximate correlation that earns an exact one."""


def _compute_mean_and_sd(X: Block) -> tuple[np.ndarray, np.ndarray]:
    means = X.mean(axis=0)
    return means, np.sqrt(np.maximum((X * X).mean(axis=0) - means**2, 1e-12))


def _screen_proxies(filters: FilterCache, panel: np.ndarray) -> np.ndarray:
    """Return the best approximate matches of `panel`, among the columns most associated with the target."""
    train, r2 = filters.task.preprocessor, np.where(filters.allowed, filters.associations.r2, -1)
    columns = np.sort(find_largest(r2, SCREENED_COLUMNS, above=-1))
    if not len(columns := np.setdiff1d(columns, panel)):
        return columns
    scaling = get_test_scaling(train)
    multiplier = Multiplier([Query(train, scaling, train.standardize_columns(panel, scaling) / len(train))])
    parts = list(train.samples.split_columns(len(columns)))
    correlations = np.abs(
        np.hstack(filters.workers.map(lambda part: multiplier.multiply(columns[part])[0].values, parts))
    )
    best = np.argsort(-correlations, axis=1, kind="stable")[:, :MAX_PROXIES]
    return np.unique(columns[best[np.take_along_axis(correlations, best, 1) >= MIN_SCREENED_CORRELATION]])


def find_correlated_proxies(filters: FilterCache, panel: np.ndarray) -> CorrelatedProxies | None:
    """Return, for each feature of `panel`, the other features with the highest absolute Spearman correlation."""
    if not 0 < len(panel) <= MAX_PANEL_SIZE:
        return None
    train, scaling = filters.task.preprocessor, get_test_scaling(filters.task.preprocessor)
    others = _screen_proxies(filters, panel) if train.samples.matrix.is_large else filters.columns
    if not len(others := np.setdiff1d(others, panel, assume_unique=True)):
        return None
    ranks = to_dense(train.transform_columns(panel, scaling))
    means, sds = _compute_mean_and_sd(ranks)
    standardized = (ranks - means) / sds / len(ranks)

    def find_matches(block: slice) -> list[tuple[float, int, int, float]]:
        X = train.transform_columns(others[block], scaling)
        correlations = X.T @ standardized / _compute_mean_and_sd(X)[1][:, None]
        rows, panel_indices = np.nonzero(np.abs(correlations) >= MIN_CORRELATION)
        values = correlations[rows, panel_indices].round(6)
        return list(zip(-np.abs(values), others[block][rows], panel_indices, values))

    columns, correlations = np.full((len(panel), MAX_PROXIES), -1), np.zeros((len(panel), MAX_PROXIES))
    counts = np.zeros(len(panel), int)
    parts = filters.task.workers.map(find_matches, list(train.samples.split_columns(len(others))))
    for _, column, index, value in sorted(match for part in parts for match in part):
        if counts[index] < MAX_PROXIES:
            columns[index, counts[index]], correlations[index, counts[index]] = column, value
            counts[index] += 1
    return CorrelatedProxies(columns, correlations)
