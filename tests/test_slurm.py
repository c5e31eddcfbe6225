"""The scripts of slurm/ under a real two-node SLURM, in a network namespace of its own. Needs root."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from running import ROOT, SMALL_SWARM, read_results, run_hpcfs, save_dataset, wait_for

pytestmark = pytest.mark.slurm
SETTINGS = {
    "ClusterName": "test",
    "SlurmctldHost": "localhost(127.0.0.1)",
    "SlurmUser": "root",
    "AuthInfo": "socket={root}/munge.sock,cred_expire=20",  # also the pause before a requeued job starts
    "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
    "StateSaveLocation": "{root}/state",
    "SlurmdSpoolDir": "{root}/%n",
    "TmpFS": "{root}/%n",
    "ProctrackType": "proctrack/linuxproc",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    "SlurmdParameters": "config_overrides",
    "LaunchParameters": "use_interactive_step",
    "KillWait": "5",  # well within that pause, or a late kill can hit the next launch
    "SlurmctldPidFile": "{root}/controller.pid",
    "SlurmdPidFile": "{root}/%n.pid",
    "NodeName": "n[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=32 RealMemory=64000",
    "PartitionName": "main Nodes=ALL Default=YES State=UP",
}
LIBRARIES = {
    # Over SLURM's PMI-2, the long addresses of the default UCX module sometimes arrive truncated in MPI_Init.
    "MPICH": {"MPIR_CVAR_CH4_NETMOD": "ofi"},
    "Open MPI": {
        "MPI4PY_LIBMPI": "libmpi.so.40",  # Open MPI's soname; a search for "mpi" finds the MPICH wheel
        "OMPI_MCA_btl": "self,tcp",  # the two nodes are one machine
        "OMPI_MCA_btl_tcp_if_include": "lo",
        "OMPI_MCA_oob_tcp_if_include": "lo",
    },
}


@pytest.fixture(scope="module")
def slurm():
    """Yield the function that runs a command netns_prefix the cluster."""
    root, network, daemons = Path(tempfile.mkdtemp(prefix="slurm-")), f"hpcfs-{os.getpid()}", []
    root.chmod(0o755)
    for name in ("state", "n1", "n2"):
        (root / name).mkdir()
    (root / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in SETTINGS.items()).format(root=root))
    (root / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    base = os.environ | {
        "SLURM_CONF": f"{root}/slurm.conf",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    netns_prefix = ["ip", "netns", "exec", network]

    def run_in_cluster(*command, env=(), **options):
        return subprocess.check_output([*netns_prefix, *map(str, command)], env=base | dict(env), text=True, **options)

    def start_daemon(*command):
        daemons.append(subprocess.Popen([*netns_prefix, *command], env=base, stderr=subprocess.DEVNULL))

    subprocess.check_call(["ip", "netns", "add", network])
    try:
        run_in_cluster("ip", "link", "set", "lo", "up")
        run_in_cluster("ip", "addr", "add", "127.0.0.2/8", "dev", "lo")
        run_in_cluster("mungekey", "-c", "-k", root / "key")
        file_names = {"key-file": "key", "socket": "munge.sock", "pid-file": "munge.pid", "seed-file": "seed"}
        start_daemon("munged", "--foreground", *(f"--{flag}={root / name}" for flag, name in file_names.items()))
        wait_for((root / "munge.sock").exists, timeout=20)
        start_daemon("slurmctld", "-D", "-c")
        for node in ("n1", "n2"):
            # MPICH names its segments by job id, and fails on those that an earlier cluster's killed jobs left.
            start_daemon("unshare", "--mount", "sh", "-c", f"mount -t tmpfs none /dev/shm && exec slurmd -D -N {node}")
        wait_for(lambda: run_in_cluster("sinfo", "-h", "-o", "%D %t").split() == ["2", "idle"], timeout=60)
        yield run_in_cluster
        run_in_cluster("scancel", "--user=root")
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()
        subprocess.call(["ip", "netns", "del", network])
        shutil.rmtree(root)


def submit_and_wait(slurm, directory, library, script, options, *arguments):
    """Run a script on two nodes, to its end, and return its log."""
    log = directory / f"{script}.log"
    sbatch_flags = ["--nodes=2", "--ntasks=3", f"--output={log}", *options]
    slurm(
        "sbatch", *sbatch_flags, ROOT / "slurm" / f"{script}.sbatch", *arguments, env=LIBRARIES[library], cwd=directory
    )
    wait_for(lambda: time.sleep(1) or not slurm("squeue", "-h"), timeout=900)
    assert f"on 2 nodes ({library}" in log.read_text(), log.read_text()
    return log.read_text()


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_single_job_and_an_array(slurm, tmp_path, library):
    paths, flags = (
        [save_dataset(tmp_path / f"d{seed}.npz", seed=seed) for seed in (1, 2)],
        ["--method", "cso", "--runs", 3],
    )
    (tmp_path / "list").write_text("".join(f"{path}\n" for path in paths))
    for path in paths:
        run_hpcfs("run", path, *flags, "--no-report", "--out", tmp_path / path.stem)
    submit_and_wait(slurm, tmp_path, library, "single", [], paths[0], *flags, "--out", "single")
    assert read_results(tmp_path / "single") == read_results(tmp_path / "d1")
    submit_and_wait(slurm, tmp_path, library, "array", ["--array=1-2"], "list", *flags, "--no-report")
    assert all(read_results(tmp_path / f"results/{n}-d{n}") == read_results(tmp_path / f"d{n}") for n in (1, 2))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_job_that_runs_out_of_time_requeues_itself(slurm, tmp_path, library):
    """SLURM looks at its time limits twice a minute, so the job is made to last longer than that."""
    flags, runs = [save_dataset(tmp_path / "d.npz", samples=200, genes=4000), "--method", "cso", "--no-report"], 0
    start = time.monotonic()
    while time.monotonic() - start < 45:
        run_hpcfs("run", *flags, "--runs", runs := runs + 12, "--out", tmp_path / "reference")
    limits = ["--time=2", "--signal=USR1@110"]
    log = submit_and_wait(slurm, tmp_path, library, "requeue", limits, *flags, "--runs", runs, "--out", "out")
    assert "Saved and stopped" in log and "Resuming" in log
    assert read_results(tmp_path / "out") == read_results(tmp_path / "reference")


# Python runs this before hpcfs. Only a job's first launch gets the fault.
FAULT_INJECTION = """
import os, signal, time

