"""The linear soft-margin SVM problem with an intercept, shared by all solvers.

Solvers work on signed multipliers beta = y alpha between `low` and `high`, one of which is zero, and maintain the
residual y - w.x of every point. A point with equal bounds is only predicted.
"""

from typing import NamedTuple

import numpy as np

from hpcfs.kernels.algebra import LANES, dot_rows
from hpcfs.kernels.jit import jit_helper, jit_no_refcount
from hpcfs.kernels.simd import fabs, load, multiply_add, reduce_max, splat, store

MAX_GRAM_ELEMENTS = 1 << 24
"""Limits the cached rows of the Gram matrix to 64 MiB."""
SPARE_ROWS = 2
"""Scratch rows for the two points of an SMO step, used when the cache is full."""


class Problem(NamedTuple):
    points: np.ndarray
    """Features x padded points."""
    w: np.ndarray
    """One weight per feature. The following vectors have one entry per padded point."""
    sign: np.ndarray
    low: np.ndarray
    high: np.ndarray
    beta: np.ndarray
    residual: np.ndarray
    norms: np.ndarray
    """Squared Euclidean norms."""
    indices: np.ndarray
    """0, 1, 2, ... as floats, for vectorized argmax."""
    gram: np.ndarray
    """Rows of the Gram matrix, computed on first use and shared by all folds, followed by SPARE_ROWS."""
    slot: np.ndarray
    """Each point's row of `gram`, or -1; then the number of rows in use."""


@jit_helper
def create_problem(points: np.ndarray) -> Problem:
    """Return a problem over `points` (features x padded points), with signs and bounds still to be set."""
    size = points.shape[1]
    block = np.zeros((7, size), np.float32)  # one allocation for the seven vectors
    sign, low, high, beta = block[0], block[1], block[2], block[3]
    residual, norms, indices = block[4], block[5], block[6]
    for point in range(size):
        indices[point] = point
    for feature in range(len(points)):
        for i in range(0, size, LANES):
            values = load(points, feature * size + i, LANES)
            store(norms, i, multiply_add(values, values, load(norms, i, LANES)))
    gram = np.empty((min(size, MAX_GRAM_ELEMENTS // size) + SPARE_ROWS, size), np.float32)
    slot = np.full(size + 1, -1)
    slot[-1] = 0
    return Problem(points, np.zeros(len(points)), sign, low, high, beta, residual, norms, indices, gram, slot)


@jit_no_refcount
def refresh_weights(problem: Problem) -> None:
    dot_rows(problem.points, len(problem.points), problem.beta, 0, len(problem.beta), problem.w)


@jit_no_refcount
def refresh_residuals(problem: Problem) -> None:
    size = len(problem.sign)
    for i in range(0, size, LANES):
        residual = load(problem.sign, i, LANES)
        for feature in range(len(problem.points)):
            residual = multiply_add(load(problem.points, feature * size + i, LANES), -problem.w[feature], residual)
        store(problem.residual, i, residual)


@jit_no_refcount
def compute_max_term(problem: Problem) -> float:
    """Return the maximum of |beta| * squared norm, which determines the rounding error of the residuals."""
    terms = splat(np.float32(0), LANES)
    for i in range(0, len(problem.sign), LANES):
        terms = max(terms, fabs(load(problem.beta, i, LANES)) * load(problem.norms, i, LANES))
    return reduce_max(terms)


@jit_no_refcount
def compute_max_norm(problem: Problem) -> float:
    norms = splat(np.float32(0), LANES)
    for i in range(0, len(problem.sign), LANES):
        norms = max(norms, load(problem.norms, i, LANES))
    return reduce_max(norms)
