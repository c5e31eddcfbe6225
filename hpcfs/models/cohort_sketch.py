"""A hash-based sketch that detects the training cohort among new samples, without storing sample values."""

import numpy as np

from hpcfs.data import checks
from hpcfs.matrix.hashing import hash_rows

SKETCH_BITS = 64
MIN_MATCH = 4.5
"""The minimum z-score of a match, relative to unrelated cohorts. The training cohort itself reaches about 8."""


def compute_sketch(markers: np.ndarray) -> np.ndarray:
    """Return the sum of the sign vectors of the rows' hashes; empty if rows are often equal by chance."""
    hashes = np.unique(hash_rows(markers.astype(np.float32)))
    if len(hashes) < checks.MIN_DISTINCT_FRACTION * len(markers):
        return np.zeros(0)
    hashes *= np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(32)
    return 2.0 * np.unpackbits(hashes.astype("<u8").view(np.uint8)).reshape(-1, SKETCH_BITS).sum(axis=0) - len(hashes)


def matches_sketch(sketch: np.ndarray, markers: np.ndarray) -> bool:
    """Return True if about a third or more of the two cohorts' samples are the same."""
    other = compute_sketch(markers)
    if not (len(sketch) and len(other)):
        return False
    return bool(sketch @ other * np.sqrt(SKETCH_BITS) > MIN_MATCH * np.linalg.norm(sketch) * np.linalg.norm(other))
