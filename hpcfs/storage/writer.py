"""Writes checkpoints in order on a background thread."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from hpcfs.stage import Record
from hpcfs.storage import files


class Writer:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._pending: list[Future[None]] = []

    def save(self, path: Path, record: Record, replaces: Sequence[Path] = ()) -> None:
        """Serialize `record` now and queue its write to `path`. The files in `replaces` are deleted after the write."""
        self.wait_for_writes(max_pending=2)
        self._pending.append(self._executor.submit(self._write_file, path, files.encode_file(record), replaces))

    def _write_file(self, path: Path, content: memoryview, replaces: Sequence[Path]) -> None:
        files.write_atomically(path, content, keep_backup=True)
        for old in replaces:
            files.get_backup_path(old).unlink(missing_ok=True)
            old.unlink(missing_ok=True)

    def wait_for_writes(self, max_pending: int = 0) -> None:
        """Wait until at most `max_pending` writes are queued, and raise the error of any failed write."""
        while len(self._pending) > max_pending or (self._pending and self._pending[0].done()):
            self._pending.pop(0).result()
