"""Finds equal rows and columns by 64-bit hashes that do not depend on the storage."""

from collections import defaultdict

import numpy as np
from scipy import sparse

from hpcfs.matrix.blocks import Block, iter_blocks

TILE_ELEMENTS = 65_536
"""The tile size, small enough for a tile's temporary arrays to stay in the CPU cache."""
FIRST_COLUMNS, MAX_READ_ELEMENTS = 64, 1 << 24
"""The width of the first block that is compared, and the size up to which later blocks double."""
_CHAIN_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def _hash_values(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
    bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # adding 0.0 turns -0.0 into 0.0
    bits = (bits ^ (bits >> np.uint64(32))) * salts
    return bits ^ (bits >> np.uint64(29))


def hash_rows(X: Block) -> np.ndarray:
    salts = np.random.default_rng(0).integers(1 << 63, size=X.shape[1], dtype=np.uint64) * np.uint64(2) + np.uint64(1)
    hashes = np.zeros(X.shape[0], np.uint64)
    if sparse.issparse(X):
        elements = X.tocoo()
        np.add.at(hashes, elements.row, _hash_values(elements.data, salts[elements.col]))
        return hashes
    step = 1 + TILE_ELEMENTS // X.shape[0]
    for offset, block in iter_blocks(X):
        for start in range(0, block.shape[1], step):
            tile = block[:, start : start + step]
            hashes += _hash_values(tile, salts[offset + start :][: tile.shape[1]]).sum(axis=1, dtype=np.uint64)
    return hashes


def _group_equal_hashes(hashes: np.ndarray) -> list[list[int]]:
    groups = defaultdict(list)
    for index, digest in enumerate(hashes.tolist()):
        groups[digest].append(index)
    return [indices for indices in groups.values() if len(indices) > 1]


def find_duplicate_rows(*matrices: Block) -> list[list[int]]:
    """Return each set of equal rows of the stacked `matrices`. It reads columns only while some rows are equal."""
    row_count, column_count = sum(X.shape[0] for X in matrices), matrices[0].shape[1]
    offsets = np.cumsum([0, *(X.shape[0] for X in matrices)])
    rows, hashes, start, step = np.arange(row_count), np.zeros(row_count, np.uint64), 0, FIRST_COLUMNS
    while len(rows) and start < column_count:
        parts = zip(matrices, np.split(rows, rows.searchsorted(offsets[1:-1])), offsets)
        block_hashes = [hash_rows(X[:, start : start + step][own - first]) for X, own, first in parts if len(own)]
        hashes = hashes * _CHAIN_FACTOR + np.concatenate(block_hashes)
        _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        rows, hashes = rows[counts[inverse] > 1], hashes[counts[inverse] > 1]
        start, step = start + step, min(2 * step, max(FIRST_COLUMNS, MAX_READ_ELEMENTS // row_count))
    return [rows[indices].tolist() for indices in _group_equal_hashes(hashes)]


def find_duplicate_columns(X: Block) -> list[list[int]]:
    return _group_equal_hashes(np.concatenate([hash_rows(block.T) for _, block in iter_blocks(X)]))
