"""R's .rds and .RData: matrices, sparse matrices, vectors and data frames, also inside lists. No R code is run."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError, format_names
from hpcfs.matrix.limits import check_memory
from hpcfs.readers.formats.arrays import Array, Arrays, build_sparse_array, read_arrays
from hpcfs.readers.formats.request import FileFormat, Request, match_suffix
from hpcfs.readers.formats.tabular import read_table
from hpcfs.readers.inference.patterns import ROW_NAMES_HEADER
from hpcfs.readers.labels import deduplicate_names
from hpcfs.readers.parsing import files
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import FrameTable

SUFFIXES = (".rds", ".rdata", ".rda")
_COMPRESSION_MAGIC = {b"\x1f\x8b": ".gz", b"BZ": ".bz2", b"\xfd7": ".xz"}
MEMORY_FACTOR = 3
_CODE_TYPES = ("CLO", "ENV", "BCODE", "PROM", "EXTPTR")
"""Functions and environments, which a saved workspace often has."""
_EXPORT_HINT = (
    'export the matrix and the sample sheet in R, with write.csv(as.matrix(MATRIX), "matrix.csv") and '
    'write.csv(as.data.frame(SAMPLES), "samples.csv"), and give matrix.csv --labels samples.csv. Of a '
    "SummarizedExperiment x, these are assay(x) and colData(x); of an ExpressionSet, exprs(x) and pData(x)"
)


@dataclass
class Frame:
    columns: list[tuple[str, Any]]
    """The (name, values) pairs. Names may repeat."""
    row_names: list[str] | None


def _decode_date(value: Any, _: Any) -> np.ndarray:
    """Convert R dates to text, so that they are not used as features."""
    parts = [value[part] for part in ("year", "mon", "mday")] if isinstance(value, dict) else [value]
    return np.array([f"day {' '.join(map(str, day))}" for day in zip(*parts)])


def _decode_factor(codes: Any, attributes: dict[str, Any]) -> np.ndarray:
    levels = np.array(["", *map(normalize_field, attributes["levels"].tolist())])
    return levels[np.nan_to_num(_fill_masked(codes)).astype(int)]


def _iter_pairlist(node: Any) -> Iterator[tuple[str, Any]]:
    while node is not None and node.info.type.name == "LIST":
        symbol = node.tag and (node.tag.referenced_object or node.tag)
        item, node = node.value
        if symbol:
            yield symbol.value.value.decode(errors="replace"), item


def _convert_members(path: str, item: Any) -> Iterator[tuple[str, Frame | Array]]:
    """Yield the data frames and arrays of a parsed object.

    Lists are traversed here, since rdata's converter drops members with duplicate names, and a text vector's names.
    """
    from rdata import conversion

    constructors: dict[Any, Any] = dict.fromkeys(("Date", "POSIXt"), _decode_date)
    constructors |= dict.fromkeys(("factor", "ordered"), _decode_factor)
    convert = partial(conversion.convert, constructor_dict=constructors, default_encoding="utf-8")
    kind, attributes = item.info.type.name, dict(_iter_pairlist(item.attributes))
    names, classes = (_to_names(convert(attributes[key])) if key in attributes else None for key in ("names", "class"))
    if kind in _CODE_TYPES or kind == "REF":
        return
    if kind == "VEC" and "data.frame" in (classes or []):
        row_names = convert(attributes["row.names"])  # R stores 1, 2, 3 and so on as a missing value and a count
        columns = list(zip(names or [], map(convert, item.value)))
        yield path or "X", Frame(columns, None if np.ma.is_masked(row_names) else _to_names(row_names))
    elif kind == "LIST" or (kind == "VEC" and "POSIXt" not in (classes or [])):
        members = list(_iter_pairlist(item) if kind == "LIST" else zip(names or [], item.value))
        for name, (_, member) in zip(deduplicate_names([name for name, _ in members]), members):
            yield from _convert_members(f"{path}/{name}".lstrip("/"), member)
    elif array := _to_array(convert(item)):
        row_names, column_names = array.axis_names
        if "Surv" not in (classes or []):
            array.axis_names = (names, None) if names and array.shape == (len(names),) else array.axis_names
            yield path or "X", array
        elif column_names == ["time", "status"]:  # a right-censored Surv object becomes two vectors
            for name, values in zip(column_names, array.load().T):
                yield f"{path}${name}", Array.from_values(values, row_names)


def _read_objects(request: Request) -> dict[str, Frame | Array]:
    """Return the file's data frames and arrays by name. List members are named list/member."""
    import rdata

    request.binary.seek(0)
    opener = files.OPENERS.get(_COMPRESSION_MAGIC.get(request.binary.read(2), ""))
    request.binary.seek(0)
    with files.decompress(request.binary, opener) as file, warnings.catch_warnings(action="ignore"):
        check_memory(MEMORY_FACTOR * file.seek(0, 2), "its content")
        file.seek(0)
        try:
            objects = dict(_convert_members("", rdata.parser.parse_data(file.read(), extension=request.suffix).object))
        except NotImplementedError as error:
            raise InputError(f"it holds an R object that cannot be read ({error}); {_EXPORT_HINT}") from None
    for name in ("time", "status"):  # --time and --event take a Surv object's columns without its path, if unique
        paths = [path for path in objects if path.endswith(f"${name}")]
        if len(paths) == 1 and name not in objects:
            objects[name] = objects.pop(paths[0])
    return objects


