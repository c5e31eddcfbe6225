"""Infer a table's header and name column, and build a candidate for each orientation."""

from collections.abc import Set

import numpy as np

from hpcfs.errors import InputError
from hpcfs.readers.inference import patterns
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing.grid import Grid
from hpcfs.readers.raw import RawData

MAX_SCANNED_ROWS = 40
"""The number of rows from which column types are inferred."""
MAX_NAME_ROWS = 5000
MIN_MONOTONIC_STEPS = 7
"""A shorter sequence may be monotonic by chance."""


def is_consecutive(values: np.ndarray) -> bool:
    return len(values) > 3 and bool(values[0] % 1 == 0 and (np.diff(values) == 1).all())


def _is_name_header(header: str) -> bool:
    return any(kind.fullmatch(header) for kind in (patterns.ID, patterns.COUNTER, patterns.FEATURE))


def _are_integer_ids(names: np.ndarray, values: np.ndarray) -> bool:
    return len(set(names)) == len(names) > 1 and not (names % 1).any() and np.mean(np.append(values % 1 > 0, 0)) > 0.4


def _has_header(grid: Grid, option_columns: Set[str], known_names: Set[str]) -> bool:
    first, body = grid.values[0], grid.values[1:MAX_SCANNED_ROWS]
    numeric = 2 * (~np.isnan(body)).sum(axis=0) > grid.strings[1:MAX_SCANNED_ROWS, :].count_by_column()
    is_text, numbers = grid.strings[:1, :].count_by_column() > 0, first[~np.isnan(first)]
    known_count = len(known_names & set(grid.first_row))
    if 2 * (is_text & numeric).sum() >= numeric.sum() or 2 * known_count > max(4, len(first)):
        return True
    text_indices = np.flatnonzero(is_text)[:5]
    header_candidates = [grid.first_row[index] for index in text_indices if _has_class_header(grid.get_column(index))]
    if any(field.casefold() in option_columns or patterns.OUTCOME.fullmatch(field) for field in header_candidates):
        return True
    if _is_name_header(grid.first_row[0]) and (grid.first_row[0] or not numeric[0] or is_consecutive(body[:, 0])):
        return True
    if not (header_candidates or (is_text & numeric).any()):
        return len(numbers) == len(first) and is_consecutive(numbers)
    steps = np.sign(np.diff(numbers))
    is_monotonic = len(steps) >= MIN_MONOTONIC_STEPS and abs(steps.sum()) == len(steps)
    if is_monotonic or _are_integer_ids(numbers, body[:, numeric]):
        return True
    if len(set(numbers)) < len(numbers):
        return False
    raise InputError("its first row could be names or a sample; add --header yes or --header no")


def _has_class_header(fields: list[str]) -> bool:
    """Return True if the first of `fields` looks like the header of a class column, and not like one of its values."""
    first, *rest = (field.casefold() for field in fields)
    return first not in rest and (2 * len(set(rest)) < len(rest) or bool(patterns.OUTCOME.fullmatch(first)))


def _drop_row_numbers(grid: Grid) -> Grid:
    """Drop a first column of row numbers, as R and pandas write it, if the second column holds names."""
    if grid.values.shape[1] < 3 or not patterns.COUNTER.fullmatch(grid.first_row[0]) or (grid.values[1:, 0] % 1).any():
        return grid
    header, *fields = grid.get_column(1)
    are_names = np.isnan(grid.values[1:, 1]).all() and 2 * len(set(fields)) > len(fields) + 1
    is_pandas = grid.first_row[0].casefold() in ("", "x", "...1", "unnamed: 0", patterns.ROW_NAMES_HEADER)
    if is_pandas and (are_names or patterns.ID.fullmatch(header) or patterns.FEATURE.fullmatch(header)):
        return grid.select_columns(list(range(1, len(grid.first_row))))
    return grid


def _are_sample_names(fields: list[str], header: str, option_columns: Set[str]) -> bool:
    """Return True if `fields`, under `header`, are sample names and not classes or groups."""
    if header.casefold() in option_columns or patterns.CLASS.fullmatch(header):
        return False
    has_id_header = header and _is_name_header(header) and not patterns.FEATURE.fullmatch(header)
    return bool(has_id_header) or 2 * len(set(fields)) > len(fields)


