"""Prior weights: how likely a feature's association with the target is to hold on new samples.

Of two features that separate a small cohort equally well, the one with the larger dispersion in its raw units,
or the larger communality (variance shared with other features), is less likely to be measurement noise.
"""

from typing import NamedTuple

import numpy as np

from hpcfs.linear.ridge import fit_least_squares, get_prior_strength
from hpcfs.matrix.blocks import compute_column_dispersion, to_dense
from hpcfs.parallel.groups import WorkerGroup
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.preprocessing.ranking import compute_midranks
from hpcfs.selection.passes import get_spaced_indices
from hpcfs.stage import Stage

MIN_PRIOR_FACTOR = 0.35
"""The factor that dispersion and communality each contribute to the prior weight of their lowest-ranked feature."""
FULL_STRENGTH_COLUMNS = 400
"""The column count below which ranks are uninformative, so that the priors are weakened proportionally."""
EPSILON = 1e-300
N_COMPONENTS, MAX_PCA_ROWS, MAX_PCA_COLUMNS = 32, 256, 4096


def combine_responses(evidence: np.ndarray, axis: int) -> np.ndarray:
    """Return the squared 4-norm of `evidence` along `axis`. It favors a clear marker of one class over a weak one."""
    if evidence.shape[axis] == 1:
        return np.square(evidence).squeeze(axis)
    return np.sqrt(np.square(np.square(evidence)).sum(axis))


def _compute_percentiles(values: np.ndarray) -> np.ndarray:
    return compute_midranks(values.astype(np.float32)[:, None])[:, 0] / len(values)


class FeaturePriors(NamedTuple):
    relevance: np.ndarray
    trust: np.ndarray
    """The prior weight, at most 1."""


class PriorStage(Stage[FeaturePriors]):
    state_attributes = ("found", "done")  # the rows of `_compute_statistics`, and the number of finished blocks

    def __init__(
        self, train: Preprocessor, columns: np.ndarray, weights: np.ndarray, scaling: str, workers: WorkerGroup
    ) -> None:
        self.train, self.columns, self.weights, self.scaling, self.workers = train, columns, weights, scaling, workers
        self.blocks = list(train.samples.split_columns(len(columns), 1 << 18))
        self.found, self.done = np.zeros((len(columns), 4 if len(train.batch_rows) > 1 else 3)), 0
        self.pca_rows, responses = get_spaced_indices(len(weights), MAX_PCA_ROWS), train.target.responses
        self.residuals = (responses - responses @ weights[:, None]) * weights
        if train.covariates.size or len(train.batch_rows) > 1:
            design = train.nuisances
            self.residuals = (responses - fit_least_squares(design, responses.T, weights).T @ design) * weights
        self.components = self._compute_components()

    def _compute_components(self) -> np.ndarray:
        """Return the leading principal components x `pca_rows`, each scaled by its singular value."""
        columns = self.columns[get_spaced_indices(len(self.columns), MAX_PCA_COLUMNS)]
        X = self.train.transform_columns(columns, self.scaling)[self.pca_rows]
        weights = self.weights[self.pca_rows] / self.weights[self.pca_rows].sum()
        centering = np.sqrt(weights)[:, None] * (np.eye(len(weights)) - weights)
        eigenvalues, vectors = np.linalg.eigh(centering @ to_dense(X @ X.T) @ centering.T)
        return (vectors[:, -N_COMPONENTS:] * np.sqrt(np.abs(eigenvalues[-N_COMPONENTS:]))).T @ centering

    def _compute_statistics(self, block: slice) -> np.ndarray:
        """Return columns x (relevance, dispersion, communality, and with batches the effect fraction common to all)."""
        raw, batches = self.train.impute_columns(self.columns[block]), self.train.batch_rows
        X = self.train.transform_columns(self.columns[block], self.scaling)
        relevance = combine_responses(self.residuals @ X, 0) / (self.weights @ (X * X) - (self.weights @ X) ** 2 + 0.5)
        projections = self.components @ (X if len(self.pca_rows) == X.shape[0] else X[self.pca_rows])
        communality = np.square(projections).sum(axis=0)
        if len(batches) == 1:
            return np.stack([relevance, compute_column_dispersion(raw), communality], axis=1)
        log_spreads = [np.log(compute_column_dispersion(raw[rows]) + EPSILON) for rows in batches]  # batch units vary
        effects = np.array([self.residuals[:, rows] @ X[rows] for rows in batches])
        batch_weights = np.array([self.weights[rows].sum() for rows in batches])[:, None, None]
        common, total = np.square(effects.sum(axis=0)).sum(axis=0), (np.square(effects) / batch_weights).sum((0, 1))
        return np.stack([relevance, np.mean(log_spreads, axis=0), communality, common / (total + EPSILON)], axis=1)

    @property
    def progress(self) -> float:
        return self.done / len(self.blocks)

    def step(self) -> None:
        blocks = self.blocks[self.done : self.done + 8 * self.workers.size]
        self.found[blocks[0].start : blocks[-1].stop] = np.vstack(self.workers.map(self._compute_statistics, blocks))
        self.done += len(blocks)

    def get_result(self) -> FeaturePriors:
        relevance, (spread, communality) = self.found[:, 0], map(_compute_percentiles, self.found[:, 1:3].T)
        # Units may be arbitrary, so dispersion counts only to the extent that it is high for the top features.
        most_relevant = np.argsort(-relevance, kind="stable")[: max(20, len(relevance) // 50)]
        spread_weight = np.clip((spread[most_relevant].mean() - 0.5) / 0.1, 0, 1)
        by_spread = 1 - (1 - MIN_PRIOR_FACTOR) * spread_weight * (1 - spread)
        by_communality = 1 - (1 - MIN_PRIOR_FACTOR) * (1 - communality)
        prior = by_spread if self.train.target.is_low_signal else by_spread * by_communality
        strength = get_prior_strength(self.train.target) * min(1, len(relevance) / FULL_STRENGTH_COLUMNS)
        agreement = np.maximum(MIN_PRIOR_FACTOR**2, self.found[:, 3]) if self.found.shape[1] > 3 else 1.0
        return FeaturePriors(relevance, prior**strength * agreement)
