"""Job-level settings."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hpcfs.errors import InputError
from hpcfs.options import with_help
from hpcfs.readers.options import ReadOptions
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.registry import DEFAULT_METHOD

DEFAULT_RUNS = 10
MAX_RUNS = 10**6
Names = tuple[str, ...]
SplitKind = Literal["kfold", "holdout", "batch"]
TransformKind = Literal["none", "log2", "log-cpm", "tmm", "vst", "clr", "pqn"]
COUNT_TRANSFORMS = ("log-cpm", "tmm", "vst")
Fraction = Annotated[float, Meta(gt=0, lt=1)]
ThreadCount = Annotated[int, Meta(ge=1, le=4096)]


class StudySettings(Struct, frozen=True, kw_only=True):
    data: Annotated[tuple[str | dict[str, Any], ...], with_help("data files")] = ()
    data_dir: Annotated[str | None, with_help("directory that data and test files are named relative to")] = None
    merge: Annotated[Literal["cohorts"] | None, with_help("make the data files the batches of one data set")] = None
    out: Annotated[str | None, with_help("output directory; results/NAME if unset")] = None
    method: Annotated[Names, with_help("methods to run, separated by commas; FILE.py:CLASS names your own")] = (
        DEFAULT_METHOD.name,
    )
    runs: Annotated[
        Annotated[int, Meta(ge=0, le=10**5)] | None,
        with_help("held-out runs; if unset 10, or the number of folds if larger, or of batches with split batch"),
    ] = None
    split: Annotated[SplitKind, with_help("repeated k-fold, repeated holdout or leave one batch out")] = "kfold"
    folds: Annotated[int, Meta(ge=2, le=10**5), with_help("folds of the held-out k-fold")] = 5
    test_share: Annotated[float, Meta(gt=0, lt=1), with_help("share of the samples in a holdout")] = 0.3
    test: Annotated[str | None, with_help("separate data on which the final panel is scored")] = None
    test_labels: Annotated[str | None, with_help("its classes, if they are in a file of their own")] = None
    transform: Annotated[TransformKind, with_help("of each sample's values, before all else")] = "none"
    min_count: Annotated[
        Annotated[float, Meta(ge=0)],
        with_help("with log-cpm, tmm or vst: the count that a feature must reach in enough samples"),
    ] = 10.0
    values: Annotated[
        Literal["linear", "log2", "ct"] | None,
        with_help("scale of the data without a transform, for ratio and for predict --values"),
    ] = None
    align: Annotated[
        Literal["auto", "cohort", "none"],
        with_help("auto aligns batches, and a test set on another scale; cohort, any test set; none, nothing"),
    ] = "auto"
    include: Annotated[Names, with_help("features that every panel must have")] = ()
    exclude: Annotated[Names, with_help("features that no panel may have")] = ()
    measurable: Annotated[str | None, with_help("choose only among the features that this list or data file has")] = (
        None
    )
    final_classifier: Annotated[
        str | None, with_help("judges every panel: logistic, or as for classifier; each method's own if unset")
    ] = None
    final_options: Annotated[dict[str, Any], with_help("its arguments, if it is from scikit-learn")] = {}
    positive: Annotated[
        str | None,
        with_help("class that sensitivity refers to; of two, the one not named like a control, else the rarer"),
    ] = None
    sensitivity: Annotated[
        Fraction | None, with_help("share of the positive class that the threshold aims to catch")
    ] = None
    permutations: Annotated[int, Meta(ge=0, le=10**5), with_help("repeats of all runs on shuffled labels")] = 0
    checkpoint_every: Annotated[float, Meta(ge=0), with_help("seconds between checkpoints")] = 30.0
    wall_time: Annotated[str | None, with_help("save and stop after this long: 90, 45m, 2h or 1:30:00")] = None
    threads: Annotated[ThreadCount | None, with_help("cores to use without mpirun; all if unset")] = None
    report: Annotated[bool, with_help("whether to write report.html and its figures")] = True


SECTIONS: dict[str, type[Struct]] = {"job": StudySettings, "reading data": ReadOptions, "methods": MethodSettings}


def parse_duration(duration: str | None) -> float:
    """Return the seconds in `duration`: a number with an optional s, m, h or d, or [[days-]hours:]minutes:seconds."""
    if duration is None:
        return float("inf")
    if match := re.fullmatch(r"(\d+\.?\d*) ?([smhd]?)", duration):
        return float(match[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(match[2], 1)
    if match := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", duration):
        return sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86_400, 3600, 60, 1)))
    raise InputError(f"wall_time cannot be {duration!r}; write seconds, or a time such as 45m, 2h or 1:30:00")
