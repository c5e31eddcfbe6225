"""Every reported score is computed on the samples that its label names."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from running import read_csv_rows, read_summary, run_hpcfs, save_dataset, start_hpcfs
from sklearn.metrics import balanced_accuracy_score, recall_score

from hpcfs.data.synthetic import generate_planted_dataset

QUICK = ["--method", "f-score", "--no-report"]


def to_frame(data):
    return pd.DataFrame(data.X, pd.Index(data.sample_names, name="sample"), data.feature_names).assign(status=data.y)


def read_first_method(directory):
    return read_summary(directory)["datasets"][0]["methods"][0]


def test_leave_one_out_is_scored_on_its_pooled_predictions(tmp_path):
    data, out = generate_planted_dataset(40, 200, effect=0), tmp_path / "out"
    data = replace(data, samples=replace(data.samples, labels=np.repeat(["a", "b"], [34, 6])))
    flags = ["--folds", 40, "--method", "consensus,f-score", "--subsamples", 8, "--permutations", 1]
    output = run_hpcfs("run", save_dataset(tmp_path / "d.npz", data), "--out", out, *flags)
    predictions = pd.read_csv(out / "predictions.csv").query("method == 'consensus'")
    pooled = balanced_accuracy_score(predictions.true_class, predictions.predicted_class)
    method = read_first_method(out)
    assert len(predictions) == 40 and method["held_out"]["balanced_accuracy"]["mean"] == pytest.approx(pooled)
    assert method["held_out"]["chance"] == 0.5 and not method["held_out"]["signal_found"]
    assert max(method["by_size"]["held_out"] + method["permutation_test"]["scores"]) < 0.7
    assert f"{pooled:.1%} (95%" in output and f"{pooled:.1%}" in run_hpcfs("status", out)


def test_runs_that_test_one_class_give_no_score(tmp_path):
    output = run_hpcfs("run", save_dataset(tmp_path / "d.npz"), "--out", tmp_path / "out", "--folds", 60, "--runs", 3)
    assert "only one class was tested" in output and "chance 100" not in output


def test_two_batches_get_a_score_each(tmp_path):
    data = generate_planted_dataset(80, 50, effect=2)
    to_frame(data).assign(site=["x", "y"] * 40).to_csv(path := tmp_path / "d.csv")
    output = run_hpcfs(
        "run", path, "--label", "status", "--batch", "site", "--split", "batch", "--out", tmp_path / "out"
    )
    held_out = read_first_method(tmp_path / "out")["held_out"]
    assert held_out["interval"] is None and held_out["signal_found"] and "batch x:" in output
    assert [batch["batch"] for batch in held_out["batches"] if batch["interval"][0] > 0.7] == ["x", "y"]


def test_test_set_metrics_are_reported_under_the_test_set_label(tmp_path):
    frame, out = to_frame(generate_planted_dataset(120, 60, effect=0.6)), tmp_path / "out"
    frame[:70].to_csv(tmp_path / "a.csv"), frame[70:].to_csv(tmp_path / "b.csv")
    output = run_hpcfs("run", tmp_path / "a.csv", "--test", tmp_path / "b.csv", "--method", "f-score,all", "--out", out)
    predictions = pd.read_csv(out / "predictions.csv").query("run == 'test' and method == 'f-score'")
    sensitivity = recall_score(predictions.true_class, predictions.predicted_class, pos_label="tumour")
    assert float(read_csv_rows(out / "comparison.csv")[0]["test_sensitivity"]) == pytest.approx(sensitivity)
    for text in (output, (out / "report.html").read_text()):
        assert f"On the test set, with tumour as the positive class, sensitivity {sensitivity:.1%}" in text
    for name in ("runs.csv", "predictions.csv", "comparison.csv"):
        assert read_csv_rows(out / name)[0]["positive_class"] == "tumour"


def test_a_method_scores_the_same_with_other_methods_in_the_job(tmp_path):
    flags = ["run", save_dataset(tmp_path / "d.npz", effect=0.7), "--runs", 3, "--no-report", "--out"]
    run_hpcfs(*flags, tmp_path / "alone")
    run_hpcfs(*flags, tmp_path / "beside", "--method", "consensus,f-score", "--classifier", "dlda")
    expected = read_csv_rows(tmp_path / "alone/predictions.csv")
    assert read_csv_rows(tmp_path / "beside/predictions.csv")[: len(expected)] == expected


@pytest.mark.parametrize("flags", [("--scoring", "accuracy"), ("--classifier", "knn"), ("--cv", 3), ("--frogs", 20)])
def test_a_setting_that_no_method_reads_is_refused(tmp_path, flags):
    assert "has no effect on 'consensus'" in run_hpcfs("run", "builtin:demo", *flags, code=2, cwd=tmp_path)


def test_groups_of_one_are_not_claimed_as_grouping(tmp_path):
    to_frame(generate_planted_dataset(30, 30)).assign(mouse=np.arange(30) * 7).to_csv(path := tmp_path / "d.csv")
    assert "a group of its own" in run_hpcfs("inspect", path, "--group-pattern", r"\d+$", code=2)
    run_hpcfs("run", path, "--group", "mouse", "--method", "f-score", "--out", tmp_path / "out")
    assert "kept in the same fold" not in (tmp_path / "out/report.html").read_text()


def test_an_infeasible_job_is_refused_before_it_starts(tmp_path):
    data = generate_planted_dataset(20, 100_000)
    data.X[0, 0] = 1e40
    flags = ["run", save_dataset(tmp_path / "d.npz", data), "--out", tmp_path / "out", "--method", "cso-plain"]
    assert "cannot be used unscaled" in run_hpcfs(*flags, "--scale", "none", code=2)
    assert "GiB" in run_hpcfs(*flags, "--particles", 100_000, code=2) and not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def trained_job(tmp_path_factory):
    """The output directory of a job on the first 60 samples, and a DataFrame of all 100."""
    directory, frame = tmp_path_factory.mktemp("trained"), to_frame(generate_planted_dataset(100, 60))
    frame[:60].to_csv(directory / "train.csv")
    run_hpcfs("run", directory / "train.csv", "--out", directory / "out", "--runs", 0, *QUICK)
    return directory / "out", frame


def test_predict_scores_only_new_samples_of_two_classes(trained_job, write):
    out, frame = trained_job
    assert "accuracy on" not in run_hpcfs("predict", out, write(frame[:60].rename(index=str.upper).to_csv()))
    assert "accuracy on the 40 new samples" in run_hpcfs("predict", out, write(frame.to_csv()))
    output = run_hpcfs("predict", out, write(frame[60:].replace("healthy", "benign").to_csv()))
    assert "chance" not in output and "only one class was tested (tumour" in output and "no class 'benign'" in output


def test_predict_makes_no_prediction_without_most_markers(trained_job, write):
    out, frame = trained_job
    new = frame[[row["feature"] for row in read_csv_rows(out / "selected.csv")]][60:64].copy()
    new.iloc[0], new.iloc[1, :6], new.iloc[2, :2] = np.nan, np.nan, np.nan
    predictions = pd.read_csv(io.StringIO(start_hpcfs("predict", out, write(new.to_csv())).communicate()[0]))
    assert predictions.missing_markers.tolist() == [10, 6, 2, 0]
    for column in ("predicted_class", "decision_score"):
        assert predictions[column].isna().tolist() == [True, True, False, False]


def test_predict_overwrites_only_a_prediction_table(trained_job, write, tmp_path):
    out, frame = trained_job
    text = frame.assign(predicted_age=50)[["predicted_age", *frame]].to_csv()
    for path in (write(text), write(text, "other.csv")):
        assert "another --out" in run_hpcfs("predict", out, tmp_path / "data.csv", "--out", path, code=2)
        assert path.read_text() == text
    for _ in range(2):
        run_hpcfs("predict", out, tmp_path / "data.csv", "--out", tmp_path / "predictions.csv")
