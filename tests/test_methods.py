import io
from dataclasses import replace
from pkgutil import resolve_name

import h5py
import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression

from hpcfs.data.arguments import build_sample_set
from hpcfs.data.dataset import FeatureTable
from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.data.targets.classes import ClassTarget
from hpcfs.parallel.groups import SERIAL_GROUP, ThreadGroup
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection import selector
from hpcfs.selection.consensus.forward_models import ForwardModels
from hpcfs.selection.filter_cache import FilterCache
from hpcfs.selection.filters.univariate import compute_f_scores
from hpcfs.selection.frogs.bars import Agglomeration
from hpcfs.selection.frogs.climbing import HillClimbing
from hpcfs.selection.frogs.sfla import FrogSearch, leap_toward
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.proxies import find_correlated_proxies
from hpcfs.selection.registry import METHODS
from hpcfs.selection.search.driver import SearchDriver
from hpcfs.selection.search.masks import memoize_scores, unpack_mask
from hpcfs.selection.search.public import Problem
from hpcfs.selection.swarm import fuzzy
from hpcfs.selection.swarm.cso import CompetitiveSwarm
from hpcfs.selection.task import SelectionTask, StageRunner
from hpcfs.storage import files

QUICK_SETTINGS = {"evaluations": 1500, "particles": 30, "frogs": 12, "memeplexes": 3, "shuffles": 2, "subsamples": 12}
SELECTING_METHODS = [name for name in METHODS if METHODS[name].selects]


def create_filter_cache(data, runner_type=StageRunner, include=(), exclude=(), workers=SERIAL_GROUP, **settings):
    training = Preprocessor(build_sample_set(data.X, data.y))
    task = SelectionTask(
        training, MethodSettings(**(QUICK_SETTINGS | settings)), workers, 0, include, exclude, runner_type()
    )
    return FilterCache(task)


def select_record(name, filters):
    return selector.select_panel(METHODS[name], filters).to_record()


def get_planted_genes(data, columns):
    """Return the number of the planted gene behind each column that has one."""
    return [name.split("_")[1] for name in data.feature_names[columns] if not name.startswith("noise")]


def round_trip_hdf5(state):
    """Return `state` after a round trip through an HDF5 file."""
    with h5py.File(io.BytesIO(files.encode_file(state))) as file:
        return files.read_record(file)


class InterruptingRunner(StageRunner):
    """Recreates each stage after every step, from its state after an HDF5 round trip."""

    def run_filter(self, name, create_stage, result_type):
        return self.run_search(create_stage)

    def run_search(self, create_stage):
        stage, steps = create_stage(), 0
        while stage.progress < 1:
            steps += 1
            assert steps < 1000, "it starts over after each interruption"
            for _ in range(steps if isinstance(stage, FrogSearch) else 1):  # frogs first replay their open shuffle
                if stage.progress < 1:
                    stage.step()
            saved, state, stage = round_trip_hdf5(stage.get_state()), round_trip_hdf5(stage.get_state()), create_stage()
            stage.set_state(state)
            np.testing.assert_equal(round_trip_hdf5(stage.get_state()), saved)  # starting over would end the same too
        return stage.get_result()


@pytest.mark.parametrize("method", SELECTING_METHODS)
def test_planted_features_are_recovered_better_than_chance(method):
    n_selected = hits = 0
    for seed in range(4):
        data = generate_planted_dataset(100, 100, informative=12, copies=0, effect=0.9, seed=seed)
        columns = select_record(method, create_filter_cache(data, evaluations=4000))["columns"]
        assert len(set(columns)) == len(columns) > 0
        n_selected, hits = n_selected + len(columns), hits + len(get_planted_genes(data, columns))
    assert stats.hypergeom.sf(hits - 1, 400, 48, n_selected) < 0.01


@pytest.mark.parametrize("method", METHODS)
def test_neither_interruptions_nor_threads_change_a_result(method):
    data = generate_planted_dataset(45, 150, classes=3)
    expected = select_record(method, create_filter_cache(data, evaluations=300))
    for changed in (
        create_filter_cache(data, InterruptingRunner, evaluations=300),
        create_filter_cache(data, workers=ThreadGroup(3), evaluations=300),
    ):
        np.testing.assert_equal(select_record(method, changed), expected)


