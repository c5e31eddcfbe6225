from importlib import import_module

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import ROOT
from scipy import stats
from sklearn import metrics

from hpcfs.data.folds import assign_folds
from hpcfs.data.targets.classes import ClassTarget
from hpcfs.data.targets.positive import choose_positive_class
from hpcfs.evaluation import significance
from hpcfs.evaluation.class_metrics import compute_class_metrics
from hpcfs.evaluation.estimates import ScoreEstimate
from hpcfs.evaluation.intervals import estimate_recalls
from hpcfs.evaluation.metrics import compute_pooled_metrics
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.models.predictions import Predictions
from hpcfs.report.text import format_no_signal
from hpcfs.workflow.execution.splits import draw_outer_split, permute_rows
from hpcfs.workflow.job import Job
from hpcfs.workflow.settings import parse_duration


def compute_mean_recall_interval(*arrays, **options):
    return estimate_recalls(*arrays, **options).compute_mean_interval()


seeds = st.integers(0, 10_000)


@given(seeds, st.integers(2, 5))
def test_metrics_match_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    y_true, scores = np.arange(40) % classes * (rng.random(40) < 0.9), rng.integers(6, size=(40, classes)) / 5
    predicted, labels = scores.argmax(axis=1), [1] if classes == 2 else range(classes)
    against_rest = {
        "roc_auc": lambda c: metrics.roc_auc_score(y_true == c, scores[:, c]),
        "pr_auc": lambda c: metrics.average_precision_score(y_true == c, scores[:, c]),
        "sensitivity": lambda c: metrics.recall_score(y_true == c, predicted == c),
        "specificity": lambda c: metrics.recall_score(y_true != c, predicted != c),
        "ppv": lambda c: metrics.precision_score(y_true == c, predicted == c, zero_division=0),
    }
    expected = {name: np.mean([metric(c) for c in labels]) for name, metric in against_rest.items()}
    expected["accuracy"] = metrics.accuracy_score(y_true, predicted)
    expected["balanced_accuracy"] = metrics.balanced_accuracy_score(y_true, predicted)
    assert compute_class_metrics(
        y_true, Predictions(predicted, scores, scores), 1 if classes == 2 else None
    ) == pytest.approx(expected)


def test_a_metric_without_its_class_is_undefined():
    values = compute_class_metrics(np.zeros(3, int), Predictions(np.array([0, 0, 1]), np.zeros((3, 2))), 1)
    assert values["sensitivity"] is values["roc_auc"] is None and values["balanced_accuracy"] == pytest.approx(2 / 3)


@given(seeds, st.integers(4, 30))
def test_significance_tests_match_scipy(seed, runs):
    first, second = np.random.default_rng(seed).uniform(0.4, 0.6, (2, runs))
    tied = np.append(first.round(1), 0.7), second.round(1)
    expected = stats.kruskal(*tied).pvalue  # corrects for ties
    assert significance.run_rank_sum_test(*tied) == pytest.approx(expected)
    paired = stats.ttest_rel(first, second)
    assert significance.run_corrected_t_test(first, second, 0) == pytest.approx(paired.pvalue)
    corrected = abs(paired.statistic) / np.sqrt(1 + runs * 0.25)
    assert significance.run_corrected_t_test(first, second, 0.25) == pytest.approx(2 * stats.t.sf(corrected, runs - 1))


def test_holm_and_stability_on_known_values():
    assert significance.adjust_holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    panels = [np.array(panel) for panel in ([0, 1], [0, 2], [0, 1, 3])]
    is_selected = np.array([np.isin(range(10), panel) for panel in panels])
    frequency = is_selected.mean()
    assert significance.compute_stability(panels, 10) == pytest.approx(
        1 - is_selected.var(axis=0, ddof=1).mean() / frequency / (1 - frequency)
    )
    assert significance.compute_stability(panels[:1] * 3, 10) == 1
    assert significance.compute_stability([np.array([0]), np.array([1]), np.array([2])], 10) == 0


@given(st.integers(0, 20), st.integers(1, 4))
def test_the_interval_of_equal_classes_is_wilsons(hits, classes):
    labels, is_correct = np.repeat(np.arange(classes), 20), np.tile(np.arange(20) < hits, classes)
    expected = stats.binomtest(hits * classes, 20 * classes).proportion_ci(method="wilson")
    assert compute_mean_recall_interval(labels, is_correct, np.arange(len(is_correct))) == pytest.approx(
        tuple(expected), abs=1e-6
    )


