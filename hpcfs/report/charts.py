"""The plots of a report and their data. `figures` renders them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hpcfs import plots
from hpcfs.matrix import blocks
from hpcfs.plots import Line, Plot

if TYPE_CHECKING:
    from hpcfs.workflow.aggregation.job_results import DatasetResults, JobResults
    from hpcfs.workflow.aggregation.method_results import MethodResults

DETAILED_METHODS = 2
"""The number of methods with detailed plots. This and the next limits keep the page readable and fast to render."""
MAX_BOXES = 8
MAX_ROWS = 30
MAX_SAMPLES = 300
MAX_CURVES = 20
MAX_POINTS = 200
MAX_FRONTS = 10


class Chart(NamedTuple):
    plot: Plot
    dataset: int
    section: str
    """The method's name; empty for a plot of the whole data set."""
    file: str


def _iter_size_plots(method: MethodResults) -> Iterator[Plot]:
    if (curve := method.by_size) is None or not curve.search_score:  # the front has the held-out scores alone
        return
    sizes, title = np.array(curve.sizes), f"Held-out {method.data.metrics_type.score_title}"
    search = Line("Search score", sizes, np.array(curve.search_score, float), "marked", "search")
    held_out = Line(title, sizes, np.array(curve.held_out, float), "marked", "held out")
    lines = [search, held_out] if len(held_out.y) else [search]
    if method.final and (size := len(method.final.selection.columns)) <= sizes.max():
        scores = np.concatenate([line.y for line in lines])
        lines.append(Line("Final panel", np.full(2, size), np.array([np.nanmin(scores), np.nanmax(scores)]), "guide"))
    caption = "Panels of the first features in order. The size itself is chosen within the training samples."
    yield plots.LinePlot(lines, "Features", "", "count", name="sizes", title="Score by panel size", caption=caption)


def _iter_run_plots(method: MethodResults) -> Iterator[Plot]:
    data, final = method.data, method.final
    if method.entry.selects and (columns := method.get_most_frequent()):
        names = [symbol or name for name, symbol in zip(data.get_feature_names(columns), data.get_symbols(columns))]
        frequencies = np.array([method.get_frequency(column) for column in columns])
        in_panel = np.isin(columns, final.selection.columns if final else [])
        title, caption = "Selection frequency", "How often each feature was chosen in the held-out runs."
        yield plots.FrequencyPlot(names, frequencies, in_panel, name="frequency", title=title, caption=caption)
    if method.held_out_estimate:
        yield from method.held_out_estimate.metrics.create_plots()
    yield from _iter_size_plots(method)
    runs = filter(None, (final, *method.held_out.values()))
    if traces := [run.selection.trace for run in runs if run.selection.trace][:MAX_CURVES]:
        histories = [trace.history[:: 1 + len(trace.history) // MAX_POINTS] for trace in traces]
        caption = "The best search score in each run. It is fitted to the training samples, so it is optimistic."
        names = traces[0].names
        yield plots.ConvergencePlot(histories, names, name="convergence", title="Convergence", caption=caption)


def _iter_panel_plots(method: MethodResults) -> Iterator[Plot]:
    if not (method.entry.selects and method.final and method.final.panel_values is not None):
        return
    if not (features := [row.symbol or row.feature for row in method.describe_panel(MAX_ROWS)]):
        return
    X = blocks.to_dense(method.final.panel_values[:, :MAX_ROWS])
    codes, names = method.data.target.class_codes, method.data.target.class_names
    caption = "All samples. They chose these features, so new samples will differ less."
    values = X[:, :MAX_BOXES], features[:MAX_BOXES]
    yield plots.BoxPlot(*values, codes, names, name="values", title="Values by outcome", caption=caption)
    class_limit = max(1, MAX_SAMPLES // len(names))
    rows = np.concatenate([np.flatnonzero(codes == code)[:class_limit] for code in range(len(names))])
    caption = "Each feature's rank among the samples, from low (blue) to high (red)"
    caption += f", for up to {class_limit} samples of each kind." if len(rows) < len(codes) else "."
    yield plots.HeatMap(X[rows], features, codes[rows], names, name="heat_map", title="Heat map", caption=caption)


def _get_search_scores(method: MethodResults) -> np.ndarray:
    scores = [run.selection.search_score for run in method.held_out.values()]
    return np.array([score for score in scores if score is not None] or [np.nan])


def _iter_front_plots(data: DatasetResults) -> Iterator[Plot]:
    points = {method.name: np.transpose(method.front) for method in data.methods if method.front}
    if points:
        lines = [Line(name, sizes, scores, "marked") for name, (sizes, scores, *_) in points.items()][:MAX_FRONTS]
        caption = "Held-out scores and 95% intervals of each method's best panel of at most so many features."
        axes = "Features", f"Held-out {data.summary.metrics_type.score_title}"
        bands = [front[2:] for front in points.values()]
        yield plots.BandPlot(lines, *axes, bands=bands, name="front", title="Size against score", caption=caption)


def _iter_comparison_plots(data: DatasetResults) -> Iterator[Plot]:
    pairs = ((method, method.held_out_estimate) for method in data.methods)
    if not (scored := [(method, estimate) for method, estimate in pairs if estimate and estimate.score is not None]):
        return
    methods, estimates = zip(*scored)
    names, scores = [method.name for method in methods], [estimate.score for estimate in estimates]
    shared = names, data.summary.metrics_type.score_title, estimates[0].chance or 0.0, scores
    note = " Scores include the covariates." if data.summary.covariates else ""
    search_scores, metrics = list(map(_get_search_scores, methods)), (estimate.metrics for estimate in estimates)
    run_scores = [entry.compute_run_scores() if entry.has_run_scores else np.zeros(0) for entry in metrics]
    title = "Search score against held-out score"
    caption = "A dot a run, and a bar for all together. The gap is what selection gains by fitting its own samples."
    yield plots.OptimismPlot(*shared, search_scores, run_scores, name="optimism", title=title, caption=caption + note)
    intervals = [estimate.interval for estimate in estimates if estimate.interval]
    if len(intervals) == len(methods) > 1:
        title, caption = "Comparison of methods", f"Scores and 95% intervals, on the same splits.{note}"
        yield plots.ComparisonPlot(*shared, intervals, name="comparison", title=title, caption=caption)


def get_detailed_methods(data: DatasetResults) -> list[MethodResults]:
    return data.methods[:DETAILED_METHODS]


def _iter_method_plots(method: MethodResults) -> Iterator[Plot]:
    yield from _iter_run_plots(method)
    yield from _iter_panel_plots(method)
    if method.test_estimate:
        yield from (replace(plot, name=f"test-{plot.name}") for plot in method.test_estimate.metrics.create_plots())


def get_file_stem(results: JobResults, data: DatasetResults) -> str:
    stem = re.sub(r"[^\w-]+", "_", data.summary.name, flags=re.ASCII)[:40]
    return f"{data.index + 1}-{stem}" if len(results.datasets) > 1 else stem


def build_charts(results: JobResults) -> list[Chart]:
    charts = []
    for data in results.datasets:
        sections = {"": [*_iter_comparison_plots(data), *_iter_front_plots(data)]}
        sections |= {method.name: list(_iter_method_plots(method)) for method in get_detailed_methods(data)}
        for section, section_plots in sections.items():
            prefix = "".join(f"{part}-" for part in (get_file_stem(results, data), section) if part)
            charts += [Chart(plot, data.index, section, prefix + plot.name) for plot in section_plots]
    return charts
