"""A row subset of a data set in numeric form: the only input of selection methods and models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.matrix.base import FeatureMatrix
from hpcfs.matrix.blocks import BLOCK_ELEMENTS, Block


@dataclass(frozen=True)
class SampleSet:
    matrix: FeatureMatrix
    target: Target
    groups: np.ndarray | None = None
    """Each sample's group index."""
    batches: np.ndarray | None = None
    """Each sample's batch name, if batches are to be aligned."""
    covariates: np.ndarray | None = None
    """Samples x encoded covariates, with NaN for missing values."""
    is_complete: bool = False
    """True if the matrix is known to have no missing value."""
    shrinkage: np.ndarray | None = None
    """Per-feature weight, from 0 to 1, of the correction for a batch's outcome distribution during alignment."""
    has_genotypes: bool = False
    """True if the values are allele counts."""
    value_scale: Literal["linear", "log2", "ct"] | None = None
    """The scale of the values, if they are known to be abundances."""

    def __len__(self) -> int:
        return len(self.target)

    @property
    def n_features(self) -> int:
        return self.matrix.shape[1]

    @property
    def covariate_values(self) -> np.ndarray:
        return np.zeros((len(self), 0)) if self.covariates is None else self.covariates

    def get_shrinkage(self, columns: np.ndarray) -> np.ndarray:
        return np.ones(len(columns)) if self.shrinkage is None else self.shrinkage[columns]

    def take(self, rows: np.ndarray) -> SampleSet:
        """Return the samples at `rows`, without copying their values."""
        arrays = (self.groups, self.batches, self.covariates)
        groups, batches, covariates = (None if values is None else values[rows] for values in arrays)
        matrix, target = self.matrix.take_rows(rows), self.target.take(rows)
        return replace(self, matrix=matrix, target=target, groups=groups, batches=batches, covariates=covariates)

    def get_columns(self, columns: np.ndarray) -> Block:
        return self.matrix.get_columns(columns)

    def split_columns(self, count: int, max_elements: int = BLOCK_ELEMENTS) -> Iterator[slice]:
        return self.matrix.split_columns(count, max_elements)
