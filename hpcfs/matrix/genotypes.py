"""Genotypes packed four to a byte, in the codes of PLINK's .bed files, and their products with vectors."""

from typing import NamedTuple

import numpy as np

from hpcfs.kernels import genotypes as kernels
from hpcfs.kernels.genotypes import CHUNK_BYTES, VECTOR_MULTIPLE

VALUES = np.array([2, np.nan, 1, 0], np.float32)
"""The allele count of each code."""
MISSING_CODE = 1
MAX_DIGIT = 127
_CODES = np.array([3, 2, 0, MISSING_CODE], np.uint8)


def pad_codes(codes: np.ndarray) -> np.ndarray:
    """Return a copy of `codes` (columns x bytes) whose columns are whole SIMD chunks."""
    padded = np.zeros((len(codes), codes.shape[1] + -codes.shape[1] % CHUNK_BYTES), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return padded


def pack_values(block: np.ndarray) -> np.ndarray:
    """Return the padded codes, columns x bytes, of a rows x columns `block` of 0, 1, 2 and NaN."""
    codes = np.pad(_CODES[np.fmin(block.T, 3).astype(np.uint8)], [(0, 0), (0, -len(block) % 4)])
    return pad_codes(codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6)


def flip_alleles(codes: np.ndarray, is_flipped: np.ndarray) -> np.ndarray:
    """Return `codes` with the counts 0 and 2 exchanged in the columns where `is_flipped` is True."""
    is_homozygous = ~(codes ^ codes >> 1) & 0x55
    return codes ^ is_homozygous * (3 * is_flipped[:, None]).astype(np.uint8)


def unpack_codes(codes: np.ndarray, positions: np.ndarray, tables: np.ndarray = VALUES) -> np.ndarray:
    """Return rows x columns values at `positions`. `tables` has the value of each code, for all or for each column."""
    out, tables = np.empty((len(codes), len(positions)), np.float32), np.broadcast_to(tables, (len(codes), 4))
    kernels.decode_columns(codes, positions.astype(np.uint32), np.array(tables, np.float32, order="C"), out)
    return out.T


def _compute_width(position_count: int) -> int:
    return CHUNK_BYTES * -(-position_count // (4 * CHUNK_BYTES))


class DigitVectors(NamedTuple):
    """Vectors of 8-bit integers over the positions of a packed column, in the layouts that the kernels read."""

    interleaved: np.ndarray
    by_position: np.ndarray
    totals: np.ndarray

    @classmethod
    def from_digits(cls, digits: np.ndarray) -> DigitVectors:
        """Convert `digits`, which is vectors x positions."""
        padding = (0, -len(digits) % VECTOR_MULTIPLE), (0, 4 * _compute_width(digits.shape[1]) - digits.shape[1])
        padded = np.pad(digits.astype(np.int8), padding)
        interleaved = padded.reshape(len(padded), -1, CHUNK_BYTES, 4).swapaxes(2, 3)
        return cls(np.ascontiguousarray(interleaved), np.ascontiguousarray(padded.T), digits.sum(axis=1, dtype=int))

    def multiply(self, codes: np.ndarray, allele_mask: int = kernels.ALL_ALLELES) -> np.ndarray:
        """Return columns x vectors products with the allele counts, in which a missing genotype counts as 1."""
        products = np.zeros((len(codes), len(self.interleaved)), np.int64)
        kernels.multiply_codes(codes, self.interleaved, allele_mask, products)
        return products[:, : len(self.totals)]

    def sum_over_missing(self, codes: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(codes), len(self.interleaved)), np.int32)
        kernels.sum_over_missing(codes.view(np.int64), self.by_position, sums)
        return sums[:, : len(self.totals)]


def tabulate_counts(sizes: np.ndarray, products: np.ndarray, doubled: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Return the count of each code along a new last axis, from the three kinds of product with 0/1 vectors."""
    twos, ones = doubled // 2, products - doubled - missing
    return np.stack([twos, missing, ones, sizes - twos - ones - missing], axis=-1)


def count_codes(codes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return columns x 4 counts of each code at the distinct `positions`."""
    mask = np.zeros((1, 4 * codes.shape[1]), np.int8)
    mask[0, positions] = 1
    vectors = DigitVectors.from_digits(mask)
    products, doubled = vectors.multiply(codes), vectors.multiply(codes, kernels.HOMOZYGOUS_ALLELES)
    return tabulate_counts(vectors.totals, products, doubled, vectors.sum_over_missing(codes))[:, 0]


def compute_moments(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation after mean imputation, from `counts` of each code."""
    twos, missing, ones, zeros = np.moveaxis(counts, -1, 0).astype(float)
    observed = np.maximum(1, twos + ones + zeros)
    squares = (twos * ones + ones * zeros + 4 * twos * zeros) / observed  # exactly 0 for a constant column
    return (2 * twos + ones) / observed, np.sqrt(squares / (twos + ones + zeros + missing))


def standardize_codes(codes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return rows x columns allele counts with mean 0 and variance 1. Missing and constant values are 0."""
    means, deviations = compute_moments(count_codes(codes, positions))
    tables = np.nan_to_num(VALUES - means[:, None]) / np.where(deviations > 0, deviations, np.inf)[:, None]
    return unpack_codes(codes, positions, tables)
