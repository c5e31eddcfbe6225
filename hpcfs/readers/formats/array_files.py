"""List the arrays of NumPy, HDF5 and MATLAB files."""

import struct
import zipfile
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError
from hpcfs.matrix.file_array import FileArray
from hpcfs.matrix.limits import check_shape
from hpcfs.readers.formats import hdf5
from hpcfs.readers.formats.arrays import Array, Arrays, build_sparse_array, read_arrays
from hpcfs.readers.formats.request import FileFormat, Request, match_suffix
from hpcfs.readers.formats.sources import ChunkedSource, ContiguousSource, SourceFile
from hpcfs.readers.inference import patterns
from hpcfs.readers.raw import RawData

MAX_CHUNK_LENGTH = 1 << 14
_MATLAB_NUMBERS = ("double", "single", "logical", "sparse", "int", "uint")


def _open_npy(name: str, file: IO[bytes], size: int, source: tuple[SourceFile, int] | None) -> Array:
    """Parse the .npy header in `file`. With `source`, a (file, offset) pair, a numeric matrix stays on disk."""
    is_old = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
    (shape, is_column_major, kind), header = read_header(file), file.tell()

    def load_values() -> Any:
        if kind.hasobject:
            raise InputError(f"{name} holds Python objects, which are never unpickled; save it as text")
        is_lazy = source and len(shape) == 2 and min(shape) > 1 and kind.kind in "biuf"
        check_shape(shape, 0 if is_lazy else kind.itemsize)
        if np.prod(shape, dtype=float) * kind.itemsize > size:
            raise InputError(f"{name} declares a shape of {shape}, which is more than it holds")
        if source and is_lazy:
            stored_shape = (shape[1], shape[0]) if is_column_major else (shape[0], shape[1])
            array = ContiguousSource(source[0], source[1] + header, stored_shape, kind)
            return FileArray(array, is_transposed=is_column_major)
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)

    return Array(shape, kind.kind in "biuf", load_values)


def _find_data_offset(member: zipfile.ZipInfo, path: Path) -> int:
    """Return the data offset of `member`: after its local header, file name and extra field."""
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)
        return sum(struct.unpack("<HH", file.read(4))) + file.tell()


def _read_numpy(request: Request) -> list[RawData]:
    file = request.binary
    if request.suffix == ".npy":
        size = file.seek(0, 2)
        file.seek(0)
        source = request.get_large_file(size)
        return read_arrays({"X": _open_npy("it", file, size, (source, 0) if source else None)}, request.options)
    archive, arrays = request.open_files.enter_context(zipfile.ZipFile(file)), {}
    for member in (member for member in archive.infolist() if member.filename.endswith(".npy")):
        name, stream = member.filename.removesuffix(".npy"), request.open_files.enter_context(archive.open(member))
        source = request.get_large_file(member.file_size) if member.compress_type == zipfile.ZIP_STORED else None
        location = (source, _find_data_offset(member, request.path)) if source else None
        arrays[name] = _open_npy(name, stream, member.file_size, location)
    return read_arrays(arrays, request.options)


def _read_hdf5_values(item: Any, request: Request) -> Any:
    """Return `item` as an array, or as a FileArray if large. Oversized chunks would be decompressed once per block."""
    import h5py

    is_matrix = item.ndim == 2 and min(item.shape) > 1 and item.dtype.kind in "biuf"
    source = request.get_large_file(item.nbytes) if is_matrix and not (item.external or item.is_virtual) else None
    if source and item.id.get_offset() is not None:
        if item.id.get_type() == h5py.h5t.py_create(item.dtype, logical=True):
            return FileArray(ContiguousSource(source, item.id.get_offset(), item.shape, item.dtype))
        # A type that NumPy lacks, such as 12-bit integers or bfloat16.
        return FileArray(ChunkedSource(source, item.name, item.shape, item.dtype))
    if source and item.chunks and item.chunks[np.argmax(item.shape)] <= MAX_CHUNK_LENGTH:
        check_shape(item.shape, 0)
        return FileArray(ChunkedSource(source, item.name, item.shape, item.dtype))
    return hdf5.read_values(item)


