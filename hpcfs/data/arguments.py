"""Validates and converts the labels, groups and column sets that Python callers pass."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcfs.data.events import are_event_labels, build_survival_records
from hpcfs.data.labels import encode_labels, is_labeled, normalize_field
from hpcfs.data.samples import SampleSet
from hpcfs.data.targets.kinds import create_target, infer_target_type
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.matrix.limits import MAX_CLASSES, MAX_CLASSES_PER_SAMPLE
from hpcfs.matrix.storage import create_matrix

MIN_SUSPECT_CLASS_COUNT = 20
"""Up to this many distinct labels are accepted as classes, regardless of the sample count."""
TIME_NAME = re.compile(r"time|duration|days|months|years", re.I)


def is_frame(values: Any) -> bool:
    """Return True if `values` is a pandas DataFrame or Series, without importing pandas."""
    return hasattr(values, "iloc")


def replace_na_with_nan(X: Any) -> Any:
    if is_frame(X) and X.ndim == 2 and not all(isinstance(kind, np.dtype) and kind.kind != "O" for kind in X.dtypes):
        if all(hasattr(kind, "fill_value") for kind in X.dtypes):  # sparse columns stay sparse
            return X
        return type(X)(replace_na_with_nan(X.to_numpy(object)), X.index, X.columns).infer_objects()
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype.kind == "O"):
        elements = np.asarray(X, object)
        is_missing = np.vectorize(_is_missing, [bool])(elements)
        return np.where(is_missing, np.nan, elements) if is_missing.any() else X
    return X


def _is_missing(value: Any) -> bool:
    # Comparing NA or NaT with itself returns False or a non-Boolean value.
    return value is None or (np.ndim(value) == 0 and not (isinstance(same := value == value, bool | np.bool_) and same))


def align_to_index(X: Any, values: Any, name: str) -> Any:
    """Return `values` in the row order of `X`, if both are pandas objects that index the same samples."""
    if not (is_frame(X) and is_frame(values)) or len(X) != len(values) or X.index.equals(values.index):
        return values
    numbered = any(index.dtype.kind in "iu" for index in (X.index, values.index))
    shared = X.index.isin(values.index)
    if not shared.any() or (numbered and not shared.all()):
        return values
    # Permuted row numbers are ambiguous: `X` and `values` may be shuffled together, or only one of them.
    if numbered or not (shared.all() and X.index.is_unique and values.index.is_unique):
        raise InputError(
            f"the index of {name} is not that of X in the same order; pass {name}.loc[X.index] to join them by index, "
            f"or {name}.to_numpy() to join them by position"
        )
    return values.loc[X.index]


def check_label_vector(values: Any, n_samples: int, name: str) -> np.ndarray:
    array = np.asarray(values, object)  # as text, NaN in a list would become the label "nan"
    if array.shape not in ((n_samples,), (n_samples, 1)):
        raise InputError(f"{name} must hold one label for each of the {n_samples} samples, but has shape {array.shape}")
    if any(map(np.ndim, array.ravel())):
        raise InputError(f"{name} holds records, such as (event, time), where single labels are needed")
    if any(map(_is_missing, array.ravel())):
        raise InputError(f"{name} has missing labels; leave those samples out")
    array = np.asarray(values).ravel()
    return np.array(array.tolist()) if array.dtype.kind == "O" else array


def encode_classes(y: Any, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct labels, and each sample's index among them."""
    classes, codes = encode_labels(check_label_vector(y, n_samples, "y"))
    if len(classes) < 2:
        raise InputError(f"y has only one class ({str(classes[0])!r}); at least two are needed")
    too_many = len(classes) > min(MAX_CLASSES, max(MIN_SUSPECT_CLASS_COUNT, MAX_CLASSES_PER_SAMPLE * n_samples))
    if too_many or (classes.dtype.kind == "f" and len(classes) > 2 and (classes % 1 != 0).any()):
        examples = format_names(classes, 3)
        raise InputError(f"y is continuous, with {len(classes):,} values ({examples}); classes are needed")
    return classes, codes


def _parse_survival_records(y: Any, n_samples: int) -> np.ndarray | None:
    """Parse a record array, a DataFrame or a list of (event, time) pairs. Named fields may be in either order."""
    names = list(getattr(y, "columns", getattr(getattr(y, "dtype", None), "names", None) or []))
    if len(names) == 2:
        parts = [np.asarray(y[name], object) for name in names]
        swapped = TIME_NAME.search(str(names[0])) or np.asarray(y[names[1]]).dtype == bool
    else:
        elements = np.asarray(y, object)
        if elements.ndim == 1 and all(np.shape(element) == (2,) for element in elements):
            elements = np.array(elements.tolist(), object)
        if elements.shape != (n_samples, 2):
            return None
        parts, swapped = list(elements.T), False
    if (count := len(parts[0])) != n_samples:
        raise InputError(f"y must hold an (event, time) record for each of the {n_samples} samples, but has {count}")
    events, times = (_to_text_fields(part) for part in parts[:: -1 if swapped else 1])
    if not are_event_labels(events):
        examples = format_names(np.unique(events), 3)
        raise InputError(f"y holds (event, time) pairs, and an event is True or False, not {examples}")
    records = build_survival_records(events, times, np.arange(n_samples))
    if not (is_known := is_labeled(records)).all():
        examples = format_names(np.flatnonzero(~is_known), 4)
        raise InputError(f"y lacks the time or event of rows {examples}; leave those out")
    return records


