"""The final model: its accuracy and calibration on public data, and what it does with batches and covariates.

python models.py [public] [lasso] [simulated]
"""

import sys
import warnings

from common import load_dataset, np, print_table
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hpcfs
from hpcfs.models.model import NewSamples

TWO_CLASS_SETS = [
    *("colon", "cns", "leukemia", "dlbcl", "lung", "prostate", "breast-4751", "arcene"),
    *("mirna-blood", "mirna-cervical", "mirna-breast", "mirna-alzheimer", "all-bcrabl"),
]


def compute_calibration_error(probabilities, y):
    """Return the expected calibration error, over ten equal bins of `probabilities`."""
    return np.abs(np.bincount(np.minimum(10 * probabilities, 9).astype(int), probabilities - y)).sum() / len(y)


def cross_validate_model(create):
    rows = []
    for name in TWO_CLASS_SETS:
        X, y = load_dataset(name)
        probabilities, predicted = np.zeros(len(y)), np.zeros(len(y))
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
            model = create().fit(X[train], y[train])
            probabilities[test], predicted[test] = model.predict_proba(X[test])[:, 1], model.predict(X[test])
        brier = np.square(probabilities - y).mean()
        rows.append(
            [name, 100 * balanced_accuracy_score(y, predicted), compute_calibration_error(probabilities, y), brier]
        )
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
    print_table(rows, "Data", "Accuracy", "Calibration error", "Brier")


def benchmark_public():
    cross_validate_model(lambda: hpcfs.PanelClassifier(align="none"))


def benchmark_lasso():
    options = {"solver": "liblinear", "scoring": "neg_log_loss", "intercept_scaling": 10, "tol": 1e-3}
    tuned = LogisticRegressionCV(Cs=np.geomspace(0.02, 50, 8), l1_ratios=(1,), use_legacy_attributes=False, **options)
    cross_validate_model(lambda: make_pipeline(StandardScaler(), tuned))


def simulate_cohort(rng, y, features=300, effect=1.0):
    """Return X, whose first ten features are markers. All features share three latent factors."""
    patterns = np.random.default_rng(0).normal(size=(3, features))
    X = rng.normal(size=(len(y), features)) + 0.4 * rng.normal(size=(len(y), 3)) @ patterns
    X[:, :10] += effect * y[:, None]
    return X


def count_confounded_picks(seed, kind):
    """Count, among ten picks, the thirty features that follow a batch or age: ignoring it, and allowing for it."""
    rng, y = np.random.default_rng(seed), np.arange(150) % 2
    X = simulate_cohort(rng, y)
    confounder = (rng.random(150) < 0.2 + 0.6 * y).astype(int) if kind == "batches" else rng.normal(size=150) + 1.5 * y
    X[:, 10:40] += 3 * confounder[:, None]
    panels = (
        hpcfs.ConsensusSelector(10, subsamples=24).fit(X, y, **options).columns_ for options in ({}, {kind: confounder})
    )
    return [np.isin(panel, range(10, 40)).sum() for panel in panels]


def detect_shifts(seed, shift=0.0):
    """Return which new cohorts are detected as shifted: of 1, 5, 30 and 300 samples, mixed and of one class."""
    rng = np.random.default_rng(seed)
    y = np.arange(rng.choice([24, 60, 200])) % rng.choice([2, 5]) == 0
    transform = rng.choice([np.asarray, np.exp, lambda X: np.round(np.maximum(X, 0))])
    effect = rng.choice([0, 1, 3])
    panel = hpcfs.PanelClassifier(rng.choice([1, 3, 10, 30]), subsamples=16)
    panel.fit(transform(simulate_cohort(rng, y, effect=effect)), y)
    is_shifted = []
    for size in (1, 5, 30, 300):
        for case_fraction in (0.5, 0, 1):
            X = transform(
                simulate_cohort(rng, rng.random(size) < case_fraction, effect=effect) + shift * rng.normal(size=300)
            )
            is_shifted.append(panel._model.predict(NewSamples(X[:, panel.columns_], X[:, :0]), "none")[1][0].shifted)
    return np.reshape(is_shifted, (4, 3))


def benchmark_simulated():
    counts = [
        [kind, *np.mean([count_confounded_picks(seed, kind) for seed in range(20)], axis=0)]
        for kind in ("batches", "covariates")
    ]
    print_table(counts, "Intruders among ten picks", "ignoring them", "allowing for them")
    unshifted = 100 * np.mean([detect_shifts(seed) for seed in range(400)], axis=0)
    shifted = 100 * np.mean([detect_shifts(seed, shift=2) for seed in range(100)], axis=0)
    rows = [[size, *rates, other[0]] for size, rates, other in zip((1, 5, 30, 300), unshifted, shifted)]
    print_table(
        rows, "New samples", "Called shifted: like, mixed", "all controls", "all cases", "shifted by 2 deviations"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["public", "lasso", "simulated"]:
        {"public": benchmark_public, "lasso": benchmark_lasso, "simulated": benchmark_simulated}[part]()
