"""NCBI GEO: series matrices, and the SOFT files of curated data sets (GDS) and of whole series (family)."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.matrix.limits import check_shape
from hpcfs.readers.formats.layout import Layout
from hpcfs.readers.formats.request import FileFormat, Request
from hpcfs.readers.inference.patterns import find_first
from hpcfs.readers.parsing import files
from hpcfs.readers.parsing.grid import Grid, to_labels
from hpcfs.readers.parsing.text import TextStream, split_rows
from hpcfs.readers.raw import RawData, check_numeric
from hpcfs.readers.tables import TextTable

Sample = list[tuple[str, str]]
"""The (attribute, value) pairs, without the !Sample_ prefix."""
SYMBOLS = ("gene symbol", "symbol", "ilmn gene", "gene name")
_NO_VALUES = "holds no values; run the series' count table, with this file as --labels"
_NEXT_PAIR = re.compile(r"\s*[;,|]\s+(?=[A-Za-z][^:;,|]{0,40}:\s)|;(?=[A-Za-z][^:;,|]{0,40}:\s)")
_TABLE = Layout("GEO", (), ("id ref",))
_GDS_TABLE = Layout("GEO", (), ("id ref",), symbols=(*SYMBOLS, "identifier"), metadata=r"(?!gsm\d).*")


def _iter_characteristics(sample: Sample) -> Iterator[tuple[str, str, str]]:
    """Yield (channel, key, value) triples. Keys are parsed per sample, since a missing key shifts later lines."""
    attributes = ((name, content) for name, content in sample if name.startswith("characteristics"))
    for number, (name, content) in enumerate(attributes, 1):
        for pair in _NEXT_PAIR.split(content) if ":" in content else [content]:
            key, colon, value = pair.partition(":")
            key, value = (key.strip(), value.strip(" ;")) if colon else (f"characteristics {number}", pair)
            if value:
                yield name.rpartition("_")[2], key, value


def build_annotations(samples: list[Sample]) -> tuple[dict[str, list[str]], list[str]]:
    """Return the annotations of `samples`, and the names of those that are characteristics."""
    others: dict[str, list[str]] = defaultdict(lambda: [""] * len(samples))
    by_key: dict[tuple[str, str, int], list[str]] = defaultdict(lambda: [""] * len(samples))
    spellings: dict[str, str] = {}
    for index, sample in enumerate(samples):
        for name, content in sample:
            if not name.startswith("characteristics"):
                others[name][index] = content
        counts: Counter[tuple[str, str]] = Counter()
        for channel, key, value in _iter_characteristics(sample):
            key = spellings.setdefault(key.casefold(), key)
            counts[channel, key] += 1
            is_missing = not to_labels([value])[0] and value.casefold() != "n/a"  # submitters call controls n/a
            by_key[channel, key, counts[channel, key]][index] = "" if is_missing else value
    characteristics = {}
    for (channel, key, count), fields in by_key.items():
        name = f"{key} {channel}" if channel != "ch1" and ("ch1", key, 1) in by_key else key
        characteristics[f"{name}#{count}" if (channel, key, 2) in by_key else name] = fields
    return {**others, **characteristics}, list(characteristics)


def is_series_matrix(request: Request) -> bool:
    has_attributes = any(line.startswith(("!Series_", "!Sample_")) and "\t" in line for line in request.head)
    return has_attributes and not is_soft(request)


def is_soft(request: Request) -> bool:
    start = "".join(request.head[:9]).lstrip()
    return bool(re.match(r"\^(database|series|dataset|platform|sample|annotation)", start, re.I))


def read_series_samples(text: TextStream) -> list[Sample]:
    """Read the lines above a series matrix's table."""
    samples: dict[int, Sample] = defaultdict(list)
    for line in text:
        if line.lower().startswith("!series_matrix_table_begin"):
            break
        for _, (name, *fields) in split_rows([line] if line.startswith("!Sample_") else [], "\t"):
            for index, content in enumerate(fields):
                samples[index].append((name.removeprefix("!Sample_"), normalize_field(content)))
    return list(samples.values())


def _parse_table(text: TextStream, end_mark: str, pad_rows: bool = False, field_count: int = 0) -> Grid:
    if "".join(text.peek_lines()[:1]).lower().startswith(end_mark) or not text.peek_lines():
        raise InputError(f"it {_NO_VALUES}")
    return TextTable(text, "\t", ".", field_count, end_mark).parse_grid(0, pad_rows, ("null", "NULL"))


def _read_series_matrix(request: Request) -> list[RawData]:
    field_count = files.check_text_size(request.path, "\t")
    annotations, choices = build_annotations(read_series_samples(request.text))
    grid = _parse_table(request.text, "!series_matrix_table_end", field_count=field_count)
    if len(grid.values) < 2:
        raise InputError(f"this series matrix {_NO_VALUES}")
    if annotations.get("geo_accession", grid.first_row[1:]) != grid.first_row[1:]:
        raise InputError("the samples of its table differ from those of its !Sample_geo_accession line")
    raw = _TABLE.read_grid(grid, request.options)
    raw.annotations, raw.choices = annotations, choices
    return [raw]


