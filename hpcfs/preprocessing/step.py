"""The interface of a preprocessing step."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from hpcfs.matrix.blocks import Block


class Step(ABC):
    """A frozen dataclass of the parameters that were fitted to training rows."""

    combines_columns: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, block: Block, class_codes: np.ndarray | None = None) -> Self: ...

    @abstractmethod
    def transform(self, block: Block) -> Block:
        """Return the transformed `block`, which has the fitted columns and is not modified."""

    @classmethod
    def fit_transform(cls, block: Block, class_codes: np.ndarray | None = None) -> Block:
        """Fit to `block` and transform it. A subclass may compute the same values faster."""
        return cls.fit(block, class_codes).transform(block)

    def validate(self, n_features: int) -> int:
        """Return the number of output columns. Raise ValueError unless it fits `n_features` input columns."""
        if any(np.shape(array) != (n_features,) for array in vars(self).values()):
            raise ValueError("its preparation does not fit its features")
        return n_features

    def count_training_values(self) -> int:
        """Return the number of training values that the step stores."""
        return 0

    def get_column_parameters(self, column: int) -> dict[str, float]:
        """Return the parameters of `column` that a user needs to apply the step by hand, if that is possible."""
        return {}
