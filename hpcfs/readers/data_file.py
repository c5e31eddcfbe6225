"""Split a data file into outcome, groups, batches, covariates and features."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hpcfs.data.checks import check_finite
from hpcfs.data.dataset import Dataset, FeatureTable, Provenance, SampleTable, generate_names
from hpcfs.data.events import build_survival_records
from hpcfs.data.labels import parse_numbers
from hpcfs.errors import InputError, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.limits import check_shape
from hpcfs.matrix.storage import stays_in_file
from hpcfs.options import to_tuple
from hpcfs.readers import formats, survival
from hpcfs.readers.formats import cancer
from hpcfs.readers.inference import patterns, roles, structure
from hpcfs.readers.inference.orientation import select_orientation
from hpcfs.readers.joining import Sheet
from hpcfs.readers.labels import deduplicate_names, unify_spellings
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing import files
from hpcfs.readers.parsing.grid import to_slice
from hpcfs.readers.raw import BOOLEANS, Column, RawData, check_numeric, normalize_name
from hpcfs.readers.sheets import read_sheet

MAX_ID_COLUMN_COUNT = 10
"""The maximum number of text columns that are tested as subject IDs."""
NORMAL_TISSUE_REASON = "normal tissue, which a patient's outcome does not describe"


class DataFile:
    """An oriented file, joined with its sample sheet. `features` and `n_columns` describe the training data."""

    def __init__(self, source: str, options: ReadOptions, features: Sequence[str] = (), n_columns: int = 0) -> None:
        self.options, path = options, Path(source)
        self.is_training = not (features or n_columns)
        companion = {".gct": ".cls", ".data": ".labels"}.get(files.get_suffix(path))
        has_no_label_option = not (options.labels or options.label or options.label_pattern)
        labels = options.labels or (companion and has_no_label_option and files.find_sibling(path, companion))
        sheet = read_sheet(str(labels), options) if labels else None
        groups = read_sheet(options.groups, options) if options.groups else None
        path_for_name = Path(source.removeprefix("openml:")).absolute()
        self.name = files.strip_compression(path_for_name).stem.removesuffix("_series_matrix")
        known_names = {*features, *(field for column in (sheet.columns if sheet else []) for field in column)}
        with files.prefix_errors(source):
            candidates = formats.read_source(source, options, len(sheet.columns[0]) if sheet else None, known_names)
            is_checked = options.check_structure and candidates[0].is_generic_table
            if is_checked and not self._has_named_sample_columns(candidates[1], sheet):
                structure.check_not_long(candidates[0], options)
            if is_checked and sheet:  # names that include a measure match no sheet, which then cannot orient the table
                structure.select_measure(candidates[1], options.variable, expected_names=known_names)
            self.raw = raw = select_orientation(candidates, options, sheet, features, n_columns)
            check_shape(raw.X.shape, 0)
            if not min(raw.X.shape):
                raise InputError("it holds no values")
            self._name_samples()
            self.drop = self._drop_samples(self._split_names(options.drop))
            if is_checked and self.is_training:
                structure.check_feature_names(raw)
            raw.has_sheet, self.is_joined_by_name = bool(sheet), bool(sheet and sheet.score_match(raw) > 1)
            if sheet:
                joined = sheet.join(raw)
                raw.annotations, raw.choices = raw.annotations | joined, sheet.choices or list(joined)
                raw.label = raw.choices[0] if len(joined) == 1 else None
                raw.notes.append(f"joined with {Path(sheet.path).name}")
            if is_checked:
                structure.select_measure(raw, options.variable, self._find_unlabeled_rows())
            self.external_groups = groups and list(groups.join(raw).values())[-1]
            if not (groups or options.group or options.group_pattern):
                self._group_by_patient(bool(sheet and sheet.is_joined_by_patient))
        self.reserved: list[Column] = []

    def _has_named_sample_columns(self, transposed: RawData, sheet: Sheet | None) -> bool:
        """Return True if the sheet or --label-pattern finds samples among the headers, so the table is not long."""
        if sheet:
            return sheet.score_match(transposed) > 1 + structure.MIN_SAMPLE_COUNT
        if (pattern := self.options.label_pattern) and transposed.sample_names:
            return roles.is_categorical(transposed.extract_from_names(pattern))
        return False

    def _find_unlabeled_rows(self) -> set[int]:
        """Return the rows that neither --label-pattern nor the sample sheet labels, which training excludes."""
        raw, pattern = self.raw, self.options.label_pattern
        if not (self.is_training and raw.sample_names):
            return set()
        label_columns = [raw.extract_from_names(pattern)] if pattern else raw.annotations.values()
        return {row for row, fields in enumerate(zip(*label_columns)) if not any(fields)}

    def _name_samples(self) -> None:
        """Take the sample names from an ID column, if they are missing or only row numbers."""
        raw = self.raw
        are_numbered = patterns.COUNTER.fullmatch(raw.index_name) and all(map(str.isdecimal, raw.sample_names or []))
        if (raw.sample_names is None or are_numbered) and (ids := roles.find_id_columns(raw)):
            text_indices = [index for index in ids if np.isnan(raw.X[:, index]).all()]
            names = max(map(raw.get_column, text_indices or ids), key=lambda fields: len(set(fields)))
            if raw.sample_names is None:
                raw.sample_names, raw.has_names_in_matrix = names, True
            elif len(set(names)) == len(names):
                raw.sample_names = names

    def _group_by_patient(self, joined_by_patient: bool) -> None:
        """Group the samples by patient ID, if their names are TCGA barcodes."""
        raw = self.raw
        if not (raw.sample_names and cancer.are_barcodes(raw.sample_names)):
            return
        patients, normal = cancer.get_patient_ids(raw.sample_names), cancer.find_normal_samples(raw.sample_names)
        if joined_by_patient or len(set(patients)) < len(patients):
            self.external_groups = patients
            raw.notes.append("joined and grouped by TCGA patient" if joined_by_patient else "grouped by TCGA patient")
        if joined_by_patient and normal and normal != raw.sample_names:
            raw.add_exclusion_note(NORMAL_TISSUE_REASON, normal)
            rows = [row for row, name in enumerate(raw.sample_names) if name not in normal]
            raw.keep_samples(rows)
            self.external_groups = [patients[row] for row in rows]

    def _split_names(self, entries: Sequence[str]) -> list[str]:
        """Return the names in `entries`. An entry that is not itself a column name is split at commas."""
        groups = ([entry] if self.raw.find_by_name(entry) is not None else entry.split(",") for entry in entries)
        return [name for names in groups for name in names]

    def _drop_samples(self, drop: list[str]) -> list[str]:
        """Remove the samples named in `drop`, and return the remaining names."""
        raw, names = self.raw, self.raw.sample_names or []
        by_key = {normalize_name(name): name for name in names} if drop else {}
        matches = {name: name if name in names else by_key.get(normalize_name(name)) for name in drop}
        sample_entries = {name for name in drop if matches[name] and raw.find_by_name(name) is None}
        if excluded := {matches[name] for name in sample_entries}:
            raw.keep_samples([row for row, name in enumerate(names) if name not in excluded])
        return [name for name in drop if name not in sample_entries and name.casefold() != raw.index_name.casefold()]

    def reserve_column(self, name: str, role: str) -> list[str]:
        """Return the values of column `name`, and exclude it from the features."""
        raw = self.raw
        if raw.sample_names and name.casefold() == raw.index_name.casefold():
            return raw.sample_names
        self.reserved.append(raw.find_column(name, role))
        return raw.get_column(self.reserved[-1])

    def read_categories(self, role: str, column: str | None, pattern: str | None = None, default: Any = None) -> Any:
        if column:
            return unify_spellings(self.reserve_column(column, role))
        fields = self.raw.extract_from_names(pattern) if pattern else default
        return None if fields is None else unify_spellings(fields)

    def read_covariates(self) -> dict[str, np.ndarray]:
        names = self._split_names(self.options.covariates)
        absent = [name for name in names if not name.isdecimal() and self.raw.find_by_name(name) is None]
        if absent and not self.raw.has_sheet:
            raise InputError(f"it has no covariate {format_names(absent)}; a sample sheet can give it, with --labels")
        return {name: unify_spellings(self.reserve_column(name, "covariate")) for name in names}

    def suggest_batches(self, rows: np.ndarray) -> None:
        for header, fields in self.raw.annotations.items():
            count = len({fields[row] for row in rows} - {""})
            if header not in self.reserved and patterns.BATCH.search(header) and 2 <= count <= len(rows) / 2:
                note = f"{header!r} looks like a batch ({count} values); see --batch {shlex.quote(header)}"
                self.raw.notes.append(note)

    def read_labels(self, label: str | None) -> np.ndarray:
        options, raw = self.options, self.raw
        if options.label_pattern:
            if not any(matches := raw.extract_from_names(options.label_pattern)):
                names = format_names(raw.sample_names or [], 4)
                raise InputError(f"--label-pattern finds nothing in the names {names}")
            return unify_spellings(matches)
        column = raw.find_column(label, "label") if label else roles.choose_label(raw, self.reserved)
        self.reserved.append(column)
        if not (raw.has_sheet and raw.label):
            raw.notes.append(f"outcome from {raw.get_name(column)!r}")
        return unify_spellings(raw.get_column(column))

    def _reserve_columns(self, candidates: list[Column], reason: str) -> None:
        raw, keep = self.raw, self.options.keep
        if indices := [index for index in candidates if isinstance(index, int) and raw.get_name(index) not in keep]:
            self.reserved[:0] = indices
            raw.notes.append(f"left out as {reason}: {format_names(map(raw.get_name, indices))} (see --keep)")

    def read_survival(self) -> np.ndarray:
        options, raw = self.options, self.raw
        if not (options.time and options.event) or options.label or options.label_pattern:
            raise InputError("survival takes both --time COLUMN and --event COLUMN, and no --label")
        times = np.array([self.reserve_column(name, "time") for name in to_tuple(options.time)]).T
        events = unify_spellings(self.reserve_column(options.event, "event"))
        if survival.CENSORING_HEADER.fullmatch(options.event) and options.event_value is None:
            raise InputError(f"{options.event!r} may mark events or their absence; give the event's --event-value")
        for pattern in (survival.TIME_HEADER, survival.EVENT_HEADER):
            self._reserve_columns(raw.find_columns(pattern, self.reserved), "other end points")
        names = np.array(raw.sample_names or generate_names("sample_", np.arange(len(times))))
        records = build_survival_records(events, times, names, options.event_value, self.is_training)
        if self.is_training:
            self._check_no_intervals(records)
        if (unknown := np.isnan(records["time"])).any():
            raw.notes.append(f"no time or no event is given for {format_names(names[unknown], 4)}")
        if not self.is_training and cancer.has_tumor_and_normal(raw.sample_names):
            records["time"][np.isin(names, cancer.find_normal_samples(names.tolist()))] = np.nan
        return records

    def _check_no_intervals(self, records: np.ndarray) -> None:
        """Reject (start, stop] rows. Dropped and sheet columns are checked too, as dropping does not merge rows."""
        raw, options = self.raw, self.options
        id_columns = raw.find_columns(patterns.ID) + raw.find_columns(patterns.PATIENT)
        id_columns += raw.find_text_columns()[:MAX_ID_COLUMN_COUNT]
        subjects = [raw.sample_names or [], *map(raw.get_column, id_columns)]
        subjects += [self.reserve_column(options.group, "group")] if options.group else []
        exempt_headers = {*to_tuple(options.time), *self._split_names(options.keep)}
        if raw.is_table:
            survival.check_no_intervals(raw.X, raw.get_name, records, subjects, exempt_headers)
        if raw.annotations:
            values = np.column_stack([parse_numbers(np.array(fields)) for fields in raw.annotations.values()])
            survival.check_no_intervals(values, list(raw.annotations).__getitem__, records, subjects, exempt_headers)

    def exclude_normal_tissue(self, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return `rows` without TCGA's normal samples, if the outcome describes the patient and not the tissue."""
        names = [self.raw.sample_names[row] for row in rows] if self.raw.sample_names else []
        if not cancer.has_tumor_and_normal(names):
            return rows
        is_normal = np.isin(names, normal_names := cancer.find_normal_samples(names))
        patients, labels = np.array(cancer.get_patient_ids(names)), y[rows]
        tumor_labels = dict(zip(patients[~is_normal], labels[~is_normal]))
        normal_pairs = zip(patients[is_normal], labels[is_normal])
        matches = [tumor_labels[patient] == label for patient, label in normal_pairs if patient in tumor_labels]
        if y.dtype.names or (all(matches) and np.isin(labels[is_normal], labels[~is_normal]).any()):
            self.raw.add_exclusion_note(NORMAL_TISSUE_REASON, normal_names)
            return rows[~is_normal]
        return rows

    def read_training_labels(self) -> np.ndarray:
        """Return the outcome. An event column that has a time column is a class only with an explicit --label."""
        options, raw = self.options, self.raw
        if options.time or options.event or options.event_value:
            return self.read_survival()
        is_explicit = options.label or options.label_pattern
        if not is_explicit and not roles.find_label_candidates(raw, self.reserved, roles.BY_HEADER)[0]:
            survival.check_no_implicit_survival(raw, self.reserved)
        labels = self.read_labels(options.label)
        if not options.label_pattern and (times := survival.find_time_columns(raw, self.reserved[-1], self.reserved)):
            if not options.label:
                raise survival.build_ambiguity_error(raw, times[0], self.reserved[-1])
            raw.notes.append(f"for survival, give {survival.format_flags(raw, times[0], self.reserved[-1])}")
            self._reserve_columns(times, "the event's time")
        return labels

    def check_patients(self, rows: np.ndarray) -> None:
        """Raise InputError if a patient ID repeats in `rows`, since ungrouped splits would inflate the scores."""
        raw = self.raw
        matches = {raw.get_name(index): index for index in raw.find_columns(patterns.PATIENT, self.reserved)}
        candidates = {name: raw.get_column(index) for name, index in matches.items() if name not in self.options.keep}
        if raw.sample_names and patterns.PATIENT.fullmatch(raw.index_name) and raw.index_name not in self.options.drop:
            candidates[raw.index_name] = raw.sample_names
        for header, fields in candidates.items():
            if len(set(ids := [fields[row] for row in rows if fields[row]])) < len(ids):
                raise InputError(
                    f"values of {header!r} repeat, so its samples are not independent; keep each one's together "
                    f"with --group {shlex.quote(header)}, or ignore it with --drop {shlex.quote(header)}"
                )

    def find_features(self) -> tuple[np.ndarray, list[int]]:
        """Return the indices of the feature columns (not reserved, ID or text), and those of the --keep columns."""
        raw = self.raw
        forced = [raw.find_column(name, "--keep") for name in self._split_names(self.options.keep)]
        excluded = [index for index in (*self.reserved, *raw.excluded_columns) if isinstance(index, int)]
        # A class column is excluded even if the outcome comes from another source.
        classes = [index for index in raw.find_columns(patterns.CLASS) if len(raw.get_name(index)) > 1]
        ids, text = roles.find_id_columns(raw), self._find_non_numeric_columns()
        for reason, matches in (("sample IDs", ids), ("labels", classes), ("text", text)):
            skipped = {*forced, *excluded}
            indices = [index for index in matches if isinstance(index, int) and index not in skipped]
            raw.add_exclusion_note(reason, [raw.get_name(index) for index in indices])
            excluded += indices
        return np.delete(np.arange(raw.X.shape[1]), excluded), [index for index in forced if isinstance(index, int)]

    def _find_non_numeric_columns(self) -> list[Column]:
        """Return the comment columns and the text-only columns. TRUE and FALSE count as numbers."""
        raw = self.raw
        if raw.strings is None or not raw.is_table:
            return []
        text_indices = np.flatnonzero(raw.strings.exclude_strings(BOOLEANS).count_by_column())
        remarks = [index for index in raw.find_columns(patterns.REMARKS) if not raw.is_transposed]
        return [*dict.fromkeys([*text_indices[np.isnan(raw.X[:, text_indices]).all(axis=0)].tolist(), *remarks])]

    def to_dataset(self, y: np.ndarray, rows: np.ndarray, used: np.ndarray, in_place: bool = True) -> Dataset:
        """Return a Dataset of `rows` and the `used` columns, which must be finite or missing.

        With `in_place`, the submatrix overwrites `raw.X`, which must not be read afterward. A matrix that
        `stays_in_file` is not read: the caller must `check_finite` it.
        """
        raw = self.raw
        all_names = deduplicate_names(raw.sample_names or [])
        samples = np.array(all_names)[rows] if all_names else generate_names("sample_", rows)
        headers = [] if raw.names is None else [raw.names[index] or raw.get_name(index) for index in used.tolist()]
        X = blocks.check_array(blocks.extract_submatrix(raw.X, rows, used, in_place=in_place), copy=False)
        if raw.strings is not None and (strings := raw.strings[to_slice(rows), to_slice(used)]).non_missing.nnz:
            column_names = headers or [*map(raw.get_name, used.tolist())]
            check_numeric(strings.exclude_strings(BOOLEANS), samples.tolist(), column_names)
            booleans = np.array([BOOLEANS.get(text.strip().casefold(), np.nan) for text in strings.vocabulary])
            X[strings.non_missing.row, strings.non_missing.col] = booleans[strings.non_missing.data]
        names = deduplicate_names(headers)
        if names is not headers:
            repeated = len({header for header, name in zip(headers, names) if header != name})
            raw.notes.append(f"{repeated} feature names repeat, and later ones end in #2, #3 and so on")
        provenance = Provenance(self.name, raw.format, notes=raw.notes)
        data = Dataset(X, SampleTable(samples, y[rows]), FeatureTable(np.array(names) if names else None), provenance)
        if not stays_in_file(X):
            check_finite(data)
        return data
