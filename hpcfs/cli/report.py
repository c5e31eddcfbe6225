"""The `hpcfs report` command: regenerates the outputs from the finished runs."""

import logging

from hpcfs.errors import InputError
from hpcfs.options import OptionValues
from hpcfs.report.outputs import write_outputs
from hpcfs.report.text import format_closing_summary
from hpcfs.storage.output_directory import OutputDirectory
from hpcfs.workflow.aggregation.job_results import JobResults
from hpcfs.workflow.migrations import load_manifest


def write_report(options: OptionValues) -> None:
    directory = OutputDirectory(options["directory"])
    manifest, records = directory.require_manifest(), directory.load_records()
    if directory.find_lost_keys(records):
        raise InputError("the tables and the report are left as they are, since new ones would lack the damaged runs")
    results = JobResults(load_manifest(manifest), records)
    for data in results.datasets:
        for warning in data.summary.warnings:
            logging.getLogger("hpcfs").warning("%s", warning)
    write_outputs(directory, results, with_page=True)
    print(format_closing_summary(results, directory.path))
