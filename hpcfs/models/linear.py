"""The penalized linear model: logistic for classes, least squares for numbers, and Cox for survival."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from hpcfs.data.folds import Split
from hpcfs.data.targets.base import Target
from hpcfs.linear import ridge
from hpcfs.linear.ridge import MIN_PENALTY, Baseline, OutOfBag, fit_ridge
from hpcfs.matrix.blocks import Block, to_dense
from hpcfs.models.links import get_link
from hpcfs.models.predictions import Predictions
from hpcfs.models.predictor import Predictor
from hpcfs.scoring.components import compute_row_space

PENALTY = 0.6
"""The ridge penalty, five times the selection's: markers selected on these rows need more shrinkage, and nearly equal
weights transfer best to other cohorts. Out-of-bag rows then set the overall scale."""


@dataclass(frozen=True)
class LinearPredictor(Predictor):
    coefficients: np.ndarray
    """The coefficient matrix: one row per output; columns are the marker terms, then the covariates."""
    intercepts: np.ndarray
    cuts: np.ndarray
    """The decision threshold of each output."""
    level_shares: np.ndarray
    """The training class frequencies, for which the probabilities hold. Empty if the model is not calibrated."""
    time_course: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The baseline hazard of a survival model, as rows of (time, cumulative hazard)."""
    corrections: np.ndarray | None = None
    """The part of `intercepts` and of `cuts` that only calibrates the probabilities of unequal classes."""

    storage_key = "linear"

    def predict(self, terms: Block, target: Target) -> Predictions:
        predictions = get_link(target).to_predictions((terms @ self.coefficients.T + self.intercepts).T, self.cuts)
        return predictions if len(self.level_shares) else replace(predictions, probabilities=None)

    def compute_likelihoods(self, terms: Block, target: Target) -> np.ndarray | None:
        # The corrections are left out, since they make the estimate of a cohort's class frequencies drift.
        intercepts = self.intercepts if self.corrections is None else self.intercepts - self.corrections
        predictions = replace(self, intercepts=intercepts).predict(terms, target)
        if not len(self.level_shares):
            return np.eye(target.n_score_columns)[predictions.predicted]
        probabilities = predictions.probabilities
        return None if probabilities is None else probabilities[:, probabilities.any(axis=0)] / self.level_shares

    def count_parameters(self) -> int:
        return self.coefficients.size

    def validate(self, target: Target, term_count: int) -> None:
        outputs, priors, hazard = len(target.responses), self.level_shares, self.time_course
        if self.coefficients.shape != (outputs, term_count) or {self.intercepts.shape, self.cuts.shape} != {(outputs,)}:
            raise ValueError("its coefficients do not fit its features and outcome")
        if self.corrections is not None and self.corrections.shape != (outputs,):
            raise ValueError("its corrections do not fit its outcome")
        is_complete = target.model_name or len(priors) == target.n_score_columns
        if priors.ndim != 1 or (len(priors) and not (is_complete and priors.min() > 0 and np.isclose(priors.sum(), 1))):
            raise ValueError("its class frequencies do not fit its classes")
        if hazard.shape[1:] != get_link(target).fit_baseline_hazard(np.zeros((outputs, len(target)))).shape[1:]:
            raise ValueError("its baseline hazard does not fit its outcome")
        if hazard.size and (hazard.ndim != 2 or hazard.min() < 0 or (np.diff(hazard, axis=0) < 0).any()):
            raise ValueError("its baseline hazard is not in ascending order")


