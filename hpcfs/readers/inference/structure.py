"""Reject tables that are not samples x features: in long format, or with several measures per sample."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from hpcfs.errors import InputError, format_names
from hpcfs.readers.inference import patterns
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.raw import RawData, normalize_name

MAX_LONG_COLUMN_COUNT = 300
"""The maximum width of a long-format table. The widest proteomics reports have about 200 columns."""
MAX_KEY_COUNT = 24
"""The maximum number of candidate key columns, which bounds the pairwise comparisons."""
MIN_KEY_REPEATS = 3
"""Mean rows for each value of a key. With fewer, two columns form unique pairs by chance."""
MIN_UNIQUE_PAIR_FRACTION = 0.95
"""The minimum fraction of unique key pairs in a long table; below 1 to allow a few repeated measurements."""
MAX_BARE_VALUE_COUNT = 2
"""The numeric column count up to which a table has no features to select from, regardless of its headers."""
MAX_SCANNED_ROW_COUNT = 5000
"""The number of rows scanned, which suffices to show that a column varies within a key."""
MIN_NAME_COUNT = 6
"""The minimum name count for the duplicate check, which is unreliable with fewer names."""
MAX_PROBES_PER_GENE = 5
"""The maximum mean repeats of a gene name on expression arrays. Chromosomes and categories repeat far more."""
MIN_GENE_COUNT = 50
"""The distinct name count from which a column such as `gene` is not categorical, regardless of repeats."""
MeasureGrid = dict[str, dict[str, int]]
"""The row of X, by measure and then by sample name."""

MIN_SAMPLE_COUNT = 3
"""The minimum sample count of a measure grid. Fewer names may have common affixes by chance."""
MAX_MEASURE_COUNT = 30
"""The maximum number of measures. More distinct affixes are sample numbers."""
MAX_SAMPLE_COUNT = 20_000
"""The maximum name count to split, which bounds run time. Longer tables are cohorts or cells, not measure grids."""
MAX_SCANNED_FEATURE_COUNT = 500
"""The number of features scanned, which suffices to estimate a sample's median."""
MIN_FEATURE_COUNT = 8
"""The minimum feature count for comparing scales. With fewer, a treatment effect can resemble another measure."""
MIN_SCALE_RATIO = 30
"""The ratio of medians that indicates another measure. Sequencing depth and tissue cause about tenfold at most."""
MIN_DIFFERING_FRACTION = 0.9
"""The minimum fraction of samples that differ between two measures; below 1 to allow a few failed samples."""
MAX_TEXT_COLUMN_COUNT = 20
_SEPARATORS = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z])")


class _Key(NamedTuple):
    """A column that may identify the sample or the feature of a row."""

    header: str
    codes: np.ndarray
    level_count: int


def _create_key(raw: RawData, column: int) -> _Key:
    """Encode the distinct values of `column`. Codes are merged, since the parser assigns new ones in each block."""
    assert raw.strings is not None
    string_codes = raw.strings.codes[:, [column]].toarray()[:, 0]
    indices: dict[str, int] = {}
    index_by_code = np.zeros(string_codes.max() + 1, int)
    for code in np.unique(string_codes[string_codes > 0]).tolist():
        index_by_code[code] = indices.setdefault(raw.strings.vocabulary[code], len(indices))
    codes = index_by_code[string_codes]
    numbers, number_codes = np.unique(raw.X[string_codes == 0, column], return_inverse=True)
    codes[string_codes == 0] = len(indices) + number_codes
    return _Key(raw.get_name(column), codes, len(indices) + len(numbers))


