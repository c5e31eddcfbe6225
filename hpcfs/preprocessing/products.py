"""Products of preprocessed columns with vectors, for several training splits in one read of the matrix."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcfs.kernels.algebra import LANES
from hpcfs.kernels.genotypes import HOMOZYGOUS_ALLELES
from hpcfs.kernels.sparse import multiply_block
from hpcfs.matrix import blocks, genotypes
from hpcfs.matrix.base import FeatureMatrix
from hpcfs.matrix.blocks import Block
from hpcfs.matrix.genotypes import MAX_DIGIT, DigitVectors
from hpcfs.matrix.storage import wrap_array
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.preprocessing.ranking import approximate_ranks

TILE_ELEMENTS = 1 << 18
"""The number of values that are preprocessed at a time, few enough to stay in the CPU cache."""
DIGIT_BASE = 2 * MAX_DIGIT
"""The ratio of the units of a vector's first and second digits."""


class Query(NamedTuple):
    """A request for the products of `vectors` with the standardized columns of `train`, after `scaling`."""

    train: Preprocessor
    scaling: str
    vectors: np.ndarray
    """Vectors x rows."""
    precise_count: int = 0
    """The number of leading vectors that are rounded to 16 bits for genotypes. The others are rounded to 8 bits."""
    combine_rows: Callable[[Block], Block] | None = None
    """A linear map from the rows to the units of `vectors`. Columns are then neither centered nor scaled."""

    @property
    def is_packed(self) -> bool:
        return self.train.is_additive(self.scaling) and self.combine_rows is None


class Products(NamedTuple):
    values: np.ndarray
    """Vectors x columns."""
    sum_squares: np.ndarray
    """Each column's sum of squares, which is 0 if the column is constant."""


class _PackedMultiplier:
    """Multiplies packed genotypes by rounded vectors. Integer sums make a split's result independent of the others."""

    def __init__(self, queries: Sequence[Query], position_count: int) -> None:
        self.queries, self.units, digits, masks = queries, [], [], []
        for query in queries:
            units = np.maximum(np.abs(query.vectors).max(axis=1, keepdims=True), np.finfo(np.float32).tiny) / MAX_DIGIT
            scaled = query.vectors / units
            remainders = DIGIT_BASE * (scaled - scaled.round())[: query.precise_count]
            placed = np.zeros((1 + len(scaled) + len(remainders), position_count), np.int8)
            placed[:, query.train.samples.matrix.packed_positions] = np.vstack(
                [np.ones(scaled.shape[1], np.int8), scaled.round().astype(np.int8), remainders.round().astype(np.int8)]
            )
            self.units.append(units.astype(float))
            digits.append(placed)
            masks.append(placed[0])
        self.starts = np.cumsum([0, *map(len, digits)])
        self.vectors, self.masks = (
            DigitVectors.from_digits(np.vstack(digits)),
            DigitVectors.from_digits(np.array(masks)),
        )

    def multiply(self, codes: np.ndarray) -> list[Products]:
        sums, missing = self.vectors.multiply(codes).T, self.vectors.sum_over_missing(codes).T
        doubled, totals, results = self.masks.multiply(codes, HOMOZYGOUS_ALLELES).T, self.vectors.totals, []
        for index, (query, units, mask) in enumerate(zip(self.queries, self.units, self.starts)):
            counts = genotypes.tabulate_counts(totals[mask], sums[mask], doubled[index], missing[mask])
            (means, deviations), own = genotypes.compute_moments(counts), slice(mask + 1, self.starts[index + 1])
            centered = sums[own] - missing[own] - means * (totals[own, None] - missing[own])
            centered[: query.precise_count] += centered[len(units) :] / DIGIT_BASE
            values = units * centered[: len(units)] / np.where(deviations > 0, deviations, np.inf)
            results.append(Products(values, totals[mask] * (deviations > 0.0)))
        return results


class _BlockMultiplier:
    """Multiplies unpacked blocks by the vectors of one query."""

    def __init__(self, query: Query) -> None:
        self.query, self.totals = query, query.vectors.sum(axis=1)

    @cached_property
    def _padded_vectors(self) -> np.ndarray:
        """Rows x vectors in single precision, padded to whole SIMD vectors."""
        padding = (0, 0), (0, -len(self.totals) % LANES)
        return np.pad(np.ascontiguousarray(self.query.vectors.T, np.float32), padding)

    def _multiply_vectors(self, X: Block) -> np.ndarray:
        if X.dtype != np.float32:
            return self.query.vectors @ X
        return multiply_block(X, self._padded_vectors, len(self.totals)).T

    def multiply(self, X: Block, means: np.ndarray, sum_squares: np.ndarray) -> Products:
        if self.query.combine_rows:
            X = self.query.combine_rows(X.astype(float))
            return Products(self.query.vectors @ X, (X * X).sum(axis=0) * (sum_squares > 0))
        deviations = np.sqrt(np.where(sum_squares > 0, sum_squares / X.shape[0], np.inf))
        values = (self._multiply_vectors(X) - np.outer(self.totals, means)) / deviations
        return Products(values, X.shape[0] * (sum_squares > 0.0))


class Multiplier:
    """Answers `queries`, whose training rows are all subsets of one matrix."""

    def __init__(self, queries: Sequence[Query]) -> None:
        self.queries, self.matrix = queries, queries[0].train.samples.matrix.unwrap_rows()[0]
        packed = [query for query in queries if query.is_packed]
        self.packed = _PackedMultiplier(packed, self.matrix.packed_positions.max() + 1) if packed else None
        self.unpacked = [_BlockMultiplier(query) for query in queries if not query.is_packed]

    def _transform_tile(self, query: Query, tile: FeatureMatrix, columns: np.ndarray) -> Block:
        """Return the training rows of `tile`, which holds `columns` of the matrix, imputed and scaled."""
        samples, rows = query.train.samples, query.train.samples.matrix.unwrap_rows()[1]
        matrix, shrinkage = tile if rows is None else tile.take_rows(rows), samples.get_shrinkage(columns)
        train = replace(query.train, samples=replace(samples, matrix=matrix, shrinkage=shrinkage))
        is_unaligned = samples.batches is None or samples.matrix.is_mostly_zero
        if query.scaling == "rank" and self.matrix.is_large and is_unaligned:
            return approximate_ranks(train.impute_columns(np.arange(len(columns))))
        return train.scale_columns(np.arange(len(columns)), query.scaling)

    def _multiply_unpacked(self, columns: np.ndarray) -> list[Products]:
        block, tiles = self.matrix.get_columns(columns), []
        step = max(1, TILE_ELEMENTS * self.matrix.shape[1] // max(1, self.matrix.value_count))
        for part in (slice(start, start + step) for start in range(0, len(columns), step)):
            tile, key, products = wrap_array(block[:, part]), None, []
            for multiplier in self.unpacked:  # adjacent queries of one split share the transform
                if key != (key := (id(multiplier.query.train), multiplier.query.scaling)):
                    X = self._transform_tile(multiplier.query, tile, columns[part])
                    moments = blocks.compute_column_moments(X)
                products.append(multiplier.multiply(X, *moments))
            tiles.append(products)
        return [Products(*map(np.hstack, zip(*parts))) for parts in zip(*tiles)]

    def multiply(self, columns: np.ndarray) -> list[Products]:
        """Return the products of each query with one block of `columns`."""
        unpacked = iter(self._multiply_unpacked(columns) if self.unpacked else [])
        packed = iter(self.packed.multiply(self.matrix.get_packed_columns(columns)) if self.packed else [])
        return [next(packed if query.is_packed else unpacked) for query in self.queries]
