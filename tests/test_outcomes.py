"""Continuous and survival outcomes: results against other libraries, and end-to-end jobs."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from running import ROOT, read_results, read_summary, run_hpcfs
from scipy import sparse
from sklearn.feature_selection import f_regression
from sklearn.linear_model import Lasso, Ridge
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import check_estimator
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored, concordance_index_ipcw
from sksurv.nonparametric import kaplan_meier_estimator
from test_models import run_predict

import hpcfs as api
from hpcfs.data.events import SURVIVAL_DTYPE
from hpcfs.data.targets.continuous import CURVATURE
from hpcfs.data.targets.kinds import create_target
from hpcfs.evaluation.metrics import compute_pooled_metrics
from hpcfs.evaluation.survival_metrics import MIN_FOLLOWED_FRACTION
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.linear.elastic_net import fit_lasso
from hpcfs.linear.losses import get_loss
from hpcfs.linear.ridge import fit_ridge
from hpcfs.models.links import get_link
from hpcfs.models.predictions import Predictions
from hpcfs.selection.filters.univariate import compute_trend_scores
from hpcfs.selection.registry import METHODS

OUTCOME_OPTIONS = {"continuous": {"label": "dose"}, "survival": {"time": "months", "event": "status"}}
for_each_kind = pytest.mark.parametrize("kind", OUTCOME_OPTIONS)


def generate_cohort(kind, samples=150, features=40, effect=0.8, seed=0, digits=0):
    """Return `X` and `y` with signal in the first three features. Times are rounded, so many are tied or 0."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(samples, features))
    signal = effect * (X[:, 0] + X[:, 1] - X[:, 2])
    if kind == "continuous":
        return X, 1000 + 50 * (signal + rng.normal(size=samples))
    times, censoring_times = rng.exponential(12 / np.exp(signal)), rng.exponential(30, samples)
    return X, np.array(
        list(zip(times <= censoring_times, np.minimum(times, censoring_times).round(digits))), SURVIVAL_DTYPE
    )


def to_frame(X, y):
    frame = pd.DataFrame(X, pd.Index([f"p{index}" for index in range(len(X))], name="sample")).add_prefix("g")
    if y.dtype.names is None:
        return frame.assign(dose=y)
    return frame.assign(months=y["time"], status=np.where(y["event"], "dead", "alive"))


def build_outcome_flags(kind):
    return [part for role, column in OUTCOME_OPTIONS[kind].items() for part in (f"--{role}", column)]


def evaluate_predictions(y, risks):
    target, predictions = create_target(y), Predictions(risks, risks[:, None])
    return compute_pooled_metrics(target, [ValidationResult(np.arange(len(y)), target.values, predictions, 100)])


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("outcomes")


@pytest.mark.parametrize("seed", range(4))
def test_cox_fits_and_curves_match_scikit_survival(seed):
    X, y = generate_cohort("survival", 90, 6, seed=seed)
    target, design = create_target(y), np.vstack([np.ones(90), X.T])
    fitted = fit_ridge(target, design, np.full(90, 1 / 90), np.append(1e-4, np.full(6, 3 / 90)))[0, 1:]
    np.testing.assert_allclose(fitted, CoxPHSurvivalAnalysis(alpha=3, ties="efron").fit(X, y).coef_, atol=1e-3)
    reference, times = CoxPHSurvivalAnalysis().fit(X, y), [0, 3.5, 12]
    eta, link = reference.predict(X)[None], get_link(target)
    actual = link.predict_survival(link.to_predictions(eta, np.zeros(1)), link.fit_baseline_hazard(eta), times)
    np.testing.assert_allclose(
        np.transpose(list(actual.values())), [f(times) for f in reference.predict_survival_function(X)]
    )
    np.testing.assert_allclose(
        [target.risk_sets.times, target.risk_sets.compute_kaplan_meier()], kaplan_meier_estimator(y["event"], y["time"])
    )


