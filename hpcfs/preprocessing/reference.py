"""A training cohort's distribution of each marker, and the test of whether new samples are shifted from it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from hpcfs.preprocessing.batches import compute_class_weights, impute_within_batch
from hpcfs.preprocessing.imputation import compute_low_fill
from hpcfs.preprocessing.outliers import OutlierTest
from hpcfs.preprocessing.ranking import convert_to_normal_scores

KNOTS = np.linspace(0, 1, 21)
"""The quantile levels, in steps of 5%."""
MIN_KNOT_SAMPLES = 3
"""A knot is the mean of at least this many adjacent values, so that it discloses no patient's value."""
FALSE_ALARM_RATE = 0.01
"""The maximum probability that any marker of an unshifted cohort is reported as shifted."""
MEAN_SQUARED_EXCESS = 4.0
"""The limit for a shift shared by many markers. One marker alone exceeds it in at most 1 of 22 unshifted cohorts."""
OUTSIDE_FRACTION, MIN_OUTSIDE_COUNT = 0.8, 4
"""This fraction and count of values outside the training range indicate another scale, even in one sample."""
FAR_FRACTION, MIN_FAR_COUNT = 0.25, 2
"""A sample is a gross outlier if this fraction and count of its markers are over one range width out of range."""
SCORE_TOLERANCE = 1e-9
"""The tolerance for rounding errors in the scores of tied values."""
MIN_CLASS_SIZE = 3
"""The minimum class size. The means of a smaller class are noisy, and would disclose its patients' values."""


def _compute_moments(scores: np.ndarray) -> np.ndarray:
    """Return each marker's mean score and mean squared score. Both have a per-sample variance of at most 1."""
    return np.concatenate([scores.mean(axis=0), np.square(scores).mean(axis=0)])


