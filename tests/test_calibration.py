"""Probabilities and coefficients are calibrated on new samples, and follow scikit-learn's conventions."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from sklearn.metrics import roc_auc_score

import hpcfs
from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.errors import JobStoppedError


def fit_calibration_slope(probabilities, y):
    """Return the best-fitting factor of the log `probabilities`: below 1 if they are overconfident."""

    def compute_loss(slope):
        return -special.log_softmax(slope * np.log(probabilities + 1e-12), axis=1)[np.arange(len(y)), y].mean()

    return optimize.minimize_scalar(compute_loss, bounds=(0, 10)).x


def test_any_method_has_calibrated_logistic_probabilities(tmp_path):
    slopes = []
    for seed in range(4):
        data = generate_planted_dataset(1100, 1000, effect=0.8, seed=seed)
        settings = {"method": "f-score", "n_features": 30, "final_classifier": "logistic", "runs": 0, "report": False}
        hpcfs.run(data.X[:100], data.y[:100], out=tmp_path / str(seed), **settings)
        probability = hpcfs.load_model(tmp_path / str(seed)).predict(data.X[100:], align="none").probability
        slopes.append(fit_calibration_slope(np.c_[1 - probability, probability], (data.y[100:] == "tumour") * 1))
    assert 0.7 < np.median(slopes) < 1.6


def test_the_mean_probability_of_a_rare_class_is_its_prevalence():
    errors = []
    for seed in range(5):
        data = generate_planted_dataset(3000, 400, effect=1, seed=seed)
        rows = np.flatnonzero((data.y == "healthy") | (np.arange(3000) % 8 == 0))
        X, y = data.X[rows], data.y[rows] == "tumour"
        model = hpcfs.PanelClassifier(subsamples=48).fit(X[:200], y[:200])
        errors.append(model.predict_proba(X[200:])[:, 1].mean() - y[:200].mean())
    assert abs(np.mean(errors)) < 0.015


def test_many_small_classes_are_calibrated(real_data):
    data = hpcfs.load(real_data / "benchmarks" / "nci.npz")
    y = np.unique(data.y, return_inverse=True)[1]
    folds, probabilities = np.argsort(np.argsort(y, kind="stable")) % 4, np.zeros((len(y), y.max() + 1))
    for fold in range(4):
        model = hpcfs.PanelClassifier(align="none", subsamples=48).fit(data.X[folds != fold], y[folds != fold])
        probabilities[np.ix_(folds == fold, model.classes_)] = model.predict_proba(data.X[folds == fold])
    assert 0.6 < fit_calibration_slope(probabilities, y) < 1.7


@pytest.mark.parametrize("seed", range(6))
def test_a_strong_survival_marker_keeps_a_finite_coefficient(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 50))
    event_times, censoring = rng.exponential(24 / np.exp(3 * X[:, 0])), rng.uniform(0, 90, 60)
    y = np.rec.fromarrays([event_times < censoring, np.minimum(event_times, censoring)], names="event,time")
    assert 1.5 < hpcfs.PanelSurvival(1).fit(X, y).coef_[0, 0] < 6  # the true one is 3


@pytest.mark.parametrize("names", [["healthy", "IBD"], ["Basal", "LumA", "claudin-low"], ["9", "10"]])
def test_classes_are_in_the_order_that_scikit_learn_assumes(names):
    codes = np.arange(90) % len(names)
    X, y = np.random.default_rng(0).normal(size=(90, 20)), np.array(names)[codes]
    X[np.arange(90), codes] += 4
    model = hpcfs.PanelClassifier(len(names), subsamples=8).fit(X, y)
    assert model.classes_.tolist() == sorted(names) and model.score(X, y) > 0.9
    probabilities = model.predict_proba(X)
    if len(names) == 2:
        assert min(roc_auc_score(y, probabilities[:, 1]), roc_auc_score(y, model.decision_function(X))) > 0.95
        assert model.coef_[0, model.columns_.tolist().index(names.index(model.classes_[1]))] > 0
    else:
        assert roc_auc_score(y, probabilities, multi_class="ovr") > 0.95
        assert model.columns_[model.coef_.argmax(axis=1)].tolist() == [names.index(name) for name in model.classes_]


@pytest.mark.parametrize("estimator", [hpcfs.PanelClassifier, hpcfs.PanelRegressor])
def test_score_takes_covariates(estimator):
    rng = np.random.default_rng(0)
    X, age = rng.normal(size=(80, 10)), pd.DataFrame({"age": rng.normal(size=80)})
    y = X[:, 0] + age.age.to_numpy()
    y = y > 0 if estimator is hpcfs.PanelClassifier else y
    assert estimator(1, subsamples=8).fit(X, y, covariates=age).score(X, y, covariates=age) > 0.85


def test_inner_selections_resume_from_their_checkpoints(tmp_path):
    data = generate_planted_dataset(60, 100)
    settings = {"method": "pso", "final_classifier": "logistic", "evaluations": 60, "particles": 20, "runs": 0}
    settings |= {"test": (data.X[40:], data.y[40:]), "report": False, "threads": 1}
    expected = hpcfs.run(data.X[:40], data.y[:40], out=tmp_path / "uninterrupted", **settings).predictions
    for launch_count in range(
        1, 20
    ):  # each launch takes one step, and four searches have three steps each, q-values two
        try:
            outputs = hpcfs.run(data.X[:40], data.y[:40], out=tmp_path / "stopped", wall_time=0, **settings)
            break
        except JobStoppedError:
            assert launch_count <= 14
    assert launch_count > 3
    pd.testing.assert_frame_equal(outputs.predictions, expected)
