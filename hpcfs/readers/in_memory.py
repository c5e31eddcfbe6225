"""Convert arrays and DataFrames to a Dataset."""

from functools import partial
from typing import Any

import numpy as np

from hpcfs.data import arguments
from hpcfs.data.dataset import Dataset, FeatureTable, Provenance, SampleTable, generate_names
from hpcfs.data.events import build_survival_records
from hpcfs.data.labels import UNDETERMINED, UNDETERMINED_TEXTS, normalize_field, parse_numbers
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.options import OptionValues
from hpcfs.readers.inference import patterns
from hpcfs.readers.labels import deduplicate_names
from hpcfs.readers.leakage import check_leakage
from hpcfs.readers.matching import ExpectedFeatures, NewColumns, match_dataset, read_matched_features
from hpcfs.readers.options import SURVIVAL_OPTIONS
from hpcfs.readers.parsing import files
from hpcfs.readers.survival import check_no_intervals, is_endpoint

_OPTIONS = ("label", "group", "groups", "batch", "covariates", "drop", "keep", "outcome", *SURVIVAL_OPTIONS)


def _get_column(frame: Any, name: str) -> Any:
    if not arguments.is_frame(frame):
        raise InputError(f"{name!r} names a column, and only a DataFrame has names; pass the values themselves")
    if name not in frame.columns:
        raise build_unknown_error("column", name, frame.columns)
    return frame[name]


def _coerce_to_numbers(frame: Any, indices: np.ndarray) -> np.ndarray:
    """Return the columns of `frame` at `indices` as floats, with NaN for non-numeric values."""
    fields = frame.iloc[:, indices].to_numpy(object)
    return parse_numbers(fields.ravel()).reshape(fields.shape)


def _find_text_columns(frame: Any) -> np.ndarray:
    """Return the mask of the columns that have values, none of which is a number."""
    is_text = np.array([dtype.kind not in "biuf" for dtype in frame.dtypes], bool)
    indices = np.flatnonzero(is_text)
    has_values = frame.iloc[:, indices].notna().to_numpy(bool).any(axis=0)
    is_text[indices] = has_values & np.isnan(_coerce_to_numbers(frame, indices)).all(axis=0)
    return is_text


def _list_time_columns(time: Any) -> list[Any]:
    """Return the one or two time columns in `time`, each a column name or an array of values."""
    if arguments.is_frame(time) and time.ndim == 2:
        return [column for _, column in time.items()]
    is_short_list = isinstance(time, list | tuple) and len(time) <= 2
    if is_short_list and all(isinstance(part, str) or np.ndim(part) for part in time):
        return list(time)
    return list(np.transpose(time)) if np.ndim(time) == 2 else [time]


def _read_survival(X: Any, event_and_times: list[Any], event_value: Any, is_training: bool) -> np.ndarray:
    values = (_get_column(X, part) if isinstance(part, str) else part for part in event_and_times)
    events, *times = (arguments.to_covariate_fields(X, part)["covariate_0"] for part in values)
    event_values = () if event_value is None else tuple(map(normalize_field, np.ravel(np.array(event_value, object))))
    return build_survival_records(events, np.column_stack(times), np.arange(len(events)), event_values, is_training)


def _check_no_intervals(frame: Any, records: np.ndarray, groups: np.ndarray | None, exempt_headers: set[str]) -> None:
    """Reject (start, stop] rows in `frame`. Dropped columns are checked too, as dropping does not merge rows."""
    numeric = frame.select_dtypes("number")
    subjects = [frame.index.tolist(), *([] if groups is None else [groups.tolist()])]
    for index, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind == "O" or patterns.SUBJECT.fullmatch(str(name)):
            subjects.append(frame.iloc[:, index].astype(str).tolist())
    values = numeric.to_numpy(float, na_value=np.nan)
    check_no_intervals(values, lambda index: str(numeric.columns[index]), records, subjects, exempt_headers)


def select_test_options(options: OptionValues, test: Any) -> OptionValues:
    """Return the training data's options that name columns of an in-memory test set."""
    if isinstance(test, Dataset):
        return {}
    has_y = isinstance(test, tuple) and len(test) == 2
    columns = getattr(test[0] if has_y else test, "columns", ())
    selected: OptionValues = {name: options[name] for name in ("keep", "event_value") if name in options}
    for name in ("covariates", *(() if has_y else ("label", "time", "event"))):
        value: Any = options.get(name)
        if arguments.is_frame(value):  # its values are those of the training samples
            value = value.name if value.ndim == 1 else list(value.columns)
        if value is not None and all(isinstance(part, str) for part in np.ravel(np.array(value, object))):
            selected[name] = value
    # As in a test file, these columns are optional.
    for name in ("group", "groups", "batch"):
        value = getattr(options.get(name), "name", options.get(name))
        if isinstance(value, str) and value in columns:
            selected[name] = value
    return selected | {"drop": [name for name in np.atleast_1d(options.get("drop", [])).tolist() if name in columns]}


