"""Shunmugapriya and Kanmani's (2017) hybrid: ants build food sources, bees improve them, the best lays pheromone."""

import numpy as np

from hpcfs.selection.search.base import rank_results
from hpcfs.selection.search.public import Problem
from hpcfs.selection.swarm.aco import create_trails, sample_subsets, update_trails
from hpcfs.selection.swarm.colonies import Colony, draw_bernoulli

ANTS, EMPLOYED, ONLOOKERS = PHASES = range(3)
MODIFICATION_RATE = 0.1
"""The fraction of features that a bee copies from another food source."""


class AntsWithBees(Colony):
    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        super().start(problem, rng)
        self.trails = create_trails(problem)

    def ask(self, rng: np.random.Generator) -> np.ndarray:
        phase = self.problem.generation % len(PHASES)
        sources = self.send_onlookers(rng) if phase == ONLOOKERS else self.visit_all_sources()
        if phase == ANTS:
            self.results[:] = -np.inf  # the ants' subsets replace all food sources, like a scout phase
            return sample_subsets(self.trails, self.problem.relevance, self.particles, rng)
        differences = sources ^ self.draw_other_sources(rng, 1)[0]
        return sources ^ (differences & draw_bernoulli(rng, sources.shape, MODIFICATION_RATE))

    def tell(self, subsets: np.ndarray, scores: np.ndarray) -> None:
        super().tell(subsets, scores)
        if self.problem.generation % len(PHASES) == ONLOOKERS:
            best = rank_results(self.results)[0]
            self.trails = update_trails(self.trails, self.sources[best], self.results[best, 0])
