"""The description of a job in its output directory. It can be read without loading any method's code."""

from typing import Any

import msgspec

from hpcfs.options import OptionValues
from hpcfs.selection.method import Defaults, Method
from hpcfs.selection.parameters import MethodSettings
from hpcfs.stage import Record
from hpcfs.workflow.settings import StudySettings

MODEL_REVISION = 4
"""The revision of the steps common to all methods. Increment it whenever their results change."""


class FinalClassifier(msgspec.Struct, frozen=True):
    """The classifier that is fitted to a method's panels."""

    kind: str
    options: dict[str, Any]
    scale: str
    cost: float
    variance: float = 0.0

    @classmethod
    def from_settings(
        cls, study: StudySettings, settings: MethodSettings, defaults: Defaults, follows_search: bool
    ) -> FinalClassifier:
        kind, options = defaults.final or defaults.classifier, {}
        if study.final_classifier:
            kind, options = study.final_classifier, study.final_options
        elif settings.classifier and follows_search:
            kind, options = settings.classifier, settings.classifier_options
        scale, cost = settings.scale or defaults.scale, settings.svm_cost or defaults.cost
        scale = scale if study.final_classifier else defaults.final_scale or scale
        return cls(kind, options, scale, cost, defaults.variance)


class MethodEntry(msgspec.Struct, frozen=True):
    """A method as configured in one job. An output directory retains the entry that produced its runs."""

    name: str
    source: str
    """The `--method` value that loads this method."""
    summary: str
    revision: str
    selects: bool
    uses: list[str]
    own_settings: OptionValues
    """The settings that a plug-in declares."""
    final: FinalClassifier
    model_revision: int = MODEL_REVISION

    @classmethod
    def from_method(cls, method: Method, source: str, settings: OptionValues, final: FinalClassifier) -> MethodEntry:
        uses = sorted({*method.uses, *settings})
        return cls(method.name, source, method.summary, method.revision, method.selects, uses, settings, final)


class DataEntry(msgspec.Struct, frozen=True):
    name: str
    runs: int
    fingerprint: dict[str, str]


class Manifest(msgspec.Struct, frozen=True):
    settings: OptionValues
    methods: list[MethodEntry]
    datasets: list[DataEntry]
    versions: dict[str, str]
    failed: dict[str, str] = {}
    """The message of each run that failed in the last launch, by its key."""

    def to_record(self) -> Record:
        return msgspec.to_builtins(self)
