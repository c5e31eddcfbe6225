"""Brings the files of `--merge cohorts` to comparable scales, and merges them."""

from collections.abc import Sequence
from dataclasses import replace

from hpcfs.data.dataset import Dataset
from hpcfs.data.labels import parse_class_map
from hpcfs.errors import InputError, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.storage import wrap_array
from hpcfs.preprocessing.scales import is_linear
from hpcfs.preprocessing.transforms import TRANSFORMS, Transform, check_transformable
from hpcfs.readers.cohorts import merge_cohorts
from hpcfs.workflow.job import DataSource


def _transform_cohort(data: Dataset, name: str) -> Dataset:
    if name not in TRANSFORMS or TRANSFORMS[name].is_fitted_per_split:
        choices = format_names(key for key, kind in TRANSFORMS.items() if not kind.is_fitted_per_split)
        raise InputError(f"{data.name}: the transform of one cohort is one of {choices}, not {name!r}")
    if name == "none":
        return data
    check_transformable(data, name)
    data.notes.append(f"transformed by {name}")
    return replace(data, X=Transform.fit(name, data.X).apply(data.X))


def merge_sources(cohorts: Sequence[Dataset], sources: Sequence[DataSource], job_transform: str) -> Dataset:
    """Return the merged `cohorts`. Beside logarithms, linear cohorts without a transform of their own get one."""
    cohorts = [
        _transform_cohort(replace(data, X=blocks.load_array(data.X)), source.transform or "none")
        for data, source in zip(cohorts, sources)
    ]
    are_linear = [is_linear(wrap_array(data.X)) for data in cohorts]
    if job_transform != "none" and (names := [data.name for data, linear in zip(cohorts, are_linear) if not linear]):
        hint = "give each file its own transform in a job file, or none"
        raise InputError(
            f"--transform {job_transform} takes linear values, and {format_names(names)} has logarithms; {hint}"
        )
    if not all(are_linear):
        needs_logs = (linear and source.transform is None for linear, source in zip(are_linear, sources))
        cohorts = [_transform_cohort(data, "log-cpm") if needs else data for data, needs in zip(cohorts, needs_logs)]
    mapped_classes = [name for source in sources for name in parse_class_map(source.reading.class_map).values()]
    return merge_cohorts(cohorts, [bool(source.reading.annotation) for source in sources], mapped_classes)
