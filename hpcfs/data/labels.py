"""Normalize, parse and encode labels."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from fastnumbers import try_float, try_real
from numpy.typing import ArrayLike

from hpcfs.errors import InputError

MAX_NUMBER_LENGTH = 15
"""A longer digit string is an identifier, and would lose precision as a float."""
_IGNORED_PUNCTUATION = re.compile(r"(?<=[^\W\d])[.,;:!?'`]+$|(?<=[^\W\d])[-_ ](?=[^\W\d])")
"""Punctuation such as the period in `case.`. The signs in ER+ and ER- are significant, and do not match."""

UNDETERMINED_TEXTS = frozenset(
    {"undetermined", "und", "undet", "undet.", "undetected", "no ct", "no cq", "noct", "no amp"}
)
"""What qPCR instruments write for a well without a signal, in lower case."""
UNDETERMINED = -(2.0**100)
"""The finite number that stands for such a well between a reader and a model."""


def normalize_field(field: object) -> str:
    """Return `field` as text, with integral floats formatted as integers and whitespace collapsed."""
    if type(field) is str and " " not in field and field.isascii() and field.isprintable():
        return field
    if isinstance(field, bytes):
        field = field.decode()
    elif isinstance(field, float):
        field = "" if field != field else int(field) if field.is_integer() and abs(field) < 1e16 else field
    text = "" if field is None else " ".join(str(field).split())
    return text if text.isascii() else unicodedata.normalize("NFC", text.replace("\u200b", "").strip())


def normalize_fields(fields: list[str]) -> list[str]:
    joined = "".join(fields)
    is_normalized = " " not in joined and joined.isascii() and joined.isprintable()
    return fields if is_normalized else [*map(normalize_field, fields)]


def get_label_key(label: str) -> object:
    """Return a comparison key for `label` that ignores case, whitespace and number format (1 and 1.0)."""
    if len(label) > MAX_NUMBER_LENGTH:
        return normalize_field(label).casefold()
    return try_real(normalize_field(label), on_fail=str.casefold, nan=str.casefold)


def match_spellings(fields: Sequence[str] | np.ndarray, spellings: Sequence[str]) -> np.ndarray:
    known = {get_label_key(spelling): spelling for spelling in spellings}
    canonical = {field: known.get(get_label_key(str(field)), field) for field in set(fields)}
    return np.array([canonical[field] for field in fields], str)


def find_punctuation_variants(labels: Sequence[str]) -> tuple[str, str] | None:
    """Return the first two labels that differ only in punctuation."""
    spellings: dict[str, str] = {}
    for label in labels:
        if (variant := spellings.setdefault(_IGNORED_PUNCTUATION.sub("", label.casefold()), label)) != label:
            return variant, label
    return None


def parse_numbers(labels: np.ndarray) -> np.ndarray:
    """Parse `labels` as floats, with NaN for non-numeric values."""
    return np.array(try_float(labels.tolist(), on_fail=np.nan, on_type_error=np.nan, map=list), float)


def is_labeled(labels: np.ndarray) -> np.ndarray:
    """Return the mask of non-missing `labels`, which are text, numbers or (event, time) records."""
    if labels.dtype.kind == "U":
        return labels != ""
    return ~np.isnan(labels["time"] if labels.dtype.names else labels)


def _get_sort_key(label: str | float) -> tuple[float, str]:
    try:
        return float(label), ""
    except TypeError, ValueError:
        return np.inf, str(label).casefold()


def encode_labels(labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct labels, and each one's index among them.

    The label order determines folds and tie-breaking, so it ignores case and whether numbers are stored as text.
    """
    unique_labels, codes = np.unique(labels, return_inverse=True)
    keys = list(map(_get_sort_key, unique_labels.tolist()))
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return unique_labels[order], np.argsort(order)[codes].astype(np.int64)


def parse_class_map(entries: Iterable[str]) -> dict[str, str]:
    """Return the new name of each class that `entries`, of the form FROM=TO, rename."""
    pairs = [[name.strip() for name in entry.split("=")] for entry in entries]
    if invalid := [pair for pair in pairs if len(pair) != 2 or not all(pair)]:
        raise InputError(f"--class-map takes FROM=TO, not {'='.join(invalid[0])!r}")
    return {pair[0]: pair[1] for pair in pairs}


def rename_classes(labels: np.ndarray, entries: Iterable[str]) -> np.ndarray:
    """Return text `labels` with the classes of `entries` renamed, whatever their spelling."""
    if not (names := parse_class_map(entries)):
        return labels
    if labels.dtype.kind != "U":
        raise InputError("--class-map renames classes, and this outcome has none")
    return np.array(
        [names.get(key, label) for key, label in zip(match_spellings(labels, list(names)).tolist(), labels.tolist())]
    )
