"""PLINK's genotypes, as counts of an allele: .raw text, and .bed with its .fam and .bim."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from hpcfs.data.dataset import GENOTYPE_FORMAT
from hpcfs.data.labels import parse_numbers
from hpcfs.errors import InputError
from hpcfs.matrix.file_array import FileArray
from hpcfs.matrix.limits import check_shape
from hpcfs.readers.formats.layout import read_sample_rows
from hpcfs.readers.formats.request import FileFormat, Request, TableFormat, match_suffix
from hpcfs.readers.formats.sources import BED_HEADER_BYTES, GenotypeSource, SourceFile
from hpcfs.readers.inference.patterns import match_signature, normalize_header
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing.grid import to_labels
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import Table

FAMILY_COLUMNS = ("FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE")
VARIANT_MAJOR_HEADER, SAMPLE_MAJOR_HEADER = b"\x6c\x1b\x01", b"\x6c\x1b\x00"


@dataclass
class BedData(RawData):
    other_alleles: list[str] = field(default_factory=list)
    """Each variant's allele that is not counted."""


def decode_phenotypes(fields: list[str], may_be_case_control: bool = True) -> list[str]:
    """Return `fields` with missing codes cleared: always -9, and 0 if controls are 1 and cases are 2."""
    values = parse_numbers(np.array(fields, str))
    is_coded = np.isin(values, (-9, 0, 1, 2)) | (np.array(fields, str) == "")
    missing_codes = (-9, 0) if may_be_case_control and is_coded.all() and 2 in values else (-9,)
    return np.where(np.isin(values, missing_codes), "", fields).tolist()


def _add_family_data(raw: RawData) -> RawData:
    metadata = raw.annotations = {name.lstrip("#").upper(): fields for name, fields in raw.annotations.items()}
    ids, families = metadata["IID"], metadata.get("FID", [])
    raw.sample_names = ids if len(set(ids)) == len(ids) else list(map("_".join, zip(families, ids)))
    metadata["SEX"] = [field if field in ("1", "2") else "" for field in metadata["SEX"]]
    metadata["PHENOTYPE"] = decode_phenotypes(metadata["PHENOTYPE"])
    raw.choices = ["PHENOTYPE"] if any(metadata["PHENOTYPE"]) else []
    raw.label = "PHENOTYPE" if raw.choices else None
    if 1 < len(sizes := Counter(families)) < len(families):
        raw.notes.append(f"its people are of {len(sizes):,} families; --group FID keeps relatives together")
    return raw


def _read_raw(table: Table, start: int, _: ReadOptions) -> RawData:
    grid = table.parse_grid(start, names="fid|iid")
    first = [*map(normalize_header, grid.first_row[:8])].index("phenotype") + 1
    raw = read_sample_rows(grid, None, range(first, len(grid.first_row)))
    if unnamed_count := sum(name.startswith("._") for name in grid.first_row):
        raw.notes.append(f"{unnamed_count:,} variants have no ID to match new samples by; see plink2 --set-all-var-ids")
    return _add_family_data(raw)


def _read_variants(request: Request) -> tuple[list[str], list[str]]:
    """Return the feature names and the uncounted alleles of a .bim file, whose centimorgan column is optional."""
    names, other_alleles = [], []
    for line_number, line in enumerate(request.text, 1):
        if not (fields := line.split()):
            continue
        if len(fields) not in (5, 6):
            raise InputError(f"line {line_number} of {request.path.name} has {len(fields)} fields, not 6")
        chromosome, identifier, *_, position, counted_allele, other_allele = fields
        names.append(f"{f'{chromosome}:{position}' if identifier == '.' else identifier}_{counted_allele}")
        other_alleles.append(other_allele)
    return names, other_alleles


def _open_genotypes(file: SourceFile, shape: tuple[int, int]) -> GenotypeSource:
    """Return the source of a .bed file. Raise InputError unless its header and size fit `shape`."""
    with file.guard_read() as path, path.open("rb") as stream:
        header = stream.read(BED_HEADER_BYTES)
    if header not in (VARIANT_MAJOR_HEADER, SAMPLE_MAJOR_HEADER):
        raise InputError("it does not begin as a PLINK .bed file does")
    packed_count, line_count = shape if header == VARIANT_MAJOR_HEADER else shape[::-1]
    if (expected := BED_HEADER_BYTES + line_count * -(-packed_count // 4)) != file.stamp[0]:
        sizes = f"{shape[0]:,} samples and {shape[1]:,} variants take {expected:,} bytes, and it has {file.stamp[0]:,}"
        raise InputError(f"it is truncated, or its .fam and .bim belong to another file: their {sizes}")
    return GenotypeSource(file, shape, header == VARIANT_MAJOR_HEADER)


def flip_variants(X: FileArray, mask: np.ndarray) -> FileArray:
    """Return a view of the genotypes X that counts the other allele in the columns where `mask` is True."""
    assert isinstance(X.source, GenotypeSource)
    is_flipped = np.zeros(X.source.shape[1], bool)
    is_flipped[mask if X.columns is None else X.columns[mask]] = True
    return replace(X, source=replace(X.source, is_flipped=is_flipped))


def _read_bed(request: Request) -> list[RawData]:
    for suffix in (".fam", ".bim"):
        if request.path.exists() and not request.path.with_suffix(suffix).is_file():
            raise InputError(f"it needs {request.path.with_suffix(suffix).name} beside it, and all three unpacked")
    file = SourceFile.from_path(request.path)
    names, other_alleles = _read_variants(request.create_sibling(request.path.with_suffix(".bim")))
    fam_file = request.create_sibling(request.path.with_suffix(".fam"))
    individuals = [line.split() for line in fam_file.text if line.strip()]
    check_shape(shape := (len(individuals), len(names)), 0)
    annotations = dict(zip(FAMILY_COLUMNS, map(to_labels, zip(*individuals))))
    raw = BedData(FileArray(_open_genotypes(file, shape)), names, None, annotations, other_alleles=other_alleles)
    return [_add_family_data(raw)]


RAW = TableFormat(GENOTYPE_FORMAT, match_signature("iid", "sex", "phenotype", "pat", "mat"), _read_raw)
BED = FileFormat(GENOTYPE_FORMAT, match_suffix(".bed"), _read_bed)
