"""The default method on one thread: python default.py glmnet [SET ...], or python default.py job COMMIT

`glmnet` times one selection, with its size, beside cv.glmnet, and needs Rscript with glmnet.
`job` times whole jobs on Colon beside an earlier commit, the first with no kernel compiled.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import get_data_path, measure_seconds, np, print_table, sparse
from earlier import ROOT, export_commit

import hpcfs
from hpcfs.data.labels import encode_labels
from hpcfs.matrix.blocks import to_arrays


def time_glmnet(X, y):
    if y.dtype.names:
        family, outcome = "cox", {"y": y["time"] + 1e-6, "event": y["event"]}
    elif y.dtype.kind == "f":
        family, outcome = "gaussian", {"y": y}
    else:
        family, outcome = "binomial" if len(set(y)) == 2 else "multinomial", {"y": encode_labels(y)[1]}
    X = X if sparse.issparse(X) else np.where(np.isnan(X), np.nanmedian(X, axis=0), X)
    with tempfile.TemporaryDirectory() as directory:
        for name, values in (to_arrays(X) | outcome | {"shape": X.shape}).items():
            np.ascontiguousarray(values, float).tofile(Path(directory, name))
        process = subprocess.run(
            ["Rscript", Path(__file__).with_name("glmnet.R"), directory, family], capture_output=True
        )
    return family, float(process.stdout or "nan")


def benchmark_glmnet(*names):
    rows, root = [], get_data_path("colon").parents[1]
    for path in sorted(root.glob("*/*.npz")):
        if "valid" not in path.stem and (path.stem in names or not names):
            data = hpcfs.load(path, **({"time": "time", "event": "event"} if path.parent.name == "survival" else {}))
            hpcfs_time = measure_seconds(hpcfs.ConsensusSelector(n_jobs=1).fit, data.X, data.y, repeats=2)
            family, peer_time = time_glmnet(data.X, data.y)
            rows.append([path.stem, family, *data.X.shape, hpcfs_time, peer_time, peer_time / hpcfs_time])
            print(*rows[-1], file=sys.stderr, flush=True)
    print_table(rows, "data", "family", "samples", "features", "hpcfs (s)", "cv.glmnet (s)", "ratio")


def time_jobs(source):
    """Return the seconds of a first job, and of the best of three later ones."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", source / "hpcfs"], check=True)  # as pip does
    with tempfile.TemporaryDirectory() as directory:
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "MPLCONFIGDIR"), f"{directory}/cache")
        times = []
        for out in "abcd":
            command = [sys.executable, "-m", "hpcfs", "run", get_data_path("colon"), "--threads", "1", "--out", out]
            start = time.perf_counter()
            environment = os.environ | caches | {"PYTHONPATH": str(source)}
            subprocess.run(command, cwd=directory, env=environment, capture_output=True, check=True)
            times.append(time.perf_counter() - start)
    return times[0], min(times[1:])


def benchmark_job(commit):
    with export_commit(commit) as earlier:
        rows = [[commit, *time_jobs(earlier)], ["now", *time_jobs(ROOT)]]
    print_table([[*row, row[1] / row[2]] for row in rows], "Colon", "first job (s)", "later job (s)", "first / later")


if __name__ == "__main__":
    globals()[f"benchmark_{sys.argv[1]}"](*sys.argv[2:])
