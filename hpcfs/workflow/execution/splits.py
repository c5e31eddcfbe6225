"""The fixed sequence of held-out splits, and the shuffles of a permutation test."""

import numpy as np

from hpcfs.data.folds import Split, assign_folds, convert_folds_to_splits, draw_holdout_split
from hpcfs.workflow.job import Job

_JOB_STREAMS = 2**31
"""The first job-level random stream index. It exceeds all search stream indices, so the streams never collide."""
_SPLITS, _PERMUTATIONS = 1, 2


def _create_job_rng(job: Job, *stream: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(job.settings.seed, spawn_key=(_JOB_STREAMS, *stream)))


def count_folds(job: Job, n_samples: int, units: np.ndarray | None) -> int:
    return min(job.study.folds, n_samples if units is None else int(units.max()) + 1)


def draw_outer_split(
    job: Job, run: int, strata: np.ndarray, units: np.ndarray | None, batches: np.ndarray | None
) -> Split:
    """Return the training and test rows of split number `run`, which counts from 1."""
    if job.study.split == "batch":
        assert batches is not None
        train, test = convert_folds_to_splits(batches)[run - 1]
        # A group with any row in the test batch is removed from the training rows.
        return (train if units is None else train[~np.isin(units[train], units[test])]), test
    if job.study.split == "holdout":
        return draw_holdout_split(strata, job.study.test_share, _create_job_rng(job, _SPLITS, run), units)
    folds = count_folds(job, len(strata), units)
    repeat, fold = divmod(run - 1, folds)
    is_test = assign_folds(strata, folds, _create_job_rng(job, _SPLITS, repeat), units) == fold
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _shuffle_by_units(rng: np.random.Generator, values: np.ndarray, units: np.ndarray | None) -> np.ndarray:
    """Return row indices that permute `values` within heterogeneous `units`, and between homogeneous ones."""
    if units is None:
        return rng.permutation(len(values))
    shuffled = np.arange(len(values))
    members = [np.flatnonzero(units == unit) for unit in np.unique(units)]
    for rows in members:
        shuffled[rows] = rng.permutation(rows)
    constant_units = [rows for rows in members if (values[rows] == values[rows[0]]).all()]
    for rows, donor in zip(constant_units, rng.permutation([rows[0] for rows in constant_units])):
        shuffled[rows] = donor
    return shuffled


def permute_rows(
    job: Job, permutation: int, values: np.ndarray, units: np.ndarray | None, batches: np.ndarray | None = None
) -> np.ndarray:
    """Return row indices that permute `values` within `batches`. A unit belongs to the batch of its first row."""
    rng, shuffled = _create_job_rng(job, _PERMUTATIONS, permutation), np.arange(len(values))
    blocks = np.zeros(len(values), int) if batches is None else batches
    if units is not None:
        blocks = blocks[np.unique(units, return_index=True)[1]][units]
    for block in np.unique(blocks):
        rows = np.flatnonzero(blocks == block)
        shuffled[rows] = rows[_shuffle_by_units(rng, values[rows], None if units is None else units[rows])]
    return shuffled
