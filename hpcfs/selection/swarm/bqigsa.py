"""Nezamabadi-pour's (2015) quantum-inspired gravitational search: gravity rotates the angle of each feature's Q-bit."""

import numpy as np

from hpcfs.selection.search.public import Problem
from hpcfs.selection.swarm.colonies import Colony, draw_bernoulli
from hpcfs.selection.swarm.gsa import compute_accelerations, compute_masses, compute_squared_distances

INITIAL_ROTATION, FINAL_ROTATION = 0.125 * np.pi, 0.0125 * np.pi
MARGIN = 0.01 * np.pi
"""The minimum distance of an angle from 0 and pi/2, so that every feature can still flip."""
NEAR_DISTANCE, NEAR_FACTOR = 0.1, 2.0
"""The force of a heavier subset within this normalized Hamming distance is multiplied by the factor."""


class QuantumGravitation(Colony):
    """Quantum-inspired GSA. `sources` holds each agent's best subset; the selection probability is sin²(angle)."""

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        super().start(problem, rng)
        self.angles = np.full(self.sources.shape, np.pi / 4, np.float32)
        self.speeds = np.zeros_like(self.angles)
        self.observed = self.sources.copy()

    def _rotate_angles(self, rng: np.random.Generator) -> None:
        progress = self.problem.used / self.problem.budget
        mass = compute_masses(self.results, progress)
        positions, attractors = self.observed.astype(np.float32), self.sources[mass > 0].astype(np.float32)
        distances = compute_squared_distances(positions, attractors) / positions.shape[1]
        factor = np.where((mass[mass > 0] > mass[:, None]) & (distances <= NEAR_DISTANCE), NEAR_FACTOR, 1)
        forces = rng.random(distances.shape) * factor * mass[mass > 0] / np.where(distances > 0, distances, np.inf)
        self.speeds *= rng.random((len(positions), 1), np.float32)
        gravity = INITIAL_ROTATION + (FINAL_ROTATION - INITIAL_ROTATION) * progress
        self.speeds += compute_accelerations(positions, attractors, forces * gravity)
        self.angles += self.speeds
        np.clip(self.angles, MARGIN, np.pi / 2 - MARGIN, out=self.angles)

    def ask(self, rng: np.random.Generator) -> np.ndarray:
        if self.problem.generation:
            self._rotate_angles(rng)
        self.observed = draw_bernoulli(rng, self.angles.shape, np.square(np.sin(self.angles)))
        return self.observed
