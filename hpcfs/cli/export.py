"""The `hpcfs export` command: writes the model of one panel size."""

import logging

from hpcfs.options import OptionValues
from hpcfs.report.models import format_formulas, format_held_out_score
from hpcfs.workflow.model_files import load_artifact, write_model_file

log = logging.getLogger("hpcfs")


def export_model(options: OptionValues) -> None:
    choices = options.get("dataset"), options.get("method"), options["n_features"]
    artifact = load_artifact(options["directory"], *choices)[0]
    write_model_file(artifact, options["out"])
    log.info("Wrote %s, a model of %s.", options["out"], ", ".join(artifact.schema.features))
    for line in (*format_formulas(artifact), format_held_out_score(artifact)):
        log.info("%s", line)
