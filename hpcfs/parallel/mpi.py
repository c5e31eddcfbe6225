"""Worker groups of MPI ranks.

All ranks of a group run the same code, and every communication ends in the same collective.
So a failing rank can always notify the others, whichever operation they are waiting in.
"""

import logging
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
from mpi4py import MPI

from hpcfs.errors import InputError, JobFailedError, JobStoppedError
from hpcfs.parallel.groups import MIN_DISPATCH_RANKS, SERIAL_GROUP, WorkerGroup, assign_ranks, get_partition
from hpcfs.parallel.memory import SHM_DIRECTORY, allocate_shared
from hpcfs.parallel.transfers import broadcast, gather_bytes, wait_with_backoff
from hpcfs.parallel.world import World, flush_output

log = logging.getLogger("hpcfs")
INLINE_BYTES = 120
"""The maximum payload size that is sent inline in the header, which avoids a second collective."""
COPY_CHUNK_BYTES = 1 << 23
NO_MORE = -1


class MpiGroup(WorkerGroup):
    def __init__(self, comm: Any) -> None:
        self.comm, self.size, self.rank = comm, comm.size, comm.rank
        self.is_root = comm.rank == 0
        self._header = np.zeros(8 + INLINE_BYTES, np.uint8)
        self._headers = np.tile(self._header, (self.size, 1))
        self._length, self._lengths = self._header[:8].view(np.int64), self._headers.view(np.int64)[:, 0]
        self._propagated_error: BaseException | None = None

    def _exchange_headers(self, data: np.ndarray, failure: bool = False) -> None:
        """All-gather each rank's header: the length of `data`, negated for a `failure`, and `data` if it fits."""
        self._length[0] = -len(data) if failure else len(data)
        if len(data) <= INLINE_BYTES:
            self._header[8 : 8 + len(data)] = data
        wait_with_backoff(self.comm.Iallgather(self._header, self._headers))

    def _exchange_payloads(self, payload: Any, failure: bool = False) -> tuple[np.ndarray, list[int]]:
        """Return every rank's `payload`, concatenated, and the lengths. A `failure` is raised on every rank."""
        data = np.frombuffer(payload, np.uint8)
        self._exchange_headers(data, failure)
        return self._receive_payloads(data)

    def _receive_payloads(self, data: np.ndarray) -> tuple[np.ndarray, list[int]]:
        signed = self._lengths.tolist()
        lengths = [abs(length) for length in signed]
        if max(lengths) <= INLINE_BYTES:
            joined = self._headers[:, 8:][np.arange(INLINE_BYTES) < np.abs(self._lengths)[:, None]]
        else:
            joined = gather_bytes(self.comm, data, lengths)
        if min(signed) < 0:
            first = next(rank for rank, length in enumerate(signed) if length < 0)
            self._propagated_error = error = pickle.loads(joined[sum(lengths[:first]) :].data)
            raise error
        return joined, lengths

    def all_gather[T](self, value: T) -> list[T]:
        joined, lengths = self._exchange_payloads(pickle.dumps(value, 5))
        ends = np.cumsum(lengths).tolist()
        return [pickle.loads(joined[end - length : end].data) for end, length in zip(ends, lengths)]

    def reduce_flags(self, flags: int) -> int:
        return int(np.bitwise_or.reduce(self._exchange_payloads(bytes([flags]))[0]))

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) > self.size >= MIN_DISPATCH_RANKS:
            self._exchange_payloads(b"")  # a rank that has failed would never reply
            count = len(items)
            local = self._dispatch_items(count) if self.is_root else self._process_dispatched_items(function, items)
            by_index = {index: result for part in self.all_gather(local) for index, result in part.items()}
            return [by_index[index] for index in range(len(items))]
        assigned = assign_ranks(len(items), self.size)
        results = [function(item) for item, owner in zip(items, assigned) if owner == self.rank]
        iterators = [iter(part) for part in self.all_gather(results)]
        return [next(iterators[owner]) for owner in assigned]

    def _dispatch_items(self, count: int) -> dict[int, Any]:
        """Send the next of `count` item indices to each rank that reports idle. A failed rank sends NO_MORE instead."""
        message, index, active = np.zeros(1, np.int64), self.size - 1, self.size - 1
        while active:
            wait_with_backoff(self.comm.Irecv(message, MPI.ANY_SOURCE))
            rank = int(message[0])
            index = count if rank == NO_MORE else index
            active -= index >= count
            if rank != NO_MORE:
                self.comm.Send(np.array([index if index < count else NO_MORE]), rank)
                index += 1
        return {}

    def _process_dispatched_items[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> dict[int, R]:
        results, index = {}, np.array([self.rank - 1])
        while index[0] != NO_MORE:
            try:
                results[int(index[0])] = function(items[index[0]])
            except BaseException:
                self.comm.Send(np.array([NO_MORE]), 0)
                raise
            reply = self.comm.Irecv(index, 0)
            self.comm.Send(np.array([self.rank]), 0)
            wait_with_backoff(reply)
        return results

    def fill(self, out: np.ndarray, compute: Callable[[int, int], None]) -> None:
        start, stop = get_partition(len(out), self.rank, self.size)
        if start < stop:
            compute(start, stop)
        full, local = out.reshape(-1).view(np.uint8), out[start:stop].reshape(-1).view(np.uint8)
        self._exchange_headers(local)
        if len(local) <= INLINE_BYTES and self._lengths.tobytes() == self._length.tobytes() * self.size:
            full.reshape(self.size, len(local))[:] = self._headers[:, 8 : 8 + len(local)]  # fast path for filter steps
        elif self._lengths.min() >= 0 and self._lengths.max() > INLINE_BYTES:
            gather_bytes(self.comm, local.copy(), self._lengths.tolist(), out=full)
        else:
            full[:] = self._receive_payloads(local)[0]

    def gather(self, array: np.ndarray) -> np.ndarray:
        self._exchange_payloads(b"")
        ranges = [get_partition(len(array), rank, self.size) for rank in range(self.size)]
        lengths = [array[start:stop].nbytes for start, stop in ranges]
        local = array[slice(*ranges[self.rank])].ravel().view(np.uint8)
        full = gather_bytes(self.comm, local, lengths, to_all=False)
        return full.view(array.dtype).reshape(array.shape) if self.is_root else array

    def run_on_root[R](self, function: Callable[[], R]) -> R:
        result: Any = function() if self.is_root else None
        joined, _ = self._exchange_payloads(pickle.dumps(result, 5) if self.is_root else b"")
        return result if self.is_root else pickle.loads(joined.data)

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if error is self._propagated_error:
                raise
            if not isinstance(error, InputError | JobStoppedError | JobFailedError | OSError):
                error = JobFailedError(f"rank {MPI.COMM_WORLD.rank}: {traceback.format_exc().rstrip()}")
            self._exchange_payloads(pickle.dumps(error), failure=True)
        self._exchange_payloads(b"")


class _RootDrivenGroup(WorkerGroup):
    """The root's view of a group whose other ranks wait in `run_with_helpers`."""

    def __init__(self, group: WorkerGroup) -> None:
        self.group, self.size = group, group.size

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        return self.group.map(*self.group.run_on_root(lambda: (function, items)))


class MpiWorld(World):
    def __init__(self) -> None:
        if not MPI.Is_initialized():
            MPI.Init_thread()
        self.comm = MPI.COMM_WORLD
        self.size, self.rank = self.comm.size, self.comm.rank
        self.workers = MpiGroup(self.comm)
        self._node = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        self._node_roots = self.comm.Split(0 if self._node.rank == 0 else MPI.UNDEFINED)
        self.nodes = sum(self.workers.all_gather(self._node.rank == 0))
        self._has_warned = False
        sys.excepthook = self._handle_uncaught_exception

    def _handle_uncaught_exception(self, kind: Any, error: Any, trace: Any) -> None:
        traceback.print_exception(error)
        self.abort(1)

    def set_thread_count(self, count: int | None) -> None:
        """Ignore `count`: each rank uses one thread."""

    def format_workers(self) -> str:
        return f"{self.size} MPI ranks on {self.nodes} node{'s' if self.nodes > 1 else ''} ({get_library_name()})"

    def share_arrays(self, arrays: list[Any] | None) -> list[np.ndarray]:
        sources = arrays or []
        layouts = self.workers.run_on_root(lambda: [(array.shape, array.dtype) for array in sources])
        starts = np.cumsum([0, *(-(-int(np.prod(shape)) * dtype.itemsize // 64) * 64 for shape, dtype in layouts)])
        memory, is_private = self._allocate_buffer(int(starts[-1]) + 64)
        self._warn_if_copied(is_private)
        shared = [np.ndarray(shape, dtype, memory, start) for (shape, dtype), start in zip(layouts, starts)]
        with self.workers.propagate_errors():  # a source may be a file
            for target, source in zip(shared, sources):
                step = 1 + COPY_CHUNK_BYTES * len(target) // max(1, target.nbytes)
                for start in range(0, len(target), step):
                    target[start : start + step] = source[start : start + step]
        if self._node.rank == 0:
            broadcast(self._node_roots, memory)
        self.barrier()
        if is_private:
            broadcast(self._node, memory)
        return shared

    def _allocate_buffer(self, size: int) -> tuple[np.ndarray, bool]:
        """Return `size` bytes, and True if they are private although the node has other ranks."""
        if self._node.size > 1 and (memory := allocate_shared(MpiGroup(self._node), size)) is not None:
            return memory, False
        return np.empty(size, np.uint8), self._node.size > 1

    def _warn_if_copied(self, is_private: bool) -> None:
        if self.workers.reduce_flags(is_private) and self.rank == 0 and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The ranks of a node can share neither a memfd nor a large enough file in %s, "
                "so each rank holds its own copy of the data, which takes more memory.",
                SHM_DIRECTORY,
            )

    def run_with_helpers(self, function: Callable[[WorkerGroup], None]) -> None:
        if self.rank == 0:
            function(_RootDrivenGroup(self.workers))
        while request := self.workers.run_on_root(lambda: None):  # the root's None ends the other ranks' loop
            self.workers.map(*request)

    def run_in_groups(self, phases: Sequence[int], work: Callable[[WorkerGroup, int, int], None]) -> None:
        indices = [self.rank * count // self.size for count in phases]
        comms = [self.comm.Split(index) for index in indices]
        for phase, (comm, index) in enumerate(zip(comms, indices)):
            work(MpiGroup(comm) if comm.size > 1 else SERIAL_GROUP, phase, index)
            comm.Free()

    def barrier(self) -> None:
        wait_with_backoff(self.comm.Ibarrier())

    def abort(self, code: int) -> NoReturn:
        flush_output()
        self.comm.Abort(code)
        raise SystemExit(code)


def is_multi_rank() -> bool:
    return MPI.Is_initialized() and MPI.COMM_WORLD.size > 1


def get_library_name() -> str:
    name, version = MPI.get_vendor()
    name = "Cray MPICH" if "CRAY MPICH" in MPI.Get_library_version() else name  # get_vendor reports MPICH
    return f"{name} {'.'.join(map(str, version))}"
