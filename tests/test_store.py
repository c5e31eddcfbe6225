"""Damaged results, directories that two nodes share, moved data and closed streams."""

import errno
import fcntl
import os
import random
import shutil
import socket
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from running import read_results, run_hpcfs, save_dataset, start_hpcfs, wait_for_exit

from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.errors import InputError
from hpcfs.storage import files
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.storage.task_queue import TaskQueue

JOB = ["--method", "f-score", "--runs", "3", "--no-report"]
DAMAGED_KEY = "data-1/run-0002/f-score"


@pytest.fixture(scope="module")
def finished_output(tmp_path_factory):
    """A finished job without its checkpoints, beside its data."""
    directory = tmp_path_factory.mktemp("done")
    run_hpcfs("run", save_dataset(directory / "d.npz", genes=40), *JOB, "--out", directory / "out")
    shutil.rmtree(directory / "out/checkpoints")
    return directory / "out"


@pytest.fixture
def out(finished_output, tmp_path):
    return shutil.copytree(finished_output, tmp_path / "out")


def flip_bits(path, position, bits=0xFF):
    content = bytearray(path.read_bytes())
    content[position] ^= bits
    path.write_bytes(content)
    return bytes(content)


def remove_optional_checksums(path):
    """Leave only what format version 1 requires."""
    with h5py.File(path, "r+") as file:
        for key in ["/", *files.read_record(file)["groups"]]:
            file[key].attrs.pop("layout_checksum", None)
    content = path.read_bytes()
    if b"hpcfs-crc32:" in content:
        path.write_bytes(content[: content.rindex(b'{"settings"')])


def are_records_equal(one, other):
    return one.keys() == other.keys() and all(np.array_equal(one[name], other[name]) for name in one)


def test_damage_is_reported_and_only_the_damaged_run_is_redone(finished_output, out):
    with h5py.File(out / "results.h5") as file:
        position = file[f"{DAMAGED_KEY}/scores"].id.get_offset()
    damaged = flip_bits(out / "results.h5", position)
    message = f"results.h5 is damaged in '{DAMAGED_KEY}'"
    assert message in (printed := run_hpcfs("status", out)) and "damaged; 3 runs done, 1 left" in printed
    assert message in run_hpcfs("report", out, code=2) and read_results(out) == read_results(finished_output)
    assert message in run_hpcfs("predict", out, save_dataset(out.parent / "new.npz", genes=40, seed=5))
    assert message in (printed := run_hpcfs("resume", out)) and "1 run to do" in printed
    assert read_results(out) == read_results(finished_output) and (out / "results.damaged-1.h5").read_bytes() == damaged
    assert "damaged" not in run_hpcfs("status", out)


@pytest.mark.parametrize(("marker", "expected"), [(b'"settings"', "no runs are left"), (b"\x89HDF", "4 runs to do")])
def test_a_job_survives_damage_to_its_root(finished_output, out, marker, expected):
    remove_optional_checksums(out / "results.h5")
    (out / "results.damaged-1.h5").write_text("an earlier one")
    damaged = flip_bits(out / "results.h5", (out / "results.h5").read_bytes().index(marker) + 2, 1)
    assert expected in (printed := run_hpcfs("resume", out)) and "results.h5 is damaged" in printed
    assert read_results(out) == read_results(finished_output) and (out / "results.damaged-2.h5").read_bytes() == damaged
    assert (out / "results.damaged-1.h5").read_text() == "an earlier one"


def test_a_file_beyond_repair_is_reported_and_left_unchanged(finished_output, out):
    (out / "results.h5").write_bytes(bytes(100))
    assert "damaged beyond repair" in run_hpcfs("status", out, code=2)
    assert "damaged beyond repair" in run_hpcfs("run", finished_output.parent / "d.npz", *JOB, "--out", out, code=2)
    assert (out / "results.h5").read_bytes() == bytes(100)


