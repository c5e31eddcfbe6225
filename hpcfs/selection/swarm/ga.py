"""A genetic algorithm: binary tournaments, one-point crossover, a mutation rate of 1 / n_features, and one elite."""

import numpy as np

from hpcfs.selection.search.base import is_better, rank_results
from hpcfs.selection.swarm.population import Population

CROSSOVER_RATE = 0.8


class Genetic(Population):
    def propose_trials(self, rng: np.random.Generator) -> np.ndarray:
        size, n_features = self.kept.shape
        first, second = rng.integers(size, size=(2, 2, size))
        mothers, fathers = np.where(is_better(self.results[second], self.results[first]), second, first)
        points = np.where(rng.random(size) < CROSSOVER_RATE, rng.integers(n_features + 1, size=size), n_features)
        children = np.where(np.arange(n_features) < points[:, None], self.kept[mothers], self.kept[fathers])
        mutated = rng.integers(size * n_features, size=rng.binomial(size * n_features, 1 / n_features))
        children.ravel()[mutated] = 1 - children.ravel()[mutated]
        return children

    def select_survivors(self, trials: np.ndarray, results: np.ndarray) -> None:
        elite = rank_results(self.results)[0]
        genes, result = self.kept[elite].copy(), self.results[elite].copy()
        self.kept[: len(trials)], self.results[: len(trials)] = trials, results
        if is_better(result, self.results).all():
            worst = rank_results(self.results)[-1]
            self.kept[worst], self.results[worst] = genes, result
