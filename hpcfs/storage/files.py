"""Checksummed records in HDF5 files, which are replaced atomically."""

import errno
import io
import json
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hpcfs.errors import InputError
from hpcfs.stage import Record

FORMAT_VERSION = 2
PARTIAL_SUFFIX = ".partial"
TRAILER_MARKER = b"hpcfs-crc32:"
"""A file ends in this marker and a CRC-32 of all preceding bytes. HDF5 readers ignore both."""
_TRAILER_BYTES = len(TRAILER_MARKER) + 4
_UNSUPPORTED_SYNC_ERRNOS = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM)
"""The errors by which a file system reports that it does not support fsync, as opposed to a failed write."""
READ_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError, MemoryError, AttributeError, OverflowError)
"""The exceptions that h5py raises on a corrupt file."""


class CorruptFileError(Exception):
    """A file cannot be read, or differs from what was written."""


def get_backup_path(path: Path) -> Path:
    return path.with_suffix(".previous" + path.suffix)


@contextmanager
def _ignore_unsupported_sync() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED_SYNC_ERRNOS:
            raise


def _sync_directory(path: Path) -> None:
    with _ignore_unsupported_sync(), ExitStack() as cleanup:
        descriptor = os.open(path, os.O_RDONLY)
        cleanup.callback(os.close, descriptor)
        os.fsync(descriptor)


def write_atomically(path: Path, content: bytes | memoryview, keep_backup: bool = False, durable: bool = True) -> None:
    """Write `content` to a temporary file and rename it, so that a kill or a full disk leaves `path` intact.

    `keep_backup` retains the previous version. `durable=False` skips fsync, for files that can be regenerated.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with open(partial, "xb") as file:
            file.write(content)
            file.flush()
            if durable:
                with _ignore_unsupported_sync():
                    os.fsync(file.fileno())
        if keep_backup and path.exists():
            os.replace(path, get_backup_path(path))
        os.replace(partial, path)
        if durable:
            _sync_directory(path.parent)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def _compute_checksum(values: str, arrays: dict[str, np.ndarray]) -> int:
    crc = zlib.crc32(values.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data, crc)
    return crc


def _compute_layout_checksum(key: str, arrays: dict[str, np.ndarray]) -> int:
    layout = [[name, array.dtype.str, array.shape] for name, array in sorted(arrays.items())]
    return zlib.crc32(json.dumps([key, layout]).encode())


def write_record(group: Any, record: Record) -> None:
    """Write `record` to `group`: arrays as datasets (text as UTF-8), other values in the JSON attribute `values`."""
    arrays = {name: value for name, value in record.items() if isinstance(value, np.ndarray)}
    values = json.dumps({name: value for name, value in record.items() if name not in arrays})
    arrays = {name: np.char.encode(array) if array.dtype.kind == "U" else array for name, array in arrays.items()}
    for name, array in arrays.items():
        group[name] = array
    group.attrs["values"] = values
    group.attrs["checksum"] = _compute_checksum(values, arrays)
    group.attrs["layout_checksum"] = _compute_layout_checksum(group.name, arrays)


def read_record(group: Any, with_arrays: bool = True) -> Record:
    values = group.attrs["values"]
    if not with_arrays:
        return json.loads(values)
    arrays = {name: item[...] for name, item in group.items() if hasattr(item, "dtype")}
    if group.attrs["checksum"] != _compute_checksum(values, arrays):
        raise ValueError("checksum mismatch")
    if "layout_checksum" in group.attrs:
        is_valid = group.attrs["layout_checksum"] == _compute_layout_checksum(group.name, arrays)
    else:  # the attribute is optional
        is_valid = all(name.isidentifier() and array.dtype.isnative for name, array in arrays.items())
    if not is_valid:
        raise ValueError("an array's name, type or shape has changed")
    decoded = {name: np.char.decode(array) for name, array in arrays.items() if array.dtype.kind == "S"}
    return json.loads(values) | arrays | decoded


def encode_file(record: Record, groups: dict[str, Record] | None = None) -> memoryview:
    """Return the bytes of an HDF5 file of `record` and `groups`, built in memory to keep disk errors out of HDF5."""
    import h5py  # only root ranks need it

    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        write_record(file, record if groups is None else record | {"groups": list(groups)})
        for name, child in (groups or {}).items():
            write_record(file.require_group(name), child)
        root = file.attrs["values"].encode()
    buffer.seek(0, os.SEEK_END)
    if groups is not None:  # a backup copy, since the groups are unusable without the root record
        buffer.write(root + b"\0" + zlib.crc32(root).to_bytes(8, "little"))
    buffer.write(TRAILER_MARKER + zlib.crc32(buffer.getbuffer()).to_bytes(4))
    return buffer.getbuffer()


def verify_checksum(path: Path) -> bool | None:
    """Return True if the checksum trailer of `path` matches its content, False if not, and None if it has none."""
    with open(path, "rb") as file:
        remaining = file.seek(max(0, file.seek(0, os.SEEK_END) - _TRAILER_BYTES))
        trailer = file.read()
        if not trailer.startswith(TRAILER_MARKER):
            return None
        file.seek(0)
        crc = 0
        while block := file.read(min(remaining, 1 << 20)):
            crc, remaining = zlib.crc32(block, crc), remaining - len(block)
    return trailer == TRAILER_MARKER + crc.to_bytes(4)


def check_version(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, from a newer hpcfs; upgrade to read it")


@contextmanager
def _open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    # Through a file object HDF5 takes no lock, and cannot conflict with another handle of this process on the file.
    with open(path, "rb") as stream:
        try:
            with h5py.File(stream, "r") as file:
                check_version(path, file.attrs["format_version"])
                yield file
        except InputError:
            raise
        except READ_ERRORS as error:
            raise CorruptFileError(f"{path} is damaged ({error})") from None


def read_file(path: Path, with_arrays: bool = True) -> Record:
    if verify_checksum(path) is False:
        raise CorruptFileError(f"{path} is damaged (checksum mismatch)")
    with _open_hdf5(path) as file:
        return read_record(file, with_arrays)


def read_groups(path: Path, with_arrays: bool = True) -> dict[str, Record]:
    with _open_hdf5(path) as file:
        return {name: read_record(file[name], with_arrays) for name in read_record(file, False)["groups"]}
