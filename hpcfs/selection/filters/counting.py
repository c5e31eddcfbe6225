"""Joint counts of a block of columns with the most recently picked feature."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcfs.kernels.jit import dispatch_by_type, jit_no_refcount, kernel
from hpcfs.kernels.simd import allocate_aligned, allocate_bytes, load, splat, store, zero_extend
from hpcfs.matrix.blocks import Block
from hpcfs.selection.filters.entropy import TILE, Marginals, Pick, PickSet, count_strata, load_pick, score_tile

LANES = 128
"""Bytes added at once: half a row of a tile."""
CACHE_BYTES, OVERHEAD_BYTES_PER_COLUMN = 150_000, 48
"""A conservative L2 cache size, and the cache footprint of a column apart from its codes."""
NIBBLE_BITS, NIBBLE_MAX = 4, 15
BYTE_MAX = 255


class DenseBlock(NamedTuple):
    codes: np.ndarray
    """Columns x rows, for all blocks: the picked column may be in any block."""
    all_rows: np.ndarray
    planes: np.ndarray
    """Tiles x level pairs x rows x TILE. Each nibble flags one level, so adding rows counts two levels."""
    totals: np.ndarray
    """Tiles x (classes + 1) x levels above 0 x TILE."""
    marginals: np.ndarray
    """Tiles x 2 x TILE: `Marginals.feature_sums` and `Marginals.feature_class_sums`."""
    counts: np.ndarray
    """Groups x levels above 0 x TILE: scratch space for one tile, like `terms`."""
    terms: np.ndarray


class SparseBlock(NamedTuple):
    """Binned columns in CSC and CSR form. Columns with equal marginals form a profile.

    Columns that share no row with the pick are scored once per profile. The last profile is all zeros, for padding.
    """

    column_starts: np.ndarray
    column_rows: np.ndarray
    column_codes: np.ndarray
    row_starts: np.ndarray
    row_columns: np.ndarray
    row_codes: np.ndarray
    profile: np.ndarray
    profile_totals: np.ndarray
    """(Classes + 1) x levels above 0 x profiles."""
    profile_marginals: np.ndarray
    """2 x profiles, like `DenseBlock.marginals`."""
    slot: np.ndarray
    """The slot in which each column is counted: that of its profile, unless it shares a row with the pick."""
    slot_profile: np.ndarray
    slot_counts: np.ndarray
    """Tiles of slots x groups x levels above 0 x TILE."""
    slot_terms: np.ndarray
    totals: np.ndarray
    marginals: np.ndarray


CodeBlock = DenseBlock | SparseBlock


@kernel
def _encode_planes(codes: np.ndarray, planes: np.ndarray) -> None:
    """Encode the levels of `codes` (columns x rows) as nibble flags in the `planes` of a DenseBlock."""
    for plane in range(planes.shape[1]):
        for column in range(len(codes)):
            levels, out = codes[column], planes[column // TILE, plane, :, column % TILE]
            for row in range(len(levels)):
                out[row] = (levels[row] == 2 * plane + 1) + (1 << NIBBLE_BITS) * (levels[row] == 2 * plane + 2)


def _to_tiles(values: np.ndarray) -> np.ndarray:
    """Reshape columns x ... to tiles x ... x TILE, padding with zeros."""
    padded = np.zeros((-(-len(values) // TILE) * TILE, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return np.ascontiguousarray(np.moveaxis(padded.reshape(-1, TILE, *values.shape[1:]), 1, -1))


def _stack_profiles(values: np.ndarray) -> np.ndarray:
    """Transpose profiles x ... to ... x profiles, and append the all-zero profile."""
    return np.ascontiguousarray(np.moveaxis(np.concatenate([values, np.zeros_like(values[:1])]), 0, -1))


def create_block(codes: Block, marginals: Marginals, span: slice) -> CodeBlock:
    """Lay out the column range `span` of `codes` for counting, with scratch space for one thread."""
    by_class = marginals.counts[span, :, 1:]
    totals = np.concatenate([by_class, np.einsum("fcl->fl", by_class)[:, None]], axis=1).astype(np.uint32)
    sums = np.stack([marginals.feature_sums[span], marginals.feature_class_sums[span]], axis=1)
    n_columns, strata, nonzero_levels = totals.shape
    tiles = -(-n_columns // TILE)
    tile_shape = ((nonzero_levels + 1) * strata, nonzero_levels, TILE)
    if not sparse.issparse(codes):
        by_column = np.ascontiguousarray(codes.T)
        planes = allocate_bytes((tiles, (nonzero_levels + 1) // 2, codes.shape[0], TILE))
        _encode_planes(by_column[span], planes)
        scratch = allocate_aligned(tile_shape, np.uint32), allocate_aligned((TILE,), np.float64)
        return DenseBlock(by_column, np.arange(len(codes)), planes, _to_tiles(totals), _to_tiles(sums), *scratch)
    by_row = codes[:, span].tocsr()
    # Profiles are identified by a random linear hash of the totals.
    multipliers = np.random.default_rng(0).integers(1 << 63, size=strata * nonzero_levels, dtype=np.uint64)
    _, first, profile = np.unique(totals.reshape(n_columns, -1) @ multipliers, return_index=True, return_inverse=True)
    # A slot for each column and each profile, plus the all-zero profile and padding.
    slots = (tiles + len(first) // TILE + 2) * TILE
    return SparseBlock(
        column_starts=codes.indptr.astype(np.int64),
        column_rows=codes.indices.astype(np.int64),
        column_codes=codes.data,
        row_starts=by_row.indptr.astype(np.int64),
        row_columns=by_row.indices.astype(np.uint32),
        row_codes=by_row.data,
        profile=profile.astype(np.uint32),
        profile_totals=_stack_profiles(totals[first]),
        profile_marginals=_stack_profiles(sums[first]),
        slot=profile.astype(np.uint32),
        slot_profile=np.zeros(slots, np.uint32),
        slot_counts=allocate_aligned((slots // TILE, *tile_shape), np.uint32),
        slot_terms=np.zeros(slots),
        totals=allocate_aligned((strata, nonzero_levels, TILE), np.uint32),
        marginals=allocate_aligned((2, TILE), np.float64),
    )


@jit_no_refcount
def _count_rows(plane: np.ndarray, rows: np.ndarray, counts: np.ndarray, level: int) -> None:
    """Count the nibbles in `rows` of `plane` (rows x TILE) into `counts[level]` and `counts[level + 1]`."""
    zero = splat(np.uint8(0), LANES)
    for offset in range(0, TILE, LANES):
        for start in range(0, max(1, len(rows)), BYTE_MAX):
            low = high = zero
            for first in range(start, min(start + BYTE_MAX, len(rows)), NIBBLE_MAX):
                packed = zero
                for row in rows[first : first + NIBBLE_MAX]:
                    packed = packed + load(plane, row * TILE + offset, LANES)
                low = low + (packed & NIBBLE_MAX)
                high = high + (packed >> NIBBLE_BITS)
            for half in range(min(2, len(counts) - level)):
                index = (level + half) * TILE + offset
                widened = zero_extend(high if half else low)
                store(counts, index, widened + load(counts, index, LANES) if start else widened)


def _add_dense(block: DenseBlock, picks: PickSet, criteria: np.ndarray, columns: np.ndarray, sums: np.ndarray) -> None:
    """Implement `add_picks`. It is memory-bound, so all criteria use a batch of tiles while that is cached."""
    levels, terms = block.counts.shape[1] + 1, block.terms
    tiles, planes, rows, _ = block.planes.shape
    for lane in range(len(criteria)):
        strata = count_strata(picks[lane], criteria[lane])
        load_pick(picks[lane], block.all_rows, block.codes[columns[lane]], levels, strata, sums.shape[1])
    batch_size = 1 + CACHE_BYTES // (TILE * (planes * rows + OVERHEAD_BYTES_PER_COLUMN))
    for first in range(0, tiles, batch_size):
        for lane in range(len(criteria)):
            pick, criterion = picks[lane], criteria[lane]
            strata = count_strata(pick, criterion)
            for tile in range(first, min(first + batch_size, tiles)):
                for group in range(strata, levels * strata):
                    group_rows = pick.rows[pick.ends[group - 1] : pick.ends[group]]
                    for plane in range(planes):
                        _count_rows(block.planes[tile, plane], group_rows, block.counts[group], 2 * plane)
                score_tile(pick, criterion, block.counts, block.totals[tile], block.marginals[tile], terms)
                out = sums[lane, tile * TILE : (tile + 1) * TILE]
                for index in range(len(out)):
                    out[index] += terms[index]


@jit_no_refcount
def _clear_unused_slots(block: SparseBlock, pick: Pick, strata: int, used: int) -> None:
    """Assign the all-zero profile to unused slots, whose counts could index outside the lookup tables.

    These are the last tile's padding, and the profiles with more non-zeros than the pick has zeros: all
    their columns share a row with the pick, and so have separate slots.
    """
    slot_profile, nonzeros = block.slot_profile, pick.scratch_counts
    zero_profile = block.profile_marginals.shape[1] - 1
    for profile in range(zero_profile + 1):
        slot_profile[profile] = profile
    for start in range(0, zero_profile, TILE):
        profiles = slot_profile[start : min(start + TILE, zero_profile)]
        for label in range(strata):
            nonzeros[:] = 0
            for level in range(block.profile_totals.shape[1]):
                totals = block.profile_totals[label if strata > 1 else -1, level, start:]
                for index in range(len(profiles)):
                    nonzeros[index] += totals[index]
            zeros = pick.sizes[label]
            for index in range(len(profiles)):
                profiles[index] = zero_profile if nonzeros[index] > zeros else profiles[index]
    slot_profile[used : (used + TILE - 1) // TILE * TILE] = zero_profile


def _add_sparse_picks(
    block: SparseBlock, picks: PickSet, criteria: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    for lane in range(len(criteria)):
        _add_sparse_pick(block, picks[lane], criteria[lane], columns[lane], out[lane])


@jit_no_refcount
def _add_sparse_pick(block: SparseBlock, pick: Pick, criterion: int, column: int, sums: np.ndarray) -> None:
    strata = count_strata(pick, criterion)
    levels = block.totals.shape[1] + 1
    start, stop = block.column_starts[column], block.column_starts[column + 1]
    load_pick(pick, block.column_rows[start:stop], block.column_codes[start:stop], levels, strata, len(sums))
    slot, slot_profile, counts = block.slot, block.slot_profile, block.slot_counts
    profiles = used = np.uint32(block.profile_marginals.shape[1])
    for group in range(strata, levels * strata):
        for row in pick.rows[pick.ends[group - 1] : pick.ends[group]]:
            start, stop = block.row_starts[row], block.row_starts[row + 1]
            columns, codes = block.row_columns[start:stop], block.row_codes[start:stop]
            for index in range(len(columns)):
                target = slot[columns[index]]
                is_new = target < profiles
                slot_profile[used] = target
                target = used if is_new else target
                slot[columns[index]] = target
                used = np.uint32(used + is_new)
                tile_column = np.uint8(target)  # target % TILE
                counts[np.uint32(target // TILE), group, np.uint8(codes[index] - 1), tile_column] += 1
    _clear_unused_slots(block, pick, strata, used)
    for tile in range((used + TILE - 1) // TILE):
        tile_profiles = slot_profile[tile * TILE :]
        for label in range(strata):
            stratum = label if strata > 1 else -1
            for level in range(levels - 1):
                out, source = block.totals[stratum, level], block.profile_totals[stratum, level]
                for index in range(TILE):
                    out[index] = source[tile_profiles[index]]
        for row in range(1 + (strata > 1)):
            marginals, source_marginals = block.marginals[row], block.profile_marginals[row]
            for index in range(TILE):
                marginals[index] = source_marginals[tile_profiles[index]]
        score_tile(pick, criterion, counts[tile], block.totals, block.marginals, block.slot_terms[tile * TILE :])
        flat_counts = counts[tile].reshape(counts[tile].size)
        for index in range((strata + (strata > 1)) * levels * (levels - 1) * TILE):
            flat_counts[index] = 0
    terms, profile = block.slot_terms, block.profile
    for index in range(len(sums)):
        sums[index] += terms[slot[index]]
    for index in range(len(sums)):
        slot[index] = profile[index]


add_picks = dispatch_by_type({DenseBlock: _add_dense, SparseBlock: _add_sparse_picks}, allocates=False)
"""add_picks(block, picks, criteria, columns, sums) adds the terms for `columns[i]` under `criteria[i]` to `sums[i]`."""
