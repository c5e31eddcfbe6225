"""Lets `hpcfs resume` follow files that have moved. Their fingerprints are checked later, as on any resume."""

import shlex
from pathlib import Path

from hpcfs.errors import InputError
from hpcfs.options import OptionValues
from hpcfs.workflow.job import Job
from hpcfs.workflow.paths import DATA_PATHS, PATHS, is_local, resolve_path

_INPUT_OPTIONS = [name for name in (*DATA_PATHS, *PATHS) if name not in ("data_dir", "out")]


def _find_file(directory: Path, stored: str) -> str:
    """Return `directory` joined with the longest suffix of `stored` that exists there, or else `stored`."""
    parts = Path(stored).relative_to(Path(stored).anchor).parts
    candidates = (directory.joinpath(*parts[start:]) for start in range(len(parts)))
    return next((str(path) for path in candidates if path.exists()), stored)


def _relocate_paths(values: OptionValues, directory: Path, missing_only: bool = False) -> OptionValues:
    paths = {name: values[name] for name in _INPUT_OPTIONS if is_local(values.get(name))}
    moved = [name for name, path in paths.items() if not (missing_only and Path(path).exists())]
    return values | {name: _find_file(directory, paths[name]) for name in moved}


def relocate_inputs(stored: OptionValues, data: list[str], data_dir: str | None) -> OptionValues:
    """Return the `stored` settings with their data files replaced by `data`, or looked up in `data_dir`."""
    entries = [entry if isinstance(entry, dict) else {"path": entry} for entry in stored["data"]]
    directory = Path(data_dir or ".").expanduser().absolute()
    if data_dir:
        stored, *entries = (_relocate_paths(values, directory) for values in (stored, *entries))
    if data and len(data) != len(entries):
        raise InputError(f"give one file for each of the job's data sets, in order: {len(entries)}, not {len(data)}")
    for index, path in enumerate(resolve_path(name, directory) for name in data):
        # Sample sheets and test sets usually move with their data.
        entries[index] = _relocate_paths(entries[index], Path(path).parent, missing_only=True) | {"path": path}
        if index == 0:
            stored = _relocate_paths(stored, Path(path).parent, missing_only=True)
    return stored | {"data": [entry if len(entry) > 1 else entry["path"] for entry in entries]}


def check_inputs_exist(job: Job, directory: str) -> None:
    resume = f"hpcfs resume {shlex.quote(directory)}"
    for source in job.get_sources():
        for name in _INPUT_OPTIONS:
            path = getattr(source, name, None) or getattr(source.reading, name, None)
            if is_local(path) and not Path(str(path)).exists():
                argument = "DATA..." if name == "path" else f"--{name.replace('_', '-')} FILE"
                hint = f"if it has moved, run `{resume} --data-dir DIR` or `{resume} {argument}`"
                raise InputError(f"{path}: No such file; {hint}")
