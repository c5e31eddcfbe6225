"""Large data, as whole commands on one thread: python large.py PART ARGUMENT...

genotypes PREFIX ADELIE_PYTHON   PREFIX.bed and PREFIX-test.bed, with a continuous phenotype, beside adelie
tall                             20,000 x 2,000 dense values, beside liblinear
earlier COMMIT                   a wide file and single-cell counts, beside an earlier commit
glmnet                           the elastic net's path on public data, beside R's glmnet
projection PREFIX                the default eleven splits on 64 simulated ranks
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import load_dataset, np, print_table, sparse
from earlier import ROOT, export_commit

HERE = Path(__file__).parent
ONE_SELECTION = ["--runs", 0]


def time_job(directory, *arguments, ranks=1, root=ROOT):
    """Return the seconds of a job, its test score and its panel size."""
    out = Path(tempfile.mkdtemp(dir=directory))
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    command = [*launcher, sys.executable, "-m", "hpcfs", "run", *arguments, "--threads", 1, "--no-report", "--out", out]
    start = time.perf_counter()
    subprocess.run(
        list(map(str, command)), check=True, capture_output=True, cwd=root, env=os.environ | {"PYTHONPATH": root}
    )
    seconds = time.perf_counter() - start
    [method] = json.loads((out / "summary.json").read_text())["datasets"][0]["methods"]
    score = next(method["test"][name] for name in ("r2", "balanced_accuracy") if name in method["test"])
    return seconds, 100 * score, len((out / "selected.csv").read_text().splitlines()) - 1


def compare_genotypes(directory, prefix, adelie_python):
    data = [Path(f"{prefix}.bed").resolve(), "--test", Path(f"{prefix}-test.bed").resolve()]
    time_job(directory, *data, *ONE_SELECTION)  # compiles the kernels
    seconds, r2, size = subprocess.check_output([adelie_python, HERE / "adelie_path.py", prefix, directory]).split()
    rows = [
        ["adelie", float(seconds), 100 * float(r2), int(size)],
        ["consensus", *time_job(directory, *data, *ONE_SELECTION)],
        ["elastic-net", *time_job(directory, *data, *ONE_SELECTION, "--method", "elastic-net")],
        ["eleven splits", *time_job(directory, *data)],
        ["eleven splits, two ranks", *time_job(directory, *data, ranks=2)],
    ]
    print_table(rows, "job", "seconds", "test R²", "variants")


def compare_tall(directory):
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    X, slopes = rng.standard_normal((30_000, 2000), np.float32), np.append(rng.normal(size=150), np.zeros(1850))
    y = 1.8 * X @ slopes / np.linalg.norm(slopes) > rng.logistic(size=len(X))
    for name, rows in (("train", slice(20_000)), ("test", slice(20_000, None))):
        np.savez(directory / f"{name}.npz", X=X[rows], y=y[rows])
    rows = []
    for cost in (0.005, 0.01, 0.02):
        start = time.perf_counter()
        model = LogisticRegression(C=cost, l1_ratio=1, solver="liblinear").fit(X[:20_000], y[:20_000])
        seconds, score = time.perf_counter() - start, 100 * model.score(X[20_000:], y[20_000:])
        rows.append([f"liblinear, C = {cost}", seconds, score, np.count_nonzero(model.coef_)])
    arguments = directory / "train.npz", "--test", directory / "test.npz", *ONE_SELECTION
    print_table(
        [*rows, ["consensus", *min(time_job(directory, *arguments) for _ in range(3))]],
        "job",
        "seconds",
        "accuracy",
        "features",
    )


def write_wide_file(path, rng, row_count):
    y, X = np.arange(row_count) % 2, np.lib.format.open_memmap(path, "w+", np.float32, (row_count, 10**6))
    for row, label in zip(X, y):
        row[:] = rng.standard_normal(len(row), np.float32)
        row[::25_000] += 0.35 * label
    return y


def write_cell_counts(path, rng, row_count):
    """Write counts of 20,000 genes, 5% of them non-zero, for 20 cell types that come in similar pairs."""
    type_rng = np.random.default_rng(0)
    rates, sizes = np.tile(type_rng.lognormal(-4.2, 1.7, 20_000), (20, 1)), type_rng.dirichlet(np.full(20, 3))
    rates *= np.repeat(type_rng.lognormal(0, type_rng.random((10, 20_000)) < 0.01), 2, axis=0)
    rates *= type_rng.lognormal(0, type_rng.random(rates.shape) < 0.0015)
    y = rng.choice(20, row_count, p=sizes)
    parts = (rng.poisson(rates[part] * rng.lognormal(0, 0.3, (len(part), 1))) for part in np.array_split(y, 50))
    sparse.save_npz(path, sparse.vstack([sparse.csr_array(part, dtype=np.float32) for part in parts]), compressed=False)
    return y


def compare_earlier(directory, commit):
    rows, rng = [], np.random.default_rng(1)
    for write, suffix, sizes in ((write_wide_file, "npy", (1000, 300)), (write_cell_counts, "npz", (100_000, 10_000))):
        paths = [directory / f"{name}.{suffix}" for name in ("train", "test")]
        for path, size in zip(paths, sizes):
            np.savetxt(path.with_suffix(".txt"), write(path, rng, size), "class-%d")
        arguments = [
            paths[0],
            "--labels",
            directory / "train.txt",
            "--test",
            paths[1],
            "--test-labels",
            directory / "test.txt",
        ]
        with export_commit(commit) as earlier:
            old, new = (time_job(directory, *arguments, *ONE_SELECTION, root=root) for root in (earlier, ROOT))
        rows.append([write.__name__, *old, *new, old[0] / new[0]])
    print_table(rows, "data", "earlier (s)", "score", "features", "now (s)", "score", "features", "ratio")


def compare_glmnet(directory):
    from hpcfs.data.arguments import build_sample_set
    from hpcfs.preprocessing.preprocessor import Preprocessor
    from hpcfs.selection.filter_cache import FilterCache
    from hpcfs.selection.parameters import MethodSettings
    from hpcfs.selection.registry import METHODS
    from hpcfs.selection.selector import create_selector
    from hpcfs.selection.task import SelectionTask

    (colon, labels), rng, rows = load_dataset("colon"), np.random.default_rng(0), []
    signal = (colon / colon.std(axis=0))[:, :5].sum(axis=1) + rng.normal(size=len(colon))
    survival = np.rec.fromarrays([rng.random(len(colon)) < 0.8, np.exp(-signal / 3)], names="event,time")
    jobs = {
        "binomial": (colon, labels),
        "multinomial": load_dataset("srbct"),
        "gaussian": (colon, signal),
        "cox": (colon, survival),
    }
    for family, (X, y) in jobs.items():
        samples = build_sample_set(X, y)
        filters = FilterCache(SelectionTask(Preprocessor(samples), MethodSettings(class_weight="none")))
        path = filters.run_fit(create_selector(METHODS["elastic-net"], filters).create_fit())
        values = samples.target.values
        values = (values - values.mean()) / values.std() if family == "gaussian" else values
        arrays = {"x": (X - X.mean(axis=0)) / X.std(axis=0), "y": values, "ratios": path.penalties / path.penalties[0]}
        for name, array in arrays.items():
            np.savetxt(directory / f"{name}.txt", array)
        subprocess.run(["Rscript", HERE / "glmnet_path.R", directory, family, "0.5"], check=True)
        fitted = np.zeros((*path.coefficients.shape[:2], X.shape[1]))
        fitted[:, :, path.columns] = path.coefficients * (0.5 if family in ("gaussian", "multinomial") else 1)
        expected = np.loadtxt(directory / "beta.txt").reshape(fitted.shape)
        rows.append([family, len(fitted), np.abs(expected).max(), np.abs(fitted - expected).max()])
    print_table(rows, "family", "steps", "largest coefficient", "largest difference")


def project_genotypes(directory, prefix):
    """Run the job once. Shared work is timed on a simulated group, and each split's own task as on one rank."""
    from scaling import BYTES_PER_SECOND, CALL_SECONDS, HOP_SECONDS, RANKS, SimulatedGroup

    from hpcfs.parallel.groups import SERIAL_GROUP
    from hpcfs.parallel.world import World
    from hpcfs.report.outputs import run_and_report
    from hpcfs.workflow.assembly import create_job
    from hpcfs.workflow.execution.launch import Launch
    from hpcfs.workflow.execution.stopping import StopController

    group, task_seconds = SimulatedGroup(RANKS, {}), []

    class SimulatedWorld(World):
        def run_with_helpers(self, function):
            function(group)

        def run_in_groups(self, phases, work):
            if phases == [1]:
                return work(group, 0, 0)
            for index in range(phases[0]):
                start = time.process_time()
                work(SERIAL_GROUP, 0, index)
                task_seconds.append(time.process_time() - start)

    job = create_job([f"{prefix}.bed"], {"out": str(directory / "out"), "report": False, "checkpoint_every": 1e9})
    run_and_report(Launch(SimulatedWorld(RANKS), job, StopController(), {}))
    total, spent = time.process_time(), group.spent
    serial = total - spent["inside"] - sum(task_seconds)
    network = (CALL_SECONDS + HOP_SECONDS * math.log2(RANKS)) * spent["messages"] + spent["bytes"] / BYTES_PER_SECOND
    parts = [serial, spent["slowest"], max(task_seconds), network]
    print_table(
        [[total, sum(parts), total / sum(parts), *parts]],
        "1 rank (s)",
        "64 ranks (s)",
        "speed-up",
        "serial",
        "shared",
        "slowest split",
        "network",
    )


if __name__ == "__main__":
    parts = {
        "genotypes": compare_genotypes,
        "tall": compare_tall,
        "earlier": compare_earlier,
        "glmnet": compare_glmnet,
        "projection": project_genotypes,
    }
    with tempfile.TemporaryDirectory() as temporary:
        parts[sys.argv[1]](Path(temporary), *sys.argv[2:])
