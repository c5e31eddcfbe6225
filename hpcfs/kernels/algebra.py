"""Dot products and Cholesky factorization for matrices too small to justify a BLAS call."""

import numpy as np

from hpcfs.kernels.jit import jit_fastmath, jit_no_refcount, kernel
from hpcfs.kernels.simd import Lanes, load, multiply_add, reduce_sum, splat

LANES = 8
"""Single-precision rows are padded to a multiple of this length."""
MIN_PIVOT = 1e-15
"""The smallest valid pivot, relative to its diagonal entry; smaller pivots are rounding error."""


@jit_fastmath
def factor_cholesky_row(system: np.ndarray, row: int) -> None:
    """Factor `row` of the lower triangle of `system` in place, storing the reciprocal on the diagonal.

    A pivot below MIN_PIVOT is stored as 0, so the solution has no component in that direction.
    """
    pivot = system[row, row]
    for column in range(row):
        value = system[row, column]
        for inner in range(column):
            value -= system[row, inner] * system[column, inner]
        system[row, column] = value * system[column, column]
        pivot -= system[row, column] ** 2
    system[row, row] = 1 / np.sqrt(pivot) if pivot > MIN_PIVOT * system[row, row] else 0.0


@jit_fastmath
def solve_lower(factor: np.ndarray, vector: np.ndarray) -> float:
    """Solve L x = `vector` in place, where `factor` comes from `factor_cholesky_row`, and return |x|^2."""
    squared_norm = 0.0
    for row in range(len(vector)):
        value = vector[row]
        for inner in range(row):
            value -= factor[row, inner] * vector[inner]
        vector[row] = value * factor[row, row]
        squared_norm += vector[row] ** 2
    return squared_norm


@jit_fastmath
def solve_cholesky(factor: np.ndarray, vector: np.ndarray) -> None:
    """Solve L L' x = `vector` in place, where `factor` comes from `factor_cholesky_row`."""
    solve_lower(factor, vector)
    for row in range(len(vector) - 1, -1, -1):
        value = vector[row] = vector[row] * factor[row, row]
        for inner in range(row):
            vector[inner] -= factor[row, inner] * value


@jit_fastmath
def _multiply_squared_row(row: np.ndarray, vectors: np.ndarray) -> tuple[np.float32, ...]:
    first = second = third = np.float32(0)
    for index in range(len(row)):
        square = row[index] * row[index]
        first += square * vectors[0, index]
        second += square * vectors[1, index]
        third += square * vectors[2, index]
    return first, second, third


@kernel
def multiply_squares(X: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """Write `vectors @ (X * X).T` to `out`, for three single-precision `vectors`, without a copy of X."""
    for row in range(len(X)):
        out[0, row], out[1, row], out[2, row] = _multiply_squared_row(X[row], vectors)


@jit_no_refcount
def dot_four_rows(
    rows: np.ndarray, first: int, count: int, vector: np.ndarray, offset: int, length: int
) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return lane-wise dot products of four `rows` from `first`, clamped to `count`, with a slice of `vector`."""
    stride = rows.shape[1]
    second, third, fourth = min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)
    s0 = s1 = s2 = s3 = splat(np.float32(0), LANES)
    for i in range(0, length, LANES):
        values = load(vector, offset + i, LANES)
        s0 = multiply_add(load(rows, first * stride + i, LANES), values, s0)
        s1 = multiply_add(load(rows, second * stride + i, LANES), values, s1)
        s2 = multiply_add(load(rows, third * stride + i, LANES), values, s2)
        s3 = multiply_add(load(rows, fourth * stride + i, LANES), values, s3)
    return s0, s1, s2, s3


@jit_no_refcount
def dot_rows(rows: np.ndarray, count: int, vector: np.ndarray, offset: int, length: int, out: np.ndarray) -> None:
    """Write the dot products of the first `count` of `rows` with `vector[offset : offset + length]` to `out`."""
    for row in range(0, count, 4):
        s0, s1, s2, s3 = dot_four_rows(rows, row, count, vector, offset, length)
        out[min(row + 3, count - 1)], out[min(row + 2, count - 1)] = reduce_sum(s3), reduce_sum(s2)
        out[min(row + 1, count - 1)], out[row] = reduce_sum(s1), reduce_sum(s0)
