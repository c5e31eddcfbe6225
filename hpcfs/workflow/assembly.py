"""Builds a job from a user's options, a job file, or an output directory."""

import tomllib
from pathlib import Path

from hpcfs.errors import InputError
from hpcfs.options import OptionValues
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.workflow.job import Job
from hpcfs.workflow.migrations import load_manifest
from hpcfs.workflow.paths import MEMORY_PREFIX, resolve_option_paths
from hpcfs.workflow.relocation import check_inputs_exist, relocate_inputs


def read_job_file(path: Path) -> OptionValues:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not a TOML job file: {error}") from None
    return {name.replace("-", "_"): value for name, value in values.items()}


def create_job(inputs: list[str], options: OptionValues) -> Job:
    """Return a new job. `inputs` are data files and at most one job file, whose settings `options` override."""
    job_files = [Path(name) for name in inputs if name.lower().endswith(".toml")]
    data = [name for name in inputs if not name.lower().endswith(".toml")]
    if len(job_files) > 1:
        raise InputError("only one job file can be run at a time")
    base = job_files[0].absolute().parent if job_files else Path.cwd()
    name = Path((job_files or data)[0]).name.removeprefix(MEMORY_PREFIX).split(".")[0].replace(":", "-")
    defaults = {"out": str(Path.cwd() / "results" / name)} | (read_job_file(job_files[0]) if job_files else {})
    options = options | ({"data": data} if data else {})
    has_data_dir = bool(options.get("data_dir") or defaults.get("data_dir"))
    defaults = resolve_option_paths(defaults, base, has_data_dir)
    return Job.from_options(defaults | resolve_option_paths(options, Path.cwd(), has_data_dir))


def load_job(directory: str, moved_data: list[str], options: OptionValues) -> Job:
    """Return the job stored in `directory`, with the data files `moved_data`, if any, and overridden by `options`."""
    manifest = load_manifest(OutputDirectory(directory).require_manifest())
    stored = relocate_inputs(manifest.settings, moved_data, options.get("data_dir"))
    moved = {name: value for name, value in stored.items() if value != manifest.settings[name]}
    has_data_dir = bool(options.get("data_dir") or stored.get("data_dir"))
    options = resolve_option_paths(options | {"out": directory}, Path.cwd(), has_data_dir)
    job = Job.from_options(moved | {"wall_time": None, "threads": None} | options, manifest)  # both are per launch
    check_inputs_exist(job, directory)
    return job
