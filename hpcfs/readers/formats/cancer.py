"""cBioPortal's and TCGA's matrices, and TCGA's barcodes."""

import re
from dataclasses import replace

from hpcfs.readers.formats.layout import Layout
from hpcfs.readers.inference.lines import NUMBER
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import Table

BARCODE = re.compile(r"TCGA[-._]\w\w[-._][A-Z0-9]{4}([-._].+)?", re.I)
PATIENT_ID_LENGTH = len("TCGA-AA-0000")
FIRST_NORMAL_TYPE = "10"
"""Sample type codes (the two digits after the patient ID) below this are tumors."""

_FIREHOSE = Layout("TCGA", ("hybridization ref|sample ref",), ("hybridization ref|sample ref",))


def _read_firehose(table: Table, start: int, options: ReadOptions) -> RawData:
    """Read a Firehose table, whose second line names the quantity in each column."""
    header, units = table.head[start], [*table.head, []][start + 1]
    if len(units) != len(header) or any(NUMBER.fullmatch(unit) or unit == "NA" for unit in units[1:]):
        return _FIREHOSE.read(table, start, options)
    table.drop_head_rows([start + 1])
    header[1:] = [f"{name}: {unit}" for name, unit in zip(header[1:], units[1:])]
    quantities = {unit: f"(.+): {re.escape(unit)}" for unit in units[1:]}
    return replace(_FIREHOSE, quantities=quantities).read(table, start, options)


CBIOPORTAL = Layout(
    "cBioPortal",
    signature=("hugo symbol|entrez gene id|composite element ref|entity stable id",),
    names=("entity stable id", "composite element ref", "hugo symbol", "entrez gene id"),
    metadata="cytoband|locus id|name|description|url|transcript id|gene symbol|chromosome|genomic coordinate",
)
GISTIC = Layout("TCGA", ("gene symbol", "locus id|gene id", "cytoband"), ("gene symbol",), metadata="locus id|gene id")
FORMATS = [_FIREHOSE.to_format()._replace(read=_read_firehose), CBIOPORTAL.to_format(), GISTIC.to_format()]


def are_barcodes(names: list[str] | None) -> bool:
    return bool(names) and all(map(BARCODE.fullmatch, names or []))


def get_patient_ids(barcodes: list[str]) -> list[str]:
    return [re.sub("[._]", "-", name[:PATIENT_ID_LENGTH].upper()) for name in barcodes]


def has_tumor_and_normal(names: list[str] | None) -> bool:
    return names is not None and are_barcodes(names) and 0 < len(find_normal_samples(names)) < len(names)


def find_normal_samples(barcodes: list[str]) -> list[str]:
    return [name for name in barcodes if name[PATIENT_ID_LENGTH + 1 : PATIENT_ID_LENGTH + 3] >= FIRST_NORMAL_TYPE]
