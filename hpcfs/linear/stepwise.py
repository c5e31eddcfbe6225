"""Forward selection and backward elimination for a ridge model of any target, on many rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcfs.data.targets.base import Target
from hpcfs.kernels.algebra import multiply_squares
from hpcfs.linear.losses import get_loss
from hpcfs.linear.ridge import MIN_PENALTY, fit_large_ridge

PREFETCHED_ROWS = 48
"""The number of rows of the Hessian that one matrix product computes: those of the best candidates of the moment."""
MIN_BATCH_SIZE = 16
"""A model is refitted after this many picks, or once its size has doubled if that takes more."""
MIN_UNEXPLAINED = 0.01
"""The fraction of a candidate's variance that the model must leave unexplained; otherwise it is a near copy."""
COPY_FACTOR = 1e-6
"""The factor on the statistic of a near copy, which puts it after all other candidates."""
TINY = 1e-30
type Threshold = Callable[[int], float]
"""Maps a model's feature count to the score statistic that its last feature needs."""


class Design(NamedTuple):
    X: np.ndarray
    """Inputs x rows, standardized, in single precision."""
    nuisance_count: int
    """The number of leading inputs that are in every model without a penalty. The first is the intercept."""
    target: Target
    groups: np.ndarray | None
    ridge: float


