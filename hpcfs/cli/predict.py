"""The `hpcfs predict` command: applies a saved model to new samples."""

import csv
import logging
import re
from pathlib import Path

import numpy as np

from hpcfs.data import checks
from hpcfs.data.dataset import Dataset
from hpcfs.data.labels import encode_labels
from hpcfs.errors import InputError, format_names
from hpcfs.evaluation.estimates import estimate_score
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.models.artifact import CohortPredictions, ModelArtifact
from hpcfs.models.cohort_sketch import matches_sketch
from hpcfs.models.model import Model
from hpcfs.options import OptionValues
from hpcfs.report.csv_text import Rows, to_rows
from hpcfs.report.models import format_calibration, format_shift
from hpcfs.report.text import format_estimate
from hpcfs.storage import files
from hpcfs.workflow.aggregation.method_results import MethodResults
from hpcfs.workflow.migrations import matches_training_knots
from hpcfs.workflow.model_files import get_read_options, load_artifact, read_new_samples

log = logging.getLogger("hpcfs")
PREDICTION_COLUMN = re.compile(
    r"(?s)sample|(predicted|true|positive)_class|decision_score|probability(_.*)?|missing_markers|calibration_error"
    r"|(predicted|true)_value|risk|time|event|survival_at_.*"
)
MAX_HEADER_LENGTH = 1 << 20
MAX_SHIFTS_SHOWN = 30


def _check_replaceable(out: Path, inputs: list[str | None]) -> None:
    """Raise InputError if `out` exists, unless it is a table of predictions with no added column."""
    if not out.exists():
        return
    if any(name and Path(name).exists() and out.samefile(name) for name in inputs):
        raise InputError(f"{out} is an input, and holds no predictions to replace; choose another --out")
    if out.is_file():
        with out.open(encoding="utf-8", errors="replace") as file:
            header = next(csv.reader([file.readline(MAX_HEADER_LENGTH)[: csv.field_size_limit()]]), [])
        if {"missing_markers", "decision_score"} & set(header) and all(map(PREDICTION_COLUMN.fullmatch, header)):
            return
    raise InputError(f"{out} exists and holds no predictions; choose another --out")


def _log_predictions(artifact: ModelArtifact, result: CohortPredictions) -> None:
    features, count = artifact.schema.features, len(result.predicted_rows)
    log.info("%s samples predicted by the %d features of %s.", f"{count:,}", len(features), artifact.method)
    if skipped_count := len(result.markers) - count:
        reason = "they lack most markers or values, or are unlike the training samples"
        log.warning("%d samples get no prediction: %s.", skipped_count, reason)
    if result.missing_covariate_count:
        log.warning("%d samples lack a covariate, and get its training mean.", result.missing_covariate_count)
    if missing_count := np.isnan(result.markers[result.predicted_rows]).sum():
        log.warning("%d missing values were imputed.", missing_count)
    if artifact.calibration:
        log.info("%s", format_calibration(artifact))
    for shift in result.shifts:
        log.log(logging.WARNING if shift.shifted else logging.INFO, "%s.", format_shift(shift))
        shown = features[:MAX_SHIFTS_SHOWN] if shift.shifted else []
        for marker in zip(shown, shift.training_medians, shift.new_medians, shift.deviations):
            log.info("  %-24s median %10.4g -> %-10.4g %+8.1f deviations", *marker)


def _log_score(model: Model, new: Dataset, result: CohortPredictions, trained: MethodResults | None) -> None:
    """Log the score on the labeled samples of `new`, excluding the training samples of `model`."""
    target, test, markers = model.target, new.take(result.predicted_rows), result.markers[result.predicted_rows]
    is_known = target.find_known_labels(test.y)
    if unknown_classes := sorted(set(test.y[test.is_labeled & ~is_known].tolist())):
        log.warning("The model knows no class %s; those samples are not scored.", format_names(unknown_classes))
    if trained and trained.final and (train_values := trained.final.panel_values) is not None:
        is_train = checks.find_known_samples(markers, test.sample_names, train_values, trained.data.sample_names)
        if model.pipeline.log_ratios and np.isin(trained.data.sample_names, test.sample_names).all():
            is_train = np.isin(test.sample_names, trained.data.sample_names)  # its values were never transformed
    elif model.cohort_sketch is not None:
        is_train = np.full(len(is_known), matches_sketch(model.cohort_sketch, markers))
    else:
        is_train = np.full(len(is_known), matches_training_knots(model, markers))
    if is_train.any():
        log.info("They include samples that trained the model; %d are not scored.", is_train.sum())
    if len(rows := np.flatnonzero(is_known & ~is_train)):
        y_true = target.with_labels(test.y[rows]).values
        validation = ValidationResult(rows, y_true, result.predictions.take(rows), len(target))
        estimate = estimate_score(target, validation, None if test.groups is None else encode_labels(test.groups)[1])
        title = estimate.metrics.score_title[0].upper() + estimate.metrics.score_title[1:]
        log.info("%s on the %d new samples of known outcome: %s.", title, len(rows), format_estimate(estimate))


def predict_samples(options: OptionValues) -> None:
    path, source, out = options.pop("directory"), options.pop("source"), options.pop("out", None)
    align, times = options.pop("align", "auto"), options.pop("times", ())
    artifact, trained = load_artifact(path, options.pop("dataset", None), options.pop("method", None))
    artifact, alignment = artifact.with_declared_scale(options.pop("values", None)), artifact.model.pipeline.alignment
    if out:
        reading = get_read_options(artifact, options)
        _check_replaceable(Path(out), [path, source, reading.labels, reading.groups, reading.annotation])
    new = read_new_samples(artifact, source, options)
    if new.batches is None and alignment and len(alignment.references) > 1 and not alignment.site:
        log.warning("The new samples are taken as one batch. If they are of several, name that column with --batch.")
    for warning in new.warnings:
        log.warning("%s", warning)
    result = artifact.predict(new, align)
    text = Rows.from_rows(to_rows(artifact.tabulate_predictions(new, result, times))).to_csv()
    _log_predictions(artifact, result)
    for warning in artifact.collect_warnings(new, result):
        log.warning("%s", warning)
    if out:
        files.write_atomically(Path(out), text.encode())
    else:
        print(text, end="", flush=True)
    if new.is_labeled.any():
        _log_score(artifact.model, new, result, trained)
