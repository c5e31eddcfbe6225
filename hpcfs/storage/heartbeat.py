"""A running job's heartbeat file, for nodes that cannot see its lock (Lustre's localflock, NFS's nolock)."""

import json
import logging
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from hpcfs.stage import Record

log = logging.getLogger("hpcfs")
BEAT_SECONDS = 1.0
"""The heartbeat interval, short enough to keep `hpcfs status` current."""
DEAD_SECONDS = 30.0
"""The heartbeat timeout. It exceeds the delays caused by a busy node or a slow file server."""
MIN_POLL_SECONDS = 3 * BEAT_SECONDS
"""The minimum polling time, even for a stale heartbeat, since the writing node's clock may be behind."""


class Heartbeat:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.progress: Record = {}
        """The progress that each heartbeat reports to `hpcfs status`."""

    def start(self) -> None:
        self._stop_event = threading.Event()
        self._write_heartbeat()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop_event.set()
        self._thread.join()

    def _run_loop(self) -> None:
        while not self._stop_event.wait(BEAT_SECONDS):
            self._write_heartbeat()

    def _write_heartbeat(self) -> None:
        beat = self.progress | {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        with suppress(OSError):
            self.path.with_name("next").write_text(json.dumps(beat))
            os.replace(self.path.with_name("next"), self.path)

    def read(self) -> Record:
        with suppress(OSError, ValueError):
            return json.loads(self.path.read_text())
        return {}

    def is_fresh(self, lock_is_free: bool) -> bool:
        """Return True if the last heartbeat is recent and its job may be running. This does not block."""
        beat = self.read()
        return not _is_known_dead(beat, lock_is_free) and time.time() - beat["time"] < DEAD_SECONDS

    def wait_for_heartbeat(self, lock_is_free: bool) -> bool:
        """Poll until the last heartbeat expires, and return True if a new one arrives."""
        if _is_known_dead(last := self.read(), lock_is_free):
            return False
        timeout = min(DEAD_SECONDS, max(MIN_POLL_SECONDS, last["time"] + DEAD_SECONDS - time.time()))
        log.info("Waiting up to %.0f s to see whether the job on %s is alive.", timeout, last.get("host", "some node"))
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            if self.read() not in (last, {}):
                return True
        return False


def _is_known_dead(beat: Record, lock_is_free: bool) -> bool:
    """Return True if `beat` is from a job known to have ended. A lock or a PID is evidence only on the same node."""
    if "host" not in beat:
        return lock_is_free or not beat
    return beat["host"] == socket.gethostname() and (lock_is_free or not _is_process_alive(beat["pid"]))


def _is_process_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
