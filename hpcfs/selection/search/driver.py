"""Runs a `Search`: supplies its random streams, budget and size cap, tracks its best subset, and checkpoints it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from traceback import extract_tb

import numpy as np

from hpcfs.errors import InputError
from hpcfs.selection.search.base import SearchStage, Seed, create_rng, is_better, rank_results
from hpcfs.selection.search.masks import PackedMasks, pack_masks, threshold_with_cap, unpack_mask
from hpcfs.selection.search.public import Problem, Search
from hpcfs.selection.search.shared_views import add_view_layouts, restore_views
from hpcfs.selection.search.state import decode_attributes, encode_attributes
from hpcfs.stage import Record

_LIBRARY_PATH_PARTS = {"site-packages", "contextlib.py"}
type EvaluateMasks = Callable[[np.ndarray], np.ndarray]  # returns rows of (score, size)


@contextmanager
def wrap_search_errors(search_name: str, action: str) -> Iterator[None]:
    """Convert any exception of a user's code to an InputError that names `search_name`, `action` and the line."""
    try:
        yield
    except InputError as error:
        raise InputError(f"search {search_name}: {error}") from None
    except (Exception, SystemExit) as error:
        frames = [frame for frame in extract_tb(error.__traceback__) if not frame.filename.startswith("<frozen")]
        user_frames = [frame for frame in frames if _LIBRARY_PATH_PARTS.isdisjoint(Path(frame.filename).parts)]
        frame = (user_frames or frames)[-1]
        location = f"{action} ({Path(frame.filename).name}, line {frame.lineno})"
        raise InputError(f"search {search_name} raised {type(error).__name__} in {location}: {error}") from error


class SearchDriver(SearchStage[np.ndarray, np.ndarray]):
    """Unless the search is distributed, only the root rank runs it, so ranks cannot disagree."""

    def __init__(self, search: Search, problem: Problem, evaluate: EvaluateMasks, seed: Seed) -> None:
        super().__init__(evaluate)
        self.search, self.problem, self.seed, self.traces = search, problem, seed, search.traces
        self.ended = False
        self._call_search("start", partial(search.start, problem, create_rng(seed)))

    def _call_search[T](self, action: str, function: Callable[[], T], broadcast: bool = False) -> T | None:
        """Call `function` on the ranks that run the search. With `broadcast`, return its result on every rank."""
        if self.search.is_distributed:
            return function()
        wrapped = wrap_search_errors(type(self.search).__name__, action)(function)
        if broadcast:
            return self.problem.workers.run_on_root(wrapped)
        return wrapped() if self.problem.workers.is_root else None

    @property
    def progress(self) -> float:
        return 1.0 if self.ended else self.evaluations / self.problem.budget

    def _limit_subsets(self, proposal: np.ndarray) -> np.ndarray:
        """Validate `proposal`, truncate it to the budget, and drop the least relevant features above the size cap."""
        subsets, problem = np.asarray(proposal), self.problem
        if subsets.dtype != bool or subsets.ndim != 2 or subsets.shape[1] != problem.n_features:
            expected = f"Booleans of shape (candidates, {problem.n_features})"
            raise InputError(f"ask must return {expected}, not {subsets.dtype} of shape {subsets.shape}")
        subsets = subsets[: problem.budget - self.evaluations]
        if problem.max_features is not None and (subsets.sum(axis=1) > problem.max_features).any():
            priorities = problem.n_features - np.argsort(np.argsort(-problem.relevance, kind="stable"))
            subsets = threshold_with_cap(subsets * priorities, problem.max_features)
        return subsets

    def _ask_search(self) -> np.ndarray:
        proposal = self.search.ask(create_rng(self.seed, self.steps))
        if isinstance(proposal, PackedMasks):
            self._subsets: PackedMasks | np.ndarray = proposal
            return proposal.masks
        if proposal is None or (np.ndim(proposal) and not len(proposal)):
            if not self.steps:
                raise InputError("its first ask returned no subsets")
            return np.zeros((0, 0), np.uint64)
        self._subsets = self._limit_subsets(proposal)
        return pack_masks(self._subsets)

    def ask(self) -> np.ndarray:
        self._masks = np.asarray(self._call_search("ask", self._ask_search, broadcast=True))
        return self._masks

    def tell(self, results: np.ndarray) -> None:
        if not len(results):
            self.ended = True
            return

        def tell_search() -> list[float]:
            self.search.tell(self._subsets, results[:, 0].copy())
            return [float(getattr(self.search, name)) for name in self.traces]

        traced = self._call_search("tell", tell_search, broadcast=bool(self.traces)) or []
        self.evaluations += len(results)
        self.by_size.update_best(results, lambda row: unpack_mask(self._masks[row]))
        best_row = rank_results(results)[0]
        improves = is_better(results[best_row], self.best_result)
        self.finish_step(unpack_mask(self._masks[best_row]) if improves else (), results[best_row], *traced)
        self._update_problem()

    def _update_problem(self) -> None:
        self.problem.used, self.problem.generation = self.evaluations, self.steps

    def get_state(self) -> Record:
        state = self._call_search("state", lambda: add_view_layouts(encode_attributes(self.search.state()))) or {}
        return super().get_state() | state | {"ended": self.ended}

    def set_state(self, state: Record) -> None:
        super().set_state(state)
        self.ended = state["ended"]
        self._update_problem()
        self._call_search("restore", partial(self.search.restore, decode_attributes(restore_views(state))))
