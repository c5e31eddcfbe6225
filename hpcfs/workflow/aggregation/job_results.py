"""The finished runs of an output directory, by data set and method."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hpcfs.errors import InputError
from hpcfs.evaluation import significance
from hpcfs.evaluation.intervals import ALPHA, Interval
from hpcfs.stage import Record
from hpcfs.storage.checkpoint_store import get_data_key, get_split_key
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.workflow.aggregation.method_results import MethodResults
from hpcfs.workflow.dataset_summary import DatasetSummary
from hpcfs.workflow.job import Job
from hpcfs.workflow.manifest import Manifest
from hpcfs.workflow.migrations import load_manifest, migrate_dataset, migrate_run
from hpcfs.workflow.run_result import RunResult


class Contrast(NamedTuple):
    """The comparison of one method with the job's first method, on the splits that both have finished."""

    method: str
    against: str
    difference: float
    p_corrected_t: float
    p_rank_sum: float
    difference_interval: Interval
    """The 95% interval of the score difference, without a multiple-comparison correction."""
    p_holm: float = 1.0

    def _format_conclusion(self, p_value: float) -> str:
        return "not established" if p_value >= ALPHA else "better" if self.difference > 0 else "worse"

    @property
    def mark(self) -> str:
        return self._format_conclusion(self.p_holm)

    @property
    def rank_sum_mark(self) -> str:
        return self._format_conclusion(self.p_rank_sum)


def _compute_contrast(first: MethodResults, other: MethodResults) -> Contrast | None:
    if not (common_runs := [run for run in first.held_out if run in other.held_out]):
        return None
    reference = first.compute_pooled_metrics(first.held_out[run] for run in common_runs)
    metrics = other.compute_pooled_metrics(other.held_out[run] for run in common_runs)
    if reference.score is None or metrics.score is None:
        return None
    scores, ratio = (metrics.compute_run_scores(), reference.compute_run_scores()), reference.test_ratio
    p_values = significance.run_corrected_t_test(*scores, ratio), significance.run_rank_sum_test(*scores)
    interval = significance.compute_corrected_t_interval(*scores, ratio)
    interval = interval or metrics.compute_gain_interval(reference, first.data.units)
    return Contrast(other.name, first.name, metrics.score - reference.score, *p_values, interval)


@dataclass(frozen=True)
class DatasetResults:
    index: int
    summary: DatasetSummary
    methods: list[MethodResults]

    @cached_property
    def contrasts(self) -> dict[str, Contrast]:
        contrasts = list(filter(None, (_compute_contrast(self.methods[0], other) for other in self.methods[1:])))
        adjusted = significance.adjust_holm([contrast.p_corrected_t for contrast in contrasts])
        return {contrast.method: contrast._replace(p_holm=p_holm) for contrast, p_holm in zip(contrasts, adjusted)}


class JobResults:
    def __init__(self, manifest: Manifest, records: dict[str, Record]) -> None:
        self.manifest, self.job = manifest, Job.from_manifest(manifest)
        if any(get_data_key(index) not in records for index in range(len(manifest.datasets))):
            raise InputError("the job's description of its data is missing; `hpcfs resume` writes it again")
        self.datasets = [self._load_dataset(index, records) for index in range(len(manifest.datasets))]
        self.methods = [method for data in self.datasets for method in data.methods]
        repeats = 1 + self.job.study.permutations
        self.planned = sum(1 + method.data.runs * repeats for method in self.methods)
        self.finished = sum((m.final is not None) + sum(map(len, [m.held_out, *m.permuted])) for m in self.methods)

    @classmethod
    def from_directory(cls, directory: OutputDirectory) -> JobResults:
        return cls(load_manifest(directory.require_manifest()), directory.load_records())

    def _load_dataset(self, index: int, records: dict[str, Record]) -> DatasetResults:
        study, run_count = self.job.study, self.manifest.datasets[index].runs
        record = migrate_dataset(records[get_data_key(index)], self.manifest)
        summary = DatasetSummary.from_record(record | {"runs": run_count}, study.positive)

        def load_runs(method: str, numbers: range, permutation: int = 0) -> dict[int, RunResult]:
            keys = {number: f"{get_split_key(index, number, permutation)}/{method}" for number in numbers}
            runs = {number: migrate_run(records[key]) for number, key in keys.items() if key in records}
            return {number: RunResult.from_record(run, summary.metrics_type.names[0]) for number, run in runs.items()}

        by_batch, uses_auc, splits = study.split == "batch", study.sensitivity is not None, range(1, run_count + 1)
        methods = []
        for name, entry in self.job.methods.items():
            final, held_out = load_runs(name, range(1)).get(0), load_runs(name, splits)
            permuted = [load_runs(name, splits, permutation) for permutation in range(1, study.permutations + 1)]
            methods.append(MethodResults(entry, index, summary, by_batch, uses_auc, final, held_out, permuted))
        return DatasetResults(index, summary, methods)
