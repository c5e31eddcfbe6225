"""Operations on samples x columns arrays, both dense and sparse."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from hpcfs.errors import InputError
from hpcfs.matrix.file_array import FileArray, get_float_dtype, to_slice
from hpcfs.matrix.limits import check_shape

Block = Any
"""A NumPy array or a SciPy CSC array. What a reader returns may also be a `FileArray`."""

BLOCK_ELEMENTS = 1 << 21
"""The default block size: cheap to copy, and large enough for matrix products to run at full speed."""
COLUMN_MULTIPLE = 512
"""Block widths are multiples of this column count, so that they divide into whole kernel tiles."""
CACHE_ELEMENTS = 1 << 15
MOMENT_ULPS = 64
"""A bound on the relative rounding error of a sum of squares, in units of the last place."""
MIN_SORTED_LENGTH = 32
"""The mean number of non-zeros from which one sort for each column is faster than one sort of all."""


def check_array(X: Any, copy: bool = True) -> Block:
    """Validate a caller's matrix, and return it as a float array or as CSC without stored zeros."""
    if isinstance(X, FileArray):
        return X
    try:
        X = sparse.csc_array(X, copy=copy) if sparse.issparse(X) else np.asarray(X)
        if X.dtype not in (np.float32, np.float64):
            X = X.astype(get_float_dtype(X.dtype) if X.dtype.kind in "biuf" else np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"X must be a table of numbers: {error}") from None
    if X.ndim != 2 or 0 in X.shape:
        raise InputError(f"X must be samples x features, but has shape {X.shape}")
    if sparse.issparse(X):
        X.sum_duplicates()
        X.eliminate_zeros()
        if max(X.nnz, *X.shape) < 2**31:  # half the memory, and the only index type that liblinear takes
            X.indices, X.indptr = X.indices.astype(np.int32, copy=False), X.indptr.astype(np.int32, copy=False)
    return X


def get_stored_values(X: Block) -> np.ndarray:
    """Return a dense array itself, or the non-zeros of a sparse one."""
    return X.data if sparse.issparse(X) else X


def replace_values(X: Block, values: np.ndarray) -> Block:
    """Return an array with the structure of X, and `values` instead of `get_stored_values(X)`."""
    return type(X)((values, X.indices, X.indptr), shape=X.shape) if sparse.issparse(X) else values


def broadcast_rows(X: Block, row_values: np.ndarray) -> np.ndarray:
    """Return one value for each row in a shape that broadcasts against `get_stored_values(X)`."""
    return row_values[X.indices] if sparse.issparse(X) else row_values[:, None]


