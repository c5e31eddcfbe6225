"""The two kinds of task: each selects on training samples, fits a model, and validates it on other samples."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hpcfs.data.samples import SampleSet
from hpcfs.evaluation.metrics import compute_pooled_metrics, get_metrics_type
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.linear.ridge import MAX_NEWTON_ROWS
from hpcfs.models.model import Model, ModelConfig, NewSamples
from hpcfs.models.predictions import Predictions
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.preprocessing.alignment import Shift, SmallCohortError
from hpcfs.preprocessing.batch_effects import plan_alignment
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.filter_cache import FilterCache
from hpcfs.selection.filters.components import compute_explained_fraction
from hpcfs.selection.filters.discoveries import DEFAULT_FDR
from hpcfs.selection.loci import find_lead_variants
from hpcfs.selection.method import Method
from hpcfs.selection.proxies import find_correlated_proxies
from hpcfs.selection.result import FeatureWeights, SelectionResult
from hpcfs.selection.search.front import SIZES
from hpcfs.selection.selector import select_panel, select_with_inner_splits
from hpcfs.selection.task import SelectionTask, StageRunner
from hpcfs.storage.checkpoint_store import get_split_key
from hpcfs.workflow.execution.job_data import JobData, transform_samples
from hpcfs.workflow.final_model import fit_model, get_imputation, get_model_config
from hpcfs.workflow.job import Job
from hpcfs.workflow.run_result import NO_PANEL, EffectSizes, RunResult, SizedModel


class TaskSpec(NamedTuple):
    """The pending methods of one split. One worker group runs them sequentially, so that they reuse filter results."""

    dataset: int
    run: int
    permutation: int
    methods: tuple[str, ...]

    @property
    def key(self) -> str:
        return get_split_key(self.dataset, self.run, self.permutation)


class Task(ABC):
    test: SampleSet | None
    test_rows: np.ndarray
    faint_columns: list[int]
    tests_new_cohort = True
    needs_calibration = True
    """False if no reported metric depends on the scale of the linear predictor."""

    def __init__(self, job: Job, data: JobData, spec: TaskSpec, runner: StageRunner, workers: WorkerGroup) -> None:
        job = job.adapt_to_data(data.samples.has_genotypes)
        self.job, self.spec, self.workers = job, spec, workers
        self.train = plan_alignment(self._split_data(data), workers)
        preprocessor = Preprocessor(self.train, get_imputation(job.settings, job.study.transform))
        task = SelectionTask(
            preprocessor, job.settings, workers, spec.run, data.include, [*data.exclude, *self.faint_columns], runner
        )
        self.filters = FilterCache(replace(task, may_choose_model=job.study.final_classifier is None))

    @abstractmethod
    def _split_data(self, data: JobData) -> SampleSet:
        """Set `test`, `test_rows` and `faint_columns`, and return the training samples."""

    @abstractmethod
    def run(self, method: Method) -> RunResult:
        """Run `method`. All workers must call it, and only the root's result is complete."""

    def _get_config(self, method: Method) -> ModelConfig:
        return get_model_config(self.job, self.job.methods[method.name].final)

    def select_panel(self, method: Method) -> SelectionResult:
        """Select a panel with `method`, and repeat the selection on inner splits if calibration requires it."""
        is_linear = self._get_config(method).is_linear(self.train.target)
        needs_inner = is_linear and self.needs_calibration and method.selects and not method.calibrates
        return select_with_inner_splits(method, self.filters) if needs_inner else select_panel(method, self.filters)

    def _predict_test_samples(self, model: Model, columns: np.ndarray) -> tuple[Predictions, list[Shift]]:
        assert self.test is not None
        new = NewSamples.from_samples(self.test, columns)
        if not self.tests_new_cohort:
            return model.predict_held_out(new), []
        try:
            return model.predict(new, self.job.study.align)
        except SmallCohortError:  # the job continues, and reports these samples as unaligned
            return model.predict(new, "none")

    def _fit_and_validate(self, method: Method, selection: SelectionResult) -> tuple[Model, RunResult]:
        config, train, test = self._get_config(method), self.train, self.test
        model = fit_model(config, train, selection, fit_alignment=self.tests_new_cohort)
        result = RunResult(selection, revision=method.revision)
        if test is None:
            return model, result
        predictions, shifts = self._predict_test_samples(model, selection.columns)
        validation = ValidationResult(self.test_rows, test.target.values, predictions, len(train))
        if train.covariate_values.size and train.target.has_variation:
            baseline = Model.fit(config, train, NO_PANEL.columns)
            baseline_predictions = baseline.predict_held_out(NewSamples.from_samples(test, NO_PANEL.columns))
            validation = replace(validation, baseline_predictions=baseline_predictions)
        metrics = compute_pooled_metrics(test.target, [validation])
        fold_score = {metrics.names[0]: metrics.compute_fold_score()}
        return model, replace(result, validation=validation, fold_score=fold_score, shifts=shifts)


