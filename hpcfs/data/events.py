"""Parse survival times and event indicators from text."""

import re
from collections.abc import Sequence
from itertools import product

import numpy as np

from hpcfs.data.labels import find_punctuation_variants, get_label_key, match_spellings, parse_numbers
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.options import OneOrMore, to_tuple

SURVIVAL_DTYPE = np.dtype([("event", bool), ("time", float)])
"""The record type of scikit-survival. A sample of unknown outcome has NaN as its time."""
EVENT_PATTERN = re.compile(
    r"1(\.0*|:.*)?|t(rue)?|y(es)?|dead|died|death|deceased|event|(relaps|progress)(ed?|ion)|recurre(d|nce)"
)
CENSORED_PATTERN = re.compile(r"0(\.0*|:.*)?|f(alse)?|n(o|one)?|alive|living|censored|no[nt]?[ _-].*|.*[ _-]?free")
UNKNOWN_PATTERN = re.compile(
    r"\[.*\]|'?--|unk(nown)?|missing|no.data|not.(available|applicable|reported|known|recorded)", re.I
)
MIN_UNTIMED_CENSORED_COUNT = 3
"""The minimum count of censored samples without a time to reject a column; one or two may be data entry errors."""
MAX_UNTIMED_CENSORED_FRACTION = 0.9
"""The limit on censored samples without a time. It is below 1, as registries give a few an event time in error."""


def _clear_unknown_fields(fields: np.ndarray) -> np.ndarray:
    return np.where(np.isin(fields, list(filter(UNKNOWN_PATTERN.fullmatch, set(fields.tolist())))), "", fields)


def are_event_labels(fields: np.ndarray) -> bool:
    labels = set(np.char.lower(_clear_unknown_fields(fields))) - {""}
    return all(EVENT_PATTERN.fullmatch(label) or CENSORED_PATTERN.fullmatch(label) for label in labels)


def _parse_events(fields: np.ndarray, event_values: Sequence[str], is_training: bool) -> np.ndarray:
    values = sorted(set(fields.tolist()) - {""})
    if event_values:
        absent_values = [value for value in event_values if get_label_key(value) not in map(get_label_key, values)]
        # New samples may lack some of the values. In training data, an absent value is probably misspelled.
        if len(values) > 1 and absent_values and (is_training or len(absent_values) == len(event_values)):
            raise build_unknown_error("event value", absent_values[0], values)
        for value, label in product(event_values, values):
            is_listed = get_label_key(label) in map(get_label_key, event_values)
            if not is_listed and find_punctuation_variants([value, label]):
                raise InputError(f"the events {value!r} and {label!r} differ only in punctuation; correct one")
        return np.isin(match_spellings(fields, event_values), event_values)
    if not are_event_labels(fields):
        labels = format_names(values, 4)
        raise InputError(f"events are written as {labels}; say which marks the event with --event-value")
    return np.isin(fields, [label for label in values if EVENT_PATTERN.fullmatch(label.lower())])


def _parse_times(fields: np.ndarray, samples: np.ndarray) -> np.ndarray:
    fields = _clear_unknown_fields(fields)
    numbers = parse_numbers(fields)
    if (is_invalid := (fields != "") & ~((numbers >= 0) & np.isfinite(numbers))).any():
        names, values = format_names(samples[is_invalid], 4), format_names(fields[is_invalid], 4)
        raise InputError(f"a time is a number from 0 up, but that of {names} is {values}")
    return numbers


def _merge_times(first: np.ndarray, second: np.ndarray, is_event: np.ndarray, is_censored: np.ndarray) -> np.ndarray:
    """Return the event time of each event, and the last follow-up of each censored sample, in either column order."""
    if 2 * (np.abs(first - second)[is_censored] > 0).sum() > is_censored.sum():
        raise InputError(
            "two --time columns are the event time, which censored samples lack, and the last follow-up, but here "
            "censored samples have two different times. (start, stop] intervals are not supported; give one row and "
            "one follow-up time for each subject"
        )

    def score_as_event_time(times: np.ndarray) -> tuple[int, int]:
        return np.isnan(times[is_censored]).sum(), -np.isnan(times[is_event]).sum()

    # A censored sample may be in the event-time column, as is a death from another cause.
    return np.where(is_event, max(first, second, key=score_as_event_time), np.fmax(first, second))


def _check_censored_times(times: np.ndarray, is_event: np.ndarray, is_censored: np.ndarray) -> None:
    """Reject a time column such as days_to_death, which is missing for censored samples."""
    untimed_count = np.isnan(times[is_censored]).sum()
    min_untimed_count = max(MIN_UNTIMED_CENSORED_COUNT, MAX_UNTIMED_CENSORED_FRACTION * is_censored.sum())
    if untimed_count >= min_untimed_count and not np.isnan(times[is_event]).all():
        raise InputError(
            f"{untimed_count:,} of the {is_censored.sum():,} censored samples have no time, and leaving them out would "
            "bias every survival estimate. Also name the column of the last follow-up: --time EVENT_TIME LAST_FOLLOW_UP"
        )


def build_survival_records(
    events: np.ndarray, times: np.ndarray, samples: np.ndarray, event_values: OneOrMore = None, is_training: bool = True
) -> np.ndarray:
    """Join text columns, in which a missing value is empty, into (event, time) records.

    `times` is 1-D, or samples x 1, or samples x 2: the event time and the last follow-up. Any of `event_values` marks
    an event.
    """
    time_columns = [_parse_times(fields, samples) for fields in np.atleast_2d(times.T)]
    if len(time_columns) > 2:
        raise InputError(f"--time takes one column or two, not {len(time_columns)}")
    events = _clear_unknown_fields(events)
    is_event = _parse_events(events, to_tuple(event_values), is_training)
    is_censored = ~is_event & (events != "")
    numbers = time_columns[0]
    if len(time_columns) == 2:
        numbers = _merge_times(numbers, time_columns[1], is_event, is_censored)
    _check_censored_times(numbers, is_event, is_censored)
    records = np.empty(len(events), SURVIVAL_DTYPE)
    records["event"], records["time"] = is_event, np.where(events == "", np.nan, numbers)
    return records
