"""IWSSr: visit features in order, and accept one only if swapping it in or adding it improves the subset."""

from typing import NamedTuple

import numpy as np

from hpcfs.kernels.jit import jitable, kernel
from hpcfs.scoring import layout
from hpcfs.scoring.layout import POOLED, POOLED_THRESHOLD, REQUIRED_WINS, Columns, Folds, copy_values
from hpcfs.scoring.scorer import Model, Scorer, cross_validate

WARM_START_SLOTS = 40
"""A fit warm-starts from the last fit at the same position. Sweeps split among workers do not, for reproducibility."""
TIE_MARGIN = 1e-13
"""A tenth of the score resolution: a threshold lowered by this accepts an equal score, but no lower one."""
NO_SIZE_LIMIT = 1 << 60
"""Exceeds any feature count, and still fits in the kernel's 64-bit integers."""


class IwssrRules(NamedTuple):
    max_size: int = NO_SIZE_LIMIT
    min_fold_wins: int = 2
    """The minimum number of folds in which a subset must score higher, in addition to a higher pooled score."""
    replace: bool = True
    """If False, features are only added (standard IWSS)."""
    first_change: bool = False
    """Stop as soon as the subset changes."""


class IwssrResult(NamedTuple):
    score: float
    selected: np.ndarray
    n_evaluations: int
    """The number of subset evaluations that the algorithm defines, including those pruned early."""
    n_visited: int


@jitable
def _build_candidate(subset: np.ndarray, size: int, position: int, feature: int, out: np.ndarray) -> np.ndarray:
    """Return `subset[:size]`, sorted into `out`, after `feature` replaces or appends element `position`."""
    count = max(size, position + 1)
    for index in range(count):
        column = feature if index == position else subset[index]
        hole = index
        while hole and out[hole - 1] > column:
            out[hole] = out[hole - 1]
            hole -= 1
        out[hole] = column
    return out[:count]


@kernel
def _run_sweep(
    model: Model, data: Columns, folds: Folds, order: np.ndarray, rules: IwssrRules, n_fixed: int, subset: np.ndarray
) -> tuple[float, int, int, int]:
    """Write the selected features to `subset`. Return its score and size, and the evaluation and visit counts."""
    scratch = np.empty(len(subset), np.int64)
    size = len(subset) - len(order)  # on entry, `subset` holds the initial features and space for all of `order`
    n_evaluations = n_visited = 0
    n_slots = 0 if rules.first_change else min(len(subset), WARM_START_SLOTS)
    workspace = layout.create_workspace(folds, n_slots, layout.CACHED_COLUMNS)
    n_scores = len(workspace.scores)
    current, best = np.zeros(n_scores), np.zeros(n_scores)
    cross_validate(model, data, folds, _build_candidate(subset, size, 0, subset[0], scratch), workspace)
    copy_values(workspace.scores, current)
    for feature in order:
        positions = range(n_fixed if rules.replace else size, size + (size < rules.max_size))
        n_evaluations += len(positions)
        n_visited += 1
        copy_values(current, workspace.pruning_threshold)
        workspace.pruning_threshold[REQUIRED_WINS] = min(rules.min_fold_wins, n_scores - 1)
        # Most features are pruned early at every position. Search for the best position only if one passes.
        winner = -1
        for position in positions:
            workspace.slot[0] = position
            candidate = _build_candidate(subset, size, position, feature, scratch)
            if cross_validate(model, data, folds, candidate, workspace):
                winner = position
                break
        if winner < 0:
            continue
        missing_wins = workspace.pruning_threshold[REQUIRED_WINS]
        first_winner = winner
        copy_values(workspace.scores, best)
        workspace.pruning_threshold[REQUIRED_WINS] = 0
        for position in positions:
            workspace.slot[0] = position
            margin = TIE_MARGIN if position < winner else 0.0  # the lowest position wins a tie
            workspace.pruning_threshold[POOLED_THRESHOLD] = best[POOLED] - margin
            candidate = _build_candidate(subset, size, position, feature, scratch)
            if position != first_winner and cross_validate(model, data, folds, candidate, workspace):
                winner = position
                copy_values(workspace.scores, best)
        for index in range(n_scores - 1):
            missing_wins -= best[index] > current[index]
        if missing_wins <= 0:
            subset[winner] = feature
            size = max(size, winner + 1)
            current, best = best, current
            if rules.first_change:
                break
    return current[POOLED], size, n_evaluations, n_visited


def run_iwssr(scorer: Scorer, start: np.ndarray, order: np.ndarray, rules: IwssrRules, n_fixed: int = 0) -> IwssrResult:
    """Improve the subset `start` with the features in `order`, never replacing its first `n_fixed` features."""
    subset = np.concatenate([start, order], dtype=np.int64, casting="unsafe")
    score, size, n_evaluations, n_visited = scorer.run(_run_sweep, order, rules, n_fixed, subset)
    return IwssrResult(score, subset[:size], n_evaluations, n_visited)
