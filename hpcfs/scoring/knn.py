"""k-nearest-neighbor cross-validation, vectorized across 16 query rows at a time.

A tile holds the squared distances from 16 queries to every row. It serves all folds, and stays in cache.
"""

import numpy as np

from hpcfs.kernels.jit import dispatch_by_type, jit_no_refcount
from hpcfs.kernels.simd import HAS_AVX512, Lanes, load, multiply_add, splat, store, store_transposed
from hpcfs.scoring import knn_votes
from hpcfs.scoring.knn_votes import NOT_EXCLUDED, NOT_TESTED, Knn, Scratch, allocate_vectors, classify_tile
from hpcfs.scoring.layout import LANES, Columns, DenseColumns, Folds, SparseColumns, Workspace, score_fold

MAX_CACHED_ROWS = 4096
"""The row count up to which dense distances are cached (32 MiB), so that each symmetric pair is computed once."""
BLOCK_COLUMNS = 128
"""Dense columns per summation block, sized to fit in the L1 cache."""
UNROLL = 8 if HAS_AVX512 else 4
"""The number of independent accumulators that fit in the registers, to hide instruction latency."""
NEXT, START, STOP = range(3)
"""A link in a tile's list of sparse columns: the next link (0 ends the list), and the column's entries."""


def create_knn(folds: Folds, neighbors: int) -> Knn:
    n_folds, n_rows = len(folds.train), len(folds.y)
    fold = np.repeat(np.arange(n_folds), np.diff(folds.test_starts))
    test_folds = np.full(folds.train.shape, NOT_TESTED, np.float32)
    test_folds[fold, folds.test_rows] = fold
    excluded = np.where(folds.train > 0, NOT_EXCLUDED, np.arange(n_folds)[:, None]).astype(np.float32)
    is_complementary = ((test_folds >= 0) == (excluded >= 0))[:, :n_rows].all()
    tested_once = (test_folds >= 0).sum(axis=0).max() == 1
    if is_complementary and tested_once:
        test_folds = test_folds.max(axis=0, keepdims=True)
        excluded = excluded.max(axis=0, keepdims=True)
    return Knn(min(neighbors, n_rows), test_folds, excluded, 0, n_rows)


FourVectors = tuple[Lanes, Lanes, Lanes, Lanes]


@jit_no_refcount
def _load_four_rows(tile: np.ndarray, row: int) -> FourVectors:
    i = row * LANES
    d0, d1 = load(tile, i, LANES), load(tile, i + LANES, LANES)
    return d0, d1, load(tile, i + 2 * LANES, LANES), load(tile, i + 3 * LANES, LANES)


@jit_no_refcount
def _store_four_rows(tile: np.ndarray, row: int, distances: FourVectors) -> None:
    for i in range(4):
        store(tile, (row + i) * LANES, distances[i])


@jit_no_refcount
def _accumulate_four_rows(sums: FourVectors, queries: Lanes, packed: np.ndarray, other: int) -> FourVectors:
    e0, e1 = queries - packed[np.uint64(other)], queries - packed[np.uint64(other + 1)]
    d0, d1 = multiply_add(e0, e0, sums[0]), multiply_add(e1, e1, sums[1])
    e2, e3 = queries - packed[np.uint64(other + 2)], queries - packed[np.uint64(other + 3)]
    return d0, d1, multiply_add(e2, e2, sums[2]), multiply_add(e3, e3, sums[3])


@jit_no_refcount
def _accumulate_distances(
    packed: np.ndarray, offsets: np.ndarray, first: int, start: int, stop: int, overwrite: bool, tile: np.ndarray
) -> None:
    """Add one block of columns to the squared distances in `tile`, from the queries at `first` to rows start:stop.

    `packed` holds, for each LANES rows, the columns' values at `offsets`. Reading offsets from an array stops the
    compiler from unrolling the loop and spilling registers. With `overwrite`, the distances start at 0.
    """
    depth = len(offsets)
    zero = splat(np.float32(0), LANES)
    for row in range(start, stop, UNROLL):
        upper = lower = (zero, zero, zero, zero)
        if not overwrite:
            upper, lower = _load_four_rows(tile, row), _load_four_rows(tile, row + UNROLL - 4)
        others = row // LANES * LANES * depth + row % LANES
        for index in range(depth):
            offset = offsets[index]
            queries = load(packed, first * depth + offset, LANES)
            upper = _accumulate_four_rows(upper, queries, packed, others + offset)
            if UNROLL > 4:
                lower = _accumulate_four_rows(lower, queries, packed, others + offset + 4)
        _store_four_rows(tile, row, upper)
        if UNROLL > 4:
            _store_four_rows(tile, row + 4, lower)


