"""The default method and its final model, as one scikit-learn estimator."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import column_or_1d

from hpcfs.api.models import check_align, warn_about_shifts
from hpcfs.api.selectors import ConsensusSelector
from hpcfs.data import arguments
from hpcfs.data.dataset import generate_names
from hpcfs.data.samples import SampleSet
from hpcfs.errors import InputError
from hpcfs.evaluation.metrics import compute_pooled_metrics
from hpcfs.evaluation.validation import ValidationResult
from hpcfs.matrix import blocks
from hpcfs.models.artifact import InputSchema, ModelArtifact
from hpcfs.models.model import LINEAR, NewSamples
from hpcfs.models.predictions import Predictions
from hpcfs.options import OptionValues
from hpcfs.preprocessing.alignment import Align
from hpcfs.preprocessing.covariates import encode_covariates
from hpcfs.preprocessing.transforms import Transform
from hpcfs.selection.filter_cache import FilterCache
from hpcfs.workflow.final_model import build_model_config, fit_model
from hpcfs.workflow.manifest import FinalClassifier


class _Panel(ConsensusSelector):
    align: Align

    def __init__(
        self,
        n_features: int | None = None,
        *,
        max_features: int | None = None,
        align: Align = "auto",
        fdr: float | None = None,
        subsamples: int = 96,
        include: Any = None,
        exclude: Any = None,
        settings: OptionValues | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _build_samples(self, X: Any, y: Any, groups: Any, batches: Any, covariates: Any) -> SampleSet:
        if np.asarray(y, object).shape[1:] == (1,):
            column_or_1d(y, warn=True)  # as scikit-learn's predictors do
        return super()._build_samples(X, y, groups, batches, covariates)

    def _fit_model(self, filters: FilterCache) -> None:
        super()._fit_model(filters)
        check_align(self.align)
        settings = filters.task.settings
        final = FinalClassifier(LINEAR, {}, settings.scale or self._method.defaults.scale, 1.0)
        config = build_model_config(final, settings, sensitivity=getattr(self, "sensitivity", None))
        self._model = fit_model(config, filters.task.preprocessor.samples, self._selection)
        self.coef_ = self.intercept_ = None
        if predictor := self._model.additive_predictor:
            self.coef_, self.intercept_ = predictor.coefficients, predictor.intercepts

    def _compute_predictions(self, X: Any, covariates: Any, batches: Any) -> Predictions:
        fields = arguments.to_covariate_fields(X, covariates)
        names = None if batches is None else arguments.to_text_labels(X, batches, "batches")
        X = arguments.check_finite_array(self._validate_matrix(X, reset=False))
        encoded = encode_covariates(self._covariates, fields, X.shape[0])
        new = NewSamples(X[:, self.columns_].astype(np.float64), encoded, names)
        predictions, shifts = self._model.predict(new, self.align)
        warn_about_shifts(shifts)
        if count := (~self._model.has_markers(blocks.to_dense(new.markers))).sum():
            warnings.warn(f"{count} of the samples lack most of the markers; do not rely on those", stacklevel=3)
        return predictions

    def predict(self, X: Any, covariates: Any = None, batches: Any = None) -> np.ndarray:
        """Return each sample's class, value, or risk: its log hazard ratio to a typical training sample."""
        return self._compute_predictions(X, covariates, batches).predicted

    def save(self, path: str | Path) -> None:
        """Write a model.json, for `hpcfs predict` and `load_model`."""
        if not len(self.columns_):
            raise InputError("no feature passed fdr, so there is no panel to save")
        named = hasattr(self, "feature_names_in_")
        names = self.feature_names_in_[self.columns_] if named else generate_names("feature_", self.columns_)
        features, columns, identity = list(map(str, names)), self.columns_.tolist(), Transform("none", np.zeros(0))
        schema = InputSchema(features, columns, self.n_features_in_, named, [], identity, self._covariates, {})
        Path(path).write_text(ModelArtifact(self._method.name, schema, self._model).to_json(), "utf-8")


