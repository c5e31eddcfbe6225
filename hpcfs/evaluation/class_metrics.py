"""Classification metrics. A fold may lack a class, so predictions are pooled instead of scored per fold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from hpcfs.data.targets.classes import ClassTarget
from hpcfs.evaluation.intervals import Interval, RecallEstimates, estimate_recalls
from hpcfs.evaluation.metrics import Metrics, MetricValues
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.models.predictions import Predictions, compute_class_margins
from hpcfs.plots import ConfusionPlot, Line, LinePlot, Plot, create_diagonal
from hpcfs.stage import Record

HEADLINE_TITLES = {"balanced_accuracy": "Balanced accuracy", "accuracy": "Accuracy", "roc_auc": "ROC AUC", "ppv": "PPV"}
TITLES = {"sensitivity": "sensitivity", "specificity": "specificity", "roc_auc": "ROC AUC"}
MAX_RECALLS, MAX_CURVES, MAX_POINTS = 30, 5, 300
"""The limits of listed recalls, ROC curves and points per curve, for readability."""
SAMPLES_PER_BIN = 12
"""The sample count per calibration bin. The observed frequency in a smaller bin is mostly noise."""


def compute_recalls(y_true: np.ndarray, is_correct: np.ndarray) -> np.ndarray:
    """Return each class's recall, the mean of `is_correct` over its samples; NaN for an absent class."""
    sizes = np.bincount(y_true)
    return np.bincount(y_true, is_correct) / np.where(sizes > 0, sizes, np.nan)