class StepwiseModel:
    """A model of the inputs `picks` of a design. A row of weight 0 is held out, and `eta` includes its prediction."""

    def __init__(self, design: Design, weights: np.ndarray, features: np.ndarray) -> None:
        self.design, self.X, self.weights, self.loss = design, design.X, weights, get_loss(design.target)
        self.picks = np.append(np.arange(design.nuisance_count), features)
        self.ridges = np.where(np.arange(len(self.X)) < design.nuisance_count, MIN_PENALTY, design.ridge)
        self.coefficients = np.zeros((len(design.target.responses), len(self.picks)))
        self.excess = 0.0
        """The sum of the amounts by which the added features exceeded their thresholds."""
        self.refit()

    @property
    def features(self) -> np.ndarray:
        return self.picks[self.design.nuisance_count :]

    def refit(self) -> None:
        inputs, ridges = self.X[self.picks], self.ridges[self.picks]
        self.coefficients = fit_large_ridge(self.design.target, inputs, self.weights, ridges, start=self.coefficients)
        self.eta = (self.coefficients.astype(np.float32) @ inputs).astype(float)
        derivatives = self.loss.compute_derivatives(self.eta[None], self.weights[None, None])
        self.residuals, self.curvature = derivatives[0][0].astype(np.float32), derivatives[1][0, 0].astype(np.float32)

    def compute_expected_variances(self) -> np.ndarray:
        """Return the variance of each row's residuals if the model holds, for one degree of freedom."""
        row_count = int(np.count_nonzero(self.weights))
        inflation = row_count / max(1, row_count - len(self.picks))
        return inflation * self.loss.compute_residual_variances(self.eta, self.weights) / self.loss.dof

    def _compute_variances(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each input's diagonal entry of the Hessian, and the variance of its gradient divided by that.

        The variance is the larger of the model's and the empirical one, which allows for rare values and for groups.
        """
        observed = np.square(self.residuals).sum(axis=0) / self.loss.dof
        sums, vectors = np.empty((3, len(X))), np.array([self.curvature, self.compute_expected_variances(), observed])
        multiply_squares(X, vectors.astype(np.float32), sums)
        if (groups := self.design.groups) is not None:
            members = (sparse.csr_array((part, (groups, np.arange(len(groups))))) for part in self.residuals)
            sums[2] = np.maximum(sums[2], sum(np.square(part @ X.T).sum(axis=0) for part in members) / self.loss.dof)
        return sums[0], sums[1:].max(axis=0) / (sums[0] + TINY) + TINY

    def _compute_hessian_rows(self, inputs: np.ndarray, X: np.ndarray) -> np.ndarray:
        return ((self.X[inputs] * self.curvature) @ X.T).astype(float)

    def add_features(self, count: int, threshold: Threshold | None = None) -> int:
        """Add up to `count` features by score tests at the current fit, and return their number."""
        (variances, dispersions), size = self._compute_variances(self.X), len(self.picks)
        rows, factors = self._compute_hessian_rows(self.picks, self.X), np.zeros((size + count, len(self.X)))
        inverse_factor = np.linalg.inv(np.linalg.cholesky(rows[:, self.picks] + np.diag(self.ridges[self.picks])))
        factors[:size] = inverse_factor @ rows
        unexplained = variances + self.ridges - np.square(factors[:size]).sum(axis=0)
        gradients = (self.residuals @ self.X.T).astype(float)
        gradients -= (
            (gradients[:, self.picks] - self.ridges[self.picks] * self.coefficients)
            @ inverse_factor.T
            @ (factors[:size])
        )
        # The penalty leaves some variance unexplained even in an exact copy of a pick.
        max_copy_variances = self.ridges * (1 + variances / (variances + self.ridges)) + MIN_UNEXPLAINED * variances
        is_open = np.ones(len(self.X), bool)
        is_open[self.picks] = False
        cached_rows: dict[int, np.ndarray] = {}
        for step in range(size, size + count):
            statistics = np.square(gradients).sum(axis=0) / (np.maximum(unexplained, self.ridges) * dispersions)
            statistics[unexplained < max_copy_variances] *= COPY_FACTOR
            statistics = np.where(is_open, statistics, -1).astype(np.float32)
            best = int(statistics.argmax())
            if (excess := statistics[best] - (threshold(len(self.features) + 1) if threshold else 0)) < 0:
                break
            self.excess += float(excess)
            if best not in cached_rows:
                uncached = [index for index in np.argsort(-statistics, kind="stable") if index not in cached_rows]
                inputs = np.array(uncached[: min(PREFETCHED_ROWS, 4 * (size + count - step))])
                cached_rows |= dict(zip(inputs.tolist(), self._compute_hessian_rows(inputs, self.X)))
            pivot = np.sqrt(max(unexplained[best], self.ridges[best]))
            factors[step] = (cached_rows[best] - factors[:step, best] @ factors[:step]) / pivot
            gradients -= np.outer(gradients[:, best] / pivot, factors[step])
            unexplained -= np.square(factors[step])
            self.picks, is_open[best] = np.append(self.picks, best), False
        self.coefficients = np.pad(self.coefficients, [(0, 0), (0, len(self.picks) - size)])
        return len(self.picks) - size

    def grow_to_size(self, size: int, threshold: Threshold | None = None) -> None:
        """Add features until the model has `size`, or until none passes `threshold`."""
        while (count := min(size - len(self.features), max(MIN_BATCH_SIZE, len(self.features)))) > 0:
            if added_count := self.add_features(count, threshold):
                self.refit()
            if added_count < count:
                return

    def remove_features(self, threshold: Threshold, kept_count: int) -> None:
        """Remove the features that fail `threshold` by a Wald test, weakest first. The first `kept_count` stay."""
        inputs, size = self.X[self.picks], len(self.picks)
        dispersions, is_kept = self._compute_variances(inputs)[1], np.ones(size, bool)
        covariance = np.linalg.inv(self._compute_hessian_rows(self.picks, inputs) + np.diag(self.ridges[self.picks]))
        while len(removable := np.flatnonzero(is_kept)[self.design.nuisance_count + kept_count :]):
            variances = np.diag(covariance)[removable] * dispersions[removable]
            statistics = np.square(self.coefficients[:, removable]).sum(axis=0) / variances
            if statistics.min() >= threshold(len(removable) + kept_count):
                break
            weakest = removable[statistics.argmin()]
            slopes, is_kept[weakest] = covariance[weakest] / covariance[weakest, weakest], False
            self.coefficients -= np.outer(self.coefficients[:, weakest], slopes)
            covariance -= np.outer(covariance[weakest], slopes)
        if not is_kept.all():
            self.picks, self.coefficients = self.picks[is_kept], self.coefficients[:, is_kept]
            self.refit()
