"""Aggregates the runs of one method on one data set."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcfs.data.dataset import generate_names
from hpcfs.data.targets.base import Table
from hpcfs.evaluation import significance
from hpcfs.evaluation.estimates import GainEstimate, ScoreEstimate, estimate_score
from hpcfs.evaluation.metrics import Metrics, compute_pooled_metrics
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.matrix import blocks
from hpcfs.models.links import get_link
from hpcfs.models.model import Model
from hpcfs.preprocessing.steps import fit_transform
from hpcfs.selection.result import FeatureWeights
from hpcfs.workflow.dataset_summary import DatasetSummary
from hpcfs.workflow.manifest import MethodEntry
from hpcfs.workflow.run_result import RunResult

MAX_FREQUENT_FEATURES = 20
BLOCK_ELEMENTS = 1 << 20
"""The block size, in matrix elements, for estimating marker effects. It bounds the memory for a large panel."""
MAX_SIZE_COST = 0.02
"""The loss of score that is usually worth a smaller assay."""
SCORE_TOLERANCE = 1e-12
"""The tolerance for equal scores. Smaller differences are rounding errors from the summation order."""


class MeanAndSd(NamedTuple):
    mean: float | None
    sd: float | None

    @classmethod
    def from_values(cls, values: Iterable[float | None]) -> MeanAndSd:
        known = np.array([value for value in values if value is not None])
        return cls(float(known.mean()) if len(known) else None, float(known.std(ddof=1)) if len(known) > 1 else None)


class PermutationTest(NamedTuple):
    p_value: float
    permutations: int
    scores: list[float]


class SizeCurve(NamedTuple):
    sizes: list[int]
    held_out: list[float | None]
    search_score: list[float | None]
    """The search score of each panel size, used to choose the final size."""


class FrontPoint(NamedTuple):
    n_features: int
    score: float
    interval_low: float
    interval_high: float


class SmallestPanel(NamedTuple):
    """The smallest size whose held-out score is within `MAX_SIZE_COST` of the best size's."""

    n_features: int
    best_n_features: int
    cost: float
    interval_low: float
    interval_high: float


class PanelFeature(NamedTuple):
    rank: int
    feature: str
    symbol: str
    frequency: float | None
    vote_share: float | None
    stand_ins: list[str]
    direction: str | None = None
    coefficient: float | None = None
    marks: str | None = None
    q_value: float | None = None
    hazard_ratio: float | None = None
    hazard_ratio_low: float | None = None
    hazard_ratio_high: float | None = None
    role: str = "marker"


def get_validations(runs: Iterable[RunResult]) -> list[ValidationResult]:
    return [run.validation for run in runs if run.validation]


