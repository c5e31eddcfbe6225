"""Forward selection for a ridge model of any target, on several weightings of the rows at once.

A smooth loss distinguishes subsets that make the same number of errors, and a score test ranks every
candidate without fitting it.
"""

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.kernels.algebra import LANES
from hpcfs.linear.losses import get_loss
from hpcfs.selection.consensus.forward_kernels import refit_models, run_score_tests
from hpcfs.selection.consensus.priors import combine_responses

SHORTLIST_LENGTH = 96
"""The number of candidates, the best by their gradient alone, that get the full score test."""
MAX_SINGLE_STEPS = 30
"""The model size from which each step adds several features."""
NEAR_COPY_COSINE = 0.97
INTERCEPT_RIDGE = 1e-6
NEWTON_STEPS = 2
Offset = np.ndarray | float


class ForwardModels:
    """`X` is candidates x rows, and `weights` is models x rows with row sums of 1. `offset` is added to `eta`."""

    def __init__(
        self, X: np.ndarray, target: Target, weights: np.ndarray, ridges: np.ndarray, max_size: int, offset: Offset = 0
    ) -> None:
        self.weights, self.target, self.offset = weights[:, None], target, offset
        self.X = np.pad(X, [(0, 0), (0, -len(target) % LANES)])
        self.squares, self.ridges = np.square(self.X), ridges.astype(np.float32)
        n_models, n_outputs, n_inputs, n_rows = len(weights), len(target.responses), max_size + 1, self.X.shape[1]
        self.picks = np.zeros((n_models, 0), np.int64)
        self._design = np.zeros((n_models, n_inputs, n_rows), np.float32)
        self._design[:, 0] = 1
        self._penalties = np.full((n_models, n_inputs), INTERCEPT_RIDGE)
        self._coefficients = np.zeros((n_models, n_outputs, n_inputs))
        self._derivatives = np.zeros((n_models, 1 + n_outputs, n_rows), np.float32)
        self._factors = np.zeros((n_models, n_inputs + 1, n_inputs))  # Cholesky factors, each with a scratch row
        self._n_inputs, self._n_factored = 1, 0
        self._variances: np.ndarray | None = None
        self._update_derivatives()

    def _update_derivatives(self) -> None:
        """Recompute the linear predictors `eta`, and the loss's curvature and residuals at them."""
        n_inputs, n_rows = self._n_inputs, len(self.target)
        sums = self._coefficients[:, :, :n_inputs].astype(np.float32) @ self._design[:, :n_inputs]
        self.eta = sums[:, :, :n_rows].astype(float) + self.offset
        residuals, curvature = get_loss(self.target).compute_derivatives(self.eta, self.weights)
        curvature = curvature.astype(np.float32)
        if not np.array_equal(curvature, self._derivatives[:, :1, :n_rows]):  # constant for least squares
            self._n_factored, self._variances = 0, None
        self._derivatives[:, :1, :n_rows], self._derivatives[:, 1:, :n_rows] = curvature, residuals

    def _take_newton_step(self, coefficients: np.ndarray) -> None:
        scratch, sizes = np.empty(self._design.shape[2], np.float32), (self._n_factored, self._n_inputs)
        refit_models(self._design, self._derivatives, self._penalties, sizes, self._factors, coefficients, scratch)
        self._n_factored = self._n_inputs

    def add_features(self, picks: np.ndarray) -> None:
        """Append each row of `picks` to the corresponding model, and refit by Newton's method."""
        new = slice(self._n_inputs, self._n_inputs + picks.shape[1])
        self._design[:, new], self._penalties[:, new] = self.X[picks], self.ridges[picks]
        self.picks, self._n_inputs = np.hstack([self.picks, picks]), new.stop
        for _ in range(NEWTON_STEPS):
            self._take_newton_step(self._coefficients)
            self._update_derivatives()

    def _find_best_candidates(self, priors: np.ndarray, count: int, distinct: bool) -> np.ndarray:
        """Return models x `count`: the candidates with the highest score statistic times `priors`."""
        self._take_newton_step(np.empty((len(self.picks), 0, 0)))  # with no outputs, this only factors the Hessians
        models, curvature = np.arange(len(self.picks))[:, None], self._derivatives[:, :1]
        gradients = self._derivatives[:, 1:].reshape(-1, self.X.shape[1]) @ self.X.T
        squared_gradients = combine_responses(gradients.reshape(len(models), -1, len(priors)), 1)
        squared_gradients += 1e-20
        squared_gradients *= priors
        squared_gradients[models, self.picks] = -1
        if self._variances is None:
            self._variances = curvature[:, 0] @ self.squares.T
            self._variances += self.ridges
        ratios, length = squared_gradients / self._variances, min(max(SHORTLIST_LENGTH, 2 * count), len(priors))
        min_ratios = np.partition(ratios, -length, axis=1)[:, -length].copy()
        shortlists, scores = np.zeros((len(models), length), np.int64), np.empty((len(models), length), np.float32)
        weighted, best_only = self._design[:, : self._n_inputs] * curvature, count == 1 and not distinct
        candidates = squared_gradients, self._variances, ratios, self.ridges
        run_score_tests(self.X, weighted, self._factors, candidates, min_ratios, best_only, shortlists, scores)
        if distinct and self.picks.size:
            selected, block = self._design[:, 1 : self._n_inputs], self.X[shortlists].swapaxes(1, 2)
            norms = np.linalg.norm(selected, axis=2)[:, :, None] * np.linalg.norm(block, axis=1)[:, None]
            scores[(np.abs(selected @ block) > NEAR_COPY_COSINE * norms).any(axis=1)] *= 1e-9
        # Single precision hides rounding differences between tied scores, so the lowest candidate index wins.
        order = scores.argmax(axis=1)[:, None] if count == 1 else np.argsort(-scores, axis=1, kind="stable")[:, :count]
        return shortlists[models, order]

    def grow_to_size(self, size: int, priors: np.ndarray, distinct: bool = False) -> None:
        """Add the best candidates until each model has `size` features. With `distinct`, near copies come last."""
        priors = priors.astype(np.float32)
        while (n_selected := self.picks.shape[1]) < size:
            count = 1 if n_selected < MAX_SINGLE_STEPS else min(size - n_selected, n_selected // 8)
            self.add_features(self._find_best_candidates(priors, count, distinct))
