"""Select the matrix, names and labels among a file's named arrays, and load only those."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.matrix.blocks import load_array
from hpcfs.matrix.file_array import FileArray
from hpcfs.matrix.limits import check_shape
from hpcfs.options import to_tuple
from hpcfs.readers.formats.sparse_text import drop_empty_columns
from hpcfs.readers.inference import patterns
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing.grid import to_labels
from hpcfs.readers.raw import RawData

_FEATURES = re.compile(r"(.*/)?(feat|gene|probe|var|col).*", re.I)
_SAMPLES = re.compile(r"(.*/)?(sample|obs|row|barcode|ids?$).*", re.I)


@dataclass
class Array:
    """An array's declared shape and type, with a lazy loader."""

    shape: tuple[int, ...]
    is_numeric: bool
    load: Callable[[], Any]
    axis_names: tuple[list[str] | None, list[str] | None] = (None, None)

    @classmethod
    def from_values(cls, values: Any, row_names: list[str] | None = None) -> Array:
        return cls(values.shape, values.dtype.kind in "biuf", lambda: values, (row_names, None))

    @property
    def size(self) -> int:
        return math.prod(map(int, self.shape))

    @cached_property
    def elements(self) -> list[Any]:
        values = self.load()
        return (values.toarray() if sparse.issparse(values) else np.asarray(values)).ravel().tolist()


Arrays = dict[str, Array]


def build_sparse_array(parts: list[Array], shape: tuple[int, ...], is_column_major: bool) -> Array:
    """Return a lazy CSR or CSC matrix from `parts`: data, indices and indptr."""

    def load_matrix() -> Any:
        check_shape(shape, 0)
        data, indices, indptr = (part.load() for part in parts)
        kind = sparse.csc_array if is_column_major or len(indptr) != shape[0] + 1 else sparse.csr_array
        return kind((data, indices.astype(np.int64), indptr.astype(np.int64)), shape)

    return Array(shape, True, load_matrix)


def _join_sparse(arrays: Arrays) -> None:
    """Replace each set of data, indices, indptr and shape by its matrix."""
    for prefix in [name.removesuffix("indptr") for name in arrays if name.endswith("indptr")]:
        if absent := [prefix + part for part in ("data", "indices", "shape") if prefix + part not in arrays]:
            raise InputError(f"its sparse matrix lacks {format_names(absent)}")
        *parts, shape = (arrays.pop(prefix + part) for part in ("data", "indices", "indptr", "shape"))
        is_csc = prefix + "format" in arrays and normalize_field(arrays.pop(prefix + "format").elements[0]) == "csc"
        arrays[prefix.rstrip("_/") or "X"] = build_sparse_array(parts, tuple(map(int, shape.elements)), is_csc)


def _get_pairing_key(name: str) -> str:
    """Return the part of `name` that pairs a matrix with its labels: `train` for X_train and Y_train."""
    return re.sub(r"(?<![a-z])(x|y|data|labels?|fea|gnd|targets?)|[xy]$|[_/]", "", name.lower())


def _is_label(name: str) -> bool:
    return any(patterns.CLASS.fullmatch(part) for part in re.split("[_/]|train|test|valid", name))


def _choose_matrix(matrices: Arrays, vectors: Arrays, options: ReadOptions) -> str:
    if options.variable:
        if options.variable.strip("/") not in matrices:
            raise build_unknown_error("variable", options.variable, matrices)
        return options.variable.strip("/")
    if not matrices:
        raise InputError("it holds no matrix of numbers")
    labels = [name for name in vectors if name == options.label] or list(filter(_is_label, vectors))
    compatible = [name for name, X in matrices.items() if any(vectors[label].size in X.shape for label in labels)]
    paired = [name for name in compatible if _get_pairing_key(name) in map(_get_pairing_key, labels)]
    for names in (list(matrices), compatible, paired, [name for name in matrices if name == "X"]):
        if len(names) == 1:
            return names[0]
    raise InputError(f"it holds several matrices ({format_names(matrices)}); choose one with --variable")


