"""Zorarpaci and Özel's (2016) bee colony, whose employed bees move by binary differential evolution."""

import numpy as np

from hpcfs.selection.swarm.colonies import Colony, draw_bernoulli

CROSSOVER_RATE = 0.1
ONLOOKER_STEP = 0.1
"""The fraction of its differences from another food source that an onlooker copies."""


class BeesWithEvolution(Colony):
    def ask(self, rng: np.random.Generator) -> np.ndarray:
        shape = self.sources.shape
        if not self.problem.generation:
            return draw_bernoulli(rng, shape, 0.5)
        if self.problem.generation % 2 == 0:
            sources = self.send_onlookers(rng)
            differences = sources ^ self.draw_other_sources(rng, 1)[0]
            return sources ^ (differences & draw_bernoulli(rng, shape, ONLOOKER_STEP))
        sources = self.visit_all_sources()
        first, second, base = self.draw_other_sources(rng, 3)
        crossed = draw_bernoulli(rng, shape, CROSSOVER_RATE)
        crossed[np.arange(len(sources)), rng.integers(shape[1], size=len(sources))] = True
        return sources ^ ((sources ^ (base | (first & ~second))) & crossed)
