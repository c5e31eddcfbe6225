"""A Newton SVM solver for many rows: the method of multipliers, with the weights as unknowns.

Each outer iteration smooths the hinge loss within a narrowing band around the margin. Only the few rows in the band
contribute to the Hessian, so a step costs about two passes over the data. It benefits from a warm start.
"""

import numpy as np

from hpcfs.kernels import simd
from hpcfs.kernels.algebra import dot_rows, factor_cholesky_row, solve_cholesky
from hpcfs.kernels.jit import jit_helper, jit_no_refcount, jit_separately
from hpcfs.kernels.simd import fabs, load, multiply_add, reduce_max, reduce_sum, splat, store, to_bitmask, where
from hpcfs.scoring.layout import copy_values
from hpcfs.scoring.svm_problem import LANES, Problem

INITIAL_WIDTH, WIDTH_DECAY = 0.2, 0.25
"""The initial band width, in margin units. A narrower band takes more steps, and a wider one contains more rows."""
MIN_WIDTH = 1e-3
"""The minimum band width, below which single precision cannot resolve the multipliers."""
COARSE_TOLERANCE = 0.25
"""Tolerance of the first fit, after which the problem shrinks to the points near the margin."""
INITIAL_RADIUS = 0.12
"""The shrinking radius, which the error of the first fit seldom exceeds. If it does, the radius is tripled."""
MIN_SHRINKING_POINTS = 256
"""The minimum point count for shrinking, which saves no time on smaller problems."""
INNER_TOLERANCE = 1.0
"""An outer iteration ends when a step changes no decision value by more than this fraction of the band width."""
MAX_STEPS = 120
"""The iteration limit. Convergence takes about ten steps, so a problem that reaches it is badly scaled."""
MAX_LINE_STEPS, LINE_TOLERANCE = 12, 0.02
"""A line search ends when the slope falls to LINE_TOLERANCE times its initial value."""
MIN_CURVATURE = 1e-3
"""Intercept damping, in units of one row of the band. Keeps the intercept step finite when the band is empty."""


@jit_no_refcount
def _compute_multipliers(problem: Problem, penalty: float, multipliers: np.ndarray, band: np.ndarray) -> int:
    """Write the updated `multipliers`, and the indices of the points inside the `band`; return their count."""
    count = 0
    for i in range(0, len(multipliers), LANES):
        low, high = load(problem.low, i, LANES), load(problem.high, i, LANES)
        unclipped = multiply_add(load(problem.residual, i, LANES), penalty, load(problem.beta, i, LANES))
        store(multipliers, i, min(max(unclipped, low), high))
        inside = to_bitmask(unclipped > low) & to_bitmask(unclipped < high)
        while inside:
            band[count] = i + simd.find_first_set(inside)
            count += 1
            inside &= inside - 1
    return count


