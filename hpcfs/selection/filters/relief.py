"""ReliefF: find neighbors by range-scaled Manhattan distance, then weight each column by its hits and misses."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcfs.kernels.jit import jit_helper, jit_no_refcount, kernel
from hpcfs.kernels.simd import fabs, load, multiply_add, reduce_sum, splat, store
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.stage import Stage

TILE_WIDTH = 512
"""Dense columns per tile. It is fixed, so that sums do not depend on the number of workers."""
STRIDE = TILE_WIDTH + 8  # keeps a tile's rows out of each other's cache sets
WORK_PER_STEP = 2e10
"""Dense element differences per worker and step. A job can checkpoint or stop only between steps."""
DISTANCES_PER_STEP = 1 << 23
"""The element limit of a worker's distance matrix (64 MiB)."""
MIN_STEP_ROWS = 128
"""The minimum rows per step, which amortizes reading and scaling all columns in each step."""
SPARSE_COST = 20
"""The cost of one pair of non-zeros, in vectorized dense differences."""
UNROLL_ROWS = 4
"""The rows that `_add_distances_2x4` compares with at once. Tiles and distances are padded so that it may overrun."""
BAND_ROWS = 128
"""The rows that are compared with all rows of a step while they are cached."""
DISTANCE_LANES = 8
"""Lanes per distance vector: few, so that eight accumulators fit in registers."""
WEIGHT_LANES = 64
"""Lanes per weight vector: many, to amortize each neighbor lookup over many columns."""
MAX_RANGE = 1e30
"""A range above this, or below its reciprocal, may have no reciprocal in single precision."""
Compressed = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The indptr, indices and data of a CSC or CSR matrix."""


@jit_no_refcount
def _scale_by_division(values: np.ndarray, low: float, high: float, out: np.ndarray) -> None:
    """Scale one column to 0..1 by division, which is slower but suits any range."""
    unit = 0.5 if high - low > 1 else 1.0  # half of any range is finite
    for row in range(len(values)):
        out[row] = (values[row] * unit - low * unit) / (high * unit - low * unit)


@jit_no_refcount
def _scale_tile(X: np.ndarray, start: int, tile: np.ndarray, limits: np.ndarray) -> None:
    """Copy columns from `start` into `tile`, scaled to 0..1."""
    n_columns = min(TILE_WIDTH, X.shape[1] - start)
    low, high, factor = limits[0], limits[1], limits[2]
    for column in range(n_columns):
        low[column], high[column] = np.inf, -np.inf
    for row in range(len(X)):
        values = X[row, start : start + n_columns]
        for column in range(n_columns):
            value = values[column]
            low[column] = value if value < low[column] else low[column]
            high[column] = value if value > high[column] else high[column]
    for column in range(n_columns):
        factor[column] = 1 / (high[column] - low[column]) if high[column] > low[column] else 0.0
    for row in range(len(X)):
        values, out = X[row, start : start + n_columns], tile[row]
        for column in range(n_columns):
            out[column] = (values[column] - low[column]) * factor[column]
        out[n_columns:] = 0
    for column in range(n_columns):
        if high[column] > low[column] and not 1 / MAX_RANGE < factor[column] < MAX_RANGE:
            _scale_by_division(X[:, start + column], low[column], high[column], tile[:, column])


@jit_helper
def _allocate_tile(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a tile (padded rows x STRIDE), and a buffer for its columns' minima, maxima and scale factors."""
    return np.zeros((len(X) + UNROLL_ROWS, STRIDE), np.float32), np.empty((3, TILE_WIDTH), X.dtype)


@jit_no_refcount
def _add_distances_2x4(tile: np.ndarray, row: int, other: int, upper: np.ndarray, lower: np.ndarray) -> None:
    """Add the distances from two rows at `row` to four rows at `other` to `upper` and `lower`."""
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(np.float32(0), DISTANCE_LANES)
    for i in range(0, TILE_WIDTH, DISTANCE_LANES):
        a, b = load(tile, row * STRIDE + i, DISTANCE_LANES), load(tile, (row + 1) * STRIDE + i, DISTANCE_LANES)
        x = load(tile, other * STRIDE + i, DISTANCE_LANES)
        a0, b0 = a0 + fabs(a - x), b0 + fabs(b - x)
        x = load(tile, (other + 1) * STRIDE + i, DISTANCE_LANES)
        a1, b1 = a1 + fabs(a - x), b1 + fabs(b - x)
        x = load(tile, (other + 2) * STRIDE + i, DISTANCE_LANES)
        a2, b2 = a2 + fabs(a - x), b2 + fabs(b - x)
        x = load(tile, (other + 3) * STRIDE + i, DISTANCE_LANES)
        a3, b3 = a3 + fabs(a - x), b3 + fabs(b - x)
    for index, distance in enumerate((reduce_sum(a0), reduce_sum(a1), reduce_sum(a2), reduce_sum(a3))):
        upper[other + index] += distance
    for index, distance in enumerate((reduce_sum(b0), reduce_sum(b1), reduce_sum(b2), reduce_sum(b3))):
        lower[other + index] += distance


