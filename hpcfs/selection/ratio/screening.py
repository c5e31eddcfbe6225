"""Scores every feature for the ratio method, on log values from which each sample's level is removed."""

from typing import NamedTuple

import numpy as np

from hpcfs.data.samples import SampleSet
from hpcfs.matrix.blocks import to_dense
from hpcfs.parallel.groups import WorkerGroup
from hpcfs.preprocessing.scales import convert_to_log2
from hpcfs.selection.passes import SMALL_BLOCK_ELEMENTS, get_spaced_indices
from hpcfs.stage import Stage

OFFSET_VARIANCE = 8.0
"""The assumed variance of a well-detected feature's offset in another lab, in squared log2 units. Anything from
8 to 16 did as well on the development cohorts."""
FLOOR_QUANTILE, FLOOR_MARGIN = 0.1, 1.0
"""The detection floor is this quantile of all values, and a value within one doubling of it is near it."""
LEVEL_COLUMNS = 1000
"""The number of evenly spaced features that give the detection floor and the samples' levels."""


def compute_offset_variances(floor_fractions: np.ndarray) -> np.ndarray:
    """Return each feature's offset variance. It is four times as large if all its values are near the floor."""
    return OFFSET_VARIANCE * np.square(1 + floor_fractions)


class LogValues:
    """The log2 values of training samples, relative to the mean of each sample's well-detected features."""

    def __init__(self, samples: SampleSet) -> None:
        self.samples, self.levels = samples, np.zeros((len(samples), 1))
        logs = self._read_logs(columns := get_spaced_indices(samples.n_features, LEVEL_COLUMNS))
        detected = logs[np.isfinite(logs)] if np.isfinite(logs).any() else np.zeros(1)
        self.undetected_value = detected.min() - 1
        self.floor = np.quantile(
            np.append(detected, np.full(np.isneginf(logs).sum(), self.undetected_value)), FLOOR_QUANTILE
        )
        logs, floor_fractions = self.load(columns)
        is_well_detected = floor_fractions <= max(FLOOR_QUANTILE, np.quantile(floor_fractions, FLOOR_QUANTILE))
        self.levels = logs[:, is_well_detected].mean(axis=1, keepdims=True)

    def _read_logs(self, columns: np.ndarray) -> np.ndarray:
        return convert_to_log2(to_dense(self.samples.get_columns(columns)), self.samples.value_scale or "log2")

    def load(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return rows x columns values, with means for missing ones, and each column's fraction near the floor."""
        logs = self._read_logs(columns)
        floor_fractions = 1 - (logs > self.floor + FLOOR_MARGIN).mean(axis=0)
        logs[np.isneginf(logs)] = self.undetected_value
        logs -= self.levels
        if (is_missing := np.isnan(logs)).any():
            logs = np.where(is_missing, np.nansum(logs, axis=0) / np.maximum(1, (~is_missing).sum(axis=0)), logs)
        return logs, floor_fractions


class RatioScores(NamedTuple):
    scores: np.ndarray
    """Models x outputs x columns: each feature's signed effect, over the root of its `noise`."""
    noise: np.ndarray
    """Models x columns: each feature's unexplained variance, plus that of its offset."""


class RatioScreening(Stage[RatioScores]):
    """Scores `columns` for each row of `weights` (models x rows) against `responses` (models x outputs x rows)."""

    state_attributes = ("scores", "noise", "done")

    def __init__(
        self, values: LogValues, columns: np.ndarray, weights: np.ndarray, responses: np.ndarray, workers: WorkerGroup
    ) -> None:
        self.values, self.columns, self.weights, self.workers = values, columns, weights, workers
        self.vectors, self.done = (responses * weights[:, None]).reshape(-1, weights.shape[1]), 0
        self.blocks = list(values.samples.split_columns(len(columns), SMALL_BLOCK_ELEMENTS))
        self.scores = np.zeros((*responses.shape[:2], len(columns)), np.float32)
        self.noise = np.zeros((len(weights), len(columns)), np.float32)

    def _score_block(self, block: slice) -> RatioScores:
        logs, floor_fractions = self.values.load(self.columns[block])
        effects = (self.vectors @ logs).reshape(len(self.weights), -1, logs.shape[1])
        variances = self.weights @ np.square(logs) - np.square(self.weights @ logs) - np.square(effects).max(axis=1)
        noise = np.maximum(variances, 0) + compute_offset_variances(floor_fractions)
        return RatioScores(effects / np.sqrt(noise)[:, None], noise)

    @property
    def progress(self) -> float:
        return self.done / len(self.blocks)

    def step(self) -> None:
        blocks = self.blocks[self.done : self.done + 32 * self.workers.size]
        for block, result in zip(blocks, self.workers.map(self._score_block, blocks)):
            self.scores[:, :, block], self.noise[:, block] = result
        self.done += len(blocks)

    def get_result(self) -> RatioScores:
        return RatioScores(self.scores, self.noise)
