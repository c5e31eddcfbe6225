"""Runs a split's stages with checkpoints, and stops them on request."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hpcfs.errors import JobStoppedError
from hpcfs.parallel.groups import WorkerGroup
from hpcfs.selection.method import Method
from hpcfs.selection.task import StageRunner
from hpcfs.stage import Record, Stage
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.storage.writer import Writer
from hpcfs.workflow.execution.stopping import POLL_SECONDS, StopController
from hpcfs.workflow.migrations import migrate_stage_state

_SAVE, _STOP = 1, 2
QUICK_FILTER_SECONDS = 0.25
"""The runtime below which a filter's result is saved only at the next checkpoint, so short runs skip the write."""
FILTER_FRACTION = 0.2
"""The assumed fraction of a run's remaining work that one filter takes. Used only for progress reporting."""


class Checkpointer:
    """Decides for one worker group when to save and when to stop."""

    def __init__(self, workers: WorkerGroup, directory: OutputDirectory, stop: StopController, interval: float) -> None:
        self.workers, self.directory, self.stop, self.interval = workers, directory, stop, interval
        self.writer = Writer()
        self._last_save = self._last_poll = time.monotonic()

    def poll_flags(self) -> int:
        """Return the `_SAVE` and `_STOP` flags of all ranks, and propagate a stop to other groups through the queue."""
        now, is_root, queue = time.monotonic(), self.workers.is_root, self.directory.queue
        if is_root and now > self._last_poll + POLL_SECONDS:
            self._last_poll = now
            if queue.is_stop_requested():
                self.stop.requested.set()
        save_flag = _SAVE if is_root and now >= self._last_save + self.interval else 0
        flags = self.workers.reduce_flags(save_flag | (_STOP if self.stop.should_stop() else 0))
        if flags & _STOP and is_root:
            queue.request_stop()
        return flags

    def check_stop(self) -> None:
        if self.poll_flags() & _STOP:
            raise JobStoppedError

    def load_record(self, path: Path) -> Record | None:
        return self.workers.run_on_root(partial(self.directory.checkpoints.load, path))

    def save_record(self, path: Path, record: Record, *obsolete: Path) -> None:
        if self.workers.is_root:
            self.writer.save(path, record, obsolete)
            self._last_save = time.monotonic()


class CheckpointedRunner(StageRunner):
    """A stage runner that checkpoints filter results per split, and search states per method."""

    def __init__(self, checkpointer: Checkpointer, key: str, report_progress: Callable[[float, str], None]) -> None:
        self.checkpointer, self.key, self.report_progress = checkpointer, key, report_progress
        self._unsaved_filters: list[tuple[Path, Record, Path]] = []
        self._reset_timer()

    def begin_method(self, method: Method) -> None:
        self.method = method
        self._reset_timer()

    def _reset_timer(self) -> None:
        self._start = time.monotonic()
        self._search_paths: list[Path] = []
        self._finished_searches: list[tuple[Path, Record]] = []
        """Finished search states, saved with the next checkpoint if the method has more selections to run."""
        self.begin_selection(0, 1)

    def begin_selection(self, index: int, count: int) -> None:
        self._selection_index, self._selection_count, self._fraction_done = index, count, 0.0

    @property
    def seconds(self) -> float:
        """The time that the current method has taken, over all launches."""
        return time.monotonic() - self._start

    def _get_path(self, name: str) -> Path:
        suffix = f".inner-{self._selection_index}" if self._selection_index else ""
        return self.checkpointer.directory.checkpoints.get_path(f"{self.key}/{name}{suffix}")

    def _save_filters(self) -> None:
        while self._unsaved_filters:
            self.checkpointer.save_record(*self._unsaved_filters.pop(0))

    def save_run(self, record: Record, is_last: bool) -> None:
        """Save the run's `record`, and unless `is_last`, the filter results that the split's later methods may need."""
        if not is_last:
            self._save_filters()
        self.checkpointer.save_record(self._get_path(self.method.name), record, *self._search_paths)

    def run_filter[R](self, name: str, create_stage: Callable[[], Stage[R]], result_type: Callable[..., R]) -> R:
        result_path, state_path = self._get_path(f"filter.{name}"), self._get_path(f"state.{name}")
        fraction, start = (1 - self._fraction_done) * FILTER_FRACTION, self.seconds
        if record := self.checkpointer.load_record(result_path):
            self._fraction_done += fraction
            return result_type(**record)
        result = self._run_stage(create_stage, name, state_path, fraction, revision=None)
        self._unsaved_filters.append((result_path, result._asdict(), state_path))  # type: ignore[attr-defined]
        if self.seconds - start > QUICK_FILTER_SECONDS:
            self._save_filters()
        return result

    def has_filter(self, name: str) -> bool:
        return self.checkpointer.workers.run_on_root(self._get_path(f"filter.{name}").exists)

    def save_filter(self, name: str, result: Any) -> None:
        self.checkpointer.save_record(self._get_path(f"filter.{name}"), result._asdict())

    def run_shared_stage[R](self, name: str, create_stage: Callable[[], Stage[R]], fraction: float) -> R:
        """Run a stage that serves several splits, as `fraction` of the remaining work. They store its results."""
        fraction *= 1 - self._fraction_done
        return self._run_stage(create_stage, "passes", self._get_path(f"state.{name}"), fraction, revision=None)

    def run_search[R](self, create_stage: Callable[[], Stage[R]]) -> R:
        self._search_paths.append(path := self._get_path(f"state.{self.method.name}"))
        return self._run_stage(create_stage, "search", path, 1 - self._fraction_done, self.method.revision)

    def _run_stage[R](
        self, create_stage: Callable[[], Stage[R]], title: str, path: Path, fraction: float, revision: str | None
    ) -> R:
        """Resume from the checkpoint at `path`, unless another `revision` wrote it. A filter has no revision."""
        start, stage = self.seconds, create_stage()

        def get_state() -> Record:
            return stage.get_state() | {"seconds": self.seconds - start, "revision": revision}

        if state := self.checkpointer.load_record(path):
            state = migrate_stage_state(state, is_search=revision is not None)
        if state and state.pop("revision") == revision:
            self._start -= state.pop("seconds")
            stage.set_state(state)
        while stage.progress < 1:
            selections_done = self._selection_index + self._fraction_done + fraction * stage.progress
            self.report_progress(selections_done / self._selection_count, title)
            stage.step()
            flags = self.checkpointer.poll_flags()
            if flags and (stage.progress < 1 or revision):  # a finished filter is saved as its result
                self._save_filters()
                while self._finished_searches:
                    self.checkpointer.save_record(*self._finished_searches.pop())
                self.checkpointer.save_record(path, get_state())
                if flags & _STOP:
                    raise JobStoppedError
        if revision and self._selection_count > 1:
            self._finished_searches.append((path, get_state()))
        self._fraction_done += fraction
        return stage.get_result()
