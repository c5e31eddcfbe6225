"""Other cohorts, batches, covariates, and values that are missing for a reason."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from running import ROOT, read_csv_rows, read_results, read_summary, run_hpcfs
from scipy import sparse
from sklearn.metrics import balanced_accuracy_score
from test_models import run_predict, to_frame

import hpcfs as api
from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.matrix import blocks as matrix
from hpcfs.preprocessing.batches import compute_aligned_scores
from hpcfs.preprocessing.transforms import Transform

FAST_OPTIONS = {"report": False, "subsamples": 16}


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("models")


@pytest.fixture(scope="module")
def trained_model(tmp_path_factory):
    """Return the output directory of a model of 100 samples, and a frame of 300 other samples."""
    directory, frame = tmp_path_factory.mktemp("lab"), to_frame(generate_planted_dataset(400, 100, effect=1.6))
    api.run(frame[:100], label="status", method=["consensus", "f-score"], runs=0, out=directory, **FAST_OPTIONS)
    return directory, frame[100:]


def simulate_other_platform(frame):
    values = frame.drop(columns="status")
    return (2**values * np.random.default_rng(0).uniform(5, 50, values.shape[1])).assign(status=frame.status)


@pytest.mark.parametrize("model", ["model.json", "models/f-score.json"])
def test_a_shifted_cohort_with_another_class_mix_is_aligned(trained_model, write, model):
    directory, frame = trained_model
    new = simulate_other_platform(frame[(frame.status == "tumour") | (np.arange(300) % 5 == 0)])
    path = write(new.to_csv())
    aligned, unaligned = (
        run_predict(directory / model, path, "--align", mode).predicted_class for mode in ("auto", "none")
    )
    assert balanced_accuracy_score(new.status, aligned) > 0.88 and balanced_accuracy_score(new.status, unaligned) < 0.6
    assert np.mean(aligned[new.status.to_numpy() == "tumour"] == "tumour") > 0.7  # unweighted ranks give 0.5
    printed = run_hpcfs("predict", directory / model, path)
    assert "another scale" in printed and printed.count(" deviations\n") >= 6


def test_an_unshifted_cohort_of_one_class_is_not_aligned(trained_model):
    model, cases = api.load_model(trained_model[0]), trained_model[1].query("status == 'tumour'")
    together = model.predict(cases)
    assert not model.shifts.aligned.any() and (together.predicted_class == "tumour").mean() > 0.85
    assert model.predict(cases[:1]).probability.iloc[0] == pytest.approx(together.probability.iloc[0])


@pytest.mark.parametrize("count", [1, 6])
def test_too_few_shifted_samples_are_refused(trained_model, write, tmp_path, count):
    path = write(simulate_other_platform(trained_model[1][:count]).to_csv(), "few.csv")
    assert "aligning takes at least 10" in run_hpcfs("predict", trained_model[0], path, code=2)
    printed = run_hpcfs("run", write(trained_model[1].to_csv()), "--test", path, "--out", tmp_path / "out", code=2)
    assert "--align none" in printed and not (tmp_path / "out").exists()


def test_a_test_set_is_aligned_without_its_labels(trained_model, tmp_path):
    train, test = trained_model[1][:100], simulate_other_platform(trained_model[1][100:])
    probabilities = []
    for name, labels in (("true", test.status), ("shuffled", np.random.default_rng(0).permutation(test.status))):
        outputs = api.run(
            train, label="status", test=test.assign(status=labels), runs=0, out=tmp_path / name, **FAST_OPTIONS
        )
        probabilities.append(outputs.predictions.probability.tolist())
    assert (
        probabilities[0] == probabilities[1]
        and read_summary(tmp_path / "true")["datasets"][0]["methods"][0]["test"]["accuracy"] > 0.9
    )
    assert all(
        float(row["shift"]) > 10 and row["aligned"] == "True" for row in read_csv_rows(tmp_path / "true/shift.csv")
    )


def test_unshifted_cohorts_are_seldom_reported_as_shifted(simulation):
    assert np.mean([simulation.detect_shifts(seed) for seed in range(1000, 1060)]) < 0.02


@pytest.mark.parametrize("kind", ["batches", "covariates"])
def test_artefacts_and_proxies_stay_out_of_the_panel(simulation, kind):
    unadjusted, adjusted = np.mean([simulation.count_confounded_picks(seed, kind) for seed in range(100, 104)], axis=0)
    assert unadjusted >= 2 and adjusted <= 0.5


def test_a_marker_of_every_batch_beats_a_stronger_one_of_one_batch():
    rng, y, batches = np.random.default_rng(0), np.arange(600) % 2, np.arange(600) // 200
    X = rng.normal(size=(600, 50))
    X[:, 0] += 0.7 * y
    X[:, 1] += 9 * y * (batches == 0)
    assert api.ConsensusSelector(1).fit(X, y, batches=batches).columns_.tolist() == [0]


def test_batches_are_aligned_whatever_their_classes():
    rng = np.random.default_rng(0)
    class_codes = np.repeat([0, 1, 2, 0, 1, 2, 1, 2], [300, 300, 300, 900, 100, 100, 300, 300])
    batches = np.split(np.arange(len(class_codes)), [900, 2000])
    X = (class_codes + rng.normal(size=len(class_codes)))[:, None]
    X[batches[1]], X[batches[2]] = np.exp(X[batches[1]]), X[batches[2]] - 7
    scores = compute_aligned_scores(X, class_codes, batches, np.zeros(1, bool), np.ones(1))[:, 0]
    means = [scores[rows][class_codes[rows] == 1].mean() for rows in batches]
    assert np.ptp(means) < 0.2


def generate_batched_frame(seed, effect, random_site_fraction=0.6):
    """Return samples of three sites whose scales and class frequencies differ, with an `age` column."""
    rng, frame = np.random.default_rng(seed), to_frame(generate_planted_dataset(120, 150, effect=effect, seed=seed))
    is_case = (frame.status == "tumour").to_numpy()
    site = np.where(rng.random(120) < random_site_fraction, rng.integers(3, size=120), 2 * is_case)
    frame.iloc[:, :-1] *= rng.uniform(0.5, 3, (3, 150))[site]
    return frame.assign(site=np.array(list("abc"))[site], age=rng.normal(60, 8, 120))


def test_batches_are_aligned_on_any_ranks_and_a_new_one_is_a_new_cohort(write, tmp_path):
    flags = [
        "run",
        write(generate_batched_frame(0, 1.6).to_csv()),
        "--label",
        "status",
        "--batch",
        "site",
        "--covariates",
        "age",
    ]
    flags += ["--split", "batch", "--method", "consensus,mrmr", "--no-report", "--out"]
    run_hpcfs(*flags, tmp_path / "1")
    run_hpcfs(*flags, tmp_path / "3", ranks=3)
    run_hpcfs(*flags, tmp_path / "off", "--align", "none")
    assert read_results(tmp_path / "1") == read_results(tmp_path / "3")
    aligned, unaligned = (pd.read_csv(tmp_path / name / "runs.csv").balanced_accuracy.mean() for name in ("1", "off"))
    assert aligned > 0.85 and unaligned < 0.7


@pytest.mark.parametrize(
    "options",
    [
        {"batch": "site", "drop": "age"},
        {"covariates": ["age", "site"]},
        {"transform": "pqn", "sensitivity": 0.8, "batch": "site", "drop": "age"},
        {"transform": "clr", "impute": "half-min", "max_missing": 0.3, "batch": "site", "drop": "age"},
    ],
)
def test_noise_stays_at_chance_with_every_option(tmp_path, options):
    scores = []
    for seed in range(8):
        frame = generate_batched_frame(seed, 0, random_site_fraction=1)
        frame.iloc[:, :150] = frame.iloc[:, :150].mask(np.random.default_rng(seed).random((120, 150)) < 0.2)
        outputs = api.run(frame, label="status", runs=5, out=tmp_path / str(seed), **FAST_OPTIONS, **options)
        scores.append(outputs.runs.balanced_accuracy.mean())
    assert 0.43 < np.mean(scores) < 0.57


def test_confounded_and_unnamed_batches_are_named(write, tmp_path):
    frame, flags = (
        generate_batched_frame(0, 1).drop(columns="age"),
        ["--method", "f-score", "--runs", 1, "--no-report", "--out"],
    )
    values, sheet = write(frame.iloc[:, :150].to_csv()), write(frame[["status", "site"]].to_csv(), "sheet.csv")
    assert "'site' looks like a batch" in run_hpcfs("inspect", values, "--labels", sheet, "--label", "status")
    for sites, message in [(frame.status + "-lab", "totally confounded"), (frame.site, "are aligned wherever")]:
        path = write(frame.assign(site=sites).to_csv())
        assert message in run_hpcfs("run", path, "--label", "status", "--batch", "site", *flags, tmp_path / message)


def generate_count_frame(seed=0):
    data = generate_planted_dataset(80, 200, effect=2, seed=seed)
    data = replace(data, X=np.random.default_rng(seed).poisson(2 ** (data.X - 4)).astype(float))
    return to_frame(data)


def test_covariates_are_no_part_of_the_depth(tmp_path):
    frame, age = generate_count_frame(), np.random.default_rng(0).normal(60, 8, 80)
    settings = {"label": "status", "covariates": "age", "transform": "log-cpm", "runs": 2, **FAST_OPTIONS}
    years, seconds = (api.run(frame.assign(age=age * unit), out=tmp_path / str(unit), **settings) for unit in (1, 3e7))
    np.testing.assert_allclose(years.predictions.probability, seconds.predictions.probability, atol=1e-4)


@pytest.mark.parametrize("transform", ["log-cpm", "clr", "pqn"])
def test_a_few_absent_features_do_not_block_a_prediction(tmp_path, write, transform):
    frame = generate_count_frame()
    panel = api.run(
        frame[:50], label="status", transform=transform, runs=0, out=tmp_path / "out", **FAST_OPTIONS
    ).selected.feature
    others, new = frame.columns[:-1].difference(panel), frame[50:]
    full, reduced = (
        run_predict(tmp_path / "out", write(part.to_csv())) for part in (new, new.drop(columns=others[:8]))
    )
    np.testing.assert_allclose(reduced.probability, full.probability, atol=0.06)
    assert "over 10%" in run_hpcfs("predict", tmp_path / "out", write(new.drop(columns=others[:60]).to_csv()), code=2)
    assert "lacks 1 of" in run_hpcfs("predict", tmp_path / "out", write(new.drop(columns=panel[0]).to_csv()), code=2)


@pytest.mark.parametrize("to_storage", [np.asarray, sparse.csc_array])
def test_transforms_equal_their_definitions(to_storage):
    X = np.random.default_rng(0).poisson(3, (9, 40)) * np.arange(1.0, 10)[:, None]
    logs = np.log2(np.where(X > 0, X, np.where(X > 0, X, np.inf).min(axis=1, keepdims=True) / 2))
    quotients = np.nanmedian(np.where(X > 0, X, np.nan) / np.median(X, axis=0), axis=1, keepdims=True)
    for name, expected in {"clr": logs - logs.mean(axis=1, keepdims=True), "pqn": X / quotients}.items():
        np.testing.assert_allclose(
            matrix.to_dense(Transform.fit(name, to_storage(X)).apply(to_storage(X))), expected, atol=1e-12
        )


def test_test_rows_do_not_affect_normalization_or_alignment(tmp_path):
    frame, settings = (
        generate_batched_frame(1, 1),
        {"label": "status", "batch": "site", "covariates": "age", "transform": "pqn"},
    )
    first = api.run(frame, runs=1, out=tmp_path / "one", **settings, **FAST_OPTIONS)
    changed = first.predictions["sample"][1:]
    frame.loc[changed, [*frame.columns[:150], "age"]] **= 2
    second = api.run(frame, runs=1, out=tmp_path / "two", **settings, **FAST_OPTIONS)
    assert (
        first.runs.features[0] == second.runs.features[0]
        and first.predictions.probability[0] == second.predictions.probability[0]
    )


@pytest.mark.parametrize("method", ["consensus", "f-score", "mrmr"])
@pytest.mark.parametrize("level", [None, 5.0])
def test_a_marker_that_is_undetected_in_controls_is_selected(tmp_path, method, level):
    frame = to_frame(generate_planted_dataset(40, 30, effect=0))
    frame["noise_3"] = (level or frame.noise_3) * np.where(frame.status == "tumour", 1, np.nan)
    outputs = api.run(frame, label="status", method=method, n_features=1, runs=5, report=False, out=tmp_path)
    assert outputs.selected.feature.tolist() == ["noise_3"] and outputs.runs.balanced_accuracy.mean() > 0.95
    assert api.load_model(tmp_path).predict(frame).predicted_class.tolist() == frame.status.tolist()


def test_features_are_filtered_by_missing_values_and_by_quality_controls(write, tmp_path):
    frame = to_frame(generate_planted_dataset(46, 30, informative=3, copies=0, effect=3))
    frame.iloc[:6, :30], frame.iloc[:6, 30] = 10 + np.indices((6, 30))[0] / 10, "QC"
    frame.loc[frame.index[:6], "signal_1"] = [1, 20] * 3
    frame.loc[frame.index[6::2], "signal_2"] = np.nan
    flags = ["--qc", "qc", "--max-missing", 0.2, "--method", "all", "--runs", 0, "--no-report"]
    flags += ["--out", tmp_path / "out"]
    assert "6 quality-control samples rule out 1 features" in run_hpcfs("run", write(frame.to_csv()), *flags)
    dataset = read_summary(tmp_path / "out")["datasets"][0]
    assert set(frame.columns[:30]) - set(dataset["methods"][0]["panel"]["features"]) == {"signal_1", "signal_2"}
    assert dataset["samples"] == 40


def test_outliers_get_no_prediction_and_an_empty_marker_is_imputed(trained_model):
    model, unshifted = api.load_model(trained_model[0]), trained_model[1].drop(columns="status")[:30].copy()
    imputed = model.predict(unshifted.assign(**{model.features[0]: np.nan}))
    assert imputed.predicted_class.notna().all() and not model.shifts.aligned.any() and model.shifts["shift"][0] == 0
    unshifted.loc[unshifted.index[:2], model.features[::2]] += 30
    assert model.predict(unshifted).predicted_class.isna().tolist() == [True] * 2 + [False] * 28
    with pytest.raises(api.InputError, match="another scale"):
        model.predict(unshifted[:1])


def test_invalid_covariates_and_empty_rows_get_no_prediction(tmp_path):
    frame = generate_count_frame().assign(age=np.linspace(30, 80, 80))
    api.run(frame, label="status", covariates="age", transform="clr", runs=0, out=tmp_path, **FAST_OPTIONS)
    model, new = api.load_model(tmp_path), frame.drop(columns="status")
    with pytest.raises(api.InputError, match="from 30 to 80"):
        model.predict(new.assign(age=12 * new.age))
    new.iloc[0, :200] = 0
    new.loc[new.index[1], new.columns[:200].difference(model.features)] = np.nan
    assert model.predict(new).predicted_class.isna().tolist() == [True] * 2 + [False] * 78
