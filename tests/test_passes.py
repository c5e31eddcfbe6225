"""Products for many splits, and the fits that alternate with them."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression, enet_path
from sksurv.linear_model import CoxnetSurvivalAnalysis
from test_methods import round_trip_hdf5

import hpcfs
from hpcfs.data.arguments import build_sample_set
from hpcfs.linear import ridge
from hpcfs.matrix import genotypes
from hpcfs.matrix.storage import wrap_array
from hpcfs.parallel.groups import SERIAL_GROUP, ThreadGroup
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.preprocessing.products import Multiplier, Query
from hpcfs.preprocessing.ranking import approximate_ranks
from hpcfs.selection.filter_cache import FilterCache
from hpcfs.selection.filters.components import compute_components
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.passes import PassStage
from hpcfs.selection.registry import METHODS
from hpcfs.selection.selector import create_selector, select_panel
from hpcfs.selection.task import SelectionTask


@pytest.fixture
def large(monkeypatch):
    """Treat every matrix as large, in blocks of 512 columns."""
    monkeypatch.setattr("hpcfs.matrix.base.MIN_LARGE_VALUES", 1)
    monkeypatch.setattr("hpcfs.selection.passes.BLOCK_ELEMENTS", 1)
    monkeypatch.setattr("hpcfs.selection.passes.BLOCKS_PER_STEP", 1)


def create_filters(samples, imputation="auto", **settings):
    return FilterCache(SelectionTask(Preprocessor(samples, imputation), MethodSettings(**settings)))


def create_fit(name, samples, **settings):
    return create_selector(METHODS[name], create_filters(samples, **settings)).create_fit()


def simulate_outcome(kind, signal, rng):
    noisy = signal + rng.normal(size=len(signal))
    if kind == "survival":
        times, limits = np.exp(-noisy), rng.exponential(4, len(signal))
        return np.rec.fromarrays([times < limits, np.minimum(times, limits)], names="event,time")
    return {"continuous": noisy, "classes": noisy > 0, "many": np.digitize(noisy, [-1, 1])}[kind]


@given(st.integers(0, 999), st.sampled_from([1, 5, 130, 2100]), st.sampled_from([1, 3, 9]))
def test_packed_products_are_exact(seed, row_count, vector_count):
    rng = np.random.default_rng(seed)
    X = rng.choice([0, 1, 2, np.nan], (row_count, 35), p=rng.dirichlet(np.ones(4)))
    digits = rng.integers(-127, 128, (vector_count, row_count))
    X[:, 0], digits[0] = 2, 127  # the largest sums
    codes, vectors = genotypes.pack_values(X), genotypes.DigitVectors.from_digits(digits)
    np.testing.assert_array_equal(vectors.multiply(codes), np.nan_to_num(X, nan=1).T @ digits.T)
    np.testing.assert_array_equal(vectors.sum_over_missing(codes), np.isnan(X).T @ digits.T)
    rows = rng.permutation(row_count)[: 1 + row_count // 2]
    np.testing.assert_array_equal(genotypes.unpack_codes(codes, rows), X[rows])
    counts = [(X[rows] == 2).sum(0), np.isnan(X[rows]).sum(0), (X[rows] == 1).sum(0), (X[rows] == 0).sum(0)]
    np.testing.assert_array_equal(genotypes.count_codes(codes, rows), np.transpose(counts))


def test_packed_products_are_exact_without_avx2(tmp_path):
    program = """
import numpy as np
from hpcfs.matrix.genotypes import DigitVectors, pack_values
rng = np.random.default_rng(0)
X, digits = rng.integers(0, 3, (300, 5)), rng.integers(-127, 128, (2, 300))
assert (DigitVectors.from_digits(digits).multiply(pack_values(X)) == X.T @ digits.T).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True, env={"NUMBA_CPU_NAME": "generic", "HOME": tmp_path})