def _build_candidate(X: Any, matrix_name: str, vectors: Arrays, is_transposed: bool) -> RawData:
    def find_vector(pattern: re.Pattern[str], count: int) -> str | None:
        return next((name for name in vectors if pattern.fullmatch(name) and vectors[name].size == count), None)

    features, samples = find_vector(_FEATURES, X.shape[1]), find_vector(_SAMPLES, X.shape[0])
    names, row_names = ([*map(normalize_field, vectors[key].elements)] if key else None for key in (features, samples))
    raw = RawData(X, names, row_names, is_transposed=is_transposed)
    per_sample = [name for name in vectors if vectors[name].size == X.shape[0] and name not in (features, samples)]
    if is_transposed and features is None and any(map(_FEATURES.fullmatch, per_sample)):
        per_sample = [name for name in per_sample if _is_label(name)]  # avoids parsing millions of gene names as labels
    raw.annotations = {name: to_labels(vectors[name].elements) for name in per_sample}
    labels = list(filter(_is_label, per_sample))
    unpaired = [name for name in labels if not _get_pairing_key(name) or not _get_pairing_key(matrix_name)]
    labels = [name for name in labels if _get_pairing_key(name) == _get_pairing_key(matrix_name)] or unpaired
    raw.label = labels[0] if len(labels) == 1 else None
    raw.choices = [name for name in per_sample if name in labels or not _is_label(name)]
    return raw


def _join_named_vectors(raw: RawData, vectors: Arrays) -> None:
    """Reorder each annotation whose elements are named after the samples, as those of an R vector can be."""
    for name, fields in raw.annotations.items():
        keys = next((keys for keys in vectors[name].axis_names if keys and len(keys) == len(fields)), None)
        if not (keys and raw.sample_names) or keys == raw.sample_names or set(keys).isdisjoint(raw.sample_names):
            continue
        if len(set(keys)) < len(keys):
            raise InputError(f"the names of {name} have duplicates, and are not the sample names in their order")
        value_by_key = dict(zip(keys, fields))
        raw.annotations[name] = [value_by_key.get(sample, "") for sample in raw.sample_names]
        raw.notes.append(f"{name!r} joined by its names")


def read_arrays(arrays: Arrays, options: ReadOptions) -> list[RawData]:
    _join_sparse(arrays)
    vectors = {name: X for name, X in arrays.items() if X.shape and max(X.shape) == X.size > 0}
    vectors = {name: X for name, X in vectors.items() if len(X.shape) == 1 or name != "X"}
    numeric = {name: X for name, X in arrays.items() if len(X.shape) == 2 and X.is_numeric and X.size}
    matrix_name = _choose_matrix({name: X for name, X in numeric.items() if name not in vectors}, vectors, options)
    X, (row_names, column_names) = numeric[matrix_name].load(), numeric[matrix_name].axis_names
    if sparse.issparse(X):
        X = X.tocsc() if X.format == "coo" else X  # as SciPy below 1.17 reads a .mat file
        X.check_format()  # out-of-range indices would cause out-of-bounds writes
    labels = [name for name in vectors if _is_label(name) and _get_pairing_key(name) == _get_pairing_key(matrix_name)]
    if labels and not options.labels and all(vectors[name].size not in X.shape for name in labels):
        label_count = vectors[labels[0]].size
        raise InputError(f"{labels[0]} has {label_count:,} labels, but {matrix_name} has a shape of {X.shape}")
    has_time = any(name in vectors for name in to_tuple(options.time))
    has_external_outcome = isinstance(X, FileArray) and bool(options.labels or options.label in vectors or has_time)
    X = X if has_external_outcome or any(map(_is_label, vectors)) else load_array(X)
    by_convention = X.shape[0] == X.shape[1] and matrix_name == "X" and not options.samples
    candidates = [_build_candidate(X, matrix_name, vectors, False)]
    candidates += [] if by_convention else [_build_candidate(X.T, matrix_name, vectors, True)]
    for raw, names in zip(candidates, [(column_names, row_names), (row_names, column_names)]):
        raw.names, raw.sample_names = names[0] or raw.names, names[1] or raw.sample_names
        _join_named_vectors(raw, vectors)
        raw.is_table = not (any(map(_is_label, vectors)) or has_time or sparse.issparse(X))  # a column may be the class
    return [*map(drop_empty_columns, candidates)]
