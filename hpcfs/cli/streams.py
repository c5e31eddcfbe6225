"""Prevents a closed or broken stdout or stderr from terminating a job."""

import io
import os
import sys
from typing import Any


class _LogFile(io.FileIO):
    """A file that ignores write errors, so that a failing log does not abort the job."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def _open_text_stream(descriptor: int, is_log: bool, encoding: str | None) -> io.TextIOWrapper:
    raw = (_LogFile if is_log else io.FileIO)(descriptor, "w", closefd=False)
    return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors="replace", line_buffering=is_log or raw.isatty())


def open_standard_streams(is_stdout_log: bool) -> None:
    """Reopen stdout and stderr. Call this first, or another file could get the descriptor of a closed stream."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = _open_text_stream(1, is_stdout_log, getattr(sys.stdout, "encoding", None))
    sys.stderr = _open_text_stream(2, True, getattr(sys.stderr, "encoding", None))


def discard_unwritten_output() -> None:
    """Redirect stdout to the null device if it cannot be flushed, so that the flush at exit raises no error."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