def _to_names(fields: Any) -> list[str] | None:
    return None if fields is None else [*map(normalize_field, np.asarray(fields).tolist())]


def _fill_masked(values: Any) -> np.ndarray:
    """Return `values` as an array, with NaN for R's masked integers and logicals."""
    return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)


def _to_array(value: Any) -> Array | None:
    if hasattr(value, "Dim") and hasattr(value, "p") and hasattr(value, "x"):  # a dgCMatrix
        parts = [Array.from_values(part) for part in (value.x, value.i, value.p)]
        array = build_sparse_array(parts, tuple(value.Dim.tolist()), is_column_major=True)
        array.axis_names = _to_names(value.Dimnames[0]), _to_names(value.Dimnames[1])
        return array
    if not hasattr(value, "shape"):
        return None
    array = Array.from_values(_fill_masked(value))
    if hasattr(value, "coords") and value.ndim == 2:
        rows, columns = (_to_names(value.coords[axis]) if axis in value.coords else None for axis in value.dims)
        array.axis_names = rows, columns
    return array


def _to_table(frame: Frame) -> FrameTable:
    import pyarrow as pa

    columns: list[tuple[str, Any]] = [(ROW_NAMES_HEADER, frame.row_names)] if frame.row_names else []
    for name, fields in frame.columns:
        if getattr(fields, "ndim", 0) == 1:
            columns.append((name, _fill_masked(fields)))
        elif (array := _to_array(fields)) and len(array.shape) == 2:  # as scale() leaves it
            parts = array.axis_names[1] or range(1, array.shape[1] + 1)
            headers = [f"{name}.{part}" for part in parts] if len(parts) > 1 else [name]
            columns += zip(headers, np.asfortranarray(array.load()).T)
    arrays = [pa.array(fields, from_pandas=True) for _, fields in columns]
    return FrameTable(pa.table(arrays, [name for name, _ in columns]))


def _filter_frames(objects: dict[str, Any]) -> dict[str, Frame]:
    return {name: value for name, value in objects.items() if isinstance(value, Frame)}


def read_sheet_table(request: Request, data_name: str | None) -> FrameTable:
    """Return the data frame that describes the samples: the one with the --label column, or the only one."""
    frames = _filter_frames(_read_objects(request))
    names = [name for name in frames if name != data_name] or list(frames)
    names = [name for name in names if request.options.label in dict(frames[name].columns)] or names
    if len(names) != 1:
        raise InputError(f"it holds {len(names)} data frames ({format_names(names)}); one must have the --label column")
    return _to_table(frames[names[0]])


def _read_file(request: Request) -> list[RawData]:
    objects, requested = _read_objects(request), request.options.variable
    frames = _filter_frames(objects)
    arrays: Arrays = {name: value for name, value in objects.items() if isinstance(value, Array)}
    matrices = [name for name, array in arrays.items() if len(array.shape) == 2 and array.is_numeric]
    if requested in frames:
        return read_table(_to_table(frames[str(requested)]), request, is_variable_used=True)
    if len(frames) == 1 and not matrices:
        return read_table(_to_table(*frames.values()), request)
    if not matrices:
        hint = f"several data frames ({format_names(frames)}); choose one with --variable"
        raise InputError(f"it holds {hint if frames else f'no plain matrix or data frame; {_EXPORT_HINT}'}")
    candidates = read_arrays(arrays, request.options)
    for raw in candidates if frames and not request.options.labels else []:
        raw.notes.append(f"to take the outcome from {format_names(frames)}, give this file as --labels too")
    return candidates


FORMAT = FileFormat("R", match_suffix(*SUFFIXES), _read_file)
