"""Normalize and validate class labels, and deduplicate names."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hpcfs.data.labels import find_punctuation_variants, get_label_key, is_labeled, match_spellings, parse_numbers
from hpcfs.data.targets.kinds import infer_target_type
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.matrix.limits import MAX_CLASSES, MAX_CLASSES_PER_SAMPLE


def unify_spellings(fields: Sequence[str]) -> np.ndarray:
    """Return `fields` with each label in its most frequent spelling."""
    counts = Counter(fields)
    canonical: dict[object, str] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        canonical.setdefault(get_label_key(spelling), spelling)
    return match_spellings(fields, list(canonical.values()))


def select_labeled_rows(y: np.ndarray, classes: Sequence[str], notes: list[str]) -> np.ndarray:
    """Return the rows that have a label, among `classes` if any are named."""
    mask = is_labeled(y)
    if not mask.all():
        missing = "time or event" if y.dtype.names else "label"
        notes.append(f"samples left out for having no {missing}: {(~mask).sum()}")
    if classes:
        present = sorted(set(y.tolist()) - {""})
        split = [[name] if name in present else name.split(",") for name in match_spellings(classes, present).tolist()]
        expected = match_spellings([name for names in split for name in names], present).tolist()
        for name in set(expected) - set(present):
            raise build_unknown_error("class", name, present)
        notes.append(f"samples left out as of other classes: {(mask & ~np.isin(y, expected)).sum()}")
        mask = np.isin(y, expected)
    return np.flatnonzero(mask)


def validate_labels(y: np.ndarray, requested: str | None) -> np.ndarray:
    """Validate `y`, and convert it to the `requested` or inferred target type."""
    target_type = infer_target_type(y, requested)
    if target_type.model_name is None:
        _check_classes(y)
    return target_type.check_labels(y)


def _check_classes(y: np.ndarray) -> None:
    classes = sorted(set(y.tolist()))
    if len(classes) < 2:
        raise InputError(f"it has {f'only one class ({classes[0]!r})' if classes else 'no labels'}; two are needed")
    if variants := find_punctuation_variants(classes):
        pair = " and ".join(map(repr, variants))
        raise InputError(f"its labels {pair} differ only in punctuation; correct one, or choose with --classes")
    if len(classes) > min(MAX_CLASSES, max(2, MAX_CLASSES_PER_SAMPLE * len(y))):
        texts = np.unique(y[np.isnan(parse_numbers(y))])
        if 0 < 2 * len(texts) < len(classes):
            examples = format_names(texts, 3)
            raise InputError(f"its labels are numbers, but for {examples}; give a number there, or nothing")
        raise InputError(
            f"its {len(y):,} samples have {len(classes):,} different labels ({format_names(classes, 3)}), which look "
            f"like measurements or names; classes are at most {MAX_CLASSES:,}. For numbers, add --outcome continuous"
        )


def deduplicate_names(names: list[str]) -> list[str]:
    """Return `names` with the suffixes #2, #3 and so on appended to duplicates."""
    existing = set(names)
    if len(existing) == len(names):
        return names
    counts: Counter[str] = Counter()
    result = []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}#{counts[name]}" in existing:
            counts[name] += 1
        result.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return result
