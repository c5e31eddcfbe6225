"""Hill climbing: add or remove the one feature that gives the best subset, until none gives a better one."""

from collections.abc import Callable

import numpy as np

from hpcfs.selection.frogs.forward import ForwardSelection
from hpcfs.selection.search.masks import pack_masks


class HillClimbing(ForwardSelection):
    def __init__(self, evaluate: Callable[[np.ndarray], np.ndarray], start_mask: np.ndarray, cap: int | None) -> None:
        super().__init__(evaluate, len(start_mask), cap)
        self.start_mask = start_mask

    def ask(self) -> np.ndarray:
        subsets = self.start_mask[None]
        if self.steps:
            subsets = np.eye(self.n_features, dtype=bool) ^ np.isin(np.arange(self.n_features), self.best)
        self._masks = pack_masks(subsets[subsets.sum(axis=1) <= self.cap])
        return self._masks

    def tell(self, results: np.ndarray) -> None:
        super().tell(results)
        self.finished = self.converged_at < self.steps - 1