def compute_balanced_accuracy(y_true: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean recall of the classes that are present."""
    return float(np.nanmean(compute_recalls(y_true, y_true == predicted)))


def compute_ranking_scores(predictions: Predictions) -> np.ndarray:
    """Return samples x classes values that rank the samples for each class against the rest.

    With three or more classes, raw scores are unsuitable: the linear score of a middle class peaks at one extreme.
    """
    if predictions.scores.shape[1] <= 2:
        return predictions.scores
    return compute_class_margins(predictions.scores) if predictions.probabilities is None else predictions.probabilities


def compute_class_metrics(y_true: np.ndarray, predictions: Predictions, positive: int | None) -> MetricValues:
    """Return the metrics of the `positive` class, or if that is None, their means over the present classes."""
    from sklearn import metrics  # slow to import, and the score alone does not need it

    labels, scores = np.unique(y_true) if positive is None else [positive], compute_ranking_scores(predictions)
    values: dict[str, list] = {name: [] for name in ("roc_auc", "pr_auc", "sensitivity", "specificity", "ppv")}
    matrices = metrics.multilabel_confusion_matrix(y_true, predictions.predicted, labels=labels)
    for label, ((true_negatives, false_positives), (false_negatives, true_positives)) in zip(labels, matrices):
        values["ppv"].append(true_positives / max(1, true_positives + false_positives))
        if positive_count := true_positives + false_negatives:
            values["sensitivity"].append(true_positives / positive_count)
            values["pr_auc"].append(metrics.average_precision_score(y_true == label, scores[:, label]))
        if negative_count := true_negatives + false_positives:
            values["specificity"].append(true_negatives / negative_count)
        if positive_count and negative_count:
            values["roc_auc"].append(metrics.roc_auc_score(y_true == label, scores[:, label]))
    means = {name: float(np.mean(defined)) if defined else None for name, defined in values.items()}
    balanced = compute_balanced_accuracy(y_true, predictions.predicted)
    return {"balanced_accuracy": balanced, "accuracy": float((y_true == predictions.predicted).mean()), **means}


class ClassMetrics(Metrics[ClassTarget]):
    names = ("balanced_accuracy", "accuracy", "roc_auc", "pr_auc", "sensitivity", "specificity", "ppv")
    score_title = "balanced accuracy"
    headline_titles: ClassVar = HEADLINE_TITLES

    def __init__(self, target: ClassTarget, runs: Sequence[ValidationResult]) -> None:
        super().__init__(target, runs)
        self.class_names, self.positive = target.names, target.positive
        self.classes = np.unique(self.y_true)
        self.chance = 1 / len(self.classes) if len(self.classes) > 1 else None
        self.is_correct = self.y_true == self.predictions.predicted

    @cached_property
    def has_run_scores(self) -> bool:
        return all(len(np.unique(run.y_true)) == len(self.classes) for run in self.runs)

    @property
    def score(self) -> float | None:
        return compute_balanced_accuracy(self.y_true, self.predictions.predicted) if len(self.classes) > 1 else None

    @cached_property
    def _run_metrics(self) -> list[MetricValues]:
        return [compute_class_metrics(run.y_true, run.predictions, self.positive) for run in self.runs]

    def compute_run_metrics(self) -> list[MetricValues]:
        return self._run_metrics

    @cached_property
    def _pooled_predictions(self) -> Predictions:
        """The predictions to rank together. If runs lack classes, probabilities are the softmax of the scores.

        In leave-one-out, the training prior lowers a run's probability of the class that it tests; scores are unbiased.
        """
        scores = self.predictions.scores
        if self.has_run_scores or self.predictions.probabilities is None:
            return self.predictions
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return replace(self.predictions, probabilities=odds / odds.sum(axis=1, keepdims=True))

    def compute_fold_score(self) -> float:
        return compute_balanced_accuracy(self.runs[0].y_true, self.runs[0].predictions.predicted)

    def compute_metrics(self) -> MetricValues:
        return self._pooled_metrics

    @cached_property
    def _pooled_metrics(self) -> MetricValues:
        """The pooled metrics. AUCs are averaged over runs if possible, since models' scores need not be comparable."""
        values = compute_class_metrics(self.y_true, self._pooled_predictions, self.positive)
        values["balanced_accuracy"] = self.score
        for name in ("roc_auc", "pr_auc"):
            if self.has_run_scores and values[name] is not None:
                values[name] = float(np.mean(np.array([run[name] for run in self._run_metrics])))
        return values

    def compute_run_scores(self) -> np.ndarray:
        if self.has_run_scores:
            return np.array([compute_balanced_accuracy(run.y_true, run.predictions.predicted) for run in self.runs])
        excess = np.bincount(self.run_indices, self.influences)
        return compute_balanced_accuracy(self.y_true, self.predictions.predicted) + len(self.runs) * excess

    @property
    def influences(self) -> np.ndarray:
        by_class, class_sizes = compute_recalls(self.y_true, self.is_correct), np.bincount(self.y_true)
        return (self.is_correct - by_class[self.y_true]) / class_sizes[self.y_true] / len(self.classes)

    @property
    def score_resolution(self) -> float:
        class_sizes = np.unique(self.average_by_sample()[0], return_counts=True)[1]
        return float(np.sqrt(np.mean(1 / np.square(class_sizes))) / len(class_sizes))

    def _estimate_recalls(self, units: np.ndarray | None, reuse_weight: float) -> RecallEstimates:
        unit_indices, reuse = None if units is None else units[self.rows], self.reuse_fraction * reuse_weight
        return estimate_recalls(self.y_true, self.is_correct, self.rows, unit_indices, reuse)

    def compute_interval(self, units: np.ndarray | None, reuse_weight: float = 1.0) -> Interval:
        return self._estimate_recalls(units, reuse_weight).compute_mean_interval()

    def compute_other_intervals(self, units: np.ndarray | None, reuse_weight: float = 1.0) -> dict[str, Interval]:
        if self.positive is None or not len(self.class_names) == len(self.classes) == 2:
            return {}
        estimates = self._estimate_recalls(units, reuse_weight)
        classes = {"sensitivity": self.positive, "specificity": 1 - self.positive}
        intervals = {name: estimates.compute_mean_interval([code]) for name, code in classes.items()}
        return intervals | {"roc_auc": estimates.compute_auc_interval(self.compute_metrics()["roc_auc"] or 0.0)}

    def _compute_recalls_by_name(self) -> dict[str, float]:
        values = compute_recalls(self.y_true, self.is_correct)
        return {self.class_names[label]: float(values[label]) for label in self.classes}

    def format_metrics(self, intervals: dict[str, Interval]) -> list[str]:
        lines, values = [], self.compute_metrics()
        if self.positive is not None:
            suffixes = {name: f" ({low:.1%} to {high:.1%})" for name, (low, high) in intervals.items()}
            names = [name for name in TITLES if values[name] is not None]
            figures = ", ".join(f"{TITLES[name]} {values[name]:.1%}{suffixes.get(name, '')}" for name in names)
            lines.append(f"with {self.class_names[self.positive]} as the positive class, {figures}")
        if 2 < len(self.class_names) <= MAX_RECALLS:
            recalls = ", ".join(f"{name} {recall:.0%}" for name, recall in self._compute_recalls_by_name().items())
            lines.append(f"recall by class: {recalls}")
        return lines

    def _get_calibration_pairs(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the probability of the positive (if multiclass, the likeliest) class, and whether it is true."""
        if (probabilities := self.predictions.probabilities) is None:
            return None
        classes = self.positive if len(self.class_names) == 2 else probabilities.argmax(axis=1)
        return probabilities[np.arange(len(probabilities)), classes], self.y_true == classes

    def get_details(self) -> Record:
        details: Record = {"recall_by_class": self._compute_recalls_by_name()}
        if pairs := self._get_calibration_pairs():
            probabilities, observed = pairs
            decile_errors = np.abs(np.bincount(np.minimum(10 * probabilities, 9).astype(int), probabilities - observed))
            details["calibration_error"] = float(decile_errors.sum() / len(observed))
        return details

    def explain_missing_score(self) -> str:
        return f"only one class was tested ({self.class_names[self.classes[0]]}, {self.is_correct.mean():.1%} right)"

    def compute_confusion_matrix(self) -> np.ndarray:
        """Return true x predicted class counts. Each sample has a total weight of 1 over its predictions."""
        counts = np.zeros((len(self.class_names),) * 2)
        np.add.at(counts, (self.y_true, self.predictions.predicted), 1 / np.bincount(self.rows)[self.rows])
        return counts

    def _iter_roc_plots(self) -> Iterator[Plot]:
        from sklearn.metrics import roc_curve

        labels = self.classes if self.positive is None else [self.positive]
        if len(self.classes) < 2 or len(labels) > MAX_CURVES or not np.isin(labels, self.classes).all():
            return
        lines, scores = [], compute_ranking_scores(self._pooled_predictions)
        for label in labels:
            x, y, _ = roc_curve(self.y_true == label, scores[:, label], drop_intermediate=False)
            indices = np.linspace(0, len(x) - 1, min(len(x), MAX_POINTS)).astype(int)
            lines.append(Line(self.class_names[label], x[indices], y[indices]))
        caption = "Each class shown against the rest, from the pooled predictions."
        lines.append(create_diagonal("Chance"))
        yield LinePlot(lines, "1 − specificity", "Sensitivity", "share", name="roc", title="ROC curve", caption=caption)

    def _iter_calibration_plots(self) -> Iterator[Plot]:
        if (pairs := self._get_calibration_pairs()) is None:
            return
        bins = np.array_split(np.argsort(pairs[0]), np.clip(self.n_samples // SAMPLES_PER_BIN, 1, 10))
        predicted, observed = (np.array([values[rows].mean() for rows in bins]) for values in pairs)
        lines = [Line("Observed", predicted, observed, "marked", "held out"), create_diagonal("Perfect")]
        subject = "the likeliest class"
        if self.positive is not None and len(self.class_names) == 2:
            subject = self.class_names[self.positive]
        caption = f"Samples in equal groups by their probability of {subject}, against the share that truly is."
        yield LinePlot(lines, "Probability", "Share", "share", name="calibration", title="Calibration", caption=caption)

    def create_plots(self) -> list[Plot]:
        caption = "Each sample counts once, shared among its runs; the shade is the share of each true class."
        counts = self.compute_confusion_matrix()
        plot = ConfusionPlot(counts, self.class_names, name="confusion", title="Confusion matrix", caption=caption)
        return [plot, *self._iter_roc_plots(), *self._iter_calibration_plots()]
