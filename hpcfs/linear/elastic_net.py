"""The elastic net for any loss, by proximal Newton steps on a working set of columns."""

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.kernels.jit import kernel
from hpcfs.linear.losses import get_loss
from hpcfs.linear.ridge import MIN_PENALTY, compute_hessian
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block

MAX_ENTERING = 50
"""The maximum number of columns that enter a small working set at a time."""
MAX_ITERATIONS, MAX_SWEEPS = 500, 200
TOLERANCE = 1e-8
"""The weighted mean square of a step of the linear predictor at which a fit has converged."""
SWEEP_TOLERANCE_RATIO = 1e-4
"""Sweeps end when their largest update has fallen to this fraction of the first sweep's."""
MAX_CURVATURE_CHANGE = 0.3
"""The relative change of the samples' curvatures at which the Hessian is computed again."""


@kernel
def _descend_coordinates(
    hessian: np.ndarray, l1: np.ndarray, l2: np.ndarray, tolerance: float, gradient: np.ndarray, beta: np.ndarray
) -> None:
    """Minimize a penalized quadratic in `beta`, and update its negative `gradient`. Most sweeps skip the zeros."""
    is_full, threshold = True, tolerance
    for sweep in range(MAX_SWEEPS):
        largest = 0.0
        for index in range(len(beta)):
            if (beta[index] or is_full) and hessian[index, index] > 0:
                row = hessian[index]
                pull = gradient[index] + row[index] * beta[index]
                updated = np.sign(pull) * max(0.0, abs(pull) - l1[index]) / (row[index] + l2[index])
                change = np.float32(updated - beta[index])
                if change:
                    beta[index] = updated
                    largest = max(largest, row[index] * change * change)
                    for other in range(len(row)):
                        gradient[other] -= change * row[other]
        if not sweep:
            threshold = max(tolerance, SWEEP_TOLERANCE_RATIO * largest)
        if is_full and largest <= threshold:
            return
        is_full = largest <= threshold


