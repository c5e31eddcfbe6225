"""The output of a format reader: a matrix with samples in rows, before column roles are assigned."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from fastnumbers import ALLOWED, check_real

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.matrix.file_array import FileArray
from hpcfs.readers.parsing.grid import StringMatrix, to_labels, to_slice

Column = str | int
"""The name of an annotation, or a position in X."""

EDGE_ROWS = 500
"""In a transposed table, sample metadata is searched for only in this many leading and trailing rows."""
BOOLEANS = {"true": 1.0, "false": 0.0}
_FILE_EXTENSION = re.compile(
    r"[._/]?aligned\..*bam$|\.([bs]am|cram|raw|d|mzml|wiff|dia|rcc|(genes|isoforms)\.results)$", re.I
)
_NON_WORD, _R_PREFIX = re.compile(r"\W"), re.compile(r"^x(?=\d)|^0+(?=\d+$)")


def strip_extension(name: str) -> str:
    return (_FILE_EXTENSION.sub("", name) or name) if "." in name else name


def normalize_name(name: str) -> str:
    """Return a key for `name` that is invariant to R's rewriting (1-a as X1.a) and to file paths (bam/S1.bam)."""
    if (stem := strip_extension(name)) != name:
        name = re.split(r"[/\\]", stem)[-1]
    return _R_PREFIX.sub("", _NON_WORD.sub(".", name.casefold()))


def check_numeric(strings: StringMatrix, sample_names: Sequence[str], names: Sequence[str]) -> None:
    entries = strings.non_missing
    if entries.nnz:
        first = np.lexsort((entries.col, entries.row))[0]
        text = normalize_field(strings.vocabulary[entries.data[first]])
        location = f"sample {sample_names[entries.row[first]]!r}, column {names[entries.col[first]]!r}"
        if check_real(text, inf=ALLOWED):
            raise InputError(f"{location} is infinite ({text})")
        hint = "see --decimal" if check_real(text.replace(",", "")) else "correct it, or leave it out with --drop"
        raise InputError(f"{location} holds the text {text!r} where a number belongs; {hint}")


