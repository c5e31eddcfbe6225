"""An interior-point SVM solver for badly scaled data, on which the other solvers fail."""

import numpy as np

from hpcfs.kernels.algebra import factor_cholesky_row, solve_cholesky
from hpcfs.kernels.jit import jit_no_refcount, jit_separately
from hpcfs.kernels.simd import load, multiply_add, reduce_max, reduce_sum, splat, store, where
from hpcfs.scoring.layout import copy_values
from hpcfs.scoring.svm_problem import LANES, Problem, refresh_residuals

DOUBLES = 4
"""Double-precision lanes per vector: the same number of bytes as LANES floats."""
MAX_STEPS = 100
"""The iteration limit; convergence takes a few dozen steps."""
MAX_INFEASIBILITY = 1e-6
"""Convergence also requires the infeasibility to fall below this fraction of its initial value."""
STEP_FRACTION = 0.99
"""The fraction of the maximum step that is taken, so that every variable stays positive."""
MIN_STEP = 1e-12
"""The minimum step length; a shorter step means that the method has stalled."""
N_VARIABLES = 4
"""alpha, upper, slack and excess are consecutive rows of the work array, as are their reciprocals."""
FIRST_VARIABLE, FIRST_RECIPROCAL = 1, 14


@jit_no_refcount
def _compute_dot(first: np.ndarray, second: np.ndarray) -> float:
    sums = splat(0.0, LANES)
    for i in range(0, len(first), LANES):
        sums = multiply_add(load(first, i, LANES), load(second, i, LANES), sums)
    return reduce_sum(sums)


