"""The one pass that validates a matrix that stays in its file. Each worker reads its own range of columns."""

import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_hexdigest

from hpcfs.errors import format_duration
from hpcfs.matrix import blocks
from hpcfs.matrix.base import ColumnStatistics
from hpcfs.matrix.file_array import FileArray
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup, plan_blocks

log = logging.getLogger("hpcfs")
GENOTYPES_PER_ELEMENT = 16
"""The number of packed genotypes in the space of one single-precision value."""
BLOCKS_PER_STEP = 16
"""The blocks that a worker reads between progress checks: about 128 MB."""
FIRST_LOG_SECONDS, LOG_SECONDS = 2.0, 10.0


class Survey(NamedTuple):
    statistics: ColumnStatistics
    nonzero_count: int
    is_single_precision: bool
    """True if float32 holds every value exactly."""
    digest: str
    findings: list
    """What the caller's `Inspector` returned for each block."""


type Inspector = Callable[[int, np.ndarray], object]
"""A picklable function of a block's first column and its values."""


def _apply_to_blocks[R](function: Callable[[FileArray, slice], R], X: FileArray, parts: list[slice]) -> list[R]:
    return [function(X, part) for part in parts]


def _map_file_blocks[R](function: Callable[[FileArray, slice], R], X: FileArray, workers: WorkerGroup) -> list[R]:
    """Return `function(X, columns)` for each block of columns, in order, and log the progress of a long pass."""
    max_elements = blocks.BLOCK_ELEMENTS * (GENOTYPES_PER_ELEMENT if X.holds_genotypes else 1)
    parts = list(blocks.split_columns(*X.shape, max_elements))
    results: dict[int, R] = {}
    is_done, start, next_log_time = np.zeros(len(parts), bool), time.monotonic(), FIRST_LOG_SECONDS
    while not is_done.all():
        planned = plan_blocks(is_done, workers.size, BLOCKS_PER_STEP)
        items = [[parts[index] for index in indices] for indices in planned]
        for indices, values in zip(planned, workers.map(partial(_apply_to_blocks, function, X), items)):
            results.update(zip(indices.tolist(), values))
            is_done[indices] = True
        if (elapsed := time.monotonic() - start) > next_log_time and (fraction := is_done.mean()) < 1:
            remaining = format_duration(elapsed * (1 - fraction) / fraction)
            log.info("%3.0f%%  of the data checked, about %s left", 100 * fraction, remaining)
            next_log_time = elapsed + LOG_SECONDS
    return [results[index] for index in range(len(parts))]


def _survey_genotypes(X: FileArray, part: slice) -> Survey:
    from hpcfs.matrix import genotypes  # `hpcfs status` starts without Numba

    codes = genotypes.pad_codes(X.read_packed_columns(np.arange(part.start, part.stop)))
    counts = genotypes.count_codes(codes, X.source_rows)
    present = np.where(counts > 0, genotypes.VALUES, np.nan)
    statistics = ColumnStatistics(*blocks.compute_column_range(present.T), counts[:, genotypes.MISSING_CODE])
    return Survey(statistics, len(codes) * len(X), True, xxh3_128_hexdigest(codes.data), [])


def _hash_block(block: np.ndarray) -> str:
    return xxh3_128_hexdigest(np.ascontiguousarray(block.T).data)


def _combine_digests(digests: Iterable[str], rows: np.ndarray) -> str:
    return xxh3_128_hexdigest("".join(digests).encode() + rows.astype(np.int64).tobytes())


def compute_digest(X: blocks.Block) -> str:
    """Return the digest of a dense matrix, which is the same in memory as in its file."""
    if isinstance(X, FileArray):
        return survey_file(X).digest
    return _combine_digests((_hash_block(block) for _, block in blocks.iter_blocks(X)), np.arange(len(X)))


def _survey_values(inspect: Inspector | None, X: FileArray, part: slice) -> Survey:
    block = X[:, part]
    statistics, digest = ColumnStatistics(*blocks.summarize_columns(block)), _hash_block(block)
    findings = [inspect(part.start, block)] if inspect else []
    return Survey(statistics, int(np.count_nonzero(block != 0)), blocks.is_single_precision(block), digest, findings)


def survey_file(X: FileArray, workers: WorkerGroup = SERIAL_GROUP, inspect: Inspector | None = None) -> Survey:
    """Return the survey of X. Only the first call reads the file. Packed genotypes are not passed to `inspect`."""
    if "survey" not in X.summaries:
        parts = _map_file_blocks(
            _survey_genotypes if X.holds_genotypes else partial(_survey_values, inspect), X, workers
        )
        statistics, nonzero_counts, are_single_precision, digests, findings = zip(*parts)
        digest = _combine_digests(digests, X.source_rows if X.holds_genotypes else np.arange(len(X)))
        merged, found = ColumnStatistics(*map(np.concatenate, zip(*statistics))), list(chain(*findings))
        X.summaries["survey"] = Survey(merged, sum(nonzero_counts), all(are_single_precision), digest, found)
    return X.summaries["survey"]
