"""`hpcfs.run`: a complete job from Python."""

import inspect
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from hpcfs.data.dataset import Dataset
from hpcfs.errors import InputError, JobFailedError, JobStoppedError
from hpcfs.options import OptionValues
from hpcfs.parallel.joining import connect_world
from hpcfs.readers.in_memory import select_test_options, to_dataset
from hpcfs.readers.options import ReadOptions
from hpcfs.report.outputs import run_and_report
from hpcfs.report.summary import build_summary
from hpcfs.report.tables import build_tables
from hpcfs.selection.plugins import register_search_class
from hpcfs.workflow.aggregation.job_results import JobResults
from hpcfs.workflow.assembly import create_job
from hpcfs.workflow.execution.launch import Launch
from hpcfs.workflow.execution.stopping import StopController
from hpcfs.workflow.paths import MEMORY_PREFIX
from hpcfs.workflow.settings import parse_duration


@dataclass(frozen=True)
class Outputs:
    """The results of a finished job.

    Attributes
    ----------
    folder, summary
        The output directory, and the content of its summary.json.
    selected, runs, predictions, front, discoveries, comparison : DataFrame
        The CSV files of the same names. `comparison` is empty if the job has one method and one data set.
    """

    folder: Path
    summary: dict[str, Any]
    selected: pd.DataFrame
    runs: pd.DataFrame
    predictions: pd.DataFrame
    front: pd.DataFrame
    discoveries: pd.DataFrame
    comparison: pd.DataFrame

    @classmethod
    def from_results(cls, directory: Path, results: JobResults) -> Outputs:
        frames = {name: pd.DataFrame(table.rows, columns=table.header) for name, table in build_tables(results).items()}
        names = "selected", "runs", "predictions", "front", "discoveries", "comparison"
        return cls(directory, build_summary(results), *(frames.get(name, pd.DataFrame()) for name in names))


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _normalize_settings(settings: OptionValues) -> OptionValues:
    """Return `settings` with paths as strings, and with `Search` subclasses replaced by their registered names."""
    values = {name: os.fspath(value) if _is_path(value) else value for name, value in settings.items()}
    if "method" in values:
        methods = values["method"] if isinstance(values["method"], list | tuple) else [values["method"]]
        values["method"] = [register_search_class(method) if inspect.isclass(method) else method for method in methods]
    return values


def _resolve_inputs(data: Any, y: Any, settings: OptionValues) -> tuple[list[str], dict[str, Dataset]]:
    """Return the job's source names and its in-memory data sets, whose read options are removed from `settings`."""
    paths, in_memory = data if isinstance(data, list) else [data], {}
    in_files = bool(paths) and all(map(_is_path, paths))
    if in_files and y is not None:
        raise InputError("y is for arrays; for a file, name its column with label")
    options = {name: value for name, value in settings.items() if name in ReadOptions.__struct_fields__}
    if not in_files:
        for name in options:
            del settings[name]
        dataset = to_dataset(data if y is None else (data, y), options)
        paths = [MEMORY_PREFIX + dataset.name]
        in_memory[paths[0]] = dataset
    if settings.get("test") is not None and not _is_path(settings["test"]):
        test_options = select_test_options(options, settings["test"])
        in_memory[f"{MEMORY_PREFIX}test set"] = to_dataset(settings["test"], test_options, is_training=False)
        settings["test"] = f"{MEMORY_PREFIX}test set"
    return list(map(os.fspath, paths)), in_memory


def run(data: Any, y: Any = None, **settings: Any) -> Outputs:
    """Run a job as `hpcfs run` does, with its flags as keywords. Repeating the call resumes it.

    Parameters
    ----------
    data, y
        A path or a list of paths; a `Dataset`; a matrix or DataFrame, with `y` or as a pair (X, y); or a DataFrame
        with the column that `label` names.
    **settings
        See docs/settings.md. `test` takes the same forms as `data`, and `method` also takes subclasses of `Search`.

    Returns
    -------
    Outputs
        Under mpirun every rank must make this call, and gets the same tables.
    """
    world, stop, options = connect_world(), StopController(), _normalize_settings(settings)
    workers = world.workers
    with workers.propagate_errors():
        inputs, in_memory = _resolve_inputs(data, y, options) if workers.is_root else ([], {})
        job = workers.run_on_root(lambda: create_job(inputs, options))
    stop.deadline = stop.started + parse_duration(job.study.wall_time)
    world.set_thread_count(job.study.threads)
    launch = Launch(world, job, stop, in_memory)
    with stop.handle_signals(), threadpool_limits(1):  # sums must not depend on the thread count
        results, failures = run_and_report(launch)
    if stop.interrupted:
        raise KeyboardInterrupt
    if not launch.finished:
        raise JobStoppedError(f"the job is saved in {launch.directory.path}; repeat the call to go on")
    if failures:
        raise JobFailedError(f"{len(failures)} of the runs failed: {next(iter(failures.values()))}")
    return workers.run_on_root(lambda: Outputs.from_results(launch.directory.path, results))  # type: ignore[arg-type]
