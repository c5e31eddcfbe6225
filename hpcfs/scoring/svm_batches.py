"""Fits a small subset on many small classes, by assigning one class pair and fold to each lane of `svm_lanes`."""

import numpy as np

from hpcfs.kernels.jit import jit_helper, jit_no_refcount
from hpcfs.scoring.layout import Folds
from hpcfs.scoring.svm_lanes import ALL_LANES, Batch, create_batch, solve_batch
from hpcfs.scoring.svm_problem import LANES

MAX_PAIR_ROWS, MAX_FEATURES = 128, 16
"""The row and feature limits for batching, beyond which solving one pair at a time is faster."""
MAX_SCALED_COST = 300.0
"""Limit on cost * squared value, above which single precision may fail."""


@jit_no_refcount
def _count_max_pair_rows(folds: Folds) -> int:
    """Return the maximum training row count of a class pair in `folds`, or 0 if a fold lacks a class."""
    maximum = 0
    for fold in range(len(folds.weights)):
        first = second = 0
        for label in range(len(folds.starts) - 1):
            count = 0
            for row in range(folds.starts[label], folds.starts[label + 1]):
                count += folds.train[fold, row] > 0
            if not count:
                return 0
            first, second = max(first, count), max(second, min(first, count))
        maximum = max(maximum, first + second)
    return maximum


@jit_no_refcount
def _fill_lane(
    batch: Batch, lane: int, block: np.ndarray, folds: Folds, fold: int, class_a: int, class_b: int, cost: float
) -> None:
    n_features, offset = len(block), lane
    for label, sign in ((class_a, np.float32(1)), (class_b, np.float32(-1))):
        class_cost = np.float32(cost * folds.weights[fold, label])
        for row in range(np.uint64(folds.starts[label]), np.uint64(folds.starts[label + 1])):
            if folds.train[fold, row]:
                for feature in range(n_features):
                    batch.signed[feature, np.uint64(offset)] = sign * block[feature, row]
                batch.signed[n_features, np.uint64(offset)] = sign
                batch.costs[np.uint64(offset)] = class_cost
                offset += LANES
    for padding in range(offset, len(batch.costs), LANES):
        batch.costs[padding] = cost
        for feature in range(n_features + 1):
            batch.signed[feature, padding] = 0


@jit_helper
def fit_all_pairs(block: np.ndarray, folds: Folds, cost: float, enabled: bool) -> np.ndarray:
    """Return the fits as pairs x folds x (weights, intercept); empty if not applicable or not converged."""
    n_features, n_classes, n_folds = len(block), len(folds.starts) - 1, len(folds.weights)
    n_points = _count_max_pair_rows(folds) if enabled and n_classes > 2 and n_features <= MAX_FEATURES else 0
    max_square = np.float32(0)
    for value in block.ravel()[: block.size if n_points else 0]:
        max_square = max(max_square, value * value)
    is_applicable = 0 < n_points <= MAX_PAIR_ROWS and cost * max_square < MAX_SCALED_COST
    n_pairs = n_classes * (n_classes - 1) // 2 if is_applicable else 0
    fits = np.empty((n_pairs, n_folds, n_features + 1), np.float32)
    if not is_applicable:
        return fits
    batch, n_solved, n_filled = create_batch(n_features, n_points), 0, 0
    for class_a in range(n_classes):
        for class_b in range(class_a + 1, n_classes):
            for fold in range(n_folds):
                is_last = class_a == n_classes - 2 and fold == n_folds - 1
                for lane in range(n_filled, LANES if is_last else n_filled + 1):
                    _fill_lane(batch, lane, block, folds, fold, class_a, class_b, cost)
                n_filled += 1
                if n_filled == LANES or is_last:
                    if solve_batch(batch) != ALL_LANES:
                        return fits[:0]
                    for lane in range(n_filled):
                        pair, lane_fold = divmod(n_solved + lane, n_folds)
                        for feature in range(n_features + 1):
                            fits[pair, lane_fold, feature] = batch.w[feature * LANES + lane]
                    n_solved, n_filled = n_solved + n_filled, 0
    return fits
