"""The base of the real-valued population searches."""

from abc import abstractmethod

import numpy as np

from hpcfs.selection.search.base import is_better, stack_results
from hpcfs.selection.search.masks import threshold_with_cap
from hpcfs.selection.search.public import Problem, Search


class Population(Search):
    """A population (`kept`) in the unit cube. Each generation replaces an individual if its trial vector is better."""

    particles: int = 100
    threshold: float = 0.5
    """The coordinate above which a feature is selected."""
    start_shares: tuple[float, ...] = (0.5,)
    """The initial fraction of selected features. Individuals cycle through these values."""

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem = problem
        shape, threshold = (self.particles, problem.n_features), np.float32(self.threshold)
        is_selected = rng.random(shape, np.float32) < np.resize(self.start_shares, self.particles)[:, None]
        uniform = rng.random(shape, np.float32)
        self.kept = np.where(is_selected, 1 - uniform * (1 - threshold), uniform * threshold)
        self.results = np.full((self.particles, 2), -np.inf)

    @abstractmethod
    def propose_trials(self, rng: np.random.Generator) -> np.ndarray: ...

    def ask(self, rng: np.random.Generator) -> np.ndarray:
        self.trials = self.propose_trials(rng) if self.problem.generation else self.kept
        return threshold_with_cap(self.trials - np.float32(self.threshold), self.problem.max_features)

    def tell(self, subsets: np.ndarray, scores: np.ndarray) -> None:
        self.select_survivors(self.trials[: len(scores)], stack_results(subsets, scores))
        del self.trials  # excludes them from checkpoints

    def select_survivors(self, trials: np.ndarray, results: np.ndarray) -> None:
        better = np.flatnonzero(is_better(results, self.results[: len(results)]))
        self.kept[better], self.results[better] = trials[better], results[better]
