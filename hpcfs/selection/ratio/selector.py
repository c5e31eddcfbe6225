"""The ratio method: forward selection for a linear model of log values whose coefficients sum to zero.

Each feature's variance is raised by that of its unknown offset in another lab, so large fold changes are preferred.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hpcfs.data.folds import Split
from hpcfs.data.inner_folds import build_inner_splits
from hpcfs.linear.losses import get_loss
from hpcfs.linear.ridge import Baseline, OutOfBag, compute_rms, fit_least_squares
from hpcfs.selection.parameters import PanelParameters
from hpcfs.selection.passes import find_largest
from hpcfs.selection.ratio.screening import LogValues, RatioScores, RatioScreening, compute_offset_variances
from hpcfs.selection.result import SelectionResult
from hpcfs.selection.search.base import create_rng
from hpcfs.selection.search.front import SIZES
from hpcfs.selection.selector import Selector

DEFAULT_SIZE = 10
"""The size of a typical qPCR panel."""
MARKER_CANDIDATES, REFERENCE_CANDIDATES, PAIR_CANDIDATES = 200, 50, 60
"""The candidates in each direction, the most stable features, and the candidates of which all pairs are tried first."""
VARIANCE_SHRINKAGE = 2.0
"""The multiple of each feature's variance that is added to it, since correlations transfer poorly between labs."""
HETEROGENEITY_WEIGHT = 4.0
"""The factor from the variance of a feature's effect between batches to that of its fold change."""
MAX_REFERENCE_EFFECT = 1 / 3
"""A feature is a reference if its own effect is below this fraction of the panel's largest."""
FOLD_COUNT, MAX_REPEATED_ROWS = 5, 200
"""The selection is repeated on folds for calibration; with few rows, on two sets of folds."""
_FOLD_STREAM = 9


class RatioPath(NamedTuple):
    order: np.ndarray
    slopes: dict[int, np.ndarray]
    """By size: outputs x features."""
    effects: np.ndarray
    """Outputs x features: each one's covariance with the standardized responses."""


def _find_best_pair(X: np.ndarray, ridges: np.ndarray, effects: np.ndarray) -> int:
    """Return one feature of the pair whose difference explains the most. X is features x weighted rows."""
    variances = np.vecdot(X, X) + ridges
    best = find_largest(np.square(effects).sum(axis=0) / variances, PAIR_CANDIDATES)
    gains = np.square(effects[:, best, None] - effects[:, None]).sum(axis=0)
    gains /= variances[best, None] + variances - 2 * X[best] @ X.T
    return int(best[gains.max(axis=1).argmax()])


def select_zero_sum(
    X: np.ndarray, ridges: np.ndarray, effects: np.ndarray, forced_count: int, sizes: list[int]
) -> RatioPath:
    """Run a forward selection on the differences from a first feature, which makes the coefficients sum to zero."""
    first = 0 if forced_count else _find_best_pair(X, ridges, effects)
    X, gradients, order = X - X[first], effects - effects[:, [first]], [first]
    initial, unexplained = gradients.copy(), np.vecdot(X, X) + ridges + ridges[first]
    factors = np.zeros((sizes[-1] - 1, len(X)))
    for step in range(len(factors)):
        gains = np.square(gradients).sum(axis=0) / np.maximum(unexplained, ridges)
        gains[order] = -1
        order.append(best := step + 1 if step + 1 < forced_count else int(gains.astype(np.float32).argmax()))
        row, pivot = X @ X[best] + ridges[first], np.sqrt(unexplained[best])
        row[best] += ridges[best]
        factors[step] = (row - factors[:step, best] @ factors[:step]) / pivot
        gradients -= np.outer(gradients[:, best] / pivot, factors[step])
        unexplained -= np.square(factors[step])
    slopes = {}
    for size in sizes:
        factor = factors[: size - 1, order[1:size]]
        others = np.linalg.solve(factor.T @ factor, initial[:, order[1:size]].T).T
        slopes[size] = np.hstack([-others.sum(axis=1, keepdims=True), others])
    return RatioPath(np.array(order), slopes, effects[:, order])


