import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import hpcfs
from hpcfs.data.arguments import build_sample_set
from hpcfs.parallel.groups import SERIAL_GROUP, ThreadGroup
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.consensus.priors import MIN_PRIOR_FACTOR, PriorStage
from hpcfs.selection.filters import greedy, relief
from hpcfs.selection.filters.bins import bin_columns
from hpcfs.selection.filters.entropy import CRITERIA, compute_symmetrical_uncertainty

pytestmark = pytest.mark.usefixtures("keep_storage")

seeds = st.integers(0, 2**31)


def levels(rows, columns, count, classes, density=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, count, (rows, columns)) * (rng.random((rows, columns)) < density)
    X[:, 3], X[:, 5] = 0, X[:, 1]
    return X, np.arange(rows) % classes


def binned(X, bins=3):
    codes = bin_columns(Preprocessor(build_sample_set(X, np.arange(X.shape[0]) % 2)), np.arange(X.shape[1]), bins)
    return codes.toarray() if sparse.issparse(codes) else codes


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(
    ("rows", "count", "classes", "density"),
    [(24, 3, 2, 1), (60, 5, 4, 1), (900, 3, 2, 1), (150, 2, 2, 0.1), (200, 4, 3, 0.08)],
)
def test_order_equals_the_plain_version(criterion, rows, count, classes, density):
    X, y = levels(rows, 16, count, classes, density)
    expected = naive.select_greedily(X, y, criterion, 7)
    for given_X in (X, sparse.csr_matrix(X)):
        assert hpcfs.rank_features(given_X, y, criterion, 7, bins=count).tolist() == expected


@pytest.mark.parametrize("criterion", ["mrmr", "icap", "disr"])
def test_wide_blocks_equal_the_plain_version(criterion):
    X, y = levels(20, 300, 3, 2)
    assert hpcfs.rank_features(X, y, criterion, 3).tolist() == naive.select_greedily(X, y, criterion, 3)


@given(seeds, st.sampled_from(CRITERIA), st.integers(2, 4), st.integers(2, 5))
def test_sparse_equals_dense_and_row_order_is_irrelevant(seed, criterion, count, classes):
    X, y = levels(90, 700, count, classes, 0.06, seed)
    rows = np.random.default_rng(seed).permutation(90)
    dense = hpcfs.rank_features(X[rows], y[rows], criterion, 40)
    assert hpcfs.rank_features(sparse.csr_array(X), y, criterion, 40).tolist() == dense.tolist()


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csc_array])
def test_any_division_and_any_resume_give_the_same_picks(form, monkeypatch):
    X, y = levels(40, 900, 3, 2, 0.1)
    codes = form(X[:, X.any(axis=0)].astype(np.uint8))
    expected = greedy.GreedyRanking(codes, y, CRITERIA, 60).run_to_completion().picks
    monkeypatch.setattr(greedy, "WORK_PER_MESSAGE", 0)
    monkeypatch.setattr(greedy, "WORK_PER_STEP", 5000)
    for before, after in [(5, 2), (3, 7)]:
        first = greedy.GreedyRanking(codes, y, CRITERIA, 60, ThreadGroup(before))
        assert first.by_columns == (before == 5)
        for _ in range(4):
            first.step()
        second = greedy.GreedyRanking(codes, y, CRITERIA, 60, ThreadGroup(after))
        second.set_state(first.get_state())
        np.testing.assert_array_equal(second.run_to_completion().picks, expected)


def test_bins_are_quantiles_when_nothing_ties():
    X = np.random.default_rng(0).random((62, 5)) + 1
    expected = (X[None] > np.quantile(X, [1 / 3, 2 / 3], axis=0)[:, None]).sum(axis=0)
    np.testing.assert_array_equal(binned(X), expected)


@given(seeds, st.floats(0.02, 1), st.integers(2, 6))
def test_ties_never_cost_a_level(seed, density, bins):
    rng = np.random.default_rng(seed)
    X = rng.integers(-3, 9, (50, 12)) * (rng.random((50, 12)) < density)
    codes = binned(X, bins)
    np.testing.assert_array_equal(binned(sparse.csr_array(X), bins), codes)
    for values, column in zip(X.T, codes.T):
        assert len(set(column)) == min(bins, len(set(values)))
        assert len(set(zip(values, column))) == len(set(values))


def test_symmetrical_uncertainty():
    X, y = levels(50, 8, 3, 3)
    expected = [
        2 * naive.compute_mutual_information(f, y) / (naive.compute_entropy(f) + naive.compute_entropy(y)) for f in X.T
    ]
    np.testing.assert_allclose(compute_symmetrical_uncertainty(X.astype(np.uint8), y), expected, atol=1e-7)


