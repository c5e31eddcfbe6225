"""The interface of all feature matrices, and the views that combine them without copying values."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block

MIN_LARGE_VALUES = 1 << 24
"""The value count from which a pass takes long enough to be shared by splits, and to use approximate ranks."""


class ColumnStatistics(NamedTuple):
    minimum: np.ndarray
    """Each column's minimum, ignoring missing values; NaN if all are missing."""
    maximum: np.ndarray
    missing_count: np.ndarray


class FeatureMatrix(ABC):
    """A samples x features matrix that is read in column blocks. NaN is a missing value."""

    shape: tuple[int, int]
    is_mostly_zero = False
    """If True, blocks are CSC arrays. `create_matrix` decides it from the values, so all storages agree."""
    value_count: int
    """The number of values that a pass reads: the non-zeros of a mostly zero matrix, otherwise all."""

    @property
    def is_large(self) -> bool:
        return self.value_count >= MIN_LARGE_VALUES

    @abstractmethod
    def get_columns(self, columns: np.ndarray, rows: np.ndarray | None = None) -> Block:
        """Return `rows` (default: all) of `columns`. The result may be a view, and must not be modified."""

    def split_columns(self, count: int, max_elements: int = blocks.BLOCK_ELEMENTS) -> Iterator[slice]:
        """Split `count` columns into blocks of about `max_elements` values."""
        return blocks.split_columns(self.value_count // max(1, self.shape[1]), count, max_elements)

    def iter_blocks(self) -> Iterator[Block]:
        return (self.get_columns(np.arange(part.start, part.stop)) for part in self.split_columns(self.shape[1]))

    def multiply_transposed(self, vectors: np.ndarray) -> np.ndarray:
        """Return `X.T @ vectors` for samples x k `vectors`, in one pass."""
        return np.concatenate([block.T @ vectors for block in self.iter_blocks()])

    def compute_column_statistics(self) -> ColumnStatistics:
        """Return each column's range and count of missing values. Only the first call reads the matrix."""
        return self._statistics

    @cached_property
    def _statistics(self) -> ColumnStatistics:
        return ColumnStatistics(*map(np.concatenate, zip(*map(blocks.summarize_columns, self.iter_blocks()))))

    def get_packed_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return `columns` of a matrix of genotypes as padded codes. The rows are at `packed_positions`."""
        from hpcfs.matrix.genotypes import pack_values  # `hpcfs status` starts without Numba

        return pack_values(blocks.to_dense(self.get_columns(columns)))

    @property
    def packed_positions(self) -> np.ndarray:
        return np.arange(self.shape[0])

    def take_rows(self, rows: np.ndarray) -> FeatureMatrix:
        return RowSubsetView(self, rows)

    def unwrap_rows(self) -> tuple[FeatureMatrix, np.ndarray | None]:
        """Return the matrix that this is a row subset of, and those rows; if it is none, itself and None."""
        return self, None

    def to_dense_view(self) -> FeatureMatrix:
        """Return the same matrix with blocks that are dense arrays."""
        return ScaledView(self, np.zeros(self.shape[1]), np.ones(self.shape[1])) if self.is_mostly_zero else self


class RowSubsetView(FeatureMatrix):
    """A view of a row subset of `base`. It keeps `base.value_count`, since reading a block visits all rows."""

    def __init__(self, base: FeatureMatrix, rows: np.ndarray) -> None:
        self.base, self.rows = base, rows
        self.shape = len(rows), base.shape[1]
        self.is_mostly_zero, self.value_count = base.is_mostly_zero, base.value_count

    def get_columns(self, columns: np.ndarray, rows: np.ndarray | None = None) -> Block:
        return self.base.get_columns(columns, self.rows if rows is None else self.rows[rows])

    def get_packed_columns(self, columns: np.ndarray) -> np.ndarray:
        return self.base.get_packed_columns(columns)

    @property
    def packed_positions(self) -> np.ndarray:
        return self.base.packed_positions[self.rows]

    def take_rows(self, rows: np.ndarray) -> FeatureMatrix:
        return RowSubsetView(self.base, self.rows[rows])

    def unwrap_rows(self) -> tuple[FeatureMatrix, np.ndarray | None]:
        return self.base, self.rows


class ScaledView(FeatureMatrix):
    """A view of `(base - shifts) * factors`, with one shift and one factor per column. Its blocks are dense."""

    def __init__(self, base: FeatureMatrix, shifts: np.ndarray, factors: np.ndarray) -> None:
        self.base, self.shifts, self.factors = base, shifts, factors
        self.shape, self.value_count = base.shape, base.shape[0] * base.shape[1]

    def get_columns(self, columns: np.ndarray, rows: np.ndarray | None = None) -> Block:
        return (blocks.to_dense(self.base.get_columns(columns, rows)) - self.shifts[columns]) * self.factors[columns]


class ConcatenatedView(FeatureMatrix):
    """A view that concatenates the columns of `parts`. Its blocks are dense unless every part is mostly zero."""

    def __init__(self, parts: Sequence[FeatureMatrix]) -> None:
        self.is_mostly_zero = all(part.is_mostly_zero for part in parts)
        self.parts = [part if self.is_mostly_zero else part.to_dense_view() for part in parts]
        self.offsets = np.cumsum([0, *(part.shape[1] for part in parts)])
        self.shape = parts[0].shape[0], int(self.offsets[-1])
        self.value_count = sum(part.value_count for part in self.parts)

    def get_columns(self, columns: np.ndarray, rows: np.ndarray | None = None) -> Block:
        part_indices = self.offsets.searchsorted(columns, "right") - 1
        part_columns = [columns[part_indices == index] - self.offsets[index] for index in range(len(self.parts))]
        pieces = [part.get_columns(indices, rows) for part, indices in zip(self.parts, part_columns, strict=True)]
        return blocks.stack_columns(pieces)[:, np.argsort(np.argsort(part_indices, kind="stable"))]
