"""Every method, at a small budget, on each difficult kind of public data."""

import numpy as np
import pytest
from running import SMALL, read_csv_rows, run_hpcfs

from hpcfs import load
from hpcfs.selection.registry import METHODS


def save_npz(path, X, y):
    np.savez(path, X=X, y=y)
    return path


def get_sparse_counts(real_data, _):
    return real_data / "formats/arff/tr23.wc.arff"


def save_many_classes(real_data, path):
    data = load(real_data / "benchmarks/faces-ar.npz")
    return save_npz(path, data.X[:, ::12], data.y)


def save_missing_values(real_data, path):
    """Save a series with all-missing probes, and with its lowest 3% of values missing as if below a detection limit."""
    data = load(real_data / "formats/geo/GSE7621_series_matrix.txt.gz", label=1)
    absent = np.isnan(data.X).any(axis=0)
    X = np.hstack([data.X[:, absent], data.X[:, ~absent][:, :600]])
    return save_npz(path, np.where(np.nanquantile(X, 0.03) > X, np.nan, X), data.y)


def save_tall_table(real_data, path):
    data = load(real_data / "benchmarks/madelon.npz")
    return save_npz(path, data.X[:1400, 460:480], data.y[:1400])


@pytest.mark.parametrize("prepare_data", [get_sparse_counts, save_many_classes, save_missing_values, save_tall_table])
def test_every_method_runs(prepare_data, real_data, tmp_path):
    data, out = prepare_data(real_data, tmp_path / "data.npz"), tmp_path / "out"
    budget = [*SMALL, "--evaluations", 60, "--turns", 2, "--frog-size", 10, "--subsamples", 8, "--max-features", 6]
    design = ["--split", "holdout", "--runs", 1, "--no-report", "--threads", 1]
    printed = run_hpcfs("run", data, "--method", ",".join(METHODS), *budget, *design, "--out", out)
    assert "RuntimeWarning" not in printed
    runs = read_csv_rows(out / "runs.csv")
    assert {row["method"] for row in read_csv_rows(out / "selected.csv")} >= set(METHODS) - {"all", "pca"}
    scores = {row["method"]: float(row["balanced_accuracy"]) for row in runs if row["balanced_accuracy"]}
    assert set(scores) == set(METHODS) and all(0 <= score <= 1 for score in scores.values())
    assert all(0 < float(row["search_score"]) <= 1 for row in runs)
    if prepare_data is not save_missing_values:  # too few samples to tell from chance
        classes = {row["true_class"] for row in read_csv_rows(out / "predictions.csv")}
        assert np.median(list(scores.values())) > 1 / len(classes) + 0.05
