"""The competitive swarm optimizer: particles compete in pairs, and each loser learns from its winner.

Workers split the dimensions by fixed blocks. Random numbers are a hash of (generation, particle, dimension),
so only masks and scores are communicated.
"""

from typing import NamedTuple

import numpy as np

from hpcfs.kernels.jit import jit_no_refcount, kernel
from hpcfs.kernels.simd import Lanes, allocate_aligned, load, reduce_sum, splat, store, to_bitmask, to_float, where
from hpcfs.parallel.groups import SERIAL_GROUP
from hpcfs.selection.search.base import is_better
from hpcfs.selection.search.masks import PackedMasks, pack_masks, threshold_with_cap
from hpcfs.selection.search.public import Problem, Search
from hpcfs.selection.swarm import fuzzy
from hpcfs.stage import Record

BLOCK = 256
"""Dimensions per block. It is fixed, so that sums do not depend on the number of workers."""
WORD_BITS = 64
BLOCK_WORDS = BLOCK // WORD_BITS
MIN_PARALLEL_BLOCKS = 8
"""The minimum block count for parallel updates; with fewer, communication costs more than it saves."""
LANES, SUM_LANES = 16, 32
INITIAL_VELOCITY_RANGE = 0.2
"""The width of the range of initial velocities, centered on zero: small relative to the range of positions."""
FLUSH = 2.0**-60
"""An offset that, added and subtracted, flushes to zero values that would decay into slow subnormal numbers."""
COARSE_FLUSH = 1
"""An offset that, added and subtracted, rounds to a multiple of 2**-24, whose square is not subnormal."""
THRESHOLD_BOUND = 2
"""A value above every feature's threshold, but below the infinite thresholds of padding."""
MAX_VARIANCE = 0.25  # of numbers in 0..1
NO_WINNER = -1
WINNER, LOSER = range(2)
SCORE, SIZE = range(2)
GOLDEN, MURMUR_1, MURMUR_2 = 0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35
"""Hash multipliers: a prime near 2**32 over the golden ratio, and those of the MurmurHash3 finalizer."""
_LANE_INDICES = np.arange(LANES, dtype=np.uint32)


class _Swarm(NamedTuple):
    positions: np.ndarray
    """Blocks x particles x BLOCK, like the velocities."""
    velocities: np.ndarray
    means: np.ndarray
    """Blocks x BLOCK, like the thresholds."""
    thresholds: np.ndarray
    lane_indices: np.ndarray


@jit_no_refcount
def _hash_uniforms(keys: np.ndarray, dimensions: Lanes) -> tuple[Lanes, Lanes]:
    """Return two vectors of uniform numbers in (0, 1), 16 bits each, from an integer hash."""
    mixed = (dimensions + keys[0]) * GOLDEN
    mixed = (mixed ^ (mixed >> 16) ^ keys[1]) * MURMUR_1
    mixed = (mixed ^ (mixed >> 13)) * MURMUR_2
    mixed = mixed ^ (mixed >> 16)
    return (to_float(mixed >> 16) + 0.5) * 2.0**-16, (to_float(mixed & 0xFFFF) + 0.5) * 2.0**-16