@dataclass
class RawData:
    X: Block
    names: list[str] | None = None
    sample_names: list[str] | None = None
    annotations: dict[str, list[str]] = field(default_factory=dict)
    """Per-sample metadata outside X. Missing values are empty."""
    label: str | None = None
    """The annotation or column that the format itself marks as the class."""
    strings: StringMatrix | None = None
    """The non-numeric elements of X."""
    is_table: bool = False
    """Whether columns of X may be labels, IDs or text."""
    is_generic_table: bool = False
    """Whether the generic reader inferred the layout, which then needs the structural checks."""
    accepts_variable: bool = False
    """Whether --variable may select a measure, as it has not selected a sheet or a data frame."""
    symbols: list[str] | None = None
    omits_zeros: bool = False
    """Whether the file leaves out columns that are all zero."""
    choices: list[str] | None = None
    """The annotations that may be the class; all if None."""
    numbering: list[str] | None = None
    """The columns in the order in which the user numbers them, if that is not the order of X or of `choices`."""
    index_name: str = ""
    """The header of the sample names."""
    has_names_in_matrix: bool = False
    """Whether the sample names are also in X, so that they do not shift the numbers of its columns."""
    has_sheet: bool = False
    """Whether another file gives the classes."""
    is_transposed: bool = False
    """Whether the file has its samples in columns."""
    excluded_columns: list[int] = field(default_factory=list)
    """Columns of X that are not features."""
    format: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def column_offset(self) -> int:
        """The number of file columns that precede those of X."""
        return int(self.sample_names is not None and not self.has_names_in_matrix)

    def get_column(self, column: Column) -> list[str]:
        """Return an annotation by its name, or a column of X by its position."""
        if isinstance(column, str):
            return self.annotations[column]
        values = blocks.to_dense(self.X[:, [column]])[:, 0]
        return to_labels(values.tolist() if self.strings is None else self.strings.get_column(column, values))

    def get_name(self, column: Column) -> str:
        """Return the header of `column`, or its 1-based number in the file if it has none."""
        if isinstance(column, str):
            return column
        return (self.names and self.names[column]) or str(column + 1 + self.column_offset)

    def find_by_name(self, name: str) -> Column | None:
        for normalize in (str, str.casefold):
            expected = normalize(" ".join(name.split()))
            matches: list[Column] = [key for key in self.annotations if normalize(key) == expected]
            matches = matches or [index for index, key in enumerate(self.names or []) if normalize(key) == expected]
            if len(matches) > 1 and self.get_column(matches[0]) != self.get_column(matches[1]):
                raise InputError(f"{len(matches)} columns are named {name!r}; give the number of the one that is meant")
            if matches:
                return matches[0]
        return None

    def find_column(self, name: str, role: str) -> Column:
        """Return the column that `name` selects: a header, a 1-based number, first or last. `role` is for errors."""
        if (column_by_name := self.find_by_name(name)) is not None:
            return column_by_name
        if duplicates := [key for key in self.annotations if key.casefold().startswith(f"{name.casefold()}#")]:
            raise InputError(f"{name!r} could be {self.format_choices(duplicates)}; name the {role} as one of these")
        if re.fullmatch(r"first|last|-?\d+", name.lower()):
            in_table = self.is_table and not self.annotations
            keys: Sequence[Column] = range(self.X.shape[1]) if in_table else self.choices or list(self.annotations)
            keys = self.numbering if self.numbering and not self.has_sheet else keys
            number = {"first": 1, "last": -1}.get(name.lower()) or int(name)
            number -= self.column_offset if name.isdecimal() and in_table else 0
            if 0 < abs(number) <= len(keys):
                column = keys[number - (number > 0)]
                is_feature_name = isinstance(column, str) and column not in self.annotations
                return self.find_column(str(column), role) if is_feature_name else column
            raise InputError(f"there is no {role} column number {name}; columns count from 1")
        if not (self.annotations or self.is_table):
            reason = f"no sample metadata is read from this {self.format} file"
            raise InputError(f"unknown {role} column {name!r}: {reason}; give a sample sheet with --labels")
        raise build_unknown_error(f"{role} column", name, [*self.annotations, *((self.is_table and self.names) or [])])

    def extract_from_names(self, pattern: str) -> list[str]:
        """Return the match of `pattern`, or of its first group, in each sample name."""
        if self.sample_names is None:
            raise InputError("it has no sample names to apply a pattern to")
        try:
            matches = [re.search(pattern, name) for name in self.sample_names]
        except re.error as error:
            raise InputError(f"{pattern!r} is not a regular expression: {error}") from None
        return [(match[min(1, match.re.groups)] or "") if match else "" for match in matches]

    def find_columns(self, pattern: re.Pattern[str], excluded: Sequence[Column] = ()) -> list[Column]:
        """Return the annotations and table columns, other than `excluded`, whose header matches `pattern`."""
        names = (self.names or []) if self.is_table else []
        indices: Sequence[int] = range(len(names))
        if self.is_transposed and len(names) > 2 * EDGE_ROWS:
            indices = [*indices[:EDGE_ROWS], *indices[-EDGE_ROWS:]]
        columns: list[Column] = [*filter(pattern.fullmatch, self.annotations)]
        columns += [index for index in indices if pattern.fullmatch(names[index])]
        return [column for column in columns if column not in excluded]

    def format_choices(self, columns: Sequence[Column]) -> str:
        """Return the names of `columns`, each with a few of its values, for an error message."""
        examples = (format_names(sorted(set(self.get_column(column)) - {""}), 3) for column in columns)
        return " or ".join(f"{self.get_name(column)!r} ({text})" for column, text in zip(columns, examples))

    def find_text_columns(self) -> list[int]:
        """Return the table columns that have more strings than numbers."""
        if self.strings is None or not self.is_table:
            return []
        counts = self.strings.count_by_column()
        subset = np.flatnonzero(counts)
        # The first rows rule out most columns cheaply.
        subset = subset[counts[subset] > (~np.isnan(self.X[:50, subset])).sum(axis=0)]
        return subset[counts[subset] > (~np.isnan(self.X[:, subset])).sum(axis=0)].tolist()

    def keep_samples(self, rows: Sequence[int] | np.ndarray) -> None:
        selection, X = to_slice(rows), self.X
        self.X = X.select_submatrix(np.array(rows), np.arange(X.shape[1])) if isinstance(X, FileArray) else X[selection]
        self.strings = self.strings and self.strings[selection, :]
        self.sample_names = self.sample_names and [self.sample_names[row] for row in rows]
        self.annotations = {name: [fields[row] for row in rows] for name, fields in self.annotations.items()}

    def add_exclusion_note(self, reason: str, names: Sequence[str]) -> None:
        if len(names):
            self.notes.append(f"left out as {reason}: {format_names(names)}")
