"""Global-best particle swarm, with Clerc and Kennedy's constriction settings."""

import numpy as np

from hpcfs.selection.search.base import rank_results
from hpcfs.selection.swarm.population import Population

INERTIA = 0.7298
ACCELERATION = 1.49618
MAX_VELOCITY = 0.6


class ParticleSwarm(Population):
    """Particle swarm search. `kept` holds the personal best positions, `x` the positions and `v` the velocities."""

    def propose_trials(self, rng: np.random.Generator) -> np.ndarray:
        if self.problem.generation == 1:
            self.x = self.kept.copy()
            self.v = np.zeros_like(self.kept)
        self.v *= INERTIA
        global_best = self.kept[rank_results(self.results)[0]]
        for target in (self.kept, global_best):
            acceleration = rng.random(self.x.shape, np.float32)
            acceleration *= ACCELERATION
            acceleration *= target - self.x
            self.v += acceleration
        np.clip(self.v, -MAX_VELOCITY, MAX_VELOCITY, out=self.v)
        self.x += self.v
        return np.clip(self.x, 0, 1, out=self.x)
