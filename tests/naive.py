"""Slow reference implementations of the kernels, written from the definitions. They import nothing from hpcfs."""

import numpy as np
from scipy.special import entr
from sklearn.svm import SVC

from hpcfs.linear.losses import get_loss


def compute_entropy(*columns):
    """Return the joint entropy of integer `columns`. The first may be a stack of columns."""
    joint_codes = 0
    for column in columns:
        joint_codes = joint_codes * (int(column.max()) + 1) + column.astype(np.int64)
    frequencies = (
        np.apply_along_axis(np.bincount, -1, joint_codes, minlength=joint_codes.max() + 1) / joint_codes.shape[-1]
    )
    return entr(frequencies).sum(axis=-1)


def compute_mutual_information(a, b):
    return compute_entropy(a) + compute_entropy(b) - compute_entropy(a, b)


def compute_criterion_term(name, f, s, y):
    """Return the term that selected feature `s` adds to the score of candidate `f` under criterion `name`."""
    joint = compute_entropy(f, s) + compute_entropy(y) - compute_entropy(f, s, y)
    conditional = compute_entropy(f, y) + compute_entropy(s, y) - compute_entropy(f, s, y) - compute_entropy(y)
    redundancy = compute_mutual_information(f, s)
    return {
        "mifs": -redundancy,
        "mrmr": -redundancy,
        "jmi": joint,
        "icap": -np.maximum(0, redundancy - conditional),
        "cife": conditional - redundancy,
        "disr": joint / compute_entropy(f, s, y),
    }[name]


def compute_criterion_scores(codes, y, name, selected):
    """Return the score of every column of `codes` under criterion `name`, given the `selected` columns."""
    relevance = compute_mutual_information(codes.T, y)
    if not len(selected):
        return relevance
    sums = sum(compute_criterion_term(name, codes.T, codes[:, index], y) for index in selected)
    return sums if name in ("jmi", "disr") else relevance + sums / (len(selected) if name == "mrmr" else 1)


def select_greedily(codes, y, name, k):
    remaining = [column for column in range(codes.shape[1]) if len(set(codes[:, column])) > 1]
    selected = []
    while remaining and len(selected) < k:
        scores = compute_criterion_scores(codes, y, name, selected)
        top = scores[remaining].max()
        selected.append(next(column for column in remaining if scores[column] > top - 1e-10))
        remaining.remove(selected[-1])
    return selected


def compute_symmetrical_uncertainty(a, b):
    return 2 * compute_mutual_information(a, b) / (compute_entropy(a) + compute_entropy(b))


def bin_column(column, count):
    """Return `count` quantile bins of `column`. After ties displace a cut, the remaining rows are split evenly."""
    values, sizes = np.unique(column, return_counts=True)
    if len(values) <= count:
        return np.searchsorted(values, column)
    cumulative, rows, cuts, missed = np.cumsum(sizes), len(column), [-1], False
    for index in range(count - 1):
        below = cumulative[cuts[-1]]
        target = below + (rows - below) // (count - index) if missed else (index + 1) * (rows - 1) // count + 1
        allowed = np.arange(len(values) - count + index, cuts[-1], -1)  # leaves a value for each later bin
        cuts.append(allowed[np.abs(cumulative[allowed] - target).argmin()])
        missed |= cumulative[cuts[-1]] != target
    return np.searchsorted(values[cuts[1:]], column)


def impute_median(X):
    return np.where(np.isnan(X), np.ma.median(np.ma.masked_invalid(X), axis=0).filled(0), X)


def standardize_columns(train, target):
    """Standardize `target` by `train`. Binary columns are unchanged; constant ones are divided by their value."""
    unit = np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), np.abs(train[0]))
    binary = np.isin(train, (0, 1)).all(axis=0)
    return np.where(binary, target, (target - train.mean(axis=0)) / np.where(binary, 1, unit))


def rank_columns(train, target):
    """Return the midranks of `target` among `train`, scaled to mean 0 and variance 1."""
    frequencies = [(train < row).mean(axis=0) + (train == row).mean(axis=0) / 2 for row in target]
    return (np.array(frequencies) - 0.5) * np.sqrt(12)


