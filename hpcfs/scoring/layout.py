"""Memory layout of rows, folds and columns for the scoring kernels, and their shared workspace."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcfs.data.folds import Split
from hpcfs.errors import InputError
from hpcfs.kernels.jit import dispatch_by_type, jit_no_refcount, jitable
from hpcfs.kernels.simd import allocate_aligned
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block

LANES = 16
"""The SIMD width; rows are padded to a multiple of it."""
MAX_ABSOLUTE_VALUE = 1e15
"""The maximum absolute value; squares of larger values would overflow single precision."""
MIN_SPARSITY_RATIO = 4
"""The elements per nonzero above which columns stay sparse; below it the dense kernels are faster."""
SCORE_SCALE = 1e12
"""Scores are rounded to multiples of 1 / SCORE_SCALE: far above summation error, far below the effect of one row."""
MAX_SOLUTION_ELEMENTS = 1 << 22
"""Limits the cached solutions to 16 MiB."""
CACHED_COLUMNS, MAX_TERM_ELEMENTS = 256, 1 << 21
"""Limits of the per-column term cache (16 MiB): large enough that the columns of a small subset seldom collide."""
POOLED = -1
"""Index of the pooled score in the workspace's `scores`."""
POOLED_THRESHOLD, REQUIRED_WINS = -2, -1
"""Indices of the pooled score to exceed, and of the number of folds to win, in `pruning_threshold`."""


class Folds(NamedTuple):
    """Cross-validation folds over rows sorted by class."""

    y: np.ndarray
    starts: np.ndarray
    """The first row of each class, and the number of rows."""
    train: np.ndarray
    """Folds x padded rows: 1 for a training row, else 0."""
    test_starts: np.ndarray
    test_rows: np.ndarray
    """The test rows of all folds, concatenated; fold f begins at `test_starts[f]`."""
    weights: np.ndarray
    """Folds x classes: the weight of a training row; 0 if the class has none."""
    score_weights: np.ndarray
    """Folds x classes: the contribution of a correct prediction to the pooled score."""
    fold_score_weights: np.ndarray
    """Folds x classes: the contribution of a correct prediction to the fold's score."""


