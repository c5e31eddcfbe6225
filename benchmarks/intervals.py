"""How often the 95% interval covers the truth, and how often noise is called a signal.

    python intervals.py [TRIALS] [DESIGN ...]

Each trial draws a cohort, and runs hpcfs's own splits and statistics around a quick selection: the ten best of 200
features by F score, in a diagonal discriminant. The truth is the balanced accuracy of the runs' models on new samples.
"""

import sys
from dataclasses import dataclass, field

from common import np, print_table
from scipy import special

from hpcfs.data.targets.classes import ClassTarget
from hpcfs.evaluation.estimates import ScoreEstimate
from hpcfs.evaluation.metrics import compute_pooled_metrics
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.models.predictions import Predictions
from hpcfs.workflow.execution.splits import draw_outer_split
from hpcfs.workflow.job import Job

FEATURES, PLANTED, PANEL = 200, 10, 10
SHIFTS = {2: (0, 0.5, 0.8, 1.3), 10: (0, 1.5, 2.5, 4)}
"""By the number of classes: no signal, then a weak, a fair and a strong one."""


@dataclass
class Design:
    sizes: tuple[int, ...]
    runs: int = 10
    settings: dict = field(default_factory=dict)
    group_size: int = 1
    batches: int = 0
    test_sizes: tuple[int, ...] = ()
    feature_count: int = FEATURES


DESIGNS = {
    "30 + 30": Design((30, 30)),
    "100 + 100": Design((100, 100)),
    "12 + 12": Design((12, 12)),
    "30 + 30, 50 runs": Design((30, 30), 50),
    "30 + 30, 5 runs": Design((30, 30), 5),
    "30 + 30, 10 folds": Design((30, 30), settings={"folds": 10}),
    "30 + 30, 2 folds": Design((30, 30), settings={"folds": 2}),
    "30 + 30, 10 features": Design((30, 30), feature_count=10),
    "54 + 6": Design((54, 6)),
    "90 + 10": Design((90, 10)),
    "ten classes of 10": Design((10,) * 10),
    "ten classes, 40 to 3": Design((40, 20, 10, 8, 6, 5, 4, 3, 3, 3)),
    "groups of 3": Design((45, 45), group_size=3),
    "2 batches": Design((60, 60), 2, {"split": "batch"}, batches=2),
    "4 batches": Design((60, 60), 4, {"split": "batch"}, batches=4),
    "8 batches": Design((60, 60), 8, {"split": "batch"}, batches=8),
    "hold-out": Design((30, 30), 10, {"split": "holdout"}),
    "hold-out, 40 runs": Design((30, 30), 40, {"split": "holdout"}),
    "leave-one-out, 20 + 20": Design((20, 20), 40, {"folds": 40}),
    "leave-one-out, 34 + 6": Design((34, 6), 40, {"folds": 40}),
    "test set, 30 + 30": Design((30, 30), test_sizes=(30, 30)),
    "test set, 54 + 6": Design((30, 30), test_sizes=(54, 6)),
}


class Discriminant:
    def __init__(self, X, y):
        self.classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        means = np.eye(len(counts))[codes].T @ X / counts[:, None]
        variances = np.square(X - means[codes]).mean(axis=0)
        self.panel = np.argsort(-(counts @ np.square(means - X.mean(axis=0))) / variances)[:PANEL]
        self.weights = (means / variances)[:, self.panel]
        self.intercepts = -(self.weights * means[:, self.panel]).sum(axis=1) / 2

    def classify(self, values):
        return self.classes[(values @ self.weights.T + self.intercepts).argmax(axis=1)]

    def compute_true_score(self, centers, rng, noise_scale=1.0):
        """Return the balanced accuracy in the population around the class `centers`; exact for two classes."""
        centers = centers[:, self.panel]
        if len(centers) == 2:
            direction = self.weights[1] - self.weights[0]
            margins = (centers @ direction + np.diff(self.intercepts)) / (noise_scale * np.linalg.norm(direction))
            return special.ndtr(margins * [-1, 1]).mean()
        y = np.arange(1000) % len(centers)
        return (self.classify(centers[y] + rng.normal(size=(len(y), PANEL))) == y).mean()


