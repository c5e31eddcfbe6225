"""Read the tables of named formats, with features in rows (by a declarative Layout) or with samples in rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hpcfs.errors import InputError, build_unknown_error
from hpcfs.readers.formats.request import TableFormat
from hpcfs.readers.inference import patterns
from hpcfs.readers.inference.patterns import find_first, find_matches, match_signature, normalize_header
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing.grid import Grid, to_labels, to_slice
from hpcfs.readers.raw import RawData, strip_extension
from hpcfs.readers.tables import Table

_HTSEQ_TOTALS = ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")
SUMMARY_ROWS = {"N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"}
SUMMARY_ROWS |= {prefix + name for prefix in ("", "__", "X__") for name in _HTSEQ_TOTALS}
"""STAR and htseq-count append these totals to the genes, and manually merged tables often retain them."""


class RowFilter(NamedTuple):
    """Excludes the rows whose field in the column that matches `header` matches `pattern`."""

    reason: str
    header: str
    pattern: str


@dataclass(frozen=True)
class Layout:
    """A table with features in rows. Strings are patterns for normalized headers; in a tuple, the first match wins."""

    name: str
    signature: tuple[str, ...]
    names: tuple[str, ...]
    symbols: tuple[str, ...] = ()
    metadata: str = ""
    """The other non-sample columns. Text-only columns need not be listed."""
    quantities: dict[str, str] = field(default_factory=dict)
    """A header pattern per quantity, whose group is the sample name. The first present is the default --variable."""
    suffixes: tuple[str, ...] = ()
    """If any header has one of these suffixes, only such columns are samples."""
    feature_filters: tuple[RowFilter, ...] = ()
    zero_is_missing: bool = False
    pad_rows: bool = False
    postprocess: Callable[[RawData, ReadOptions], None] | None = None

    def with_quantities(self, *headers: str) -> Layout:
        """Return a copy for a file of one unnamed sample, with a quantity for each of `headers`."""
        return replace(self, quantities={header: f"{header}()" for header in headers})

    def to_format(self) -> TableFormat:
        return TableFormat(self.name, match_signature(*self.signature), self.read)

    def read(self, table: Table, start: int, options: ReadOptions) -> RawData:
        return self.read_grid(table.parse_grid(start, self.pad_rows, ("null", "NULL")), options)

    def read_grid(self, grid: Grid, options: ReadOptions) -> RawData:
        raw = RawData(None, is_transposed=True)
        names = self._read_names(grid)
        columns, samples = self._find_samples(grid, options, raw)
        rows = self._find_features(grid, names, raw)
        raw.names, raw.sample_names = [names[row] for row in rows.tolist()], shorten_paths(samples)
        rows, columns = to_slice(rows), to_slice(columns)  # type: ignore[assignment]
        raw.X = grid.values[rows][:, columns].T
        raw.strings = grid.strings[rows, columns].T
        if (symbols := find_first(self.symbols, grid.first_row)) is not None:
            raw.symbols = np.array(grid.get_column(symbols))[rows].tolist()
        if self.zero_is_missing:
            raw.X[raw.X == 0] = np.nan
            raw.notes.append("zeros are missing values")
        if self.postprocess:
            self.postprocess(raw, options)
        return raw

    def _read_names(self, grid: Grid) -> list[str]:
        """Return the feature names. An empty or NA name falls back to the next name column."""
        matches = [index for pattern in self.names for index in find_matches(pattern, grid.first_row)] or [0]
        names = grid.get_column(matches[0])
        for index in matches[1:]:
            if "" in names or "NA" in names:
                pairs = zip(names, grid.get_column(index))
                names = [fallback if fallback and name in ("", "NA") else name for name, fallback in pairs]
        return names

    def _find_samples(self, grid: Grid, options: ReadOptions, raw: RawData) -> tuple[list[int], list[str]]:
        if self.quantities:
            quantity, matches = self._select_quantity(grid.first_row, options.variable)
            raw.notes.append(f"values from {quantity!r} (see --variable)")
        else:
            others = "|".join([*self.names, *self.symbols, self.metadata, normalize_header(patterns.ROW_NAMES_HEADER)])
            string_columns = np.flatnonzero(grid.strings[1:, :].count_by_column()).tolist()
            described = {index for index in string_columns if np.isnan(grid.values[1:, index]).all()}
            described.update(find_matches(others, grid.first_row))
            matches = {index: name for index, name in enumerate(grid.first_row) if index not in described}
            matches = {index: name for index, name in matches.items() if name.endswith(self.suffixes)} or matches
        if not matches:
            raise InputError(f"it has no columns of samples as {self.name} writes them; see --format")
        used = {*matches, find_first(self.names, grid.first_row)}
        excluded = [name for index, name in enumerate(grid.first_row) if name and index not in used]
        raw.add_exclusion_note("no samples", excluded)
        return list(matches), list(matches.values())

    def _select_quantity(self, first_row: list[str], requested: str | None) -> tuple[str, dict[int, str]]:
        present = []
        for quantity, pattern in self.quantities.items():
            matches = (re.fullmatch(pattern, name, re.I) for name in first_row)
            if samples := {index: match[1] for index, match in enumerate(matches) if match}:
                if requested is None or normalize_header(requested) == normalize_header(quantity):
                    return quantity, samples
                present.append(quantity)
        if requested:
            raise build_unknown_error("--variable", requested, present)
        return "", {}

    def _find_features(self, grid: Grid, names: list[str], raw: RawData) -> np.ndarray:
        mask = np.arange(len(names)) > 0
        reasons = {"summary rows": find_summary_rows(names)}
        for reason, header, pattern in self.feature_filters:
            for index in find_matches(header, grid.first_row):
                matches = map(re.compile(pattern, re.I).fullmatch, grid.get_column(index))
                reasons.setdefault(reason, []).extend(row for row, match in enumerate(matches) if match)
        for reason, rows in reasons.items():
            raw.add_exclusion_note(reason, [names[row] for row in sorted(set(rows)) if mask[row]])
            mask[rows] = False
        if not mask.any():
            raise InputError("it has a header but no data")
        return np.flatnonzero(mask)


def find_summary_rows(names: list[str]) -> list[int]:
    return [] if SUMMARY_ROWS.isdisjoint(names) else [index for index, name in enumerate(names) if name in SUMMARY_ROWS]


def shorten_paths(headers: list[str]) -> list[str]:
    """Strip the common directory and the extension from `headers`, so that --label-pattern cannot match them."""
    if all(strip_extension(header) == header for header in headers):
        return headers
    prefix = re.sub(r"[^/\\]*$", "", strip_extension(headers[0]))
    while not all(header.startswith(prefix) for header in headers):
        prefix = re.sub(r"[^/\\]*.$", "", prefix)
    relative = [header.removeprefix(prefix) for header in headers]
    short = [*map(strip_extension, relative)]
    has_directories = any(re.search(r"[/\\]", name) for name in short)
    return relative if has_directories or len(set(short)) < len(set(relative)) else short


def read_sample_rows(grid: Grid, name_column: int | None, features: Sequence[int]) -> RawData:
    """Read a `grid` with samples in rows. Every column other than `features` and `name_column` is an annotation."""
    if not features or len(grid.values) < 2:
        raise InputError("it has no feature columns" if len(grid.values) > 1 else "it has a header but no data")
    others = sorted(set(range(len(grid.first_row))) - {*features, name_column})
    inner = slice(1, None), to_slice(features)
    raw = RawData(grid.values[inner], [grid.first_row[index] for index in features], strings=grid.strings[inner])
    if name_column is not None:
        raw.sample_names, raw.index_name = grid.get_column(name_column)[1:], grid.first_row[name_column]
    raw.annotations = {grid.first_row[index]: to_labels(grid.get_column(index)[1:]) for index in others}
    raw.add_exclusion_note("describing the samples", list(raw.annotations))
    return raw
