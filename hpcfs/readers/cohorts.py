"""Merges the data sets of several cohorts into one, with each cohort as a batch."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from hpcfs.data.dataset import Dataset, FeatureTable, SampleTable
from hpcfs.data.labels import match_spellings
from hpcfs.errors import InputError, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.limits import check_shape
from hpcfs.readers.feature_lookup import TOTAL_TOLERANCE, get_naming_scheme

_DUPLICATE_SUFFIX, _ENSEMBL_VERSION = re.compile(r"#\d+$"), re.compile(r"(?<=^ENS)([A-Z]*\d{6,})\.\d+$")
_DATE = re.compile(r"0?(\d{1,2})-(mar|sep|oct|dec)|(mar|sep|oct|dec)-0?(\d{1,2})", re.I)
_SYMBOL_STEMS = {"mar": "MARCH", "sep": "SEPT", "oct": "OCT", "dec": "DEC"}
_AMBIGUOUS_DATES = ("MARCH1", "MARCH2")
"""A spreadsheet turns MARC1 and MARC2 into the same dates."""
MIN_TAXON_FRACTION, MIN_ZERO_FRACTION = 0.9, 0.5
"""The fraction of a cohort's names that are those of taxa, or of its proportions that are zero, in a taxon table."""


def normalize_identifier(name: str) -> str:
    """Return `name` without a duplicate's suffix or an Ensembl version, and a date as its symbol; "" if ambiguous."""
    name = _ENSEMBL_VERSION.sub(r"\1", _DUPLICATE_SUFFIX.sub("", name)) if "#" in name or "." in name else name
    if "-" in name and (date := _DATE.fullmatch(name)):
        symbol = _SYMBOL_STEMS[(date[2] or date[3]).lower()] + (date[1] or date[4])
        return "" if symbol in _AMBIGUOUS_DATES else symbol
    return name


def _list_identifiers(data: Dataset, by_symbol: bool) -> np.ndarray:
    names = data.symbols if by_symbol and data.symbols is not None else data.features.names
    if names is None:
        raise InputError(f"{data.name} has no feature names, so it cannot be matched with the other cohorts")
    return np.array(list(map(normalize_identifier, names.tolist())))


def _is_taxon_table(data: Dataset, identifiers: np.ndarray) -> bool:
    """Return True if the names are those of taxa, or the values are mostly zero proportions."""
    if np.mean([bool(get_naming_scheme(name)) for name in identifiers[:1000]]) >= MIN_TAXON_FRACTION:
        return True
    values = blocks.to_dense(data.X[:100])
    are_proportions = bool(np.isclose(np.median(np.nansum(values, axis=1)), (1, 100), rtol=TOTAL_TOLERANCE).any())
    return are_proportions and bool((values == 0).mean() > MIN_ZERO_FRACTION)


def _collect_columns(data: Dataset, identifiers: np.ndarray, features: np.ndarray, out: np.ndarray) -> int:
    """Write to `out` the mean of each of the sorted `features`' columns, and return how many have several."""
    X, columns = blocks.to_dense(data.X), np.flatnonzero(np.isin(identifiers, features))
    positions = features.searchsorted(identifiers[columns])
    out[:, positions], repeated = X[:, columns], np.flatnonzero(np.bincount(positions) > 1)
    for position in repeated:
        values = X[:, columns[positions == position]]
        with np.errstate(invalid="ignore"):
            out[:, position] = np.nansum(values, axis=1) / (~np.isnan(values)).sum(axis=1)
    return len(repeated)


