"""IWSS and IWSSr over all features."""

import numpy as np

from hpcfs.selection.search.base import Evaluator, SearchStage
from hpcfs.selection.search.iwssr import IwssrResult

Request = tuple[np.ndarray, np.ndarray]
"""A subset, and the features to try on it in order."""


class IncrementalSearch(SearchStage[list[Request], list[IwssrResult]]):
    """One pass of IWSS or IWSSr over a ranking of all features.

    Workers speculatively scan consecutive chunks for the first feature that changes the subset. The earliest
    change is applied, and the chunks after it are scanned again.
    """

    state_attributes = (*SearchStage.state_attributes, "position")
    MIN_CHUNK_SIZE, MAX_CHUNK_SIZE = 4, 256
    """Features per worker and step. Larger chunks save messages, but waste more work after a change."""
    STEPS_PER_CHANGE = 3
    """The chunk size is tuned to give about this many steps between two changes."""

    def __init__(
        self, evaluate: Evaluator[Request, IwssrResult], start: np.ndarray, order: np.ndarray, n_workers: int
    ) -> None:
        super().__init__(evaluate)
        self.start, self.order, self.n_workers = start, order, n_workers
        self.position = 0

    @property
    def progress(self) -> float:
        return (self.position + min(self.steps, 1)) / (len(self.order) + 1)

    @property
    def _chunk_size(self) -> int:
        if self.n_workers == 1:
            return self.MAX_CHUNK_SIZE
        size = self.position / self.steps / (self.STEPS_PER_CHANGE * self.n_workers)
        return int(np.clip(size, self.MIN_CHUNK_SIZE, self.MAX_CHUNK_SIZE))

    def ask(self) -> list[Request]:
        if not self.steps:
            return [(self.start, self.order[:0])]
        chunk_size = self._chunk_size
        starts = range(self.position, len(self.order), chunk_size)[: self.n_workers]
        return [(self.best, self.order[start : start + chunk_size]) for start in starts]

    def tell(self, results: list[IwssrResult]) -> None:
        best_score, _ = self.best_result
        for result in results:
            self.position += result.n_visited
            self.evaluations += result.n_evaluations if self.steps else 1
            if result.score > best_score:
                return self.finish_step(result.selected, (result.score, len(result.selected)))
