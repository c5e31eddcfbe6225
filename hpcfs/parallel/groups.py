"""Worker groups, which split the work of one training split. Results never depend on the group size."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import numpy as np

MIN_DISPATCH_RANKS = 16
"""The minimum group size for a dedicated dispatcher rank, where load balancing outweighs the lost worker."""


def count_local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_partition(count: int, rank: int, size: int) -> tuple[int, int]:
    """Return the (start, stop) of the items that `rank` gets when `size` workers split `count` items."""
    return -(-count * rank // size), -(-count * (rank + 1) // size)


def assign_ranks(count: int, size: int) -> list[int]:
    """Return the rank for each of `count` items in serpentine order, which balances a list sorted by cost."""
    return [min(index % (2 * size), 2 * size - 1 - index % (2 * size)) for index in range(count)]


def plan_blocks(is_done: np.ndarray, size: int, count: int) -> list[np.ndarray]:
    """Return the next `count` unfinished blocks of each of `size` workers. Each owns one contiguous range of blocks.

    `WorkerGroup.map` gives item i of such a list to rank i, so a rank reads the same part of a file in every pass.
    """
    ranges = (get_partition(len(is_done), rank, size) for rank in range(size))
    return [start + np.flatnonzero(~is_done[start:stop])[:count] for start, stop in ranges]


class WorkerGroup:
    """The base class of worker groups, which runs serially on one worker."""

    size = 1
    is_root = True
    """True if this process is the group's first rank, which does all file I/O."""

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply `function` to each of `items` on some worker, and return all results in order."""
        return [function(item) for item in items]

    def fill(self, out: np.ndarray, compute: Callable[[int, int], None]) -> None:
        """Call `compute(start, stop)` on each worker to write `out[start:stop]`, and give all workers all of `out`.

        For a given `len(out)`, a worker always gets the same range, so it may keep state for that range.
        """
        if len(out):
            compute(0, len(out))

    def gather(self, array: np.ndarray) -> np.ndarray:
        """Return on the root the full `array`, of which each worker holds the range that `fill` assigns to it."""
        return array

    def run_on_root[R](self, function: Callable[[], R]) -> R:
        """Call `function` on the root only, and return its result on all ranks."""
        return function()

    def all_gather[T](self, value: T) -> list[T]:
        """Return the `value` of every process, in rank order."""
        return [value]

    def reduce_flags(self, flags: int) -> int:
        """Return the bitwise OR of the 8-bit `flags` of all processes."""
        return flags

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise on all ranks an exception that any rank raises in the `with` block."""
        yield

    def close(self) -> None:
        """Release the group's threads or communicator."""


class ThreadGroup(WorkerGroup):
    """A worker group of threads in one process. Kernels release the GIL, so they run in parallel."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._pool = ThreadPoolExecutor(size)

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results: list[Any] = [None] * len(items)
        queue = iter(range(len(items)))

        def drain_queue(_: int) -> None:
            for index in queue:
                results[index] = function(items[index])

        self._run_on_threads(drain_queue, min(self.size, len(items)))
        return results

    def fill(self, out: np.ndarray, compute: Callable[[int, int], None]) -> None:
        count = min(self.size, len(out))
        self._run_on_threads(lambda rank: compute(*get_partition(len(out), rank, count)), count)

    def _run_on_threads(self, compute: Callable[[int], None], thread_count: int) -> None:
        futures = [self._pool.submit(compute, rank) for rank in range(1, thread_count)]
        try:
            if thread_count:
                compute(0)
        except BaseException:
            wait(futures)
            raise
        for future in futures:
            future.result()

    def close(self) -> None:
        self._pool.shutdown()


SERIAL_GROUP = WorkerGroup()


def create_local_group(size: int) -> WorkerGroup:
    return ThreadGroup(size) if size > 1 else SERIAL_GROUP
