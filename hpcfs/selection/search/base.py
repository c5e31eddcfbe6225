"""The base of all search stages: random streams, the ordering of subsets, and tracking of the best subset."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hpcfs.selection.search.front import Front
from hpcfs.stage import Record, Stage

Seed = tuple[int, ...]
type Names = tuple[str, ...]
type Evaluator[T, R] = Callable[[list[T]], list[R]]


def create_rng(seed: Seed, *spawn_key: int) -> np.random.Generator:
    """Return the independent random stream of `seed` for `spawn_key`, such as a step number."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


def stack_results(subsets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return a (score, size) row for each row of the Boolean `subsets`."""
    return np.stack([scores, np.count_nonzero(subsets, axis=1)], axis=1)


def is_better(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return True where the (score, size) row `first` has a higher score than `second`, or ties and is smaller."""
    return (first[..., 0] > second[..., 0]) | ((first[..., 0] == second[..., 0]) & (first[..., 1] < second[..., 1]))


def rank_results(results: np.ndarray) -> np.ndarray:
    """Return the indices that sort the (score, size) rows of `results` from best to worst."""
    return np.lexsort((results[:, 1], -results[:, 0]))


class Trace(NamedTuple):
    history: np.ndarray
    """Steps x `names`."""
    names: list[str]
    converged_at: int
    """The step that found the best subset."""


class SearchResult(NamedTuple):
    features: np.ndarray
    """Indices into the searched features."""
    score: float | None
    evaluations: int
    trace: Trace | None = None
    front: dict[int, np.ndarray] | None = None
    """The best subsets, keyed by an upper bound on their size."""


class SearchStage[Request, Response](Stage[SearchResult]):
    """An ask-and-tell search: `ask` returns the subsets to score, and `tell` receives the results of `evaluate`."""

    state_attributes: ClassVar[Names] = ("steps", "evaluations", "best", "best_result", "converged_at", "history")
    traces: Names = ()
    """The names of the columns of `history` after the evaluation count, the best score and its subset size."""

    def __init__(self, evaluate: Callable[[Request], Response]) -> None:
        self.evaluate = evaluate
        self.steps = self.evaluations = self.converged_at = 0
        self.best = np.zeros(0, np.int64)
        self.best_result = np.array([-np.inf, 0])
        self.history: list[list[float]] = []
        self.by_size = Front()

    @abstractmethod
    def ask(self) -> Request: ...

    @abstractmethod
    def tell(self, results: Response) -> None: ...

    def step(self) -> None:
        self.tell(self.evaluate(self.ask()))

    def finish_step(self, features: ArrayLike, result: ArrayLike, *trace_values: float) -> None:
        """Record a step whose best subset is `features`, with `result` as its (score, size)."""
        if is_better(np.asarray(result), self.best_result):
            self.best = np.array(features, np.int64)
            self.best_result = np.array(result, float)
            self.converged_at = self.steps
            self.by_size.update_best(self.best_result[None], lambda _: self.best)
        self.history.append([self.evaluations, *self.best_result.tolist(), *trace_values])
        self.steps += 1

    def get_state(self) -> Record:
        return super().get_state() | {"history": np.array(self.history)} | self.by_size.get_state()

    def set_state(self, state: Record) -> None:
        super().set_state(state | {"history": state["history"].tolist()})
        self.by_size.set_state(state)

    def get_result(self) -> SearchResult:
        names = ["evaluations", "search_score", "n_selected", *self.traces]
        trace = Trace(np.array(self.history), names, self.converged_at)
        score = float(self.best_result[0])
        return SearchResult(self.best, score, self.evaluations, trace, self.by_size.get_best_subsets())
