"""Kashef and Nezamabadi-pour's (2015) binary ant colony: each feature has an exclude node and an include node."""

import numpy as np

from hpcfs.selection.search.base import rank_results, stack_results
from hpcfs.selection.search.public import Problem, Search
from hpcfs.selection.swarm.colonies import draw_bernoulli

EVAPORATION = 0.049
MIN_PHEROMONE, MAX_PHEROMONE = 0.1, 6.0
HEURISTIC_POWER = 0.5
HEURISTIC_FLOOR = 0.05
"""The heuristic floor, relative to the mean relevance, so that features without marginal signal can be selected."""


def create_trails(problem: Problem) -> np.ndarray:
    """Return the initial pheromone of each feature's exclude and include nodes."""
    return np.full((2, problem.n_features), MIN_PHEROMONE)


def sample_subsets(trails: np.ndarray, relevance: np.ndarray, ants: int, rng: np.random.Generator) -> np.ndarray:
    """Sample `ants` subsets. The heuristic of an include node is the feature's relevance relative to the mean."""
    include = trails[1] * (HEURISTIC_FLOOR + relevance / max(relevance.mean(), 1e-12)) ** HEURISTIC_POWER
    return draw_bernoulli(rng, (ants, len(relevance)), include / (include + trails[0]))


def update_trails(trails: np.ndarray, subset: np.ndarray, score: float) -> np.ndarray:
    deposit = max(score, 0) * np.stack([~subset, subset])
    return np.clip((1 - EVAPORATION) * trails + deposit, MIN_PHEROMONE, MAX_PHEROMONE)


class Ants(Search):
    particles: int = 100

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.trails = problem, create_trails(problem)

    def ask(self, rng: np.random.Generator) -> np.ndarray:
        return sample_subsets(self.trails, self.problem.relevance, self.particles, rng)

    def tell(self, subsets: np.ndarray, scores: np.ndarray) -> None:
        best = rank_results(stack_results(subsets, scores))[0]
        self.trails = update_trails(self.trails, subsets[best], scores[best])
