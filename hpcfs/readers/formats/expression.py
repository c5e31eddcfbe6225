"""RNA counts and abundances: featureCounts, STAR, htseq-count, salmon, kallisto, RSEM and NanoString nCounter."""

from functools import partial
from itertools import zip_longest

from hpcfs.readers.formats.layout import SUMMARY_ROWS, Layout, RowFilter
from hpcfs.readers.formats.request import FileFormat, Request, TableFormat
from hpcfs.readers.inference.lines import NUMBER
from hpcfs.readers.inference.patterns import match_signature, normalize_header
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing.text import split_rows
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import Table

FEATURECOUNTS = Layout(
    "featureCounts",
    signature=("geneid", "chr", "start", "end", "strand", "length"),
    names=("geneid",),
    symbols=("gene name",),
    metadata="chr|start|end|strand|length|gene (bio)?type",
    suffixes=(".bam", ".sam"),
)
SALMON = Layout("salmon", ("name", "effectivelength", "tpm", "numreads"), ("name",)).with_quantities("TPM", "NumReads")
KALLISTO = Layout("kallisto", ("target id", "est counts", "tpm"), ("target id",)).with_quantities("tpm", "est_counts")
RSEM = Layout("RSEM", ("gene id", "effective length", "expected count"), ("transcript id", "gene id"))
RSEM = RSEM.with_quantities("TPM", "expected_count", "FPKM")
GDC = Layout("GDC", ("gene id", "unstranded", "stranded first"), ("gene id",), symbols=("gene name",), pad_rows=True)
GDC = GDC.with_quantities("unstranded", "stranded_first", "stranded_second", "tpm_unstranded", "fpkm_unstranded")
MERGED_RSEM = Layout("RSEM", ("gene id", "transcript id s"), ("gene id",), metadata="transcript id s")
MERGED_SALMON = Layout("salmon", ("tx", "gene id"), ("tx",), metadata="gene id")
_STAR = Layout("STAR", (), ("gene",)).with_quantities("unstranded", "forward", "reverse")
_HTSEQ = Layout("htseq", (), ("gene",)).with_quantities("count")
_CODE_CLASS, _PROBE_NAME = "code ?class|class name", "(probe |gene ?)?name"
_CONTROLS = r"(positive|negative|spike.?in|ligation|binding|purification)\d*"
NANOSTRING = Layout(
    "NanoString",
    signature=(f"{_CODE_CLASS}|probe name", _CODE_CLASS, _PROBE_NAME),
    names=(_PROBE_NAME,),
    metadata=f"{_CODE_CLASS}|accession|annotation|ns probe id|positive flag|samples above threshold"
    "|(min|max|avg) count|cv|stddev of counts",
    feature_filters=(RowFilter("controls", _CODE_CLASS, _CONTROLS),),
)


def _find_star_header(head: list[list[str]]) -> int | None:
    return 0 if head[0][0] == "N_unmapped" and len(head[0]) == 4 else None


def _read_headerless(layout: Layout, table: Table, _: int, options: ReadOptions) -> RawData:
    """Read a `table` without a header, whose columns are the gene, optional attributes and the counts."""
    headers = list(layout.quantities)
    table.insert_header(["gene", *["attribute"] * (len(table.head[0]) - len(headers) - 1), *headers])
    return layout.read(table, 0, options)


def _find_htseq_header(head: list[list[str]]) -> int | None:
    """Return 0 if `head` is one column of counts. A long head needs no summary rows, since they come last."""
    has_id_columns = all(len(row) == 2 or (len(row) == 3 and not NUMBER.fullmatch(row[1])) for row in head)
    is_counts = has_id_columns and all(row[-1].isdecimal() for row in head)
    return 0 if is_counts and (len(head) > 100 or head[-1][0] in SUMMARY_ROWS) else None


def _read_nanostring(table: Table, start: int, options: ReadOptions) -> RawData:
    """Read a NanoString table. Empty headers are filled from the file name or sample ID row above the header."""
    first_row, above = table.head[start], {normalize_header(fields[0]): fields for fields in table.head[:start]}
    for fields in filter(None, map(above.get, ("file name", "sample id"))):
        first_row[:] = [name or fallback for name, fallback in zip_longest(first_row, fields, fillvalue="")]
    return NANOSTRING.read(table, start, options)


def _read_rcc(request: Request) -> list[RawData]:
    section = "".join(request.text).partition("<Code_Summary>")[2].partition("</Code_Summary>")[0]
    table = Table(list(split_rows(section.splitlines(), ",")))
    return [NANOSTRING.with_quantities("Count").read(table, 0, request.options)]


STAR = TableFormat("STAR", _find_star_header, partial(_read_headerless, _STAR))
HTSEQ = TableFormat("htseq", _find_htseq_header, partial(_read_headerless, _HTSEQ))
_LAYOUTS = (FEATURECOUNTS, SALMON, KALLISTO, RSEM, GDC, MERGED_RSEM, MERGED_SALMON)
FORMATS = [*map(Layout.to_format, _LAYOUTS), STAR, HTSEQ]
NANOSTRING_TABLE = TableFormat("NanoString", match_signature(*NANOSTRING.signature), _read_nanostring)
RCC = FileFormat("NanoString", lambda request: "".join(request.head[:1]).startswith("<Header>"), _read_rcc)