class FinalFit(Task):
    """A task that trains on all samples, and validates on the test set if there is one."""

    def _split_data(self, data: JobData) -> SampleSet:
        self.test = data.test and transform_samples(self.job.study.transform, data.test, data.samples)
        self.test_rows, self.has_front = np.arange(len(data.test or ())), data.run_count > 0
        self.faint_columns = data.find_faint_columns(self.job, data.samples, np.arange(len(data.samples)))
        return transform_samples(self.job.study.transform, data.samples, data.samples)

    def _fit_smaller_models(self, method: Method, selection: SelectionResult) -> dict[int, SizedModel]:
        """Return the models of the other panel sizes, unless they are slow to fit and have no held-out score."""
        if not (self.has_front or len(self.train) <= MAX_NEWTON_ROWS):
            return {}
        panels = {size: panel for size, panel in selection.get_panels_by_size().items() if size <= SIZES[-1]}
        return {
            size: SizedModel(panel, fit_model(self._get_config(method), self.train, selection, size).to_portable())
            for size, panel in panels.items()
            if not np.array_equal(panel, selection.columns)
        }

    def run(self, method: Method) -> RunResult:
        selection = self.select_panel(method)
        proxies, associations = find_correlated_proxies(self.filters, selection.columns), self.filters.associations
        q_values, r2 = associations.q_values, associations.r2
        if not self.workers.is_root:
            return RunResult()
        model, result = self._fit_and_validate(method, selection)
        reported = np.union1d(np.flatnonzero(q_values <= (self.job.settings.fdr or DEFAULT_FDR)), selection.columns)
        result = replace(result, proxies=proxies, q_values=FeatureWeights(reported, q_values[reported]))
        effects = EffectSizes(
            np.sqrt(r2[reported].clip(0)) * np.sign(associations.directions[reported]),
            np.abs(associations.directions[reported]) - 1,
        )
        result = replace(result, effects=effects, smaller_models=self._fit_smaller_models(method, selection))
        train = self.filters.task.preprocessor
        if self.train.has_genotypes:
            result = replace(result, leads=find_lead_variants(train, reported, r2[reported]))
        if train.components is not None:
            result = replace(result, component_r2=compute_explained_fraction(train.components, train.target))
        return replace(result, model=model.to_portable(), panel_values=self.train.get_columns(selection.columns))


class OuterSplit(Task):
    """A task that trains on a split's training rows, and validates each panel size on its test rows."""

    def _split_data(self, data: JobData) -> SampleSet:
        study = self.job.study
        samples, (train_rows, self.test_rows) = data.draw_split(self.job, self.spec.run, self.spec.permutation)
        self.faint_columns = data.find_faint_columns(self.job, samples.take(train_rows), train_rows)
        samples = transform_samples(study.transform, samples, samples.take(train_rows))
        train, self.test = samples.take(train_rows), samples.take(self.test_rows)
        self.tests_new_cohort = study.split == "batch" and study.align != "none"
        self.needs_calibration = samples.covariates is not None or not get_metrics_type(samples.target).is_rank_based
        return replace(train, target=train.target.refit_scale())

    def run(self, method: Method) -> RunResult:
        selection = self.select_panel(method)
        if not self.workers.is_root:
            return RunResult()
        result = self._fit_and_validate(method, selection)[1]
        if self.spec.permutation:
            return replace(result, selection=NO_PANEL, shifts=[])
        for size, panel in selection.get_panels_by_size().items():
            model = fit_model(self._get_config(method), self.train, selection, size, self.tests_new_cohort)
            result.predicted_by_size[size] = self._predict_test_samples(model, panel)[0].predicted
        return result


def create_task(
    job: Job, data: JobData, spec: TaskSpec, runner: StageRunner, workers: WorkerGroup = SERIAL_GROUP
) -> Task:
    return (OuterSplit if spec.run else FinalFit)(job, data, spec, runner, workers)
