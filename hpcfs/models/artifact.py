"""The content of model.json: a final model and the input schema that it needs to predict new data."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

import hpcfs
from hpcfs.data.dataset import Dataset, generate_names
from hpcfs.data.labels import UNDETERMINED
from hpcfs.data.targets.base import Table
from hpcfs.errors import InputError, build_unknown_error, format_names
from hpcfs.matrix import blocks
from hpcfs.matrix.limits import MAX_FEATURES
from hpcfs.models.links import get_link
from hpcfs.models.model import Model, NewSamples
from hpcfs.models.predictions import Predictions
from hpcfs.models.schema import Json, convert_value, deserialize_model, serialize_model, to_builtins
from hpcfs.models.site import Calibration, calibrate_model
from hpcfs.preprocessing.alignment import MIN_COHORT_SIZE, Align, Shift, reject_unaligned_cohorts
from hpcfs.preprocessing.covariates import Covariate, encode_covariates
from hpcfs.preprocessing.imputation import MedianImputer
from hpcfs.preprocessing.ranking import compute_midranks
from hpcfs.preprocessing.scales import (
    MAX_LOG_VALUE,
    NO_CALL_CT,
    ValueScale,
    convert_from_log2,
    convert_to_log2,
    resemble_ct_values,
)
from hpcfs.preprocessing.transforms import TRANSFORMS, Transform, check_transformable

FORMAT, VERSION = "hpcfs model", 2
MAX_FILE_BYTES = 1 << 30
MAX_CYCLES = 40
"""The usual length of a PCR run, which a model without ratios takes as an undetermined well's Ct value."""
MIN_PROFILE_MARKERS, MAX_INVERTED_CORRELATION = 4, -0.3
"""Values in the range of Ct values are refused if their rank correlation with the training medians is below this."""
MAX_MISSING_FRACTION = 0.8
"""The maximum missing fraction of a sample's values. Row-wise transforms are unreliable above it."""


@dataclass(frozen=True)
class InputSchema:
    """The markers' names and columns in the training data, and how that data was read."""

    features: list[str]
    columns: list[int]
    width: int
    """The number of features of the training data."""
    named: bool
    """True if the training data had feature names."""
    all_features: list[str]
    """All training feature names; empty unless the transform is row-wise."""
    transform: Transform
    covariates: list[Covariate]
    reading: dict[str, str | list[str] | None]
    uses_declaration_order: bool = False
    """True if the nominal values of an ARFF training file were coded in their declared order."""
    value_scale: ValueScale | None = None
    """The scale that new values are expected on, if it is known."""
    marker_scale: ValueScale | None = None
    """The scale that the model reads markers on, if new values are converted to it instead of being transformed."""

    def validate(self, covariate_term_count: int) -> None:
        """Raise ValueError unless the fields agree with each other and with the model."""
        if not (len(self.features) == len(self.columns) == len(set(self.columns)) == len(set(self.features)) > 0):
            raise ValueError("its features and columns do not fit each other")
        if not 0 <= min(self.columns) <= max(self.columns) < self.width <= MAX_FEATURES:
            raise ValueError("its columns do not fit its width")
        needs_rows, names = TRANSFORMS[self.transform.name].profile is not None, self.all_features
        if self.marker_scale and (not self.value_scale or self.transform.name != "none"):
            raise ValueError("its scales do not fit its transform")
        if (
            self.transform.constants.shape != (TRANSFORMS[self.transform.name].constant_count,)
            or (self.transform.constants < 0).any()
        ):
            raise ValueError("its transform has the wrong constants")
        if self.transform.profile.shape != (self.width if needs_rows else 0,):
            raise ValueError("its transform does not fit its width")
        has_all_names = len(names) == self.width and [names[column] for column in self.columns] == self.features
        if needs_rows and self.named and not has_all_names:
            raise ValueError("its list of all features does not fit its markers")
        for covariate in self.covariates:
            levels, limits = covariate.levels or [], covariate.limits or [0, 0]
            if len(set(levels)) < len(levels) or len(limits) != 2 or limits[0] > limits[1]:
                raise ValueError(f"its covariate {covariate.name!r} has repeated levels or no range")
        if sum(len(covariate.column_names) for covariate in self.covariates) != covariate_term_count:
            raise ValueError("its covariates do not fit its coefficients")

    @property
    def required_columns(self) -> np.ndarray:
        """The training columns to look for in new data."""
        return np.arange(self.width) if len(self.transform.profile) else np.array(self.columns)

    @property
    def required_names(self) -> list[str]:
        if not len(self.transform.profile):
            return self.features
        return self.all_features or generate_names("feature_", self.required_columns).tolist()


