"""The base class of all selectors, and the steps that all methods share."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from hpcfs.selection.filter_cache import FilterCache
from hpcfs.selection.method import Method
from hpcfs.selection.objective import Objective
from hpcfs.selection.parameters import DEFAULT_BINS, CommonParameters
from hpcfs.selection.passes import IterativeFit
from hpcfs.selection.result import SelectionResult


class Selector[P: CommonParameters](ABC):
    """Base class that runs one method on one training split, configured only by its `parameters`."""

    def __init__(self, method: Method, parameters: P, filters: FilterCache) -> None:
        self.parameters, self.filters, self.task = parameters, filters, filters.task
        self.forced, self.workers = self.task.forced, self.task.workers
        needs_adjusted_values = method.selects and not method.adjusts_sparse
        self.preprocessor = filters.preprocessor if needs_adjusted_values else self.task.preprocessor
        self.objective = Objective(self.task, self.preprocessor, parameters, method.defaults)
        vars(self).update(method.arguments)

    @property
    def columns(self) -> np.ndarray:
        return self.filters.columns

    @property
    def balanced(self) -> bool:
        return self.objective.classifier.balanced

    @property
    def scaling(self) -> str:
        """The scaling for a penalized model, which needs one even if the setting is none."""
        return "standard" if self.objective.scale == "none" else self.objective.scale

    def create_fit(self) -> IterativeFit | None:
        """Return the part of the selection that reads every column, if other splits can share its passes."""
        return None

    @abstractmethod
    def select_features(self) -> SelectionResult:
        """Return the features of `columns` to add to the forced ones."""


def create_selector(method: Method, filters: FilterCache) -> Selector:
    selector_type = resolve_name(f"hpcfs.selection.{method.selector}")
    return selector_type(method, method.get_parameters(filters.task.settings), filters)


def select_panel(method: Method, filters: FilterCache, with_score: bool = True) -> SelectionResult:
    """Return a panel that begins with the forced features. It is empty only if the setting `fdr` leaves no feature."""
    task, forced = filters.task, filters.task.forced
    if not task.preprocessor.target.has_variation:  # the one sample that differs is held out, so all panels are equal
        return SelectionResult(forced if len(forced) else filters.columns[:1], search_score=1.0)
    selector = create_selector(method, filters)
    has_candidates = filters.allowed.any() if method.shares_passes else len(filters.columns)
    can_add = has_candidates and selector.objective.max_added_features != 0
    result = selector.select_features() if can_add else SelectionResult(forced[:0])
    front = {size: np.append(forced, columns) for size, columns in result.front.items()}
    result = replace(result, columns=np.append(forced, result.columns), front=front)
    if not len(result.columns) and not len(filters.columns):
        return result
    if result.order is None and result.trace is None and method.selects:  # a ranker's panel is sorted by rank
        result = replace(result, order=result.columns)
    if not len(result.columns):  # a tiny swarm on a few features may never select one
        result = replace(result, columns=filters.sort_by_uncertainty(DEFAULT_BINS)[:1], search_score=None)
    if with_score and result.search_score is None:
        result = replace(result, search_score=selector.objective.score_subset(result.columns))
    return result


def select_with_inner_splits(method: Method, filters: FilterCache) -> SelectionResult:
    """Select on all training rows, and again on the training rows of each calibration split."""
    runner, count, inner = filters.task.runner, 1 + len(filters.inner_caches), []
    runner.begin_selection(0, count)
    result = select_panel(method, filters)
    for index, (split, inner_filters) in enumerate(filters.inner_caches, 1):
        runner.begin_selection(index, count)
        inner.append((split, select_panel(method, inner_filters, with_score=False)))
    runner.begin_selection(0, 1)
    return replace(result, inner=inner)
