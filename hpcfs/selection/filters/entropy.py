"""The six information criteria as functions of joint counts, for both dense and sparse data.

Entropies are stored as sums of c log c over counts c. The logarithms are integers (in doubles), so sums are exact
and ties break identically for any partition of the columns. A level is one bin of a feature.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcfs.kernels.jit import jit_no_refcount, kernel
from hpcfs.kernels.simd import allocate_aligned
from hpcfs.matrix.blocks import Block, get_column_indices

CRITERIA = ("mifs", "jmi", "icap", "mrmr", "cife", "disr")  # cheap and expensive ones alternate, for load balance
MIFS, JMI, ICAP, MRMR, CIFE, DISR = range(6)
TILE = 256
"""The number of columns that are counted and scored together."""
JOINT_TABLE_SIZE = (1 << 14) + 56
"""Entries in a group's lookup table: 128 KiB, plus padding so that tables map to different cache sets."""
MAX_JOINT_LEVELS = 3
"""With up to three levels, two counts determine a group's distribution, and so can index a lookup table."""
SUM_BITS = 38
"""The largest c log c is scaled to this many bits. A double's other 15 keep sums over many picks exact."""
RATIO_SCALE = 2.0**36
"""The fixed-point scale of DISR's ratios, which are at most 1, so that their sums are exact too."""
PICK_SUM, PICK_CLASS_SUM, CLASS_SUM = range(3)
"""Indices into `Pick.sums`, which holds sums of c log c."""


@lru_cache(8)
def tabulate_c_log_c(rows: int) -> np.ndarray:
    """Return c log c for c in 0..`rows`. Logs are sums of rounded logs of primes, so log ab = log a + log b."""
    unit = 2.0 ** np.floor(SUM_BITS - np.log2(rows * np.log(rows + 1)))
    logs = np.zeros(rows + 1)
    for prime in range(2, rows + 1):
        if logs[prime] == 0:
            power = prime
            step = np.round(np.log(prime) * unit)
            while power <= rows:
                logs[power::power] += step
                power *= prime
    return logs * np.arange(rows + 1)


@kernel
def _count_dense(codes: np.ndarray, y: np.ndarray, counts: np.ndarray) -> None:
    """Add `codes` (columns x rows) to `counts` (columns x classes x levels)."""
    for column in range(len(codes)):
        for row in range(len(y)):
            counts[column, y[row], codes[column, row]] += 1


class Marginals(NamedTuple):
    counts: np.ndarray
    """Columns x classes x levels."""
    feature_sums: np.ndarray
    """The sum of c log c over each column's levels; `feature_class_sums` is over (level, class) pairs."""
    feature_class_sums: np.ndarray
    relevance: np.ndarray
    """I(f;y), in the units of `tabulate_c_log_c`."""


def compute_marginals(codes: Block, y: np.ndarray) -> Marginals:
    sizes = np.bincount(y)
    c_log_c = tabulate_c_log_c(len(y))
    shape = codes.shape[1], len(sizes), max(2, int(codes.max()) + 1)
    if sparse.issparse(codes):
        flat_indices = (get_column_indices(codes) * shape[1] + y[codes.indices]) * shape[2] + codes.data
        counts = np.bincount(flat_indices, minlength=np.prod(shape)).reshape(shape)
        counts[:, :, 0] = sizes - np.einsum("fcl->fc", counts)
    else:
        counts = np.zeros(shape, np.int64)
        _count_dense(np.ascontiguousarray(codes.T), y, counts)
    feature_sums = np.einsum("fl->f", c_log_c[np.einsum("fcl->fl", counts)])
    feature_class_sums = np.einsum("fcl->f", c_log_c[counts])
    relevance = c_log_c[-1] - c_log_c[sizes].sum() - feature_sums + feature_class_sums
    return Marginals(counts, feature_sums, feature_class_sums, relevance)


def compute_symmetrical_uncertainty(codes: Block, y: np.ndarray) -> np.ndarray:
    """Return 2 I(f;y) / (H(f) + H(y)) for each binned column."""
    c_log_c = tabulate_c_log_c(len(y))
    stats = compute_marginals(codes, y)
    entropies = 2 * c_log_c[-1] - stats.feature_sums - c_log_c[np.bincount(y)].sum()
    return np.maximum(0, 2 * stats.relevance / np.maximum(entropies, 1))


