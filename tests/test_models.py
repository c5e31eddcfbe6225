"""The final model and its saved artifact."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from running import read_csv_rows, read_summary, run_hpcfs, start_hpcfs, wait_for_exit
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.utils.estimator_checks import check_estimator

import hpcfs as api
from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.data.targets.classes import ClassTarget
from hpcfs.linear.ridge import fit_ridge
from hpcfs.models.links import get_link


def to_frame(data):
    return pd.DataFrame(data.X, pd.Index(data.sample_names, name="sample"), data.feature_names).assign(status=data.y)


def run_predict(model, path, *flags):
    job = start_hpcfs("predict", model, path, *flags)
    out, err = job.communicate()
    assert job.returncode == 0, err
    return pd.read_csv(io.StringIO(out))


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Return the directory of a job with covariates and missing values, whose first class is positive."""
    directory, rng = tmp_path_factory.mktemp("model"), np.random.default_rng(0)
    frame = to_frame(generate_planted_dataset(160, 80, effect=1)).replace({"tumour": "case", "healthy": "control"})
    frame["age"] = (60 + 5 * (frame.status == "case") + rng.normal(0, 8, 160)).round()
    frame["sex"] = rng.choice(["f", "m"], 160)
    frame.loc[frame.index[::9], ["age", "signal_1"]] = np.nan
    frame[:100].to_csv(directory / "train.csv")
    frame[100:].to_csv(directory / "new.csv")
    flags = ["--covariates", "age", "sex", "--method", "consensus,f-score,cso", "--evaluations", 200, "--runs", 5]
    run_hpcfs("run", "train.csv", "--test", "new.csv", "--out", "out", *flags, cwd=directory)
    return directory


def test_the_manuals_formula_gives_the_probability(job):
    terms, new = pd.read_csv(job / "out/model.csv").set_index("term"), pd.read_csv(job / "new.csv")
    eta = terms.coefficient["(intercept)"] + np.zeros(len(new))
    for name, term in terms.query("kind == 'marker'").iterrows():
        values, scores = (term.filter(like=part).to_numpy(float) for part in ("value_", "score_"))
        eta += term.coefficient * np.interp(new[name].fillna(term.if_missing), values, scores)
    for name, term in terms.query("kind == 'covariate'").iterrows():
        column, _, level = name.partition("=")
        eta += term.coefficient * (new[column] == level if level else new[column].fillna(term.if_missing))
    predictions = run_predict(job / "out/model.json", job / "new.csv")
    np.testing.assert_allclose(predictions.probability, special.expit(eta), atol=1e-9)
    assert ((eta > terms.coefficient.get("(cut)", 0)) == (predictions.predicted_class == "case")).all()
    panel = pd.read_csv(job / "out/selected.csv").query("method == 'consensus'").set_index("feature")
    assert panel.coefficient.to_dict() == terms.coefficient[panel.index].to_dict()
    assert set(panel.direction[panel.index.str.match("signal_[246]")]) == {"up"} and terms.coefficient["age"] > 0


@pytest.mark.parametrize(
    ("method", "file"), [("consensus", "model"), ("f-score", "models/f-score"), ("cso", "models/cso")]
)
def test_a_model_predicts_alone_as_it_did_in_the_job(job, method, file):
    path, new = job / f"out/{file}.json", pd.read_csv(job / "new.csv", index_col=0)
    expected = pd.read_csv(job / "out/predictions.csv", dtype={"run": str}).query("method == @method and run == 'test'")
    for predictions in (run_predict(path, job / "new.csv"), api.load_model(path).predict(new)):
        assert predictions.predicted_class.tolist() == expected.predicted_class.tolist()
        np.testing.assert_allclose(predictions.decision_score, expected.decision_score, atol=1e-4)
    saved = json.loads(path.read_text())
    assert saved["holds_training_values"] == ("training_rows" in saved) == (method == "cso")
    assert "sample_1" not in path.read_text()


def test_the_report_compares_with_the_covariates_alone_and_has_its_curves(job):
    method_summary, page = read_summary(job / "out")["datasets"][0]["methods"][0], (job / "out/report.html").read_text()
    assert (
        0.5
        < method_summary["covariates_alone"]["balanced_accuracy"]
        < 0.72
        < method_summary["held_out"]["balanced_accuracy"]["mean"]
    )
    low, high = method_summary["test"]["other_intervals"]["roc_auc"]
    assert (
        low < method_summary["test"]["roc_auc"] < high and "Covariates alone" in page and "on the test cohort" in page
    )
    assert all((job / f"out/figures/train-consensus-{name}.svg").exists() for name in ("roc", "test-calibration"))


