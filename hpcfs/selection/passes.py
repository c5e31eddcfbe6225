"""Fits that alternate between a pass over all columns and work on a few. Several fits share each pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hpcfs.matrix.blocks import BLOCK_ELEMENTS
from hpcfs.matrix.survey import GENOTYPES_PER_ELEMENT
from hpcfs.parallel.groups import WorkerGroup, plan_blocks
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.preprocessing.products import Multiplier, Products, Query
from hpcfs.stage import Record, Stage

BLOCKS_PER_STEP = 32
"""The blocks that a worker multiplies in one step, divided by the number of fits: about half a second."""
SMALL_BLOCK_ELEMENTS = 1 << 18
"""The block size of a small matrix, which gives every worker some blocks."""
JOB_COLUMNS = 40_000
"""The column count at which a pass takes about as long as the jobs that follow it."""
LINKED_COLUMNS = 8
"""Adjacent columns, such as linked variants, are often near copies. So the best of each such run has priority."""


class PassStatistics(NamedTuple):
    by_column: np.ndarray
    """Statistics x columns."""
    counts: np.ndarray = np.zeros(0, np.int64)
    """Counts that are summed over all columns."""


class IterativeFit[R](ABC):
    """A computation on one split. Each round is a pass that answers its query, and then some independent jobs."""

    name: ClassVar[str]
    """The name of its checkpoint files."""
    result_type: ClassVar[Callable[..., Any]]
    train: Preprocessor
    has_passes = True
    """False if its rounds are only jobs. It then shares a stage only with others of its kind."""
    round_decay = 0.01
    """The expected fraction of its remaining work that is left after a round. Used only for progress reporting."""
    round_count = 0
    is_finished = False
    state_attributes: ClassVar[tuple[str, ...]] = ()

    def build_query(self) -> Query:
        """Return the query of the next pass."""
        raise NotImplementedError

    def summarize_products(self, products: Products, columns: np.ndarray) -> PassStatistics:
        """Return the statistics of one block of `columns`."""
        raise NotImplementedError

    @abstractmethod
    def list_jobs(self, statistics: PassStatistics) -> list[Callable[[], Any]]:
        """Return the round's jobs, which may run on any worker."""

    @abstractmethod
    def finish_round(self, results: list) -> None:
        """Update the state from the `results` of the jobs, and set `is_finished` after the last round."""

    @abstractmethod
    def get_result(self) -> R: ...

    def get_placeholder_result(self) -> R:
        return self.get_result()

    def get_state(self) -> Record:
        return {name: getattr(self, name) for name in ("round_count", "is_finished", *self.state_attributes)}

    def set_state(self, state: Record) -> None:
        vars(self).update(state)


def estimate_pass_fraction(column_count: int) -> float:
    """Return the fraction of a round's time that its pass takes."""
    return column_count / (column_count + JOB_COLUMNS)


def get_sub_record(record: Record, prefix: str) -> Record:
    return {name.removeprefix(prefix): value for name, value in record.items() if name.startswith(prefix)}


def get_spaced_indices(length: int, max_count: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, max_count)).astype(np.int64)


def choose_candidates(priorities: np.ndarray, count: int, min_leader_priority: float) -> np.ndarray:
    """Return up to `count` columns of positive priority, in ascending order. The best of adjacent columns go first."""
    runs = np.pad(priorities, (0, -len(priorities) % LINKED_COLUMNS)).reshape(-1, LINKED_COLUMNS)
    leaders = runs.argmax(axis=1) + LINKED_COLUMNS * np.arange(len(runs))
    keys = priorities.astype(float)
    keys[leaders[keys[leaders] >= min_leader_priority]] += keys.max()
    return np.sort(find_largest(keys, count, above=0))


def find_largest(values: np.ndarray, count: int, above: float = -np.inf) -> np.ndarray:
    """Return the indices of the `count` largest `values` that exceed `above`, in descending order of value."""
    threshold = np.partition(values, -count)[-count] if 0 < count < len(values) else -np.inf
    indices = np.flatnonzero((values >= threshold) & (values > above))
    return indices[np.argsort(-values[indices], kind="stable")[:count]]


