"""One model's predictions for one cohort: the result of an outer split, `--test` or a labeled `predict`."""

from dataclasses import dataclass, field, replace

import numpy as np

from hpcfs.models.predictions import Predictions
from hpcfs.stage import Record

BASELINE_PREFIX = "covariates_alone_"


@dataclass(frozen=True)
class ValidationResult:
    rows: np.ndarray
    """The tested samples' indices in their data set."""
    y_true: np.ndarray
    """The target's `values` at those rows."""
    predictions: Predictions
    train_size: int
    baseline_predictions: Predictions | None = field(default=None, kw_only=True)
    """The predictions of a model of the covariates alone, if there are covariates."""

    def with_predicted(self, predicted: np.ndarray) -> ValidationResult:
        """Return a copy with another model's `predicted` classes or values, which give a score but no other metric."""
        return replace(self, predictions=replace(self.predictions, predicted=predicted))

    def to_baseline(self) -> ValidationResult:
        """Return the covariates-only model's result on the same rows."""
        assert self.baseline_predictions
        return replace(self, predictions=self.baseline_predictions)

    def to_record(self) -> Record:
        record = {"rows": self.rows, "truth": self.y_true, "trained_on": self.train_size} | self.predictions.to_record()
        return record | (self.baseline_predictions.to_record(BASELINE_PREFIX) if self.baseline_predictions else {})

    @classmethod
    def from_record(cls, record: Record) -> ValidationResult:
        baseline = Predictions.from_record(record, BASELINE_PREFIX) if f"{BASELINE_PREFIX}predicted" in record else None
        predictions = Predictions.from_record(record)
        return cls(record["rows"], record["truth"], predictions, record["trained_on"], baseline_predictions=baseline)