@given(st.integers(0, 999), st.sampled_from(["genotypes", "dense", "sparse"]))
def test_products_are_those_of_columns_standardized_on_the_training_rows(seed, storage):
    rng = np.random.default_rng(seed)
    X = rng.choice([0, 1, 2, np.nan], (90, 40), p=[0.6, 0.2, 0.15, 0.05]).astype(np.float32)
    X[:, 3] = np.arange(90) == 0
    samples = build_sample_set(X, np.arange(90) % 2)
    matrix = wrap_array(sparse.csc_array(X) if storage == "sparse" else X)
    samples = replace(samples, matrix=matrix, has_genotypes=storage == "genotypes")
    splits = [np.arange(90), np.sort(rng.permutation(np.arange(1, 90))[:60])]
    trains = [Preprocessor(samples.take(rows), "mean") for rows in splits]
    queries = [Query(train, "standard", rng.normal(size=(3, len(train))), precise_count=2) for train in trains]
    for rows, query, products in zip(splits, queries, Multiplier(queries).multiply(np.arange(40))):
        centered = np.nan_to_num(X[rows] - np.nanmean(X[rows], axis=0))
        expected = query.vectors @ (centered / np.where(centered.any(axis=0), centered.std(axis=0), np.inf))
        np.testing.assert_allclose(products.values[:2], expected[:2], atol=2e-3)
        np.testing.assert_allclose(products.values[2], expected[2], atol=0.5)
        np.testing.assert_array_equal(products.sum_squares, len(rows) * centered.any(axis=0))


@pytest.mark.parametrize("density", [1, 0.3])
@pytest.mark.parametrize("draw", ["standard_cauchy", "standard_exponential", "counts"])
def test_approximate_ranks_follow_exact_ranks(density, draw):
    rng = np.random.default_rng(0)
    X = rng.poisson(2, (600, 30)) * 1.0 if draw == "counts" else getattr(rng, draw)((600, 30))
    X *= rng.random(X.shape) < density
    ranks = (
        approximate_ranks(np.asfortranarray(X)) if density == 1 else approximate_ranks(sparse.csc_array(X)).toarray()
    )
    assert stats.pearsonr(ranks, stats.rankdata(X, axis=0)).statistic.mean() > 0.97


def test_sparse_products_in_a_large_matrix_are_those_of_its_approximate_ranks(large):
    rng = np.random.default_rng(0)
    X = sparse.random_array((400, 50), density=0.02, rng=rng, format="csc")
    vectors, ranks = rng.normal(size=(11, 400)), approximate_ranks(X).toarray()
    query = Query(Preprocessor(build_sample_set(X, np.arange(400) % 2)), "rank", vectors)
    np.testing.assert_allclose(
        Multiplier([query]).multiply(np.arange(50))[0].values, vectors @ stats.zscore(ranks), atol=1e-3
    )


@pytest.mark.parametrize("has_genotypes", [False, True])
@pytest.mark.parametrize("name", ["consensus", "elastic-net"])
def test_a_shared_stage_gives_each_split_its_own_result_across_resumes(large, name, has_genotypes):
    rng = np.random.default_rng(0)
    X = rng.binomial(2, 0.3, (560, 3100)).astype(np.float32)
    y, splits = X[:, ::300].sum(axis=1) + rng.normal(size=560), [np.arange(450), np.arange(100, 560)]
    options = {"imputation": "mean", "scale": "standard", "max_features": 40} if has_genotypes else {"max_features": 40}

    def create_fits(X, splits):
        samples = replace(build_sample_set(X, y), has_genotypes=has_genotypes)
        return [create_fit(name, samples.take(rows), **options) for rows in splits]

    stage, step_count = PassStage(create_fits(X, splits), ThreadGroup(2)), 0
    while stage.progress < 1:
        stage.step()
        state, step_count = round_trip_hdf5(stage.get_state()), step_count + 1
        stage = PassStage(create_fits(X, splits), ThreadGroup(1 + step_count % 3))
        stage.set_state(state)
    assert step_count > 2
    for rows, shared in zip(splits, stage.get_result()):
        altered = rng.permutation(X)  # held-out values shape nothing
        altered[rows] = X[rows]
        [alone] = PassStage(create_fits(altered, [rows]), SERIAL_GROUP).run_to_completion()
        np.testing.assert_equal(tuple(shared), tuple(alone))


