"""Configures and fits the final model of a method's panels."""

from dataclasses import replace

from hpcfs.data.samples import SampleSet
from hpcfs.models.model import Model, ModelConfig, compute_out_of_bag
from hpcfs.preprocessing.steps import LOG_RATIOS
from hpcfs.preprocessing.transforms import TRANSFORMS
from hpcfs.scoring.scorer import Classifier
from hpcfs.selection.consensus import interactions
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.result import SelectionResult
from hpcfs.workflow.job import Job
from hpcfs.workflow.manifest import FinalClassifier


def get_imputation(settings: MethodSettings, transform: str = "none") -> str:
    """Return the imputer's name. It runs after the transform, where halving a value subtracts 1 from its log2."""
    is_on_logs = settings.impute == "half-min" and TRANSFORMS[transform].is_logarithmic
    return "half-min of logs" if is_on_logs else settings.impute


def build_model_config(
    final: FinalClassifier, settings: MethodSettings, transform: str = "none", sensitivity: float | None = None
) -> ModelConfig:
    balanced, neighbors = settings.class_weight == "balanced", settings.neighbors
    classifier = Classifier(final.kind, balanced, neighbors, final.cost, final.options, settings.seed, final.variance)
    return ModelConfig(classifier, get_imputation(settings, transform), final.scale, sensitivity)


def get_model_config(job: Job, final: FinalClassifier) -> ModelConfig:
    return build_model_config(final, job.settings, job.study.transform, job.study.sensitivity)


def fit_model(
    config: ModelConfig,
    samples: SampleSet,
    result: SelectionResult,
    size: int | None = None,
    fit_alignment: bool = True,
) -> Model:
    """Fit the panel of `result`, or its panel of `size`, and calibrate it on rows that did not select it."""
    if result.has_interactions:
        config = replace(config, scaling=interactions.SCALING, uses_prototypes=True)
    columns = result.columns if size is None else result.get_panels_by_size()[size]
    out_of_bag = result.out_of_bag.get(len(columns))
    # Other panel sizes report no probabilities, so the calibration from the subsamples is sufficient.
    if result.inner and (size is None or out_of_bag is None) and config.is_linear(samples.target):
        out_of_bag = compute_out_of_bag(config, samples, result.get_inner_panels(size))
    slopes = result.coefficients.get(len(columns)) if result.has_ratios == (config.scaling == LOG_RATIOS) else None
    return Model.fit(config, samples, columns, out_of_bag, fit_alignment, slopes)
