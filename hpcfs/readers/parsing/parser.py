"""Parse rows into a Grid, with Arrow for large regular blocks and fastnumbers otherwise."""

import re
from collections.abc import Collection
from itertools import chain
from typing import Any

import numpy as np
from fastnumbers import try_array
from scipy import sparse

from hpcfs.data.labels import normalize_field, normalize_fields
from hpcfs.errors import InputError
from hpcfs.matrix.limits import check_shape, get_memory_limit
from hpcfs.readers.parsing.grid import Grid, StringMatrix
from hpcfs.readers.parsing.text import Block

SWAP_DECIMAL_MARKS = str.maketrans(",.", ".,")
NA_VALUES = frozenset({"", "NA", "NaN", "nan", "N/A", "#N/A", "?"})
"""Common spellings of a missing value, which are not stored as strings."""
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([, '’]\d{3})+(\.\d*)?")
_FORMATTING_CHARACTERS = ", '’−.\xa0\u202f\u2009"
GROWTH_FACTOR = 1.25
_NEGATIVE_NUMBER = re.compile(r"-\d*\.?\d+([eE][-+]?\d+)?")


class Parser:
    """Accumulates rows of `n_columns` fields. `decimal` is None if the decimal mark is unknown."""

    def __init__(self, n_columns: int, decimal: str | None, na_values: Collection[str], field_count: int) -> None:
        self.n_columns, self.decimal, self.na_values = n_columns, decimal, NA_VALUES.union(na_values)
        self.first_row: list[str] = []
        self.first_column: list[str] = []
        self.text_column_set = {0}
        """The columns that Arrow reads as strings."""
        self.name_columns: Collection[int] = ()
        """The columns that are never parsed as numbers, so that 007 does not become 7."""
        self._values = np.empty(max(n_columns, field_count, min(2 * field_count, get_memory_limit() // 32)))
        """Over-allocated, because untouched pages use no memory and resizing may copy."""
        self._are_integers = True
        self._vocabulary = [""]
        self._offsets: list[np.ndarray] = []
        self._codes: list[np.ndarray] = []

    def _parse_formatted_number(self, field: str) -> float:
        """Parse a number with thousands separators or a Unicode minus sign, or return NaN."""
        number = field.translate(SWAP_DECIMAL_MARKS) if self.decimal == "," else field
        number = normalize_field(number).replace("−", "-")
        if _GROUPED_NUMBER.fullmatch(number) and (self.decimal or "," not in number):
            return float(re.sub("[, '’]", "", number))
        return float(number) if "−" in field and _NEGATIVE_NUMBER.fullmatch(number) else np.nan

    def _parse_numbers(self, fields: list[str]) -> np.ndarray:
        if self.decimal == "," and fields:
            fields = "\0".join(fields).translate(SWAP_DECIMAL_MARKS).split("\0")
        return try_array(fields, dtype=np.float64, on_fail=np.nan, inf=np.nan)

    def _parse_unique_strings(self, texts: list[str], are_names: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the numeric value (or NaN) and the vocabulary code (or 0) of each of `texts`."""
        values = self._parse_numbers(texts)
        joined = "".join(texts)
        if any(mark in joined for mark in _FORMATTING_CHARACTERS):
            for index in np.flatnonzero(np.isnan(values)).tolist():
                if not texts[index][:1].isalpha():
                    values[index] = self._parse_formatted_number(texts[index])
        if are_names:
            values[:] = np.nan
        codes = np.arange(len(self._vocabulary), len(self._vocabulary) + len(texts), dtype=np.int32)
        codes[~np.isnan(values)] = 0
        if not self.na_values.isdisjoint(texts):
            codes[[text in self.na_values for text in texts]] = 0
        self._vocabulary += texts
        return values, codes

    def _allocate_rows(self, n_rows: int) -> np.ndarray:
        """Return a view of the buffer for the next `n_rows` rows."""
        check_shape((len(self.first_column) + n_rows, self.n_columns))
        start, stop = len(self.first_column) * self.n_columns, (len(self.first_column) + n_rows) * self.n_columns
        if stop > len(self._values):
            self._values.resize(int(GROWTH_FACTOR * stop), refcheck=False)
        return self._values[start:stop].reshape(n_rows, self.n_columns)

    def _finish_rows(self, first_column: list[str], offsets: np.ndarray, codes: np.ndarray) -> None:
        """Record the new rows' names, and their string `codes` at the flat `offsets`."""
        self._offsets.append(len(self.first_column) * self.n_columns + offsets[codes > 0])
        self._codes.append(codes[codes > 0])
        self.first_column += normalize_fields(first_column)

    def add_rows(self, rows: list[list[str]]) -> None:
        if not rows:
            return
        self.first_row = self.first_row or normalize_fields(rows[0])
        fields = rows[0] if len(rows) == 1 else list(chain.from_iterable(rows))
        values = self._parse_numbers(fields)
        codes, is_name = np.zeros(len(fields), np.int32), np.zeros((len(rows), self.n_columns), bool)
        is_name[:, list(self.name_columns)] = True
        for mask, are_names in ((np.isnan(values) & ~is_name.ravel(), False), (is_name.ravel(), True)):
            unique: dict[str, int] = {}
            inverse = [unique.setdefault(fields[index], len(unique)) for index in np.flatnonzero(mask).tolist()]
            if inverse:
                unique_values, unique_codes = self._parse_unique_strings(list(unique), are_names)
                values[mask], codes[mask] = unique_values[inverse], unique_codes[inverse]
        offsets = np.flatnonzero(codes)
        self._allocate_rows(len(rows))[:] = values.reshape(len(rows), self.n_columns)
        self._finish_rows([row[0] for row in rows], offsets, codes[offsets])
        row_indices, column_indices = np.divmod(offsets, self.n_columns)
        is_text_row = np.bincount(row_indices, minlength=len(rows)) > self.n_columns / 2  # such as a header
        self.text_column_set.update(np.unique(column_indices[~is_text_row[row_indices] | is_text_row.all()]).tolist())

    def add_columns(self, table: Any) -> None:
        """Append the rows of an Arrow `table` of string and numeric columns."""
        import pyarrow as pa

        batch, n_rows = table.combine_chunks().to_batches()[0], table.num_rows
        dtypes = batch.schema.types
        text_indices = [index for index, dtype in enumerate(dtypes) if dtype not in (pa.float64(), pa.int32())]
        numeric = np.delete(np.arange(self.n_columns), text_indices)
        values, codes = self._allocate_rows(n_rows), np.empty((n_rows, len(text_indices)), np.int32)
        if len(numeric):
            tensor = batch.select(numeric.tolist()).to_tensor(null_to_nan=True, memory_pool=pa.system_memory_pool())
            first = self.n_columns - len(numeric)
            values[:, slice(first, None) if numeric[0] == first else numeric] = tensor.to_numpy()
        first_column = batch.column(0).to_pylist()
        for position, index in enumerate(text_indices):
            if index == 0:
                values[:, 0], codes[:, 0] = self._parse_unique_strings(first_column, index in self.name_columns)
                continue
            column = batch.column(index).dictionary_encode()
            inverse = np.frombuffer(column.indices.buffers()[1], np.int32, n_rows)
            numbers, strings = self._parse_unique_strings(column.dictionary.to_pylist(), index in self.name_columns)
            values[:, index], codes[:, position] = numbers[inverse], strings[inverse]
        unnamed = [row for row, name in enumerate(first_column) if not name] if "" in first_column else []
        if empty := [row for row in unnamed if np.isnan(values[row]).all() and not codes[row].any()]:
            values[: n_rows - len(empty)] = np.delete(values, empty, axis=0)
            codes, first_column = np.delete(codes, empty, axis=0), np.delete(first_column, empty).tolist()
        offsets = np.arange(len(first_column))[:, None] * self.n_columns + np.array(text_indices, int)
        self._finish_rows(first_column, offsets.ravel(), codes.ravel())

    def _read_arrow_table(self, data: bytes, separator: str) -> Any:
        """Parse `data` with Arrow, or return None if that fails. Integers are tried first, as they parse faster."""
        import pyarrow as pa
        from pyarrow import csv

        names, number = list(map(str, range(self.n_columns))), pa.int32() if self._are_integers else pa.float64()
        dtypes = {name: pa.string() if index in self.text_column_set else number for index, name in enumerate(names)}
        read_options = csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1)
        nulls, decimal = list(self.na_values), self.decimal or "."
        conversion = csv.ConvertOptions(column_types=dtypes, null_values=nulls, decimal_point=decimal, check_utf8=False)
        parse_options = csv.ParseOptions(delimiter=separator)
        try:
            return csv.read_csv(pa.py_buffer(data), read_options, parse_options, conversion, pa.system_memory_pool())
        except pa.ArrowInvalid:
            were_integers, self._are_integers = self._are_integers, False
            return self._read_arrow_table(data, separator) if were_integers else None

    def add_regular_lines(self, block: Block, separator: str) -> bool:
        """Parse `block` with Arrow. Return False, and add nothing, if it has irregular rows or fields."""
        if '"' in block.text and f'{separator} "' in block.text:
            return False
        table = self._read_arrow_table(block.encoded, separator)
        if table is None or table.num_rows != block.lines:  # a quoted field may span lines
            return False
        self.add_columns(table)
        return True

    def build_grid(self) -> Grid:
        """Return the accumulated rows as a Grid, without blank columns."""
        if not self.first_column:
            raise InputError("it holds no table")
        # A view, because shrinking the buffer is a realloc, which may hold two copies. The tail is untouched memory.
        values = self._values[: len(self.first_column) * self.n_columns].reshape(-1, self.n_columns)
        coordinates = np.divmod(np.concatenate(self._offsets), self.n_columns)
        codes = sparse.csc_array((np.concatenate(self._codes), coordinates), values.shape)
        grid = Grid(values, StringMatrix(codes, self._vocabulary), self.first_row, self.first_column)
        unnamed = (index for index, name in enumerate(self.first_row) if not name and np.isnan(values[:, index]).all())
        blank = {index for index in unnamed if not any(grid.get_column(index))}
        return grid.select_columns([index for index in range(self.n_columns) if index not in blank]) if blank else grid
