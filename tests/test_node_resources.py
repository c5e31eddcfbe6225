"""Memory limits, temporary space and shared file systems of cluster nodes."""

import errno
import gzip
import io
import os
import pathlib
import tempfile
from functools import partial

import pytest

import hpcfs
from hpcfs.kernels import simd
from hpcfs.matrix import limits
from hpcfs.storage.output_directory import OutputDirectory

MIB = 1 << 20
V1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "limit_files"),
    [
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/\n",
            {
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": V1_UNLIMITED,
                "memory/slurm/job_7/memory.limit_in_bytes": 64 * MIB,
                "memory/other/memory.limit_in_bytes": MIB,
            },
        ),
        ("4:memory:/docker/abc\n1:name=systemd:/\n", {"memory/memory.limit_in_bytes": 64 * MIB}),
        ("0::/job_7/step_0\n", {"job_7/step_0/memory.max": "max", "job_7/memory.max": 64 * MIB}),
        ("0::/pod:runtime:abc\n", {"pod:runtime:abc/memory.max": 64 * MIB}),
    ],
    ids=["v1", "v1 in a container", "v2", "v2 with colons"],
)
def test_memory_limit_follows_the_cgroup(tmp_path, monkeypatch, membership, limit_files):
    contents = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in limit_files.items()}
    for name, content in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)

    def redirect_path(*parts):
        path = pathlib.Path(*parts)
        return tmp_path / path.relative_to("/") if str(path).startswith(("/proc/", "/sys/")) else path

    monkeypatch.setattr(limits, "Path", redirect_path)
    assert limits.get_memory_limit.__wrapped__() == 64 * MIB


def test_allocation_error_names_the_full_temporary_directory(tmp_path, monkeypatch):
    def fail_allocation(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "posix_fallocate", fail_allocation)
    with pytest.raises(OSError, match=r"No space left.*128 MiB.*TMPDIR") as raised:
        simd.allocate_bytes((128, MIB))
    assert raised.value.filename == str(tmp_path)


def test_decompression_error_names_the_full_temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "data.npy.gz").write_bytes(gzip.compress(bytes(100)))
    monkeypatch.setattr(tempfile, "TemporaryFile", partial(open, "/dev/full", "r+b"))
    with pytest.raises(hpcfs.InputError, match=r"cannot unpack it in /.*No space left.*TMPDIR"):
        hpcfs.load(tmp_path / "data.npy.gz")


def create_nfs_patches():
    """Return replacements that cache attributes and failed lookups, as an NFS client does. File content is current."""
    attributes, absent_paths, real_stat = {}, set(), os.stat

    def cache_missing_paths(function):
        def call_with_cache(path, *arguments, **options):
            if str(path) in absent_paths:
                raise FileNotFoundError(path)
            try:
                return function(path, *arguments, **options)
            except FileNotFoundError:
                absent_paths.add(str(path))
                raise

        return call_with_cache

    def get_cached_attributes(path, **options):
        return attributes.setdefault(str(path), real_stat(path, **options))

    cached_open = cache_missing_paths(io.open)
    return {"os.stat": cache_missing_paths(get_cached_attributes), "io.open": cached_open, "builtins.open": cached_open}


def test_a_stop_request_reaches_a_node_that_caches_attributes(tmp_path, monkeypatch):
    output, patches = OutputDirectory(tmp_path), create_nfs_patches()

    def poll_from_other_node():
        with monkeypatch.context() as patch:
            for target, function in patches.items():
                patch.setattr(target, function)
            return OutputDirectory(tmp_path).queue.is_stop_requested()

    output.lock()
    try:
        assert not poll_from_other_node()
        output.queue.request_stop()
        assert poll_from_other_node()
    finally:
        output.unlock()