def locate_values(X: Block, mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the rows and the columns at which `mask`, over `get_stored_values(X)`, is True."""
    return tuple(indices[mask] for indices in X.tocoo().coords) if sparse.issparse(X) else np.nonzero(mask)


def to_dense(X: Block) -> np.ndarray:
    return X.toarray(order="F") if sparse.issparse(X) else X


def convert_block(X: Block, is_sparse: bool) -> Block:
    return sparse.csc_array(X) if is_sparse else to_dense(X)


def convert_like(X: Block, template: Block) -> Block:
    """Return X as a sparse array if `template` is one, and otherwise as a dense array."""
    return convert_block(X, sparse.issparse(template))


def format_storage(X: Block) -> str:
    """Return a phrase to append to the description of X; empty for a dense array."""
    return f", sparse with {X.nnz:,} non-zeros" if sparse.issparse(X) else ""


def stack_columns(parts: Sequence[Block]) -> Block:
    return sparse.hstack(parts, "csc") if sparse.issparse(parts[0]) else np.hstack(parts)


def find_first_element(X: Block, mask: np.ndarray) -> tuple[int, int]:
    """Return the row and column of the first True in `mask`, which is over `get_stored_values(X)`."""
    index = int(np.argmax(mask))
    if sparse.issparse(X):
        return int(X.indices[index]), int(X.indptr.searchsorted(index, "right")) - 1
    return divmod(index, X.shape[1])


def split_columns(column_length: int, count: int, max_elements: int = BLOCK_ELEMENTS) -> Iterator[slice]:
    """Split `count` columns of `column_length` stored values each into blocks of about `max_elements`."""
    step = max(1, max_elements // max(1, column_length) // COLUMN_MULTIPLE) * COLUMN_MULTIPLE
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def iter_blocks(X: Block) -> Iterator[tuple[int, Block]]:
    """Yield column blocks, each with the index of its first column. A sparse array is one block."""
    if sparse.issparse(X):
        yield 0, X
    else:
        yield from ((part.start, X[:, part]) for part in split_columns(*X.shape))


def load_array(X: Block, dtype: np.dtype | None = None) -> Block:
    """Read a `FileArray` into memory. Return other arrays unchanged."""
    if not isinstance(X, FileArray):
        return X
    check_shape(X.shape, (dtype or X.dtype).itemsize)
    array = np.empty(X.shape, dtype or X.dtype, order="F")
    for start, block in iter_blocks(X):
        array[:, start : start + block.shape[1]] = block
    return array


def sample_columns(X: Block, count: int) -> Block:
    """Return about `count` evenly spaced columns; for a `FileArray`, the first `count`, which are faster to read."""
    return X[:, :count] if isinstance(X, FileArray) else X[:, :: 1 + X.shape[1] // count]


def find_first_infinite(X: Block) -> tuple[int, int] | None:
    for start, block in iter_blocks(X) if isinstance(X, FileArray) else [(0, X)]:
        values = get_stored_values(block)
        if np.isinf([extreme.reduce(values, axis=None, initial=0) for extreme in (np.fmin, np.fmax)]).any():
            row, column = find_first_element(block, np.isinf(values))
            return row, start + column
    return None


def is_single_precision(X: Block) -> bool:
    """Return True if float32 holds every value of X exactly."""
    if X.dtype == np.float32:
        return True
    values = get_stored_values(X)
    with np.errstate(over="ignore"):
        return all(np.array_equal(part, part.astype(np.float32), equal_nan=True) for part in (values[:1], values))


def _get_base_buffer(X: np.ndarray) -> np.ndarray | None:
    """Return the flat array that owns the memory of X, if it is writable and contiguous."""
    while isinstance(X.base, np.ndarray):
        X = X.base
    return X.reshape(-1, order="A") if X.flags.writeable and X.flags.forc else None


def extract_submatrix(X: Block, rows: np.ndarray, columns: np.ndarray, in_place: bool) -> Block:
    """Return ascending `rows` of `columns` as a contiguous array. `in_place` overwrites X to avoid a copy."""
    if isinstance(X, FileArray):
        return X.select_submatrix(rows, columns)
    is_ascending = bool((np.diff(columns) > 0).all())
    is_full = is_ascending and (len(rows), len(columns)) == X.shape
    if sparse.issparse(X):
        return X if is_full else sparse.csc_array(X)[rows][:, columns]
    if is_full and X.flags.forc:
        return X
    if X.strides[0] < X.strides[1] and is_ascending:
        return extract_submatrix(X.T, columns, rows, in_place).T
    size = len(rows) * len(columns)
    # A small submatrix is copied, so that the full array can be freed.
    buffer = _get_base_buffer(X) if in_place and is_ascending and 2 * size > X.size else None
    if buffer is None or buffer.dtype != X.dtype:
        buffer = np.empty(size, X.dtype)
    result = buffer[:size].reshape(len(rows), len(columns))
    column_index, step = to_slice(columns), 1 + CACHE_ELEMENTS // X.shape[1]
    for start in range(0, len(rows), step):  # each block is written at or before its source
        result[start : start + step] = X[rows[start : start + step]][:, column_index]
    return result


def take_submatrix(X: Block, rows: np.ndarray | None, columns: np.ndarray) -> Block:
    """Return `rows` (None for all) of `columns`. A dense result may be a view."""
    column_index = to_slice(columns)
    if not sparse.issparse(X):
        return X[:, column_index] if rows is None else X.T[column_index].take(rows, axis=1).T
    block = X[:, column_index] if rows is None else X[:, column_index][rows]
    block.sort_indices()
    return block


def take_rows(X: Block, rows: np.ndarray) -> Block:
    """Return `rows` of X. A `FileArray` stays in its file."""
    return X.select_submatrix(rows, np.arange(X.shape[1])) if isinstance(X, FileArray) else X[rows]


def get_column_indices(X: Block) -> np.ndarray:
    """Return the column of each stored value of a CSC array."""
    return np.repeat(np.arange(X.shape[1]), np.diff(X.indptr))


def compute_column_range(X: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's minimum and maximum, ignoring missing values."""
    if not sparse.issparse(X):
        return np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)
    X = X.tocsc()
    counts = np.diff(X.indptr)
    nonempty = np.flatnonzero(counts)
    low, high = np.tile(np.where(counts < X.shape[0], 0.0, np.nan), (2, 1))
    low[nonempty] = np.fmin(low[nonempty], np.fmin.reduceat(X.data, X.indptr[nonempty]))
    high[nonempty] = np.fmax(high[nonempty], np.fmax.reduceat(X.data, X.indptr[nonempty]))
    return low, high


