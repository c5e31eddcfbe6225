"""The classification target, with two or more classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hpcfs.data.labels import encode_labels, match_spellings
from hpcfs.data.targets.base import Table, Target
from hpcfs.data.targets.positive import choose_positive_class
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.stage import Record

MAX_LISTED_CLASSES = 12


@dataclass(frozen=True)
class ClassTarget(Target):
    """A class target: `values` index `names`. `class_codes` renumbers the classes that are present in these rows."""

    names: list[str]
    positive: int | None = None

    kind = "classes"

    @classmethod
    def matches_dtype(cls, labels: np.ndarray) -> bool:
        return True

    @classmethod
    def from_labels(cls, labels: np.ndarray, positive: str | None = None) -> Self:
        names, codes = encode_labels(labels)
        return cls.from_record({"y": codes, "classes": list(map(str, names.tolist()))}, positive)

    def find_known_labels(self, labels: np.ndarray) -> np.ndarray:
        return np.isin(match_spellings(labels, self.names), self.names)

    def with_labels(self, labels: np.ndarray) -> Self:
        return self.with_values((match_spellings(labels, self.names)[:, None] == self.names).argmax(axis=1))

    def with_positive_class(self, positive: object, sensitivity: float | None) -> Self:
        if sensitivity is not None and not (len(self.names) == 2 and 0 < sensitivity < 1):
            raise InputError("sensitivity is a fraction between 0 and 1, and needs two classes")
        if positive is None:
            return self
        if (name := match_spellings([str(positive)], self.names)[0]) not in self.names:
            raise build_unknown_error("positive class", str(positive), self.names)
        return replace(self, positive=self.names.index(name))

    @cached_property
    def present_classes(self) -> np.ndarray:
        return np.unique(self.values)

    @cached_property
    def class_codes(self) -> np.ndarray:
        return self.present_classes.searchsorted(self.values)

    @property
    def class_names(self) -> list[str]:
        return self.get_names(self.present_classes)

    @property
    def n_score_columns(self) -> int:
        return len(self.names)

    @cached_property
    def responses(self) -> np.ndarray:
        """One indicator row per class; for two classes, only the row of the second class."""
        indicators = np.eye(len(self.present_classes)).take(self.class_codes, axis=1)
        return indicators[1:] if len(indicators) == 2 else indicators

    def compute_sample_weights(self, balanced: bool, min_class_size: int = 1) -> np.ndarray:
        class_sizes = np.maximum(np.bincount(self.values)[self.values], min_class_size)
        weights = 1 / class_sizes if balanced else np.ones(len(self))
        return weights / weights.sum()

    def get_names(self, indices: np.ndarray) -> list[str]:
        return [self.names[index] for index in indices.tolist()]

    def tabulate_values(self) -> Table:
        return {"true_class": self.get_names(self.values)}

    def tabulate_labels(self, labels: np.ndarray) -> Table:
        return {"true_class": match_spellings(labels, self.names).tolist()}

    def get_conventions(self) -> dict[str, str | None]:
        return {"positive_class": None if self.positive is None else self.names[self.positive]}

    def build_summary_entries(self) -> Record:
        return {"classes": dict(zip(self.names, np.bincount(self.values).tolist())), **self.get_conventions()}

    def format_summary(self) -> str:
        counts = [f"{name} {count:,}" for name, count in zip(self.names, np.bincount(self.values))]
        if len(counts) > MAX_LISTED_CLASSES:
            counts[MAX_LISTED_CLASSES:] = ["..."]
        return f"classes {', '.join(counts)}"

    def collect_warnings(self, fold_count: int) -> list[str]:
        if rare := format_names(self.get_names(np.flatnonzero(np.bincount(self.values) < fold_count))):
            return [f"Classes with fewer samples than the {fold_count} folds are missing from some: {rare}."]
        return []

    def to_definition(self) -> Record:
        return {"classes": self.names, **self.get_conventions()}

    @classmethod
    def from_definition(cls, definition: Record) -> Self:
        names, positive = list(map(str, definition["classes"])), definition["positive_class"]
        return cls(np.arange(len(names)), names, None if positive is None else names.index(positive))

    def to_record(self) -> Record:
        return {"y": self.values, "classes": self.names}

    @classmethod
    def from_record(cls, record: Record, positive: str | None) -> Self:
        return cls(record["y"], record["classes"], choose_positive_class(record["classes"], record["y"], positive))
