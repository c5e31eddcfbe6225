"""The tables of runs, predictions and panels."""

from collections.abc import Callable, Iterator

import numpy as np

from hpcfs.evaluation.validation import ValidationResult
from hpcfs.models.links import get_link
from hpcfs.models.predictions import Predictions
from hpcfs.report.comparison import tabulate_comparison
from hpcfs.report.csv_text import Row, Rows, to_rows
from hpcfs.report.models import tabulate_shifts
from hpcfs.selection.filters.discoveries import DEFAULT_FDR
from hpcfs.workflow.aggregation.job_results import JobResults
from hpcfs.workflow.aggregation.method_results import MethodResults, PanelFeature
from hpcfs.workflow.dataset_summary import DatasetSummary

LEADING_METRICS = 2
"""The number of metric columns that precede the panel in runs.csv."""


def _get_run_header(data: DatasetSummary) -> list[str]:
    first, others = data.metrics_type.names[:LEADING_METRICS], data.metrics_type.names[LEADING_METRICS:]
    search = ["evaluations", "converged_at", "seconds"]
    return ["run", *first, "search_score", "n_selected", "features", *others, *search, *data.target.get_conventions()]


def _iter_run_rows(method: MethodResults) -> Iterator[Row]:
    metrics = method.held_out_estimate.metrics.compute_run_metrics() if method.held_out_estimate else []
    for (number, run), run_metrics in zip(method.held_out.items(), metrics):
        selection, columns = run.selection, run.selection.columns
        features = ";".join(method.data.get_feature_names(columns)) if method.entry.selects else "(all)"
        panel = {"search_score": selection.search_score, "n_selected": len(columns), "features": features}
        search: Row = {"evaluations": selection.evaluations, "seconds": round(run.seconds, 3)}
        search["converged_at"] = selection.trace and selection.trace.converged_at
        yield {"run": number, **run_metrics, **panel, **search, **method.data.target.get_conventions()}


def _get_prediction_header(data: DatasetSummary) -> list[str]:
    target = data.target.take(np.arange(0))
    empty = Predictions(np.zeros(0, int), np.zeros((0, data.target.n_score_columns)))
    return ["run", "sample", *target.tabulate_values(), *get_link(data.target).tabulate_predictions(empty)]


def _iter_prediction_rows(method: MethodResults) -> Iterator[Row]:
    data, target = method.data, method.data.target

    def iter_rows(run: int | str, validation: ValidationResult, names: np.ndarray) -> Iterator[Row]:
        table = {"sample": names[validation.rows].tolist()} | target.with_values(validation.y_true).tabulate_values()
        for row in to_rows(table | get_link(target).tabulate_predictions(validation.predictions)):
            yield {"run": run, **row, **target.get_conventions()}

    for number, run in method.held_out.items():
        yield from iter_rows(number, run.validation, data.sample_names) if run.validation else ()
    if method.final and method.final.validation and data.test_sample_names is not None:
        yield from iter_rows("test", method.final.validation, data.test_sample_names)


def _get_selected_header(data: DatasetSummary) -> list[str]:
    return [
        *PanelFeature._fields[: PanelFeature._fields.index("q_value") + 1],
        *data.metrics_type.effect_columns,
        "role",
    ]


def _iter_selected_rows(method: MethodResults) -> Iterator[Row]:
    header = _get_selected_header(method.data)
    for feature in method.describe_panel():
        values = feature._asdict() | {"stand_ins": ";".join(feature.stand_ins)}
        yield {name: values[name] for name in header}


def _iter_front_rows(method: MethodResults) -> Iterator[Row]:
    names = {"score": method.data.metrics_type.names[0]}
    return ({names.get(name, name): value for name, value in point._asdict().items()} for point in method.front)


def _iter_discovery_rows(results: JobResults) -> Iterator[Row]:
    for data in results.datasets:
        if result := data.methods[0].get_discoveries(results.job.settings.fdr or DEFAULT_FDR):
            summary, columns = data.summary, result.columns
            table = {"feature": summary.get_feature_names(columns), "symbol": summary.get_symbols(columns)}
            table["q_value"] = result.values.tolist()
            table |= data.methods[0].tabulate_effect_sizes(columns)
            if (leads := data.methods[0].get_leads(columns)) is not None:
                table["locus"] = summary.get_feature_names(leads)
            yield from ({"dataset": summary.name} | row for row in to_rows(table))


def _iter_shift_rows(method: MethodResults) -> Iterator[Row]:
    if method.final and method.entry.selects:
        yield from tabulate_shifts(method.final.shifts, method.data.get_feature_names(method.final.selection.columns))


def build_tables(results: JobResults) -> dict[str, Rows]:
    """Return each table by the stem of its file name."""
    summaries = [data.summary for data in results.datasets]

    def build_table(iter_rows: Callable[[MethodResults], Iterator[Row]], get_header: Callable[..., list[str]]) -> Rows:
        header = ["dataset", "method", *(name for data in summaries for name in get_header(data))]
        pairs = ((method, row) for method in results.methods for row in iter_rows(method))
        rows = ({"dataset": method.data.name, "method": method.name} | row for method, row in pairs)
        return Rows.from_rows(rows, header)

    bounds = "interval_low", "interval_high"
    tables = {
        "runs": build_table(_iter_run_rows, _get_run_header),
        "predictions": build_table(_iter_prediction_rows, _get_prediction_header),
        "selected": build_table(_iter_selected_rows, _get_selected_header),
        "front": build_table(_iter_front_rows, lambda data: ["n_features", data.metrics_type.names[0], *bounds]),
    }
    if any(method.final and method.final.q_values for method in results.methods):
        header = [
            "dataset",
            "feature",
            "symbol",
            "q_value",
            "effect_size",
            "direction",
            *(["locus"] if any(data.has_genotypes for data in summaries) else []),
        ]
        tables["discoveries"] = Rows.from_rows(_iter_discovery_rows(results), header)
    if any(method.final and method.final.shifts for method in results.methods):
        tables["shift"] = build_table(_iter_shift_rows, lambda _: [])
    if constant := [(data.name, name) for data in summaries for name in data.get_feature_names(data.constant_columns)]:
        tables["constant"] = Rows.from_rows({"dataset": dataset, "feature": name} for dataset, name in constant)
    if len(results.methods) > 1 and (comparison := tabulate_comparison(results)):
        tables["comparison"] = Rows.from_rows(comparison)
    return tables
