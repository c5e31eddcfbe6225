"""Reads a job's data and finds what is wrong with it, before any long work starts."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec
import numpy as np

from hpcfs.data import checks
from hpcfs.data.dataset import Dataset
from hpcfs.data.labels import encode_labels, match_spellings
from hpcfs.data.samples import SampleSet
from hpcfs.data.targets.base import Target
from hpcfs.data.targets.kinds import create_target
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.matrix import blocks, storage
from hpcfs.matrix.base import FeatureMatrix
from hpcfs.matrix.limits import check_memory
from hpcfs.models.model import LINEAR
from hpcfs.parallel.groups import WorkerGroup
from hpcfs.preprocessing.covariates import Covariate, encode_covariates
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.preprocessing.scales import ValueScale, infer_scale
from hpcfs.preprocessing.transforms import TRANSFORMS, Transform, check_transformable
from hpcfs.readers.loading import load_labeled_dataset
from hpcfs.readers.matching import ExpectedFeatures, load_new_samples, match_dataset
from hpcfs.readers.measurable import find_measurable_columns
from hpcfs.scoring.estimators import check_options
from hpcfs.selection.registry import METHODS
from hpcfs.workflow import migrations
from hpcfs.workflow.dataset_summary import DatasetSummary
from hpcfs.workflow.execution import feasibility, fingerprints
from hpcfs.workflow.execution.batch_warnings import collect_batch_warnings
from hpcfs.workflow.execution.job_data import JobData, count_runs, find_feature_indices, find_units
from hpcfs.workflow.execution.merging import merge_sources
from hpcfs.workflow.job import DataSource, Job, load_entry_method
from hpcfs.workflow.manifest import Manifest
from hpcfs.workflow.paths import MEMORY_PREFIX
from hpcfs.workflow.settings import COUNT_TRANSFORMS, StudySettings

MIN_BULK_DEPTH = 500_000
"""The median library size from which whole counts are taken for bulk sequencing, and not for single cells."""


def load_job_data(
    job: Job, in_memory: Mapping[str, Dataset], stored: Manifest | None, workers: WorkerGroup
) -> tuple[list[JobData], list[DatasetSummary]]:
    """Return each data set for the workers, and its summary for the results. `workers` check large files."""
    check_options(job.settings.classifier, job.settings.classifier_options)
    check_options(None if job.study.final_classifier == LINEAR else job.study.final_classifier, job.study.final_options)
    digests = dict(enumerate(entry.fingerprint for entry in stored.datasets)) if stored else {}
    sources = job.get_sources()
    datasets: Iterable[Dataset] = (_load_dataset(job, source, in_memory, workers) for source in sources)
    if job.study.merge:
        datasets = [merge_sources(list(datasets), sources, job.study.transform)]
    loaded = [
        _prepare_dataset(job, source, dataset, in_memory, digests.get(index), workers)
        for index, (dataset, source) in enumerate(zip(datasets, sources))
    ]
    names = [summary.name for _, summary in loaded]
    summaries = [
        replace(summary, name=f"{summary.name}-{number}") if names.count(summary.name) > 1 else summary
        for number, (_, summary) in enumerate(loaded, 1)
    ]
    classes = [name for summary in summaries if not summary.target.model_name for name in summary.target.class_names]
    if job.study.positive is not None and match_spellings([job.study.positive], classes)[0] not in classes:
        raise build_unknown_error("positive class", job.study.positive, classes)
    return [data for data, _ in loaded], summaries


def _copy_in_memory(path: str, in_memory: Mapping[str, Dataset]) -> Dataset:
    if (dataset := in_memory.get(path)) is None:
        raise InputError("this job was given its data in Python; repeat that call of hpcfs.run to go on")
    provenance = replace(dataset.provenance, notes=[*dataset.notes], warnings=[*dataset.warnings])
    return replace(dataset, provenance=provenance)


def _load_dataset(job: Job, source: DataSource, in_memory: Mapping[str, Dataset], workers: WorkerGroup) -> Dataset:
    """Return the data set, in memory unless it is large and needs no transform."""
    is_file = not source.path.startswith(MEMORY_PREFIX)
    dataset = (
        load_labeled_dataset(source.path, source.reading, workers)
        if is_file
        else _copy_in_memory(source.path, in_memory)
    )
    dataset = replace(dataset, provenance=replace(dataset.provenance, name=source.name or dataset.name))
    if storage.stays_in_file(dataset.X):
        if job.study.transform == "none":
            return dataset
        check_memory(dataset.X.nbytes, f"{dataset.name}, which --transform {job.study.transform} must hold whole,")
    return replace(dataset, X=blocks.load_array(dataset.X))


def _load_test_set(
    source: DataSource, dataset: Dataset, target: Target, in_memory: Mapping[str, Dataset], workers: WorkerGroup
) -> Dataset:
    """Return the test samples whose outcome is known, with the columns of `dataset`, to whose notes it adds."""
    path, expected = str(source.test), ExpectedFeatures.from_dataset(dataset)
    # A sample sheet may serve both files, since it is joined by name. A plain list cannot.
    sheet = source.reading.labels if dataset.provenance.is_joined_by_name else None
    reading = msgspec.structs.replace(source.reading, labels=source.test_labels or sheet, groups=None)
    is_file = not path.startswith(MEMORY_PREFIX)
    if is_file:
        test = load_new_samples(
            path, reading, expected._replace(may_stay_in_file=storage.stays_in_file(dataset.X)), workers
        )
    else:
        test = match_dataset(_copy_in_memory(path, in_memory), expected)
    is_known = target.find_known_labels(test.y)
    if not reading.classes and (new_classes := sorted(set(test.y[~is_known & test.is_labeled].tolist()))):
        raise InputError(f"{path} has classes that the training data lacks: {format_names(new_classes)}")
    if not is_known.any():
        raise InputError(f"{path} has no samples of known outcome; give those with --test-labels FILE")
    if not is_known.all():
        test = test.take(np.flatnonzero(is_known))
        dataset.notes.append(f"test samples left out for having none of the classes: {(~is_known).sum()}")
    dataset.notes.extend([f"{len(test.y):,} test samples", *(note for note in test.notes if "position" in note)])
    dataset.warnings.extend(f"Test set: {warning}" for warning in test.warnings)
    if shared_count := checks.count_shared_samples(dataset.X, test.X):
        dataset.notes.append(f"{shared_count} test samples equal a training sample, so the test score may be too high")
    return test


def _transform_values(job: Job, dataset: Dataset, transform: Transform | None = None) -> tuple[Dataset, Transform]:
    """Return `dataset` after the job's transform, and that transform, which is fitted here unless it is given."""
    name, X = job.study.transform, dataset.X
    check_transformable(dataset, name)
    if name != "none" and not migrations.uses_legacy_storage(job):
        X = storage.normalize_array(X)
    transform = transform or Transform.fit(name, X)
    return replace(dataset, X=X if TRANSFORMS[name].is_fitted_per_split else transform.apply(X)), transform


