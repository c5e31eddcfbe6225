"""Read companion files: label lists, sample sheets, clinical files and gene annotations."""

import re
from collections import Counter
from collections.abc import Callable, Set
from contextlib import ExitStack
from itertools import dropwhile, takewhile
from pathlib import Path

from hpcfs.data.labels import normalize_field
from hpcfs.errors import InputError, format_names
from hpcfs.options import OneOrMore, to_tuple
from hpcfs.readers.formats import cancer, containers, gct, geo, r_data
from hpcfs.readers.formats.request import Request
from hpcfs.readers.inference.lines import detect_separator
from hpcfs.readers.inference.patterns import find_first
from hpcfs.readers.joining import Sheet
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.parsing import files
from hpcfs.readers.parsing.grid import to_labels
from hpcfs.readers.parsing.text import Row, split_rows
from hpcfs.readers.tables import Table

_COMMA_NUMBER = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?")
_TO_POINT = str.maketrans({".": None, ",": "."})
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_CLINICAL_IDS = {"PATIENT_ID", "SAMPLE_ID", "bcr_patient_barcode", "bcr_sample_barcode"}
_SYMBOLS = ("(gene|hgnc)? ?symbols?", "gene ?name", "ilmn gene", "label")


def _is_decimal_list(lines: list[str], decimal: str | None) -> bool:
    """Return True for one number a line, whose decimal commas would otherwise separate two columns."""
    values = lines[1:]
    if decimal == "." or not any("," in line for line in values):
        return False
    if not all(_COMMA_NUMBER.fullmatch(line) or line == "NA" for line in values):
        return False
    if decimal == ",":
        return "," not in lines[0] or bool(_COMMA_NUMBER.fullmatch(lines[0]))
    has_row_numbers = all(line.startswith(f"{number},") for number, line in enumerate(values, 1))
    return "," not in lines[0] and not has_row_numbers


def _convert_decimal_commas(columns: list[list[str]], decimal: str | None, numeric_names: Set[str]) -> list[list[str]]:
    """Rewrite numeric `columns` with decimal points. A sheet's decimal mark may differ from the data file's.

    A column of values such as 1,250 follows the sheet's other columns, or else `decimal`. If neither decides, it is
    an error under a header in `numeric_names`, and otherwise stays text.
    """
    candidates = {
        index: comma_fields
        for index, fields in enumerate(columns)
        if (comma_fields := [field for field in fields[1:] if "," in field])
        and all(_COMMA_NUMBER.fullmatch(field) for field in fields[1:] if field)
    }
    if any(not _GROUPED_NUMBER.fullmatch(field) for fields in candidates.values() for field in fields):
        decimal = ","
    converted = list(columns)
    for index, comma_fields in candidates.items():
        fields = columns[index]
        if decimal == ",":
            converted[index] = [text.translate(_TO_POINT) if _COMMA_NUMBER.fullmatch(text) else text for text in fields]
        elif decimal == ".":
            converted[index] = [text.replace(",", "") if _GROUPED_NUMBER.fullmatch(text) else text for text in fields]
        elif fields[0].casefold() in numeric_names:
            problem = f"the comma in {comma_fields[0]!r} of column {fields[0]!r} may mark decimals or thousands"
            raise InputError(f"{problem}; add --decimal , or --decimal .")
    return converted


def _to_columns(rows: list[list[str]]) -> list[list[str]]:
    columns = [to_labels(column) for column in zip(*rows)]
    columns = [column for column in columns if any(column)]
    return [[fields[0] for fields in columns]] if len(rows) == 1 else columns


def _parse_clinical_rows(rows: list[Row]) -> list[list[str]] | None:
    """Return `rows` without the description lines of cBioPortal or TCGA biotab, or None if not a clinical file."""
    if rows and len(rows[0][1]) > 2 and cancer.are_barcodes(rows[0][1][1:]):  # Firehose has patients in columns
        return [*map(list, zip(*Table(rows).read_rows(0, pad_rows=True)))]
    start = next((index for index, (_, fields) in enumerate(rows[:6]) if _CLINICAL_IDS.intersection(fields)), None)
    has_preamble = len(rows) > 4 and all(fields[0].startswith("#") for _, fields in rows[:4])
    if start is None and not has_preamble:
        return None
    if has_preamble:
        start = next(index for index, (_, fields) in enumerate(rows) if not fields[0].startswith("#"))
    table = Table(rows).read_rows(start, pad_rows=True)
    return table[:1] + table[3:] if len(table) > 2 and table[2][0].startswith("CDE_ID") else table


def _join_clinical_samples(request: Request, table: list[list[str]]) -> list[list[str]]:
    """Join cBioPortal's patient `table` with the sample IDs in the sibling clinical_sample file, if there is one."""
    other = request.path.with_name(request.path.name.replace("clinical_patient", "clinical_sample"))
    if other == request.path or not other.is_file() or "PATIENT_ID" not in table[0]:
        return table
    samples = _parse_clinical_rows(list(split_rows(request.create_sibling(other).text, "\t"))) or [[]]
    if not {"PATIENT_ID", "SAMPLE_ID"} <= set(samples[0]):
        return table
    patients = {row[table[0].index("PATIENT_ID")]: row for row in table}
    patient, sample = samples[0].index("PATIENT_ID"), samples[0].index("SAMPLE_ID")
    return [[row[sample], *patients[row[patient]]] for row in samples if row[patient] in patients]


