"""Serializes models to and from JSON values. Deserialization never executes code."""

from dataclasses import astuple, replace
from typing import Any

import msgspec
import numpy as np

from hpcfs.data.targets.kinds import TARGET_TYPES
from hpcfs.matrix.blocks import convert_block, to_dense
from hpcfs.models.cohort_sketch import SKETCH_BITS
from hpcfs.models.instance_based import InstanceBasedPredictor
from hpcfs.models.linear import LinearPredictor
from hpcfs.models.model import Model
from hpcfs.preprocessing.alignment import Alignment
from hpcfs.preprocessing.covariates import CovariateScaling
from hpcfs.preprocessing.imputation import Imputer
from hpcfs.preprocessing.log_ratios import LogRatios
from hpcfs.preprocessing.pipeline import Pipeline
from hpcfs.preprocessing.steps import STEPS
from hpcfs.scoring.scorer import Classifier

Json = dict[str, Any]


def to_builtins(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=lambda array: to_dense(array).tolist())


def _decode_array(_: type, values: object) -> np.ndarray:
    array = np.array(values)
    if not array.ndim or array.dtype.kind not in "bif" or not np.isfinite(array).all():
        raise ValueError("expected an array of numbers")
    return array


def convert_value(values: object, value_type: Any) -> Any:
    """Return JSON `values` as an instance of `value_type`, or raise ValueError."""
    return msgspec.convert(values, value_type, dec_hook=_decode_array)


def serialize_model(model: Model) -> Json:
    step_names, pipeline = {step_type: name for name, step_type in STEPS.items()}, model.pipeline
    return {
        "outcome": {"kind": model.target.kind} | model.target.to_definition(),
        model.predictor.storage_key: to_builtins(model.predictor),
        "covariate_scaling": to_builtins(pipeline.covariate_scaling),
        "alignment": to_builtins(pipeline.alignment),
        "preparation": [{"step": step_names[type(step)]} | to_builtins(step) for step in pipeline.steps],
        "takes_sparse": pipeline.takes_sparse,
        "cohort_sketch": to_builtins(model.cohort_sketch),
    }


def _deserialize_pipeline(values: Json, marker_count: int) -> tuple[Pipeline, int]:
    """Return the pipeline, and the number of terms that it computes."""
    steps = tuple(convert_value(step, STEPS[step["step"]]) for step in convert_value(values["preparation"], list[Json]))
    if len(set(map(type, steps))) < len(steps):
        raise ValueError("it repeats a preparation step")
    term_count = marker_count
    for step in steps:
        term_count = step.validate(term_count)
    scaling = convert_value(values["covariate_scaling"], CovariateScaling)
    if scaling.means.ndim != 1 or scaling.means.shape != scaling.deviations.shape:
        raise ValueError("its covariates' means and deviations differ in number")
    if (scaling.deviations <= 0).any():
        raise ValueError("its covariates' deviations are not positive")
    if alignment := convert_value(values["alignment"], Alignment | None):
        alignment.validate(marker_count)
    if not (alignment and alignment.gives_scores) and not any(isinstance(step, Imputer | LogRatios) for step in steps):
        raise ValueError("it has no imputation")
    pipeline = Pipeline(alignment, steps, scaling, convert_value(values["takes_sparse"], bool))
    return pipeline, term_count + len(scaling.means)


def deserialize_model(values: Json, marker_count: int) -> Model:
    """Return the model of `marker_count` markers in `values`, or raise ValueError, KeyError or TypeError."""
    pipeline, term_count = _deserialize_pipeline(values, marker_count)
    target = TARGET_TYPES[values["outcome"]["kind"]].from_definition(values["outcome"])
    if len(set(target.class_names)) < len(target.class_names):
        raise ValueError("it repeats a class")
    if LinearPredictor.storage_key in values:
        predictor = convert_value(values[LinearPredictor.storage_key], LinearPredictor)
        predictor.validate(target, term_count)
    else:
        fields = values[InstanceBasedPredictor.storage_key]
        classifier, threshold = Classifier(**fields["classifier"]), convert_value(fields["cut"], float | None)
        convert_value(astuple(classifier), tuple[str, bool, int, float, Json, int, float])
        rows, labels = (convert_value(fields[name], np.ndarray) for name in ("values", "labels"))
        predictor = InstanceBasedPredictor(classifier, rows, labels, threshold)
        predictor.validate(target, term_count)
        rows = convert_block(rows.astype(float), pipeline.takes_sparse)
        predictor = replace(predictor, values=rows, labels=labels.astype(int))
    sketch = convert_value(values["cohort_sketch"], np.ndarray | None)
    if sketch is not None and sketch.shape not in ((0,), (SKETCH_BITS,)):
        raise ValueError(f"its cohort sketch does not have {SKETCH_BITS} entries")
    return Model(target, pipeline, predictor, sketch)