def _average_neighbors(ordered: np.ndarray) -> np.ndarray:
    """Replace the rows of the sorted columns `ordered` by the means of disjoint bins. Equal values stay exact."""
    bins = np.arange(len(ordered)) * max(1, len(ordered) // MIN_KNOT_SAMPLES) // len(ordered)
    _, starts, sizes = np.unique(bins, return_index=True, return_counts=True)
    return (ordered[starts] + np.add.reduceat(ordered - ordered[starts][bins], starts) / sizes[:, None])[bins]


@dataclass(frozen=True)
class Reference:
    batch: str
    samples: int
    values: np.ndarray
    """The markers x knots array of quantile values."""
    scores: np.ndarray
    """The score at each knot of `values`. Scores are interpolated between knots, and clamped outside them."""
    fill: np.ndarray
    level_sizes: np.ndarray
    level_moments: np.ndarray
    """`_compute_moments` for each class. The moments of any class mixture lie between these."""
    outlier_test: OutlierTest | None = None

    @classmethod
    def fit(
        cls, batch: str, block: np.ndarray, scores: np.ndarray, class_codes: np.ndarray, undetected: np.ndarray
    ) -> Reference:
        filled, weights = impute_within_batch(block, undetected), compute_class_weights(class_codes)
        order = np.argsort(np.asfortranarray(filled), axis=0, kind="stable")
        cumulative = np.cumsum(weights[order], axis=0) / weights.sum()
        indices = np.array([np.minimum((cumulative < knot).sum(axis=0), len(block) - 1) for knot in KNOTS])
        values = _average_neighbors(np.take_along_axis(filled.astype(float), order, axis=0))
        knot_scores = _average_neighbors(np.take_along_axis(scores.astype(float), order, axis=0))
        fill = np.where(undetected, compute_low_fill(block), values[len(values) // 2])
        sizes = np.bincount(class_codes)
        classes = np.flatnonzero(sizes >= min(MIN_CLASS_SIZE, int(sizes.max())))
        moments = np.array([_compute_moments(scores[class_codes == code]) for code in classes])
        values, knot_scores = (np.take_along_axis(array, indices, axis=0).T for array in (values, knot_scores))
        return cls(batch, len(block), values, knot_scores, fill, sizes[classes], moments)

    def validate(self, marker_count: int) -> None:
        """Raise ValueError unless the arrays are those of `marker_count` markers."""
        shapes = [array.shape for array in (self.values, self.scores, self.fill, self.level_moments)]
        knots = marker_count, len(KNOTS)
        if self.level_sizes.ndim != 1 or shapes != [knots, knots, knots[:1], (len(self.level_sizes), 2 * marker_count)]:
            raise ValueError("its quantiles do not fit its features")
        if (np.diff(self.values) < 0).any() or (np.diff(self.scores) < -SCORE_TOLERANCE).any():
            raise ValueError("its quantiles are not in rising order")
        if not 0 < self.level_sizes.min() <= self.level_sizes.sum() <= self.samples:
            raise ValueError("its class sizes do not fit its number of samples")
        if self.outlier_test:
            self.outlier_test.validate(marker_count)

    @property
    def medians(self) -> np.ndarray:
        return self.values[:, len(KNOTS) // 2]

    @property
    def robust_deviations(self) -> np.ndarray:
        """Each marker's central 90% range (full range if that is 0) divided by 3.3: a robust standard deviation."""
        middle, full = self.values[:, -2] - self.values[:, 1], np.ptp(self.values, axis=1)
        return np.where(middle > 0, middle, np.where(full > 0, full, np.inf)) / 3.3

    def to_normal_scores(self) -> Reference:
        return replace(self, scores=convert_to_normal_scores(self.scores))

    def convert_to_scores(self, block: np.ndarray) -> np.ndarray:
        filled = np.where(np.isnan(block), self.fill, block)
        return np.transpose([np.interp(*knots) for knots in zip(filled.T, self.values, self.scores)])

    def convert_to_values(self, scores: np.ndarray) -> np.ndarray:
        return np.transpose([np.interp(*knots) for knots in zip(scores.T, self.scores, self.values)])

    def find_gross_outliers(self, block: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that have many markers far outside the training range."""
        low, high = self.values[:, 0], self.values[:, -1]
        is_far = (high > low) & (np.maximum(low - block, block - high) > high - low)
        return is_far.sum(axis=1) >= max(MIN_FAR_COUNT, FAR_FRACTION * block.shape[1])

    def find_outliers(self, block: np.ndarray) -> np.ndarray:
        """Return a mask of the gross outliers, and of the rows that fail the more sensitive `outlier_test`."""
        is_gross = self.find_gross_outliers(block)
        return is_gross | self.outlier_test.find_outliers(block) if self.outlier_test else is_gross

    def compute_shift_score(self, block: np.ndarray, unit_count: int) -> float:
        """Return a score above 1 if no class mix explains `block`, which has `unit_count` independent samples."""
        errors = np.sqrt(1 / unit_count + 1 / self.level_sizes)[:, None]
        distances = (_compute_moments(self.convert_to_scores(block)) - self.level_moments) / errors
        excess = np.maximum(0, np.maximum(distances.min(axis=0), -distances.max(axis=0)))
        excess *= np.tile(np.isnan(block).mean(axis=0) <= 0.5, 2)  # ignore mostly imputed markers
        outside = np.stack([block < self.values[:, 0], block > self.values[:, -1]]).sum(axis=1)
        # Scores stop at the training range. Test whether a whole class could have missed the fraction outside it.
        min_fraction = max(0.0, outside.max() / len(block) - 1 / np.sqrt(unit_count))
        log_probability = self.level_sizes.min() * np.log1p(-min_fraction)
        evidence = [
            excess.max() / -special.ndtri(FALSE_ALARM_RATE / 2 / len(excess)),
            np.sqrt(np.square(excess).sum() / len(self.fill) / MEAN_SQUARED_EXCESS),
            log_probability / np.log(FALSE_ALARM_RATE / outside.size),
            2 * self.find_gross_outliers(block).mean(),
            outside.sum() / max(OUTSIDE_FRACTION * np.isfinite(block).sum(), MIN_OUTSIDE_COUNT - 0.5),
        ]
        return float(np.max(evidence))
