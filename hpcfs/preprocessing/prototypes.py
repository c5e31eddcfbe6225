"""Expands interacting markers into each sample's similarities to cluster means of the training samples."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from hpcfs.matrix.blocks import Block
from hpcfs.preprocessing.step import Step

MEAN_CLUSTER_SIZE, MIN_CLUSTER_SIZE = 8, 3
"""The mean and minimum cluster sizes. Large clusters blur the class boundary; small ones disclose a sample."""
MAX_PROTOTYPES, MAX_CLUSTERED_ROWS = 256, 8192
"""These limits bound the size of the model file, and the time of k-means."""
BANDWIDTH = 1.5
"""The kernel width, in median squared distances from a sample to its nearest prototype."""


def _compute_squared_distances(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.square(X).sum(axis=1, keepdims=True) - 2 * X @ centres.T + np.square(centres).sum(axis=1)


def _compute_cluster_means(X: np.ndarray, cluster_size: float) -> np.ndarray:
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # an empty cluster is dropped below
        means, clusters = kmeans2(X, max(1, int(len(X) / cluster_size)), minit="points", rng=0)
    return means[np.bincount(clusters, minlength=len(means)) >= MIN_CLUSTER_SIZE]


@dataclass(frozen=True)
class Prototypes(Step):
    """A normalized radial basis expansion, with one output column per prototype."""

    centres: np.ndarray
    bandwidth: float
    factor: float
    """The scale factor that gives the outputs a mean variance of 1."""

    combines_columns = True

    @classmethod
    def fit(cls, block: Block, class_codes: np.ndarray | None = None) -> Self:
        assert class_codes is not None
        stride = -(-len(block) // MAX_CLUSTERED_ROWS)
        cluster_size = max(MEAN_CLUSTER_SIZE, len(block) / stride / MAX_PROTOTYPES)
        by_class = [block[class_codes == code][::stride] for code in np.unique(class_codes)]
        centres = np.vstack([_compute_cluster_means(rows, cluster_size) for rows in by_class])
        distances = _compute_squared_distances(block, centres)
        nearest = max(float(np.median(distances.min(axis=1))), float(distances.mean()) / len(centres) ** 2)
        unscaled = cls(centres, BANDWIDTH * nearest or 1.0, 1.0)
        deviation = float(np.sqrt(unscaled.transform(block).var(axis=0).mean()))
        return cls(centres, unscaled.bandwidth, 1 / (deviation or 1.0))

    def transform(self, block: Block) -> Block:
        return self.factor * special.softmax(-_compute_squared_distances(block, self.centres) / self.bandwidth, axis=1)

    def validate(self, n_features: int) -> int:
        if self.centres.ndim != 2 or self.centres.shape[1] != n_features or min(self.bandwidth, self.factor) <= 0:
            raise ValueError("its prototypes do not fit its features")
        return len(self.centres)
