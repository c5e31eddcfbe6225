"""Lazily parsed tables from text, workbooks and data frames, whose first rows are available for format detection."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError
from hpcfs.readers.inference import lines
from hpcfs.readers.inference.patterns import MAX_SCANNED_HEADERS, ROW_NAMES_HEADER, find_matches, normalize_header
from hpcfs.readers.parsing.grid import Grid
from hpcfs.readers.parsing.parser import Parser
from hpcfs.readers.parsing.text import HEAD_LINES, Row, TextStream, split_rows

FIELDS_PER_BATCH = 1 << 15
MIN_ARROW_LINES = 48
"""Arrow has a per-column overhead in each block, so it is slower on a few long lines."""


class Table:
    """Rows of fields. Title lines above the table and footer lines below it are skipped, and recorded in `notes`."""

    def __init__(self, rows: list[Row], decimal: str | None = None) -> None:
        if not rows:
            raise InputError("it is empty")
        self._rows, self.decimal = rows, decimal
        self.head = [fields for _, fields in rows[:HEAD_LINES]]
        self.notes: list[str] = []
        self.has_header: bool | None = None
        """True if the format guarantees a header."""
        self.field_count = 0
        self._footer_error: InputError | None = None
        self._dropped: set[int] = set()
        self._index_patterns: list[str] = []

    def insert_header(self, names: list[str]) -> None:
        self._rows.insert(0, (0, names))
        self.head.insert(0, names)

    def drop_head_rows(self, indices: list[int]) -> None:
        self._dropped |= {self._rows[index][0] for index in indices}

    def _read_first_row(self, start: int | None, pad_rows: bool) -> tuple[int, list[str]]:
        """Return the line number and the fields of row `start`, extended to the column count of the body."""
        if start is None:
            start = lines.find_first_row(self.head)
            self.notes += [f"line {number} skipped as a title" for number, _ in self._rows[:start]]
        number, first_row = self._rows[start]
        below = self.head[start + 1 :][-lines.TYPICAL_ROWS :]
        n_columns = len(first_row) if pad_rows else lines.detect_column_count(self.head[start:])
        if len(first_row) == n_columns - 1 and not any(row[-1].strip() for row in below):  # trailing separators
            first_row = [*first_row, ""]
        elif len(first_row) == n_columns - 1 and len({fields[0] for fields in below}) == len(below):
            first_row = [ROW_NAMES_HEADER, *first_row]
        return number, next(self._iter_normalized_rows([(number, first_row)], n_columns, pad_rows), first_row)

    def _iter_normalized_rows(self, rows: Iterable[Row], n_columns: int, pad_rows: bool) -> Iterator[list[str]]:
        for number, fields in rows:
            if number in self._dropped:
                continue
            if len(fields) < n_columns and pad_rows:
                fields = fields + [""] * (n_columns - len(fields))
            if len(fields) != n_columns and (len(fields) < n_columns or lines.count_nonempty(fields[n_columns:])):
                error = InputError(f"line {number} has {len(fields):,} cells, but the table has {n_columns:,} columns")
                if lines.count_nonempty(fields) > 1 or lines.NUMBER.fullmatch(fields[0]):
                    raise self._footer_error or error
                self._footer_error = self._footer_error or error
                self.notes.append(f"line {number} skipped as a remark")
            elif self._footer_error:
                raise self._footer_error
            else:
                yield fields if len(fields) == n_columns else fields[:n_columns]

    def _add_rows(self, parser: Parser, rows: Iterable[Row], pad_rows: bool) -> None:
        normalized = self._iter_normalized_rows(rows, parser.n_columns, pad_rows)
        while batch := list(islice(normalized, 1 + FIELDS_PER_BATCH // parser.n_columns)):
            parser.add_rows(batch)

    def _add_body(self, parser: Parser, header_line: int, pad_rows: bool) -> None:
        self._add_rows(parser, (row for row in self._rows if row[0] > header_line), pad_rows)

    def read_rows(self, start: int | None = None, pad_rows: bool = False) -> list[list[str]]:
        """Return all rows as text."""
        number, first_row = self._read_first_row(start, pad_rows)
        body = (row for row in self._rows if row[0] > number)
        return [first_row, *self._iter_normalized_rows(body, len(first_row), pad_rows)]

    def parse_grid(
        self, start: int | None = None, pad_rows: bool = False, na_values: Collection[str] = (), names: str = ""
    ) -> Grid:
        """Consume the table from row `start` of the head, or from the first row that is not a title.

        Short rows are an error unless `pad_rows` is set. `na_values` are additional spellings of a missing value.
        Columns whose header matches the pattern `names` stay text.
        """
        number, first_row = self._read_first_row(start, pad_rows)
        decimal = self.decimal or lines.detect_decimal_mark(self.head)
        parser = Parser(len(first_row), decimal, na_values, self.field_count)
        self.head = []
        parser.add_rows([first_row])
        names = "|".join(filter(None, [names, *self._index_patterns]))
        parser.name_columns = find_matches(names, first_row[:MAX_SCANNED_HEADERS]) if names else []
        parser.text_column_set = {0, *parser.name_columns}
        self._add_body(parser, number, pad_rows)
        return parser.build_grid()


class TextTable(Table):
    def __init__(
        self, text: TextStream, separator: str, decimal: str | None, field_count: int, end_mark: str | None = None
    ) -> None:
        """Read `text` from its next line to its end, or to a line that starts with `end_mark`."""
        head = text.peek_lines()
        ends = (index for index, line in enumerate(head) if end_mark and line.lower().startswith(end_mark))
        super().__init__(list(split_rows(head[: next(ends, None)], separator, text.line_number)), decimal)
        self.text, self.separator, self.end_mark = text, separator, end_mark
        self.field_count = field_count

    def _add_body(self, parser: Parser, header_line: int, pad_rows: bool) -> None:
        self._rows = []
        for count, block in enumerate(self.text.iter_blocks(self.end_mark)):
            # The first block identifies the text columns, and avoids importing Arrow for a small file.
            is_regular = count > 0 and block.lines >= MIN_ARROW_LINES and not self._footer_error
            if not (is_regular and parser.add_regular_lines(block, self.separator)):
                rows = (row for row in block.iter_rows(self.separator) if row[0] > header_line)
                self._add_rows(parser, rows, pad_rows)


class FrameTable(Table):
    """An Arrow table. Its column names are the header. The `index_names` columns stay text, and are never features."""

    def __init__(self, frame: Any, index_names: Iterable[str] = ()) -> None:
        super().__init__([(1, frame.column_names)], ".")
        self.frame, self.has_header = frame, True
        self._index_patterns = [re.escape(normalize_header(name)) for name in index_names]

    def _add_body(self, parser: Parser, header_line: int, pad_rows: bool) -> None:
        import pyarrow as pa

        def convert_column(column: Any, is_first: bool) -> Any:
            dtype = column.type
            is_numeric = pa.types.is_floating(dtype) or pa.types.is_integer(dtype) or pa.types.is_decimal(dtype)
            if is_numeric and not is_first:
                return column.cast(pa.float64(), safe=False)
            if pa.types.is_string(dtype) or pa.types.is_large_string(dtype):
                return column.fill_null("")
            return pa.array([normalize_field(field) for field in column.to_pylist()], pa.string())

        columns = [convert_column(column, index == 0) for index, column in enumerate(self.frame.columns)]
        if self.frame.num_rows:
            parser.add_columns(pa.table(columns, list(map(str, range(len(columns))))))

    def read_rows(self, start: int | None = None, pad_rows: bool = False) -> list[list[str]]:
        columns = [[normalize_field(field) for field in column.to_pylist()] for column in self.frame.columns]
        return [self.head[0], *map(list, zip(*columns))]
