"""Solves eight small SVMs at once, one per SIMD lane, by the method of `svm_interior` in single precision.

Many classes give many small problems. An interior-point method needs a similar number of branch-free steps for each, so
the lanes stay synchronized. Each array stores the eight lanes of a point contiguously.
"""

from typing import NamedTuple

import numpy as np

from hpcfs.kernels.algebra import LANES, dot_four_rows
from hpcfs.kernels.jit import jit_helper, jit_no_refcount, jit_separately
from hpcfs.kernels.simd import Lanes, load, multiply_add, splat, store, to_bitmask, where

MAX_STEPS = 25
"""The iteration limit; convergence takes about nine steps."""
GAP_TOLERANCE = 2e-5
"""The gap tolerance, relative to the sum of costs. Decision values are then about as accurate as libsvm's."""
MAX_INFEASIBILITY = 1e-4
STEP_FRACTION = 0.99
MIN_PIVOT, HUGE_PIVOT = 1e-7, 1e30
ALL_LANES = (1 << LANES) - 1
ALPHA, UPPER, SLACK, EXCESS, INV_ALPHA, INV_UPPER, SCALING, MARGIN = range(8)
EXCESS_RHS, SLACK_RHS, RHS, SCRATCH, D_MARGIN, D_ALPHA, D_EXCESS, D_SLACK = range(8, 16)
"""The rows of `Batch.work`."""


class Batch(NamedTuple):
    signed: np.ndarray
    """(Features + 1) x (points x lanes): each point times its sign, then the sign. Smaller problems are zero-padded."""
    costs: np.ndarray
    w: np.ndarray
    """The weights' lanes, then the intercepts."""
    step: np.ndarray
    system: np.ndarray
    work: np.ndarray


@jit_helper
def create_batch(n_features: int, n_points: int) -> Batch:
    size, n_unknowns = n_points * LANES, n_features + 1
    by_point = np.empty((n_unknowns + 17, size), np.float32)
    by_unknown = np.empty((n_unknowns + 2, n_unknowns * LANES), np.float32)
    return Batch(by_point[:n_unknowns], by_point[-17], by_unknown[0], by_unknown[1], by_unknown[2:], by_point[-16:])


@jit_no_refcount
def _dot_with_scratch(batch: Batch, count: int, out: np.ndarray, offset: int) -> None:
    """Write the dot products of the first `count` rows of `batch.signed` with the scratch row to `out[offset:]`."""
    size = len(batch.costs)
    for row in range(0, count, 4):
        s0, s1, s2, s3 = dot_four_rows(batch.signed, row, count, batch.work, SCRATCH * size, size)
        store(out, offset + min(row + 3, count - 1) * LANES, s3)
        store(out, offset + min(row + 2, count - 1) * LANES, s2)
        store(out, offset + min(row + 1, count - 1) * LANES, s1)
        store(out, offset + row * LANES, s0)


@jit_no_refcount
def _factor_system(batch: Batch) -> None:
    """Form the Newton system and factor it as L D L', storing 1 / D on the diagonal and L D above it."""
    signed, work, system = batch.signed, batch.work, batch.system
    n_unknowns, size = signed.shape
    stride = n_unknowns * LANES
    for row in range(n_unknowns):
        for i in range(0, size, LANES):
            scaling = load(work, SCALING * size + i, LANES)
            store(work, SCRATCH * size + i, scaling * load(signed, row * size + i, LANES))
        _dot_with_scratch(batch, row + 1, system, row * stride)
        pivot = diagonal = load(system, row * stride + row * LANES, LANES) + np.float32(row < n_unknowns - 1)
        for column in range(row):
            value = load(system, row * stride + column * LANES, LANES)
            for inner in range(column):
                above = load(system, inner * stride + row * LANES, LANES)
                value = value - above * load(system, column * stride + inner * LANES, LANES)
            scaled = value * load(system, column * stride + column * LANES, LANES)
            store(system, column * stride + row * LANES, value)
            store(system, row * stride + column * LANES, scaled)
            pivot = pivot - value * scaled
        pivot = where(pivot > diagonal * MIN_PIVOT, pivot, HUGE_PIVOT)
        store(system, row * stride + row * LANES, splat(np.float32(1), LANES) / pivot)


@jit_no_refcount
def _solve_system(system: np.ndarray, step: np.ndarray) -> None:
    n_unknowns, stride = system.shape
    for row in range(n_unknowns):
        value = load(step, row * LANES, LANES)
        for inner in range(row):
            value = value - load(system, row * stride + inner * LANES, LANES) * load(step, inner * LANES, LANES)
        store(step, row * LANES, value)
    for row in range(n_unknowns - 1, -1, -1):
        value = load(step, row * LANES, LANES) * load(system, row * stride + row * LANES, LANES)
        for inner in range(row + 1, n_unknowns):
            value = value - load(system, inner * stride + row * LANES, LANES) * load(step, inner * LANES, LANES)
        store(step, row * LANES, value)