def build_folds(y: np.ndarray, splits: Sequence[Split], scoring: str, balanced: bool) -> tuple[Folds, np.ndarray]:
    """Return the `Folds` of `splits` with rows sorted by class `y`, and the original index of each row."""
    order = np.argsort(y, kind="stable")
    inverse = np.argsort(order)
    n_classes = y.max() + 1
    train = allocate_aligned((len(splits), -(-len(y) // LANES) * LANES), np.float32)
    for fold, (rows, _) in enumerate(splits):
        train[fold, inverse[rows]] = 1
    train_counts = np.array([np.bincount(y[rows], minlength=n_classes) for rows, _ in splits])
    test_counts = np.array([np.bincount(y[rows], minlength=n_classes) for _, rows in splits])

    def normalize_counts(counts: np.ndarray, by_class: bool) -> np.ndarray:
        totals = counts * (counts > 0).sum(-1, keepdims=True) if by_class else counts.sum(-1, keepdims=True)
        return (counts > 0) / np.maximum(totals, 1)

    balanced_weights = normalize_counts(train_counts, True) * train_counts.sum(axis=1, keepdims=True)
    by_class = scoring == "balanced_accuracy"
    return Folds(
        y=y[order],
        starts=np.searchsorted(y[order], np.arange(n_classes + 1)),
        train=train,
        test_starts=np.append(0, np.cumsum(test_counts.sum(axis=1))),
        test_rows=np.concatenate([inverse[rows] for _, rows in splits]),
        weights=balanced_weights if balanced else (train_counts > 0) * 1.0,
        score_weights=np.tile(normalize_counts(test_counts.sum(axis=0), by_class), (len(splits), 1)),
        fold_score_weights=normalize_counts(test_counts, by_class),
    ), order


class DenseColumns(NamedTuple):
    values: np.ndarray
    """Columns x padded rows."""


class SparseColumns(NamedTuple):
    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray


Columns = DenseColumns | SparseColumns


def build_columns(X: Block, order: np.ndarray, origin_row: int = 0) -> Columns:
    """Return the rows `order` of `X` as float32 columns. Dense ones are shifted by `origin_row` to keep precision."""
    if sparse.issparse(X) and X.nnz * MIN_SPARSITY_RATIO < X.shape[0] * X.shape[1]:
        X = sparse.csc_array(X[order])
        X.sort_indices()
    else:
        X = blocks.to_dense(X)
        X = X.T.take(order, axis=1) - X[origin_row, :, None]
    if np.abs(blocks.get_stored_values(X)).max(initial=0) > MAX_ABSOLUTE_VALUE:
        raise InputError(f"values beyond {MAX_ABSOLUTE_VALUE:g} cannot be used unscaled; use standard or rank scaling")
    if sparse.issparse(X):
        return SparseColumns(X.indptr.astype(np.int64), X.indices.astype(np.uint32), X.data.astype(np.float32))
    values = allocate_aligned((len(X), -(-len(order) // LANES) * LANES), np.float32)
    values[:, : len(order)] = X
    return DenseColumns(values)


@jitable
def copy_values(source: np.ndarray, out: np.ndarray) -> None:
    """Copy `source` to the start of `out`. This compiles much faster than a slice assignment."""
    for index in range(len(source)):
        out[index] = source[index]


def _copy_dense(data: DenseColumns, column: int, out: np.ndarray) -> None:
    copy_values(data.values[column], out)


def _copy_sparse(data: SparseColumns, column: int, out: np.ndarray) -> None:
    out[:] = 0
    for index in range(data.starts[column], data.starts[column + 1]):
        out[data.rows[index]] = data.values[index]


copy_column = dispatch_by_type({DenseColumns: _copy_dense, SparseColumns: _copy_sparse}, allocates=False)
"""copy_column(data, column, out) writes the zero-padded `column` of `data` to `out`."""


class CrossValidationWorkspace(NamedTuple):
    """The results, pruning threshold and caches of one cross-validation."""

    predicted: np.ndarray
    class_scores: np.ndarray
    """Rows x classes: the decision scores from the last fold that tested the row."""
    scores: np.ndarray
    """Each fold's score, then the pooled score. All start at 1 and decrease as errors are counted."""
    pruning_threshold: np.ndarray
    """Each fold's score to exceed, the pooled score to exceed, and the number of folds to win."""
    solutions: np.ndarray
    """Slots x folds x the sum of `get_pair_size`: cached fits that warm-start the next subset in the same slot."""
    slot: np.ndarray
    """The slot of the subset that is being scored."""
    terms: np.ndarray
    """Cache entries x (test rows x classes): the contribution of one column to an additive classifier."""
    cached_columns: np.ndarray
    """Cache entries x folds: the column whose `terms` are cached, or -1."""


Workspace = CrossValidationWorkspace  # for kernel signatures


@jitable
def get_pair_size(folds: Folds, class_a: int, class_b: int) -> int:
    """Return the number of entries that `class_a` and `class_b` occupy in a cached solution."""
    return folds.starts[class_a + 1] - folds.starts[class_a] + folds.starts[class_b + 1] - folds.starts[class_b] + LANES


@jitable
def create_workspace(folds: Folds, n_slots: int, n_cached: int) -> Workspace:
    n_folds, n_classes = folds.weights.shape
    n_rows = len(folds.y)
    pruning_threshold = np.full(n_folds + 2, -1.0)
    predicted, class_scores = np.zeros(n_rows, np.int64), np.zeros((n_rows, n_classes))
    solution_size = (n_classes - 1) * n_rows + n_classes * (n_classes - 1) // 2 * LANES
    n_slots = min(n_slots, MAX_SOLUTION_ELEMENTS // (n_folds * solution_size + 1))
    solutions = np.zeros((n_slots, n_folds, solution_size), np.float32)
    n_terms = len(folds.test_rows) * n_classes
    terms = np.empty((min(n_cached, 1 + MAX_TERM_ELEMENTS // (n_terms + 1)), n_terms))
    cached_columns = np.full((len(terms), n_folds), -1)
    scores, slot = np.ones(n_folds + 1), np.zeros(1, np.int64)
    return Workspace(predicted, class_scores, scores, pruning_threshold, solutions, slot, terms, cached_columns)


@jitable
def round_score(score: float) -> float:
    """Round `score` so that mathematically equal scores from different summation orders compare equal."""
    return np.floor(score * SCORE_SCALE + 0.5) / SCORE_SCALE


@jitable
def can_exceed_threshold(workspace: Workspace) -> bool:
    """Return True if the pruning threshold can still be exceeded, assuming all remaining predictions are correct."""
    threshold, wins = workspace.pruning_threshold, 0
    for fold in range(len(workspace.scores) - 1):
        wins += workspace.scores[fold] > threshold[fold]
    return round_score(workspace.scores[POOLED]) > threshold[POOLED_THRESHOLD] and wins >= threshold[REQUIRED_WINS]


@jitable
def score_fold(workspace: Workspace, folds: Folds, fold: int) -> bool:
    """Add the errors of `fold` to the scores, and return True if the pruning threshold can still be exceeded."""
    fold_score = 1.0
    for row in folds.test_rows[folds.test_starts[fold] : folds.test_starts[fold + 1]]:
        is_wrong = workspace.predicted[row] != folds.y[row]
        workspace.scores[POOLED] -= is_wrong * folds.score_weights[fold, folds.y[row]]
        fold_score -= is_wrong * folds.fold_score_weights[fold, folds.y[row]]
    workspace.scores[fold] = round_score(fold_score)
    return can_exceed_threshold(workspace)


@jit_no_refcount
def predict_row(workspace: Workspace, row: int) -> None:
    """Predict the class with the highest score for `row`; the lowest class wins a tie."""
    best = 0
    for label in range(1, workspace.class_scores.shape[1]):
        best = label if workspace.class_scores[row, label] > workspace.class_scores[row, best] else best
    workspace.predicted[row] = best
