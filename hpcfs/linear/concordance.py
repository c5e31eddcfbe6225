"""Comparable and concordant pairs of survival samples, for the concordance index."""

import numpy as np

from hpcfs.data.targets.risk_sets import sort_by_time
from hpcfs.kernels.jit import jitable, kernel


@jitable
def accumulate_pairs(
    times: np.ndarray, weights: np.ndarray, risks: np.ndarray, concordant: np.ndarray, pairs: np.ndarray
) -> None:
    """Add each comparable pair to `pairs`, and if concordant to `concordant`, for both samples. Tied risks count half.

    Samples must be in `sort_by_time` order. A pair has the weight of its earlier sample, which is 0 if censored. This
    is O(n²) but vectorized, for the small folds of the fitness kernel; `count_pairs` scales to any size.
    """
    later = 0
    for first in range(len(times)):
        if weights[first] > 0:
            while later < len(times) and (later <= first or (times[later] == times[first] and weights[later] > 0)):
                later += 1
            later_risks, later_concordant, later_pairs = risks[later:], concordant[later:], pairs[later:]
            risk, weight, total_halves = risks[first], weights[first], 0
            for index in range(len(later_risks)):
                halves = int(risk > later_risks[index]) + int(risk >= later_risks[index])
                total_halves += halves
                later_concordant[index] += halves * weight / 2
                later_pairs[index] += weight
            concordant[first] += total_halves * weight / 2
            pairs[first] += len(later_risks) * weight


@jitable
def _add_at_rank(tree: np.ndarray, rank: int, weight: float) -> None:
    index = rank + 1
    while index < len(tree):
        tree[index] += weight
        index += index & -index


@jitable
def _sum_below_rank(tree: np.ndarray, rank: int) -> float:
    total = 0.0
    while rank > 0:
        total += tree[rank]
        rank -= rank & -rank
    return total


@kernel
def _count_pairs(
    times: np.ndarray, weights: np.ndarray, ranks: np.ndarray, concordant: np.ndarray, pairs: np.ndarray
) -> None:
    """Compute the result of `accumulate_pairs` in O(n log n), with a Fenwick tree over the risks' dense `ranks`."""
    count = len(times)
    tree, added, total = np.zeros(count + 1), 0, 0.0
    for row in range(count):  # as the later sample of a pair
        while added < row and (times[added] < times[row] or weights[row] == 0):
            _add_at_rank(tree, ranks[added], weights[added])
            total += weights[added]
            added += 1
        concordant[row] = total - (_sum_below_rank(tree, ranks[row]) + _sum_below_rank(tree, ranks[row] + 1)) / 2
        pairs[row] = total
    tree, first_added = np.zeros(count + 1), count
    for row in range(count - 1, -1, -1):  # as the earlier sample
        if weights[row] > 0:
            while first_added - 1 > row and (times[first_added - 1] > times[row] or weights[first_added - 1] == 0):
                first_added -= 1
                _add_at_rank(tree, ranks[first_added], 1.0)
            lower = (_sum_below_rank(tree, ranks[row]) + _sum_below_rank(tree, ranks[row] + 1)) / 2
            concordant[row] += weights[row] * lower
            pairs[row] += weights[row] * (count - first_added)


def count_pairs(weights: np.ndarray, times: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """Return a 2 x samples array: the weighted numbers of concordant and of comparable pairs of each sample."""
    order = sort_by_time(weights, times)
    ordered, counts = np.zeros((2, len(order))), np.empty((2, len(order)))
    ranks = np.unique(risks[order], return_inverse=True)[1]
    _count_pairs(np.asarray(times[order], float), np.asarray(weights[order], float), ranks, *ordered)
    counts[:, order] = ordered
    return counts


def compute_concordance(counts: np.ndarray) -> float | None:
    concordant, pairs = counts.sum(axis=1)
    return float(concordant / pairs) if pairs else None
