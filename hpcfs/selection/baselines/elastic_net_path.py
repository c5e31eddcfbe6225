"""The elastic net's path and its cross-validation. Each pass verifies a segment that was solved on a working set."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcfs.data.folds import Split
from hpcfs.linear.elastic_net import TOLERANCE, ElasticNet
from hpcfs.linear.losses import get_loss
from hpcfs.linear.ridge import Baseline, compute_rms
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.preprocessing.products import Products, Query
from hpcfs.selection.passes import IterativeFit, PassStatistics, find_largest, get_sub_record
from hpcfs.stage import Record

PENALTY_STEP = 0.01 ** (2 / 99)
"""The ratio of successive penalties: every second one of glmnet's path for wide data."""
WIDE_STEPS, TALL_STEPS = 50, 100
"""The path's length, down to 0.01 of the first penalty if there are more columns than rows, and otherwise 0.0001."""
MAX_STEPS_PAST_MINIMUM, SMOOTH_ROWS = 10, 20_000
"""The path ends some steps after its lowest cross-validated loss: fewer with more rows, and one from SMOOTH_ROWS."""
FLAT_FRACTION = 0.01
"""A step that gains less than this fraction of the total decrease of the loss is near the minimum."""
MAX_SEGMENT_STEPS, MIN_ENTERED = 16, 200
"""A round solves up to this many penalties. It ends once this many columns, and half of its old count, are new."""
MIN_ENTERING, ENTERING_ELEMENTS, MAX_ENTERING = 512, 1 << 25, 2048
"""The working set has about ENTERING_ELEMENTS values beside the active columns, within these column counts."""
FOLD_TOLERANCE = 1e-6
"""The tolerance of the folds' fits, which only choose the penalty."""


class Segment(NamedTuple):
    """One model's path: verified up to `verified_count` steps, and beyond that solved on `columns` only."""

    columns: np.ndarray
    coefficients: np.ndarray
    """Steps x outputs x (nuisances, then `columns`)."""
    verified_count: int
    residuals: np.ndarray
    """(Unverified steps x outputs) x rows."""
    eta: np.ndarray
    """Steps x outputs x held-out rows."""
    scales: np.ndarray
    """Steps x the root mean square, on the model's training rows, of what the features add to the baseline."""


class Path(NamedTuple):
    penalties: np.ndarray
    columns: np.ndarray
    coefficients: np.ndarray
    """Steps x outputs x `columns`, for standardized features."""
    rows: np.ndarray
    """The rows that the folds held out."""
    eta: np.ndarray
    """Steps x outputs x `rows`."""
    increments: np.ndarray
    """What the features add to the baseline in `eta`, as in `OutOfBag`."""
    losses: np.ndarray
    """The cross-validated loss of each step."""