def _iter_soft_attributes(text: TextStream) -> Iterator[tuple[str, str]]:
    for line in text:
        if line.startswith(("^", "!")):
            name, _, value = line.partition("=")
            yield name.strip().lower(), normalize_field(value)


def _read_gds(request: Request) -> list[RawData]:
    """Read a GDS file. Each subset annotates its samples with a type and a description."""
    field_count = files.check_text_size(request.path, "\t")
    subsets: list[dict[str, str]] = []
    for name, value in _iter_soft_attributes(request.text):
        if name == "^subset":
            subsets.append({})
        if name.startswith("!subset_"):
            subsets[-1][name.removeprefix("!subset_")] = value
        if name == "!dataset_table_begin":
            break
    grid = _parse_table(request.text, "!dataset_table_end", pad_rows=True, field_count=field_count)
    raw = _GDS_TABLE.read_grid(grid, request.options)
    rows = {name: row for row, name in enumerate(raw.sample_names or [])}
    for subset in subsets:
        fields = raw.annotations.setdefault(subset["type"], [""] * len(rows))
        for name in rows.keys() & map(str.strip, subset["sample_id"].split(",")):
            fields[rows[name]] = subset["description"]
    return [raw]


@dataclass
class Family:
    samples: dict[str, Sample] = field(default_factory=dict)
    values: dict[str, tuple[list[str], np.ndarray]] = field(default_factory=dict)
    """Each sample's probes and values. Samples with equal probes share one list."""
    symbols: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_text(cls, text: TextStream, with_tables: bool = True) -> Family:
        family, name, probes = cls(), "", [""]
        for attribute, value in _iter_soft_attributes(text):
            if attribute == "^sample":
                name = value
                family.samples[name] = [("geo_accession", name)]
            elif attribute == "!platform_table_begin" and with_tables:
                grid = _parse_table(text, "!platform_table_end", pad_rows=True)
                if (index := find_first(SYMBOLS, grid.first_row)) is not None:
                    family.symbols |= zip(grid.first_column[1:], grid.get_column(index)[1:])
            elif attribute == "!sample_table_begin" and with_tables:
                grid = _parse_table(text, "!sample_table_end", pad_rows=True)
                if (index := find_first(["value"], grid.first_row)) is not None and len(grid.first_column) > 1:
                    probes = probes if probes == grid.first_column[1:] else grid.first_column[1:]
                    check_numeric(grid.strings[1:, [index]].T, [name], probes)
                    family.values[name] = probes, grid.values[1:, index].copy()
                    check_shape((len(family.values), len(probes)), 16)
            elif attribute.startswith("!sample_") and "_table_" not in attribute and name:
                family.samples[name].append((attribute.removeprefix("!sample_"), value))
        return family

    def find_platform_samples(self, requested: str | None) -> list[str]:
        platforms = {name: dict(self.samples[name]).get("platform_id", "") for name in self.values}
        if not (available := sorted(set(platforms.values()))):
            raise InputError(f"this family file {_NO_VALUES}")
        if requested and requested not in available:
            raise build_unknown_error("platform", requested, available)
        if not requested and len(available) > 1:
            raise InputError(f"it has several platforms ({format_names(available)}); choose with --variable")
        return [name for name, platform in platforms.items() if requested in (None, platform)]


def _read_family(request: Request) -> list[RawData]:
    family = Family.from_text(request.text)
    names = family.find_platform_samples(request.options.variable)
    lists = {id(family.values[name][0]): family.values[name][0] for name in names}
    all_probes = dict.fromkeys(probe for probes in lists.values() for probe in probes)
    columns = {probe: index for index, probe in enumerate(all_probes)}
    indices = {list_id: np.array([columns[probe] for probe in probes]) for list_id, probes in lists.items()}
    check_shape((len(names), len(columns)))
    X = np.full((len(names), len(columns)), np.nan)
    for row, name in zip(X, names):
        probes, values = family.values.pop(name)
        row[indices[id(probes)]] = values
    annotations, choices = build_annotations([family.samples[name] for name in names])
    raw = RawData(X, list(columns), names, annotations, choices=choices, is_transposed=True)
    raw.symbols = [family.symbols.get(probe, "") for probe in columns] if family.symbols else None
    raw.add_exclusion_note("without values on this platform", [name for name in family.samples if name not in names])
    return [raw]


def _is_gds(request: Request) -> bool:
    return is_soft(request) and any(line.upper().startswith("^DATASET") for line in request.head)


_SERIES_MATRIX = FileFormat("GEO-matrix", is_series_matrix, _read_series_matrix)
FORMATS = [_SERIES_MATRIX, FileFormat("GEO-GDS", _is_gds, _read_gds), FileFormat("GEO-family", is_soft, _read_family)]