@pytest.mark.parametrize("kind", ["continuous", "classes", "survival", "many"])
def test_the_panel_grows_with_the_evidence(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 300), np.float32)
    samples = build_sample_set(X, simulate_outcome(kind, X[:, :45].sum(axis=1) / 3, rng))
    panel = select_panel(METHODS["consensus"], create_filters(samples)).columns
    assert set(range(45)) <= set(panel) and len(panel) <= 52
    capped = select_panel(METHODS["consensus"], create_filters(samples, max_features=36)).columns
    assert len(capped) == 36 and capped.max() < 45


@pytest.mark.parametrize("design", ["plain", "groups", "rare values"])
def test_screening_finds_next_to_nothing_in_noise(design):
    counts = []
    for rng in map(np.random.default_rng, range(5)):
        X, y, groups = rng.normal(size=(800, 600)), rng.standard_exponential(800) ** 2, None
        if design == "groups":
            groups = np.arange(800) // 8
            X, y = X[groups] + 0.3 * X, y[groups]
        X = X > 2.5 if design == "rare values" else X
        [screening] = PassStage(
            [create_fit("consensus", build_sample_set(X, y, groups))], SERIAL_GROUP
        ).run_to_completion()
        counts.append(len(screening.features))
    assert sum(counts) <= 2


def test_screening_again_finds_a_feature_without_a_marginal_effect(monkeypatch):
    monkeypatch.setattr("hpcfs.selection.consensus.screening.MAX_CANDIDATES", 400)
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((2200, 5001), np.float32), rng.normal(size=2200)
    X[:, 4000] -= y * (y @ X[:, 4000]) / (y @ y)
    X[:, 7] += 2 * X[:, 4000] + y
    assert hpcfs.PanelRegressor(2).fit(X, y).columns_.tolist() == [7, 4000]


def test_a_model_of_many_rows_is_calibrated_and_loses_nothing_to_ranks(tmp_path):
    rng = np.random.default_rng(0)
    X, slopes = rng.standard_normal((16_000, 120), np.float32), np.append(np.full(40, 0.3), np.zeros(80))
    y = X @ slopes + rng.normal(size=len(X))
    model = hpcfs.PanelRegressor().fit(X[:6000], y[:6000])
    predicted = model.predict(X[6000:])
    assert np.mean(np.square(predicted - y[6000:])) < 1.06  # 1.17 on uniform ranks
    assert abs(stats.linregress(predicted, y[6000:]).slope - 1) < 0.04
    model.save(tmp_path / "model.json")
    np.testing.assert_allclose(
        hpcfs.load_model(tmp_path / "model.json").predict(X[6000:])["predicted_value"], predicted
    )


@pytest.mark.parametrize("kind", ["continuous", "classes", "survival", "many"])
def test_lbfgs_reaches_newtons_solution(kind):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 12), np.float32) + rng.standard_normal((1500, 1), np.float32)
    target = build_sample_set(X, simulate_outcome(kind, 2 * X[:, 0] - X[:, 1], rng)).target
    design, weights = np.vstack([np.ones(1500, np.float32), X.T]), target.compute_sample_weights(True)
    ridges = np.append(1e-4, np.full(12, 0.01))
    fitted = ridge.fit_large_ridge(target, design, weights, ridges, tolerance=1e-6)
    np.testing.assert_allclose(
        fitted[:, 1:], ridge.fit_ridge(target, design.astype(float), weights, ridges)[:, 1:], atol=2e-3
    )


