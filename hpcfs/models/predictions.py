"""The predictions of a model: classes or values, decision scores and probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpcfs.stage import Record


@dataclass(frozen=True)
class Predictions:
    predicted: np.ndarray
    """A class index, a value or a risk for each sample."""
    scores: np.ndarray
    """Samples x decision scores: one for each class, or else the linear predictor."""
    probabilities: np.ndarray | None = None
    """The samples x classes probabilities; None unless the model is calibrated."""

    def take(self, rows: np.ndarray) -> Predictions:
        return Predictions(**{name: array[rows] for name, array in self.to_record().items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Predictions]) -> Predictions:
        records = [part.to_record() for part in parts]
        shared = [name for name in records[0] if all(name in record for record in records)]
        return cls(**{name: np.concatenate([record[name] for record in records]) for name in shared})

    def to_record(self, prefix: str = "") -> Record:
        return {prefix + name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def from_record(cls, record: Record, prefix: str = "") -> Predictions:
        return cls(record[f"{prefix}predicted"], record[f"{prefix}scores"], record.get(f"{prefix}probabilities"))


def compute_class_margins(scores: np.ndarray) -> np.ndarray:
    """Return each class's score minus the highest score of another class."""
    second, first = np.split(np.sort(scores, axis=1)[:, -2:], 2, axis=1)
    return scores - np.where(scores == first, second, first)
