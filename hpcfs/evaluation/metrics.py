"""The interface of the metrics of each kind of target."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np

from hpcfs.data.targets.base import Table, Target
from hpcfs.evaluation import intervals
from hpcfs.evaluation.intervals import Interval
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.models.predictions import Predictions
from hpcfs.plots import Plot
from hpcfs.stage import Record

MetricValues = dict[str, float | None]
"""Metric values by name; None if a metric is undefined."""
_METRICS_TYPES = {
    "classes": "class_metrics:ClassMetrics",
    "continuous": "continuous_metrics:RegressionMetrics",
    "survival": "survival_metrics:SurvivalMetrics",
}
"""The metrics class by target kind. Each is imported lazily, so `hpcfs status` loads Numba only for survival."""


class Metrics[T: Target](ABC):
    """The metrics of the pooled predictions of several runs. Every array has one entry per prediction."""

    names: ClassVar[tuple[str, ...]]
    """The metric names. The first is the score: higher is better, and 1 is perfect."""
    score_title: ClassVar[str]
    headline_titles: ClassVar[dict[str, str]]
    """The column titles of the comparison table by metric name, starting with the score."""
    effect_columns: ClassVar[tuple[str, ...]] = ()
    """The columns that `estimate_marker_effects` returns."""
    is_rank_based: ClassVar[bool] = False
    """True if no metric changes when the linear predictor is rescaled."""
    gain_reuse_weight: ClassVar[float] = 0.75
    """Scales `reuse_fraction` for the difference of two scores. If a score counts correct predictions or pairs, most
    of that difference comes from near ties, which are independent between runs. Set by benchmarks/outcomes.py."""
    chance: float | None
    """The expected score of predictions without skill; None if it is undefined."""

    def __init__(self, target: T, runs: Sequence[ValidationResult]) -> None:
        self.target, self.runs = target, runs
        self.run_indices = np.repeat(np.arange(len(runs)), [len(run.rows) for run in runs])
        self.rows = np.concatenate([run.rows for run in runs])
        self.y_true = np.concatenate([run.y_true for run in runs])
        self.predictions = Predictions.concatenate([run.predictions for run in runs])

    @staticmethod
    def format_score(value: float, metric: str = "") -> str:
        """Format a value of the score, or of another `metric`."""
        return f"{value:.1%}"

    @staticmethod
    def estimate_marker_effects(
        target: T, markers: np.ndarray, batches: np.ndarray | None, groups: np.ndarray | None
    ) -> Table:
        """Return unpenalized estimates from markers x samples values, under the names of `effect_columns`."""
        return {}

    @cached_property
    def n_samples(self) -> int:
        return len(np.unique(self.rows))

    def get_unit_indices(self, units: np.ndarray | None) -> np.ndarray:
        """Return the index of each prediction's group or batch, or if `units` is None, of its sample."""
        return np.unique(self.rows if units is None else units[self.rows], return_inverse=True)[1]

    def average_by_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each tested sample's true value and mean prediction."""
        _, first, sample = np.unique(self.rows, return_index=True, return_inverse=True)
        return self.y_true[first], np.bincount(sample, self.predictions.predicted) / np.bincount(sample)

    @property
    def test_ratio(self) -> float:
        """The number of test rows divided by that of training rows."""
        return len(self.rows) / sum(run.train_size for run in self.runs)

    @property
    def reuse_fraction(self) -> float:
        """The fraction of all samples that train one run and are tested in another."""
        test_size = len(self.rows) / len(self.runs)
        return (self.n_samples - test_size) / (test_size + test_size / self.test_ratio)

    @property
    @abstractmethod
    def score(self) -> float | None:
        """The pooled score; None if the tested samples have too little variation to define it."""

    @property
    @abstractmethod
    def has_run_scores(self) -> bool:
        """True if each run's own score estimates the same quantity as the pooled score."""

    @property
    @abstractmethod
    def influences(self) -> np.ndarray:
        """Each prediction's first-order contribution to the sampling error of the score. They sum to 0."""

    @property
    @abstractmethod
    def score_resolution(self) -> float:
        """The typical change of the score when one sample is predicted differently."""

    @abstractmethod
    def compute_metrics(self) -> MetricValues: ...

    @abstractmethod
    def compute_run_metrics(self) -> list[MetricValues]: ...

    def compute_fold_score(self) -> float | None:
        """Return the score of the first run alone, as results.h5 stores it."""
        return self.compute_run_metrics()[0][self.names[0]]

    @abstractmethod
    def compute_run_scores(self) -> np.ndarray:
        """Return each run's own score if `has_run_scores`, and otherwise its pseudo-value of the pooled score."""

    @abstractmethod
    def compute_interval(self, units: np.ndarray | None, reuse_weight: float = 1.0) -> Interval:
        """Return the score's 95% interval. `units` are groups or batches; `reuse_weight` scales `reuse_fraction`."""

    def compute_other_intervals(self, units: np.ndarray | None, reuse_weight: float = 1.0) -> dict[str, Interval]:
        """Return the intervals of the main metrics other than the score."""
        return {}

    def compute_gain_interval(
        self, baseline: Metrics, units: np.ndarray | None, reuse_weight: float = 1.0, comparison_count: int = 1
    ) -> Interval:
        """Return the paired interval for the score minus that of `baseline`, which predicts the same rows.

        Two models that differ on few samples show too little variance, so `PRIOR_DISAGREEMENTS` are added. The interval
        holds for any one of `comparison_count` comparisons, by Bonferroni's correction.
        """
        assert self.score is not None and baseline.score is not None
        gain, unit_indices = self.score - baseline.score, self.get_unit_indices(units)
        variance = intervals.compute_clustered_variance(self.influences - baseline.influences, unit_indices)
        variance *= intervals.compute_reuse_inflation(self.reuse_fraction * reuse_weight * self.gain_reuse_weight, 0)
        variance += intervals.PRIOR_DISAGREEMENTS * self.score_resolution**2
        half_width = float(intervals.get_t_quantile(unit_indices, comparison_count) * np.sqrt(variance))
        return gain - half_width, gain + half_width

    @abstractmethod
    def format_metrics(self, intervals: dict[str, Interval]) -> list[str]:
        """Return the metrics other than the score as lines of text, each of which completes a sentence."""

    def get_details(self) -> Record:
        """Return the additional summary.json entries of this target kind."""
        return {}

    @abstractmethod
    def explain_missing_score(self) -> str: ...

    @abstractmethod
    def create_plots(self) -> list[Plot]: ...


def get_metrics_type(target: Target) -> type[Metrics]:
    return resolve_name(f"hpcfs.evaluation.{_METRICS_TYPES[target.kind]}")


def compute_pooled_metrics(target: Target, runs: Sequence[ValidationResult]) -> Metrics:
    """Return the metrics of the pooled `runs`."""
    return get_metrics_type(target)(target, runs)
