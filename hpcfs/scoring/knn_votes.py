"""k-NN voting: from a tile of squared distances (padded rows x LANES queries) to the queries' classes."""

from typing import NamedTuple

import numpy as np

from hpcfs.kernels.jit import jit_helper, jit_no_refcount
from hpcfs.kernels.simd import CACHE_LINE, Lanes, load, splat, store, to_bitmask, where
from hpcfs.scoring.layout import LANES, Folds, Workspace, predict_row

UNROLLED_NEIGHBORS = 5
"""The default k, for which a specialized loop keeps the nearest distances in registers."""
NOT_TESTED, NOT_EXCLUDED = -1, -2
"""Sentinels, distinct from each other and from all fold indices: a row is excluded where the two arrays are equal."""
GROUP_SIZE = 8
"""Rows per screening group; a group is screened by its minimum distance."""
MIN_SCREENING_ROWS = 60
"""The minimum rows per neighbor for screening, so that the queries' neighbors are a small fraction of the rows."""
MAX_PASS_FRACTION = 0.6
"""The fraction of passing rows above which screening costs more than it saves, as with the ties of sparse data."""
INITIAL_BUDGET = 2
"""The initial screening budget: above 1, so that a single unfavorable tile does not disable screening."""
ALL_LANES = (1 << LANES) - 1


class Knn(NamedTuple):
    """A k-NN model. Folds that partition the rows are processed in one round; otherwise each fold is a round."""

    neighbors: int
    test_folds: np.ndarray
    """Rounds x padded rows: the fold that tests the row, or NOT_TESTED."""
    excluded: np.ndarray
    """Rounds x padded rows: the fold in which the row may not be a neighbor, or NOT_EXCLUDED."""
    first: int
    stop: int
    """The rows to classify. `first` is a multiple of LANES."""


class Scratch(NamedTuple):
    vectors: np.ndarray
    """One vector per row's distance and per nearest neighbor, two counts per class, and the tie fraction."""
    exclusions: np.ndarray
    """The `excluded` entries of the rows that pass screening."""
    indices: np.ndarray
    """The groups and the rows that pass screening, then the start of each class among those rows."""
    budget: np.ndarray
    """One counter, incremented when screening is effective and decremented otherwise. At 0, screening stops."""


@jit_helper
def allocate_vectors(count: int) -> np.ndarray:
    """Return a flat, uninitialized buffer for `count` vectors, each aligned to a cache line."""
    raw = np.empty((count + 1) * LANES, np.float32)
    start = (CACHE_LINE - np.int64(raw.ctypes.data) % CACHE_LINE) // raw.itemsize
    return raw[start : start + count * LANES]


