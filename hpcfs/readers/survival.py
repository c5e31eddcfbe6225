"""Detect survival columns that would leak the outcome, and (start, stop] rows that would repeat a subject."""

import re
import shlex
from collections.abc import Callable, Sequence, Set

import numpy as np

from hpcfs.data.events import are_event_labels
from hpcfs.errors import InputError
from hpcfs.matrix.blocks import Block
from hpcfs.readers.raw import Column, RawData

IdColumns = Sequence[Sequence[object]]
"""The columns that may identify a row's subject."""
_ENDPOINT = r"(os|dfs|pfs|rfs|dss|dmfs|efs|pfi|dfi|(overall.?)?surv(ival)?|follow.?up|vital|relapse|recurrence)"
_UNIT = r"(time|months?|days|years?)"
_TIME = rf"{_ENDPOINT}.?{_UNIT}|t[._]{_ENDPOINT}|(fu|event.?|t\.)?time|{_UNIT}.to..+|survival|follow.?up"
TIME_HEADER = re.compile(rf"({_TIME})(\W*.?{_UNIT}\W*)?", re.I)
EVENT_HEADER = re.compile(rf"(e[._])?{_ENDPOINT}(.?(status|event))?|status|event|dea(d|th)|died|censor(ed|ing)?", re.I)
CENSORING_HEADER = re.compile(r"(.*[ _.])?cens(or(ed|ing)?)?", re.I)
"""Matches the headers under which 1 may mean either an event or censoring."""
START_HEADER = re.compile(r"(t|time|interval)?[ _.]?(start|entry|begin)([ _.]?(time|days?|months?|years?))?", re.I)
MIN_CONTINUATION_COUNT = 5
"""The minimum count of rows that start at another row's stop time. Fewer may do so by chance."""
MIN_CONTINUATION_FRACTION = 0.9
"""The minimum fraction of start times that equal a stop time. A sparse count feature matches a few by chance."""
MAX_EMPTY_INTERVAL_FRACTION = 0.1
"""The maximum fraction of rows with start equal to stop. Above it, the column is another end point."""
PREFILTER_ROW_COUNT = 32
"""The number of rows used to exclude most columns before any is read in full."""


def is_endpoint(header: str) -> bool:
    return bool(TIME_HEADER.fullmatch(header) or EVENT_HEADER.fullmatch(header))


def find_time_columns(raw: RawData, label: Column, reserved: Sequence[Column]) -> list[Column]:
    """Return the time columns not in `reserved` if column `label` is an event indicator, and otherwise none."""
    fields = np.array(raw.get_column(label))
    are_codes = len(set(fields.tolist()) - {""}) == 2 and all(field.isdecimal() for field in fields if field)
    is_event = EVENT_HEADER.fullmatch(raw.get_name(label)) if are_codes else are_event_labels(fields)
    return raw.find_columns(TIME_HEADER, reserved) if is_event else []


def format_flags(raw: RawData, time: Column, event: Column) -> str:
    return f"--time {shlex.quote(raw.get_name(time))} --event {shlex.quote(raw.get_name(event))}"


def check_no_implicit_survival(raw: RawData, reserved: Sequence[Column]) -> None:
    """Raise InputError if `raw` has an event column and a time column, since the outcome type is then ambiguous."""
    for event in raw.find_columns(EVENT_HEADER, reserved):
        for time in find_time_columns(raw, event, [*reserved, event]):
            raise build_ambiguity_error(raw, time, event)


def build_ambiguity_error(raw: RawData, time: Column, event: Column) -> InputError:
    return InputError(
        f"{raw.get_name(event)!r} looks like an event, with its time in {raw.get_name(time)!r}. For survival, add "
        f"{format_flags(raw, time, event)}; to take it as a class, add --label {shlex.quote(raw.get_name(event))}"
    )


def _has_continued_rows(starts: np.ndarray, stops: np.ndarray, subjects: IdColumns) -> bool:
    """Return True if rows start where another row of their subject stops, or where the previous row stops."""
    if np.isin(starts[starts > starts.min()], stops).sum() < MIN_CONTINUATION_COUNT:
        return False
    for names in subjects:
        match_count = len(set(zip(names, starts.tolist())) & set(zip(names, stops.tolist())))
        if match_count >= max(MIN_CONTINUATION_COUNT, MIN_CONTINUATION_FRACTION * (len(names) - len(set(names)))):
            return True
    rows = np.flatnonzero(starts > starts.min())
    return len(set(starts[rows])) > 1 and bool(np.mean(starts[rows] == stops[rows - 1]) >= MIN_CONTINUATION_FRACTION)


def check_no_intervals(
    X: Block, get_header: Callable[[int], str], records: np.ndarray, subjects: IdColumns, exempt_headers: Set[str]
) -> None:
    """Raise InputError if a column of `X` holds the start of an interval that ends at the time in `records`."""
    rows = np.flatnonzero(~np.isnan(records["time"]))
    if not isinstance(X, np.ndarray) or not len(rows):
        return
    stops = records["time"][rows]
    earliest = np.argsort(stops)[:PREFILTER_ROW_COUNT]
    is_candidate = np.ones(X.shape[1], bool)
    for index in earliest:
        is_candidate &= X[rows[index]] <= stops[index]
    subject_columns = [[names[row] for row in rows.tolist()] for names in subjects if 0 < len(set(names)) < len(X)]
    for column in np.flatnonzero(is_candidate).tolist():
        header, starts = get_header(column), X[rows, column]
        if header in exempt_headers or not (starts <= stops).all() or np.ptp(starts) == 0:
            continue
        if (starts == stops).mean() > MAX_EMPTY_INTERVAL_FRACTION:
            continue
        if START_HEADER.fullmatch(header) or _has_continued_rows(starts, stops, subject_columns):
            raise InputError(
                f"its rows are (start, stop] intervals that start at {header!r}, and time-varying covariates and "
                "delayed entry are not supported. Give one row for each subject, with its baseline features, its whole "
                f"follow-up time and its final status. If {header!r} is a feature, name it in --keep"
            )
