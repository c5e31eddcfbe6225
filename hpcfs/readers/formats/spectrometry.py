"""Mass spectrometry tables: MaxQuant, DIA-NN's matrices and MetaboAnalyst."""

import re
from dataclasses import replace

from hpcfs.readers.formats.layout import Layout, RowFilter
from hpcfs.readers.formats.request import TableFormat
from hpcfs.readers.inference.table import build_candidate
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import Table

_PROTEINS = "protein ids|majority protein ids"
_INTENSITIES = {
    "LFQ intensity": r"LFQ[ ._]intensity[ ._](.+)",
    "Reporter intensity corrected": r"Reporter[ .]intensity[ .]corrected[ .](\d+[ .].+)",
    "Reporter intensity corrected (one run)": r"Reporter[ .]intensity[ .]corrected[ .](\d+)",
    "Ratio H/L normalized": r"Ratio[ .]H[/.]L[ .]normalized[ .](.+)",
    "Intensity": r"Intensity[ .](?![LMH](?: |$))(.+)",
    **{f"Intensity {channel}": rf"Intensity {channel} (.+)" for channel in "LMH"},
    "iBAQ": r"iBAQ[ .](?!peptides$)(.+)",
}
_MAXQUANT_FILTERS = (
    RowFilter("decoys", "reverse|decoy", r"\+"),
    RowFilter("decoys", _PROTEINS, "REV__.*"),
    RowFilter("contaminants", "(potential )?contaminant", r"\+"),
    RowFilter("identified only by a site", "only identified by site", r"\+"),
)
_ANY_INTENSITY = "(lfq |reporter )?intensity .+|ibaq .+"
DIA_NN = Layout(
    "DIA-NN",
    signature=("protein group", "genes|protein names"),
    names=("precursor id", "protein group"),
    symbols=("genes",),
    metadata="protein (ids|names)|first protein description|n (proteotypic )?sequences|proteotypic|precursor charge",
    zero_is_missing=True,
)
DIA_NN_GENES = replace(DIA_NN, signature=("genes", "n sequences"), names=("genes",), symbols=())
_INDEX_NAME, _LABEL = re.compile(r"(samples?|sample.?(id|name)|name)?", re.I), re.compile(r"label|class|group", re.I)


def _has_silac_channels(header: list[str]) -> bool:
    """Return True if `header` has both `Intensity x` and `Intensity H x`. Otherwise `H x` is an experiment name."""
    columns = {re.sub(r"[ .]", " ", name) for name in header}
    has_pair = any(name.replace(" H ", " ", 1) in columns for name in columns if name.startswith("Intensity H "))
    return has_pair or {"Intensity L", "Intensity H"} <= columns


def _create_maxquant_format(signature: tuple[str, ...], names: tuple[str, ...]) -> TableFormat:
    layout = Layout("MaxQuant", (*signature, _ANY_INTENSITY), names, ("gene names",), quantities=_INTENSITIES)
    layout = replace(layout, feature_filters=_MAXQUANT_FILTERS, zero_is_missing=True, pad_rows=True)
    label_free = replace(layout, quantities=_INTENSITIES | {"Intensity": r"Intensity[ .](.+)"})

    def read_table(table: Table, start: int, options: ReadOptions) -> RawData:
        return (layout if _has_silac_channels(table.head[start]) else label_free).read(table, start, options)

    return layout.to_format()._replace(read=read_table)


def _has_samples_in_columns(head: list[list[str]]) -> bool:
    return len(head) > 2 and len(head[0]) == len(head[1]) > 2 and bool(_LABEL.fullmatch(head[1][0].strip()))


def _find_metaboanalyst_header(head: list[list[str]]) -> int | None:
    """Return 0 if `head` has samples in columns. The generic reader handles samples in rows."""
    return 0 if _has_samples_in_columns(head) and _INDEX_NAME.fullmatch(head[0][0].strip()) else None


def _read_metaboanalyst(table: Table, start: int, options: ReadOptions) -> RawData:
    """Read a table whose first two rows, or first two columns, are the names and the classes."""
    is_transposed = _has_samples_in_columns(table.head) or options.samples == "columns"
    grid = table.parse_grid(start)
    raw = build_candidate(grid.transpose() if is_transposed else grid, True, True, is_transposed)
    raw.label = (raw.names or [""])[0]
    raw.annotations, raw.excluded_columns = {raw.label: raw.get_column(0)}, [0]
    return raw


_PROTEIN_GROUPS = _create_maxquant_format((_PROTEINS,), ("protein ids", "majority protein ids"))
_PEPTIDES = _create_maxquant_format(("sequence", "leading razor protein"), ("sequence",))
FORMATS = [_PROTEIN_GROUPS, _PEPTIDES, DIA_NN.to_format(), DIA_NN_GENES.to_format()]
METABOANALYST = TableFormat("MetaboAnalyst", _find_metaboanalyst_header, _read_metaboanalyst)
