"""Continuous and survival outcomes: the speed of a subset's score, and the intervals in simulation.

python outcomes.py [speed] [intervals] [gain]
"""

import sys
import warnings
from functools import cache
from typing import NamedTuple

from common import get_data_path, measure_seconds, np, print_table
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored

import hpcfs
from hpcfs.data.events import SURVIVAL_DTYPE
from hpcfs.data.folds import assign_folds, convert_folds_to_splits
from hpcfs.data.targets.kinds import create_target
from hpcfs.evaluation.estimates import GainEstimate, ScoreEstimate
from hpcfs.evaluation.metrics import compute_pooled_metrics
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.models.links import get_link

FEATURES, SIGNALS, PANEL = 100, 5, 10
POPULATION_SIZE = 10_000
"""New samples that measure the truth; each model of a trial predicts an equal part of them."""


def to_survival_records(events, times):
    return np.array(list(zip(events, times)), SURVIVAL_DTYPE)


def score_ridge(X, y, splits):
    predicted = cross_val_predict(Ridge(2 * X.var(axis=0).sum()), X, y, cv=splits)
    return 1 - np.square(y - predicted).mean() / y.var()


def score_cox(X, y, splits):
    model, counts = CoxPHSurvivalAnalysis(alpha=2 * X.var(axis=0).sum(), ties="efron"), np.zeros(3)
    for train, test in splits:
        risks = model.fit(X[train], y[train]).predict(X[test])
        counts += concordance_index_censored(y["event"][test], y["time"][test], risks, tied_tol=0)[1:4]
    return (counts[0] + counts[2] / 2) / counts.sum()


def benchmark_speed():
    rows, rng = [], np.random.default_rng(0)
    for name in ("continuous/riboflavin", "continuous/lung-fev1", "continuous/wheat-yield", "survival/breast-nki295"):
        file = np.load(get_data_path("any").parents[1] / f"{name}.npz")
        X = (file["X"] - file["X"].mean(axis=0)) / file["X"].std(axis=0)
        y, peer = (
            (file["y"], score_ridge) if "y" in file else (to_survival_records(file["event"], file["time"]), score_cox)
        )
        fitness = hpcfs.Fitness(X, y)
        for size in (10, 50, 200):
            columns = np.sort(rng.choice(X.shape[1], size, replace=False))
            hpcfs_time = measure_seconds(lambda: [fitness(columns) for _ in range(20)]) / 20  # noqa: B023
            peer_time = measure_seconds(peer, X[:, columns], y, fitness.splits, repeats=2)
            difference = abs(fitness(columns) - peer(X[:, columns], y, fitness.splits))
            rows.append([name, len(y), size, 1000 * hpcfs_time, 1000 * peer_time, peer_time / hpcfs_time, difference])
    print_table(rows, "data", "samples", "features", "hpcfs, ms", "peer, ms", "ratio", "gap in score")


class Design(NamedTuple):
    samples: int
    censoring: float | None = None
    """The rate of censoring over that of events; None for a continuous outcome."""
    group: int = 1
    folds: int = 5
    skewed: bool = False
    test_set: bool = False
    batches: int = 0
    has_covariate: bool = False
    is_binary: bool = False


DESIGNS = {
    "continuous, 30": Design(30),
    "continuous, 120": Design(120),
    "continuous, 120, skewed noise": Design(120, skewed=True),
    "continuous, groups of 3": Design(120, group=3),
    "continuous, leave-one-out": Design(40, folds=40),
    "continuous, test set": Design(60, test_set=True),
    "survival, 40": Design(40, 0.5),
    "survival, 120": Design(120, 0.5),
    "survival, 150, a fifth have events": Design(150, 5),
    "survival, groups of 3": Design(120, 0.5, group=3),
    "survival, leave-one-out": Design(40, 0.5, folds=40),
    "survival, test set": Design(60, 0.5, test_set=True),
}
COVARIATE_DESIGNS = {
    f"{kind}, {name}": design._replace(has_covariate=True, **options)
    for kind, options in {"classes": {"is_binary": True}, "continuous": {}, "survival": {"censoring": 0.5}}.items()
    for name, design in {
        "60": Design(60),
        "200": Design(200),
        "groups of 3": Design(120, group=3),
        "4 batches": Design(160, batches=4),
        "test set": Design(100, test_set=True),
    }.items()
}


