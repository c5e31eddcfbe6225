"""Significance tests and selection stability for runs whose training rows overlap."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from hpcfs.evaluation.intervals import ALPHA, Interval


def _compute_standard_error(differences: np.ndarray, test_ratio: float) -> float:
    return float(np.sqrt((1 / len(differences) + test_ratio) * differences.var(ddof=1)))


def compute_corrected_t_interval(first: np.ndarray, second: np.ndarray, test_ratio: float) -> Interval | None:
    """Return the interval for the mean difference that `run_corrected_t_test` inverts; None if it has no variance."""
    differences = (first - second).round(12)
    if not np.ptp(differences):
        return None
    half_width = special.stdtrit(len(differences) - 1, 1 - ALPHA / 2) * _compute_standard_error(differences, test_ratio)
    return float(differences.mean() - half_width), float(differences.mean() + half_width)


def run_corrected_t_test(first: np.ndarray, second: np.ndarray, test_ratio: float) -> float:
    """Return Nadeau and Bengio's two-sided p-value for paired scores. `test_ratio` is test size / training size."""
    differences = (first - second).round(12)
    if len(differences) < 2 or not differences.any():
        return 1.0
    if not np.ptp(differences):  # t is undefined at zero variance, so use the sign test
        return 0.5 ** (len(differences) - 1)
    statistic = differences.mean() / _compute_standard_error(differences, test_ratio)
    return float(2 * special.stdtr(len(differences) - 1, -abs(statistic)))


def run_rank_sum_test(first: np.ndarray, second: np.ndarray) -> float:
    """Return the two-sided p-value of Wilcoxon's rank-sum test, by the tie-corrected normal approximation."""
    from scipy import stats  # slow to import, and needed only to compare methods

    first, second = first.round(12), second.round(12)
    if np.ptp(np.append(first, second)) == 0:
        return 1.0
    return float(stats.mannwhitneyu(first, second, use_continuity=False, method="asymptotic").pvalue)


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()


def compute_stability(panels: Sequence[np.ndarray], n_features: int) -> float | None:
    """Return Nogueira's stability index: 1 if all `panels` are equal, and 0 if they overlap only by chance."""
    if len(panels) < 2:
        return None
    frequencies = np.unique(np.concatenate(panels), return_counts=True)[1] / len(panels)
    size = frequencies.sum()
    variance = (frequencies * (1 - frequencies)).sum() * len(panels) / (len(panels) - 1)
    return max(0.0, float(1 - variance / (size * (1 - size / n_features)))) if variance else 1.0
