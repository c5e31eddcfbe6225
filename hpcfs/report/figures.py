"""Draws plots as SVG."""

import io
import logging
import warnings
from functools import singledispatch
from itertools import cycle
from typing import Any

logging.getLogger("matplotlib").setLevel(logging.ERROR)

import matplotlib  # noqa: E402
import numpy as np  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.ticker import MaxNLocator, PercentFormatter  # noqa: E402

from hpcfs import plots  # noqa: E402
from hpcfs.preprocessing.ranking import compute_midranks  # noqa: E402

HELD_OUT, SEARCH, GRAY = "#0b6aa2", "#d98324", "#8a939b"
CLASS_COLORS = ["#0b6aa2", "#d1495b", "#2a9d6f", "#e0a526", "#7b5ea7"]
CLASS_COLORS += ["#4fb3d9", "#8c5a3c", "#e07fb8", "#6b7280", "#9ab83c"]
ROLE_COLORS = {"held out": HELD_OUT, "search": SEARCH}
LINE_STYLES: dict[str, dict] = {
    "line": {},
    "marked": {"marker": "o", "ms": 3},
    "points": {"marker": "o", "ms": 4, "mew": 0, "alpha": 0.5, "ls": ""},
    "steps": {"drawstyle": "steps-post"},
    "guide": {"ls": ":"},
}
STYLE: Any = {
    "text.parse_math": False,  # a $ in a name is literal
    "svg.fonttype": "none",
    "svg.hashsalt": "hpcfs",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "legend.frameon": False,
}
SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right"}
WIDTH, CHARACTER_WIDTH = 5.6, 0.075
"""Figure and character widths in inches. Estimating margins from label lengths is faster than measuring text."""


def _shorten_labels(names: list[str], max_length: int = 24) -> list[str]:
    names = ["".join(filter(str.isprintable, name)) for name in names]
    return [name if len(name) <= max_length else name[: max_length - 1] + "…" for name in names]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def _estimate_margin(labels: list[str]) -> float:
    return 0.25 + CHARACTER_WIDTH * max(map(len, labels))


def _add_axes(figure: Figure, height: float, left: float, bottom: float = 0.5, top: float = 0.35, **grid: Any) -> Any:
    """Resize `figure` for axes of `height` and the margins, all in inches, and return its subplots."""
    total = height + bottom + top
    figure.set_size_inches(WIDTH, total)
    figure.subplots_adjust(left / WIDTH, bottom / total, 0.96, 1 - top / total, wspace=0.55, hspace=0.35)
    return figure.subplots(**grid)


def _add_row_axes(figure: Figure, names: list[str], pitch: float, label: str) -> Axes:
    """Return axes with a row of `pitch` inches for each of `names`, and percentages on the x axis."""
    axes = _add_axes(figure, max(1.6, pitch * len(names)), _estimate_margin(_shorten_labels(names)))
    axes.set_yticks(range(len(names)), _shorten_labels(names))
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=label)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return axes


def _add_legend(figure: Figure, *handles_and_labels: Any, columns: int = 4) -> None:
    figure.legend(*handles_and_labels, loc="upper center", ncols=columns, handlelength=1.4, columnspacing=1.2)


@singledispatch
def draw_plot(plot: plots.Plot, figure: Figure) -> None:
    raise NotImplementedError(type(plot))


@draw_plot.register
def _draw_optimism(plot: plots.OptimismPlot, figure: Figure) -> None:
    axes = _add_row_axes(figure, plot.methods, 0.36, "Score")
    search_means = [scores.mean() for scores in plot.search_scores]
    search = (plot.search_scores, search_means, -0.16, SEARCH, "Search score")
    series = (search, (plot.run_scores, plot.pooled, 0.16, HELD_OUT, f"Held-out {plot.score_title}"))
    for runs, centers, shift, color, label in series:
        rows = np.repeat(np.arange(len(runs)), list(map(len, runs)))
        axes.plot(np.concatenate(runs), rows + shift, "o", color=color, alpha=0.45, ms=4, mew=0, label=label)
        axes.plot(centers, np.arange(len(runs)) + shift, "|", color=color, ms=13, mew=2.5)
    axes.axvline(plot.chance, color=GRAY, ls=":", label="Chance")
    _add_legend(figure)


