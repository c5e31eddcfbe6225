"""The result of a method on one training split."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from hpcfs.data.folds import Split
from hpcfs.linear.ridge import OutOfBag
from hpcfs.selection.search.base import SearchResult, Trace
from hpcfs.selection.search.front import SIZES
from hpcfs.stage import Record


class FeatureWeights(NamedTuple):
    columns: np.ndarray
    values: np.ndarray


class CorrelatedProxies(NamedTuple):
    columns: np.ndarray
    """The panel's features x their most correlated other columns, padded with -1."""
    correlations: np.ndarray


@dataclass(frozen=True)
class SelectionResult:
    """The output of a selector. Columns are indices into the data set."""

    columns: np.ndarray
    search_score: float | None = None
    evaluations: int = 0
    trace: Trace | None = None
    weights: FeatureWeights | None = None
    """The method's weight for each candidate."""
    order: np.ndarray | None = None
    """The panel and the features that would follow it, if its prefixes are valid smaller panels."""
    scores_by_size: dict[int, float] = field(default_factory=dict)
    vote_shares: np.ndarray | None = None
    """The selection frequency of each of `columns`."""
    out_of_bag: dict[int, OutOfBag] = field(default_factory=dict)
    """By panel size: the predictions that calibrate the final model. Not stored."""
    front: dict[int, np.ndarray] = field(default_factory=dict)
    """A search's best panels, by their size bound. Not stored."""
    coefficients: dict[int, np.ndarray] = field(default_factory=dict)
    """By panel size: the method's own outputs x features coefficients, per standard deviation or, for ratios, per
    log2 unit. The linear model then keeps their direction. Not stored."""
    is_reference: np.ndarray | None = None
    """A mask of the `columns` that only normalize the others."""
    min_size: int = 1
    """The smallest valid prefix of `order`. Not stored."""
    has_interactions: bool = False
    """True if the final classifier must be nearest neighbors instead of the method's default."""
    inner: list[tuple[Split, SelectionResult]] = field(default_factory=list)
    """The same selection on the training rows of inner splits, which calibrates the final model. Not stored."""

    @classmethod
    def from_search(cls, result: SearchResult, columns: np.ndarray, weights: FeatureWeights | None = None) -> Self:
        """Convert a `result` whose features are indices into `columns`."""
        front = {size: columns[features] for size, features in (result.front or {}).items()}
        return cls(columns[result.features], result.score, result.evaluations, result.trace, weights, front=front)

    @property
    def has_ratios(self) -> bool:
        return self.is_reference is not None

    def get_panels_by_size(self) -> dict[int, np.ndarray]:
        if self.order is None:
            return self.front
        return {size: self.order[:size] for size in SIZES if self.min_size <= size <= len(self.order)}

    def get_inner_panels(self, size: int | None = None) -> list[tuple[Split, np.ndarray]]:
        """Return each inner selection's panel of `size`, or if that is None or missing, its selected panel."""
        panels = ((split, inner.get_panels_by_size().get(size or 0, inner.columns)) for split, inner in self.inner)
        return [(split, columns) for split, columns in panels if len(columns)]

    def to_record(self) -> Record:
        record: Record = {"columns": self.columns, "search_score": self.search_score, "evaluations": self.evaluations}
        if self.trace:
            record |= {"history": self.trace.history, "history_names": self.trace.names}
            record["converged_at"] = self.trace.converged_at
        if self.weights:
            record["weighted_columns"] = self.weights.columns.astype(np.int32)
            record["weights"] = self.weights.values.astype(np.float32)
        if self.scores_by_size:
            record["search_score_by_size"] = {str(size): score for size, score in self.scores_by_size.items()}
        if self.has_interactions:
            record["by_neighbours"] = True
        optional = {"order": self.order, "vote_shares": self.vote_shares, "is_reference": self.is_reference}
        return record | {name: array for name, array in optional.items() if array is not None}

    @classmethod
    def from_record(cls, record: Record) -> SelectionResult:
        trace_keys = ("history", "history_names", "converged_at")
        trace = Trace(*(record[key] for key in trace_keys)) if "history" in record else None
        weights = FeatureWeights(record["weighted_columns"], record["weights"]) if "weights" in record else None
        scores = {int(size): score for size, score in record.get("search_score_by_size", {}).items()}
        fields = record["columns"], record["search_score"], record["evaluations"], trace, weights, record.get("order")
        return cls(
            *fields,
            scores,
            record.get("vote_shares"),
            is_reference=record.get("is_reference"),
            has_interactions=record.get("by_neighbours", False),
        )