def _merge_labels(cohorts: Sequence[Dataset], mapped_classes: Sequence[str]) -> np.ndarray:
    if len({data.y.dtype.kind for data in cohorts}) > 1:
        raise InputError("the cohorts' outcomes are of different kinds; give --outcome")
    if cohorts[0].y.dtype.kind != "U":
        return np.concatenate([data.y for data in cohorts])
    names: list[str] = []
    parts = []
    for data in cohorts:
        parts.append(match_spellings(data.y, names) if names else data.y)
        names = sorted({*names, *parts[-1].tolist()})
    counts = Counter(name for part in parts for name in set(part.tolist()))
    for data, part in zip(cohorts, parts):
        if lone := [name for name in sorted(set(part.tolist())) if counts[name] == 1 and name not in mapped_classes]:
            hint = (
                f"join it to another with --class-map {lone[0]}=CLASS, or keep it with --class-map {lone[0]}={lone[0]}"
            )
            raise InputError(f"only {data.name} has the class {format_names(lone)}; {hint}")
    return np.concatenate(parts)


def _merge_samples(cohorts: Sequence[Dataset], mapped_classes: Sequence[str]) -> SampleTable:
    def join_prefixed(parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.char.add(f"{data.name}:", part) for data, part in zip(cohorts, parts)])

    names = np.concatenate([data.sample_names for data in cohorts])
    names = names if len(set(names.tolist())) == len(names) else join_prefixed([data.sample_names for data in cohorts])
    groups = join_prefixed([data.sample_names if data.groups is None else data.groups for data in cohorts])
    if len({tuple(data.covariates) for data in cohorts}) > 1:
        raise InputError("every cohort needs the same covariates")
    covariates = {name: np.concatenate([data.covariates[name] for data in cohorts]) for name in cohorts[0].covariates}
    batches = [
        np.full(len(data.y), data.name) if data.batches is None else np.char.add(f"{data.name}:", data.batches)
        for data in cohorts
    ]
    has_groups = any(data.groups is not None for data in cohorts)
    return SampleTable(
        names,
        _merge_labels(cohorts, mapped_classes),
        groups if has_groups else None,
        np.concatenate(batches),
        covariates,
    )


def merge_cohorts(cohorts: Sequence[Dataset], by_symbol: Sequence[bool], mapped_classes: Sequence[str]) -> Dataset:
    """Return the samples of all `cohorts` on the features that all have; for tables of taxa, that any has."""
    if repeated := [name for name, count in Counter(data.name for data in cohorts).items() if count > 1]:
        raise InputError(f"several cohorts are called {format_names(repeated)}; give each a name in a job file")
    identifiers = list(map(_list_identifiers, cohorts, by_symbol))
    shared = np.setdiff1d(reduce(np.intersect1d, identifiers), [""])
    if not len(shared):
        examples = "; ".join(f"{data.name} has {format_names(names[:2])}" for data, names in zip(cohorts, identifiers))
        raise InputError(f"the cohorts share no feature ({examples}); map probes to symbols with --annotation")
    are_taxa = all(map(_is_taxon_table, cohorts, identifiers))
    features = np.setdiff1d(reduce(np.union1d, identifiers), [""]) if are_taxa else shared
    samples, dtype = _merge_samples(cohorts, mapped_classes), np.result_type(*(data.X.dtype for data in cohorts))
    check_shape((len(samples.names), len(features)), dtype.itemsize)
    X = np.zeros((len(samples.names), len(features)), dtype)
    notes, warnings = [f"{len(cohorts)} cohorts as batches, with {len(shared):,} features in all of them"], []
    notes += ["a taxon that a cohort lacks is zero"] if are_taxa else []
    for data, names, out in zip(cohorts, identifiers, np.split(X, np.cumsum([len(data.y) for data in cohorts[:-1]]))):
        averaged_count = _collect_columns(data, names, features, out)
        own = [*data.notes, *([f"{averaged_count:,} features are means of several columns"] if averaged_count else [])]
        notes += [f"{data.name}: {', '.join(own)}"] if own else []
        warnings += [f"{data.name}: {warning}" for warning in data.warnings]
    provenance = replace(cohorts[0].provenance, name="cohorts", format="", notes=notes, warnings=warnings)
    return Dataset(X, samples, FeatureTable(features), provenance)