class PanelClassifier(ClassifierMixin, _Panel):
    """Select a panel, and fit the calibrated logistic model of `hpcfs run` to it.

    Parameters
    ----------
    sensitivity, positive
        The sensitivity that sets the decision threshold, and the class to which it applies.
    align : {"auto", "cohort", "none"}
        When to align samples of another cohort, as in `hpcfs predict`. For the rest, see `ConsensusSelector`.

    Attributes
    ----------
    classes_, coef_, intercept_
        As in scikit-learn. The last two are None if the model has no coefficient for each marker.
    """

    _target_kind = "classes"

    def __init__(
        self,
        n_features: int | None = None,
        *,
        max_features: int | None = None,
        sensitivity: float | None = None,
        positive: Any = None,
        align: Align = "auto",
        fdr: float | None = None,
        subsamples: int = 96,
        include: Any = None,
        exclude: Any = None,
        settings: OptionValues | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _fit_model(self, filters: FilterCache) -> None:
        super()._fit_model(filters)
        # The model orders classes without regard to letter case, and scikit-learn's scorers as np.unique does.
        self._class_order = np.argsort(self.classes_)
        self._model_classes, self.classes_ = self.classes_, self.classes_[self._class_order]
        if self.coef_ is not None and self.intercept_ is not None:
            reorder = np.eye(len(self.classes_))[self._class_order]
            reorder = np.array([[1.0 if self._class_order[1] else -1.0]]) if len(self.classes_) == 2 else reorder
            self.coef_, self.intercept_ = reorder @ self.coef_, reorder @ self.intercept_

    def predict(self, X: Any, covariates: Any = None, batches: Any = None) -> np.ndarray:
        predicted = self._compute_predictions(X, covariates, batches).predicted
        return self._model_classes[predicted]

    def predict_proba(self, X: Any, covariates: Any = None, batches: Any = None) -> np.ndarray:
        """Return class probabilities under the training class frequencies. `predict` weighs the classes equally."""
        probabilities = self._compute_predictions(X, covariates, batches).probabilities
        assert probabilities is not None
        return probabilities[:, self._class_order]

    def decision_function(self, X: Any, covariates: Any = None, batches: Any = None) -> np.ndarray:
        scores = self._compute_predictions(X, covariates, batches).scores[:, self._class_order]
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    def score(self, X: Any, y: Any, sample_weight: Any = None, covariates: Any = None, batches: Any = None) -> float:
        """Return the accuracy. A pandas `y` is joined as in `fit`."""
        predicted = self.predict(X, covariates, batches)
        return accuracy_score(arguments.align_to_index(X, y, "y"), predicted, sample_weight=sample_weight)


class PanelRegressor(RegressorMixin, _Panel):
    """Select a panel for a continuous `y`, and fit a ridge model. Parameters are as for `PanelClassifier`."""

    _target_kind = "continuous"

    def score(self, X: Any, y: Any, sample_weight: Any = None, covariates: Any = None, batches: Any = None) -> float:
        """Return R². A pandas `y` is joined as in `fit`."""
        predicted = self.predict(X, covariates, batches)
        return r2_score(arguments.align_to_index(X, y, "y"), predicted, sample_weight=sample_weight)


class PanelSurvival(_Panel):
    """Select a panel for (event, time) records, and fit a Cox model. Parameters are as for `PanelClassifier`."""

    _target_kind = "survival"

    def predict_survival(self, X: Any, times: Any, covariates: Any = None, batches: Any = None) -> np.ndarray:
        """Return the survival probability of each sample (rows) at each of `times` (columns)."""
        predictions = self._compute_predictions(X, covariates, batches)
        tables = (self._model.predict_survival(predictions, [time]) for time in np.ravel(times))
        return np.vstack([list(table.values()) for table in tables]).T

    def score(self, X: Any, y: Any, covariates: Any = None, batches: Any = None) -> float:
        """Return Harrell's C; NaN if no pair of samples is comparable."""
        predictions, target = self._compute_predictions(X, covariates, batches), self._model.target
        rows = np.arange(len(predictions.predicted))
        y = arguments.align_to_index(X, y, "y")
        labels = arguments.parse_labels(y, len(rows), self._target_kind, is_training=False)
        if not target.find_known_labels(labels).all():
            raise InputError("y must hold an (event, time) record for each sample")
        validation = ValidationResult(rows, target.with_labels(labels).values, predictions, len(target))
        score = compute_pooled_metrics(target, [validation]).score
        return np.nan if score is None else score
