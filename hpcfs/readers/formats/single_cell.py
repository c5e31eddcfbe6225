"""10x Genomics matrices (.h5, a directory, or .mtx with companion files), and AnnData."""

import io
import re
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.matrix.limits import check_memory, check_shape
from hpcfs.readers.formats import hdf5
from hpcfs.readers.formats.request import FileFormat, Request, match_suffix
from hpcfs.readers.formats.sparse_text import drop_empty_columns
from hpcfs.readers.parsing import files
from hpcfs.readers.parsing.grid import to_labels
from hpcfs.readers.raw import RawData

GENES = "Gene Expression"
BYTES_PER_ENTRY = 28
"""The peak memory of one entry: its COO triple and its copy in the final matrix."""


def _select_feature_type(raw: RawData, types: list[str], requested: str | None) -> RawData:
    """Restrict `raw` to the `requested` feature type (by default genes), since types have different scales."""
    present = list(dict.fromkeys(types))
    selected_type = requested or (GENES if GENES in present else "all")
    if selected_type not in (*present, "all"):
        raise build_unknown_error("--variable", selected_type, [*present, "all"])
    if selected_type != "all" and len(present) > 1:
        indices = np.flatnonzero(np.array(types) == selected_type)
        raw.X, raw.names = sparse.csc_array(raw.X)[:, indices], np.array(raw.names)[indices].tolist()
        present.remove(selected_type)
        raw.add_exclusion_note("other types of feature (see --variable)", present)
    return raw


def _find_matrix_groups(content: Any) -> list[str]:
    """Return the HDF5 groups that hold a matrix: `matrix` from Cell Ranger 3 on, and one per genome before."""
    parts = {"barcodes", "data", "indices", "indptr", "shape"}
    return [name for name in content if hasattr(content.get(name), "keys") and parts <= content[name].keys()]


def _is_tenx_h5(request: Request) -> bool:
    if request.suffix not in (".h5", ".hdf5"):
        return False
    with hdf5.open_file(request.binary) as content:
        return bool(_find_matrix_groups(content))


def _read_h5(request: Request) -> list[RawData]:
    with hdf5.open_file(request.binary) as content:
        groups, requested = _find_matrix_groups(content), request.options.variable
        if len(groups) != 1 and requested not in groups:
            raise InputError(f"it holds the genomes {format_names(groups)}; choose one with --variable")
        group = content[requested if requested in groups else groups[0]]
        features, cells = map(int, hdf5.read_values(group["shape"]))
        names = hdf5.read_strings(group["features/name" if "features" in group else "gene_names"])
        X = hdf5.read_csr(group, (cells, features))
        raw = RawData(X, names, hdf5.read_strings(group["barcodes"]), is_transposed=True)
        types = hdf5.read_strings(group["features/feature_type"]) if "features/feature_type" in group else []
    return [_select_feature_type(raw, types, None if requested in groups else requested)]


def find_matrix_file(directory: Path) -> Path | None:
    entries = directory.iterdir() if directory.is_dir() else ()
    matches = sorted(path for path in entries if files.get_suffix(path) == ".mtx")
    if len(matches) > 1:
        raise InputError(f"it holds several matrices ({format_names(path.name for path in matches)}); name one")
    return matches[0] if matches else None


def _read_sibling_rows(request: Request, path: Path, *kinds: str) -> list[list[str]]:
    """Return the rows of the companion file of `path` named for one of `kinds`, with or without GEO's prefix."""
    stem = files.strip_compression(path).stem
    prefixes = (re.sub("matrix$", "", stem), f"{stem}_", f"{stem}.", "")
    names = (f"{prefix}{kind}.{suffix}" for prefix in prefixes for kind in kinds for suffix in ("tsv", "txt"))
    sibling = files.find_first_file(*map(path.with_name, names))
    lines = request.create_sibling(sibling).text if sibling else ()
    return [line.rstrip("\n").split("\t") for line in lines if line.strip()]


def _read_mtx(request: Request) -> list[RawData]:
    from scipy.io import mminfo, mmread

    path = find_matrix_file(request.path) or request.path
    head = "".join(request.create_sibling(path).head).encode()
    # Only `read` is exposed: SciPy's reader seeks back at the end, and aborts the process if that fails.
    *shape, entries, layout, _, _ = mminfo(SimpleNamespace(read=io.BytesIO(head).read))
    check_shape(shape, 0 if layout == "coordinate" else 8)
    check_memory(entries * BYTES_PER_ENTRY, f"a matrix of {entries:,} entries")
    with files.open_file(path) as file:
        X = mmread(SimpleNamespace(read=file.read), spmatrix=False)
    cells = _read_sibling_rows(request, path, "barcodes")
    features = _read_sibling_rows(request, path, "features", "genes")
    if not (cells or features):
        return [drop_empty_columns(RawData(X.T, is_transposed=True)), drop_empty_columns(RawData(X))]
    counts = len(features), len(cells)
    compatible = [view for view in (X, X.T) if all(count in (0, size) for count, size in zip(counts, view.shape))]
    if not compatible:
        raise InputError(f"its shape is {X.shape}, but beside it are {counts[0]:,} features and {counts[1]:,} barcodes")
    names = [normalize_field(row[min(1, len(row) - 1)]) for row in features] or None
    barcodes = [normalize_field(row[0]) for row in cells] or None
    raw = RawData(compatible[0].T, names, barcodes, is_transposed=compatible[0] is X)
    return [_select_feature_type(raw, [row[2] for row in features if len(row) > 2], request.options.variable)]


def _read_h5ad(request: Request) -> list[RawData]:
    import anndata

    layer = request.options.variable or "X"
    # Old layouts and duplicate names cause harmless warnings.
    with hdf5.open_file(request.binary) as content, warnings.catch_warnings(action="ignore"):
        paths = {name: f"layers/{name}" for name in content.get("layers", [])} | {"X": "X"}
        paths |= {"raw": "raw.X" if "raw.X" in content else "raw/X"}
        if layer not in paths or paths[layer] not in content:
            raise build_unknown_error("--variable", layer, [name for name, path in paths.items() if path in content])
        if "encoding-type" in content["obs"].attrs:
            parts = [content[path] for path in (paths[layer], "obs", "raw/var" if layer == "raw" else "var")]
            for part in parts:
                hdf5.check_limits(part)
            X, obs, var = map(anndata.io.read_elem, parts)
        else:  # the layout before anndata 0.7 can only be read whole
            hdf5.check_limits(content)
            data = anndata.read_h5ad(request.binary)
            part = data.raw if layer == "raw" else data
            X, obs, var = part.X if layer in ("X", "raw") else data.layers[layer], data.obs, part.var
    if sparse.issparse(X):
        X.check_format()
    annotations = {str(name): to_labels(obs[name].tolist()) for name in obs}
    return [RawData(X, [*map(normalize_field, var.index)], [*map(normalize_field, obs.index)], annotations)]


_TENX_MTX = FileFormat("10x", lambda request: request.suffix == ".mtx" or find_matrix_file(request.path), _read_mtx)
_ANNDATA = FileFormat("AnnData", match_suffix(".h5ad"), _read_h5ad)
FORMATS = [FileFormat("10x", _is_tenx_h5, _read_h5), _TENX_MTX, _ANNDATA]
