"""Input size limits. The shapes that files declare are checked before memory is allocated."""

import math
import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from hpcfs.errors import InputError

MAX_SAMPLES = 10_000_000
MAX_FEATURES = 50_000_000
MAX_CLASSES = 1000
MAX_CLASSES_PER_SAMPLE = 0.6
"""The ratio of distinct labels to samples above which labels are measurements or identifiers."""
MAX_LINE_LENGTH = 1 << 30


def check_shape(shape: Sequence[int], itemsize: int = 8) -> None:
    """Raise InputError if `shape` is too large in either orientation. `itemsize` is 0 for a sparse matrix."""
    sizes, text = sorted(int(size) for size in shape), " x ".join(f"{int(size):,}" for size in shape)
    if len(sizes) > 1 and (sizes[-1] > MAX_FEATURES or sizes[-2] > MAX_SAMPLES or sizes[0] < 0):
        raise InputError(f"a shape of {text} is past the limit of {MAX_SAMPLES:,} samples x {MAX_FEATURES:,} features")
    check_memory(math.prod(sizes) * itemsize, f"a shape of {text}")


def _list_cgroup_limit_files() -> Iterator[Path]:
    """Yield the memory limit files of this process's cgroups and of their ancestors, under cgroup v2 and v1."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for directory in (Path(group), *Path(group).parents):
            if not controllers:
                yield Path(f"/sys/fs/cgroup{directory}/memory.max")
            elif "memory" in controllers.split(","):
                yield Path(f"/sys/fs/cgroup/{controllers}{directory}/memory.limit_in_bytes")


@cache
def get_memory_limit() -> int:
    """Return the least of the physical memory, the `ulimit` and the cgroup (such as SLURM's) limits, in bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError):
        files = _list_cgroup_limit_files()
        limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdecimal()]
    return min(limit for limit in limits if limit > 0)


def check_memory(byte_count: float, description: str) -> None:
    if byte_count > get_memory_limit():
        limit = f"{get_memory_limit() / 2**30:,.1f} GiB"
        raise InputError(f"{description} needs {byte_count / 2**30:,.1f} GiB; the limit is this job's memory, {limit}")
