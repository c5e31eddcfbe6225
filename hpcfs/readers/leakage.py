"""Detect target leakage: columns that encode the outcome or the row order.

A true marker may also correlate with the outcome. So the values alone cause a warning, and a column is rejected only
if its name also refers to the outcome.
"""

import re
from collections.abc import Collection
from functools import partial

import numpy as np
from scipy import sparse

from hpcfs.data.dataset import Dataset
from hpcfs.data.targets.kinds import create_target
from hpcfs.errors import InputError, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.storage import stays_in_file
from hpcfs.matrix.survey import survey_file
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.readers.inference import patterns
from hpcfs.readers.survival import is_endpoint

MIN_SAMPLE_COUNT = 30
"""With fewer samples, one of a million features may correlate by chance."""
MIN_COUNTER_ROWS = 12
SAMPLED_ROWS, MIN_SAMPLED_CORRELATION = 100, 0.5
"""A column with a lower correlation on a sample of about this many rows cannot be a copy, and is not read further."""


def _impute_means(X: np.ndarray) -> np.ndarray:
    X, is_missing = X.astype(float), np.isnan(X)
    means = np.nansum(X, axis=0) / np.maximum(1, (~is_missing).sum(axis=0)) if is_missing.any() else None
    return X if means is None else np.where(is_missing, means, X)


def _compute_correlations(X: np.ndarray, values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        X = _impute_means(X)
        X, values = X - X.mean(axis=0), values - values.mean()
        return np.abs(values @ X) / np.linalg.norm(X, axis=0) / np.linalg.norm(values)


def _find_correlated_features(X: np.ndarray, references: list[tuple[np.ndarray, float]]) -> list[int]:
    """Return the columns whose Pearson and (robust to outliers) Spearman correlations exceed a reference's limit."""
    matches, rows = [], slice(None, None, 1 + len(X) // SAMPLED_ROWS)
    for values, limit in references:
        close = np.flatnonzero(~(_compute_correlations(X[rows], values[rows]) < MIN_SAMPLED_CORRELATION))
        if len(close := close[_compute_correlations(X[:, close], values) > limit]):
            from scipy.stats import rankdata  # slow to import, and seldom needed

            ranks = rankdata(_impute_means(X[:, close]), axis=0)
            matches += close[_compute_correlations(ranks, rankdata(values)) > limit].tolist()
    return matches


def _find_recodings(X: np.ndarray, y: np.ndarray) -> list[int]:
    """Return the columns that have one value in each class, and not the same in all."""
    if len(y) < 2 * (y.max() + 1):
        return []
    columns, class_values = np.arange(X.shape[1]), np.full((y.max() + 1, X.shape[1]), np.nan)
    for row, label in enumerate(y):
        values = X[row, columns]
        class_values[label] = np.where(np.isnan(class_values[label]), values, class_values[label])
        is_equal = (values == class_values[label]) | np.isnan(values)
        if not is_equal.any():
            return []
        if not is_equal.all():
            columns, class_values = columns[is_equal], class_values[:, is_equal]
    differing = columns[np.fmax.reduce(class_values) > np.fmin.reduce(class_values)]
    return differing[2 * np.isnan(X[:, differing]).sum(axis=0) < len(y)].tolist()


def _find_row_counters(X: np.ndarray) -> list[int]:
    subset = np.flatnonzero((np.diff(X[:MIN_COUNTER_ROWS], axis=0) == 1).all(axis=0) & (len(X) >= MIN_COUNTER_ROWS))
    return subset[(np.diff(X[:, subset], axis=0) > 0).all(axis=0)].tolist()


def _inspect_block(
    references: list[tuple[np.ndarray, float]], class_codes: np.ndarray | None, start: int, X: np.ndarray
) -> tuple[list[int], list[int]]:
    """Return the columns, counted from `start`, that copy the outcome, and those that count the rows."""
    copies = _find_correlated_features(X, references)
    copies += [] if class_codes is None else _find_recodings(X, class_codes)
    counters = [] if class_codes is None else _find_row_counters(X)
    return [start + index for index in copies], [start + index for index in counters]


def _tokenize_text(text: str) -> set[str]:
    tokens = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).casefold())
    return {token for token in tokens if len(token) > 1}


def check_leakage(
    data: Dataset,
    exempt_names: Collection[str],
    outcome_names: Collection[str],
    is_table: bool,
    workers: WorkerGroup = SERIAL_GROUP,
) -> None:
    """Raise InputError, or add to `data.warnings`, for leaking columns. Recodings and counters need `is_table`."""
    if sparse.issparse(data.X):
        return
    target = create_target(data.y)
    references = target.get_leakage_references() if len(data.y) >= MIN_SAMPLE_COUNT else []
    inspect = partial(_inspect_block, references, target.class_codes if is_table else None)
    if stays_in_file(data.X):
        findings = survey_file(data.X, workers, inspect).findings
    else:
        findings = [inspect(*block) for block in blocks.iter_blocks(data.X)] if references or is_table else []
    matches = {column for copies, _ in findings for column in copies}
    counters = [column for _, columns in findings for column in columns]
    outcome_tokens = _tokenize_text(" ".join([*outcome_names, *target.class_names]))

    def get_names(indices: list[int]) -> list[str]:
        return [name for name in data.feature_names[indices].tolist() if name not in exempt_names] if indices else []

    def is_outcome_name(name: str) -> bool:
        words = _tokenize_text(name)
        return is_endpoint(name) or any(word in outcome_tokens or patterns.OUTCOME.fullmatch(word) for word in words)

    names, hint = get_names(sorted(matches)), "If that is no measurement, --drop it."
    if copies := list(filter(is_outcome_name, names)):
        verb = "repeats" if len(copies) == 1 else "repeat"
        remedy = "leave such a column out with --drop, or insist with --keep"
        raise InputError(f"{format_names(copies)} only {verb} the outcome in another form; {remedy}")
    if names:
        data.warnings.append(f"The outcome can be read off {format_names(names)}. {hint}")
    if names := get_names(counters):
        data.warnings.append(f"The rows are counted by {format_names(names)}. {hint}")
