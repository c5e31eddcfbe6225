"""Read a text file as lines, blocks of lines, or rows of fields."""

import csv
import io
from collections import deque
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from hpcfs.errors import InputError
from hpcfs.matrix.limits import MAX_LINE_LENGTH

Row = tuple[int, list[str]]
"""A line number, and the fields of that line."""

WHITESPACE = " "
"""The separator value that denotes any run of spaces and tabs."""
HEAD_LINES, HEAD_CHARACTERS, MIN_HEAD_LINES = 300, 200_000, 10
"""The head, used to detect the layout, has HEAD_LINES lines, or fewer if it exceeds HEAD_CHARACTERS."""
BLOCK_CHARACTERS = 1 << 20
MAX_LINES_PER_FIELD = 6
"""A quoted field of more lines is treated as unterminated."""


class Block(NamedTuple):
    text: str
    encoded: bytes
    first_line: int
    lines: int

    def iter_rows(self, separator: str) -> Iterator[Row]:
        lines = (f"{line}\n" if '"' in line else line for line in self.text.split("\n"))
        return split_rows(lines, separator, self.first_line)


class TextStream:
    """An open text file with lookahead."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.line_number = 1
        """The number of the next line."""
        self._buffer: deque[str] = deque()

    def _check_text(self, text: str) -> str:
        if "\0" in text:
            raise InputError("it is not text in a known format; if it is UTF-16 text, add --encoding utf-16")
        return text

    def _read_line(self) -> str:
        line = self.file.readline(MAX_LINE_LENGTH)
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(f"a line is longer than the limit of {MAX_LINE_LENGTH:,} characters")
        return self._check_text(line)

    def peek_lines(self) -> list[str]:
        lines: list[str] = []
        line_count, size = 0, 0
        while line_count < HEAD_LINES and (size < HEAD_CHARACTERS or line_count < MIN_HEAD_LINES):
            line = self._buffer.popleft() if self._buffer else self._read_line()
            if not line:
                break
            lines.append(line)
            if not line.isspace() or size > HEAD_CHARACTERS:
                line_count += 1
            size += len(line)
        self._buffer.extendleft(reversed(lines))
        return lines

    def __iter__(self) -> Iterator[str]:
        while line := self._buffer.popleft() if self._buffer else self._read_line():
            self.line_number += 1
            yield line

    def iter_blocks(self, end_mark: str | None = None) -> Iterator[Block]:
        """Yield blocks of complete lines, up to a line that starts with `end_mark`."""
        while True:
            if self._buffer:
                block = "".join(self._buffer)
                self._buffer.clear()
            elif block := self._check_text(self.file.read(BLOCK_CHARACTERS)):
                block += self._read_line()
            elif end_mark:
                raise InputError("its table has no end mark, so the download may be cut short")
            else:
                return
            if '"' in block and block.count('"') % 2:
                block += self._read_quoted_remainder()
            end = f"\n{block}".lower().find(f"\n{end_mark}") if end_mark and end_mark[0] in block else -1
            if end >= 0:
                self._buffer.extend(io.StringIO(block[end:]))
                block = block[:end]
            encoded = block.encode()
            ends = int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))  # str.count is slower
            first, self.line_number = self.line_number, self.line_number + ends
            yield Block(block, encoded, first, ends + (not block.endswith("\n")))
            if end >= 0:
                return

    def _read_quoted_remainder(self) -> str:
        rest = ""
        for _ in range(MAX_LINES_PER_FIELD):
            rest += self._read_line()
            if rest.count('"') % 2:
                break
        return rest


def split_rows(lines: Iterable[str], separator: str, first: int = 1) -> Iterator[Row]:
    """Yield the line number and the fields of each non-empty row. `lines` are numbered from `first`."""
    csv.field_size_limit(MAX_LINE_LENGTH)
    numbered = enumerate(lines, first)
    for number, line in numbered:
        if '"' not in line:
            fields = line.split() if separator == WHITESPACE else line.rstrip("\n").split(separator)
        else:  # a quoted field may span lines
            start = line.strip(" \n") if separator == WHITESPACE else line
            record = _iter_continuation(start, number, numbered)
            fields = next(csv.reader(record, delimiter=separator, skipinitialspace=True))
        if any(map(str.strip, fields)):
            yield number, fields


def _iter_continuation(line: str, number: int, rest: Iterator[tuple[int, str]]) -> Iterator[str]:
    yield line
    for next_number, line in rest:
        if next_number - number > MAX_LINES_PER_FIELD:
            raise InputError(f"line {number} opens a quotation mark that is not closed")
        yield line
