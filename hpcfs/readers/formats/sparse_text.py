"""Sparse text formats: svmlight, and the files of the NIPS 2003 challenge."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy import sparse

from hpcfs.errors import InputError
from hpcfs.matrix.limits import check_shape
from hpcfs.readers.formats.request import FileFormat, Request
from hpcfs.readers.parsing import files
from hpcfs.readers.parsing.grid import to_labels
from hpcfs.readers.raw import RawData, check_numeric

SVMLIGHT_LINE = re.compile(r"\s*[-+\d.eE]+\s+(qid:\d+\s+)?\d+:[-+.\d]+([eE][-+]?\d+)?(\s|$)")
MAX_UNPRUNED_COLUMNS = 100_000
"""Up to this many columns, empty ones cost too little to be worth removing."""


def strip_comments(head: list[str]) -> list[str]:
    return [line for line in head if line.strip() and not line.lstrip().startswith(("#", "%"))] or [""]


def drop_empty_columns(raw: RawData, prefix: str = "feature_") -> RawData:
    """Drop the empty columns of a sparse `raw.X` with more columns than entries. Default names are `prefix` + index."""
    if not sparse.issparse(raw.X) or raw.X.shape[1] <= max(MAX_UNPRUNED_COLUMNS, raw.X.nnz):
        return raw
    coo = raw.X.tocoo()
    nonempty, indices = np.unique(coo.col, return_inverse=True)
    raw.notes.append(f"{coo.shape[1] - len(nonempty):,} columns without any value left out")
    raw.X = sparse.coo_array((coo.data, (coo.row, indices)), (coo.shape[0], len(nonempty))).tocsc()
    raw.names = [raw.names[index] if raw.names else f"{prefix}{index}" for index in nonempty.tolist()]
    raw.omits_zeros = True
    return raw


def _parse_svmlight(text: str) -> tuple[sparse.csr_array, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    check_shape(X.shape, 0)
    return sparse.csr_array(X), y


def _read_svmlight(request: Request) -> list[RawData]:
    """Read an svmlight file. Features are named by their index in it, so 0-based and 1-based files agree."""
    files.check_text_size(request.path, ":")
    X, y = _parse_svmlight("".join(request.text))
    raw = RawData(X, None, None, {"label": to_labels(y.tolist())}, "label", omits_zeros=True)
    if drop_empty_columns(raw, prefix="").names is None:
        first = int(0 not in X.indices)
        raw.X, raw.names = X[:, first:], list(map(str, range(first, X.shape[1])))
    return [raw]


def _read_nips_parameters(path: Path) -> tuple[str | None, int | None]:
    """Return the data type and the feature count from the .param file of a NIPS 2003 dataset."""
    file = path.with_name(re.sub(r"(_[a-z]+)?\.data.*", ".param", path.name, flags=re.I))
    text = file.read_text("latin-1") if file.is_file() else ""
    kind, n_columns = re.search(r"Data type: *(\S+)", text), re.search(r"Number of features: *(\d+)", text)
    return kind[1] if kind else None, int(n_columns[1]) if n_columns else None


def _has_index_lists(head: list[str]) -> bool:
    """Return True if the lines of `head` are variable-length lists of increasing column numbers."""
    rows = [re.sub(r":\S+", "", line).split() for line in head[:20] if line.strip()]
    if len(set(map(len, rows))) < 2 or not all(field.isdecimal() for row in rows for field in row):
        return False
    return all((np.diff(np.array(row, float), prepend=0) > 0).all() for row in rows)


def _read_nips_sparse(lines: Iterable[str], n_columns: int | None, samples: int | None) -> list[RawData]:
    """Parse sparse NIPS `lines`. An empty line is an all-zero sample, unless the label count `samples` excludes it."""
    rows = list(lines)
    if samples is not None and len(rows) != samples:
        rows = rows[:samples] if not "".join(rows[samples:]).strip() else [row for row in rows if row.strip()]
    if any(":" in row for row in rows):
        X = _parse_svmlight("".join(f"0 {row}" for row in rows))[0]
        values, indices, indptr = X.data, X.indices, X.indptr
    else:
        row_indices = [np.array(row.split(), np.int64) for row in rows]
        indices, indptr = np.concatenate(row_indices), np.cumsum([0, *map(len, row_indices)])
        values = np.ones(len(indices), np.float32)
    n_columns = n_columns or int(indices.max())
    check_shape((len(rows), n_columns), 0)
    if indices.min() < 1 or indices.max() > n_columns:
        raise InputError(f"it lists columns {indices.min()} to {indices.max()}, outside the range 1 to {n_columns:,}")
    X = sparse.csr_array((values, indices - 1, indptr), (len(rows), n_columns))
    return [drop_empty_columns(RawData(X, omits_zeros=True))]


def _is_nips(request: Request) -> object:
    if files.get_suffix(path := request.path) != ".data":
        return False
    return _read_nips_parameters(path)[0] or files.find_sibling(path, ".labels") or _has_index_lists(request.head)


def _read_nips(request: Request) -> list[RawData]:
    kind, n_columns = _read_nips_parameters(request.path)
    if kind.startswith("sparse") if kind else _has_index_lists(request.head):
        files.check_text_size(request.path, " ")
        return _read_nips_sparse(request.text, n_columns, request.sample_count)
    grid = request.open_table().parse_grid()
    numbers = [str(number + 1) for number in range(max(grid.values.shape))]
    check_numeric(grid.strings, numbers, numbers)
    return [RawData(grid.values)]


def _is_svmlight(request: Request) -> bool:
    return any(map(SVMLIGHT_LINE.match, strip_comments(request.head)[:20]))


SPARSE_FORMATS = [FileFormat("svmlight", _is_svmlight, _read_svmlight), FileFormat("NIPS", _is_nips, _read_nips)]