@draw_plot.register
def _draw_comparison(plot: plots.ComparisonPlot, figure: Figure) -> None:
    order = np.argsort(-np.array(plot.pooled), kind="stable")
    axes = _add_row_axes(figure, [plot.methods[index] for index in order], 0.36, f"Held-out {plot.score_title}")
    axes.hlines(range(len(order)), *np.array(plot.intervals)[order].T, color=HELD_OUT)
    axes.plot(np.array(plot.pooled)[order], range(len(order)), "o", color=HELD_OUT)
    axes.axvline(plot.chance, color=GRAY, ls=":", label="Chance")
    _add_legend(figure)


@draw_plot.register
def _draw_frequency(plot: plots.FrequencyPlot, figure: Figure) -> None:
    axes = _add_row_axes(figure, plot.features, 0.16, "Share of the runs")
    in_panel = plot.in_final_panel
    for mask, color, label in ((in_panel, HELD_OUT, "In the final panel"), (~in_panel, "#c3cad0", "Not in it")):
        axes.hlines(np.flatnonzero(mask), 0, plot.frequencies[mask], color, lw=7, label=label)
    axes.set_xlim(0, 1)
    _add_legend(figure)


@draw_plot.register
def _draw_confusion(plot: plots.ConfusionPlot, figure: Figure) -> None:
    counts, classes = plot.counts, plot.classes
    labels, is_crowded = _shorten_labels(classes, 20), len(classes) > 4
    margin = _estimate_margin(labels)
    axes = _add_axes(figure, 2.9, margin + 0.25, 0.3 + 0.7 * margin if is_crowded else 0.5, 0.1)
    fractions = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    if len(classes) <= 20:
        for row, column in zip(*np.nonzero(counts if is_crowded else counts + 1)):
            color = "white" if fractions[row, column] > 0.55 else "black"
            text = f"{round(counts[row, column], 1):g}"
            axes.text(column, row, text, ha="center", va="center", color=color, size=8 if is_crowded else 11)
        axes.set_xticks(range(len(labels)), labels, **(SLANTED if is_crowded else {}))
        axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="Predicted class", ylabel="True class")


