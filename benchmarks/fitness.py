"""Subset scores beside the fastest ways to get them from NumPy and libsvm, and a whole frog search."""

import sys
import time

from common import load_dataset, measure_seconds, np, print_table, sparse
from sklearn.svm import _libsvm

import hpcfs
from hpcfs.data.arguments import build_sample_set
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.filter_cache import FilterCache
from hpcfs.selection.objective import Objective
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.registry import METHODS
from hpcfs.selection.selector import select_panel
from hpcfs.selection.task import SelectionTask

SETS = ("colon", "leukemia", "arcene-200", "lung", "dorothea")
_libsvm.set_verbosity_wrap(0)


def to_peer_matrix(X):
    """Return features x samples, prepared as hpcfs prepares them."""
    if sparse.issparse(X):
        return np.ascontiguousarray(X.T.toarray(), np.float32)
    X = X.astype(float)
    return np.ascontiguousarray(((X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-12)).T)


def create_knn_baseline(features, y, splits):
    """Return a NumPy k-NN scorer: one Gram matrix, same-fold pairs masked, argpartition."""
    fold = np.empty(len(y), int)
    for index, (_, test) in enumerate(splits):
        fold[test] = index
    penalties = np.where(fold[:, None] == fold, np.inf, 0).astype(features.dtype)

    def score_subset(columns):
        block = features[columns]
        gram = block.T @ block
        neighbors = np.argpartition(gram.diagonal() - 2 * gram + penalties, 4, axis=1)[:, :5]
        return ((y[neighbors].sum(axis=1) > 2) == y).mean()

    return score_subset


def create_svm_baseline(features, y, splits):
    """Return a scorer that calls libsvm without scikit-learn's validation."""
    labels = y.astype(float)
    folds = [(train, test, labels[train], len(train) / (2 * np.bincount(y[train]))) for train, test in splits]

    def score_subset(columns):
        block, correct_count = np.ascontiguousarray(features[columns].T, float), 0
        for train, test, train_labels, weights in folds:
            model = _libsvm.fit(block[train], train_labels, kernel="linear", C=1.0, class_weight=weights)
            correct_count += (_libsvm.predict(block[test], *model[:7], kernel="linear") == labels[test]).sum()
        return correct_count / len(y)

    return score_subset


def time_per_subset(score_subset, subsets, repeats=3):
    return measure_seconds(lambda: [score_subset(subset) for subset in subsets], repeats=repeats) / len(subsets)


def benchmark_classifier(classifier, create_baseline, sizes):
    """Time subsets drawn from the 500 most relevant features, as a search's are. `Fitness` has no cache."""
    rows, rng = [], np.random.default_rng(0)
    for name in SETS:
        X, y = load_dataset(name)
        pool, fitness = hpcfs.rank_features(X, y, "mrmr", 500), hpcfs.Fitness(X, y, classifier)
        peer = create_baseline(to_peer_matrix(X), y, fitness.splits)
        for size in sizes:
            subsets = [rng.choice(pool, size, replace=False) for _ in range(20 if name == "dorothea" else 100)]
            hpcfs_time, peer_time = time_per_subset(fitness, subsets, 7), time_per_subset(peer, subsets)
            rows.append([name, size, round(1 / hpcfs_time), round(1 / peer_time), peer_time / hpcfs_time])
    print_table(rows, "data", "features", f"{classifier} scores a second", "floor", "ratio")


def benchmark_knn():
    benchmark_classifier("knn", create_knn_baseline, (50, 250))


def benchmark_svm():
    benchmark_classifier("svm", create_svm_baseline, (8,))


def sample_evaluated_subsets(calls, rng, count):
    """Replay some of a search's IWSSr calls, and return a uniform sample of the subsets that they evaluate."""
    objective, subsets = calls[0][0], []
    for index in rng.choice(len(calls), 150):
        _, selected, order, rules = calls[index]
        for feature in order:
            subsets += [np.append(np.delete(selected, position), feature) for position in range(len(selected))]
            subsets.append(np.append(selected, feature))
            selected = objective.run_iwssr(selected, np.array([feature]), rules).selected
    return objective.splits, [subsets[index] for index in rng.choice(len(subsets), count)]


def create_filter_cache(X, y, **settings):
    return FilterCache(SelectionTask(Preprocessor(build_sample_set(X, y)), MethodSettings(**settings)))


def benchmark_frogs():
    rows, run_iwssr = [], Objective.run_iwssr
    for name in ("colon", "lung", "dorothea"):
        X, y = load_dataset(name)
        select_panel(METHODS["sfla"], create_filter_cache(X, y, shuffles=0, frogs=10))  # loads the kernels
        filters, calls = create_filter_cache(X, y), []
        Objective.run_iwssr = lambda *call, log=calls: log.append(call) or run_iwssr(*call)
        start = time.process_time()
        result = select_panel(METHODS["sfla"], filters)
        hpcfs_time, Objective.run_iwssr = time.process_time() - start, run_iwssr
        splits, subsets = sample_evaluated_subsets(calls, np.random.default_rng(0), 300)
        peer_time = time_per_subset(create_svm_baseline(to_peer_matrix(X), y, splits), subsets, 2) * result.evaluations
        rows.append([name, result.evaluations, hpcfs_time, round(peer_time), peer_time / hpcfs_time])
    print_table(rows, "data", "scores asked for", "sfla seconds", "at the floor (from a sample)", "ratio")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["knn", "svm", "frogs"]:
        globals()[f"benchmark_{part}"]()