class Pick(NamedTuple):
    """The workspace for the most recently picked feature s. A group is one level of s within one class."""

    c_log_c: np.ndarray
    y: np.ndarray
    class_sizes: np.ndarray
    sizes: np.ndarray
    """Rows in group `level * strata + class`; if split by class, rows in each level follow."""
    ends: np.ndarray
    rows: np.ndarray
    """The rows outside level 0, by group; group g ends at `ends[g]`."""
    sums: np.ndarray
    joint: np.ndarray
    """Per group, the sum of c log c for every distribution of its rows over up to three levels."""
    joint_rows: np.ndarray
    """The group size for which each row of `joint` was computed."""
    scratch_sums: np.ndarray
    scratch_counts: np.ndarray
    scratch_indices: np.ndarray


PickSet = tuple[Pick, ...]
"""Always one per entry of CRITERIA, so that kernels are compiled for one tuple length."""


def allocate_picks(y: np.ndarray, levels: int, count: int) -> PickSet:
    """Allocate `count` workspaces, and pad the tuple by repeating the first."""
    picks = [_allocate_pick(y, levels) for _ in range(count)]
    return (*picks, *picks[:1] * (len(CRITERIA) - count))


def _allocate_pick(y: np.ndarray, levels: int) -> Pick:
    class_sizes = np.bincount(y)
    groups = levels * (len(class_sizes) + 1)
    return Pick(
        c_log_c=tabulate_c_log_c(len(y)),
        y=y,
        class_sizes=class_sizes,
        sizes=np.zeros(groups, np.int64),
        ends=np.zeros(groups, np.int64),
        rows=np.zeros(len(y), np.int64),
        sums=np.zeros(3),
        joint=np.empty((groups, JOINT_TABLE_SIZE if levels <= MAX_JOINT_LEVELS else 0)),
        joint_rows=np.full(groups, -1),
        scratch_sums=allocate_aligned((2, TILE), np.float64),
        scratch_counts=allocate_aligned((TILE,), np.uint32),
        scratch_indices=allocate_aligned((3, TILE), np.uint32),
    )


@jit_no_refcount
def count_strata(pick: Pick, criterion: int) -> int:
    """Return the number of classes that `criterion` conditions on: 1 if it ignores the class."""
    return 1 if criterion in (MIFS, MRMR) else len(pick.class_sizes)


@jit_no_refcount
def load_pick(pick: Pick, rows: np.ndarray, codes: np.ndarray, levels: int, strata: int, n_columns: int) -> None:
    """Group in `pick` the `rows` of a picked column by their `codes`, for comparison with `n_columns` columns."""
    sizes, ends, c_log_c = pick.sizes, pick.ends, pick.c_log_c
    by_class = strata > 1
    groups = levels * strata
    sizes[:] = 0
    for index in range(len(codes)):
        if codes[index]:
            sizes[codes[index] * strata + pick.y[rows[index]] * by_class] += 1
    offset = 0
    for group in range(groups):
        ends[group] = offset
        offset += sizes[group]
    for index in range(len(codes)):
        if codes[index]:
            group = codes[index] * strata + pick.y[rows[index]] * by_class
            pick.rows[ends[group]] = rows[index]
            ends[group] += 1
    pick.sums[:] = 0
    for label in range(strata):
        sizes[label] = pick.class_sizes[label] if by_class else len(pick.y)
        pick.sums[CLASS_SUM] += c_log_c[sizes[label]]
        for level in range(1, levels):
            sizes[label] -= sizes[level * strata + label]
    for level in range(levels):
        for group in range(level * strata, (level + 1) * strata):
            sizes[groups + level] += sizes[group]
            pick.sums[PICK_CLASS_SUM] += c_log_c[sizes[group]]
        pick.sums[PICK_SUM] += c_log_c[sizes[groups + level]]
    for group in range(groups + levels * by_class):
        size = sizes[group]
        second_range = size + 1 if levels == MAX_JOINT_LEVELS else 1
        is_cheap = (size + 1) * second_range <= min(JOINT_TABLE_SIZE, 2 * n_columns)  # to fill, relative to its use
        if levels <= MAX_JOINT_LEVELS and pick.joint_rows[group] != size and is_cheap:
            pick.joint_rows[group] = size
            for second in range(second_range):
                out = pick.joint[group, second * (size + 1) :]
                remaining = size - second
                for first in range(remaining + 1):
                    out[first] = c_log_c[first] + c_log_c[second] + c_log_c[np.uint64(remaining - first)]


@jit_no_refcount
def _add_group(pick: Pick, counts: np.ndarray, group: int, out: np.ndarray) -> None:
    """Add the sum of c log c of `group` to `out` (TILE). `counts` is groups x levels above 0 x TILE."""
    size, index = pick.sizes[group], pick.scratch_counts
    if size <= 1:
        return
    if pick.joint_rows[group] == size:
        joint = pick.joint[group]
        first, second = counts[group, 0], counts[group, -1]
        stride = np.uint32(size + 1 if counts.shape[1] == 2 else 0)
        for column in range(TILE):
            index[column] = first[column] + second[column] * stride
        for column in range(TILE):
            out[column] += joint[index[column]]
        return
    c_log_c = pick.c_log_c
    index[:] = size
    for level in range(counts.shape[1]):
        level_counts = counts[group, level]
        for column in range(TILE):
            out[column] += c_log_c[level_counts[column]]
            index[column] -= level_counts[column]
    for column in range(TILE):
        out[column] += c_log_c[index[column]]


