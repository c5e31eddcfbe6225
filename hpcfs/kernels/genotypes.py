"""Kernels on packed genotypes: columns x bytes of PLINK's two-bit codes. All sums are exact integers."""

import numpy as np

from hpcfs.kernels.jit import jit_no_refcount, kernel
from hpcfs.kernels.simd import (
    Lanes,
    find_first_set,
    load,
    multiply_add_bytes,
    reduce_integer_sum,
    sign_extend,
    splat,
    store,
)

CHUNK_BYTES = 32
"""The bytes in one SIMD load. A column's length is a multiple of it."""
TILE_BYTES = 16 * CHUNK_BYTES
"""The bytes of a column that 16-bit lanes can accumulate: 16 chunks x 8 products x 2 x 127 is below 2**15."""
TILE_COLUMNS = 32
"""The columns of a tile, which stays in the L1 cache for all vectors."""
VECTOR_MULTIPLE = 4
"""The number of vectors that are multiplied at once."""
ALL_ALLELES, HOMOZYGOUS_ALLELES = 0xFF, 0xAA
"""Bit masks of four allele counts: one keeps them all, and one keeps only the counts of 2."""


@jit_no_refcount
def _accumulate_chunk(counts: tuple[Lanes, ...], digits: np.ndarray, offset: int, total: Lanes) -> Lanes:
    total = multiply_add_bytes(counts[0], load(digits, offset, CHUNK_BYTES), total)
    total = multiply_add_bytes(counts[1], load(digits, offset + CHUNK_BYTES, CHUNK_BYTES), total)
    total = multiply_add_bytes(counts[2], load(digits, offset + 2 * CHUNK_BYTES, CHUNK_BYTES), total)
    return multiply_add_bytes(counts[3], load(digits, offset + 3 * CHUNK_BYTES, CHUNK_BYTES), total)


@kernel
def multiply_codes(codes: np.ndarray, digits: np.ndarray, allele_mask: int, products: np.ndarray) -> None:
    """Add each column's allele counts times each row of `digits` to `products`. A missing genotype counts as 1.

    `digits` is vectors x chunks x (position in a byte) x (byte in a chunk), of 8-bit integers.
    """
    width = codes.shape[1]
    tile_count = -(-width // TILE_BYTES)
    for index in range(-(-len(codes) // TILE_COLUMNS) * tile_count):
        first, tile = index // tile_count * TILE_COLUMNS, index % tile_count * TILE_BYTES
        for vector in range(0, len(digits), VECTOR_MULTIPLE):
            for column in range(first, min(first + TILE_COLUMNS, len(codes))):
                s0 = s1 = s2 = s3 = splat(np.int16(0), 16)
                for byte in range(tile, min(tile + TILE_BYTES, width), CHUNK_BYTES):
                    inverted = load(codes, column * width + byte, CHUNK_BYTES) ^ 0xFF
                    packed = (inverted - (inverted >> 1 & 0x55)) & allele_mask
                    counts = packed & 3, packed >> 2 & 3, packed >> 4 & 3, packed >> 6
                    offset = 4 * (vector * width + byte)
                    s0 = _accumulate_chunk(counts, digits, offset, s0)
                    s1 = _accumulate_chunk(counts, digits, offset + 4 * width, s1)
                    s2 = _accumulate_chunk(counts, digits, offset + 8 * width, s2)
                    s3 = _accumulate_chunk(counts, digits, offset + 12 * width, s3)
                products[column, vector] += reduce_integer_sum(sign_extend(s0))
                products[column, vector + 1] += reduce_integer_sum(sign_extend(s1))
                products[column, vector + 2] += reduce_integer_sum(sign_extend(s2))
                products[column, vector + 3] += reduce_integer_sum(sign_extend(s3))


@kernel
def sum_over_missing(words: np.ndarray, digits: np.ndarray, sums: np.ndarray) -> None:
    """Add to `sums` the rows of `digits` (positions x vectors) at which each column of 64-bit `words` is missing."""
    vector_count = digits.shape[1]
    positions, nonzero_words = np.empty(32 * words.shape[1], np.int64), np.empty(words.shape[1] + 1, np.int64)
    masks = np.empty(words.shape[1], np.int64)
    for column in range(len(words)):
        word_count = position_count = 0
        for index in range(words.shape[1]):  # branch-free, since few words have a missing genotype
            masks[index] = words[column, index] & ~(words[column, index] >> 1) & 0x5555555555555555
            nonzero_words[word_count] = index
            word_count += masks[index] != 0
        for index in nonzero_words[:word_count]:
            mask = masks[index]
            while mask:
                positions[position_count] = 32 * index + (find_first_set(mask) >> 1)
                position_count += 1
                mask &= mask - 1
        for vector in range(0, vector_count, VECTOR_MULTIPLE):
            total = load(sums, column * vector_count + vector, VECTOR_MULTIPLE)
            for index in range(position_count):
                total = total + sign_extend(load(digits, positions[index] * vector_count + vector, VECTOR_MULTIPLE))
            store(sums, column * vector_count + vector, total)


@kernel
def decode_columns(codes: np.ndarray, positions: np.ndarray, tables: np.ndarray, out: np.ndarray) -> None:
    """Write to `out` (columns x rows) each column's entry of `tables` for its code at each of `positions`."""
    two, three = np.uint32(2), np.uint32(3)
    for column in range(len(codes)):
        packed, table, values = codes[column], tables[column], out[column]
        for row in range(len(positions)):
            position = positions[row]
            values[row] = table[np.uint32(packed[position >> two] >> (position & three) * two) & three]
