"""The storages of a feature matrix, and the choice among them."""

from copy import copy

import numpy as np
from scipy import sparse

from hpcfs.matrix import blocks
from hpcfs.matrix.base import FeatureMatrix
from hpcfs.matrix.blocks import Block
from hpcfs.matrix.file_array import FileArray
from hpcfs.matrix.limits import check_memory, get_memory_limit
from hpcfs.matrix.survey import survey_file
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.parallel.world import World

MAX_DENSITY = 0.03
"""A matrix with fewer non-zeros than this fraction is treated as sparse at any size."""
MAX_LARGE_DENSITY, MIN_LARGE_SIZE = 0.25, 1 << 22
"""A large matrix is treated as sparse up to a higher density, since a dense copy would cost time and memory."""
MAX_LOADED_BYTES = 1 << 28
"""A larger matrix stays in its file if the job allows that, and is otherwise packed if it holds genotypes."""


class InMemoryMatrix(FeatureMatrix):
    """A matrix whose `array` is in memory, once on each node."""

    def __init__(self, array: Block) -> None:
        self.array, self.shape = array, array.shape
        self.value_count = int(blocks.get_stored_values(array).size)
        self.origin: MappedMatrix | None = None
        """A file from which `array` can be read again."""

    def get_columns(self, columns: np.ndarray, rows: np.ndarray | None = None) -> Block:
        return blocks.take_submatrix(self.array, rows, columns)


class DenseMatrix(InMemoryMatrix):
    """A NumPy array."""


class SparseMatrix(InMemoryMatrix):
    """A CSC array."""

    is_mostly_zero = True


class _PackedColumns(FeatureMatrix):
    """A matrix whose blocks are unpacked from `get_packed_columns`."""

    def get_columns(self, columns: np.ndarray, rows: np.ndarray | None = None) -> Block:
        from hpcfs.matrix.genotypes import unpack_codes  # `hpcfs status` starts without Numba

        positions = self.packed_positions
        return unpack_codes(self.get_packed_columns(columns), positions if rows is None else positions[rows])


class PackedGenotypeMatrix(_PackedColumns, InMemoryMatrix):
    """Allele counts and missing values, four to a byte."""

    @classmethod
    def pack(cls, source: FeatureMatrix) -> PackedGenotypeMatrix | None:
        """Return None if `source` has a value other than 0, 1, 2 and NaN."""
        from hpcfs.matrix.genotypes import pack_values

        parts = []
        for block in map(blocks.to_dense, source.iter_blocks()):
            if not are_genotypes(block):
                return None
            parts.append(pack_values(block))
        packed = cls(np.concatenate(parts).T)
        packed.shape, packed.value_count = source.shape, source.shape[0] * source.shape[1]
        return packed

    def get_packed_columns(self, columns: np.ndarray) -> np.ndarray:
        return self.array.T[columns]


class MappedMatrix(FeatureMatrix):
    """A matrix that stays in its file. Each rank reads the blocks that it needs."""

    def __init__(self, array: FileArray, dtype: np.dtype, nonzero_count: int | None = None) -> None:
        self.array, self.shape, self.dtype = array, array.shape, dtype
        self.is_mostly_zero = nonzero_count is not None
        self.value_count = array.size if nonzero_count is None else nonzero_count

    def get_columns(self, columns: np.ndarray, rows: np.ndarray | None = None) -> Block:
        parts = list(blocks.split_columns(self.shape[0], len(columns)))
        if self.is_mostly_zero and len(parts) > 1:  # the file is dense, so a sparse block is read in parts
            return blocks.stack_columns([self.get_columns(columns[part], rows) for part in parts])
        block = blocks.take_submatrix(self.array[:, columns], rows, np.arange(len(columns)))
        return blocks.convert_block(block.astype(self.dtype, copy=False), self.is_mostly_zero)


class MappedGenotypeMatrix(_PackedColumns, MappedMatrix):
    """The packed genotypes of a file."""

    def get_packed_columns(self, columns: np.ndarray) -> np.ndarray:
        from hpcfs.matrix.genotypes import pad_codes

        return pad_codes(self.array.read_packed_columns(columns))

    @property
    def packed_positions(self) -> np.ndarray:
        return self.array.source_rows


class _TransposedReader:
    """Presents a mapped matrix as the features x samples array that `World.share_arrays` copies in slices."""

    def __init__(self, matrix: MappedMatrix) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape[::-1], matrix.dtype

    def __getitem__(self, columns: slice) -> np.ndarray:
        return self.matrix.get_columns(np.arange(*columns.indices(self.shape[0]))).T


def are_genotypes(X: Block) -> bool:
    """Return True if all values of X are 0, 1, 2 or missing."""
    if isinstance(X, FileArray) and X.holds_genotypes:
        return True
    parts = (blocks.get_stored_values(block) for _, block in blocks.iter_blocks(X))
    return all(((part == 0) | (part == 1) | (part == 2) | np.isnan(part)).all() for part in parts)


def _get_nonzero_limit(X: Block) -> float:
    size = X.shape[0] * X.shape[1]
    return size * (MAX_LARGE_DENSITY if size > MIN_LARGE_SIZE else MAX_DENSITY)


def _count_nonzeros_if_sparse(X: Block) -> int | None:
    """Return None as soon as X has too many non-zeros to be treated as sparse."""
    count = 0
    for _, block in blocks.iter_blocks(X):
        count += int(np.count_nonzero(blocks.get_stored_values(block) != 0))
        if count >= _get_nonzero_limit(X):
            return None
    return count


