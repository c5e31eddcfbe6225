"""The comparison of methods: numeric rows for the CSV, and formatted tables for the page, Markdown and LaTeX."""

import re
from collections.abc import Iterator

from hpcfs.evaluation.estimates import GainEstimate
from hpcfs.evaluation.intervals import Interval
from hpcfs.report.csv_text import Row, Rows
from hpcfs.report.text import format_difference, format_difference_range
from hpcfs.workflow.aggregation.job_results import DatasetResults, JobResults
from hpcfs.workflow.aggregation.method_results import MeanAndSd, MethodResults

MARKS = {"better": "+", "not established": "?", "worse": "−"}
_CONTRAST_FIELDS = ("against", "mark", "p_corrected_t", "p_holm", "rank_sum_mark", "p_rank_sum")
_UNKNOWN = MeanAndSd(None, None)


def _iter_scored_methods(results: JobResults) -> Iterator[tuple[DatasetResults, MethodResults]]:
    for data in results.datasets:
        yield from ((data, method) for method in data.methods if method.held_out_estimate or method.test_estimate)


def _build_row(data: DatasetResults, method: MethodResults) -> Row:
    held_out, test, contrast = method.held_out_estimate, method.test_estimate, data.contrasts.get(method.name)
    row: Row = {"dataset": data.summary.name, "method": method.name, "runs": len(method.held_out)}
    for name in (*data.summary.metrics_type.names, "n_selected", "evaluations", "search_score"):
        row[name], row[f"{name}_sd"] = method.statistics.get(name, _UNKNOWN)
    row["interval_low"], row["interval_high"] = held_out.interval if held_out and held_out.interval else (None, None)
    row["stability"] = method.stability
    row |= {name: getattr(contrast, name, None) for name in _CONTRAST_FIELDS}
    test_metrics = test.metrics.compute_metrics() if test else {}
    row |= {f"test_{name}": test_metrics.get(name) for name in data.summary.metrics_type.names}
    row["test_interval_low"], row["test_interval_high"] = test.interval if test and test.interval else (None, None)
    row["difference"] = contrast.difference if contrast else None
    row["difference_low"], row["difference_high"] = contrast.difference_interval if contrast else (None, None)
    for prefix, gain in (("", method.held_out_gain), ("test_", method.test_gain)):
        if gain:
            row[f"{prefix}panel_adds"] = gain.difference
            row[f"{prefix}panel_adds_low"], row[f"{prefix}panel_adds_high"] = gain.interval or (None, None)
    return row | dict(data.summary.target.get_conventions())


def tabulate_comparison(results: JobResults) -> list[Row]:
    return [_build_row(data, method) for data, method in _iter_scored_methods(results)]


def _format_estimate(difference: float, interval: Interval | None) -> str:
    return format_difference(difference) + (f" ({format_difference_range(interval)})" if interval else "")


def _format_gain_field(title: str, gain: GainEstimate | None) -> Row:
    return {title: _format_estimate(gain.difference, gain.interval)} if gain else {}


def _format_row(data: DatasetResults, method: MethodResults) -> Row:
    metrics_type, contrast = data.summary.metrics_type, data.contrasts.get(method.name)

    def format_statistic(name: str) -> str:
        values = (value for value in method.statistics.get(name, _UNKNOWN) if value is not None)
        return " ± ".join(metrics_type.format_score(value, name).removesuffix("%") for value in values)

    (score, score_title), *others = metrics_type.headline_titles.items()
    size = method.statistics["n_selected"].mean
    fields: Row = {
        "Data": data.summary.name,
        "Method": method.name,
        **_format_gain_field("Panel adds", method.held_out_gain),
        score_title: format_statistic(score),
        "Difference": _format_estimate(contrast.difference, contrast.difference_interval) if contrast else "",
        "t-test": MARKS[contrast.mark] if contrast else "",
        "Rank sum": MARKS[contrast.rank_sum_mark] if contrast else "",
        **{title: format_statistic(name) for name, title in others},
        "Search score": format_statistic("search_score"),
        "Features": "" if size is None else f"{size:,.1f}",
        "Stability": "" if method.stability is None else f"{method.stability:.2f}",
    }
    if method.test_estimate and method.test_estimate.score is not None:
        fields["On the test set"] = metrics_type.format_score(method.test_estimate.score).removesuffix("%")
    return fields | _format_gain_field("Panel adds on the test set", method.test_gain)


def format_comparison(results: JobResults) -> Rows:
    return Rows.from_rows(_format_row(data, method) for data, method in _iter_scored_methods(results))


def format_legend(results: JobResults) -> str:
    conventions = (
        f" The {name.replace('_', ' ')} of {data.summary.name} is {value}."
        for data in results.datasets
        for name, value in data.summary.target.get_conventions().items()
        if value is not None
    )
    has_gain = any(method.held_out_gain or method.test_gain for method in results.methods)
    gain_note = " Panel adds: the score minus that of the covariates alone, with its 95% interval." if has_gain else ""
    return (
        "Held-out scores, with shares in percent, ± the standard deviation between runs. Difference: from "
        f"{results.methods[0].name}, with its 95% interval. A method is better (+) or worse (−) at the 5% level, or "
        "the difference is not established (?), which does not show that there is none. t-test: corrected resampled "
        "t-test with Holm's correction, which the interval lacks. Rank sum: Wilcoxon's test, which overlapping splits "
        f"make overconfident.{gain_note}"
    ) + "".join(conventions)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)


def typeset_comparison(results: JobResults) -> dict[str, str]:
    """Return the text of comparison.md and comparison.tex, by file name."""
    from tabulate import tabulate

    table, note = format_comparison(results), " ".join(format_legend(results).split())
    fields = [[str(row.get(title, "")) for title in table.header] for row in table.rows]
    escaped = [list(map(_escape_markdown, row)) for row in fields]
    markdown = tabulate(escaped, table.header, "github", disable_numparse=True)
    latex = tabulate(fields, table.header, "latex_booktabs", disable_numparse=True) + f"\n% {note}\n"
    symbols = str.maketrans({"±": r"$\pm$", "−": "$-$", "²": "$^2$"})
    latex = re.sub(r"(?m)^ *(?=[\[*])", " {}", latex)  # \\ would consume a leading [ or *
    return {"comparison.md": f"{markdown}\n\n{_escape_markdown(note)}\n", "comparison.tex": latex.translate(symbols)}