def test_a_file_without_the_optional_checksums_is_valid(finished_output, out):
    remove_optional_checksums(out / "results.h5")
    printed = run_hpcfs("status", out)
    assert "finished; 4 runs done" in printed and "damaged" not in printed


@pytest.mark.parametrize("samples", [8, pytest.param(600, marks=pytest.mark.slow)])
def test_no_damaged_byte_goes_unreported_or_changes_a_record(finished_output, out, caplog, samples):
    content, expected = (finished_output / "results.h5").read_bytes(), OutputDirectory(finished_output).load_records()
    heap = content.index(b"GCOL")
    structure = [heap, heap + 25, content.index(b"TREE"), content.index(b"columns"), content.index(b"format_version")]
    structure.append(content.index(b'"settings"'))
    rng, record_counts = random.Random(samples), []
    for position in structure + rng.sample(range(len(content) - 20), samples):
        (out / "results.h5").write_bytes(content)
        flip_bits(out / "results.h5", position, 1 << rng.randrange(8))
        caplog.clear()
        directory = OutputDirectory(out)
        assert directory.require_manifest() == OutputDirectory(finished_output).require_manifest(), position
        records = directory.load_records()
        assert "results.h5 is damaged" in caplog.text, position
        assert all(are_records_equal(record, expected[key]) for key, record in records.items()), position
        record_counts.append(len(records))
    assert np.median(record_counts) >= len(expected) - 1


def start_lock_holder(path, host):
    """Return a process on `host` that has locked a directory and claimed a task."""
    code = f"""
import socket, time
socket.gethostname = lambda: {host!r}
from hpcfs.storage.output_directory import OutputDirectory
directory = OutputDirectory({str(path)!r})
directory.lock()
directory.queue.claim(0)
print(flush=True)
time.sleep(100)
"""
    job = start_hpcfs(program=("-c", code))
    job.stdout.readline()
    return job


def test_a_job_on_another_node_is_refused_until_its_heartbeat_times_out(tmp_path, monkeypatch):
    job, directory = start_lock_holder(tmp_path, "n1"), OutputDirectory(tmp_path)
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)  # the lock of another node is not seen
    try:
        assert directory.is_running()
        with pytest.raises(InputError, match=r"is running in .* on n1"):
            directory.lock()
        assert not directory.queue.claim(0)
    finally:
        job.kill()
        job.communicate()
    monkeypatch.setattr("hpcfs.storage.heartbeat.DEAD_SECONDS", 2)
    directory.lock()
    assert directory.queue.claim(0)
    directory.unlock()


def raise_not_implemented(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("flock", [fcntl.flock, raise_not_implemented])
def test_a_job_on_this_node_is_taken_over_as_soon_as_it_dies(tmp_path, monkeypatch, flock):
    job, directory = start_lock_holder(tmp_path, socket.gethostname()), OutputDirectory(tmp_path)
    monkeypatch.setattr(fcntl, "flock", flock)
    was_running = directory.is_running()
    job.kill()
    job.communicate()
    assert was_running and not directory.is_running()
    start_time = time.monotonic()
    directory.lock()
    assert time.monotonic() - start_time < 2.5 and directory.queue.claim(0)
    directory.unlock()


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.EIO])
def test_only_a_real_failure_to_sync_a_directory_is_fatal(tmp_path, monkeypatch, number):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    if number == errno.EIO:
        with pytest.raises(OSError, match="Input/output"):
            files.write_atomically(tmp_path / "file", b"whole")
    else:
        files.write_atomically(tmp_path / "file", b"whole")
        assert (tmp_path / "file").read_bytes() == b"whole"


