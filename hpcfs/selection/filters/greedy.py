"""Greedy forward ranking by the six information criteria."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcfs.kernels.jit import jit_no_refcount, kernel
from hpcfs.kernels.simd import load, reduce_max, splat
from hpcfs.matrix.blocks import Block
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup, get_partition
from hpcfs.selection.filters import entropy
from hpcfs.selection.filters.counting import CodeBlock, add_picks, create_block
from hpcfs.selection.filters.entropy import CRITERIA, DISR, JMI, MRMR, TILE
from hpcfs.stage import Record, Stage

WORK_PER_MESSAGE = 50_000
"""Partitioning by columns costs one message per pick, which takes as long as scoring this many columns."""
WORK_PER_STEP = 30_000_000
"""Columns scored per criterion in one step. A job can checkpoint or stop only between steps."""
ROWS_PER_WORK = 200
"""The number of dense rows for which counting a column costs about as much as scoring it."""
BYTES_PER_NONZERO = 12
"""The approximate size of a non-zero in a SparseBlock (CSC and CSR). A dense element takes one byte."""
LANES = 16
COLUMN, SCORE = range(2)


@jit_no_refcount
def _find_best_column(sums: np.ndarray, relevance: np.ndarray, weight: float) -> tuple[int, float]:
    """Return the first column with the highest `relevance * weight + sums`, and that score."""
    best = -np.inf
    best_start = 0
    tail_start = len(sums) - len(sums) % TILE
    for start in range(0, tail_start, TILE):
        top = splat(-np.inf, LANES)
        for offset in range(start, start + TILE, LANES):
            top = max(top, load(relevance, offset, LANES) * weight + load(sums, offset, LANES))
        if reduce_max(top) > best:
            best = reduce_max(top)
            best_start = start
    best = -np.inf
    winner = 0
    for start in (best_start, tail_start):
        for column in range(start, min(start + TILE, len(sums))):
            if relevance[column] * weight + sums[column] > best:
                best = relevance[column] * weight + sums[column]
                winner = column
    return winner, best


class _Shard(NamedTuple):
    """One worker's state, for the criteria from `first` and the columns from `offset`."""

    block: CodeBlock
    scratch: entropy.PickSet
    batch_size: int
    sums: np.ndarray
    relevance: np.ndarray
    first: int
    offset: int


@kernel
def _pick_next(shard: _Shard, criteria: np.ndarray, picks: np.ndarray, done: int, out: np.ndarray) -> None:
    """Write the next picks of `shard`, after the first `done` of `picks`, to `out[criterion, i]` as (column, score)."""
    block, scratch, batch_size, sums, relevance, first, offset = shard
    columns = np.empty(len(sums), np.int64)
    for lane in range(len(sums)):
        columns[lane] = picks[first + lane, done - 1]
    for start in range(0, len(sums), batch_size):
        stop = start + batch_size
        for step in range(out.shape[1]):
            picked = done + step
            if picked:
                add_picks(block, scratch, criteria[first:][start:stop], columns[start:stop], sums[start:stop])
            for lane in range(start, stop):
                criterion, running, weight = criteria[first + lane], sums[lane], 1.0
                if picked:
                    if 0 <= columns[lane] - offset < len(running):
                        running[columns[lane] - offset] = -np.inf
                    weight = 0.0 if criterion in (JMI, DISR) else picked if criterion == MRMR else 1.0
                winner, score = _find_best_column(running, relevance, weight)
                columns[lane] = out[first + lane, step, COLUMN] = winner + offset
                out[first + lane, step, SCORE] = score


@kernel
def _record_winners(candidates: np.ndarray, picks: np.ndarray, done: int) -> int:
    """Append the best `candidates` to `picks`, and return the new pick count. Ties go to the lowest rank and column.

    `candidates` is workers x criteria x new picks x (column, score).
    """
    for lane in range(len(picks)):
        for step in range(candidates.shape[2]):
            best = 0
            for rank in range(len(candidates)):
                best = rank if candidates[rank, lane, step, SCORE] > candidates[best, lane, step, SCORE] else best
            picks[lane, done + step] = candidates[best, lane, step, COLUMN]
    return done + candidates.shape[2]


class Picks(NamedTuple):
    picks: np.ndarray
    """Criteria x column indices, in order of selection."""


