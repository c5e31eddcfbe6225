"""Selectors whose searches grow small subsets: shuffled frog leaping, and its sequential comparators."""

import time
from collections.abc import Callable
from dataclasses import fields, replace
from functools import cached_property, partial

import numpy as np

from hpcfs.selection.frogs.bars import Agglomeration
from hpcfs.selection.frogs.climbing import HillClimbing
from hpcfs.selection.frogs.fica import ImperialistSearch
from hpcfs.selection.frogs.forward import ForwardSelection
from hpcfs.selection.frogs.grasp import Grasp
from hpcfs.selection.frogs.incremental import IncrementalSearch
from hpcfs.selection.frogs.sfla import Features, Frog, FrogConfig, FrogSearch, Request, TimedFrog, WeightedSampler
from hpcfs.selection.parameters import EmpireParameters, FrogParameters, SubsetParameters, SweepParameters
from hpcfs.selection.result import FeatureWeights, SelectionResult
from hpcfs.selection.search.base import SearchResult
from hpcfs.selection.search.iwssr import IwssrRules
from hpcfs.selection.selector import Selector
from hpcfs.stage import Stage

FORWARD_CANDIDATES = 100
GRASP_DRAW_SIZE, GRASP_ITERATIONS = 100, 50


class SweepSelector[P: SweepParameters](Selector[P]):
    """Base class of selectors whose searches use indices into `ranked_columns`."""

    @cached_property
    def ranked_columns(self) -> np.ndarray:
        """The columns by descending symmetrical uncertainty."""
        return self.filters.sort_by_uncertainty(self.parameters.bins)

    def get_rules(self, swaps: bool) -> IwssrRules:
        return IwssrRules(self.parameters.max_features or IwssrRules().max_size, self.parameters.fold_wins, swaps)

    def split_start(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the subset that IWSSr starts from, and the columns of `order` that it then tries."""
        return (self.forced, order) if len(self.forced) else (order[:1], order[1:])

    def create_pruner(self, swaps: bool) -> Callable[[Features], Frog]:
        """Return a function that prunes a sorted subset by IWSSr, or without `swaps`, by IWSS."""
        ranked, rules = self.ranked_columns, self.get_rules(swaps)
        ranks = np.zeros(self.preprocessor.samples.n_features, int)
        ranks[ranked] = np.arange(len(ranked))

        def prune_subset(features: Features) -> Frog:
            result = self.objective.run_iwssr(*self.split_start(ranked[list(features)]), rules)
            selected = sorted(ranks[result.selected[len(self.forced) :]].tolist())
            return Frog(-float(result.score), len(result.selected), tuple(selected), result.n_evaluations + 1)

        return prune_subset

    def create_sampler(self, count: int) -> WeightedSampler:
        return WeightedSampler(np.sort(self.filters.get_uncertainty(self.parameters.bins))[::-1], count)


class FrogSelector(SweepSelector[FrogParameters]):
    def select_features(self) -> SelectionResult:
        parameters, workers = self.parameters, self.workers
        weights = self.filters.get_relief_weights(parameters.relief_neighbors)
        uncertainty = self.filters.get_uncertainty(parameters.bins)
        order, prune_subset = np.argsort(-uncertainty, kind="stable"), self.create_pruner(swaps=True)
        config = FrogConfig(**{field.name: getattr(parameters, field.name) for field in fields(FrogConfig)})

        def create_stage() -> FrogSearch:
            def evaluate_request(request: Request) -> TimedFrog:
                start = time.thread_time()
                return TimedFrog(prune_subset(search.resolve_request(request)), time.thread_time() - start)

            evaluate = partial(workers.map, evaluate_request)
            sampler = WeightedSampler(weights[order], parameters.frog_size)
            search = FrogSearch(evaluate, sampler, uncertainty[order], self.task.seed, config, workers.size)
            return search

        result = self.task.runner.run_search(create_stage)
        return SelectionResult.from_search(result, self.ranked_columns, FeatureWeights(self.columns, weights))


class IncrementalSelector(SweepSelector[SweepParameters]):
    swaps = False

    def select_features(self) -> SelectionResult:
        start, order = self.split_start(self.ranked_columns)
        rules = self.get_rules(self.swaps)._replace(first_change=True)
        evaluate = partial(self.workers.map, lambda request: self.objective.run_iwssr(request[0], request[1], rules))
        search = self.task.runner.run_search(lambda: IncrementalSearch(evaluate, start, order, self.workers.size))
        result = SelectionResult.from_search(search, np.arange(self.preprocessor.samples.n_features))
        front = {size: columns[len(self.forced) :] for size, columns in result.front.items()}
        return replace(result, columns=result.columns[len(self.forced) :], front=front)


class ForwardSelector(SweepSelector[SweepParameters]):
    def select_features(self) -> SelectionResult:
        columns = self.ranked_columns[:FORWARD_CANDIDATES]
        evaluate, cap = self.objective.create_mask_evaluator(columns), self.objective.max_added_features
        result = self.task.runner.run_search(lambda: ForwardSelection(evaluate, len(columns), cap))
        return SelectionResult.from_search(result, columns)


class BarsSelector(Selector[SubsetParameters]):
    def select_features(self) -> SelectionResult:
        evaluate, cap = self.objective.create_subset_evaluator(self.columns), self.objective.max_added_features
        result = self.task.runner.run_search(lambda: Agglomeration(evaluate, len(self.columns), cap))
        return SelectionResult.from_search(result, self.columns)


class FicaSelector(SweepSelector[EmpireParameters]):
    def select_features(self) -> SelectionResult:
        evaluate = partial(self.workers.map, self.create_pruner(swaps=True))
        sampler = self.create_sampler(self.parameters.frog_size)
        create_stage = partial(ImperialistSearch, evaluate, sampler, self.task.seed, self.parameters.frogs)
        return SelectionResult.from_search(self.task.runner.run_search(create_stage), self.ranked_columns)


class GraspSelector(SweepSelector[SweepParameters]):
    improvement = "swapping"

    def select_features(self) -> SelectionResult:
        objective, cap = self.objective, self.objective.max_added_features
        prune_union = self.create_pruner(swaps=self.improvement == "swapping")

        def improve_subset(union: Features, best: Features) -> Frog:
            if self.improvement in ("adding", "swapping") or not union:
                return self.workers.run_on_root(lambda: prune_union(union))
            columns = self.ranked_columns[list(union)]
            searches: dict[str, Callable[[], Stage[SearchResult]]] = {
                "forward": lambda: ForwardSelection(objective.create_mask_evaluator(columns), len(columns), cap),
                "climbing": lambda: HillClimbing(objective.create_mask_evaluator(columns), np.isin(union, best), cap),
                "joining": lambda: Agglomeration(objective.create_subset_evaluator(columns), len(columns), cap),
            }
            result = searches[self.improvement]().run_to_completion()
            features = tuple(np.array(union)[result.features].tolist())
            return Frog(-(result.score or 0.0), len(features), features, result.evaluations)

        construct, sampler = partial(self.workers.map, self.create_pruner(False)), self.create_sampler(GRASP_DRAW_SIZE)
        create_stage = partial(Grasp, construct, improve_subset, sampler, self.task.seed, GRASP_ITERATIONS)
        return SelectionResult.from_search(self.task.runner.run_search(create_stage), self.ranked_columns)
