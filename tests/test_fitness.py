import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import GroupKFold, ShuffleSplit, StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import hpcfs
from hpcfs.scoring.scorer import Classifier, classify_samples

pytestmark = pytest.mark.usefixtures("keep_storage")

seeds = st.integers(0, 2**31)
UNWEIGHTED_OPTIONS = {"scale": "none", "scoring": "accuracy", "class_weight": None}
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def generate_blobs(seed, rows=70, columns=12, classes=2, density=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % (classes + 1) % classes)  # class 0 is twice the others
    X = rng.normal(size=(rows, columns)) + 0.7 * rng.normal(size=(classes, columns))[y]
    return X * rng.uniform(0.5, 2, columns) * (rng.random(X.shape) < density), y


@given(seeds, st.integers(2, 6), st.sampled_from([1, 3, 5, 8]), st.sampled_from([1, 7, 150]))
def test_knn_equals_scikit_learn(seed, classes, k, n_features):
    X, y = generate_blobs(seed, 40 + seed % 60, n_features, classes)
    expected = accuracy_score(y, cross_val_predict(KNeighborsClassifier(k), X, y, cv=FOLDS))
    assert hpcfs.Fitness(X, y, cv=FOLDS, n_neighbors=k, **UNWEIGHTED_OPTIONS)(range(n_features)) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("rows", "density"), [(1100, 1), (130, 0.2)])
def test_knn_on_tall_and_sparse_data(rows, density):
    X, y = generate_blobs(1, rows, 90, 3, density)
    expected = balanced_accuracy_score(y, cross_val_predict(KNeighborsClassifier(), scale(X[:, 5:]), y, cv=FOLDS))
    for container in (np.asarray, sparse.csr_matrix):
        assert hpcfs.Fitness(container(X), y, cv=FOLDS, class_weight=None)(range(5, 90)) == pytest.approx(expected)


def test_knn_votes_are_weighted_by_class():
    X, y = generate_blobs(2, 83, 6, 3)
    predicted = np.empty_like(y)
    for train, test in FOLDS.split(X, y):
        votes = KNeighborsClassifier().fit(scale(X)[train], y[train]).predict_proba(scale(X)[test])
        predicted[test] = (votes / np.bincount(y[train])).round(9).argmax(axis=1)
    assert hpcfs.Fitness(X, y, cv=FOLDS)(range(6)) == pytest.approx(balanced_accuracy_score(y, predicted))


def test_distance_ties_do_not_depend_on_row_order():
    X, y = generate_blobs(3, 90, 6, density=0.2)
    X, fold, order = X != 0, np.arange(90) % 5, np.random.default_rng(0).permutation(90)

    def compute_score(X, y, fold):
        return hpcfs.Fitness(X, y, cv=GroupKFold(5), groups=fold)(range(6))

    assert compute_score(X, y, fold) == compute_score(sparse.csr_array(X[order]), y[order], fold[order])


@pytest.mark.parametrize(("name", "model"), [("knn", KNeighborsClassifier()), ("svm", SVC(kernel="linear"))])
def test_overlapping_folds_and_generators(name, model):
    X, y = generate_blobs(4, classes=3)
    splitter = ShuffleSplit(4, train_size=0.5, test_size=0.3, random_state=0)
    correct = [model.fit(X[a], y[a]).predict(X[b]) == y[b] for a, b in splitter.split(X)]
    fitness = hpcfs.Fitness(X, y, name, cv=splitter.split(X), **UNWEIGHTED_OPTIONS)
    assert fitness(range(12)) == fitness(range(12)) == pytest.approx(np.mean(correct))


@given(seeds, st.integers(2, 4), st.sampled_from([1, 3, 9, 80]), st.sampled_from([1, 0.15]))
def test_svm_equals_scikit_learn_up_to_tolerance(seed, classes, n_features, density):
    X, y = generate_blobs(seed, 90, n_features, classes, density)
    model = SVC(kernel="linear", class_weight="balanced", decision_function_shape="ovo", tol=1e-6)
    correct, n_ambiguous = 0, 0
    for train, test in FOLDS.split(X, y):
        correct += (model.fit(X[train], y[train]).predict(X[test]) == y[test]).sum()
        n_ambiguous += (np.abs(model.decision_function(X[test])).reshape(len(test), -1).min(axis=1) < 0.01).sum()
    X_input = X if density == 1 else sparse.csr_array(X)
    score = hpcfs.Fitness(X_input, y, "svm", FOLDS, "accuracy", "none")(range(n_features))
    assert abs(score * 90 - correct) <= n_ambiguous + 1e-6


