"""The Python API for loading saved models and predicting with them."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpcfs.data.arguments import to_text_labels
from hpcfs.data.dataset import Dataset
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.models.artifact import ModelArtifact
from hpcfs.preprocessing.alignment import Align, Shift
from hpcfs.preprocessing.scales import ValueScale
from hpcfs.readers.in_memory import convert_new_samples
from hpcfs.report.models import format_formulas, format_shift, tabulate_model, tabulate_shifts
from hpcfs.workflow.migrations import migrate_model
from hpcfs.workflow.model_files import get_expected_features, load_artifact, read_new_samples, write_model_file


def check_align(align: str) -> None:
    if align not in (choices := Align.__args__):  # type: ignore[attr-defined]
        raise build_unknown_error("align", str(align), choices)


def warn_about_shifts(shifts: list[Shift]) -> None:
    for shift in shifts:
        if shift.shifted:
            warnings.warn(format_shift(shift), stacklevel=3)


class SavedModel:
    """A fitted panel model, as `load_model` returns it.

    Attributes
    ----------
    features, covariates : list of str
        The names of the markers and of the covariates that `predict` needs.
    coefficients, shifts : DataFrame
        The content of model.csv, and each marker's shift in the samples of the last `predict`.
    held_out, calibration : optional
        The held-out `score` and `interval` of this panel size, and the `score_error` that a bridging set leaves.
    formulas : list of str
        The formula of a ratio model, or one for each of many classes.
    """

    def __init__(self, artifact: ModelArtifact) -> None:
        self._artifact = artifact
        self.features = artifact.schema.features
        self.covariates = [covariate.name for covariate in artifact.schema.covariates]
        self.held_out, self.calibration = artifact.held_out, artifact.calibration
        self.formulas = format_formulas(artifact)
        self._shifts: list[Shift] = []

    @property
    def shifts(self) -> pd.DataFrame:
        return pd.DataFrame(tabulate_shifts(self._shifts, self.features))

    @property
    def coefficients(self) -> pd.DataFrame:
        table = tabulate_model(self._artifact)
        return pd.DataFrame(table.rows, columns=table.header)

    def predict(
        self,
        data: Any,
        align: Align = "auto",
        batch: Any = None,
        times: Sequence[float] = (),
        values: ValueScale | None = None,
    ) -> pd.DataFrame:
        """Return the table of `hpcfs predict`, with a row for each sample.

        Parameters
        ----------
        data : DataFrame, Dataset or matrix
            The new samples. Covariates are columns of the DataFrame.
        align : {"auto", "cohort", "none"}
            When to align the samples to the training cohort.
        batch, times
            A column name or each sample's batch, and the times at which to predict the survival probability.
        values : {"linear", "log2", "ct"}, optional
            The scale of the new values, if it is not that of the training data.
        """
        check_align(align)
        artifact = self._artifact.with_declared_scale(values)
        new = self._convert_samples(artifact, data, batch)
        result = artifact.predict(new, align)
        warn_about_shifts(result.shifts)
        for warning in artifact.collect_warnings(new, result):
            warnings.warn(warning, stacklevel=2)
        self._shifts = result.shifts
        columns = artifact.tabulate_predictions(new, result, np.ravel(times).tolist())
        names = columns.pop("sample")
        return pd.DataFrame(columns, data.index if isinstance(data, pd.DataFrame) else pd.Index(names, name="sample"))

    def _convert_samples(self, artifact: ModelArtifact, data: Any, batch: Any = None) -> Dataset:
        new = convert_new_samples(data, get_expected_features(artifact), self.covariates, batch)
        for warning in new.warnings:
            warnings.warn(warning, stacklevel=3)
        return new

    def save(self, path: str | Path) -> None:
        """Write the model file to `path`, which must not exist."""
        write_model_file(self._artifact, path)


def load_model(path: str | Path) -> SavedModel:
    """Return the `SavedModel` at `path`, which is a model.json or a job's output directory."""
    return SavedModel(ModelArtifact.from_file(Path(path, "model.json") if Path(path).is_dir() else path, migrate_model))


def export(
    directory: str | Path,
    n_features: int,
    out: str | Path | None = None,
    method: str | None = None,
    dataset: str | None = None,
) -> SavedModel:
    """Return the model of `n_features` of the job in `directory`, as `hpcfs export` does, and write it to any `out`."""
    model = SavedModel(load_artifact(directory, dataset, method, n_features)[0])
    if out is not None:
        model.save(out)
    return model


def calibrate(
    model: SavedModel | str | Path,
    samples: Any,
    out: str | Path | None = None,
    values: ValueScale | None = None,
    **options: Any,
) -> SavedModel:
    """Return `model` for a new lab, as `hpcfs calibrate` does, and write it to any `out`.

    Parameters
    ----------
    samples : path, DataFrame, Dataset or matrix
        The lab's bridging samples.
    values : {"linear", "log2", "ct"}, optional
        Their scale, which the returned model then expects.
    **options
        For a file, its read options. For other samples, `label`: a column name, or each sample's class.
        By default it is a column that is named `class`, or as in training.
    """
    model = model if isinstance(model, SavedModel) else load_model(model)
    artifact = model._artifact.with_declared_scale(values)
    if isinstance(samples, str | Path):
        bridge = read_new_samples(artifact, str(samples), options)
    else:
        bridge, label = model._convert_samples(artifact, samples), options.pop("label", None)
        names = artifact.schema.reading.get("label_column"), "class"
        label = (
            next((name for name in names if name in getattr(samples, "columns", ())), None) if label is None else label
        )
        if options:
            raise InputError(f"{format_names(options)} would have no effect on data that is already read")
        if label is not None:
            labels = to_text_labels(samples, samples[label] if isinstance(label, str) else label, "label")
            bridge = replace(bridge, samples=replace(bridge.samples, labels=labels))
    for warning in artifact.collect_warnings(bridge):
        warnings.warn(warning, stacklevel=2)
    site = SavedModel(artifact.calibrate(bridge))
    if out is not None:
        site.save(out)
    return site
