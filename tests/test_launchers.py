"""Launchers and MPI libraries, mocked by their variables and version strings. test_slurm.py has the real srun."""

import os
import subprocess
import sys

import pytest
from running import run_hpcfs

SHELL = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "4000", "SLURM_TASK_PID": "1"}
SRUN_RANK_1 = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "1"}
RANK_AND_SIZE = (
    "from hpcfs.parallel.launchers import detect_launch as detect; print((x := detect()) and (x.rank, x.size))"
)


def detect_rank_and_size(env, terminal=False):
    command = [sys.executable, "-c", RANK_AND_SIZE]
    if terminal:
        command = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", *command]
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True, "text": True}
    return subprocess.check_output(command, env=os.environ | env, **options).strip()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, None),
        ({"PALS_RANKID": "1", "PALS_LOCAL_SIZE": "4"}, (1, 4)),
        ({"PMIX_RANK": "2"}, (2, 3)),
        ({"PMI_PORT": "node:1", "PMI_ID": "1", "MPI_LOCALNRANKS": "2"} | SRUN_RANK_1, (1, 2)),
        ({"PALS_RANKID": "1"} | SRUN_RANK_1, (1, 4)),
        ({"PMIX_RANK": "1", "PMIX_NAMESPACE": "slurm.pmix.7.0"} | SRUN_RANK_1, (1, 4)),
        ({"PMIX_RANK": "5", "PMIX_NAMESPACE": "prterun-1"} | SRUN_RANK_1, (5, 6)),
        ({"PMI_SIZE": ""}, None),
        (SHELL | SRUN_RANK_1, (1, 4)),
    ],
)
def test_rank_and_minimum_size_are_detected(env, expected):
    assert detect_rank_and_size(env) == str(expected)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (SHELL, None),
        (SHELL | {"PMI_SIZE": "2", "PMI_RANK": "0"}, None),
        (SHELL | {"PMI_SIZE": "3", "PMI_RANK": "1", "MPI_LOCALNRANKS": "3"}, (1, 3)),
    ],
)
def test_interactive_shell_is_not_a_launcher(env, expected):
    assert detect_rank_and_size(env, terminal=True) == str(expected)


def build_mock_program(vendor, version):
    """Return a program that runs hpcfs with a mocked MPI `vendor` and `version`, then prints I_MPI_PMI_LIBRARY."""
    return "-c", (
        "import atexit, os, mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI\n"
        f"MPI.get_vendor, MPI.Get_library_version = lambda: ({vendor!r}, (3, 4)), lambda: {version!r}\n"
        "atexit.register(lambda: print(os.environ.get('I_MPI_PMI_LIBRARY')))\n"
        "from hpcfs.cli.main import main; main()"
    )


@pytest.mark.parametrize(
    ("vendor", "version", "plugin"),
    [
        ("MPICH", "MPICH Version: 4.2", "pmi2"),
        ("MPICH", "MPI VERSION    : CRAY MPICH version 8.1.28", "cray_shasta"),
        ("Open MPI", "Open MPI v5.0", "pmix"),
    ],
)
def test_doctor_prints_the_srun_plugin(vendor, version, plugin):
    assert run_hpcfs("doctor", "--pmi", program=build_mock_program(vendor, version)).split()[0] == plugin


@pytest.mark.parametrize("preset", [None, "/site/libpmi2.so"])
def test_intel_mpi_uses_the_slurm_pmi_library(tmp_path, preset):
    for name in ("bin/srun", "lib64/libpmi2.so"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch(0o755)
    env = SRUN_RANK_1 | {"PATH": str(tmp_path / "bin")} | ({"I_MPI_PMI_LIBRARY": preset} if preset else {})
    output = run_hpcfs("doctor", program=build_mock_program("Intel MPI", "Intel(R) MPI Library"), env=env)
    assert output.strip() == (preset or str(tmp_path / "lib64/libpmi2.so"))


def test_unconnected_pals_ranks_write_nothing(tmp_path):
    env = {"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "2"}
    assert "a job of its own" in run_hpcfs("demo", "--runs", 0, "--no-report", env=env, cwd=tmp_path, code=2)
    assert not list(tmp_path.iterdir())
