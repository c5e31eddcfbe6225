"""model.json holds no patient's values, is validated on load, and detects single samples on another scale."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from running import run_hpcfs as run_hpcfs

import hpcfs


def draw_cohort(rng, sample_count, offsets=0.0):
    """Return 60 correlated features, of which ten are markers, and the classes."""
    y = np.arange(sample_count) % 2
    X = rng.normal(size=(sample_count, 60)) + rng.normal(size=(sample_count, 1)) + offsets
    X[:, :10] += 1.5 * y[:, None]
    return pd.DataFrame(X).add_prefix("g"), np.array(["control", "case"])[y]


def iter_json_nodes(value, path=()):
    """Yield the path and value of every list, dictionary and scalar within a JSON value."""
    yield path, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_json_nodes(child, (*path, key))


def count_training_values(path, X):
    numbers = [value for _, value in iter_json_nodes(json.loads(path.read_text())) if isinstance(value, float)]
    return np.isin(np.ravel(X), numbers).sum()


@pytest.mark.parametrize("sample_count", [9, 21, 100])
def test_the_default_model_holds_no_training_value(tmp_path, sample_count):
    X, y = draw_cohort(np.random.default_rng(0), sample_count)
    hpcfs.run(X, y, runs=0, report=False, subsamples=8, out=tmp_path)
    assert count_training_values(tmp_path / "model.json", X) == 0


def test_features_that_act_together_get_probabilities_and_no_rows(tmp_path):
    X = np.random.default_rng(0).normal(size=(1500, 20))
    y = X[:, 3] * X[:, 8] > 0
    hpcfs.run(X[:500], y[:500], positive=True, runs=0, report=False, subsamples=8, out=tmp_path)
    assert count_training_values(tmp_path / "model.json", X) == 0
    assert not json.loads((tmp_path / "model.json").read_text())["holds_training_values"]
    probability = hpcfs.load_model(tmp_path).predict(X[500:]).probability
    assert np.square(probability - y[500:]).mean() < 0.06


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    hpcfs.run(*draw_cohort(np.random.default_rng(0), 80), runs=0, report=False, subsamples=16, out=directory)
    return directory / "model.json"


def compute_rejection_rate(model, X):
    def is_rejected(row):
        try:
            return model.predict(X.iloc[[row]]).predicted_class.isna().all()
        except hpcfs.InputError:
            return True

    return np.mean([is_rejected(row) for row in range(len(X))])


def test_single_samples_are_refused_only_if_they_are_from_another_lab(model_path):
    model, rng = hpcfs.load_model(model_path), np.random.default_rng(1)
    assert compute_rejection_rate(model, draw_cohort(rng, 200)[0]) <= 0.05
    assert compute_rejection_rate(model, draw_cohort(rng, 100, offsets=1.8 * rng.normal(size=60))[0]) > 0.9


def test_one_sample_is_not_said_to_be_on_the_training_scale(model_path, write):
    path = write(draw_cohort(np.random.default_rng(2), 1)[0].to_csv(index_label="sample"))
    assert "cannot establish that the scale is the same" in run_hpcfs("predict", model_path, path)
    error = run_hpcfs("predict", model_path, path, "--align", "cohort", code=2)
    assert "cannot align the new sample: aligning takes at least 10" in error


@pytest.mark.parametrize(
    "settings",
    [
        {"covariates": "g59"},
        {"method": "f-score", "final_classifier": "knn", "scale": "rank", "transform": "clr"},
        {"method": "f-score", "time": "g58", "event": "event"},
    ],
    ids=["default", "knn", "survival"],
)
def test_every_edit_of_a_shape_or_type_is_refused_or_harmless(tmp_path, settings):
    X, y = draw_cohort(np.random.default_rng(0), 12)
    X = X.abs().assign(event=np.arange(12) % 4 > 0) if "time" in settings else X.abs()
    hpcfs.run(
        X, None if "time" in settings else y, n_features=2, runs=0, report=False, out=tmp_path / "out", **settings
    )
    text, path = (tmp_path / "out/model.json").read_text(), tmp_path / "edited.json"
    expected = hpcfs.load_model(tmp_path / "out").predict(X)
    for keys, value in list(iter_json_nodes(json.loads(text)))[1:]:
        if any(isinstance(key, int) and key > 0 for key in keys) or keys[0] in ("reading", "hpcfs"):
            continue
        edits = [[], value[1:], value + value[-1:]] if isinstance(value, list) else [[value], {}]
        if keys[-2:] in (("values", 0), ("scores", 0)) and keys[0] == "alignment":
            edits.append(value[::-1])
        for edit in edits:
            parent = model = json.loads(text)
            for key in keys[:-1]:
                parent = parent[key]
            parent[keys[-1]] = edit
            path.write_text(json.dumps(model))
            try:
                loaded = hpcfs.load_model(path)
            except hpcfs.InputError:
                continue
            with warnings.catch_warnings(action="error"):
                actual = loaded.predict(X)  # with no class frequencies, it has no probabilities
            pd.testing.assert_frame_equal(actual, expected[actual.columns], obj=f"{keys} = {edit}")