@given(seeds, st.integers(2, 5), st.integers(1, 12), st.sampled_from([7, 600]))
def test_relieff_equals_the_plain_version(seed, classes, neighbors, width):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(31, width)) * (rng.random((31, width)) < 0.8)
    X[:, 2] = 4
    y = np.append(np.arange(30) % classes, classes)  # the last class has one sample
    for given_X in (X, sparse.csr_array(X)):
        np.testing.assert_allclose(
            hpcfs.relieff(given_X, y, neighbors), naive.compute_relieff(X, y, neighbors), atol=1e-6
        )


@pytest.mark.parametrize("classes", [2, 3])
def test_relieff_agrees_with_skrebate(classes):
    skrebate = pytest.importorskip("skrebate")
    X, y = np.random.default_rng(1).normal(size=(60, 25)), np.arange(60) % classes
    X[:, 0] += y
    expected = skrebate.ReliefF(n_neighbors=10).fit(X, y).feature_importances_
    np.testing.assert_allclose(hpcfs.relieff(X, y), expected, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_relieff_is_identical_on_any_team(form, monkeypatch):
    X, y = np.random.default_rng(2).poisson(0.7, (131, 1100)), np.arange(131) % 3
    expected = hpcfs.relieff(form(X), y)
    monkeypatch.setattr(relief, "WORK_PER_STEP", 1)
    divided = relief.Relief(
        Preprocessor(build_sample_set(form(X), y)), np.arange(1100), 10, ThreadGroup(3)
    ).run_to_completion()
    np.testing.assert_array_equal(divided.weights, expected)


def reliability(X, y, team=SERIAL_GROUP):
    weights = np.full(len(y), 1 / len(y))
    return (
        PriorStage(Preprocessor(build_sample_set(X, y)), np.arange(X.shape[1]), weights, "standard", team)
        .run_to_completion()
        ._asdict()
    )


def cohort(rows=100, columns=500, marker_spread=5, classes=2):
    """The first 20 columns mark class 1, and the next 50 move together."""
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    X = rng.normal(size=(rows, columns))
    X[:, :20] += 2 * (y[:, None] == 1)
    X[:, 20:70] += 2 * rng.normal(size=(rows, 1))
    X *= rng.uniform(1, 2, columns) / X.std(axis=0)
    X[:, :20] *= marker_spread
    return X, y


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_trust_favours_columns_with_company_and_relevance_follows_the_class(form):
    X, y = cohort(marker_spread=0.1)
    found = reliability(form(X), y)
    np.testing.assert_allclose(found["relevance"], np.corrcoef(y, X.T)[0, 1:] ** 2 / 4 / 1.5, atol=1e-12)
    assert found["trust"][20:70].min() > found["trust"][70:].max()
    assert (found["trust"].min(), found["trust"].max()) == pytest.approx((MIN_PRIOR_FACTOR, 1), abs=0.001)
    np.testing.assert_equal(reliability(form(X), y, ThreadGroup(3)), found)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(("marker_spread", "kept"), [(5, MIN_PRIOR_FACTOR), (0.1, 1)])
def test_a_small_spread_costs_trust_only_if_the_best_markers_vary_much(form, marker_spread, kept):
    X, y = cohort(marker_spread=marker_spread)
    X[:, 100], X[:, 101] = X[:, 99] / 1024, X[:, 99] * 1024
    trust = reliability(form(X), y)["trust"]
    assert trust[100] / trust[101] == pytest.approx(kept, abs=0.005)


@pytest.mark.parametrize(
    ("change", "strength"), [({"rows": 800}, 0.25), ({"columns": 200}, 0.5), ({"classes": 4}, 0.5)]
)
def test_trust_matters_less_with_many_rows_few_columns_or_many_classes(change, strength):
    trust = reliability(*cohort(marker_spread=0.1, **change))["trust"]
    assert trust.min() == pytest.approx(MIN_PRIOR_FACTOR**strength, abs=0.005)


def test_text_labels_missing_values_and_constant_columns():
    X, y = levels(30, 8, 3, 2)
    X = np.where(np.eye(30, 8) > 0, np.nan, X)
    names = np.array(["tumour", "normal"])[y]
    assert sorted(hpcfs.rank_features(X, names, "MIFS")) == [0, 1, 2, 4, 5, 6, 7]
    assert np.isfinite(hpcfs.relieff(X, names)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"criterion": "mrnr"}, "did you mean 'mrmr'"),
        ({"k": 0}, "k must be"),
        ({"bins": 1}, "bins must be"),
        ({"y": [1, 1, 1, 1]}, "one class"),
        ({"y": [0, 1]}, "one label for each"),
        ({"X": np.full((4, 2), np.inf)}, "infinite at row 0, column 0"),
        ({"X": [["a"]] * 4}, "table of numbers"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(hpcfs.InputError, match=message):
        hpcfs.rank_features(**{"X": np.eye(4), "y": [0, 1, 0, 1], "criterion": "jmi"} | change)