def _fit_increment(
    target: Target, X: Block, baseline: Baseline, weights: np.ndarray, slopes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the increment of X over `baseline`, at unit scale. Return the coefficients of X and the baseline design.

    Given `slopes` replace the ridge fit.
    """
    X = X.astype(np.float64, copy=False)
    if slopes is not None:
        projection = ridge.fit_least_squares(baseline.design, X @ slopes.T, weights).T
        size = ridge.compute_rms((X @ slopes.T).T - projection @ baseline.design, weights)
        return slopes / size, -projection / size
    # If X has more columns than rows, an equivalent model is fitted in its row space.
    columns, rotation = compute_row_space(X) if X.shape[1] > X.shape[0] else (to_dense(X), None)
    projection = ridge.fit_least_squares(baseline.design, columns, weights)
    design = np.vstack([baseline.design[:1], columns.T - projection.T @ baseline.design])
    penalties = np.append(MIN_PENALTY, np.full(columns.shape[1], PENALTY * ridge.get_ridge_strength(target)))
    slopes = fit_ridge(target, design, weights, penalties, baseline.linear_predictors)[:, 1:]
    marker_coefficients = slopes if rotation is None else (X.T @ (rotation @ slopes.T)).T
    size = ridge.compute_rms(slopes @ design[1:], weights)
    return marker_coefficients / size, -slopes @ projection.T / size


def cross_fit(
    target: Target, covariates: np.ndarray, balanced: bool, folds: Iterable[tuple[Split, Block, Block]]
) -> OutOfBag:
    """Return the increments of each fold's test rows. A fold is its split, its training terms and its test terms."""
    baseline = Baseline.fit(target, covariates, target.compute_sample_weights(balanced))
    rows, increments = [np.zeros(0, int)], [np.zeros((len(target.responses), 0))]
    for (train, test), train_terms, test_terms in folds:
        fold_target, fold_baseline = target.take(train), baseline._replace(design=baseline.design[:, train])
        weights = fold_target.compute_sample_weights(balanced)
        marker_coefficients, design_coefficients = _fit_increment(fold_target, train_terms, fold_baseline, weights)
        rows.append(test)
        increments.append((test_terms @ marker_coefficients.T).T + design_coefficients @ baseline.design[:, test])
    return OutOfBag(np.concatenate(rows), np.hstack(increments))


def fit_linear(
    target: Target,
    X: Block,
    covariates: np.ndarray,
    balanced: bool,
    out_of_bag: OutOfBag,
    sensitivity: float | None,
    slopes: np.ndarray | None = None,
) -> LinearPredictor:
    """Fit marker terms X beside `covariates`, and calibrate scale, intercepts and threshold on `out_of_bag`."""
    weights, link = target.compute_sample_weights(balanced), get_link(target)
    baseline = Baseline.fit(target, covariates, weights)
    marker_coefficients, design_coefficients = _fit_increment(target, X, baseline, weights, slopes)
    baseline = out_of_bag.refit_baseline(target, baseline, balanced)
    scale = out_of_bag.fit_scale(target, baseline, balanced)
    design_coefficients = baseline.coefficients + scale * design_coefficients
    # At its true scale, the boundary belongs between the classes' nearest samples, not midway between their means.
    fitted = scale * (X @ marker_coefficients.T).T + design_coefficients @ baseline.design
    offset = fit_ridge(target, baseline.design[:1], weights, np.full(1, MIN_PENALTY), fitted)
    design_coefficients[:, :1] += offset
    unit, shifts, thresholds = link.get_calibration(weights)
    coefficients = unit * np.hstack([scale * marker_coefficients, design_coefficients[:, 1:]])
    priors = np.bincount(target.class_codes) / len(target)
    model = LinearPredictor(coefficients, unit * design_coefficients[:, 0] + shifts, thresholds, priors)
    if not len(out_of_bag.rows):
        return replace(model, time_course=link.fit_baseline_hazard(fitted))
    eta = baseline.linear_predictors[:, out_of_bag.rows] + scale * out_of_bag.increments + offset
    eta, link = unit * eta + shifts[:, None], get_link(target.take(out_of_bag.rows))
    model = replace(model, time_course=link.fit_baseline_hazard(eta))
    if sensitivity is not None:
        model = replace(model, cuts=np.array([link.find_decision_threshold(sensitivity, eta[0])]))
    if target.model_name or not (np.ptp(priors) and out_of_bag.is_usable(target)):
        return model
    # New samples of a rare class score lower than its training samples. Thresholds move too, so no class changes.
    shift = unit * out_of_bag.fit_intercepts(target, eta / unit)
    return replace(model, intercepts=model.intercepts + shift, cuts=model.cuts + shift, corrections=shift)
