"""Kernels for the Newton steps and score tests of `ForwardModels`. Rows are zero-padded to whole SIMD vectors."""

import numpy as np

from hpcfs.kernels.algebra import dot_rows, factor_cholesky_row, solve_cholesky, solve_lower
from hpcfs.kernels.jit import kernel

BOUND_SLACK = 1.001
"""Safety factor that keeps a bound valid despite single-precision rounding."""


@kernel
def refit_models(
    design: np.ndarray,
    derivatives: np.ndarray,
    penalties: np.ndarray,
    sizes: tuple[int, int],
    factors: np.ndarray,
    coefficients: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Extend the Cholesky factor of each model's Hessian, and take a Newton step for each output in `coefficients`.

    `design` is models x inputs x rows; `derivatives` is models x (curvature, then each output's residuals) x rows.
    `sizes` holds the numbers of already factored inputs and of all inputs. `scratch` holds one row.
    """
    n_factored, size = sizes
    n_rows = design.shape[2]
    for model in range(len(design)):
        inputs, factor = design[model], factors[model]
        for row in range(n_factored, size):
            for index in range(n_rows):
                scratch[index] = inputs[row, index] * derivatives[model, 0, index]
            dot_rows(inputs, row + 1, scratch, 0, n_rows, factor[row])
            factor[row, row] += penalties[model, row]
            factor_cholesky_row(factor, row)
        step = factor[-1]
        for output in range(coefficients.shape[1]):
            dot_rows(inputs, size, derivatives[model, 1 + output], 0, n_rows, step)
            for row in range(size):
                step[row] -= penalties[model, row] * coefficients[model, output, row]
            solve_cholesky(factor, step[:size])
            for row in range(size):
                coefficients[model, output, row] += step[row]


@kernel
def run_score_tests(
    features: np.ndarray,
    weighted: np.ndarray,
    factors: np.ndarray,
    candidates: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    min_ratios: np.ndarray,
    best_only: bool,
    shortlists: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Write each model's candidates with a ratio >= `min_ratios` to `shortlists`, and their score `statistics`.

    `weighted` is the design times the curvature. With `best_only`, a candidate that cannot be the best gets statistic
    0; its ridge penalty bounds its unexplained variance from below.
    """
    squared_gradients, variances, ratios, ridges = candidates
    size, length = weighted.shape[1], shortlists.shape[1]
    for model in range(len(weighted)):
        model_ratios, shortlist, threshold = ratios[model], shortlists[model], min_ratios[model]
        count = 0
        for is_tied in (False, True):
            for candidate in range(len(model_ratios)):
                if count == length:
                    break
                if model_ratios[candidate] >= threshold and (model_ratios[candidate] == threshold) == is_tied:
                    shortlist[count] = candidate
                    count += 1
        best, covariances = 0.0, factors[model, -1]
        for candidate in shortlist:
            best = max(best, model_ratios[candidate] / BOUND_SLACK)
        for rank, candidate in enumerate(shortlist):
            squared_gradient, ridge = squared_gradients[model, candidate], ridges[candidate]
            statistics[model, rank] = 0
            if squared_gradient * BOUND_SLACK >= best * ridge or not best_only:
                dot_rows(weighted[model], size, features[candidate], 0, features.shape[1], covariances)
                unexplained = variances[model, candidate] - solve_lower(factors[model], covariances[:size])
                statistics[model, rank] = squared_gradient / max(unexplained, ridge / 2)
                best = max(best, statistics[model, rank])
