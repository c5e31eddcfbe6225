"""A common interface for scoring subsets with the compiled models and with scikit-learn classifiers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hpcfs.data.folds import Split
from hpcfs.data.targets.base import Target
from hpcfs.data.targets.scalar import ScalarTarget
from hpcfs.kernels.jit import Dispatcher, Function, dispatch_by_type, jitable, kernel
from hpcfs.kernels.simd import find_first_set
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.scoring import layout
from hpcfs.scoring.components import compute_row_space, project_components
from hpcfs.scoring.dlda import LIKELIHOOD_MODELS, Dlda, validate_dlda
from hpcfs.scoring.estimators import COMPILED_CLASSIFIERS, EstimatorModel, create_estimator, validate_estimator
from hpcfs.scoring.knn import create_knn, validate_knn
from hpcfs.scoring.knn_votes import Knn
from hpcfs.scoring.layout import CACHED_COLUMNS, POOLED, Columns, Folds, Workspace, create_workspace
from hpcfs.scoring.penalized import Cox, Ridge, create_linear_model, validate_penalized
from hpcfs.scoring.svm import Svm, create_svm, validate_svm

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

EMPTY_SUBSET_SCORE = -1.0
"""The score of a subset with no features: below any other."""
WORD_BITS = 64
TEST_BATCH_SIZE = 4096
"""The test batch size. k-NN also computes distances between test rows, so one batch would take quadratic time."""
MAX_UNROTATED_COLUMNS = 1000
"""The column count up to which fitting is fast enough without a rotation into the row space."""

Model = Knn | Svm | Dlda | EstimatorModel | Ridge | Cox

_VALIDATORS: dict[type, Function] = {Knn: validate_knn, Svm: validate_svm, Dlda: validate_dlda}
_VALIDATORS |= {EstimatorModel: validate_estimator, Ridge: validate_penalized, Cox: validate_penalized}
_validate_model = dispatch_by_type(_VALIDATORS)


@dataclass(frozen=True)
class Classifier:
    kind: str | BaseEstimator = "knn"
    """One of knn, svm, dlda and nb, a scikit-learn classifier or its full name."""
    balanced: bool = True
    neighbors: int = 5
    cost: float = 1.0
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    variance: float = 0.0
    """If nonzero, `classify` first projects onto the principal components that explain this fraction of variance."""

    def adapt_to_target(self, target: Target) -> Classifier:
        return Classifier(target.model_name, balanced=False, seed=self.seed) if target.model_name else self


@jitable
def cross_validate(model: Model, data: Columns, folds: Folds, columns: np.ndarray, workspace: Workspace) -> bool:
    """Cross-validate the sorted `columns` into `workspace`. Return False once the threshold cannot be exceeded."""
    workspace.scores[:] = 1.0
    passed = layout.can_exceed_threshold(workspace) and _validate_model(model, data, folds, columns, workspace)
    workspace.scores[POOLED] = layout.round_score(workspace.scores[POOLED])
    return passed


@kernel
def _validate_subset(
    model: Model, data: Columns, folds: Folds, columns: np.ndarray, outputs: tuple[np.ndarray, np.ndarray, np.ndarray]
) -> None:
    # The workspace is created here because passing one from Python would double the time of a small call.
    _, _, _, threshold, solutions, slot, terms, cached_columns = create_workspace(folds, 0, 1)
    workspace = Workspace(outputs[0], outputs[1], outputs[2], threshold, solutions, slot, terms, cached_columns)
    cross_validate(model, data, folds, columns, workspace)


@kernel
def _list_set_bits(mask: np.ndarray, forced: np.ndarray, columns: np.ndarray) -> int:
    """Write the positions of the bits set in `mask` or `forced` into `columns`, and return their number."""
    count = 0
    for index in range(len(forced)):
        word = forced[index] | (mask[index] if index < len(mask) else np.uint64(0))
        while word:
            columns[count] = index * WORD_BITS + find_first_set(word)
            count += 1
            word &= word - np.uint64(1)
    return count


@kernel
def _score_masks(
    model: Model, data: Columns, folds: Folds, masks: np.ndarray, forced: np.ndarray, out: np.ndarray
) -> None:
    """Write (score, size) into a row of `out` for each row of `masks`, which is subsets x words."""
    workspace = create_workspace(folds, 0, CACHED_COLUMNS)
    columns = np.empty(len(forced) * WORD_BITS, np.int64)
    for subset in range(len(masks)):
        count = _list_set_bits(masks[subset], forced, columns)
        if count:
            cross_validate(model, data, folds, columns[:count], workspace)
        out[subset, 0] = workspace.scores[POOLED] if count else EMPTY_SUBSET_SCORE
        out[subset, 1] = count


class CrossValidator:
    """A classifier and folds, from which scorers for any columns of the same rows are created."""

    def __init__(self, classifier: Classifier, y: np.ndarray, splits: Sequence[Split], scoring: str) -> None:
        self.classifier = classifier
        self.compiled = classifier.kind in COMPILED_CLASSIFIERS
        self.folds, self.order = layout.build_folds(y, splits, scoring, classifier.balanced)
        self.origin_row = int(splits[0][0][0])  # the first training row of the first fold

    def create_scorer(self, X: Block, exact: bool = False) -> Scorer:
        """Return a scorer for the preprocessed columns `X`. With `exact`, SVM decision values are fully converged."""
        kind, folds = self.classifier.kind, self.folds
        if not self.compiled:
            estimator = create_estimator(kind, self.classifier.options) if isinstance(kind, str) else kind
            model = EstimatorModel(estimator, X[self.order], folds, self.classifier.balanced, self.classifier.seed)
            return Scorer(model, None, folds)
        data = layout.build_columns(X, self.order, self.origin_row)
        if kind == "knn":
            return Scorer(create_knn(folds, self.classifier.neighbors), data, folds)
        if kind in LIKELIHOOD_MODELS:
            return Scorer(LIKELIHOOD_MODELS[kind], data, folds)
        return Scorer(create_svm(X, self.classifier.cost, exact), data, folds)


class LinearCrossValidator:
    """The equivalent of `CrossValidator` for the ridge or Cox model of a continuous or survival target."""

    compiled = True

    def __init__(self, target: ScalarTarget, splits: Sequence[Split]) -> None:
        self.model, self.order = create_linear_model(target), target.row_order
        inverse = np.argsort(self.order)
        sorted_splits = [(inverse[train], np.sort(inverse[test])) for train, test in splits]
        self.folds, _ = layout.build_folds(np.zeros(len(target), np.int64), sorted_splits, "accuracy", False)

    def create_scorer(self, X: Block) -> Scorer:
        return Scorer(self.model, layout.build_columns(X, self.order), self.folds)


def create_cross_validator(
    target: Target, classifier: Classifier, splits: Sequence[Split], scoring: str
) -> CrossValidator | LinearCrossValidator:
    if isinstance(target, ScalarTarget):
        return LinearCrossValidator(target, splits)
    return CrossValidator(classifier, target.class_codes, splits, scoring)


class Scorer(NamedTuple):
    model: Model
    data: Columns | None
    """None for a scikit-learn classifier, which holds its own columns."""
    folds: Folds

    def run(self, function: Dispatcher, *args: object) -> Any:
        """Call the kernel `function` with (model, data, folds, *args); uncompiled for a scikit-learn classifier."""
        return (function.py_func if self.data is None else function)(*self, *args)

    def run_validation(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cross-validate the sorted `columns`, and return the predictions, class scores and fold scores."""
        n_rows, (n_folds, n_classes) = len(self.folds.y), self.folds.weights.shape
        outputs = np.zeros(n_rows, np.int64), np.zeros((n_rows, n_classes)), np.empty(n_folds + 1)
        self.run(_validate_subset, columns, outputs)
        return outputs

    def compute_scores(self, columns: np.ndarray) -> np.ndarray:
        """Return each fold's score and then the pooled one, for sorted columns."""
        return self.run_validation(columns)[-1]

    def score_masks(self, masks: np.ndarray, forced: np.ndarray, out: np.ndarray) -> None:
        """Write the score and size of each bit-packed subset in `masks`, combined with `forced`, to `out`."""
        self.run(_score_masks, masks, forced, out)


