"""Ridge models of any target, and the out-of-bag calibration of their linear predictors."""

from typing import NamedTuple

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.linear.losses import get_loss

MIN_PENALTY = 1e-4
"""The L2 penalty of intercepts and covariates: just enough to keep them finite under perfect separation."""
MAX_ITERATIONS = 200
TOLERANCE = 1e-7
"""The largest change of the linear predictor at which Newton's method stops."""
MAX_STEP = 4.0
"""The maximum change of the linear predictor in one step, since the quadratic approximation is only local."""
MAX_NEWTON_ROWS = 2000
"""The row count above which a Hessian in every iteration is too slow."""
SEARCH_TOLERANCE, FINAL_TOLERANCE = 0.02, 1e-4
"""The squared error of each coefficient at which L-BFGS stops, in units of its sampling variance."""
LBFGS_MEMORY, HESSIAN_ROWS = 12, 4096
MAX_CURVATURE_CHANGE = 0.5
"""The relative change of the samples' curvatures at which the Hessian is computed again."""
SCALE_RIDGE = 0.1
"""The scale's penalty, divided by the sample count. Like Platt's targets, it bounds the scale of separable data."""
MIN_SCALE = 0.02
"""The minimum scale: an uninformative predictor becomes nearly constant, but preserves its ranking."""
MAX_FULL_PRIOR_ROWS = 200
"""The row count above which the data outweighs the prior."""
LOW_SIGNAL_PENALTY = 50
"""The penalty for low-signal targets, which makes coefficients nearly univariate. Tuned on seven survival cohorts."""
BACKFIT_ITERATIONS = 3
"""The backfitting iteration count: small, as the increments are nearly uncorrelated with the covariates."""


def get_prior_strength(target: Target) -> float:
    """Return the weight of prior beliefs, from 0 to 1. Each of many classes has less evidence to outweigh them."""
    return float(min(1, MAX_FULL_PRIOR_ROWS / len(target)) / np.sqrt(len(target.responses)))


def get_ridge_strength(target: Target) -> float:
    return get_prior_strength(target) * (LOW_SIGNAL_PENALTY if target.is_low_signal else 1)