def compute_reference_path(kind, X, y, l1_ratio, ratios):
    """Return steps x outputs x columns at `ratios` of the first penalty, in the units of `Path.coefficients`."""
    if kind == "survival":
        first = CoxnetSurvivalAnalysis(l1_ratio=l1_ratio, n_alphas=2).fit(X, y).alphas_[0]
        return CoxnetSurvivalAnalysis(l1_ratio=l1_ratio, alphas=first * ratios, tol=1e-12).fit(X, y).coef_.T[:, None]
    responses = stats.zscore(y)[None] if kind == "continuous" else np.eye(len(set(y)))[y.astype(int)].T
    penalties = ratios * np.abs(responses @ X).max() / len(X) / l1_ratio
    if kind == "continuous":
        return 2 * enet_path(X, responses[0], l1_ratio=l1_ratio, alphas=penalties, tol=1e-10)[1].T[:, None]
    options = {"l1_ratio": l1_ratio, "solver": "saga", "tol": 1e-6, "max_iter": 9999, "random_state": 0}
    models = [LogisticRegression(C=1 / (len(X) * penalty), **options).fit(X, y) for penalty in penalties]
    return np.array([model.coef_ for model in models]) * (2 if kind == "many" else 1)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("kind", ["continuous", "classes", "survival", "many"])
def test_the_elastic_nets_path_is_exact(monkeypatch, kind, l1_ratio):
    for name in ("MIN_ENTERING", "MAX_ENTERING"):  # so small a working set misses columns, which passes must find
        monkeypatch.setattr(f"hpcfs.selection.baselines.elastic_net_path.{name}", 4)
    rng = np.random.default_rng(0)
    X = stats.zscore(rng.normal(size=(150, 60)) + rng.normal(size=(150, 1)))
    y = simulate_outcome(kind, X[:, :4] @ [2, -2, 1, -1], rng)
    fit = create_fit("elastic-net", build_sample_set(X, y), l1_ratio=l1_ratio, class_weight="none")
    [path] = PassStage([fit], SERIAL_GROUP).run_to_completion()
    steps = [4, 12, 20]
    fitted = np.zeros((len(steps), path.coefficients.shape[1], 60))
    fitted[:, :, path.columns] = path.coefficients[steps]
    expected = compute_reference_path(kind, X, y, l1_ratio, path.penalties[steps] / path.penalties[0])
    np.testing.assert_allclose(fitted, expected, atol=0.01)
    assert 8 < path.losses.argmin() < len(path.losses) - 1


def test_the_elastic_nets_model_has_the_paths_coefficients(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 80)) * rng.uniform(0.1, 10, 80)
    y = stats.zscore(X[:, :5]) @ [3, 2, 1, 1, 0.5] + rng.normal(size=200)
    np.savez(tmp_path / "d.npz", X=X, y=y)
    selected = hpcfs.run(tmp_path / "d.npz", method="elastic-net", runs=0, report=False, out=tmp_path / "out").selected
    result = select_panel(METHODS["elastic-net"], create_filters(build_sample_set(X, y)))
    assert selected["feature"].tolist() == [f"feature_{column}" for column in result.columns]
    ratios = selected["coefficient"] / result.coefficients[len(result.columns)][0]
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-6)


def test_components_are_the_leading_singular_vectors():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 3)) * [3, 2, 1] @ rng.normal(size=(3, 200)) + 3 * rng.normal(size=(2500, 200))
    scores = compute_components(Preprocessor(build_sample_set(X, np.arange(2500) % 2)), 3, "standard")
    expected = np.linalg.svd(stats.zscore(X), full_matrices=False).U[:, :3]
    np.testing.assert_allclose(np.abs(scores.T @ expected) / 50, np.eye(3), atol=0.02)


def test_a_rare_outcome_in_many_rows_finds_its_features():
    X = np.random.default_rng(0).normal(size=(2100, 100))
    y = stats.rankdata(-X[:, 90] - X[:, 91]) <= 15
    assert set(hpcfs.ConsensusSelector(2, settings={"class_weight": "none"}).fit(X, y).columns_) == {90, 91}
