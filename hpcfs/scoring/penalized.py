"""Ridge and Cox models of a subset, fitted in all folds at once by conjugate gradients.

Each step costs two passes over the columns, and the penalty keeps the number of steps small.
"""

from typing import NamedTuple

import numpy as np

from hpcfs.data.targets.scalar import ScalarTarget
from hpcfs.kernels.cox import apply_efron_hazards
from hpcfs.kernels.jit import dispatch_by_type, jit_fastmath, jit_no_refcount
from hpcfs.linear.concordance import accumulate_pairs
from hpcfs.scoring.layout import POOLED, Columns, Folds, Workspace, can_exceed_threshold, copy_column, round_score

PENALTY = 2.0
"""The penalty per unit of summed column variance: a prior that the columns explain a third of the target."""
TOLERANCE = 5e-3
"""The stopping tolerance, relative to the initial gradient norm. R² is then accurate to about 0.001."""
MAX_STEPS = 60
MAX_COX_STEP = 2.0
"""Limits the root mean square change of the Cox linear predictor; the curvature is unreliable beyond it."""
MIN_SCORE = -0.99
"""The score floor, which keeps every score above that of the empty subset."""
UNROLL = 4
"""The multiple to which columns are zero-padded."""
TINY = 1e-30


class Ridge(NamedTuple):
    y: np.ndarray
    """A continuous target, standardized to mean 0 and variance 1."""


class Cox(NamedTuple):
    """Survival data, with the rows in `sort_by_time` order."""

    events: np.ndarray
    times: np.ndarray


def create_linear_model(target: ScalarTarget) -> Ridge | Cox:
    values = target.values[target.row_order]
    if target.model_name == "Cox":
        return Cox(*np.ascontiguousarray(values.T))
    return Ridge(((values - values.mean()) / (values.std() or 1)).astype(np.float32))


@jit_fastmath
def _compute_moments(weights: np.ndarray, values: np.ndarray) -> tuple[np.float32, np.float32]:
    """Return the weighted mean, and the weighted sum of squares about it."""
    total = first = second = np.float32(0)
    for i in range(len(values)):
        total += weights[i]
        first += weights[i] * values[i]
    mean = first / max(total, np.float32(TINY))
    for i in range(len(values)):
        second += weights[i] * (values[i] - mean) ** 2
    return mean, second


@jit_fastmath
def _compute_dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


def _differentiate_ridge(
    model: Ridge, train: np.ndarray, predictor: np.ndarray, residuals: np.ndarray, curvature: np.ndarray
) -> float:
    """Write the `residuals` and `curvature` of squared error, after adding the fitted intercept to `predictor`."""
    for row in range(len(model.y)):
        residuals[row] = model.y[row] - predictor[row]
    intercept = _compute_moments(train, residuals)[0]
    for row in range(len(predictor)):
        predictor[row] += intercept
        residuals[row] = (residuals[row] - intercept) * train[row]
        curvature[row] = train[row]
    return np.inf


def _differentiate_cox(
    model: Cox, train: np.ndarray, predictor: np.ndarray, residuals: np.ndarray, curvature: np.ndarray
) -> float:
    for row in range(len(model.times)):
        curvature[row] = np.exp(min(predictor[row], np.float32(60))) * train[row]  # the clip prevents overflow
    apply_efron_hazards(model, train, curvature, residuals, None, TINY)
    for row in range(len(model.times)):
        residuals[row] = model.events[row] * train[row] - curvature[row]
    return MAX_COX_STEP


_differentiate_loss = dispatch_by_type({Ridge: _differentiate_ridge, Cox: _differentiate_cox}, allocates=False)
"""Writes each row's negative gradient and a bound on its curvature, and returns the maximum safe step."""


def _score_ridge_fold(model: Ridge, rows: np.ndarray, predictor: np.ndarray) -> tuple[float, float]:
    errors = 0.0
    for row in rows:
        errors += (model.y[row] - predictor[row]) ** 2
    return len(rows) - errors, 1.0 * len(rows)


def _score_cox_fold(model: Cox, rows: np.ndarray, predictor: np.ndarray) -> tuple[float, float]:
    buffer = np.zeros((5, len(rows)))
    for i, row in enumerate(rows):
        buffer[0, i], buffer[1, i], buffer[2, i] = model.times[row], model.events[row], predictor[row]
    accumulate_pairs(buffer[0], buffer[1], buffer[2], buffer[3], buffer[4])
    concordant, pairs = buffer[3].sum(), buffer[4].sum()
    return (concordant, pairs) if pairs else (TINY / 2, TINY)


_score_test_rows = dispatch_by_type({Ridge: _score_ridge_fold, Cox: _score_cox_fold})
"""Returns R² or Harrell's C as a numerator and a denominator, which add up over the folds."""


@jit_no_refcount
def _add_scaled(values: np.ndarray, factor: float, step: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] += np.float32(factor) * step[i]


