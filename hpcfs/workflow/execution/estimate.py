"""Implements `--dry-run`: times each stage briefly on the real data, and extrapolates."""

import math
import resource
import sys
from collections.abc import Callable
from functools import partial

from hpcfs.errors import format_duration
from hpcfs.matrix.storage import count_resident_bytes
from hpcfs.parallel.groups import SERIAL_GROUP
from hpcfs.parallel.world import estimate_makespan, plan_groups
from hpcfs.selection.passes import estimate_pass_fraction
from hpcfs.selection.task import StageRunner
from hpcfs.stage import COMPILE_TIMER, Stage
from hpcfs.workflow.execution.job_data import JobData
from hpcfs.workflow.execution.launch import Launch
from hpcfs.workflow.execution.shared_passes import MAX_SPLITS, can_share_passes, share_passes
from hpcfs.workflow.execution.tasks import TaskSpec, create_task
from hpcfs.workflow.job import Job, load_entry_method

SLICE_SECONDS = 0.5
SERIAL_SECONDS = 3.0
"""The serial time of startup and reporting, which more ranks do not shorten."""
RANK_BYTES = 100 << 20


class _TimingRunner(StageRunner):
    """Times a slice of each stage, and passes placeholder filter results to the later stages."""

    skipped_seconds = 0.0
    """The extrapolated time of the steps that were not run."""

    def run_search[R](self, create_stage: Callable[[], Stage[R]]) -> R:
        return self._time_slice(create_stage).get_result()

    def run_filter[R](self, name: str, create_stage: Callable[[], Stage[R]], result_type: object = None) -> R:
        stage = self._time_slice(create_stage)
        return stage.get_result() if stage.progress == 1 else stage.get_placeholder_result()

    def _time_slice[R](self, create_stage: Callable[[], Stage[R]]) -> Stage[R]:
        """Run a stage for SLICE_SECONDS, add the time of its remainder to `skipped_seconds`, and return it."""
        stage = create_stage()
        stage.step()  # untimed, since it may load kernels and fill caches
        start, initial = COMPILE_TIMER.get_active_time(), stage.progress
        while stage.progress < 1 and (
            stage.progress == initial or COMPILE_TIMER.get_active_time() - start < SLICE_SECONDS
        ):
            stage.step()
        if stage.progress < 1:
            rate = (stage.progress - initial) / (COMPILE_TIMER.get_active_time() - start)
            self.skipped_seconds += (1 - stage.progress) / rate
        return stage

    def estimate_seconds(self, work: Callable[[], object]) -> float:
        """Return the time that `work` would take if its stages ran to the end."""
        start, self.skipped_seconds = COMPILE_TIMER.get_active_time(), 0.0
        work()
        return COMPILE_TIMER.get_active_time() - start + self.skipped_seconds


def _estimate_dataset(job: Job, data: JobData, specs: list[TaskSpec]) -> tuple[float, float]:
    """Return the seconds, on one worker, of the passes that `specs` share, and of the rest of their runs."""
    runner, shared_seconds = _TimingRunner(), 0.0
    methods = {name: load_entry_method(job.methods[name]) for name in job.active}
    is_shared = can_share_passes(job, data)
    tasks = [create_task(job, data, spec, runner) for spec in (specs[:MAX_SPLITS] if is_shared else specs[-1:])]
    if is_shared:
        work = partial(
            share_passes, tasks, methods, SERIAL_GROUP, lambda name, create, _: runner.run_filter(name, create)
        )
        shared_seconds = runner.estimate_seconds(work) * len(specs) / len(tasks)
    costs = {name: runner.estimate_seconds(partial(tasks[-1].select_panel, methods[name])) for name in methods}
    return shared_seconds, sum(costs[name] for spec in specs for name in spec.methods)


def _format_bytes(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def format_dry_run_report(launch: Launch) -> str:
    """Return the dry-run report of `launch`: its estimated time, memory and useful number of ranks."""
    start = COMPILE_TIMER.get_active_time()
    launch.load_inputs(SERIAL_GROUP)
    reading_seconds = COMPILE_TIMER.get_active_time() - start
    launch.log_datasets()
    job = launch.job
    launch.records = launch.directory.load_records(with_arrays=False)
    if not (tasks := launch.get_pending_tasks()):
        return "The job is valid, and no runs are left."
    by_dataset = (
        (data, [task for task in tasks if task.dataset == index]) for index, data in enumerate(launch.datasets)
    )
    estimates = [_estimate_dataset(job, data, specs) for data, specs in by_dataset if specs]
    shared_seconds, task_seconds = map(math.fsum, zip(*estimates))
    # The work of shared passes is divided by columns, and the fits between them by splits.
    pass_seconds = shared_seconds * estimate_pass_fraction(max(data.samples.n_features for data in launch.datasets))
    task_seconds = (task_seconds + shared_seconds - pass_seconds) / len(tasks)
    is_in_file = not any(count_resident_bytes(data.samples.matrix) for data in launch.datasets)

    def predict_time(ranks: int) -> float:
        divided_seconds = pass_seconds / ranks + reading_seconds / (ranks if is_in_file else 1)
        makespan = estimate_makespan(len(tasks), ranks, plan_groups(len(tasks), ranks)[-1])
        return SERIAL_SECONDS + divided_seconds + task_seconds * makespan

    rank_counts = (2**power for power in range(13))
    useful = max(ranks for ranks in rank_counts if predict_time(1) / predict_time(ranks) >= ranks / 2)
    data_bytes = sum(count_resident_bytes(dataset.samples.matrix) for dataset in launch.datasets)
    data_memory = f"{_format_bytes(data_bytes)} a node for the data" if data_bytes else "the data stays in its file"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    times = (f"{format_duration(predict_time(ranks))} on {ranks}" for ranks in sorted({1, max(1, useful // 4), useful}))
    return (
        f"The job is valid, and nothing was written. It has {sum(len(task.methods) for task in tasks):,} runs to do.\n"
        "Estimates from timed slices, good to a factor of about two:\n"
        f"  Time:    {', '.join(times)} (ranks or cores)\n"
        f"  Memory:  {data_memory}, and up to {_format_bytes(max(RANK_BYTES, peak - data_bytes))} a rank\n"
        f"  Ranks:   up to {useful} are useful; more would be idle half of the time"
    )
