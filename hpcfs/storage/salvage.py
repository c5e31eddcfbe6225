"""Reads the valid groups of a possibly corrupt file, in a subprocess because HDF5 can crash or hang on such a file."""

import os
import pickle
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from hpcfs.errors import JobFailedError
from hpcfs.storage import files

TIMEOUT_SECONDS = 1.0
"""The CPU time after which a small read counts as an infinite loop. A valid one takes milliseconds."""
MIN_BYTES_PER_SECOND = 20e6
"""The minimum read rate, a tenth of a slow CPU's. It extends the timeout in proportion to the file size."""
ROOT, VERSION, KEYS = "/", "format version", "keys"
"""Special keys that `salvage_records` accepts in addition to group names."""
MAX_GROUP_DEPTH = 3


def salvage_records(path: Path, keys: list[str]) -> dict[str, Any]:
    """Return the values of those `keys` that can be read from `path`."""
    values: list[Any] = []
    while len(values) < len(keys):
        values += _read_in_subprocess(path, keys[len(values) :])
    return {key: value for key, value in zip(keys, values) if value is not None}


def _read_in_subprocess(path: Path, keys: list[str]) -> list[Any]:
    """Return the values of `keys`, read in a subprocess. If it crashes, the list ends with None for that key."""
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    values = []
    # A new session keeps a signal to the job from being mistaken for corruption.
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env, start_new_session=True) as child:
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError), child.stdin:
            pickle.dump(keys, child.stdin)
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                values.append(pickle.load(child.stdout))
    if child.returncode > 0:
        raise JobFailedError(f"{path} could not be checked: `{' '.join(command)}` exited {child.returncode}")
    return [*values, None] if len(values) < len(keys) else values


def _list_keys(group: Any, depth: int = MAX_GROUP_DEPTH) -> list[str]:
    """List the record names under `group` up to `depth`, for a file whose root record is lost."""
    keys: list[str] = []
    for name in group if depth else ():
        with suppress(*files.READ_ERRORS):
            child = group[name]
            keys += [child.name.lstrip("/")] if "values" in child.attrs else _list_keys(child, depth - 1)
    return keys


def _read_value(file: Any, key: str, file_bytes: int) -> Any:
    if key == VERSION:
        return int(file.attrs["format_version"])
    if key == KEYS:
        return _list_keys(file)
    if any(getattr(item, "nbytes", 0) > file_bytes for item in file[key].values()):
        raise ValueError("an array is larger than its file")
    return files.read_record(file[key])


def _serve_requests(path: Path) -> None:
    import resource

    import h5py

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    file_bytes = path.stat().st_size
    file = None
    for key in pickle.load(sys.stdin.buffer):
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS + file_bytes / MIN_BYTES_PER_SECOND)
        try:
            file = file or h5py.File(path, "r", locking=False)
            value = _read_value(file, key, file_bytes)
        except Exception:
            value = None
        pickle.dump(value, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve_requests(Path(sys.argv[1]))
