"""What a worker group's exchange costs between two hosts over TCP, and within one. Needs what `make test-hosts` needs.

Two ranks are measured, since more than there are cores would only measure the waiting for one.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import np, print_table

LARGE = 1 << 23


def time_exchanges():
    from hpcfs.parallel.mpi import MpiWorld

    workers, medians = MpiWorld().workers, []
    for length, count in ((96, 2000), (LARGE, 10)):
        out, times = np.zeros((2, length), np.uint8), []
        for _ in range(count):
            start = time.perf_counter()
            workers.fill(out, lambda *_: None)
            times.append(time.perf_counter() - start)
        medians.append(np.median(times))
    print(*medians if workers.is_root else (), end="")


def main():
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from hosts import network

    command, mpirun = [sys.executable, Path(__file__).resolve(), "--measure"], shutil.which("mpirun")
    outputs = {"within a host": subprocess.check_output([mpirun, "-n", "2", *command])}
    with tempfile.TemporaryDirectory() as directory, network(2, directory) as hosts:
        outputs["between hosts"] = hosts.start(mpirun, command).communicate()[0]
    times = {name: [*map(float, text.split())] for name, text in outputs.items()}
    rows = [[name, 1e6 * small, LARGE / large / 1e9] for name, (small, large) in times.items()]
    print_table(rows, "", "µs", "GB/s received")


if __name__ == "__main__":
    time_exchanges() if sys.argv[1:] else main()
