"""The `hpcfs inspect` command: prints how a data file is parsed."""

import numpy as np

from hpcfs.data import checks
from hpcfs.data.targets.kinds import create_target
from hpcfs.errors import format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.hashing import find_duplicate_columns, find_duplicate_rows
from hpcfs.matrix.storage import wrap_array
from hpcfs.options import OptionValues, parse_options
from hpcfs.preprocessing.covariates import Covariate
from hpcfs.readers.loading import load_dataset_for_inspection
from hpcfs.readers.options import ReadOptions


def _format_count(names: np.ndarray) -> str:
    return f"{len(names):,}" + (f" ({format_names(names, 4)})" if len(names) else "")


def inspect_dataset(options: OptionValues) -> None:
    data, hint = load_dataset_for_inspection(options.pop("source"), parse_options(ReadOptions, options))
    for name, fields in data.covariates.items():
        Covariate.from_fields(name, fields)  # raises the same validation errors as a job
    low, high, missing_counts = wrap_array(data.X).compute_column_statistics()
    varies = low < high
    columns = sorted(index for group in find_duplicate_columns(data.X) if varies[group[0]] for index in group[1:])
    rows = sorted(row for group in find_duplicate_rows(data.X) for row in group[1:])
    target = None if hint else create_target(data.y)
    conventions = target.get_conventions() if target else {}
    lines = {
        "Format": data.provenance.format,
        "Samples": _format_count(data.sample_names),
        "Features": _format_count(data.feature_names),
        "Outcome": target.format_summary() if target else hint,
        **{name.replace("_", " ").capitalize(): value for name, value in conventions.items()},
        "Values": f"{np.fmin.reduce(low):g} to {np.fmax.reduce(high):g}{blocks.format_storage(data.X)}",
        "Missing values": f"{missing_counts.sum():,}" + (" in the features" if data.covariates else ""),
        "Constant columns": _format_count(data.feature_names[~varies]),
        "Duplicate columns": _format_count(data.feature_names[columns]),
        "Duplicate samples": _format_count(data.sample_names[rows]),
        "Groups": data.groups is not None and _format_count(np.unique(data.groups)),
        "Batches": data.batches is not None and _format_count(np.unique(data.batches)),
        "Covariates": checks.format_covariates(data),
        "Reading": "; ".join([*data.notes, *checks.format_outcome_notes(data)]),
    }
    print(f"{data.name}: {data.X.shape[0]:,} samples x {data.X.shape[1]:,} features")
    print(*(f"{title + ':':19}{text}" for title, text in lines.items() if text), sep="\n")
    for warning in checks.collect_warnings(data, 5, "none") if target else []:
        print(f"Warning: {warning}")
