"""Link functions, which convert the linear predictor `eta` to predictions and table columns by target kind."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from hpcfs.data.targets.base import Table, Target
from hpcfs.data.targets.classes import ClassTarget
from hpcfs.data.targets.continuous import ContinuousTarget
from hpcfs.data.targets.survival import SurvivalTarget
from hpcfs.errors import InputError
from hpcfs.linear.losses import LogisticLoss, compute_probabilities
from hpcfs.models.predictions import Predictions, compute_class_margins

THRESHOLD_MARGIN = 1e-9
"""The offset of a decision threshold below its defining score, so that the defining sample is still positive."""
MAX_KNOTS = 500
"""The maximum knot count of the stored baseline hazard. The error in predicted survival is then well under 0.01."""


class Link[T: Target](ABC):
    def __init__(self, target: T) -> None:
        self.target = target

    def get_calibration(self, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the scale factor, offsets and decision thresholds for an `eta` that was fitted with `weights`."""
        return 1.0, np.zeros(1), np.zeros(1)

    def to_predictions(self, eta: np.ndarray, thresholds: np.ndarray) -> Predictions:
        """Return the predictions for an `eta` of outputs x samples, in reported units."""
        return Predictions(eta[0], eta.T)

    def find_decision_threshold(self, sensitivity: float, scores: np.ndarray) -> float:
        """Return the threshold at which `scores` for the second of two classes reach `sensitivity`."""
        raise NotImplementedError

    def fit_baseline_hazard(self, eta: np.ndarray) -> np.ndarray:
        """Return rows of (time, cumulative hazard at an `eta` of 0); empty unless the target is survival."""
        return np.zeros(0)

    def predict_survival(self, predictions: Predictions, baseline_hazard: np.ndarray, times: Sequence[float]) -> Table:
        raise InputError("times have an effect only on a survival model")

    def get_coefficient_names(self) -> list[str]:
        return ["coefficient"]

    def get_output_titles(self) -> list[str]:
        """Return what each output is, for a formula."""
        return ["predicted value"]

    def get_output_signs(self) -> np.ndarray:
        """Return -1 for an output whose coefficients are reported for the opposite class, and otherwise 1."""
        return np.ones(len(self.target.responses))

    def tabulate_effects(self, effects: np.ndarray, are_coefficients: bool) -> Table:
        """Return each marker's direction and strongest effect, from outputs x markers `effects`."""
        signed = effects * self.get_output_signs()[:, None]
        strongest = signed[np.abs(signed).argmax(axis=0), np.arange(signed.shape[1])]
        directions = ["up" if effect > 0 else "down" if effect < 0 else None for effect in strongest]
        coefficients = [effect if are_coefficients else None for effect in strongest.tolist()]
        return {"direction": directions, "coefficient": coefficients}

    @abstractmethod
    def tabulate_predictions(self, predictions: Predictions) -> Table: ...