def _read_matlab_value(item: Any) -> np.ndarray:
    """Decode `item`. MATLAB stores matrices transposed, text as 16-bit codes, and cell arrays as references."""
    import h5py

    if h5py.check_ref_dtype(item.dtype):
        parts = [item.file[reference] for reference in hdf5.read_values(item).ravel()]
        values = (np.ravel(_read_matlab_value(part))[0].item() if hasattr(part, "dtype") else "" for part in parts)
        return np.array([*map(normalize_field, values)])
    if item.attrs.get("MATLAB_empty"):
        return np.array([""])
    if normalize_field(item.attrs.get("MATLAB_class")) == "char":
        return np.array(["".join(map(chr, row)) for row in np.atleast_2d(hdf5.read_values(item).T)])
    return hdf5.read_values(item).T


def _list_hdf5_arrays(content: Any, request: Request) -> Arrays:
    arrays: Arrays = {}
    matlab = request.suffix == ".mat"

    def to_array(item: Any) -> Array:
        return Array(item.shape, item.dtype.kind in "biuf", partial(_read_hdf5_values, item, request))

    def add_item(name: str, item: Any) -> None:
        if name.startswith("#") or "MATLAB_sparse" in item.parent.attrs:
            return
        if "MATLAB_object_decode" in item.attrs:  # it holds an object handle, not the values
            if patterns.CLASS.fullmatch(name) and not (request.options.labels or request.options.label):
                raise InputError(f"{name} is a MATLAB object, which is not read; save cellstr({name}) instead")
        elif "MATLAB_sparse" in item.attrs and "data" in item:
            parts = [to_array(item[part]) for part in ("data", "ir", "jc")]
            arrays[name] = build_sparse_array(parts, (int(item.attrs["MATLAB_sparse"]), item["jc"].size - 1), True)
        elif not hasattr(item, "dtype"):
            if "shape" in item.attrs:
                arrays[f"{name}/shape"] = Array.from_values(np.array(item.attrs["shape"]))
        elif matlab and item.shape is not None:
            is_text = normalize_field(item.attrs.get("MATLAB_class")) == "char"
            shape = (0,) if item.attrs.get("MATLAB_empty") else item.shape[-1:] if is_text else item.shape[::-1]
            arrays[name] = Array(shape, item.dtype.kind in "biuf" and not is_text, partial(_read_matlab_value, item))
        elif item.shape is not None:
            arrays[name] = to_array(item)

    content.visititems(add_item)
    return arrays


def _read_hdf5(request: Request) -> list[RawData]:
    with hdf5.open_file(request.binary) as content:
        return read_arrays(_list_hdf5_arrays(content, request), request.options)


def _flatten_struct(name: str, value: Any) -> Arrays:
    if isinstance(value, dict):
        members = (_flatten_struct(f"{name}/{key}", part) for key, part in value.items())
        return {path: array for arrays in members for path, array in arrays.items()}
    return {name: Array.from_values(value)} if hasattr(value, "shape") else {}


def _read_matlab(request: Request) -> list[RawData]:
    from scipy.io import loadmat, matlab, whosmat

    file = request.binary
    start = file.read(516)
    file.seek(0)
    if b"\x89HDF" in (start[:4], start[512:]):  # v7.3 is HDF5 after a text block
        return _read_hdf5(request)

    @cache
    def load_values(part: IO[bytes], name: str, shape: tuple[int, ...], kind: str) -> Any:
        check_shape(shape, 0 if kind in ("sparse", "logical") else 8)
        return loadmat(part, variable_names=[name], simplify_cells=True, spmatrix=False)[name]

    arrays: Arrays = {}
    # Each variable is listed separately, since SciPy cannot list an object such as a `string`.
    for _, part in matlab.varmats_from_mat(file) if matlab.matfile_version(file)[0] else [("", file)]:
        try:
            listed = whosmat(part)
        except TypeError:
            continue
        for name, shape, kind in listed:
            load = partial(load_values, part, name, shape, kind)
            if kind != "struct":
                arrays[name] = Array(shape, kind.startswith(_MATLAB_NUMBERS), load)
            elif (request.options.variable or name).split("/")[0] == name:
                arrays |= _flatten_struct(name, load())
    arrays = {name: array for name, array in arrays.items() if not name.startswith("__")}
    return read_arrays(arrays, request.options)


FORMATS = [
    FileFormat("NumPy", match_suffix(".npz", ".npy"), _read_numpy),
    FileFormat("HDF5", match_suffix(".h5", ".hdf5", ".hdf"), _read_hdf5),
    FileFormat("MATLAB", match_suffix(".mat"), _read_matlab),
]
