"""Runs the pipeline's steps on training samples a block of columns at a time, so the matrix is never copied."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hpcfs.data.samples import SampleSet
from hpcfs.data.targets.base import Target
from hpcfs.linear.ridge import fit_least_squares
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.matrix.genotypes import standardize_codes
from hpcfs.preprocessing import batches
from hpcfs.preprocessing.covariates import CovariateScaling
from hpcfs.preprocessing.imputation import count_missing_by_class
from hpcfs.preprocessing.steps import IMPUTERS, fit_transform

TILE_ELEMENTS, LOADED_ELEMENTS = 1 << 20, 1 << 22
"""The values that are standardized at a time: of genotypes, and of other columns, which are slower to gather."""


@dataclass(frozen=True)
class Preprocessor:
    samples: SampleSet
    imputation: str = "auto"
    components: np.ndarray | None = None
    """Samples x principal components. A selection adjusts for them as for covariates, and a model does not."""

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def target(self) -> Target:
        return self.samples.target

    def take(self, rows: np.ndarray) -> Preprocessor:
        components = None if self.components is None else self.components[rows]
        return replace(self, samples=self.samples.take(rows), components=components)

    def to_fully_adjusted(self) -> Preprocessor:
        """Return a preprocessor that removes batches and covariates from every block, which makes blocks dense."""
        if self.samples.batches is None and not self.covariates.size:
            return self
        return replace(self, samples=replace(self.samples, matrix=self.samples.matrix.to_dense_view()))

    @cached_property
    def batch_rows(self) -> list[np.ndarray]:
        return list(batches.get_batch_rows(self.samples.batches, len(self)).values())

    @cached_property
    def covariates(self) -> np.ndarray:
        """Samples x the covariates, imputed and standardized, and then the components."""
        scaled = CovariateScaling.fit(self.samples.covariate_values).transform(self.samples.covariate_values)
        return scaled if self.components is None else np.hstack([scaled, self.components])

    @cached_property
    def nuisances(self) -> np.ndarray:
        """Nuisance variables x samples: an indicator for each batch, then the covariates."""
        return np.vstack([[np.bincount(rows, minlength=len(self)) for rows in self.batch_rows], self.covariates.T])

    @property
    def standardized_nuisances(self) -> np.ndarray:
        """`nuisances` with an intercept instead of the first batch, and with the other batches centered."""
        nuisances, batch_count = self.nuisances.astype(float), len(self.batch_rows)
        nuisances[1:batch_count] -= nuisances[1:batch_count].mean(axis=1, keepdims=True)
        nuisances[0] = 1
        return nuisances

    def is_additive(self, scaling: str) -> bool:
        """Return True if `scaling` gives standardized allele counts, which are computed from packed genotypes."""
        return self.samples.has_genotypes and (self.imputation, scaling) == ("mean", "standard")

    def impute_columns(self, columns: np.ndarray) -> Block:
        block = self.samples.get_columns(columns)
        return block if self.samples.is_complete else fit_transform([self.imputation], block, self.target.class_codes)

    def scale_columns(self, columns: np.ndarray, scaling: str, dense: bool = False) -> Block:
        """Return `columns` imputed, and scaled or aligned by batch. See `transform_columns` for `dense`."""
        matrix = self.samples.matrix
        if self.is_additive(scaling):
            return standardize_codes(matrix.get_packed_columns(columns), matrix.packed_positions)
        if matrix.is_mostly_zero and not dense:
            return fit_transform([scaling], self.impute_columns(columns))
        if self.samples.batches is None:
            return blocks.to_dense(fit_transform([scaling], self.impute_columns(columns)))
        block, class_codes = blocks.to_dense(self.samples.get_columns(columns)), self.target.class_codes
        is_undetected = IMPUTERS[self.imputation].find_undetected_columns(block, class_codes)
        shrinkage = self.samples.get_shrinkage(columns)
        return batches.compute_aligned_scores(block, class_codes, self.batch_rows, is_undetected, shrinkage)

    def transform_columns(self, columns: np.ndarray, scaling: str = "none", dense: bool = False) -> Block:
        """Return `columns` imputed, scaled, and adjusted for batches and covariates.

        Adjusting would fill in the zeros of a mostly zero matrix, so there it is done only if `dense` is set.
        """
        block = self.scale_columns(columns, scaling, dense)
        adjusts_batches = self.is_additive(scaling) and len(self.batch_rows) > 1
        if (self.samples.matrix.is_mostly_zero and not dense) or not (self.covariates.size or adjusts_batches):
            return block
        design = self.nuisances if adjusts_batches else np.vstack([np.ones(len(self)), self.covariates.T])
        return block - design.T @ fit_least_squares(design, block, self.target.compute_sample_weights(balanced=True))

    def standardize_columns(self, columns: np.ndarray, scaling: str, out: np.ndarray | None = None) -> np.ndarray:
        """Return `scale_columns` as dense columns x rows in single precision, with mean 0 and variance 1 or 0."""
        out = np.empty((len(columns), len(self)), np.float32) if out is None else out
        step = max(1, (TILE_ELEMENTS if self.is_additive(scaling) else LOADED_ELEMENTS) // len(self))
        for part in (slice(start, start + step) for start in range(0, len(columns), step)):
            out[part] = self.scale_columns(columns[part], scaling, dense=True).T
            if not self.is_additive(scaling):
                means, sum_squares = blocks.compute_column_moments(out[part].T)
                out[part] -= means[:, None].astype(np.float32)
                out[part] /= np.sqrt(np.where(sum_squares > 0, sum_squares / len(self), np.inf), dtype=np.float32)[
                    :, None
                ]
        return out

    def build_design(self, columns: np.ndarray, scaling: str) -> np.ndarray:
        """Return inputs x rows in single precision: `standardized_nuisances`, and then the standardized `columns`."""
        nuisances = self.standardized_nuisances
        design = np.empty((len(nuisances) + len(columns), len(self)), np.float32)
        design[: len(nuisances)] = nuisances
        self.standardize_columns(columns, scaling, out=design[len(nuisances) :])
        return design

    def find_constant_columns(self) -> np.ndarray:
        """Return the columns that vary neither in value nor in detection."""
        low, high, missing_counts = self.samples.matrix.compute_column_statistics()
        is_constant, suspects = ~(low < high), np.flatnonzero((low == high) & (missing_counts > 0))
        for part in self.samples.split_columns(len(suspects)):
            block, imputer = self.samples.get_columns(suspects[part]), IMPUTERS[self.imputation]
            is_constant[suspects[part]] = ~imputer.find_undetected_columns(block, self.target.class_codes)
        return np.flatnonzero(is_constant)

    def find_candidate_columns(self, max_missing: float = 1.0) -> np.ndarray:
        """Return the columns that vary, and whose missing fraction in some class is within `max_missing`."""
        is_candidate, class_codes = np.ones(self.samples.n_features, bool), self.target.class_codes
        missing_counts = self.samples.matrix.compute_column_statistics().missing_count
        is_candidate[self.find_constant_columns()] = False
        suspects = np.flatnonzero(missing_counts > max_missing * len(self) - 1 if max_missing < 1 else [])
        for part in self.samples.split_columns(len(suspects)):
            counts = count_missing_by_class(self.samples.get_columns(suspects[part]), class_codes)
            is_candidate[suspects[part]] &= (counts / np.bincount(class_codes)[:, None]).min(axis=0) <= max_missing
        return np.flatnonzero(is_candidate)
