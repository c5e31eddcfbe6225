"""The objective function of searches: the cross-validated score of feature subsets on one split."""

from collections.abc import Callable
from functools import cached_property

import msgspec
import numpy as np

from hpcfs.data.inner_folds import build_inner_splits
from hpcfs.parallel.groups import SERIAL_GROUP
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.scoring.pieces import score_partitioned, should_partition
from hpcfs.scoring.scorer import Classifier, Scorer, create_cross_validator, reduce_dimensions
from hpcfs.selection.method import Defaults
from hpcfs.selection.parameters import CommonParameters, SubsetParameters
from hpcfs.selection.search.base import create_rng
from hpcfs.selection.search.iwssr import IwssrResult, IwssrRules, run_iwssr
from hpcfs.selection.search.masks import memoize_scores, pack_masks
from hpcfs.selection.task import SelectionTask

MAX_CACHED_ELEMENTS = 1 << 23
"""The size up to which a process caches all preprocessed columns, instead of only those of the current sweep."""
SUBSETS_PER_BATCH = 512
_FOLD_STREAM = 2


class Objective:
    def __init__(
        self, task: SelectionTask, preprocessor: Preprocessor, values: CommonParameters, defaults: Defaults
    ) -> None:
        parameters, target = msgspec.convert(msgspec.structs.asdict(values), SubsetParameters), preprocessor.target
        self.task, self.preprocessor = task, preprocessor
        self.scale = parameters.scale or defaults.scale
        kind = parameters.classifier or defaults.classifier if task.classifier is None else task.classifier
        balanced = parameters.class_weight == "balanced"
        cost, options = parameters.svm_cost or defaults.cost, parameters.classifier_options
        classifier = Classifier(kind, balanced, parameters.neighbors, cost, options, parameters.seed, defaults.variance)
        self.classifier = classifier.adapt_to_target(target)
        cv = (parameters.cv or defaults.folds) if task.cv is None else task.cv
        self.splits = build_inner_splits(preprocessor.samples, cv, create_rng(task.seed, _FOLD_STREAM))
        self.validator = create_cross_validator(target, self.classifier, self.splits, parameters.scoring)
        self.max_added_features = parameters.max_features and parameters.max_features - len(task.forced)

    def create_scorer(self, columns: np.ndarray) -> Scorer:
        return self.validator.create_scorer(self.preprocessor.transform_columns(columns, self.scale))

    def create_mask_evaluator(self, columns: np.ndarray, serial: bool = False) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from packed masks over `columns` to rows of (score, size)."""
        forced, workers = self.task.forced, SERIAL_GROUP if serial else self.task.workers
        scorer = self.create_scorer(np.append(columns, forced))
        forced_mask = pack_masks(np.arange(len(columns) + len(forced))[None] >= len(columns))[0]

        def evaluate_masks(masks: np.ndarray) -> np.ndarray:
            if should_partition(scorer, len(masks), workers.size):
                return score_partitioned(scorer, masks, forced_mask, workers)
            out = np.empty((len(masks), 2))
            workers.fill(out, lambda start, stop: scorer.score_masks(masks[start:stop], forced_mask, out[start:stop]))
            return out

        return memoize_scores(evaluate_masks)

    def create_subset_evaluator(self, columns: np.ndarray) -> Callable[[list[tuple[int, ...]]], np.ndarray]:
        """Return a function from small subsets, each a tuple of indices into `columns`, to rows of (score, size)."""

        def evaluate_batch(subsets: list[tuple[int, ...]]) -> np.ndarray:
            used, indices = np.unique(np.concatenate(subsets), return_inverse=True)
            masks = np.zeros((len(subsets), len(used)), bool)
            masks[np.repeat(np.arange(len(subsets)), [*map(len, subsets)]), indices] = True
            return self.create_mask_evaluator(columns[used], serial=True)(pack_masks(masks))

        def evaluate_subsets(subsets: list[tuple[int, ...]]) -> np.ndarray:
            starts = range(0, len(subsets), SUBSETS_PER_BATCH)
            batches = [subsets[start : start + SUBSETS_PER_BATCH] for start in starts]
            return np.concatenate(self.task.workers.map(evaluate_batch, batches))

        return evaluate_subsets

    @cached_property
    def _full_scorer(self) -> Scorer | None:
        matrix = self.preprocessor.samples.matrix
        return self.create_scorer(np.arange(matrix.shape[1])) if matrix.value_count <= MAX_CACHED_ELEMENTS else None

    def run_iwssr(self, start: np.ndarray, order: np.ndarray, rules: IwssrRules) -> IwssrResult:
        """Run IWSSr from `start`, which begins with the forced columns, over the columns in `order`."""
        forced_count = len(self.task.forced)
        if self._full_scorer is not None:
            return run_iwssr(self._full_scorer, start, order, rules, forced_count)
        used = np.sort(np.append(start, order))
        scorer = self.create_scorer(used)
        result = run_iwssr(scorer, used.searchsorted(start), used.searchsorted(order), rules, forced_count)
        return result._replace(selected=used[result.selected])

    def score_subset(self, columns: np.ndarray) -> float:
        """Return the cross-validated score of one subset of any size."""
        X = self.preprocessor.transform_columns(np.sort(columns), self.scale)
        X = reduce_dimensions(self.classifier, X, X[:0])[0]
        return float(self.validator.create_scorer(X).compute_scores(np.arange(X.shape[1]))[-1])
