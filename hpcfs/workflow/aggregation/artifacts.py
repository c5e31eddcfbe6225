"""Builds the model file of a finished method."""

from dataclasses import replace

import numpy as np

from hpcfs.data.samples import SampleSet
from hpcfs.errors import InputError
from hpcfs.matrix.storage import wrap_array
from hpcfs.models.artifact import HeldOutScore, InputSchema, ModelArtifact
from hpcfs.models.model import Model
from hpcfs.preprocessing.transforms import Transform
from hpcfs.readers.options import SURVIVAL_OPTIONS
from hpcfs.workflow.aggregation.method_results import MethodResults
from hpcfs.workflow.final_model import fit_model, get_model_config
from hpcfs.workflow.job import Job
from hpcfs.workflow.migrations import uses_declaration_order
from hpcfs.workflow.run_result import RunResult

_COLUMN_OPTIONS = ("label", "label_pattern", "group", "group_pattern", "batch", "qc", "drop", "keep")
INHERITED_OPTIONS = (*_COLUMN_OPTIONS, *SURVIVAL_OPTIONS)
"""The read options that prediction inputs inherit from the training data by default."""


def _find_panel(method: MethodResults, final: RunResult, size: int | None) -> tuple[np.ndarray, Model | None]:
    """Return the final panel of at most `size` features, and its model if that is stored."""
    selection = final.selection
    if size is None or size == len(selection.columns):
        return selection.columns, final.model
    panels: dict[int, tuple[np.ndarray, Model | None]] = {**final.smaller_models}
    if not panels:
        prefixes = selection.get_panels_by_size().items()
        panels = {count: (columns, None) for count, columns in prefixes if count > selection.has_ratios}
    front_sizes = [point.n_features for point in method.front if point.n_features >= min(panels, default=0)]
    if size not in (sizes := sorted({*panels, *front_sizes, len(selection.columns)})):
        raise InputError(f"{method.name} has panels of {', '.join(map(str, sizes))} features, and none of {size}")
    if size > len(selection.columns) > max((count for count in panels if count <= size), default=0):
        return selection.columns, final.model
    return panels[max(count for count in panels if count <= size)]


def _get_held_out_score(method: MethodResults, size: int | None) -> HeldOutScore | None:
    metric, estimate = method.data.metrics_type.names[0], method.held_out_estimate
    for point in (point for point in method.front if point.n_features == size):
        return HeldOutScore(metric, point.score, (point.interval_low, point.interval_high), len(method.held_out))
    is_final = method.final and size in (None, len(method.final.selection.columns))
    if not (is_final and estimate and estimate.score is not None):
        return None
    return HeldOutScore(metric, estimate.score, estimate.interval, len(method.held_out))


def build_artifact(
    job: Job, method: MethodResults, refit: bool = False, size: int | None = None
) -> ModelArtifact | None:
    """Return the artifact of the final model or of that of `size`, or None. `refit` fits one that is not stored."""
    final, data = method.final, method.data
    if final is None or not len(final.selection.columns):
        return None
    columns, model = _find_panel(method, final, size)
    can_refit = len(columns) <= len(final.selection.columns) and not (data.covariates or data.aligned)
    if model is None and refit and final.panel_values is not None and can_refit:
        samples = SampleSet(wrap_array(final.panel_values), data.target, value_scale=data.value_scale)
        selection = replace(final.selection, columns=np.arange(len(columns)))
        adapted = job.adapt_to_data(data.has_genotypes)
        model = fit_model(
            get_model_config(adapted, adapted.methods[method.name].final), samples, selection
        ).to_portable()
    if model is None:
        return None
    options, names = job.get_sources()[method.dataset].reading, data.feature_names
    reading = {name: getattr(options, name) for name in INHERITED_OPTIONS} | {"label_column": data.label}
    schema = InputSchema(
        features=data.get_feature_names(columns),
        columns=columns.tolist(),
        width=data.shape[1],
        named=names is not None,
        all_features=names.tolist() if len(data.transform_profile) and names is not None else [],
        transform=Transform(job.study.transform, data.transform_profile, data.transform_constants),
        value_scale=data.value_scale if job.study.transform == "none" else None,
        covariates=data.covariates,
        reading={name: list(value) if isinstance(value, tuple) else value for name, value in reading.items()},
        uses_declaration_order=uses_declaration_order(method.entry),
    )
    if ratios := model.pipeline.log_ratios:  # it needs no transform, and reads new values as logarithms
        schema = replace(schema, all_features=[], transform=Transform("none", np.zeros(0)), marker_scale="log2")
        schema = replace(schema, value_scale=schema.value_scale or "linear")
        model = replace(model, pipeline=replace(model.pipeline, steps=(replace(ratios, scale="log2"),)))
    return ModelArtifact(method.name, schema, replace(model, target=data.target), _get_held_out_score(method, size))
