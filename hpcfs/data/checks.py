"""Data quality checks, and the warnings and notes that they produce."""

import numpy as np

from hpcfs.data.dataset import Dataset
from hpcfs.data.labels import parse_numbers
from hpcfs.data.targets.base import Target
from hpcfs.data.targets.kinds import create_target
from hpcfs.errors import InputError, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.matrix.hashing import find_duplicate_rows, hash_rows
from hpcfs.matrix.storage import find_first_infinite
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup

DEPTH_RATIO = 1.25
MIN_DUPLICATE_COLUMNS = 20
INSPECTED_COLUMNS, INSPECTED_ELEMENTS = 2000, 1 << 21
"""Limits on the sample of values that shows whether a matrix holds counts."""
MIN_DISTINCT_FRACTION = 0.9
"""The minimum fraction of distinct rows at which a new row is unlikely to equal an existing one by chance."""
MIN_SUSPECT_NUMERIC_CLASSES = 5
"""The count of numeric labels that causes a warning, since classes are seldom so numerous. 3 or 4 cause a note."""
MAX_MISSING_COVARIATE_FRACTION = 0.2
"""The missing fraction above which mean imputation weakens a covariate enough to overstate a panel's gain."""


def check_finite(data: Dataset, workers: WorkerGroup = SERIAL_GROUP) -> None:
    if (infinite := find_first_infinite(data.X, workers)) is not None:
        row, column = infinite
        sample, feature = str(data.sample_names[row]), str(data.feature_names[column])
        raise InputError(f"sample {sample!r}, column {feature!r} is infinite")


def find_duplicate_samples(X: Block) -> list[list[int]]:
    """Return the groups of equal rows, unless `X` has so few columns or values that rows are equal by chance."""
    if X.shape[1] < MIN_DUPLICATE_COLUMNS:
        return []
    duplicates = find_duplicate_rows(X)
    return duplicates if X.shape[0] - sum(map(len, duplicates)) + len(duplicates) >= min(20, X.shape[0] / 3) else []


def count_shared_samples(X: Block, other: Block) -> int:
    """Count the rows of `other` that equal a row of X."""
    return sum(row >= X.shape[0] > rows[0] for rows in find_duplicate_rows(X, other) for row in rows)


