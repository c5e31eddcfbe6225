"""Differential evolution: Storn and Price's rand/1/bin."""

import numpy as np

from hpcfs.selection.swarm.population import Population

DIFFERENTIAL_WEIGHT = 0.5
CROSSOVER_RATE = 0.9


class DifferentialEvolution(Population):
    def propose_trials(self, rng: np.random.Generator) -> np.ndarray:
        size, n_features = self.kept.shape
        others = (rng.random((size, size)) + np.eye(size)).argsort(axis=1)  # each individual sorts itself last
        base, plus, minus = others[:, :3].T
        mutants = np.clip(self.kept[base] + DIFFERENTIAL_WEIGHT * (self.kept[plus] - self.kept[minus]), 0, 1)
        crossed = rng.random((size, n_features), np.float32) < CROSSOVER_RATE
        crossed[np.arange(size), rng.integers(n_features, size=size)] = True
        return np.where(crossed, mutants, self.kept)
