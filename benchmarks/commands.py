"""Whole commands, from start to exit: ranks, the peers' pipeline, checkpoints, start-up and large inputs.

Needs GNU time.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from common import get_data_path, load_dataset, measure_seconds, np, print_table, sparse
from filters import PEER, run_praznik

import hpcfs
from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.matrix.blocks import to_arrays

SCRATCH = tempfile.TemporaryDirectory()
OUTPUT = Path(SCRATCH.name, "out")


def time_command(*command):
    """Return a command's seconds, and the peak MiB of its largest process."""
    process = subprocess.run(["time", "-f", "%e %M", *map(str, command)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    elapsed, kib = process.stderr.split()[-2:]
    return float(elapsed), int(kib) // 1024


def time_job(ranks, *arguments):
    shutil.rmtree(OUTPUT, ignore_errors=True)
    return time_command("mpirun", "-n", ranks, sys.executable, "-m", "hpcfs", "run", *arguments, "--out", OUTPUT)


def compare_rank_counts(*arguments, repeats=2):
    """Alternate one and two ranks, and return the best time of each, their ratio and the peak MiB."""
    one, two = zip(*((time_job(1, *arguments), time_job(2, *arguments)) for _ in range(repeats)))
    return min(one)[0], min(two)[0], min(one)[0] / min(two)[0], min(one)[1]


def estimate_peer_seconds(pool, selected):
    """Estimate the cso job on Dorothea from timed slices of praznik and cross_val_score."""
    from sklearn.model_selection import cross_val_score
    from sklearn.neighbors import KNeighborsClassifier

    (X, y), rng = load_dataset("dorothea"), np.random.default_rng(0)
    peer_results = run_praznik(X, y, 12)
    seconds_per_pick = sum(peer_results[peer_criterion][0] for peer_criterion in PEER.values())
    # A full ranking of the pool looks at half of it in an average pick.
    filters = seconds_per_pick * (5000 + pool * pool / 2 / X.shape[1])
    X, subsets = X.tocsc(), [rng.choice(X.shape[1], selected, replace=False) for _ in range(10)]
    scores = measure_seconds(
        lambda: [cross_val_score(KNeighborsClassifier(), X[:, s], y, cv=10) for s in subsets], repeats=2
    )
    return filters + scores / len(subsets) * 20_000


def benchmark_dorothea():
    import h5py

    rows = []
    for method in ("sfla", "cso"):
        flags = ["--method", method, "--runs", 0, "--test", get_data_path("dorothea-valid")]
        times = compare_rank_counts(get_data_path("dorothea"), *flags)
        score = json.loads((OUTPUT / "summary.json").read_text())["datasets"][0]["methods"][0]["test"]
        rows.append([method, *times, score["balanced_accuracy"]])
    print_table(rows, "Dorothea", "1 rank (s)", "2 ranks (s)", "ratio", "MiB", "validation balanced accuracy")
    with h5py.File(OUTPUT / "results.h5") as file:
        peers = estimate_peer_seconds(*(len(file[f"data-1/final/cso/{name}"]) for name in ("weights", "columns")))
    print_table([[round(peers), peers / rows[-1][1]]], "praznik and cross_val_score (s, estimated)", "ratio to cso")


def benchmark_study():
    flags = [get_data_path("lung"), "--method", "cso", "--runs", 40]
    print_table(
        [["Lung, cso", *compare_rank_counts(*flags, repeats=1)]], "40 runs", "1 rank (s)", "2 ranks (s)", "ratio", "MiB"
    )


def benchmark_checkpoints():
    """Time the workers' checkpoint writes, in a new directory and in one with 1,000 finished runs."""
    script = """if True:
        import atexit, sys, time, hpcfs.cli.main as main
        main.limit_library_threads()
        from hpcfs.storage.writer import Writer
        from hpcfs.workflow.execution.runner import Runner
        spent = {}
        def instrument(kind, name):
            original = getattr(kind, name)
            def run_timed(*args):
                start = time.perf_counter()
                original(*args)
                spent[name] = spent.get(name, 0) + time.perf_counter() - start
            setattr(kind, name, run_timed)
        instrument(Writer, "save"), instrument(Runner, "run")
        atexit.register(lambda: print(100 * spent["save"] / spent["run"]))
        main.main()"""

    def measure_save_percent(*flags):
        command = [sys.executable, "-c", script, "run", get_data_path("mirna-alzheimer"), "--method", "cso"]
        output = subprocess.check_output([*command, "--out", OUTPUT, "--no-report", *flags], stderr=subprocess.DEVNULL)
        return float(output.split()[-1])

    shutil.rmtree(OUTPUT, ignore_errors=True)
    fresh = measure_save_percent("--runs", "40", "--threads", "1")
    # Only the existence of finished runs matters, so they are copies.
    runs = OUTPUT / "checkpoints/data-1"
    for run in range(41, 1001):
        shutil.copytree(runs / "run-0001", runs / f"run-{run:04}")
    resumed = measure_save_percent("--runs", "1040", "--threads", "1")
    print_table([[fresh, resumed]], "saving, % of the time: new", "after 1,000 runs")


def benchmark_start_up():
    time_job(1, get_data_path("colon"), "--no-report")
    commands = {"numpy and h5py": ["-c", "import numpy, h5py"]}
    commands |= {
        " ".join(c[:2]): ["-m", "hpcfs", *c] for c in (["--help"], ["run", "--help"], ["status", "--", OUTPUT])
    }
    times = {name: min(time_command(sys.executable, *c)[0] for _ in range(9)) for name, c in commands.items()}
    rows = [[name, elapsed, elapsed / times["numpy and h5py"]] for name, elapsed in times.items()]
    print_table(rows, "command", "seconds", "ratio")


def save_dataset(name, X, y):
    parts = {"X": X} if not sparse.issparse(X) else to_arrays(X)
    np.savez(path := Path(SCRATCH.name, f"{name}.npz"), **parts, y=y)
    return path


def generate_sparse(rows, columns, density, counts=False):
    rng, y = np.random.default_rng(0), np.arange(rows) % 2
    noise = sparse.random_array((rows, columns - 20), density=density, rng=rng, dtype=np.float32, format="csc")
    X = sparse.hstack([noise, sparse.csc_array(rng.random((rows, 20)) < 0.05 + 0.2 * y[:, None])], "csr")
    X.data[:] = rng.geometric(0.3, X.nnz) if counts else 1
    return X, y


def generate_planted(rows, columns, classes=2):
    data = generate_planted_dataset(rows, columns, 10, classes=classes, effect=0.7 if classes == 2 else 2)
    return data.X.astype(np.float32), data.y


def _benchmark_methods(generators, methods, ranks):
    """Time one selection by each of `methods`. sfla makes only its first 100 frogs, a fortieth of its work."""
    rows = []
    for name, create in generators.items():
        path = save_dataset("generated", *create())
        for method in methods:
            budget = ["--shuffles", 0] if method == "sfla" else []
            rows.append([name, method, *time_job(ranks, path, "--method", method, "--runs", 0, "--no-report", *budget)])
            print(*rows[-1], file=sys.stderr, flush=True)
    print_table(rows, "data", "method", f"seconds on {ranks} ranks", "MiB of the largest")


def benchmark_large():
    generators = {
        "sparse 2,000 x 1,000,000": lambda: generate_sparse(2000, 1_000_000, 0.002),
        "dense 1,000 x 50,000": lambda: generate_planted(1000, 50_000),
    }
    _benchmark_methods(generators, sys.argv[2:] or ["consensus", "cso", "sfla"], 2)


def benchmark_shapes():
    generators = {
        "tiny 20 x 30": lambda: generate_planted(20, 30),
        "tall 5,000 x 500": lambda: generate_planted(5000, 500),
        "wide 60 x 200,000": lambda: generate_planted(60, 200_000),
        "counts 500 x 20,000": lambda: generate_sparse(500, 20_000, 0.05, counts=True),
        "ten classes 200 x 5,000": lambda: generate_planted(200, 5000, 10),
    }
    _benchmark_methods(generators, sys.argv[2:] or ["consensus", "cso", "sfla"], 2)


def benchmark_reading():
    import pandas as pd

    path, sheet, rows = Path(SCRATCH.name, "table.csv"), Path(SCRATCH.name, "sheet.csv"), []
    frame = pd.DataFrame(np.random.default_rng(0).normal(8, 2, (200, 50_000)).round(4)).add_prefix("gene")
    frame = frame.rename(index="s{}".format)
    pd.Series(["a", "b"] * 100, frame.index, name="class").to_csv(sheet)
    script = "import hpcfs.readers.loading as l, sys; sys.argv[1:] and l.load(sys.argv[1], labels=sys.argv[2])"
    tables = {"samples in rows": frame, "genes in rows": frame.T, "counts, genes in rows": (2**frame.T).astype(int)}
    for name, table in tables.items():
        table.to_csv(path)
        hpcfs_time = measure_seconds(hpcfs.load, path, labels=sheet, repeats=3)
        peer_time = measure_seconds(pd.read_csv, path, index_col=0, repeats=3)
        memory = (
            time_command(sys.executable, "-c", script, path, sheet)[1] - time_command(sys.executable, "-c", script)[1]
        )
        rows.append([name, hpcfs_time, peer_time, peer_time / hpcfs_time, memory * 2**20 / 80e6])
    print_table(rows, "200 x 50,000", "hpcfs.load (s)", "pandas.read_csv (s)", "ratio", "memory / matrix")


if __name__ == "__main__":
    globals()[f"benchmark_{sys.argv[1]}"]()