@kernel
def _add_dense_distances(X: np.ndarray, first: int, count: int, distances: np.ndarray) -> None:
    """Add to the padded `distances` of `count` rows from `first`. Pairs within that range are computed once only."""
    tile, limits = _allocate_tile(X)
    for start in range(0, X.shape[1], TILE_WIDTH):
        _scale_tile(X, start, tile, limits)
        for band in range(0, len(X), BAND_ROWS):
            for row in range(0, count, 2):
                for other in range(band, min(band + BAND_ROWS, len(X)), UNROLL_ROWS):
                    if other < first or other + UNROLL_ROWS - 1 > first + row:
                        _add_distances_2x4(tile, first + row, other, distances[row], distances[row + 1])


@kernel
def _add_sparse_distances(csc: Compressed, first: int, count: int, distances: np.ndarray) -> None:
    """Add to the `distances` of `count` rows from `first`: two L1 norms, corrected where both rows are non-zero."""
    starts, rows, values = csc
    norms = np.zeros(distances.shape[1])
    for column in range(len(starts) - 1):
        span = slice(starts[column], starts[column + 1])
        stored_rows, stored_values = rows[span], values[span]
        for i in range(len(stored_rows)):
            norms[stored_rows[i]] += abs(stored_values[i])
            if first <= stored_rows[i] < first + count:
                out, value = distances[stored_rows[i] - first], stored_values[i]
                for j in range(len(stored_rows)):
                    out[stored_rows[j]] += abs(value - stored_values[j]) - (abs(value) + abs(stored_values[j]))
    for row in range(count):
        for other in range(len(norms)):
            distances[row, other] += norms[first + row] + norms[other]


@kernel
def _compute_dense_weights(X: np.ndarray, pairs: Compressed, out: np.ndarray) -> None:
    """Write the ReliefF weight of each column of `X` to `out`. `pairs` is from `Relief._build_pairs`."""
    tile, limits = _allocate_tile(X)
    starts, others, coefficients = pairs
    row_sums = np.empty(WEIGHT_LANES, np.float32)
    sums = np.empty(TILE_WIDTH)
    for start in range(0, X.shape[1], TILE_WIDTH):
        _scale_tile(X, start, tile, limits)
        sums[:] = 0
        for offset in range(0, TILE_WIDTH, WEIGHT_LANES):
            part = sums[offset:]
            for row in range(len(X)):
                row_values = load(tile, row * STRIDE + offset, WEIGHT_LANES)
                weight = splat(np.float32(0), WEIGHT_LANES)
                for pair in range(starts[row], starts[row + 1]):
                    difference = fabs(row_values - load(tile, others[pair] * STRIDE + offset, WEIGHT_LANES))
                    weight = multiply_add(difference, coefficients[pair], weight)
                store(row_sums, 0, weight)
                for column in range(WEIGHT_LANES):
                    part[column] += row_sums[column]
        for column in range(min(TILE_WIDTH, len(out) - start)):
            out[start + column] = sums[column]


@kernel
def _compute_sparse_weights(csc: Compressed, pairs: Compressed, out: np.ndarray) -> None:
    """Write the ReliefF weight of each scaled column of `csc` to `out`. `pairs` must be symmetric."""
    columns, rows, values = csc
    starts, others, coefficients = pairs
    dense_column = np.zeros(len(starts) - 1)
    for column in range(len(out)):
        stored = range(columns[column], columns[column + 1])
        weight = 0.0
        for index in stored:
            dense_column[rows[index]] = values[index]
        for index in stored:
            if values[index] == 0:  # like an implicit zero, an imputed one is counted from the pair's other row
                continue
            span = slice(starts[rows[index]], starts[rows[index] + 1])
            neighbors, row_coefficients = others[span], coefficients[span]
            for pair in range(len(neighbors)):  # a pair of two non-zeros is visited twice
                other = dense_column[neighbors[pair]]
                weight += row_coefficients[pair] * abs(values[index] - other) * (1.0 - 0.5 * (other != 0))
        for index in stored:
            dense_column[rows[index]] = 0
        out[column] = weight


