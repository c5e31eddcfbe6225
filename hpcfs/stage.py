"""Resumable computations, which advance in short steps and can be checkpointed between any two."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

Record = dict[str, Any]
"""Arrays and JSON values by name: the content of a checkpoint."""


class Stage[Result](ABC):
    """A resumable computation. Every rank of a worker group holds an instance, and all call it in lockstep."""

    state_attributes: ClassVar[tuple[str, ...]] = ()

    @property
    @abstractmethod
    def progress(self) -> float:
        """The completed fraction, from 0 to 1; exactly 1 once finished."""

    @abstractmethod
    def step(self) -> None:
        """Advance the computation by at most about one second of work."""

    @abstractmethod
    def get_result(self) -> Result:
        """Return the result of the finished stage."""

    def get_placeholder_result(self) -> Result:
        """Return a placeholder for the unfinished result, so that a dry run can time the later stages."""
        return self.get_result()

    def get_state(self) -> Record:
        return {name: getattr(self, name) for name in self.state_attributes}

    def set_state(self, state: Record) -> None:
        for name in self.state_attributes:
            setattr(self, name, state[name])

    def run_to_completion(self) -> Result:
        while self.progress < 1:
            self.step()
        return self.get_result()


class PauseTimer:
    """Accumulates paused time, such as compilation, so that runtime estimates can exclude it."""

    def __init__(self) -> None:
        self._total_paused = 0.0
        self._pause_start: float | None = None

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Count the time in the `with` block as paused. Pauses may nest, but must not otherwise overlap."""
        if self._pause_start is not None:
            yield
            return
        start = self._pause_start = time.monotonic()
        try:
            yield
        finally:
            self._total_paused, self._pause_start = self._total_paused + time.monotonic() - start, None

    @property
    def seconds_paused(self) -> float:
        """The duration of the current pause, or 0 outside a pause."""
        start = self._pause_start
        return 0.0 if start is None else time.monotonic() - start

    def get_active_time(self) -> float:
        """Return the monotonic clock minus all paused time."""
        return (self._pause_start or time.monotonic()) - self._total_paused


COMPILE_TIMER = PauseTimer()
