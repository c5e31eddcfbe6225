"""Options for reading a data file, which are needed only if the file is ambiguous."""

from typing import Annotated, Literal

import msgspec

from hpcfs.options import OneOrMore, with_help

Text = str | None
Names = tuple[str, ...]
OutcomeKind = Literal["classes", "continuous", "survival"]
SURVIVAL_OPTIONS = ("time", "event", "event_value")


class ReadOptions(msgspec.Struct, frozen=True, kw_only=True):
    label: Annotated[Text, with_help("column or row with the class or value: its name, its number, first or last")] = (
        None
    )
    labels: Annotated[Text, with_help("file with the classes: a plain list, a CLS file or a sample sheet")] = None
    label_pattern: Annotated[Text, with_help("regular expression that finds the class in each sample name")] = None
    outcome: Annotated[OutcomeKind | None, with_help("what the labels are; judged from them if unset")] = None
    time: Annotated[
        OneOrMore,
        with_help("column with each sample's time to the event or to its last follow-up, or one column for each"),
    ] = None
    event: Annotated[Text, with_help("column that tells whether the event happened")] = None
    event_value: Annotated[OneOrMore, with_help("the values that mark an event; all others are censored")] = None
    classes: Annotated[Names, with_help("keep only these classes")] = ()
    group: Annotated[Text, with_help("column whose equal values (one patient) are never split")] = None
    groups: Annotated[Text, with_help("file that lists each sample's group, one a line")] = None
    group_pattern: Annotated[Text, with_help("regular expression that finds the group in each sample name")] = None
    batch: Annotated[Text, with_help("column with each sample's batch")] = None
    covariates: Annotated[Names, with_help("columns, such as age and sex, that a panel must add to")] = ()
    qc: Annotated[Text, with_help("label of quality-control samples, which only filter features by their spread")] = (
        None
    )
    qc_spread: Annotated[
        float, msgspec.Meta(gt=0), with_help("largest deviation over mean that a feature may have in them")
    ] = 0.3
    class_map: Annotated[Names, with_help("classes to rename or join, each as FROM=TO")] = ()
    drop: Annotated[Names, with_help("columns that are not features")] = ()
    keep: Annotated[Names, with_help("columns that are features, though they look like a label or an ID")] = ()
    format: Annotated[Text, with_help("the producer's format, or table for none; known by its signature if unset")] = (
        None
    )
    check_structure: Annotated[
        bool,
        with_help("refuse a long table, samples repeated under several measures, and mostly duplicate feature names"),
    ] = True
    separator: Annotated[Text, with_help("between the cells of a text table: a character, tab or space")] = None
    samples: Annotated[Literal["rows", "columns"] | None, with_help("where a table has its samples")] = None
    header: Annotated[Literal["yes", "no"] | None, with_help("whether a table's first row holds names")] = None
    decimal: Annotated[Literal[".", ","] | None, with_help("decimal mark of a text table")] = None
    encoding: Annotated[str, with_help("of text files, such as cp1252 or utf-16")] = "utf-8-sig"
    variable: Annotated[
        Text, with_help("which values to read: a sheet, variable, layer, dataset or kind of column")
    ] = None
    cls_codes: Annotated[
        Literal["index", "order"] | None, with_help("how a CLS file's numbers stand for its class names")
    ] = None
    annotation: Annotated[
        Text, with_help("table of feature names and gene symbols, for the outputs and for merging")
    ] = None
