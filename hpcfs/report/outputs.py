"""Writes an output directory's tables, summary, figures and page."""

import json
from typing import TYPE_CHECKING

from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.storage import files
from hpcfs.storage.output_directory import OutputDirectory

if TYPE_CHECKING:
    from hpcfs.report.charts import Chart
    from hpcfs.workflow.aggregation.job_results import JobResults
    from hpcfs.workflow.execution.launch import Launch


def _render_chart(chart: Chart) -> str:
    from hpcfs.report.figures import render_svg  # only workers that render a chart load matplotlib

    return render_svg(chart.plot)


def _write_files(directory: OutputDirectory, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        files.write_atomically(directory.path / name, text.encode(), durable=False)


def _format_model_files(results: JobResults) -> dict[str, str]:
    """Return the text of each model file by path: model.* for the job's first method, and models/* for others."""
    from hpcfs.report import charts, models
    from hpcfs.workflow.aggregation.artifacts import build_artifact

    texts: dict[str, str] = {}
    for data in results.datasets:
        for method in data.methods:
            if artifact := build_artifact(results.job, method):
                prefix = f"{charts.get_file_stem(results, data)}-" if len(results.datasets) > 1 else ""
                stem = "model" if method is results.methods[0] else f"models/{prefix}{method.name}"
                texts |= {f"{stem}.json": artifact.to_json(), f"{stem}.csv": models.tabulate_model(artifact).to_csv()}
    return texts


def write_outputs(
    directory: OutputDirectory, results: JobResults | None, with_page: bool, workers: WorkerGroup = SERIAL_GROUP
) -> None:
    """Write all outputs to `directory`. Only the root of `workers` has `results`; all of them render figures."""

    def write_tables_and_build_charts() -> list[Chart]:
        from hpcfs.report import charts, comparison, summary, tables

        assert results is not None
        texts = {f"{name}.csv": table.to_csv() for name, table in tables.build_tables(results).items()}
        texts |= comparison.typeset_comparison(results) if "comparison.csv" in texts else {}
        summary_json = json.dumps(summary.build_summary(results), indent=1, ensure_ascii=False, allow_nan=False)
        _write_files(directory, texts | {"summary.json": summary_json + "\n"} | _format_model_files(results))
        if not with_page:  # a page from an earlier launch would no longer match the tables
            (directory.path / "report.html").unlink(missing_ok=True)
        return charts.build_charts(results) if with_page else []

    charts = workers.run_on_root(write_tables_and_build_charts)
    svgs = workers.map(_render_chart, charts)
    if results and with_page:
        from hpcfs.report.page import render_page

        figures = {f"figures/{chart.file}.svg": svg for chart, svg in zip(charts, svgs)}
        _write_files(directory, figures | {"report.html": render_page(results, charts, svgs)})


def run_and_report(launch: Launch) -> tuple[JobResults | None, dict[str, str]]:
    """Run `launch` and write its outputs. Return the results (None except on rank 0) and the failure messages."""
    results = None

    def write_results() -> None:
        nonlocal results
        if launch.world.rank == 0:
            from hpcfs.workflow.aggregation.job_results import JobResults

            results = JobResults(launch.manifest, launch.records)
        write_outputs(launch.directory, results, launch.finished and launch.job.study.report, launch.world.workers)

    failures = launch.run(write_results)
    return results, failures
