"""One-versus-one linear SVM cross-validation.

Folds share one Gram matrix. Each fold warm-starts from the previous one or, in an IWSSr sweep, from the same fold of
the last similar subset.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hpcfs.kernels.jit import jit_helper, jit_no_refcount, jit_separately
from hpcfs.matrix.blocks import Block
from hpcfs.scoring import layout, svm_problem
from hpcfs.scoring.layout import Columns, Folds, Workspace, copy_column, copy_values, predict_row, score_fold
from hpcfs.scoring.svm_batches import fit_all_pairs
from hpcfs.scoring.svm_interior import solve_interior_point
from hpcfs.scoring.svm_newton import solve_newton
from hpcfs.scoring.svm_problem import LANES, Problem, refresh_residuals, refresh_weights
from hpcfs.scoring.svm_smo import TOLERANCE, solve_smo

MAX_RESIDUAL_TERM = 3e3
"""The limit on cost * squared norm, above which single precision cannot resolve the tolerance."""
SMO_STEPS, SMO_POINTS, SMO_FEATURES = 200, 128, 20
"""SMO's step and size limits, which grow with the feature count; beyond them Newton's method is faster."""
NEWTON_TOLERANCE = 1e-4
"""A tenth of libsvm's tolerance, because some of hundreds of test rows lie very near the boundary."""
INITIAL_TOLERANCE = 0.1
SAFETY_FACTOR = 8.0
"""Below INITIAL_TOLERANCE, a fit stops if every absolute test decision value exceeds this multiple of the gap."""
EXACT_GAP, SIGN_GAP = 1e-8, 1e-6
"""The interior-point method's relative duality gap: for decision values, and for their signs alone."""
HASH_FACTOR = 0x9E3779B97F4A7C15
"""2**64 divided by the golden ratio (Fibonacci hashing)."""
HASH_SHIFT = 29
"""Mixes the well-distributed high bits of a product into its low bits."""
HALF_WORD = 32
"""The upper half of a hash selects its bucket."""
TIE_BREAK = 3
"""Margins are compressed to less than a third of a vote, as in scikit-learn, so that they only break ties."""
KIND = -1
MULTIPLIERS, WEIGHTS = 1, 2
"""The values of the KIND entry of a cached solution; 0 means empty."""


class Svm(NamedTuple):
    cost: float
    merge: bool
    """Whether to merge duplicate rows into one weighted point."""
    exact: bool
    """Whether accurate decision values are required, and not only their signs."""


def create_svm(X: Block, cost: float, exact: bool) -> Svm:
    return Svm(float(cost), bool(sparse.issparse(X)), exact)