@jit_helper
def allocate_scratch(model: Knn, folds: Folds) -> Scratch:
    n_rows, starts = len(folds.y), len(folds.starts)
    vectors = allocate_vectors(n_rows + model.neighbors + 2 * starts)
    indices = np.empty(n_rows // GROUP_SIZE + n_rows + starts, np.int64)
    budget = np.empty(1, np.int64)
    budget[0] = INITIAL_BUDGET if n_rows >= MIN_SCREENING_ROWS * model.neighbors else 0
    return Scratch(vectors, np.empty(n_rows, np.float32), indices, budget)


@jit_no_refcount
def _find_kth_distance(k: int, tile: np.ndarray, test_folds: Lanes, excluded: np.ndarray, work: np.ndarray) -> Lanes:
    """Return each query's `k`-th smallest distance, and copy `tile` to `work` with `excluded` rows set to infinity."""
    n_rows = len(excluded)
    infinity = splat(np.float32(np.inf), LANES)
    if k == UNROLLED_NEIGHBORS:
        n0 = n1 = n2 = n3 = kth = infinity
        for row in range(n_rows):
            distance = where(test_folds == excluded[row], infinity, load(tile, row * LANES, LANES))
            store(work, row * LANES, distance)
            kth = max(n3, min(kth, distance))
            n3 = max(n2, min(n3, distance))
            n2 = max(n1, min(n2, distance))
            n1 = max(n0, min(n1, distance))
            n0 = min(n0, distance)
        return kth
    nearest = work[n_rows * LANES :]
    for rank in range(k):
        store(nearest, rank * LANES, infinity)
    for row in range(n_rows):
        distance = where(test_folds == excluded[row], infinity, load(tile, row * LANES, LANES))
        store(work, row * LANES, distance)
        for rank in range(k):
            stored = load(nearest, rank * LANES, LANES)
            store(nearest, rank * LANES, min(stored, distance))
            distance = max(stored, distance)
    return load(nearest, (k - 1) * LANES, LANES)


@jit_no_refcount
def _screen_rows(
    k: int, folds: Folds, tile: np.ndarray, test_folds: Lanes, excluded: np.ndarray, scratch: Scratch
) -> np.int64:
    """Move the rows that may be a query's neighbor to the start of `tile`, and return their count.

    The `k`-th smallest of the groups' minimum distances is an upper bound on the distance of any neighbor.
    """
    n_rows, groups = len(excluded), len(excluded) // GROUP_SIZE
    minima, near_groups, near_rows = scratch.vectors, scratch.indices, scratch.indices[groups:]
    for group in range(groups):
        nearest = splat(np.float32(np.inf), LANES)
        for row in range(np.uint64(group * GROUP_SIZE), np.uint64(group * GROUP_SIZE + GROUP_SIZE)):
            nearest = where(test_folds == excluded[row], nearest, min(nearest, load(tile, row * LANES, LANES)))
        store(minima, group * LANES, nearest)
        scratch.exclusions[group] = NOT_EXCLUDED
    bound = _find_kth_distance(k, minima, test_folds, scratch.exclusions[:groups], minima)
    n_passed = count = np.uint64(0)
    for group in range(groups):
        near_groups[n_passed] = group
        n_passed += np.uint64(to_bitmask(load(minima, group * LANES, LANES) > bound) != ALL_LANES)
    for group in near_groups[:n_passed]:
        for row in range(group * GROUP_SIZE, group * GROUP_SIZE + GROUP_SIZE):
            near_rows[count] = row
            count += np.uint64(to_bitmask(load(tile, row * LANES, LANES) > bound) != ALL_LANES)
    for row in range(groups * GROUP_SIZE, n_rows):
        near_rows[count] = row
        count += np.uint64(1)
    starts = scratch.indices[groups + n_rows :]
    starts[:] = 0
    for index, row in enumerate(near_rows[:count]):
        store(tile, index * LANES, load(tile, row * LANES, LANES))
        scratch.exclusions[index] = excluded[row]
        starts[folds.y[row] + 1] = index + 1
    for label in range(1, len(starts)):
        starts[label] = max(starts[label], starts[label - 1])
    return np.int64(count)


@jit_no_refcount
def classify_tile(
    model: Knn, folds: Folds, round_index: int, first: int, tile: np.ndarray, scratch: Scratch, workspace: Workspace
) -> None:
    """Classify the queries from row `first`, overwriting `tile`. Rows tied at the k-th distance split their votes."""
    n_rows, n_classes, k = len(folds.y), len(folds.starts) - 1, model.neighbors
    test_folds = load(model.test_folds[round_index], first, LANES)
    excluded, starts = model.excluded[round_index, :n_rows], folds.starts
    if scratch.budget[0]:
        excluded = scratch.exclusions[: _screen_rows(k, folds, tile, test_folds, excluded, scratch)]
        starts = scratch.indices[n_rows // GROUP_SIZE + n_rows :]
        scratch.budget[0] += 1 if len(excluded) < MAX_PASS_FRACTION * n_rows else -1
    distances, counts = scratch.vectors, scratch.vectors[(n_rows + k) * LANES :]
    # With fewer than k training rows, all of them vote.
    kth = min(_find_kth_distance(k, tile, test_folds, excluded, distances), np.finfo(np.float32).max)
    zero, one = splat(np.float32(0), LANES), splat(np.float32(1), LANES)
    all_closer = all_tied = zero
    for label in range(n_classes):
        closer = tied = zero
        for row in range(starts[label], starts[label + 1]):
            distance = load(distances, row * LANES, LANES)
            closer = closer + where(distance < kth, one, 0)
            tied = tied + where(distance == kth, one, 0)
        store(counts, 2 * label * LANES, closer)
        store(counts, (2 * label + 1) * LANES, tied)
        all_closer, all_tied = all_closer + closer, all_tied + tied
    store(counts, 2 * n_classes * LANES, (one * k - all_closer) / max(all_tied, 1))
    for lane in range(min(LANES, n_rows - first)):
        row = first + lane
        fold = int(model.test_folds[round_index, row])
        if fold >= 0:
            tie_fraction = counts[2 * n_classes * LANES + lane]
            for label in range(n_classes):
                votes = counts[2 * label * LANES + lane] + counts[(2 * label + 1) * LANES + lane] * tie_fraction
                workspace.class_scores[row, label] = votes * folds.weights[fold, label]
            predict_row(workspace, row)