class ClassLink(Link[ClassTarget]):
    """The classification link. Probabilities assume the training class frequencies; predicted classes, the weights."""

    def get_calibration(self, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        shifts = np.log(np.bincount(self.target.class_codes) / np.bincount(self.target.class_codes, weights))
        shifts = np.diff(shifts) if len(self.target.responses) == 1 else shifts - shifts.mean()
        return LogisticLoss(self.target).logit_scale, shifts, shifts

    def to_predictions(self, eta: np.ndarray, thresholds: np.ndarray) -> Predictions:
        decisions, fitted, present = eta - thresholds[:, None], compute_probabilities(eta), self.target.present_classes
        if len(eta) == 1:
            decisions, fitted = np.vstack([-decisions, decisions]), np.vstack([compute_probabilities(-eta), fitted])
        scores = np.full((eta.shape[1], len(self.target.names)), decisions.min(initial=0) - 1)
        probabilities = np.zeros(scores.shape)
        scores[:, present], probabilities[:, present] = decisions.T, fitted.T
        return Predictions(present[decisions.argmax(axis=0)], scores, probabilities)

    def find_decision_threshold(self, sensitivity: float, scores: np.ndarray) -> float:
        sign = self.get_output_signs()[0]
        if not len(positives := sign * scores[self.target.values == self.target.positive]):
            return 0.0
        return float(sign * (np.quantile(positives, 1 - sensitivity, method="lower") - THRESHOLD_MARGIN))

    def get_coefficient_names(self) -> list[str]:
        names = self.target.names
        return ["coefficient"] if len(names) == 2 else [f"coefficient_{name}" for name in names]

    def get_output_titles(self) -> list[str]:
        names, positive = self.target.names, self.target.positive
        if len(names) > 2:
            return [f"margin of {name}" for name in names]
        return [f"log odds of {names[1 if positive is None else positive]}"]

    def get_output_signs(self) -> np.ndarray:
        return super().get_output_signs() * (-1 if len(self.target.names) == 2 and self.target.positive == 0 else 1)

    def tabulate_effects(self, effects: np.ndarray, are_coefficients: bool) -> Table:
        table = super().tabulate_effects(effects, are_coefficients)
        if len(self.target.names) > 2:
            table["marks"] = self.target.get_names(np.abs(effects).argmax(axis=0))
        return table

    def tabulate_predictions(self, predictions: Predictions) -> Table:
        """Return the prediction columns. The decision score is for the positive class, or else the predicted one."""
        names, positive, scores = self.target.names, self.target.positive, predictions.scores
        if positive is not None and len(names) > 2:
            scores = compute_class_margins(scores)
        scores = scores[np.arange(len(scores)), predictions.predicted if positive is None else positive]
        table: Table = {"predicted_class": self.target.get_names(predictions.predicted)}
        table["decision_score"] = scores.tolist()
        if (probabilities := predictions.probabilities) is None:
            return table
        if len(names) == 2:
            return table | {"probability": probabilities[:, positive].tolist()}
        return table | {f"probability_{name}": column for name, column in zip(names, probabilities.T.tolist())}


class IdentityLink(Link[ContinuousTarget]):
    def get_calibration(self, weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        return self.target.unit, np.array([self.target.center]), np.zeros(1)

    def tabulate_predictions(self, predictions: Predictions) -> Table:
        return {"predicted_value": predictions.predicted.tolist()}


class HazardLink(Link[SurvivalTarget]):
    def get_output_titles(self) -> list[str]:
        return ["log hazard ratio"]

    def fit_baseline_hazard(self, eta: np.ndarray) -> np.ndarray:
        times, hazards = self.target.risk_sets.times, self.target.risk_sets.compute_cumulative_hazard(eta[0])
        steps = np.union1d(np.flatnonzero(np.diff(hazards, prepend=0)), len(times) - 1)
        knots = steps[np.linspace(0, len(steps) - 1, min(len(steps), MAX_KNOTS)).round().astype(int)]
        return np.column_stack([times[knots], hazards[knots]])

    def predict_survival(self, predictions: Predictions, baseline_hazard: np.ndarray, times: Sequence[float]) -> Table:
        knots, hazards = baseline_hazard.T
        table: Table = {}
        for time in times:
            if not 0 <= time <= knots[-1]:
                raise InputError(f"the training samples cover times from 0 to {knots[-1]:g}, and not {time:g}")
            hazard = np.append(0, hazards)[knots.searchsorted(time, "right")]
            table[f"survival_at_{time:.12g}"] = np.exp(-hazard * np.exp(predictions.predicted)).tolist()
        return table

    def tabulate_predictions(self, predictions: Predictions) -> Table:
        return {"risk": predictions.predicted.tolist()}


_LINKS: dict[type, type[Link]] = {ClassTarget: ClassLink, ContinuousTarget: IdentityLink, SurvivalTarget: HazardLink}


def get_link(target: Target) -> Link:
    return _LINKS[type(target)](target)
