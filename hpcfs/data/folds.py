"""Stratified splits that keep groups together. Only NumPy is imported, so that workers start quickly."""

import numpy as np

Split = tuple[np.ndarray, np.ndarray]
"""Training rows and held-out rows."""


def assign_folds(y: np.ndarray, count: int, rng: np.random.Generator, groups: np.ndarray | None = None) -> np.ndarray:
    """Return each row's fold index, below `count`, stratified by `y`. No fold is empty."""
    if groups is None:
        order = rng.permutation(len(y))
        fold = np.empty(len(y), np.int64)
        fold[order[np.argsort(y[order], kind="stable")]] = np.arange(len(y)) % count
        return fold
    groups = np.unique(groups, return_inverse=True)[1]
    weights = np.zeros((groups.max() + 1, y.max() + 1))
    np.add.at(weights, (groups, y), 1 / np.bincount(y)[y])
    order = rng.permutation(len(weights))
    fold_weights, fold = np.zeros((min(count, len(weights)), weights.shape[1])), np.empty(len(weights), np.int64)
    for group in order[np.argsort(-weights[order].max(axis=1), kind="stable")]:
        # The largest groups go first, each to the fold with the least weight in its classes.
        fold[group] = np.lexsort((fold_weights.sum(axis=1), (fold_weights * weights[group]).sum(axis=1).round(12)))[0]
        fold_weights[fold[group]] += weights[group]
    return fold[groups]


def convert_folds_to_splits(fold: np.ndarray) -> list[Split]:
    """Return a split for each distinct value of `fold`, with its rows as the test rows."""
    return [(np.flatnonzero(fold != value), np.flatnonzero(fold == value)) for value in np.unique(fold)]


def draw_holdout_split(
    y: np.ndarray, fraction: float, rng: np.random.Generator, groups: np.ndarray | None = None
) -> Split:
    """Hold out about `fraction` of every class, and at least one row (or group) on each side."""
    units = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
    labels = y
    if groups is not None:
        counts = np.zeros((units.max() + 1, y.max() + 1))
        np.add.at(counts, (units, y), 1)
        labels = counts.argmax(axis=1)
    position, is_test = np.empty(len(labels)), np.zeros(len(labels), bool)
    for label in np.flatnonzero(np.bincount(labels)):
        members = rng.permutation(np.flatnonzero(labels == label))
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
    is_test[np.argsort(position, kind="stable")[: min(max(round(fraction * len(labels)), 1), len(labels) - 1)]] = True
    return np.flatnonzero(~is_test[units]), np.flatnonzero(is_test[units])
