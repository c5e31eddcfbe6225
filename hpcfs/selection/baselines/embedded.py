"""Baselines that select by the coefficients of a linear model: SVM-RFE and the lasso."""

from abc import abstractmethod
from functools import partial
from itertools import combinations

import numpy as np

from hpcfs.data.targets.base import Target
from hpcfs.linear.elastic_net import fit_lasso
from hpcfs.matrix.blocks import Block, to_dense
from hpcfs.parallel.groups import WorkerGroup
from hpcfs.scoring.estimators import lock_fitting
from hpcfs.scoring.scorer import Classifier, classify_samples
from hpcfs.selection.baselines.rankers import Ranker
from hpcfs.selection.parameters import RankerParameters
from hpcfs.selection.result import SelectionResult
from hpcfs.selection.search.base import SearchResult
from hpcfs.stage import Stage

MAX_KERNEL_ROWS = 2000
"""Up to this many samples, the kernel matrix is small."""


class _RefitStage(Stage[SearchResult]):
    """Each step is one model fit, on the root rank. `kept` holds the selected columns."""

    state_attributes = ("kept", "steps", "finished")

    def __init__(self, X: Block, target: Target, count: int, classifier: Classifier, workers: WorkerGroup) -> None:
        self.X, self.count, self.classifier, self.workers = X, count, classifier, workers
        self.target, self.y = target, target.class_codes
        self.class_weight = "balanced" if classifier.balanced else None
        self.kept, self.steps, self.finished = np.arange(X.shape[1]), 0, False

    @property
    def progress(self) -> float:
        return 1.0 if self.finished else self.steps / (self.steps + 10)

    @abstractmethod
    def fit_next_model(self) -> tuple[np.ndarray, bool]:
        """Fit the next model. Return the selected columns, best first, and whether they are final."""

    def step(self) -> None:
        with lock_fitting():
            self.kept, self.finished = self.workers.run_on_root(self.fit_next_model)
        self.steps += 1

    def get_result(self) -> SearchResult:
        return SearchResult(self.kept, None, self.steps)


class RfeStage(_RefitStage):
    """Each step drops the 10% of the features with the smallest squared SVM weights."""

    def fit_next_model(self) -> tuple[np.ndarray, bool]:
        columns = np.sort(self.kept)
        X = self.X[:, columns]
        weights = self._fit_primal(X) if X.shape[0] > max(MAX_KERNEL_ROWS, len(columns)) else self._fit_dual(X)
        order = np.argsort(-np.square(weights).sum(axis=1), kind="stable")
        selected = columns[order[: max(self.count, int(0.9 * len(columns)))]]
        return selected, len(selected) <= self.count

    def _fit_primal(self, X: Block) -> np.ndarray:
        """Return the SVM weights, columns x pairs of classes, without forming the kernel matrix."""
        n_classes, weights = self.y.max() + 1, []
        probes = np.vstack([np.eye(X.shape[1]), np.zeros(X.shape[1])])
        for one, two in combinations(range(n_classes), 2):
            rows = np.flatnonzero((self.y == one) | (self.y == two))
            cost_factor = 2 * len(self.y) / (n_classes * len(rows)) if self.classifier.balanced else 1.0
            svm = Classifier("svm", self.classifier.balanced, cost=self.classifier.cost * cost_factor)
            decisions = classify_samples(svm, to_dense(X[rows]), (self.y[rows] == two).astype(int), probes)[1][:, 0]
            weights.append(decisions[:-1] - decisions[-1])
        return np.transpose(weights)

    def _fit_dual(self, X: Block) -> np.ndarray:
        from sklearn.svm import SVC

        model = SVC(kernel="precomputed", C=self.classifier.cost, class_weight=self.class_weight, max_iter=10**6)
        model.fit(to_dense(X @ X.T), self.y)
        labels = self.y[model.support_]
        pairs = [  # libsvm stores a support vector's multiplier against each other class
            np.where(labels == one, model.dual_coef_[two - 1], model.dual_coef_[one] * (labels == two))
            for one, two in combinations(range(len(model.classes_)), 2)
        ]
        return X[model.support_].T @ np.transpose(pairs)


class LogisticLassoStage(_RefitStage):
    """Lowers the L1 penalty of one-vs-rest logistic models until `count` features have a nonzero weight."""

    COSTS = np.geomspace(0.003, 300, 31)

    def fit_next_model(self) -> tuple[np.ndarray, bool]:
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(l1_ratio=1, solver="liblinear", class_weight=self.class_weight, random_state=0)
        model.set_params(C=self.COSTS[self.steps])
        labels = range(int(self.y.max() == 1), self.y.max() + 1)
        weights = np.sum([np.abs(model.fit(self.X, self.y == label).coef_[0]) for label in labels], axis=0)
        finished = np.count_nonzero(weights) >= min(self.count, len(weights)) or self.steps == len(self.COSTS) - 1
        return np.argsort(-weights, kind="stable")[: self.count], bool(finished)


class LinearLassoStage(_RefitStage):
    """Lowers the L1 penalty of the target's linear model until `count` features have a nonzero weight."""

    PENALTIES = 0.9 ** np.arange(1, 61)
    """Fractions of the penalty at which the first feature enters."""

    def fit_next_model(self) -> tuple[np.ndarray, bool]:
        weights, gradients = fit_lasso(self.target, self.X, self.PENALTIES[self.steps])
        finished = np.count_nonzero(weights) >= min(self.count, len(weights)) or self.steps == len(self.PENALTIES) - 1
        return np.lexsort((-gradients, -np.abs(weights)))[: self.count], bool(finished)


class RfeRanker(Ranker[RankerParameters]):
    def get_stage_type(self) -> type[_RefitStage]:
        return RfeStage

    def select_features(self) -> SelectionResult:
        X, target = self.preprocessor.transform_columns(self.columns, self.objective.scale), self.preprocessor.target
        arguments = (
            X.astype(np.float64, copy=False),
            target,
            max(1, self.count),
            self.objective.classifier,
            self.workers,
        )
        result = self.task.runner.run_search(partial(self.get_stage_type(), *arguments))
        return SelectionResult.from_search(result._replace(features=result.features[: self.count]), self.columns)


class LassoRanker(RfeRanker):
    def get_stage_type(self) -> type[_RefitStage]:
        return LinearLassoStage if self.preprocessor.target.model_name else LogisticLassoStage
