"""Files through which the worker groups of a running job claim tasks and request a stop, with no server rank."""

from contextlib import suppress
from pathlib import Path


class TaskQueue:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        """Create an empty queue. Raise FileExistsError if there is one."""
        (self.path / "claims").mkdir(parents=True)
        (self.path / "stop").touch()

    def claim(self, task: int) -> bool:
        """Return True if this call is the first to claim `task`. Creating a file is atomic."""
        try:
            (self.path / "claims" / str(task)).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def claim_next(self, tasks: range) -> int | None:
        """Claim and return the next of `tasks`, or None. The counter is a file size, which on NFS is not atomic."""
        while (ticket := self._append_bytes("tickets", 1) - 1) < len(tasks):
            if self.claim(tasks[ticket]):
                return tasks[ticket]
        return None

    def count_finished_runs(self, add: int = 0) -> int:
        """Return the number of runs that this launch has finished, after adding `add` to it."""
        return self._append_bytes("finished", add)

    def _append_bytes(self, name: str, count: int) -> int:
        with open(self.path / name, "ab", buffering=0) as file:
            file.write(b"." * count)
            return file.tell()

    def request_stop(self) -> None:
        with suppress(OSError), open(self.path / "stop", "r+b") as file:
            file.write(b".")

    def is_stop_requested(self) -> bool:
        with suppress(OSError):  # NFS caches attributes and failed lookups, but revalidates content on each open
            return bool((self.path / "stop").read_bytes())
        return False
