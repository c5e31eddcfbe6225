"""The `hpcfs calibrate` command: writes a model file for a new lab."""

import logging

from hpcfs.options import OptionValues
from hpcfs.report.models import format_calibration
from hpcfs.workflow.model_files import load_artifact, read_new_samples, write_model_file

log = logging.getLogger("hpcfs")


def calibrate_to_lab(options: OptionValues) -> None:
    path, source, out = options.pop("directory"), options.pop("source"), options.pop("out")
    artifact = load_artifact(path, options.pop("dataset", None), options.pop("method", None))[0]
    artifact = artifact.with_declared_scale(options.pop("values", None))
    bridge = read_new_samples(artifact, source, options)
    for warning in (*bridge.warnings, *artifact.collect_warnings(bridge)):
        log.warning("%s", warning)
    write_model_file(site := artifact.calibrate(bridge), out)
    log.info("Wrote %s, which predicts this lab's samples one at a time. %s", out, format_calibration(site))