def find_known_samples(X: Block, names: np.ndarray, known: Block, known_names: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `X` that are in `known`: by value, or if values often repeat, by name too."""
    hashes, known_hashes = (hash_rows(np.float32(blocks.to_dense(rows))) for rows in (X, known))
    if len(np.unique(known_hashes)) >= MIN_DISTINCT_FRACTION * len(known_hashes):
        return np.isin(hashes, known_hashes)
    by_name = dict(zip(known_names.tolist(), known_hashes.tolist()))
    named = np.isin(names, known_names)
    # Two files may use the same sample numbers, so all rows with a shared name must have equal values.
    return named & all(by_name[name] == digest for name, digest in zip(names[named].tolist(), hashes[named].tolist()))


def compute_cramers_v(y: np.ndarray, batches: np.ndarray) -> float:
    """Return Cramér's V of two code arrays: 0 if they are independent, 1 if one determines the other."""
    table = np.zeros((y.max() + 1, batches.max() + 1))
    np.add.at(table, (y, batches), 1)
    excess = (table**2 / table.sum(axis=0) / table.sum(axis=1)[:, None]).sum() - 1
    return float(np.sqrt(max(0, excess) / max(1, min(table.shape) - 1)))


def _compute_depth_by_class(data: Dataset, target: Target) -> dict[str, float] | None:
    """Return each class's median depth, if the values are counts and those depths differ."""
    column_count = min(INSPECTED_COLUMNS, 1 + INSPECTED_ELEMENTS // data.X.shape[0])
    values = np.nan_to_num(blocks.get_stored_values(blocks.sample_columns(data.X, column_count)))
    if data.X.shape[1] < 50 or values.max(initial=0) < 10 or (values < 0).any() or (values % 1).any():
        return None
    totals, names = blocks.compute_row_sums(data.X), target.class_names
    medians = np.array([np.median(totals[target.class_codes == code]) for code in range(len(names))])
    return dict(zip(names, medians)) if medians.max() > DEPTH_RATIO * medians.min() else None


def _count_numeric_classes(data: Dataset) -> int:
    """Return the number of classes, if they are numbers that the user did not declare as classes, and otherwise 0."""
    if data.provenance.is_outcome_explicit or data.y.dtype.kind != "U":
        return 0
    classes = np.unique(data.y)
    return len(classes) if np.isfinite(parse_numbers(classes)).all() else 0


def format_outcome_notes(data: Dataset) -> list[str]:
    if 2 < _count_numeric_classes(data) < MIN_SUSPECT_NUMERIC_CLASSES:
        return ["numbers taken as classes (for counts or scores, see --outcome continuous)"]
    return []


def format_covariates(data: Dataset) -> str:
    """List the covariates, each with its count of missing values."""
    counts = {name: np.count_nonzero(fields == "") for name, fields in data.covariates.items()}
    note = f"of {len(data.y):,} missing, imputed with the training mean"
    return ", ".join(f"{name!r} ({count:,} {note})" if count else repr(name) for name, count in counts.items())


def format_covariate_warnings(data: Dataset) -> list[str]:
    return [
        f"Covariate {name!r} is missing for {count:,} of the {len(fields):,} samples of {data.name}. They get the "
        "training mean, so the panel may get credit for what this covariate would have told."
        for name, fields in data.covariates.items()
        if (count := np.count_nonzero(fields == "")) > MAX_MISSING_COVARIATE_FRACTION * len(fields)
    ]


def collect_warnings(data: Dataset, fold_count: int, transform: str) -> list[str]:
    target = create_target(data.y)
    warnings = [*data.warnings, *target.collect_warnings(fold_count), *format_covariate_warnings(data)]
    if (class_count := _count_numeric_classes(data)) >= MIN_SUSPECT_NUMERIC_CLASSES:
        warnings.append(
            f"The outcome's {class_count} different numbers are taken as unordered classes, which can hide a signal. "
            "If they are counts or scores, add --outcome continuous; if they are classes, --outcome classes."
        )
    if duplicates := find_duplicate_samples(data.X):
        warnings.append(
            f"{sum(map(len, duplicates)) - len(duplicates)} samples are exact copies of others, such as "
            f"{format_names(data.sample_names[duplicates[0]], 3)}. Copies are held out together."
        )
    if data.groups is not None and len(set(data.groups)) == len(data.groups):
        warnings.append("Every sample is in a group of its own, so grouping changes nothing.")
    if transform in ("none", "log2") and (medians := _compute_depth_by_class(data, target)):
        depths = ", ".join(f"{name} {depth:,.0f}" for name, depth in list(medians.items())[:8])
        warnings.append(
            f"These look like raw counts, and their median depth differs by outcome ({depths}), so depth alone "
            "may predict it. For sequencing counts, add --transform log-cpm."
        )
    return warnings


def format_description(data: Dataset, constant_count: int, missing_count: int) -> str:
    """Return a summary, of one or two lines, of how `data` was read."""
    shape = f"{data.X.shape[0]:,} samples x {data.X.shape[1]:,} features{blocks.format_storage(data.X)}"
    notes = [*data.notes, *format_outcome_notes(data)]
    notes += [f"{len(set(data.groups)):,} groups"] if data.groups is not None else []
    notes += [f"covariates {format_covariates(data)}"] if data.covariates else []
    notes += [f"{missing_count:,} missing values, imputed from training rows"] if missing_count else []
    notes += [f"{constant_count:,} constant features set aside"] if constant_count else []
    first = f"{data.name}: {shape}; {create_target(data.y).format_summary()}"
    return first + (f"\n  {'; '.join(notes)}" if notes else "")