def summarize_columns(X: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's minimum, maximum and count of missing values."""
    if not sparse.issparse(X) and not np.isnan(low := X.min(axis=0)).any():
        return low, X.max(axis=0), np.zeros(len(low), np.int64)
    if not (is_missing := np.isnan(get_stored_values(X))).any():
        return *compute_column_range(X), np.zeros(X.shape[1], np.int64)
    return *compute_column_range(X), sum_flat_columns(X, is_missing.T.ravel()).astype(np.int64)


def compute_column_dispersion(X: Block) -> np.ndarray:
    """Return each column's interdecile range; if X is sparse, where that would be 0, its standard deviation."""
    X = X.astype(np.float64, copy=False)
    if sparse.issparse(X):
        return np.sqrt(np.maximum(0, (X * X).mean(axis=0) - X.mean(axis=0) ** 2))
    ordered, tail = np.sort(X, axis=0), len(X) // 10
    return ordered[-1 - tail] - ordered[tail]


def compute_column_moments(X: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return each scaled column's mean, and its sum of squares about that; 0 if it is only rounding error."""
    if sparse.issparse(X):
        nonempty, sums = np.flatnonzero(np.diff(X.indptr)), np.zeros((2, X.shape[1]))
        sums[:, nonempty] = [np.add.reduceat(values, X.indptr[nonempty]) for values in (X.data, np.square(X.data))]
    else:
        sums = np.array([np.ones(len(X), X.dtype) @ X, np.vecdot(X.T, X.T)], float)
    centered = sums[1] - np.square(sums[0]) / X.shape[0]
    return sums[0] / X.shape[0], np.where(centered > MOMENT_ULPS * np.finfo(X.dtype).eps * sums[1], centered, 0)


def compute_row_sums(X: Block) -> np.ndarray:
    if sparse.issparse(X):
        return np.bincount(X.indices, np.nan_to_num(X.data), X.shape[0])
    if isinstance(X, FileArray):
        return np.sum([np.nansum(block, axis=1, dtype=np.float64) for _, block in iter_blocks(X)], axis=0)
    return np.array([np.nansum(row.astype(np.float64)) for row in X])


def flatten_columns(X: Block, dtype: DTypeLike = np.float64, copy: bool | None = True) -> tuple[np.ndarray, np.ndarray]:
    """Return the stored values in column-major order, and the offset of each column. `copy` is as in NumPy."""
    if sparse.issparse(X):
        return np.array(X.data, dtype, copy=copy), X.indptr.astype(np.int64)
    return np.array(X.T, dtype, copy=copy, order="C").ravel(), np.arange(X.shape[1] + 1) * X.shape[0]


def unflatten_columns(X: Block, values: np.ndarray) -> Block:
    """Return an array like X from `values`, which are laid out as by `flatten_columns`."""
    return replace_values(X, values) if sparse.issparse(X) else values.reshape(X.shape[::-1]).T


def sum_flat_columns(X: Block, values: np.ndarray) -> np.ndarray:
    """Return the column sums of `values`, which are laid out as by `flatten_columns`."""
    if sparse.issparse(X):
        return np.bincount(get_column_indices(X), values, X.shape[1])
    return values.reshape(X.shape[::-1]).sum(axis=1)


def sort_columns(X: Block, values: np.ndarray) -> np.ndarray:
    """Return `values`, which are laid out as by `flatten_columns`, sorted within each column."""
    if not sparse.issparse(X):
        return np.sort(values.reshape(X.shape[::-1]), axis=1).ravel()
    if (values == values[:1]).all():
        return values
    if len(values) < MIN_SORTED_LENGTH * X.shape[1]:
        return values[np.lexsort((values, get_column_indices(X)))]
    return np.concatenate([np.sort(column) for column in np.split(values, X.indptr[1:-1])])


def to_arrays(X: Block) -> dict[str, np.ndarray]:
    """Return X as named, column-major NumPy arrays, from which `from_arrays` reconstructs it."""
    if sparse.issparse(X):
        return {"data": X.data, "indices": X.indices, "indptr": X.indptr, "shape": np.array(X.shape)}
    return {"columns": X.T}


def from_arrays(arrays: dict[str, np.ndarray]) -> Block:
    if "columns" in arrays:
        return arrays["columns"].T
    return sparse.csc_array((arrays["data"], arrays["indices"], arrays["indptr"]), tuple(arrays["shape"]))


def stack_rows(blocks: list[Block]) -> Block:
    """Concatenate `blocks` vertically. The result is CSC if the first block is sparse."""
    return sparse.vstack(blocks, "csc") if sparse.issparse(blocks[0]) else np.vstack(blocks)
