"""QIIME's feature tables and bar-plot exports, BIOM, and MetaPhlAn's profiles."""

import json
import re
import zipfile
from typing import Any

import numpy as np
from scipy import sparse

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError, build_unknown_error
from hpcfs.matrix.limits import check_memory, check_shape
from hpcfs.readers.formats import hdf5
from hpcfs.readers.formats.layout import Layout, read_sample_rows
from hpcfs.readers.formats.request import FileFormat, Request, TableFormat, match_suffix
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing import files
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import Table

RANKS = dict(zip("kpcofgst", ("kingdom", "phylum", "class", "order", "family", "genus", "species", "strain")))
_LINEAGE = re.compile(r"(s?[dk]|D_0)__|(Unassigned|Unclassified|Bacteria|Archaea|Eukaryota|Fungi)(;|$)|.*;\s*\w{0,3}__")
_NAME = "clade name"
_CLADE = f"{_NAME}|clade|id|sampleid|sample"


def _select_rank(raw: RawData, options: ReadOptions) -> None:
    """Restrict `raw` to one taxonomic rank. Each rank sums the next lower one, so several would be redundant."""
    names = raw.names or []
    ranks = np.array([RANKS.get(name.rpartition("|")[2].partition("__")[0], "") for name in names])
    present = [rank for rank in RANKS.values() if rank in ranks]
    selected = options.variable or ("species" if "species" in present or not present else present[-1])
    if present and selected not in (*present, "all"):
        raise build_unknown_error("--variable", selected, [*present, "all"])
    if selected != "all" and (others := ranks != selected).any():
        raw.add_exclusion_note(f"not of the rank {selected} (see --variable)", np.array(names)[others].tolist())
        raw.X, raw.names = raw.X[:, ~others], np.array(names)[~others].tolist()
        raw.strings = raw.strings and raw.strings[:, np.flatnonzero(~others)]
    raw.omits_zeros = True


PROFILE = Layout("MetaPhlAn", (_NAME, "relative abundance"), (_NAME,), pad_rows=True, postprocess=_select_rank)
PROFILE = PROFILE.with_quantities("relative_abundance", "estimated_number_of_reads_from_the_clade")
MERGED = Layout("MetaPhlAn", (_NAME,), (_CLADE,), metadata="ncbi tax id|clade taxid", postprocess=_select_rank)
OTU_TABLE = Layout("QIIME", ("otu ?id",), ("otu ?id",), symbols=("taxonomy|consensus ?lineage|taxon",))


def _find_old_metaphlan_header(head: list[list[str]]) -> int | None:
    """Return the header row of a MetaPhlAn profile before version 3, which is detected by its lineages."""
    is_lineage = [bool(re.match(r"k__\w+\|p__", fields[0])) for fields in head]
    headers = [index for index, fields in enumerate(head[:3]) if re.fullmatch(r"#?(ID|SampleID)", fields[0])]
    return headers[0] if headers and 2 * sum(is_lineage) > len(head) else None


def _read_old_metaphlan(table: Table, start: int, options: ReadOptions) -> RawData:
    if len(table.head[start]) == 2:  # one sample, under the name of the analysis
        table.head[start][:] = ["clade_name", "relative_abundance"]
        return PROFILE.read(table, start, options)
    id_rows = [index for index, row in enumerate(table.head[:3]) if index > start and row[0] == "#SampleID"]
    table.drop_head_rows(id_rows)
    return MERGED.read(table, start, options)


def _find_bar_plot_header(head: list[list[str]]) -> int | None:
    return 0 if head[0][0].casefold() == "index" and len(head[0]) > 1 and _LINEAGE.match(head[0][1]) else None


def _read_bar_plot(table: Table, start: int, _: ReadOptions) -> RawData:
    """Read a QIIME bar-plot export, in which the taxon columns precede the metadata columns."""
    grid = table.parse_grid(start)
    last = max((index for index, name in enumerate(grid.first_row) if _LINEAGE.match(name)), default=0)
    return read_sample_rows(grid, 0, range(1, last + 1))


def _parse_biom_json(content: dict[str, Any]) -> RawData:
    shape = tuple(content["shape"])
    check_shape(shape, 0)
    X = np.array(content["data"], float)
    if content["matrix_type"] == "sparse":
        X = sparse.coo_array((X[:, 2], X[:, :2].T.astype(int)), shape)
    names, samples = ([normalize_field(entry["id"]) for entry in content[axis]] for axis in ("rows", "columns"))
    return RawData(sparse.csc_array(X.T), names, samples, is_transposed=True)


def _read_biom(request: Request) -> list[RawData]:
    file = request.binary
    if request.suffix == ".qza":
        archive = request.open_files.enter_context(zipfile.ZipFile(file))
        members = [member for member in archive.infolist() if member.filename.endswith("data/feature-table.biom")]
        if not members:
            raise InputError("this artifact is no feature table")
        check_memory(members[0].file_size, "its table")
        file = request.open_files.enter_context(files.decompress(file, lambda _: archive.open(members[0])))
    is_json = file.read(64).lstrip().startswith(b"{")
    file.seek(0)
    if is_json:
        return [_parse_biom_json(json.load(file))]
    with hdf5.open_file(file) as content:
        names, samples = (hdf5.read_strings(content[f"{axis}/ids"]) for axis in ("observation", "sample"))
        X = hdf5.read_csr(content["sample/matrix"], (len(samples), len(names)))
    return [RawData(X, names, samples, is_transposed=True)]


BIOM = FileFormat("QIIME", match_suffix(".biom", ".qza"), _read_biom)
_OLD_METAPHLAN = TableFormat("MetaPhlAn", _find_old_metaphlan_header, _read_old_metaphlan)
_BAR_PLOT = TableFormat("QIIME", _find_bar_plot_header, _read_bar_plot)
FORMATS = [PROFILE.to_format(), MERGED.to_format(), _OLD_METAPHLAN, OTU_TABLE.to_format(), _BAR_PLOT]
