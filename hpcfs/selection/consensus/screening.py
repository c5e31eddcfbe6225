"""Screening: forward selection on all training rows, repeated on the columns that best explain its residuals."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from hpcfs.linear.losses import get_loss
from hpcfs.linear.ridge import Baseline, get_prior_strength
from hpcfs.linear.stepwise import Design, StepwiseModel
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.preprocessing.products import Products, Query
from hpcfs.selection.passes import IterativeFit, PassStatistics, choose_candidates, find_largest

PENALTY = 0.12
"""The L2 penalty for a mean loss and unit-variance features. It distributes weight over correlated features."""
FALSE_SELECTION_RATE = 0.05
"""The k-th of p features needs a p-value below this rate times k / p, as in Benjamini and Hochberg's procedure."""
MIN_CANDIDATES, CANDIDATE_ELEMENTS, MAX_CANDIDATES = 400, 1 << 23, 3000
"""A round loads about CANDIDATE_ELEMENTS values, within these column counts. Larger panels get more."""
MIN_ROUND_GAIN = 0.05
"""A round is the last if its features exceed their thresholds by less than this fraction of the total so far,
or by less than half of one threshold: the residuals have then hardly changed."""


class Screening(NamedTuple):
    features: np.ndarray
    """The forced columns, and then those that are significant given the others."""
    candidates: np.ndarray
    """The other columns that best explain the last residuals."""
    shortlist: np.ndarray
    """The columns with the strongest marginal association, in ascending order."""


def load_design(train: Preprocessor, columns: np.ndarray, scaling: str) -> Design:
    """Return a design of the nuisance variables of `train`, followed by `columns`."""
    X, ridge = train.build_design(columns, scaling), PENALTY * get_prior_strength(train.target)
    return Design(X, len(X) - len(columns), train.target, train.samples.groups, ridge)


class ScreeningFit(IterativeFit[Screening]):
    """Selects up to `max_size` significant features. If that is 0, it only finds the `shortlist_length` best."""

    name, result_type = "screening", Screening
    state_attributes = ("features", "candidates", "shortlist", "scores", "excess")

    def __init__(
        self,
        train: Preprocessor,
        scaling: str,
        weights: np.ndarray,
        forced: np.ndarray,
        allowed: np.ndarray,
        max_size: int,
        shortlist_length: int,
    ) -> None:
        self.train, self.scaling, self.weights, self.forced, self.allowed = train, scaling, weights, forced, allowed
        self.max_size, self.shortlist_length, self.round_decay = max_size, shortlist_length, 0.35 if max_size else 0.01
        self.features, self.candidates, self.shortlist = self.forced, self.forced[:0], self.forced[:0]
        self.candidate_count = int(np.clip(CANDIDATE_ELEMENTS // len(train), MIN_CANDIDATES, MAX_CANDIDATES))
        self.excess, self.scores = 0.0, self._compute_initial_scores()

    def _compute_initial_scores(self) -> np.ndarray:
        target, nuisances = self.train.target, self.train.standardized_nuisances
        eta = Baseline.fit(target, nuisances[1:].T, self.weights).linear_predictors
        residuals = get_loss(target).compute_derivatives(eta[None], self.weights[None, None])[0][0]
        return self._scale_residuals(residuals, np.square(residuals).sum() / get_loss(target).dof)

    def _scale_residuals(self, residuals: np.ndarray, variance: float) -> np.ndarray:
        """Return the vectors whose squared products with a standardized column sum to its score statistic."""
        return (residuals / np.sqrt(variance + 1e-300)).astype(np.float32)

    @cached_property
    def _dof(self) -> int:
        return get_loss(self.train.target).dof

    def _compute_threshold(self, column_count: int, size: int) -> float:
        return float(special.chdtri(self._dof, FALSE_SELECTION_RATE * min(1, size / column_count)))

    def build_query(self) -> Query:
        return Query(self.train, self.scaling, self.scores)

    def summarize_products(self, products: Products, columns: np.ndarray) -> PassStatistics:
        statistics = np.square(products.values).sum(axis=0) + 1e-30  # only a constant column has priority 0
        return PassStatistics((statistics * (products.sum_squares > 0))[None].astype(np.float32))

    def _run_round(self, priorities: np.ndarray) -> dict:
        """Return the new state, after a forward selection among the columns with the highest `priorities`."""
        priorities = priorities * self.allowed
        column_count, state = max(1, int(np.count_nonzero(priorities))), {}
        if not self.round_count:
            state["shortlist"] = np.sort(find_largest(priorities, self.shortlist_length, above=0))
        if not self.max_size:
            return state | {"is_finished": True}
        threshold, priorities[self.features] = partial(self._compute_threshold, column_count), 0
        candidates = choose_candidates(
            priorities, max(self.candidate_count, len(self.features)), threshold(self.max_size)
        )
        columns = np.append(self.features, candidates)
        design = load_design(self.train, columns, self.scaling)
        model = StepwiseModel(design, self.weights, design.nuisance_count + np.arange(len(self.features)))
        model.grow_to_size(self.max_size, threshold)
        if len(model.features) > len(self.features):
            model.remove_features(threshold, len(self.forced))
        features, excess = columns[model.features - design.nuisance_count], self.excess + model.excess
        has_gained = model.excess > max(MIN_ROUND_GAIN * excess, threshold(1) / 2)
        return state | {
            "features": features,
            "candidates": np.setdiff1d(columns, features),
            "scores": self._scale_residuals(model.residuals, model.compute_expected_variances().sum()),
            "excess": excess,
            "is_finished": not has_gained or len(features) >= self.max_size or len(candidates) < self.candidate_count,
        }

    def list_jobs(self, statistics: PassStatistics) -> list[Callable[[], dict]]:
        return [partial(self._run_round, statistics.by_column[0])]

    def finish_round(self, results: list) -> None:
        self.set_state(results[0])

    def get_placeholder_result(self) -> Screening:
        columns = np.flatnonzero(self.allowed)
        return Screening(self.forced, columns[: self.candidate_count], columns[: self.shortlist_length])

    def get_result(self) -> Screening:
        return Screening(self.features, self.candidates, self.shortlist)
