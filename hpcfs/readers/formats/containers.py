"""Read the tables that workbooks and Parquet files contain."""

import re
import zipfile
from collections.abc import Callable
from typing import IO, Any

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.matrix.limits import check_memory, check_shape
from hpcfs.readers.formats.request import Request
from hpcfs.readers.parsing.text import Row
from hpcfs.readers.tables import FrameTable

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
BYTES_PER_CELL = 64
_README = re.compile(r"read.?me|about|notes?|info(rmation)?|legend|description|contents|instructions", re.I)

Rows = list[list[Any]]
PARQUET_SUFFIXES = (".parquet", ".pq")


def _check_extent(file: IO[bytes]) -> None:
    """Check the declared sheet dimensions in `file`: one distant cell can imply billions of empty cells."""
    with zipfile.ZipFile(file) as archive:
        check_memory(max(member.file_size for member in archive.infolist()), "its largest sheet")
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as member:
                extent = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if extent:
                columns = sum((letter - 64) * 26**power for power, letter in enumerate(extent[1][::-1]))
                check_shape((int(extent[2]), columns), BYTES_PER_CELL)


def match_any_field(expected: set[str]) -> Callable[[str, Rows], bool]:
    """Return a predicate for sheets that have one of `expected` in their first 20 rows or first 3 columns."""
    expected = set(map(str.casefold, expected))

    def has_field(_: str, rows: Rows) -> bool:
        edge_fields = (field for index, row in enumerate(rows) for field in (row if index < 20 else row[:3]))
        return bool(expected) and any(normalize_field(field).casefold() in expected for field in edge_fields)

    return has_field


def has_numbers(_: str, rows: Rows) -> bool:
    return sum(sum(isinstance(field, int | float) for field in row) > 1 for row in rows[:50]) > 1


def read_worksheet(request: Request, sheet: str | None, *preferences: Callable[[str, Rows], bool]) -> list[Row]:
    """Return the rows of `sheet`, or else of the one sheet that remains after filtering by each of `preferences`."""
    from python_calamine import CalamineWorkbook

    file = request.binary
    if zipfile.is_zipfile(file):
        _check_extent(file)
    file.seek(0)
    book = CalamineWorkbook.from_filelike(file)
    if sheet and sheet not in book.sheet_names:
        raise build_unknown_error("sheet", sheet, book.sheet_names)
    names = [sheet] if sheet else book.sheet_names
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in names}
    for prefers in (lambda _, rows: bool(rows), lambda name, _: not _README.fullmatch(name.strip()), *preferences):
        names = names if len(names) == 1 else [name for name in names if prefers(name, sheets[name])] or names
    if len(names) > 1 and sheets[names[0]]:
        raise InputError(f"it has several sheets ({format_names(names)}); choose with --variable or --label")
    rows = ((number, [normalize_field(field) for field in row]) for number, row in enumerate(sheets[names[0]], 1))
    return [row for row in rows if any(row[1])]


def read_parquet_table(request: Request) -> FrameTable:
    """Read a Parquet file, with the pandas index, stored last or only as metadata, moved to the first columns."""
    import pyarrow as pa
    from pyarrow import parquet

    source = parquet.ParquetFile(request.binary)
    check_shape((source.metadata.num_rows, source.metadata.num_columns))
    frame = source.read()
    index_columns = {}
    for level in (frame.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str) and level in frame.column_names:
            index_columns[level] = frame[level].to_pylist()
            frame = frame.drop_columns(level)
        elif isinstance(level, dict) and level["name"] and level["name"] not in frame.column_names:
            values = range(level["start"], level["stop"], level["step"])
            if len(values) == frame.num_rows:  # another tool may have filtered the rows and kept the metadata
                index_columns[str(level["name"])] = values
    for name, fields in reversed(index_columns.items()):
        frame = frame.add_column(0, name, pa.array(map(normalize_field, fields), pa.string()))
    return FrameTable(frame, list(index_columns))