def test_a_sample_without_weight_is_absent():
    X, y = generate_cohort("survival", 60, 3)
    target, mask = create_target(y), np.arange(60) % 3 > 0
    full = get_loss(target).compute_derivatives(X[:, 0], mask / 40)[0]
    part = get_loss(target.take(mask)).compute_derivatives(X[mask, 0], np.full(40, 1 / 40))[0]
    np.testing.assert_allclose(full[mask], part, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_survival_metrics_match_scikit_survival(seed):
    X, y = generate_cohort("survival", seed=seed)
    risks = X[:, 0].round(1)
    actual = evaluate_predictions(y, risks).compute_metrics()
    times, followed = kaplan_meier_estimator(y["event"], y["time"], reverse=True)
    max_time = np.append(times[followed < MIN_FOLLOWED_FRACTION], np.inf)[0]
    median_split = CoxPHSurvivalAnalysis(ties="efron").fit((risks > np.median(risks))[:, None] * 1.0, y)
    assert actual["c_index"] == pytest.approx(concordance_index_censored(y["event"], y["time"], risks)[0])
    assert actual["uno_c"] == pytest.approx(concordance_index_ipcw(y, y, risks, max_time)[0])
    assert actual["hazard_ratio"] == pytest.approx(np.exp(median_split.coef_[0]), rel=1e-4)


def test_ridge_lasso_and_f_match_scikit_learn():
    X, y = generate_cohort("continuous")
    target, X = create_target(y), X - X.mean(axis=0)
    fitted = fit_ridge(target, np.vstack([np.ones(150), X.T]), np.full(150, 1 / 150), np.full(41, 9 * CURVATURE / 150))
    np.testing.assert_allclose(target.unit * fitted[0, 1:], Ridge(9).fit(X, y).coef_, atol=1e-6)
    lasso = Lasso(0.1 * np.abs(y @ X).max() / 150).fit(X, y)
    np.testing.assert_allclose(target.unit * fit_lasso(target, X, 0.1)[0], lasso.coef_, atol=0.02)
    for form in (np.asarray, sparse.csc_array):
        np.testing.assert_allclose(compute_trend_scores(form(X + 3), y), f_regression(X, y)[0], rtol=1e-6)
    assert evaluate_predictions(y, lasso.predict(X)).score == pytest.approx(r2_score(y, lasso.predict(X)))


def test_the_cox_lasso_matches_coxnet():
    X, y = generate_cohort("survival", digits=9)
    target = create_target(y)
    penalty = 0.2 * np.abs(target.responses[0] @ X).max() / len(y)
    reference = CoxnetSurvivalAnalysis(alphas=[penalty], l1_ratio=1).fit(X, y)
    np.testing.assert_allclose(fit_lasso(target, X, 0.2)[0], reference.coef_[:, 0], atol=0.01)


@for_each_kind
def test_every_method_finds_the_signal_or_is_refused(kind, tmp_path):
    methods, frame = (
        [name for name in METHODS if not METHODS[name].outcomes],
        to_frame(*generate_cohort(kind, 240, 20, effect=1)),
    )
    small = {"evaluations": 1200, "particles": 20, "frogs": 40, "shuffles": 1, "runs": 1, "report": False}
    outputs = api.run(frame, method=methods, out=tmp_path / "all", **OUTCOME_OPTIONS[kind], **small)
    panels = outputs.selected.groupby("method").feature.agg(set)
    assert [name for name, panel in panels.items() if not panel >= {"g0", "g1", "g2"}] in ([], ["cso-flat"])
    assert len(panels["cso-flat"] & {"g0", "g1", "g2"}) >= 2  # it switches on two of 20 features at a time
    score, min_score = {"continuous": ("r2", 0.5), "survival": ("c_index", 0.7)}[kind]
    assert outputs.runs[score].quantile(0.1) > min_score
    for refused in ({"method": "svm-rfe"}, {"final_classifier": "knn"}, {"method": "cso", "classifier": "svm"}):
        with pytest.raises(api.InputError, match=f"{kind} outcome"):
            api.run(frame, out=tmp_path / "no", **OUTCOME_OPTIONS[kind], **refused)


@for_each_kind
def test_a_job_with_all_options_is_the_same_on_any_ranks_and_saves_its_model(kind, tmp_path):
    frame, rng = to_frame(*generate_cohort(kind, 300)), np.random.default_rng(1)
    frame = frame.assign(age=rng.normal(60, 8, 300), site=np.arange(300) // 2 % 2, person=np.arange(300) // 2)
    frame.iloc[:, :40] += 5 * frame.site.to_numpy()[:, None]
    frame[:160].to_csv(tmp_path / "train.csv")
    frame.iloc[:, :40] = 2 ** (frame.iloc[:, :40] + 9)
    frame[160:].to_csv(tmp_path / "new.csv")
    flags = [
        "run",
        "train.csv",
        *build_outcome_flags(kind),
        "--test",
        "new.csv",
        "--covariates",
        "age",
        "--batch",
        "site",
    ]
    flags += ["--group", "person", "--method", "consensus,cso", "--evaluations", 300, "--subsamples", 16]
    run_hpcfs(*flags, "--runs", 2, "--out", "one", "--no-report", cwd=tmp_path)
    run_hpcfs("resume", "one", "--runs", 3, "--permutations", 1, "--no-report", cwd=tmp_path)
    printed = run_hpcfs(*flags, "--runs", 3, "--permutations", 1, "--out", "two", ranks=2, cwd=tmp_path)
    assert read_results(tmp_path / "one") == read_results(tmp_path / "two") and "Covariates alone" in printed
    figure, column = {"continuous": ("predicted", "predicted_value"), "survival": ("survival", "risk")}[kind]
    assert list((tmp_path / "two/figures").glob(f"*{figure}.svg"))
    expected = pd.read_csv(tmp_path / "two/predictions.csv").query("run == 'test' and method == 'consensus'")
    np.testing.assert_allclose(run_predict(tmp_path / "two/model.json", tmp_path / "new.csv")[column], expected[column])
    assert (
        "No signal" not in printed.split("cso on")[0]
        and read_summary(tmp_path / "two")["datasets"][0]["outcome"] == kind
    )


def test_predicted_survival_is_true_and_follows_the_manuals_formula(tmp_path):
    X, y = generate_cohort("survival", 4400, digits=3)
    frame = to_frame(X, y)
    api.run(frame[:400], runs=0, report=False, out=tmp_path, **OUTCOME_OPTIONS["survival"])
    frame[400:].to_csv(tmp_path / "new.csv")
    predictions = run_predict(tmp_path, tmp_path / "new.csv", "--times", 6, *build_outcome_flags("survival"))
    steps = pd.read_csv(tmp_path / "model.csv").query("kind == 'baseline hazard'")
    hazard = steps.coefficient[steps.term.astype(float) <= 6].max()
    np.testing.assert_allclose(predictions.survival_at_6, np.exp(-hazard * np.exp(predictions.risk)))
    for _, tertile in predictions.groupby(pd.qcut(predictions.risk, 3, labels=False)):
        times, survival = kaplan_meier_estimator(tertile.event == 1, tertile.time)
        assert tertile.survival_at_6.mean() == pytest.approx(survival[times <= 6][-1], abs=0.07)
    assert "and not 9000" in run_hpcfs("predict", tmp_path, tmp_path / "new.csv", "--times", 9000, code=2)


def test_held_out_values_do_not_affect_the_model(tmp_path):
    frame, settings = (
        to_frame(*generate_cohort("continuous")),
        {"label": "dose", "runs": 1, "report": False, "subsamples": 8},
    )
    first = api.run(frame, out=tmp_path / "one", **settings).predictions
    frame.loc[first.set_index("sample").true_value.idxmax(), "dose"] = 1e9  # its third, and so its fold, stays
    second = api.run(frame, out=tmp_path / "two", **settings).predictions
    assert first.predicted_value.tolist() == second.predicted_value.tolist()


@pytest.mark.parametrize(("kind", "chance"), [("continuous", 0), ("survival", 0.5)])
def test_noise_is_at_chance(kind, chance, tmp_path):
    settings = {"runs": 5, "report": False, "subsamples": 16}
    jobs = [
        api.run(*generate_cohort(kind, 100, 300, 0, seed), out=tmp_path / str(seed), **settings) for seed in range(6)
    ]
    assert np.mean([job.runs.iloc[:, 3].mean() for job in jobs]) == pytest.approx(chance, abs=0.06)


@pytest.mark.parametrize("design", ["continuous, groups of 3", "survival, groups of 3"])
def test_intervals_cover(benchmark, design):
    assert min(benchmark.estimate_rates(benchmark.DESIGNS[design], effect, 100, seed=1)[0] for effect in (0, 2)) >= 92


def test_estimators(tmp_path):
    results = check_estimator(api.PanelRegressor(subsamples=8), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
    X, y = generate_cohort("survival")
    model = api.PanelSurvival(3).fit(X, y)
    assert model.score(X, y) == pytest.approx(concordance_index_censored(y["event"], y["time"], model.predict(X))[0])
    model.save(tmp_path / "m.json")
    saved = api.load_model(tmp_path / "m.json").predict(X, times=[2, 9])
    np.testing.assert_allclose(saved.filter(like="survival_at"), model.predict_survival(X, [2, 9]))
    for form in (y.tolist(), pd.DataFrame(y)[["time", "event"]], np.column_stack([y["event"], y["time"]])):
        assert api.PanelSurvival(3).fit(X, form).coef_.tolist() == model.coef_.tolist()
    with pytest.raises(api.InputError, match="survival outcome"):
        api.PanelClassifier().fit(X, y)


def write_event_table(write, events, times=None, column_name="status", **others):
    frame = (
        to_frame(*generate_cohort("survival", 30, 25))
        .drop(columns="status")
        .assign(**{column_name: events * 15}, **others)
    )
    return write(
        (frame if times is None else frame.assign(months=times)).rename(columns={"months": "OS_MONTHS"}).to_csv()
    )


@pytest.mark.parametrize(
    "events",
    [[1, 0], [True, False], ["Dead", "alive"], ["1:DECEASED", "0:LIVING"], ["yes", "No"], ["Relapse", "relapse-free"]],
)
def test_common_event_spellings_are_parsed(write, events):
    data = api.load(write_event_table(write, events, DFS_MONTHS=np.arange(30) % 7), time="os_months", event="status")
    assert data.y["event"].tolist() == [True, False] * 15 and data.X.shape == (30, 25)


def test_ambiguous_survival_columns_are_rejected(write):
    roles = {"time": "OS_MONTHS", "event": "status"}
    assert (
        api.load(write_event_table(write, [2, 1]), event_value="2", **roles).y["event"].tolist() == [True, False] * 15
    )
    for events, extras, options, message in [
        ([2, 1], {}, roles, "--event-value"),
        ([1, 0], {"column_name": "censored"}, roles | {"event": "censored"}, "--event-value"),
        ([1, 0], {"times": [3, -1] + [2] * 28}, roles, "'p1' is '-1'"),
        ([0, 0], {}, roles, "0 of its 30 samples"),
        ([1, 0], {}, {"time": "OS_MONTHS"}, "both --time"),
        ([1, 0], {}, {}, "--time OS_MONTHS --event status"),
        (["dead", "alive"], {"column_name": "class"}, {}, "--time OS_MONTHS --event class"),
    ]:
        with pytest.raises(api.InputError, match=message):
            api.load(write_event_table(write, events, **extras), **options)
    assert "OS_MONTHS" not in api.load(write_event_table(write, [1, 0]), label="status").feature_names
    incomplete = api.load(write_event_table(write, [1, 0], [0, None, *range(28)]), **roles)
    assert len(incomplete.y) == 29 and any("'p1'" in note for note in incomplete.notes)


@pytest.mark.parametrize(
    ("labels", "requested", "kind"),
    [
        (np.linspace(0, 1, 60), None, "continuous"),
        (20 + np.arange(60) ** 2 // 60, None, "continuous"),
        (np.arange(60) % 30, None, "classes"),
        (np.arange(60) % 3 / 2, None, "classes"),
        (np.arange(60) % 5, "continuous", "continuous"),
        (np.minimum(np.arange(60), 25), "classes", "classes"),
    ],
)
def test_many_different_numbers_are_continuous(write, labels, requested, kind):
    frame = to_frame(generate_cohort("continuous", 60)[0], labels)
    sheet = write(frame[["dose"]][::-1].to_csv(), "sheet.csv")
    for path, options in [(frame, {"label": "dose"}), (frame.drop(columns="dose").T, {"labels": sheet})]:
        data = api.load(write(path.to_csv()), outcome=requested, **options)
        assert create_target(data.y).kind == kind and data.y.astype(float) == pytest.approx(labels)


def test_the_outcome_never_comes_in_as_a_feature(write, tmp_path):
    frame, quick = to_frame(*generate_cohort("survival")), {"runs": 0, "report": False, "method": "all"}
    frame = frame.assign(**{"DFS_MONTHS": frame.months / 2, "t.rfs": frame.months / 3})
    outputs = api.run(frame, time=frame.months, event=frame.status, out=tmp_path / "one", **quick)
    assert outputs.selected.feature.tolist() == [f"g{index}" for index in range(40)]
    frame["x"] = frame["months_lived"] = frame.months * np.linspace(0.8, 1, 150)
    for data in (frame, write(frame.to_csv())):
        with pytest.raises(api.InputError, match="'months_lived' only repeats"):
            api.run(data, out=tmp_path / "two", **OUTCOME_OPTIONS["survival"], **quick)
    data = api.load(write(frame.to_csv()), keep="months_lived", **OUTCOME_OPTIONS["survival"])
    assert "months_lived" in data.feature_names and "read off 'x'." in data.warnings[0]


def test_a_clinical_sheet_with_unknown_events(write):
    frame = to_frame(*generate_cohort("survival", 40)).astype({"months": object})
    frame.loc[["p1", "p2"], "status"], frame.loc["p3", "months"] = ["Unknown", "Not reported"], "[Not Available]"
    sheet = write("#Patient\tTime\tStatus\n" * 4 + frame[["months", "status"]].to_csv(sep="\t"), "clinical.txt")
    data = api.load(write(frame.iloc[:, :40].T.to_csv()), labels=sheet, **OUTCOME_OPTIONS["survival"])
    assert data.sample_names.tolist() == ["p0", *frame.index[4:]]


def test_a_score_joins_by_index():
    frame = to_frame(*generate_cohort("continuous"))
    X, model = frame.drop(columns="dose"), api.PanelRegressor(3, subsamples=8)
    assert model.fit(X, frame.dose).score(X, frame.dose[::-1]) == model.score(X, frame.dose) > 0.5