def to_dataset(data: Any, options: OptionValues, is_training: bool = True) -> Dataset:
    """Convert `data` to a Dataset. The options label, group and batch are column names or per-sample values."""
    if unused := [name for name in options if name not in _OPTIONS or isinstance(data, Dataset)]:
        raise InputError(f"{format_names(unused)} would have no effect on data that is already read")
    if isinstance(data, Dataset):
        return data
    X, y = data if isinstance(data, tuple) and len(data) == 2 else (data, options.get("label"))
    survival_parts = [options[role] for role in ("event", "time") if role in options]
    if y is None and len(survival_parts) == 2:
        survival_parts = [options["event"], *_list_time_columns(options["time"])]
        y = _read_survival(X, survival_parts, options.get("event_value"), is_training)
    elif y is None or survival_parts:
        raise InputError("give the outcome as y, or name its column with label, or name both time and event")
    if not hasattr(X, "shape"):
        X = arguments.check_finite_array(X)
    sources = {"y": y, "group": options.get("group", options.get("groups")), "batch": options.get("batch")}
    columns = {role: _get_column(X, values) if isinstance(values, str) else values for role, values in sources.items()}
    dropped = [*np.atleast_1d(options.get("drop", []))]
    dropped += [name for name in (*sources.values(), *survival_parts) if isinstance(name, str)]
    covariates = options.get("covariates")
    if isinstance(covariates, str | list | tuple) and all(isinstance(name, str) for name in covariates):
        covariates = X[[_get_column(X, name).name for name in np.atleast_1d(covariates)]]
        dropped += list(covariates.columns)
    exempt_names = np.atleast_1d(options.get("keep", [])).tolist()
    if survival_parts and arguments.is_frame(X):
        survival_names = [getattr(part, "name", None) for part in survival_parts]
        endpoints = [name for name in X.columns if name in survival_names or is_endpoint(str(name))]
        dropped += [name for name in endpoints if name not in exempt_names]
    features = X.drop(columns=[_get_column(X, name).name for name in dropped]) if dropped else X
    if not is_training and arguments.is_frame(features):
        features = features.loc[:, ~_find_text_columns(features)]
    y = arguments.align_to_index(X, columns["y"], "y")
    y = arguments.parse_labels(y, X.shape[0], options.get("outcome"), is_training)
    groups, batches = (_to_categories(X, columns[role], role) for role in ("group", "batch"))
    names, samples = None, generate_names("sample_", np.arange(X.shape[0]))
    if arguments.is_frame(X):
        names, samples = (np.array(deduplicate_names(list(map(str, axis)))) for axis in (features.columns, X.index))
    if is_training and y.dtype.names and arguments.is_frame(X):
        named_parts = (part for part in survival_parts if isinstance(part, str) or hasattr(part, "name"))
        _check_no_intervals(X, y, groups, {*(str(getattr(part, "name", part)) for part in named_parts), *exempt_names})
    features = arguments.check_finite_array(features)
    sample_table = SampleTable(samples, y, groups, batches, arguments.to_covariate_fields(X, covariates))
    provenance = Provenance(is_outcome_explicit=options.get("outcome") is not None)
    data = Dataset(features, sample_table, FeatureTable(names), provenance)
    if is_training:
        outcome_names = [name for name in (sources["y"], *survival_parts) if isinstance(name, str)]
        check_leakage(data, exempt_names, outcome_names, is_table=False)
    return data


def _mark_undetermined(frame: Any) -> Any:
    """Return `frame` with `UNDETERMINED` for each PCR well without a signal."""
    frame = frame.copy()
    for index in (index for index, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"):
        column = frame.iloc[:, index]
        if (is_well := column.astype(str).str.strip().str.casefold().isin(UNDETERMINED_TEXTS)).any():
            frame.isetitem(index, column.astype(object).mask(is_well, UNDETERMINED))
    return frame


def convert_new_samples(data: Any, expected: ExpectedFeatures, covariates: list[str], batch: Any) -> Dataset:
    """Return the `expected` features of the samples in `data`. A DataFrame's other columns may have any type."""
    if isinstance(data, Dataset):
        return match_dataset(data, expected)
    if not arguments.is_frame(data):
        X = arguments.check_finite_array(data)
        return match_dataset(Dataset(X, _create_unlabeled_sample_table(X, batch, {})), expected)
    frame = data.to_frame().T if data.ndim == 1 else data
    frame = frame if frame.columns.inferred_type == "string" else frame.rename(columns=str)
    is_numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
    frame = frame if is_numeric or not expected.reads_undetermined else _mark_undetermined(frame)
    fields = (
        arguments.to_covariate_fields(frame, frame[[name for name in covariates if name in frame]])
        if covariates
        else {}
    )
    is_feature = ~(frame.columns.isin(covariates) | (False if is_numeric else _find_text_columns(frame)))
    if isinstance(batch, str):
        is_feature &= frame.columns != batch
        batch = _get_column(frame, batch)
    samples = _create_unlabeled_sample_table(frame, batch, fields)

    def read_dataset(indices: np.ndarray) -> Dataset:
        X = arguments.check_finite_array(frame.iloc[:, indices]) if len(indices) else np.empty((len(frame), 0))
        return Dataset(X, samples)

    new = NewColumns(list(frame.columns), np.flatnonzero(is_feature), partial(_coerce_to_numbers, frame))
    with files.prefix_errors("the new data"):
        return read_matched_features(new, expected, read_dataset)


def _to_categories(X: Any, values: Any, role: str) -> np.ndarray | None:
    return None if values is None else arguments.to_text_labels(X, values, role)


def _create_unlabeled_sample_table(X: Any, batch: Any, covariates: dict[str, np.ndarray]) -> SampleTable:
    names, batches = generate_names("sample_", np.arange(X.shape[0])), _to_categories(X, batch, "batch")
    return SampleTable(names, np.full(len(names), ""), None, batches, covariates)