def _to_text_fields(values: Any) -> np.ndarray:
    return np.array(["" if _is_missing(element) else normalize_field(element) for element in values])


def parse_labels(y: Any, n_samples: int, requested_kind: str | None = None, is_training: bool = True) -> np.ndarray:
    """Return `y` in the dtype of its target kind. Classes become text."""
    labels = _parse_survival_records(y, n_samples)
    labels = check_label_vector(y, n_samples, "y") if labels is None else labels
    kind = infer_target_type(labels, requested_kind)
    if is_training and kind.model_name:
        return kind.check_labels(labels)
    if is_training:
        encode_classes(labels, n_samples)
    return labels if labels.dtype.names else _to_text_fields(labels.tolist())


def parse_column_indices(columns: Any, n_features: int, names: Sequence[str] = ()) -> np.ndarray:
    """Convert indices, names, or a Boolean or 0/1 mask to sorted, distinct column indices."""
    if isinstance(columns, np.ndarray) and columns.dtype == np.int64 and columns.ndim == 1 and len(columns):
        indices = np.sort(columns)  # fast path: a user-defined search calls this for every score
        if indices[0] >= 0 and 1 < indices[-1] < n_features and (indices[1:] > indices[:-1]).all():
            return indices
    if isinstance(columns, set | frozenset):
        columns = list(columns)
    if is_frame(columns) and columns.dtype == bool and len(columns) == len(names) and set(columns.index) == set(names):
        columns = columns.loc[list(names)]
    array = np.atleast_1d([] if columns is None else columns)
    if array.dtype.kind in "OU":
        entries = [columns] if isinstance(columns, str) else list(columns)
        for name in (entry for entry in entries if isinstance(entry, str) and entry not in names):
            raise build_unknown_error("feature", name, names)
        array = np.array([names.index(entry) if isinstance(entry, str) else entry for entry in entries])
    if array.shape == (n_features,) and array.dtype.kind in "biuf" and array.min() >= 0 and array.max() <= 1:
        lists_every_column = array.dtype.kind in "iu" and sorted(array) == list(range(n_features))
        if not lists_every_column and (array % 1 == 0).all():
            return np.flatnonzero(array)
    if array.size and (array.dtype.kind not in "iu" or array.ndim != 1):
        raise InputError(f"columns are given as a list of indices or names, or as a mask over all {n_features:,}")
    indices = np.unique(array.astype(np.int64))
    if len(indices) < array.size and len(array) > 2 and indices[-1] <= 1:
        raise InputError(f"a mask needs an entry for each of the {n_features:,} columns, and this has {array.size:,}")
    for index in indices[(indices < 0) | (indices >= n_features)]:
        raise InputError(f"{index} is no column index from 0 to {n_features - 1}")
    return indices


def check_finite_array(X: Any) -> Block:
    X = blocks.check_array(replace_na_with_nan(X))
    if (infinite := np.isinf(blocks.get_stored_values(X))).any():
        raise InputError("X is infinite at row {}, column {}".format(*blocks.find_first_element(X, infinite)))
    return X


def to_text_labels(X: Any, values: Any, role: str) -> np.ndarray:
    labels = check_label_vector(align_to_index(X, values, role), np.shape(X)[0], role)
    return np.array([normalize_field(label) for label in labels.tolist()])


def to_covariate_fields(X: Any, covariates: Any) -> dict[str, np.ndarray]:
    """Convert a DataFrame, a Series or an array to text columns, with "" for missing values."""
    if covariates is None:
        return {}
    covariates = align_to_index(X, covariates, "covariates")
    table = np.asarray(covariates, object)
    if table.ndim not in (1, 2) or len(table) != np.shape(X)[0]:
        raise InputError(f"covariates must hold a row for each of the {np.shape(X)[0]} samples")
    columns = table.reshape(len(table), -1).T
    names = getattr(covariates, "columns", [f"covariate_{index}" for index in range(len(columns))])
    return {str(name): _to_text_fields(elements) for name, elements in zip(names, columns)}


def build_sample_set(X: Any, y: Any, groups: Any = None, kind: str | None = None) -> SampleSet:
    y, groups = align_to_index(X, y, "y"), align_to_index(X, groups, "groups")
    X = check_finite_array(X)
    complete = not np.isnan(blocks.get_stored_values(X)).any()
    if groups is not None:
        groups = encode_labels(check_label_vector(groups, X.shape[0], "groups"))[1]
    return SampleSet(create_matrix(X), create_target(parse_labels(y, X.shape[0], kind)), groups, is_complete=complete)
