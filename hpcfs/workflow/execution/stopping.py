"""Handles requests to checkpoint and stop. It has no slow imports, so its signal handlers are installed early."""

import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcfs.errors import EXIT_STOPPED

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
GRACE_SECONDS = 4.0
"""The timeout for reaching a checkpoint. The manual promises an exit within five seconds."""
POLL_SECONDS = 0.25
"""The poll interval for other ranks' stop requests: well below the timeout, yet cheap on a shared file system."""


class StopController:
    def __init__(self) -> None:
        self.started, self.deadline = time.monotonic(), float("inf")
        self.requested = threading.Event()
        self.interrupted = False
        self.force_exit: Callable[[], None] | None = lambda: os._exit(EXIT_STOPPED)
        """Called if the program is still running GRACE_SECONDS after a request."""
        self.broadcast_request: Callable[[], None] = lambda: None
        self.poll_request: Callable[[], bool] = lambda: False

    def install_handlers(self) -> None:
        """Install the signal handlers. A thread receives the signals even while the main thread runs a kernel."""
        read_fd, write_fd = os.pipe()
        os.set_blocking(write_fd, False)
        signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        threading.Thread(target=self._watch_for_stop, args=(read_fd,), daemon=True).start()

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Handle the signals inside the `with` block, then restore the caller's handlers. Never force an exit."""
        self.force_exit = None
        in_main_thread = threading.current_thread() is threading.main_thread()
        old_handlers = {number: signal.signal(number, self._handle_signal) for number in SIGNALS if in_main_thread}
        try:
            yield
        finally:
            for number, handler in old_handlers.items():
                signal.signal(number, handler)

    def _handle_signal(self, number: int, _: object) -> None:
        self.interrupted = number == signal.SIGINT
        self.requested.set()

    def should_stop(self) -> bool:
        return self.requested.is_set() or time.monotonic() >= self.deadline

    def ignore_signals(self) -> None:
        """Ignore further signals, which could change the exit code while Python shuts down."""
        self.force_exit = None
        for number in SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    def _watch_for_stop(self, read_fd: int) -> None:
        if self._wait_for_request(read_fd):
            _write_stop_file()
        self.requested.set()
        end = time.monotonic() + GRACE_SECONDS
        while (remaining := end - time.monotonic()) > 0:
            self.broadcast_request()  # repeated, since the output directory may not be open yet
            time.sleep(min(remaining, POLL_SECONDS))
        if force_exit := self.force_exit:
            force_exit()

    def _wait_for_request(self, read_fd: int) -> bool:
        """Wait for a stop; return True if the time limit caused it. SIGTERM gives False: it may follow a crash."""
        while time.monotonic() < self.deadline:
            if select.select([read_fd], [], [], POLL_SECONDS)[0] and (number := os.read(read_fd, 1)[0]) in SIGNALS:
                return number == signal.SIGUSR1
            if self.requested.is_set() or self.poll_request():
                return False
        return True


def _write_stop_file() -> None:
    """Create the file that signals the stop to a batch script, since srun's exit code may only report a kill."""
    if path := os.environ.get("HPCFS_STOP_NOTE"):
        with suppress(OSError):
            Path(path).touch()