class ElasticNet:
    """A model of a single-precision `design`, inputs x samples, whose first `nuisance_count` inputs are unpenalized.

    The penalty is that of glmnet. A sample of weight 0 is held out, and `eta` includes its prediction. The rows of
    `design` are reordered in place, so that the members, which are or have been near entering, come first.
    """

    def __init__(
        self, target: Target, design: np.ndarray, nuisance_count: int, weights: np.ndarray, coefficients: np.ndarray
    ) -> None:
        self.loss, self.design, self.weights, self.nuisance_count = get_loss(target), design, weights, nuisance_count
        self._order, self._beta, self._member_count = np.arange(len(design)), coefficients.astype(float), 0
        self._hessian, self._hessian_curvature = np.zeros((0, 0), np.float32), np.full(len(weights), np.inf)
        self._add_members(np.flatnonzero(coefficients.any(axis=0) | (self._order < nuisance_count)))
        self.eta = self._predict(self._beta[:, : self._member_count])
        self.residuals, self._curvature = self._compute_derivatives(self.eta)
        self._gradients = self.residuals @ self.design.T

    @property
    def coefficients(self) -> np.ndarray:
        return self._beta[:, np.argsort(self._order)]

    def _add_members(self, inputs: np.ndarray) -> None:
        """Move the ascending `inputs`, which are not members, to directly after the members."""
        for position, index in enumerate(inputs.tolist(), self._member_count):
            for array in (self.design, self._order, self._beta.T) if position != index else ():
                array[[position, index]] = array[[index, position]]
        self._member_count += len(inputs)

    def _predict(self, beta: np.ndarray) -> np.ndarray:
        return (beta.astype(np.float32) @ self.design[: self._member_count]).astype(float)

    def _compute_derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals, curvature = self.loss.compute_derivatives(eta[None], self.weights[None, None])
        return residuals[0].astype(np.float32), curvature[0, 0]

    def _update_hessian(self) -> bool:
        """Extend the Hessian to all members. Compute it again, and return True, if the curvatures have changed much."""
        members, known = self.design[: self._member_count], len(self._hessian)
        if np.abs(self._curvature - self._hessian_curvature).sum() > MAX_CURVATURE_CHANGE * self._curvature.sum():
            self._hessian = compute_hessian(members, self._curvature).astype(np.float32)
            self._hessian_curvature = self._curvature
            return True
        if known < len(members):
            rows = (members[known:] * self._hessian_curvature.astype(np.float32)) @ members.T
            self._hessian = np.vstack([np.hstack([self._hessian, rows[:, :known].T]), rows])
        return False

    def _solve_members(self, l1_penalty: float, l2_penalty: float, tolerance: float) -> None:
        """Fit the members by proximal Newton steps, with Nesterov's momentum while the Hessian overstates curvature."""
        members, current = self.design[: self._member_count], self._beta[:, : self._member_count]
        is_penalized = np.arange(len(members)) >= self.nuisance_count
        l1, l2 = l1_penalty * is_penalized, np.where(is_penalized, l2_penalty, MIN_PENALTY**2)
        point, point_eta, step_count, damping = current.copy(), self.eta, 0, 1.0
        gradients = self.residuals @ members.T
        for _ in range(MAX_ITERATIONS):
            damping = 1.0 if self._update_hessian() else damping
            beta = point.copy()
            for gradient, row in zip(gradients / np.float32(damping), beta):
                _descend_coordinates(self._hessian, l1 / damping, l2 / damping, tolerance / 10, gradient, row)
            change = self._predict(beta - point)
            size, eta = float(np.square(change).sum(axis=0) @ self._hessian_curvature), point_eta + change
            derivatives = self._compute_derivatives(eta)
            secant = np.vdot(self.residuals - derivatives[0], change)
            if size > tolerance and secant > 1.5 * damping * size:  # the Hessian understates the curvature
                damping *= 2
                continue
            is_aligned = np.vdot(change * self._hessian_curvature, eta - self.eta) > 0
            step_count = step_count + 1 if is_aligned and size > tolerance and secant < damping * size / 2 else 0
            momentum = step_count / (step_count + 3)
            point, point_eta = beta + momentum * (beta - current), eta + momentum * (eta - self.eta)
            current[:], self.eta = beta, eta
            self.residuals, self._curvature = self._compute_derivatives(point_eta) if momentum else derivatives
            if size <= tolerance:
                return
            gradients = self.residuals @ members.T
        self.residuals, self._curvature = self._compute_derivatives(self.eta)

    def solve(self, l1_penalty: float, l1_ratio: float, tolerance: float = TOLERANCE) -> None:
        """Fit at `l1_penalty`, the largest gradient of a zero coefficient."""
        l2_penalty, is_solved = l1_penalty * (1 / l1_ratio - 1) * self.loss.coefficient_unit, False
        while True:
            outside = np.abs(self._gradients[:, self._member_count :]).max(axis=0)
            if is_solved and outside.max(initial=0) <= l1_penalty:
                return
            # Once the strongest inputs have entered, their near copies often need not.
            entering = np.argsort(-outside, kind="stable")[: max(MAX_ENTERING, self._member_count // 6)]
            self._add_members(self._member_count + np.sort(entering[outside[entering] > l1_penalty]))
            self._solve_members(l1_penalty, l2_penalty, tolerance)
            self._gradients[:, self._member_count :] = self.residuals @ self.design[self._member_count :].T
            is_solved = True


def fit_lasso(target: Target, X: Block, penalty_ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and absolute gradients at `penalty_ratio` times the penalty that selects nothing."""
    weights, intercept = target.compute_sample_weights(balanced=False), np.ones((1, len(target)), np.float32)
    model, working = ElasticNet(target, intercept, 1, weights, np.zeros((1, 1))), np.zeros(0, int)
    gradients = np.abs(model.residuals[0] @ X)
    penalty, coefficients = penalty_ratio * gradients.max(), np.zeros(X.shape[1])
    while len(entering := np.setdiff1d(np.flatnonzero(gradients > penalty), working)):
        working = np.union1d(working, entering[np.argsort(-gradients[entering], kind="stable")[:MAX_ENTERING]])
        block = blocks.to_dense(X[:, working])
        design = np.vstack([intercept, (block - block.mean(axis=0)).T], dtype=np.float32)
        model = ElasticNet(target, design, 1, weights, np.append(model.coefficients[0, 0], coefficients[working])[None])
        model.solve(penalty, l1_ratio=1)
        coefficients[working], gradients = model.coefficients[0, 1:], np.abs(model.residuals[0] @ X)
    return coefficients, gradients
