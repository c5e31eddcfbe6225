"""Survival metrics. Risks of different models are not comparable, so pairs are formed within a run if possible."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import optimize

from hpcfs.data.targets.base import Table
from hpcfs.data.targets.risk_sets import RiskSets
from hpcfs.data.targets.survival import SurvivalTarget
from hpcfs.evaluation import intervals
from hpcfs.evaluation.hazard_ratios import MAX_LOG_RATIO, estimate_hazard_ratios
from hpcfs.evaluation.intervals import Interval, compute_score_interval, get_t_quantile
from hpcfs.evaluation.metrics import Metrics, MetricValues
from hpcfs.linear.concordance import compute_concordance, count_pairs
from hpcfs.plots import Line, Plot, SurvivalPlot

MIN_FOLLOWED_FRACTION = 0.1
"""The minimum uncensored fraction at which Uno's C counts an event. Below it, the weight would exceed 100."""
MAX_MEAN_UNIT_SIZE = 10
DIFFERENCE_STEP = 1e-4
PRIOR_VARIANCE = 0.5
"""The prior variance of C times the event count. The observed one vanishes if nearly all pairs are concordant."""


def _fit_median_split(y_true: np.ndarray, risks: np.ndarray) -> tuple[float, float] | None:
    """Return the Cox log hazard ratio of `risks` above their median, and its variance; None if it is infinite."""
    events, is_high = y_true[:, 0], risks > np.median(risks)
    risk_sets = RiskSets(events, y_true[:, 1])

    def compute_gradient(log_ratio: float) -> float:
        expected = risk_sets.compute_expected_events(log_ratio * is_high, np.ones(len(is_high)))[0]
        return float((events - expected) @ is_high)

    if not (compute_gradient(-MAX_LOG_RATIO) > DIFFERENCE_STEP and compute_gradient(MAX_LOG_RATIO) < -DIFFERENCE_STEP):
        return None
    root = optimize.brentq(compute_gradient, -MAX_LOG_RATIO, MAX_LOG_RATIO)
    difference = compute_gradient(root - DIFFERENCE_STEP) - compute_gradient(root + DIFFERENCE_STEP)
    return root, 2 * DIFFERENCE_STEP / difference


def _build_metrics(harrell: np.ndarray, uno: np.ndarray, median_split: tuple[float, float] | None) -> MetricValues:
    ratio = None if median_split is None else float(np.exp(median_split[0]))
    return {"c_index": compute_concordance(harrell), "uno_c": compute_concordance(uno), "hazard_ratio": ratio}


