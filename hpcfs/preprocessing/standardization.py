"""Standardization to mean 0 and variance 1. Sparse columns are not centered, so zeros stay zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from hpcfs.kernels.jit import kernel
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.preprocessing.step import Step

MAX_MAGNITUDE = 2.0**500
"""Columns above this magnitude or below its reciprocal are first rescaled. A power of two loses no precision."""
MAX_Z_SCORE = 1e12
"""Test values are clipped to this z-score, so that their squares fit in single precision."""
MIN_RELATIVE_SD = 1e-14
"""A standard deviation below this fraction of the column's largest value is rounding error, and is not scaled up."""


@kernel
def _fit_columns(
    values: np.ndarray, starts: np.ndarray, n_rows: int, units: np.ndarray, means: np.ndarray, factors: np.ndarray
) -> None:
    for column in range(len(starts) - 1):
        column_values = values[starts[column] : starts[column + 1]]
        max_abs, is_binary = 0.0, True
        for value in column_values:
            max_abs = max(max_abs, abs(value))
            is_binary &= (value == 0) | (value == 1)
        if is_binary:  # if scaled, a rare 0/1 feature would dominate every distance
            continue
        unit = 1 / MAX_MAGNITUDE if max_abs > MAX_MAGNITUDE else MAX_MAGNITUDE if max_abs < 1 / MAX_MAGNITUDE else 1.0
        total = 0.0
        for value in column_values:
            total += value * unit
        mean = total / n_rows
        scale = 1 / (max_abs * unit)  # keeps the squares in range
        squares = (n_rows - len(column_values)) * (mean * scale) ** 2
        for value in column_values:
            squares += ((value * unit - mean) * scale) ** 2
        deviation = np.sqrt(squares / n_rows)
        units[column] = unit
        means[column] = mean
        factors[column] = scale / deviation if deviation > MIN_RELATIVE_SD else scale


@kernel
def _scale_columns(
    values: np.ndarray, starts: np.ndarray, units: np.ndarray, shifts: np.ndarray, factors: np.ndarray
) -> None:
    for column in range(len(starts) - 1):
        column_values = values[starts[column] : starts[column + 1]]
        unit, shift, factor = units[column], shifts[column], factors[column]
        for index in range(len(column_values)):
            column_values[index] = min(max((column_values[index] * unit - shift) * factor, -MAX_Z_SCORE), MAX_Z_SCORE)


@dataclass(frozen=True)
class StandardScaler(Step):
    """Computes (value * unit - shift) * factor, with one unit, shift and factor per column."""

    units: np.ndarray
    shifts: np.ndarray
    factors: np.ndarray

    @classmethod
    def fit(cls, block: Block, class_codes: np.ndarray | None = None) -> Self:
        n_features = block.shape[1]
        units, means, factors = np.ones(n_features), np.zeros(n_features), np.ones(n_features)
        _fit_columns(*blocks.flatten_columns(block), block.shape[0], units, means, factors)
        return cls(units, np.zeros(n_features) if sparse.issparse(block) else means, factors)

    def transform(self, block: Block) -> Block:
        values, starts = blocks.flatten_columns(block)
        _scale_columns(values, starts, self.units, self.shifts, self.factors)
        return blocks.unflatten_columns(block, values)

    def validate(self, n_features: int) -> int:
        if (self.units <= 0).any() or (self.factors <= 0).any():
            raise ValueError("its scaling factors are not positive")
        return super().validate(n_features)

    def get_column_parameters(self, column: int) -> dict[str, float]:
        unit = float(self.units[column])
        return {"centre": float(self.shifts[column]) / unit, "deviation": 1 / (unit * float(self.factors[column]))}
