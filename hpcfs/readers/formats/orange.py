"""Orange's tables. Two further header lines, or prefixes such as cD#, give each column's type and role."""

import re

import numpy as np

from hpcfs.readers.formats.layout import read_sample_rows
from hpcfs.readers.formats.request import TableFormat
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.raw import RawData
from hpcfs.readers.tables import Table

_TYPE = re.compile(r"continuous|discrete|string|text|time|numeric|categorical|basket|[cdstn]")
_FLAGS = re.compile(r"((class|meta|ignore|weight|[cmiw]|(\\ |[^ =])+=(\\ |\S)*) *)*")
_PREFIXED = re.compile(r"([cmiw][CDNST]?|[CDNST][cmiw]?|)#(.+)")


def _has_prefixes(fields: list[str]) -> bool:
    """Return True if any of `fields` has a role or type prefix. Numbered names such as m#2 or T#3 do not count."""
    matches = (_PREFIXED.fullmatch(field) for field in fields if "#" in field)
    return any(match and match[1] and (len(match[1]) > 1 or not match[2].isdecimal()) for match in matches)


def _find_header(head: list[list[str]]) -> int | None:
    if len(head) > 2 and len(head[1]) == len(head[0]):
        types = [field.strip() for field in head[1]]
        type_count = sum(bool(_TYPE.fullmatch(field)) for field in types)
        list_count = sum(" " in field or not field for field in types)  # a discrete column may list its values
        if type_count + list_count == len(types) and (type_count > list_count or _has_flags(head[2])):
            return 0
    return 0 if _has_prefixes(head[0]) else None


def _has_flags(fields: list[str]) -> bool:
    return all(_FLAGS.fullmatch(field.strip()) for field in fields)


def _parse_roles(table: Table) -> list[tuple[str, str]]:
    """Return the one-letter role and type of each column, and remove them from the header of `table`."""
    first_row = table.head[0]
    if _has_prefixes(first_row):
        parts = [match.groups() if (match := _PREFIXED.fullmatch(name)) else ("", name) for name in first_row]
        first_row[:] = [name for _, name in parts]
        return [(prefix.strip("CDNST"), prefix.strip("cmiw").lower()) for prefix, _ in parts]
    has_flags = _has_flags(table.head[2])
    flags = [*(table.head[2] if has_flags else []), *[""] * len(first_row)]
    roles = ["".join(word[0] for word in re.sub(r"(\\ |\S)+=(\\ |\S)*", "", field).split()) for field in flags]
    aliases = {"text": "s", "categorical": "d"}
    types = [aliases.get(field, field[:1] if _TYPE.fullmatch(field) else "") for field in table.head[1]]
    table.drop_head_rows([1, 2] if has_flags else [1])
    return list(zip(roles, types))


def _read_table(table: Table, start: int, _: ReadOptions) -> RawData:
    roles = _parse_roles(table)
    grid = table.parse_grid(start, pad_rows=True, na_values=("~",))
    is_text = grid.strings[1:, :].count_by_column() > (~np.isnan(grid.values[1:])).sum(axis=0)
    numeric = [index for index, (role, kind) in enumerate(roles) if not role and kind not in ("s", "t")]
    features = [index for index in numeric if not is_text[index]]
    string_columns = [index for index, (role, kind) in enumerate(roles) if kind == "s" and role != "c"]
    names = next((index for index in string_columns if len(set(grid.get_column(index))) == len(grid.values)), None)
    raw = read_sample_rows(grid, names, features)
    raw.choices = [grid.first_row[index] for index, (role, _) in enumerate(roles) if role == "c"] or None
    raw.label = raw.choices[0] if raw.choices and len(raw.choices) == 1 else None
    return raw


FORMAT = TableFormat("Orange", _find_header, _read_table)
