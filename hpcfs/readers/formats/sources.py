"""Large arrays in .npy, .npz, HDF5 and PLINK files, as sources of blocks."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcfs.errors import InputError
from hpcfs.matrix.file_array import Index
from hpcfs.readers.formats import hdf5

PADDING = 24
"""Extra elements per row, which avoid cache set conflicts and make transposing several times faster."""
MAPPED_BYTES = 1 << 25
"""The bytes that are memory-mapped at a time to gather scattered columns."""
BED_HEADER_BYTES = 3


@dataclass(frozen=True)
class SourceFile:
    """A file that must not change while a job reads from it."""

    path: Path
    stamp: tuple[int, int]
    """The file size and the mtime in whole seconds, which are equal on all nodes."""
    identities: dict[str, tuple[int, int, int]] = field(default_factory=dict, compare=False)
    """The inode, mtime and ctime that each node saw first. They differ between nodes that have their own copies."""

    @classmethod
    def from_path(cls, path: Path) -> SourceFile:
        status = path.stat()
        file = cls(path.resolve(), (status.st_size, int(status.st_mtime)))
        file._check_unchanged()
        return file

    def _check_unchanged(self) -> None:
        status = self.path.stat()
        identity = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
        expected_identity = self.identities.setdefault(platform.node(), identity)
        if (status.st_size, int(status.st_mtime)) != self.stamp or identity != expected_identity:
            raise InputError(f"{self.path} has changed while the job was reading from it")

    @contextmanager
    def guard_read(self) -> Iterator[Path]:
        """Yield the path, and raise InputError if the file has changed before or during the read."""
        self._check_unchanged()
        yield self.path
        self._check_unchanged()


@dataclass(frozen=True)
class ContiguousSource:
    """A row-major array that starts at byte `offset` of `file`."""

    file: SourceFile
    offset: int
    shape: tuple[int, int]
    dtype: np.dtype

    def read(self, axis: int, selection: Index) -> np.ndarray:
        (n_rows, n_columns), itemsize = self.shape, self.dtype.itemsize
        with self.file.guard_read() as path, path.open("rb", buffering=0) as file:
            if axis == 1 and not isinstance(selection, slice):
                step, parts = 1 + MAPPED_BYTES // (n_columns * itemsize), []
                for row in range(0, n_rows, step):
                    shape, offset = (min(step, n_rows - row), n_columns), self.offset + row * n_columns * itemsize
                    parts.append(np.memmap(file, self.dtype, "r", offset, shape).take(selection, 1))
                return np.concatenate(parts)
            if isinstance(selection, slice) and axis == 1:
                starts, length = np.arange(n_rows) * n_columns + selection.start, selection.stop - selection.start
            elif isinstance(selection, slice):
                starts, length = np.array([selection.start * n_columns]), (selection.stop - selection.start) * n_columns
            else:
                starts, length = selection * n_columns, n_columns
            buffers, descriptor = np.empty((len(starts), length + PADDING), self.dtype)[:, :length], file.fileno()
            for buffer, start in zip(buffers, (self.offset + starts * itemsize).tolist()):
                bytes_read = os.preadv(descriptor, [buffer], start)
                while bytes_read < length * itemsize:  # one call reads under 2 GiB
                    if not (count := os.preadv(descriptor, [buffer.view(np.uint8)[bytes_read:]], start + bytes_read)):
                        raise InputError(f"{self.file.path} is truncated")
                    bytes_read += count
        return buffers if axis == 1 else buffers.reshape(-1, n_columns)


@dataclass(frozen=True)
class ChunkedSource:
    """An HDF5 dataset that only the library can decode: it is chunked, or has a type that NumPy lacks."""

    file: SourceFile
    name: str
    shape: tuple[int, int]
    dtype: np.dtype

    def read(self, axis: int, selection: Index) -> np.ndarray:
        # A file object takes no HDF5 lock, and does not conflict with a handle that this process already has.
        with self.file.guard_read() as path, path.open("rb") as file, hdf5.open_file(file) as content:
            return content[self.name][:, selection] if axis else content[self.name][selection]


@dataclass(frozen=True)
class GenotypeSource:
    """A PLINK .bed file, with two bits per genotype."""

    file: SourceFile
    shape: tuple[int, int]
    is_variant_major: bool
    is_flipped: np.ndarray | None = None
    """A mask of the variants whose other allele is counted."""
    dtype = np.dtype(np.float32)

    def read(self, axis: int, selection: Index) -> np.ndarray:
        from hpcfs.matrix.genotypes import pad_codes, unpack_codes  # `hpcfs status` starts without Numba

        rows, variants = np.arange(self.shape[0]), selection if axis else slice(0, self.shape[1])
        return unpack_codes(pad_codes(self.read_packed(variants)), rows if axis else rows[selection])

    def read_packed(self, selection: Index) -> np.ndarray:
        from hpcfs.matrix import genotypes

        packed_count, line_count = self.shape if self.is_variant_major else self.shape[::-1]
        lines = ContiguousSource(self.file, BED_HEADER_BYTES, (line_count, -(-packed_count // 4)), np.dtype(np.uint8))
        if self.is_variant_major:
            codes = lines.read(0, selection)
        else:
            variants = np.arange(self.shape[1])[selection]
            codes = genotypes.pack_values(genotypes.VALUES[lines.read(1, variants // 4) >> 2 * (variants % 4) & 3])
        return codes if self.is_flipped is None else genotypes.flip_alleles(codes, self.is_flipped[selection])
