"""Forward selection: add the feature that raises the score most, until none does."""

from collections.abc import Callable

import numpy as np

from hpcfs.selection.search.base import SearchStage, rank_results
from hpcfs.selection.search.masks import pack_masks, unpack_mask

TYPICAL_STEPS = 3
"""For progress reports only: the step count at which the search is assumed to be half done."""


class ForwardSelection(SearchStage[np.ndarray, np.ndarray]):
    state_attributes = (*SearchStage.state_attributes, "finished")

    def __init__(self, evaluate: Callable[[np.ndarray], np.ndarray], n_features: int, cap: int | None) -> None:
        super().__init__(evaluate)
        self.n_features, self.cap = n_features, min(n_features, cap or n_features)
        self.finished = False

    @property
    def progress(self) -> float:
        return 1.0 if self.finished else self.steps / (self.steps + TYPICAL_STEPS)

    def ask(self) -> np.ndarray:
        selected = np.delete(np.eye(self.n_features, dtype=bool), self.best, axis=0)
        selected[:, self.best] = True
        self._masks = pack_masks(selected)
        return self._masks

    def tell(self, results: np.ndarray) -> None:
        self.evaluations += len(results)
        leader = rank_results(results)[0]
        self.finish_step(unpack_mask(self._masks[leader]), results[leader])
        self.finished = len(self.best) < self.steps or len(self.best) == self.cap
