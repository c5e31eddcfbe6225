"""Ratio models, declared scales, calibration to a lab, and exported panel sizes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import read_csv_rows, read_summary, run_hpcfs
from test_passes import simulate_outcome

import hpcfs
from hpcfs.selection.ratio.selector import select_zero_sum

GENES = [f"g{index}" for index in range(200)]
MEANS = np.random.default_rng(0).uniform(3, 13, len(GENES))
QUICK = {"report": False, "threads": 1}


def simulate_cohort(count, seed, offsets=0.0):
    """Return log2 values with a random amount of input, and classes. Four markers are all higher in cases."""
    rng, is_case = np.random.default_rng(seed), np.arange(count) % 2
    logs = MEANS + offsets + 0.6 * rng.normal(size=(count, len(GENES))) + rng.normal(size=(count, 1))
    logs[:, 100:104] += 2 * is_case[:, None]
    return pd.DataFrame(logs, [f"s{seed}-{row}" for row in range(count)], GENES), np.where(is_case, "case", "control")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    logs, y = simulate_cohort(60, 1)
    options = {"method": "ratio,consensus", "transform": "log-cpm", "n_features": 8, "runs": 5}
    return hpcfs.run((2**logs).round(), y, out=tmp_path_factory.mktemp("assay") / "job", **options, **QUICK)


@pytest.fixture(scope="module")
def model(job):
    return hpcfs.load_model(job.folder)


def test_zero_sum_selection_is_greedy_constrained_least_squares():
    rng = np.random.default_rng(0)
    X, ridges, effects = rng.normal(size=(12, 30)), rng.uniform(1, 9, 12), rng.normal(size=(2, 12))
    system, path = X @ X.T + np.diag(ridges), select_zero_sum(X, ridges, effects, 0, [2, 5])

    def fit_subset(subset):
        bordered = np.pad(system[np.ix_(subset, subset)], (0, 1), constant_values=1)
        bordered[-1, -1] = 0
        slopes = np.linalg.solve(bordered, np.pad(effects[:, subset], [(0, 0), (0, 1)]).T)[:-1].T
        return (slopes * effects[:, subset]).sum(), slopes

    subset = list(max(([a, b] for a in range(12) for b in range(a)), key=lambda pair: fit_subset(pair)[0]))
    while len(subset) < 5:
        subset.append(max(set(range(12)) - set(subset), key=lambda index: fit_subset([*subset, index])[0]))
    assert set(path.order[:2]) == set(subset[:2]) and path.order[2:].tolist() == subset[2:]
    np.testing.assert_allclose(path.slopes[5], fit_subset(path.order)[1])


def test_markers_that_move_one_way_get_references_and_a_formula(job, model):
    selected = job.selected.query("method == 'ratio'")
    assert set(selected.query("role == 'marker'")["feature"]) == set(GENES[100:104])
    assert abs(selected["coefficient"].sum()) < 1e-9
    logs = simulate_cohort(5, 2)[0]
    title, formula = model.formulas[0].split(" = ")
    terms = formula.replace(" log2(", " * logs.").replace(")", "")
    probabilities = model.predict(logs[model.features], values="log2")["probability"]
    assert title == "log odds of case"
    np.testing.assert_allclose(eval(terms), np.log(probabilities / (1 - probabilities)), atol=0.05)


@given(st.integers(2, 999), st.floats(-12, 12), st.sampled_from(["linear", "log2", "ct"]), st.booleans())
def test_a_prediction_depends_neither_on_amount_nor_on_scale_nor_on_other_samples(model, seed, amount, scale, has_gaps):
    logs = simulate_cohort(6, seed)[0][model.features]
    logs.iloc[0, 3] = np.nan if has_gaps else logs.iloc[0, 3]
    shifted = logs[:1] + amount
    values = {"linear": 2**shifted, "log2": shifted, "ct": 40 - shifted}[scale]
    expected = model.predict(logs, values="log2")["decision_score"].iloc[0]
    assert model.predict(values, values=scale)["decision_score"].iloc[0] == pytest.approx(expected, abs=1e-9)


def test_an_undetermined_well_is_undetected_in_files_and_frames(job, model, tmp_path):
    logs = simulate_cohort(2, 3)[0][model.features][1:]
    wells = (35 - logs).astype(object).assign(g100="Undetermined")
    score = model.predict(wells, values="ct")["decision_score"].iloc[0]
    assert score == pytest.approx(model.predict((2**logs).assign(g100=0))["decision_score"].iloc[0])
    assert score < model.predict(logs.assign(g100=np.nan), values="log2")["decision_score"].iloc[0]
    for name, table in (("rows", wells), ("columns", wells.T)):
        table.to_csv(path := tmp_path / f"{name}.csv")
        run_hpcfs("predict", job.folder / "model.json", path, "--values", "ct", "--out", tmp_path / "out.csv")
        assert float(read_csv_rows(tmp_path / "out.csv")[0]["decision_score"]) == pytest.approx(score)
    with pytest.raises(hpcfs.InputError, match="--values ct"):
        model.predict(wells)


@pytest.mark.parametrize(
    ("actual", "declared"), [("ct", None), ("ct", "log2"), ("log2", "ct"), ("linear", "log2"), ("log2", None)]
)
def test_a_profile_that_contradicts_its_scale_is_refused(model, actual, declared):
    logs = simulate_cohort(1, 4)[0][model.features]
    with pytest.raises(hpcfs.InputError, match="--values"):
        model.predict({"linear": 2**logs, "log2": logs + 3, "ct": 35 - logs}[actual], values=declared)


def test_undeclared_ct_values_do_not_invert_a_model_of_ranks(tmp_path):
    hpcfs.PanelClassifier(8).fit(*simulate_cohort(60, 1)).save(tmp_path / "model.json")
    (logs, y), model = simulate_cohort(40, 5), hpcfs.load_model(tmp_path / "model.json")
    with pytest.raises(hpcfs.InputError, match="--values ct"):
        model.predict(35 - logs)
    with pytest.warns(UserWarning, match="another scale"):
        assert (model.predict(35 - logs, values="ct")["predicted_class"] == y).mean() > 0.8


@pytest.mark.parametrize("method", ["ratio", "consensus"])
@pytest.mark.parametrize("bridge", ["unlabeled", "labeled", "controls"])
def test_a_calibrated_model_predicts_single_samples_of_its_lab(job, tmp_path, method, bridge):
    offsets = np.random.default_rng(0).normal(size=len(GENES)) + 2.5 * (np.arange(len(GENES)) // 4 == 25)
    logs, y = simulate_cohort(140, 6, offsets)
    wells = 30 - logs.sub(logs.mean(axis=1), axis=0)
    rows = np.arange(0, 40, 2) if bridge == "controls" else np.arange(20)
    labels = {} if bridge == "unlabeled" else {"label": y[rows]}
    source = hpcfs.export(job.folder, 8, method=method)
    hpcfs.calibrate(source, wells.iloc[rows][source.features], tmp_path / "site.json", values="ct", **labels)
    site = hpcfs.load_model(tmp_path / "site.json")
    together = site.predict(wells[40:][site.features])
    assert (together["predicted_class"] == y[40:]).mean() > 0.9
    pd.testing.assert_frame_equal(site.predict(wells[41:42][site.features]), together[1:2])


def test_the_calibration_error_is_that_between_bridging_sets(model):
    patients = simulate_cohort(20, 7)[0]
    bridges = [simulate_cohort(16, seed) for seed in range(10, 30)]
    sites = [hpcfs.calibrate(model, logs, values="log2", label=y) for logs, y in bridges]
    observed = np.std([site.predict(patients)["decision_score"] for site in sites], axis=0, ddof=1).mean()
    assert np.mean([site.calibration.score_error for site in sites]) == pytest.approx(observed, rel=0.4)
    with pytest.raises(hpcfs.InputError, match="at least 10"):
        hpcfs.calibrate(model, patients[:9], values="log2")


def test_export_writes_a_size_of_the_front_with_its_score(job, tmp_path):
    printed = run_hpcfs("export", job.folder, "--n-features", 4, "--out", tmp_path / "small.json")
    small, front = (
        hpcfs.load_model(tmp_path / "small.json"),
        job.front.query("method == 'ratio'").set_index("n_features"),
    )
    assert small.features == job.selected["feature"][:4].tolist() and small.formulas[0] in printed
    assert small.held_out.score == front["balanced_accuracy"][4] and front.index[0] == 2
    logs, y = simulate_cohort(100, 8)
    assert (small.predict(logs[small.features], values="log2")["predicted_class"] == y).mean() > 0.9
    assert "exists" in run_hpcfs("export", job.folder, "--n-features", 3, "--out", tmp_path / "small.json", code=2)
    with pytest.raises(hpcfs.InputError, match="2, 3, 4, 5, 6, 8 features, and none of 7"):
        hpcfs.export(job.folder, 7)
    smallest, scores = (
        read_summary(job.folder)["datasets"][0]["methods"][0]["smallest_panel"],
        front["balanced_accuracy"],
    )
    assert smallest["n_features"] == scores.index[scores >= scores.max() - 0.02][0]
    assert smallest["interval_low"] < smallest["cost"] < smallest["interval_high"]


def test_discoveries_have_signed_effect_sizes(job, tmp_path):
    logs, y = simulate_cohort(60, 1)
    discoveries = hpcfs.run(logs.assign(g101=-logs["g101"]), y, runs=0, out=tmp_path, **QUICK).discoveries.set_index(
        "feature"
    )
    expected = logs[["g100", "g101"]].rank().corrwith(pd.Series(y == "case", logs.index)) * [1, -1]
    np.testing.assert_allclose(discoveries["effect_size"][["g100", "g101"]], expected, atol=1e-5)
    assert discoveries["direction"][["g100", "g101"]].tolist() == ["up", "down"]


@pytest.mark.parametrize("kind", ["continuous", "survival", "many"])
def test_ratios_serve_every_outcome_beside_a_covariate(tmp_path, kind):
    rng = np.random.default_rng(0)
    logs, age = MEANS + rng.normal(size=(200, 200)), rng.normal(size=200)
    logs[:, 50] += 3 * age
    y = simulate_outcome(kind, 1.5 * (logs[:, 150] - logs[:, 160] - MEANS[150] + MEANS[160]) + 2 * age, rng)
    frame = pd.DataFrame(logs + 2 * rng.normal(size=(200, 1)), columns=GENES).assign(age=age)
    job = hpcfs.run(frame, y, covariates=["age"], method="ratio", n_features=2, runs=3, out=tmp_path, **QUICK)
    assert set(job.selected["feature"]) == {"g150", "g160"}
    assert job.summary["datasets"][0]["methods"][0]["covariates_alone"]["panel_adds"] > 0.1


def test_ratios_prefer_markers_that_hold_in_every_batch_and_above_the_floor(tmp_path):
    (logs, y), batches = simulate_cohort(120, 9), np.arange(120) // 40
    logs["g5"] += 7.5 * ((y == "case") & (batches == 0)) + batches
    logs["g6"] = (2.5 * (y == "case") + logs["g7"] - MEANS[7]).clip(lower=0)
    logs += np.random.default_rng(0).normal(0, 0.3, (3, 200))[batches]
    selected = hpcfs.run(logs, y, batch=batches, method="ratio", n_features=6, runs=0, out=tmp_path, **QUICK).selected
    assert not {"g5", "g6"} & set(selected["feature"])


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda logs: (logs > MEANS) * 1, "categories"),
        (lambda logs: (logs - logs.mean()) / logs.std(), "standardized"),
        (lambda logs: 35 - logs, "--values ct or --values log2"),
    ],
)
def test_data_without_meaningful_ratios_is_refused(tmp_path, convert, cause):
    logs, y = simulate_cohort(30, 1)
    with pytest.raises(hpcfs.InputError, match=cause):
        hpcfs.run(convert(logs), y, method="ratio", out=tmp_path, **QUICK)


def test_one_measured_feature_is_no_ratio(job):
    pair = hpcfs.export(job.folder, 2)
    with pytest.raises(hpcfs.InputError, match="lacks most"):
        pair.predict(pd.DataFrame([[5.0, np.nan]], columns=pair.features), values="log2")


def test_an_inverted_bridging_set_is_refused_by_its_class_column(model):
    logs, y = simulate_cohort(20, 11)
    with pytest.warns(UserWarning, match="range of Ct"), pytest.raises(hpcfs.InputError, match="far below chance"):
        hpcfs.calibrate(model, (35 - logs).assign(**{"class": y}), values="log2")


def test_a_marker_that_the_bridging_set_lacks_keeps_its_training_level(model):
    (bridge, labels), logs = simulate_cohort(20, 12), simulate_cohort(60, 13)[0]
    gene = model.features[np.abs(MEANS[[GENES.index(name) for name in model.features]] - 8).argmax()]
    site = hpcfs.calibrate(model, bridge.assign(**{gene: np.nan}), values="log2", label=labels)
    scores = (fitted.predict(logs, values="log2")["decision_score"].mean() for fitted in (site, model))
    assert next(scores) == pytest.approx(next(scores), abs=1)


def test_a_cohort_of_one_predicted_class_gets_a_warning(model):
    logs = simulate_cohort(20, 14, offsets=3.0 * (np.arange(len(GENES)) // 4 == 25))[0]
    with pytest.warns(UserWarning, match="same class"):
        model.predict(logs, values="log2")
