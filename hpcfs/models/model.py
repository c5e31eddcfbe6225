"""The fitted model of a panel: its preprocessing pipeline and its predictor."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hpcfs.data.folds import Split
from hpcfs.data.inner_folds import build_inner_splits
from hpcfs.data.samples import SampleSet
from hpcfs.data.targets.base import Table, Target
from hpcfs.linear.ridge import OutOfBag
from hpcfs.matrix.blocks import Block, compute_column_moments, to_dense
from hpcfs.models.cohort_sketch import compute_sketch
from hpcfs.models.instance_based import InstanceBasedPredictor
from hpcfs.models.linear import LinearPredictor, cross_fit, fit_linear
from hpcfs.models.links import get_link
from hpcfs.models.predictions import Predictions
from hpcfs.models.predictor import Predictor
from hpcfs.preprocessing.alignment import Align, Shift
from hpcfs.preprocessing.pipeline import Pipeline, PipelineConfig
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.scoring.scorer import Classifier

LINEAR = "logistic"
"""The name of the linear model among the final classifiers."""
INNER_FOLDS = 5


@dataclass(frozen=True)
class ModelConfig:
    classifier: Classifier
    imputation: str
    scaling: str
    sensitivity: float | None = None
    uses_prototypes: bool = False
    """True if the markers interact, so that the linear model is fitted to their `Prototypes`."""

    def is_linear(self, target: Target) -> bool:
        return bool(target.model_name) or (self.classifier.kind == LINEAR and target.has_variation)

    def get_pipeline_config(self, samples: SampleSet) -> PipelineConfig:
        uses_quantiles = samples.batches is not None or (self.is_linear(samples.target) and self.scaling == "rank")
        return PipelineConfig(self.imputation, self.scaling, uses_quantiles, self.uses_prototypes)


class NewSamples(NamedTuple):
    """The inputs for prediction: the data of new samples, without their outcomes."""

    markers: Block
    covariates: np.ndarray
    batches: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def from_samples(cls, samples: SampleSet, columns: np.ndarray) -> NewSamples:
        return cls(samples.get_columns(columns), samples.covariate_values, samples.batches, samples.groups)


def compute_out_of_bag(config: ModelConfig, samples: SampleSet, panels: Iterable[tuple[Split, np.ndarray]]) -> OutOfBag:
    """Fit the linear model to each split's panel on its training rows, and return the increments of its test rows."""

    def iter_folds() -> Iterator[tuple[Split, Block, Block]]:
        for split, columns in panels:
            train, test = map(samples.take, split)
            if len(train.target.responses) == len(samples.target.responses) and train.target.has_variation:
                pipeline, train_terms = Pipeline.fit(config.get_pipeline_config(train), train, columns)
                aligned = pipeline.align_known_batches(test.get_columns(columns), test.batches)
                yield split, train_terms, pipeline.transform_markers(aligned)

    return cross_fit(samples.target, Preprocessor(samples).covariates, config.classifier.balanced, iter_folds())


