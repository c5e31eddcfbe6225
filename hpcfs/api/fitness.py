"""The public fitness function."""

from typing import Any

import numpy as np

from hpcfs.data.arguments import build_sample_set, parse_column_indices
from hpcfs.data.inner_folds import build_inner_splits
from hpcfs.errors import InputError, build_unknown_error, require_count
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.scoring.scorer import EMPTY_SUBSET_SCORE, Classifier, create_cross_validator
from hpcfs.selection.checks import check_classifier_settings


class Fitness:
    """The cross-validated score of column subsets, from 0 to 1, on the pooled out-of-fold predictions.

    Imputation and scaling are fitted once, to all of `X`: the score ranks subsets, and does not estimate accuracy on
    new samples. The empty subset scores -1.

    Parameters
    ----------
    X, y
        A continuous `y` is scored by the R² of a ridge model, and (event, time) records by the C of a Cox model.
    classifier : {"knn", "svm", "dlda", "nb"} or scikit-learn classifier
        "knn" uses `n_neighbors`; "svm" is linear, with the cost `C`.
    cv : int or scikit-learn splitter
        The number of stratified folds, which are shuffled by `random_state` and keep `groups` together.
    scoring : {"balanced_accuracy", "accuracy"}
    scale : {"standard", "rank", "none"}
    class_weight : "balanced" or None

    >>> fitness = Fitness([[0, 5], [1, 3], [9, 5], [8, 3]], ["a", "a", "b", "b"], "dlda", cv=2)
    >>> fitness([0])
    1.0
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        classifier: Any = "knn",
        cv: Any = 10,
        scoring: str = "balanced_accuracy",
        scale: str = "standard",
        class_weight: str | None = "balanced",
        *,
        groups: Any = None,
        n_neighbors: int = 5,
        C: float = 1.0,
        random_state: int = 0,
    ) -> None:
        for name, value, choices in [
            ("scoring", scoring, ("balanced_accuracy", "accuracy")),
            ("scale", scale, ("standard", "rank", "none")),
            ("class_weight", str(class_weight), ("balanced", "None")),
        ]:
            if value not in choices:
                raise build_unknown_error(name, str(value), choices)
        require_count("n_neighbors", n_neighbors, 1)
        if not 0 < C < np.inf:
            raise InputError(f"C must be positive, not {C}")
        train = Preprocessor(build_sample_set(X, y, groups), "median")
        self.n_features, self._names = train.samples.n_features, list(getattr(X, "columns", []))
        self.splits = build_inner_splits(train.samples, cv, np.random.default_rng(random_state))
        model = Classifier(classifier, class_weight == "balanced", n_neighbors, C, seed=random_state)
        check_classifier_settings(train.target, {"classifier": classifier != "knn"})
        validator = create_cross_validator(train.target, model, self.splits, scoring)
        self._scorer = validator.create_scorer(train.transform_columns(np.arange(self.n_features), scale))

    def __call__(self, columns: Any) -> float:
        """Score a subset, given as column indices in any order, as a DataFrame's column names, or as a mask."""
        columns = parse_column_indices(columns, self.n_features, self._names)
        return float(self._scorer.compute_scores(columns)[-1]) if len(columns) else EMPTY_SUBSET_SCORE