def _compute_library_sizes(job: Job, dataset: Dataset) -> np.ndarray | None:
    """Return each sample's total count, if faint features are to be set aside: log-cpm also serves other data."""
    study = job.study
    if study.transform not in COUNT_TRANSFORMS or not study.min_count or migrations.has_small_data_defaults(job):
        return None
    sizes = blocks.compute_row_sums(dataset.X)
    is_bulk = np.median(sizes) >= MIN_BULK_DEPTH and not np.nansum(sizes % 1) and np.ptp(sizes) > 1
    is_requested = study.min_count != StudySettings().min_count or TRANSFORMS[study.transform].is_fitted_per_split
    return sizes if is_bulk or is_requested else None


def _find_value_scale(job: Job, samples: SampleSet) -> ValueScale | None:
    """Return the scale of the transformed values, if it is declared or a method needs it."""
    if job.study.transform != "none":
        return "log2" if TRANSFORMS[job.study.transform].is_logarithmic else "linear"
    needs_scale = any(
        entry.name in METHODS and METHODS[entry.name].defaults.final_scale for entry in job.methods.values()
    )
    return job.study.values or (infer_scale(samples.matrix) if needs_scale else None)


def _create_matrix(job: Job, dataset: Dataset, has_genotypes: bool) -> FeatureMatrix:
    """Return the matrix of a transformed `dataset`: in memory, unless it is large and all methods read blocks."""
    is_final = job.study.transform != "none" or migrations.uses_legacy_storage(job)
    matrix = storage.wrap_array(dataset.X) if is_final else storage.create_matrix(dataset.X, has_genotypes)
    loaders = [method for method in job.active if not load_entry_method(job.methods[method]).reads_blocks]
    if storage.stays_in_file(dataset.X) and not loaders:
        dataset.notes.append("read from its file in blocks")
        return matrix
    return storage.load_matrix(matrix, f"{dataset.name}, which {format_names(loaders)} must hold whole,")


