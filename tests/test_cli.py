import io
import os
import pty
import shutil
import signal
import subprocess
import sys
import termios
import time
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
from running import (
    ROOT,
    SMALL,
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
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.selection.registry import METHODS
from hpcfs.storage import files

JOB = ["--method", "cso,sfla,consensus", "--runs", "3", "--no-report", *SMALL]
ENDLESS = ["--method", "cso", "--runs", "1", "--evaluations", "100000000", "--no-report"]


@pytest.fixture(scope="module")
def finished_job(tmp_path_factory):
    """The path of a data file, and the output directory of a finished job on it."""
    directory = tmp_path_factory.mktemp("done")
    run_hpcfs("run", save_dataset(directory / "genes.npz"), "--out", directory / "out", *JOB)
    return directory / "genes.npz", directory / "out"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_csv(path, data, rows=slice(None)):
    frame = pd.DataFrame(data.X, pd.Index(data.sample_names, name="sample"), data.feature_names).assign(status=data.y)
    frame.iloc[rows].to_csv(path)
    return path


def test_the_demo_reports_synthetic_data_and_recovered_features(tmp_path):
    output = run_hpcfs(cwd=tmp_path)
    assert "synthetic" in output and "of the 6 planted genes" in output and "Held-out balanced accuracy" in output
    methods = read_summary(tmp_path / "hpcfs-demo")["datasets"][0]["methods"]
    assert all(method["held_out"]["signal_found"] for method in methods)


def test_the_tables_agree_with_each_other(finished_job):
    runs, predictions = (pd.read_csv(finished_job[1] / name) for name in ("runs.csv", "predictions.csv"))
    assert ",".join(runs).startswith("dataset,method,run,balanced_accuracy,accuracy,search_score,n_selected,features")
    assert len(runs) == 9 and (runs.features.str.count(";") + 1 == runs.n_selected).all()
    for run in runs.itertuples():
        subset = predictions.query("method == @run.method and run == @run.run")
        assert run.balanced_accuracy == pytest.approx(
            metrics.balanced_accuracy_score(subset.true_class, subset.predicted_class)
        )
        assert run.roc_auc == pytest.approx(metrics.roc_auc_score(subset.true_class == "tumour", subset.decision_score))
    for row in read_csv_rows(finished_job[1] / "selected.csv"):
        panels = runs[runs.method == row["method"]].features.str.split(";")
        assert float(row["frequency"]) == pytest.approx(np.mean([row["feature"] in panel for panel in panels]))
    cso = read_summary(finished_job[1])["datasets"][0]["methods"][0]
    subset = predictions.query("method == 'cso'")
    pooled = metrics.balanced_accuracy_score(subset.true_class, subset.predicted_class)
    assert cso["held_out"]["balanced_accuracy"]["mean"] == pytest.approx(pooled)
    with h5py.File(finished_job[1] / "results.h5") as file:
        assert file.attrs["format_version"] == 2 and {"history", "weights"} <= set(file["data-1/run-0003/cso"])


def test_more_runs_add_only_the_new_ones(finished_job, tmp_path):
    run_hpcfs("run", finished_job[0], "--out", tmp_path, *JOB, "--runs", 0, "--threads", 1)
    assert read_csv_rows(tmp_path / "runs.csv") == []
    final = (tmp_path / "checkpoints/data-1/final/cso.h5").stat()
    assert "9 runs to do" in run_hpcfs("resume", tmp_path, "--runs", 3, "--threads", 3)
    assert read_results(tmp_path) == read_results(finished_job[1])
    assert (tmp_path / "checkpoints/data-1/final/cso.h5").stat().st_mtime_ns == final.st_mtime_ns
    shutil.rmtree(tmp_path / "checkpoints")
    assert "no runs are left" in run_hpcfs("resume", tmp_path) and read_results(tmp_path) == read_results(
        finished_job[1]
    )


def test_held_out_rows_do_not_affect_training(tmp_path):
    data = generate_planted_dataset(50, 200)
    data.X[::7, ::3] = np.nan
    flags = [*JOB, "--method", "lasso,relieff", "--runs", 1]
    run_hpcfs("run", write_csv(tmp_path / "d.csv", data), "--out", tmp_path / "one", *flags)
    is_test = np.isin(data.sample_names, [row["sample"] for row in read_csv_rows(tmp_path / "one/predictions.csv")])
    data.X[is_test] = np.random.default_rng(0).normal(50, 30, (10, 200))
    run_hpcfs("run", write_csv(tmp_path / "d.csv", data), "--out", tmp_path / "two", *flags)
    first, second = (pd.read_csv(tmp_path / name / "runs.csv") for name in ("one", "two"))
    assert first[["features", "search_score"]].equals(second[["features", "search_score"]]) and len(first) == 5


def test_duplicates_of_a_sample_are_held_out_together(tmp_path):
    data = generate_planted_dataset(40, 100, effect=0)
    data = data.take(np.tile(np.arange(40), 2))
    run_hpcfs(
        "run", save_dataset(tmp_path / "d.npz", data), "--out", tmp_path / "out", "--method", "all", "--no-report"
    )
    predictions = pd.read_csv(tmp_path / "out/predictions.csv")
    assert (predictions.groupby(["run", predictions["sample"].str[7:].astype(int) % 40]).size() == 2).all()


def test_shuffled_labels_score_at_chance(tmp_path):
    paths = []
    for seed in range(3):
        data = generate_planted_dataset(100, 400, seed=seed)
        labels = np.random.default_rng(seed + 10).permutation(data.y)
        data = replace(data, samples=replace(data.samples, labels=labels))
        paths.append(save_dataset(tmp_path / f"{seed}.npz", data))
    output = run_hpcfs("run", *paths, "--out", tmp_path / "out", *JOB, "--runs", 10)
    means = pd.read_csv(tmp_path / "out/runs.csv").groupby("method")[["balanced_accuracy", "search_score"]].mean()
    assert means.balanced_accuracy.between(0.42, 0.58).all() and (means.search_score[["cso", "sfla"]] > 0.65).all()
    assert output.count("No signal was found") >= 8


def test_a_test_set_and_predict_agree_with_scikit_learn(tmp_path):
    data = generate_planted_dataset(100, 80, effect=0.8)
    data.X[::9, ::2] = np.nan
    train, test = write_csv(tmp_path / "a.csv", data, slice(60)), write_csv(tmp_path / "b.csv", data, slice(60, None))
    frame = pd.read_csv(test)
    frame.iloc[:, ::-1].to_csv(test, index=False)
    out = tmp_path / "out"
    assert "Test-set" in run_hpcfs("run", train, "--test", test, "--out", out, "--method", "mrmr", "--runs", 0)
    panel = [row["feature"] for row in read_csv_rows(out / "selected.csv")]
    model = make_pipeline(
        SimpleImputer(strategy="median"), StandardScaler(), SVC(kernel="linear", class_weight="balanced")
    )
    expected = model.fit(pd.read_csv(train)[panel], data.y[:60]).predict(frame[panel]).tolist()
    assert [row["predicted_class"] for row in read_csv_rows(out / "predictions.csv")] == expected
    train.unlink()
    frame[panel[::-1]].to_csv(tmp_path / "new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(start_hpcfs("predict", out, tmp_path / "new.csv").communicate()[0]))
    assert predicted.predicted_class.tolist() == expected
    np.testing.assert_allclose(predicted.decision_score, model.decision_function(frame[panel]), atol=0.02)
    assert "holds no predictions" in run_hpcfs("predict", out, test, "--out", test, code=2)


def test_a_job_file_with_groups_batches_permutations_and_any_classifier(tmp_path):
    data = generate_planted_dataset(48, 40, effect=2.5)
    frame = pd.read_csv(write_csv(tmp_path / "d.csv", data)).assign(
        site=np.arange(48) // 16, patient=np.arange(48) // 2
    )
    frame.to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "job.toml").write_text(
        'data = [{ path = "d.csv", label = "status", group = "patient", batch = "site" }]\nout = "out"\nseed = 1\n'
        'method = "f-score"\nsplit = "batch"\npermutations = 19\ninclude = ["noise_1"]\nreport = false\n'
        'classifier = "sklearn.linear_model.RidgeClassifier"\nclassifier_options = { alpha = 2.0 }\n'
    )
    assert "confounded" in run_hpcfs("run", tmp_path / "job.toml", "--seed", 2)
    result = read_summary(tmp_path / "out")
    method = result["datasets"][0]["methods"][0]
    assert result["settings"]["seed"] == 2 and method["permutation_test"]["p_value"] == 0.05
    assert method["panel"]["features"][0] == "noise_1"
    assert [int(row["run"]) - 1 for row in read_csv_rows(tmp_path / "out/predictions.csv")] == frame.site.tolist()


@pytest.mark.parametrize("counts", [(1, 19), (1, 2, 17)])
def test_a_class_of_one_is_reported_and_the_run_continues(tmp_path, counts):
    data = generate_planted_dataset(20, 30)
    data = replace(data, samples=replace(data.samples, labels=np.repeat(["lone", "b", "c"][: len(counts)], counts)))
    output = run_hpcfs(
        "run", save_dataset(tmp_path / "d.npz", data), "--out", tmp_path / "out", *JOB, "--runs", 5, "--report"
    )
    runs = pd.read_csv(tmp_path / "out/runs.csv")
    assert "'lone'" in output and runs.balanced_accuracy.between(0, 1).all() and (runs.n_selected > 0).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seed", "1"], "seed was 0 and is now 1"),
        (["--sed", "1"], "did you mean '--seed'"),
        (["--method", "csoo"], "did you mean 'cso'"),
        (["--runs", "-1"], "setting runs cannot be '-1'"),
        (["--split", "x"], "choose from kfold, holdout, batch"),
        (["--test", "absent.npz"], "absent.npz: No such file"),
        (["--out", ROOT / "tests"], "no hpcfs job"),
        (["--out", ROOT / "Makefile/out"], "cannot write"),
        (["--out", "new", "--include", "signal_77"], "did you mean"),
        (["--out", "new", "--classifier", "sklearn.naive_bayes.MultinomialNB"], "try --scale none"),
        (["--out", "new", "--final-classifier", "sklearn.base.ClassifierMixin"], "unknown classifier"),
        (["--out", "new", "--relief-neighbors", "3", "--test-share", "0.1"], "add --split holdout"),
        (["--out", "new", "--classifier", "os.system"], "unknown classifier"),
        (["--out", "new", "--classifier", "sklearn.svm.SVC", "--classifier-options", '{"C": -1}'], "'C' parameter"),
    ],
)
def test_bad_input_prints_one_line_and_modifies_no_file(finished_job, tmp_path, arguments, message):
    before = read_files(finished_job[1])
    output = run_hpcfs("run", finished_job[0], "--out", finished_job[1], *JOB, *arguments, code=2, cwd=tmp_path)
    assert message in output and output.count("\n") == 1
    assert read_files(finished_job[1]) == before and not list(tmp_path.iterdir())


