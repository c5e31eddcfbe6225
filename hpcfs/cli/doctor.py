"""`hpcfs doctor`: checks MPI and the kernel cache, and prints a hint for each problem."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hpcfs
from hpcfs.errors import InputError, JobFailedError
from hpcfs.options import OptionValues
from hpcfs.parallel.groups import WorkerGroup, count_local_cores
from hpcfs.parallel.joining import NO_LIBRARY_HINT, connect_world, find_mpi_library, get_srun_plugin
from hpcfs.parallel.launchers import detect_launch
from hpcfs.parallel.world import World

Finding = tuple[str, str, str]
"""A subject, the result of its check, and a hint that is empty unless there is a problem."""
TRIAL_JOB = ["-m", "hpcfs", "run", "builtin:demo", "--runs", "0", "--no-report", "--out"]
TRIAL_TIMEOUT_SECONDS = 180
TRIAL_OUTPUT_LINES = 20
OPEN_MPI_OVERSUBSCRIBE = {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
OPEN_MPI_OVERSUBSCRIBE |= {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
"""Environment variables that let Open MPI 4 and 5 start two ranks on one core."""


def _run_trial_job(mpirun: str | None) -> Finding:
    """Run a small job on two ranks, or in one process if `mpirun` is None."""
    mode, launcher = ("on 2 ranks", [mpirun, "-n", "2"]) if mpirun else ("without MPI", [])
    environment = OPEN_MPI_OVERSUBSCRIBE | dict(os.environ)
    pipes: dict = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with tempfile.TemporaryDirectory() as output_directory:
        command = [*launcher, sys.executable, *TRIAL_JOB, output_directory]
        try:
            subprocess.run(command, env=environment, timeout=TRIAL_TIMEOUT_SECONDS, check=True, **pipes)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            lines = (error.output or b"").decode(errors="replace").splitlines()[-TRIAL_OUTPUT_LINES:]
            return "Trial job", f"failed {mode}", "\n".join([f"fix the error below. {error}", *lines])
    return "Trial job", f"finished {mode}", ""


def _check_transfers(world: World) -> Finding:
    """Send known data through each kind of transfer that a job uses, and verify it on every rank."""
    expected, comparisons = np.arange(1 << 17), []

    def check_group(workers: WorkerGroup, *_: int) -> None:
        filled = np.zeros_like(expected)
        workers.fill(filled, lambda start, stop: np.copyto(filled[start:stop], expected[start:stop]))
        comparisons.append(np.array_equal(filled, expected) and np.array_equal(workers.gather(filled), expected))
        comparisons.append(workers.map(abs, range(2 * workers.size)) == list(range(2 * workers.size)))

    try:
        with world.workers.propagate_errors():
            (shared,) = world.share_arrays([expected] if world.rank == 0 else None)
            comparisons.append(np.array_equal(shared, expected))
            world.run_in_groups([1], check_group)
            if not all(comparisons):
                raise JobFailedError(f"rank {world.rank} received wrong data")
    except (JobFailedError, OSError) as error:
        return "Transfers", str(error), "check the MPI library's transport settings, or load another MPI module"
    return "Transfers", "shared data and collectives are correct on every rank", ""


def _check_mpi_installation() -> Iterator[Finding]:
    if (library := find_mpi_library()) is None:
        yield "MPI", f"no library loads, so local cores will be used. For mpirun, {NO_LIBRARY_HINT}", ""
        yield _run_trial_job(None)
        return
    yield "MPI", library, ""
    bundled = Path(sys.executable).with_name("mpirun")
    if (mpirun := shutil.which("mpirun")) is None:
        yield "mpirun", "not on PATH", f"add {bundled.parent} to PATH" if bundled.exists() else "load your MPI module"
        return
    version = subprocess.run([mpirun, "--version"], capture_output=True, text=True, timeout=60).stdout
    if ("open-mpi" in version or "Open MPI" in version) == library.startswith("Open MPI"):
        yield "mpirun", mpirun, ""
        yield _run_trial_job(None if detect_launch() else mpirun)  # Open MPI refuses a nested mpirun
        return
    hint = "set MPI4PY_LIBMPI to that mpirun's libmpi"
    hint = f"use {bundled}, or `pip uninstall mpich`" if bundled.exists() else hint
    yield "mpirun", f"{mpirun} does not belong to {library}", hint


def _check_mpi_world() -> Iterator[Finding]:
    try:
        world = connect_world()
    except InputError as error:
        yield "MPI", "the ranks cannot reach each other", str(error)
        return
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(count_local_cores())
    affinities = world.workers.all_gather((socket.gethostname(), cores))
    yield "MPI", world.format_workers(), ""
    if world.size > 1:
        yield _check_transfers(world)
    for host, rank_count in Counter(host for host, _ in affinities).items():
        core_count = len({core for name, cores in affinities if name == host for core in cores})
        hint = f"start at most {core_count} ranks there" if rank_count > core_count else ""
        yield "Node", f"{host}: {rank_count} ranks on {core_count} cores", hint


def _check_kernel_cache() -> Finding:
    from hpcfs.kernels.cache import get_cache_directory, get_private_directory

    directory = get_cache_directory()
    if not Path(directory).is_relative_to(get_private_directory()):
        return "Kernel cache", f"{directory} is writable", ""
    hint = "set NUMBA_CACHE_DIR to a persistent, writable directory, or kernels are recompiled on each node"
    return "Kernel cache", f"only a temporary directory is writable ({directory})", hint


def run_checks(options: OptionValues) -> int:
    """Print all findings, and return the exit code: 1 if there is a problem."""
    if options.get("pmi"):
        if (library := find_mpi_library()) is None:
            raise InputError(f"no MPI library loads; {NO_LIBRARY_HINT}")
        print(get_srun_plugin(library))
        return 0
    launch = detect_launch()
    findings = [("hpcfs", f"{hpcfs.__version__} on Python {sys.version.split()[0]}", "")]
    if launch is None or (launch.size == 1 and launch.is_exact):
        findings += [("Ranks", f"1, on 1 node with {count_local_cores()} cores", ""), *_check_mpi_installation()]
    else:
        findings += _check_mpi_world()
    if launch and launch.rank:
        return 0
    findings.append(_check_kernel_cache())
    for subject, result, hint in findings:
        print(f"{'PROBLEM' if hint else 'ok':9}{subject:14}{result}" + (f"\n{'':9}{'Hint':14}{hint}" if hint else ""))
    return int(any(hint for _, _, hint in findings))