@jit_helper
def _merge_duplicate_rows(block: np.ndarray, folds: Folds, merge: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's point, a row per point, and each class's first point. Without `merge`, each row is a point."""
    n_rows, n_classes = len(folds.y), len(folds.starts) - 1
    row_to_point, point_to_row = np.arange(n_rows), np.arange(n_rows)
    starts = folds.starts.copy()
    if not merge:
        return row_to_point, point_to_row, starts
    words = block.view(np.uint32)
    hashes = np.zeros(n_rows, np.uint64)
    for feature in range(len(block)):
        for row in range(n_rows):
            mixed = (hashes[row] ^ words[feature, row]) * np.uint64(HASH_FACTOR)
            hashes[row] = mixed ^ (mixed >> np.uint64(HASH_SHIFT))
    mask = 1
    while mask < 2 * n_rows:
        mask = 2 * mask + 1
    table = np.full(mask + 1, -1, np.int32)
    count = 0
    for label in range(n_classes):
        starts[label] = count
        for row in range(folds.starts[label], folds.starts[label + 1]):
            bucket = np.int64(hashes[row] >> np.uint64(HALF_WORD)) & mask
            while table[bucket] >= starts[label] and hashes[point_to_row[table[bucket]]] != hashes[row]:
                bucket = (bucket + 1) & mask
            if table[bucket] < starts[label]:
                table[bucket] = count
                point_to_row[count] = row
                count += 1
            row_to_point[row] = table[bucket]
    starts[n_classes] = count
    return row_to_point, point_to_row, starts


@jit_helper
def _build_pair_problem(
    block: np.ndarray, point_to_row: np.ndarray, starts: np.ndarray, class_a: int, class_b: int, positions: np.ndarray
) -> Problem:
    """Return the problem of `class_a` against `class_b`, and write the index of their points in it to `positions`."""
    n_first = starts[class_a + 1] - starts[class_a]
    count = n_first + starts[class_b + 1] - starts[class_b]
    points = np.zeros((len(block), -(-count // LANES) * LANES), np.float32)
    for label, offset in ((class_a, 0), (class_b, n_first)):
        rows = point_to_row[starts[label] : starts[label + 1]]
        for index in range(len(rows)):
            positions[starts[label] + index] = offset + index
        for feature in range(len(block)):
            values, out = block[feature], points[feature, offset:]
            for index in range(len(rows)):
                out[index] = values[np.uint64(rows[index])]
    problem = svm_problem.create_problem(points)
    problem.sign[:n_first], problem.sign[n_first:count] = 1, -1
    return problem


@jit_no_refcount
def _transfer_solution(problem: Problem, costs: np.ndarray, intercept: float) -> None:
    """Set the bounds from `costs`, and convert the previous fold's solution into a feasible starting point."""
    beta, low, high, sign = problem.beta, problem.low, problem.high, problem.sign
    positive = negative = np.float32(0)
    for point in range(len(beta)):
        old_cost = high[point] - low[point]
        violates = sign[point] * (problem.residual[point] - np.float32(intercept)) > 0
        fraction = abs(beta[point]) / old_cost if old_cost > 0 else np.float32(violates)
        beta[point] = sign[point] * fraction * costs[point]
    _set_bounds(problem, costs)
    for point in range(len(beta)):
        positive += max(beta[point], np.float32(0))
        negative -= min(beta[point], np.float32(0))
    surplus = abs(positive - negative)
    side = np.float32(1 if positive > negative else -1)
    for free_only in (True, False):
        for point in range(len(beta)):
            alpha = side * beta[point]
            if alpha > 0 and surplus > 0 and (alpha < costs[point] or not free_only):
                reduction = min(alpha, surplus)
                beta[point] = side * (alpha - reduction)
                surplus -= reduction
    refresh_weights(problem)
    refresh_residuals(problem)


@jit_no_refcount
def _set_bounds(problem: Problem, costs: np.ndarray) -> None:
    zero = np.float32(0)
    for point in range(len(costs)):
        bound = problem.sign[point] * costs[point]
        problem.low[point], problem.high[point] = min(bound, zero), max(bound, zero)


@jit_no_refcount
def _load_multipliers(problem: Problem, costs: np.ndarray, solution: np.ndarray) -> None:
    """Warm-start `problem` from the multipliers in `solution`, with bounds from `costs`."""
    copy_values(solution[: len(costs)], problem.beta)
    _set_bounds(problem, costs)
    refresh_weights(problem)
    refresh_residuals(problem)


@jit_no_refcount
def _save_weights(problem: Problem, columns: np.ndarray, intercept: float, solution: np.ndarray) -> None:
    """Store `intercept`, the column count and as many (column, weight) pairs as fit in `solution`."""
    count = min(len(columns), (len(solution) - 3) // 2)
    solution[0], solution[1], solution[KIND] = intercept, count, WEIGHTS
    for index in range(count):
        solution[2 + 2 * index], solution[3 + 2 * index] = columns[index], problem.w[index]


@jit_no_refcount
def _load_weights(problem: Problem, columns: np.ndarray, solution: np.ndarray) -> float:
    """Initialize `problem.w` from the weights of `columns` in `solution`, and return the stored intercept."""
    for index in range(len(columns)):
        problem.w[index] = 0
        for entry in range(int(solution[1])):
            if solution[2 + 2 * entry] == np.float32(columns[index]):
                problem.w[index] = solution[3 + 2 * entry]
    return solution[0]


@jit_no_refcount
def _sort_folds(thresholds: np.ndarray, order: np.ndarray) -> None:
    """Write the folds to `order` by ascending `thresholds`, so that those likeliest to prune a candidate run first."""
    for fold in range(len(order)):
        index = fold
        while index and thresholds[order[index - 1]] > thresholds[fold]:
            order[index] = order[index - 1]
            index -= 1
        order[index] = fold


@jit_no_refcount
def _compute_decisions(w: np.ndarray, block: np.ndarray, rows: np.ndarray, intercept: float, out: np.ndarray) -> None:
    """Write w.x + `intercept` for the `rows` of `block` to `out`."""
    out[: len(rows)] = intercept
    for feature in range(len(block)):
        for index in range(len(rows)):
            out[index] += w[feature] * block[feature, np.uint64(rows[index])]


@jit_no_refcount
def _fit_by_smo(problem: Problem, block: np.ndarray, rows: np.ndarray, exact: bool, decisions: np.ndarray) -> float:
    """Solve one fold by SMO and write the `decisions` of the test `rows`. Return the intercept, or NaN on failure."""
    max_steps = SMO_STEPS + len(problem.points) ** 2
    tolerance = TOLERANCE if exact else INITIAL_TOLERANCE
    while True:
        intercept, gap = solve_smo(problem, tolerance, max_steps)
        if not gap < tolerance:
            return np.nan
        refresh_weights(problem)
        _compute_decisions(problem.w, block, rows, intercept, decisions)
        closest = np.inf
        for index in range(len(rows)):
            closest = min(closest, abs(decisions[index]))
        if gap < max(TOLERANCE, closest / SAFETY_FACTOR):
            return intercept if svm_problem.compute_max_term(problem) < MAX_RESIDUAL_TERM else np.nan
        tolerance = max(TOLERANCE, min(gap / 2, closest / SAFETY_FACTOR))


@jit_no_refcount
def _compute_costs(
    folds: Folds, fold: int, class_a: int, class_b: int, cost: float, positions: np.ndarray, costs: np.ndarray
) -> None:
    """Write the summed cost of each point's training rows to `costs`. `positions` maps rows to points."""
    costs[:] = 0
    train = folds.train[fold]
    for label in (class_a, class_b):
        class_cost = np.float32(cost * folds.weights[fold, label])
        for row in range(np.uint64(folds.starts[label]), np.uint64(folds.starts[label + 1])):
            costs[positions[row]] += class_cost * train[row]


@jit_no_refcount
def _add_votes(
    folds: Folds, fold: int, class_a: int, class_b: int, decisions: np.ndarray, totals: np.ndarray, workspace: Workspace
) -> bool:
    """Add one class pair's `decisions` to `totals`; return True if the pruning threshold can still be exceeded.

    `totals` is (votes, margins) x test rows x classes. After the last pair, rows are predicted by majority vote, as in
    libsvm, and the margins break ties in the class scores.
    """
    votes, margins = totals[0], totals[1]
    n_classes = totals.shape[2]
    start = folds.test_starts[fold]
    for index in range(start, folds.test_starts[fold + 1]):
        decision = decisions[index - start]
        row = folds.test_rows[index]
        if n_classes == 2:
            workspace.predicted[row] = not decision > 0
            workspace.class_scores[row, 0], workspace.class_scores[row, 1] = decision, -decision
            continue
        votes[index, class_a if decision > 0 else class_b] += 1
        margins[index, class_a] += decision
        margins[index, class_b] -= decision
        if class_a == n_classes - 2:
            copy_values(votes[index], workspace.class_scores[row])
            predict_row(workspace, row)
            for label in range(n_classes):
                margin = margins[index, label]
                workspace.class_scores[row, label] += margin / (TIE_BREAK + TIE_BREAK * abs(margin))
    return class_a < n_classes - 2 or score_fold(workspace, folds, fold)


@jit_no_refcount
def _score_fits(
    fits: np.ndarray, block: np.ndarray, folds: Folds, decisions: np.ndarray, totals: np.ndarray, workspace: Workspace
) -> bool:
    n_classes = len(folds.starts) - 1
    for fold in range(len(folds.weights)):
        test_rows, pair = folds.test_rows[folds.test_starts[fold] : folds.test_starts[fold + 1]], 0
        for class_a in range(n_classes):
            for class_b in range(class_a + 1, n_classes):
                _compute_decisions(fits[pair, fold], block, test_rows, fits[pair, fold, -1], decisions)
                pair += 1
                if not _add_votes(folds, fold, class_a, class_b, decisions, totals, workspace):
                    return False
    return True


def validate_svm(model: Svm, data: Columns, folds: Folds, columns: np.ndarray, workspace: Workspace) -> bool:
    block = np.empty((len(columns), folds.train.shape[1]), np.float32)
    for index in range(len(columns)):
        copy_column(data, columns[index], block[index])
    return _validate_block(model, block, folds, columns, workspace)


@jit_separately
def _validate_block(model: Svm, block: np.ndarray, folds: Folds, columns: np.ndarray, workspace: Workspace) -> bool:
    n_classes, n_tested = len(folds.starts) - 1, len(folds.test_rows)
    slot = workspace.slot[0]
    row_to_point, point_to_row, point_starts = _merge_duplicate_rows(block, folds, model.merge)
    positions = np.empty((2, len(folds.y)), np.uint32)
    order = np.empty(len(folds.weights), np.int64)
    decisions = np.empty(n_tested)
    totals = np.zeros((2, n_tested if n_classes > 2 else 0, n_classes))
    use_cache = slot < len(workspace.solutions)
    offset = 0
    _sort_folds(workspace.pruning_threshold, order)
    fits = fit_all_pairs(block, folds, model.cost, not (model.exact or model.merge))
    if len(fits):
        return _score_fits(fits, block, folds, decisions, totals, workspace)
    for class_a in range(n_classes):
        for class_b in range(class_a + 1, n_classes):
            problem = _build_pair_problem(block, point_to_row, point_starts, class_a, class_b, positions[0])
            row_positions = positions[1]
            for label in (class_a, class_b):
                for row in range(folds.starts[label], folds.starts[label + 1]):
                    row_positions[row] = positions[0, row_to_point[row]]
            costs = np.empty(len(problem.sign), np.float32)
            intercept = 0.0
            pair_size = layout.get_pair_size(folds, class_a, class_b)
            use_smo = len(costs) < SMO_POINTS + min(len(columns), SMO_FEATURES) * len(columns)
            # If SMO fails on a small final model, fall back to the most accurate solver.
            is_well_scaled = model.cost * svm_problem.compute_max_norm(problem) < MAX_RESIDUAL_TERM
            use_newton = is_well_scaled and not (model.exact and use_smo)
            for fold in order:
                test_rows = folds.test_rows[folds.test_starts[fold] : folds.test_starts[fold + 1]]
                has_a, has_b = folds.weights[fold, class_a] > 0, folds.weights[fold, class_b] > 0
                if has_a and has_b:
                    _compute_costs(folds, fold, class_a, class_b, model.cost, row_positions, costs)
                    solution = workspace.solutions[slot, fold, offset : offset + pair_size] if use_cache else costs[:0]
                    kind = solution[KIND] if use_cache else 0
                    fitted = np.nan
                    if use_smo:
                        if kind == MULTIPLIERS:
                            _load_multipliers(problem, costs, solution)
                        else:
                            _transfer_solution(problem, costs, intercept)
                        fitted = _fit_by_smo(problem, block, test_rows, model.exact, decisions)
                        use_smo = not np.isnan(fitted)
                        if use_smo and use_cache and not model.merge:
                            copy_values(problem.beta, solution)
                            solution[KIND] = MULTIPLIERS
                    if not use_smo:
                        _set_bounds(problem, costs)
                        intercept = _load_weights(problem, columns, solution) if kind == WEIGHTS else intercept
                        fitted = solve_newton(problem, intercept, NEWTON_TOLERANCE) if use_newton else np.nan
                        use_newton = not np.isnan(fitted)
                        if not use_newton:
                            fitted = solve_interior_point(problem, EXACT_GAP if model.exact else SIGN_GAP)
                        _compute_decisions(problem.w, block, test_rows, fitted, decisions)
                        if use_cache:
                            _save_weights(problem, columns, fitted, solution)
                    intercept = fitted
                else:
                    decisions[: len(test_rows)] = has_a - has_b
                if not _add_votes(folds, fold, class_a, class_b, decisions, totals, workspace):
                    return False
            offset += pair_size
    return True