class PathFit(IterativeFit[Path]):
    """Fits the model of all rows, and one for each of `splits`, until the loss rises or a panel exceeds `max_size`."""

    name, result_type, round_decay = "elastic-net-path", Path, 0.8
    state_attributes = ("first_penalty",)

    def __init__(
        self,
        train: Preprocessor,
        scaling: str,
        balanced: bool,
        splits: list[Split],
        masks: tuple[np.ndarray, np.ndarray],
        l1_ratio: float,
        size_range: tuple[int, int],
    ) -> None:
        """`masks` holds the forced columns and the mask of the others. The path reaches the first of `size_range`."""
        self.train, self.scaling, self.balanced, (self.forced, self.allowed) = train, scaling, balanced, masks
        self.l1_ratio, (self.min_size, self.max_size), self.first_penalty = l1_ratio, size_range, 0.0
        self.splits = [(np.arange(len(train)), np.zeros(0, int)), *splits]
        self.step_limit = WIDE_STEPS if len(train) < np.count_nonzero(self.allowed) else TALL_STEPS
        self.steps_past_minimum = int(np.clip(SMOOTH_ROWS // len(train), 1, MAX_STEPS_PAST_MINIMUM))
        self.fixed_count = len(train.nuisances) + len(self.forced)
        self.segments = [self._fit_fixed_inputs(index) for index in range(len(self.splits))]

    @property
    def penalties(self) -> np.ndarray:
        return self.first_penalty * PENALTY_STEP ** np.arange(self.step_limit)

    def _compute_weights(self, index: int) -> np.ndarray:
        weights, rows = np.zeros(len(self.train)), self.splits[index][0]
        weights[rows] = self.train.target.take(rows).compute_sample_weights(self.balanced)
        return weights

    def _fit_fixed_inputs(self, index: int) -> Segment:
        design = self.train.build_design(self.forced, self.scaling)
        weights = self._compute_weights(index)
        baseline = Baseline.fit(self.train.target, design[1:].T, weights)
        eta = baseline.linear_predictors
        residuals = get_loss(self.train.target).compute_derivatives(eta[None], weights[None, None])[0][0]
        held_out = eta[None, :, self.splits[index][1]]
        return Segment(
            self.forced[:0], baseline.coefficients[None], 0, residuals.astype(np.float32), held_out, np.ones(1)
        )

    def build_query(self) -> Query:
        vectors = np.vstack([segment.residuals for segment in self.segments])
        return Query(self.train, self.scaling, vectors, precise_count=len(self.segments[0].residuals))

    def summarize_products(self, products: Products, columns: np.ndarray) -> PassStatistics:
        """Return two rows for each model: a column's priority, and the number of steps before it would enter."""
        rows, output_count = [], len(self.train.target.responses)
        ends = np.cumsum([len(segment.residuals) for segment in self.segments])
        for segment, values in zip(self.segments, np.split(np.abs(products.values) * self.allowed[columns], ends[:-1])):
            gradients = values.reshape(-1, output_count, len(columns)).max(axis=1)
            penalties = self.penalties[segment.verified_count :][: len(gradients), None] if self.round_count else 1.0
            ratios = np.maximum.accumulate(gradients / penalties) if len(gradients) else np.zeros((1, len(columns)))
            rows += [ratios[-1], np.count_nonzero(ratios[: len(gradients)] <= 1, axis=0)]
        return PassStatistics(np.array(rows, np.float32))

    def _verify_segment(self, segment: Segment, step_counts: np.ndarray) -> Segment:
        """Return `segment` with the steps verified at which no column outside its working set would enter."""
        unverified_count = len(segment.coefficients) - segment.verified_count
        verified_count = int(np.delete(step_counts, segment.columns).min(initial=unverified_count))
        return segment._replace(verified_count=segment.verified_count + verified_count, residuals=segment.residuals[:0])

    def _extend_segment(self, index: int, priorities: np.ndarray, must_grow: bool, step_count: int) -> Segment:
        """Solve model `index` up to `step_count`, on its active columns and those of the highest `priorities`."""
        old, (_, test), fixed_count = self.segments[index], self.splits[index], self.fixed_count
        if old.verified_count >= min(step_count, self.step_limit):
            return old
        is_kept = old.coefficients[:, :, fixed_count:].any(axis=(0, 1)) | must_grow
        priorities, done = priorities.copy(), old.verified_count
        priorities[old.columns[is_kept]] = 0
        kept_count = int(is_kept.sum())
        count = max(min(ENTERING_ELEMENTS // len(self.train), MAX_ENTERING), MIN_ENTERING, kept_count)
        entering = np.sort(find_largest(priorities, count, above=0))
        columns, entering_count = np.append(old.columns[is_kept], entering), len(entering)
        kept = old.coefficients[:, :, np.append(np.ones(fixed_count, bool), is_kept)]
        coefficients = np.pad(kept, [(0, 0), (0, 0), (0, entering_count)])
        design, weights = (
            self.train.build_design(np.append(self.forced, columns), self.scaling),
            self._compute_weights(index),
        )
        nuisance_count = fixed_count - len(self.forced)
        baseline = Baseline.fit(self.train.target, design[1:nuisance_count].T, weights).linear_predictors
        model = ElasticNet(self.train.target, design, fixed_count, weights, coefficients[min(done, len(kept) - 1)])
        steps = []
        for penalty in self.penalties[done:step_count]:
            model.solve(penalty, self.l1_ratio, FOLD_TOLERANCE if index else TOLERANCE)
            increments = model.eta - baseline
            scale = compute_rms(increments - (increments @ weights)[:, None], weights)
            steps.append((model.coefficients, model.residuals.astype(np.float32), model.eta[:, test], scale))
            entered_count = np.count_nonzero(model.coefficients[:, len(design) - entering_count :].any(axis=0))
            if entered_count > max(MIN_ENTERED, kept_count // 2):
                break
        solved, residuals, eta, scales = map(np.array, zip(*steps))
        return Segment(
            columns,
            np.concatenate([coefficients[:done], solved]),
            done,
            residuals.reshape(-1, len(self.train)),
            np.concatenate([old.eta[:done], eta]),
            np.append(old.scales[:done], scales),
        )

    @property
    def verified_count(self) -> int:
        return min(segment.verified_count for segment in self.segments)

    def _compute_losses(self, count: int) -> np.ndarray:
        """Return the loss of the first `count` steps, averaged over the held-out rows of the folds."""
        losses = np.zeros(count)
        for (_, test), segment in zip(self.splits[1:], self.segments[1:]):
            target = self.train.target.take(test)
            loss, weights = get_loss(target), target.compute_sample_weights(self.balanced)
            losses += [len(test) * loss.compute_values(eta, weights) @ weights for eta in segment.eta[: len(losses)]]
        return losses / len(self.train)

    def _count_features(self) -> int:
        """Count the added features at the last verified step."""
        coefficients = self.segments[0].coefficients[max(0, self.verified_count - 1), :, self.fixed_count :]
        return int(coefficients.any(axis=0).sum())

    def _has_ended(self) -> bool:
        if not (count := self.verified_count):
            return False
        size = self._count_features()
        has_passed_minimum = count > self._compute_losses(count).argmin() + self.steps_past_minimum
        return bool(count == self.step_limit or size > self.max_size or (has_passed_minimum and size >= self.min_size))

    def _plan_step_count(self) -> int:
        """Return the path length that the next round aims for. Late steps have the most features, and cost the most."""
        losses = self._compute_losses(min(len(segment.eta) for segment in self.segments))
        is_flat = len(losses) > 1 and losses[-2] - losses[-1] < FLAT_FRACTION * (losses[0] - losses.min())
        if not is_flat or self._count_features() < self.min_size:
            return self.verified_count + MAX_SEGMENT_STEPS
        return max(
            int(losses.argmin()) + 1 + self.steps_past_minimum,
            self.verified_count + 1,
            len(losses) + (losses[-1] < losses[-2]) * 2,
        )

    def list_jobs(self, statistics: PassStatistics) -> list[Callable[[], Segment]]:
        priorities, previous = statistics.by_column[::2], self.segments
        if self.round_count:
            self.segments = list(map(self._verify_segment, previous, statistics.by_column[1::2]))
        else:
            self.first_penalty = float(priorities[0].max())
        if not self.first_penalty or self._has_ended():
            return []
        step_count = self._plan_step_count()
        is_stuck = [old.verified_count == new.verified_count for old, new in zip(previous, self.segments)]
        return [
            partial(self._extend_segment, index, priorities[index], is_stuck[index], step_count)
            for index in range(len(previous))
        ]

    def finish_round(self, results: list) -> None:
        self.segments, self.is_finished = results or self.segments, not results

    def get_result(self) -> Path:
        (full, *folds), count, increments = self.segments, self.verified_count, []
        nuisances = self.train.standardized_nuisances
        for index, fold in enumerate(folds, 1):
            baseline = Baseline.fit(self.train.target, nuisances[1:].T, self._compute_weights(index))
            added = fold.eta[:count] - baseline.linear_predictors[:, self.splits[index][1]]
            increments.append(added / fold.scales[:count, None, None])
        return Path(
            self.penalties[:count],
            np.append(self.forced, full.columns),
            full.coefficients[:count, :, len(nuisances) :],
            np.concatenate([test for _, test in self.splits]),
            np.concatenate([fold.eta[:count] for fold in folds], axis=2),
            np.concatenate(increments, axis=2),
            self._compute_losses(count),
        )

    def get_state(self) -> Record:
        segments = enumerate(segment._asdict() for segment in self.segments)
        return super().get_state() | {
            f"{index}.{name}": segment[name] for index, segment in segments for name in segment
        }

    def set_state(self, state: Record) -> None:
        super().set_state({name: value for name, value in state.items() if "." not in name})
        self.segments = [Segment(**get_sub_record(state, f"{index}.")) for index in range(len(self.splits))]
