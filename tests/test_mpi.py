import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import (
    MPIRUN,
    SMALL,
    SMALL_SWARM,
    kill_process_tree,
    read_csv_rows,
    read_results,
    read_summary,
    run_hpcfs,
    save_dataset,
    start_hpcfs,
    wait_for,
    wait_for_exit,
)
from scipy import sparse

from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.parallel.world import plan_groups
from hpcfs.selection.registry import METHODS


def build_patched_program(code):
    """Return Python arguments that run `code` on every rank, and then hpcfs."""
    return "-c", f"import os, sys\nrank = int(os.environ['PMI_RANK'])\n{code}\nfrom hpcfs.cli.main import main\nmain()"


@given(st.integers(1, 300), st.integers(1, 130))
def test_every_group_has_a_worker_and_a_task(tasks, workers):
    phases = plan_groups(tasks, workers)
    assert all(1 <= group_count <= workers for group_count in phases) and sum(phases) <= tasks


def test_every_method_is_the_same_on_any_number_of_ranks(tmp_path):
    data = save_dataset(tmp_path / "d.npz", samples=45, genes=200, classes=3)
    flags = ["--method", ",".join(METHODS), "--runs", 1, "--no-report", *SMALL]
    for ranks in (1, 2, 3, 5):
        run_hpcfs("run", data, "--out", tmp_path / str(ranks), *flags, ranks=ranks)
        assert read_results(tmp_path / str(ranks)) == read_results(tmp_path / "1")


def test_one_wide_sparse_search_is_the_same_when_divided_over_two_nodes(tmp_path):
    data = generate_planted_dataset(60, 80_000, effect=3)
    X = sparse.csr_array(np.quantile(data.X, 0.98, axis=0) < data.X)
    np.savez(tmp_path / "d.npz", X_data=X.data, X_indices=X.indices, X_indptr=X.indptr, X_shape=X.shape, y=data.y)
    flags = ["run", tmp_path / "d.npz", "--method", "cso,sfla,consensus", "--runs", 0, "--no-report", *SMALL, "--out"]
    flags[2:2] = ["--pool-cap", 1000]
    run_hpcfs(*flags, tmp_path / "1", "--threads", 1)
    assert "on 2 nodes" in run_hpcfs(*flags, tmp_path / "5", ranks=5, env={"MPIR_CVAR_NUM_CLIQUES": "2"})
    assert read_results(tmp_path / "5") == read_results(tmp_path / "1")


def test_frogs_are_the_same_on_more_ranks_than_memeplexes(tmp_path):
    flags = [
        "run",
        save_dataset(tmp_path / "d.npz"),
        "--method",
        "sfla",
        "--runs",
        0,
        "--shuffles",
        3,
        "--no-report",
        "--out",
    ]
    for ranks in (1, 12):
        run_hpcfs(*flags, tmp_path / str(ranks), ranks=ranks)
    assert read_results(tmp_path / "12") == read_results(tmp_path / "1")


@pytest.mark.parametrize("kills", [6, pytest.param(100, marks=pytest.mark.slow)])
def test_kills_at_random_moments_change_nothing(tmp_path, kills):
    rng, data = random.Random(kills), save_dataset(tmp_path / "d.npz", samples=80, genes=3000, effect=0.7)
    flags = ["run", data, "--method", "cso,sfla", "--runs", 1, "--shuffles", 4, "--no-report", "--out"]
    run_hpcfs(*flags, tmp_path / "reference")
    while kills:
        out = tmp_path / f"from-{kills}"
        while kills and not (out / "summary.json").exists():
            before = time.time_ns()
            job = start_hpcfs(*flags, out, "--checkpoint-every", 0.02, ranks=rng.randint(1, 3))
            manifest = out / "checkpoints/data-1/dataset.h5"
            wait_for(lambda: manifest.exists() and manifest.stat().st_mtime_ns > before - 10**7)  # noqa: B023
            time.sleep(rng.uniform(0, 1.8))
            kills -= job.poll() is None
            kill_process_tree(job)
        assert "damaged" not in run_hpcfs(*flags, out, ranks=2)
        assert read_results(out) == read_results(tmp_path / "reference")


def test_a_signal_to_mpirun_stops_all_ranks(tmp_path):
    out, flags = tmp_path / "out", ["--method", "cso", "--runs", 1, "--evaluations", 10**8]
    job = start_hpcfs("run", save_dataset(tmp_path / "d.npz"), "--out", out, *flags, "--checkpoint-every", 0.2, ranks=3)
    wait_for(lambda: len(list(out.glob("checkpoints/*/*/state.cso.h5"))) > 0, job)
    job.send_signal(signal.SIGUSR1)
    assert wait_for_exit(job, 75, timeout=5).count("hpcfs resume") == 1


