"""The input of a selector: one training split, and the runner of its stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hpcfs.data.inner_folds import CrossValidation
from hpcfs.errors import InputError
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.parameters import MethodSettings
from hpcfs.stage import Stage


class StageRunner:
    """Runs stages to completion. Subclasses add checkpointing (jobs) or time a few steps of each (dry runs)."""

    def run_filter[R](self, name: str, create_stage: Callable[[], Stage[R]], result_type: Callable[..., R]) -> R:
        """Run a stage whose result, a named tuple of arrays, is reused by all methods on the split."""
        return create_stage().run_to_completion()

    def has_filter(self, name: str) -> bool:
        """Return True if the result of the filter `name` is stored."""
        return False

    def save_filter(self, name: str, result: Any) -> None:
        """Store the `result` of the filter `name`, which was computed elsewhere."""

    def run_search[R](self, create_stage: Callable[[], Stage[R]]) -> R:
        """Run a stage that is specific to the current method."""
        return create_stage().run_to_completion()

    def begin_selection(self, index: int, count: int) -> None:
        """Start one of the current method's `count` selections. Index 0 is on all training rows."""


@dataclass(frozen=True)
class SelectionTask:
    preprocessor: Preprocessor
    settings: MethodSettings
    workers: WorkerGroup = SERIAL_GROUP
    run_number: int = 0
    """Part of the seed: 0 for the final fit, and from 1 for the outer splits."""
    include: Sequence[int] = ()
    exclude: Sequence[int] = ()
    runner: StageRunner = field(default_factory=StageRunner)
    classifier: object = None
    """A Python caller's estimator, which replaces the classifier that the settings name."""
    cv: CrossValidation | None = None
    """A Python caller's splitter, which replaces the number of folds."""
    may_choose_model: bool = True
    """False if the user has named the final classifier."""

    @property
    def seed(self) -> tuple[int, int]:
        return self.settings.seed, self.run_number

    @cached_property
    def forced(self) -> np.ndarray:
        return np.unique(np.array(self.include, np.int64))

    @cached_property
    def allowed(self) -> np.ndarray:
        """A mask of the `candidates`. It may also have constant columns, if that saves a pass."""
        mask = np.full(self.preprocessor.samples.n_features, self.settings.max_missing == 1)
        mask[self.candidates if self.settings.max_missing < 1 else []] = True
        mask[[*self.include, *self.exclude]] = False
        return mask

    @cached_property
    def candidates(self) -> np.ndarray:
        """The columns that vary, and are neither included nor excluded."""
        varying = self.preprocessor.find_candidate_columns(self.settings.max_missing)
        columns = varying[~np.isin(varying, [*self.include, *self.exclude])]
        if not len(columns) and not len(self.forced):
            raise InputError("no feature is left to choose from: all are constant or ruled out")
        return columns
