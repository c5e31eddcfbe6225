"""A search's best subset of each size."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hpcfs.stage import Record

SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 75, 100)
"""The panel sizes that are scored."""
SIZE_BOUNDS = np.array([*SIZES, 150, 200, 300, 500, 1000, 2000, 5000])
"""A subset belongs to the first bound that its size does not exceed. Larger subsets are ignored."""


class Front:
    def __init__(self) -> None:
        self.scores = np.full(len(SIZE_BOUNDS), -np.inf)
        self.subsets = [np.zeros(0, np.int64)] * len(SIZE_BOUNDS)

    def update_best(self, results: np.ndarray, get_features: Callable[[int], ArrayLike]) -> None:
        """Store each subset that improves on the best of its size bound. `results` has rows of (score, size)."""
        indices = SIZE_BOUNDS.searchsorted(results[:, 1])
        thresholds = np.append(self.scores, np.inf)[indices]
        for row in np.flatnonzero((results[:, 0] > thresholds) & (results[:, 1] > 0)).tolist():
            if results[row, 0] > self.scores[indices[row]]:
                self.scores[indices[row]] = results[row, 0]
                self.subsets[indices[row]] = np.array(get_features(row), np.int64)

    def get_best_subsets(self) -> dict[int, np.ndarray]:
        """Return the subsets that score higher than all smaller ones, by size bound."""
        best_smaller = np.append(-np.inf, np.maximum.accumulate(self.scores)[:-1])
        return {int(SIZE_BOUNDS[index]): self.subsets[index] for index in np.flatnonzero(self.scores > best_smaller)}

    def get_state(self) -> Record:
        ends = np.cumsum(list(map(len, self.subsets)))
        return {"front_scores": self.scores, "front_features": np.concatenate(self.subsets), "front_ends": ends}

    def set_state(self, state: Record) -> None:
        self.scores = state["front_scores"]
        self.subsets = np.split(state["front_features"], state["front_ends"][:-1])
