"""Rashedi, Nezamabadi-pour and Saryazdi's (2009) gravitational search: agents with high scores attract the others."""

import numpy as np

from hpcfs.selection.search.base import rank_results
from hpcfs.selection.swarm.population import Population

INITIAL_GRAVITY, DECAY = 100.0, 20.0
FINAL_ATTRACTORS = 0.02
"""The fraction of agents that still attract at the end. Initially all do."""


def compute_masses(results: np.ndarray, progress: float) -> np.ndarray:
    """Return masses normalized to sum 1, then zeroed for all but the best agents, fewer as `progress` grows."""
    excess = results[:, 0] - results[:, 0].min()
    mass = excess / excess.sum() if excess.any() else np.full(len(excess), 1 / len(excess))
    mass[rank_results(results)[max(1, round(len(mass) * (1 - (1 - FINAL_ATTRACTORS) * progress))) :]] = 0
    return mass


def compute_squared_distances(positions: np.ndarray, attractors: np.ndarray) -> np.ndarray:
    norms, other_norms = (np.einsum("mf,mf->m", rows, rows) for rows in (positions, attractors))
    return np.maximum(0, norms[:, None] + other_norms - 2 * positions @ attractors.T)


def compute_accelerations(positions: np.ndarray, attractors: np.ndarray, forces: np.ndarray) -> np.ndarray:
    """Return, for each of `positions`, the sum over `attractors` of force * (attractor - position)."""
    forces = forces.astype(np.float32)
    return forces @ attractors - forces.sum(axis=1, keepdims=True) * positions


class Gravitation(Population):
    """Gravitational search. `kept` holds the current positions: an agent moves even if its score decreases."""

    def propose_trials(self, rng: np.random.Generator) -> np.ndarray:
        if self.problem.generation == 1:
            self.v = np.zeros_like(self.kept)
        progress = self.problem.used / self.problem.budget
        mass = compute_masses(self.results, progress)
        attractors, mass = self.kept[mass > 0], mass[mass > 0]
        distances = np.sqrt(compute_squared_distances(self.kept, attractors))
        # Distances within the rounding error count as zero, and exert no force.
        forces = rng.random(distances.shape) * mass / np.where(distances > 0.05, distances, np.inf)
        self.v *= rng.random((len(self.v), 1), np.float32)
        self.v += compute_accelerations(self.kept, attractors, forces * INITIAL_GRAVITY * np.exp(-DECAY * progress))
        return np.clip(self.kept + self.v, 0, 1)

    def select_survivors(self, trials: np.ndarray, results: np.ndarray) -> None:
        self.kept[: len(trials)], self.results[: len(trials)] = trials, results
