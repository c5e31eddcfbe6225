"""Normalization of sequencing counts, as edgeR and DESeq2 do it, with parameters that are fitted once."""

import numpy as np
from scipy import special

from hpcfs.errors import InputError

LOG_RATIO_TRIM, ABUNDANCE_TRIM = 0.3, 0.05
"""edgeR's fractions that are trimmed from each end of the log ratios, and of the mean log abundances."""
TREND_GENES, MIN_TREND_MEAN, MAX_TREND_ROWS = 1000, 5, 500
"""As in DESeq2's `vst`, the dispersion trend is fitted to so many genes above this mean, on at most so many rows."""
MIN_DISPERSION, MIN_FITTED_DISPERSION, MIN_MEAN = 1e-8, 1e-6, 0.5
"""DESeq2's floors: of a dispersion, of one that enters the trend, and of a fitted mean."""
RESIDUAL_RANGE, TREND_ROUNDS, GLM_ITERATIONS, SEARCH_STEPS = (1e-4, 15), 10, 25, 24
"""DESeq2's range of dispersion over trend outside which a gene is an outlier, and the iteration counts."""
LARGE_GROUP, LARGE_GROUP_FRACTION, MIN_TOTAL_RATIO = 10, 0.7, 1.5
"""As in edgeR's `filterByExpr`: how many samples of a group count in full, how much the others do, and the total
count of a feature over the count that a sample needs."""


