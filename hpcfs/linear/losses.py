"""The loss of each kind of target. `eta` is the linear predictor."""

from abc import ABC, abstractmethod

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.data.targets.classes import ClassTarget
from hpcfs.data.targets.continuous import CURVATURE, ContinuousTarget
from hpcfs.data.targets.risk_sets import TINY
from hpcfs.data.targets.survival import SurvivalTarget
from hpcfs.linear.concordance import compute_concordance, count_pairs


class Loss[T: Target](ABC):
    def __init__(self, target: T) -> None:
        self.target = target

    coefficient_unit = 1.0
    """The factor from `eta` to the unit in which other programs penalize coefficients."""

    @property
    def dof(self) -> int:
        """The degrees of freedom of one feature."""
        return max(1, len(self.target.responses) - 1)

    def compute_residual_variances(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the expected sum of squares of each sample's weighted residuals, for outputs x samples `eta`."""
        return weights * self.compute_derivatives(eta[None], weights[None, None])[1][0, 0]

    @abstractmethod
    def compute_values(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each sample's loss, for an `eta` of outputs x samples."""

    @abstractmethod
    def compute_derivatives(self, eta: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the negative gradient with respect to `eta`, and a diagonal Hessian that the outputs share.

        `eta` is models x outputs x samples; `weights` and the Hessian are models x 1 x samples.
        """

    @abstractmethod
    def compute_scores(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each model's accuracy, R² or C-index on the samples that its row of `weights` selects."""


def compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the softmax over the outputs of ... x outputs x samples; of one output, the logistic function."""
    if logits.shape[-2] == 1:
        return 0.5 + 0.5 * np.tanh(logits / 2)
    odds = logits - logits.max(axis=-2, keepdims=True)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=-2, keepdims=True)
    return odds


class LogisticLoss(Loss[ClassTarget]):
    @property
    def logit_scale(self) -> float:
        """The factor from `eta` to logits: 0.5 if multinomial, which keeps the shared Hessian an upper bound."""
        return 1.0 if len(self.target.responses) == 1 else 0.5

    @property
    def coefficient_unit(self) -> float:  # type: ignore[override]
        return self.logit_scale

    def compute_residual_variances(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        probabilities = compute_probabilities(self.logit_scale * eta)
        return np.square(weights) * (probabilities * (1 - probabilities)).sum(axis=0)

    def compute_values(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        logits = self.logit_scale * (np.vstack([0 * eta, eta]) if len(eta) == 1 else eta)
        logits -= logits.max(axis=0)
        return np.log(np.exp(logits).sum(axis=0)) - logits[self.target.class_codes, np.arange(len(self.target))]

    def compute_derivatives(self, eta: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities = compute_probabilities(self.logit_scale * eta)
        largest = probabilities.max(axis=1, keepdims=True)  # the likeliest class has the greatest variance
        residuals = np.subtract(self.target.responses, probabilities, out=probabilities, dtype=eta.dtype)
        residuals *= weights.astype(eta.dtype, copy=False)
        return residuals, largest * (1 - largest) * weights

    def compute_scores(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        predicted = eta[:, 0] > 0 if len(self.target.responses) == 1 else eta.argmax(axis=1)
        return ((predicted == self.target.class_codes) * weights).sum(axis=1)


class SquaredLoss(Loss[ContinuousTarget]):
    coefficient_unit = np.sqrt(CURVATURE)

    def compute_residual_variances(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.square(CURVATURE * weights) * (np.square(self.target.responses - eta)[0] @ weights)

    def compute_values(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return CURVATURE / 2 * np.square(self.target.responses - eta)[0]

    def compute_derivatives(self, eta: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return CURVATURE * weights * (self.target.responses - eta), CURVATURE * weights

    def compute_scores(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return 1 - CURVATURE * (np.square(self.target.responses - eta[:, 0]) * weights).sum(axis=1)


class CoxLoss(Loss[SurvivalTarget]):
    """The Cox partial likelihood. It has no intercept, so the gradient also shrinks the mean of `eta` to 0."""

    def compute_values(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        expected, hazards = self.target.risk_sets.compute_expected_events(eta[0], weights)
        return expected - self.target.events * np.log(hazards + TINY)

    def compute_derivatives(self, eta: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hessian = weights * self.target.risk_sets.compute_expected_events(eta, weights)[0]
        mean = (eta * weights).sum(axis=-1, keepdims=True)
        return self.target.events * weights - hessian * (1 + mean), hessian

    def compute_scores(self, eta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        events, times = self.target.events, self.target.times
        counts = (count_pairs(events[rows], times[rows], risks[rows]) for risks, rows in zip(eta[:, 0], weights > 0))
        return np.array([0.5 if score is None else score for score in map(compute_concordance, counts)])


_LOSSES: dict[type, type[Loss]] = {ClassTarget: LogisticLoss, ContinuousTarget: SquaredLoss, SurvivalTarget: CoxLoss}


def get_loss(target: Target) -> Loss:
    return _LOSSES[type(target)](target)
