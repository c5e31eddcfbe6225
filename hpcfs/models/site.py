"""Calibrates a model to a new lab, from bridging samples that the lab has measured."""

from dataclasses import dataclass, replace

import numpy as np

from hpcfs.errors import InputError
from hpcfs.models.model import Model, NewSamples
from hpcfs.preprocessing.alignment import MIN_COHORT_SIZE, estimate_balancing_weights
from hpcfs.preprocessing.batches import compute_class_weights, impute_within_batch, rank_within_batch
from hpcfs.preprocessing.log_ratios import LogRatios, compute_spread_limits, fit_profile
from hpcfs.preprocessing.reference import Reference

MIN_ACCURACY_RATIO = 0.7
"""The fraction of chance accuracy below which labeled bridging samples show that the model is inverted."""
BOOTSTRAP_COUNT, MAX_BOOTSTRAP_ROWS = 40, 200
"""The resamples that estimate the uncertainty, and the bridging samples of which each has at most as many."""


@dataclass(frozen=True)
class Calibration:
    """How a model was calibrated to a lab, and what that leaves uncertain."""

    samples: int
    used_labels: bool
    score_error: float
    """The standard error, due to the bridging set, of a decision score, a predicted value or a risk."""
    changed_fraction: float | None
    """The expected fraction of samples whose class another bridging set would change."""
    accuracy: float | None = None
    """The balanced accuracy on the bridging samples, if they have labels of several classes."""


def _fit_ratios(model: Model, step: LogRatios, logs: np.ndarray, weights: np.ndarray, absent: np.ndarray) -> Model:
    """Return `model` with the lab's mean profile. `absent` is a mask of the classes that the samples lack."""
    means = fit_profile(logs, weights) - (step.class_means[~absent].mean(axis=0) if absent.any() else 0)
    is_measured = np.isfinite(logs).any(axis=0)
    means = np.where(is_measured, means, step.means + (means - step.means)[is_measured].mean())
    step = replace(step, means=means, spread_limits=compute_spread_limits(logs))
    return replace(model, pipeline=replace(model.pipeline, steps=(step,)))


def _move_reference(reference: Reference, site: Reference, absent: np.ndarray) -> Reference:
    """Return the training quantiles in the units of `site`, whose samples lack the `absent` classes.

    Such samples cover only part of each marker's range. So each marker is shifted, and all are stretched alike.
    """
    if len(reference.level_moments) != len(absent):
        raise InputError("this model needs bridging samples of every class, or samples without labels")
    means, squares = np.split(reference.level_moments[~absent].mean(axis=0), 2)
    levels = np.tile([[-1.0], [0.0], [1.0]], len(means))
    train = reference.convert_to_values(means + levels * np.sqrt(np.maximum(0, squares - means**2)))
    new = site.convert_to_values(levels)
    varies = (train[2] > train[0]) & (new[2] > new[0])
    stretch = np.median((new[2] - new[0])[varies] / (train[2] - train[0])[varies]) if varies.any() else 1.0
    shifts = new.mean(axis=0) - stretch * train.mean(axis=0)
    values, fill = shifts[:, None] + stretch * reference.values, shifts + stretch * reference.fill
    return replace(site, values=values, scores=reference.scores, fill=fill)


def _fit_quantiles(model: Model, markers: np.ndarray, weights: np.ndarray, absent: np.ndarray) -> Model:
    """Return `model` with a map from the lab's quantiles to the training scores."""
    alignment = model.pipeline.alignment
    assert alignment is not None
    filled = impute_within_batch(markers, alignment.undetected)
    scores = rank_within_batch(filled, weights, np.isnan(markers) & alignment.undetected)
    site = Reference.fit("", markers, scores, np.zeros(len(markers), int), alignment.undetected)
    site = _move_reference(alignment.references[0], site, absent) if absent.any() else site
    return replace(model, pipeline=replace(model.pipeline, alignment=replace(alignment, site=site)))


def _fit_site(model: Model, new: NewSamples, class_codes: np.ndarray | None) -> Model:
    absent = (
        np.zeros(1, bool)
        if class_codes is None
        else np.bincount(class_codes, minlength=len(model.target.class_names)) == 0
    )

    def fit_with_weights(weights: np.ndarray) -> Model:
        if step := model.pipeline.log_ratios:
            return _fit_ratios(model, step, new.markers, weights, absent)
        return _fit_quantiles(model, new.markers, weights, absent)

    if class_codes is not None:
        return fit_with_weights(compute_class_weights(class_codes))
    return fit_with_weights(
        estimate_balancing_weights(len(new.markers), lambda weights: fit_with_weights(weights).compute_likelihoods(new))
    )


def calibrate_model(model: Model, new: NewSamples, class_codes: np.ndarray | None) -> tuple[Model, Calibration]:
    """Return `model` for the lab of `new`. Without `class_codes`, its own predictions estimate the class mix."""
    if (count := len(new.markers)) < MIN_COHORT_SIZE:
        raise InputError(f"calibrating takes at least {MIN_COHORT_SIZE} bridging samples with the markers, not {count}")
    if not (model.pipeline.alignment or model.pipeline.log_ratios):
        raise InputError("this model holds no quantiles of its markers, so it cannot be calibrated; train it again")
    site, rng, size = _fit_site(model, new, class_codes), np.random.default_rng(0), min(count, MAX_BOOTSTRAP_ROWS)
    expected, squared_errors, changes = site.predict_held_out(new), [], []
    for rows in rng.integers(count, size=(BOOTSTRAP_COUNT, size)):
        resample = NewSamples(new.markers[rows], new.covariates[rows])
        codes = None if class_codes is None else class_codes[rows]
        if codes is None or len(np.unique(codes)) == len(np.unique(class_codes)):  # type: ignore[arg-type]
            predictions = _fit_site(model, resample, codes).predict_held_out(new)
            squared_errors.append(np.mean(np.square(predictions.scores - expected.scores)))
            changes.append(np.mean(predictions.predicted != expected.predicted))
    if not changes:
        raise InputError("the bridging samples have too few of each class; add more, or leave out their labels")
    factor = np.sqrt(size / count)
    score_error, accuracy = float(factor * np.sqrt(np.mean(squared_errors))), None
    if class_codes is not None and len(classes := np.unique(class_codes)) > 1:
        accuracy = float(np.mean([np.mean(expected.predicted[class_codes == code] == code) for code in classes]))
        if accuracy < MIN_ACCURACY_RATIO / len(model.target.class_names):
            problem = f"the calibrated model is right for only {accuracy:.0%} of the bridging samples, far below chance"
            raise InputError(f"{problem}; check --values, since Ct values invert a model, and the labels")
    has_mixed_classes = not model.target.model_name and (class_codes is None or accuracy is not None)
    changed_fraction = float(factor * np.mean(changes)) if has_mixed_classes else None
    return site, Calibration(count, class_codes is not None, score_error, changed_fraction, accuracy)
