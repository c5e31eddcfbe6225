"""The survival target: a right-censored time to an event."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hpcfs.data.labels import is_labeled
from hpcfs.data.targets.base import Table
from hpcfs.data.targets.risk_sets import RiskSets
from hpcfs.data.targets.scalar import MAX_COPY_CORRELATION, ScalarTarget, bin_by_rank
from hpcfs.errors import InputError
from hpcfs.stage import Record

MIN_EVENTS = 2
MIN_EVENTS_PER_FOLD = 2
"""The minimum number of events per fold. With fewer, some fold has no comparable pair of samples."""
MAX_TIME_CORRELATION = 0.9
"""The correlation with the censored time above which a column is another end point, not a marker."""


@dataclass(frozen=True)
class SurvivalTarget(ScalarTarget):
    """A survival target, whose `values` are samples x (event, time)."""

    kind = "survival"
    model_name = "Cox"
    is_low_signal = True
    bin_names = ("long event-free", "middle", "early event")

    @classmethod
    def matches_dtype(cls, labels: np.ndarray) -> bool:
        return labels.dtype.names is not None

    @classmethod
    def check_labels(cls, labels: np.ndarray) -> np.ndarray:
        if not cls.matches_dtype(labels):
            raise InputError("survival needs a time and an event for each sample: --time and --event, or records")
        if labels["event"].sum() < MIN_EVENTS or not cls.from_labels(labels).has_variation:
            raise InputError(
                f"{labels['event'].sum()} of its {len(labels):,} samples had the event; it takes at least "
                f"{MIN_EVENTS}, and a sample that outlasts one"
            )
        return labels

    @classmethod
    def from_labels(cls, labels: np.ndarray, positive: str | None = None) -> Self:
        return cls(np.column_stack([labels["event"], labels["time"]]))

    def find_known_labels(self, labels: np.ndarray) -> np.ndarray:
        return is_labeled(labels) & self.matches_dtype(labels)

    def with_labels(self, labels: np.ndarray) -> Self:
        return self.from_labels(labels)

    @property
    def events(self) -> np.ndarray:
        return self.values[:, 0]

    @property
    def times(self) -> np.ndarray:
        return self.values[:, 1]

    @cached_property
    def risk_sets(self) -> RiskSets:
        return RiskSets(self.events, self.times)

    @property
    def row_order(self) -> np.ndarray:
        return self.risk_sets.order

    @property
    def has_variation(self) -> bool:
        first_event = self.times[self.events > 0].min(initial=np.inf)
        return bool(np.where(self.events > 0, self.times > first_event, self.times >= first_event).any())

    @cached_property
    def strata(self) -> np.ndarray:
        return np.unique(2 * self.events + bin_by_rank(self.times, 2), return_inverse=True)[1]

    @cached_property
    def responses(self) -> np.ndarray:
        """The martingale residuals of the null model."""
        return self.events[None] - self.risk_sets.compute_expected_events(np.zeros(len(self)), np.ones(len(self)))[0]

    def tabulate_values(self) -> Table:
        return {"time": self.times.tolist(), "event": self.events.astype(int).tolist()}

    def tabulate_labels(self, labels: np.ndarray) -> Table:
        is_known, table = self.find_known_labels(labels), self.from_labels(labels).tabulate_values()
        return {name: [value if known else None for value, known in zip(table[name], is_known)] for name in table}

    def build_summary_entries(self) -> Record:
        return {"outcome": self.kind, "events": int(self.events.sum()), "longest_time": float(self.times.max())}

    def format_summary(self) -> str:
        return f"survival with {self.events.sum():,.0f} events, times from {self.times.min():g} to {self.times.max():g}"

    def get_leakage_references(self) -> list[tuple[np.ndarray, float]]:
        return [(self.times, MAX_TIME_CORRELATION), (self.events, MAX_COPY_CORRELATION)]

    def collect_warnings(self, fold_count: int) -> list[str]:
        if self.events.sum() < MIN_EVENTS_PER_FOLD * fold_count:
            return [f"Only {self.events.sum():.0f} samples had the event, which is few for {fold_count} folds."]
        return []

    @classmethod
    def from_definition(cls, definition: Record) -> Self:
        return cls(np.ones((1, 2)))