@jit_no_refcount
def _update_direction(direction: np.ndarray, previous: np.ndarray, gradient: np.ndarray) -> None:
    """Update the conjugate `direction` by the Polak-Ribière formula, and copy `gradient` to `previous`."""
    previous_norm = _compute_dot(previous, previous)
    change = _compute_dot(gradient, gradient) - _compute_dot(gradient, previous)
    beta = max(0.0, change / previous_norm) if previous_norm else 0.0
    for i in range(len(gradient)):
        direction[i] = gradient[i] + beta * direction[i]
        previous[i] = gradient[i]


@jit_fastmath
def _compute_gradients(X: np.ndarray, residuals: np.ndarray, out: np.ndarray) -> None:
    """Write `residuals @ X.T` to `out`, four columns at a time so that each residual is loaded once for all four."""
    for i in range(0, len(X), UNROLL):
        for fold in range(len(residuals)):
            a = b = c = d = np.float32(0)
            for row in range(X.shape[1]):
                residual = residuals[fold, row]
                a += X[i, row] * residual
                b += X[i + 1, row] * residual
                c += X[i + 2, row] * residual
                d += X[i + 3, row] * residual
            out[fold, i], out[fold, i + 1], out[fold, i + 2], out[fold, i + 3] = a, b, c, d


@jit_fastmath
def _project_directions(X: np.ndarray, directions: np.ndarray, out: np.ndarray) -> None:
    """Write `directions @ X` to `out`, four columns at a time."""
    for fold in range(len(out)):
        out[fold][:] = 0
    for i in range(0, len(X), UNROLL):
        for fold in range(len(out)):
            a, b = directions[fold, i], directions[fold, i + 1]
            c, d = directions[fold, i + 2], directions[fold, i + 3]
            for row in range(X.shape[1]):
                out[fold, row] += a * X[i, row] + b * X[i + 1, row] + c * X[i + 2, row] + d * X[i + 3, row]


def validate_penalized(
    model: Ridge | Cox, data: Columns, folds: Folds, columns: np.ndarray, workspace: Workspace
) -> bool:
    n_folds, n_padded = folds.train.shape
    n_columns = -(-len(columns) // UNROLL) * UNROLL
    penalty = 0.0
    X, row_mask = np.zeros((n_columns, n_padded), np.float32), np.zeros(n_padded, np.float32)
    row_mask[: len(folds.y)] = 1
    for i in range(len(columns)):
        copy_column(data, columns[i], X[i])
        mean, squares = _compute_moments(row_mask, X[i])
        _add_scaled(X[i], -mean, row_mask)
        penalty += PENALTY * squares / len(folds.y)
    by_row, by_column = np.zeros((4, n_folds, n_padded), X.dtype), np.zeros((4, n_folds, n_columns), X.dtype)
    predictor, residuals, curvature, deltas = by_row[0], by_row[1], by_row[2], by_row[3]
    coefficients, gradients, previous, directions = by_column[0], by_column[1], by_column[2], by_column[3]
    tolerance = max_step = 0.0
    for step in range(MAX_STEPS):
        for fold in range(n_folds):
            max_step = _differentiate_loss(model, folds.train[fold], predictor[fold], residuals[fold], curvature[fold])
        _compute_gradients(X, residuals, gradients)
        gradient_norm = 0.0
        for fold in range(n_folds):
            _add_scaled(gradients[fold], -penalty, coefficients[fold])
            _update_direction(directions[fold], previous[fold], gradients[fold])
            gradient_norm += _compute_dot(gradients[fold], gradients[fold])
        tolerance = tolerance if step else TOLERANCE**2 * gradient_norm
        if gradient_norm <= tolerance:
            break
        _project_directions(X, directions, deltas)
        for fold in range(n_folds):
            direction = directions[fold]
            hessian = _compute_moments(curvature[fold], deltas[fold])[1] + penalty * _compute_dot(direction, direction)
            length = _compute_dot(gradients[fold], direction) / max(hessian, TINY)
            length = min(length, max_step / np.sqrt(_compute_dot(deltas[fold], deltas[fold]) / len(folds.y) + TINY))
            _add_scaled(coefficients[fold], length, direction)
            _add_scaled(predictor[fold], length, deltas[fold])
    total_numerator = total_denominator = 0.0
    for fold in range(n_folds):
        test_rows = folds.test_rows[folds.test_starts[fold] : folds.test_starts[fold + 1]]
        numerator, denominator = _score_test_rows(model, test_rows, predictor[fold])
        workspace.scores[fold] = round_score(max(MIN_SCORE, numerator / denominator))
        total_numerator, total_denominator = total_numerator + numerator, total_denominator + denominator
    workspace.scores[POOLED] = max(MIN_SCORE, total_numerator / total_denominator)
    return can_exceed_threshold(workspace)
