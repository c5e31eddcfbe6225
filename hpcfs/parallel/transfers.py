"""Bulk MPI collectives, split into chunks that fit MPI's 32-bit counts."""

import os
import time
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

PIECE_BYTES = 1 << 30
"""The maximum chunk size. Counts and offsets are signed 32-bit before MPI 4, so a collective is under 2 GiB."""
SPIN_SECONDS = 3e-4
"""The busy-wait duration. Ranks in lockstep synchronize within it, so sleeping would only add latency."""


def wait_with_backoff(request: Any) -> None:
    """Wait for `request`, spinning briefly and then sleeping with backoff. MPI's own waits spin indefinitely."""
    start = time.perf_counter()
    while not request.Test():
        waited = time.perf_counter() - start
        if waited > SPIN_SECONDS and not (request.Test() or request.Test()):
            time.sleep(min(waited / 20, 5e-3))


def _busy_wait(request: Any) -> None:
    """Complete a `request` that all ranks have posted. It progresses only inside MPI calls, so no rank may sleep."""
    while not request.Test():
        os.sched_yield()


def broadcast(comm: Any, memory: np.ndarray) -> None:
    """Copy `memory` from the root of `comm` to the other ranks."""
    for start in range(0, len(memory), PIECE_BYTES):
        _busy_wait(comm.Ibcast(memory[start : start + PIECE_BYTES]))


def gather_bytes(
    comm: Any, local: np.ndarray, lengths: list[int], to_all: bool = True, out: np.ndarray | None = None
) -> np.ndarray:
    """Return the concatenated `local` bytes of all ranks. Unless `to_all` is set, only the root receives them."""
    offsets = [0, *accumulate(lengths)]
    joined = np.empty(offsets[-1] if to_all or comm.rank == 0 else 0, np.uint8) if out is None else out
    gather = comm.Iallgatherv if to_all else comm.Igatherv
    sent = 0
    for start in range(0, offsets[-1], PIECE_BYTES):
        stop = start + PIECE_BYTES
        counts = [max(0, min(end, stop) - max(begin, start)) for begin, end in pairwise(offsets)]
        target = [joined[start:stop], counts] if len(joined) else None
        _busy_wait(gather(local[sent : sent + counts[comm.rank]], target))
        sent += counts[comm.rank]
    return joined
