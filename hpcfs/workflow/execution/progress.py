"""Reports progress and remaining time: as a terminal bar, as log lines, and in the `hpcfs status` heartbeat."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hpcfs.errors import format_duration
from hpcfs.stage import COMPILE_TIMER
from hpcfs.storage.output_directory import OutputDirectory

log = logging.getLogger("hpcfs")
MAX_CACHE_LOAD_SECONDS = 0.3
"""The maximum time to load a cached kernel. A longer load indicates compilation."""


class Progress:
    """Counts finished runs through the task queue. The active runs of this process represent those of all ranks."""

    def __init__(self, directory: OutputDirectory, total_count: int, pending_count: int) -> None:
        self.directory, self.total_count, self.pending_count = directory, total_count, pending_count
        self.group_count = 1
        self.shared_weight = self.shared_fraction = 0.0
        """The fraction of the launch that is the passes that all splits share, and the completed fraction of those."""
        self.active_runs: dict[int, tuple[float, str]] = {}
        """For each worker group of this process: the completed fraction of its run, and its current activity."""

    def _read_progress(self) -> tuple[int, float, str]:
        """Return the number of finished runs, the completed fraction of this launch, and one current activity."""
        finished, active = self.directory.queue.count_finished_runs(), list(self.active_runs.values())
        mean_fraction = sum(fraction for fraction, _ in active) / max(1, len(active))
        completed = finished + mean_fraction * min(self.group_count, self.pending_count - finished)
        activity = active[0][1] if active else "passes for all splits" if 0 < self.shared_fraction < 1 else ""
        fraction = self.shared_weight * self.shared_fraction + (1 - self.shared_weight) * completed / self.pending_count
        return self.total_count - self.pending_count + finished, fraction, activity

    def _report_until_stopped(self, stop_event: threading.Event, bar: Any) -> None:
        start, next_log_time = time.monotonic(), 2.0
        max_fraction = base_fraction = base_time = 0.0
        while not stop_event.wait(0.25):
            with suppress(OSError):
                finished, fraction, activity = self._read_progress()
                max_fraction, now = max(max_fraction, fraction), COMPILE_TIMER.get_active_time()
                if not base_fraction:  # the time before the first progress is startup
                    base_fraction, base_time = max_fraction, now
                gained = max_fraction - base_fraction
                seconds = (now - base_time) * (1 - max_fraction) / gained if gained else None
                status = "time left not known yet" if seconds is None else f"about {format_duration(seconds)} left"
                if COMPILE_TIMER.seconds_paused > MAX_CACHE_LOAD_SECONDS:
                    status = "compiling for this CPU"
                line = f"{finished} of {self.total_count} runs done, {status}" + (f" ({activity})" if activity else "")
                if bar is not None:
                    bar.n = 100 * max_fraction
                    bar.set_description_str(line)
                elif (elapsed := time.monotonic() - start) >= next_log_time:
                    log.info("%3.0f%%  %s", 100 * max_fraction, line)
                    next_log_time += min(60, max(5, elapsed / 4))
                self.directory.heartbeat.progress = {"seconds_left": seconds, "doing": activity}

    @contextmanager
    def report_in_background(self) -> Iterator[None]:
        bar = None
        if sys.stderr.isatty():
            from tqdm import tqdm

            bar = tqdm(total=100, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", leave=False)
        stop_event = threading.Event()
        thread = threading.Thread(target=self._report_until_stopped, args=(stop_event, bar), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
            if bar is not None:
                bar.close()
