"""The product of a sparse block with many vectors, which SciPy computes without SIMD instructions."""

import numpy as np
from scipy import sparse

from hpcfs.kernels.algebra import LANES
from hpcfs.kernels.jit import kernel
from hpcfs.kernels.simd import load, multiply_add, store

SPARSE_TILE = 4
"""The number of non-zeros that update a column's sums at a time."""


@kernel
def _multiply_sparse(
    data: np.ndarray, rows: np.ndarray, starts: np.ndarray, vectors: np.ndarray, out: np.ndarray
) -> None:
    """Add a CSC array's transpose times `vectors` to `out`. Both have whole SIMD vectors of single precision a row."""
    width = vectors.shape[1]
    for column in range(len(starts) - 1):
        stop = starts[column + 1]
        for first in range(starts[column], stop, SPARSE_TILE):
            b, c, d = min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)
            weight_a, weight_b = np.float32(data[first]), np.float32(data[b] * (first + 1 < stop))
            weight_c, weight_d = np.float32(data[c] * (first + 2 < stop)), np.float32(data[d] * (first + 3 < stop))
            row_a, row_b, row_c, row_d = rows[first] * width, rows[b] * width, rows[c] * width, rows[d] * width
            for lane in range(0, width, LANES):
                total = multiply_add(
                    load(vectors, row_a + lane, LANES), weight_a, load(out, column * width + lane, LANES)
                )
                total = multiply_add(load(vectors, row_b + lane, LANES), weight_b, total)
                total = multiply_add(load(vectors, row_c + lane, LANES), weight_c, total)
                store(out, column * width + lane, multiply_add(load(vectors, row_d + lane, LANES), weight_d, total))


def multiply_block(X: np.ndarray | sparse.csc_array, vectors: np.ndarray, count: int) -> np.ndarray:
    """Return `X.T @ vectors[:, :count]` in single precision. `vectors` is padded to whole SIMD vectors."""
    if isinstance(X, np.ndarray):
        return X.T @ vectors[:, :count]
    products = np.zeros((X.shape[1], vectors.shape[1]), np.float32)
    _multiply_sparse(X.data, X.indices, X.indptr, vectors, products)
    return products[:, :count]
