"""The interface of all predictors."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.matrix.blocks import Block
from hpcfs.models.predictions import Predictions


class Predictor(ABC):
    """A frozen dataclass that turns the terms of a `Pipeline` into predictions."""

    storage_key: ClassVar[str]
    """The key of its fields in model.json."""
    holds_training_rows: ClassVar[bool] = False

    @abstractmethod
    def predict(self, terms: Block, target: Target) -> Predictions: ...

    @abstractmethod
    def compute_likelihoods(self, terms: Block, target: Target) -> np.ndarray | None:
        """Return samples x class likelihoods, up to a factor for each sample; None if `target` has no classes."""

    @abstractmethod
    def count_parameters(self) -> int: ...

    @abstractmethod
    def validate(self, target: Target, term_count: int) -> None:
        """Raise ValueError unless the fields are those of a predictor of `target` from `term_count` terms."""

    def to_portable(self, target: Target) -> Predictor:
        """Return an equivalent predictor that holds no training rows, if there is one."""
        return self