@jit_no_refcount
def _get_cache_offset(later: int, earlier: int) -> int:
    """Return the offset of the cached distances between the rows of tiles `later` and `earlier`."""
    return (later * (later - 1) // 2 + earlier) * LANES * LANES


def _classify_dense(
    data: DenseColumns, knn: Knn, folds: Folds, fold: int, columns: np.ndarray, scratch: Scratch, workspace: Workspace
) -> None:
    """Classify the queries of round `fold` by their distances over the dense `columns`."""
    n_rows, n_padded = len(folds.y), data.values.shape[1]
    use_cache = n_rows <= MAX_CACHED_ROWS
    n_tiles = -(-(knn.stop - knn.first) // LANES)
    cache = allocate_vectors(_get_cache_offset(n_tiles, 0) // LANES if use_cache else 0)
    tile = allocate_vectors(n_padded)
    packed = allocate_vectors(len(columns) * n_padded // LANES)
    offsets = np.arange(0, BLOCK_COLUMNS * LANES, LANES)
    for index in range(len(columns)):
        start = index // BLOCK_COLUMNS * BLOCK_COLUMNS
        depth = min(BLOCK_COLUMNS, len(columns) - start)
        for first in range(0, n_padded, LANES):
            values = load(data.values, columns[index] * n_padded + first, LANES)
            store(packed, start * n_padded + first * depth + (index - start) * LANES, values)
    for tile_index in range(n_tiles):
        first = knn.first + tile_index * LANES
        n_cached = tile_index * LANES if use_cache else 0  # rows from `knn.first` with cached distances
        for start in range(0, len(columns), BLOCK_COLUMNS):
            block_offsets = offsets[: len(columns) - start]
            for low, high in ((0, knn.first), (knn.first + n_cached, n_rows)):
                _accumulate_distances(packed[start * n_padded :], block_offsets, first, low, high, start == 0, tile)
        for row in range(n_cached):
            store(tile, (knn.first + row) * LANES, load(cache, _get_cache_offset(tile_index, 0) + row * LANES, LANES))
        for later in range(tile_index + 1, n_tiles if use_cache else 0):
            store_transposed(cache, _get_cache_offset(later, tile_index), tile, (knn.first + later * LANES) * LANES)
        classify_tile(knn, folds, fold, first, tile, scratch, workspace)


def _classify_sparse(
    data: SparseColumns, knn: Knn, folds: Folds, fold: int, columns: np.ndarray, scratch: Scratch, workspace: Workspace
) -> None:
    """Classify one round's queries by the distances |a|^2 + |b|^2 - 2 a.b, using only nonzeros for the products."""
    n_rows, n_padded = len(folds.y), folds.train.shape[1]
    tile = allocate_vectors(n_padded)
    norms = np.zeros(n_padded, np.float32)
    # A column gives one vector of query values to each tile in which it has a non-zero.
    capacity = 1
    for column in columns:
        capacity += min(n_padded // LANES, data.starts[column + 1] - data.starts[column])
    queries = np.zeros((capacity, LANES), np.float32)
    links = np.empty((capacity, 3), np.int64)
    heads = np.zeros(n_padded // LANES, np.int64)
    n_links = 0
    for column in columns:
        start, stop = data.starts[column], data.starts[column + 1]
        previous = -1
        for index in range(start, stop):
            row, value = data.rows[index], data.values[index]
            norms[row] += value * value
            if row // LANES != previous:
                n_links += 1
                previous = row // LANES
                links[n_links, NEXT], links[n_links, START], links[n_links, STOP] = heads[previous], start, stop
                heads[previous] = n_links
            queries[n_links, row % LANES] = -2 * value
    for first in range(knn.first, knn.stop, LANES):
        query_norms = load(norms, first, LANES)
        for row in range(n_rows):
            store(tile, row * LANES, query_norms + norms[row])
        link = heads[first // LANES]
        while link:
            query = load(queries, link * LANES, LANES)
            for entry in range(np.uint64(links[link, START]), np.uint64(links[link, STOP])):
                i = data.rows[entry] * LANES
                store(tile, i, multiply_add(query, data.values[entry], load(tile, i, LANES)))
            link = links[link, NEXT]
        classify_tile(knn, folds, fold, first, tile, scratch, workspace)


_classify_queries = dispatch_by_type({DenseColumns: _classify_dense, SparseColumns: _classify_sparse})


def validate_knn(model: Knn, data: Columns, folds: Folds, columns: np.ndarray, workspace: Workspace) -> bool:
    scratch = knn_votes.allocate_scratch(model, folds)
    for fold in range(len(folds.weights)):
        if fold < len(model.test_folds):
            _classify_queries(data, model, folds, fold, columns, scratch, workspace)
        if not score_fold(workspace, folds, fold):
            return False
    return True
