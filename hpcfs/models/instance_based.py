"""Final classifiers that keep their training rows: k-NN, SVMs, discriminants and scikit-learn's."""

from dataclasses import dataclass, replace

import numpy as np

from hpcfs.data.folds import Split
from hpcfs.data.targets.base import Target
from hpcfs.matrix.blocks import Block, convert_like
from hpcfs.models.linear import LinearPredictor
from hpcfs.models.links import get_link
from hpcfs.models.predictions import Predictions
from hpcfs.models.predictor import Predictor
from hpcfs.scoring.estimators import check_options
from hpcfs.scoring.scorer import Classifier, classify_samples

MAX_PROBED_TERMS = 2000
"""The maximum term count for converting an SVM to weights, since the conversion predicts one row per term."""


@dataclass(frozen=True)
class InstanceBasedPredictor(Predictor):
    classifier: Classifier
    values: Block
    labels: np.ndarray
    cut: float | None = None
    """If set, the decision threshold for the second of two classes."""

    storage_key = "training_rows"
    holds_training_rows = True

    def predict(self, terms: Block, target: Target) -> Predictions:
        present, y = np.unique(self.labels, return_inverse=True)
        if len(present) == 1:
            predicted = np.full(terms.shape[0], present[0])
            return Predictions(predicted, np.eye(target.n_score_columns)[predicted])
        predicted, decisions = classify_samples(self.classifier, self.values, y, terms)
        if self.cut is not None:
            predicted = (decisions[:, 1] >= self.cut).astype(np.int64)
        scores = np.full((len(predicted), target.n_score_columns), decisions.min() - 1)
        scores[:, present] = decisions
        return Predictions(present[predicted], scores)

    def compute_likelihoods(self, terms: Block, target: Target) -> np.ndarray:
        predicted = replace(self, cut=None).predict(terms, target).predicted
        return (predicted[:, None] == np.unique(self.labels)).astype(float)

    def count_parameters(self) -> int:
        return int(np.prod(self.values.shape))

    def validate(self, target: Target, term_count: int) -> None:
        has_shape = self.labels.ndim == 1 and self.values.shape == (len(self.labels), term_count)
        if not (has_shape and np.isin(self.labels, target.values).all()):
            raise ValueError("its training rows do not fit its features and classes")
        classifier = self.classifier
        check_options(str(classifier.kind), classifier.options)
        if target.model_name or min(classifier.neighbors, classifier.cost) <= 0 or not 0 <= classifier.variance <= 1:
            raise ValueError("its classifier's settings are out of range")

    def with_sensitivity(self, sensitivity: float, target: Target, splits: list[Split]) -> InstanceBasedPredictor:
        """Return a copy whose threshold reaches `sensitivity` on the out-of-fold scores of `splits`."""
        scores = np.zeros(len(target))
        for train, test in splits:
            fold = replace(self, values=self.values[train], labels=self.labels[train])
            scores[test] = fold.predict(self.values[test], target).scores[:, 1]
        return replace(self, cut=get_link(target).find_decision_threshold(sensitivity, scores))

    def to_portable(self, target: Target) -> Predictor:
        """Convert a two-class linear SVM to a linear predictor, whose weights are its scores for unit vectors."""
        term_count = self.values.shape[1]
        if self.classifier.kind != "svm" or target.n_score_columns != 2 or term_count > MAX_PROBED_TERMS:
            return self
        scores = self.predict(convert_like(np.eye(term_count + 1, term_count, -1), self.values), target).scores[:, 1]
        return LinearPredictor((scores[1:] - scores[0])[None], scores[:1], np.array([self.cut or 0.0]), np.zeros(0))