@kernel
def _find_nearest(distances: np.ndarray, first: int, mirror: bool, y: np.ndarray, out: np.ndarray) -> None:
    """Write the nearest neighbors in each class to `out` (rows from `first` x classes x k). Ties go to the lowest row.

    If `mirror` is set, `distances` holds each pair within those rows only once.
    """
    min_distances = np.empty(out.shape[1:])
    for row in range(len(out)):
        min_distances[:] = np.inf
        for other in range(len(y)):
            is_mirrored = mirror and first <= other < first + row
            distance = distances[other - first, first + row] if is_mirrored else distances[row, other]
            best, nearest = min_distances[y[other]], out[row, y[other]]
            position = out.shape[2] - 1
            if other != first + row and distance < best[position]:
                while position and distance < best[position - 1]:
                    best[position], nearest[position] = best[position - 1], nearest[position - 1]
                    position -= 1
                best[position], nearest[position] = distance, other


def _scale_sparse(block: Block) -> Compressed:
    low, high = blocks.compute_column_range(block)
    spans = np.repeat(np.where(high > low, high - low, np.inf), np.diff(block.indptr))
    return block.indptr.astype(np.int64), block.indices.astype(np.uint32), block.data / spans


class Weights(NamedTuple):
    weights: np.ndarray


class Relief(Stage[Weights]):
    """ReliefF weights of `columns`. Workers split the rows to find neighbors, and then the columns to weight them."""

    state_attributes = ("near", "done")

    def __init__(
        self, train: Preprocessor, columns: np.ndarray, neighbors: int, workers: WorkerGroup = SERIAL_GROUP
    ) -> None:
        self.train, self.columns, self.workers = train, columns, workers
        self.y = train.target.class_codes
        self.near = np.full((len(train), self.y.max() + 1, min(neighbors, len(train))), -1, np.int32)
        self.done = 0

    @property
    def progress(self) -> float:
        return self.done / len(self.near)

    def step(self) -> None:
        samples, y = self.train.samples, self.y
        work_per_row: float = len(y) * len(self.columns)
        if samples.matrix.is_mostly_zero:
            work_per_row = SPARSE_COST * samples.matrix.value_count**2 / (len(samples) * samples.n_features)
        rows = max(MIN_STEP_ROWS, int(min(WORK_PER_STEP / max(1, work_per_row), DISTANCES_PER_STEP / len(y))))
        neighbors = self.near[self.done : self.done + rows * self.workers.size]

        def find_neighbors(start: int, stop: int) -> None:
            first, count = self.done + start, stop - start
            distances = np.zeros((count + 1, len(y) + UNROLL_ROWS - 1))
            for span in samples.split_columns(len(self.columns)):
                block = self.train.transform_columns(self.columns[span])
                if sparse.issparse(block):
                    _add_sparse_distances(_scale_sparse(block), first, count, distances)
                else:
                    _add_dense_distances(np.ascontiguousarray(block), first, count, distances)
            _find_nearest(distances, first, not samples.matrix.is_mostly_zero, y, neighbors[start:stop])

        self.workers.fill(neighbors, find_neighbors)
        self.done += len(neighbors)

    def _build_pairs(self) -> Compressed:
        """Return a CSR matrix of the coefficient with which the difference of two rows enters a column's weight."""
        y, rows = self.y, len(self.near)
        row, label, position = np.nonzero(self.near >= 0)
        other = self.near[row, label, position]
        prior = np.bincount(y) / rows
        coefficients = np.where(label == y[row], -1, prior[label] / (1 - prior[y[row]]))
        coefficients /= rows * (self.near >= 0).sum(axis=2)[row, label]
        pairs = sparse.csr_array((coefficients, (np.minimum(row, other), np.maximum(row, other))), (rows, rows))
        pairs = pairs + pairs.T if self.train.samples.matrix.is_mostly_zero else pairs.astype(np.float32)
        return pairs.indptr.astype(np.int64), pairs.indices.astype(np.uint32), pairs.data

    def get_result(self) -> Weights:
        weights = np.zeros(len(self.columns))
        pairs = self._build_pairs()

        def weight_columns(start: int, stop: int) -> None:
            columns, out = self.columns[start:stop], weights[start:stop]
            for span in self.train.samples.split_columns(len(columns)):
                block = self.train.transform_columns(columns[span])
                if sparse.issparse(block):
                    _compute_sparse_weights(_scale_sparse(block), pairs, out[span])
                else:
                    _compute_dense_weights(np.ascontiguousarray(block), pairs, out[span])

        self.workers.fill(weights, weight_columns)
        return Weights(weights)

    def get_placeholder_result(self) -> Weights:
        return Weights(np.ones(len(self.columns)))