def _normalize_names(*values: OneOrMore) -> set[str]:
    """Return the lower-case column names in option values, each of which may be a list separated by commas."""
    entries = [entry for value in values for entry in to_tuple(value)]
    return {name.casefold() for entry in entries for name in (entry, *entry.split(","))}


def _read_text_sheet(request: Request) -> Sheet:
    source = str(request.path)
    files.check_text_size(request.path, "\t")
    if geo.is_series_matrix(request) or geo.is_soft(request):
        family = geo.is_soft(request) and geo.Family.from_text(request.text, with_tables=False)
        samples = [*family.samples.values()] if family else geo.read_series_samples(request.text)
        annotations, choices = geo.build_annotations(samples)
        columns = [[name, *fields] for name, fields in annotations.items()]
        return Sheet(source, columns, choices=choices, is_registry=True)
    separator, raw_lines = detect_separator(request.head), list(request.text)
    lines = [line.strip() for line in raw_lines if line.strip()]
    if request.suffix == ".cls":
        return Sheet(source, [gct.parse_cls_labels(lines, request.options.cls_codes)])
    if _is_decimal_list(lines, request.options.decimal):
        return Sheet(source, _convert_decimal_commas([to_labels(lines)], request.options.decimal or ",", set()))
    rows = [row for row in split_rows(raw_lines, separator) if not row[1][0].startswith("#q2:")]
    if clinical := _parse_clinical_rows(rows):
        return Sheet(source, _to_columns(_join_clinical_samples(request, clinical)), is_registry=True)
    may_be_list = len(rows) > 1 and not all(re.search("[\t,;|]", line) for line in lines[-3:])
    labels = to_labels(line.strip('"') for line in lines) if may_be_list else None
    if labels and len({len(fields) for _, fields in rows[1:]}) > 1:
        return Sheet(source, [labels])
    options = request.options
    continuous_label = options.label if options.outcome == "continuous" else None
    numeric_names = _normalize_names(options.time, options.covariates, continuous_label)
    columns = _convert_decimal_commas(_to_columns(Table(rows).read_rows()), options.decimal, numeric_names)
    return Sheet(source, columns, labels)


def read_sheet(source: str, options: ReadOptions) -> Sheet:
    sheet = _read_any_sheet(source, options)
    names = _normalize_names(options.covariates, options.group, options.batch, options.time, options.event)
    has_no_phenotypes = source == options.groups != options.labels or options.outcome == "continuous"
    sheet.non_phenotypes = None if has_no_phenotypes else names
    return sheet


def _read_other_worksheet(request: Request, prefers: Callable[[str, containers.Rows], bool]) -> Table:
    return Table(containers.read_worksheet(request, None, lambda name, _: name != request.options.variable, prefers))


def _read_any_sheet(source: str, options: ReadOptions) -> Sheet:
    with files.prefix_errors(source), ExitStack() as open_files:
        request = Request(Path(source), options, open_files)
        if request.suffix in containers.WORKBOOK_SUFFIXES:
            has_label = containers.match_any_field({*filter(None, (options.label, options.event))})
            table = _read_other_worksheet(request, has_label)
        elif request.suffix in r_data.SUFFIXES:
            table = r_data.read_sheet_table(request, options.variable)
        elif request.suffix in containers.PARQUET_SUFFIXES:
            table = containers.read_parquet_table(request)
        else:
            return _read_text_sheet(request)
        return Sheet(source, _to_columns(table.read_rows()))


def _read_annotation_rows(request: Request, names: Set[str]) -> list[list[str]]:
    def has_feature_names(_: str, rows: containers.Rows) -> bool:
        return any(normalize_field(field) in names for row in rows[1:] for field in row[:3])

    if request.suffix in containers.WORKBOOK_SUFFIXES:
        return _read_other_worksheet(request, has_feature_names).read_rows()
    lines = iter(request.text)
    if geo.is_soft(request):
        lines = dropwhile(lambda line: not line.lower().startswith("!platform_table_begin"), lines)
        lines = takewhile(lambda line: not line.lower().startswith("!platform_table_end"), lines)
    selected = [line for line in lines if not line.startswith(("#", "!", "^"))]
    return [fields for _, fields in split_rows(selected, detect_separator(selected[:100]))]


def read_gene_symbols(source: str, options: ReadOptions, names: list[str]) -> list[str]:
    """Return the gene symbol of each of `names` from the annotation table `source`, such as a GEO platform file."""
    with files.prefix_errors(source), ExitStack() as open_files:
        expected = set(names)
        rows = _read_annotation_rows(Request(Path(source), options, open_files), expected)
        n_columns = max(Counter(map(len, rows)).most_common(1)[0][0], len(rows[0])) if rows else 0
        padded_rows = [row + [""] * (n_columns - len(row)) for row in rows]
        columns = [[normalize_field(row[index]) for row in padded_rows] for index in range(n_columns)]
        ids = max(columns, key=lambda column: len(expected.intersection(column)), default=[])
        if not expected.intersection(ids):
            raise InputError(f"it holds none of the feature names ({format_names(names, 3)})")
        others = [column for column in columns if column is not ids]
        # The header is within the first 5 rows, since a title may precede it.
        top_fields = [field for column in others for field in [*column, *[""] * 5][:5]]
        symbol_index = find_first(_SYMBOLS, top_fields)
        if symbol_index is None and len(others) != 1:
            raise InputError("it needs two columns, or one headed 'symbol', 'gene symbol' or 'label'")
        symbols = dict(zip(ids, others[(symbol_index or 0) // 5]))
        return [symbols.get(name, "") for name in names]