def run_long_step(*_):
    if fault == "long step" or (fault == "long step, one rank signalled" and rank == "1"):
        os.kill(os.getpid(), signal.SIGUSR1)
    if fault == "killed rank" and rank == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "scancel" and rank == "1":
        os.system("scancel $SLURM_JOB_ID")
    time.sleep(1000)

fault, rank = os.environ["FAULT"], os.environ["SLURM_PROCID"]
if "SLURM_STEP_NUM_TASKS" in os.environ and "SLURM_RESTART_COUNT" not in os.environ:
    if fault == "first moments" and rank == "1":
        os.kill(os.getpid(), signal.SIGUSR1)
    import hpcfs.selection.swarm.cso
    hpcfs.selection.swarm.cso.CompetitiveSwarm.tell = run_long_step
"""
# A script that users may have copied. It handles only exit code 75.
PLAIN_SCRIPT = """#!/bin/bash
#SBATCH --requeue --open-mode=append
srun --mpi="$(python -m hpcfs doctor --pmi)" python -m hpcfs run "$@"
[ $? = 75 ] && scontrol requeue "$SLURM_JOB_ID"
"""
STOP_CASES = [
    ("requeue", "MPICH", "long step"),
    ("requeue", "Open MPI", "long step, one rank signalled"),
    ("requeue", "MPICH", "first moments"),
    ("array", "Open MPI", "first moments"),
    ("plain", "MPICH", "long step, one rank signalled"),
]
FATAL_CASES = [
    ("requeue", "MPICH", "killed rank"),
    ("requeue", "Open MPI", "killed rank"),
    ("requeue", "MPICH", "scancel"),
    ("requeue", "MPICH", "bad input"),
]


@pytest.fixture(scope="module")
def faulty_jobs(slurm, tmp_path_factory):
    """Submit all cases at once, since they mostly wait. Return the fault-free results, and each case's directory."""
    root, directories = tmp_path_factory.mktemp("faulty_jobs"), {}
    data, flags = save_dataset(root / "d.npz"), ["--method", "cso", "--runs", 0, "--no-report", *SMALL_SWARM, "--out"]
    run_hpcfs("run", data, *flags, root / "reference")
    (root / "sitecustomize.py").write_text(FAULT_INJECTION)
    (root / "plain.sbatch").write_text(PLAIN_SCRIPT)
    (root / "list").write_text(f"{data}\n")
    for case in STOP_CASES + FATAL_CASES:
        script, library, fault = case
        directories[case] = directory = tmp_path_factory.mktemp("case")
        path = (root if script == "plain" else ROOT / "slurm") / f"{script}.sbatch"
        sbatch_flags = ["--nodes=2", "--ntasks=2", "--output=log", *(["--array=1"] if script == "array" else [])]
        source = root / "list" if script == "array" else "absent.csv" if fault == "bad input" else data
        env = LIBRARIES[library] | {"FAULT": fault, "PYTHONPATH": f"{root}:{ROOT}"}
        slurm("sbatch", *sbatch_flags, path, source, *flags, "out", env=env, cwd=directory)
    with suppress(AssertionError):  # the test of a case that hangs says so
        wait_for(lambda: time.sleep(1) or not slurm("squeue", "-h"), timeout=200)
    hanging = slurm("squeue", "-h", "-o", "%Z").split()
    slurm("scancel", "--user=root")
    return read_results(root / "reference"), {
        case: directory for case, directory in directories.items() if str(directory) not in hanging
    }


