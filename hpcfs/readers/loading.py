"""Load a labeled Dataset from a file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hpcfs.data.checks import check_finite
from hpcfs.data.dataset import Dataset, FeatureTable, SampleTable
from hpcfs.data.labels import match_spellings, rename_classes
from hpcfs.data.synthetic import DEMO_SOURCE, generate_planted_dataset
from hpcfs.errors import InputError, MissingOutcomeError, build_unknown_error, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.storage import stays_in_file
from hpcfs.options import parse_options, to_tuple
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.readers.data_file import DataFile
from hpcfs.readers.formats.tabular import GENERIC_TABLE
from hpcfs.readers.labels import select_labeled_rows, validate_labels
from hpcfs.readers.leakage import check_leakage
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing import files
from hpcfs.readers.sheets import read_gene_symbols

MIN_CONTROL_COUNT = 3


def load(
    path: str | Path,
    label: str | int | None = None,
    labels: str | Path | None = None,
    group: str | None = None,
    drop: Sequence[str] = (),
    **options: Any,
) -> Dataset:
    """Read a data file of any supported format into a `Dataset`.

    Parameters
    ----------
    path : str or Path
        A file, or a directory with one file per sample.
    label, labels : optional
        The outcome column (a name or a 1-based number), and a file of labels or a sample sheet.
    group, drop : optional
        The column that identifies each sample's subject, and the columns or samples to exclude.
    **options
        The other input flags of `hpcfs run`. For an ambiguous file, InputError names the one to set.
    """
    arguments = {"label": label, "labels": labels, "group": group, "drop": drop}
    data = load_labeled_dataset(str(path), parse_options(ReadOptions, arguments | options))
    with files.prefix_errors(path):
        return replace(data, X=blocks.load_array(data.X))


def _find_quality_controls(y: np.ndarray, label: str | None) -> np.ndarray:
    controls = np.zeros(len(y), bool) if label is None else match_spellings(y, [label]) == label
    if label is not None and not controls.any():
        raise build_unknown_error("quality-control label", label, np.unique(y))
    if 0 < (count := controls.sum()) < MIN_CONTROL_COUNT:
        raise InputError(f"--qc needs at least {MIN_CONTROL_COUNT} quality-control samples, and it has {count}")
    return controls


def _find_noisy_columns(controls: Dataset, max_cv: float) -> np.ndarray:
    """Return the columns whose coefficient of variation in `controls` exceeds `max_cv`. All-missing columns pass."""
    values = np.ma.masked_invalid(blocks.to_dense(blocks.load_array(controls.X)))
    if (values < 0).any():
        raise InputError("--qc needs intensities, and some of these values are negative, as logarithms are")
    return np.flatnonzero(np.ma.filled(values.std(axis=0, ddof=1) > max_cv * values.mean(axis=0), False))


def _warn_of_repeated_samples(data: Dataset, names: list[str]) -> None:
    if repeated_names := [name for name, count in Counter(names).items() if name and count > 1]:
        hint = "If they are one subject's, the scores are too high; keep them together with --group or --group-pattern"
        data.warnings.append(f"Sample names repeat ({format_names(repeated_names, 3)}). {hint} '.+'.")


def load_labeled_dataset(source: str, options: ReadOptions, workers: WorkerGroup = SERIAL_GROUP) -> Dataset:
    """Load `source` with its outcome. A large matrix may stay on disk as a FileArray, which `workers` check."""
    if source == DEMO_SOURCE:
        return generate_planted_dataset()
    return _read_labeled_dataset(DataFile(source, options), source, workers)


def load_dataset_for_inspection(source: str, options: ReadOptions) -> tuple[Dataset, str | None]:
    """Return the Dataset in `source` and None; or, if only the outcome is missing, an unlabeled Dataset and a hint."""
    if source == DEMO_SOURCE:
        return generate_planted_dataset(), None
    file = DataFile(source, options)
    try:
        return _read_labeled_dataset(file, source), None
    except MissingOutcomeError:
        if file.raw.format == GENERIC_TABLE or (file.raw.is_table and not file.raw.is_transposed):
            raise
    count, hint = file.raw.X.shape[0], "none yet; give it with --labels, --label or --label-pattern"
    with files.prefix_errors(source):
        return file.to_dataset(np.full(count, ""), np.arange(count), file.find_features()[0]), hint


def _read_labeled_dataset(file: DataFile, source: str, workers: WorkerGroup = SERIAL_GROUP) -> Dataset:
    raw, options = file.raw, file.options
    with files.prefix_errors(source):
        if raw.X.shape[0] == 1 and raw.is_transposed and not raw.is_table:
            raise InputError(f"it is {raw.format}'s file for one sample; name the directory that holds one for each")
        groups = file.read_categories("group", options.group, options.group_pattern, file.external_groups)
        batches = file.read_categories("batch", options.batch)
        covariates = file.read_covariates()
        for name in file.drop:
            file.reserve_column(name, "--drop")
        y = rename_classes(file.read_training_labels(), options.class_map)
        if y.dtype.names and (options.qc or options.classes):
            raise InputError("--qc and --classes choose samples by their label, and survival has none")
        controls = _find_quality_controls(y, options.qc)
        rows = np.flatnonzero(~controls)[select_labeled_rows(y[~controls], options.classes, raw.notes)]
        rows = file.exclude_normal_tissue(y, rows)
        labels = validate_labels(y[rows], options.outcome)
        label = None if options.label_pattern or options.time else raw.get_name(file.reserved[-1])
        if groups is None:
            file.check_patients(rows)
        if batches is None:
            file.suggest_batches(rows)
        used, forced = file.find_features()
        if not len(used):
            raise InputError("it has no feature columns")
        noisy_columns = None
        if controls.any():
            control_data = file.to_dataset(y, np.flatnonzero(controls), used, in_place=False)
            noisy_columns = _find_noisy_columns(control_data, options.qc_spread)
            raw.notes.append(f"{controls.sum()} quality-control samples rule out {len(noisy_columns):,} features")
        data = file.to_dataset(y, rows, used)
        for role, fields in (("group", groups), ("batch", batches)):
            if fields is not None and not all(fields[rows]):
                raise InputError(f"no {role} is given for {format_names(data.sample_names[fields[rows] == ''], 4)}")
        groups, batches = (None if fields is None else fields[rows] for fields in (groups, batches))
        covariates = {name: fields[rows] for name, fields in covariates.items()}
        data = replace(data, samples=SampleTable(data.sample_names, labels, groups, batches, covariates))
        if options.group_pattern and groups is not None and len(set(groups)) == len(rows):
            problem = f"--group-pattern puts every sample in a group of its own ({format_names(groups, 3)})"
            raise InputError(f"{problem}; it must find the part of a name that one patient's samples share")
        if groups is None and raw.sample_names and raw.index_name not in options.drop:
            _warn_of_repeated_samples(data, [raw.sample_names[row] for row in rows])
        headers = [*to_tuple(options.time), *filter(None, (label, options.event))]
        exempt_names = [*options.keep, *map(raw.get_name, forced)]
        check_leakage(data, exempt_names, headers, raw.is_table and not raw.is_transposed, workers)
        if stays_in_file(data.X):
            check_finite(data, workers)
    symbols = np.array(raw.symbols)[used] if raw.symbols else None
    if options.annotation:
        names = [*map(raw.get_name, used.tolist())] if raw.names else data.feature_names.tolist()
        symbols = np.array(read_gene_symbols(options.annotation, options, names))
    if raw.is_transposed:
        raw.notes.insert(0, "samples in columns")
    provenance = replace(data.provenance, label_column=label, is_joined_by_name=file.is_joined_by_name)
    provenance = replace(provenance, is_outcome_explicit=options.outcome is not None)
    return replace(data, features=FeatureTable(data.features.names, symbols, noisy_columns), provenance=provenance)
