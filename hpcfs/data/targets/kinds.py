"""The registry of target types by name."""

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.data.targets.classes import ClassTarget
from hpcfs.data.targets.continuous import ContinuousTarget
from hpcfs.data.targets.survival import SurvivalTarget
from hpcfs.errors import InputError, build_unknown_error
from hpcfs.stage import Record

TARGET_TYPES: dict[str, type[Target]] = {kind.kind: kind for kind in (SurvivalTarget, ContinuousTarget, ClassTarget)}
"""Target types in order of precedence: the first type that matches the labels is used."""


def infer_target_type(labels: np.ndarray, requested: str | None = None) -> type[Target]:
    """Return the `requested` target type, or if that is None, the default for the unchecked `labels`."""
    inferred = next(kind for kind in TARGET_TYPES.values() if kind.is_default_for(labels))
    if requested is not None and requested not in TARGET_TYPES:
        raise build_unknown_error("outcome", str(requested), TARGET_TYPES)
    if inferred is SurvivalTarget and requested not in (None, SurvivalTarget.kind):
        raise InputError(f"times and events are a survival outcome, and not {requested}")
    return TARGET_TYPES[requested] if requested else inferred


def create_target(labels: np.ndarray, positive: str | None = None) -> Target:
    return next(kind for kind in TARGET_TYPES.values() if kind.matches_dtype(labels)).from_labels(labels, positive)


def serialize_target(target: Target) -> Record:
    return {"outcome": target.kind} | target.to_record()


def deserialize_target(record: Record, positive: str | None) -> Target:
    return TARGET_TYPES[record["outcome"]].from_record(record, positive)
