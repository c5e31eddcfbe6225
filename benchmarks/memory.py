"""Peak memory of jobs on large files: python memory.py DIRECTORY [JOB ...]

DIRECTORY gets 6 GB of generated files. "Own" memory is what the system cannot take back: the anonymous and shared
pages of all the job's processes, sampled twenty times a second.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import np, print_table


def write_files(directory):
    rng = np.random.default_rng(0)
    X = np.lib.format.open_memmap(directory / "big.npy", "w+", np.float32, (1000, 1_000_000))
    for row, values in enumerate(X):
        values[:] = rng.standard_normal(len(values), np.float32)
        values[::100_000] += 0.6 * (row % 2)
    np.savetxt(directory / "big.txt", np.arange(1000) % 2, "%d")
    np.savez(directory / "mid.npz", X=X[:500, :400_000], y=np.arange(500) % 2)
    X, y = rng.normal(size=(20_000, 200)), np.arange(20_000) % 2
    np.savez(directory / "tall.npz", X=X + 0.3 * y[:, None] * (np.arange(200) < 10), y=y)


BIG = ["big.npy", "--labels", "big.txt", "--method"]
WHOLE = ["mid.npz", "--method", "lfs"]
JOBS = {name: (1, [*BIG, name]) for name in ("consensus", "f-score", "mrmr", "relieff")}
JOBS |= {"whole": (1, WHOLE), "whole-mpi": (2, WHOLE), "svm-rfe": (1, ["tall.npz", "--method", "svm-rfe"])}


def read_memory_kib(process):
    """Return the anonymous and shared memory of `process`, and its total with mapped files."""
    lines = (line.split() for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()[1:])
    sizes = {name: int(size) for name, size, _ in lines}
    return sizes.get("Pss_Anon:", 0) + sizes.get("Pss_Shmem:", 0), sizes.get("Pss:", 0)


def measure_job(directory, ranks, flags):
    with tempfile.TemporaryDirectory() as out:
        launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
        command = [*launcher, sys.executable, "-m", "hpcfs", "run", *flags, "--runs", "0", "--threads", "1"]
        start, peaks = time.perf_counter(), np.zeros(2)
        job = psutil.Popen([*command, "--out", out], cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        while job.poll() is None:
            with suppress(psutil.Error, OSError):
                peaks = np.maximum(peaks, np.sum([*map(read_memory_kib, [job, *job.children(recursive=True)])], axis=0))
            time.sleep(0.05)
        assert job.returncode == 0, job.stderr.read().decode()
    return round(time.perf_counter() - start), *(peaks // 1024).astype(int).tolist()


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    if not (directory / "tall.npz").exists():
        write_files(directory)
    rows = [[name, *measure_job(directory, *JOBS[name])] for name in sys.argv[2:] or JOBS]
    print_table(rows, "job", "seconds", "own MiB", "with mapped files")