def _prepare_dataset(
    job: Job,
    source: DataSource,
    dataset: Dataset,
    in_memory: Mapping[str, Dataset],
    stored: fingerprints.Fingerprint | None,
    workers: WorkerGroup,
) -> tuple[JobData, DatasetSummary]:
    study = job.study
    target = create_target(dataset.y, study.positive)
    test = _load_test_set(source, dataset, target, in_memory, workers) if source.test else None
    has_genotypes = study.transform == "none" and not migrations.has_small_data_defaults(job) and dataset.has_genotypes
    job = job.adapt_to_data(has_genotypes)
    if job.settings.components:
        dataset.notes.append(f"selection adjusted for up to {job.settings.components} principal components")
    warnings = checks.collect_warnings(dataset, study.folds, study.transform)
    warnings += checks.format_covariate_warnings(test) if test else []
    target = target.with_positive_class(None, study.sensitivity)
    fingerprint = fingerprints.hash_values(study.transform, dataset, test, target, stored)
    covariates = [Covariate.from_fields(name, fields) for name, fields in dataset.covariates.items()]

    def encode_samples(part: Dataset, part_target: Target) -> SampleSet:
        groups = None if part.groups is None else encode_labels(part.groups)[1]
        values = encode_covariates(covariates, part.covariates, len(part.y)) if covariates else None
        is_packed = has_genotypes and part.has_genotypes
        matrix = _create_matrix(job, part, is_packed)
        return SampleSet(matrix, part_target, groups, part.batches, values, has_genotypes=is_packed)

    library_sizes = _compute_library_sizes(job, dataset)
    dataset, transform = _transform_values(job, dataset)
    test = test and _transform_values(job, test, transform)[0]
    samples = encode_samples(dataset, target)
    test_samples = encode_samples(test, target.with_labels(test.y)) if test else None
    missing_count = int(samples.matrix.compute_column_statistics().missing_count.sum())
    samples = replace(samples, is_complete=not missing_count, value_scale=_find_value_scale(job, samples))
    samples = replace(samples, batches=None) if study.align == "none" else samples
    batch_names, batch_codes = (None, None) if dataset.batches is None else encode_labels(dataset.batches)
    units, include = find_units(dataset.X, samples, study.folds), find_feature_indices(study.include, dataset)
    exclude, noisy_columns = find_feature_indices(study.exclude, dataset), dataset.features.noisy_columns
    exclude += [] if noisy_columns is None else np.setdiff1d(noisy_columns, include).tolist()
    if study.measurable:
        is_measurable = find_measurable_columns(dataset, study.measurable)
        if absent := [column for column in include if not is_measurable[column]]:
            raise InputError(
                f"{format_names(dataset.feature_names[absent])} cannot be included: {study.measurable} lacks it"
            )
        exclude += np.flatnonzero(~is_measurable).tolist()
        dataset.notes.append(f"{is_measurable.sum():,} features are measurable")
        fingerprint |= fingerprints.hash_measurable(is_measurable)
    run_count = count_runs(job, len(samples), units, batch_codes)
    data = JobData(samples, test_samples, units, batch_codes, include, exclude, run_count, library_sizes)
    if faint_count := len(data.find_faint_columns(job, samples, np.arange(len(samples)))):
        dataset.notes.append(f"{faint_count:,} features too faint to measure set aside (see --min-count)")
    if faint_count == samples.n_features:
        raise InputError(
            f"{dataset.name}: no feature has a count of {study.min_count:g} in enough samples; lower --min-count"
        )
    constant = Preprocessor(samples, job.settings.impute).find_constant_columns()
    warnings += collect_batch_warnings(job, data)
    if include and len(transform.profile):
        warnings.append(f"Included features go through {transform.name} too. For age and the like, use --covariates.")
    summary = DatasetSummary(
        name=dataset.name,
        shape=samples.matrix.shape,
        target=target,
        label=dataset.provenance.label_column,
        sample_names=dataset.sample_names,
        constant_columns=constant,
        missing_values=missing_count,
        group_count=None if samples.groups is None else int(samples.groups.max() + 1),
        runs=run_count,
        description=checks.format_description(dataset, len(constant), missing_count),
        warnings=warnings,
        fingerprint=fingerprint | fingerprints.hash_annotations(data, dataset),
        feature_names=dataset.features.names,
        symbols=dataset.symbols,
        units=units,
        batches=batch_codes,
        batch_names=batch_names,
        aligned=samples.batches is not None,
        covariates=covariates,
        has_genotypes=has_genotypes,
        transform_constants=transform.constants,
        value_scale=samples.value_scale,
        faint_count=faint_count,
        transform_profile=transform.profile,
        test_sample_names=test.sample_names if test else None,
        test_units=test_samples.groups if test_samples else None,
    )
    feasibility.check_feasible(job, data, summary)
    return data, summary