def simulate_cohort(design, count, effect, rng):
    """The last column of X is the covariate, which has an effect only if `design.has_covariate`."""
    groups, shape = np.arange(count) // design.group, (count, FEATURES + 1)
    X = (rng.normal(size=shape)[groups] + 0.5 * rng.normal(size=shape)) / np.sqrt(1.25)
    signal = effect * X[:, :SIGNALS].sum(axis=1) / np.sqrt(SIGNALS) + (X[:, -1] if design.has_covariate else 0)
    if design.censoring is None:
        noise = rng.exponential(size=count) if design.skewed else rng.normal(size=count)
        values = signal + noise[groups]
        return X, create_target((values > 0).astype(int) if design.is_binary else values), groups
    times, ends = (rng.exponential(size=count)[groups] / rate for rate in (np.exp(signal), design.censoring))
    return X, create_target(to_survival_records(times <= ends, np.minimum(times, ends).round(2))), groups


def fit_models(X, target, has_covariate):
    """Return a least-squares model of the covariate, and one that adds a ridge fit of the best features to it."""
    center, response = X.mean(axis=0), target.responses[0] - target.responses[0].mean()
    X, baseline = X - center, np.zeros(X.shape[1])
    if has_covariate:
        baseline[-1] = X[:, -1] @ response / np.square(X[:, -1]).sum()
    residuals, full = response - X @ baseline, baseline.copy()
    panel = np.argsort(-np.abs(residuals @ X[:, :-1]))[:PANEL]
    full[panel] = np.linalg.solve(X[:, panel].T @ X[:, panel] + 2 * PANEL * np.eye(PANEL), residuals @ X[:, panel])
    link = get_link(target)
    unit, shift, thresholds = link.get_calibration(target.compute_sample_weights(balanced=True))

    def create_predictor(weights):
        return lambda new: link.to_predictions(unit * ((new - center) @ weights)[None] + shift, thresholds)

    return create_predictor(baseline), create_predictor(full)


@cache
def draw_population(design, effect):
    return simulate_cohort(design._replace(group=1), POPULATION_SIZE, effect, np.random.default_rng(2**31))[:2]


def draw_trial(design, effect, rng):
    """Return the estimate, and the true score of the runs' models; with a covariate, their true gain."""
    X, target, groups = simulate_cohort(design, design.samples * (1 + design.test_set), effect, rng)
    if design.test_set:
        splits = [np.split(np.arange(len(X)), 2)]
    elif design.batches:
        splits = convert_folds_to_splits(np.arange(len(X)) % design.batches)
    else:
        rounds = [assign_folds(target.strata, design.folds, rng, groups) for _ in range(1 + (design.folds == 5))]
        splits = [split for folds in rounds for split in convert_folds_to_splits(folds)]
    baselines, models = zip(
        *(fit_models(X[train], target.take(train).refit_scale(), design.has_covariate) for train, _ in splits)
    )
    new_X, new = draw_population(design, effect)

    def evaluate_predictors(predictors):
        runs = [
            ValidationResult(test, target.values[test], predict(X[test]), len(train))
            for predict, (train, test) in zip(predictors, splits)
        ]
        rows = np.array_split(np.arange(POPULATION_SIZE), len(predictors))
        truth = compute_pooled_metrics(
            new, [ValidationResult(r, new.values[r], predict(new_X[r]), 1) for predict, r in zip(predictors, rows)]
        )
        if design.batches:
            return ScoreEstimate.from_batches(target, dict(enumerate(runs)), groups), truth.score
        return ScoreEstimate(compute_pooled_metrics(target, runs), groups), truth.score

    estimate, truth = evaluate_predictors(models)
    if not design.has_covariate:
        return estimate, truth
    baseline, baseline_truth = evaluate_predictors(baselines)
    return GainEstimate(estimate, baseline), truth - baseline_truth


def run_trial(design, effect, rng):
    """Return whether the interval covers the truth, and whether a signal is claimed."""
    estimate, truth = draw_trial(design, effect, rng)
    return estimate.interval[0] <= truth <= estimate.interval[1], estimate.signal_found


def estimate_rates(design, effect, trials, seed=0):
    rng = np.random.default_rng(seed)
    return 100 * np.mean([run_trial(design, effect, rng) for _ in range(trials)], axis=0)


def benchmark_intervals(designs, trials=200):
    rows = []
    for name, design in designs.items():
        results = [estimate_rates(design, effect, trials) for effect in (0, 0.7, 2)]
        rows.append([name, *(covers for covers, _ in results), results[0][1], results[2][1]])
    print_table(rows, "design", "covers: noise", "weak", "strong", "false signals", "strong signals found")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {
        "speed": benchmark_speed,
        "intervals": lambda: benchmark_intervals(DESIGNS),
        "gain": lambda: benchmark_intervals(COVARIATE_DESIGNS),
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