def test_a_saved_model_gives_no_accuracy_on_its_own_cohort(job):
    assert "accuracy on" not in run_hpcfs("predict", job / "out/model.json", job / "train.csv")
    assert "accuracy on the 60 new" in run_hpcfs("predict", job / "out/model.json", job / "new.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved | {"version": 9}, "newer hpcfs"),
        (lambda saved: saved | {"features": saved["features"][1:]}, "not fit"),
        (lambda saved: saved | {"linear": None}, "not a valid hpcfs model"),
        (lambda saved: [saved], "not a valid hpcfs model"),
    ],
)
def test_a_broken_model_is_refused(job, write, change, message):
    with pytest.raises(api.InputError, match=message):
        api.load_model(write(json.dumps(change(json.loads((job / "out/model.json").read_text()))), "model.json"))


def test_covariates_of_new_samples_are_checked(job):
    model, new = api.load_model(job / "out"), pd.read_csv(job / "new.csv", index_col=0)
    for invalid, message in [(new.drop(columns="age"), "lack the covariate 'age'"), (new.assign(sex="x"), "holds 'x'")]:
        with pytest.raises(api.InputError, match=message):
            model.predict(invalid)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_ridge_fit_matches_scikit_learn(classes):
    data = generate_planted_dataset(120, 12, classes=classes, copies=0)
    X, target = data.X - data.X.mean(axis=0), ClassTarget.from_labels(data.y)
    weights = np.random.default_rng(0).dirichlet(np.full(120, 5))
    unit = get_link(target).get_calibration(weights)[0]
    fitted = unit * fit_ridge(target, np.vstack([np.ones(120), X.T]), weights, np.append(1e-9, np.full(12, 0.05)))
    reference = LogisticRegression(C=unit / 0.05, tol=1e-10).fit(X, target.values, weights)
    np.testing.assert_allclose(fitted[:, 1:], reference.coef_, atol=1e-4)


def test_probabilities_are_calibrated_and_the_sensitivity_is_reached():
    probabilities, predictions, y_true = [], [], []
    for seed in range(6):
        data = generate_planted_dataset(1500, 400, effect=0.8, seed=seed)
        is_case = data.y == "tumour"
        rows = np.flatnonzero(~is_case | (np.arange(1500) % 2 == 0))  # a third are cases
        train, test = rows[:150], rows[150:]
        model = api.PanelClassifier(sensitivity=0.9, subsamples=32).fit(data.X[train], data.y[train])
        probabilities += model.predict_proba(data.X[test])[:, 1].tolist()
        predictions += (model.predict(data.X[test]) == "tumour").tolist()
        y_true += is_case[test].tolist()
    slope = LogisticRegression(C=np.inf).fit(special.logit(probabilities)[:, None], y_true).coef_[0, 0]
    assert 0.75 < slope < 1.35 and np.mean(probabilities) == pytest.approx(np.mean(y_true), abs=0.07)
    assert 0.86 < recall_score(y_true, predictions) < 0.96


def test_each_of_many_classes_gets_its_probability_and_its_markers(tmp_path):
    outputs = api.run(
        generate_planted_dataset(90, 60, 3, 0, classes=3, effect=3), n_features=3, runs=1, report=False, out=tmp_path
    )
    panel = outputs.selected.set_index("feature")
    assert panel.marks.to_dict() == {f"signal_{index + 1}": f"class_{index}" for index in range(3)}
    assert set(panel.direction) == {"up"}
    np.testing.assert_allclose(outputs.predictions.filter(like="probability_class_").sum(axis=1), 1)
    assert "coefficient_class_2" in read_csv_rows(tmp_path / "model.csv")[0]


def test_the_classifier_passes_scikit_learns_checks_and_matches_the_command_line(tmp_path):
    results = check_estimator(api.PanelClassifier(subsamples=8), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45
    frame = to_frame(generate_planted_dataset(60, 100))
    frame.to_csv(tmp_path / "d.csv")
    wait_for_exit(start_hpcfs("run", "d.csv", "--runs", 0, "--no-report", "--out", "out", cwd=tmp_path))
    X = frame.drop(columns="status")
    model = api.PanelClassifier().fit(X, frame.status)
    model.save(tmp_path / "own.json")
    for path in ("out", "own.json"):
        np.testing.assert_allclose(api.load_model(tmp_path / path).predict(X).probability, model.predict_proba(X)[:, 1])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_logistic_model_of_more_features_than_samples(tmp_path, form):
    data = generate_planted_dataset(50, 200, informative=60, copies=0)
    X = form(np.where(np.median(data.X, axis=0) < data.X, data.X, 0))
    outputs = api.run(X, data.y, method="all", final_classifier="logistic", runs=5, report=False, out=tmp_path)
    assert outputs.runs.balanced_accuracy.mean() > 0.9 and outputs.predictions.probability.between(0, 1).all()