def test_resume_follows_moved_data_and_its_labels(tmp_path):
    data, first = generate_planted_dataset(30, 20), tmp_path / "first"
    first.mkdir()
    np.savez(first / "x.npz", X=data.X)
    (first / "y.txt").write_text("\n".join(data.y))
    run_hpcfs("run", "first/x.npz", "--labels", "first/y.txt", *JOB, "--runs", 0, "--out", "out", cwd=tmp_path)
    first.rename(tmp_path / "second")
    assert "`hpcfs resume out --data-dir DIR`" in run_hpcfs("resume", "out", code=2, cwd=tmp_path)
    assert "no runs are left" in run_hpcfs("resume", "out", "--data-dir", "second", cwd=tmp_path)
    third = (tmp_path / "second").rename(tmp_path / "third")
    (third / "x.npz").rename(third / "renamed.npz")
    np.savez(third / "other.npz", X=data.X + 1)
    assert "1, not 2" in run_hpcfs("resume", "out", "third/renamed.npz", "third/other.npz", code=2, cwd=tmp_path)
    assert "other data" in run_hpcfs("resume", "out", "third/other.npz", code=2, cwd=tmp_path)
    assert "1 run to do" in run_hpcfs("resume", "out", "third/renamed.npz", "--runs", 1, cwd=tmp_path)
    assert "no runs are left" in run_hpcfs("resume", tmp_path / "out")


@pytest.mark.parametrize("transform", ["log2", "log-cpm", "clr"])
def test_a_transformed_job_resumes_on_a_cpu_with_other_logarithms(tmp_path, transform):
    other_cpu = """
import numpy as np
from hpcfs.cli.main import main
import hpcfs.preprocessing.transforms as transforms
apply = transforms.Transform.apply
transforms.Transform.apply = lambda *arguments: np.nextafter(apply(*arguments), np.inf)
main()
"""
    counts, y = np.random.default_rng(0).poisson(50, (30, 20)), np.arange(30) % 2
    np.savez(path := tmp_path / "d.npz", X=counts, y=y)
    run_hpcfs("run", path, "--transform", transform, "--method", "f-score", "--runs", 0, "--out", tmp_path / "out")
    assert "1 run to do" in run_hpcfs("resume", tmp_path / "out", "--runs", 1, program=("-c", other_cpu))
    np.savez(path, X=counts + 1, y=y)
    assert "in its values" in run_hpcfs("resume", tmp_path / "out", code=2)


@pytest.mark.parametrize("redirection", [">&- 2>&- <&-", ">/dev/full 2>/dev/full", ""])
def test_a_job_finishes_with_closed_streams(finished_output, tmp_path, redirection):
    """Without a redirection, both streams are a pipe that nobody reads."""
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "hpcfs", "run", finished_output.parent / "d.npz", *JOB, "--out", tmp_path]
    code = subprocess.call(["sh", "-c", f'exec "$@" {redirection}', "sh", *command], stdout=writer, stderr=writer)
    os.close(writer)
    assert code == 0 and read_results(tmp_path) == read_results(finished_output)


@pytest.mark.parametrize(("redirection", "code", "lines"), [(">&-", 0, 0), ("2>&- >&-", 0, 0), (">/dev/full", 1, 1)])
def test_status_without_a_stdout_gives_no_traceback(finished_output, redirection, code, lines):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "hpcfs", "status", finished_output]
    job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert wait_for_exit(job, code).count("\n") == lines


def test_claiming_takes_one_attempt_for_each_task(tmp_path, monkeypatch):
    directory, attempts = OutputDirectory(str(tmp_path)), []
    directory.lock()
    queue = directory.queue
    queue.claim(7)  # as if another worker group held the same ticket
    monkeypatch.setattr(queue, "claim", lambda task: attempts.append(task) or TaskQueue.claim(queue, task))
    with ThreadPoolExecutor(8) as executor:
        claimed = executor.map(lambda _: list(iter(lambda: queue.claim_next(range(5, 205)), None)), range(8))
        assert (
            sorted(task for group_tasks in claimed for task in group_tasks) == [5, 6, *range(8, 205)]
            and len(attempts) == 200
        )
    directory.unlock()


def test_results_that_the_same_process_has_open_are_readable(out):
    expected = OutputDirectory(out).load_records().keys()
    with h5py.File(out / "results.h5"):
        assert OutputDirectory(out).load_manifest() and OutputDirectory(out).load_records().keys() == expected
