"""Detect a file's format, and dispatch to its reader."""

from collections.abc import Set
from contextlib import ExitStack
from pathlib import Path

from hpcfs.errors import InputError, build_unknown_error
from hpcfs.readers.formats import arff, array_files, containers, gct, geo, microbiome, plink, r_data, single_cell
from hpcfs.readers.formats.directories import read_directory
from hpcfs.readers.formats.expression import RCC
from hpcfs.readers.formats.request import FileFormat, Request, match_suffix
from hpcfs.readers.formats.sparse_text import SPARSE_FORMATS
from hpcfs.readers.formats.tabular import GENERIC_TABLE, TABLE_FORMATS, read_table
from hpcfs.readers.formats.unsupported import check_sample_files
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing import files
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import Table

_REJECTED_SUFFIXES = (".pkl", ".pickle", ".joblib", ".zip", ".tar", ".tgz")


def _read_workbook(request: Request) -> list[RawData]:
    options = request.options
    has_label = containers.match_any_field({options.label} if options.label and not options.labels else set())
    rows = containers.read_worksheet(request, options.variable, containers.has_numbers, has_label)
    return read_table(Table(rows, options.decimal), request, is_variable_used=True)


def _read_parquet(request: Request) -> list[RawData]:
    return read_table(containers.read_parquet_table(request), request)


WORKBOOK = FileFormat("workbook", match_suffix(*containers.WORKBOOK_SUFFIXES), _read_workbook)
PARQUET = FileFormat("Parquet", match_suffix(*containers.PARQUET_SUFFIXES), _read_parquet)
TABLE_CONTAINERS = (WORKBOOK, PARQUET, r_data.FORMAT)
BY_SUFFIX = (*TABLE_CONTAINERS, microbiome.BIOM, plink.BED, *single_cell.FORMATS, *array_files.FORMATS)
BY_FIRST_LINES = (*geo.FORMATS, gct.FORMAT, RCC, arff.FORMAT, *SPARSE_FORMATS)
FILE_FORMATS = (*BY_SUFFIX, *BY_FIRST_LINES)
"""The first format that detects a file reads it. Any other text file is a table."""
TABLE_NAMES = [*(reader.name for reader in TABLE_FORMATS), GENERIC_TABLE]
FORMAT_NAMES = list(dict.fromkeys([*TABLE_NAMES, *(reader.name for reader in FILE_FORMATS)]))


def _find_file_format(request: Request) -> FileFormat | None:
    """Return the format of `request`, or None for a text table."""
    requested = (request.options.format or "").casefold()
    named = [reader for reader in FILE_FORMATS if reader.name.casefold() == requested]
    if requested in map(str.casefold, TABLE_NAMES):
        return next((reader for reader in (*TABLE_CONTAINERS, *named) if reader.detect(request)), None)
    if requested and not named:
        raise build_unknown_error("format", str(request.options.format), FORMAT_NAMES)
    return next((reader for reader in named or FILE_FORMATS if reader.detect(request)), named[-1] if named else None)


def _read_file(request: Request) -> list[RawData]:
    reader = _find_file_format(request)
    if reader and reader.name != gct.FORMAT.name and request.options.separator:
        raise InputError(f"--separator has no effect on the format {reader.name}; for text, add --format table")
    candidates = reader.read(request) if reader else read_table(request.open_table(), request)
    for raw in candidates:
        raw.format = reader.name if reader and raw.format in ("", GENERIC_TABLE) else raw.format
    return candidates


def _read_sample_file(path: Path, options: ReadOptions) -> RawData | None:
    """Read the single-sample file `path`, or return None if it is another table, such as a sample sheet."""
    with files.prefix_errors(path.name), ExitStack() as open_files:
        request = Request(path, options, open_files)
        if not _find_file_format(request):
            head = request.open_table().head if request.head else [[""]]
            if all(reader.find_header(head) is None for reader in TABLE_FORMATS):
                return None
        raw = _read_file(request)[0]
        return raw if raw.X.shape[0] == 1 else None


def read_source(source: str, options: ReadOptions, sample_count: int | None, known_names: Set[str]) -> list[RawData]:
    """Return one candidate for each possible orientation of `source`. See Request for the other parameters."""
    if source.startswith("openml:"):
        return arff.read_openml(source.removeprefix("openml:"))
    path = Path(source)
    if (suffix := files.get_suffix(path)) in _REJECTED_SUFFIXES and path.exists():
        raise InputError(f"{suffix} files are not read; unpack an archive, and save a pickle as CSV or .npz")
    if path.is_dir() and not single_cell.find_matrix_file(path):
        return [read_directory(path, lambda file: _read_sample_file(file, options))]
    check_sample_files([path] if path.is_file() and not options.format else [])
    with ExitStack() as open_files:
        candidates = _read_file(Request(path, options, open_files, sample_count, known_names))
    if candidates[0].sample_names == [""]:
        candidates[0].sample_names = [files.strip_compression(path).stem]
    return candidates