def test_a_failure_on_a_worker_is_reported_once_and_costs_only_its_run(tmp_path):
    broken = "import hpcfs.selection.swarm.cso as cso\nif rank == 2: cso.CompetitiveSwarm.tell = lambda *_: 1 / 0"
    flags = ["run", save_dataset(tmp_path / "d.npz"), "--method", "cso,mrmr", "--runs", 0, *SMALL_SWARM]
    flags += ["--out", tmp_path / "out"]
    printed = run_hpcfs(*flags, ranks=3, program=build_patched_program(broken), code=1)
    assert printed.count("ZeroDivisionError") == 1 and list(read_summary(tmp_path / "out")["failed"]) == [
        "data-1/final/cso"
    ]
    assert {row["method"] for row in read_csv_rows(tmp_path / "out/selected.csv")} == {"mrmr"}
    assert "1 run to do" in run_hpcfs(*flags) and read_summary(tmp_path / "out")["complete"]


def test_a_failure_outside_any_run_ends_the_job(tmp_path):
    broken = "import hpcfs.workflow.execution.runner as runner\nif rank == 1: runner.Runner.run = lambda *_: 1 / 0"
    job = start_hpcfs(
        "run",
        save_dataset(tmp_path / "d.npz"),
        "--out",
        tmp_path / "out",
        ranks=3,
        program=build_patched_program(broken),
    )
    assert wait_for_exit(job, 1, timeout=60).count("ZeroDivisionError") == 1


@pytest.mark.parametrize("arguments", [["absent.csv"], ["absent.csv", "--sed", "1"], ["absent.toml"]])
def test_bad_input_is_reported_once(tmp_path, arguments):
    printed = run_hpcfs("run", *arguments, ranks=3, code=2, cwd=tmp_path)
    assert printed.count("\n") == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "names", [("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"), ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK")]
)
def test_a_launcher_of_another_mpi_is_detected(tmp_path, names):
    jobs = [start_hpcfs(cwd=tmp_path, env=zip(names, ("2", rank))) for rank in "01"]
    assert [wait_for_exit(job, 2).count("sees each as a job of its own") for job in jobs] == [1, 0]
    assert not list(tmp_path.iterdir())


def test_workers_import_only_what_they_use(tmp_path):
    program = build_patched_program(
        "import atexit\nheavy = {'sklearn', 'pandas', 'h5py', 'matplotlib'}\n"
        "atexit.register(lambda: os.write(1, f'{rank}: {sorted(heavy & set(sys.modules))}'.encode()))"
    )
    flags = ["--method", "cso,sfla,consensus", "--runs", 0, "--no-report", *SMALL]
    printed = run_hpcfs(
        "run", save_dataset(tmp_path / "d.npz"), "--out", tmp_path / "out", *flags, ranks=2, program=program
    )
    assert "0: ['h5py']" in printed and "1: []" in printed


def test_doctor_names_the_library_and_the_ranks():
    assert "Kernel cache" in run_hpcfs("doctor", env={"PATH": ""}, code=1)
    assert "2 MPI ranks on 1 node (MPICH" in run_hpcfs("doctor", ranks=2)
    assert "no library loads" in run_hpcfs("doctor", env={"MPI4PY_LIBMPI": "absent.so"})


@pytest.mark.parametrize(
    ("defect", "expected"),
    [
        ("mpi.MpiWorld._allocate_buffer = lambda *_: 1 / 0", "ZeroDivisionError"),
        ("mpi.broadcast = lambda comm, memory: comm.rank and memory.fill(0)", "wrong data"),
    ],
)
def test_doctor_transfers_data_between_its_ranks(defect, expected):
    program = build_patched_program(f"import hpcfs.parallel.mpi as mpi\n{defect}")
    printed = run_hpcfs("doctor", ranks=2, program=program, env=TWO_NODES, code=1)
    assert "PROBLEM  Transfers" in printed and expected in printed


def test_doctor_runs_a_job_under_mpirun(tmp_path):
    env = {"PATH": f"{Path(MPIRUN).parent}:{os.environ['PATH']}"}
    assert "ok       Trial job     finished on 2 ranks" in run_hpcfs("doctor", env=env, cwd=tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nif 'PMI_RANK' in os.environ:\n    os.write(2, b'no fabric found\\n')\n    os._exit(3)"
    )
    printed = run_hpcfs("doctor", env=env | {"PYTHONPATH": str(tmp_path)}, code=1)
    assert "PROBLEM  Trial job" in printed and "no fabric found" in printed


