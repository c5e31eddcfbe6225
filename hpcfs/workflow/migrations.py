"""All reading of older formats. Version 1 is that of hpcfs 0.2; version 2 is written since 0.3."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from hpcfs.options import OptionValues, parse_known_options
from hpcfs.selection.method import Defaults
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.registry import METHODS
from hpcfs.selection.search.base import SearchStage
from hpcfs.selection.search.front import Front
from hpcfs.selection.search.state import encode_attributes
from hpcfs.stage import Record
from hpcfs.workflow.job import Job
from hpcfs.workflow.manifest import FinalClassifier, Manifest, MethodEntry
from hpcfs.workflow.settings import StudySettings

if TYPE_CHECKING:
    from hpcfs.models.model import Model
    from hpcfs.workflow.dataset_summary import DatasetSummary

CALIBRATION_REVISION, STORAGE_REVISION, LARGE_DATA_REVISION = 2, 3, 4
"""The model revisions that changed alignment and calibration, the role of storage, and large data."""
MIN_MATCHING_KNOTS = 0.9
OLD_ALIGNMENT_WARNING = (
    "These runs aligned their batches as hpcfs 0.3 did, which gives too high a score where the batches' outcome mixes "
    "differ. Run the job again with another --out."
)


def _list_version_1_methods(values: OptionValues) -> list[MethodEntry]:
    """Return the entries of a job in which one classifier judged all methods: theirs if shared, otherwise an SVM."""
    methods = [METHODS[name] for name in values["method"]]
    classifiers = {(method.defaults.classifier, method.defaults.scale, method.defaults.cost) for method in methods}
    defaults = replace(methods[0].defaults, final=None) if len(classifiers) == 1 else Defaults()
    study, settings = parse_known_options(StudySettings, values), parse_known_options(MethodSettings, values)
    final = FinalClassifier.from_settings(study, settings, defaults, follows_search=True)
    entries = (MethodEntry.from_method(method, method.name, {}, final) for method in methods)
    return [msgspec.structs.replace(entry, revision="1", model_revision=1) for entry in entries]


def load_manifest(record: Record) -> Manifest:
    """Return the manifest in a record of any version."""
    if "methods" not in record:
        settings = record["settings"] | {"align": "none", "outcome": "classes"}  # version 1 knew no others
        record = record | {"settings": settings, "methods": msgspec.to_builtins(_list_version_1_methods(settings))}
    methods = [{"model_revision": 1} | entry for entry in record["methods"]]
    return msgspec.convert(record | {"methods": methods}, Manifest)


def migrate_dataset(record: Record, manifest: Manifest) -> Record:
    """Return a data set's record with the entries that older versions lack."""
    n_features = record["shape"][1] if manifest.settings["transform"] == "log-cpm" else 0
    record = {"outcome": "classes", "transform_profile": np.ones(n_features) / max(1, n_features)} | record
    if record.get("aligned") and any(entry.model_revision < CALIBRATION_REVISION for entry in manifest.methods):
        record["warnings"] = [*record["warnings"], OLD_ALIGNMENT_WARNING]
    return record


def migrate_model(values: dict[str, Any]) -> dict[str, Any]:
    """Return a model's JSON values with the entries that model files of version 1 lack."""
    values = {"uses_declaration_order": True, "cohort_sketch": None} | values
    if isinstance(values.get("alignment"), dict):
        values["alignment"] = {"mix_rounds": 5, "mix_prior": 2.0} | values["alignment"]
    return values


def migrate_run(record: Record) -> Record:
    if "model" in record:
        model = migrate_model(json.loads(record["model"].tobytes()))
        record = record | {"model": np.frombuffer(json.dumps(model).encode(), np.uint8)}
    return {"revision": "1", "seconds": 0.0} | record


def migrate_stage_state(state: Record, is_search: bool) -> Record:
    """Return a checkpoint with its revision, and a version 1 search's with a front and encoded attributes."""
    state = {"revision": "1" if is_search else None} | state
    if "history" not in state or "front_scores" in state:
        return state
    attributes = {name: state[name] for name in state.keys() - {*SearchStage.state_attributes, "revision", "seconds"}}
    return Front().get_state() | {"ended": False} | encode_attributes(attributes) | state


def uses_legacy_storage(job: Job) -> bool:
    """Return True if the job has runs from before `STORAGE_REVISION`. All its methods then use arrays as stored."""
    return any(entry.model_revision < STORAGE_REVISION for entry in job.methods.values())


def has_small_data_defaults(job: Job) -> bool:
    """Return True if the job has runs from before `LARGE_DATA_REVISION`. It then keeps their defaults for data."""
    return any(entry.model_revision < LARGE_DATA_REVISION for entry in job.methods.values())


def get_reading_rules(job: Job) -> tuple[bool, bool]:
    """Return what the job's oldest runs decide about the reading of its data."""
    return uses_legacy_storage(job), has_small_data_defaults(job)


def uses_declaration_order(entry: MethodEntry) -> bool:
    """Return True if the entry's runs coded the nominal values of an ARFF file in their declared order."""
    return entry.model_revision < CALIBRATION_REVISION


def has_outdated_model(entry: MethodEntry, summaries: Sequence[DatasetSummary], permutations: int) -> bool:
    """Return True if the entry's runs used an alignment or a calibration that has since been replaced."""
    from hpcfs.preprocessing.pipeline import MAX_UNIFORM_ROWS  # loads Numba

    uses_changed_steps = entry.final.kind == "logistic" or any(
        data.aligned or data.target.model_name or (data.covariates and permutations) for data in summaries
    )
    uses_normal_scores = any(
        data.shape[0] > MAX_UNIFORM_ROWS and (data.aligned or entry.final.scale == "rank") for data in summaries
    )
    if entry.model_revision < LARGE_DATA_REVISION and uses_normal_scores:
        return True
    return entry.model_revision < CALIBRATION_REVISION and uses_changed_steps


def match_old_fingerprint(
    stored: dict[str, str] | None, transform: str, matrices: list, hash_matrices: Callable[[list], dict[str, str]]
) -> dict[str, str] | None:
    """Return the fingerprint of the transformed `matrices`, which older versions stored, if `stored` has it."""
    from hpcfs.preprocessing import transforms

    if stored is None or "before" in stored["values"]:
        return None
    # NumPy uses the C library's logarithm on CPUs without AVX-512, and its last bit differs.
    c_log2 = partial(np.frompyfunc(math.log2, 1, 1), casting="unsafe")
    variants: list[Callable] = [lambda X: transforms.Transform.fit(transform, X).apply(X)]
    if transform in ("log2", "log-cpm"):
        scale = transforms.compute_cpm_factors if transform == "log-cpm" else lambda _: None
        variants.append(lambda X: transforms.compute_log1p(X, scale(X), c_log2))
    candidates = (hash_matrices(list(map(variant, matrices))) for variant in variants)
    return next((candidate for candidate in candidates if candidate["values"] == stored["values"]), None)


def matches_training_knots(model: Model, markers: np.ndarray) -> bool:
    """Return True if `markers` hold the knots of a version 1 model, which are values of its training samples."""
    knots = model.pipeline.alignment.references[0].values if model.pipeline.alignment else np.zeros((0, 0))
    distinctive = [
        (old, new) for old, new in zip(knots, markers.T) if len(np.unique(old)) == len(old) and (old % 1).any()
    ]
    fractions = [np.isin(np.float32(old), np.float32(new)).mean() for old, new in distinctive]
    return bool(fractions and np.mean(fractions) > MIN_MATCHING_KNOTS)
