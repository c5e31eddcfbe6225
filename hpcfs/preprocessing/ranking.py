"""Rank scaling to variance 1, relative to the training values. Sparse columns are shifted so that zeros stay zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse, special

from hpcfs.kernels.jit import kernel
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.preprocessing.step import Step

UNIT_VARIANCE = np.sqrt(12.0)
"""The width of a uniform distribution with variance 1."""
MIN_TAIL = 1e-4
"""The tail probability at which normal scores are clipped: 3.7 standard deviations."""
PIVOT_COUNT = 32
"""The number of values that approximate ranks compare with. Their correlation with exact ranks is then about 0.98."""


@kernel
def _rank_by_reference(
    ordered: np.ndarray, starts: np.ndarray, n_rows: int, center: bool, values: np.ndarray, value_starts: np.ndarray
) -> None:
    """Replace `values` by their scaled midranks among the `ordered` training values of the same column."""
    for column in range(len(starts) - 1):
        reference = ordered[starts[column] : starts[column + 1]]
        implicit_zeros = n_rows - len(reference)
        n_negative = stored_zeros = 0  # imputing can store zeros
        for value in reference:
            n_negative += value < 0
            stored_zeros += value == 0
        origin = n_rows / 2 if center else n_negative + (implicit_zeros + stored_zeros) / 2
        for index in range(value_starts[column], value_starts[column + 1]):
            value = values[index]
            below = above = 0  # branch-free bisections for the two ends of a run of equal values
            span = len(reference)
            while span > 1:
                half = span // 2
                below += half * (reference[below + half - 1] < value)
                above += half * (reference[above + half - 1] <= value)
                span -= half
            if span:
                below += reference[below] < value
                above += reference[above] <= value
            rank = (below + above) / 2 + implicit_zeros * ((value > 0) + (value == 0) / 2)
            values[index] = (rank - origin) * (UNIT_VARIANCE / n_rows)


@kernel
def _rank_in_place(values: np.ndarray, order: np.ndarray, weights: np.ndarray) -> None:
    """Replace `values` (columns x rows) by their weighted midranks within each column, in one linear pass.

    `order` must sort each column, except for values that differ only in their lowest bits.
    """
    n_rows = values.shape[1]
    for column in range(len(values)):
        column_values, sorted_rows = values[column], order[column]
        for last in range(1, n_rows):
            index, row = last, sorted_rows[last]
            while index and column_values[sorted_rows[index - 1]] > column_values[row]:
                sorted_rows[index] = sorted_rows[index - 1]
                index -= 1
            sorted_rows[index] = row
        first, below, cumulative = 0, 0.0, 0.0
        for last in range(1, n_rows + 1):
            cumulative += weights[sorted_rows[last - 1]]
            if last == n_rows or column_values[sorted_rows[last]] != column_values[sorted_rows[first]]:
                for position in range(first, last):
                    column_values[sorted_rows[position]] = (below + cumulative) / 2
                first, below = last, cumulative


def convert_to_normal_scores(scores: np.ndarray) -> np.ndarray:
    """Return the normal quantiles of ranks that are scaled to variance 1."""
    return special.ndtri(np.clip(0.5 + scores / UNIT_VARIANCE, MIN_TAIL, 1 - MIN_TAIL))


def compute_midranks(X: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return, for each value of dense `X`, the weight of smaller values in its column plus half that of equal ones."""
    values = np.array(X.T, np.float64, order="C")
    # Sorting values that carry their row index in their lowest bits is several times faster than argsort.
    row_bits = np.uint64((1 << len(X).bit_length()) - 1)
    order = values.view(np.uint64) & ~row_bits
    order |= np.arange(len(X), dtype=np.uint64)
    order.view(np.float64).sort(axis=1)
    order &= row_bits
    _rank_in_place(values, order, np.ones(len(X)) if weights is None else weights)
    return values.T


@kernel
def _count_pivots_below(values: np.ndarray, starts: np.ndarray, n_rows: int, out: np.ndarray) -> None:
    """Write to `out` the approximate rank of each of `values`, between -1 and 1. An implicit zero has rank 0."""
    pivots = np.empty(PIVOT_COUNT, values.dtype)
    for column in range(len(starts) - 1):
        column_values, ranks = values[starts[column] : starts[column + 1]], out[starts[column] : starts[column + 1]]
        length = len(ranks)
        if not length:
            continue
        origin = 0.0 if length < n_rows else PIVOT_COUNT / 2
        for pivot in range(PIVOT_COUNT):
            pivots[pivot] = column_values[(2 * pivot + 1) * length // (2 * PIVOT_COUNT)]
            origin += length < n_rows and pivots[pivot] < 0
        ranks[:] = -origin
        for first in range(0, PIVOT_COUNT, 8):  # half of the comparisons count ties
            a, b, c, d = pivots[first], pivots[first + 1], pivots[first + 2], pivots[first + 3]
            e, f, g, h = pivots[first + 4], pivots[first + 5], pivots[first + 6], pivots[first + 7]
            for index in range(length):
                value = column_values[index]
                count = np.int32(value > a) + np.int32(value >= b) + np.int32(value > c) + np.int32(value >= d)
                count += np.int32(value > e) + np.int32(value >= f) + np.int32(value > g) + np.int32(value >= h)
                ranks[index] += np.float32(np.int32(count))
        step, gap = np.float32(length / n_rows / PIVOT_COUNT), np.float32((1 - length / n_rows) / 2)
        for index in range(length):
            value = column_values[index]
            ranks[index] = ranks[index] * step + gap * (np.float32(value > 0) - np.float32(value < 0))


def approximate_ranks(block: Block) -> Block:
    """Return single-precision ranks among PIVOT_COUNT values of each column. That is ten times as fast as a sort."""
    values, starts = blocks.flatten_columns(block, block.dtype, copy=None)
    ranks = np.empty(len(values), np.float32)
    _count_pivots_below(values, starts, block.shape[0], ranks)
    return blocks.unflatten_columns(block, ranks)


@dataclass(frozen=True)
class RankScaler(Step):
    ordered: np.ndarray
    """The stored training values, sorted within each column."""
    starts: np.ndarray
    rows: int
    centred: bool

    @classmethod
    def fit(cls, block: Block, class_codes: np.ndarray | None = None) -> Self:
        values, starts = blocks.flatten_columns(block)
        return cls(blocks.sort_columns(block, values), starts, block.shape[0], not sparse.issparse(block))

    def transform(self, block: Block) -> Block:
        values, starts = blocks.flatten_columns(block)
        _rank_by_reference(self.ordered, self.starts, self.rows, self.centred, values, starts)
        return blocks.unflatten_columns(block, values)

    @classmethod
    def fit_transform(cls, block: Block, class_codes: np.ndarray | None = None) -> Block:
        if sparse.issparse(block):
            return super().fit_transform(block)
        ranks = compute_midranks(block)
        ranks -= len(block) / 2
        ranks *= UNIT_VARIANCE / len(block)
        return ranks

    def count_training_values(self) -> int:
        return self.ordered.size

    def validate(self, n_features: int) -> int:
        starts = self.starts
        is_aligned = starts.shape == (n_features + 1,) and starts[0] == 0 and (starts[-1],) == self.ordered.shape
        if not (is_aligned and starts.dtype.kind == "i" and 0 <= (n := np.diff(starts)).min() <= n.max() <= self.rows):
            raise ValueError("its ranks do not fit its features")
        if not np.isin(np.flatnonzero(np.diff(self.ordered) < 0) + 1, starts).all() or self.rows < 1:
            raise ValueError("its ranks are not in ascending order")
        return n_features
