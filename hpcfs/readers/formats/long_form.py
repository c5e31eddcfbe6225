"""Tables with a row for each sample and feature: Olink's exports, and DIA-NN's main report."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hpcfs.errors import InputError, build_unknown_error
from hpcfs.matrix.limits import check_shape
from hpcfs.readers.formats.layout import RowFilter, shorten_paths
from hpcfs.readers.formats.request import TableFormat
from hpcfs.readers.inference.patterns import find_first, find_matches, match_signature, normalize_header
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing.grid import Grid, to_labels
from hpcfs.readers.raw import RawData, check_numeric
from hpcfs.readers.tables import Table


class _EncodedColumn:
    """A column without its header, encoded as `levels` in order of appearance and one code per row."""

    def __init__(self, grid: Grid, index: int) -> None:
        codes, numbers = grid.strings.codes[1:, [index]].toarray()[:, 0], grid.values[1:, index]
        _, first, inverse = np.unique(np.where(codes, codes * 1j, np.nan_to_num(numbers, nan=np.inf)), True, True)
        order = np.sort(first) + 1
        texts = grid.get_fields(index, order) if index else [grid.first_column[row] for row in order]
        indices = {text: position for position, text in enumerate(dict.fromkeys(texts))}
        self.levels = np.array(list(indices))
        self.codes = np.array([indices[text] for text in texts])[np.argsort(np.argsort(first))][inverse]

    def match_rows(self, pattern: str) -> np.ndarray:
        return np.array([bool(re.fullmatch(pattern, value, re.I)) for value in self.levels])[self.codes]


@dataclass(frozen=True)
class LongForm:
    """A long table. Strings are patterns for normalized headers; in a tuple, the first match wins."""

    name: str
    samples: tuple[str, ...]
    features: tuple[str, ...]
    values: tuple[str, ...]
    names: tuple[str, ...] = ()
    """Display names of the features, which need not be unique."""
    symbols: tuple[str, ...] = ()
    sample_filters: tuple[RowFilter, ...] = ()
    feature_filters: tuple[RowFilter, ...] = ()
    technical: str = ""
    """Columns that describe the assay, and are never offered as the class."""
    q_value: tuple[str, ...] = ()
    """A row is excluded if any of these columns exceeds `max_q_value`."""
    max_q_value: float = 0.01
    zero_is_missing: bool = False

    def to_format(self) -> TableFormat:
        signature = map("|".join, (self.samples, self.features, self.values))
        return TableFormat(self.name, match_signature(*signature), self.read)

    def read(self, table: Table, start: int, options: ReadOptions) -> RawData:
        grid, raw = table.parse_grid(start, names="|".join(self.samples)), RawData(None)
        indices = [find_first(patterns, grid.first_row) for patterns in (self.samples, self.features)]
        value_patterns = [re.escape(normalize_header(options.variable))] if options.variable else self.values
        index = find_first(value_patterns, grid.first_row)
        if options.variable and index is None:
            raise build_unknown_error("--variable", options.variable, grid.first_row)
        if index is None or indices[0] is None or indices[1] is None or len(grid.values) < 2:
            raise InputError(f"it lacks the samples, features or values of {self.name}'s long form")
        samples, features = _EncodedColumn(grid, indices[0]), _EncodedColumn(grid, indices[1])
        rows = np.flatnonzero(self._filter_rows(grid, [samples, features], options.label, raw))
        if (strings := grid.strings[1 + rows, [index]]).non_missing.nnz:
            check_numeric(strings, samples.levels[samples.codes[rows]].tolist(), [grid.first_row[index]])
        _, sample_rows, sample_codes = np.unique(samples.codes[rows], True, True)
        _, feature_rows, feature_codes = np.unique(features.codes[rows], True, True)
        raw.sample_names = shorten_paths(samples.levels[samples.codes[rows[sample_rows]]].tolist())
        self._name_features(grid, features, rows[feature_rows], raw)
        values = grid.values[1 + rows, index]
        values = np.where((values == 0) & self.zero_is_missing, np.nan, values)
        self._pivot_values(values, sample_codes, feature_codes, raw)
        raw.notes.insert(0, f"values from {grid.first_row[index]!r}, in long form")
        for other in sorted(set(range(len(grid.first_row))) - {*indices, index}):
            column = _EncodedColumn(grid, other)
            sample_values = column.codes[rows[sample_rows]]
            if (sample_values[sample_codes] == column.codes[rows]).all():
                raw.annotations[grid.first_row[other]] = to_labels(column.levels[sample_values].tolist())
        raw.index_name = grid.first_row[indices[0]]
        raw.choices = [name for name in raw.annotations if not re.fullmatch(self.technical, normalize_header(name))]
        return raw

    def _filter_rows(self, grid: Grid, keys: list[_EncodedColumn], label: str | None, raw: RawData) -> np.ndarray:
        mask = np.ones(len(grid.values) - 1, bool)
        for rules, names in zip((self.sample_filters, self.feature_filters), keys):
            for reason, header, pattern in rules:
                for index in find_matches(header, grid.first_row):
                    if normalize_header(grid.first_row[index]) == normalize_header(label or ""):
                        continue
                    excluded = mask & _EncodedColumn(grid, index).match_rows(pattern)
                    raw.add_exclusion_note(reason, names.levels[np.unique(names.codes[excluded])].tolist())
                    mask &= ~excluded
        for q_column in (index for pattern in self.q_value for index in find_matches(pattern, grid.first_row)):
            if (is_rejected := mask & (grid.values[1:, q_column] > self.max_q_value)).any():
                header = grid.first_row[q_column]
                raw.notes.append(f"{is_rejected.sum():,} rows left out for a {header} above {self.max_q_value}")
                mask &= ~is_rejected
        if not mask.any():
            raise InputError(f"no row is left: {'; '.join(raw.notes)}")
        return mask

    def _name_features(self, grid: Grid, features: _EncodedColumn, rows: np.ndarray, raw: RawData) -> None:
        indices = (find_first(patterns, grid.first_row) for patterns in (self.names, self.symbols))
        ids = features.levels[features.codes[rows]].tolist()
        names, raw.symbols = (None if index is None else grid.get_fields(index, 1 + rows) for index in indices)
        names = names or ids
        counts = Counter(names)
        raw.names = [name if counts[name] == 1 else f"{name}_{id_}" for name, id_ in zip(names, ids)]

    def _pivot_values(self, values: np.ndarray, rows: np.ndarray, columns: np.ndarray, raw: RawData) -> None:
        assert raw.sample_names is not None and raw.names is not None
        check_shape(shape := (len(raw.sample_names), len(raw.names)))
        raw.X, present = np.full(shape, np.nan, order="F"), np.flatnonzero(~np.isnan(values))
        raw.X[rows[present], columns[present]] = values[present]
        for index in present[raw.X[rows[present], columns[present]] != values[present]][:1]:
            problem = f"sample {raw.sample_names[rows[index]]!r} has two values of {raw.names[columns[index]]!r}"
            raise InputError(f"{problem}; give each measurement of a sample a name of its own")


OLINK = LongForm(
    "Olink",
    samples=("sample ?id",),
    features=("olink ?id", "assay"),
    values=("npx", "quantified value"),
    names=("assay",),
    sample_filters=(
        RowFilter("control samples", "sample ?type", "(?-i:([A-Z]+_)?CONTROL|CALIBRATOR)"),
        RowFilter("control samples", "sample ?id", r"(control.sample|(neg(ative)?|plate).c(trl|ontrol)).*"),
    ),
    feature_filters=(
        RowFilter("control assays", "assay ?type", ".*ctrl.*"),
        RowFilter("control assays", "assay", r"(amp|det|ext|inc)\w* (ctrl|control).*"),
    ),
    technical="index|(plate|well) ?id|panel.*|.*qc.*|.*warning|normali[sz]ation|.*version|sample ?type|block|.*lod",
)
DIA_NN_REPORT = LongForm(
    "DIA-NN",
    samples=("run", "file name"),
    features=("protein group",),
    values=("pg maxlfq",),
    symbols=("genes",),
    technical=".*",
    q_value=("global pg q value", "pg q value"),
    zero_is_missing=True,
)
FORMATS = [OLINK.to_format(), DIA_NN_REPORT.to_format()]
