"""Detects splits, methods and classifiers that would fail on a data set, before any run starts."""

from dataclasses import replace

import numpy as np

from hpcfs.data.samples import SampleSet
from hpcfs.errors import InputError
from hpcfs.matrix.blocks import to_dense
from hpcfs.models.model import LINEAR, Model, NewSamples
from hpcfs.preprocessing.alignment import MIN_COHORT_SIZE, Alignment, reject_unaligned_cohorts
from hpcfs.preprocessing.batches import merge_small_batches
from hpcfs.preprocessing.steps import LOG_RATIOS
from hpcfs.scoring.layout import MAX_ABSOLUTE_VALUE
from hpcfs.selection.checks import check_classifier_settings, check_forced, check_method
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.swarm.selectors import run_plugin_trial
from hpcfs.workflow.dataset_summary import DatasetSummary
from hpcfs.workflow.execution.job_data import JobData, transform_samples
from hpcfs.workflow.final_model import get_model_config
from hpcfs.workflow.job import Job, load_entry_method
from hpcfs.workflow.manifest import FinalClassifier

MAX_CHECKED_RUNS = 200
"""The maximum number of splits to validate. The others have the same distribution, and would delay startup."""
TRIAL_ROWS_PER_STRATUM, TRIAL_COLUMNS, SHIFT_TRIAL_COLUMNS = 100, 5, 200


def check_feasible(job: Job, data: JobData, summary: DatasetSummary) -> None:
    """Raise InputError if a run of `job` would fail on `data`."""
    check_forced(job.settings, data.include, data.exclude)
    if len(np.union1d(summary.constant_columns, data.exclude)) == data.samples.n_features:
        raise InputError(f"{summary.name}: every feature is constant or ruled out")
    _check_splits(job, data, summary)
    has_ratios = any(entry.final.scale == LOG_RATIOS for entry in job.methods.values())
    _check_methods(
        job, transform_samples(job.study.transform, data.samples, data.samples) if has_ratios else data.samples
    )
    if job.settings.scale == "none":
        statistics = [part.matrix.compute_column_statistics() for part in (data.samples, data.test) if part]
        largest = np.nanmax(np.abs([[part.minimum, part.maximum] for part in statistics]))
        if largest > MAX_ABSOLUTE_VALUE / 2:  # kernels take differences
            raise InputError(f"values as large as {largest:g} cannot be used unscaled; use --scale standard or rank")
    if (
        data.test
        and len(data.test) < MIN_COHORT_SIZE
        and job.study.align != "none"
        and any(entry.final.scale != LOG_RATIOS for entry in job.methods.values())
    ):
        _check_test_scale(job, data.samples, data.test)


def _check_splits(job: Job, data: JobData, summary: DatasetSummary) -> None:
    if data.units is not None and data.units.max() == 0:
        raise InputError(f"{summary.name}: all samples are in one group, which leaves none to test on")
    for run in range(1, min(data.run_count, MAX_CHECKED_RUNS) + 1):
        train = data.samples.take(data.draw_split(job, run)[1][0])
        if (len(train) if train.groups is None else len(np.unique(train.groups))) < 2:
            raise InputError(f"{summary.name} has too few samples or groups: a run would train on fewer than two")
        if job.study.split == "batch" and summary.batch_names is not None and not train.target.has_variation:
            batch = str(summary.batch_names[run - 1])
            raise InputError(f"{summary.name}: without batch {batch!r} the outcome does not vary in the training rows")


def _check_methods(job: Job, samples: SampleSet) -> None:
    settings, classifiers = job.settings, []
    check_classifier_settings(samples.target, {"final_classifier": job.study.final_classifier})
    is_set = settings.scale or settings.impute != MethodSettings().impute
    if is_set and not samples.has_genotypes and all(entry.final.scale == LOG_RATIOS for entry in job.methods.values()):
        raise InputError("settings scale and impute have no effect on a model of log ratios")
    for entry in (job.methods[name] for name in job.active):
        method = load_entry_method(entry)
        check_method(method, settings, samples)
        run_plugin_trial(method, settings, samples.n_features)
        if entry.final.variance and entry.final.kind == LINEAR:
            raise InputError(f"{entry.name} cannot be judged by the {LINEAR} model; choose another --final-classifier")
        if entry.final.variance and samples.covariates is not None:
            raise InputError(f"{entry.name} takes no covariates, since its components would dilute them")
        classifiers.append(entry.final)
        if settings.classifier and "classifier" in method.uses:
            classifiers.append(FinalClassifier(settings.classifier, settings.classifier_options, entry.final.scale, 1))
    for final in {repr(final): final for final in classifiers if final.kind.startswith("sklearn.")}.values():
        _run_trial_fit(job, final, samples)


def _run_trial_fit(job: Job, final: FinalClassifier, samples: SampleSet) -> None:
    """Fit `final` to a few rows of the lowest-valued columns, since some classifiers reject negative values."""
    (low, high, _), strata = samples.matrix.compute_column_statistics(), samples.target.strata
    columns = np.sort(np.argsort(np.where(low < high, low, np.inf), kind="stable")[:TRIAL_COLUMNS])
    rows = np.concatenate([np.flatnonzero(strata == code)[:TRIAL_ROWS_PER_STRATUM] for code in np.unique(strata)])
    trial = SampleSet(samples.matrix, samples.target).take(rows)
    try:
        model = Model.fit(get_model_config(job, final), trial, columns, fit_alignment=False)
        model.predict_held_out(NewSamples.from_samples(trial.take(np.arange(2)), columns))
    except (ValueError, TypeError, AttributeError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        if "negative" in str(error).lower() and final.scale != "none":
            cause += "; scaling makes values negative, so try --scale none"
        raise InputError(f"classifier {final.kind} cannot be fitted: {cause}") from None


def _check_test_scale(job: Job, samples: SampleSet, test: SampleSet) -> None:
    """Raise InputError if `test` is too small to align and a subset of its features is on another scale."""
    train, test = (transform_samples(job.study.transform, part, samples) for part in (samples, test))
    columns = np.unique(np.linspace(0, train.n_features - 1, SHIFT_TRIAL_COLUMNS).astype(int))
    if train.batches is not None:
        train = replace(train, batches=merge_small_batches(train.batches))
    alignment = Alignment.fit(train, columns, np.zeros(len(columns), bool), True).with_outlier_tests(train, columns)
    values = to_dense(test.get_columns(columns))
    shifts = alignment.transform_cohorts(values, None, test.groups, job.study.align, lambda *_: None)[1]
    reject_unaligned_cohorts(shifts)
