"""GenePattern's and GSEA's GCT matrices, and their CLS files of classes."""

import re

from hpcfs.errors import InputError
from hpcfs.matrix.limits import check_shape
from hpcfs.readers.formats.request import FileFormat, Request
from hpcfs.readers.parsing.grid import to_labels
from hpcfs.readers.raw import RawData

_NULL = "-666"
"""A missing metadata value in version 1.3."""


def _detect_format(request: Request) -> object:
    return request.suffix == ".gct" or re.match(r"#1\.[23]\s*$", "".join(request.head[:1]))


def _read_file(request: Request) -> list[RawData]:
    """Read a GCT file. Version 1.3 also declares the numbers of metadata columns and rows."""
    lines = (line for line in request.text if line.strip(" \t,;\n"))
    next(lines, "")
    declared = [int(number) for number in re.findall(r"\d+", next(lines, ""))]
    if len(declared) not in (2, 4):
        raise InputError("the second line of a GCT file must give its numbers of genes and samples")
    genes, samples, metadata_columns, metadata_rows = declared if len(declared) == 4 else (*declared, 1, 0)
    check_shape((genes, samples))
    grid = request.open_table().parse_grid(0)
    inner = slice(1 + metadata_rows, None), slice(1 + metadata_columns, None)
    X, names, sample_names = grid.values[inner].T, grid.first_column[inner[0]], grid.first_row[inner[1]]
    if X.shape != (samples, genes):
        raise InputError(f"it declares {genes:,} genes x {samples:,} samples, but has {X.shape[1]:,} x {len(X):,}")
    rows = {grid.first_column[row]: grid.transpose().get_column(row)[inner[1]] for row in range(1, 1 + metadata_rows)}
    annotations = {name: to_labels("" if text == _NULL else text for text in row) for name, row in rows.items()}
    return [RawData(X, names, sample_names, annotations, strings=grid.strings[inner].T, is_transposed=True)]


def parse_cls_labels(lines: list[str], codes: str | None) -> list[str]:
    """Parse CLS `lines`. `codes` maps numbers to class names by index (GenePattern) or by first occurrence (GSEA)."""
    counts, names = lines[0].split(), lines[1].lstrip("# ").split() if lines[1].startswith("#") else []
    fields = " ".join(lines[1 + bool(names) :]).split()
    if not counts[0].isdecimal() or len(fields) != int(counts[0]):
        raise InputError(f"its first line gives {counts[0]} samples, but it has {len(fields)} labels")
    if not names or set(fields) <= set(names):
        return fields
    by_order = by_index = list(dict.fromkeys(fields))
    if all(map(str.isdecimal, by_order)):
        from_zero = max(map(int, by_order)) < len(names)
        by_index = [str(index) for index in range(len(names))] if from_zero else sorted(by_order, key=int)
    if len(by_index) != len(names):
        raise InputError(f"it names {len(names)} classes, but has {len(by_index)}")
    if codes is None and len(by_order) == len(names) and by_order != by_index:
        first = by_order[0]
        raise InputError(
            f"its label {first} is {names[by_index.index(first)]!r} to GenePattern (--cls-codes index) and "
            f"{names[0]!r} to GSEA (--cls-codes order); say which is meant"
        )
    return [names[(by_order if codes == "order" else by_index).index(field)] for field in fields]


FORMAT = FileFormat("GCT", _detect_format, _read_file)
