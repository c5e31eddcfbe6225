"""Selectors that keep the best features of one filter."""

import numpy as np

from hpcfs.selection.filters.univariate import compute_f_scores, compute_trend_scores, run_fcbf
from hpcfs.selection.parameters import InformationParameters, RankerParameters, ReliefParameters, ScoringParameters
from hpcfs.selection.result import FeatureWeights, SelectionResult
from hpcfs.selection.selector import Selector

DEFAULT_PANEL_SIZE = 10


class Ranker[P: RankerParameters](Selector[P]):
    @property
    def count(self) -> int:
        """The number of features to select in addition to the forced features."""
        default_size = min(DEFAULT_PANEL_SIZE, self.parameters.max_features or DEFAULT_PANEL_SIZE)
        return max(0, (self.parameters.n_features or default_size) - len(self.forced))

    def select_highest(self, scores: np.ndarray) -> SelectionResult:
        best = self.columns[np.argsort(-scores, kind="stable")[: self.count]]
        return SelectionResult(best, weights=FeatureWeights(self.columns, scores))


class InformationRanker(Ranker[InformationParameters]):
    criterion: str

    def select_features(self) -> SelectionResult:
        name, bins = f"picks-{self.criterion}", self.parameters.bins
        picks = self.filters.get_rankings(name, [self.criterion], max(1, self.count), bins)
        return SelectionResult(self.columns[picks[0, : self.count]])


class FcbfRanker(Ranker[InformationParameters]):
    def select_features(self) -> SelectionResult:
        codes = self.filters.get_codes(self.parameters.bins)
        return SelectionResult(self.columns[run_fcbf(codes, self.filters.class_codes, self.count)])


class ReliefRanker(Ranker[ReliefParameters]):
    def select_features(self) -> SelectionResult:
        return self.select_highest(self.filters.get_relief_weights(self.parameters.relief_neighbors))


class FScoreRanker(Ranker[RankerParameters]):
    def _score_block(self, block: slice) -> np.ndarray:
        X = self.preprocessor.transform_columns(self.columns[block], self.objective.scale)
        if (target := self.preprocessor.target).model_name:
            return compute_trend_scores(X, target.responses[0])
        return compute_f_scores(X, target.class_codes)

    def select_features(self) -> SelectionResult:
        blocks = list(self.preprocessor.samples.split_columns(len(self.columns)))
        return self.select_highest(np.concatenate(self.workers.map(self._score_block, blocks)))


class AllFeaturesSelector(Selector[ScoringParameters]):
    def select_features(self) -> SelectionResult:
        return SelectionResult(self.columns)
