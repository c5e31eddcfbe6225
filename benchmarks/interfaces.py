"""Every method and outcome through each interface, on generated data that nothing was tuned to.

python interfaces.py [ROWS COLUMNS [METHOD TO LEAVE OUT ...]] gives the seconds of one selection at a small budget.
"""

import sys
import tempfile
from pathlib import Path

from commands import time_command
from common import np, print_table
from earlier import generate_dense

import hpcfs
from hpcfs.selection.registry import METHODS
from hpcfs.storage.files import read_groups

BUDGET = {"runs": 0, "evaluations": 300, "frogs": 4, "memeplexes": 2, "shuffles": 0}


def iter_outcomes(rows, columns):
    X, y = generate_dense(rows, columns, 3, seed=7)
    risk = X[:, :8].sum(axis=1) / 3 + np.random.default_rng(7).normal(size=rows)
    yield "classes", X, {"y": y}, {}
    yield "continuous", X, {"y": risk}, {}
    yield "survival", X, {"time": np.exp(-risk), "event": np.arange(rows) % 4 > 0}, {"time": "time", "event": "event"}


def read_method_seconds(out):
    groups = read_groups(Path(out, "results.h5"))
    return {key.split("/")[-1]: record["seconds"] for key, record in groups.items() if "/final/" in key}


def main(rows=130, columns=1100, *excluded):
    table = []
    for kind, X, arrays, roles in iter_outcomes(int(rows), int(columns)):
        names = [name for name, method in METHODS.items() if kind in (method.outcomes or [kind])]
        names = [name for name in names if name not in excluded]
        settings = BUDGET | roles | {"method": ",".join(names)}
        flags = [part for name, value in settings.items() for part in (f"--{name}", value)]
        with tempfile.TemporaryDirectory() as directory:
            np.savez(data := f"{directory}/data.npz", X=X, **arrays)
            command = [sys.executable, "-m", "hpcfs", "run", data, "--no-report", *flags, "--out"]
            np.savez(small := f"{directory}/small.npz", X=X[:30, :20], **{name: y[:30] for name, y in arrays.items()})
            for source, out in ((small, "warm"), (data, "python")):
                hpcfs.run(source, out=f"{directory}/{out}", threads=1, report=False, **settings)
            time_command(*command, f"{directory}/threads", "--threads", 2)
            time_command("mpirun", "-n", 2, *command, f"{directory}/mpi")
            timings = [read_method_seconds(f"{directory}/{out}") for out in ("python", "threads", "mpi")]
        table += [[kind, name, *(seconds[name] for seconds in timings)] for name in names]
    print_table(
        sorted(table, key=lambda row: -max(row[2:])), "outcome", "method", "Python, 1 thread", "2 threads", "2 ranks"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
