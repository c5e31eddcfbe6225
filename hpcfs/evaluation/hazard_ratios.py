"""Unpenalized Cox estimates for the markers of a panel, with a separate model per marker."""

import numpy as np

from hpcfs.data.targets.risk_sets import TINY, RiskSets
from hpcfs.evaluation.intervals import ALPHA

MAX_LOG_RATIO = 8.0
"""The maximum log hazard ratio. Beyond it the marker orders events perfectly, and the likelihood has no maximum."""
MAX_STEP = 1.0
"""The maximum Newton step, in log hazard ratio. Longer steps can diverge where the likelihood is flat."""
MAX_ITERATIONS = 30
TOLERANCE = 1e-6
DIFFERENCE_STEP = 1e-5
"""The step of the finite difference that gives the information from the score function."""
MIN_INFORMATION = 1e-4
"""The minimum Fisher information. Below it, a marker is constant within the risk sets up to rounding error."""


def estimate_hazard_ratios(
    events: np.ndarray, times: np.ndarray, markers: np.ndarray, batches: np.ndarray | None, groups: np.ndarray | None
) -> np.ndarray:
    """Return the hazard ratio per standard deviation and its 95% Wald limits, as 3 x markers; NaN if there is none.

    `markers` is markers x samples. Missing values are left out, each batch has its own baseline hazard, and the
    variance is multiplied by the design effect of `groups`.
    """
    from scipy import special  # `hpcfs status` starts without SciPy

    batch_indices = np.zeros(len(times), int) if batches is None else batches
    batch_rows = [np.flatnonzero(batch_indices == batch) for batch in np.unique(batch_indices)]
    strata = [(rows, RiskSets(events[rows], times[rows])) for rows in batch_rows]
    weights, values = np.isfinite(markers).astype(float), np.where(np.isfinite(markers), markers, 0).astype(float)
    values /= np.maximum(np.abs(values).max(axis=1, keepdims=True), TINY)  # so that squares cannot overflow
    for rows in batch_rows:
        values[:, rows] -= (values[:, rows].sum(axis=1) / np.maximum(weights[:, rows].sum(axis=1), 1))[:, None]
    values *= weights
    deviations = np.sqrt(np.square(values).sum(axis=1) / np.maximum(weights.sum(axis=1), 1))
    values /= np.maximum(deviations, TINY)[:, None]

    def compute_score_terms(log_ratios: np.ndarray) -> np.ndarray:
        eta, expected = log_ratios[:, None] * values, np.zeros(values.shape)
        for rows, risk_sets in strata:
            expected[:, rows] = risk_sets.compute_expected_events(eta[:, rows], weights[:, rows])[0]
        return (events - expected) * values

    log_ratios = np.zeros(len(values))
    for _ in range(MAX_ITERATIONS):
        terms = compute_score_terms(log_ratios)
        information = (terms - compute_score_terms(log_ratios + DIFFERENCE_STEP)).sum(axis=1) / DIFFERENCE_STEP
        steps = (terms.sum(axis=1) / np.maximum(information, MIN_INFORMATION)).clip(-MAX_STEP, MAX_STEP)
        is_finite = (np.abs(log_ratios) < MAX_LOG_RATIO) & (information > MIN_INFORMATION)
        log_ratios += steps * is_finite
        if (np.abs(steps[is_finite]) < TOLERANCE).all():
            break
    variances = 1 / np.maximum(information, MIN_INFORMATION)
    if groups is not None:
        clustered = np.array([np.square(np.bincount(groups, row)).sum() for row in terms])
        variances *= np.maximum(1, clustered / np.maximum(np.square(terms).sum(axis=1), TINY))
    half_widths = special.ndtri(1 - ALPHA / 2) * np.sqrt(variances)
    is_valid = is_finite & (np.abs(steps) < TOLERANCE) & (half_widths < MAX_LOG_RATIO)
    return np.exp(np.where(is_valid, [log_ratios, log_ratios - half_widths, log_ratios + half_widths], np.nan))
