"""Infer the label and ID columns, if no option names them."""

import re
from collections.abc import Sequence

import numpy as np

from hpcfs.data.labels import parse_numbers
from hpcfs.data.targets.continuous import is_measurement
from hpcfs.errors import InputError, MissingOutcomeError
from hpcfs.readers.inference import patterns
from hpcfs.readers.inference.table import is_consecutive
from hpcfs.readers.raw import Column, RawData

BY_FORMAT, BY_HEADER, BY_TEXT, BY_POSITION = 4, 3, 2, 1
"""The kinds of evidence for a label column, strongest first."""
MAX_CODE_COUNT = 30
MAX_SCANNED_COLUMNS = 2000


def is_categorical(fields: list[str]) -> bool:
    values = [field.casefold() for field in fields if field]
    has_few_levels = 2 <= len(set(values)) <= max(2, len(values) / 2)
    return has_few_levels and not all(re.search(r"\.\d{3}", field) for field in values)


def _find_coded_columns(raw: RawData) -> list[int]:
    """Return the columns with few distinct integer values, among an evenly spaced subset."""
    scanned = np.unique(np.linspace(0, raw.X.shape[1] - 1, MAX_SCANNED_COLUMNS).astype(int))
    scanned = scanned[~(raw.X[:50, scanned] % 1 > 0).any(axis=0)]
    values = np.sort(raw.X[:, scanned], axis=0)
    level_counts = 1 + (np.diff(values, axis=0) > 0).sum(axis=0)
    max_counts = np.clip((~np.isnan(values)).sum(axis=0) / 2, 2, MAX_CODE_COUNT)
    is_coded = (level_counts >= 2) & (level_counts <= max_counts) & ~(values % 1 > 0).any(axis=0)
    return scanned[is_coded].tolist() if raw.is_table and raw.X.shape[1] > 1 else []


def find_label_candidates(
    raw: RawData, reserved: Sequence[Column] = (), min_evidence: int = BY_POSITION
) -> tuple[int, list[Column]]:
    """Return the strongest evidence, at least `min_evidence`, for a label column not in `reserved`, and its columns."""
    annotations: list[Column] = [*(raw.annotations if raw.choices is None else raw.choices)]
    in_table = raw.is_table and not raw.has_sheet
    for evidence in range(BY_FORMAT, min_evidence - 1, -1):
        matches: list[Column] = []
        if evidence == BY_FORMAT and raw.label:
            matches = [raw.label]
        elif evidence == BY_HEADER:
            matches = raw.find_columns(patterns.CLASS)
            matches = [key for key in matches if key in annotations or (in_table and isinstance(key, int))]
            matches = [key for key in matches if len(raw.get_name(key)) > 1 or is_categorical(raw.get_column(key))]
        elif evidence == BY_TEXT:
            matches = [*annotations, *(raw.find_text_columns()[:50] if in_table else [])]
            matches = [key for key in matches if not patterns.REMARKS.fullmatch(raw.get_name(key))]
            matches = [key for key in matches if is_categorical(raw.get_column(key))]
        elif evidence == BY_POSITION and raw.has_sheet and len(annotations) == 2:  # names, and the outcome
            values = (np.array([*filter(None, raw.get_column(key))]) for key in annotations)
            matches = [key for key, fields in zip(annotations, values) if is_measurement(parse_numbers(fields))]
        elif evidence == BY_POSITION and in_table and set(coded := _find_coded_columns(raw)) <= {0, raw.X.shape[1] - 1}:
            matches = [*coded]
        if matches := [column for column in matches if column not in reserved]:
            return evidence, matches
    return 0, []


def choose_label(raw: RawData, reserved: Sequence[Column]) -> Column:
    evidence, matches = find_label_candidates(raw, reserved)
    if evidence == BY_TEXT and raw.is_table and not raw.annotations and len(coded := _find_coded_columns(raw)) <= 3:
        matches += [column for column in coded if column not in reserved]  # the class may be one of these instead
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"the class could be in {raw.format_choices(matches[:8])}; choose with --label")
    raise MissingOutcomeError(
        f"nothing marks the class among its {raw.X.shape[0]:,} x {raw.X.shape[1]:,} values. Name a column with "
        "--label, give a list or a sample sheet with --labels, or take the class from the sample names with "
        "--label-pattern"
    )


def find_id_columns(raw: RawData) -> list[int]:
    """Return the columns that identify the samples. A numeric column needs an ID or counter header."""
    if not raw.is_table or raw.is_transposed:
        return []
    text_indices = raw.find_text_columns()
    unique = (index for index in text_indices[:50] if len(set(raw.get_column(index))) == len(raw.X))
    matches = {index for index in unique if np.isnan(raw.X[:, index]).all()}
    for index in (index for index in raw.find_columns(patterns.ID_OR_COUNTER) if isinstance(index, int)):
        values = raw.X[:, index]
        is_increasing = (np.diff(values) > 0).all() or is_consecutive(np.sort(values))
        is_integer = not (values % 1 > 0).any()
        if index in text_indices or (is_integer and (is_increasing or patterns.ID.fullmatch(raw.get_name(index)))):
            matches.add(index)
    return sorted(matches)
