"""The public base class of user-defined searches and of the built-in population searches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup


class Problem:
    """The task of a `Search`. It is recreated on resume, and may be stored as an attribute.

    Attributes
    ----------
    n_features : int
        The number of candidate features.
    budget, used : int
        The number of subsets to score, and the number scored so far.
    max_features : int or None
        The maximum subset size.
    generation : int
        The number of calls of `Search.tell` so far.
    """

    def __init__(
        self,
        n_features: int,
        budget: int,
        max_features: int | None = None,
        relevance: Callable[[], np.ndarray] | None = None,
        workers: WorkerGroup = SERIAL_GROUP,
    ) -> None:
        self.n_features, self.budget, self.max_features = n_features, budget, max_features
        self.used = self.generation = 0
        self.workers = workers
        self._relevance = relevance or (lambda: np.ones(n_features))

    @cached_property
    def relevance(self) -> np.ndarray:
        """Each feature's symmetrical uncertainty with the outcome in the training rows, from 0 to 1."""
        return np.array(self._relevance())


class Search(ABC):
    """An ask-and-tell search over feature subsets. All randomness must come from the `rng` of each call.

    Parameters
    ----------
    **settings
        Values for the annotated class attributes. Instance attributes (arrays and JSON values) are the checkpoint.

    Attributes
    ----------
    revision : str, int or None
        Runs of different revisions are never mixed. If None, any change of the code is a new revision.
    traces : tuple of str
        The names of numeric attributes to record after every generation.
    is_distributed : bool
        If True, all ranks run the search in lockstep, and may split work through `problem.workers`.
    """

    revision: ClassVar[str | int | None] = None
    traces: ClassVar[tuple[str, ...]] = ()
    is_distributed: ClassVar[bool] = False

    def __init__(self, **settings: Any) -> None:
        vars(self).update(settings)

    @abstractmethod
    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        """Initialize the search for `problem`. On resume this runs again before the saved attributes are restored."""

    @abstractmethod
    def ask(self, rng: np.random.Generator) -> Any:
        """Return the subsets to score as a candidates x features Boolean array, or None to end the search."""

    @abstractmethod
    def tell(self, subsets: Any, scores: np.ndarray) -> None:
        """Receive the `subsets`, truncated to the budget and `max_features`, and their `scores`. Higher is better."""

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, Problem)}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
