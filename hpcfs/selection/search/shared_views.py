"""Preserves memory sharing between the arrays of a search's state across a checkpoint."""

from collections import defaultdict

import numpy as np
from numpy.lib.array_utils import byte_bounds

from hpcfs.stage import Record

VIEWS = "views"


def _get_base_array(array: np.ndarray) -> np.ndarray:
    return _get_base_array(array.base) if isinstance(array.base, np.ndarray) else array


def add_view_layouts(record: Record) -> Record:
    """For each buffer that several arrays of `record` use, add its size and each array's offset and strides."""
    groups: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for name, value in record.items():
        if isinstance(value, np.ndarray) and value.size and value.dtype.kind in "biuf":
            groups[id(_get_base_array(value))][name] = value
    buffers = []
    for arrays in groups.values():
        if len(arrays) > 1:
            starts, stops = zip(*map(byte_bounds, arrays.values()))
            layouts = {name: [array.ctypes.data - min(starts), array.strides] for name, array in arrays.items()}
            buffers.append([max(stops) - min(starts), layouts])
    return record | {VIEWS: buffers} if buffers else record


def restore_views(record: Record) -> Record:
    """Return `record` with its arrays in the shared buffers that `add_view_layouts` described."""
    views = {}
    for size, layouts in record.get(VIEWS, []):
        buffer = np.zeros(size, np.uint8)
        for name, (offset, strides) in layouts.items():
            views[name] = np.ndarray(record[name].shape, record[name].dtype, buffer, offset, strides)
            views[name][...] = record[name]
    return record | views
