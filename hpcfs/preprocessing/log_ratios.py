"""Log ratios within a sample: model terms that depend neither on its amount of input nor on other samples."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hpcfs.matrix.blocks import Block, to_dense
from hpcfs.preprocessing.batches import compute_class_weights
from hpcfs.preprocessing.reference import MIN_CLASS_SIZE
from hpcfs.preprocessing.scales import ValueScale, convert_to_log2
from hpcfs.preprocessing.step import Step

ALTERNATIONS = 10
"""The iterations that fit sample levels and feature means when some values are missing."""
UNDETECTED_DEVIATIONS = 2.5
"""An undetected marker counts as this many standard deviations, and at least one doubling, below its mean."""
LAB_VARIANCE = 2.0
"""The assumed variance of a marker's offset in another lab, in squared log2 units."""
MAX_INVERSION_EVIDENCE = 3.0
"""The log likelihood ratio at which a profile is taken to be inverted."""
CLIPPED_DEVIATIONS = 2.0
"""The most that one marker counts in that ratio, in median absolute deviations."""
MAX_SPREAD_RATIO = 4.0
"""A profile is on another scale if its spread is this many times off the typical one, and unlike any in training."""


def _average_observed(values: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    """Return the weighted mean of the finite `values` along `axis`; 0 if there are none."""
    weights = np.isfinite(values) * weights
    return (np.where(weights > 0, values, 0) * weights).sum(axis) / np.maximum(weights.sum(axis), 1e-300)


def center_rows(logs: np.ndarray) -> np.ndarray:
    return logs - _average_observed(logs, np.ones(1), 1)[:, None]


def _compute_spreads(logs: np.ndarray) -> np.ndarray:
    return np.sqrt(_average_observed(np.square(center_rows(logs)), np.ones(1), 1))


def compute_spread_limits(logs: np.ndarray) -> np.ndarray:
    low, typical, high = np.quantile(_compute_spreads(logs), [0, 0.5, 1])
    return np.array([min(low / 2, typical / MAX_SPREAD_RATIO), max(2 * high, MAX_SPREAD_RATIO * max(1, typical))])


def fit_profile(logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each marker's weighted mean, relative to the level of its sample."""
    means = np.zeros(logs.shape[1])
    for _ in range(1 if np.isfinite(logs).all() else ALTERNATIONS):
        means += _average_observed(center_rows(logs - means), weights[:, None], 0)
    return means


@dataclass(frozen=True)
class LogRatios(Step):
    """Each marker's log2 deviation from its training mean, less the mean deviation of the sample's detected markers."""

    scale: ValueScale
    means: np.ndarray
    variances: np.ndarray
    class_means: np.ndarray
    """Classes x markers: the mean terms of each class, or 0 for a class so small that they would disclose it."""
    spread_limits: np.ndarray
    """The range of the standard deviation over a sample's markers that fits this scale."""

    @classmethod
    def fit(cls, block: Block, class_codes: np.ndarray | None = None, scale: ValueScale = "log2") -> Self:
        logs = convert_to_log2(to_dense(block), scale)
        class_codes = np.zeros(len(logs), int) if class_codes is None else class_codes
        weights = compute_class_weights(class_codes)
        means = fit_profile(logs, weights)
        variances = _average_observed(np.square(center_rows(logs - means)), weights[:, None], 0)
        step = cls(scale, means, variances, np.zeros(0), compute_spread_limits(logs))
        by_class = [
            terms for code in range(class_codes.max() + 1) for terms in [step.transform(block[class_codes == code])]
        ]
        return replace(
            step, class_means=np.array([terms.mean(axis=0) * (len(terms) >= MIN_CLASS_SIZE) for terms in by_class])
        )

    def transform(self, block: Block) -> Block:
        """Return the terms. A missing marker's is 0, and an undetected one's is low."""
        terms = center_rows(convert_to_log2(to_dense(block), self.scale) - self.means)
        floors = -np.maximum(1, UNDETECTED_DEVIATIONS * np.sqrt(self.variances))
        return np.where(np.isfinite(terms), terms, np.where(np.isneginf(terms), floors, 0))

    def _compute_inversion_evidence(self, logs: np.ndarray) -> np.ndarray:
        """Return each sample's log likelihood ratio for a profile with the opposite sign, as Ct values have.

        Deviations are clipped, since one probe may read far too high on another platform.
        """
        precisions = np.isfinite(logs) / (self.variances + LAB_VARIANCE)
        means = self.means - _average_observed(np.broadcast_to(self.means, logs.shape), precisions, 1)[:, None]
        deviations = np.where(np.isfinite(logs), logs, np.nan)
        deviations -= np.nanmedian(deviations, axis=1, keepdims=True)
        limits = CLIPPED_DEVIATIONS * np.nanmedian(np.abs(deviations), axis=1, keepdims=True)
        return -2 * np.nansum(deviations.clip(-limits, limits) * means * precisions, axis=1)

    def find_contradictions(self, logs: np.ndarray) -> np.ndarray:
        """Return a mask of the samples whose profile is inverted, too flat or too steep for log2 values."""
        spreads, (low, high) = _compute_spreads(logs), self.spread_limits
        is_flat = (spreads < low) & np.isfinite(logs).all(axis=1) & (logs.shape[1] > 2)
        return is_flat | (spreads > high) | (self._compute_inversion_evidence(logs) > MAX_INVERSION_EVIDENCE)

    def validate(self, n_features: int) -> int:
        shapes = {self.means.shape, self.variances.shape, self.class_means.shape[1:]}
        if shapes != {(n_features,)} or self.spread_limits.shape != (2,) or self.variances.min() < 0:
            raise ValueError("its log ratios do not fit its features")
        return n_features
