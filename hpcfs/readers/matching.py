"""Match the features of new samples, in a file, a DataFrame or a Dataset, to those of the training data."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcfs.data.checks import check_finite
from hpcfs.data.dataset import GENOTYPE_FORMAT, Dataset
from hpcfs.data.labels import UNDETERMINED, UNDETERMINED_TEXTS, match_spellings, rename_classes
from hpcfs.errors import InputError, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.matrix.storage import stays_in_file
from hpcfs.options import to_tuple
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.readers import feature_lookup
from hpcfs.readers.data_file import DataFile
from hpcfs.readers.formats.arff import ArffData
from hpcfs.readers.formats.plink import BedData, flip_variants
from hpcfs.readers.inference import roles
from hpcfs.readers.labels import deduplicate_names
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing import files

MAX_INSPECTED_COLUMNS = 200
"""The number of columns read to distinguish counts from intensities, which avoids reading all of a wide file."""


class ExpectedFeatures(NamedTuple):
    """The columns of the training data to find in new samples."""

    names: list[str]
    indices: np.ndarray
    """The column index of each of `names` in the training data."""
    feature_count: int
    has_names: bool
    label_column: str | None = None
    required_indices: list[int] | None = None
    """The subset of `indices` that must be present; all if None."""
    uses_declaration_order: bool = False
    """True for a model from a release that coded ARFF's two-valued features in their declaration order."""
    may_stay_in_file: bool = False
    """True if the caller reads a large matrix in blocks."""
    reads_undetermined: bool = False
    """True if the text of a PCR well without a signal is read as `UNDETERMINED`."""

    @classmethod
    def from_dataset(cls, data: Dataset) -> ExpectedFeatures:
        count, has_names = data.X.shape[1], data.features.names is not None
        return cls(data.feature_names.tolist(), np.arange(count), count, has_names, data.provenance.label_column)

    @property
    def is_required(self) -> np.ndarray:
        return np.isin(self.indices, self.indices if self.required_indices is None else self.required_indices)

    def format_names_where(self, mask: np.ndarray) -> str:
        return format_names((self.names[index] for index in np.flatnonzero(mask)), 5)