def compute_relieff(X, y, k):
    span = np.ptp(X, axis=0)
    X = (X - X.min(axis=0)) / np.where(span > 0, span, 1)
    weights = np.zeros(X.shape[1])
    for row in range(len(y)):
        differences = np.abs(X - X[row])
        order = [other for other in np.argsort(differences.sum(axis=1), kind="stable") if other != row]
        for label in set(y):
            neighbors = [other for other in order if y[other] == label][:k]
            factor = -1 if label == y[row] else np.mean(y == label) / np.mean(y != y[row])
            if neighbors:
                weights += factor * differences[neighbors].mean(axis=0) / len(y)
    return weights


def run_iwssr(order, evaluate, wins=2, replace=True, cap=10**9):
    """Return the selected columns and the evaluation count. `evaluate(columns)` returns (score, fold scores)."""
    subset, n_evaluations = [order[0]], 1
    score, folds = evaluate(subset)
    for feature in order[1:]:
        options = [[*subset[:i], feature, *subset[i + 1 :]] for i in range(len(subset))] if replace else []
        options += [[*subset, feature]] if len(subset) < cap else []
        n_evaluations += len(options)
        if options:
            best = max(options, key=lambda option: evaluate(option)[0])
            new_score, new_folds = evaluate(best)
            if new_score > score and (new_folds > folds).sum() >= wins:
                subset, score, folds = best, new_score, new_folds
    return sorted(subset), n_evaluations


def compute_knn_votes(X, y, X_test, k):
    """Return each class's balanced votes. Rows tied at the `k`-th distance split the remaining votes."""
    votes, k = [], min(k, len(y))
    for row in X_test:
        distances = ((X - row) ** 2).sum(axis=1)
        last = np.sort(distances)[k - 1]
        closer, tied = distances < last, distances == last
        votes.append(np.bincount(y, closer + tied * (k - closer.sum()) / tied.sum()) / np.bincount(y))
    return np.array(votes)


def compute_dlda_scores(X, y, X_test):
    """Return each class's log-likelihood for `X_test`. Columns with equal class means are ignored."""
    means = np.array([X[y == label].mean(axis=0) for label in range(y.max() + 1)])
    within, between = ((X - means[y]) ** 2).sum(axis=0), ((means[y] - X.mean(axis=0)) ** 2).sum(axis=0)
    variance = np.where(between > 0, np.maximum(within, 1e-9 * between), np.inf) / max(1, len(y) - len(means))
    return -((X_test[:, None] - means) ** 2 / variance).sum(axis=2) / 2


def fit_svm(X, y, cost):
    """Return the w and b of libsvm's balanced linear SVM for two classes."""
    model = SVC(kernel="linear", C=cost, class_weight="balanced", tol=1e-5).fit(X, y)
    return model.coef_[0], model.intercept_[0]


def compute_svm_loss(X, y, cost, w, b):
    costs = cost * len(y) / (2 * np.bincount(y)[y])
    return w @ w / 2 + costs @ np.maximum(0, 1 - (2 * y - 1) * (X @ w + b))


def compute_svm_vote_bounds(X, y, X_test, tolerance):
    """Return each class's minimum and maximum pairwise votes, leaving decisions within `tolerance` undecided."""
    sizes = np.bincount(y)
    min_votes, max_votes = np.zeros((2, len(X_test), len(sizes)))
    costs = len(y) / (len(sizes) * sizes)
    for class_a, class_b in zip(*np.triu_indices(len(sizes), 1)):
        rows = (y == class_a) | (y == class_b)
        points, signs = X[rows], np.where(y[rows] == class_b, 1, -1)
        model = SVC(kernel="linear", tol=1e-5).fit(points, signs, sample_weight=costs[y[rows]])
        w = model.coef_[0]
        # The loss may be flat in the intercept, and then every intercept in that interval is optimal.
        intercepts = signs - points @ w
        losses = np.maximum(0, signs * (intercepts - intercepts[:, None])) @ costs[y[rows]]
        best = intercepts[losses < losses.min() + 1e-3]
        wins_b, wins_a = X_test @ w + best.min() > tolerance, X_test @ w + best.max() < -tolerance
        min_votes[:, class_a] += wins_a
        min_votes[:, class_b] += wins_b
        max_votes[:, class_a] += ~wins_b
        max_votes[:, class_b] += ~wins_a
    return min_votes, max_votes


