"""The default method: screening finds candidates, and forward selections on subsamples choose a panel and its size."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from hpcfs.data.folds import Split, draw_holdout_split
from hpcfs.data.inner_folds import build_inner_splits
from hpcfs.data.targets.base import Target
from hpcfs.linear.losses import get_loss
from hpcfs.linear.ridge import Baseline, OutOfBag, compute_rms, get_ridge_strength
from hpcfs.selection.consensus.folds import order_features, validate_sizes
from hpcfs.selection.consensus.forward_models import ForwardModels
from hpcfs.selection.consensus.interactions import select_by_neighbors
from hpcfs.selection.consensus.priors import FeaturePriors, PriorStage
from hpcfs.selection.consensus.screening import MAX_CANDIDATES, PENALTY, Screening, ScreeningFit, load_design
from hpcfs.selection.consensus.voting import SubsampleResults, SubsampleStage, compute_selection_frequencies
from hpcfs.selection.parameters import ConsensusParameters
from hpcfs.selection.result import FeatureWeights, SelectionResult
from hpcfs.selection.search.base import create_rng
from hpcfs.selection.search.front import SIZES
from hpcfs.selection.selector import Selector

DEFAULT_SIZE, FEATURES_PER_RESPONSE = 30, 5
"""The automatic panel size, unless there are many classes or more features are significant. Assays cost by size."""
MAX_GROWN_SIZE, ROWS_PER_FEATURE = 300, 10
"""Limits on a panel of significant features: its size without `max_features`, and the samples for each feature."""
MAX_VOTING_ROWS = 2000
"""The row count above which subsamples would nearly agree, so that a few folds replace their votes."""
FOLD_COUNT, MIN_VALIDATION_ROWS = 5, 2000
"""Only as many folds are run as it takes to hold out this many rows."""
SHORTLIST_ELEMENTS = 1 << 23
"""The number of values whose columns get prior weights, if the matrix is large."""
BLOCK_SIZE = 48
"""Subsamples per block. It is fixed, so that floating-point results do not depend on the number of workers."""
OUT_OF_BAG_FRACTION, MAX_OUT_OF_BAG_FRACTION = 0.15, 0.2
"""Row fractions: held out per subsample, and allocated for out-of-bag rows (larger, since group sizes differ)."""
MIN_STANDARD_ERRORS = 2.0
"""The number of standard errors by which a smaller panel must outperform the largest."""
MIN_CLASS_SIZE = 10
"""The class size below which sample weights stop increasing, so that the noise of tiny classes cannot dominate."""
VOTE_POWER = 0.25
"""The exponent of the selection frequency that weights a feature's score statistic in the final selection."""
_SUBSAMPLE_STREAM, _FOLD_STREAM = 3, 4


