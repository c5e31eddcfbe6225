"""Sequential minimal optimization (SMO): fast for few points or from a warm start."""

import numpy as np

from hpcfs.kernels.jit import jit_no_refcount
from hpcfs.kernels.simd import load, multiply_add, reduce_max, reduce_min, splat, store, where
from hpcfs.scoring.svm_problem import LANES, SPARE_ROWS, Problem

TOLERANCE = 1e-3
"""The gap between residuals at which a solution is accepted, as in libsvm."""
MIN_CURVATURE = 1e-12
"""Replaces the zero distance between duplicate points, as in libsvm."""


@jit_no_refcount
def _compute_gram_row(problem: Problem, point: int, spare: int) -> int:
    """Compute the Gram matrix row of `point`, in scratch row `spare` if the cache is full, and return its index."""
    points, slot = problem.points, problem.slot
    size = len(problem.sign)
    row = len(problem.gram) - SPARE_ROWS + spare
    if slot[-1] < len(problem.gram) - SPARE_ROWS:
        row = slot[point] = slot[-1]
        slot[-1] += 1
    for i in range(0, size, LANES):
        product = splat(np.float32(0), LANES)
        for feature in range(len(points)):
            product = multiply_add(load(points, feature * size + i, LANES), points[feature, np.uint64(point)], product)
        store(problem.gram, row * size + i, product)
    return row


@jit_no_refcount
def solve_smo(problem: Problem, tolerance: float, max_steps: int) -> tuple[float, float]:
    """Optimize `problem.beta` with second-order pair selection (Fan, Chen and Lin 2005); return intercept and gap."""
    beta, low, high, residual = problem.beta, problem.low, problem.high, problem.residual
    gram, norms, indices, slot = problem.gram, problem.norms, problem.indices, problem.slot
    size = len(beta)
    infinity = splat(np.float32(np.inf), LANES)
    zero = splat(np.float32(0), LANES)
    delta = np.float32(0)
    row_up = row_down = 0
    for step in range(max_steps + 1):
        maxima = zero - infinity
        max_indices = zero
        for i in range(0, size, LANES):
            values = load(residual, i, LANES)
            if step:
                change = load(gram, row_down * size + i, LANES) - load(gram, row_up * size + i, LANES)
                values = multiply_add(change, delta, values)
                store(residual, i, values)
            values = where(load(beta, i, LANES) < load(high, i, LANES), values, -np.inf)
            max_indices = where(values > maxima, load(indices, i, LANES), max_indices)
            maxima = max(values, maxima)
        maximum = reduce_max(maxima)
        up = np.uint32(reduce_max(where(maxima == maximum, max_indices, 0)))
        row_up = slot[up] if slot[up] >= 0 else _compute_gram_row(problem, up, 0)
        minima = infinity
        gains = gain_indices = zero
        norm = norms[up]
        for i in range(0, size, LANES):
            values = where(load(beta, i, LANES) > load(low, i, LANES), load(residual, i, LANES), np.inf)
            minima = min(values, minima)
            gap = min(values - maximum, 0)
            curvature = multiply_add(load(gram, row_up * size + i, LANES), -2, load(norms, i, LANES) + norm)
            gain = gap * gap / max(curvature, MIN_CURVATURE)
            gain_indices = where(gain > gains, load(indices, i, LANES), gain_indices)
            gains = max(gain, gains)
        minimum = reduce_min(minima)
        if not maximum - minimum >= tolerance or step == max_steps:
            break
        down = np.uint32(reduce_max(where(gains == reduce_max(gains), gain_indices, 0)))
        row_down = slot[down] if slot[down] >= 0 else _compute_gram_row(problem, down, 1)
        distance = norm + norms[down] - np.float32(2) * gram[np.uint64(row_up), down]
        max_increase, max_decrease = high[up] - beta[up], beta[down] - low[down]
        delta = min((maximum - residual[down]) / max(distance, np.float32(MIN_CURVATURE)), max_increase, max_decrease)
        beta[up] = high[up] if delta == max_increase else beta[up] + delta
        beta[down] = low[down] if delta == max_decrease else beta[down] - delta
    return (maximum + minimum) / 2, maximum - minimum