@dataclass
class NewColumns:
    """The columns of new samples, whether they are in a file, a DataFrame or a Dataset."""

    names: list[str] | None
    feature_indices: np.ndarray
    """The indices of the columns that are not outcome, covariate, ID or text columns."""
    read_columns: Callable[[np.ndarray], Block]
    format_name: str = ""
    omits_zero_columns: bool = False
    other_alleles: Sequence[str] = ()

    def sample_values(self) -> np.ndarray:
        indices = self.feature_indices[:: 1 + len(self.feature_indices) // MAX_INSPECTED_COLUMNS]
        return blocks.to_dense(self.read_columns(indices))


@dataclass
class FeatureMatch:
    """The result of feature matching. Each array has one element per name in `ExpectedFeatures.names`."""

    indices: np.ndarray
    """Each feature's column index in the new samples, or -1 if absent."""
    is_zero: np.ndarray
    """True for an absent feature that is treated as zero in every sample."""
    is_flipped: np.ndarray
    """True for a genotype that counts the other allele."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_indices(cls, indices: np.ndarray, absent_is_zero: bool = False) -> FeatureMatch:
        return cls(indices, (indices < 0) & absent_is_zero, np.zeros(len(indices), bool))

    def build_dataset(self, data: Dataset, expected: ExpectedFeatures) -> Dataset:
        """Convert `data`, which holds the matched columns, to a Dataset of the `expected` features."""
        is_lazy = expected.may_stay_in_file and stays_in_file(data.X) and not self.is_zero.any()
        is_lazy = is_lazy and (data.has_genotypes or not self.is_flipped.any())
        X, is_read = data.X if is_lazy else blocks.load_array(data.X), self.indices >= 0
        is_present = is_read | self.is_zero
        if self.is_flipped.any() and is_lazy:
            X = flip_variants(X, self.is_flipped[is_read])
        elif self.is_flipped.any():
            X, mask = np.array(blocks.to_dense(X)), self.is_flipped[is_read]
            if (np.abs(X[:, mask] - 1) > 1).any():
                variants = expected.format_names_where(self.is_flipped)
                raise InputError(f"it has other alleles for {variants}, with values beyond 0 to 2")
            X[:, mask] = 2 - X[:, mask]
        if self.is_zero.any():
            zeros = np.zeros((X.shape[0], 1), X.dtype)
            X = sparse.hstack([X, sparse.csc_array(zeros)], "csc") if sparse.issparse(X) else np.hstack([X, zeros])
            X = X[:, np.where(is_read, np.cumsum(is_read) - 1, X.shape[1] - 1)[is_present]]
        names, warnings = np.array(expected.names)[is_present], [*data.warnings, *self.warnings]
        empty_names = [] if is_lazy or sparse.issparse(X) else names[np.isnan(X).all(axis=0)].tolist()
        if taxa := list(filter(feature_lookup.get_naming_scheme, empty_names)):
            warnings.append(f"{format_names(taxa, 5)} are empty, and imputed. For an unobserved taxon, write zeros.")
        features = replace(data.features, names=names, training_columns=expected.indices[is_present])
        provenance = replace(data.provenance, warnings=warnings, notes=[*data.notes, *self.notes])
        return Dataset(X, data.samples, features, provenance)


def read_matched_features(
    new: NewColumns, expected: ExpectedFeatures, read_dataset: Callable[[np.ndarray], Dataset]
) -> Dataset:
    """Return the `expected` features of `new`. `read_dataset` returns the columns at the given indices."""
    match = _match_features(new, expected)
    return match.build_dataset(read_dataset(match.indices[match.indices >= 0]), expected)


def _match_features(new: NewColumns, expected: ExpectedFeatures) -> FeatureMatch:
    """Match `expected` by name, or by position if either side has no names. Reject absent required features."""
    names, column_count = deduplicate_names(new.names or []), len(new.feature_indices)
    indices = feature_lookup.find_names(expected.names, names)
    numbers = [name.removeprefix("feature_") for name in expected.names]
    are_numbered = all(map(str.isdecimal, numbers))
    is_taxon_table = new.format_name in feature_lookup.TAXON_FORMATS
    absent_is_zero = new.omits_zero_columns and not is_taxon_table
    if absent_is_zero and names and (indices.max() >= 0 or are_numbered):
        return FeatureMatch.from_indices(indices, absent_is_zero=True)
    if names and (indices.max() >= 0 or (expected.has_names and not absent_is_zero)):
        match = _match_by_name(new, expected, names, indices)
    else:
        # Training omitted its empty columns, and named the others after their positions.
        omitted_columns = not names and expected.has_names and are_numbered and numbers != expected.names
        if omitted_columns and (absent_is_zero or column_count != expected.feature_count):
            positions, notes = np.array(numbers, int), []
        elif column_count == expected.feature_count or (absent_is_zero and column_count < expected.feature_count):
            positions, notes = expected.indices, ["features matched by position, for want of names"]
        else:
            counts = f"{column_count:,} features and the training data {expected.feature_count:,}"
            raise InputError(f"it has {counts}, with no names to match by")
        indices = np.append(new.feature_indices, -1)[np.minimum(positions, column_count)]
        match = replace(FeatureMatch.from_indices(indices, absent_is_zero), notes=notes)
    _check_absent_features(new, expected, match)
    return match


def _match_by_name(new: NewColumns, expected: ExpectedFeatures, names: list[str], indices: np.ndarray) -> FeatureMatch:
    is_plink, is_required, alleles = new.format_name == GENOTYPE_FORMAT, expected.is_required, new.other_alleles
    is_flipped, warnings = feature_lookup.match_alleles(expected.names, names, alleles, indices, is_required, is_plink)
    warnings += _check_duplicates(new, expected, names, indices)
    is_zero, feature_count = indices < 0, expected.feature_count
    if is_zero.any():
        is_zero = feature_lookup.find_absent_taxa(expected.names, names, is_zero, new.format_name, feature_count)
    if is_zero.any() and feature_lookup.is_signed_data(new.sample_values()):
        is_zero[:] = False
    if is_zero.any():
        warnings.append(
            f"The new samples lack {is_zero.sum():,} of the {len(indices):,} taxa, which count as zero: "
            f"{expected.format_names_where(is_zero)}. That is correct only if both tables name their taxa alike."
        )
    return FeatureMatch(indices, is_zero, is_flipped, warnings)


def _check_duplicates(new: NewColumns, expected: ExpectedFeatures, names: list[str], indices: np.ndarray) -> list[str]:
    """Return warnings for duplicate `names`, which are matched by order; reject them if training had different ones."""
    matched, required = set(indices.tolist()), set(indices[expected.is_required].tolist())
    groups = [group for group in feature_lookup.group_duplicates(names) if not required.isdisjoint(group)]
    if not groups:
        return []
    has_same_count = len(new.feature_indices) == expected.feature_count
    has_training_layout = has_same_count and np.array_equal(new.feature_indices[expected.indices], indices)
    for group in groups:
        is_unnamed_variant = names[group[0]].startswith("._")
        if has_training_layout or (matched.issuperset(group) and not is_unnamed_variant):
            continue
        name = expected.names[np.flatnonzero(np.isin(indices, group) & expected.is_required)[0]]
        hint = f"keep only the column that training used, and name it {name!r}"
        if is_unnamed_variant:
            hint = "give the variants IDs in both files (plink2 --set-all-var-ids @:#), or use the .bed files"
        raise InputError(f"{len(group):,} columns are named {names[group[0]]!r}, so {name!r} is ambiguous; {hint}")
    duplicated_names = format_names((names[group[0]] for group in groups), 5)
    return [f"Several columns are named {duplicated_names}. They are assumed to be in the training data's order."]


def _check_absent_features(new: NewColumns, expected: ExpectedFeatures, match: FeatureMatch) -> None:
    """Raise InputError for absent required features. Warn of absent counts, which may be zero or unmeasured."""
    is_absent, is_required = (match.indices < 0) & ~match.is_zero, expected.is_required
    if not is_absent.any():
        return
    variant = feature_lookup.parse_variant(expected.names[is_absent.argmax()], is_plink=False)
    are_counts = (
        new.format_name != GENOTYPE_FORMAT and not variant and feature_lookup.is_count_data(new.sample_values())
    )
    zero_hint = "If the table omits features that have no counts, add them as zeros"
    if absent_count := (is_absent & is_required).sum():
        message = f"it lacks {absent_count:,} of the {is_required.sum():,} features needed: "
        message += expected.format_names_where(is_absent & is_required)
        if are_counts:
            message += f". {zero_hint}; if they were not measured, train again without them (--drop)"
        elif new.format_name == GENOTYPE_FORMAT:
            message += ". Impute those variants, or train again on the variants that both files have"
        elif 2 * absent_count <= is_required.sum():
            message += ". To have one count as missing, add it with empty cells"
        raise InputError(message)
    if are_counts:
        names = expected.format_names_where(is_absent)
        match.warnings.append(f"The new samples lack {names}, taken as unmeasured. {zero_hint}.")


def load_new_samples(
    source: str, options: ReadOptions, expected: ExpectedFeatures, workers: WorkerGroup = SERIAL_GROUP
) -> Dataset:
    """Load the `expected` features from `source`. The labels are empty if the file has none."""
    file = DataFile(source, options, expected.names, expected.feature_count)
    with files.prefix_errors(source):
        raw = file.raw
        groups = _read_optional_categories(file, "group", options.group, options.group_pattern)
        batches = _read_optional_categories(file, "batch", options.batch, None)
        covariates = file.read_covariates()
        for name in filter(None, (options.group, options.batch, *file.drop)):
            with suppress(InputError):
                if raw.names is None or not name.isdecimal():  # with names, a number may mean another column here
                    file.reserve_column(name, "--drop")
        y = rename_classes(_read_labels(file, expected), options.class_map)
        if expected.reads_undetermined and raw.strings is not None:
            codes = raw.strings.codes.tocoo()
            is_well = np.array([text.strip().casefold() in UNDETERMINED_TEXTS for text in raw.strings.vocabulary])[
                codes.data
            ]
            if is_well.any():
                raw.X[codes.row[is_well], codes.col[is_well]] = UNDETERMINED
                raw.strings = raw.strings.exclude_strings(UNDETERMINED_TEXTS)
        new = NewColumns(raw.names, file.find_features()[0], lambda indices: raw.X[:, indices], raw.format)
        new.omits_zero_columns = raw.omits_zeros
        new.other_alleles = raw.other_alleles if isinstance(raw, BedData) else ()

        def read_dataset(indices: np.ndarray) -> Dataset:
            # A Dataset has at least one column. If every feature is zero, `apply` uses none.
            indices = indices if len(indices) else new.feature_indices[:1]
            data = file.to_dataset(y, np.arange(len(y)), indices)
            if stays_in_file(data.X):
                check_finite(data, workers)
            if expected.uses_declaration_order and isinstance(raw, ArffData) and raw.recoded_columns:
                X = blocks.to_dense(data.X)
                data = replace(data, X=np.where(np.isin(indices, raw.recoded_columns), 1 - X, X))
            return replace(data, samples=replace(data.samples, groups=groups, batches=batches, covariates=covariates))

        data = read_matched_features(new, expected, read_dataset)
    return data.take(np.flatnonzero(match_spellings(y, [options.qc]) != options.qc)) if options.qc else data


def match_dataset(data: Dataset, expected: ExpectedFeatures) -> Dataset:
    names = None if data.features.names is None else data.features.names.tolist()
    new = NewColumns(names, np.arange(data.X.shape[1]), lambda indices: data.X[:, indices], data.provenance.format)
    new.omits_zero_columns = new.format_name in ("svmlight", "NIPS")
    data = replace(data, provenance=replace(data.provenance, warnings=[]))  # they concern training only
    with files.prefix_errors("the new data"):
        return read_matched_features(new, expected, lambda indices: replace(data, X=new.read_columns(indices)))


def _read_optional_categories(file: DataFile, role: str, column: str | None, pattern: str | None) -> np.ndarray | None:
    """Return the groups or batches in `file` from `column` or `pattern`, or None unless every sample has one."""
    with suppress(InputError):
        values = file.read_categories(role, None if column and column.isdecimal() else column, pattern)
        return values if values is not None and all(values) else None
    return None


def _read_labels(file: DataFile, expected: ExpectedFeatures) -> np.ndarray:
    """Return the labels from the training label column, or from one that `file` marks; otherwise empty labels."""
    raw, options = file.raw, file.options
    if options.time and options.event:
        has_all = all(raw.find_by_name(name) is not None for name in (*to_tuple(options.time), options.event))
        return file.read_survival() if has_all else np.full(raw.X.shape[0], "")
    for name in filter(None, (expected.label_column, options.label)):
        if raw.find_by_name(name) is not None and not name.isdecimal():
            return file.read_labels(name)
    if raw.has_sheet and not options.covariates:  # or the sheet may be there for them alone
        return file.read_labels(None)
    has_class_header = bool(roles.find_label_candidates(raw, file.reserved, roles.BY_HEADER)[0])
    is_positional = raw.names is None and raw.X.shape[1] > expected.feature_count
    with suppress(InputError):
        if has_class_header or is_positional or options.label_pattern:
            return file.read_labels(None if has_class_header else options.label)
    return np.full(raw.X.shape[0], "")
