"""All workers of a job, and their partition into worker groups."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NoReturn

import numpy as np

from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup, create_local_group, get_partition

SERIAL_FRACTION = 0.05
"""The serial fraction of a split's work, for Amdahl's law. A rough value is enough for planning."""
OUTPUT_SECONDS = 0.3
"""The delay before terminating a job, since a launcher drops the output that it has not yet forwarded."""


def flush_output() -> None:
    sys.stderr.flush()
    time.sleep(OUTPUT_SECONDS)


def _estimate_time(n_workers: int) -> float:
    """Return the time that `n_workers` workers take for a split, relative to one worker."""
    return SERIAL_FRACTION + (1 - SERIAL_FRACTION) / n_workers


def estimate_makespan(tasks: int, n_workers: int, groups: int) -> float:
    rounds, remainder = divmod(tasks, groups)
    return rounds * _estimate_time(n_workers // groups) + (_estimate_time(n_workers // remainder) if remainder else 0)


def plan_groups(tasks: int, n_workers: int) -> list[int]:
    """Return the group count of each phase. The remainder of `tasks` after full rounds runs first, on larger groups."""
    groups = min(range(1, min(tasks, n_workers) + 1), key=lambda count: estimate_makespan(tasks, n_workers, count))
    return [tasks % groups, groups] if tasks % groups else [groups]


class World:
    """All workers of a job. This base class uses the threads of one process; a subclass uses MPI ranks."""

    rank = 0
    nodes = 1
    workers: WorkerGroup = SERIAL_GROUP

    def __init__(self, size: int) -> None:
        self.size = size

    def set_thread_count(self, count: int | None) -> None:
        self.size = count or self.size

    def format_workers(self) -> str:
        return f"{self.size} local thread{'s' if self.size > 1 else ''}"

    def share_arrays(self, arrays: list[Any] | None) -> list[np.ndarray]:
        """Return rank 0's `arrays` on every process, stored once per node. They must not be modified."""
        return [np.ascontiguousarray(array) for array in arrays or []]

    def run_with_helpers(self, function: Callable[[WorkerGroup], None]) -> None:
        """Call `function` on rank 0 only, with a group whose `map` sends picklable work to all workers."""
        with closing(create_local_group(self.size)) as workers:
            function(workers)

    def run_in_groups(self, phases: Sequence[int], work: Callable[[WorkerGroup, int, int], None]) -> None:
        """For each group count in `phases`, form the groups and call `work(workers, phase, group_index)` in each."""

        def run_group(phase: int, index: int) -> None:
            start, stop = get_partition(self.size, index, phases[phase])
            with closing(create_local_group(stop - start)) as workers:
                work(workers, phase, index)

        for phase, count in enumerate(phases):
            # The main thread only waits, and so is always free to handle a signal.
            with ThreadPoolExecutor(count) as executor:
                list(executor.map(run_group, [phase] * count, range(count)))

    def barrier(self) -> None:
        """Block until all processes call this."""

    def abort(self, code: int) -> NoReturn:
        """Terminate all processes immediately with exit `code`."""
        os._exit(code)