@pytest.mark.slow
def test_the_demo_on_64_ranks(tmp_path):
    run_hpcfs("demo", "--out", tmp_path / "1", ranks=1)
    job, peak = start_hpcfs(cwd=tmp_path, ranks=64), 0
    while job.poll() is None:
        try:
            peak = max(peak, sum(rank.memory_full_info().pss for rank in psutil.Process(job.pid).children(True)))
        except psutil.Error:
            continue
        time.sleep(2)
    wait_for_exit(job)
    print(f"64 ranks: {peak / 2**30:.2f} GiB")
    assert read_results(tmp_path / "hpcfs-demo") == read_results(tmp_path / "1") and peak < 6 * 2**30


# Makes every communicator refuse what a real one refuses at 2 GiB.
SMALL_COUNTS = """
from mpi4py import MPI
import hpcfs.parallel.mpi
LIMIT = 1001
if transfers := sys.modules.get("hpcfs.parallel.transfers"):
    transfers.PIECE_BYTES = LIMIT

def limit_collective(name):
    def call_collective(comm, *buffers):
        arrays = [buffer[0] if isinstance(buffer, list) else buffer for buffer in buffers if buffer is not None]
        assert max(array.nbytes for array in arrays) <= LIMIT, f"too much for {name}"
        return getattr(MPI.Intracomm, name)(comm, *buffers)
    return call_collective

names = ("Ibcast", "Iallgather", "Iallgatherv", "Igatherv")
MPI.COMM_WORLD = type("Limited", (MPI.Intracomm,), {name: limit_collective(name) for name in names})(MPI.COMM_WORLD)
"""
QUICK = ["--method", "cso,mrmr", "--runs", 0, "--no-report", *SMALL_SWARM, "--checkpoint-every", 0, "--out"]
TWO_NODES = {"MPIR_CVAR_NUM_CLIQUES": "2"}


@pytest.fixture(scope="module")
def serial_job(tmp_path_factory):
    """A data file, and the outcome of a quick job on it without MPI."""
    directory = tmp_path_factory.mktemp("serial")
    run_hpcfs("run", save_dataset(directory / "d.npz"), *QUICK, directory / "out")
    return directory / "d.npz", read_results(directory / "out")


DISPATCH_PROGRAM = """
import time, hpcfs.parallel.mpi as mpi
mpi.MIN_DISPATCH_RANKS = 3
workers = mpi.MpiWorld().workers
def delay_first_item(item):
    time.sleep(1.5 * (item == 0))
    return item, workers.rank
items, ranks = zip(*workers.map(delay_first_item, range(9)))
assert items == tuple(range(9)) and ranks == (1, *[2] * 8), ranks
try:
    with workers.propagate_errors():
        workers.map(lambda item: 1 / (item - 4), range(9))
except mpi.JobFailedError as error:
    assert "ZeroDivisionError" in str(error) and workers.map(abs, range(-5, 0)) == [5, 4, 3, 2, 1]
    print("reported")
for failing in range(2):
    try:
        with workers.propagate_errors():
            if workers.rank == failing:
                raise OSError("the disk is full")
            workers.map(abs, range(9))
    except OSError:
        print("reported")
"""


def test_a_large_group_dispatches_items_to_idle_ranks():
    assert wait_for_exit(start_hpcfs(ranks=3, program=("-c", DISPATCH_PROGRAM)), timeout=60).count("reported") == 9


def test_a_swarm_is_the_same_on_more_ranks_than_it_has_losers(tmp_path):
    data = save_dataset(tmp_path / "d.npz", samples=1010, genes=40)
    job = [data, "--method", "cso", "--particles", 4, "--evaluations", 40, "--runs", 0, "--no-report", "--out"]
    tracing = (
        "import hpcfs.scoring.pieces as pieces\noriginal = pieces.count_partitions\n"
        "pieces.count_partitions = lambda *arguments: print(' partitioned ') or original(*arguments)"
    )
    run_hpcfs("run", *job, tmp_path / "one", "--threads", 1)
    assert (
        "partitioned"
        in run_hpcfs("run", *job, tmp_path / "three", ranks=3, program=build_patched_program(tracing)).split()
    )
    assert read_results(tmp_path / "three") == read_results(tmp_path / "one")


def test_every_collective_is_split_into_chunks(serial_job, tmp_path):
    run_hpcfs(
        "run", serial_job[0], *QUICK, tmp_path, ranks=3, program=build_patched_program(SMALL_COUNTS), env=TWO_NODES
    )
    assert read_results(tmp_path) == serial_job[1]


