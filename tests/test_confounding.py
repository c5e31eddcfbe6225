"""Batches, covariates and groups that are confounded with the outcome make no signal out of noise."""

import sys
import warnings

import numpy as np
import pytest
from running import ROOT

import hpcfs
from hpcfs.workflow.execution.splits import permute_rows
from hpcfs.workflow.job import Job

sys.path.append(str(ROOT / "benchmarks"))
from confounding import Design, run_trial, simulate_cohort

CHANCE = {"classes": 50, "continuous": 0, "survival": 50}


@pytest.mark.parametrize(
    ("design", "settings"),
    [
        (Design(batch_effect=0), {}),
        (Design(batch_effect=0.1), {}),
        (Design(batches="four", groups=True, missing=True), {}),
        (Design(), {"method": "f-score", "subsamples": 96}),
        (Design("continuous", missing=True), {}),
        (Design("survival", "four"), {}),
    ],
)
def test_noise_scores_at_chance_with_unequal_outcome_mixes(design, settings):
    scores, signals, _ = np.transpose([run_trial(design, 0, seed, **settings) for seed in range(5)])
    assert scores.mean() == pytest.approx(CHANCE[design.outcome], abs=4.5)
    assert np.count_nonzero(signals) <= 1


@pytest.mark.parametrize("outcome", CHANCE)
def test_planted_markers_are_found_across_batches(outcome):
    score, signal, marker_count = run_trial(Design(outcome, missing=True), 2, 0)
    assert signal and marker_count >= 3
    assert score > {"classes": 90, "continuous": 60, "survival": 70}[outcome]


def test_batches_that_do_not_differ_change_nothing():
    frame, _ = simulate_cohort(Design(batch_effect=0), 1.5, 0)
    X = frame.filter(like="g")
    with_batches, without = (
        hpcfs.PanelClassifier(subsamples=16).fit(X, frame.y, batches=batches) for batches in (frame.batch, None)
    )
    np.testing.assert_array_equal(with_batches.predict_proba(X), without.predict_proba(X))


@pytest.mark.parametrize("batch_size", [4, 40], ids=["small batches", "large batches"])
def test_batches_of_one_class_give_no_signal(tmp_path, batch_size):
    rng, batch = np.random.default_rng(0), np.arange(160) // batch_size
    X = rng.normal(size=(160, 200)) + 2 * rng.normal(size=(40, 200))[batch]
    outputs = hpcfs.run(X, batch % 2, batch=batch, runs=5, subsamples=16, report=False, out=tmp_path)
    held_out = outputs.summary["datasets"][0]["methods"][0]["held_out"]
    assert held_out["balanced_accuracy"]["mean"] < 0.7 and not held_out["signal_found"]


def test_a_permutation_keeps_the_outcome_mix_of_each_batch():
    batches = np.arange(80) // 40
    y = (np.arange(80) % 40 < 6 + 28 * batches) * 1
    shuffled = y[permute_rows(Job.from_options({"data": "x"}), 1, y, None, batches)]
    assert np.bincount(batches, shuffled).tolist() == [6, 34] and (shuffled != y).any()


def test_single_precision_gives_the_panel_of_double_precision():
    rng, batches = np.random.default_rng(0), np.arange(150) % 3
    X = rng.binomial(2, rng.uniform(0.02, 0.3, (3, 600))[batches])
    times = rng.exponential(np.exp(-0.6 * X[:, :10].sum(axis=1)))
    y = np.rec.fromarrays([rng.random(150) < 0.7, times], names="event,time")
    with warnings.catch_warnings(action="error"):
        single, double = (hpcfs.PanelSurvival(10).fit(X.astype(kind), y, batches=batches) for kind in ("f4", "f8"))
    assert single.columns_.tolist() == double.columns_.tolist()
