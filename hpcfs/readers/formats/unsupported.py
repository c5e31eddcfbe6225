"""Detect unsupported formats, and reject each with instructions for converting it."""

import codecs
import re
from collections.abc import Callable, Collection
from pathlib import Path

from hpcfs.errors import InputError
from hpcfs.readers.inference.patterns import MAX_HEADER_ROWS, match_signature, normalize_header
from hpcfs.readers.parsing import files

Head = list[list[str]]

_PLINK_HINT = "convert it with `plink2 {} --make-bed --out NAME`, and give NAME.bed"
_BINARY_FORMATS = {
    rb"ARROW1|FEA1": "Feather (Arrow IPC) files are not read; save the table as Parquet or CSV",
    rb"\x6c\x1b[\x02-\x21]": "PLINK 2's .pgen is not read; " + _PLINK_HINT.format("--pfile PREFIX"),
    rb"BCF\x02": "BCF is not read; " + _PLINK_HINT.format("--bcf FILE"),
    rb"(?s).{16}bgen": "BGEN is not read; " + _PLINK_HINT.format("--bgen FILE ref-first"),
}
_SAMPLE_FILES = {
    r"abundance\.h5": "kallisto's abundance.h5 is not read; give the directory of all samples, each with its "
    "abundance.tsv, which `kallisto h5dump` writes",
    r".*\.bracken": "Bracken's files for single samples are not read; merge them with Bracken's "
    "combine_bracken_outputs.py, and give that table with --variable num",
}
_CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x19]")
PREFIX_BYTE_COUNT = 4096


def _match_prefix(prefix: str) -> Callable[[Head], int | None]:
    return lambda head: 0 if " ".join(head[0]).startswith(prefix) else None


def _find_olink_wide_header(head: Head) -> int | None:
    """Return 0 if `head` is Olink's wide export, in which Assay and OlinkID are rows."""
    row_names = {normalize_header(fields[0]).replace(" ", "") for fields in head[:MAX_HEADER_ROWS]}
    return 0 if {"assay", "olinkid"} <= row_names else None


_TABLE_FORMATS = {
    _match_prefix("##fileformat=VCF"): "VCF is not read; " + _PLINK_HINT.format("--vcf FILE"),
    match_signature("chr", "snp", "c m", "pos", "counted", "alt"): "PLINK's transposed .traw is not read; give the "
    ".bed file, or export a .raw file with `plink2 --export A`",
    _match_prefix("#METABOLOMICS WORKBENCH"): "mwTab is not read; save the lines between MS_METABOLITE_DATA_START and "
    "MS_METABOLITE_DATA_END (for NMR, NMR_BINNED_DATA) as a table, and give that with --label Factors",
    _find_olink_wide_header: "Olink's wide export is not read; export the NPX data in long form, or keep only the "
    "Assay row as the header and the rows of the samples",
    match_signature("row id", "row m z|row retention time"): "MZmine's feature list is not read; export it for "
    "MetaboAnalyst, or keep only the 'row ID' column, renamed 'feature', and the peak area columns, named as in the "
    "sample sheet",
    match_signature("alignment id", "average rt min|average mz"): "MS-DIAL's alignment table is not read; keep only "
    "the 'Alignment ID' column, renamed 'feature', and the columns of the samples, without Average and Stdev; delete "
    "the rows above the header, and give the classes with --labels",
    match_signature("label", "group", "num(otus|asvs)"): "mothur's .shared file is not read, as it may hold a table "
    "for each label; keep the rows of one label and delete the label and numOtus columns, or convert it with mothur's "
    "make.biom",
}


def check_table_format(head: Head) -> None:
    for find_header, message in _TABLE_FORMATS.items():
        if find_header(head) is not None:
            raise InputError(message)


def check_not_binary(path: Path, encoding: str) -> None:
    """Raise InputError if `path` is binary and cannot be text in `encoding`, since no --encoding would help."""
    if not path.is_file():  # a pipe can be read only once
        return
    with files.open_file(path) as file:
        prefix = file.read(PREFIX_BYTE_COUNT)
    for magic, message in _BINARY_FORMATS.items():
        if re.match(magic, prefix):
            raise InputError(message)
    is_wide_text = prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in "a".encode(encoding)
    if b"\0" in prefix and _CONTROL_BYTES.search(prefix) and not is_wide_text:
        raise InputError("it is a binary file in no supported format; save the table as CSV or Parquet")


def check_sample_files(paths: Collection[Path]) -> None:
    """Raise InputError if any of `paths` is a known per-sample file that has no reader."""
    for pattern, message in _SAMPLE_FILES.items():
        if any(re.fullmatch(pattern, files.strip_compression(path).name) for path in paths):
            raise InputError(message)