def _rank_values(values: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[inverse]


def _find_untrimmed(values: np.ndarray, fraction: float) -> np.ndarray:
    ranks, first = _rank_values(values), int(len(values) * fraction) + 1
    return (first <= ranks) & (ranks <= len(values) + 1 - first)


def compute_tmm_sizes(counts: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return each row's library size times its trimmed mean of M values against the `reference` counts."""
    sizes, reference_size = np.nansum(counts, axis=1), reference.sum()
    for index, (row, size) in enumerate(zip(counts, sizes.tolist())):
        is_shared = (row > 0) & (reference > 0)
        observed, expected = row[is_shared], reference[is_shared]
        ratios, abundances = np.log2(observed / size / (expected / reference_size)), np.log2(observed * expected)
        is_used = _find_untrimmed(ratios, LOG_RATIO_TRIM) & _find_untrimmed(abundances, ABUNDANCE_TRIM)
        precisions = (
            is_used / (1 / observed - 1 / size + 1 / expected - 1 / reference_size + 1e-300) if size else is_used
        )
        sizes[index] *= np.exp2(precisions @ ratios / precisions.sum()) if is_used.any() else 1
    return sizes


def compute_tmm_reference(counts: np.ndarray) -> np.ndarray:
    """Return a pooled sample of the median depth. edgeR takes one sample, whose counts a model must not hold."""
    counts = np.nan_to_num(counts)
    sizes = np.maximum(counts.sum(axis=1), 1)
    return np.median(counts / sizes[:, None], axis=0) * np.median(sizes)


def compute_geometric_means(counts: np.ndarray) -> np.ndarray:
    """Return each feature's geometric mean, which is 0 if it has a zero or a missing value."""
    is_positive, means = (counts > 0).all(axis=0), np.zeros(counts.shape[1])
    if not is_positive.any():
        raise InputError("--transform vst needs a feature without zeros, for the size factors; use tmm or log-cpm")
    means[is_positive] = np.exp(np.log(counts[:, is_positive]).mean(axis=0))
    return means


def compute_size_factors(counts: np.ndarray, geometric_means: np.ndarray) -> np.ndarray:
    """Return DESeq2's median of ratios for each row; 1 for a row without counts."""
    ratios = counts[:, geometric_means > 0] / geometric_means[geometric_means > 0]
    return np.exp([np.median(np.log(row[row > 0])) if (row > 0).any() else 0 for row in ratios])


def _estimate_dispersions(counts: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Maximize each column's Cox-Reid adjusted likelihood for the fitted `means`, by golden-section search."""

    def compute_likelihoods(log_dispersions: np.ndarray) -> np.ndarray:
        sizes = np.exp(-log_dispersions)
        terms = special.gammaln(counts + sizes) - counts * np.log(means + sizes) - sizes * np.log1p(means / sizes)
        return (
            terms.sum(axis=0)
            - len(counts) * special.gammaln(sizes)
            - np.log((1 / (1 / means + 1 / sizes)).sum(axis=0)) / 2
        )

    ratio = (np.sqrt(5) - 1) / 2
    near, far = np.log(np.full((2, counts.shape[1]), [[MIN_DISPERSION], [max(10, len(counts))]]))
    best = near + ratio * (far - near)
    best_values = compute_likelihoods(best)
    for _ in range(SEARCH_STEPS):
        trial = far - ratio * (far - near)
        is_better = (values := compute_likelihoods(trial)) > best_values
        near, far = np.where(is_better, near, far), np.where(is_better, best, trial)
        best, best_values = np.where(is_better, trial, best), np.maximum(values, best_values)
    return np.exp(best)


def fit_dispersion_trend(counts: np.ndarray, geometric_means: np.ndarray) -> np.ndarray:
    """Return a and b of DESeq2's blind, parametric trend a + b / mean. If that is not positive, b is 0."""
    counts = np.nan_to_num(counts[:: 1 + len(counts) // MAX_TREND_ROWS])
    factors = compute_size_factors(counts, geometric_means)[:, None]
    means = (counts / factors).mean(axis=0)
    genes = np.argsort(means, kind="stable")[(means <= min(MIN_TREND_MEAN, np.quantile(means, 0.9) / 2)).sum() :]
    genes = genes[np.unique(np.linspace(0, len(genes) - 1, TREND_GENES).round().astype(int))]
    dispersions = _estimate_dispersions(counts[:, genes], np.maximum(MIN_MEAN, factors * means[genes]))
    design, trend = np.column_stack([np.ones(len(genes)), 1 / means[genes]]), np.array([0.1, 1])
    for _ in range(TREND_ROUNDS):
        ratios = dispersions / (design @ trend)
        is_used = (dispersions > MIN_FITTED_DISPERSION) & (RESIDUAL_RANGE[0] < ratios) & (ratios < RESIDUAL_RANGE[1])
        for _ in range(GLM_ITERATIONS):  # a gamma model with the identity link
            fitted = design[is_used] @ trend
            trend = np.linalg.lstsq(design[is_used] / fitted[:, None], dispersions[is_used] / fitted)[0]
            if (trend <= 0).any():
                return np.array([max(MIN_FITTED_DISPERSION, dispersions.mean()), 0])
    return trend


def stabilize_variance(counts: np.ndarray, geometric_means: np.ndarray, trend: np.ndarray) -> np.ndarray:
    """Return DESeq2's variance-stabilizing transformation, which approaches log2 for large counts."""
    scaled, offset = trend[0] * counts / compute_size_factors(counts, geometric_means)[:, None], 1 + trend[1]
    return np.log2((offset + 2 * scaled + 2 * np.sqrt(scaled * (offset + scaled))) / (4 * trend[0]))


def find_faint_features(counts: np.ndarray, sizes: np.ndarray, class_codes: np.ndarray, min_count: float) -> np.ndarray:
    """Return a mask of the columns that edgeR's `filterByExpr` drops. `sizes` are the rows' library sizes."""
    group_size = np.bincount(class_codes).min()
    required = min(group_size, LARGE_GROUP + (group_size - LARGE_GROUP) * LARGE_GROUP_FRACTION)
    is_expressed = counts >= (min_count * (1 - 1e-9) * sizes / np.median(sizes))[:, None]
    return (is_expressed.sum(axis=0) < required - 1e-9) | (
        np.nansum(counts, axis=0) < MIN_TOTAL_RATIO * min_count - 1e-6
    )
