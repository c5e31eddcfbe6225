"""Encodes covariates, such as age and sex, as numeric model inputs. They are never transformed or aligned."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from fastnumbers import try_float

from hpcfs.data.labels import encode_labels, find_punctuation_variants, match_spellings
from hpcfs.errors import InputError, format_names
from hpcfs.preprocessing.imputation import MeanImputer

MAX_CATEGORIES = 30
"""A column with more distinct strings is an identifier or a batch."""
MAX_RANGES_OUTSIDE = 3
"""A value more than this many range widths outside the training range is in other units, or is a code such as 999."""
MAX_OUTSIDE_FRACTION = 0.1
"""The tolerated out-of-range fraction. About 2/n of new samples fall outside the range of n training samples."""
MIN_SPAN_FRACTION, MIN_SPAN_VALUE_COUNT = 0.02, 5
"""The range fraction and distinct value count at which narrow values indicate another unit, such as fractions."""
MIN_LIMIT_STEP_COUNT = 4
"""The training range spans at least this many rounding steps, so rounding widens it by half at most."""

log = logging.getLogger("hpcfs")


def _parse_numbers(fields: np.ndarray) -> np.ndarray:
    """Parse `fields` as floats, with NaN on failure. A decimal comma is accepted."""
    return np.array([try_float(field.replace(",", "."), on_fail=np.nan, inf=np.nan) for field in fields.tolist()])


def _round_outward(low: float, high: float) -> list[float]:
    """Round to multiples of 1, 2 or 5 times a power of ten, so that a model file holds no patient's exact value."""
    max_step = (high - low) / MIN_LIMIT_STEP_COUNT
    exponent = math.floor(math.log10(max_step))
    step = max((factor for factor in (2, 5) if factor * 10.0**exponent <= max_step), default=1) * 10.0**exponent
    # The inner rounding keeps 0.3 / 0.1 from becoming 2.999...
    multiples = math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))
    return [round(multiple * step, -exponent) for multiple in multiples]


@dataclass(frozen=True)
class Covariate:
    name: str
    levels: list[str] | None = None
    """The categories of a categorical covariate. Each but the first, which is the most common, is one-hot encoded."""
    limits: list[float] | None = None
    """The training minimum and maximum of a numeric covariate, rounded outward."""

    @classmethod
    def from_fields(cls, name: str, fields: np.ndarray) -> Covariate:
        known = fields[fields != ""]
        known = match_spellings(known, [spelling for spelling, _ in reversed(Counter(known.tolist()).most_common())])
        numbers = _parse_numbers(known)
        words = known[np.isnan(numbers)]
        if len(np.unique(known if len(words) else numbers)) < 2:
            raise InputError(f"covariate {name!r} is the same for all samples, or missing")
        if not len(words):
            return cls(name, limits=_round_outward(float(numbers.min()), float(numbers.max())))
        levels, counts = encode_labels(known)[0].tolist(), Counter(known.tolist())
        if len(levels) > MAX_CATEGORIES or 2 * len(words) < len(known):
            examples = format_names(dict.fromkeys(words), 3)
            raise InputError(f"covariate {name!r} is neither numbers nor a few categories; it holds {examples}")
        if variants := find_punctuation_variants(levels):
            pair = f"{variants[0]!r} and {variants[1]!r}"
            raise InputError(f"covariate {name!r} holds {pair}, which differ only in punctuation; correct one")
        return cls(name, sorted(levels, key=lambda level: -counts[level]))

    @property
    def column_names(self) -> list[str]:
        return [self.name] if self.levels is None else [f"{self.name}={level}" for level in self.levels[1:]]

    def encode(self, fields: np.ndarray) -> np.ndarray:
        if self.levels is None:
            values = _parse_numbers(fields)[:, None]
            low, high = self.limits or (-np.inf, np.inf)
            tolerance = MAX_RANGES_OUTSIDE * (high - low)
            is_invalid = ~((low - tolerance <= values[:, 0]) & (values[:, 0] <= high + tolerance))
            if high - low == 1 and not (np.append(values, low) % 1 > 0).any():  # two codes, such as 0/1 against 1/2
                is_outside = (values[:, 0] < low) | (values[:, 0] > high)
                is_invalid |= is_outside & (is_outside.mean() > MAX_OUTSIDE_FRACTION)
            expected = f"numbers from {low:g} to {high:g}"
        else:
            matches = match_spellings(fields, self.levels)[:, None] == self.levels
            is_invalid = ~matches.any(axis=1)
            values = np.where(is_invalid[:, None], np.nan, matches[:, 1:])
            expected = format_names(self.levels)
        if (is_invalid := is_invalid & (fields != "")).any():
            examples = format_names(dict.fromkeys(fields[is_invalid]), 3)
            raise InputError(
                f"covariate {self.name!r} holds {examples}, where the training data has {expected}; "
                "write it as there, or leave the cell empty if it is not known"
            )
        if self.limits:
            self._warn_on_range_mismatch(values[~np.isnan(values)], *self.limits)
        return values

    def _warn_on_range_mismatch(self, values: np.ndarray, low: float, high: float) -> None:
        distinct_values = np.unique(values)
        is_outside = np.count_nonzero((values < low) | (values > high)) > MAX_OUTSIDE_FRACTION * len(values)
        is_narrow = len(distinct_values) >= MIN_SPAN_VALUE_COUNT and np.ptp(values) < MIN_SPAN_FRACTION * (high - low)
        if is_outside or is_narrow:
            log.warning(
                "Covariate %r runs from %g to %g in the new samples, and from %g to %g in the training data. If its "
                "coding or unit differs, the predictions are wrong.",
                *(self.name, values.min(), values.max(), low, high),
            )


def encode_covariates(covariates: list[Covariate], fields: Mapping[str, np.ndarray], n_samples: int) -> np.ndarray:
    """Return the encoded `fields` as samples x columns, with NaN for missing values."""
    if absent := [covariate.name for covariate in covariates if covariate.name not in fields]:
        names = format_names(absent)
        raise InputError(f"the new samples lack the covariate {names}; give it as a column, or in a sample sheet")
    columns = [covariate.encode(fields[covariate.name]) for covariate in covariates]
    return np.hstack([np.zeros((n_samples, 0)), *columns])


@dataclass(frozen=True)
class CovariateScaling:
    means: np.ndarray
    """The training means, which are also imputed for missing values."""
    deviations: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> CovariateScaling:
        imputer = MeanImputer.fit(values)
        deviations = imputer.transform(values).std(axis=0)
        return cls(imputer.fill, np.where(deviations > 1e-12 * np.abs(imputer.fill), deviations, 1.0))

    def transform(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num((values - self.means) / self.deviations)