@kernel
def _move_losers(
    swarm: _Swarm, first: int, pairs: np.ndarray, keys: np.ndarray, r1: np.ndarray, phi: float, out: np.ndarray
) -> None:
    """Update the losers of `pairs` (or initialize them, if they have no winner) in the blocks from `first`.

    Each pair has two 32-bit `keys` for its random numbers, and an inertia `r1`.
    A block's row of `out` gets the losers' masks, and then the sum of its dimensions' variances.
    """
    positions, velocities, means, thresholds, lanes = swarm
    variances = out.view(np.float64)
    for block in range(first, first + len(out)):
        x, v = positions[block], velocities[block]
        masks = out[block - first]
        for pair in range(len(pairs)):
            winner, loser = pairs[pair, WINNER], pairs[pair, LOSER]
            key = keys[pair]
            word = 0
            for dim in range(0, BLOCK, LANES):
                r2, r3 = _hash_uniforms(key, load(lanes, 0, LANES) + (block * BLOCK + dim))
                if winner == NO_WINNER:
                    position = r2
                    velocity = (r3 - 0.5) * INITIAL_VELOCITY_RANGE
                else:
                    position = load(x, loser * BLOCK + dim, LANES)
                    velocity = load(v, loser * BLOCK + dim, LANES) * r1[pair]
                    velocity = velocity + r2 * (load(x, winner * BLOCK + dim, LANES) - position)
                    velocity = velocity + r3 * phi * (load(means, block * BLOCK + dim, LANES) - position)
                    position = min(max(position + velocity, 0), 1)
                store(v, loser * BLOCK + dim, velocity + FLUSH - FLUSH)
                store(x, loser * BLOCK + dim, position + FLUSH - FLUSH)
                word |= to_bitmask(position > load(thresholds, block * BLOCK + dim, LANES)) << (dim % WORD_BITS)
                if dim % WORD_BITS == WORD_BITS - LANES:  # the word is full
                    masks[pair * BLOCK_WORDS + dim // WORD_BITS] = word
                    word = 0
        variance = 0.0
        for dim in range(0, BLOCK, SUM_LANES):
            origin = load(x, dim, SUM_LANES)
            sums = squares = splat(np.float32(0), SUM_LANES)
            for particle in range(len(x)):
                deviation = load(x, particle * BLOCK + dim, SUM_LANES) - origin + COARSE_FLUSH - COARSE_FLUSH
                sums = sums + deviation
                squares = squares + deviation * deviation
            store(means, block * BLOCK + dim, origin + sums / len(x))
            is_feature = load(thresholds, block * BLOCK + dim, SUM_LANES) < THRESHOLD_BOUND
            variance += reduce_sum(where(is_feature, squares - sums * sums / len(x), 0)) / len(x)
        variances[block - first, -1] = variance


class CompetitiveSwarm(Search):
    """Competitive swarm search. A feature is selected where a particle's position exceeds its threshold."""

    thresholds: np.ndarray
    particles: int = 100
    phi: float = 0.1
    fuzzy_inertia: bool = True

    traces = ("diversity", "r1")
    is_distributed = True

    def start(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem = problem
        blocks = -(-problem.n_features // BLOCK)
        # A cap ranks all dimensions of a particle together, so a capped swarm runs serially.
        is_parallel = problem.max_features is None and blocks >= MIN_PARALLEL_BLOCKS
        self.workers = problem.workers if is_parallel else SERIAL_GROUP
        self.positions = allocate_aligned((blocks, self.particles, BLOCK), np.float32)
        self.velocities = allocate_aligned(self.positions.shape, np.float32)
        self.means = allocate_aligned((blocks, BLOCK), np.float32)
        self.padded_thresholds = allocate_aligned((blocks, BLOCK), np.float32)
        self.padded_thresholds[:] = np.inf
        self.padded_thresholds.ravel()[: problem.n_features] = self.thresholds
        self.results = np.zeros((self.particles, 2))
        self.diversity = 0.0
        self.generations = max(1, -(-(problem.budget - self.particles) // (self.particles // 2)))

    def _draw_pairs(self, rng: np.random.Generator) -> np.ndarray:
        """Return rows of (winner, loser). At the start every particle is a loser, with NO_WINNER."""
        if not self.problem.generation:
            return np.stack([np.full(self.particles, NO_WINNER), np.arange(self.particles)], axis=1)
        pairs = rng.permutation(self.particles)[: self.particles // 2 * 2].reshape(-1, 2)
        is_swapped = is_better(self.results[pairs[:, LOSER]], self.results[pairs[:, WINNER]])
        return np.where(is_swapped[:, None], pairs[:, ::-1], pairs)

    def ask(self, rng: np.random.Generator) -> PackedMasks:
        problem = self.problem
        pairs = self._draw_pairs(rng)[: problem.budget - problem.used]
        keys = rng.integers(1 << 32, size=(len(pairs), 2), dtype=np.uint32)
        if self.fuzzy_inertia:
            r1 = np.full(len(pairs), fuzzy.compute_inertia(problem.generation / self.generations, self.diversity))
        else:
            r1 = rng.random(len(pairs))
        self.losers = pairs[:, LOSER]
        self.r1 = float(r1.mean())
        return PackedMasks(self.move_losers(pairs, keys, r1))

    def move_losers(self, pairs: np.ndarray, keys: np.ndarray, r1: np.ndarray) -> np.ndarray:
        swarm = _Swarm(self.positions, self.velocities, self.means, self.padded_thresholds, _LANE_INDICES)
        out = np.empty((len(self.positions), len(pairs) * BLOCK_WORDS + 1), np.uint64)
        self.workers.fill(out, lambda first, end: _move_losers(swarm, first, pairs, keys, r1, self.phi, out[first:end]))
        variance = float(out[:, -1].copy().view(np.float64).sum())
        self.diversity = max(0.0, variance / MAX_VARIANCE / self.problem.n_features)
        if self.problem.max_features is not None:
            margins = self.positions.swapaxes(0, 1)[pairs[:, LOSER]] - self.padded_thresholds
            return pack_masks(threshold_with_cap(margins.reshape(len(pairs), -1), self.problem.max_features))
        return np.ascontiguousarray(out[:, :-1].view(f"V{BLOCK // 8}").T).view(np.uint64)

    def tell(self, subsets: PackedMasks, scores: np.ndarray) -> None:
        self.results[self.losers, SCORE] = scores
        self.results[self.losers, SIZE] = np.bitwise_count(subsets.masks).sum(axis=1)

    def state(self) -> Record:
        gathered = {name: self.workers.gather(getattr(self, name)) for name in ("positions", "velocities", "means")}
        return gathered | {"results": self.results, "diversity": self.diversity}
