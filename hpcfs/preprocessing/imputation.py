"""Imputes missing values. A column without observed values is filled with zeros."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.preprocessing.step import Step

MISSINGNESS_ALPHA = 0.02
"""The significance level for missingness that depends on the class. Three cases against three controls reach it."""


def count_missing_by_class(block: Block, class_codes: np.ndarray) -> np.ndarray:
    """Return classes x columns counts of missing values."""
    rows, columns = blocks.locate_values(block, np.isnan(blocks.get_stored_values(block)))
    shape = class_codes.max() + 1, block.shape[1]
    return np.bincount(class_codes[rows] * shape[1] + columns, minlength=np.prod(shape)).reshape(shape)


def compute_low_fill(block: Block) -> np.ndarray:
    """Return each column's minimum minus its range, which is well below all observed values."""
    low, high = np.nan_to_num(blocks.compute_column_range(block))
    return low - np.where(high > low, high - low, np.maximum(1, np.abs(low) / 10))


@dataclass(frozen=True)
class Imputer(Step):
    fill: np.ndarray
    """The value to impute in each column."""

    @staticmethod
    @abstractmethod
    def compute_fill(block: Block, values: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return each column's fill, from the result of `flatten_columns` and the `counts` of non-missing values."""

    @classmethod
    def fit(cls, block: Block, class_codes: np.ndarray | None = None) -> Self:
        values, starts = blocks.flatten_columns(block)
        counts = block.shape[0] - blocks.sum_flat_columns(block, np.isnan(values)).astype(np.int64)
        return cls(np.where(counts > 0, cls.compute_fill(block, values, starts, np.maximum(counts, 1)), 0.0))

    def transform(self, block: Block) -> Block:
        missing = np.isnan(blocks.get_stored_values(block))
        if not missing.any():
            return block
        filled = block.copy()
        blocks.get_stored_values(filled)[missing] = self.fill[blocks.locate_values(block, missing)[1]]
        return filled

    @classmethod
    def fit_transform(cls, block: Block, class_codes: np.ndarray | None = None) -> Block:
        """Return `block` imputed, fitting only the columns that have missing values."""
        incomplete = np.unique(blocks.locate_values(block, np.isnan(blocks.get_stored_values(block)))[1])
        if not len(incomplete):
            return block
        fill = np.zeros(block.shape[1])
        fill[incomplete] = cls.fit(block[:, incomplete], class_codes).fill
        return cls(fill).transform(block)

    def get_column_parameters(self, column: int) -> dict[str, float]:
        return {"if_missing": float(self.fill[column])}

    @classmethod
    def find_undetected_columns(cls, block: Block, class_codes: np.ndarray) -> np.ndarray:
        """Return a mask of the columns in which a missing value means below the detection limit."""
        return np.zeros(block.shape[1], bool)


class MeanImputer(Imputer):
    @staticmethod
    def compute_fill(block: Block, values: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return blocks.sum_flat_columns(block, np.nan_to_num(values)) / counts


class MedianImputer(Imputer):
    @staticmethod
    def compute_fill(block: Block, values: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        ordered = np.append(blocks.sort_columns(block, values), 0.0)  # missing values come last in each column
        negatives = blocks.sum_flat_columns(block, values < 0).astype(np.int64)
        unstored_zeros = block.shape[0] - np.diff(starts)

        def get_order_statistic(rank: np.ndarray) -> np.ndarray:
            past_zeros = rank >= negatives + unstored_zeros
            index = np.where(rank < negatives, starts[:-1] + rank, -1)
            return ordered[np.where(past_zeros, starts[:-1] + rank - unstored_zeros, index)]

        return (get_order_statistic((counts - 1) // 2) + get_order_statistic(counts // 2)) / 2


class AutoImputer(MedianImputer):
    """Imputes the median, or a value below the minimum in columns whose missingness depends on the class."""

    @classmethod
    def find_undetected_columns(cls, block: Block, class_codes: np.ndarray) -> np.ndarray:
        missing, sizes = count_missing_by_class(block, class_codes), np.bincount(class_codes)[:, None]
        rate = missing.sum(axis=0) / len(class_codes)
        statistic = (np.square(missing - sizes * rate) / sizes).sum(axis=0) / np.maximum(rate * (1 - rate), 1e-300)
        return statistic > special.chdtri(max(1, len(sizes) - 1), MISSINGNESS_ALPHA)

    @classmethod
    def fit(cls, block: Block, class_codes: np.ndarray | None = None) -> Self:
        medians = MedianImputer.fit(block).fill
        if class_codes is None:
            return cls(medians)
        return cls(np.where(cls.find_undetected_columns(block, class_codes), compute_low_fill(block), medians))


class HalfMinimumImputer(Imputer):
    """Imputes half of the minimum, or if that is not positive, a value below it."""

    @staticmethod
    def compute_fill(block: Block, values: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        low = blocks.compute_column_range(block)[0]
        return np.where(low > 0, low / 2, compute_low_fill(block))

    @classmethod
    def find_undetected_columns(cls, block: Block, class_codes: np.ndarray) -> np.ndarray:
        return count_missing_by_class(block, class_codes).sum(axis=0) > 0


class LogHalfMinimumImputer(HalfMinimumImputer):
    @staticmethod
    def compute_fill(block: Block, values: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return blocks.compute_column_range(block)[0] - 1