@pytest.mark.parametrize("method", SELECTING_METHODS)
def test_forced_features_and_the_cap_hold(method):
    data = generate_planted_dataset(50, 120)
    noise = [index for index, name in enumerate(data.feature_names) if name.startswith("noise")]
    excluded = np.setdiff1d(range(120), noise)[:8]
    filters = create_filter_cache(data, include=noise[:2], exclude=excluded, max_features=4, evaluations=300)
    columns = set(select_record(method, filters)["columns"])
    assert set(noise[:2]) <= columns and len(columns) <= 4 and not columns & set(excluded)


@pytest.mark.parametrize(
    "method", ["consensus", "cso", "sfla", "lasso", "svm-rfe", "fcbf", "relieff", "f-score", "all"]
)
def test_sparse_counts_with_missing_values_constants_and_a_singleton_class(method, monkeypatch):
    monkeypatch.setattr("hpcfs.matrix.storage.MAX_DENSITY", 1)
    data = generate_planted_dataset(61, 200, effect=2.5)
    X = np.where(np.quantile(data.X, 0.8, axis=0) < data.X, np.round(data.X), 0)
    X[:, :5], X[3, 7], data.y[0] = 0, np.nan, "lone"
    data = replace(data, X=sparse.csr_array(X))
    data.X.indices, data.X.indptr = data.X.indices.astype(np.int64), data.X.indptr.astype(np.int64)
    result = select_record(method, create_filter_cache(data, evaluations=300))
    assert (
        result["columns"].min() >= 5 and 0 <= result["search_score"] <= 1 and get_planted_genes(data, result["columns"])
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("method", ["consensus", "cso", "sfla", "lasso", "svm-rfe", "fcbf", "relieff", "f-score"])
def test_subnormal_values_do_not_harm_selection(method, to_matrix):
    data = generate_planted_dataset(60, 80, effect=2.5)
    data = replace(data, X=to_matrix(np.where(np.median(data.X, axis=0) < data.X, data.X, 0) * 1e-312))
    result = select_record(method, create_filter_cache(data, evaluations=300))
    assert result["search_score"] > 0.8 and get_planted_genes(data, result["columns"])


def test_frogs_find_the_planted_genes_and_drop_their_copies():
    data = generate_planted_dataset(400, 300, informative=4, copies=3, effect=1.4, seed=1)
    X = np.hstack([data.X, data.X])  # exact copies too
    data = replace(data, X=X, features=FeatureTable(np.tile(data.feature_names, 2)))
    result = select_record("sfla", create_filter_cache(data, max_features=4))
    assert sorted(get_planted_genes(data, result["columns"])) == ["1", "2", "3", "4"]
    assert result["evaluations"] > 1000 and 0 <= result["converged_at"] <= 2


@pytest.mark.parametrize(("stop", "max_shuffles"), [({"target_score": 0.6}, 1), ({"patience": 2}, 15), ({}, 31)])
def test_frogs_stop_in_three_ways(stop, max_shuffles):
    shuffles = len(
        select_record("sfla", create_filter_cache(generate_planted_dataset(40, 60), shuffles=30, **stop))["history"]
    )
    assert shuffles <= max_shuffles and (stop or shuffles == max_shuffles)


def test_the_work_of_fica_follows_its_number_of_countries():
    data = generate_planted_dataset(45, 150)
    one, few, many = (
        select_record("fica", create_filter_cache(data, frogs=size))["evaluations"] for size in (1, 4, 24)
    )
    assert 0 < one < few < many / 3


def test_a_leap_adds_from_the_better_frog_or_removes():
    merit = [1.0] * 20
    assert leap_toward((0, 1), (5, 6), merit, [0.9, 0.1, 0.1]) == (0, 1, 5)  # a step of 0 adds one
    assert len(leap_toward((0,), tuple(range(5, 20)), merit, [0.99] * 6)) == 6
    assert len(leap_toward(tuple(range(6)), (9,), merit, [0.7] * 6)) == 3


@pytest.mark.parametrize(
    ("time", "diversity", "r1"), [(0, 0, 1), (0.5, 1, 0.1), (1, 1, 0.01), (0.25, 0, 0.75), (0.25, 0.25, 0.55)]
)
def test_fuzzy_inertia_follows_its_table(time, diversity, r1):
    assert fuzzy.compute_inertia(time, diversity) == pytest.approx(r1)


def test_the_swarm_starts_by_its_weights_moves_only_losers_and_keeps_its_budget():
    def evaluate(masks):
        sizes = np.bitwise_count(masks).sum(axis=1)
        return np.stack([sizes / 1000, sizes], axis=1)

    swarm = CompetitiveSwarm(thresholds=np.repeat([0.99, 0.8], 512))
    driver = SearchDriver(swarm, Problem(1024, budget=1025), evaluate, (0,))
    on = np.unpackbits(driver.ask().view(np.uint8), axis=1)
    assert (on[:, :512].mean(), on[:, 512:].mean()) == pytest.approx((0.01, 0.2), abs=0.006)
    assert swarm.diversity == pytest.approx(4 * swarm.positions.var(axis=1).mean(), rel=1e-3)
    driver.step()
    before, best = swarm.positions.copy(), swarm.results[:, 0].argmax()
    driver.step()
    moved = (swarm.positions != before).any(axis=(0, 2))
    assert moved.sum() == 50 and not moved[best] and swarm.positions.min() >= 0 and swarm.positions.max() <= 1
    assert driver.run_to_completion().evaluations == 1025


def test_the_forward_logistic_model_is_scikit_learns():
    data = generate_planted_dataset(80, 30)
    X, y = ((data.X - data.X.mean(axis=0)) / data.X.std(axis=0)).astype(np.float32), data.y == "tumour"
    model = ForwardModels(X.T.copy(), ClassTarget.from_labels(y), np.full((1, 80), 1 / 80), np.full(30, 0.1), 4)
    model.grow_to_size(4, np.ones(30))
    picks = model.picks[0]
    reference = LogisticRegression(C=1 / (0.1 * 80), tol=1e-8).fit(X[:, picks].astype(float), y)
    assert picks[0] == f_classif(X, y)[0].argmax()
    np.testing.assert_allclose(model._coefficients[0, 0, 1:], reference.coef_[0], atol=2e-3)


def test_the_many_class_logistic_model_is_scikit_learns():
    data = generate_planted_dataset(160, 30, informative=4, copies=0, classes=4, effect=2)
    X = ((data.X - data.X.mean(axis=0)) / data.X.std(axis=0)).astype(np.float32)
    y = Preprocessor(build_sample_set(data.X, data.y)).target.class_codes
    weights = np.random.default_rng(0).dirichlet(np.full(160, 5), 2)
    model = ForwardModels(X.T.copy(), ClassTarget.from_labels(y), weights, np.full(30, 0.01), 4)
    model.grow_to_size(4, np.ones(30))
    predicted = model.eta.argmax(axis=1)
    for _ in range(100):  # refits without adding, up to convergence
        model.add_features(np.zeros((2, 0), np.int64))
    for index, picks in enumerate(model.picks):
        assert sorted(get_planted_genes(data, picks)) == ["1", "2", "3", "4"]
        # Linear predictors are halved, which halves the coefficients and doubles their ridge.
        reference = LogisticRegression(C=1 / 0.02, tol=1e-8).fit(X[:, picks].astype(float), y, weights[index])
        np.testing.assert_allclose(model._coefficients[index, :, 1:] / 2, reference.coef_, atol=2e-3)
        assert np.mean(predicted[index] == reference.predict(X[:, picks])) > 0.9


def test_consensus_covers_every_class_and_takes_no_copies():
    data = generate_planted_dataset(110, 400, informative=11, copies=0, classes=11, effect=6, seed=2)
    keep = (data.y != "class_0") | (np.cumsum(data.y == "class_0") <= 2)
    data = replace(data, X=np.hstack([data.X, data.X]), features=FeatureTable(np.tile(data.feature_names, 2))).take(
        keep
    )
    result = get_planted_genes(data, select_record("consensus", create_filter_cache(data, n_features=10))["columns"])
    assert len(result) == len(set(result)) >= 9


def test_consensus_chooses_a_small_panel_by_itself():
    data = generate_planted_dataset(200, 500, informative=3, copies=0, effect=1.5, seed=3)
    result = select_record("consensus", create_filter_cache(data, subsamples=40))
    assert set(get_planted_genes(data, result["columns"])) == {"1", "2", "3"} and len(result["columns"]) <= 8
    assert result["vote_shares"].max() > 0.5 and len(result["order"]) == 30


def test_proxies_are_spearman_correlates():
    data = generate_planted_dataset(80, 100)
    signal, copy = (list(data.feature_names).index(name) for name in ("signal_1", "copy_1_1"))
    result = find_correlated_proxies(create_filter_cache(data), np.array([signal]))
    assert result.columns.tolist() == [[copy, -1, -1, -1, -1]]
    expected = stats.spearmanr(data.X[:, signal], data.X[:, copy]).statistic
    assert result.correlations[0, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("unit", [1, 1e-312, 1e200])
@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csc_array])
def test_f_scores_are_scikit_learns(to_matrix, unit):
    X, y = (data := generate_planted_dataset(50, 40, classes=4)).X, ClassTarget.from_labels(data.y).class_codes
    np.testing.assert_allclose(compute_f_scores(to_matrix(X * unit), y), f_classif(X, y)[0], rtol=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_svm_rfe_picks_the_same_without_a_kernel_matrix(monkeypatch, classes):
    data, method = generate_planted_dataset(300, 30, classes=classes, effect=0.6), METHODS["svm-rfe"]
    filters = FilterCache(
        SelectionTask(Preprocessor(build_sample_set(data.X[25:], data.y[25:])), MethodSettings(n_features=5))
    )
    by_kernel = selector.select_panel(method, filters).columns
    monkeypatch.setattr("hpcfs.selection.baselines.embedded.MAX_KERNEL_ROWS", 0)
    assert selector.select_panel(method, filters).columns.tolist() == by_kernel.tolist()


def test_no_search_is_another_under_a_new_name():
    data, paths = generate_planted_dataset(60, 300, informative=20, effect=0.6), {}
    for name in SELECTING_METHODS:
        result = select_record(name, create_filter_cache(data))
        if "history" in result:
            paths.setdefault((result["evaluations"], result["history"].tobytes()), []).append(name)
    assert [names for names in paths.values() if len(names) > 1] == []


@pytest.mark.parametrize("method", ["abc-de", "aco", "aco-abc", "gsa", "bqigsa", "2s-hga"])
def test_populations_learn_far_more_than_random_draws_find(method):
    target, search = np.arange(100) % 3 == 0, resolve_name(METHODS[method].arguments["search"])(particles=40)

    def score_agreement(masks):
        subsets = np.unpackbits(masks.view(np.uint8), axis=1, bitorder="little")[:, :100]
        return np.stack([(subsets == target).mean(axis=1), subsets.sum(axis=1)], axis=1)

    result = SearchDriver(search, Problem(100, 8000), score_agreement, (0,)).run_to_completion()
    assert result.score > 0.8  # 8,000 random subsets reach 0.7


def test_bars_merges_its_best_subsets_and_climbing_also_removes():
    def score_subsets(subsets):
        return np.array(
            [(len({2, 5, 7} & {*subset}) - 0.1 * len(subset) - 0.01 * min(subset), len(subset)) for subset in subsets]
        )

    def score_masks(masks):
        return score_subsets([unpack_mask(mask).tolist() for mask in masks])

    result = Agglomeration(score_subsets, 10, None).run_to_completion()
    assert result.features.tolist() == [2, 5, 7] and result.evaluations == 10 + (4 + 3 + 2) + 1
    result = HillClimbing(score_masks, np.isin(range(10), [2, 3, 9]), None).run_to_completion()
    assert result.features.tolist() == [2, 5, 7]


@pytest.mark.parametrize("method", SELECTING_METHODS)
def test_an_included_feature_may_leave_nothing_to_add(method):
    data = generate_planted_dataset(40, 30)
    data.X[:, 7] = 50 * (data.y == data.y[0]) + data.X[:, 7]
    assert (
        7 in select_record(method, create_filter_cache(data, include=[7], classifier="nb", evaluations=90))["columns"]
    )


def test_members_over_the_cap_are_truncated_and_not_emptied():
    sizes = []

    def score_by_size(masks):
        sizes.extend(np.bitwise_count(masks).sum(axis=1))
        return np.repeat(np.array(sizes[-len(masks) :], float)[:, None], 2, axis=1)

    search = resolve_name(METHODS["2s-hga"].arguments["search"])(particles=100)
    SearchDriver(search, Problem(300, 1000, 10, lambda: np.arange(300.0)), score_by_size, (0,)).run_to_completion()
    assert min(sizes) > 0 and max(sizes) == 10


def test_a_subset_is_scored_once_however_often_it_is_requested():
    scored = []

    def evaluate(masks):
        scored.extend(map(tuple, masks.tolist()))
        return masks.astype(float)

    memoized = memoize_scores(evaluate)
    for masks in np.random.default_rng(0).integers(4, size=(9, 5, 2), dtype=np.uint64):
        np.testing.assert_array_equal(memoized(masks), masks)
    assert len(scored) == len(set(scored))