def _has_subheader(grid: Grid) -> bool:
    """Return True if the header repeats each sample's name above a row that names its measures."""
    is_text_row = grid.strings[1:2, 1:].count_by_column().sum() >= len(grid.first_row) - 1
    if not (is_text_row and np.isfinite(grid.values[2:MAX_SCANNED_ROWS, 1:]).any()):
        return False
    names, subheaders = grid.first_row[1:], grid.transpose().get_column(1)[1:]
    return len(set(subheaders)) < len(set(names)) and len(set(zip(names, subheaders))) == len(names)


def build_candidate(grid: Grid, has_header: bool, has_row_names: bool, is_transposed: bool) -> RawData:
    inner = slice(int(has_header), None), slice(int(has_row_names), None)
    raw = RawData(grid.values[inner], strings=grid.strings[inner], is_table=True, is_transposed=is_transposed)
    raw.names = grid.first_row[inner[1]] if has_header else None
    raw.sample_names = grid.first_column[inner[0]] if has_row_names else None
    raw.index_name = grid.first_row[0] if has_header and has_row_names else ""
    if is_transposed:
        _drop_descriptions(raw)
    return raw


def _drop_descriptions(raw: RawData) -> None:
    """Drop the text columns of a transposed table, which describe the features and are not samples."""
    assert raw.strings is not None
    strings, numbers = raw.strings[:, -200:].T.count_by_column(), (~np.isnan(raw.X[:, -200:])).sum(axis=1)
    # A partly numeric column among the samples is a sample, and its text is an error.
    is_description = (np.cumprod(strings > 2 * numbers) > 0) | ((strings > 0) & (numbers == 0))
    names = raw.sample_names or []
    is_description[[index for index, name in enumerate(names[:12]) if patterns.DESCRIPTION.fullmatch(name)]] = True
    if names and is_description.any() and not is_description.all():
        for index in np.flatnonzero(is_description).tolist():
            if patterns.SYMBOL.fullmatch(names[index]):
                raw.symbols = raw.strings.T.get_column(index, raw.X[index])
        raw.add_exclusion_note("describing the features", np.array(names)[is_description].tolist())
        raw.keep_samples(np.flatnonzero(~is_description))


def build_candidates(grid: Grid, options: ReadOptions, known_names: Set[str], has_header: bool | None) -> list[RawData]:
    """Return the row-wise and column-wise candidates. `known_names`, from other files, identify numeric names."""
    option_columns = {name.casefold() for name in (options.label, options.group, options.batch, *options.keep) if name}
    if grid.values.size < 2:
        raise InputError("it holds no table")
    if not has_header:
        has_header = options.header == "yes" if options.header else _has_header(grid, option_columns, known_names)
    if has_header and len(grid.values) < 2:
        raise InputError("it has a header but no data")
    grid = _drop_row_numbers(grid) if has_header else grid
    skip, index_name = int(has_header), grid.first_row[0] if has_header else ""
    column, values = grid.values[skip:, 0], grid.values[skip:MAX_SCANNED_ROWS, 1:200]
    is_text = 2 * grid.strings[skip : skip + MAX_NAME_ROWS, :1].count_by_column()[0] > len(column[:MAX_NAME_ROWS])
    has_name_header = has_header and _is_name_header(index_name) and index_name.casefold() != "n"
    has_name_header = has_name_header and not (column % 1 > 0).any()
    has_names = (is_text or has_name_header or index_name == patterns.ROW_NAMES_HEADER) and len(grid.first_row) > 1
    row_names = grid.first_column[skip : skip + MAX_NAME_ROWS]
    has_row_names = has_names and _are_sample_names(row_names, index_name, option_columns)
    by_rows = build_candidate(grid, has_header, has_row_names, is_transposed=False)
    # Features may be named by numbers. The first column is then unlike the samples beside it.
    is_unknown_name = index_name not in known_names and 2 * len(known_names & set(grid.first_row)) > len(grid.first_row)
    is_name_column = is_unknown_name or patterns.FEATURE.fullmatch(index_name) or _are_integer_ids(column, values)
    has_names = has_names or bool(has_header and is_name_column and index_name not in known_names)
    headers = grid.first_row[has_names:]
    has_sample_names = has_header and (_are_sample_names(headers, index_name, option_columns) or _has_subheader(grid))
    return [by_rows, build_candidate(grid.transpose(), has_names, has_sample_names, is_transposed=True)]
