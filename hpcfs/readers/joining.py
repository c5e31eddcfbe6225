"""Join a sample sheet to the data: by name, by TCGA patient, or else by position."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fastnumbers import check_real

from hpcfs.errors import InputError, format_names
from hpcfs.readers.formats import cancer, plink
from hpcfs.readers.inference import patterns
from hpcfs.readers.inference.patterns import normalize_header
from hpcfs.readers.inference.roles import find_id_columns
from hpcfs.readers.raw import RawData, normalize_name

MAX_SCANNED_NAMES = 1000
"""Only the first max(this, 4 x sheet rows) sample names are compared with the sheet."""


class JoinKey(NamedTuple):
    """A join key: a column of the sheet, and the sample names in the data that match it."""

    shared_count: int
    has_same_header: bool
    ids: list[str]
    names: list[str]
    data_column: int | None
    """The column of X that holds `names`, if any."""
    length: int | None = None
    """The length of the barcode prefix that is compared."""
    keys: list[str] | None = None
    """Each sample's FID and IID, if those are matched instead of `names`."""


@dataclass
class Sheet:
    """A sample sheet as text columns. Whether the first row is a header is inferred during `join`."""

    path: str
    columns: list[list[str]]
    lines: list[str] | None = None
    """Whole lines, if spaces may be either separators or part of a label."""
    choices: list[str] | None = None
    is_registry: bool = False
    """Whether it lists a whole study, so that both it and the data may have unmatched samples."""
    is_joined_by_patient: bool = False
    """True if `join` matched the rows by TCGA patient ID."""
    non_phenotypes: Set[str] | None = frozenset()
    """The lower-case names or numbers of the columns in which 0 is a value even in PLINK's files; all if None."""

    @cached_property
    def _keys(self) -> list[set[str]]:
        return [set(map(normalize_name, set(column))) for column in self.columns]

    @cached_property
    def _header_keys(self) -> list[str]:
        return [normalize_header(column[0]) for column in self.columns]

    def _find_family_key(self, raw: RawData) -> JoinKey | None:
        """Return the join key on PLINK's (FID, IID), or None. Without a header, those are the first two columns."""
        has_header = {"fid", "iid"} <= set(self._header_keys)
        if raw.format != "PLINK" or "FID" not in raw.annotations or len(self.columns) < 3:
            return None
        indices = map(self._header_keys.index, ("fid", "iid")) if has_header else (0, 1)
        ids = list(map(" ".join, zip(*(self.columns[index] for index in indices))))
        keys = list(map(" ".join, zip(raw.annotations["FID"], raw.annotations["IID"])))
        shared_count = len(set(ids) & set(keys))
        # Without a header, an ID and a label such as 1 and 1 may equal an FID and an IID by chance.
        if shared_count > (0 if has_header else min(len(ids), len(keys)) / 2):
            return JoinKey(shared_count, True, ids, raw.sample_names or keys, None, keys=keys)
        return None

    def _decode_missing_codes(self, raw: RawData, has_header: bool) -> list[list[str]]:
        """Return the columns, without the codes for a missing value if the sheet is a PLINK phenotype file."""
        if self._header_keys[:2] == ["fid", "iid"]:
            id_count = 2
        elif self.columns[0][0] == "#IID" or (raw.format == "PLINK" and self._header_keys[0] == "iid"):
            id_count = 1
        elif raw.format == "PLINK" and not has_header and len(self.columns) > 1:
            id_count = 2 if self._find_family_key(raw) else 1
        else:
            return self.columns
        columns = self.columns[:id_count]
        for number, fields in enumerate(self.columns[id_count:], id_count + 1):
            names = {str(number), fields[0].casefold()} if has_header else {str(number)}
            is_phenotype = self.non_phenotypes is not None and self.non_phenotypes.isdisjoint(names)
            columns.append(fields[:has_header] + plink.decode_phenotypes(fields[has_header:], is_phenotype))
        return columns

    def _find_join_key(self, raw: RawData) -> JoinKey | None:
        if len(self.columns) < 2:
            return None
        if family_key := self._find_family_key(raw):
            return family_key
        headers = [column[0].casefold() for column in self.columns]
        sources: list[tuple[list[str], str, int | None]] = [(raw.sample_names or [], raw.index_name, None)]
        if raw.is_table and not raw.is_transposed:
            common = [index for index, name in enumerate(raw.names or []) if name.casefold() in headers]
            indices = *common[:20], *find_id_columns(raw)[:5]
            sources += [(raw.get_column(index), raw.get_name(index), index) for index in indices]
        candidates = []
        for names, data_header, index in sources:
            scanned = names[: max(MAX_SCANNED_NAMES, 4 * len(self.columns[0]))]
            expected = set(map(normalize_name, scanned))
            if 2 * len(expected) <= len(scanned):
                continue
            for column_name, ids, keys in zip(headers, self.columns, self._keys):
                # Row numbers match each other, whatever the order of the samples.
                if not (column_name in ("", patterns.ROW_NAMES_HEADER) and ids[-1].isdecimal()):
                    is_same = bool(data_header) and data_header.casefold() == column_name
                    candidates.append(JoinKey(len(expected & keys), is_same, ids, names, index))
        if raw.sample_names and cancer.are_barcodes(raw.sample_names):
            barcode_columns = [ids for ids in self.columns if cancer.are_barcodes(ids[-1:])]
            candidates += [self._build_barcode_key(ids, raw.sample_names) for ids in barcode_columns]
        best = max(candidates, key=lambda key: (key.shared_count, key.has_same_header), default=None)
        return best if best and best.shared_count else None

    def _build_barcode_key(self, ids: list[str], names: list[str]) -> JoinKey:
        """Match the TCGA barcodes `ids` and `names`, truncated to the shorter level (patient, sample or aliquot)."""
        length = min(len(ids[-1]), *map(len, names))
        count = len({normalize_name(name[:length]) for name in names} & {normalize_name(name[:length]) for name in ids})
        return JoinKey(count, False, ids, names, None, length)

    def score_match(self, raw: RawData) -> float:
        """Score the sheet against `raw`: 1 plus the number of matching names, or below 1 if only the length matches."""
        join_key = self._find_join_key(raw)
        return 1 + join_key.shared_count if join_key else {0: 0.9, 1: 0.5}.get(len(self.columns[0]) - raw.X.shape[0], 0)

    def join(self, raw: RawData) -> dict[str, list[str]]:
        """Return the sheet's columns by header, in the sample order of `raw`, whose names become the matched ones."""
        if (join_key := self._find_join_key(raw)) is None:
            return self._join_by_position(raw)
        raw.sample_names, self.is_joined_by_patient = join_key.names, join_key.length == cancer.PATIENT_ID_LENGTH
        raw.excluded_columns += [] if join_key.data_column is None else [join_key.data_column]
        keys = join_key.keys or join_key.names
        normalize = str if join_key.keys or len(set(map(normalize_name, keys))) < len(set(keys)) else normalize_name
        expected, ids = ([normalize(name[: join_key.length]) for name in names] for names in (keys, join_key.ids))
        present = set(expected)
        has_header = ids[0] not in present
        if has_header and join_key.keys and "iid" not in self._header_keys:  # row 1 may be a sample that the data lacks
            has_header = any(field and not check_real(field) for field in (column[0] for column in self.columns[2:]))
        rows: dict[str, int] = {}
        for row in range(has_header, len(ids)):
            first = rows.setdefault(ids[row], row)
            other_columns = (fields for fields in self.columns if fields is not join_key.ids)
            if ids[row] in present and any(fields[first] != fields[row] for fields in other_columns):
                raise InputError(f"{self.path} has two different rows for sample {join_key.ids[row]!r}")
        absent = [name for name, spelling in zip(join_key.names, expected) if spelling not in rows]
        unmatched = [join_key.ids[row] for name, row in rows.items() if name and name not in present]
        if absent and unmatched and not (self.is_registry or cancer.are_barcodes(join_key.names)):
            raise InputError(
                f"sample names do not match: {format_names(absent, 4)} only in the data; {format_names(unmatched, 4)} "
                f"only in {self.path}. Correct them, or leave samples out with --drop"
            )
        raw.add_exclusion_note("absent from the sample sheet", absent)
        joined = {}
        for number, column in enumerate(self._decode_missing_codes(raw, has_header), 1):
            header = column[0] if has_header and column[0] else str(number)
            joined[header] = [column[rows[name]] if name in rows else "" for name in expected]
        return joined

    def _join_by_position(self, raw: RawData) -> dict[str, list[str]]:
        columns, samples = [self.lines] if self.lines else self.columns, raw.X.shape[0]
        id_fields = [ids for ids in columns if len(set(ids)) == len(ids) or patterns.ID_OR_COUNTER.fullmatch(ids[0])]
        id_columns = [] if raw.sample_names else find_id_columns(raw)
        text_ids = (raw.get_column(index) for index in id_columns if index in raw.find_text_columns())
        data_names = raw.sample_names or next(text_ids, None)
        if raw.format == "PLINK" and len(self.columns) > 1 and "iid" in self._header_keys:
            problem = f"no sample of the data ({format_names(data_names or [], 3)}) is in {self.path}"
            hint = "it is joined by IID, and also needs an FID column if IIDs repeat across families"
            raise InputError(f"{problem}; {hint}")
        if data_names and id_fields and len(columns) > 1:
            problem = f"no sample name of the data ({format_names(data_names, 3)}) is in {self.path}"
            raise InputError(f"{problem} ({format_names(id_fields[0][1:], 3)}); a sample sheet is joined by name")
        # A first value that recurs is a label and not a header.
        has_header = len(columns[0]) == samples + 1 and any(column[0] not in column[1:] for column in columns)
        has_header = has_header or (len(columns[0][0]) > 1 and bool(patterns.CLASS.fullmatch(columns[0][0])))
        if (count := len(columns[0]) - has_header) != samples:
            raise InputError(f"{self.path} lists {count:,} values, but the data has {samples:,} samples")
        columns = columns if self.lines or not has_header else self._decode_missing_codes(raw, has_header)
        if len(columns) > 1:
            raw.notes.append("the sample sheet is joined by position, for want of names")
        headers = [column[0] for column in columns] if has_header else map(str, range(1, len(columns) + 1))
        return {header: column[has_header:] for header, column in zip(headers, columns)}
