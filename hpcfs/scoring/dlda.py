"""Diagonal discriminant analysis: one pooled variance per feature (DLDA), or one per class (naive Bayes)."""

from typing import NamedTuple

import numpy as np

from hpcfs.kernels.jit import jit_fastmath, jit_no_refcount
from hpcfs.scoring.layout import Columns, Folds, Workspace, copy_column, predict_row, score_fold

PRIOR_SCALE = 2.0**30
"""Log priors are floored to multiples of 1 / PRIOR_SCALE, so that rounding does not separate equal priors."""
MIN_BETWEEN_VARIANCE = 1e-24
"""Tolerance relative to the squared mean; a column whose class means differ by less (rounding error) is ignored."""


class Dlda(NamedTuple):
    variance_floor: float = 1e-9
    """The variance floor, relative to the total variance, for features that are constant within each class."""
    pooled: bool = True


LIKELIHOOD_MODELS = {"dlda": Dlda(), "nb": Dlda(0.01, pooled=False)}
"""The higher floor of naive Bayes; otherwise a rare feature that one class lacks would exclude that class."""


@jit_fastmath
def _compute_moments(values: np.ndarray, mask: np.ndarray, count: float) -> tuple[float, float]:
    """Return the mean and the centered sum of squares of the `count` `values` that `mask` selects."""
    total = squares = 0.0
    for row in range(len(values)):
        total += values[row] * mask[row]
    mean = total / max(1.0, count)
    for row in range(len(values)):
        squares += mask[row] * (values[row] - mean) ** 2
    return mean, squares


@jit_no_refcount
def _compute_column_terms(
    model: Dlda, folds: Folds, fold: int, values: np.ndarray, moments: np.ndarray, terms: np.ndarray
) -> None:
    """Write the negative log-likelihood `terms` (classes x test rows of `fold`) of one column's `values`.

    `moments` is 3 x classes: the training row counts, then scratch space for the means and sums of squares.
    """
    sizes, means, squares = moments[0], moments[1], moments[2]
    test_rows = folds.test_rows[folds.test_starts[fold] : folds.test_starts[fold + 1]]
    n_train = n_present = within = grand_mean = between = 0.0
    for size in sizes:
        n_train += size
        n_present += size > 0
    for label in range(len(sizes)):
        class_rows = slice(folds.starts[label], folds.starts[label + 1])
        means[label], squares[label] = _compute_moments(values[class_rows], folds.train[fold][class_rows], sizes[label])
        within += squares[label]
        grand_mean += means[label] * sizes[label] / n_train
    for label in range(len(sizes)):
        between += sizes[label] * (means[label] - grand_mean) ** 2
    for label in range(len(sizes)):
        if between <= MIN_BETWEEN_VARIANCE * grand_mean**2:
            factor = shift = 0.0
        elif model.pooled:
            factor = max(1.0, n_train - n_present) / (2 * max(within, model.variance_floor * between))
            shift = 0.0
        else:
            floor = model.variance_floor * (within + between) / n_train
            variance = max(squares[label] / max(1.0, sizes[label]), floor)
            factor, shift = 1 / (2 * variance), np.log(variance) / 2
        for i in range(len(test_rows)):
            terms[label * len(test_rows) + i] = factor * (values[test_rows[i]] - means[label]) ** 2 + shift


def validate_dlda(model: Dlda, data: Columns, folds: Folds, columns: np.ndarray, workspace: Workspace) -> bool:
    """Cross-validate `columns`, caching each column's terms in `workspace` because successive subsets overlap."""
    n_classes = len(folds.starts) - 1
    values = np.empty(folds.train.shape[1], np.float32)
    moments = np.empty((3, n_classes))
    buffer = np.empty(len(folds.y) * n_classes)
    for fold in range(len(folds.weights)):
        first, last = folds.test_starts[fold], folds.test_starts[fold + 1]
        test_rows, n_test = folds.test_rows[first:last], last - first
        sums = buffer[: n_test * n_classes]
        for label in range(n_classes):
            mask = folds.train[fold, folds.starts[label] : folds.starts[label + 1]]
            size = moments[0, label] = _compute_moments(mask, mask, 1.0)[0]
            log_prior = np.log(size * folds.weights[fold, label]) if size else -np.inf
            sums[label * n_test : (label + 1) * n_test] = np.floor(log_prior * PRIOR_SCALE) / PRIOR_SCALE
        for column in columns:
            entry = column % len(workspace.terms)
            terms = workspace.terms[entry, first * n_classes : last * n_classes]
            if workspace.cached_columns[entry, fold] != column:
                workspace.cached_columns[entry, fold] = column
                copy_column(data, column, values)
                _compute_column_terms(model, folds, fold, values, moments, terms)
            for i in range(len(sums)):
                sums[i] -= terms[i]
        for i, row in enumerate(test_rows):
            for label in range(n_classes):
                workspace.class_scores[row, label] = sums[label * n_test + i]
            predict_row(workspace, row)
        if not score_fold(workspace, folds, fold):
            return False
    return True
