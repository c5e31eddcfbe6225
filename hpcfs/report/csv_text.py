"""The table type and its CSV serialization."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass

from hpcfs.data.targets.base import Table

Row = dict[str, object]
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+](\d+\.?\d*)?")


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to `value` if a spreadsheet would evaluate it as a formula."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def to_rows(table: Table) -> list[Row]:
    return [dict(zip(table, values)) for values in zip(*table.values())]


@dataclass(frozen=True)
class Rows:
    header: list[str]
    rows: list[Row]

    @classmethod
    def from_rows(cls, rows: Iterable[Row], header: Iterable[str] = ()) -> Rows:
        """Return a table whose columns are `header`, even if `rows` is empty, followed by the other keys of `rows`."""
        rows = list(rows)
        return cls(list(dict.fromkeys([*header, *(name for row in rows for name in row)])), rows)

    def to_csv(self) -> str:
        text, values = io.StringIO(), (map(row.get, self.header) for row in self.rows)
        csv.writer(text, lineterminator="\n").writerows(map(_escape_formula, line) for line in (self.header, *values))
        # In locales where ; is the delimiter, a spreadsheet starts a new field after it.
        return re.sub(r";(?=\s*[=+\-@])", ";'", text.getvalue())