def _find_narrowest_dtype(X: Block) -> np.dtype:
    is_single = X.dtype == np.float32 or all(blocks.is_single_precision(part) for _, part in blocks.iter_blocks(X))
    return np.dtype(np.float32 if is_single else np.float64)


def normalize_array(X: Block) -> Block:
    """Return an in-memory array with the sparsity and precision that its values determine."""
    dtype = _find_narrowest_dtype(X)
    if _count_nonzeros_if_sparse(X) is not None:
        return sparse.csc_array(X, dtype=dtype)
    check_memory(X.shape[0] * X.shape[1] * dtype.itemsize, "X, which has too few zeros to stay sparse,")
    return blocks.to_dense(X.astype(dtype, copy=False))


def wrap_array(X: Block) -> FeatureMatrix:
    """Return the matrix of an array as it is stored."""
    if isinstance(X, FileArray):
        return MappedMatrix(X, X.dtype)
    return SparseMatrix(X) if sparse.issparse(X) else DenseMatrix(X)


def create_matrix(X: Block, has_genotypes: bool = False) -> FeatureMatrix:
    """Return the matrix of an array. All storages of the same values give the same blocks. Genotypes are dense."""
    if not isinstance(X, FileArray):
        return wrap_array(blocks.to_dense(X).astype(np.float32, copy=False) if has_genotypes else normalize_array(X))
    if has_genotypes:
        matrix: FeatureMatrix = MappedGenotypeMatrix(X, X.dtype)
    elif X.holds_genotypes:  # a job of an older revision, which treats genotypes as other values
        return MappedMatrix(X, X.dtype, _count_nonzeros_if_sparse(X))
    else:
        count, is_single = survey_file(X).nonzero_count, survey_file(X).is_single_precision
        dtype = np.dtype(np.float32 if is_single else np.float64)
        matrix = MappedMatrix(X, dtype, count if count < _get_nonzero_limit(X) else None)
    vars(matrix)["_statistics"] = survey_file(X).statistics
    return matrix


def is_too_large_to_load(X: Block) -> bool:
    return isinstance(X, FileArray) and X.nbytes > min(MAX_LOADED_BYTES, get_memory_limit() / 4)


def stays_in_file(X: Block) -> bool:
    """Return True if X is read from its file in blocks, unless a transform or a method needs all of it."""
    return is_too_large_to_load(X) or (isinstance(X, FileArray) and X.holds_genotypes)


def find_first_infinite(X: Block, workers: WorkerGroup = SERIAL_GROUP) -> tuple[int, int] | None:
    """Return the row and the column of an infinite value. A matrix that `stays_in_file` is surveyed by `workers`."""
    if not stays_in_file(X):
        return blocks.find_first_infinite(X)
    low, high, _ = survey_file(X, workers).statistics
    columns = np.flatnonzero(np.isinf(low) | np.isinf(high))
    return (int(np.isinf(X[:, int(columns[0])]).argmax()), int(columns[0])) if len(columns) else None


def load_matrix(matrix: FeatureMatrix, description: str) -> FeatureMatrix:
    """Return `matrix` in memory, column by column. `description` names it in the error if it does not fit."""
    if isinstance(matrix, DenseMatrix):
        return DenseMatrix(np.asfortranarray(matrix.array))
    if not isinstance(matrix, MappedMatrix):
        return matrix
    if matrix.is_mostly_zero:
        check_memory(2 * matrix.value_count * (matrix.dtype.itemsize + 4), description)
        return SparseMatrix(blocks.stack_columns(list(matrix.iter_blocks())))
    check_memory(matrix.value_count * matrix.dtype.itemsize, description)  # some methods unpack every column
    if is_too_large_to_load(matrix.array) and (packed := PackedGenotypeMatrix.pack(matrix)):
        return packed
    loaded = DenseMatrix(blocks.load_array(matrix.array, matrix.dtype))
    loaded.origin = MappedMatrix(copy(matrix.array), matrix.dtype)  # a copy has no cached blocks
    return loaded


def count_resident_bytes(matrix: FeatureMatrix) -> int:
    arrays = blocks.to_arrays(matrix.array) if isinstance(matrix, InMemoryMatrix) else {}
    return sum(array.nbytes for array in arrays.values())


def strip_values(matrix: FeatureMatrix) -> FeatureMatrix:
    """Return a copy of `matrix` that is cheap to send to other ranks, where `share_values` completes it."""
    stripped = copy(matrix)
    vars(stripped).pop("_statistics", None)
    if isinstance(stripped, InMemoryMatrix):
        stripped.array = None
    return stripped


def share_values(world: World, matrix: FeatureMatrix) -> None:
    """Give every rank's `matrix` the values of rank 0, with one copy on each node. All ranks must call it."""
    if not isinstance(matrix, InMemoryMatrix):
        return
    if matrix.origin and world.workers.size > 1:
        matrix.array = None  # reading the file again avoids holding two copies
        matrix.array = world.share_arrays([_TransposedReader(matrix.origin)] if world.rank == 0 else None)[0].T
        return
    arrays = {} if matrix.array is None else blocks.to_arrays(matrix.array)
    names = world.workers.run_on_root(lambda: list(arrays))
    matrix.array = blocks.from_arrays(dict(zip(names, world.share_arrays(list(arrays.values())))))
