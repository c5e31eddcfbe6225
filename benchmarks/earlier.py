"""Searches beside an earlier commit of hpcfs, on one thread: python earlier.py COMMIT [JOB ...]

Each job runs in a process of its own on either side, after a small one that loads or compiles the kernels.
The versions alternate, and the best time of each counts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from common import load_dataset, np, print_table, sparse

ROOT = Path(__file__).resolve().parents[1]
REPEATS = 2


def generate_dense(rows, columns, classes=2, effect=0.7, seed=1):
    """Return X and y with 16 informative columns, and four latent factors that are independent of y."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % classes
    X = rng.standard_normal((rows, columns), np.float32)
    X += 0.25 * rng.standard_normal((rows, 4), np.float32) @ rng.standard_normal((4, columns), np.float32)
    X[:, :16] += effect * rng.uniform(0.3, 1, 16) * (y[:, None] == np.arange(16) % classes)
    return X, y


def create_sfla_job(count, shuffles=0):
    settings = {"frogs": count, "memeplexes": min(2, count), "shuffles": shuffles}
    return lambda hpcfs, X, y: hpcfs.SFLASelector(**settings, n_jobs=1).fit(X, y).get_support(True)


def create_cso_job(evaluations):
    return lambda hpcfs, X, y: hpcfs.CSOSelector(evaluations=evaluations, n_jobs=1).fit(X, y).get_support(True)


def select_from_pool(hpcfs, X, y):
    """Run the first 300 of each criterion's 5,000 picks, which all cost the same."""
    settings = {"evaluations": 100, "settings": {"pool_cap": 300}}
    return hpcfs.CSOSelector(**settings, n_jobs=1).fit(X, y).get_support(True)


JOBS = {
    "sfla-tall": ("3,000 x 300, 40 frogs", lambda: generate_dense(3000, 300), create_sfla_job(40)),
    "sfla-medium": ("400 x 2,000, 100 frogs", lambda: generate_dense(400, 2000), create_sfla_job(100)),
    "sfla-classes": (
        "200 x 5,000, 8 classes, 10 frogs",
        lambda: generate_dense(200, 5000, 8, 2.5),
        create_sfla_job(10, 1),
    ),
    "sfla-colon": ("Colon, two memeplexes", lambda: load_dataset("colon"), create_sfla_job(100, 20)),
    "cso-tall": ("2,000 x 5,000", lambda: generate_dense(2000, 5000), create_cso_job(20_000)),
    "cso-start": ("The same, first 1,000 scores", lambda: generate_dense(2000, 5000), create_cso_job(1000)),
    "cso-colon": ("Colon", lambda: load_dataset("colon"), create_cso_job(20_000)),
    "cso-dorothea": ("Dorothea", lambda: load_dataset("dorothea"), create_cso_job(20_000)),
    "pool-wide": ("60 x 200,000", lambda: generate_dense(60, 200_000), select_from_pool),
    "pool-wide-200": ("200 x 200,000", lambda: generate_dense(200, 200_000), select_from_pool),
}


def measure_job(name):
    import hpcfs

    _, create, run = JOBS[name]
    X, y = create()
    run(hpcfs, X[:40, : 3000 if sparse.issparse(X) else 30], y[:40] % 2)
    start = time.process_time()
    panel = run(hpcfs, X, y)
    print(json.dumps([time.process_time() - start, panel.tolist()]))


def run_in_subprocess(source, name):
    command, environment = [sys.executable, __file__, "--measure", name], os.environ | {"PYTHONPATH": str(source)}
    return json.loads(subprocess.check_output(command, env=environment))


@contextmanager
def export_commit(commit):
    with tempfile.TemporaryDirectory() as directory:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "hpcfs"])
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        yield Path(directory)


def compare_with_commit(commit, names):
    with export_commit(commit) as earlier:
        rows = []
        for name in names or JOBS:
            results = [(run_in_subprocess(earlier, name), run_in_subprocess(ROOT, name)) for _ in range(REPEATS)]
            (before, old_panel), (now, panel) = map(min, zip(*results))
            rows.append([name, JOBS[name][0], before, now, before / now, panel == old_panel])
    print_table(rows, "job", "data", f"{commit} (s)", "now (s)", "ratio", "same panel")


if __name__ == "__main__":
    measure_job(sys.argv[2]) if sys.argv[1] == "--measure" else compare_with_commit(sys.argv[1], sys.argv[2:])
