"""The regression target: a continuous value, such as a dose response."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hpcfs.data.labels import parse_numbers
from hpcfs.data.targets.base import Table
from hpcfs.data.targets.scalar import MAX_COPY_CORRELATION, ScalarTarget
from hpcfs.errors import InputError, format_names
from hpcfs.stage import Record

CURVATURE = 0.25
"""The Hessian of the logistic loss at 0. The squared loss is scaled to it, so that one penalty suits both."""
MAX_NUMBERED_CLASSES = 20
MAX_SKEWNESS = 2.5
"""The skewness limit of the outcome, set above that of an exponential distribution (2)."""


def is_measurement(numbers: np.ndarray) -> bool:
    """Return True unless `numbers` look like class codes, which repeat, or row numbers, which are consecutive."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if not np.isfinite(numbers).all() or (counts == 1).sum() < 2:
        return False
    if (distinct % 1).any():
        return len(distinct) > 2
    return len(distinct) > MAX_NUMBERED_CLASSES and not len(numbers) == len(distinct) == np.ptp(distinct) + 1


@dataclass(frozen=True)
class ContinuousTarget(ScalarTarget):
    """A regression target, whose standardized response is `(values - center) / unit`."""

    center: float = 0.0
    unit: float = 1.0

    kind = "continuous"
    model_name = "ridge"
    bin_names = ("low", "middle", "high")

    @classmethod
    def matches_dtype(cls, labels: np.ndarray) -> bool:
        return labels.dtype.kind == "f"

    @classmethod
    def is_default_for(cls, labels: np.ndarray) -> bool:
        numbers = parse_numbers(labels)
        has_fractions = cls.matches_dtype(labels) and (numbers != numbers.round()).any() and len(np.unique(numbers)) > 2
        return has_fractions or is_measurement(numbers)

    @classmethod
    def check_labels(cls, labels: np.ndarray) -> np.ndarray:
        numbers = parse_numbers(labels)
        if len(invalid := np.unique(labels[~np.isfinite(numbers)])):
            raise InputError(f"a continuous outcome takes finite numbers, not {format_names(invalid, 3)}")
        if len(np.unique(numbers)) < 2:
            raise InputError("the outcome has fewer than two different values")
        return numbers

    @classmethod
    def from_labels(cls, labels: np.ndarray, positive: str | None = None) -> Self:
        return cls(labels.astype(float)).refit_scale()

    def refit_scale(self) -> Self:
        deviation = float(self.values.std()) or 1.0
        return replace(self, center=float(self.values.mean()), unit=deviation * np.sqrt(CURVATURE))

    def find_known_labels(self, labels: np.ndarray) -> np.ndarray:
        return np.isfinite(parse_numbers(labels))

    def with_labels(self, labels: np.ndarray) -> Self:
        return self.with_values(parse_numbers(labels))

    @cached_property
    def responses(self) -> np.ndarray:
        return (self.values[None] - self.center) / self.unit

    def tabulate_values(self) -> Table:
        return {"true_value": self.values.tolist()}

    def tabulate_labels(self, labels: np.ndarray) -> Table:
        return {"true_value": np.where(self.find_known_labels(labels), parse_numbers(labels), np.array(None)).tolist()}

    def build_summary_entries(self) -> Record:
        return {"outcome": self.kind, "mean": float(self.values.mean()), "sd": float(self.values.std())}

    def format_summary(self) -> str:
        low, median, high = np.quantile(self.values, [0, 0.5, 1])
        return f"a continuous outcome from {low:.4g} to {high:.4g}, median {median:.4g}"

    def get_leakage_references(self) -> list[tuple[np.ndarray, float]]:
        return [(self.values, MAX_COPY_CORRELATION)]

    def collect_warnings(self, fold_count: int) -> list[str]:
        if abs(np.mean(((self.values - self.values.mean()) / self.values.std()) ** 3)) > MAX_SKEWNESS:
            return ["The outcome is very skewed, so a few samples dominate the fit and R². Consider its logarithm."]
        return []

    @classmethod
    def from_definition(cls, definition: Record) -> Self:
        return cls(np.zeros(1))