def test_repeating_predictions_or_samples_does_not_narrow_the_interval():
    labels, is_correct, samples = np.arange(60) % 2, np.arange(60) < 45, np.arange(60)
    single_width = np.diff(compute_mean_recall_interval(labels, is_correct, samples))
    repeated = np.tile(labels, 5), np.tile(is_correct, 5)
    assert np.diff(compute_mean_recall_interval(*repeated, np.tile(samples, 5))) >= single_width
    assert (
        np.diff(compute_mean_recall_interval(*repeated, np.arange(300), units=np.tile(samples, 5)))
        >= 0.95 * single_width
    )


@pytest.mark.parametrize(("design", "shift"), [("54 + 6", 0.5), ("30 + 30", 0), ("groups of 3", 0.5)])
def test_the_interval_covers_in_simulation(design, shift, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    simulation = import_module("intervals")
    covered, signals, *_ = simulation.simulate_trials(simulation.DESIGNS[design], shift, 150)
    assert covered >= 0.93 and (shift or signals <= 0.05)


def evaluate_predictions(y_true, *predicted_by_run):
    rows = np.arange(len(y_true))
    runs = [
        ValidationResult(rows, y_true, Predictions(np.array(codes), np.eye(2)[codes]), 9) for codes in predicted_by_run
    ]
    return compute_pooled_metrics(ClassTarget.from_labels(y_true), runs)


def test_an_interval_below_chance_is_reported():
    y_true = np.arange(40) % 2
    estimate = ScoreEstimate(evaluate_predictions(y_true, 1 - y_true))
    assert "whole interval is below chance" in format_no_signal(estimate)


def test_the_confusion_matrix_counts_each_sample_once():
    counts = evaluate_predictions(np.arange(2), [0, 1], [0, 0]).compute_confusion_matrix()
    assert counts.tolist() == [[1, 0], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        *[("control", "case"), ("Normal", "tumor"), ("healthy", "ill"), ("0", "1"), ("-1", "1"), ("no", "yes")],
        *[("Old Control", "Parkinson's"), ("ERneg", "ERpos"), ("non-relapse", "relapse"), ("normal", "not normal")],
        ("normal", "abnormal"),
    ],
)
def test_a_class_named_like_a_control_is_negative_though_it_is_the_rarer(negative, positive):
    assert choose_positive_class([negative, positive], np.array([0, 1, 1]), None) == 1
    assert choose_positive_class([positive, negative], np.array([0, 0, 1]), None) == 0
    assert choose_positive_class([negative, positive], np.array([0, 1, 1]), negative) == 0


def test_otherwise_the_rarer_class_is_positive():
    assert [choose_positive_class(["ALL", "AML"], np.array(y), None) for y in ([0, 0, 1], [0, 1, 1])] == [1, 0]


@given(seeds, st.sampled_from(["kfold", "holdout"]), st.integers(1, 12))
def test_splits_keep_groups_together(seed, split, run):
    rng = np.random.default_rng(seed)
    y, groups = rng.integers(3, size=60), np.unique(rng.integers(20, size=60), return_inverse=True)[1]
    train, test = draw_outer_split(Job.from_options({"data": "x", "split": split, "seed": seed}), run, y, groups, None)
    assert sorted([*train, *test]) == list(range(60)) and len(test) and not set(groups[train]) & set(groups[test])


@given(seeds, st.integers(2, 10))
def test_folds_are_stratified(seed, count):
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=50)
    fold = assign_folds(y, count, rng)
    assert all(np.ptp(np.bincount(fold[y == label], minlength=count)) <= 1 for label in range(4))


def test_permutations_respect_groups():
    job, pairs = Job.from_options({"data": "x"}), np.arange(40) // 2
    mixed = permute_rows(job, 1, np.arange(40) % 2, pairs) % 2
    assert (mixed[::2] != mixed[1::2]).all() and 0 < mixed[::2].sum() < 20
    pure = (pairs % 2)[permute_rows(job, 1, pairs % 2, pairs)]
    assert (pure[::2] == pure[1::2]).all() and pure.sum() == 20 and (pure != pairs % 2).any()


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1.5h", 5400), ("1:30:00", 5400), ("1-00:00:05", 86_405)])
def test_wall_times(text, seconds):
    assert parse_duration(text) == seconds
