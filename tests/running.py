"""Starts hpcfs as users do, alone or under a real mpirun, and reads what it writes."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from hpcfs.data.synthetic import generate_planted_dataset

ROOT = Path(__file__).parents[1]
MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
SMALL_SWARM = ["--evaluations", "600", "--particles", "20"]
SMALL = [*SMALL_SWARM, "--frogs", "12", "--memeplexes", "3", "--shuffles", "2"]


def start_hpcfs(*arguments, ranks=0, program=("-m", "hpcfs"), env=(), mpirun_flags=(), **options):
    assert MPIRUN or not ranks, "this test needs mpirun: pip install mpich"
    launcher = [MPIRUN, *mpirun_flags, "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, *program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, text=True, env=os.environ | dict(env), **pipes, **options)


def kill_process_tree(process):
    """Kill a launcher and all its ranks at once, as a failing node would."""
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.communicate()


def wait_for_exit(process, code=0, timeout=400):
    """Return all that a process printed, once it has ended with `code`."""
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        kill_process_tree(process)
        raise
    assert process.returncode == code, out + err
    return err + out


def run_hpcfs(*arguments, code=0, **options):
    return wait_for_exit(start_hpcfs(*arguments, **options), code)


def wait_for(condition, process=None, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def save_dataset(path, data=None, **shape):
    data = data or generate_planted_dataset(**({"samples": 60, "genes": 300, "effect": 1.8} | shape))
    np.savez(path, X=data.X, y=data.y, features=data.feature_names)
    return path


def read_csv_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text("utf-8"))


def read_results(directory):
    """Return all results that must not depend on how the job was run."""
    runs = [row | {"seconds": None} for row in read_csv_rows(directory / "runs.csv")]
    return (
        runs,
        read_csv_rows(directory / "selected.csv"),
        read_csv_rows(directory / "predictions.csv"),
        read_summary(directory)["datasets"],
    )
