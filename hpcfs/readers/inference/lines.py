"""Detect the separator, the decimal mark and the first row of a table."""

import re
from statistics import median_high, mode

from hpcfs.errors import InputError
from hpcfs.readers.parsing.parser import SWAP_DECIMAL_MARKS
from hpcfs.readers.parsing.text import WHITESPACE

TYPICAL_ROWS = 7
"""The number of trailing rows of the head that represent the table body, since titles come first."""
MAX_SCANNED_FIELDS = 400
_QUOTED = re.compile(r'"(?![-+\d.,eE]*")[^"]*"(?:"[^"]*")*|"([-+\d.,eE]*)"')
NUMBER = re.compile(r"\s*[-+−]?\d*[.,]?\d+([eE][-+]?\d+)?\s*")
_FRACTION = re.compile(r"[-+−]?(\d*|\d{1,3}([, '’]\d{3})+)\.\d+([eE][-+]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def _count_numbers(fields: list[str]) -> int:
    return sum(bool(NUMBER.fullmatch(field)) for field in fields[:MAX_SCANNED_FIELDS])


def _count_fields_and_numbers(line: str, separator: str) -> tuple[int, int]:
    fields = line.split() if separator == WHITESPACE else line.split(separator, MAX_SCANNED_FIELDS)
    return len(fields) if separator == WHITESPACE else line.count(separator) + 1, _count_numbers(fields)


def detect_separator(head: list[str]) -> str:
    """Return tab if `head` has tabs; otherwise the separator with uniform rows, a header and the most numbers."""
    lines = [line for line in head if line.strip(" \t,;|\n")]
    lines = [*lines[:-TYPICAL_ROWS][:TYPICAL_ROWS], *lines[-TYPICAL_ROWS:]]
    lines = [_QUOTED.sub(lambda field: "x" if field[1] is None else "0", line) for line in lines]
    scores = {}
    for separator in ("\t", ";", "|", ",", WHITESPACE):
        rows = [_count_fields_and_numbers(line, separator) for line in lines]
        widths, counts = zip(*rows[-TYPICAL_ROWS:]) if rows else ((0,), (0,))
        if (n_columns := median_high(widths)) > 1:
            is_uniform, numbers = 2 * widths.count(n_columns) > len(widths), median_high(counts)
            has_header = numbers > 2 and ((n_columns, 0) in rows or (n_columns - 1, 0) in rows)
            adjusted_count = (numbers - 2) / 2 if separator == WHITESPACE else numbers
            scores[separator] = separator == "\t", is_uniform, has_header, adjusted_count
    return max(scores, key=scores.__getitem__, default=",")


def detect_decimal_mark(head: list[list[str]]) -> str | None:
    """Return the more frequent decimal mark in `head`, or None if it has none."""
    fields = [field.strip() for row in head[-40:] for field in row[1:MAX_SCANNED_FIELDS]]
    unambiguous = [field for field in fields if not _AMBIGUOUS_NUMBER.fullmatch(field)]
    points = sum(bool(_FRACTION.fullmatch(field)) for field in unambiguous)
    swapped = (field.translate(SWAP_DECIMAL_MARKS) for field in unambiguous if "," in field)
    commas = sum(bool(_FRACTION.fullmatch(field)) for field in swapped)
    if points or commas:
        return "." if points >= commas else ","
    example = next((field for field in fields if "," in field and _AMBIGUOUS_NUMBER.fullmatch(field)), None)
    if example and len(fields) - len(unambiguous) < 2 * sum(map(str.isdigit, fields)):
        raise InputError(f"the comma in {example!r} may mark decimals or thousands; add --decimal , or --decimal .")
    return "," if example else None


def count_nonempty(fields: list[str]) -> int:
    return len(fields) - fields.count("")


def detect_column_count(head: list[list[str]]) -> int:
    return mode(map(len, reversed(head[-TYPICAL_ROWS:]))) if len(head) > 3 else max(map(len, head))


def find_first_row(head: list[list[str]]) -> int:
    """Return the index of the first row of `head` that is not a title: a comment, or a mostly empty row."""
    n_columns, typical_count = detect_column_count(head), median_high(map(count_nonempty, head[-TYPICAL_ROWS:]))
    for index, fields in enumerate(head):
        is_comment = len(fields) != n_columns and fields[0].startswith(("#", "!", "^"))
        is_short = count_nonempty(fields) <= max(typical_count > 1, (typical_count - 1) // 2)
        is_short = is_short and (n_columns > 3 or len(fields) != n_columns - 1)
        is_full_row = len(fields) == n_columns and (_count_numbers(fields) > 2 or (fields[-1] and not fields[0]))
        if not (is_comment or (is_short and not is_full_row and count_nonempty(fields) < 16)):
            return index
    return 0