class StabilitySelector(Selector[ConsensusParameters]):
    """The consensus selector. Picks are indices into `candidates`, which begins with the forced columns."""

    @property
    def default_size(self) -> int:
        output_count = len(self.preprocessor.target.responses)
        return max(DEFAULT_SIZE, FEATURES_PER_RESPONSE * output_count) + len(self.forced)

    def create_fit(self) -> ScreeningFit | None:
        """Return the screening; or None for a small cohort and a small matrix, whose columns all get prior weights."""
        train, size = self.preprocessor, self.parameters.n_features
        max_size = max(size or 0, self.parameters.max_features or 0) or MAX_GROWN_SIZE
        max_size = min(max(2 * max_size if size else max_size, 2 * self.default_size), len(train) // ROWS_PER_FEATURE)
        if max_size <= self.default_size and len(train) <= MAX_VOTING_ROWS:
            max_size = 0
        matrix, weights = train.samples.matrix, self._compute_weights(train.target)
        if not (max_size or matrix.is_large):
            return None
        length = max(MAX_CANDIDATES, 2 * (size or 0), SHORTLIST_ELEMENTS * matrix.shape[1] // matrix.value_count)
        length = length if matrix.is_large else matrix.shape[1]
        return ScreeningFit(train, self.scaling, weights, self.forced, self.filters.allowed, max_size, length)

    def _list_sizes(self, screening: Screening) -> list[int]:
        """Return the panel sizes to score. The largest is the default size, or the number of significant features."""
        automatic_size = max(self.default_size, len(screening.features))
        max_size = self.parameters.n_features or min(automatic_size, self.parameters.max_features or automatic_size)
        max_size = min(max_size, len(np.union1d(screening.shortlist, screening.features)))
        return [size for size in SIZES if len(self.forced) <= size < max_size] + [max_size]

    def _weigh_candidates(self, screening: Screening) -> None:
        """Set `candidates`, the best columns and the significant ones, and their `prior_weights`."""
        train, significant = self.preprocessor, screening.features[len(self.forced) :]
        columns, weights = np.union1d(screening.shortlist, significant), self._compute_weights(train.target)
        create_stage = partial(PriorStage, train, columns, weights, self.scaling, self.workers)
        priors = self.filters.run_stage("priors", create_stage, FeaturePriors)
        best = np.argsort(-priors.relevance * priors.trust, kind="stable")[: max(MAX_CANDIDATES, 2 * self.sizes[-1])]
        best = np.union1d(best, columns.searchsorted(significant))
        self.candidates = np.append(self.forced, columns[best])
        self.prior_weights = np.append(np.ones(len(self.forced)), priors.trust[best])

    def _compute_weights(self, target: Target) -> np.ndarray:
        return target.compute_sample_weights(self.balanced, MIN_CLASS_SIZE)

    @cached_property
    def _features(self) -> np.ndarray:
        """Candidates x rows, preprocessed and centered."""
        X = self.preprocessor.transform_columns(self.candidates, self.scaling, dense=True).T
        return np.ascontiguousarray(X - (X @ self._compute_weights(self.preprocessor.target))[:, None], np.float32)

    @cached_property
    def _baseline(self) -> Baseline:
        train = self.preprocessor
        return Baseline.fit(train.target, train.covariates, self._compute_weights(train.target))

    def _create_models(self, X: np.ndarray, weights: np.ndarray, priors: np.ndarray) -> ForwardModels:
        """Return a model of the forced features for each row of `weights`. Low `priors` raise the penalty."""
        train = self.preprocessor
        offset = self._baseline.linear_predictors if train.covariates.size else 0.0
        penalties = PENALTY * get_ridge_strength(train.target) / priors
        models = ForwardModels(X, train.target, weights, penalties, self.sizes[-1], offset)
        if len(self.forced):
            models.add_features(np.tile(np.arange(len(self.forced)), (len(weights), 1)))
        return models

    def _draw_subsample(self, index: int) -> Split:
        """Return in-bag and out-of-bag rows. A class too small to have its share out of bag is so in some draws."""
        rng, samples = create_rng(self.task.seed, _SUBSAMPLE_STREAM, index), self.preprocessor.samples
        inside, outside = draw_holdout_split(samples.target.strata, OUT_OF_BAG_FRACTION, rng, samples.groups)
        class_codes, units = (
            samples.target.class_codes,
            np.arange(len(samples)) if samples.groups is None else samples.groups,
        )
        for code in np.setdiff1d(class_codes, class_codes[outside]) if len(samples.target.responses) > 1 else ():
            rows = np.flatnonzero(class_codes == code)
            is_moved = units[inside] == units[rng.choice(rows)]
            if rng.random() < OUT_OF_BAG_FRACTION * len(rows) and not is_moved.all():
                inside, outside = inside[~is_moved], np.union1d(outside, inside[is_moved])
        return inside, outside

    def _fit_subsamples(self, block: range) -> SubsampleResults:
        train, target = self.preprocessor, self.preprocessor.target
        in_bag, out_of_bag = np.zeros((2, len(block), len(train)))
        for index, subsample in enumerate(block):
            inside, outside = self._draw_subsample(subsample)
            in_bag[index, inside] = self._compute_weights(target.take(inside))
            out_of_bag[index, outside] = target.take(outside).compute_sample_weights(self.balanced)
        models = self._create_models(self._features, in_bag, self.prior_weights)
        reported = np.argsort(out_of_bag == 0, axis=1, kind="stable")[:, : self.max_out_of_bag]
        scores, increments = [], []
        for size in self.sizes:
            models.grow_to_size(size, np.sqrt(self.prior_weights))
            scores.append(get_loss(target).compute_scores(models.eta, out_of_bag))
            added = models.eta - self._baseline.linear_predictors
            added -= (added * in_bag[:, None]).sum(axis=2, keepdims=True)
            rms = compute_rms(added, in_bag)[:, None, None]
            increments.append(np.take_along_axis(added, reported[:, None], 2) / rms)
        reported_rows = np.where(np.take_along_axis(out_of_bag, reported, 1) > 0, reported, -1)
        return SubsampleResults(models.picks, np.transpose(scores), reported_rows, np.stack(increments, axis=1))

    def _choose_size(self, by_size: list[OutOfBag]) -> int:
        """Return the largest size, unless a smaller one lowers the out-of-bag loss by `MIN_STANDARD_ERRORS`.

        Small panels overfit one cohort, and then generalize poorly to others. The standard error is that between
        samples, so it does not shrink with more subsamples.
        """
        target, groups = self.preprocessor.target, self.preprocessor.samples.groups
        rows, baseline = by_size[0].rows, self._baseline
        if self.parameters.n_features or not by_size[0].is_usable(target):
            return self.sizes[-1]
        loss, weights = get_loss(target.take(rows)), target.take(rows).compute_sample_weights(self.balanced)
        etas = (out_of_bag.compute_linear_predictors(target, baseline, self.balanced) for out_of_bag in by_size)
        losses = np.array([loss.compute_values(eta, weights) for eta in etas])
        best = int(np.argmin(losses @ weights))
        excess = losses[-1] - losses[best]
        units = rows if groups is None else groups[rows]
        error = np.linalg.norm(np.bincount(units, weights * (excess - excess @ weights)))
        return self.sizes[best if excess @ weights > MIN_STANDARD_ERRORS * error else -1]

    def _order_by_votes(self, picks: np.ndarray, size: int) -> np.ndarray:
        """Select `size` of the subsamples' `picks` on all rows, and continue to the largest size."""
        voted, weights = np.unique(picks), self._compute_weights(self.preprocessor.target)
        priors = self.prior_weights[voted]
        model = self._create_models(self._features[voted], weights[None], priors)
        for goal in (size, self.sizes[-1]):
            votes = compute_selection_frequencies(picks, goal, len(self.candidates))[voted] + 1e-6  # never excluded
            model.grow_to_size(goal, np.sqrt(priors) * votes**VOTE_POWER, distinct=True)
        return voted[model.picks[0]]

    def _select_by_votes(self, screening: Screening) -> SelectionResult:
        self._weigh_candidates(screening)
        sizes, train = self.sizes, self.preprocessor
        self.max_out_of_bag = min(len(train), 1 + int(MAX_OUT_OF_BAG_FRACTION * len(train)))
        shape = self.parameters.subsamples, len(sizes), len(train.target.responses), self.max_out_of_bag
        create_stage = partial(SubsampleStage, self._fit_subsamples, shape, sizes[-1], BLOCK_SIZE, self.workers)
        results = self.task.runner.run_search(create_stage)
        out_of_bag = [results.get_out_of_bag(index) for index in range(len(sizes))]
        size = self._choose_size(out_of_bag)
        order = self._order_by_votes(results.picks, size)
        result = self._build_result(self.candidates[order], size, results.scores, out_of_bag)
        frequencies = compute_selection_frequencies(results.picks, size, len(self.candidates))
        weights = FeatureWeights(self.candidates[frequencies > 0], frequencies[frequencies > 0])
        return replace(result, weights=weights, vote_shares=frequencies[order[:size]])

    def _select_by_folds(self, screening: Screening) -> SelectionResult:
        train, sizes, forced_count = self.preprocessor, self.sizes, len(self.forced)
        columns = np.append(screening.features, screening.candidates)
        if len(columns) < sizes[-1]:
            columns = np.append(columns, np.setdiff1d(screening.shortlist, columns)[: sizes[-1]])
        design = load_design(train, columns, self.scaling)
        splits = build_inner_splits(train.samples, FOLD_COUNT, create_rng(self.task.seed, _FOLD_STREAM))
        splits = splits[: 1 + np.cumsum([len(test) for _, test in splits]).searchsorted(MIN_VALIDATION_ROWS)]

        def validate_split(split: Split) -> tuple[list[float], list[OutOfBag]]:
            inside, outside = map(train.target.take, split)
            weights = self._compute_weights(inside), outside.compute_sample_weights(self.balanced)
            return validate_sizes(design, split, weights, forced_count, sizes)

        weights = self._compute_weights(train.target)
        jobs: list[Callable] = [
            partial(order_features, design, weights, forced_count, len(screening.features), sizes[-1])
        ]
        order, *folds = self.workers.map(lambda job: job(), jobs + [partial(validate_split, split) for split in splits])
        scores, by_fold = zip(*folds)
        out_of_bag = [OutOfBag(*map(np.hstack, zip(*parts))) for parts in zip(*by_fold)]
        return self._build_result(columns[order], self._choose_size(out_of_bag), np.array(scores), out_of_bag)

    def _build_result(
        self, order: np.ndarray, size: int, scores: np.ndarray, out_of_bag: list[OutOfBag]
    ) -> SelectionResult:
        """Return the first `size` columns of `order`. `scores` is subsamples x sizes."""
        scores_by_size = dict(zip(self.sizes, scores.mean(axis=0).clip(0, 1).tolist()))
        return SelectionResult(
            columns=order[len(self.forced) : size],
            search_score=scores_by_size[size],
            evaluations=len(scores) * self.sizes[-1],
            order=order,
            scores_by_size=scores_by_size,
            out_of_bag=dict(zip(self.sizes, out_of_bag)),
        )

    def select_features(self) -> SelectionResult:
        fit, forced = self.create_fit(), self.forced
        screening = self.filters.run_fit(fit) if fit else Screening(forced, forced[:0], self.columns)
        if not len(screening.shortlist):
            return SelectionResult(forced[:0])
        self.sizes = self._list_sizes(screening)
        is_small = len(self.preprocessor) <= MAX_VOTING_ROWS
        result = self._select_by_votes(screening) if is_small else self._select_by_folds(screening)
        if len(screening.features) > self.default_size:  # so many linear effects leave neighbors no chance
            return result
        return select_by_neighbors(self, self.sizes, result.search_score or 0.0) or result