@draw_plot.register
def _draw_lines(plot: plots.LinePlot, figure: Figure, left: float = 0.7, bottom: float = 0.5) -> None:
    axes = _add_axes(figure, 2.6, left, bottom, top=0.35 + 0.2 * ((len(plot.lines) - 1) // 3))
    palette, handles = cycle(CLASS_COLORS), []
    for line in plot.lines:
        color = GRAY if line.style == "guide" else ROLE_COLORS.get(line.role) or next(palette)
        handles += axes.plot(line.x, line.y, color=color, **LINE_STYLES[line.style])
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    for axis, unit in ((axes.xaxis, plot.x_unit), (axes.yaxis, plot.y_unit)):
        if unit == "count":
            axis.set_major_locator(MaxNLocator(integer=True))
        elif unit == "share":
            axis.set_major_formatter(PercentFormatter(1))
    _add_legend(figure, handles, _shorten_labels([line.label for line in plot.lines], 30), columns=3)


@draw_plot.register
def _draw_bands(plot: plots.BandPlot, figure: Figure) -> None:
    _draw_lines(plot, figure)
    axes, sizes = figure.axes[0], np.concatenate([line.x for line in plot.lines])
    for line, band, color in zip(plot.lines, plot.bands, CLASS_COLORS):
        axes.fill_between(line.x, *band, color=color, alpha=0.25 / np.sqrt(len(plot.lines)), lw=0)
    axes.set_xscale("log")
    candidates = np.outer(10 ** np.arange(4), (1, 2, 5)).ravel()
    ticks = [tick for tick in candidates if sizes.min() / 2 < tick < 2 * sizes.max()]
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.minorticks_off()


@draw_plot.register
def _draw_survival(plot: plots.SurvivalPlot, figure: Figure) -> None:
    _draw_lines(plot, figure, left=1.0, bottom=1.0)
    axes, max_time = figure.axes[0], max(times.max() for times in plot.times)
    ticks = [tick for tick in MaxNLocator(6).tick_values(0, max_time) if 0 <= tick <= max_time]
    axes.set(xticks=ticks, ylim=(0, 1.02))
    for index, (line, times, color) in enumerate(zip(plot.lines, plot.times, CLASS_COLORS)):
        height = -0.25 - 0.07 * index
        axes.text(-0.02, height, line.label, transform=axes.transAxes, ha="right", color=color)
        for tick in ticks:
            count = f"{(times >= tick).sum():,}"
            axes.text(tick, height, count, transform=axes.get_xaxis_transform(), ha="center", color=color)


@draw_plot.register
def _draw_convergence(plot: plots.ConvergencePlot, figure: Figure) -> None:
    histories, names = plot.histories, plot.columns
    is_swarm = {"diversity", "r1"} <= set(names)
    subplots = _add_axes(figure, 2.8, 0.7, top=0.15, nrows=1 + is_swarm, sharex=True, squeeze=False)
    upper, lower = subplots[0, 0], subplots[-1, 0]
    for history in histories:
        upper.plot(history[:, 0], history[:, 1], color=SEARCH, alpha=max(0.35, 1 / len(histories)), lw=1.2)
    upper.set_ylabel("Search score")
    upper.yaxis.set_major_formatter(PercentFormatter(1))
    if is_swarm:
        history = histories[0]
        lower.plot(history[:, 0], history[:, names.index("diversity")], color=CLASS_COLORS[2], label="Swarm diversity")
        lower.plot(history[:, 0], history[:, names.index("r1")], color=CLASS_COLORS[4], label="Inertia r1")
        lower.legend()
    lower.set_xlabel("Subsets scored")
    lower.xaxis.set_major_locator(MaxNLocator(5, integer=True))


@draw_plot.register
def _draw_boxes(plot: plots.BoxPlot, figure: Figure) -> None:
    """Draw a row for each feature, on its own scale: a line for the range and a bar for the interquartile range."""
    X, y, names, classes = plot.X, plot.class_codes, _shorten_labels(plot.features), plot.class_names
    class_count = min(len(classes), len(CLASS_COLORS))
    low, high = np.nanmin(X, axis=0), np.nanmax(X, axis=0)
    labels = [f"{name}\n{_format_number(a)} to {_format_number(b)}" for name, a, b in zip(names, low, high)]
    columns = min(class_count, 3)
    pitch, top = max(0.38, 0.075 * class_count), 0.2 + 0.2 * -(-class_count // columns)
    left = _estimate_margin("\n".join(labels).split("\n"))
    axes = _add_axes(figure, max(1.6, pitch * len(names)), left, top=top)
    handles, is_binary = [], np.isin(X, (0, 1)).all()
    for label, color in zip(range(class_count), CLASS_COLORS):
        scaled = (X[y == label] - low) / np.where(high > low, high - low, 1)
        minimum, lower, median, upper, maximum = np.nanquantile(scaled, [0, 0.25, 0.5, 0.75, 1], axis=0)
        rows = np.arange(len(names)) + 0.7 * ((label + 0.5) / class_count - 0.5)
        if is_binary:  # quartiles are uninformative for binary values
            lower, upper = 0 * rows, X[y == label].mean(axis=0)
        else:
            axes.hlines(rows, minimum, maximum, color, lw=0.7)
            axes.plot(median, rows, "o", color="white", mec=color, ms=3.5, zorder=3)
        handles.append(axes.hlines(rows, lower, upper, color, lw=min(7, 45 * pitch / class_count)))
    axes.set_yticks(range(len(names)), names if is_binary else labels, size=8)
    axes.set_xticks([0, 1], ["0%", "100%"] if is_binary else ["lowest", "highest"])
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel="Share of ones" if is_binary else "Range, middle half and median")
    _add_legend(figure, handles, _shorten_labels(classes[:class_count], 18), columns=columns)


@draw_plot.register
def _draw_heat_map(plot: plots.HeatMap, figure: Figure) -> None:
    X, y, names, classes = plot.X, plot.class_codes, _shorten_labels(plot.features), plot.class_names
    labels, is_crowded = _shorten_labels(classes, 20), len(classes) > 3
    bottom = 0.1 + 0.7 * _estimate_margin(labels) if is_crowded else 0.35
    axes = _add_axes(figure, max(1.6, 0.16 * len(names)), _estimate_margin(names), bottom, 0.1)
    ranks = compute_midranks(X) / np.isfinite(X).sum(axis=0)
    ranks[np.isnan(X)] = np.nan
    axes.imshow(ranks.T, cmap="RdBu_r", vmin=-0.1, vmax=1.1, aspect="auto", interpolation="none")
    counts = np.bincount(y)
    axes.vlines(np.cumsum(counts)[:-1] - 0.5, -0.5, len(names) - 0.5, "black", lw=1)
    if len(classes) <= 20:
        axes.set_xticks(np.cumsum(counts) - counts / 2 - 0.5, labels, **(SLANTED if is_crowded else {}))
    axes.set_yticks(range(len(names)), names, size=8)


def render_svg(plot: plots.Plot) -> str:
    svg = io.StringIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # the browser supplies missing glyphs
        draw_plot(plot, figure := Figure())
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
