"""Ruiz, Riquelme and Aguilar-Ruiz's (2008) best agglomerative ranked subset."""

from collections.abc import Callable

import numpy as np

from hpcfs.selection.frogs.forward import TYPICAL_STEPS
from hpcfs.selection.frogs.sfla import Features
from hpcfs.selection.search.base import SearchStage, rank_results

LEADERS, PARTNER_FRACTION = 3, 0.5
"""Each of the best LEADERS subsets is merged with this top fraction of the ranking."""


class Agglomeration(SearchStage[list[Features], np.ndarray]):
    """Ranks single features, then repeatedly merges the leaders with other subsets and keeps improving unions."""

    state_attributes = (*SearchStage.state_attributes, "members", "ends")

    def __init__(self, evaluate: Callable[[list[Features]], np.ndarray], n_features: int, cap: int | None) -> None:
        super().__init__(evaluate)
        self.cap = cap or n_features
        self.members, self.ends = np.arange(n_features), np.arange(1, n_features + 1)
        """The concatenated subsets to score next, and the end offset of each."""

    @property
    def progress(self) -> float:
        return self.steps / (self.steps + TYPICAL_STEPS) if len(self.ends) else 1.0

    def ask(self) -> list[Features]:
        members, ends = self.members.tolist(), self.ends.tolist()
        self._requests = [tuple(members[start:stop]) for start, stop in zip([0, *ends], ends)]
        return self._requests

    def tell(self, results: np.ndarray) -> None:
        self.evaluations += len(results)
        order = rank_results(results)
        ranked = [self._requests[index] for index in order[results[order, 0] > self.best_result[0]].tolist()]
        self.by_size.update_best(results, self._requests.__getitem__)
        self.finish_step(self._requests[order[0]], results[order[0]])
        partners = ranked[: max(LEADERS, int(PARTNER_FRACTION * len(ranked)))]
        pairs = ((leader, other) for index, leader in enumerate(ranked[:LEADERS]) for other in partners[index + 1 :])
        unions = (tuple(sorted({*leader, *other})) for leader, other in pairs)
        candidates = [union for union in dict.fromkeys(unions) if len(union) <= self.cap]
        self.members = np.array([feature for union in candidates for feature in union], np.int64)
        self.ends = np.cumsum([*map(len, candidates)], dtype=np.int64)
