"""A job's data set as a `SampleSet`, and its splits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hpcfs.data import checks
from hpcfs.data.dataset import Dataset
from hpcfs.data.folds import Split
from hpcfs.data.samples import SampleSet
from hpcfs.errors import InputError, build_unknown_error
from hpcfs.matrix import storage
from hpcfs.matrix.blocks import Block, to_dense
from hpcfs.parallel.world import World
from hpcfs.preprocessing.batches import MIN_BATCH_ROWS, get_batch_rows
from hpcfs.preprocessing.counts import find_faint_features
from hpcfs.preprocessing.transforms import TRANSFORMS, Transform
from hpcfs.workflow.execution.splits import count_folds, draw_outer_split, permute_rows
from hpcfs.workflow.job import Job
from hpcfs.workflow.settings import DEFAULT_RUNS

SMALL_BATCH_ROWS = MIN_BATCH_ROWS + 2
"""The batch size below which a batch is held out as a unit, since it has too few training rows for alignment."""


@dataclass(frozen=True)
class JobData:
    samples: SampleSet
    test: SampleSet | None
    units: np.ndarray | None
    """Each sample's unit index. Outer splits never divide a unit: a group, a set of duplicates or a small batch."""
    batch_codes: np.ndarray | None
    include: list[int]
    exclude: list[int]
    run_count: int
    library_sizes: np.ndarray | None = None
    """Each sample's total count, if features that are too faint to measure are to be set aside."""

    def find_faint_columns(self, job: Job, train: SampleSet, rows: np.ndarray) -> list[int]:
        """Return the columns with too few counts in `train`: `rows` of the samples, before any per-split transform."""
        if self.library_sizes is None:
            return []
        sizes, masks = self.library_sizes[rows], []
        for block in map(to_dense, train.matrix.iter_blocks()):
            counts = (
                block
                if TRANSFORMS[job.study.transform].is_fitted_per_split
                else (np.exp2(block) - 1) * sizes[:, None] / 1e6
            )
            masks.append(find_faint_features(counts, sizes, train.target.class_codes, job.study.min_count))
        return np.setdiff1d(np.flatnonzero(np.concatenate(masks)), self.include).tolist()

    def draw_split(self, job: Job, run: int, permutation: int = 0) -> tuple[SampleSet, Split]:
        """Return the samples, with their outcomes shuffled if `permutation` is not 0, and outer split number `run`."""
        samples = self.samples
        if permutation:  # covariates are permuted with the outcome, which preserves their association
            batches = None if samples.batches is None else self.batch_codes
            donors = samples.take(permute_rows(job, permutation, samples.target.values, self.units, batches))
            samples = replace(samples, target=donors.target, covariates=donors.covariates)
        return samples, draw_outer_split(job, run, samples.target.strata, self.units, self.batch_codes)


def transform_samples(name: str, samples: SampleSet, train: SampleSet) -> SampleSet:
    """Apply the transform `name`, fitted to `train`, unless it was applied when the data was read."""
    if not TRANSFORMS[name].is_fitted_per_split:
        return samples
    columns = np.arange(samples.n_features)
    X = Transform.fit(name, train.get_columns(columns)).apply(samples.get_columns(columns))
    return replace(samples, matrix=storage.load_matrix(storage.wrap_array(X), f"--transform {name}"))


def share_data(world: World, datasets: list[JobData]) -> list[JobData]:
    """Return the `datasets` of rank 0 on every rank, with one copy of each matrix on a node."""

    def strip_values(data: JobData) -> JobData:
        samples = replace(data.samples, matrix=storage.strip_values(data.samples.matrix))
        test = data.test and replace(data.test, matrix=storage.strip_values(data.test.matrix))
        return replace(data, samples=samples, test=test)

    received = world.workers.run_on_root(lambda: list(map(strip_values, datasets)))
    for data in datasets or received:
        for samples in filter(None, (data.samples, data.test)):
            storage.share_values(world, samples.matrix)
    return datasets or received


def count_runs(job: Job, n_samples: int, units: np.ndarray | None, batch_codes: np.ndarray | None) -> int:
    requested = job.study.runs
    if job.study.split == "batch":
        if batch_codes is None or (batch_count := int(batch_codes.max()) + 1) == 1:
            raise InputError("leaving one batch out needs --batch COLUMN, with two batches or more")
        return batch_count if requested is None else min(requested, batch_count)
    fold_count = count_folds(job, n_samples, units) if job.study.split == "kfold" else 0
    return max(DEFAULT_RUNS, fold_count) if requested is None else requested


def _merge_units(units: np.ndarray, row_sets: list) -> np.ndarray:
    """Merge the `units` that have rows in the same entry of `row_sets`, and renumber them from 0."""
    from scipy.sparse import csgraph  # slow to import, and seldom needed

    first_rows = np.repeat([rows[0] for rows in row_sets], [len(rows) for rows in row_sets])
    edges = np.ones(len(first_rows)), (units[first_rows], units[np.concatenate(row_sets)])
    return csgraph.connected_components(sparse.coo_array(edges, (units.max() + 1,) * 2))[1][units].astype(np.int64)


def find_units(X: Block, samples: SampleSet, fold_count: int) -> np.ndarray | None:
    """Return `JobData.units`, or None if every sample is its own unit. X holds the values of `samples`."""
    units, singletons = samples.groups, np.arange(len(samples))
    if duplicates := checks.find_duplicate_samples(X):
        units = _merge_units(singletons if units is None else units, duplicates)
    batch_rows = {} if samples.batches is None else get_batch_rows(samples.batches)
    if small_batches := [rows for rows in batch_rows.values() if len(rows) < SMALL_BATCH_ROWS]:
        merged = _merge_units(singletons if units is None else units, small_batches)
        if merged.max() + 1 >= fold_count:  # groups that span batches may merge all units into one
            units = merged
    return units


def find_feature_indices(entries: Iterable[str], dataset: Dataset) -> list[int]:
    """Return the columns of `entries`, each a feature name or several separated by commas."""
    entries = list(dict.fromkeys(entries))
    indices = {name: index for index, name in enumerate(dataset.feature_names.tolist())} if entries else {}
    names = [name for entry in entries for name in ([entry] if entry in indices else entry.split(","))]
    if unknown_names := [name for name in names if name not in indices]:
        raise build_unknown_error("feature", unknown_names[0], indices)
    return [indices[name] for name in names]
