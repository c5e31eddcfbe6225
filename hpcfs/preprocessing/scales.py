"""The scales that abundances are measured on, and conversions between them."""

from typing import Literal

import numpy as np

from hpcfs.errors import InputError
from hpcfs.matrix import blocks
from hpcfs.matrix.base import FeatureMatrix

ValueScale = Literal["linear", "log2", "ct"]
MAX_LOG_VALUE = 64
"""No logarithm of an abundance exceeds this, and no PCR runs for more cycles."""
CT_RANGE, MIN_TYPICAL_CT = (8, 45), 17
"""The usual range of Ct values, and the median above which values in that range may be Ct values."""
NO_CALL_CT = 999
"""The Ct value that some instruments write for a well without a signal."""
INSPECTED_COLUMNS = 500
MIN_DISTINCT_VALUES = 8
"""Data with fewer distinct values is categorical."""
MAX_STANDARDIZED_MEAN = 0.1
"""Features are centered if their means vary by less than this fraction of their standard deviations."""


def convert_to_log2(values: np.ndarray, scale: ValueScale) -> np.ndarray:
    """Return log2 abundances, up to a constant for each sample. An undetected value is minus infinity."""
    values = values.astype(np.float64)
    if scale == "ct":
        return np.where(values >= NO_CALL_CT, -np.inf, -values)
    with np.errstate(divide="ignore"):
        return np.log2(np.maximum(values, 0)) if scale == "linear" else values


def convert_from_log2(values: np.ndarray, scale: ValueScale) -> np.ndarray:
    return np.exp2(values) if scale == "linear" else -values if scale == "ct" else values


def resemble_ct_values(values: np.ndarray) -> bool:
    """Return True if the known `values` lie where Ct values do. Logarithms of intensities may lie there too."""
    known = values[np.isfinite(values)]
    return bool(
        known.size and CT_RANGE[0] <= known.min() <= known.max() <= CT_RANGE[1] and np.median(known) > MIN_TYPICAL_CT
    )


def _sample_values(matrix: FeatureMatrix) -> np.ndarray:
    columns = np.unique(np.linspace(0, matrix.shape[1] - 1, INSPECTED_COLUMNS).astype(int))
    return blocks.to_dense(matrix.get_columns(columns, np.arange(0, matrix.shape[0], 1 + matrix.shape[0] // 1000)))


def is_linear(matrix: FeatureMatrix) -> bool:
    """Return True for counts, intensities and proportions."""
    low, high, _ = matrix.compute_column_statistics()
    if np.nanmin(low) < 0:
        return False
    if not 1 < np.nanmax(high) <= MAX_LOG_VALUE or not np.nansum(_sample_values(matrix) % 1):
        return True
    return bool(99 < np.nansum(blocks.to_dense(matrix.get_columns(np.arange(matrix.shape[1]), np.zeros(1, int)))) < 101)


def infer_scale(matrix: FeatureMatrix) -> ValueScale:
    """Return the scale of abundances. Values that may be Ct values are refused."""
    if is_linear(matrix):
        return "linear"
    if resemble_ct_values(_sample_values(matrix)):
        raise InputError("these values could be Ct values or log2 intensities; give --values ct or --values log2")
    return "log2"


def check_ratios_meaningful(matrix: FeatureMatrix, scale: ValueScale) -> None:
    """Raise InputError unless the features of `matrix` are abundances, whose ratios within a sample mean something."""
    values, (low, high, _) = np.ma.masked_invalid(_sample_values(matrix)), matrix.compute_column_statistics()
    means, deviations = values.mean(axis=0), values.std(axis=0)
    if matrix.shape[1] < 2:
        cause = "it has only one feature"
    elif len(np.unique(values.compressed())) < MIN_DISTINCT_VALUES:
        cause = "its values are a few categories, such as genotypes or indicators"
    elif scale == "linear" and np.nanmin(low) < 0:
        cause = "it has negative values, which no linear abundance has"
    elif scale != "linear" and max(np.nanmax(high), -np.nanmin(low)) > MAX_LOG_VALUE:
        cause = "its values are too large for logarithms, and negative ones rule out a linear scale"
    elif np.ma.median(np.abs(means)) < MAX_STANDARDIZED_MEAN * np.ma.median(deviations) / np.sqrt(len(values)):
        cause = "each feature is centered or standardized over the samples, which one new sample cannot be"
    else:
        return
    raise InputError(
        f"ratios mean nothing in this data, since {cause}; give the measured abundances, or use another method"
    )
