"""Gains over covariates, AUCs, hazard ratios and comparisons, as the reports state them."""

import re
import time
from dataclasses import replace
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from running import ROOT, read_summary
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import hpcfs
from hpcfs.cli.status import print_status
from hpcfs.data.targets.classes import ClassTarget
from hpcfs.evaluation.hazard_ratios import estimate_hazard_ratios
from hpcfs.evaluation.metrics import compute_pooled_metrics
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.linear.concordance import count_pairs
from hpcfs.models.predictions import Predictions
from hpcfs.report.page import render_page
from hpcfs.report.text import format_closing_summary
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.workflow.aggregation.job_results import JobResults

OUTCOME_OPTIONS = {
    "classes": {"label": "outcome"},
    "continuous": {"label": "outcome"},
    "survival": {"time": "months", "event": "status"},
}


def make_cohort(kind, marker_effect, covariate_effect=0.0, row_count=160, feature_count=20):
    """Features g0 and g1 are the markers. With a `covariate_effect` there is a column `age`."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(row_count, feature_count))).add_prefix("g").rename(index="s{}".format)
    age = rng.normal(size=row_count)
    predictor = marker_effect * (frame.g0 + frame.g1) + covariate_effect * age
    frame = frame.assign(age=age) if covariate_effect else frame
    if kind == "survival":
        event_times, censoring_times = rng.exponential(np.exp(-predictor)), rng.exponential(3, row_count)
        return frame.assign(months=np.minimum(event_times, censoring_times), status=event_times <= censoring_times)
    values = predictor + rng.normal(size=row_count)
    return frame.assign(outcome=values if kind == "continuous" else np.where(values > 0, "case", "control"))


def run_job(frame, kind, directory, **options):
    """Return the results, the terminal summary on one line, and the page without its figures."""
    defaults = {"runs": 5, "report": False, "threads": 1} | ({} if "method" in options else {"subsamples": 8})
    hpcfs.run(frame, out=directory, **OUTCOME_OPTIONS[kind], **defaults | options)
    results = JobResults.from_directory(OutputDirectory(directory))
    return results, " ".join(format_closing_summary(results, directory).split()), render_page(results, [], [])


def get_method_summary(directory):
    return read_summary(directory)["datasets"][0]["methods"][0]


@pytest.mark.parametrize("kind", OUTCOME_OPTIONS)
@pytest.mark.parametrize("has_markers", [False, True])
def test_with_covariates_the_gain_decides_signal_found(kind, has_markers, tmp_path, capsys):
    frame = make_cohort(kind, 2.0 if has_markers else 0.0, covariate_effect=1.5, row_count=320)
    _, terminal, page = run_job(frame[:160], kind, tmp_path, covariates="age", test=frame[160:])
    method = get_method_summary(tmp_path)
    for score_key, gain_key in (("held_out", "covariates_alone"), ("test", "test_covariates_alone")):
        assert method[score_key]["interval"][0] > method[score_key]["chance"]
        assert method[score_key]["signal_found"] is has_markers
        low, high = method[gain_key]["panel_adds_interval"]
        assert low < method[gain_key]["panel_adds"] < high and (low > 0) is has_markers
        for text in (terminal, page):
            assert f"95% interval {100 * low:+z.1f} to {100 * high:+z.1f}" in text
    assert "the panel adds to the covariates" in terminal.split(":")[0]
    assert ("No signal was found" in terminal) == ("No signal was found" in page) == (not has_markers)
    print_status({"directory": tmp_path})
    assert f"adds {100 * method['covariates_alone']['panel_adds']:+z.1f} points" in capsys.readouterr().out


@pytest.mark.parametrize("batch_count", [2, 4])
@pytest.mark.parametrize("has_markers", [False, True])
def test_the_gain_decides_signal_found_for_held_out_batches(batch_count, has_markers, tmp_path):
    frame = make_cohort("continuous", 2.0 if has_markers else 0.0, 1.5).assign(site=np.arange(160) % batch_count)
    run_job(frame, "continuous", tmp_path, covariates="age", batch="site", split="batch")
    method = get_method_summary(tmp_path)
    assert {estimate["signal_found"] for estimate in (method["held_out"], *method["held_out"]["batches"])} == {
        has_markers
    }
    assert (method["covariates_alone"]["panel_adds_interval"] is None) == (batch_count == 2)


def test_the_table_of_many_methods_shows_the_gain(tmp_path):
    frame = make_cohort("continuous", 0.0, 1.5)
    _, terminal, _ = run_job(frame, "continuous", tmp_path, covariates="age", method="f-score,mrmr,jmi,lasso", runs=2)
    gain = pd.read_csv(tmp_path / "comparison.csv").panel_adds[0]
    assert terminal.count("no signal was found") == 4 and f"f-score {100 * gain:+z.1f} " in terminal


def test_the_permutation_statistic_is_the_gain(tmp_path):
    frame = make_cohort("continuous", 1.0, 1.5)
    results, _, _ = run_job(frame, "continuous", tmp_path, covariates="age", permutations=3, runs=2)
    method = results.methods[0]
    assert method.permutation_test.p_value == 0.25 and np.abs(method.permutation_test.scores).max() < 0.1

    def drop_baseline(run):
        return replace(run, validation=replace(run.validation, baseline_predictions=None))

    old_runs = [{key: drop_baseline(run) for key, run in runs.items()} for runs in method.permuted]
    assert replace(method, permuted=old_runs).permutation_test is None


def test_the_gain_interval_is_paired_and_counts_a_group_once():
    y_true, rows = np.arange(400) % 2, np.arange(400)

    def evaluate_mask(is_correct):
        predictions = Predictions(np.where(is_correct, y_true, 1 - y_true), np.eye(2)[y_true])
        return compute_pooled_metrics(ClassTarget.from_labels(y_true), [ValidationResult(rows, y_true, predictions, 9)])

    full, baseline = rows < 280, rows < 240
    for group_size, groups in ((1, None), (4, rows // 4)):
        expected = stats.ttest_rel(full[::group_size] * 1.0, baseline[::group_size] * 1.0).confidence_interval()
        interval = evaluate_mask(full).compute_gain_interval(evaluate_mask(baseline), groups)
        assert interval == pytest.approx(tuple(expected), abs=1e-3)


@pytest.mark.parametrize("classifier", ["logistic", "svm", "knn", "dlda", "nb", "sklearn.linear_model.RidgeClassifier"])
def test_the_auc_of_a_middle_class(classifier, tmp_path):
    y = np.arange(150) % 3
    frame = make_cohort("classes", 0.0, row_count=150, feature_count=10)
    frame.iloc[:, :10] += 1.5 * y[:, None]
    frame["outcome"] = np.array(["healthy", "mild", "severe"])[y]
    options = {"method": "f-score", "final_classifier": classifier, "positive": "mild", "runs": 1}
    evaluation = run_job(frame, "classes", tmp_path, **options)[0].methods[0].held_out_estimate.metrics
    predictions, values = pd.read_csv(tmp_path / "predictions.csv"), evaluation.compute_metrics()
    is_mild, scores = predictions.true_class == "mild", predictions.get("probability_mild", predictions.decision_score)
    assert values["roc_auc"] == pytest.approx(roc_auc_score(is_mild, scores)) and values["roc_auc"] > 0.8
    assert values["pr_auc"] == pytest.approx(average_precision_score(is_mild, scores))
    curve = next(plot for plot in evaluation.create_plots() if plot.name == "roc").lines[0]
    assert np.trapezoid(curve.y, curve.x) == pytest.approx(values["roc_auc"])


def test_the_leave_one_out_auc_ignores_the_training_prior():
    y_true = np.arange(30) % 3
    priors = (10 - np.eye(3)[y_true]) / 29
    predictions = Predictions(np.zeros(30, int), np.zeros((30, 3)), priors)
    runs = [ValidationResult(rows, y_true[rows], predictions.take(rows), 29) for rows in np.arange(30)[:, None]]
    assert compute_pooled_metrics(ClassTarget.from_labels(y_true), runs).compute_metrics()["roc_auc"] == 0.5


def test_a_threshold_for_sensitivity_does_not_hide_a_signal(tmp_path):
    _, terminal, _ = run_job(make_cohort("classes", 0.7), "classes", tmp_path, sensitivity=0.999)
    held_out = get_method_summary(tmp_path)["held_out"]
    assert held_out["interval"][0] < 0.5 < held_out["other_intervals"]["roc_auc"][0]
    assert held_out["signal_found"] and "No signal" not in terminal


@pytest.mark.parametrize(("methods", "mark", "symbol"), [("all,f-score", "better", "+"), ("f-score,all", "worse", "−")])
def test_better_and_worse_follow_the_scores(methods, mark, symbol, tmp_path):
    frame = make_cohort("continuous", 2.0, feature_count=400)
    _, terminal, _ = run_job(frame, "continuous", tmp_path, method=methods)
    first, second = pd.read_csv(tmp_path / "comparison.csv").itertuples()
    assert second.mark == second.rank_sum_mark == mark and (second.r2 > first.r2) == (mark == "better")
    assert second.difference_low < second.r2 - first.r2 < second.difference_high
    assert f"{second.method} against {first.method}: {mark}" in terminal
    assert (tmp_path / "comparison.md").read_text().count(f"| {symbol} ") == 2


@pytest.mark.parametrize("run_count", [1, 2])
def test_a_large_difference_on_few_runs_is_not_established(run_count, tmp_path):
    frame = make_cohort("classes", 2.0, row_count=60, feature_count=400)
    _, terminal, page = run_job(frame, "classes", tmp_path, method="f-score,all", runs=run_count)
    row = pd.read_csv(tmp_path / "comparison.csv").iloc[1]
    assert row["mark"] == "not established" and row.difference_low < row.difference < row.difference_high
    for text in (terminal, page, *((tmp_path / f"comparison.{suffix}").read_text() for suffix in ("md", "tex"))):
        assert "similar" not in text and "not established" in text
        assert f"{100 * row.difference_low:+.1f} to {100 * row.difference_high:+.1f}" in text


def test_stability_names_the_common_core_of_panels_from_a_narrow_table(tmp_path):
    results, _, _ = run_job(make_cohort("classes", 2.0), "classes", tmp_path, method="f-score")
    method = results.methods[0]
    for number, size in zip(method.held_out, (2, 20, 3, 20, 2)):
        run = method.held_out[number]
        method.held_out[number] = replace(run, selection=replace(run.selection, columns=np.arange(size)))
    results.datasets[0].methods[0] = method = replace(method)
    assert method.stability < 0.1
    for text in (" ".join(format_closing_summary(results, tmp_path).split()), render_page(results, [], [])):
        assert "every run chose the same 2 of the 20 features" in text and "largely different" not in text


def test_hazard_ratios_are_ordinary_cox_estimates(tmp_path):
    frame = make_cohort("survival", 0.6)
    frame["g0"] = (100 + 30 * frame.g0).mask(np.arange(160) < 10)
    _, _, page = run_job(frame, "survival", tmp_path, runs=0, n_features=3)
    for row in pd.read_csv(tmp_path / "selected.csv").itertuples():
        complete = frame.dropna(subset=row.feature)
        values = stats.zscore(complete[[row.feature]].to_numpy())
        log_ratio = CoxPHSurvivalAnalysis().fit(values, Surv.from_dataframe("status", "months", complete)).coef_[0]
        at_risk = complete.months.to_numpy() >= complete.months[complete.status].to_numpy()[:, None]
        information = sum(np.cov(values[r, 0], aweights=np.exp(log_ratio * values[r, 0]), ddof=0) for r in at_risk)
        expected = np.exp(log_ratio + np.array([0, -1.96, 1.96]) / np.sqrt(information))
        assert [row.hazard_ratio, row.hazard_ratio_low, row.hazard_ratio_high] == pytest.approx(expected, rel=1e-3)
        assert f"{row.hazard_ratio:.2f} ({row.hazard_ratio_low:.2f} to" in page and "inflates" in page


def test_hazard_ratios_allow_for_batches_and_groups_and_may_be_undefined():
    frame = make_cohort("survival", 0.6)
    events, times, marker = (frame[name].to_numpy(float) for name in ("status", "months", "g0"))
    expected = estimate_hazard_ratios(events, times, marker[None], None, None)
    batches, groups = np.divmod(np.arange(320), 160)
    doubled = np.tile(events, 2), np.append(times, 9 * times), np.append(marker, marker + 50)[None]
    np.testing.assert_allclose(estimate_hazard_ratios(*doubled, batches, groups), expected, rtol=1e-4)
    degenerate = np.array([np.ones(160), np.full(160, np.nan), -stats.rankdata(times)])
    assert np.isnan(estimate_hazard_ratios(events, times, degenerate, None, None)).all()


def test_counting_pairs_does_not_take_quadratic_time():
    times, risks = np.random.default_rng(0).random((2, 400_000))
    count_pairs(np.ones(2), times[:2], risks[:2])  # compiles the kernel
    start = time.process_time()
    assert count_pairs(np.ones(len(times)), times, risks)[1].min() == len(times) - 1
    assert time.process_time() - start < 5


@pytest.mark.parametrize("kind", ["continuous", "survival"])
def test_a_job_without_classes_does_not_mention_them(kind, tmp_path):
    _, terminal, page = run_job(make_cohort(kind, 1.0), kind, tmp_path, method="consensus,f-score", runs=2)
    assert not re.findall(r"\b(?:class\w*|accuracy)", terminal + re.sub(r"<[^>]*>", " ", page))


def test_the_page_lists_only_settings_that_had_an_effect(tmp_path):
    def list_settings(name, **options):
        page = run_job(make_cohort("classes", 1.0), "classes", tmp_path / name, runs=1, **options)[2]
        return set(re.findall(r"<tr><th>(\w+)</th><td>", page))

    candidates = {"subsamples", "folds", "test_share", "particles", "frogs", "neighbors", "bins", "scoring"}
    assert list_settings("default") & candidates == {"subsamples", "folds"}
    expected = {"test_share", "bins", "scoring"}
    assert list_settings("filter", method="mrmr", split="holdout") & candidates == expected


def test_the_cross_validated_interval_width_matches_the_standard_deviation_of_the_score(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    simulation = import_module("intervals")
    design = simulation.DESIGNS["30 + 30, 5 runs"]
    estimates = [simulation.draw_trial(design, 0, seed)[0] for seed in range(200)]
    exact_width = 2 * 1.96 * np.std([estimate.score for estimate in estimates])
    assert 0.95 < np.mean([np.diff(estimate.interval) for estimate in estimates]) / exact_width < 1.2