@jit_no_refcount
def _factor_hessian(points: np.ndarray, band: np.ndarray, penalty: float, work: np.ndarray, system: np.ndarray) -> None:
    """Write the Cholesky factor of the Hessian to `system`. `work` is scratch space for the points in `band`."""
    n_features, length = len(points), -(-len(band) // LANES) * LANES
    for feature in range(n_features + 1):
        for index in range(len(band)):
            work[feature, index] = points[feature, np.uint64(band[index])] if feature < n_features else 1
        work[feature][len(band) : length] = 0
        dot_rows(work, feature + 1, work, feature * work.shape[1], length, system[feature])
        for other in range(feature + 1):
            system[feature, other] *= penalty
        system[feature, feature] += 1 if feature < n_features else MIN_CURVATURE * penalty
        factor_cholesky_row(system, feature)


@jit_no_refcount
def _project_step(points: np.ndarray, step: np.ndarray, deltas: np.ndarray) -> float:
    """Write the change of each decision value under `step` to `deltas`, and return the largest absolute change."""
    size, last = len(deltas), len(deltas) - LANES
    max_delta = splat(np.float32(0), LANES)
    for i in range(0, size, 4 * LANES):
        second, third, fourth = min(i + LANES, last), min(i + 2 * LANES, last), min(i + 3 * LANES, last)
        m0 = m1 = m2 = m3 = splat(np.float32(step[-1]), LANES)
        for feature in range(len(points)):
            start, weight = feature * size, np.float32(step[feature])
            m0 = multiply_add(load(points, start + i, LANES), weight, m0)
            m1 = multiply_add(load(points, start + second, LANES), weight, m1)
            m2 = multiply_add(load(points, start + third, LANES), weight, m2)
            m3 = multiply_add(load(points, start + fourth, LANES), weight, m3)
        store(deltas, i, m0)
        store(deltas, second, m1)
        store(deltas, third, m2)
        store(deltas, fourth, m3)
        max_delta = max(max(max_delta, max(fabs(m0), fabs(m1))), max(fabs(m2), fabs(m3)))
    return reduce_max(max_delta)


@jit_no_refcount
def _search_line(
    problem: Problem, fixed: np.ndarray, penalty: float, step: np.ndarray, deltas: np.ndarray, initial_slope: float
) -> float:
    """Return the step length that minimizes the piecewise quadratic loss along `step`."""
    linear, quadratic = -fixed[-1] * step[-1], 0.0
    for feature in range(len(problem.w)):
        linear += (problem.w[feature] - fixed[feature]) * step[feature]
        quadratic += step[feature] ** 2
    length, lower, upper = 1.0, 0.0, np.inf
    lower_slope, upper_slope = initial_slope, np.inf
    for _ in range(MAX_LINE_STEPS):
        gradient = curvature = splat(np.float32(0), LANES)
        for i in range(0, len(deltas), LANES):
            delta = load(deltas, i, LANES)
            residual = multiply_add(delta, -length, load(problem.residual, i, LANES))
            unclipped = multiply_add(residual, penalty, load(problem.beta, i, LANES))
            clipped = min(max(unclipped, load(problem.low, i, LANES)), load(problem.high, i, LANES))
            gradient = multiply_add(clipped, delta, gradient)
            curvature = curvature + where(clipped == unclipped, delta * delta, 0)
        slope = linear + length * quadratic - reduce_sum(gradient)
        if abs(slope) <= LINE_TOLERANCE * abs(initial_slope):
            break
        if slope < 0:
            lower, lower_slope = length, slope
        else:
            upper, upper_slope = length, slope
        length -= slope / (quadratic + penalty * reduce_sum(curvature))
        if not lower < length < upper:
            secant = lower + (upper - lower) * lower_slope / (lower_slope - upper_slope)
            length = 2 * lower if upper == np.inf else secant
    return length


@jit_helper
def _optimize_weights(problem: Problem, fixed: np.ndarray, cost: float, width: float, tolerance: float) -> float:
    """Optimize `problem.w` to `tolerance` from a band of `width`; return the intercept change, or NaN on failure.

    Residuals include the intercept here. `fixed` is the gradient of the omitted points, and `cost` the mean cost.
    """
    n_features, size = problem.points.shape
    beta, residual = problem.beta, problem.residual
    work = np.empty((n_features + 3, size), np.float32)
    gathered, multipliers, deltas = work[: n_features + 1], work[n_features + 1], work[n_features + 2]
    band = np.empty(size, np.int64)
    buffer = np.empty((n_features + 3, n_features + 1))
    system, gradient, step = buffer[: n_features + 1], buffer[n_features + 1], buffer[n_features + 2]
    intercept = 0.0
    for _ in range(MAX_STEPS):
        penalty = cost / width
        count = _compute_multipliers(problem, penalty, multipliers, band)
        dot_rows(problem.points, n_features, multipliers, 0, size, gradient)
        sums = splat(np.float32(0), LANES)
        for i in range(0, size, LANES):
            sums = sums + load(multipliers, i, LANES)
        for feature in range(n_features):
            step[feature] = gradient[feature] = gradient[feature] + fixed[feature] - problem.w[feature]
        step[n_features] = gradient[n_features] = reduce_sum(sums) + fixed[n_features]
        _factor_hessian(problem.points, band[:count], penalty, gathered, system)
        solve_cholesky(system, step)
        max_delta, initial_slope = _project_step(problem.points, step, deltas), 0.0
        for feature in range(n_features + 1):
            initial_slope -= gradient[feature] * step[feature]
        is_small = not max_delta > tolerance / 10
        length = 1.0 if is_small else _search_line(problem, fixed, penalty, step, deltas, initial_slope)
        for feature in range(n_features):
            problem.w[feature] += length * step[feature]
        intercept += length * step[n_features]
        is_inner_converged = max_delta < max(INNER_TOLERANCE * width, tolerance)
        changes = splat(np.float32(0), LANES)
        for i in range(0, size, LANES):
            updated = multiply_add(load(deltas, i, LANES), -length, load(residual, i, LANES))
            store(residual, i, updated)
            if is_inner_converged:
                previous = load(beta, i, LANES)
                unclipped = multiply_add(updated, penalty, previous)
                clipped = min(max(unclipped, load(problem.low, i, LANES)), load(problem.high, i, LANES))
                changes = max(changes, fabs(clipped - previous))
                store(beta, i, clipped)
        if is_inner_converged:
            if max(reduce_max(changes) / penalty, max_delta) < tolerance:
                return intercept
            width = max(MIN_WIDTH, width * WIDTH_DECAY)
    return np.nan


@jit_helper
def _shrink_problem(problem: Problem, radius: float, fixed: np.ndarray) -> Problem:
    """Return the subproblem of points within `radius` of the margin, and write the others' gradient to `fixed`."""
    n_features, size = problem.points.shape
    active, count = np.empty(size, np.int64), 0
    fixed_beta = np.empty(size, np.float32)
    sums = splat(np.float32(0), LANES)
    for i in range(0, size, LANES):
        residual = load(problem.residual, i, LANES)
        low, high = load(problem.low, i, LANES), load(problem.high, i, LANES)
        bound = where(fabs(residual) < radius, splat(np.float32(0), LANES), where(residual > 0, high, low))
        store(fixed_beta, i, bound)
        sums = sums + bound
        inside = to_bitmask(fabs(residual) < radius) & to_bitmask(low < high)
        while inside:
            active[count] = i + simd.find_first_set(inside)
            count += 1
            inside &= inside - 1
    dot_rows(problem.points, n_features, fixed_beta, 0, size, fixed)
    fixed[n_features] = reduce_sum(sums)
    rows = np.zeros((n_features + 4, (count // LANES + 1) * LANES), np.float32)
    for feature in range(n_features):
        for index in range(count):
            rows[feature, index] = problem.points[feature, np.uint64(active[index])]
    low, high, beta, residual = rows[-4], rows[-3], rows[-2], rows[-1]
    for index, point in enumerate(active[:count]):
        low[index], high[index] = problem.low[point], problem.high[point]
        beta[index], residual[index] = (low[index] + high[index]) / 2, problem.residual[point]
    return Problem(rows[:n_features], problem.w, low, low, high, beta, residual, low, low, problem.gram, problem.slot)


@jit_no_refcount
def _reset_residuals(problem: Problem, intercept: float, radius: float) -> bool:
    """Recompute the residuals, and return True if no point beyond `radius` from the margin changed sides.

    Multipliers are reset to the midpoint of their bounds, which smooths the hinge symmetrically.
    """
    size, crossed = len(problem.beta), 0
    for i in range(0, size, LANES):
        previous = load(problem.residual, i, LANES)
        residual = load(problem.sign, i, LANES) - intercept
        for feature in range(len(problem.w)):
            residual = multiply_add(load(problem.points, feature * size + i, LANES), -problem.w[feature], residual)
        low, high = load(problem.low, i, LANES), load(problem.high, i, LANES)
        crossed |= to_bitmask(fabs(previous) > radius) & to_bitmask(previous * residual < 0) & to_bitmask(low < high)
        store(problem.residual, i, residual)
        store(problem.beta, i, (low + high) * 0.5)
    return not crossed


@jit_separately
def solve_newton(problem: Problem, intercept: float, tolerance: float) -> float:
    """Solve from `problem.w` and `intercept`; return the intercept, or NaN on failure. Only `w` is valid afterwards."""
    fixed = np.zeros(len(problem.w) + 1)
    costs = counts = splat(np.float32(0), LANES)
    for i in range(0, len(problem.beta), LANES):
        bounds = load(problem.high, i, LANES) - load(problem.low, i, LANES)
        costs, counts = costs + bounds, counts + where(bounds > 0, splat(np.float32(1), LANES), 0)
    cost, radius = reduce_sum(costs) / reduce_sum(counts), INITIAL_RADIUS
    _reset_residuals(problem, intercept, 0.0)
    use_shrinking = len(problem.beta) >= MIN_SHRINKING_POINTS
    first_tolerance = COARSE_TOLERANCE if use_shrinking else tolerance
    intercept += _optimize_weights(problem, fixed, cost, INITIAL_WIDTH, first_tolerance)
    while use_shrinking and not np.isnan(intercept):
        subproblem = _shrink_problem(problem, radius, fixed)
        previous = problem.w.copy()
        change = _optimize_weights(subproblem, fixed, cost, INITIAL_WIDTH * WIDTH_DECAY, tolerance)
        if not np.isnan(change) and _reset_residuals(problem, intercept + change, radius):
            return intercept + change
        copy_values(previous, problem.w)
        _reset_residuals(problem, intercept, 0.0)
        radius *= 3
        intercept = intercept if radius < 100 * INITIAL_RADIUS else np.nan
    return intercept
