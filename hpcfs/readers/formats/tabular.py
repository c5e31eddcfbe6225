"""Read a table as a named format, or else with the generic reader."""

import msgspec

from hpcfs.errors import InputError
from hpcfs.readers.formats import cancer, expression, long_form, microbiome, orange, plink, spectrometry
from hpcfs.readers.formats.layout import find_summary_rows, shorten_paths
from hpcfs.readers.formats.request import Request
from hpcfs.readers.formats.unsupported import check_table_format
from hpcfs.readers.inference.lines import find_first_row
from hpcfs.readers.inference.table import build_candidates
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import Table

GENERIC_TABLE = "table"
_OMICS_FORMATS = (*expression.FORMATS, *cancer.FORMATS, *long_form.FORMATS, *spectrometry.FORMATS, *microbiome.FORMATS)
TABLE_FORMATS = (*_OMICS_FORMATS, expression.NANOSTRING_TABLE, plink.RAW, orange.FORMAT, spectrometry.METABOANALYST)
"""The first format whose signature matches a table reads it."""
MAX_NOTES = 2


def _read_named_format(table: Table, request: Request, is_variable_used: bool) -> RawData | None:
    requested = (request.options.format or "").casefold()
    named = [reader for reader in TABLE_FORMATS if reader.name.casefold() == requested]
    starts = ((reader, reader.find_header(table.head)) for reader in named or TABLE_FORMATS)
    candidates = ((reader, start) for reader, start in starts if start is not None)
    # With --format, a table that lacks the signature is still read if it has the required columns.
    reader, start = next(candidates, (named[-1], find_first_row(table.head)) if named else (None, 0))
    if reader is None:
        return None
    options = msgspec.structs.replace(request.options, variable=None) if is_variable_used else request.options
    raw = reader.read(table, start, options)
    if options.samples == ("rows" if raw.is_transposed else "columns"):
        axis = "columns" if raw.is_transposed else "rows"
        raise InputError(f"as {reader.name} it has its samples in {axis}; see --format table")
    raw.format = reader.name
    return raw


def _exclude_summary_rows(raw: RawData) -> None:
    names = raw.names or []
    indices = find_summary_rows(names)
    # A single unprefixed name, such as `ambiguous`, may be a real feature.
    if len(indices) > 1 or any(names[index].startswith(("_", "N_")) for index in indices):
        raw.excluded_columns += indices
        raw.add_exclusion_note("summary rows", [names[index] for index in indices])
        raw.format = "STAR" if names[indices[0]].startswith("N_") else "htseq"


def read_table(table: Table, request: Request, is_variable_used: bool = False) -> list[RawData]:
    """Return the orientation candidates of `table`. If `is_variable_used`, --variable has selected the table itself."""
    is_generic = (request.options.format or "").casefold() == GENERIC_TABLE
    if not is_generic and (raw := _read_named_format(table, request, is_variable_used)):
        candidates = [raw]
    else:
        if not is_generic:
            check_table_format(table.head)
        candidates = build_candidates(table.parse_grid(), request.options, request.known_names, table.has_header)
        candidates[1].sample_names = candidates[1].sample_names and shorten_paths(candidates[1].sample_names)
        for raw in candidates:
            raw.format, raw.is_generic_table, raw.accepts_variable = GENERIC_TABLE, True, not is_variable_used
            _exclude_summary_rows(raw)
    for raw in candidates:
        summary = f"{len(table.notes)} lines skipped as titles or remarks"
        raw.notes += [summary] if len(table.notes) > MAX_NOTES else table.notes
    return candidates
