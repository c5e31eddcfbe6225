"""The base of the ant and bee searches: Boolean subsets (food sources) with greedy replacement."""

import numpy as np

from hpcfs.selection.search.base import is_better, stack_results
from hpcfs.selection.search.public import Problem, Search


def draw_bernoulli(rng: np.random.Generator, shape: tuple[int, ...], probability: np.ndarray | float) -> np.ndarray:
    """Return Booleans that are True with `probability`. Sixteen random bits each are precise enough, and fast."""
    return rng.integers(1 << 16, size=shape, dtype=np.uint16) < np.float32(probability) * (1 << 16)


class Colony(Search):
    particles: int = 100

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem = problem
        self.sources = np.zeros((self.particles, problem.n_features), bool)
        self.results = np.full((self.particles, 2), -np.inf)
        self.visited = np.arange(self.particles)
        """The index of the source that each subset of the last `ask` competes with."""

    def visit_all_sources(self) -> np.ndarray:
        self.visited = np.arange(self.particles)
        return self.sources

    def send_onlookers(self, rng: np.random.Generator) -> np.ndarray:
        """Sample sources with probabilities proportional to their scores."""
        fitness = np.maximum(self.results[:, 0], 0) + 1e-9
        self.visited = rng.choice(self.particles, self.particles, p=fitness / fitness.sum())
        return self.sources[self.visited]

    def draw_other_sources(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return `count` x visited x features: for each visited source, `count` distinct other sources."""
        keys = rng.random((self.particles, self.particles))
        keys[np.arange(self.particles), self.visited] = np.inf
        return self.sources[keys.argsort(axis=1)[:, :count].T]

    def tell(self, subsets: np.ndarray, scores: np.ndarray) -> None:
        results = stack_results(subsets, scores)
        for trial in np.flatnonzero(is_better(results, self.results[self.visited[: len(scores)]])):
            source = self.visited[trial]
            if is_better(results[trial], self.results[source]):  # another onlooker may have improved it already
                self.sources[source], self.results[source] = subsets[trial], results[trial]