def reduce_dimensions(classifier: Classifier, train: Block, test: Block) -> tuple[Block, Block]:
    """Apply the PCA of `classifier`, or for a linear model rotate wide data losslessly into the span of `train`."""
    if classifier.variance:
        return project_components(train, test, classifier.variance)
    if classifier.kind not in ("svm", "ridge", "Cox") or train.shape[1] <= max(MAX_UNROTATED_COLUMNS, train.shape[0]):
        return train, test
    train, test = train.astype(np.float64), test.astype(np.float64)
    coordinates, axes = compute_row_space(train)
    return coordinates, blocks.to_dense(test @ train.T) @ axes


def classify_samples(classifier: Classifier, train: Block, y: np.ndarray, test: Block) -> tuple[np.ndarray, np.ndarray]:
    """Fit `classifier` on `train` and `y`, and return the predicted class and the class scores of each `test` row."""
    if test.shape[0] > TEST_BATCH_SIZE:
        batches = (test[start : start + TEST_BATCH_SIZE] for start in range(0, test.shape[0], TEST_BATCH_SIZE))
        predictions, score_blocks = zip(*(classify_samples(classifier, train, y, batch) for batch in batches))
        return np.concatenate(predictions), np.concatenate(score_blocks)
    train, test = reduce_dimensions(classifier, train, test)
    X = blocks.stack_rows([train, test])
    test_rows = np.arange(len(y), X.shape[0])
    labels, splits = np.append(y, np.zeros_like(test_rows)), [(np.arange(len(y)), test_rows)]
    scorer = CrossValidator(classifier, labels, splits, "accuracy").create_scorer(X, exact=True)
    if isinstance(scorer.model, EstimatorModel):
        return scorer.model.predict_scores()
    predicted, class_scores, _ = scorer.run_validation(np.arange(X.shape[1]))
    predicted, class_scores = predicted[scorer.folds.test_rows], class_scores[scorer.folds.test_rows]
    if classifier.kind in LIKELIHOOD_MODELS:  # log-likelihoods to posterior probabilities
        class_scores = np.exp(class_scores - class_scores.max(axis=1, keepdims=True))
    if classifier.kind != "svm":
        class_scores /= class_scores.sum(axis=1, keepdims=True)
    return predicted, class_scores
