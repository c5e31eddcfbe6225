"""A multivariate test of whether one sample is an outlier to the training samples."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

FALSE_ALARM_RATE = 0.0125
"""The false positive rate of each of the two statistics."""
MAX_MARKERS, MAX_TRAINING_ROWS = 100, 2000
"""Limits on the markers and training rows used. More would add run time but no statistical power."""
MAX_FACTORS, ROWS_PER_FACTOR = 3, 10
MAX_DEVIATION = 4.0
"""The clipping limit of z-scores, so that one extreme marker cannot decide the test."""
FOLD_COUNT = 10
MIN_TRAINING_ROWS = 6
MIN_CLASS_SIZE = 3


@dataclass(frozen=True)
class OutlierTest:
    """An outlier test with two statistics under one correlation matrix: the identity plus a few factors.

    The Mahalanobis distance detects any large deviation. The offset detects a small shift common to all markers, such
    as one caused by a different amount of input material.
    """

    means: np.ndarray
    inverse_deviations: np.ndarray
    """Each marker's reciprocal standard deviation; 0 for a constant marker."""
    loadings: np.ndarray
    """Factors x markers. The part of a sample that they explain is subtracted from its squared distance."""
    thresholds: np.ndarray
    """The upper limits of the distance and the offset."""

    @classmethod
    def _fit_distribution(cls, block: np.ndarray, factor_count: int) -> OutlierTest:
        counts = np.maximum(1, np.isfinite(block).sum(axis=0))
        means = np.nansum(block, axis=0) / counts
        deviations = np.hypot.reduce(np.nan_to_num(block - means), axis=0) / np.sqrt(counts)
        varies = deviations > np.maximum(1e-12 * np.abs(means), 1e-300)  # or the deviation is a rounding error
        test = cls(means, varies / np.where(varies, deviations, 1), np.zeros((1, len(means))), np.zeros(2))
        _, singular_values, axes = np.linalg.svd(test._standardize_values(block), full_matrices=False)
        variances = np.maximum(1, np.square(singular_values[:factor_count]) / len(block))
        return replace(test, loadings=axes[:factor_count] * np.sqrt(1 - 1 / variances)[:, None])

    @classmethod
    def fit(cls, block: np.ndarray, class_codes: np.ndarray) -> OutlierTest | None:
        """Fit the test with cross-validated thresholds. Return None if `block` has too few rows."""
        if len(block) < MIN_TRAINING_ROWS:
            return None
        rows = np.argsort(class_codes, kind="stable")[:: -(-len(block) // MAX_TRAINING_ROWS)]
        block, class_codes = block[rows, :MAX_MARKERS].astype(np.float64), class_codes[rows]
        factor_count = min(MAX_FACTORS, max(1, len(block) // ROWS_PER_FACTOR))
        folds, statistics = np.arange(len(block)) % FOLD_COUNT, np.empty((len(block), 2))
        for fold in np.unique(folds):
            is_test = folds == fold
            fitted = cls._fit_distribution(block[~is_test], factor_count)
            statistics[is_test] = fitted.compute_statistics(block[is_test])
        distances, offsets = statistics.T
        one_sided, two_sided = special.stdtrit(len(block) - 1, [1 - FALSE_ALARM_RATE, 1 - FALSE_ALARM_RATE / 2])
        # A rare class may lie far from the center, and must still pass.
        common_classes = np.flatnonzero(np.bincount(class_codes) >= MIN_CLASS_SIZE)
        center = max([distances.mean(), *(distances[class_codes == code].mean() for code in common_classes)])
        distance_limit = center + one_sided * distances.std(ddof=1) * np.sqrt(1 + 1 / len(block))
        normal_limits = [distance_limit, two_sided * np.sqrt(np.square(offsets).mean())]
        thresholds = np.maximum(normal_limits, np.quantile(statistics, 1 - FALSE_ALARM_RATE, axis=0))
        return replace(cls._fit_distribution(block, factor_count), thresholds=thresholds)

    def _standardize_values(self, block: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.nan_to_num((block - self.means) * self.inverse_deviations).clip(-MAX_DEVIATION, MAX_DEVIATION)

    def compute_statistics(self, block: np.ndarray) -> np.ndarray:
        """Return samples x (distance, offset). The first is a cube root of a mean square, and so nearly normal."""
        block = block[:, : len(self.means)]
        z, direction = self._standardize_values(block), self.inverse_deviations / (self.inverse_deviations.max() or 1)
        whitened = z - z @ self.loadings.T @ self.loadings
        distances = np.cbrt((z * whitened).sum(axis=1) / np.maximum(1, np.isfinite(block).sum(axis=1)))
        return np.column_stack([distances, np.abs(whitened @ direction) / (np.linalg.norm(direction) or 1)])

    def find_outliers(self, block: np.ndarray) -> np.ndarray:
        return (self.compute_statistics(block) > self.thresholds).any(axis=1)

    def validate(self, marker_count: int) -> None:
        shapes = {self.means.shape, self.inverse_deviations.shape, self.loadings.shape[1:]}
        has_shapes = shapes == {(min(marker_count, MAX_MARKERS),)} and self.thresholds.shape == (2,)
        if not has_shapes or min(self.thresholds.min(), self.inverse_deviations.min()) < 0:
            raise ValueError("its outlier test does not fit its features")