class CohortPredictions(NamedTuple):
    markers: np.ndarray
    """All new samples' values, after the transform."""
    predicted_rows: np.ndarray
    """The indices of the rows that have `predictions`."""
    predictions: Predictions
    shifts: list[Shift]
    missing_covariate_count: int


@dataclass(frozen=True)
class HeldOutScore:
    """The pooled held-out score of the job's panels of this size."""

    metric: str
    score: float
    interval: tuple[float, float] | None
    runs: int


@dataclass(frozen=True)
class ModelArtifact:
    method: str
    schema: InputSchema
    model: Model
    held_out: HeldOutScore | None = None
    calibration: Calibration | None = None
    is_scale_declared: bool = False
    """True if the user has named the scale of the new values. Not stored."""

    def to_json(self) -> str:
        header = {"format": FORMAT, "version": VERSION, "hpcfs": hpcfs.__version__, "method": self.method}
        header["holds_training_values"] = self.model.holds_training_values
        header |= {"held_out": to_builtins(self.held_out), "calibration": to_builtins(self.calibration)}
        values = header | to_builtins(self.schema) | serialize_model(self.model)
        lines = (f" {json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in values.items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def from_file(cls, path: str | Path, migrate: Callable[[Json], Json]) -> ModelArtifact:
        """Read and validate a model file. `migrate` brings its values to the current version."""
        try:
            if Path(path).stat().st_size > MAX_FILE_BYTES:
                raise ValueError("it is too large")
            values = json.loads(Path(path).read_bytes())
            if not isinstance(values, dict) or values.get("format") != FORMAT:
                raise ValueError("it does not say that it is one")
            if values["version"] > VERSION:
                raise ValueError("it is from a newer hpcfs; upgrade to read it")
            schema = convert_value(values := migrate(values), InputSchema)
            model = deserialize_model(values, len(schema.features))
            schema.validate(len(model.pipeline.covariate_scaling.means))
            held_out = convert_value(values.get("held_out"), HeldOutScore | None)
            calibration = convert_value(values.get("calibration"), Calibration | None)
            if model.pipeline.log_ratios and not (
                schema.value_scale and schema.marker_scale == model.pipeline.log_ratios.scale == "log2"
            ):
                raise ValueError("its log ratios have no scale")
            return cls(convert_value(values["method"], str), schema, model, held_out, calibration)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, IndexError, RecursionError) as error:
            raise InputError(f"{path} is not a valid hpcfs model: {error}") from None

    def _infer_marker_scale(self) -> ValueScale:
        """Return the scale of the markers that the model was trained on."""
        schema, alignment = self.schema, self.model.pipeline.alignment
        if TRANSFORMS[schema.transform.name].is_logarithmic:
            return "log2"
        is_linear = schema.transform.name != "none" or (
            alignment and alignment.references[0].values.max() > MAX_LOG_VALUE
        )
        return schema.value_scale or ("linear" if is_linear else "log2")

    def with_declared_scale(self, scale: ValueScale | None) -> ModelArtifact:
        """Return the artifact for new values on `scale`. Logarithms and Ct values bypass the job's transform."""
        schema = self.schema
        if scale is not None and scale not in get_args(ValueScale):
            raise build_unknown_error("scale of values", str(scale), get_args(ValueScale))
        if scale is not None and (scale != "linear" or schema.transform.name == "none"):
            changes: dict[str, Any] = {"transform": Transform("none", np.zeros(0)), "all_features": []}
            schema = replace(
                schema, value_scale=scale, marker_scale=schema.marker_scale or self._infer_marker_scale(), **changes
            )
        return replace(self, schema=schema, is_scale_declared=scale is not None)

    def _convert_markers(self, values: np.ndarray) -> np.ndarray:
        """Return the markers' `values` on the scale that the model reads."""
        scale, marker_scale, is_undetermined = self.schema.value_scale, self.schema.marker_scale, values == UNDETERMINED
        assert scale and marker_scale
        if scale == "linear" and (values < 0).any():
            raise InputError("linear values cannot be negative; for logarithms, give --values log2")
        logs, alignment = (
            convert_to_log2(np.where(is_undetermined, NO_CALL_CT, values), scale),
            self.model.pipeline.alignment,
        )
        if alignment and marker_scale != "linear":  # a model without ratios needs a finite value
            lowest = (alignment.site or alignment.references[0]).values[:, 0]
            logs = np.where(np.isneginf(logs), -MAX_CYCLES if scale == "ct" else lowest, logs)
        return values if scale == marker_scale != "ct" else convert_from_log2(logs, marker_scale)

    def _check_scale(self, values: np.ndarray, markers: np.ndarray) -> np.ndarray:
        """Return a mask of the samples whose raw `values` contradict their scale. Raise InputError if most do."""
        pipeline, scale = self.model.pipeline, self.schema.value_scale
        is_known = self.is_scale_declared or self.calibration or scale == "ct"
        may_be_ct, is_contrary = not is_known and resemble_ct_values(values), np.zeros(len(markers), bool)
        if may_be_ct and pipeline.log_ratios:
            raise InputError("the new values lie in the range of Ct values; give --values ct, or else linear or log2")
        if ratios := pipeline.log_ratios:
            is_contrary = ratios.find_contradictions(markers)
        elif may_be_ct and pipeline.alignment and markers.shape[1] >= MIN_PROFILE_MARKERS:
            profiles = np.column_stack([MedianImputer.fit(markers).fill, pipeline.alignment.references[0].medians])
            is_contrary |= (
                np.ptp(profiles, axis=0).all()
                and np.corrcoef(compute_midranks(profiles).T)[0, 1] < MAX_INVERTED_CORRELATION
            )
        if 2 * is_contrary.sum() > len(markers):
            subject = "the new sample's markers do" if len(markers) == 1 else "most new samples' markers do"
            problem = f"{subject} not fit the model's profile as {scale or 'its training'} values"
            if self.is_scale_declared:
                raise InputError(f"{problem}. If --values is right, this lab differs too much: run `hpcfs calibrate`")
            raise InputError(f"{problem}; give --values ct, log2 or linear")
        return is_contrary

    def _extract_markers(self, new: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return the transformed markers, and the rows that have enough values to be predicted."""
        transform, columns = self.schema.transform, new.features.training_columns
        if self.schema.value_scale != "ct" and (blocks.get_stored_values(new.X) == UNDETERMINED).any():
            raise InputError("the new samples have undetermined wells, so they seem to be Ct values; give --values ct")
        check_transformable(new, transform.name)
        columns = self.schema.required_columns if columns is None else columns
        X, is_usable = transform.apply(new.X, columns), np.True_
        if len(transform.profile):
            X = X[:, columns.searchsorted(self.schema.columns)]
            missing_counts = blocks.replace_values(new.X, np.isnan(blocks.get_stored_values(new.X))).sum(axis=1)
            is_usable = (blocks.compute_row_sums(new.X) > 0) & (missing_counts <= MAX_MISSING_FRACTION * new.X.shape[1])
        markers = blocks.to_dense(X).astype(np.float64, copy=False)
        markers = self._convert_markers(markers) if self.schema.marker_scale else markers
        return markers, np.flatnonzero(is_usable & self.model.has_markers(markers))

    def collect_warnings(self, new: Dataset, result: CohortPredictions | None = None) -> list[str]:
        """Return doubts about the declared scale of `new`, and about the `result` of an uncalibrated ratio model."""
        warnings, scale = [], self.schema.value_scale
        if self.is_scale_declared and scale != "ct" and resemble_ct_values(blocks.get_stored_values(new.X)):
            warnings.append(f"These {scale} values lie in the range of Ct values, which would invert every prediction.")
        is_checked = (
            result and self.model.pipeline.log_ratios and not (self.calibration or self.model.target.model_name)
        )
        if (
            result
            and is_checked
            and len(predicted := result.predictions.predicted) >= MIN_COHORT_SIZE
            and not np.ptp(predicted)
        ):
            warnings.append(
                f"All {len(predicted):,} samples get the same class. If you expect a mix, this lab's offsets move the "
                "threshold: run `hpcfs calibrate` on them."
            )
        return warnings

    def _select_samples(self, new: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return all samples' markers and covariates, and the rows that have enough markers."""
        markers, rows = self._extract_markers(new)
        covariates = encode_covariates(self.schema.covariates, new.covariates, len(markers))
        if not len(rows):
            raise InputError("every new sample lacks most of the markers, or of the features that the transform needs")
        return markers, covariates, rows

    def calibrate(self, bridge: Dataset) -> ModelArtifact:
        """Return the artifact for the lab that measured `bridge`. Its classes are used if it has any."""
        (markers, covariates, rows), target = self._select_samples(bridge), self.model.target
        if not self.is_scale_declared:  # a declared scale is trusted, since the lab's profile may be unlike any other
            self._check_scale(blocks.get_stored_values(bridge.X), markers[rows])
        labels, class_codes = bridge.y[rows], None
        if bridge.is_labeled[rows].any() and not target.model_name:
            if unlabeled := format_names(bridge.sample_names[rows][~bridge.is_labeled[rows]], 3):
                raise InputError(f"give every bridging sample a class, or none; {unlabeled} lack one")
            if unknown := sorted(set(labels[~target.find_known_labels(labels)].tolist())):
                raise InputError(f"the bridging samples have classes that the model lacks: {format_names(unknown)}")
            class_codes = target.with_labels(labels).values
        model, calibration = calibrate_model(self.model, NewSamples(markers[rows], covariates[rows]), class_codes)
        return replace(self, model=model, calibration=calibration, is_scale_declared=False)

    def predict(self, new: Dataset, align: Align = "auto") -> CohortPredictions:
        """Predict `new`, except samples with too many missing values and, if `align` is "auto", outliers."""
        (markers, covariates, rows), alignment = self._select_samples(new), self.model.pipeline.alignment
        if align == "cohort" and (self.calibration or self.model.pipeline.log_ratios):
            raise InputError("--align cohort has no effect on a ratio or calibrated model; see `hpcfs calibrate`")
        if align != "none":
            rows = rows[~self._check_scale(blocks.get_stored_values(new.X), markers[rows])]
        samples, usable = new.samples.take(rows), markers[rows]
        new_samples = NewSamples(usable, covariates[rows], samples.batches, samples.groups)
        predictions, shifts = self.model.predict(new_samples, align)
        is_outlier = np.zeros(len(rows), bool)
        if alignment and align == "auto":
            reject_unaligned_cohorts(shifts)
            for shift in (shift for shift in shifts if not shift.aligned):
                batch_rows = slice(None) if samples.batches is None else samples.batches == shift.batch
                is_outlier[batch_rows] = alignment.find_outliers(usable[batch_rows])
            if alignment.site and (is_outlier := alignment.find_outliers(usable)).all():
                raise InputError("the new values are far from those of the lab that this model is calibrated to")
        inliers, incomplete_count = np.flatnonzero(~is_outlier), int(np.isnan(covariates).any(axis=1).sum())
        return CohortPredictions(markers, rows[inliers], predictions.take(inliers), shifts, incomplete_count)

    def tabulate_predictions(self, new: Dataset, result: CohortPredictions, times: Sequence[float] = ()) -> Table:
        target, count = self.model.target, len(result.markers)
        table: Table = {"sample": new.sample_names.tolist()}
        columns = get_link(target).tabulate_predictions(result.predictions)
        columns |= self.model.predict_survival(result.predictions, times)
        if self.calibration:
            columns["calibration_error"] = [self.calibration.score_error] * len(result.predicted_rows)
        for name, values in columns.items():
            by_row = dict(zip(result.predicted_rows.tolist(), values)) if len(values) < count else None
            table[name] = values if by_row is None else list(map(by_row.get, range(count)))
        if new.is_labeled.any():
            table |= target.tabulate_labels(new.y)
        table["missing_markers"] = np.isnan(result.markers).sum(axis=1).tolist()
        return table | {name: [value] * count for name, value in target.get_conventions().items()}
