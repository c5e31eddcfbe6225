"""Renders report.html, a self-contained page without network requests or scripts."""

from base64 import b64encode

import jinja2

from hpcfs.report import comparison, text
from hpcfs.report.charts import Chart, get_detailed_methods
from hpcfs.report.paragraph import format_methods_paragraph
from hpcfs.report.used_settings import get_used_settings
from hpcfs.workflow.aggregation.job_results import JobResults


def render_page(results: JobResults, charts: list[Chart], svgs: list[str]) -> str:
    loader = jinja2.PackageLoader("hpcfs.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["percent"] = lambda fraction, digits=1: "" if fraction is None else f"{fraction:.{digits}%}"
    images = [(chart, b64encode(svg.encode()).decode()) for chart, svg in zip(charts, svgs)]
    context: dict[str, object] = {"results": results, "images": images, "text": text}
    context |= {"comparison": comparison.format_comparison(results), "legend": comparison.format_legend(results)}
    context |= {"paragraph": format_methods_paragraph(results), "settings": get_used_settings(results)}
    return environment.get_template("page.html").render(context, get_detailed_methods=get_detailed_methods)