def test_only_methods_with_memeplexes_need_a_frog_for_each(finished_job, tmp_path):
    job = ["run", finished_job[0], "--out", tmp_path / "out", "--frogs", 5, "--runs", 1, "--no-report"]
    assert "memeplexes cannot be more than frogs" in run_hpcfs(*job, "--method", "fica,sfla", code=2)
    run_hpcfs(*job, "--method", "fica")


@pytest.mark.parametrize(("command", "flag"), [("run", "--covariates"), ("resume", "--exclude")])
def test_a_list_flag_that_consumes_the_path_is_reported(command, flag):
    assert f"{flag} takes every word after it" in run_hpcfs(command, flag, "age", "path", "--seed", 1, code=2)


def test_other_data_is_refused_and_moved_data_is_not(finished_job, tmp_path):
    out = shutil.copytree(finished_job[1], tmp_path / "out")
    assert "in its values" in run_hpcfs("run", save_dataset(tmp_path / "d.npz", effect=1), "--out", out, *JOB, code=2)
    run_hpcfs("run", shutil.copy(finished_job[0], tmp_path / "moved.npz"), "--out", out, *JOB)
    assert read_results(out) == read_results(finished_job[1])


@pytest.mark.parametrize("signal_number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops(finished_job, tmp_path, signal_number):
    job = start_hpcfs("run", finished_job[0], "--out", tmp_path, *ENDLESS, "--checkpoint-every", 1)
    wait_for((tmp_path / "checkpoints/data-1/final/filter.weights.h5").exists, job)
    if signal_number == signal.SIGUSR1:
        assert "running; 0 runs done, 2 left" in run_hpcfs("status", tmp_path)
        assert "another hpcfs job is running" in run_hpcfs("resume", tmp_path, code=2)
    job.send_signal(signal_number)
    assert "hpcfs resume" in wait_for_exit(job, 75, timeout=5)
    assert files.read_file(tmp_path / "checkpoints/data-1/final/state.cso.h5")["steps"] > 0
    assert "stopped" in run_hpcfs("status", tmp_path) and not read_summary(tmp_path)["complete"]
    assert "Only 0 of 2 runs" in run_hpcfs("report", tmp_path)


def test_a_stop_in_the_filters_resumes_there_and_they_are_not_repeated(finished_job, tmp_path):
    data, out = save_dataset(tmp_path / "wide.npz", samples=200, genes=20_000), tmp_path / "out"
    job = start_hpcfs("run", data, "--out", out, *ENDLESS, "--runs", 0, "--pool-share", 0.25, "--checkpoint-every", 0)
    state, pool = (out / f"checkpoints/data-1/final/{kind}.pool.h5" for kind in ("state", "filter"))
    wait_for(state.exists, job)
    job.send_signal(signal.SIGUSR1)
    wait_for_exit(job, 75, timeout=5)
    assert 0 < files.read_file(state)["done"] < 5000
    job = start_hpcfs("resume", out)
    wait_for(pool.exists, job)
    kill_process_tree(job)
    written = pool.stat().st_mtime_ns
    run_hpcfs("resume", out, "--wall-time", 3, code=75)
    assert pool.stat().st_mtime_ns == written


def test_a_damaged_checkpoint_and_a_full_disk_lose_nothing(finished_job, tmp_path):
    flags = ["--method", "cso", "--runs", 0, "--no-report", "--checkpoint-every", 0]
    run_hpcfs("run", finished_job[0], "--out", tmp_path / "whole", *flags)
    out = tmp_path / "out"
    state, job = (
        out / "checkpoints/data-1/final/state.cso.h5",
        start_hpcfs("run", finished_job[0], "--out", out, *flags),
    )
    wait_for(files.get_backup_path(state).exists, job)
    job.send_signal(signal.SIGUSR1)
    wait_for_exit(job, 75)
    original = state.read_bytes()
    script = "import resource, hpcfs.cli.main as m; resource.setrlimit(resource.RLIMIT_FSIZE, (50000, 50000)); m.main()"
    output = run_hpcfs("resume", out, program=("-c", script), code=1)
    assert "File too large" in output and "Traceback" not in output and state.read_bytes() == original
    state.write_bytes(original[: len(original) // 2] + bytes(64 * [7]) + original[len(original) // 2 + 64 :])
    assert "damaged" in run_hpcfs("resume", out, "--checkpoint-every", 60)
    assert read_results(out) == read_results(tmp_path / "whole")


def test_a_dry_run_writes_nothing(finished_job, tmp_path):
    output = run_hpcfs("run", "--method", "cso,sfla,consensus,mrmr", finished_job[0], "--dry-run", cwd=tmp_path)
    assert all(word in output for word in ("44 runs", "Time:", "Memory:", "Ranks:")) and not list(tmp_path.iterdir())


def test_inspect_counts_missing_constant_and_duplicate_data(tmp_path):
    data = generate_planted_dataset(20, 30)
    data.X[:, 0], data.X[:, 1], data.X[2, 5] = 7, data.X[:, 2], np.nan
    data.X[4] = data.X[3]
    lines = dict(line.split(":", 1) for line in run_hpcfs("inspect", write_csv(tmp_path / "d.csv", data)).splitlines())
    assert lines["Outcome"].strip() == "classes healthy 10, tumour 10"
    for title in ("Missing values", "Constant columns", "Duplicate columns", "Duplicate samples"):
        assert lines[title].split()[0] == "1"


def test_help_and_status_import_no_heavy_library(finished_job):
    assert all(f" {name} " in run_hpcfs("run", "--help") for name in list(METHODS)[::6])
    for arguments in (["run", "--help"], ["status", finished_job[1]]):
        loaded = run_hpcfs(*arguments, program=("-X", "importtime", "-m", "hpcfs"))
        assert not any(f" {name}\n" in loaded for name in ("numba", "scipy", "sklearn", "matplotlib"))


def test_a_terminal_gets_a_bar_and_a_log_gets_lines(finished_job, tmp_path):
    arguments = ["run", finished_job[0], *ENDLESS, "--wall-time", 8, "--out"]
    assert "left (cso" in (logged := run_hpcfs(*arguments, tmp_path / "log", code=75)) and "%|" not in logged
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, "-m", "hpcfs", *map(str, arguments), tmp_path / "bar"]
    job, output, deadline = subprocess.Popen(command, stderr=terminal), b"", time.monotonic() + 60
    while b"resume" not in output and time.monotonic() < deadline:
        output += os.read(controller, 4096)
    assert job.wait() == 75 and b"%|" in output


def test_pca_is_refused_where_it_would_mislead(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 30))
    np.savez(path := tmp_path / "d.npz", X=X, y=np.arange(40) % 2, age=X[:, 0] + 50)
    for flags in (["--covariates", "age"], ["--final-classifier", "logistic"]):
        assert "error: pca " in run_hpcfs("run", path, "--method", "pca", *flags, "--out", tmp_path / "out", code=2)
