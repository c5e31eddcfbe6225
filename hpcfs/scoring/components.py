"""Dimensionality reduction: row-space coordinates and principal components."""

import numpy as np

from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block

MIN_EIGENVALUE = 1e-10
"""The eigenvalue cutoff, relative to the largest. Smaller ones are rounding error, which division would magnify."""
TINY = 1e-300
"""Prevents division by zero if all training rows are zero."""


def compute_row_space(rows: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates of `rows` in an orthonormal basis of their span, and that basis in terms of `rows`."""
    values, vectors = np.linalg.eigh(blocks.to_dense(rows @ rows.T))
    mask = values >= MIN_EIGENVALUE * values[-1]
    axes = vectors[:, mask] / np.sqrt(np.maximum(values[mask], TINY))
    return axes * values[mask], axes


def _find_leading_eigenpairs(gram: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(gram))
    count = 1 + min(np.searchsorted(np.cumsum(values), fraction * values.sum()), len(values) - 1)
    return np.maximum(values[:count], TINY), vectors[:, :count]


def project_components(train: Block, test: Block, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """Project `train` and `test` onto the fewest components that explain `fraction` of the training variance."""
    train, test = train.astype(np.float64), test.astype(np.float64)
    mean = np.ravel(train.mean(axis=0))
    if train.shape[0] > train.shape[1]:
        scatter = blocks.to_dense(train.T @ train) - train.shape[0] * np.outer(mean, mean)
        axes = _find_leading_eigenpairs(scatter, fraction)[1]
        return train @ axes - mean @ axes, test @ axes - mean @ axes

    def compute_centered_gram(rows: Block) -> np.ndarray:
        return blocks.to_dense(rows @ train.T) - (rows @ mean)[:, None] - train @ mean + mean @ mean

    values, vectors = _find_leading_eigenpairs(compute_centered_gram(train), fraction)
    return vectors * np.sqrt(values), compute_centered_gram(test) @ (vectors / np.sqrt(values))
