"""The kernel cache, its lock and Ctrl-C handling, tested on a small kernel module in subprocesses."""

import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest
from running import ROOT, kill_process_tree, start_hpcfs, wait_for, wait_for_exit

import hpcfs
from hpcfs.kernels.jit import kernel
from hpcfs.stage import PauseTimer

KERNEL_SOURCE = '''
import logging, os, time
from pathlib import Path
import numpy as np
from numba.extending import overload
from hpcfs.kernels.jit import jit_separately, kernel
from hpcfs.kernels.simd import load, splat, store

logging.basicConfig(level=logging.INFO)

def block_compilation(): ...

@overload(block_compilation)
def _block_compilation():
    """Block the compilation of the caller until the file $GATE exists."""
    Path(f"compiling-{os.getpid()}").touch()
    while not Path(os.environ.get("GATE", ".")).exists():
        time.sleep(0.01)
    return lambda: None

@kernel
def double(x):
    block_compilation()
    return 2 * x

@kernel
def read(values, index):
    store(np.empty(4), 0, load(values, index, 4))

@kernel
def write(values, index):
    store(values, index, splat(1.0, 4))

@jit_separately
def get_item(values, index):
    block_compilation()
    if index >= len(values):
        raise IndexError("out of range")
    return values[index]

@kernel
def get_once(values, index):
    return get_item(values, index)

@kernel
def get_twice(values, index):
    return get_item(values, index) + get_item(values.astype(np.int32), index)

def sleep_forever():
    Path("idle").touch()
    time.sleep(600)
'''
CALL_DOUBLE = "print('=', double(21))"


@pytest.fixture
def start_process(tmp_path):
    """Return a function that starts a subprocess, which imports KERNEL_SOURCE and runs `code`."""
    (tmp_path / "toy.py").write_text(KERNEL_SOURCE)
    defaults = {"NUMBA_CACHE_DIR": tmp_path / "cache", "TMPDIR": tmp_path, "PYTHONPATH": ROOT, "NUMBA_BOUNDSCHECK": 0}
    started = []

    def start_with_kernels(code=CALL_DOUBLE, **env):
        env = {name: str(value) for name, value in (defaults | env).items()}
        enable_sigint = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
        started.append(
            start_hpcfs(program=("-c", f"{enable_sigint}\nfrom toy import *\n{code}"), env=env, cwd=tmp_path)
        )
        return started[-1]

    yield start_with_kernels
    for process in started:
        if process.poll() is None:
            kill_process_tree(process)


def start_blocked_compile(start_process, directory, code=CALL_DOUBLE, **env):
    """Return a process that blocks during compilation until the file `go` exists in `directory`."""
    process = start_process(code, GATE="go", **env)
    wait_for((directory / f"compiling-{process.pid}").exists, process)
    return process


def read_output(process):
    return wait_for_exit(process, timeout=60)  # half of LOCK_TIMEOUT_SECONDS


def test_node_compiles_once_and_logs_the_lock_owner(start_process, tmp_path):
    first = start_blocked_compile(start_process, tmp_path)
    second = start_process()
    assert f"Waiting for process {first.pid}, which is compiling toy.double" in second.stderr.readline()
    (tmp_path / "go").touch()
    assert "= 42" in read_output(first) and "= 42" in read_output(second)
    assert len(list(tmp_path.glob("compiling-*"))) == 1


def test_failed_compile_releases_the_lock(start_process, tmp_path):
    failing = "try: double(None)\nexcept Exception: print('refused')\n"
    idle_process = start_process(failing + "sleep_forever()")
    wait_for((tmp_path / "idle").exists, idle_process)
    assert "refused" in read_output(start_process(failing))


def test_interrupted_compile_releases_the_lock(start_process, tmp_path):
    idle_process = start_blocked_compile(
        start_process, tmp_path, "try: double(21)\nexcept KeyboardInterrupt: sleep_forever()"
    )
    idle_process.send_signal(signal.SIGINT)
    wait_for((tmp_path / "idle").exists, idle_process)
    assert "= 42" in read_output(start_process())


def test_lock_is_per_entry_and_times_out(start_process, tmp_path):
    start_blocked_compile(start_process, tmp_path)
    assert "Waiting" not in read_output(start_process(NUMBA_CACHE_DIR=tmp_path / "other"))
    assert "Waiting" not in read_output(start_process("double(0.5)"))
    text = read_output(
        start_process(f"from hpcfs.kernels import cache; cache.LOCK_TIMEOUT_SECONDS = 0.2; {CALL_DOUBLE}")
    )
    assert "compiling it here too" in text and "= 42" in text


