"""The leading principal components of the training rows, for which a selection can be adjusted."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.filters.discoveries import get_test_scaling
from hpcfs.selection.passes import IterativeFit, PassStatistics, get_spaced_indices

MIN_COLUMNS, MAX_COLUMNS, MAX_ELEMENTS = 4096, 32_768, 1 << 25
"""Limits on the evenly spaced columns that are used. Spacing also thins linked variants."""
ROWS_PER_COMPONENT = 10
"""The minimum number of samples, and of columns, for each component. More components would absorb true effects."""
EXTRA_COMPONENTS = 6
"""Further directions that are iterated, which speeds up the convergence of the last component."""
PILOT_ROWS, PILOT_ITERATIONS = 2000, 4
"""The rows and the iterations of a first estimate, which one iteration on all rows then refines."""
TILE_ELEMENTS = 1 << 21


def compute_components(train: Preprocessor, count: int, scaling: str) -> np.ndarray:
    """Return rows x at most `count` component scores with mean 0 and variance 1, by subspace iteration."""
    column_count = int(np.clip(MAX_ELEMENTS // len(train), MIN_COLUMNS, MAX_COLUMNS))
    columns = get_spaced_indices(train.samples.n_features, column_count)
    if not (count := min(count, min(len(train), len(columns)) // ROWS_PER_COMPONENT)):
        return np.zeros((len(train), 0), np.float32)
    pilot = train.take(get_spaced_indices(len(train), PILOT_ROWS)).standardize_columns(columns, scaling)
    loadings = np.random.default_rng(0).standard_normal((len(columns), count + EXTRA_COMPONENTS), np.float32)
    for _ in range(PILOT_ITERATIONS):
        loadings = pilot @ np.linalg.qr(pilot.T @ loadings).Q
    step = max(1, TILE_ELEMENTS // len(train))

    def iter_tiles() -> Iterator[tuple[slice, np.ndarray]]:
        for part in (slice(start, start + step) for start in range(0, len(columns), step)):
            yield part, pilot[part] if len(train) <= PILOT_ROWS else train.standardize_columns(columns[part], scaling)

    basis = np.linalg.qr(sum(tile.T @ loadings[part] for part, tile in iter_tiles())).Q
    scores = sum(tile.T @ (tile @ basis) for _, tile in iter_tiles())
    vectors, singular_values, _ = np.linalg.svd(scores, full_matrices=False)
    rank = np.count_nonzero(singular_values > 1e-5 * singular_values[0])
    return np.ascontiguousarray(vectors[:, : min(count, rank)] * np.float32(np.sqrt(len(train))))


def compute_explained_fraction(components: np.ndarray, target: Target) -> float:
    """Return the fraction of the variance of the target's responses that the uncorrelated `components` explain."""
    responses = target.responses - target.responses.mean(axis=1, keepdims=True)
    return float(np.square(responses @ components).sum() / (len(target) * np.square(responses).sum()))


class Components(NamedTuple):
    scores: np.ndarray


class ComponentFit(IterativeFit[Components]):
    name, result_type, state_attributes = "components", Components, ("scores",)
    has_passes = False

    def __init__(self, train: Preprocessor, count: int) -> None:
        self.train, self.count, self.scores = train, count, np.zeros((len(train), 0), np.float32)

    def list_jobs(self, statistics: PassStatistics) -> list[Callable[[], np.ndarray]]:
        return [partial(compute_components, self.train, self.count, get_test_scaling(self.train))]

    def finish_round(self, results: list) -> None:
        self.scores, self.is_finished = results[0], True

    def get_result(self) -> Components:
        return Components(self.scores)
