"""Equal-frequency binning that is robust to ties."""

import numpy as np
from scipy import sparse

from hpcfs.kernels.jit import jit_no_refcount, kernel
from hpcfs.kernels.simd import allocate_bytes
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.preprocessing.preprocessor import Preprocessor

READ_ELEMENTS = 1 << 18
MIN_BLOCK_COLUMNS = 16
"""The minimum block width, which amortizes the call overhead on data with many samples."""


@jit_no_refcount
def _count_distinct_values(ordered: np.ndarray, zeros: int, values: np.ndarray, cumulative: np.ndarray) -> int:
    """Write the distinct `values` of `ordered` plus `zeros` zeros, with cumulative counts. Return their number."""
    count = total = 0
    previous = np.nan
    for value in ordered:
        if zeros and value >= 0:
            total += zeros
            values[count] = 0.0
            cumulative[count] = total
            count += 1
            zeros = 0
            previous = 0.0
        total += 1
        count += value != previous
        values[count - 1] = value
        cumulative[count - 1] = total
        previous = value
    if zeros:
        values[count] = 0.0
        cumulative[count] = total + zeros
        count += 1
    return count


@jit_no_refcount
def _choose_bin_edges(cumulative: np.ndarray, n_distinct: int, bins: int, ends: np.ndarray) -> int:
    """Write the index of each bin's last distinct value to `ends`, and return the number of bins."""
    if n_distinct <= bins:
        for level in range(n_distinct):
            ends[level] = level
        return n_distinct
    rows = cumulative[n_distinct - 1]
    end = -1
    on_target = True
    for level in range(bins - 1):
        target = (level + 1) * (rows - 1) // bins + 1
        if not on_target:  # ties moved an earlier edge: split the remaining rows evenly
            target = cumulative[end] + (rows - cumulative[end]) // (bins - level)
        end += 1
        while end < n_distinct - bins + level and abs(cumulative[end + 1] - target) <= abs(cumulative[end] - target):
            end += 1
        ends[level] = end
        on_target &= cumulative[end] == target
    ends[bins - 1] = n_distinct - 1
    return bins


@kernel
def _assign_bin_codes(
    flat: np.ndarray, ordered: np.ndarray, starts: np.ndarray, rows: int, bins: int, out: np.ndarray
) -> None:
    """Write the bin code of each of `flat` to the zeroed `out`. Column c starts at `starts[c]` in all three."""
    values = np.empty(rows + 1)
    cumulative = np.empty(rows + 1, np.int64)
    ends = np.empty(bins, np.int64)
    for column in range(len(starts) - 1):
        start, stop = starts[column], starts[column + 1]
        n_distinct = _count_distinct_values(ordered[start:stop], rows - (stop - start), values, cumulative)
        levels = _choose_bin_edges(cumulative, n_distinct, bins, ends)
        column_values, codes = flat[start:stop], out[start:stop]
        zero_level = 0
        for level in range(levels - 1):
            upper_edge = values[ends[level]]
            zero_level += upper_edge < 0
            for row in range(len(codes)):
                codes[row] += column_values[row] > upper_edge
        if zero_level:  # zeros must get code 0; swapping codes does not change mutual information
            for row in range(len(codes)):
                code = codes[row]
                codes[row] = 0 if code == zero_level else zero_level if code == 0 else code


def _bin_block(block: Block, bins: int) -> Block:
    flat, starts = blocks.flatten_columns(block)
    codes = np.zeros(len(flat), np.uint8)
    _assign_bin_codes(flat, blocks.sort_columns(block, flat), starts, block.shape[0], bins, codes)
    if not sparse.issparse(block):
        return codes.reshape(block.shape[::-1])
    binned = blocks.replace_values(block, codes).copy()
    binned.eliminate_zeros()
    return binned


def bin_columns(train: Preprocessor, columns: np.ndarray, bins: int, workers: WorkerGroup = SERIAL_GROUP) -> Block:
    """Return the uint8 bin codes of `columns`, column-major or CSC. Code 0 is the bin that contains zero."""
    if train.samples.matrix.is_mostly_zero:
        chunks = [columns[span] for span in train.samples.split_columns(len(columns))]
        return sparse.hstack(workers.map(lambda chunk: _bin_block(train.transform_columns(chunk), bins), chunks), "csc")
    codes = allocate_bytes((len(columns), len(train)))
    step = max(MIN_BLOCK_COLUMNS, blocks.CACHE_ELEMENTS // len(train))

    def bin_range(start: int, stop: int) -> None:
        for span in train.samples.split_columns(stop - start, READ_ELEMENTS):
            block, out = train.transform_columns(columns[start:stop][span]), codes[start:stop][span]
            for first in range(0, len(out), step):
                out[first : first + step] = _bin_block(block[:, first : first + step], bins)

    workers.fill(codes, bin_range)
    return codes.T
