"""Find the training features among the columns of new samples: by name, by allele, or as absent zeros."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError, format_names
from hpcfs.readers.raw import normalize_name

_DUPLICATE_SUFFIX = re.compile(r"#\d+$")
_NORMALIZERS: tuple[Callable[[str], str], ...] = (
    str,
    normalize_field,
    lambda name: normalize_field(name).casefold(),
    lambda name: normalize_name(normalize_field(name)),
)
"""Name normalization functions, from the strictest to the most tolerant."""
TAXON_FORMATS = ("QIIME", "MetaPhlAn")
"""The formats that omit taxa with zero abundance in all samples."""
_TAXON_NAME = re.compile(
    r"(?P<cluster>(z?otu|asv|esv|sgb)[ _.-]?\d+)|(?P<sequence_hash>[0-9a-f]{32})|(?P<sequence>[acgt]{50,})"
    r"|(?P<lineage>(.*[;|. ])?(s?[dkpcofgst]|d_\d)__.*|(bacteria|archaea|eukaryota|fungi)[;|].+)",
    re.I,
)
MAX_TAXA_WITHOUT_MATCH = 10
"""The largest panel that may be wholly absent. For a larger one, the table probably names its taxa differently."""
MIN_ZERO_FRACTION = 0.1
"""The minimum fraction of zeros in abundance data. Intensities have almost no exact zeros."""
MAX_SIGNED_COLUMN_FRACTION = 0.25
"""The limit on columns with negative values. About half of log ratios are negative, but few clinical columns."""
TOTAL_TOLERANCE = 0.01
"""The tolerance of row totals, since rounded fractions and percentages do not sum exactly to 1 or 100."""
_GENOTYPE_NAME = re.compile(r"(.+)_([ACGTDI]+|[0-4.*-])(?:\(/(.+)\))?")
"""Variant ID, counted allele, and the other allele as `--export A include-alt` appends it."""
_VARIANT_ID = re.compile(r"rs\d+|(chr)?(\d+|[XY]|MT?):\d+.*", re.I)
"""Outside PLINK's files, only such an ID marks a genotype: HLA_A and HLA_C are two genes."""
_COMPLEMENTS = dict(zip("ACGT", "TGCA"))
_MISSING_ALLELES = ("0", ".")


def _have_different_signs(name: str, other_name: str) -> bool:
    """Return True for a pair such as CD4+ and CD4-, which `normalize_name` maps to one key."""
    signs, other_signs = (re.sub(r"[^+-]", "", text) for text in (name, other_name))
    return "+" in signs + other_signs and bool(signs and other_signs) and signs != other_signs