class PassStage(Stage[Any]):
    """Runs `fits` on row subsets of one matrix. A worker reads the same range of columns in every pass."""

    def __init__(self, fits: Sequence[IterativeFit], workers: WorkerGroup) -> None:
        self.fits, self.workers, samples = fits, workers, fits[0].train.samples
        block_elements = BLOCK_ELEMENTS if samples.matrix.is_large else SMALL_BLOCK_ELEMENTS
        block_elements *= GENOTYPES_PER_ELEMENT // 2 if samples.has_genotypes else 1
        self.blocks = list(samples.split_columns(samples.n_features, block_elements))
        self.round_count = 0
        self._begin_round()

    def _begin_round(self) -> None:
        self.statistics: dict[int, PassStatistics] = {}
        self.is_done = np.full(len(self.blocks), not self.fits[0].has_passes)
        self._multiplier: Multiplier | None = None

    def _get_pending(self) -> list[int]:
        """Return the fits that have not finished this round."""
        fits = enumerate(self.fits)
        return [index for index, fit in fits if not fit.is_finished and fit.round_count == self.round_count]

    @property
    def progress(self) -> float:
        if all(fit.is_finished for fit in self.fits):
            return 1.0
        pending, active_count = self._get_pending(), sum(fit.round_count >= self.round_count for fit in self.fits)
        pass_weight = estimate_pass_fraction(self.blocks[-1].stop) if self.fits[0].has_passes else 0
        fraction = pass_weight * self.is_done.mean() + (1 - pass_weight) * (1 - len(pending) / active_count)
        decay = max(fit.round_decay for fit in self.fits)
        return min(float(1 - decay**self.round_count * (1 - (1 - decay) * fraction)), np.nextafter(1, 0).item())

    def _summarize_blocks(self, indices: list[int], multiplier: Multiplier, block_indices: np.ndarray) -> list:
        """Return, for each block, the statistics of the fits at `indices`."""
        results = []
        for block in (self.blocks[index] for index in block_indices):
            columns = np.arange(block.start, block.stop)
            products = zip(indices, multiplier.multiply(columns))
            results.append([self.fits[index].summarize_products(part, columns) for index, part in products])
        return results

    def _advance_pass(self) -> None:
        if self._multiplier is None:
            self._queried = self._get_pending()
            self._multiplier = Multiplier([self.fits[index].build_query() for index in self._queried])
        planned = plan_blocks(self.is_done, self.workers.size, max(2, BLOCKS_PER_STEP // len(self._queried)))
        summarize = partial(self._summarize_blocks, self._queried, self._multiplier)
        results = [result for part in self.workers.map(summarize, planned) for result in part]
        for block_index, parts in zip(np.concatenate(planned), results):
            for index, (by_column, counts) in zip(self._queried, parts):
                if index not in self.statistics:
                    empty = np.zeros((len(by_column), self.blocks[-1].stop), by_column.dtype)
                    self.statistics[index] = PassStatistics(empty, np.zeros_like(counts))
                self.statistics[index].by_column[:, self.blocks[block_index]] = by_column
                self.statistics[index].counts[:] += counts
            self.is_done[block_index] = True

    def _run_jobs(self) -> None:
        """Finish the round for as many fits as it takes to give every worker a job."""
        jobs: dict[int, list[Callable[[], Any]]] = {}
        for index in self._get_pending():
            if sum(map(len, jobs.values())) < self.workers.size:
                jobs[index] = self.fits[index].list_jobs(self.statistics.pop(index, PassStatistics(np.zeros(0))))
        results = iter(self.workers.map(lambda job: job(), [job for own in jobs.values() for job in own]))
        for index, own in jobs.items():
            self.fits[index].finish_round([next(results) for _ in own])
            self.fits[index].round_count += 1

    def step(self) -> None:
        if not self.is_done.all():
            return self._advance_pass()
        self._run_jobs()
        if not self._get_pending():
            self.round_count += 1
            self._begin_round()

    def get_result(self) -> Any:
        """Return a list of the fits' results."""
        return [fit.get_result() for fit in self.fits]

    def get_placeholder_result(self) -> Any:
        return [fit.get_placeholder_result() for fit in self.fits]

    def get_state(self) -> Record:
        state = {"round_count": self.round_count, "is_done": self.is_done}
        for index, fit in enumerate(self.fits):
            state |= {f"fit-{index}.{name}": value for name, value in fit.get_state().items()}
        for index, statistics in self.statistics.items():
            state |= {f"pass-{index}.{name}": value for name, value in statistics._asdict().items()}
        return state

    def set_state(self, state: Record) -> None:
        self.round_count, self.is_done = state["round_count"], state["is_done"].copy()
        for index, fit in enumerate(self.fits):
            fit.set_state(get_sub_record(state, f"fit-{index}."))
            if statistics := get_sub_record(state, f"pass-{index}."):
                self.statistics[index] = PassStatistics(**{name: array.copy() for name, array in statistics.items()})


class SingleFitStage(PassStage):
    """The stage of one fit, whose result it returns."""

    def __init__(self, fit: IterativeFit, workers: WorkerGroup) -> None:
        super().__init__([fit], workers)

    def get_result(self) -> Any:
        return self.fits[0].get_result()

    def get_placeholder_result(self) -> Any:
        return self.fits[0].get_placeholder_result()