FULL_DEV_SHM = "import shutil, types\nshutil.disk_usage = lambda _: types.SimpleNamespace(free=0)\n"
NO_MEMFD = "import hpcfs.parallel.memory as memory\nmemory._LIBC = object()\n"
# Rank 0 writes after the copy, so only shared memory shows the value on rank 1.
SHARING_PROBE = """
import numpy as np
from hpcfs.parallel.joining import connect_world
vars(os).pop("memfd_create", None)
world = connect_world()
(array,) = world.share_arrays([np.zeros(1000)] if rank == 0 else None)
world.workers.run_on_root(lambda: array.fill(1))
print(f"[{rank}: {array.sum():.0f}]")
sys.exit()
"""


@pytest.mark.parametrize("setup", [FULL_DEV_SHM, NO_MEMFD], ids=["full /dev/shm", "no memfd"])
def test_ranks_share_memory_without_a_warning(setup):
    printed = run_hpcfs(ranks=2, program=build_patched_program(setup + SHARING_PROBE))
    assert "[1: 1000]" in printed and "own copy" not in printed and not list(Path("/dev/shm").glob("hpcfs-*"))


@pytest.mark.parametrize(("setup", "warning_count"), [("", 0), (NO_MEMFD, 1)], ids=["memfd", "private copies"])
def test_a_full_dev_shm_falls_back_to_other_memory(serial_job, tmp_path, setup, warning_count):
    printed = run_hpcfs(
        "run",
        serial_job[0],
        *QUICK,
        tmp_path,
        ranks=3,
        program=build_patched_program(FULL_DEV_SHM + setup),
        env=TWO_NODES,
    )
    assert printed.count("each rank holds its own copy") == warning_count and read_results(tmp_path) == serial_job[1]


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Debian's openmpi-bin")
def test_open_mpi_needs_no_one_sided_component(serial_job, tmp_path):
    env = {
        "MPI4PY_LIBMPI": "libmpi.so.40",
        "OMPI_MCA_osc": "ucx",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    command = [
        "mpirun.openmpi",
        "--oversubscribe",
        "-n",
        2,
        sys.executable,
        "-m",
        "hpcfs",
        "run",
        serial_job[0],
        *QUICK,
    ]
    result = subprocess.run(
        [*map(str, command), tmp_path], env=os.environ | env, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0 and "(Open MPI" in result.stderr, result.stderr
    assert read_results(tmp_path) == serial_job[1] and "own copy" not in result.stderr


@pytest.mark.slow
def test_data_larger_than_a_real_dev_shm(tmp_path):
    """Needs the right to mount, in a namespace of its own."""
    data = save_dataset(tmp_path / "d.npz", samples=400, genes=60_000)
    job = f"{MPIRUN} -n 2 {sys.executable} -m hpcfs run {data} --method f-score --runs 0 --no-report --out out"
    command = ["unshare", "--mount", "sh", "-c", f"mount -t tmpfs -o size=64m none /dev/shm && {job}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0 and "own copy" not in result.stderr, result.stdout + result.stderr


def test_a_signal_to_one_rank_in_a_long_step_ends_each_rank_of_an_srun_with_75(serial_job, tmp_path):
    """The ranks only print their exit code: unlike srun, mpirun kills the slower rank once one exits."""
    stuck = (
        "import signal, time, hpcfs.selection.swarm.cso as cso\n"
        "cso.CompetitiveSwarm.tell = lambda *_: (rank and os.kill(os.getpid(), signal.SIGUSR1), time.sleep(100))\n"
        "del os.environ['MPI_LOCALNRANKS']\n"
        "os.environ.update(SLURM_STEP_NUM_TASKS='2', SLURM_PROCID=str(rank))\n"
        "os._exit = lambda code: (os.write(1, f'rank {rank} exits {code}\\n'.encode()), time.sleep(100))"
    )
    note = tmp_path / "note"
    job = start_hpcfs(
        "run",
        serial_job[0],
        *QUICK,
        tmp_path / "out",
        ranks=2,
        program=build_patched_program(stuck),
        env={"HPCFS_STOP_NOTE": str(note)},
    )
    try:
        assert {job.stdout.readline(), job.stdout.readline()} == {"rank 0 exits 75\n", "rank 1 exits 75\n"}
    finally:
        kill_process_tree(job)
    assert note.exists()


def test_hydras_pmi_port_starts_one_job():
    assert "2 MPI ranks" in run_hpcfs("doctor", ranks=2, mpirun_flags=["-pmi-port"])
