"""Arrays in HDF5 files. Each is checked against the limits before it is read."""

from typing import IO, Any

import numpy as np
from scipy import sparse

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError
from hpcfs.matrix.limits import check_shape


def open_file(file: IO[bytes]) -> Any:
    import h5py

    return h5py.File(file, "r")


def check_limits(item: Any) -> None:
    """Raise InputError if the dataset `item`, or any in the group `item`, is external or exceeds the size limits."""
    if not hasattr(item, "dtype"):
        check_shape(item.attrs.get("shape", item.attrs.get("h5sparse_shape", ())), 0)
        item.visititems(lambda _, member: check_limits(member) if hasattr(member, "dtype") else None)
    elif item.external or item.is_virtual:
        raise InputError(f"{item.name} keeps its values in other files, which are not read")
    else:
        check_shape(item.shape or (), item.dtype.itemsize)


def read_values(dataset: Any) -> np.ndarray:
    check_limits(dataset)
    return dataset[...]


def read_strings(dataset: Any) -> list[str]:
    return [*map(normalize_field, read_values(dataset).tolist())]


def read_csr(group: Any, shape: tuple[int, int]) -> sparse.csr_array:
    check_shape(shape, 0)
    X = sparse.csr_array(tuple(read_values(group[part]) for part in ("data", "indices", "indptr")), shape)
    X.check_format()  # out-of-range indices would cause out-of-bounds writes
    return X
