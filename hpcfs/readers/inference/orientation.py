"""Infer whether a file has its samples in rows or in columns."""

from collections.abc import Sequence
from contextlib import suppress

from hpcfs.errors import InputError
from hpcfs.options import to_tuple
from hpcfs.readers.inference import patterns
from hpcfs.readers.inference.lines import NUMBER
from hpcfs.readers.inference.roles import BY_HEADER, find_label_candidates, is_categorical
from hpcfs.readers.joining import Sheet
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.raw import RawData, normalize_name

MAX_SCANNED_NAMES = 2000


def _are_unique_names(fields: list[str]) -> bool:
    return len(set(fields)) == len(fields) > 2 and not any(map(NUMBER.fullmatch, fields))


def select_orientation(
    candidates: list[RawData], options: ReadOptions, sheet: Sheet | None, features: Sequence[str], n_columns: int
) -> RawData:
    """Return the best of `candidates`, by the first criterion that scores them differently.

    New data should have `features`, or about `n_columns` columns.
    """
    candidates = [raw for raw in candidates if min(raw.X.shape)] or candidates[:1]
    option_columns = to_tuple(options.time)
    option_columns += tuple(filter(None, (options.label, options.event, options.group, options.batch)))
    expected = set(map(normalize_name, features[:MAX_SCANNED_NAMES]))

    def score_label(raw: RawData) -> int:
        if options.label_pattern:
            matches = raw.extract_from_names(options.label_pattern) if raw.sample_names else []
            return is_categorical(matches) * (1 + all(matches))
        if options.label and not sheet:
            with suppress(InputError):
                labels = raw.get_column(raw.find_column(options.label, "label"))
                return is_categorical(labels) * (2 - raw.is_transposed)
        if sheet or options.label:
            return 0
        score, columns = find_label_candidates(raw)
        # `class` as the first header applies to both the first column and the first row. One of them holds names.
        return 0 if score == BY_HEADER and all(map(_are_unique_names, map(raw.get_column, columns))) else score

    scorers = (
        lambda raw: len(expected.intersection(map(normalize_name, raw.names or []))) if expected else 0,
        lambda raw: options.samples == ("columns" if raw.is_transposed else "rows"),
        lambda raw: n_columns and n_columns <= raw.X.shape[1] <= n_columns + 3,
        lambda raw: sheet.score_match(raw) if sheet else 0,
        lambda raw: raw.label is not None,
        lambda raw: sum(raw.find_by_name(name) is not None for name in option_columns),
        lambda raw: raw.is_transposed and bool(patterns.FEATURE.fullmatch(raw.index_name)),
        score_label,
    )
    is_tied = False
    for scorer in scorers if len(candidates) > 1 else ():
        first, second = map(scorer, candidates)
        if first != second:
            return candidates[second > first]
        is_tied = is_tied or bool(first)
    if is_tied:
        rows, columns = (f"{raw.X.shape[0]:,}" for raw in sorted(candidates, key=lambda raw: raw.is_transposed))
        hint = "add --samples rows or --samples columns"
        raise InputError(f"its samples could be its {rows} rows or its {columns} columns; {hint}")
    return candidates[0]