def _find_keys(raw: RawData) -> list[_Key]:
    """Return the columns of repeated identifiers; none if a first column of text identifies each row."""
    keys = []
    if raw.sample_names:
        indices: dict[str, int] = {}
        codes = np.array([indices.setdefault(name, len(indices)) for name in raw.sample_names])
        if len(indices) == len(codes) and not raw.sample_names[-1].isdecimal():
            return []
        keys.append(_Key(raw.index_name, codes, len(indices)))
    headers = enumerate(raw.names or [])
    ids = (index for index, name in headers if patterns.SUBJECT.fullmatch(name) or patterns.is_feature_header(name))
    numbered = [column for column in ids if not (raw.X[:, column] % 1 > 0).any()]
    keys += [_create_key(raw, column) for column in sorted({*raw.find_text_columns(), *numbered})[:MAX_KEY_COUNT]]
    keys = [key for key in keys if not patterns.OUTCOME.fullmatch(key.header)]
    return [key for key in keys if 2 <= key.level_count <= len(raw.X) / MIN_KEY_REPEATS]


def _find_varying_columns(X: np.ndarray, key: _Key) -> np.ndarray:
    """Return a mask of the columns that have two different numbers for one value of `key`."""
    rows = np.argsort(key.codes, kind="stable")
    pairs = np.flatnonzero(np.diff(key.codes[rows]) == 0)
    pairs = pairs[:: 1 + len(pairs) // MAX_SCANNED_ROW_COUNT]
    return (np.abs(X[rows[pairs]] - X[rows[pairs + 1]]) > 0).any(axis=0)


def _has_unique_pairs(first: _Key, second: _Key) -> bool:
    min_pair_count = MIN_UNIQUE_PAIR_FRACTION * len(first.codes)
    if first.level_count * second.level_count < min_pair_count:
        return False
    return len(np.unique(first.codes * second.level_count + second.codes)) >= min_pair_count


def _is_long_format(first: _Key, second: _Key, value_count: int, has_groups: bool) -> bool:
    """Return True if the keys `first` and `second` index a long table. Patients x visits have more value columns."""
    keys = first, second
    feature_keys = [key for key in keys if patterns.is_feature_header(key.header)]
    min_level_count = min(first.level_count, second.level_count)
    if len(feature_keys) == 2:  # genes x probes
        return False
    if feature_keys and value_count <= MAX_BARE_VALUE_COUNT:  # a third key, such as the visit, may repeat a pair
        return min_level_count >= MIN_KEY_REPEATS
    if feature_keys:
        max_value_count = feature_keys[0].level_count - 1
    elif has_groups or any(patterns.TIME_POINT.search(key.header) for key in keys):
        max_value_count = 1
    elif len(others := [key for key in keys if not patterns.is_sample_header(key.header)]) == 1:
        max_value_count = others[0].level_count // 2
    else:
        max_value_count = min_level_count // 2
    return value_count <= max_value_count and _has_unique_pairs(first, second)


def check_not_long(raw: RawData, options: ReadOptions) -> None:
    """Raise InputError if `raw`, in the file's orientation, has a row for each (sample, feature) pair."""
    if raw.X.shape[1] > MAX_LONG_COLUMN_COUNT or len(keys := _find_keys(raw)) < 2:
        return
    keys.sort(key=lambda key: -key.level_count)
    has_groups = bool(options.group or options.groups or options.group_pattern)
    for first, second in combinations(keys, 2):
        if not _is_long_format(first, second, 1, has_groups):  # rules out most pairs before any value is read
            continue
        mask = _find_varying_columns(raw.X, first) & _find_varying_columns(raw.X, second)
        value_columns = [raw.get_name(column) for column in np.flatnonzero(mask).tolist()]
        if value_columns and _is_long_format(first, second, len(value_columns), has_groups):
            raise InputError(
                f"it is a long table: each row is a pair of {first.header!r} ({first.level_count:,} values) and "
                f"{second.header!r} ({second.level_count:,}), with numbers in {format_names(value_columns, 4)}. Pivot "
                "it to one row for each sample and one column for each feature (pandas' pivot, R's pivot_wider), or "
                f"export a wide report. {patterns.OVERRIDE_HINT}"
            )


def check_feature_names(raw: RawData) -> None:
    """Raise InputError if `raw.names` are categories, such as chromosomes, and not genes with several probes."""
    counts = Counter(filter(None, raw.names or []))
    name_count = counts.total()
    if name_count < MIN_NAME_COUNT or 2 * len(counts) >= name_count:
        return
    header = raw.index_name if raw.is_transposed else ""
    are_genes = patterns.is_feature_header(header) and len(counts) >= MIN_GENE_COUNT
    are_probes = name_count <= MAX_PROBES_PER_GENE * len(counts) and not patterns.CATEGORY.search(header)
    if not (are_genes or are_probes) or 2 * max(counts.values()) >= name_count:
        source = "column" if raw.is_transposed else "row"
        raise InputError(
            f"its feature names are mostly duplicates: {name_count:,} features have {len(counts):,} distinct "
            f"({format_names(counts, 3)}). The names are read from the first {source}; make that the {source} of "
            f"feature IDs. {patterns.OVERRIDE_HINT}"
        )


def _has_measure_word(words: Iterable[str]) -> bool:
    return any(map(patterns.MEASURE_WORD.fullmatch, words))


def _find_affix_grid(names: list[str], is_suffix: bool) -> MeasureGrid:
    """Return the most stems that share one set of affixes, if they account for half of `names`."""
    rows_by_stem: dict[str, dict[str, int]] = defaultdict(dict)
    for row, name in enumerate(names):
        rows_by_stem[name][""] = row
        for match in _SEPARATORS.finditer(name):
            prefix, suffix = name[: match.start()], name[match.end() :]
            if prefix and suffix:
                stem, affix = (prefix, suffix) if is_suffix else (suffix, prefix)
                rows_by_stem[stem][affix] = row
    stems_by_affixes = defaultdict(list)
    for stem, rows in rows_by_stem.items():
        if 2 <= len(rows) <= MAX_MEASURE_COUNT:
            stems_by_affixes[frozenset(rows)].append(stem)
    candidates = [stems for affixes, stems in stems_by_affixes.items() if 2 * len(affixes) * len(stems) >= len(names)]
    if not (stems := max(candidates, key=len, default=[])):
        return {}
    return {affix: {stem: rows_by_stem[stem][affix] for stem in stems} for affix in rows_by_stem[stems[0]]}


def _find_grids(raw: RawData, names: list[str]) -> Iterator[MeasureGrid]:
    """Yield candidate measure grids. The measure is a suffix or a prefix of the name, in a text column, or unnamed."""
    yield _find_affix_grid(names, is_suffix=True)
    yield _find_affix_grid(names, is_suffix=False)
    if 2 * len(set(names)) <= len(names):
        for column in raw.find_text_columns()[:MAX_TEXT_COLUMN_COUNT]:
            grid: MeasureGrid = defaultdict(dict)
            for row, (name, measure) in enumerate(zip(names, raw.get_column(column))):
                grid[measure][name] = row
            if len(grid) <= MAX_MEASURE_COUNT and all(len(rows) * len(grid) == len(names) for rows in grid.values()):
                yield grid
        grid, counts = defaultdict(dict), Counter[str]()
        for row, name in enumerate(names):
            counts[name] += 1
            grid[f"occurrence {counts[name]}"][name] = row
        if len(grid) <= MAX_MEASURE_COUNT:
            yield grid


def _have_different_measure_names(first: str, second: str) -> bool:
    """Return True if the words that differ between the affixes `first` and `second` are measure names."""
    first_words, second_words = ({*map(str.casefold, patterns.split_words(affix))} for affix in (first, second))
    differences = [words for words in (first_words - second_words, second_words - first_words) if words]
    return bool(differences) and all(map(_has_measure_word, differences))


def _have_different_scales(X: np.ndarray, grid: MeasureGrid) -> bool:
    """Return True if one measure holds integers and another fractions, or their scales are far apart."""
    if X.shape[1] < MIN_FEATURE_COUNT:
        return False
    samples, stride = list(next(iter(grid.values()))), 1 + X.shape[1] // MAX_SCANNED_FEATURE_COUNT
    summaries = []
    for rows in grid.values():
        values = np.abs(np.nan_to_num(X[:, ::stride][[rows[sample] for sample in samples]]))
        log_medians = np.ma.median(np.ma.log(values), axis=1).filled(np.nan)
        summaries.append(((values % 1 == 0).all(axis=1), log_medians))
    for (is_integer, scales), (other_is_integer, other_scales) in combinations(summaries, 2):
        log_ratios = np.abs(scales - other_scales)
        differs = ((is_integer != other_is_integer) & np.isfinite(log_ratios)) | (log_ratios > np.log(MIN_SCALE_RATIO))
        if differs.mean() >= MIN_DIFFERING_FRACTION:
            return True
    return False


def _find_measures(raw: RawData, names: list[str]) -> MeasureGrid:
    """Return the first grid whose measures differ in name or scale: a paired design (`P1_tumor`) is a grid too."""
    for grid in _find_grids(raw, names):
        sample_sets = {frozenset(rows) for rows in grid.values()}
        if len(grid) < 2 or len(sample_sets) > 1 or len(sample_sets.pop()) < MIN_SAMPLE_COUNT:
            continue
        names_differ = any(_have_different_measure_names(*pair) for pair in combinations(grid, 2))
        if names_differ or _have_different_scales(raw.X, grid):
            return grid
    return {}


def _check_repeated_measure_name(names: list[str]) -> None:
    """Reject `names` such as `S1, Detection Pval, S2, Detection Pval`, also with R's or pandas' numeric suffixes."""
    counts = Counter(re.sub(r"\.+\d+$", "", name) for name in names[1:])
    for name, count in counts.most_common(2):
        is_interleaved = all(not (a.startswith(name) and b.startswith(name)) for a, b in pairwise(names))
        if count >= MIN_SAMPLE_COUNT and is_interleaved and _has_measure_word(patterns.split_words(name)):
            raise InputError(
                f"{count:,} of its samples are named {name!r}, which is a further measure of the sample beside each; "
                f"delete them, so that each sample occurs once. {patterns.OVERRIDE_HINT}"
            )


def select_measure(
    raw: RawData, variable: str | None, unused_rows: Set[int] = frozenset(), expected_names: Set[str] | None = None
) -> None:
    """Keep the measure that `variable` names, or raise InputError if several have rows outside `unused_rows`.

    Give `expected_names` if `raw` may be wrongly oriented: features, too, come in several measures (`radius_mean`,
    `radius_sd`), so only a grid of those names counts.
    """
    names = raw.sample_names or []
    if len(names) > MAX_SAMPLE_COUNT:
        return
    if expected_names is None:
        _check_repeated_measure_name([name for row, name in enumerate(names) if row not in unused_rows])
    if not (grid := _find_measures(raw, names)):
        return
    sample_keys = set(map(normalize_name, next(iter(grid.values()))))
    if expected_names is not None and sample_keys.isdisjoint(map(normalize_name, expected_names)):
        return
    grid = {measure or "plain": rows for measure, rows in grid.items()}
    for measure, rows in grid.items():
        if variable and variable.casefold() == measure.casefold():
            raw.keep_samples(sorted(rows.values()))
            raw.sample_names = sorted(rows, key=rows.__getitem__)
            raw.notes.append(f"values from {measure!r} (see --variable)")
            return
    if sum(any(row not in unused_rows for row in rows.values()) for rows in grid.values()) < 2:
        return
    example = next(iter(grid))
    hint = f"choose one, as in --variable {shlex.quote(example)}" if raw.accepts_variable else "delete all but one"
    raise InputError(
        f"the same {len(grid[example]):,} samples ({format_names(grid[example], 3)}) are repeated under several "
        f"measures ({format_names(grid)}); {hint}. {patterns.OVERRIDE_HINT}"
    )