class RatioSelector(Selector[PanelParameters]):
    @cached_property
    def values(self) -> LogValues:
        return LogValues(self.preprocessor.samples)

    def _compute_weights(self, rows: np.ndarray) -> np.ndarray:
        weights = np.zeros(len(self.preprocessor))
        weights[rows] = self.preprocessor.target.take(rows).compute_sample_weights(self.balanced)
        return weights

    def _compute_responses(self, weights: np.ndarray) -> np.ndarray:
        """Return outputs x rows responses without the nuisance variables, with unit variance under `weights`."""
        responses, nuisances = self.preprocessor.target.responses, self.preprocessor.nuisances
        residuals = responses - fit_least_squares(nuisances, responses.T, weights).T @ nuisances
        return residuals / np.sqrt(np.square(residuals).mean(axis=0) @ weights + 1e-12)

    def _choose_candidates(self, scores: np.ndarray, noise: np.ndarray, size: int) -> np.ndarray:
        count = max(size, MARKER_CANDIDATES // len(scores))
        markers = [find_largest(sign * row, count) for row in scores for sign in (1, -1)]
        return np.append(
            self.forced, self.columns[np.unique(np.hstack([*markers, find_largest(-noise, REFERENCE_CANDIDATES)]))]
        )

    def _select_on_rows(
        self, weights: np.ndarray, columns: np.ndarray, sizes: list[int]
    ) -> tuple[RatioPath, np.ndarray]:
        """Return the path among `columns`, and the rows x features log values of its largest panel."""
        train, responses = self.preprocessor, self._compute_responses(weights)
        logs, floor_fractions = self.values.load(columns)
        design = np.vstack([train.nuisances, train.target.responses])
        coefficients = fit_least_squares(design, logs, weights)
        ridges = compute_offset_variances(floor_fractions)
        ridges += VARIANCE_SHRINKAGE * weights @ np.square(logs - design.T @ coefficients)
        adjusted = logs - train.nuisances.T @ fit_least_squares(train.nuisances, logs, weights)
        if len(batches := [rows for rows in train.batch_rows if weights[rows].any()]) > 1:
            is_present = [weights[rows].any() for rows in train.batch_rows]
            effects = [(responses * weights)[:, rows] @ adjusted[rows] / weights[rows].sum() for rows in batches]
            ridges += coefficients[: len(is_present)][is_present].var(axis=0)
            ridges += HETEROGENEITY_WEIGHT * np.var(effects, axis=0).mean(axis=0)
        X = np.ascontiguousarray(adjusted.T * np.sqrt(weights))
        path = select_zero_sum(X, ridges, (responses * weights) @ adjusted, len(self.forced), sizes)
        return path._replace(order=columns[path.order]), logs[:, path.order]

    def _compute_out_of_bag(
        self, split: Split, weights: np.ndarray, path: RatioPath, logs: np.ndarray
    ) -> list[OutOfBag]:
        design, results = np.vstack([np.ones(len(weights)), self.preprocessor.covariates.T]), []
        logs = logs - design.T @ fit_least_squares(design, logs, weights)
        for size, slopes in path.slopes.items():
            increments = slopes @ logs[:, :size].T
            results.append(OutOfBag(split[1], increments[:, split[1]] / compute_rms(increments, weights)))
        return results

    def _score_out_of_bag(self, out_of_bag: OutOfBag) -> float | None:
        train, balanced = self.preprocessor, self.balanced
        if not out_of_bag.is_usable(train.target):
            return None
        baseline = Baseline.fit(train.target, train.covariates, train.target.compute_sample_weights(balanced))
        eta, test = (
            out_of_bag.compute_linear_predictors(train.target, baseline, balanced),
            train.target.take(out_of_bag.rows),
        )
        return float(get_loss(test).compute_scores(eta[None], test.compute_sample_weights(balanced)[None])[0])

    def select_features(self) -> SelectionResult:
        train, parameters, forced_count = self.preprocessor, self.parameters, len(self.forced)
        size = parameters.n_features or min(
            DEFAULT_SIZE + forced_count, parameters.max_features or len(self.columns) + forced_count
        )
        if (size := min(size, len(self.columns) + forced_count)) < 2:
            return SelectionResult(self.columns[:1])
        sizes = [count for count in SIZES if max(2, forced_count) <= count < size] + [size]
        rng, repeats = create_rng(self.task.seed, _FOLD_STREAM), 2 if len(train) <= MAX_REPEATED_ROWS else 1
        splits = [split for _ in range(repeats) for split in build_inner_splits(train.samples, FOLD_COUNT, rng)]
        weights = np.array(
            [self._compute_weights(rows) for rows in (np.arange(len(train)), *(rows for rows, _ in splits))]
        )
        responses = np.array([self._compute_responses(row) for row in weights])
        create_stage = partial(RatioScreening, self.values, self.columns, weights, responses, self.workers)
        screened = self.filters.run_stage("ratio-scores", create_stage, RatioScores)

        def select_for(index: int) -> tuple[RatioPath, list[OutOfBag]]:
            candidates = self._choose_candidates(screened.scores[index], screened.noise[index], size)
            path, logs = self._select_on_rows(weights[index], candidates, sizes)
            return path, self._compute_out_of_bag(splits[index - 1], weights[index], path, logs) if index else []

        (path, *_), (_, *by_fold) = zip(*self.workers.map(select_for, range(len(weights))))
        out_of_bag = {count: OutOfBag(*map(np.hstack, zip(*parts))) for count, parts in zip(sizes, zip(*by_fold))}
        strengths = np.linalg.norm(path.effects, axis=0)
        return SelectionResult(
            columns=path.order[forced_count:],
            search_score=self._score_out_of_bag(out_of_bag[size]),
            evaluations=len(weights) * size,
            order=path.order,
            out_of_bag=out_of_bag,
            coefficients=path.slopes,
            is_reference=strengths < MAX_REFERENCE_EFFECT * strengths.max(),
            min_size=sizes[0],
        )
