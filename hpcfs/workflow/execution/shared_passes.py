"""Runs the passes over a large matrix for many splits at once, on all workers, before the splits' own tasks."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched, groupby

from hpcfs.parallel.groups import WorkerGroup
from hpcfs.preprocessing.transforms import TRANSFORMS
from hpcfs.selection.method import Method
from hpcfs.selection.passes import IterativeFit, PassStage, estimate_pass_fraction
from hpcfs.selection.selector import create_selector
from hpcfs.stage import Stage
from hpcfs.workflow.execution.job_data import JobData
from hpcfs.workflow.execution.tasks import Task, TaskSpec
from hpcfs.workflow.job import Job

MAX_SPLITS, MAX_STATISTICS = 16, 1 << 25
"""Limits on the splits that share a pass, and on their count times the columns, for which each rank holds a score."""
COMPONENT_FRACTION, Q_VALUE_FRACTION = 0.7, 0.5
"""Assumed fractions: the components' of the work besides passes, and the q-values' of all with `fdr`."""
type RunStage = Callable[[str, Callable[[], Stage[list]], float], list]
"""Runs a stage, given the key of its checkpoint and its fraction of a batch's work."""


def can_share_passes(job: Job, data: JobData) -> bool:
    """Return True if the matrix is large, and preprocessing a split takes no pass of its own."""
    needs_alignment = data.samples.batches is not None and not data.samples.has_genotypes
    return data.samples.matrix.is_large and not (needs_alignment or TRANSFORMS[job.study.transform].is_fitted_per_split)


def iter_batches(job: Job, datasets: list[JobData], specs: list[TaskSpec]) -> Iterator[Sequence[TaskSpec]]:
    """Yield the tasks of `specs` that can share passes, in batches of one data set."""
    for index, group in groupby(sorted(specs, key=lambda spec: spec.dataset), lambda spec: spec.dataset):
        if can_share_passes(job, datasets[index]):
            yield from batched(
                group, max(1, min(MAX_SPLITS, MAX_STATISTICS // datasets[index].samples.n_features)), strict=False
            )


def share_passes(tasks: Sequence[Task], methods: dict[str, Method], workers: WorkerGroup, run_stage: RunStage) -> None:
    """Compute the components, q-values and screenings of `tasks`, and store each in its task's filter cache."""

    def run_fits(fits: Sequence[tuple[Task, IterativeFit | None]], fraction: float) -> None:
        pending = [(task, fit) for task, fit in fits if fit and not task.filters.has_result(fit.name)]
        if not pending:
            return
        digest = hashlib.sha256(" ".join(f"{task.spec.key}/{fit.name}" for task, fit in pending).encode()).hexdigest()
        create_stage = partial(PassStage, [fit for _, fit in pending], workers)
        for (task, fit), result in zip(pending, run_stage(digest[:16], create_stage, fraction)):
            task.filters.store_result(fit.name, result)

    component_fraction = COMPONENT_FRACTION * (1 - estimate_pass_fraction(tasks[0].train.n_features))
    run_fits([(task, task.filters.create_component_fit()) for task in tasks], component_fraction)
    if tasks[0].job.settings.fdr is not None:  # the selections depend on the q-values
        run_fits([(task, task.filters.create_q_value_fit()) for task in tasks], Q_VALUE_FRACTION)
    fits: list[tuple[Task, IterativeFit | None]] = []
    for task in tasks:
        sharing = [methods[name] for name in task.spec.methods if methods[name].shares_passes]
        fits += [] if task.spec.run else [(task, task.filters.create_q_value_fit())]
        fits += [(task, create_selector(method, task.filters).create_fit()) for method in sharing]
    run_fits(fits, 1.0)
