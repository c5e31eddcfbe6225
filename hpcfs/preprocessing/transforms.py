"""Row-wise transforms, applied before feature selection."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from hpcfs.data.dataset import Dataset
from hpcfs.errors import InputError
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.matrix.limits import check_memory
from hpcfs.preprocessing import counts
from hpcfs.preprocessing.imputation import MedianImputer

MAX_ABSENT_FRACTION = 0.1
"""The fraction of the features, and of the counts, that new samples may lack. The training profile replaces them."""
MIN_DEPTH = 1e-30
"""Prevents division by zero for a sample that has no counts."""


def compute_log1p(X: Block, factors: np.ndarray | None = None, log2: Callable = np.log2) -> Block:
    values = blocks.get_stored_values(X).astype(np.float64)
    if factors is not None:
        values *= blocks.broadcast_rows(X, factors)
    values += 1
    log2(values, out=values)
    return blocks.replace_values(X, values)


def _compute_depth_fractions(X: Block) -> np.ndarray:
    totals = blocks.replace_values(X, np.nan_to_num(blocks.get_stored_values(X))).sum(axis=0, dtype=np.float64)
    return np.ravel(totals) / max(totals.sum(), MIN_DEPTH)


def compute_cpm_factors(X: Block, present_fraction: float = 1.0) -> np.ndarray:
    return 1e6 * present_fraction / np.maximum(blocks.compute_row_sums(X), MIN_DEPTH)


def _compute_log_cpm(X: Block, profile: np.ndarray, absent: np.ndarray) -> Block:
    return compute_log1p(X, compute_cpm_factors(X, 1 - absent.sum()))


def _to_counts(X: Block) -> np.ndarray:
    check_memory(8 * np.prod(X.shape, dtype=float), "a transform that compares all counts of a sample")
    return np.asarray(blocks.to_dense(X), np.float64, order="C")  # the layout decides the order of summation


def _fit_tmm_factor(X: Block, profile: np.ndarray) -> np.ndarray:
    """Return the geometric mean of the training rows' TMM factors, by which edgeR divides them."""
    values = _to_counts(X)
    values = values[np.nansum(values, axis=1) > 0]
    return np.exp(np.log(counts.compute_tmm_sizes(values, profile) / np.nansum(values, axis=1)).mean(keepdims=True))


def _compute_log_tmm(X: Block, profile: np.ndarray, absent: np.ndarray, mean_factor: float) -> Block:
    sizes = counts.compute_tmm_sizes(_to_counts(X), profile) * (1 + absent.sum() / max(profile.sum(), MIN_DEPTH))
    return compute_log1p(X, 1e6 * mean_factor / np.maximum(sizes, MIN_DEPTH))


def _compute_clr(X: Block, profile: np.ndarray, absent: np.ndarray) -> Block:
    """Return centered log2 ratios. A zero counts as half of its sample's smallest positive value."""
    check_memory(8 * np.prod(X.shape, dtype=float), "a transform that leaves no zeros")
    X = np.asarray(blocks.to_dense(X), np.float64, order="C")  # the layout decides the order of summation
    smallest = np.where(X > 0, X, np.inf).min(axis=1, keepdims=True)
    logs = np.log2(np.where(X == 0, np.where(np.isfinite(smallest), smallest / 2, 1), X))
    del X  # frees a dense copy
    known = np.maximum(1, np.isfinite(logs).sum(axis=1, keepdims=True))
    return logs - (np.nansum(logs, axis=1, keepdims=True) + absent.sum()) / known


def _compute_mean_clr(X: Block) -> np.ndarray:
    return np.nan_to_num(_compute_clr(X, np.zeros(0), np.zeros(0))).mean(axis=0)


