"""Read a directory with one file per sample, as written by salmon, RSEM, STAR, htseq-count, the GDC or nCounter."""

import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hpcfs.errors import InputError
from hpcfs.matrix.limits import check_shape
from hpcfs.readers.formats.unsupported import check_sample_files
from hpcfs.readers.labels import deduplicate_names
from hpcfs.readers.parsing import files
from hpcfs.readers.raw import RawData, check_numeric

SAMPLE_FILE_SUFFIXES = (
    r"[._]?quant\.genes\.sf",
    r"[._]?quant\.sf",
    r"[._]?abundance\.tsv",
    r"\.genes\.results",
    r"\.isoforms\.results",
    r"[._]?ReadsPerGene\.out\.tab",
    r"\.rna_seq\.augmented_star_gene_counts\.tsv",
    r"\.rcc",
    r"([._](htseq|counts?|featurecounts|metaphlan|profile))*\.(txt|tsv|tab|counts?|htseq)",
)
"""File name suffixes, in order of precedence. Only the files with the first matching suffix are read."""
MAX_DEPTH = 3


def _find_sample_files(directory: Path, paths: list[Path]) -> dict[Path, str]:
    """Map each sample file in `paths` to its sample name: its stem if unique, otherwise its relative directory."""
    for suffix in SAMPLE_FILE_SUFFIXES:
        names = {path: re.subn(f"{suffix}$", "", files.strip_compression(path).name, flags=re.I) for path in paths}
        if matches := {path: name for path, (name, count) in names.items() if count}:
            are_unique = all(matches.values()) and len(set(matches.values())) == len(matches)
            return matches if are_unique else {path: os.path.relpath(path.parent, directory) for path in matches}
    return {}


def read_directory(directory: Path, read_file: Callable[[Path], RawData | None]) -> RawData:
    """Merge the sample files in `directory`. `read_file` returns None for other files, such as a sample sheet."""
    columns: dict[str, int] = {}
    rows: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    joined, skipped, first_indices = RawData(None), [], np.zeros(0, int)
    entries = (path for depth in range(MAX_DEPTH) for path in directory.glob("*/" * depth + "[!.]*"))
    paths = sorted(filter(Path.is_file, entries))
    for path, name in _find_sample_files(directory, paths).items():
        if (raw := read_file(path)) is None:
            skipped.append(path.name)
            continue
        if raw.strings is not None:
            check_numeric(raw.strings, [name], raw.names or [])
        indices = first_indices
        if raw.names != joined.names:
            if rows and not raw.omits_zeros and set(raw.names or []) != set(joined.names or []):
                raise InputError(f"{name!r} and {next(iter(rows))!r} were counted on different features")
            keys = deduplicate_names(raw.names or [])
            indices = np.array([columns.setdefault(key, len(columns)) for key in keys], int)
        if not rows:
            joined, first_indices = raw, indices
        rows[name] = indices, raw.X[0].copy()
        check_shape((len(rows), len(columns)), 16)
    if not rows:
        check_sample_files(paths)
        problem = "this directory holds neither a 10x matrix nor a file for each sample in a known format"
        raise InputError(f"{problem}; name one data file, or merge the samples' files into one table")
    joined.X, joined.strings = np.zeros((len(rows), len(columns))), None
    for row, (indices, values) in zip(joined.X, rows.values()):
        row[indices] = values
    joined.names, joined.sample_names, joined.is_transposed = list(columns), list(rows), False
    joined.add_exclusion_note("no sample's file", skipped)
    return joined
