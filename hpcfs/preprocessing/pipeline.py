"""The fitted preprocessing steps that convert a panel's measured values to model inputs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hpcfs.data.samples import SampleSet
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.preprocessing.alignment import Alignment
from hpcfs.preprocessing.covariates import CovariateScaling
from hpcfs.preprocessing.log_ratios import LogRatios
from hpcfs.preprocessing.step import Step
from hpcfs.preprocessing.steps import IMPUTERS, LOG_RATIOS, get_step_types

MAX_ALIGNED_ELEMENTS = 1 << 24
"""A mostly zero panel with more elements is not made dense, and so is not aligned."""
MAX_UNIFORM_ROWS = 2000
"""With more rows, a model reads normal scores: the tails are then well estimated, and uniform ranks lose 4% of R²."""


class PipelineConfig(NamedTuple):
    imputation: str
    scaling: str
    uses_quantiles: bool
    """If True, per-batch quantile mapping replaces imputation and scaling."""
    uses_prototypes: bool


@dataclass(frozen=True)
class Pipeline:
    alignment: Alignment | None
    steps: tuple[Step, ...]
    covariate_scaling: CovariateScaling
    takes_sparse: bool

    @classmethod
    def fit(
        cls, config: PipelineConfig, samples: SampleSet, columns: np.ndarray, fit_alignment: bool = False
    ) -> tuple[Pipeline, Block]:
        """Return the pipeline of `columns`, and the marker terms of the training `samples`.

        With `fit_alignment`, also fit the `Alignment` that detects and corrects shifts in other cohorts.
        """
        block, class_codes = samples.get_columns(columns), samples.target.class_codes
        if config.scaling == LOG_RATIOS and len(columns):
            ratios = LogRatios.fit(blocks.to_dense(block), class_codes, samples.value_scale or "log2")
            return cls(None, (ratios,), CovariateScaling.fit(samples.covariate_values), False), ratios.transform(block)
        alignment, step_names, takes_sparse = None, [config.imputation, config.scaling], samples.matrix.is_mostly_zero
        is_alignable = len(columns) and (not takes_sparse or np.prod(block.shape) <= MAX_ALIGNED_ELEMENTS)
        if (fit_alignment or config.uses_quantiles) and is_alignable:
            dense = blocks.to_dense(block)
            is_undetected = IMPUTERS[config.imputation].find_undetected_columns(dense, class_codes)
            alignment = Alignment.fit(samples, columns, is_undetected, config.uses_quantiles)
            if fit_alignment:
                alignment = alignment.with_outlier_tests(samples, columns)
            if config.uses_quantiles:
                alignment = replace(alignment, gives_normal_scores=len(samples) > MAX_UNIFORM_ROWS)
                block, step_names, takes_sparse = alignment.transform_known_batches(dense, samples.batches), [], False
        if config.uses_prototypes:
            step_names.append("prototypes")
        steps = []
        for step_type in get_step_types(step_names if len(columns) else []):
            steps.append(step_type.fit(block, class_codes))
            block = steps[-1].transform(block)
        return cls(alignment, tuple(steps), CovariateScaling.fit(samples.covariate_values), takes_sparse), block

    @property
    def log_ratios(self) -> LogRatios | None:
        return next((step for step in self.steps if isinstance(step, LogRatios)), None)

    def align_known_batches(self, markers: Block, batches: np.ndarray | None) -> Block:
        """Align samples of the training cohort, each by the quantiles of its own batch."""
        if self.alignment and (self.alignment.gives_scores or self.alignment.site):
            return self.alignment.transform_known_batches(blocks.to_dense(markers), batches)
        return markers

    def transform_markers(self, aligned: Block) -> Block:
        """Return the marker terms of `aligned` values."""
        terms = blocks.convert_block(aligned, self.takes_sparse)
        for step in self.steps:
            terms = step.transform(terms)
        return terms

    def append_covariates(self, terms: Block, covariates: np.ndarray) -> Block:
        return blocks.stack_columns([terms, self.covariate_scaling.transform(covariates)]) if covariates.size else terms
