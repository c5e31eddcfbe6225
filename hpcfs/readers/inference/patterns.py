"""Match column headers against patterns, to identify the role of a column or the format of a table."""

import re
from collections.abc import Callable, Sequence

ROW_NAMES_HEADER = "(row names)"
"""The placeholder for the first header, which R's write.table omits."""
MAX_HEADER_ROWS = 60
"""No supported format has more lines above its header."""
MAX_SCANNED_HEADERS = 2000


def _compile_alternatives(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.I)


CLASS = _compile_alternatives(r"class(es)?|labels?|targets?|y|gnd|class[ _.]?labels?")
_OUTCOME_WORDS = "outcome|status|state|diagnosis|disease|condition|response|phenotype|group|type|code"
OUTCOME = _compile_alternatives(CLASS.pattern, _OUTCOME_WORDS)
COUNTER = _compile_alternatives(
    r"|idx|index|no\.?|nr\.?|n|#|x|row|order|\.\.\.1|unnamed: 0|__index_level_0__", re.escape(ROW_NAMES_HEADER)
)
_SAMPLE_NOUN = "(sample|patient|subject|case|animal|mouse|row|record)"
ID = _compile_alternatives(
    r"(.*[ _.])?(id|barcode|accession)|name", rf"{_SAMPLE_NOUN}[ _.]?(s|id|name|no\.?|number|index)?"
)
_FEATURE_NOUN = "(gene|probe|set|mirna|feature|transcript|protein|metabolite|ensembl|entrez)"
FEATURE = _compile_alternatives(rf"({_FEATURE_NOUN}[ _.]?)+(s|id|name|symbol)?", r"id_ref|symbol|m/?z")
DESCRIPTION = _compile_alternatives(FEATURE.pattern, r"chr(om(osome)?)?|start|end|strand|(gene[ _.]?)?length")
SYMBOL = _compile_alternatives(r"(gene|hgnc)?[ _.]?symbols?|gene[ _.]?name")
REMARKS = _compile_alternatives(r"(remark|comment|note)s?")
PATIENT = _compile_alternatives(r"(patient|subject|donor|individual|participant)[ _.]?(id|no\.?|number)?")
_BATCH_WORDS = "plate|site|cent(er|re)|hospital|lab|cohort|study|platform|chip|slide|run|lane|flow.?cell"
BATCH = _compile_alternatives(rf"batch|(?<![a-z])({_BATCH_WORDS})(?![a-z])")
SUBJECT = _compile_alternatives(ID.pattern, PATIENT.pattern)
ID_OR_COUNTER = _compile_alternatives(ID.pattern, COUNTER.pattern)
MEASURE_WORD = _compile_alternatives(
    r"intensity|intensities|abundances?|quantity|area|height|signal|ratio|score|coverage|peptides|psms|spectra|spectral",
    r"counts?|num|frac|fraction|reads|percent|pct|tpm|[fr]pkm|[cr]pm|lfq|maxlfq|ibaq|npx|beta|cov|depth|rt|mz",
    r"pval(ue)?|qval(ue)?|fdr|detection|call|stdev|stderr|sd|mean|avg|median|variance",
    r"raw|norm(ali[sz]ed)?|scaled|imputed|corrected|log|unique|total|razor",
)
FEATURE_WORD = _compile_alternatives(
    r"(gene|probe|mirna|feature|transcript|protein|peptide|precursor|metabolite|compound|molecule|lipid)(s|id|name)?",
    r"(analyte|assay|(bio)?marker|cytokine|variable|parameter|otu|asv|snp|variant|cpg)(s|id|name)?|tax(on|a)|symbol",
)
CATEGORY = _compile_alternatives(
    r"(?<![a-z])(chr(om(osome)?)?|(bio)?type|class|category|panel|pathway|phylum|strand)(?![a-z])"
)
_TIME_WORDS = "visit|time|timepoint|day|week|month|year|date|cycle|session|tissue|dose"
TIME_POINT = _compile_alternatives(rf"(?<![a-z])({_TIME_WORDS})s?(?![a-z])")
SAMPLE_WORD = _compile_alternatives(r"(sample|run|file|replicate|injection)(s|id|name)?")
OVERRIDE_HINT = "If the table is right as it is, add --no-check-structure"


def split_words(text: str) -> list[str]:
    """Split `text` into words, also at capitals: `PG.ProteinGroups` gives `PG`, `Protein` and `Groups`."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z][a-z])", " ", text))


def is_feature_header(header: str) -> bool:
    return any(map(FEATURE_WORD.fullmatch, split_words(header)))


def is_sample_header(header: str) -> bool:
    return any(map(SAMPLE_WORD.fullmatch, split_words(header)))


def normalize_header(header: str) -> str:
    """Return `header` in lower case with punctuation as spaces: `Gene.names` gives `gene names`."""
    return re.sub(r"[\W_]+", " ", header).strip().casefold()


def find_matches(pattern: str, fields: Sequence[str]) -> list[int]:
    """Return the indices of the `fields` whose normalized form matches `pattern`."""
    is_match = re.compile(pattern).fullmatch
    return [index for index, field in enumerate(fields) if is_match(normalize_header(field))]


def find_first(patterns: Sequence[str], fields: Sequence[str]) -> int | None:
    return next((index for pattern in patterns for index in find_matches(pattern, fields)), None)


def match_signature(*patterns: str) -> Callable[[list[list[str]]], int | None]:
    """Return a function that finds the row that matches all `patterns`, the first within its first 8 fields."""
    leading = re.compile(patterns[0]).fullmatch

    def find_header(head: list[list[str]]) -> int | None:
        for index, fields in enumerate(head[:MAX_HEADER_ROWS]):
            headers = (normalize_header(field) for field in fields[:8] if not field[-1:].isdigit())
            is_candidate = len(fields) > 1 and any(map(leading, headers))
            if is_candidate and all(find_matches(pattern, fields[:MAX_SCANNED_HEADERS]) for pattern in patterns[1:]):
                return index
        return None

    return find_header