@jit_no_refcount
def _sum_groups(pick: Pick, counts: np.ndarray, first: int, count: int, out: np.ndarray) -> None:
    """Write to `out` the sum of c log c over `count` groups from `first`, three lookup tables per pass."""
    for column in range(TILE):
        out[column] = 0.0
    group, stop, index = first, first + count, pick.scratch_indices
    while group < stop:
        has_tables = group + 3 <= stop and counts.shape[1] <= 2
        for other in range(group, min(group + 3, stop)):
            has_tables &= pick.joint_rows[other] == pick.sizes[other]
        if not has_tables:
            _add_group(pick, counts, group, out)
            group += 1
            continue
        for other in range(3):
            stride = pick.sizes[group + other] + 1 if counts.shape[1] == 2 else 0
            start = (group + other) * JOINT_TABLE_SIZE
            low, high, row = counts[group + other, 0], counts[group + other, -1], index[other]
            for column in range(TILE):
                row[column] = low[column] + high[column] * np.uint32(stride) + np.uint32(start)
        joint = pick.joint.reshape(pick.joint.size)
        first_index, second_index, third_index = index[0], index[1], index[2]
        for column in range(TILE):
            out[column] += joint[first_index[column]] + joint[second_index[column]] + joint[third_index[column]]
        group += 3


@jit_no_refcount
def score_tile(
    pick: Pick, criterion: int, counts: np.ndarray, totals: np.ndarray, marginals: np.ndarray, terms: np.ndarray
) -> None:
    """Write to `terms` what `pick` adds to the score of each column of a tile under `criterion`.

    `counts[group, level - 1, column]` is filled for the groups outside the pick's level 0.
    `totals[class, level - 1, column]` ends with a row for all classes together, and `marginals` holds
    `feature_sums` and `feature_class_sums`. Counts index lookup tables, so even those of padding must be valid.
    """
    strata = count_strata(pick, criterion)
    levels = counts.shape[1] + 1
    groups = levels * strata
    size = counts.shape[1] * TILE
    flat = counts.reshape(len(counts), size)
    flat_totals = totals.reshape(len(totals), size)
    for label in range(strata):
        out, first = flat[label], flat[strata + label]
        total = flat_totals[label if strata > 1 else -1]
        for index in range(size):
            out[index] = total[index] - first[index]
        for level in range(2, levels):
            other = flat[level * strata + label]
            for index in range(size):
                out[index] -= other[index]
    pair, triple = pick.scratch_sums[0], pick.scratch_sums[1]
    _sum_groups(pick, counts, 0, groups, triple if strata > 1 else pair)
    for level in range(levels if strata > 1 else 0):
        out, first, second = flat[groups + level], flat[level * strata], flat[level * strata + 1]
        for index in range(size):
            out[index] = first[index] + second[index]
        for label in range(2, strata):
            other = flat[level * strata + label]
            for index in range(size):
                out[index] += other[index]
    if strata > 1:
        _sum_groups(pick, counts, groups, levels, pair)

    n_log_n = pick.c_log_c[-1]
    pick_sum, pick_class_sum, class_sum = pick.sums[PICK_SUM], pick.sums[PICK_CLASS_SUM], pick.sums[CLASS_SUM]
    f_sums, fy_sums = marginals[0], marginals[1]
    if criterion in (MIFS, MRMR):  # -I(f;s)
        for column in range(TILE):
            terms[column] = f_sums[column] + pick_sum - n_log_n - pair[column]
    elif criterion == JMI:  # I(f,s;y)
        for column in range(TILE):
            terms[column] = n_log_n - class_sum - pair[column] + triple[column]
    elif criterion == DISR:  # I(f,s;y) / H(f,s,y), in fixed point
        for column in range(TILE):
            ratio = (n_log_n - class_sum - pair[column] + triple[column]) / (n_log_n - triple[column])
            terms[column] = np.floor(ratio * RATIO_SCALE + 0.5)
    else:  # I(f;s|y) - I(f;s)
        ceiling = 0.0 if criterion == ICAP else np.inf
        shift = class_sum - pick_class_sum + pick_sum - n_log_n
        for column in range(TILE):
            terms[column] = min(ceiling, triple[column] - fy_sums[column] + f_sums[column] - pair[column] + shift)
