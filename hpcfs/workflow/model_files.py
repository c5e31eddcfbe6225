"""Finds the model of a directory or a file, and reads new samples for it."""

from pathlib import Path

from hpcfs.data.dataset import Dataset
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.models.artifact import ModelArtifact
from hpcfs.options import OptionValues, parse_options
from hpcfs.readers.matching import ExpectedFeatures, load_new_samples
from hpcfs.readers.options import SURVIVAL_OPTIONS, ReadOptions
from hpcfs.storage import files
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.workflow.aggregation.artifacts import build_artifact
from hpcfs.workflow.aggregation.job_results import JobResults
from hpcfs.workflow.aggregation.method_results import MethodResults
from hpcfs.workflow.migrations import migrate_model


def _find_method(results: JobResults, dataset: str | None, method: str | None) -> MethodResults:
    datasets = {data.summary.name: data for data in results.datasets}
    if dataset is None and len(datasets) > 1:
        raise InputError(f"the job has several data sets ({format_names(datasets)}); choose one with --dataset")
    if dataset is not None and dataset not in datasets:
        raise build_unknown_error("data set", dataset, datasets)
    methods = {entry.name.lower(): entry for entry in datasets[dataset or next(iter(datasets))].methods}
    method = method and method.rpartition(":")[2].lower()
    if method is not None and method not in methods:
        raise build_unknown_error("method of this job", method, methods)
    return methods[method or next(iter(methods))]


def load_artifact(
    path: str | Path, dataset: str | None = None, method: str | None = None, size: int | None = None
) -> tuple[ModelArtifact, MethodResults | None]:
    """Return the model at `path`, and for a directory also its results. `size` chooses a smaller panel of the front."""
    if not Path(path).is_dir():
        if dataset or method or size:
            raise InputError(
                "--method, --dataset and --n-features choose among a directory's models, and have no effect on a file"
            )
        return ModelArtifact.from_file(path, migrate_model), None
    results = JobResults.from_directory(OutputDirectory(str(path)))
    selected = _find_method(results, dataset, method)
    if selected.final is None:
        raise InputError(f"{selected.name} has no final panel yet; run `hpcfs resume {path}`")
    if not len(selected.final.selection.columns):
        raise InputError(f"no feature passed --fdr, so {selected.name} has no panel to predict with")
    if (artifact := build_artifact(results.job, selected, refit=True, size=size)) is None:
        if size is not None:
            raise InputError(f"the job stored no model of {size} features; run it again with --n-features {size}")
        raise InputError(f"the panel of {selected.name} is too large to be stored; score it with `hpcfs run --test`")
    return artifact, selected


def get_expected_features(artifact: ModelArtifact, label: str | None = None) -> ExpectedFeatures:
    schema = artifact.schema
    required = schema.required_names, schema.required_columns, schema.width, schema.named
    return ExpectedFeatures(*required, label, schema.columns, schema.uses_declaration_order, reads_undetermined=True)


def get_read_options(artifact: ModelArtifact, options: OptionValues) -> ReadOptions:
    """Return the training data's read options, overridden by `options`."""
    inherited = {name: value for name, value in artifact.schema.reading.items() if name != "label_column"}
    if "labels" in options:
        inherited = {name: value for name, value in inherited.items() if name in SURVIVAL_OPTIONS}
    covariates = {"covariates": [covariate.name for covariate in artifact.schema.covariates]}
    return parse_options(ReadOptions, inherited | options | covariates)


def read_new_samples(artifact: ModelArtifact, source: str, options: OptionValues) -> Dataset:
    label = options.get("label") or artifact.schema.reading.get("label_column")
    expected = get_expected_features(artifact, str(label) if label else None)
    return load_new_samples(source, get_read_options(artifact, options), expected)


def write_model_file(artifact: ModelArtifact, out: str | Path) -> None:
    """Write `artifact` to `out`. An existing file is never replaced, unless it already has the same content."""
    content = artifact.to_json().encode()
    if Path(out).exists() and not (Path(out).is_file() and Path(out).read_bytes() == content):
        raise InputError(f"{out} exists; choose another --out, or delete it")
    files.write_atomically(Path(out), content)
