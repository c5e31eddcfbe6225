"""The candidate pool and feature weights of the filter ensemble."""

import math

import numpy as np

MIN_PICKS = 20
"""The minimum pool size, since a fraction of a small feature count would leave too few candidates."""


def count_picks_per_criterion(n_features: int, fraction: float, cap: int) -> int:
    # Without rounding, 100 * 0.07 = 7.000000000000001 would give 8 picks.
    return min(cap, max(MIN_PICKS, math.ceil(round(n_features * fraction, 9))))


def compute_ensemble_weights(rankings: np.ndarray, low: float, high: float) -> np.ndarray:
    """Scale each feature's mean rank in the full `rankings` to the range `low` (worst) to `high` (best)."""
    rank_sums = np.argsort(rankings, axis=1).sum(axis=0)
    return high - (high - low) * (rank_sums - rank_sums.min()) / max(np.ptp(rank_sums), 1)