def find_names(expected_names: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Return the index in `names` of each expected name, or -1. An inexact match must be unique on both sides."""
    if names == expected_names and len(set(names)) == len(names):
        return np.arange(len(names))
    indices = [-1] * len(expected_names)
    for normalize in _NORMALIZERS:
        if -1 not in indices or not names:
            break
        keys, expected_keys = list(map(normalize, names)), list(map(normalize, expected_names))
        counts, expected_counts, matched = Counter(keys), Counter(expected_keys), set(indices)
        unique_keys = ((key, index) for index, key in enumerate(keys) if counts[key] == expected_counts[key] == 1)
        candidates = {key: index for key, index in unique_keys if index not in matched}
        for position, key in enumerate(expected_keys):
            index = candidates.get(key, -1) if indices[position] < 0 else -1
            if index >= 0 and (normalize is str or not _have_different_signs(expected_names[position], names[index])):
                indices[position] = index
    return np.array(indices, int)


def group_duplicates(names: Sequence[str]) -> list[list[int]]:
    """Return the indices of each name that occurs several times, with or without the suffixes #2, #3 and so on."""
    base_names = [normalize_field(_DUPLICATE_SUFFIX.sub("", name) if "#" in name else name) for name in names]
    duplicated = {name for name, count in Counter(base_names).items() if count > 1}
    groups = defaultdict(list)
    for index, name in enumerate(base_names):
        if name in duplicated:
            groups[name].append(index)
    # Peak#1, Peak#2 and so on are a numbering: among duplicates, the first has no suffix.
    return [group for name, group in groups.items() if normalize_field(names[group[0]]) == name]


def get_naming_scheme(name: str) -> str | None:
    match = _TAXON_NAME.fullmatch(name)
    return match.lastgroup if match else None


def find_absent_taxa(
    expected_names: Sequence[str], names: Sequence[str], is_absent: np.ndarray, format_name: str, feature_count: int
) -> np.ndarray:
    """Return the mask of the absent features that are taxa. `feature_count` is that of the training data.

    In a table of no known format, only the names distinguish an unobserved taxon from an unmeasured gene.
    """
    if is_absent.all() and len(is_absent) >= min(feature_count, MAX_TAXA_WITHOUT_MATCH + 1):
        return np.zeros(len(is_absent), bool)
    if format_name in TAXON_FORMATS and not is_absent.all():
        return is_absent
    schemes = set(map(get_naming_scheme, names)) - {None}
    return is_absent & np.array([get_naming_scheme(name) in schemes for name in expected_names])


def is_signed_data(values: np.ndarray) -> bool:
    """Return True for values such as log ratios, in which zero does not mean absent."""
    return bool((values < 0).any(axis=0).sum() > MAX_SIGNED_COLUMN_FRACTION * values.shape[1])


def is_count_data(values: np.ndarray) -> bool:
    """Return True for counts or abundances. A few columns, such as age, may be neither."""
    if not values.size or is_signed_data(values):
        return False
    if any(np.allclose(np.nansum(values, axis=1), total, rtol=TOTAL_TOLERANCE) for total in (1, 100)):
        return True
    return bool((values % 1 > 0).any(axis=0).mean() < 0.5 or (values == 0).mean() >= MIN_ZERO_FRACTION)


class Variant(NamedTuple):
    identifier: str
    counted_allele: str
    other_allele: str | None


def parse_variant(name: str, is_plink: bool) -> Variant | None:
    match = _GENOTYPE_NAME.fullmatch(name)
    if match is None or match[1] == "." or not (is_plink or _VARIANT_ID.fullmatch(match[1])):
        return None
    return Variant(match[1], match[2], match[3])


def _has_swapped_alleles(expected: Variant, variant: Variant) -> bool | None:
    """Return True if `variant` counts the other allele than `expected`, False if the same, None if ambiguous."""
    expected_allele, counted_allele = expected.counted_allele, variant.counted_allele
    if expected_allele == counted_allele or expected_allele in _MISSING_ALLELES:  # the latter is constant in training
        return False
    if expected.other_allele not in (None, counted_allele, *_MISSING_ALLELES):
        return None
    if expected_allele == variant.other_allele:
        return True
    if counted_allele in _MISSING_ALLELES:  # monomorphic: every sample has two copies of `other_allele`
        return None if variant.other_allele in (None, _COMPLEMENTS.get(expected_allele)) else False
    if variant.other_allele is not None:
        return None
    # Of a biallelic variant, an allele that is neither the expected one nor its complement is the other one.
    return None if counted_allele == _COMPLEMENTS.get(expected_allele) else True


def match_alleles(
    expected_names: Sequence[str],
    names: Sequence[str],
    other_alleles: Sequence[str],
    indices: np.ndarray,
    is_required: np.ndarray,
    is_plink: bool,
) -> tuple[np.ndarray, list[str]]:
    """Match genotypes (rs1_A) into `indices`, in place. Return the mask of those whose value is 2 - x, and warnings."""
    is_flipped = np.zeros(len(indices), bool)
    # A name that matches needs no parsing, unless its alleles may be complements.
    parsed = (
        (position, parse_variant(name, is_plink))
        for position, (name, index) in enumerate(zip(expected_names, indices.tolist()))
        if index < 0 or name.endswith((")", f"_{_COMPLEMENTS.get(other_alleles[index])}" if other_alleles else ")"))
    )
    expected_variants = {position: variant for position, variant in parsed if variant}
    identifiers = {variant.identifier for variant in expected_variants.values()}
    columns: dict[str, dict[int, Variant]] = defaultdict(dict)
    for index, name in enumerate(names if identifiers else ()):
        if (variant := parse_variant(name, is_plink)) and variant.identifier in identifiers:
            other_allele = other_alleles[index] if other_alleles else variant.other_allele
            columns[variant.identifier][index] = variant._replace(other_allele=other_allele)

    matched, conflicts, ambiguous = set(indices.tolist()), [], []
    for position, expected in expected_variants.items():
        candidates = columns[expected.identifier]
        if indices[position] < 0 and len(candidates) == 1 and matched.isdisjoint(candidates):
            [(index, variant)] = candidates.items()
            if (is_swapped := _has_swapped_alleles(expected, variant)) is not None:
                indices[position], is_flipped[position] = index, is_swapped
                matched.add(index)
            elif is_required[position]:
                conflicts.append(f"{names[index]} for {expected_names[position]}")
        variant = candidates.get(indices[position])
        if variant and variant.other_allele and variant.other_allele == _COMPLEMENTS.get(variant.counted_allele):
            ambiguous.append(expected.identifier)
    if conflicts:
        raise InputError(
            f"it counts other alleles than the training data ({format_names(conflicts, 5)}), and they are ambiguous: "
            "an A/T or C/G pair, the opposite strand or a third allele. Give a .bed file on the training data's strand "
            "(plink --flip), or export the training data's alleles (plink2 --export A --export-allele)"
        )

    warnings = []
    if is_flipped.any():
        flipped = format_names(np.array(expected_names)[is_flipped].tolist(), 5)
        warnings.append(f"The new samples count the other allele of {flipped}, so 2 - x is used.")
    if ambiguous:
        warnings.append(
            f"The alleles of {format_names(ambiguous, 5)} are an A/T or C/G pair, whose strand is ambiguous. The "
            "counts are correct only if the new samples are on the training data's strand."
        )
    return is_flipped, warnings