def generate_uniforms(key, n_features):
    """Return the two random numbers of each dimension for one particle's key."""
    mixed = (np.arange(n_features, dtype=np.uint32) + key[0]) * np.uint32(0x9E3779B1)
    mixed = (mixed ^ (mixed >> 16) ^ key[1]) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ (mixed >> 13)) * np.uint32(0xC2B2AE35)
    return (np.array(np.divmod(mixed ^ (mixed >> 16), 2**16)) + 0.5) / 2**16


def move_swarm(x, v, pairs, keys, r1, phi):
    """Return positions and velocities after each loser learns from its winner. A winner of -1 initializes it."""
    x, v, mean = x.copy(), v.copy(), x.mean(axis=0)
    for (winner, loser), key, inertia in zip(pairs, keys, r1):
        r2, r3 = generate_uniforms(key, x.shape[1])
        if winner < 0:
            x[loser], v[loser] = r2, (r3 - 0.5) * 0.2
        else:
            v[loser] = inertia * v[loser] + r2 * (x[winner] - x[loser]) + phi * r3 * (mean - x[loser])
            x[loser] = np.clip(x[loser] + v[loser], 0, 1)
    return x, v


def compute_ridge_r2(X, y, splits, penalty):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import cross_val_predict

    return 1 - np.square(y - cross_val_predict(Ridge(penalty), X, y, cv=splits)).mean() / y.var()


def compute_cox_concordance(X, y, splits, penalty):
    from sksurv.linear_model import CoxPHSurvivalAnalysis

    concordant = []
    for train, test in splits:
        risks = CoxPHSurvivalAnalysis(alpha=penalty, ties="efron").fit(X[train], y[train]).predict(X[test])
        for (event, time), risk in zip(y[test], risks):
            later = (y["time"][test] > time) | ((y["time"][test] == time) & ~y["event"][test])
            if event:
                concordant.extend(risk > risks[later])
    return np.mean(concordant)


def select_forward(features, target, weights, ridges, count):
    """Return `count` features, each chosen by the score test and followed by two Newton steps."""
    selected, coefficients = [], np.zeros((len(target.responses), 1))

    def linearize():
        design, penalty = np.vstack([np.ones(len(weights)), features[selected]]), np.append(1e-6, ridges[selected])
        residuals, curvature = (
            part[0] for part in get_loss(target).compute_derivatives((coefficients @ design)[None], weights[None, None])
        )
        return design, penalty, residuals, curvature, (design * curvature) @ design.T + np.diag(penalty)

    for _ in range(count):
        design, _, residuals, curvature, hessian = linearize()
        squared_gradients, variances = (
            np.linalg.norm(residuals @ features.T, 4, axis=0) ** 2,
            features**2 @ curvature[0] + ridges,
        )
        squared_gradients[selected], covariances = -1, (design * curvature) @ features.T
        statistics = squared_gradients / (variances - (covariances * np.linalg.solve(hessian, covariances)).sum(axis=0))
        selected.append(max(np.argsort(-squared_gradients / variances)[:96].tolist(), key=statistics.__getitem__))
        coefficients = np.pad(coefficients, [(0, 0), (0, 1)])
        for _ in range(2):
            design, penalty, residuals, _, hessian = linearize()
            coefficients += np.linalg.solve(hessian, (residuals @ design.T - penalty * coefficients).T).T
    return selected


def count_pairs(weights, times, risks):
    """Return each sample's concordant pairs and all its pairs. A pair has the weight of its earlier sample."""
    counts = np.zeros((2, len(times)))
    for first in np.flatnonzero(weights):
        for second in range(len(times)):
            if times[second] > times[first] or (times[second] == times[first] and not weights[second]):
                credit = (np.sign(risks[first] - risks[second]) + 1) / 2
                counts[:, [first, second]] += weights[first] * np.array([[credit], [1]])
    return counts