def _normalize_quotients(X: Block, profile: np.ndarray, absent: np.ndarray) -> Block:
    elements = sparse.coo_array(X)
    usable = (elements.data > 0) & (profile[elements.col] > 0)
    rows, ratios = elements.row[usable], elements.data[usable] / profile[elements.col[usable]]
    ratios, sizes = np.append(ratios[np.lexsort((ratios, rows))], 1.0), np.bincount(rows, minlength=X.shape[0])
    starts = np.cumsum(sizes) - sizes
    dilutions = np.where(sizes, (ratios[starts + (sizes - 1) // 2] + ratios[starts + sizes // 2]) / 2, 1.0)
    return blocks.replace_values(X, blocks.get_stored_values(X) / blocks.broadcast_rows(X, dilutions))


@dataclass(frozen=True)
class TransformType:
    apply: Callable[..., Block]
    """Takes the values, the profile of their features, the profile of the absent features, and any constants."""
    description: str = ""
    profile: Callable[[Block], np.ndarray] | None = None
    """Computes the profile of training rows. A transform that has one needs all features of a new sample."""
    is_fitted_per_split: bool = False
    """True if the profile affects the result even when no feature is absent."""
    is_logarithmic: bool = True
    fit_constants: Callable[[Block, np.ndarray], np.ndarray] | None = None
    """Computes `constant_count` further parameters from the training rows and their profile."""
    constant_count: int = 0


TRANSFORMS = {
    "none": TransformType(lambda X, *_: X, is_logarithmic=False),
    "log2": TransformType(lambda X, *_: compute_log1p(X), "Values were transformed to log2(1 + x)."),
    "log-cpm": TransformType(
        _compute_log_cpm, "Counts were transformed to log2(1 + counts per million).", _compute_depth_fractions
    ),
    "tmm": TransformType(
        _compute_log_tmm,
        "Counts were transformed to log2(1 + counts per million), with TMM library sizes against the training samples.",
        lambda X: counts.compute_tmm_reference(_to_counts(X)),
        is_fitted_per_split=True,
        fit_constants=_fit_tmm_factor,
        constant_count=1,
    ),
    "vst": TransformType(
        lambda X, profile, _, *trend: counts.stabilize_variance(_to_counts(X), profile, np.array(trend)),
        "Counts had DESeq2's variance-stabilising transformation, fitted to the training samples.",
        lambda X: counts.compute_geometric_means(_to_counts(X)),
        is_fitted_per_split=True,
        fit_constants=lambda X, profile: counts.fit_dispersion_trend(_to_counts(X), profile),
        constant_count=2,
    ),
    "clr": TransformType(_compute_clr, "Values were transformed to centred log2 ratios.", _compute_mean_clr),
    "pqn": TransformType(
        _normalize_quotients,
        "Samples were normalised by their median quotient to the median of the training samples.",
        lambda X: MedianImputer.fit(X).fill,
        is_fitted_per_split=True,
        is_logarithmic=False,
    ),
}


def check_transformable(data: Dataset, name: str) -> None:
    if name != "none" and (negative := blocks.get_stored_values(data.X) < 0).any():
        row, column = blocks.find_first_element(data.X, negative)
        location = f"sample {str(data.sample_names[row])!r}, feature {str(data.feature_names[column])!r}"
        raise InputError(f"{data.name}: --transform {name} cannot take the negative value at {location}")


@dataclass(frozen=True)
class Transform:
    name: str
    profile: np.ndarray
    """A typical value for each feature of the training data; empty if the transform needs none."""
    constants: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def fit(cls, name: str, X: Block) -> Transform:
        kind = TRANSFORMS[name]
        profile = kind.profile(X) if kind.profile else np.zeros(0)
        return cls(name, profile, kind.fit_constants(X, profile) if kind.fit_constants else np.zeros(0))

    def apply(self, X: Block, present: np.ndarray | None = None) -> Block:
        """Transform `X`, which has the `present` columns of the training data (default: all)."""
        if present is None or not len(self.profile):
            return TRANSFORMS[self.name].apply(X, self.profile, np.zeros(0), *self.constants)
        absent = np.delete(self.profile, present)
        exceeds_total = np.abs(absent).sum() > MAX_ABSENT_FRACTION * np.abs(self.profile).sum()
        if exceeds_total or len(absent) > MAX_ABSENT_FRACTION * len(self.profile):
            raise InputError(
                f"{self.name} works on a sample's whole row, and the new samples lack {len(absent):,} of the "
                f"{len(self.profile):,} features: over {MAX_ABSENT_FRACTION:.0%} of them, or of their total. "
                "For values that are already normalized, give --values log2 or ct"
            )
        return TRANSFORMS[self.name].apply(X, self.profile[present], absent, *self.constants)