@pytest.mark.parametrize(
    ("code", "env"), [(CALL_DOUBLE, {"NUMBA_CPU_NAME": "generic"}), ("double(0.5)", {})], ids=["cpu", "types"]
)
def test_two_nodes_that_share_a_cache_never_write_the_same_file(start_process, tmp_path, code, env):
    """Start both nodes from an empty cache, as in a race, and check that their files can be merged without loss."""
    cache, first_cache = tmp_path / "cache", tmp_path / "own"
    read_output(start_process())
    cache.rename(first_cache)
    read_output(start_process(code, **env))
    for path in filter(lambda path: path.is_file(), list(first_cache.rglob("*"))):
        target = cache / path.relative_to(first_cache)
        assert not target.exists()
        path.rename(target)
    assert "Compiling" not in read_output(start_process()) + read_output(start_process(code, **env))


def test_corrupt_and_stale_entries_are_replaced(start_process, tmp_path):
    read_output(start_process())
    for path in filter(lambda path: path.is_file(), (tmp_path / "cache").rglob("*")):
        path.write_bytes(path.read_bytes()[:-100])
    assert "= 42" in read_output(start_process())
    assert "Compiling" not in read_output(start_process())
    (tmp_path / "toy.py").write_text(KERNEL_SOURCE.replace("2 * x", "10 * x"))
    assert "= 210" in read_output(start_process())


def test_separately_compiled_helper_is_shared_and_rebuilt_if_missing(start_process, tmp_path):
    code = "values = np.arange(3) + 0.25\nprint('=', get_once(values, 1), get_twice(values, 2))"
    assert "= 1.25" in read_output(start_process("print('=', get_once(np.arange(3) + 0.25, 1))"))
    assert "= 1.25 4.25" in read_output(start_process(code))
    entries = list(tmp_path.rglob("toy.get_item-*"))
    assert len(entries) == 2 and "Compiling" not in read_output(start_process(code))
    for entry in entries:
        entry.unlink()
    assert "= 1.25 4.25" in read_output(start_process(code))
    assert "IndexError: out of range" in wait_for_exit(start_process("get_twice(np.zeros(3), 3)"), 1)


def test_simd_bounds_checks_apply_after_unchecked_code_was_cached(start_process):
    code = """
values = np.zeros(24)[8:16]
for access in (read, write):
    for index in (-1, 0, 4, 5):
        try: access(values, index)
        except IndexError: print("outside", access.__name__, index)
"""
    assert "outside" not in read_output(start_process(code))
    errors = [
        line
        for line in read_output(start_process(code, NUMBA_BOUNDSCHECK=1)).splitlines()
        if line.startswith("outside")
    ]
    assert errors == ["outside read -1", "outside read 5", "outside write -1", "outside write 5"]


def test_ctrl_c_in_a_callback_from_llvm_is_not_lost(start_process):
    code = """
engine = double.targetctx.codegen()._engine
engine.set_object_cache(lambda *_: signal.raise_signal(signal.SIGINT), lambda _: None)
try: double(21)
except KeyboardInterrupt: print("stopped")
"""
    assert "stopped" in read_output(start_process(code))


def test_a_kernel_may_not_return_arrays():
    @kernel
    def return_array(values):
        return 1, values

    with pytest.raises(TypeError, match="may return only numbers"):
        return_array(np.zeros(1))


@pytest.mark.parametrize("call", ["frogs", "fitness"])
def test_ctrl_c_at_any_moment_is_a_keyboard_interrupt(call):
    X, y = np.random.default_rng(0).normal(size=(150, 60)), np.arange(150) % 2
    fitness, selector = hpcfs.Fitness(X, y, "svm"), hpcfs.SFLASelector(frogs=10, memeplexes=2, shuffles=1)
    workload = {"frogs": lambda: selector.fit(X, y), "fitness": lambda: fitness(range(60))}[call]
    workload()
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for attempt in range(10):
            deadline = time.monotonic() + 30
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.03 + 0.007 * attempt)
                while time.monotonic() < deadline:
                    workload()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_active_time_excludes_compilation(monkeypatch):
    now, pauses = [0.0], PauseTimer()
    monkeypatch.setattr("hpcfs.stage.time", SimpleNamespace(monotonic=lambda: now[0]))
    now[0] = 2.0
    with pauses.pause():
        with pauses.pause():
            now[0] = 30.0
        assert (pauses.get_active_time(), pauses.seconds_paused) == (2, 28)
    now[0] = 33.0
    assert (pauses.get_active_time(), pauses.seconds_paused) == (5, 0)