def fit_ridge(
    target: Target, design: np.ndarray, weights: np.ndarray, ridges: np.ndarray, offset: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return outputs x inputs coefficients, for a `design` of inputs x samples and weights that sum to 1."""
    if len(target) > MAX_NEWTON_ROWS:
        return fit_large_ridge(target, design.astype(np.float32), weights, ridges, offset, tolerance=FINAL_TOLERANCE)
    loss, coefficients = get_loss(target), np.zeros((len(target.responses), len(design)))
    for _ in range(MAX_ITERATIONS):
        residuals, curvature = loss.compute_derivatives((offset + coefficients @ design)[None], weights[None, None])
        gradient = residuals[0] @ design.T - ridges * coefficients
        step = np.linalg.solve((design * curvature[0]) @ design.T + np.diag(ridges), gradient.T).T
        change = np.abs(step @ design).max()
        coefficients += step / max(1, change / MAX_STEP)
        if change < TOLERANCE:
            break
    return coefficients


def compute_hessian(design: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of a single-precision `design` (inputs x samples) under the weights `curvature`."""
    hessian, roots = np.zeros((len(design), len(design))), np.sqrt(curvature, dtype=np.float32)
    for start in range(0, len(roots), HESSIAN_ROWS):
        scaled = design[:, start : start + HESSIAN_ROWS] * roots[start : start + HESSIAN_ROWS]
        hessian += scaled @ scaled.T
    return hessian


def _apply_lbfgs(gradient: np.ndarray, inverse: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the L-BFGS step for `pairs` of a step and its decrease of the gradient, from the Hessian's `inverse`."""
    step, factors = gradient.copy(), []
    for move, change in reversed(pairs):
        factors.append(np.vdot(move, step) / np.vdot(move, change))
        step -= factors[-1] * change
    step = step @ inverse
    if pairs:
        step *= np.vdot(*pairs[-1]) / np.vdot(pairs[-1][1], pairs[-1][1] @ inverse)
    for (move, change), factor in zip(pairs, reversed(factors)):
        step += (factor - np.vdot(change, step) / np.vdot(move, change)) * move
    return step


def fit_large_ridge(
    target: Target,
    design: np.ndarray,
    weights: np.ndarray,
    ridges: np.ndarray,
    offset: np.ndarray | float = 0.0,
    start: np.ndarray | None = None,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float = SEARCH_TOLERANCE,
) -> np.ndarray:
    """Return the result of `fit_ridge` for a single-precision `design`, by L-BFGS from the coefficients `start`."""
    loss, row_weights = get_loss(target), weights[None, None]
    coefficients = np.zeros((len(target.responses), len(design))) if start is None else start.copy()
    eta = (offset + coefficients.astype(np.float32) @ design).astype(np.float32)
    residuals, curvature = (part[0] for part in loss.compute_derivatives(eta[None], row_weights))
    gradient, reference = residuals.astype(np.float32, copy=False) @ design.T - ridges * coefficients, np.inf
    pairs: list[tuple[np.ndarray, np.ndarray]] = []
    for _ in range(max_iterations):
        if np.abs(curvature - reference).sum() > MAX_CURVATURE_CHANGE * curvature.sum():
            inverse, reference = np.linalg.inv(compute_hessian(design, curvature[0]) + np.diag(ridges)), curvature
            pairs = []
        step = _apply_lbfgs(gradient, inverse, pairs[-LBFGS_MEMORY:])
        if (decrement := np.vdot(step, gradient)) < tolerance * coefficients.size / len(target):
            return coefficients + step
        direction, length = step.astype(np.float32) @ design, 1.0
        for _ in range(MAX_ITERATIONS):  # shorten the step until it does not pass far beyond the minimum
            moved = eta + np.float32(length) * direction
            residuals, curvature = (part[0] for part in loss.compute_derivatives(moved[None], row_weights))
            slope = np.vdot(residuals, direction) - np.vdot(ridges * (coefficients + length * step), step)
            if slope > -decrement / 2:
                break
            length *= max(0.1, decrement / (decrement - slope))
        eta, coefficients = moved, coefficients + length * step
        previous, gradient = gradient, residuals.astype(np.float32, copy=False) @ design.T - ridges * coefficients
        if np.vdot(step, previous - gradient) > 0:
            pairs.append((length * step, previous - gradient))
    return coefficients


class Baseline(NamedTuple):
    """The model of the covariates alone; without any, of the intercept."""

    design: np.ndarray
    """Inputs x samples: a row of ones, and then the covariates."""
    coefficients: np.ndarray

    @classmethod
    def fit(cls, target: Target, covariates: np.ndarray, weights: np.ndarray) -> Baseline:
        design = np.vstack([np.ones(len(target)), covariates.T])
        return cls(design, fit_ridge(target, design, weights, np.full(len(design), MIN_PENALTY)))

    @property
    def linear_predictors(self) -> np.ndarray:
        return self.coefficients @ self.design


def fit_least_squares(design: np.ndarray, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted least-squares coefficients, inputs x columns, of samples x columns on a design."""
    weighted = design * weights
    return np.linalg.pinv(weighted @ design.T, hermitian=True) @ (weighted @ X)


def compute_rms(increments: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the root mean square of ... x outputs x samples, with weights of ... x samples."""
    return np.sqrt((np.square(increments).sum(axis=-2) * weights).sum(axis=-1)) + 1e-12


class OutOfBag(NamedTuple):
    """Predictions for training rows by models that were fitted without them. A row may occur many times."""

    rows: np.ndarray
    increments: np.ndarray
    """Outputs x entries: a panel's addition to the baseline's linear predictor, standardized on its training rows."""

    def is_usable(self, target: Target) -> bool:
        """Return True if the rows have every class of `target`, or enough of its variation."""
        if not len(self.rows):
            return False
        test = target.take(self.rows)
        return len(test.responses) == len(self.increments) and test.has_variation

    def _center_increments(self, weights: np.ndarray) -> np.ndarray:
        """Return `increments` with weighted mean 0, so that the scale does not absorb the intercept."""
        return self.increments - (self.increments @ weights)[:, None]

    def fit_scale(self, target: Target, baseline: Baseline, balanced: bool) -> float:
        """Return the multiplier of `increments` that minimizes the out-of-bag loss."""
        if not self.is_usable(target):
            return 1.0
        test, offset = target.take(self.rows), baseline.linear_predictors[:, self.rows]
        weights, ridge, scale = test.compute_sample_weights(balanced), SCALE_RIDGE / len(target), 0.0
        loss, increments = get_loss(test), self._center_increments(weights)
        step, last_gradient, low, high = 0.0, 0.0, -np.inf, np.inf
        for _ in range(MAX_ITERATIONS):
            residuals, curvature = loss.compute_derivatives((offset + scale * increments)[None], weights[None, None])
            gradient = (residuals * increments).sum() - ridge * scale
            low, high = (scale, high) if gradient > 0 else (low, scale)
            # A loss's curvature may be approximate, so later steps use the secant of the gradient.
            hessian = (last_gradient - gradient) / step if step else (curvature * increments**2).sum() + ridge
            step, last_gradient = np.clip(gradient / max(hessian, ridge), -MAX_STEP, MAX_STEP), gradient
            step = step if low <= scale + step <= high else (low + high) / 2 - scale
            scale += step
            if abs(step) < np.sqrt(TOLERANCE):
                return max(float(scale), MIN_SCALE)
        raise ArithmeticError(f"the model's scale did not converge in {MAX_ITERATIONS} steps; it reached {scale:g}")

    def compute_linear_predictors(self, target: Target, baseline: Baseline, balanced: bool) -> np.ndarray:
        increments = self._center_increments(target.take(self.rows).compute_sample_weights(balanced))
        return baseline.linear_predictors[:, self.rows] + self.fit_scale(target, baseline, balanced) * increments

    def refit_baseline(self, target: Target, baseline: Baseline, balanced: bool) -> Baseline:
        """Return `baseline` refitted with the panel's scaled increments as an offset."""
        if len(baseline.design) == 1 or not self.is_usable(target):
            return baseline
        test = target.take(self.rows)
        design, weights = baseline.design[:, self.rows], test.compute_sample_weights(balanced)
        ridges = np.full(len(design), SCALE_RIDGE / len(target))
        for _ in range(BACKFIT_ITERATIONS):
            offset = self.fit_scale(target, baseline, balanced) * self._center_increments(weights)
            baseline = baseline._replace(coefficients=fit_ridge(test, design, weights, ridges, offset))
        return baseline

    def fit_intercepts(self, target: Target, eta: np.ndarray) -> np.ndarray:
        """Return the offsets of `eta` that make the mean probabilities equal the training class frequencies."""
        test = target.take(self.rows)
        class_weights = np.bincount(target.class_codes) / len(target) / np.bincount(test.class_codes)
        weights = class_weights[test.class_codes]
        return fit_ridge(test, np.ones((1, len(self.rows))), weights, np.full(1, MIN_PENALTY), eta)[:, 0]
