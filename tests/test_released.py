"""Output directories and model files that releases wrote still open. released/make.py made the archives."""

import json
import re
import tarfile
from pathlib import Path

import h5py
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from running import run_hpcfs

from hpcfs import load_model

DATA_FILES = {"counts": "three.csv", "sparse": "sparse.svm"}
DATA_FILES |= {name: f"{name}.csv" for name in ("batches", "continuous", "survival")}
FINISHED = [(version, name) for version in (1, 2) for name in ("mixed", "counts")]
FINISHED += [(2, "batches"), (2, "continuous"), (2, "survival")]
MODELS = [(*job, "consensus") for job in FINISHED]
MODELS += [(version, "mixed", method) for version in (1, 2) for method in ("cso", "f-score")]
STOPPED = [(1, name) for name in ("cso", "pso", "sfla", "mrmr", "relieff")] + [(2, "cso"), (2, "sfla"), (2, "sparse")]
RUN = ["method", "run"]
PRINT_FIRST_PROGRESS = """
from hpcfs.cli.main import main
from hpcfs.workflow.execution.checkpointing import CheckpointedRunner

run_stage = CheckpointedRunner._run_stage

def run_printing_stage(runner, create_stage, *arguments, **options):
    stage = create_stage()
    step = stage.step

    def run_first_step():
        print(f"{type(stage).__name__} begins at {stage.progress}")
        stage.step = step
        step()

    stage.step = run_first_step
    return run_stage(runner, lambda: stage, *arguments, **options)

CheckpointedRunner._run_stage = run_printing_stage
main()
"""


@pytest.fixture
def old(tmp_path, version):
    with tarfile.open(Path(__file__).parent / "released" / f"version-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def get_data_path(old, name, suffix=""):
    return old / "data" / DATA_FILES.get(name, "two.csv").replace(".", f"{suffix}.")


def resume_job(old, name, *settings, **options):
    program = "-c", PRINT_FIRST_PROGRESS
    return run_hpcfs("resume", old / name, get_data_path(old, name), *settings, program=program, **options)


def read_table(path, *order):
    return pd.read_csv(path, dtype={"run": str}).sort_values(list(order), kind="stable", ignore_index=True)


def assert_same_columns(actual, expected, columns, tolerance=1e-3):
    """The default `tolerance` allows for an SVM that is fitted again on another CPU."""
    assert len(expected)
    pd.testing.assert_frame_equal(actual[columns], expected[columns], check_dtype=False, rtol=0, atol=tolerance)


def convert_to_version_1(predictions):
    """Negate scores that are now for tumours. Version 1 took the rarer class, the controls, as positive."""
    if set(predictions.positive_class) != {"tumour"}:
        return predictions
    return predictions.assign(decision_score=-predictions.decision_score)


def assert_has_released_results(old, name, version):
    """Compare the released runs. The directory may have further methods and runs."""

    def read_both(table, *keys):
        actual, expected = read_table(old / name / table, *keys), read_table(old / "expected" / name / table, *keys)
        return expected[list(keys)].drop_duplicates().merge(actual), expected

    assert_same_columns(*read_both("selected.csv", "method"), ["method", "feature"])
    assert_same_columns(*read_both("runs.csv", *RUN), [*RUN, "features", "search_score", "evaluations"])
    actual, expected = read_both("predictions.csv", *RUN)
    if version == 1:
        actual, expected = convert_to_version_1(actual), expected[[*RUN, "sample", "predicted_class", "decision_score"]]
    assert_same_columns(actual, expected, list(expected.columns.drop("dataset", errors="ignore")))


@pytest.mark.parametrize(("version", "name"), FINISHED)
def test_a_finished_directory_gives_its_status_and_report(old, version, name):
    assert "finished" in run_hpcfs("status", old / name).lower()
    printed = run_hpcfs("report", old / name)
    assert ("aligned their batches as hpcfs 0.3 did" in printed) == (name == "batches")
    assert_has_released_results(old, name, version)
    page = (old / name / "report.html").read_text("utf-8")
    assert all(feature in page for feature in pd.read_csv(old / name / "selected.csv").feature.head(20))


@pytest.mark.parametrize(("version", "name", "method"), MODELS)
def test_a_finished_directory_and_its_model_file_predict_as_they_did(old, version, name, method):
    new, expected = get_data_path(old, name, "-new"), pd.read_csv(old / "expected" / name / f"new-{method}.csv")
    run_hpcfs("predict", old / name, new, "--method", method, "--out", old / "new.csv")
    actual = pd.read_csv(old / "new.csv")
    assert_same_columns(convert_to_version_1(actual) if version == 1 else actual, expected, list(expected), 1e-5)
    if version > 1:
        model = load_model(old / name / ("model.json" if method == "consensus" else f"models/{method}.json"))
        actual = model.predict(pd.read_csv(new), batch="site" if name == "batches" else None).reset_index(drop=True)
        columns = expected.columns.intersection(["predicted_class", "decision_score", "predicted_value", "risk"])
        assert_same_columns(actual, expected, list(columns), 1e-5)


@pytest.mark.parametrize("version", [1, 2])
def test_a_finished_directory_takes_more_runs_but_none_of_a_changed_method(old, version):
    assert "begins at" not in resume_job(old, "mixed")
    printed = resume_job(old, "mixed", "--runs", 3, code=2)
    assert f"are of revision {version}, and it is now 4" in printed and "with --method cso,f-score" in printed
    resume_job(old, "mixed", "--runs", 3, "--method", "cso,f-score,jmi")
    runs, expected = (read_table(path / "mixed" / "runs.csv", *RUN) for path in (old, old / "expected"))
    assert runs.groupby("method").size().to_dict() == {"consensus": 2, "cso": 3, "f-score": 3, "jmi": 3}
    assert_same_columns(expected[RUN].merge(runs), expected, [*RUN, "seconds"], tolerance=0)  # none was run again
    assert_has_released_results(old, "mixed", version)


@pytest.mark.parametrize("version", [1, 2])
def test_a_changed_method_without_finished_runs_starts_again(old, version):
    assert "stopped" in run_hpcfs("status", old / "consensus").lower()
    assert "no final panel yet" in run_hpcfs("predict", old / "consensus", old / "data" / "two-new.csv", code=2)
    assert "SubsampleStage begins at 0.0" in resume_job(old, "consensus")
    assert json.loads((old / "consensus" / "summary.json").read_text())["datasets"][0]["methods"][0]["revision"] == "4"


@pytest.mark.parametrize(("version", "name"), STOPPED)
def test_a_stopped_job_resumes_from_its_checkpoint_to_the_released_results(old, version, name):
    printed = resume_job(old, name, *(["--positive", "control"] if version == 1 else []))
    stage = json.loads((old / "expected" / name / "stage.json").read_text())
    assert stage["stopped_at"] <= float(re.findall(r"begins at (\S+)", printed)[0]) < 1
    assert_has_released_results(old, name, version)
    assert json.loads((old / name / "model.json").read_text())["takes_sparse"] == (name == "sparse")  # as it began
    if stage["unbroken_history"]:  # shows a wrong state even if the best subset was found before the stop
        with h5py.File(old / name / "results.h5") as file:
            (run,) = file["data-1/final"].values()
            assert_allclose(run["history"], stage["unbroken_history"], atol=1e-4)