@dataclass(frozen=True)
class Model:
    target: Target
    pipeline: Pipeline
    predictor: Predictor
    cohort_sketch: np.ndarray | None

    @classmethod
    def fit(
        cls,
        config: ModelConfig,
        samples: SampleSet,
        columns: np.ndarray,
        out_of_bag: OutOfBag | None = None,
        fit_alignment: bool = True,
        slopes: np.ndarray | None = None,
    ) -> Model:
        """Fit a model of `columns`. With `fit_alignment`, it can detect and align other cohorts.

        A linear model is calibrated on `out_of_bag`. Without that it is cross-validated, which is valid only if
        `samples` did not select the columns. `slopes` are its coefficients up to a factor, if they are known.
        """
        target, classifier = samples.target, config.classifier
        if not len(columns):
            config = replace(config, classifier=replace(classifier, kind=LINEAR))
        pipeline, terms = Pipeline.fit(config.get_pipeline_config(samples), samples, columns, fit_alignment)

        def draw_splits() -> list[Split]:
            return build_inner_splits(samples, INNER_FOLDS, np.random.default_rng(classifier.seed))

        predictor: LinearPredictor | InstanceBasedPredictor
        if config.is_linear(target):
            out_of_bag = out_of_bag or compute_out_of_bag(config, samples, [(s, columns) for s in draw_splits()])
            covariates = pipeline.covariate_scaling.transform(samples.covariate_values)
            if slopes is not None and not pipeline.log_ratios:  # they are per standard deviation
                variances = compute_column_moments(terms.astype(np.float64, copy=False))[1] / len(samples)
                slopes = slopes / np.sqrt(np.where(variances > 0, variances, np.inf))
            predictor = fit_linear(
                target, terms, covariates, classifier.balanced, out_of_bag, config.sensitivity, slopes
            )
        else:
            terms = pipeline.append_covariates(terms, samples.covariate_values)
            predictor = InstanceBasedPredictor(classifier, terms, target.values)
            if config.sensitivity is not None and target.has_variation:
                predictor = predictor.with_sensitivity(config.sensitivity, target, draw_splits())
        has_sketch = fit_alignment and (pipeline.alignment or pipeline.log_ratios)
        sketch = compute_sketch(to_dense(samples.get_columns(columns))) if has_sketch else np.zeros(0)
        return cls(target, pipeline, predictor, sketch)

    @property
    def additive_predictor(self) -> LinearPredictor | None:
        """The predictor if it has one coefficient for each marker, and otherwise None."""
        combines_columns = any(step.combines_columns for step in self.pipeline.steps)
        return self.predictor if isinstance(self.predictor, LinearPredictor) and not combines_columns else None

    @property
    def holds_training_values(self) -> bool:
        return self.predictor.holds_training_rows or any(step.count_training_values() for step in self.pipeline.steps)

    def count_parameters(self) -> int:
        references = self.pipeline.alignment.references if self.pipeline.alignment else []
        step_count = sum(step.count_training_values() for step in self.pipeline.steps)
        return self.predictor.count_parameters() + step_count + sum(reference.values.size for reference in references)

    def to_portable(self) -> Model:
        return replace(self, predictor=self.predictor.to_portable(self.target))

    def has_markers(self, markers: np.ndarray) -> np.ndarray:
        """Return a mask of the samples that have at least half of their markers. Undetected ones count as present."""
        is_undetected = self.pipeline.alignment.undetected if self.pipeline.alignment else np.False_
        has_half = 2 * (np.isnan(markers) & ~is_undetected).sum(axis=1) <= markers.shape[1]
        if self.pipeline.log_ratios:  # a ratio takes two measurements, of which one may be undetected
            return has_half & np.isfinite(markers).any(axis=1) & ((~np.isnan(markers)).sum(axis=1) >= 2)
        return has_half

    def predict_survival(self, predictions: Predictions, times: Sequence[float]) -> Table:
        baseline_hazard = self.additive_predictor.time_course if self.additive_predictor else np.zeros(0)
        return get_link(self.target).predict_survival(predictions, baseline_hazard, times) if len(times) else {}

    def _compute_terms(self, aligned: Block, covariates: np.ndarray) -> Block:
        return self.pipeline.append_covariates(self.pipeline.transform_markers(aligned), covariates)

    def predict_held_out(self, new: NewSamples) -> Predictions:
        """Predict samples of the training cohort, each independently of the others."""
        aligned = self.pipeline.align_known_batches(new.markers, new.batches)
        return self.predictor.predict(self._compute_terms(aligned, new.covariates), self.target)

    def compute_likelihoods(self, new: NewSamples) -> np.ndarray | None:
        """Return samples x classes likelihoods, as `predict_held_out` would see `new`; None without classes."""
        aligned = self.pipeline.align_known_batches(new.markers, new.batches)
        return self.predictor.compute_likelihoods(self._compute_terms(aligned, new.covariates), self.target)

    def predict(self, new: NewSamples, align: Align = "auto") -> tuple[Predictions, list[Shift]]:
        """Return the predictions for `new`, which may be from any cohort, and the distribution shift of each batch."""
        if (alignment := self.pipeline.alignment) is None or alignment.site:
            return self.predict_held_out(new), []

        def compute_likelihoods(rows: np.ndarray, aligned: np.ndarray) -> np.ndarray | None:
            return self.predictor.compute_likelihoods(self._compute_terms(aligned, new.covariates[rows]), self.target)

        markers = to_dense(new.markers)
        aligned, shifts = alignment.transform_cohorts(markers, new.batches, new.groups, align, compute_likelihoods)
        return self.predictor.predict(self._compute_terms(aligned, new.covariates), self.target), shifts
