"""Plot specifications as dataclasses. Any layer may create one; only the report renders them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Plot:
    name: str
    """The suffix of the file name."""
    title: str
    caption: str


@dataclass(frozen=True)
class Line:
    label: str
    x: np.ndarray
    y: np.ndarray
    style: Literal["line", "marked", "points", "steps", "guide"] = "line"
    role: Literal["held out", "search", "other"] = "other"
    """The series type, which sets its color: held-out and search scores each have one color throughout a report."""


def create_diagonal(label: str, low: float = 0.0, high: float = 1.0) -> Line:
    return Line(label, np.array([low, high]), np.array([low, high]), "guide")


@dataclass(frozen=True)
class LinePlot(Plot):
    lines: list[Line]
    x_label: str
    y_label: str
    x_unit: Literal["count", "share", "number"] = "number"
    y_unit: Literal["count", "share", "number"] = "share"


@dataclass(frozen=True, kw_only=True)
class BandPlot(LinePlot):
    """Lines with confidence bands, on a logarithmic x axis."""

    bands: list[np.ndarray]
    """For each line, the lower and upper limits as two rows."""


@dataclass(frozen=True, kw_only=True)
class SurvivalPlot(LinePlot):
    times: list[np.ndarray]
    """For each line, the follow-up times of its samples."""


@dataclass(frozen=True)
class ConfusionPlot(Plot):
    counts: np.ndarray
    """The confusion matrix: rows are true classes, and columns are predicted classes."""
    classes: list[str]


@dataclass(frozen=True)
class MethodScoresPlot(Plot):
    methods: list[str]
    score_title: str
    chance: float
    pooled: list[float]


@dataclass(frozen=True)
class OptimismPlot(MethodScoresPlot):
    search_scores: list[np.ndarray]
    run_scores: list[np.ndarray]


@dataclass(frozen=True)
class ComparisonPlot(MethodScoresPlot):
    intervals: list[tuple[float, float]]


@dataclass(frozen=True)
class FrequencyPlot(Plot):
    features: list[str]
    frequencies: np.ndarray
    in_final_panel: np.ndarray


@dataclass(frozen=True)
class ConvergencePlot(Plot):
    histories: list[np.ndarray]
    """For each run, an array with one row per search step and one column per entry of `columns`."""
    columns: list[str]


@dataclass(frozen=True)
class PanelValuesPlot(Plot):
    X: np.ndarray
    features: list[str]
    class_codes: np.ndarray
    """Each row's index into `class_names`."""
    class_names: list[str]


class BoxPlot(PanelValuesPlot):
    """A box plot of each feature's range and interquartile range, by class."""


class HeatMap(PanelValuesPlot):
    """A heat map of each sample's rank in each feature."""
