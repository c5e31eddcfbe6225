"""Stability selection: forward selections on many subsamples, whose picks are counted as votes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcfs.linear.ridge import OutOfBag
from hpcfs.parallel.groups import WorkerGroup
from hpcfs.stage import Stage

MAX_STORED_SUBSAMPLES = 96
"""The number of subsamples that store out-of-bag predictions: enough to hold out each row about 12 times."""
type FitBlock = Callable[[range], SubsampleResults]


class SubsampleResults(NamedTuple):
    picks: np.ndarray
    """Subsamples x their selected candidates, in order."""
    scores: np.ndarray
    """Subsamples x the out-of-bag score at each panel size."""
    rows: np.ndarray
    """Stored subsamples x their out-of-bag rows, padded with -1."""
    gains: np.ndarray
    """Stored subsamples x sizes x outputs x out-of-bag rows: what the panel adds to the linear predictor."""

    def get_out_of_bag(self, size_index: int) -> OutOfBag:
        is_row = self.rows >= 0
        return OutOfBag(self.rows[is_row], self.gains[:, size_index].swapaxes(0, 1)[:, is_row].astype(float))


class SubsampleStage(Stage[SubsampleResults]):
    """Calls `fit` on blocks of subsamples. `shape` is (subsamples, panel sizes, outputs, out-of-bag rows)."""

    state_attributes = ("picks", "scores", "done", "rows", "gains")

    def __init__(
        self, fit: FitBlock, shape: tuple[int, int, int, int], max_size: int, block_size: int, workers: WorkerGroup
    ) -> None:
        self.fit, self.block_size, self.workers, self.done = fit, block_size, workers, 0
        self.picks, self.scores = np.zeros((shape[0], max_size), np.int64), np.zeros(shape[:2])
        self.rows = np.full((min(shape[0], MAX_STORED_SUBSAMPLES), shape[3]), -1)
        self.gains = np.zeros((len(self.rows), *shape[1:]), np.float32)

    @property
    def progress(self) -> float:
        return self.done / len(self.picks)

    def step(self) -> None:
        starts = range(self.done, len(self.picks), self.block_size)[: self.workers.size]
        blocks = [range(start, min(start + self.block_size, len(self.picks))) for start in starts]
        for block, results in zip(blocks, self.workers.map(self.fit, blocks)):
            self.picks[block], self.scores[block] = results.picks, results.scores
            stored = range(block.start, min(block.stop, len(self.rows)))
            self.rows[stored], self.gains[stored] = results.rows[: len(stored)], results.gains[: len(stored)]
            self.done = block.stop

    def get_result(self) -> SubsampleResults:
        return SubsampleResults(self.picks, self.scores, self.rows, self.gains)


def compute_selection_frequencies(picks: np.ndarray, size: int, n_candidates: int) -> np.ndarray:
    """Return the fraction of subsamples that have each candidate among their first `size` picks."""
    return np.bincount(picks[:, :size].ravel(), minlength=n_candidates) / len(picks)
