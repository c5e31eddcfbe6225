"""The `hpcfs status` command. It is read-only and has few imports, so it is fast and safe during a job."""

from collections.abc import Iterator

from hpcfs.data.targets.kinds import deserialize_target
from hpcfs.errors import format_duration
from hpcfs.evaluation.metrics import compute_pooled_metrics, get_metrics_type
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.options import OptionValues
from hpcfs.stage import Record
from hpcfs.storage.checkpoint_store import get_data_key, get_split_key
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.workflow.manifest import Manifest
from hpcfs.workflow.migrations import load_manifest, migrate_dataset


def _iter_planned_keys(manifest: Manifest) -> Iterator[str]:
    for index, data in enumerate(manifest.datasets):
        for permutation in range(manifest.settings["permutations"] + 1):
            for run in range(permutation > 0, data.runs + 1):
                yield from (f"{get_split_key(index, run, permutation)}/{method.name}" for method in manifest.methods)


def _print_scores(manifest: Manifest, index: int, records: dict[str, Record]) -> None:
    data = manifest.datasets[index]
    target = deserialize_target(migrate_dataset(records[get_data_key(index)], manifest), None)
    metrics_type, scored_lines = get_metrics_type(target), []
    for method in manifest.methods:
        keys = (f"{get_split_key(index, run + 1)}/{method.name}" for run in range(data.runs))
        runs = [ValidationResult.from_record(records[key]) for key in keys if key in records]
        if not runs or (score := compute_pooled_metrics(target, runs).score) is None:
            continue
        line = f"  {data.name}, {method.name}: {metrics_type.format_score(score)} over {len(runs)} runs"
        if all(run.baseline_predictions for run in runs):
            baseline = compute_pooled_metrics(target, [run.to_baseline() for run in runs]).score
            line += f", of which the panel adds {100 * (score - (baseline or 0.0)):+z.1f} points to the covariates"
        scored_lines.append((score, line))
    if scored_lines:
        print(f"Held-out {metrics_type.score_title} so far, the best method first:")
        print(*(line for _, line in sorted(scored_lines, key=lambda entry: -entry[0])), sep="\n")


def print_status(options: OptionValues) -> None:
    directory = OutputDirectory(options["directory"])
    manifest, records = load_manifest(directory.require_manifest()), directory.load_records()
    is_running, done = directory.is_running(), [key in records for key in _iter_planned_keys(manifest)]
    remaining = done.count(False)
    idle_state = "stopped" if remaining else "finished"
    state = "running" if is_running else "damaged" if directory.results.is_damaged() else idle_state
    print(f"{directory.path}: {state}; {sum(done):,} runs done, {remaining:,} left")
    heartbeat = directory.heartbeat.read()
    if is_running and remaining:
        seconds = heartbeat.get("seconds_left")
        print("Time left: " + ("not known yet" if seconds is None else f"about {format_duration(seconds)}"))
        if heartbeat.get("doing"):
            print(f"Now: {heartbeat['doing']}")
    elif remaining or state == "damaged":
        print(f"To go on: hpcfs resume {directory.path}")
    for index in range(len(manifest.datasets)):
        if get_data_key(index) in records:
            _print_scores(manifest, index, records)
