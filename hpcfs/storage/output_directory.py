"""A job's output directory: its lock, its manifest and its results."""

import errno
import fcntl
import logging
import os
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from hpcfs.errors import InputError, format_names
from hpcfs.stage import Record
from hpcfs.storage import files
from hpcfs.storage.checkpoint_store import CheckpointStore
from hpcfs.storage.heartbeat import Heartbeat
from hpcfs.storage.results_file import ResultsFile
from hpcfs.storage.task_queue import TaskQueue

log = logging.getLogger("hpcfs")
LOCK_TIMEOUT_SECONDS = 1.5
"""The timeout for acquiring the lock, since a killed job's processes may not exit immediately."""


def _try_lock(descriptor: int, operation: int) -> bool | None:
    """Return True if the lock was acquired, False if it is held, and None if the file system has no lock support."""
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True


class OutputDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.results = ResultsFile(self.path / "results.h5")
        self.checkpoints = CheckpointStore(self.path / "checkpoints")
        self.queue = TaskQueue(self.checkpoints.path / "live")
        self.heartbeat = Heartbeat(self.queue.path / "progress.json")
        self._lock_path = self.checkpoints.path / "lock"
        self._lock: int | None = None
        self._owns_queue = False

    def load_records(self, loaded: dict[str, Record] | None = None, with_arrays: bool = True) -> dict[str, Record]:
        """Return the records of all data sets and finished runs. Those already `loaded` are not read again."""
        records = self.results.read_groups(with_arrays) if loaded is None else loaded
        records = records | self.checkpoints.load_finished_records(records, with_arrays)
        if loaded is None and self.results.is_damaged():
            resume = f"`hpcfs resume {self.path}`"
            extent = f", but every run in it is intact or has a checkpoint; {resume} writes it again"
            if lost := self.find_lost_keys(records):
                intact = f"{len(records):,} other records are intact"
                extent = f" in {format_names(lost, 3)}. {intact}, and {resume} redoes the rest"
            log.warning("%s is damaged%s.", self.results.path, extent)
        return records

    def find_lost_keys(self, records: dict[str, Record]) -> list[str]:
        """Return the damaged groups of results.h5 that no checkpoint among `records` replaces."""
        return [key for key in self.results.list_damaged_groups() if key not in records]

    def replace_damaged_results(self, manifest: Record, records: dict[str, Record]) -> None:
        """Copy a damaged results.h5 to another name, and only then overwrite it with the intact `records`."""
        if self.results.is_damaged():
            names = (self.path / f"results.damaged-{number}.h5" for number in count(1))
            backup = next(path for path in names if not path.exists())
            files.write_atomically(backup, self.results.path.read_bytes())
            files.write_atomically(self.results.path, files.encode_file(manifest, records))
            log.info("The damaged file is kept as %s.", backup)

    def load_manifest(self) -> Record | None:
        """Return the stored settings and versions, if a job has been started here."""
        if self.checkpoints.path.exists() and (record := self.checkpoints.load(self.checkpoints.manifest_path)):
            return record
        return self.results.read_manifest()

    def require_manifest(self) -> Record:
        if (record := self.load_manifest()) is None:
            raise InputError(f"{self.path} holds no hpcfs job{self._explain_missing_job()}")
        return record

    def _explain_missing_job(self) -> str:
        reason = " (its results.h5 is damaged beyond repair, or is another program's)"
        return reason if self.results.is_damaged() else ""

    def check_usable(self) -> None:
        """Raise InputError if the directory cannot be written, or holds files that are not a job's."""
        existing = next(path for path in (self.path.absolute(), *self.path.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise InputError(f"cannot write to {self.path}: {existing} is not a writable directory")
        if self.path.is_dir() and self.load_manifest() is None:
            expected = (self.checkpoints.path, self.queue.path, self._lock_path)
            for path in (*self.path.iterdir(), *self.checkpoints.path.glob("*")):
                if path not in expected and not path.name.startswith("."):
                    cause = f"{self.path} holds {path.name} but no hpcfs job{self._explain_missing_job()}"
                    raise InputError(f"{cause}; choose another --out")

    def lock(self) -> None:
        """Make this process the directory's only running job. The system frees the lock when the process dies."""
        try:
            self.checkpoints.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
        deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
        while (is_locked := _try_lock(self._lock, fcntl.LOCK_EX)) is False:
            if time.monotonic() > deadline:
                raise self._build_busy_error()
            time.sleep(0.05)
        if self.queue.path.exists():
            if self.heartbeat.wait_for_heartbeat(lock_is_free=bool(is_locked)):
                raise self._build_busy_error()
            shutil.rmtree(self.queue.path, ignore_errors=True)
        try:
            self.queue.create()
        except FileExistsError:  # a job on another node began at the same moment
            raise self._build_busy_error() from None
        self._owns_queue = True
        self.heartbeat.start()

    def _build_busy_error(self) -> InputError:
        location = f" on {host}" if (host := self.heartbeat.read().get("host")) else ""
        return InputError(f"another hpcfs job is running in {self.path}{location}; see `hpcfs status {self.path}`")

    def is_running(self) -> bool:
        with suppress(FileNotFoundError), open(self._lock_path, "rb") as file:
            is_locked = _try_lock(file.fileno(), fcntl.LOCK_SH)
            return is_locked is False or self.heartbeat.is_fresh(lock_is_free=bool(is_locked))
        return False

    def remove_partial_files(self) -> None:
        """Remove the partially written files of killed jobs."""
        pattern = f".*{files.PARTIAL_SUFFIX}"
        for path in (*self.path.glob(pattern), *self.checkpoints.path.rglob(pattern)):
            path.unlink()

    def unlock(self) -> None:
        """Release the resources that `lock` acquired, even if it failed partway."""
        if self._owns_queue:
            self.heartbeat.stop()
            shutil.rmtree(self.queue.path, ignore_errors=True)
        if self._lock is not None:
            os.close(self._lock)
        self._lock, self._owns_queue = None, False
