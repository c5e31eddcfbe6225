"""Oreski and Oreski's (2014) hybrid genetic algorithm: seeded from a filter ranking, and restarted halfway."""

import numpy as np

from hpcfs.selection.search.base import rank_results
from hpcfs.selection.search.public import Problem
from hpcfs.selection.swarm.ga import Genetic

SEEDED_FRACTION = 0.1
"""The fraction of individuals initialized to the top-ranked features, in sizes from 1 to half of all features."""


def _encode_genes(is_on: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Encode the mask `is_on` as genes. Under a cap, features with the lowest `ranks` (0 to 1) stay selected."""
    return (np.where(is_on, 0.95, 0.45) - 0.4 * ranks).astype(np.float32)


class SeededGenetic(Genetic):
    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        super().start(problem, rng)
        ranks = np.argsort(np.argsort(-problem.relevance, kind="stable"))
        sizes = np.geomspace(1, max(1, problem.n_features / 2), max(1, round(SEEDED_FRACTION * self.particles))).round()
        self.kept[: len(sizes)] = _encode_genes(ranks < sizes[:, None], ranks / len(ranks))
        self.restarted = False

    def propose_trials(self, rng: np.random.Generator) -> np.ndarray:
        """Return offspring or, at half the budget, the best individual and random ones of the same expected size."""
        if self.restarted or 2 * self.problem.used < self.problem.budget:
            return super().propose_trials(rng)
        self.restarted = True
        best = rank_results(self.results)[0]
        draws = rng.random(self.kept.shape)
        individuals = _encode_genes(draws < self.results[best, 1] / self.problem.n_features, draws)
        individuals[0] = self.kept[best]
        return individuals
