"""A dense matrix that stays in its file, and is read a block of columns at a time."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

MAX_CACHED_ELEMENTS = 1 << 23
"""The cache size for scattered columns, such as a panel's, which are slow to gather and are read repeatedly."""
MAX_SPAN_RATIO = 4
"""Columns whose span is at most this multiple of their count are read as one contiguous block."""

Index = slice | np.ndarray


class ArraySource(Protocol):
    """A two-dimensional array in a file. It holds no file handle, so that it can be sent to every rank."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def read(self, axis: int, selection: Index) -> np.ndarray:
        """Return `selection`, a slice or increasing indices, along `axis`, and all of the other axis."""


@runtime_checkable
class PackedSource(ArraySource, Protocol):
    """Samples x variants genotypes, which can also be read without unpacking."""

    def read_packed(self, selection: Index) -> np.ndarray:
        """Return the variants at `selection`, as variants x bytes of the codes of matrix/genotypes.py."""


def get_float_dtype(stored_dtype: np.dtype) -> np.dtype:
    """Return the narrowest floating type that holds values exactly."""
    is_narrow = stored_dtype.itemsize <= (4 if stored_dtype.kind == "f" else 2) and stored_dtype != np.float16
    return np.dtype(np.float32 if is_narrow else np.float64)


def to_slice(indices: np.ndarray) -> Index:
    """Return consecutive `indices` as a slice, which indexes without a copy, and others unchanged."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices


def _compose_indices(current: np.ndarray | None, selected: np.ndarray, count: int) -> np.ndarray | None:
    if np.array_equal(selected, np.arange(count)):
        return current
    return selected if current is None else current[selected]


@dataclass(frozen=True)
class FileArray:
    source: ArraySource
    is_transposed: bool = False
    """True if its columns are the source's rows."""
    rows: np.ndarray | None = None
    columns: np.ndarray | None = None
    """The selected indices in the source; all if None."""
    _column_cache: dict[int, np.ndarray] = field(default_factory=dict, init=False)
    _last_block: dict[tuple[int, int], np.ndarray] = field(default_factory=dict, init=False)
    """The contiguous block that was read last, keyed by its first column and its span."""
    summaries: dict[str, Any] = field(default_factory=dict, init=False)
    """The cached results of passes over the file."""
    ndim = 2

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle the view without its caches."""
        return FileArray, (self.source, self.is_transposed, self.rows, self.columns)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def shape(self) -> tuple[int, int]:
        sizes = self.source.shape[::-1] if self.is_transposed else self.source.shape
        n_rows = sizes[0] if self.rows is None else len(self.rows)
        return n_rows, sizes[1] if self.columns is None else len(self.columns)

    @property
    def dtype(self) -> np.dtype:
        return get_float_dtype(self.source.dtype)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> FileArray:
        return FileArray(self.source, not self.is_transposed, self.columns, self.rows)

    @property
    def holds_genotypes(self) -> bool:
        return isinstance(self.source, PackedSource) and not self.is_transposed

    @property
    def source_rows(self) -> np.ndarray:
        return np.arange(len(self)) if self.rows is None else self.rows

    def read_packed_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return the packed genotypes of `columns`, for all rows of the source."""
        source: Any = self.source
        indices = columns if self.columns is None else self.columns[columns]
        return source.read_packed(to_slice(indices))

    def select_submatrix(self, rows: np.ndarray, columns: np.ndarray) -> FileArray:
        """Return a view of `rows` and `columns`, without reading them."""
        rows_in_source = _compose_indices(self.rows, rows, self.shape[0])
        return replace(self, rows=rows_in_source, columns=_compose_indices(self.columns, columns, self.shape[1]))

    def _read_columns(self, selection: Index) -> np.ndarray:
        """Return the source's columns at `selection`, as columns x rows."""
        block = self.source.read(0, selection) if self.is_transposed else self.source.read(1, selection).T
        return np.ascontiguousarray(block if self.rows is None else block[:, self.rows], self.dtype)

    def _read_scattered_indices(self, indices: np.ndarray) -> np.ndarray:
        columns = {index: self._column_cache.get(index) for index in indices.tolist()}
        if missing := sorted(index for index, values in columns.items() if values is None):
            loaded = dict(zip(missing, self._read_columns(np.array(missing))))
            if (len(self._column_cache) + len(loaded)) * self.shape[0] > MAX_CACHED_ELEMENTS:
                self._column_cache.clear()
            self._column_cache.update(loaded if len(loaded) * self.shape[0] <= MAX_CACHED_ELEMENTS else {})
            columns |= loaded
        return np.array([columns[index] for index in indices.tolist()], self.dtype).reshape(len(indices), self.shape[0])

    def __getitem__(self, key: tuple[Any, Any]) -> np.ndarray:
        """Read `key`, a pair of rows and columns, into a column-major array."""
        rows, selection = key
        if isinstance(selection, int):
            return self[rows, [selection]][..., 0]
        if isinstance(selection, slice):
            selection = np.arange(*selection.indices(self.shape[1]))
        indices = np.asarray(selection, np.int64)
        indices = indices if self.columns is None else self.columns[indices]
        first, span = (int(indices.min()), int(np.ptp(indices)) + 1) if len(indices) else (0, 1)
        if span > MAX_SPAN_RATIO * len(indices) or len(indices) == 1:
            return self._read_scattered_indices(indices).T[rows]
        if (block := self._last_block.get((first, span))) is None:
            self._last_block.clear()
            block = self._last_block[first, span] = self._read_columns(slice(first, first + span))
        return (block if np.array_equal(indices, np.arange(first, first + span)) else block[indices - first]).T[rows]
