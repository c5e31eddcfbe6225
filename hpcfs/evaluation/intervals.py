"""95% confidence intervals for a mean recall, computed from held-out predictions.

Repeating a split adds no samples, so the interval depends on the number of independent units (samples, groups or
batches) tested in each class, and not on the dispersion between runs.
"""

from typing import NamedTuple

import numpy as np

ALPHA = 0.05
"""The significance level of every interval and test."""
PRIOR_ERRORS = 2.0
"""The prior's weight, in errors, for the design effect. A score near 0 or 1 has too few errors to estimate it."""
REUSE_VARIANCE, REUSE_EXPONENT = 3.0, 2.5
"""Parameters of the variance inflation from samples used in both training and testing. At chance it is about 1.3
with two folds, 2 with five and 3.3 with leave-one-out; the formula exceeds all three. The inflation decreases as
errors become rare and the runs' models agree. Set by benchmarks/intervals.py and benchmarks/outcomes.py."""
PRIOR_DISAGREEMENTS = 2.0
"""Pseudo-samples on which two compared models differ. For two classes this is Agresti and Min's (2005) adjustment."""
BISECTIONS = 40
AUC_GRID = np.linspace(0, 1, 2001)
Interval = tuple[float, float]


def _compute_lower_limit(recalls: np.ndarray, sizes: np.ndarray, quantile: float) -> float:
    low, high = 0.0, 1.0  # maps onto multipliers from 0 to infinity
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        # The maximum likelihood recalls under a lower mean, which the Lagrange multiplier determines.
        step = middle / max(1 - middle, 1e-15) / sizes
        true = np.minimum(recalls, 2 * recalls / (1 + step + np.sqrt((1 - step) ** 2 + 4 * step * (1 - recalls))))
        rejected = (recalls - true).sum() ** 2 > quantile**2 * (true * (1 - true) / sizes).sum() + 1e-18
        low, high = (low, middle) if rejected else (middle, high)
    return float(true.mean())


def compute_score_interval(recalls: np.ndarray, sizes: np.ndarray, quantile: float) -> Interval:
    """Invert the score test for the mean of independent proportions. For one proportion this is Wilson's interval."""
    return _compute_lower_limit(recalls, sizes, quantile), 1 - _compute_lower_limit(1 - recalls, sizes, quantile)


def compute_reuse_inflation(reuse: float, skill: float) -> float:
    """Return the variance inflation for a `reuse` fraction. `skill` is 0 at chance and 1 if perfect."""
    return 1 + REUSE_VARIANCE * reuse**REUSE_EXPONENT * (1 - skill**2)


def compute_clustered_variance(influences: np.ndarray, units: np.ndarray) -> float:
    """Return the cluster-robust variance of a statistic from its `influences`. `units` are numbered from 0."""
    return float(np.square(np.bincount(units, influences)).sum() * (units.max() + 1) / max(1, units.max()))


def get_t_quantile(units: np.ndarray, comparison_count: int = 1) -> float:
    from scipy import special

    return float(special.stdtrit(max(1, units.max()), 1 - ALPHA / 2 / comparison_count))


def _compute_effective_counts(labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return Kish's effective number of `units` in each class, which is below their count if their sizes differ."""
    weights = np.zeros((units.max() + 1, labels.max() + 1))
    np.add.at(weights, (units, labels), 1 / np.bincount(labels)[labels])
    return 1 / np.square(weights).sum(axis=0)


class RecallEstimates(NamedTuple):
    """Each class's recall and effective sample size."""

    recalls: np.ndarray
    sizes: np.ndarray
    quantile: float

    def compute_mean_interval(self, classes: slice | list[int] = slice(None)) -> Interval:
        return compute_score_interval(self.recalls[classes], self.sizes[classes], self.quantile)

    def compute_auc_interval(self, auc: float) -> Interval:
        """Return Newcombe's (2006) interval for a two-class `auc`, based on Hanley and McNeil's variance."""
        true, extra_size = AUC_GRID, max(0, self.sizes.mean() - 1)
        inflation = 1 + extra_size * ((1 - true) / (2 - true) + true / (1 + true))
        variance = true * (1 - true) * inflation / self.sizes.prod()
        accepted = np.append(true[np.square(auc - true) <= self.quantile**2 * variance], auc)
        return float(accepted.min()), float(accepted.max())


def estimate_recalls(
    labels: np.ndarray, is_correct: np.ndarray, samples: np.ndarray, units: np.ndarray | None = None, reuse: float = 0.0
) -> RecallEstimates:
    """Return each class's recall and effective size, from arrays with an entry for each prediction.

    Errors may cluster within `units` (groups or batches). `reuse` is `Metrics.reuse_fraction`.
    """
    from scipy import special  # `hpcfs status` needs no interval, and starts without SciPy

    units = samples if units is None else units
    labels, samples, units = (np.unique(codes, return_inverse=True)[1] for codes in (labels, samples, units))
    class_sizes, unit_count = np.bincount(labels), units.max() + 1
    recalls, sizes = np.bincount(labels, is_correct) / class_sizes, _compute_effective_counts(labels, samples)
    design_effect, quantile = 1.0, special.ndtri(1 - ALPHA / 2)
    if unit_count < len(labels) or reuse:
        observed = compute_clustered_variance((is_correct - recalls[labels]) / class_sizes[labels], units)
        binomial = (recalls * (1 - recalls) / sizes).sum()
        prior = np.sqrt((sizes / _compute_effective_counts(labels, units)).mean())  # a geometric mean of the extremes
        weight = PRIOR_ERRORS / sizes.min() ** 2
        design_effect = (observed + weight * prior) / (binomial + weight)
        quantile = get_t_quantile(units)
    chance = 1 / max(2, len(recalls))
    skill = max(0.0, (recalls.mean() - chance) / (1 - chance))
    return RecallEstimates(recalls, sizes / (design_effect * compute_reuse_inflation(reuse, skill)), quantile)
