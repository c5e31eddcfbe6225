"""The filter results of one training split, each computed once for all methods."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hpcfs.data.folds import Split
from hpcfs.data.inner_folds import build_inner_splits
from hpcfs.errors import InputError
from hpcfs.matrix.blocks import Block, take_submatrix
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.filters.bins import bin_columns
from hpcfs.selection.filters.components import ComponentFit
from hpcfs.selection.filters.discoveries import QValueFit, QValues
from hpcfs.selection.filters.entropy import compute_symmetrical_uncertainty
from hpcfs.selection.filters.greedy import GreedyRanking, Picks
from hpcfs.selection.filters.relief import Relief, Weights
from hpcfs.selection.passes import IterativeFit, SingleFitStage
from hpcfs.selection.search.base import create_rng
from hpcfs.selection.task import SelectionTask
from hpcfs.stage import Stage

CALIBRATION_FOLDS = 3
"""The calibration split count: each repeats the selection, so it is the minimum that trains on most rows."""
_PERMUTATION_STREAM, _CALIBRATION_STREAM = 6, 8


class FilterCache:
    """A cache of the filter results of one training split. Positions are indices into `columns`."""

    def __init__(self, task: SelectionTask) -> None:
        self.unadjusted_task, self.class_codes = task, task.preprocessor.target.class_codes
        self.runner, self.workers = task.runner, task.workers
        self._results: dict[object, Any] = {}

    def create_component_fit(self) -> ComponentFit | None:
        """Return the fit of the principal components, if the settings ask for some and the task has none."""
        task = self.unadjusted_task
        is_needed = task.settings.components and task.preprocessor.components is None
        return ComponentFit(task.preprocessor, task.settings.components or 0) if is_needed else None

    @cached_property
    def task(self) -> SelectionTask:
        """The task, whose preprocessor has the principal components."""
        task, fit = self.unadjusted_task, self.create_component_fit()
        return (
            replace(task, preprocessor=replace(task.preprocessor, components=self.run_fit(fit).scores)) if fit else task
        )

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return self.task.preprocessor.to_fully_adjusted()

    def run_fit[R](self, fit: IterativeFit[R]) -> R:
        return self.run_stage(fit.name, partial(SingleFitStage, fit, self.workers), type(fit).result_type)

    def has_result(self, name: str) -> bool:
        return name in self._results or self.runner.has_filter(name)

    def store_result(self, name: str, result: object) -> None:
        self._results[name] = result
        self.runner.save_filter(name, result)

    def run_stage[R](self, name: str, create_stage: Callable[[], Stage[R]], result_type: Callable[..., R]) -> R:
        """Return the result of the filter `name`, running its stage on the first call only."""
        if name not in self._results:
            self._results[name] = self.runner.run_filter(name, create_stage, result_type)
        return self._results[name]

    @cached_property
    def inner_caches(self) -> list[tuple[Split, FilterCache]]:
        """The inner splits on which a selection is repeated for calibration, each with a separate cache."""
        caches, rng = [], create_rng(self.task.seed, _CALIBRATION_STREAM)
        for split in build_inner_splits(self.task.preprocessor.samples, CALIBRATION_FOLDS, rng):
            task = replace(self.task, preprocessor=self.task.preprocessor.take(split[0]))
            with suppress(InputError):  # so few rows may leave no feature, or no inner folds
                build_inner_splits(task.preprocessor.samples, 2, np.random.default_rng(0))
                if len(task.candidates):
                    caches.append((split, FilterCache(task)))
        return caches

    def create_q_value_fit(self) -> QValueFit:
        task, tested = self.task, self.task.allowed.copy()
        tested[task.forced] = True
        return QValueFit(task.preprocessor, tested, create_rng(task.seed, _PERMUTATION_STREAM))

    @cached_property
    def associations(self) -> QValues:
        return self.run_fit(self.create_q_value_fit())

    @property
    def q_values(self) -> np.ndarray:
        return self.associations.q_values

    @cached_property
    def allowed(self) -> np.ndarray:
        """A mask of `columns`. It may also have constant columns, if that saves a pass."""
        fdr = self.task.settings.fdr
        return self.task.allowed if fdr is None else self.task.allowed & (self.q_values <= fdr)

    @cached_property
    def columns(self) -> np.ndarray:
        """The candidate columns that pass the `fdr` threshold, if it is set."""
        return self.task.candidates[self.allowed[self.task.candidates]]

    def get_codes(self, bins: int) -> Block:
        """Return `columns` discretized into `bins` bins."""
        if ("codes", bins) not in self._results:
            self._results["codes", bins] = bin_columns(self.preprocessor, self.columns, bins, self.task.workers)
        return self._results["codes", bins]

    def get_uncertainty(self, bins: int) -> np.ndarray:
        """Return the symmetrical uncertainty of each of `columns` with the target."""
        if ("uncertainty", bins) not in self._results:
            self._results["uncertainty", bins] = compute_symmetrical_uncertainty(self.get_codes(bins), self.class_codes)
        return self._results["uncertainty", bins]

    def sort_by_uncertainty(self, bins: int) -> np.ndarray:
        return self.columns[np.argsort(-self.get_uncertainty(bins), kind="stable")]

    def get_relief_weights(self, neighbors: int) -> np.ndarray:
        create_stage = partial(Relief, self.preprocessor, self.columns, neighbors, self.task.workers)
        return self.run_stage("relief", create_stage, Weights).weights

    def get_rankings(
        self, name: str, criteria: Sequence[str], count: int, bins: int, positions: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each criterion's first `count` picks, as indices into `positions` (default: all of `columns`)."""

        def create_stage() -> GreedyRanking:
            codes = self.get_codes(bins) if positions is None else take_submatrix(self.get_codes(bins), None, positions)
            return GreedyRanking(codes, self.class_codes, criteria, count, self.task.workers)

        return self.run_stage(name, create_stage, Picks).picks
