"""Dispatches a job's tasks to worker groups, which claim them when idle."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from hpcfs.errors import InputError, JobFailedError, JobStoppedError
from hpcfs.parallel.groups import WorkerGroup
from hpcfs.parallel.world import World, plan_groups
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.workflow.execution.checkpointing import CheckpointedRunner, Checkpointer
from hpcfs.workflow.execution.job_data import JobData
from hpcfs.workflow.execution.progress import Progress
from hpcfs.workflow.execution.shared_passes import iter_batches, share_passes
from hpcfs.workflow.execution.stopping import StopController
from hpcfs.workflow.execution.tasks import TaskSpec, create_task
from hpcfs.workflow.job import Job, load_entry_method

SHARED_WEIGHT, Q_VALUE_WEIGHT = 0.8, 0.05
"""The assumed fraction of the time that shared passes take, if all methods use them and if only the q-values do."""


def iter_tasks(job: Job, datasets: list[JobData]) -> Iterator[TaskSpec]:
    """Yield all of a job's tasks: the largest data set first, and permutations last."""
    by_size = sorted(range(len(datasets)), key=lambda index: -datasets[index].samples.matrix.value_count)
    for permutation in range(job.study.permutations + 1):
        for dataset in by_size:
            for run in range(1 if permutation else 0, datasets[dataset].run_count + 1):
                yield TaskSpec(dataset, run, permutation, job.active)


def _format_failure(error: Exception) -> str:
    return str(error) if isinstance(error, JobFailedError | InputError) else traceback.format_exc().rstrip()


@dataclass
class Runner:
    world: World
    job: Job
    datasets: list[JobData]
    directory: OutputDirectory
    stop: StopController
    tasks: list[TaskSpec]
    failures: dict[str, str] = field(default_factory=dict)
    """The message of each failed run, by its key."""
    fatal_error: OSError | None = None

    def run(self) -> None:
        """Run the tasks until all finish or a stop is requested, then gather `failures` on every rank."""
        with self.world.workers.propagate_errors():
            self._methods = {name: load_entry_method(self.job.methods[name]) for name in self.job.active}
        total = sum(len(task.methods) for task in iter_tasks(self.job, self.datasets))
        self._progress = Progress(self.directory, total, sum(len(task.methods) for task in self.tasks))
        self._group_counts = plan_groups(len(self.tasks), self.world.size)
        self._batches, self._has_stopped = list(iter_batches(self.job, self.datasets, self.tasks)), False
        if self._batches:
            shares_all = all(method.shares_passes for method in self._methods.values())
            self._progress.shared_weight = SHARED_WEIGHT if shares_all else Q_VALUE_WEIGHT
        with self._progress.report_in_background() if self.world.rank == 0 else nullcontext():
            if self._batches:
                self.world.run_in_groups([1], partial(self._run_guarded, self._share_passes))
            if not (self._batches and (self._has_stopped or self.failures)):
                self.world.run_in_groups(self._group_counts, partial(self._run_guarded, self._run_tasks))
            self.world.barrier()
        for failures, fatal_error in self.world.workers.all_gather((self.failures, self.fatal_error)):
            self.failures, self.fatal_error = self.failures | failures, self.fatal_error or fatal_error

    def _claim_tasks(self, workers: WorkerGroup, phase: int, group_index: int) -> Iterator[TaskSpec]:
        """Yield the group's assigned task, and in the last phase those that it can claim from the queue."""
        first, is_last_phase = sum(self._group_counts[:phase]), phase == len(self._group_counts) - 1
        yield self.tasks[first + group_index]
        claim = partial(self.directory.queue.claim_next, range(first + self._group_counts[phase], len(self.tasks)))
        while is_last_phase and (claimed := workers.run_on_root(claim)) is not None:
            yield self.tasks[claimed]

    def _share_passes(self, checkpointer: Checkpointer, phase: int, group_index: int) -> None:
        workers = checkpointer.workers

        def report_progress(index: int, fraction: float, stage: str) -> None:
            self._progress.shared_fraction = (index + fraction) / len(self._batches)

        try:
            for index, specs in enumerate(self._batches):
                with workers.propagate_errors():
                    runners = [
                        CheckpointedRunner(checkpointer, spec.key, partial(report_progress, index)) for spec in specs
                    ]
                    data = self.datasets[specs[0].dataset]
                    tasks = [create_task(self.job, data, spec, runner, workers) for spec, runner in zip(specs, runners)]
                    share_passes(tasks, self._methods, workers, runners[0].run_shared_stage)
                    checkpointer.writer.wait_for_writes()  # other groups read the results
        except JobStoppedError, OSError:
            raise
        except Exception as error:
            self.failures = {
                f"{spec.key}/{name}": _format_failure(error) for spec in self.tasks for name in spec.methods
            }
        self._progress.shared_fraction = 1.0

    def _run_tasks(self, checkpointer: Checkpointer, phase: int, group_index: int) -> None:
        self._progress.group_count = self._group_counts[phase]
        for spec in self._claim_tasks(checkpointer.workers, phase, group_index):
            self._run_task(spec, checkpointer, group_index)

    def _run_guarded(
        self, work: Callable[[Checkpointer, int, int], None], workers: WorkerGroup, phase: int, group_index: int
    ) -> None:
        """Call `work` for one group, and record a stop or a failure to write checkpoints."""
        checkpointer = Checkpointer(workers, self.directory, self.stop, self.job.study.checkpoint_every)
        try:
            try:
                with workers.propagate_errors():
                    work(checkpointer, phase, group_index)
            finally:
                checkpointer.writer.wait_for_writes()
        except JobStoppedError:
            self._has_stopped = True
            self.stop.requested.set()
        except OSError as error:  # checkpoints cannot be written, so further work would be lost
            self.fatal_error, self._has_stopped = error, True
            self.stop.requested.set()
            self.directory.queue.request_stop()

    def _run_task(self, spec: TaskSpec, checkpointer: Checkpointer, group_index: int) -> None:
        task, title = None, f"run {spec.run}" if spec.run else "final panel"

        def report_progress(fraction: float, stage: str) -> None:
            self._progress.active_runs[group_index] = fraction, f"{name}, {title}: {stage}"

        for name in spec.methods:
            try:
                with checkpointer.workers.propagate_errors():
                    if task is None:
                        stages = CheckpointedRunner(checkpointer, spec.key, report_progress)
                        task = create_task(self.job, self.datasets[spec.dataset], spec, stages, checkpointer.workers)
                    stages.begin_method(self._methods[name])
                    result = replace(task.run(self._methods[name]), seconds=stages.seconds)
                    stages.save_run(result.to_record(), is_last=name == spec.methods[-1])
            except JobStoppedError, OSError:
                raise
            except Exception as error:
                self.failures[f"{spec.key}/{name}"] = _format_failure(error)
                task = None  # its state may now differ between ranks
            self._progress.active_runs.pop(group_index, None)
            if checkpointer.workers.is_root:
                self.directory.queue.count_finished_runs(1)
            checkpointer.check_stop()  # checked after the task, so that every launch makes progress
