"""Weka's ARFF, dense or sparse, from a file or from OpenML."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from fastnumbers import try_float
from scipy import sparse

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError
from hpcfs.readers.formats.request import FileFormat, Request
from hpcfs.readers.formats.sparse_text import strip_comments
from hpcfs.readers.inference import patterns
from hpcfs.readers.parsing import files
from hpcfs.readers.parsing.grid import to_labels
from hpcfs.readers.raw import RawData

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.I)
_WEIGHT = re.compile(r"[,\s]\s*\{[\d.]+\}$")
_AFFIRMATIVE = re.compile(r"y(es)?|t(rue)?|pos(itive)?|present|on", re.I)


@dataclass
class ArffData(RawData):
    recoded_columns: list[int] = field(default_factory=list)
    """The nominal features whose codes 0 and 1 are the reverse of their declaration order."""


def _encode_binary(values: list[str]) -> list[float]:
    """Return the codes of one or two nominal values, in alphabetical order whatever the declaration order."""
    if len(values) == 1:
        return [int(bool(_AFFIRMATIVE.fullmatch(values[0])))]
    ordered = sorted(values, key=lambda value: (value.casefold(), value))
    return [ordered.index(value) for value in values]


def _normalize_line(line: str) -> str:
    """Rewrite Weka syntax that liac-arff rejects, and declare integers as real so that 1.5 is not truncated."""
    if "%" in line:
        line = re.sub(rf"({_QUOTED})|%.*", lambda match: match[1] or "", line)
    line = line.strip()
    if attribute := _ATTRIBUTE.fullmatch(line):
        kind = re.sub(r"(?i)^(integer|real|numeric)\b.*", "real", re.sub(r"(?i)^date\b.*", "string", attribute[2]))
        return f"@attribute {attribute[1]} {kind}"
    if line.startswith("@"):
        return " ".join(line.split())
    line = _WEIGHT.sub("", line) if line.endswith("}") else line
    if "\t" in line and not line.startswith("{"):
        line = re.sub(rf"({_QUOTED})|\s*,\s*|\s+", lambda match: match[1] or ",", line)
    return line


def _read_file(request: Request) -> list[RawData]:
    import arff

    files.check_text_size(request.path, ",")
    text, options = [*map(_normalize_line, request.text)], request.options
    is_sparse = any(line.lstrip().startswith("{") for line in text)
    try:
        content = arff.load(text, encode_nominal=True, return_type=arff.LOD if is_sparse else arff.DENSE)
    except arff.ArffException as error:
        raise InputError(str(error)) from None
    (names, kinds), rows = zip(*content["attributes"]), content["data"]
    nominal = [index for index, kind in enumerate(kinds) if isinstance(kind, list)]
    label = next((index for index in nominal if patterns.CLASS.fullmatch(names[index])), len(names) - 1)
    label = {"first": 0, "last": len(names) - 1}.get(options.label or "", label)
    requested = [name.casefold() for name in (options.label, options.group, options.batch) if name]
    reserved = {index for index in nominal if names[index].casefold() in requested or str(index + 1) in requested}
    reserved.add(label)
    annotations, recoded = {}, set()
    for index, kind in enumerate(kinds):
        numbers = [try_float(value, on_fail=None) for value in kind] if isinstance(kind, list) else []
        if kind == "STRING" or (index in reserved and numbers) or (None in numbers and len(numbers) > 2):
            codes = [row.pop(index, 0) if is_sparse else row[index] for row in rows]
            fields = (kind[code] if numbers and code is not None else code for code in codes)
            annotations[index] = [*map(normalize_field, fields)]
            continue
        if None in numbers and (numbers := _encode_binary(kind))[0]:
            recoded.add(index)
        if numbers != list(range(len(numbers))):
            for row in rows:  # a nominal feature is its number, or else 0 or 1
                code = row.get(index, 0) if is_sparse else row[index]
                row[index] = None if code is None else numbers[code]
    selected = [index for index in range(len(names)) if index not in annotations]
    if is_sparse:
        triples = [(row, *entry) for row, values in enumerate(rows) for entry in values.items()]
        entries = np.array(triples, float).reshape(-1, 3)
        X = sparse.csc_array((entries[:, 2], entries[:, :2].T.astype(int)), (len(rows), len(names)))[:, selected]
    else:
        X = np.array([[row[index] for index in selected] for row in rows], float).reshape(len(rows), len(selected))
    raw = ArffData(X, [normalize_field(names[index]) for index in selected])
    raw.annotations = {names[index]: values for index, values in annotations.items()}
    raw.label = names[label] if label in annotations else None
    raw.recoded_columns = [column for column, attribute in enumerate(selected) if attribute in recoded]
    raw.is_table = not is_sparse
    text_names = (names[index] for index in annotations if index not in reserved)
    raw.notes += [f"attribute {name!r} is not a number, and no feature" for name in text_names]
    raw.numbering = [normalize_field(name) for name in names]
    return [raw]


def read_openml(name: str) -> list[RawData]:
    from sklearn import datasets

    query: dict[str, Any] = {"data_id": int(name)} if name.isdecimal() else {"name": name}
    bunch = datasets.fetch_openml(**query, as_frame=False, parser="liac-arff")
    if bunch.target is None or bunch.target.ndim != 1:
        raise InputError("OpenML names no single class column for it")
    target = bunch.target_names[0]
    raw = RawData(bunch.data, list(bunch.feature_names), None, {target: to_labels(bunch.target.tolist())}, target)
    raw.format = "OpenML"
    raw.notes.append(f"OpenML data set {bunch.details['id']}, version {bunch.details['version']}")
    return [raw]


def _detect_format(request: Request) -> bool:
    return request.suffix == ".arff" or strip_comments(request.head)[0].lstrip().lower().startswith("@relation")


FORMAT = FileFormat("ARFF", _detect_format, _read_file)