class GreedyRanking(Stage[Picks]):
    """The first `count` picks of each criterion among binned columns.

    Workers split the criteria, which needs few messages. If that would leave too many idle,
    they split the columns instead, and reduce to the best candidate after each pick.
    """

    def __init__(
        self, codes: Block, y: np.ndarray, criteria: Sequence[str], count: int, workers: WorkerGroup = SERIAL_GROUP
    ):
        rows, n_columns = codes.shape
        if sparse.issparse(codes) and codes.nnz * BYTES_PER_NONZERO > rows * n_columns:
            codes = codes.toarray(order="F")
        self.codes, self.y, self.workers = codes, y, workers
        self.marginals = entropy.compute_marginals(codes, y)
        self.criteria = np.array([CRITERIA.index(name) for name in criteria])
        self.picks = np.zeros((len(criteria), min(count, n_columns)), np.int64)
        self.done = 0
        self.cost = n_columns * (1 if sparse.issparse(codes) else 1 + rows // ROWS_PER_WORK)
        by_criteria = self.cost * -(-len(criteria) // workers.size)
        by_columns = self.cost * len(criteria) / workers.size + WORK_PER_MESSAGE
        self.by_columns = by_columns < by_criteria and n_columns >= workers.size
        self.n_shards = workers.size if self.by_columns else min(workers.size, len(criteria))
        self._initial_sums = np.zeros((len(criteria), n_columns))
        self._shards: dict[int, _Shard] = {}

    def _get_slices(self, rank: int) -> tuple[slice, slice]:
        """Return the criteria and the columns that `rank` computes."""
        if self.by_columns:
            return slice(0, None), slice(*get_partition(self.codes.shape[1], rank, self.n_shards))
        return slice(*get_partition(len(self.criteria), rank, self.n_shards)), slice(0, None)

    def _get_shard(self, rank: int) -> _Shard:
        if rank not in self._shards:
            criteria, columns = self._get_slices(rank)
            block = create_block(self.codes, self.marginals, columns)
            sums, relevance = self._initial_sums[criteria, columns].copy(), self.marginals.relevance[columns]
            batch_size = 1 if sparse.issparse(self.codes) else len(sums)
            scratch = entropy.allocate_picks(self.y, self.marginals.counts.shape[2], batch_size)
            self._shards[rank] = _Shard(block, scratch, batch_size, sums, relevance, criteria.start, columns.start)
        return self._shards[rank]

    @property
    def progress(self) -> float:
        return self.done / self.picks.shape[1]

    def step(self) -> None:
        picks = min(self.picks.shape[1] - self.done, 1 + WORK_PER_STEP // self.cost)
        batch_size = 1 if self.by_columns else picks
        candidates = np.full((self.n_shards, len(self.criteria), batch_size, 2), -np.inf)

        def advance_shard(rank: int, _: int) -> None:
            _pick_next(self._get_shard(rank), self.criteria, self.picks, self.done, candidates[rank])

        for _ in range(picks // batch_size):
            self.workers.fill(candidates, advance_shard)
            self.done = _record_winners(candidates, self.picks, self.done)

    def get_state(self) -> Record:
        sums = self._initial_sums.copy()
        views = [sums[self._get_slices(rank)] for rank in range(self.n_shards)]
        buffer = np.zeros((self.n_shards, max(view.size for view in views)))

        def copy_sums(rank: int, _: int) -> None:
            buffer[rank, : views[rank].size] = self._get_shard(rank).sums.ravel()

        self.workers.fill(np.empty((self.n_shards, 0)), copy_sums)
        for view, values in zip(views, self.workers.gather(buffer)):
            view[:] = values[: view.size].reshape(view.shape)
        return {"picks": self.picks, "done": self.done, "sums": sums}

    def set_state(self, state: Record) -> None:
        self.picks, self.done, self._initial_sums = state["picks"], state["done"], state["sums"]

    def get_result(self) -> Picks:
        return Picks(self.picks)

    def get_placeholder_result(self) -> Picks:
        """Return shifted copies of the relevance ranking: criteria agree on about two thirds of their picks."""
        lanes, count = self.picks.shape
        order = np.argsort(-self.marginals.relevance)
        return Picks(np.array([np.roll(order, -(lane * count // 3))[:count] for lane in range(lanes)]))
