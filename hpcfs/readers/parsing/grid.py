"""Parsed tables: a dense array of numbers, and a sparse matrix of the non-numeric fields."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hpcfs.data.labels import normalize_field

_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
_TCGA_MISSING = {"not available", "not evaluated", "not applicable", "unknown", "discrepancy", "pending", "completed"}
MISSING_LABELS = frozenset(
    {"", "na", "n/a", "<na>", "n.a.", "nan", "?", "'--", "not reported", "not provided", "not collected"}
    | _SPREADSHEET_ERRORS
    | {f"[{value}]" for value in _TCGA_MISSING}
)
MISSING_NUMBERS = MISSING_LABELS | {"null", "none", "missing", "-", "--", "–", "—", ".", "\\n"}
"""These are missing values in numeric columns only, since a class may be named null or none."""

Index = slice | Sequence[int] | np.ndarray


def to_labels(fields: Iterable[Any]) -> list[str]:
    """Return `fields` as text, with every missing value as the empty string."""
    texts = map(normalize_field, fields)
    return ["" if text.casefold() in MISSING_LABELS or text == "NULL" else text for text in texts]


@dataclass(frozen=True)
class StringMatrix:
    """The elements of a matrix that are neither numeric nor empty."""

    codes: Any
    """A sparse matrix of indices into `vocabulary`, whose first entry is the empty string."""
    vocabulary: list[str]

    def __getitem__(self, key: tuple[Index, Index]) -> StringMatrix:
        rows, columns = key
        return StringMatrix(self.codes[rows, :][:, columns], self.vocabulary)

    @property
    def T(self) -> StringMatrix:
        return StringMatrix(self.codes.T, self.vocabulary)

    def exclude_strings(self, excluded: Container[str]) -> StringMatrix:
        """Return a copy without the strings whose lower-case form is in `excluded`."""
        coo = self.codes.tocoo()
        is_selected = np.zeros(len(self.vocabulary), bool)
        is_selected[coo.data] = True
        present = np.flatnonzero(is_selected)
        is_selected[present] = [self.vocabulary[code].strip().casefold() not in excluded for code in present.tolist()]
        mask = is_selected[coo.data]
        codes = sparse.coo_array((coo.data[mask], (coo.row[mask], coo.col[mask])), coo.shape)
        return StringMatrix(codes, self.vocabulary)

    @cached_property
    def non_missing(self) -> Any:
        """The codes in COO format, without MISSING_NUMBERS."""
        return self.exclude_strings(MISSING_NUMBERS).codes

    def count_by_column(self) -> np.ndarray:
        """Return the number of non-missing strings in each column."""
        return np.bincount(self.non_missing.col, minlength=self.codes.shape[1])

    def get_column(self, index: int, numbers: np.ndarray) -> list[str]:
        """Return column `index` as text, using `numbers` where it has no string."""
        pairs = zip(self.codes[:, [index]].toarray()[:, 0].tolist(), numbers.tolist())
        return [normalize_field(self.vocabulary[code] if code else value) for code, value in pairs]


@dataclass(frozen=True)
class Grid:
    values: np.ndarray
    """The numeric fields, with NaN where a field is not numeric."""
    strings: StringMatrix
    first_row: list[str]
    first_column: list[str]
    """The first row and column are also stored verbatim, since a name may parse as a number."""

    def transpose(self) -> Grid:
        return Grid(self.values.T, self.strings.T, self.first_column, self.first_row)

    def get_column(self, index: int) -> list[str]:
        return self.first_column if index == 0 else self.strings.get_column(index, self.values[:, index])

    def get_fields(self, column: int, rows: np.ndarray) -> list[str]:
        return self.strings[rows, :].get_column(column, self.values[rows, column])

    def select_columns(self, columns: list[int]) -> Grid:
        selection = to_slice(columns)
        first_row = [self.first_row[index] for index in columns]
        return Grid(self.values[:, selection], self.strings[:, selection], first_row, self.get_column(columns[0]))


def to_slice(indices: Sequence[int] | np.ndarray) -> Index:
    """Return `indices` as a slice if they are consecutive, so that indexing returns a view."""
    return slice(indices[0], indices[-1] + 1) if len(indices) and (np.diff(indices) == 1).all() else indices