class SurvivalMetrics(Metrics[SurvivalTarget]):
    names = ("c_index", "uno_c", "hazard_ratio")
    score_title = "C-index"
    headline_titles: ClassVar = {"c_index": "Harrell's C", "uno_c": "Uno's C", "hazard_ratio": "Hazard ratio"}
    effect_columns = ("hazard_ratio", "hazard_ratio_low", "hazard_ratio_high")
    is_rank_based = True
    chance = 0.5

    @staticmethod
    def format_score(value: float, metric: str = "") -> str:
        return f"{value:.2f}" if metric == "hazard_ratio" else f"{value:.1%}"

    @staticmethod
    def estimate_marker_effects(
        target: SurvivalTarget, markers: np.ndarray, batches: np.ndarray | None, groups: np.ndarray | None
    ) -> Table:
        estimates = estimate_hazard_ratios(target.events, target.times, markers, batches, groups)
        columns = np.where(np.isnan(estimates), np.array(None), estimates).tolist()
        return dict(zip(SurvivalMetrics.effect_columns, columns))

    def _count_run_pairs(self, weights: np.ndarray) -> list[np.ndarray]:
        parts = np.split(weights, np.cumsum([len(run.rows) for run in self.runs])[:-1])
        return [count_pairs(part, run.y_true[:, 1], run.predictions.predicted) for part, run in zip(parts, self.runs)]

    @cached_property
    def _run_counts(self) -> list[np.ndarray]:
        return self._count_run_pairs(self.y_true[:, 0])

    @cached_property
    def has_run_scores(self) -> bool:
        return all(counts[1].any() for counts in self._run_counts)

    def _pool_counts(self, weights: np.ndarray, run_counts: list[np.ndarray]) -> np.ndarray:
        """Join `run_counts`, or count pairs across runs if most runs have none, as in leave-one-out."""
        if 2 * sum(counts[1].any() for counts in self._run_counts) > len(self.runs):
            return np.hstack(run_counts)
        return count_pairs(weights, self.y_true[:, 1], self.predictions.predicted)

    @cached_property
    def _counts(self) -> np.ndarray:
        return self._pool_counts(self.y_true[:, 0], self._run_counts)

    @property
    def score(self) -> float | None:
        return compute_concordance(self._counts)

    @cached_property
    def _median_split(self) -> tuple[float, float] | None:
        return _fit_median_split(*self.average_by_sample())

    @cached_property
    def _uno_counts(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The pair counts with Uno's weights: pooled, and of each run."""
        cohort, (events, times) = RiskSets(*self.average_by_sample()[0].T), self.y_true.T
        followed = cohort.compute_kaplan_meier(for_censoring=True)[cohort.times.searchsorted(times)]
        weights = events * (followed >= MIN_FOLLOWED_FRACTION) / np.square(np.maximum(followed, MIN_FOLLOWED_FRACTION))
        run_counts = self._count_run_pairs(weights)
        return self._pool_counts(weights, run_counts), run_counts

    def compute_metrics(self) -> MetricValues:
        return _build_metrics(self._counts, self._uno_counts[0], self._median_split)

    @cached_property
    def _run_metrics(self) -> list[MetricValues]:
        median_split = (_fit_median_split(run.y_true, run.predictions.predicted) for run in self.runs)
        return list(map(_build_metrics, self._run_counts, self._uno_counts[1], median_split))

    def compute_run_metrics(self) -> list[MetricValues]:
        return self._run_metrics

    @property
    def influences(self) -> np.ndarray:
        concordant, pairs = self._counts
        return 2 * (concordant - (self.score or 0.0) * pairs) / max(pairs.sum(), 1)

    @property
    def score_resolution(self) -> float:
        return float(0.5 / self.average_by_sample()[0][:, 0].sum())

    def compute_run_scores(self) -> np.ndarray:
        if self.has_run_scores:
            return np.array(list(map(compute_concordance, self._run_counts)))
        return (self.score or 0.0) + len(self.runs) * np.bincount(self.run_indices, self.influences)

    def _compute_inflation(self, reuse_weight: float) -> float:
        skill = max(0.0, 2 * (self.score or 0.0) - 1)
        return intervals.compute_reuse_inflation(self.reuse_fraction * reuse_weight, skill)

    def compute_interval(self, units: np.ndarray | None, reuse_weight: float = 1.0) -> Interval:
        """Return Wilson's interval for the number of independent pairs that gives this U statistic's variance."""
        score, unit_indices = self.score or 0.0, self.get_unit_indices(units)
        events = self.average_by_sample()[0][:, 0].sum()
        prior = PRIOR_VARIANCE / events
        variance = intervals.compute_clustered_variance(self.influences, unit_indices) + prior / events
        size = (score * (1 - score) + prior) / variance / self._compute_inflation(reuse_weight)
        return compute_score_interval(np.array([score]), np.array([size]), get_t_quantile(unit_indices))

    def compute_other_intervals(self, units: np.ndarray | None, reuse_weight: float = 1.0) -> dict[str, Interval]:
        """Return the hazard ratio's interval. Each unit counts as one sample, so large `units` give none."""
        unit_indices = self.get_unit_indices(units)
        if self._median_split is None or self.n_samples > MAX_MEAN_UNIT_SIZE * (unit_indices.max() + 1):
            return {}
        log_ratio, variance = self._median_split
        variance *= self._compute_inflation(reuse_weight) * self.n_samples / (unit_indices.max() + 1)
        half_width = min(MAX_LOG_RATIO, get_t_quantile(unit_indices) * np.sqrt(variance))
        return {"hazard_ratio": (float(np.exp(log_ratio - half_width)), float(np.exp(log_ratio + half_width)))}

    def format_metrics(self, intervals: dict[str, Interval]) -> list[str]:
        values, parts = self.compute_metrics(), []
        if values["uno_c"] is not None:
            parts.append(f"Uno's C {values['uno_c']:.1%}")
        if values["hazard_ratio"] is not None:
            suffix = " ({:.2f} to {:.2f})".format(*intervals["hazard_ratio"]) if intervals else ""
            parts.append(f"hazard ratio of the high-risk half {values['hazard_ratio']:.2f}{suffix}")
        return [", ".join(parts)] if parts else []

    def explain_missing_score(self) -> str:
        return "no tested sample outlasts another's event"

    def create_plots(self) -> list[Plot]:
        y_true, risks = self.average_by_sample()
        is_high, lines, times = risks > np.median(risks), [], []
        for label, subset in (("Low risk", y_true[~is_high]), ("High risk", y_true[is_high])):
            if len(subset):
                risk_sets = RiskSets(*subset.T)
                survival = np.append(1, risk_sets.compute_kaplan_meier())
                lines.append(Line(label, np.append(0, risk_sets.times), survival, "steps"))
                times.append(subset[:, 1])
        caption = "Samples in halves by their risk, from models that had not seen them. Below are the numbers at risk."
        title = "Kaplan-Meier curves"
        return [SurvivalPlot(lines, "Time", "Event-free", times=times, name="survival", title=title, caption=caption)]