@pytest.mark.parametrize(("n_features", "factor"), [(5, 1), (5, 40), (1500, 1)])
def test_svm_decision_values(n_features, factor):
    X, y = generate_blobs(5, 100, n_features)
    X *= factor
    expected = SVC(kernel="linear", class_weight="balanced", tol=1e-6).fit(X[:70], y[:70]).decision_function(X[70:])
    np.testing.assert_allclose(
        classify_samples(Classifier("svm"), X[:70], y[:70], X[70:])[1][:, 1], expected, atol=0.02
    )


@pytest.mark.parametrize("name", ["knn", "svm", "dlda"])
def test_degenerate_columns_give_valid_scores(name):
    X, y = generate_blobs(6, 60, 5)
    X[:, 0] = 7
    X[:, 1] = (y + 0.1 * X[:, 1]) * 1e9
    X[:, 2] *= 1e-9
    X[:, 3] *= 1e7
    X, y = np.vstack([X, X[:20]]), np.append(y, y[:20])
    fitness = hpcfs.Fitness(X, y, name, scale="none")
    assert fitness([0]) == pytest.approx(0.5, abs=0.15)
    assert fitness([1]) == fitness([0, 1, 2, 3, 4]) == 1
    assert 0.3 < fitness([2, 3, 4]) < 1


def test_nonseparable_svm_score_is_stable_at_large_scales():
    X, y = generate_blobs(7, 80, 3)
    scores = [hpcfs.Fitness(X * factor, y, "svm", scale="none")(range(3)) for factor in (1e2, 1e4, 1e8)]
    assert scores[0] == scores[1] == scores[2] > 0.6


@given(seeds, st.integers(2, 5), st.booleans())
def test_dlda_equals_its_definition(seed, classes, balanced):
    X, y = generate_blobs(seed, classes=classes)
    predicted = np.empty_like(y)
    for train, test in FOLDS.split(X, y):
        means = np.array([X[train][y[train] == label].mean(axis=0) for label in range(classes)])
        variance = ((X[train] - means[y[train]]) ** 2).sum(axis=0) / (len(train) - classes)
        prior = 0 if balanced else np.log(np.bincount(y[train]))
        predicted[test] = (prior - ((X[test, None] - means) ** 2 / variance).sum(axis=2) / 2).argmax(axis=1)
    fitness = hpcfs.Fitness(X, y, "dlda", FOLDS, class_weight="balanced" if balanced else None)
    assert fitness(range(12)) == pytest.approx(balanced_accuracy_score(y, predicted))


def test_any_scikit_learn_classifier():
    X, y = generate_blobs(8, classes=3)
    expected = accuracy_score(y, cross_val_predict(LogisticRegression(), X[:, [1, 4]], y, cv=FOLDS))
    for model in (LogisticRegression(), "sklearn.linear_model.LogisticRegression"):
        assert hpcfs.Fitness(X, y, model, FOLDS, **UNWEIGHTED_OPTIONS)([4, 1]) == pytest.approx(expected)
    assert len({hpcfs.Fitness(X, y, RandomForestClassifier(3), 3)([0, 1]) for _ in range(3)}) == 1


@pytest.mark.parametrize("name", ["knn", "svm", "dlda", LogisticRegression()])
def test_tiny_classes_and_empty_subsets(name):
    X = np.array([[0.0], [0.1], [0.2], [0.3], [5.0]])
    fitness = hpcfs.Fitness(X, list("aaaab"), name, n_neighbors=1)
    assert fitness([0]) == fitness([True]) == 0.5
    assert fitness([]) == -1


def test_groups_stay_in_one_fold():
    X, y = generate_blobs(9)
    groups = np.arange(70) // 3
    for train, test in hpcfs.Fitness(X, y, groups=groups).splits:
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("columns", [[12], [-1], [0.5], [[1]]])
def test_invalid_subsets_raise_input_error(columns):
    with pytest.raises(hpcfs.InputError):
        hpcfs.Fitness(*generate_blobs(0))(columns)


@pytest.mark.parametrize("setting", [{"classifier": "os.system"}, {"cv": 1}, {"scale": "z"}, {"classifier": 3}])
def test_invalid_settings_raise_input_error(setting):
    with pytest.raises(hpcfs.InputError):
        hpcfs.Fitness(*generate_blobs(0), **setting)


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("n_features", [6, 150])
def test_naive_bayes_and_pca_match_scikit_learn(container, n_features):
    rng, y = np.random.default_rng(n_features), np.arange(90) % 3
    X = (
        rng.normal(size=(90, n_features)) * rng.uniform(0.5, 2, (3, n_features))[y]
        + rng.normal(size=(3, n_features))[y] / 3
    )
    for variance, steps in ((0.0, []), (0.9, [PCA(0.9)])):
        expected = make_pipeline(*steps, GaussianNB()).fit(X[:70], y[:70]).predict_proba(X[70:])
        actual = classify_samples(
            Classifier("nb", balanced=False, variance=variance), container(X[:70]), y[:70], container(X[70:])
        )[1]
        np.testing.assert_allclose(actual, expected, atol=1e-4)
