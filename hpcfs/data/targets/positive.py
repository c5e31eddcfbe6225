"""Chooses the positive class from the class names."""

import re
from collections.abc import Sequence

import numpy as np

from hpcfs.data.labels import match_spellings

_CONTROL_WORD = r"controls?|ctrls?|ctl|normals?|healthy|negatives?|neg|no|not|non"
_NEGATIVE_NAME = re.compile(rf"{_CONTROL_WORD}|false|0(\.0*)?|-1(\.0*)?", re.I)
_NEGATIVE_WORD = re.compile(
    rf"{_CONTROL_WORD}|non\w+|wt|wild(type)?|absent|benign|placebo|sham|mock|vehicle"
    r"|un(mutated|methylated|amplified|affected|infected|exposed|treated|stimulated)",
    re.I,
)
_POSITIVE_WORD = re.compile(r"pos|positives?|mut|mutants?|mutated|present|cases?", re.I)
_WORD_BREAK = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[a-z])")
_MINUS_SIGN = re.compile(r"[-−–⁻](?=ve\b|$|[\s/),;_])(?<! .(?= ))")
"""Matches a minus sign in `ER-`, `ER(-)`, `ER -ve` and `ER-/PR-`, but not in `B-cell` or `AML - relapse`."""
_PLUS_SIGN = re.compile(r"[+⁺](?=ve\b|$|[\s/),;_])(?<! .(?= ))")


def _score_negativity(name: str) -> tuple[bool, int, int]:
    """Return a sort key: whether `name` is a control word, then its negative and its positive markers."""
    words = _WORD_BREAK.split(name)
    negative_count = sum(bool(_NEGATIVE_WORD.fullmatch(word)) for word in words) + len(_MINUS_SIGN.findall(name))
    positive_count = sum(bool(_POSITIVE_WORD.fullmatch(word)) for word in words) + len(_PLUS_SIGN.findall(name))
    return bool(_NEGATIVE_NAME.fullmatch(name.strip())), negative_count, -positive_count


def choose_positive_class(classes: Sequence[str], y: np.ndarray, requested: str | None) -> int | None:
    """Return the index of `requested`, else of the binary class without a negative name, else of the rarer class."""
    if requested is not None and (spelling := match_spellings([requested], classes)[0]) in classes:
        return list(classes).index(spelling)
    if len(classes) != 2:
        return None
    first, second = map(_score_negativity, classes)
    return int(first > second) if first != second else int(y.mean() <= 0.5)
