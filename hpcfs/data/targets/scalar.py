"""The base class of continuous and survival targets: one response, with quantile bins instead of classes."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from hpcfs.data.targets.base import Target

MAX_COPY_CORRELATION = 0.9999
"""The correlation with the outcome above which a column is a rounded or rescaled copy of it."""
BIN_COUNT = 3
"""The number of outcome bins. Tertiles keep most of a trend, and enough samples per contingency table cell."""


def bin_by_rank(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the equal-frequency bin of each value's midrank. Unless all are equal, two bins or more are used."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) * bin_count // (2 * len(values))


@dataclass(frozen=True)
class ScalarTarget(Target):
    bin_names: ClassVar[tuple[str, str, str]]

    @property
    def row_order(self) -> np.ndarray:
        """The order in which the scoring kernel takes the samples."""
        return np.arange(len(self))

    @cached_property
    def _bins(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(bin_by_rank(self.responses[0], BIN_COUNT), return_inverse=True)

    @property
    def class_codes(self) -> np.ndarray:
        return self._bins[1]

    @property
    def class_names(self) -> list[str]:
        return [self.bin_names[index] for index in self._bins[0]]

    def compute_sample_weights(self, balanced: bool, min_class_size: int = 1) -> np.ndarray:
        return np.full(len(self), 1 / len(self))
