"""Aligns batches to a common scale by within-batch ranking."""

import numpy as np

from hpcfs.preprocessing.imputation import MedianImputer, compute_low_fill
from hpcfs.preprocessing.ranking import UNIT_VARIANCE, compute_midranks

MIN_BATCH_ROWS = 6
"""The minimum batch size. A smaller batch has noisy ranks, and its quantiles would disclose sample values."""
POOLED_BATCH = "(small batches)"
MIN_WEIGHTED_CLASS_SIZE = 3
"""The lower bound on a class's count within a batch, which limits the weight of one sample."""


def get_batch_rows(batches: np.ndarray | None, row_count: int = 0) -> dict[str, np.ndarray]:
    """Return the rows of each batch by name. If `batches` is None, `row_count` rows form one unnamed batch."""
    names = np.full(row_count, "") if batches is None else batches
    return {name: np.flatnonzero(names == name) for name in np.unique(names).tolist()}


def merge_small_batches(batches: np.ndarray) -> np.ndarray:
    """Merge small batches into one batch if their total size suffices, and otherwise into the largest batch."""
    names, codes, sizes = np.unique(batches, return_inverse=True, return_counts=True)
    is_small = sizes[codes] < MIN_BATCH_ROWS
    return np.where(is_small, POOLED_BATCH if is_small.sum() >= MIN_BATCH_ROWS else names[sizes.argmax()], batches)


def compute_class_weights(class_codes: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(np.bincount(class_codes)[class_codes], MIN_WEIGHTED_CLASS_SIZE)


def impute_within_batch(block: np.ndarray, undetected: np.ndarray) -> np.ndarray:
    """Impute `block` from itself: below the minimum in the `undetected` columns, and otherwise by the median."""
    if not (missing := np.isnan(block)).any():
        return block
    return np.where(missing, np.where(undetected, compute_low_fill(block), MedianImputer.fit(block).fill), block)


def rank_within_batch(block: np.ndarray, weights: np.ndarray, below_limit: np.ndarray) -> np.ndarray:
    """Return weighted ranks with mean 0 and, if there are no ties, variance 1.

    In a column with `below_limit` elements, detection weighs as much as the rank, which separates low from missing.
    """
    weights, is_censored = weights / weights.sum(), below_limit.any(axis=0)
    ranks = compute_midranks(block, weights)
    if is_censored.any():
        detection_ranks = compute_midranks(1.0 - below_limit[:, is_censored], weights)
        ranks[:, is_censored] = (ranks[:, is_censored] + detection_ranks) / 2
    return (ranks - 0.5) * UNIT_VARIANCE


def _compute_batch_offsets(scores: np.ndarray, class_codes: np.ndarray, batches: list[np.ndarray]) -> np.ndarray:
    """Return batches x columns offsets that move a batch that lacks a class to the mean of the classes it has."""
    has_class = np.array([np.bincount(class_codes[rows], minlength=class_codes.max() + 1) > 0 for rows in batches])
    if has_class.all():
        return np.zeros((len(batches), scores.shape[1]))
    batch, code = np.nonzero(has_class)
    means = np.array([scores[batches[b]][class_codes[batches[b]] == c].mean(axis=0) for b, c in zip(batch, code)])
    fractions = has_class / has_class.sum(axis=1, keepdims=True)
    effects = np.linalg.pinv(np.eye(has_class.shape[1])[code] - fractions[batch]) @ means
    return fractions @ effects


def compute_aligned_scores(
    block: np.ndarray, class_codes: np.ndarray, batches: list[np.ndarray], undetected: np.ndarray, shrinkage: np.ndarray
) -> np.ndarray:
    """Return the training rows on the common scale. `batches` holds the rows of each.

    A column with `shrinkage` 1 is ranked with balanced class weights per batch, and one with 0 is unweighted.
    """
    balanced, unweighted = np.empty(block.shape, order="F"), np.zeros(block.shape, order="F")
    for rows in batches:
        filled = impute_within_batch(block[rows], undetected)
        below_limit = np.isnan(block[rows]) & undetected
        balanced[rows] = rank_within_batch(filled, compute_class_weights(class_codes[rows]), below_limit)
        if (shrinkage < 1).any():
            unweighted[rows] = rank_within_batch(filled, np.ones(len(rows)), below_limit)
    for rows, offset in zip(batches, _compute_batch_offsets(balanced, class_codes, batches)):
        balanced[rows] += offset
    return shrinkage * balanced + (1 - shrinkage) * unweighted
