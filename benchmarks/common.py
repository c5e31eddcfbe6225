"""Shared by the benchmarks: one thread, the public data, timing and tables."""

import os
import sys
import time
from pathlib import Path

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[_name] = "1"

import numpy as np  # noqa: E402
from scipy import sparse  # noqa: E402
from tabulate import tabulate  # noqa: E402


def get_data_path(name):
    if "HPCFS_DATA" not in os.environ:
        sys.exit("Set HPCFS_DATA to the directory that holds benchmarks/ (see docs/results.md).")
    return Path(os.environ["HPCFS_DATA"], "benchmarks", f"{name}.npz")


def load_dataset(name):
    """Return X and class codes. `arcene-200` joins Arcene's training and validation sets."""
    if name == "arcene-200":
        return tuple(np.concatenate(arrays) for arrays in zip(load_dataset("arcene"), load_dataset("arcene-valid")))
    file = np.load(get_data_path(name))
    if "X" in file:
        X = file["X"]
    else:
        X = sparse.csr_array((file["X_data"], file["X_indices"], file["X_indptr"]), tuple(file["X_shape"]))
    return X, np.unique(file["y"], return_inverse=True)[1]


def measure_seconds(function, *args, repeats=5, **kwargs):
    """Return the minimum CPU time of `repeats` calls; the first also warms caches."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function(*args, **kwargs)
        times.append(time.process_time() - start)
    return min(times)


def print_table(rows, *headers):
    print(tabulate(rows, headers, "github", floatfmt=".3g", intfmt=","), end="\n\n", flush=True)
