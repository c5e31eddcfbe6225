"""The input of a format reader, and the types that describe formats."""

from collections.abc import Callable, Set
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from hpcfs.errors import InputError
from hpcfs.readers.formats.sources import SourceFile
from hpcfs.readers.formats.unsupported import check_not_binary
from hpcfs.readers.inference.lines import detect_separator
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing import files
from hpcfs.readers.parsing.text import WHITESPACE, TextStream
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import Table, TextTable

LARGE_BYTES = 1 << 26
"""An array of at least this size is read in blocks, directly into its destination or on demand."""
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE, "comma": ",", "semicolon": ";"}


@dataclass
class Request:
    """A file to read. It is opened on first access, and closed with `open_files`."""

    path: Path
    options: ReadOptions
    open_files: ExitStack
    sample_count: int | None = None
    """The number of rows in the separate label file, if any."""
    known_names: Set[str] = field(default_factory=frozenset)
    """Sample or feature names from other files."""

    def get_large_file(self, size: float) -> SourceFile | None:
        """Return the SourceFile if it is uncompressed and an array of `size` bytes should stay on disk."""
        is_uncompressed = files.strip_compression(self.path) == self.path
        return SourceFile.from_path(self.path) if size >= LARGE_BYTES and is_uncompressed else None

    @property
    def suffix(self) -> str:
        return files.get_suffix(self.path)

    def create_sibling(self, path: Path) -> Request:
        """Return a request for the companion file `path`, with the same encoding."""
        return Request(path, ReadOptions(encoding=self.options.encoding), self.open_files)

    @cached_property
    def binary(self) -> IO[bytes]:
        compressed = self.open_files.enter_context(self.path.open("rb"))
        return self.open_files.enter_context(files.decompress(compressed, files.OPENERS.get(self.path.suffix.lower())))

    @cached_property
    def text(self) -> TextStream:
        check_not_binary(self.path, self.options.encoding)
        file = files.open_file(self.path, "rt", encoding=self.options.encoding)
        return TextStream(self.open_files.enter_context(file))

    @property
    def head(self) -> list[str]:
        return self.text.peek_lines()

    def open_table(self) -> Table:
        option = self.options.separator
        separator = SEPARATOR_NAMES.get(option.lower(), option) if option else detect_separator(self.head)
        if len(separator) != 1 or not separator.isascii():
            raise InputError(f"--separator takes one plain character, tab or space, and not {option!r}")
        return TextTable(self.text, separator, self.options.decimal, files.check_text_size(self.path, separator))


class FileFormat(NamedTuple):
    name: str
    detect: Callable[[Request], object]
    read: Callable[[Request], list[RawData]]
    """Returns one candidate for each possible orientation."""


class TableFormat(NamedTuple):
    """A named table format, stored as text, a workbook or a data frame."""

    name: str
    find_header: Callable[[list[list[str]]], int | None]
    """Returns the index of the header among the first rows, or None if they do not match the format."""
    read: Callable[[Table, int, ReadOptions], RawData]


def match_suffix(*suffixes: str) -> Callable[[Request], bool]:
    return lambda request: request.suffix in suffixes
