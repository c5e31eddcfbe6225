"""Subsets as bit masks of 64 features per word: the format for scoring and for messages."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_CACHED_SCORES = 200_000
"""The size above which the score cache is cleared, to bound memory."""


class PackedMasks(NamedTuple):
    """Bit masks, which a compiled search may return from `ask` and receive in `tell` instead of Booleans."""

    masks: np.ndarray


def pack_masks(subsets: np.ndarray) -> np.ndarray:
    """Pack the Boolean `subsets` (subsets x features) into uint64 masks."""
    masks = np.zeros((len(subsets), -(-subsets.shape[1] // 64) * 8), np.uint8)
    masks[:, : -(-subsets.shape[1] // 8)] = np.packbits(subsets, axis=1, bitorder="little")
    return masks.view(np.uint64)


def unpack_mask(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))


def threshold_with_cap(margins: np.ndarray, cap: int | None) -> np.ndarray:
    """Return `margins > 0`, keeping at most the `cap` largest entries of each row."""
    if cap is None or cap >= margins.shape[1]:
        return margins > 0
    cutoff = np.partition(margins, -cap - 1, axis=1)[:, -cap - 1, None]
    return margins > np.maximum(0, cutoff)


def memoize_scores(evaluate: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """Wrap `evaluate` in a cache keyed by a 64-bit hash of each mask. A converging swarm repeats half its subsets."""
    cache: dict[int, list[float]] = {}

    def evaluate_cached(masks: np.ndarray) -> np.ndarray:
        if not masks.size:
            return evaluate(masks)
        if len(cache) > MAX_CACHED_SCORES:
            cache.clear()
        keys = [*map(hash, np.ascontiguousarray(masks).view(f"V{masks[0].nbytes}").ravel().tolist())]
        if missing := {key: row for row, key in enumerate(keys) if key not in cache}:
            cache.update(zip(missing, evaluate(masks[[*missing.values()]]).tolist()))
        return np.array([cache[key] for key in keys])

    return evaluate_cached