@jit_no_refcount
def _compute_direction(batch: Batch, mu: Lanes, is_corrector: bool) -> tuple[Lanes, Lanes]:
    """Compute the Newton direction for the target `mu`; return 1 / maximum step and the gap's second-order term."""
    signed, work, step = batch.signed, batch.work, batch.step
    n_unknowns, size = signed.shape
    zero = splat(np.float32(0), LANES)
    for i in range(0, size, LANES):
        excess_rhs = slack_rhs = zero
        if is_corrector:
            delta = load(work, D_ALPHA * size + i, LANES)
            inv_alpha, inv_upper = load(work, INV_ALPHA * size + i, LANES), load(work, INV_UPPER * size + i, LANES)
            excess_rhs = (mu - delta * load(work, D_EXCESS * size + i, LANES)) * inv_alpha
            slack_rhs = (mu + delta * load(work, D_SLACK * size + i, LANES)) * inv_upper
        store(work, EXCESS_RHS * size + i, excess_rhs)
        store(work, SLACK_RHS * size + i, slack_rhs)
        violation = excess_rhs - slack_rhs + 1 - load(work, MARGIN * size + i, LANES)
        rhs = load(work, SCALING * size + i, LANES) * violation
        store(work, RHS * size + i, rhs)
        store(work, SCRATCH * size + i, load(work, ALPHA * size + i, LANES) + rhs)
    _dot_with_scratch(batch, n_unknowns, step, 0)
    for i in range(0, (n_unknowns - 1) * LANES, LANES):
        store(step, i, load(step, i, LANES) - load(batch.w, i, LANES))
    _solve_system(batch.system, step)
    inv_steps, cross_term = zero + 1, zero
    for i in range(0, size, LANES):
        d_margin = zero
        for row in range(n_unknowns):
            d_margin = multiply_add(load(signed, row * size + i, LANES), load(step, row * LANES, LANES), d_margin)
        delta = load(work, RHS * size + i, LANES) - load(work, SCALING * size + i, LANES) * d_margin
        alpha_ratio = delta * load(work, INV_ALPHA * size + i, LANES)
        upper_ratio = delta * load(work, INV_UPPER * size + i, LANES)
        excess, slack = load(work, EXCESS * size + i, LANES), load(work, SLACK * size + i, LANES)
        d_excess = load(work, EXCESS_RHS * size + i, LANES) - excess * (alpha_ratio + 1)
        d_slack = load(work, SLACK_RHS * size + i, LANES) + slack * (upper_ratio - 1)
        store(work, D_MARGIN * size + i, d_margin)
        store(work, D_ALPHA * size + i, delta)
        store(work, D_EXCESS * size + i, d_excess)
        store(work, D_SLACK * size + i, d_slack)
        inv_steps = max(inv_steps, max(upper_ratio, zero - min(alpha_ratio, min(d_excess / excess, d_slack / slack))))
        cross_term = multiply_add(delta, d_excess - d_slack, cross_term)
    return inv_steps, cross_term


@jit_no_refcount
def _take_step(batch: Batch, step_size: Lanes) -> Lanes:
    """Update each lane by its `step_size`, refresh the diagonal scaling, and return the duality gaps."""
    work, size = batch.work, len(batch.costs)
    gap = splat(np.float32(0), LANES)
    for i in range(0, len(batch.w), LANES):
        store(batch.w, i, multiply_add(load(batch.step, i, LANES), step_size, load(batch.w, i, LANES)))
    for i in range(0, size, LANES):
        delta = load(work, D_ALPHA * size + i, LANES) * step_size
        alpha, upper = load(work, ALPHA * size + i, LANES) + delta, load(work, UPPER * size + i, LANES) - delta
        excess = multiply_add(load(work, D_EXCESS * size + i, LANES), step_size, load(work, EXCESS * size + i, LANES))
        slack = multiply_add(load(work, D_SLACK * size + i, LANES), step_size, load(work, SLACK * size + i, LANES))
        margin = multiply_add(load(work, D_MARGIN * size + i, LANES), step_size, load(work, MARGIN * size + i, LANES))
        product = alpha * upper
        inv_product = splat(np.float32(1), LANES) / product
        store(work, ALPHA * size + i, alpha)
        store(work, UPPER * size + i, upper)
        store(work, EXCESS * size + i, excess)
        store(work, SLACK * size + i, slack)
        store(work, MARGIN * size + i, margin)
        store(work, INV_ALPHA * size + i, upper * inv_product)
        store(work, INV_UPPER * size + i, alpha * inv_product)
        store(work, SCALING * size + i, product / multiply_add(slack, alpha, excess * upper))
        gap = gap + multiply_add(alpha, excess, upper * slack)
    return gap


@jit_separately
def solve_batch(batch: Batch) -> int:
    """Write the solutions to `batch.w`, and return a bitmask of the lanes that converged."""
    work, size = batch.work, len(batch.costs)
    zero = costs = splat(np.float32(0), LANES)
    for i in range(0, size, LANES):
        cost = load(batch.costs, i, LANES)
        costs = costs + cost
        for row in range(len(work)):
            store(work, row * size + i, cost * 0.5 if row <= UPPER else zero + np.float32(row <= EXCESS))
    for i in range(0, len(batch.w), LANES):
        store(batch.w, i, zero)
        store(batch.step, i, zero)
    gap, infeasibility = _take_step(batch, zero), zero + 1
    for _ in range(MAX_STEPS):
        error = max(gap / (costs * GAP_TOLERANCE), infeasibility / MAX_INFEASIBILITY)
        if to_bitmask(error < 1) == ALL_LANES:
            break
        _factor_system(batch)
        inv_steps, cross_term = _compute_direction(batch, zero, False)
        step_size = (zero + 1) / inv_steps
        gap_ratio = zero + 1 - step_size + step_size * step_size * cross_term / gap
        inv_steps, _ = _compute_direction(batch, gap_ratio * gap_ratio * gap_ratio * gap * (LANES / 2 / size), True)
        step_size = where(error < 1, zero, (zero + STEP_FRACTION) / inv_steps)
        gap, infeasibility = _take_step(batch, step_size), infeasibility * (zero + 1 - step_size)
    return to_bitmask(gap < costs * GAP_TOLERANCE) & to_bitmask(infeasibility < MAX_INFEASIBILITY)
