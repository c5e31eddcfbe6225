"""Memory that the ranks of a node share.

It is a mapped file and not an MPI window, because sites select one-sided components, such as Open MPI's `osc=ucx`,
under which MPI_Win_allocate_shared fails.
"""

import ctypes
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress

import numpy as np

from hpcfs.parallel.groups import WorkerGroup

SHM_DIRECTORY = "/dev/shm"
MESSAGE_BYTES_PER_RANK = 4 << 20
"""The space reserved per rank in SHM_DIRECTORY for MPI's message buffers. It matches Open MPI's buffer size."""
_LIBC = ctypes.CDLL(None)
_MFD_CLOEXEC = 1

type _FileCreator = Callable[[int, ExitStack], tuple[str, int]]
"""Takes the required free bytes and a cleanup stack, and returns a new file's path and descriptor."""


def allocate_shared(node: WorkerGroup, size: int) -> np.ndarray | None:
    """Map one file of `size` bytes on all ranks of `node`, or return None on all."""
    for create_file in (_create_memfd, _create_shm_file):
        if (memory := _share_file(node, size, create_file)) is not None:
            return memory
    return None


def _create_memfd(_required_bytes: int, cleanup: ExitStack) -> tuple[str, int]:
    """Create a memfd, which has no mount size limit and is freed on a kill. Old glibc builds lack `os.memfd_create`."""
    if not hasattr(_LIBC, "memfd_create") or (descriptor := _LIBC.memfd_create(b"hpcfs", _MFD_CLOEXEC)) < 0:
        raise OSError("memfd_create is unavailable")
    cleanup.callback(os.close, descriptor)
    return f"/proc/{os.getpid()}/fd/{descriptor}", descriptor


def _create_shm_file(required_bytes: int, cleanup: ExitStack) -> tuple[str, int]:
    """Create a named file, for ranks that cannot open each other's descriptors, as in separate containers."""
    directory = SHM_DIRECTORY if os.path.isdir(SHM_DIRECTORY) else tempfile.gettempdir()
    if shutil.disk_usage(directory).free < required_bytes:  # a write to the mapping would raise SIGBUS
        raise OSError(f"{directory} has less than {required_bytes} bytes free")
    descriptor, path = tempfile.mkstemp(prefix="hpcfs-", dir=directory)
    cleanup.callback(os.close, descriptor)
    cleanup.callback(os.unlink, path)
    return path, descriptor


def _share_file(node: WorkerGroup, size: int, create_file: _FileCreator) -> np.ndarray | None:
    def create_sized_file() -> tuple[str, os.stat_result] | None:
        with suppress(OSError):
            path, descriptor = create_file(size + node.size * MESSAGE_BYTES_PER_RANK, cleanup)
            os.ftruncate(descriptor, size)
            return path, os.fstat(descriptor)
        return None

    with ExitStack() as cleanup:
        address = node.run_on_root(create_sized_file)
        memory = _map_file(*address) if address else None
        return memory if all(node.all_gather(memory is not None)) else None


def _map_file(path: str, created: os.stat_result) -> np.ndarray | None:
    with suppress(OSError):
        if os.path.samestat(os.stat(path), created):  # in another container, the path refers to a different file
            with open(path, "r+b") as file:
                return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
    return None