@dataclass(frozen=True)
class MethodResults:
    entry: MethodEntry
    dataset: int
    data: DatasetSummary
    by_batch: bool
    """True if each run holds out one batch."""
    uses_auc: bool
    """True if ROC AUC determines `ScoreEstimate.signal_found`."""
    final: RunResult | None
    held_out: dict[int, RunResult]
    permuted: list[dict[int, RunResult]]

    @property
    def name(self) -> str:
        return self.entry.name

    def compute_pooled_metrics(self, runs: Iterable[RunResult]) -> Metrics:
        return compute_pooled_metrics(self.data.target, get_validations(runs))

    def _estimate_held_out_score(self, validations: dict[int, ValidationResult]) -> ScoreEstimate:
        """Return the pooled score of `validations`, which are keyed by split number."""
        target, units, names = self.data.target, self.data.units, self.data.batch_names
        if not self.by_batch:
            pooled_metrics = compute_pooled_metrics(target, list(validations.values()))
            return ScoreEstimate(pooled_metrics, units, uses_auc=self.uses_auc)
        names = generate_names("batch ", np.arange(self.data.runs) + 1) if names is None else names
        by_name = {str(names[number - 1]): validation for number, validation in validations.items()}
        return ScoreEstimate.from_batches(target, by_name, units, self.uses_auc)

    def _compute_gain(self, runs: dict[int, RunResult]) -> GainEstimate | None:
        """Return the gain over the covariates. A run whose training outcome is constant has no baseline."""
        validations = {number: run.validation for number, run in runs.items()}
        paired = {number: result for number, result in validations.items() if result and result.baseline_predictions}
        if not paired or (full := self._estimate_held_out_score(paired)).score is None:
            return None
        return GainEstimate(full, self._estimate_held_out_score({key: paired[key].to_baseline() for key in paired}))

    @cached_property
    def held_out_estimate(self) -> ScoreEstimate | None:
        validations = dict(zip(self.held_out, get_validations(self.held_out.values())))
        return self._estimate_held_out_score(validations) if validations else None

    @cached_property
    def test_estimate(self) -> ScoreEstimate | None:
        """The final model's score on the test set."""
        validation = self.final.validation if self.final else None
        return estimate_score(self.data.target, validation, self.data.test_units, self.uses_auc) if validation else None

    @cached_property
    def held_out_gain(self) -> GainEstimate | None:
        """The held-out gain over the covariates. If present, it replaces `held_out_estimate` for signal detection."""
        return self._compute_gain(self.held_out)

    @cached_property
    def test_gain(self) -> GainEstimate | None:
        full = self.test_estimate
        if not full or full.score is None or not (validation := full.metrics.runs[0]).baseline_predictions:
            return None
        return GainEstimate(full, estimate_score(self.data.target, validation.to_baseline(), full.units, self.uses_auc))

    @cached_property
    def statistics(self) -> dict[str, MeanAndSd]:
        """Each pooled held-out metric and selection statistic, with its standard deviation between runs."""
        statistics = {}
        if self.held_out_estimate:
            metrics = self.held_out_estimate.metrics
            for name, pooled in metrics.compute_metrics().items():
                sd = MeanAndSd.from_values(run[name] for run in metrics.compute_run_metrics()).sd
                statistics[name] = MeanAndSd(pooled, sd if metrics.has_run_scores else None)
        selections = [run.selection for run in self.held_out.values()]
        return statistics | {
            "n_selected": MeanAndSd.from_values(len(selection.columns) for selection in selections),
            "evaluations": MeanAndSd.from_values(selection.evaluations for selection in selections),
            "search_score": MeanAndSd.from_values(selection.search_score for selection in selections),
        }

    @cached_property
    def stability(self) -> float | None:
        panels = [run.selection.columns for run in self.held_out.values()]
        has_panels = self.entry.selects and any(map(len, panels))
        return significance.compute_stability(panels, self.data.shape[1]) if has_panels else None

    @cached_property
    def _selection_counts(self) -> Counter[int]:
        return Counter(column for run in self.held_out.values() for column in run.selection.columns.tolist())

    def count_core_features(self) -> int:
        """Count the features that every held-out run selected."""
        return sum(count == len(self.held_out) for count in self._selection_counts.values())

    def get_frequency(self, column: int) -> float | None:
        return self._selection_counts[column] / len(self.held_out) if self.held_out else None

    def get_most_frequent(self) -> list[int]:
        counts = self._selection_counts
        return sorted(counts, key=lambda column: (-counts[column], column))[:MAX_FREQUENT_FEATURES]

    def _compute_effects(self, model: Model | None, values: blocks.Block, count: int) -> Table:
        """Return the first `count` coefficients of `model`, or the rank associations of `values` if it has none."""
        target = self.data.target
        if model and (predictor := model.additive_predictor):
            return get_link(target).tabulate_effects(predictor.coefficients[:, :count], are_coefficients=True)
        ranks = fit_transform(["auto", "rank"], values[:, :count], target.class_codes)
        centered = target.responses - target.responses.mean(axis=1, keepdims=True)
        effects = centered / np.abs(centered).sum(axis=1, keepdims=True) @ ranks
        return get_link(target).tabulate_effects(effects, are_coefficients=False)

    def _estimate_marker_effects(self, values: blocks.Block, count: int) -> Table:
        table: Table = {}
        data, block_size = self.data, max(1, BLOCK_ELEMENTS // values.shape[0])
        for start in range(0, count, block_size):
            block = blocks.to_dense(values[:, start : min(count, start + block_size)]).T
            estimates = data.metrics_type.estimate_marker_effects(data.target, block, data.batches, data.units)
            if not estimates:
                break
            table = {name: table.get(name, []) + column for name, column in estimates.items()}
        return table

    def describe_panel(self, max_count: int | None = None) -> list[PanelFeature]:
        """Return a row for each of the first `max_count` features of the final panel."""
        if (final := self.final) is None or not len(final.selection.columns):
            return []
        columns, votes = final.selection.columns[:max_count], final.selection.vote_shares
        effects: Table = {}
        if final.panel_values is not None and self.entry.selects:
            effects |= self._compute_effects(final.model, final.panel_values, len(columns))
            effects |= self._estimate_marker_effects(final.panel_values, len(columns))
        if (is_reference := final.selection.is_reference) is not None:
            effects["role"] = np.where(is_reference, "reference", "marker").tolist()
        if q_values := final.q_values:
            effects["q_value"] = q_values.values[q_values.columns.searchsorted(columns)].tolist()
        names, symbols, rows = self.data.get_feature_names(columns), self.data.get_symbols(columns), []
        for index, column in enumerate(columns.tolist()):
            frequencies = self.get_frequency(column), None if votes is None else float(votes[index])
            proxies = [other for other in final.proxies.columns[index] if other >= 0] if final.proxies else []
            proxy_names = self.data.get_feature_names(proxies) if proxies else []
            effect = {name: values[index] for name, values in effects.items()}
            rows.append(PanelFeature(index + 1, names[index], symbols[index], *frequencies, proxy_names, **effect))
        return rows

    def get_discoveries(self, rate: float) -> FeatureWeights | None:
        """Return the features whose q-value is at most `rate`, in ascending q-value order."""
        if self.final is None or (q_values := self.final.q_values) is None:
            return None
        order = np.argsort(q_values.values, kind="stable")[: (q_values.values <= rate).sum()]
        return FeatureWeights(q_values.columns[order], q_values.values[order])

    def get_leads(self, columns: np.ndarray) -> np.ndarray | None:
        """Return the lead variant of each discovery in `columns`, or None unless the data is genotypes."""
        if self.final is None or self.final.leads is None or self.final.q_values is None:
            return None
        return self.final.leads[self.final.q_values.columns.searchsorted(columns)]

    @cached_property
    def _metrics_by_size(self) -> dict[int, Metrics]:
        """The pooled metrics of each panel size. A run without a panel of that size uses its next smaller one."""
        runs = list(self.held_out.values())
        if not runs or not all(tables := [run.predicted_by_size for run in runs]):
            return {}
        min_size = max(map(min, tables))
        metrics = {}
        for size in sorted({size for table in tables for size in table if size >= min_size}):
            predicted = (table[max(key for key in table if key <= size)] for table in tables)
            validations = list(map(ValidationResult.with_predicted, get_validations(runs), predicted))
            metrics[size] = compute_pooled_metrics(self.data.target, validations)
        return metrics

    @cached_property
    def front(self) -> list[FrontPoint]:
        units = self.data.batches if self.by_batch else self.data.units
        return [
            FrontPoint(size, score, *metrics.compute_interval(units))
            for size, metrics in self._metrics_by_size.items()
            if (score := metrics.score) is not None
        ]

    @cached_property
    def smallest_panel(self) -> SmallestPanel | None:
        """Both sizes are picked on the held-out scores, so the paired interval holds for all sizes at once."""
        if len(self.front) < 2:
            return None
        best = max(self.front, key=lambda point: point.score)
        size = next(point.n_features for point in self.front if point.score >= best.score - MAX_SIZE_COST)
        units, (large, small) = (
            self.data.batches if self.by_batch else self.data.units,
            map(self._metrics_by_size.__getitem__, (best.n_features, size)),
        )
        interval = large.compute_gain_interval(small, units, comparison_count=len(self.front))
        return SmallestPanel(size, best.n_features, best.score - (small.score or 0), *interval)

    def tabulate_effect_sizes(self, columns: np.ndarray) -> Table:
        """Return the effect size and direction of the discoveries in `columns`; nothing for an older run."""
        if self.final is None or self.final.effects is None or self.final.q_values is None:
            return {}
        correlations, outputs = (part[self.final.q_values.columns.searchsorted(columns)] for part in self.final.effects)
        link, effects = get_link(self.data.target), np.zeros((len(self.data.target.responses), len(columns)))
        effects[outputs, np.arange(len(columns))] = correlations
        table = link.tabulate_effects(effects, are_coefficients=True)
        return {"effect_size": table.pop("coefficient")} | table

    def _compute_scores_by_size(self) -> dict[int, float | None]:
        if self._metrics_by_size:
            return {size: metrics.score for size, metrics in self._metrics_by_size.items()}
        runs = list(self.held_out.values())
        # The mean of per-run scores is valid only if every run has one.
        if not (self.held_out_estimate and self.held_out_estimate.metrics.has_run_scores):
            return {}
        sizes = [size for size in runs[0].fold_scores_by_size if all(size in run.fold_scores_by_size for run in runs)]
        return {size: MeanAndSd.from_values(run.fold_scores_by_size[size] for run in runs).mean for size in sizes}

    @cached_property
    def by_size(self) -> SizeCurve | None:
        held_out, searched = self._compute_scores_by_size(), self.final.selection.scores_by_size if self.final else {}
        if not (sizes := list(held_out or searched)):
            return None
        return SizeCurve(sizes, list(held_out.values()), [searched.get(size) for size in sizes] if searched else [])

    @cached_property
    def permutation_test(self) -> PermutationTest | None:
        """The test of the pooled score, or with covariates of the gain. Permutations without a baseline are skipped."""
        can_pool = all(run.validation for runs in self.permuted for run in runs.values())  # not in format version 1

        def compute_statistic(runs: dict[int, RunResult]) -> float | None:
            if self.data.covariates:
                gain = self._compute_gain(runs)
                return gain.difference if gain else None
            run_scores = (score for run in runs.values() for score in run.fold_score.values())
            return (
                self.compute_pooled_metrics(runs.values()).score if can_pool else MeanAndSd.from_values(run_scores).mean
            ) or 0.0

        statistics = (compute_statistic(runs) for runs in self.permuted if runs and len(runs) == self.data.runs)
        scores = [statistic for statistic in statistics if statistic is not None]
        if not (scores and self.held_out) or (observed := compute_statistic(self.held_out)) is None:
            return None
        n_as_extreme = sum(score >= observed - SCORE_TOLERANCE for score in scores)
        return PermutationTest((1 + n_as_extreme) / (1 + len(scores)), len(scores), scores)
