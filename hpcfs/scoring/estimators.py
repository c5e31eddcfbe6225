"""Cross-validation of any scikit-learn classifier. scikit-learn loads only if one is used."""

import inspect
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from hpcfs.errors import InputError
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.scoring.layout import Folds, Workspace, score_fold

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

MAX_DENSE_ELEMENTS = 1 << 22
"""The size (32 MiB) up to which sparse columns are densified, because some classifiers reject sparse input."""
MAX_CACHED_ELEMENTS = 1 << 22
"""Limits the cached predictions and their keys to about 32 MiB."""
SEED_LIMIT = 2**32
_FIT_LOCK = threading.RLock()

COMPILED_CLASSIFIERS = ("knn", "svm", "dlda", "nb")
CHOICES = "knn, svm, dlda, nb or a scikit-learn"


@contextmanager
def lock_fitting() -> Iterator[None]:
    """Serialize fits, as liblinear and libsvm have one RNG per process, and suppress their repetitive warnings."""
    with _FIT_LOCK, warnings.catch_warnings(action="ignore"):
        yield


def create_estimator(name: str, options: Mapping[str, object]) -> BaseEstimator:
    """Instantiate the classifier `name`, such as "sklearn.svm.SVC". For safety, only scikit-learn is allowed."""
    from sklearn.base import ClassifierMixin

    module, _, attribute = name.rpartition(".")
    try:
        cls = getattr(import_module(module), attribute) if name.startswith("sklearn.") else None
    except ImportError, AttributeError:
        cls = None
    if not (inspect.isclass(cls) and issubclass(cls, ClassifierMixin) and hasattr(cls, "fit")):
        raise InputError(f"unknown classifier {name!r}; use {CHOICES} class such as sklearn.svm.SVC")
    try:
        return cls(**options)
    except TypeError as error:
        raise InputError(f"classifier {name}: {error}") from None


def check_options(name: str | None, options: Mapping[str, object]) -> None:
    """Raise InputError if the classifier `name` or its `options` are invalid."""
    if name in (None, *COMPILED_CLASSIFIERS):
        if options:
            raise InputError("classifier options are for a scikit-learn classifier, and none is named")
        return
    try:
        create_estimator(str(name), options)._validate_params()
    except (ValueError, TypeError) as error:
        raise InputError(str(error)) from None


class EstimatorModel:
    """A scikit-learn classifier and its preprocessed columns, with the rows in the order of `folds`."""

    def __init__(self, estimator: BaseEstimator, X: Block, folds: Folds, balanced: bool, seed: int) -> None:
        from sklearn.base import clone, is_classifier

        if not (hasattr(estimator, "get_params") and is_classifier(estimator)):
            raise InputError(f"classifier must be {CHOICES} classifier, not {estimator!r}")
        self.estimator = clone(estimator)
        self.X, self.folds = X, folds
        defaults = {"random_state": seed % SEED_LIMIT, "class_weight": "balanced" if balanced else None}
        for name, value in self.estimator.get_params().items():
            if value is None and (parameter := name.rpartition("__")[2]) in defaults:
                self.estimator.set_params(**{name: defaults[parameter]})
        self.predict_fold = lru_cache(1 + MAX_CACHED_ELEMENTS // (len(folds.y) + X.shape[1]))(self._predict_fold)

    def fit_fold(self, block: Block, fold: int) -> tuple[BaseEstimator, Block]:
        """Fit a clone on the training rows of `fold` in `block`, and return it with the test rows."""
        from sklearn.base import clone
        from sklearn.dummy import DummyClassifier

        folds = self.folds
        if np.prod(block.shape) <= MAX_DENSE_ELEMENTS:
            block = blocks.to_dense(block)
        train = np.flatnonzero(folds.train[fold])
        model = clone(self.estimator) if np.count_nonzero(folds.weights[fold]) > 1 else DummyClassifier()
        with lock_fitting():
            model.fit(block[train], folds.y[train])
        return model, block[folds.test_rows[folds.test_starts[fold] : folds.test_starts[fold + 1]]]

    def _predict_fold(self, columns: bytes, fold: int) -> np.ndarray:
        model, X_test = self.fit_fold(self.X[:, np.frombuffer(columns, np.int64)], fold)
        return model.predict(X_test)

    def predict_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first fold's predictions and class scores, using all columns."""
        model, X_test = self.fit_fold(self.X, 0)
        predicted = model.predict(X_test)
        if hasattr(model, "decision_function"):
            values = model.decision_function(X_test)
            return predicted, np.stack([-values, values], axis=1) if values.ndim == 1 else values
        if hasattr(model, "predict_proba"):
            return predicted, model.predict_proba(X_test)
        return predicted, np.eye(len(model.classes_))[predicted]


def validate_estimator(model: EstimatorModel, _: None, folds: Folds, columns: np.ndarray, workspace: Workspace) -> bool:
    for fold in range(len(folds.weights)):
        test_rows = folds.test_rows[folds.test_starts[fold] : folds.test_starts[fold + 1]]
        workspace.predicted[test_rows] = model.predict_fold(columns.tobytes(), fold)
        if not score_fold(workspace, folds, fold):
            return False
    return True