def create_labels(sizes):
    return np.repeat(np.arange(len(sizes)), sizes)


def validate_model(model, X, y, rows, train_size):
    predicted = model.classify(X[rows][:, model.panel])
    scores = np.eye(y.max() + 1)[predicted]
    return ValidationResult(rows, y[rows], Predictions(predicted, scores), train_size)


def compute_t_interval_width(metrics):
    """Return the width of the corrected resampled t interval (Nadeau and Bengio), for comparison."""
    scores = metrics.compute_run_scores()
    error = np.sqrt((1 / len(scores) + metrics.test_ratio) * scores.var(ddof=1))
    half_width = special.stdtrit(len(scores) - 1, 0.975) * error
    return min(1, scores.mean() + half_width) - max(0, scores.mean() - half_width)


def draw_trial(design, shift, seed):
    """Return the estimate, and the true score for its interval, or else for the interval of each batch."""
    rng, y, classes = np.random.default_rng(seed), create_labels(design.sizes), len(design.sizes)
    features = design.feature_count
    centers = shift * (np.arange(features) < PLANTED) * (np.arange(features) % classes == np.arange(classes)[:, None])
    groups = np.arange(len(y)) // design.group_size if design.group_size > 1 else None
    batches = np.arange(len(y)) % design.batches if design.batches else None
    units, shared_variance = (batches, 0.3) if design.batches else (np.arange(len(y)) // design.group_size, 0.7)
    offsets = np.sqrt(shared_variance) * rng.normal(size=(units.max() + 1, features))
    X = centers[y] + offsets[units] + np.sqrt(1 - shared_variance) * rng.normal(size=(len(y), features))
    target = ClassTarget.from_labels(y)
    if design.test_sizes:
        model, new = Discriminant(X, y), create_labels(design.test_sizes)
        values = centers[new] + rng.normal(size=(len(new), features))
        estimate = ScoreEstimate(
            compute_pooled_metrics(target, [validate_model(model, values, new, np.arange(len(new)), len(y))])
        )
        return estimate, [model.compute_true_score(centers, rng)]
    job = Job.from_options({"data": "simulated", "seed": seed} | design.settings)
    splits = [draw_outer_split(job, run + 1, y, groups, batches) for run in range(design.runs)]
    models = [Discriminant(X[train], y[train]) for train, _ in splits]
    runs = [validate_model(model, X, y, test, len(train)) for model, (train, test) in zip(models, splits)]
    if design.batches:
        estimate = ScoreEstimate.from_batches(target, dict(enumerate(runs)), None)
    else:
        estimate = ScoreEstimate(compute_pooled_metrics(target, runs), groups)
    if estimate.interval:
        return estimate, [np.mean([model.compute_true_score(centers, rng) for model in models])]
    return estimate, [
        model.compute_true_score(centers + offset, rng, np.sqrt(1 - shared_variance))
        for model, offset in zip(models, offsets)
    ]


def run_trial(design, shift, seed):
    """Return the coverage of the intervals, whether a signal was found, the width, and the t interval's."""
    estimate, truths = draw_trial(design, shift, seed)
    intervals = [estimate.interval] if estimate.interval else [batch.interval for batch in estimate.batches.values()]
    covered = np.mean([low <= truth <= high for (low, high), truth in zip(intervals, truths)])
    t_interval_width = np.nan if design.test_sizes else compute_t_interval_width(estimate.metrics)
    return covered, estimate.signal_found, np.diff(intervals).mean(), t_interval_width


def simulate_trials(design, shift, trials):
    return np.mean([run_trial(design, shift, seed) for seed in range(10_000, 10_000 + trials)], axis=0)


if __name__ == "__main__":
    trials, rows = int(sys.argv[1]) if sys.argv[1:] else 500, []
    for name in sys.argv[2:] or DESIGNS:
        results = np.array(
            [simulate_trials(DESIGNS[name], shift, trials) for shift in SHIFTS[len(DESIGNS[name].sizes)]]
        )
        rows.append([name, *100 * results[:, 0], 100 * results[0, 1], results[:, 2].mean() / results[:, 3].mean()])
    print_table(rows, "Design", "Covers: noise", "weak", "fair", "strong", "False signals", "Width / t interval's")