@pytest.mark.parametrize("case", STOP_CASES, ids=", ".join)
def test_every_kind_of_stop_ends_in_a_requeue(faulty_jobs, case):
    expected, ended = faulty_jobs
    assert case in ended, "it hangs"
    log = (ended[case] / "log").read_text()
    assert ("User defined signal 1" if "first moments" in case else "Resuming") in log, log
    assert (ended[case] / "out/summary.json").exists(), log
    assert read_results(ended[case] / "out") == expected
    assert not list(ended[case].glob(".hpcfs*"))


@pytest.mark.parametrize("case", FATAL_CASES, ids=", ".join)
def test_a_failure_or_scancel_is_not_requeued(faulty_jobs, case):
    _, ended = faulty_jobs
    assert case in ended, "it hangs or loops"
    log = (ended[case] / "log").read_text()
    assert log.count("No such file" if "bad input" in case else " to do on 2 MPI") == 1, log


@pytest.mark.parametrize("shell", ["srun -n 2 --pty $SHELL", "srun -n 2 --mpi=pmi2 --pty $SHELL", "salloc -n 2"])
def test_commands_typed_in_an_interactive_shell(slurm, tmp_path, shell):
    run = f"python -m hpcfs run {save_dataset(tmp_path / 'd.npz')} --method f-score --runs 0 --no-report --out"
    commands = [
        f"{run} alone",
        f"srun --overlap -n 2 --mpi=pmi2 {run} srun",
        f"mpirun -launcher fork -n 2 {run} mpirun",
    ]
    (tmp_path / "shell").write_text("\n".join(["#!/bin/bash", "[ -t 0 ] || exit 0", *commands, "exit"]))
    (tmp_path / "shell").chmod(0o755)
    terminal = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", "sh", "-c", shell]
    output = slurm(*terminal, env={"SHELL": f"{tmp_path}/shell"}, cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=200)
    assert f"alone: 1 run to do on {len(os.sched_getaffinity(0))} local thread" in output, output
    assert all(f"{name}: 1 run to do on 2 MPI ranks" in output for name in ("srun", "mpirun")), output


@pytest.mark.parametrize("launcher", ["mpirun -pmi-port", "srun --mpi=none", "srun --mpi=cray_shasta"])
def test_ranks_in_an_allocation_connect_or_report_that_they_cannot(slurm, tmp_path, launcher):
    command = f"{launcher} -n 2 python -m hpcfs doctor"
    slurm("sbatch", "--wait", "--ntasks=2", "--output=log", "--wrap", f"{command}; true", cwd=tmp_path)
    log = (tmp_path / "log").read_text()
    assert log.count("2 MPI ranks" if "mpirun" in launcher else "sees each as a job of its own") == 1, log