@jit_separately
def solve_interior_point(problem: Problem, tolerance: float) -> float:
    """Solve `problem` to a relative gap of `tolerance` by Mehrotra's predictor-corrector; return the intercept.

    For each point, `upper` is cost - alpha, `slack` is its hinge loss and `excess` is its margin beyond 1.
    """
    n_features = len(problem.points)
    active = np.empty(len(problem.sign), np.int64)
    count = 0
    for point in range(len(active)):
        active[count] = point
        count += problem.high[point] > problem.low[point]
    size = -(-count // LANES) * LANES
    signed = np.zeros((n_features + 1, size))
    work = np.zeros((18, size))
    cost, alpha, upper, slack, excess = work[0], work[1], work[2], work[3], work[4]
    d_alpha, d_slack, d_excess, scaling, rhs = work[5], work[6], work[7], work[8], work[9]
    margin, excess_rhs, slack_rhs, scratch = work[10], work[11], work[12], work[13]
    inv_alpha, inv_upper, inv_slack, inv_excess = work[14], work[15], work[16], work[17]  # reciprocals
    for index in range(count):
        point = active[index]
        cost[index] = problem.high[point] - problem.low[point]
        alpha[index] = upper[index] = cost[index] / 2
        slack[index] = excess[index] = 1.0
        signed[n_features, index] = problem.sign[point]
        for feature in range(n_features):
            signed[feature, index] = problem.sign[point] * problem.points[feature, point]
    w, d_w = np.zeros(n_features + 1), np.zeros(n_features + 1)
    system = np.zeros((n_features + 1, n_features + 1))
    infeasibility = 1.0  # relative to its initial value
    for _ in range(MAX_STEPS):
        gap = _compute_dot(alpha, excess) + _compute_dot(upper, slack)
        objective = _compute_dot(cost, slack)
        for feature in range(n_features):
            objective += w[feature] ** 2 / 2
        if not gap > tolerance * objective and infeasibility < MAX_INFEASIBILITY:
            break
        for i in range(0, size, DOUBLES):
            is_active = load(cost, i, DOUBLES) > 0
            for row in range(N_VARIABLES):
                variable = load(work, (FIRST_VARIABLE + row) * size + i, DOUBLES)
                store(work, (FIRST_RECIPROCAL + row) * size + i, where(is_active, splat(1.0, DOUBLES) / variable, 0))
            ratios = load(slack, i, DOUBLES) * load(inv_upper, i, DOUBLES)
            ratios = ratios + load(excess, i, DOUBLES) * load(inv_alpha, i, DOUBLES)
            store(scaling, i, where(is_active, splat(1.0, DOUBLES) / ratios, 0))
            store(excess_rhs, i, splat(0.0, DOUBLES))
            store(slack_rhs, i, splat(0.0, DOUBLES))
        for row in range(n_features + 1):
            for i in range(0, size, DOUBLES):
                store(scratch, i, load(scaling, i, DOUBLES) * load(signed, row * size + i, DOUBLES))
            for column in range(row + 1):
                system[row, column] = _compute_dot(scratch, signed[column]) + (row == column and row < n_features)
            factor_cholesky_row(system, row)
        for is_corrector in range(2):
            for i in range(0, size, DOUBLES):
                targets = load(excess_rhs, i, DOUBLES) * load(inv_alpha, i, DOUBLES)
                targets = targets - load(slack_rhs, i, DOUBLES) * load(inv_upper, i, DOUBLES)
                store(rhs, i, load(scaling, i, DOUBLES) * (targets + 1 - load(margin, i, DOUBLES)))
                store(scratch, i, load(alpha, i, DOUBLES) + load(rhs, i, DOUBLES))
            for row in range(n_features + 1):
                d_w[row] = _compute_dot(signed[row], scratch) - (w[row] if row < n_features else 0.0)
            solve_cholesky(system, d_w)
            inv_steps = splat(1.0, DOUBLES)
            for i in range(0, size, DOUBLES):
                d_margin = splat(0.0, DOUBLES)
                for row in range(n_features + 1):
                    d_margin = multiply_add(load(signed, row * size + i, DOUBLES), d_w[row], d_margin)
                delta = load(rhs, i, DOUBLES) - load(scaling, i, DOUBLES) * d_margin
                old_excess, old_slack = load(excess, i, DOUBLES), load(slack, i, DOUBLES)
                inv_a, inv_u = load(inv_alpha, i, DOUBLES), load(inv_upper, i, DOUBLES)
                excess_step = (load(excess_rhs, i, DOUBLES) - old_excess * delta) * inv_a - old_excess
                slack_step = (load(slack_rhs, i, DOUBLES) + old_slack * delta) * inv_u - old_slack
                store(scratch, i, d_margin)
                store(d_alpha, i, delta)
                store(d_excess, i, excess_step)
                store(d_slack, i, slack_step)
                minimum = min(excess_step * load(inv_excess, i, DOUBLES), slack_step * load(inv_slack, i, DOUBLES))
                inv_steps = max(inv_steps, max(min(minimum, delta * inv_a) * -1, delta * inv_u))
            max_inv_step = reduce_max(inv_steps)
            if not is_corrector:
                # The complementarity products after a full step determine the gap after any shorter step.
                step_size = 1 / max_inv_step
                cross_term = _compute_dot(d_alpha, d_excess) - _compute_dot(d_alpha, d_slack)
                mu = (1 - step_size + step_size * step_size * cross_term / gap) ** 3 * gap / (2 * count)
                for i in range(0, size, DOUBLES):
                    store(excess_rhs, i, load(d_alpha, i, DOUBLES) * load(d_excess, i, DOUBLES) * -1 + mu)
                    store(slack_rhs, i, load(d_alpha, i, DOUBLES) * load(d_slack, i, DOUBLES) + mu)
        step_size = STEP_FRACTION / max_inv_step
        if not (step_size > MIN_STEP and np.isfinite(d_w[n_features])):
            break
        infeasibility *= 1 - step_size
        for row in range(n_features + 1):
            w[row] += step_size * d_w[row]
        for i in range(0, size, DOUBLES):
            store(alpha, i, multiply_add(load(d_alpha, i, DOUBLES), step_size, load(alpha, i, DOUBLES)))
            store(upper, i, multiply_add(load(d_alpha, i, DOUBLES), -step_size, load(upper, i, DOUBLES)))
            store(excess, i, multiply_add(load(d_excess, i, DOUBLES), step_size, load(excess, i, DOUBLES)))
            store(slack, i, multiply_add(load(d_slack, i, DOUBLES), step_size, load(slack, i, DOUBLES)))
            store(margin, i, multiply_add(load(scratch, i, DOUBLES), step_size, load(margin, i, DOUBLES)))
    copy_values(w[:n_features], problem.w)
    for index in range(count):
        problem.beta[active[index]] = problem.sign[active[index]] * min(alpha[index], cost[index])
    refresh_residuals(problem)
    return w[n_features]
