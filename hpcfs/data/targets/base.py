"""The base class of all target types."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from hpcfs.errors import InputError
from hpcfs.stage import Record

Table = dict[str, list]
"""Columns by name."""


@dataclass(frozen=True)
class Target(ABC):
    """The encoded outcome of a set of samples. `labels` are a reader's raw outcomes, and `values` their encoding."""

    values: np.ndarray
    """The encoded outcome: one element or row per sample."""

    kind: ClassVar[str]
    model_name: ClassVar[str | None] = None
    """The name of the linear model that scores subsets and panels; None to use the configured classifier."""
    is_low_signal: ClassVar[bool] = False
    """True if each sample carries so little information that univariate feature scoring works best."""

    @classmethod
    @abstractmethod
    def matches_dtype(cls, labels: np.ndarray) -> bool:
        """Return True if `labels` have the dtype that `check_labels` returns."""

    @classmethod
    def is_default_for(cls, labels: np.ndarray) -> bool:
        """Return True if this is the default target type for the unvalidated `labels`."""
        return cls.matches_dtype(labels)

    @classmethod
    def check_labels(cls, labels: np.ndarray) -> np.ndarray:
        """Return training labels in this kind's dtype, or raise InputError."""
        return labels

    @classmethod
    @abstractmethod
    def from_labels(cls, labels: np.ndarray, positive: str | None = None) -> Self: ...

    def __len__(self) -> int:
        return len(self.values)

    def with_values(self, values: np.ndarray) -> Self:
        return replace(self, values=values)

    def take(self, rows: np.ndarray) -> Self:
        return self.with_values(self.values[rows])

    def refit_scale(self) -> Self:
        """Return a copy whose `responses` are standardized on these samples. `take` keeps the scale."""
        return self

    @abstractmethod
    def find_known_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the new samples' `labels` that a model of this target can be scored on."""

    @abstractmethod
    def with_labels(self, labels: np.ndarray) -> Self:
        """Return the target of new samples. Their `labels` must pass `find_known_labels`."""

    def with_positive_class(self, positive: object, sensitivity: float | None) -> Self:
        """Validate the decision threshold settings, and return a copy with the class `positive`, if it is set."""
        if positive is not None or sensitivity is not None:
            raise InputError(f"positive and sensitivity have no effect on a {self.kind} outcome")
        return self

    @property
    @abstractmethod
    def class_codes(self) -> np.ndarray:
        """The class or bin of each sample, numbered consecutively from 0, for filters and figures."""

    @property
    @abstractmethod
    def class_names(self) -> list[str]: ...

    @property
    def strata(self) -> np.ndarray:
        """The codes by which folds are stratified."""
        return self.class_codes

    @property
    def n_score_columns(self) -> int:
        """The number of columns of `Predictions.scores`."""
        return 1

    @property
    def has_variation(self) -> bool:
        return bool((self.values != self.values[0]).any())

    @property
    @abstractmethod
    def responses(self) -> np.ndarray:
        """The outputs x samples array that features are correlated with to measure their relevance."""

    @abstractmethod
    def compute_sample_weights(self, balanced: bool, min_class_size: int = 1) -> np.ndarray:
        """Return weights that sum to 1. If `balanced`, classes of at least `min_class_size` have equal weight."""

    @abstractmethod
    def tabulate_values(self) -> Table:
        """Return the columns of the true outcome in a table of predictions."""

    @abstractmethod
    def tabulate_labels(self, labels: np.ndarray) -> Table:
        """Return the columns of `tabulate_values` for new samples' `labels`, which may be unknown."""

    def get_conventions(self) -> dict[str, str | None]:
        """Return the metadata columns, such as the positive class, that are needed to interpret an output table."""
        return {}

    @abstractmethod
    def build_summary_entries(self) -> Record:
        """Return the target's entries of summary.json."""

    @abstractmethod
    def format_summary(self) -> str: ...

    def get_leakage_references(self) -> list[tuple[np.ndarray, float]]:
        """Return arrays of the outcome, each with the correlation above which a column is a copy of it."""
        return []

    def collect_warnings(self, fold_count: int) -> list[str]:
        return []

    def to_definition(self) -> Record:
        """Return the JSON values that describe the target in a saved model."""
        return {}

    @classmethod
    @abstractmethod
    def from_definition(cls, definition: Record) -> Self: ...

    def to_record(self) -> Record:
        return {"y": self.values}

    @classmethod
    def from_record(cls, record: Record, positive: str | None) -> Self:
        return cls(record["y"]).refit_scale()
