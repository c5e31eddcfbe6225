"""Score estimates with intervals, compared with chance or with a model of the covariates alone."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.evaluation.intervals import Interval
from hpcfs.evaluation.metrics import Metrics, compute_pooled_metrics
from hpcfs.evaluation.significance import run_corrected_t_test
from hpcfs.evaluation.validation import ValidationResult

MIN_BATCHES = 3
"""The minimum batch count for an interval on a new batch. Two cannot estimate the between-batch variance."""
BATCH_REUSE = 0.75
"""The `reuse_weight` for held-out batches. It is below 1 because between-batch variance includes some reuse."""


@dataclass(frozen=True)
class ScoreEstimate:
    metrics: Metrics
    units: np.ndarray | None = None
    reuse_weight: float = 1.0
    batches: dict[str, ScoreEstimate] = field(default_factory=dict)
    uses_auc: bool = False
    """True if ROC AUC decides `signal_found`: a threshold set for a sensitivity can hold the score near chance."""

    @classmethod
    def from_batches(
        cls, target: Target, runs: dict[str, ValidationResult], units: np.ndarray | None, uses_auc: bool = False
    ) -> ScoreEstimate:
        """Return the estimate of `runs` that each hold out one named batch, with batches as the independent units."""
        pooled = compute_pooled_metrics(target, list(runs.values()))
        batch_metrics = {name: compute_pooled_metrics(target, [run]) for name, run in runs.items()}
        batches = {name: cls(metrics, units, uses_auc=uses_auc) for name, metrics in batch_metrics.items()}
        batch_indices = np.zeros(pooled.rows.max() + 1, np.int64)
        batch_indices[pooled.rows] = pooled.run_indices
        return cls(pooled, batch_indices, BATCH_REUSE, batches, uses_auc)

    @property
    def _has_interval(self) -> bool:
        return self.score is not None and not 0 < len(self.batches) < MIN_BATCHES

    @cached_property
    def interval(self) -> Interval | None:
        return self.metrics.compute_interval(self.units, self.reuse_weight) if self._has_interval else None

    @cached_property
    def other_intervals(self) -> dict[str, Interval]:
        return self.metrics.compute_other_intervals(self.units, self.reuse_weight) if self._has_interval else {}

    @property
    def score(self) -> float | None:
        return self.metrics.score

    @property
    def chance(self) -> float | None:
        return self.metrics.chance

    def _is_above_chance(self, score: float | None) -> bool:
        return score is not None and self.chance is not None and score > self.chance

    @property
    def below_chance(self) -> bool:
        return self.interval is not None and self.chance is not None and self.interval[1] < self.chance

    @property
    def signal_found(self) -> bool:
        """True if the interval is above chance, or if all batch scores exceed chance and one does so significantly."""
        batches = self.batches.values()
        scores = (batch.metrics.compute_metrics()["roc_auc"] if batch.uses_auc else batch.score for batch in batches)
        all_beat_chance = all(batch._is_above_chance(score) for batch, score in zip(batches, scores))
        within_each = all_beat_chance and any(batch.signal_found for batch in batches)
        interval = self.other_intervals.get("roc_auc") if self.uses_auc else self.interval
        return within_each or self._is_above_chance(interval[0] if interval else None)


def estimate_score(
    target: Target, result: ValidationResult, units: np.ndarray | None, uses_auc: bool = False
) -> ScoreEstimate:
    """Return the score of one model on one cohort. `units` are the samples' groups."""
    return ScoreEstimate(compute_pooled_metrics(target, [result]), units, uses_auc=uses_auc)


@dataclass(frozen=True)
class GainEstimate:
    """The panel's score gain over a covariates-only model, on the same held-out rows."""

    full: ScoreEstimate
    baseline: ScoreEstimate

    @property
    def difference(self) -> float:
        return (self.full.score or 0.0) - (self.baseline.score or 0.0)

    @cached_property
    def interval(self) -> Interval | None:
        if self.full.interval is None:
            return None
        return self.full.metrics.compute_gain_interval(self.baseline.metrics, self.full.units, self.full.reuse_weight)

    @property
    def p_value(self) -> float | None:
        """The p-value of the corrected resampled t-test; None with fewer than two runs."""
        full, baseline = self.full.metrics, self.baseline.metrics
        if len(full.runs) < 2:
            return None
        return run_corrected_t_test(full.compute_run_scores(), baseline.compute_run_scores(), full.test_ratio)

    @cached_property
    def batches(self) -> dict[str, GainEstimate]:
        return {name: GainEstimate(batch, self.baseline.batches[name]) for name, batch in self.full.batches.items()}

    @property
    def signal_found(self) -> bool:
        """True if the gain exceeds 0, by the same criterion as `ScoreEstimate.signal_found`."""
        batches = self.batches.values()
        within_each = all(batch.difference > 0 for batch in batches) and any(batch.signal_found for batch in batches)
        return within_each or (self.interval is not None and self.interval[0] > 0)
