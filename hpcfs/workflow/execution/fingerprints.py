"""Input digests, compared on resume to detect changed data."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from hpcfs.data.dataset import Dataset
from hpcfs.data.targets.base import Target
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.matrix.storage import stays_in_file
from hpcfs.matrix.survey import compute_digest
from hpcfs.preprocessing.transforms import TRANSFORMS
from hpcfs.workflow import migrations
from hpcfs.workflow.execution.job_data import JobData

Fingerprint = dict[str, str]
"""A digest for each component of the data, keyed by its name in error messages."""
BY_BLOCKS = " by blocks"
"""The suffix of a digest that the workers computed in parallel, from the blocks of a file."""


def _hash_arrays(arrays: Iterable[np.ndarray | None]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(None if array is None else array.shape).encode())
        if array is None or not array.size:
            continue
        if array.ndim == 2 and array.dtype.kind == "f":
            for _, block in blocks.iter_blocks(array.T):  # it may be on disk, or too large to copy
                digest.update(np.ascontiguousarray(block.T).data)
        elif array.dtype.kind == "U":
            digest.update("\0".join(array.tolist()).encode())
        else:  # SciPy chooses the index dtype, so it must not affect the digest
            digest.update(np.ascontiguousarray(array, np.int64 if array.dtype.kind == "i" else None).data)
    return digest.hexdigest()[:32]


def hash_values(
    name: str, data: Dataset, test: Dataset | None, target: Target, stored: Fingerprint | None
) -> Fingerprint:
    """Hash the values before the transform `name`, since the last bit of a logarithm depends on the CPU."""

    def hash_matrices(matrices: Sequence[Block]) -> Fingerprint:
        test_arrays = [*blocks.to_arrays(matrices[1]).values(), target.with_labels(test.y).values] if test else []
        arrays = blocks.to_arrays(matrices[0]).values()
        return {"values": _hash_arrays(arrays), "test samples": _hash_arrays(test_arrays)}

    matrices = [part.X for part in (data, test) if part]
    if stored["values"].endswith(BY_BLOCKS) if stored else stays_in_file(data.X) and name == "none":
        values, *tests = (compute_digest(blocks.to_dense(X)) for X in matrices)
        test_arrays = [np.array(tests), target.with_labels(test.y).values] if test else []
        return {"values": values + BY_BLOCKS, "test samples": _hash_arrays(test_arrays)}
    fingerprint = hash_matrices(matrices)
    if not TRANSFORMS[name].is_logarithmic:
        return fingerprint
    fingerprint["values"] += f" before {name}"
    return migrations.match_old_fingerprint(stored, name, matrices, hash_matrices) or fingerprint


def hash_measurable(is_measurable: np.ndarray) -> Fingerprint:
    return {"measurable features": _hash_arrays([is_measurable])}


def hash_annotations(data: JobData, dataset: Dataset) -> Fingerprint:
    optional = {"covariates": data.samples.covariates, "quality control": dataset.features.noisy_columns}
    arrays: dict[str, list] = {"classes": [dataset.y], "feature names": [dataset.features.names]}
    arrays["groups and batches"] = [data.samples.groups, data.batch_codes]
    arrays |= {name: [array] for name, array in optional.items() if array is not None}
    return {name: _hash_arrays(parts) for name, parts in arrays.items()}
