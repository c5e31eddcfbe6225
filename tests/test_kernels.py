"""Every kernel against its reference implementation, on dense and sparse data. `make fuzz` runs these too."""

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import rankdata

import hpcfs
from hpcfs.data.arguments import build_sample_set
from hpcfs.linear.concordance import count_pairs
from hpcfs.matrix import blocks as matrix
from hpcfs.parallel.groups import ThreadGroup
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.preprocessing.ranking import compute_midranks
from hpcfs.preprocessing.steps import STEPS, fit_transform
from hpcfs.scoring.layout import CACHED_COLUMNS
from hpcfs.scoring.pieces import score_partitioned
from hpcfs.scoring.scorer import Classifier, CrossValidator, classify_samples
from hpcfs.selection.consensus.forward_models import ForwardModels
from hpcfs.selection.filters import greedy
from hpcfs.selection.filters.bins import bin_columns
from hpcfs.selection.filters.entropy import CRITERIA, compute_symmetrical_uncertainty
from hpcfs.selection.filters.univariate import run_fcbf
from hpcfs.selection.search.iwssr import IwssrRules, run_iwssr
from hpcfs.selection.search.masks import pack_masks, unpack_mask
from hpcfs.selection.search.public import Problem
from hpcfs.selection.swarm.cso import CompetitiveSwarm

pytestmark = pytest.mark.usefixtures("keep_storage")

CONTAINERS = (np.asarray, sparse.csc_array)
BOUNDARY_SIZES = [edge + step for edge in (8, 16, 64, 128, 256, 512) for step in (-1, 0, 1)]
"""Sizes around the SIMD vector widths and tile sizes."""
VALUE_GENERATORS = {
    "binary": lambda rng, shape: np.ones(shape),
    "counts": lambda rng, shape: np.minimum(rng.geometric(0.4, shape), 31),
    "signed": lambda rng, shape: rng.integers(-2, 3, shape),
    "negative": lambda rng, shape: -rng.integers(1, 6, shape),
    "spread": lambda rng, shape: rng.integers(-31, 32, shape),
}
"""Small integers, so that distances are exact in single precision and tie as in the reference."""
TOLERANCE = 1e-6

seeds = st.integers(0, 2**31)


def generate_dataset(
    seed, rows=BOUNDARY_SIZES, columns=(1, 2, 3, *BOUNDARY_SIZES), classes=(2, 2, 3, 5, 17), missing=False
):
    """Return random X and y. Some columns are dense, constant or duplicates, and each class has at least two rows."""
    rng = np.random.default_rng(seed)
    shape = rng.choice(rows), rng.choice(columns)
    count = min(rng.choice(classes), shape[0] // 2)
    others = rng.choice(count, shape[0] - 2 * count, p=rng.dirichlet(np.ones(count)))
    y = rng.permutation(np.append(np.arange(2 * count) % count, others))
    density = np.full(shape[1], rng.choice([0.02, 0.02, 0.06, 0.2, 0.6, 1]))
    density[rng.integers(shape[1], size=3)] = rng.choice([0, 0.5, 0.8, 0.95, 1], 3)
    by_class = rng.uniform(0.3, 1, (count, shape[1]))[y] ** rng.integers(2)
    X = (
        VALUE_GENERATORS[rng.choice(list(VALUE_GENERATORS))](rng, shape) * (rng.random(shape) < density * by_class)
        + 0.0
    )
    X[:, rng.integers(shape[1])] = X[:, rng.integers(shape[1])]
    if missing:
        X[rng.random(shape) < rng.choice([0, 0.02])] = np.nan
    return X, y


def build_folds(y, count=3):
    """Return `count` round-robin stratified splits of `y`, so that every fold trains on every class."""
    fold = np.argsort(np.argsort(y, kind="stable")) % count
    return [(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in range(count)]


def compute_reference_codes(X, bins):
    return np.stack([naive.bin_column(column, bins) for column in X.T], axis=1)


def scale_rows(train, target, method):
    return fit_transform([method], train) if target is train else STEPS[method].fit(train).transform(target)


def compute_codes(X, y, bins):
    train = Preprocessor(build_sample_set(X, y), "median")
    return bin_columns(train, np.arange(X.shape[1]), bins)


@given(seeds, st.sampled_from([2, 3, 4, 9, 64]))
def test_bins(seed, bins):
    X, y = generate_dataset(seed, columns=(1, 17, 65), missing=True)
    dense, from_sparse = (matrix.to_dense(compute_codes(container(X), y, bins)) for container in CONTAINERS)
    np.testing.assert_array_equal(from_sparse, dense)
    for actual, expected in zip(dense.T, compute_reference_codes(naive.impute_median(X), bins).T):
        assert len(set(zip(actual, expected))) == len(set(actual)) == len(set(expected))


@pytest.mark.parametrize("criterion", CRITERIA)
@given(seeds, st.sampled_from([2, 3, 3, 4, 7]))
def test_information_filters(criterion, seed, bins):
    X, y = generate_dataset(seed, missing=True)
    picks, from_sparse = (
        hpcfs.rank_features(container(X), y, criterion, bins=bins).tolist() for container in CONTAINERS
    )
    codes = compute_reference_codes(naive.impute_median(X), bins)
    assert from_sparse == picks and sorted(picks) == np.flatnonzero(np.ptp(codes, axis=0)).tolist()
    for step in range(min(4, len(picks))):
        scores = naive.compute_criterion_scores(codes, y, criterion, picks[:step])
        assert scores[picks[step]] > scores[picks[step:]].max() - TOLERANCE


@pytest.mark.parametrize("criterion", CRITERIA)
def test_rankings_match_on_sparse_counts_with_dense_columns(criterion):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, y = rng.poisson(0.02, (200, 500)), np.arange(200) % 2
        X[:, :2] = rng.poisson(2 + y[:, None], (200, 2))
        dense, from_sparse = (hpcfs.rank_features(container(X), y, criterion).tolist() for container in CONTAINERS)
        assert from_sparse == dense


@given(seeds, st.integers(2, 7), st.sampled_from(CONTAINERS))
def test_parallel_ranking_matches_serial(seed, n_workers, container):
    X, y = generate_dataset(seed)
    codes = compute_codes(container(X), y, 3)
    serial = greedy.GreedyRanking(codes, y, CRITERIA, 6).run_to_completion().picks
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(greedy, "WORK_PER_MESSAGE", 0)
        parallel = greedy.GreedyRanking(codes, y, CRITERIA, 6, ThreadGroup(n_workers)).run_to_completion().picks
    np.testing.assert_array_equal(parallel, serial)


@given(seeds, st.integers(2, 5))
def test_symmetrical_uncertainty_and_fcbf(seed, bins):
    X, y = generate_dataset(seed)
    X = np.column_stack([X[:, np.ptp(X, axis=0) > 0], np.arange(len(y)) % 2])  # callers leave out constants
    codes = compute_reference_codes(X, bins)
    relevance = naive.compute_symmetrical_uncertainty(codes.T, y)
    dense, from_sparse = (compute_codes(container(X), y, bins) for container in CONTAINERS)
    for actual in (dense, from_sparse):
        np.testing.assert_allclose(compute_symmetrical_uncertainty(actual, y), relevance, atol=TOLERANCE)
    selected = run_fcbf(dense, y, 5)
    np.testing.assert_array_equal(run_fcbf(from_sparse, y, 5), selected)
    margins = np.ones(len(relevance))  # relevance minus the maximum redundancy with a selected column
    for column in selected:
        assert (
            margins[column] > -TOLERANCE
            and relevance[column] > relevance[margins > TOLERANCE].max(initial=0) - TOLERANCE
        )
        margins = np.minimum(margins, relevance - naive.compute_symmetrical_uncertainty(codes.T, codes[:, column]))
    assert len(selected) == 5 or margins.max() < TOLERANCE


def set_power_of_two_ranges(X, y):
    """Replace two rows of `X` so that each column's range is a power of two and scaling is exact."""
    low, high = np.fmin.reduce(X, initial=0), np.fmax.reduce(X, initial=0)
    top = low + np.where(high > low, 2 ** np.ceil(np.log2(np.maximum(high - low, 1))), 0)
    return np.vstack([X[2:], low, top]), y


@given(seeds, st.sampled_from([1, 3, 10]), st.sampled_from([np.float64, np.float32]))
def test_relieff(seed, neighbors, dtype):
    X, y = set_power_of_two_ranges(*generate_dataset(seed, rows=BOUNDARY_SIZES[:-3], missing=True))
    expected = naive.compute_relieff(naive.impute_median(X), y, neighbors)
    for container in CONTAINERS:
        np.testing.assert_allclose(hpcfs.relieff(container(X.astype(dtype)), y, neighbors), expected, atol=TOLERANCE)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("dtype", "unit"), [(np.float64, 2.0**-1040), (np.float64, 2.0**1000), (np.float32, 2.0**-140)]
)
def test_results_are_invariant_to_column_scale(container, dtype, unit):
    rng = np.random.default_rng(0)
    X, y = set_power_of_two_ranges(rng.integers(-9, 9, (40, 6)) * (rng.random((40, 6)) < 0.7), np.arange(40) % 2)
    baseline, extreme = container(X.astype(dtype)), container((X * [unit, unit, unit, 1, 1, 1]).astype(dtype))
    np.testing.assert_allclose(hpcfs.relieff(extreme, y), hpcfs.relieff(baseline, y), atol=TOLERANCE)
    assert hpcfs.rank_features(extreme, y, "jmi").tolist() == hpcfs.rank_features(baseline, y, "jmi").tolist()
    for method in ("standard", "rank"):
        np.testing.assert_allclose(
            *(matrix.to_dense(scale_rows(data, data, method)) for data in (extreme, baseline)), atol=1e-12
        )


def test_extreme_test_values_are_classified():
    train, held_out = np.array([[1.0], [2], [8], [9]]) * 1e-312, np.array([[-1.0], [1]])
    scaled = scale_rows(train, train, "standard"), scale_rows(train, held_out, "standard")
    assert classify_samples(Classifier("svm"), scaled[0], np.array([0, 0, 1, 1]), scaled[1])[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("method", "reference"), [("standard", naive.standardize_columns), ("rank", naive.rank_columns)]
)
@given(seeds)
def test_scaling_of_training_and_held_out_rows(method, reference, seed):
    X, y = generate_dataset(seed, columns=(1, 9, 33), missing=True)
    X, held_out = X[3:], np.nan_to_num(X[:3]) * [[1], [-1.5], [40]]
    imputed = naive.impute_median(X)
    for container in CONTAINERS:
        train = Preprocessor(build_sample_set(container(X), np.arange(len(y) - 3) % 2), "median").transform_columns(
            np.arange(X.shape[1])
        )
        shift = reference(imputed, 0 * imputed[:1]) if sparse.issparse(train) else 0  # sparse zeros stay zero
        for target, values in [(train, imputed), (container(held_out), held_out)]:
            np.testing.assert_allclose(
                matrix.to_dense(scale_rows(train, target, method)), reference(imputed, values) - shift, atol=1e-9
            )


@pytest.mark.parametrize(("method", "reference"), [("median", np.nanmedian), ("mean", np.nanmean)])
@given(seeds)
def test_imputation_matches_numpy(method, reference, seed):
    X = generate_dataset(seed, columns=(1, 9, 33), missing=True)[0]
    expected = [reference(column) if not np.isnan(column).all() else 0 for column in X.T]
    for container in CONTAINERS:
        imputed = STEPS[method].fit(container(X)).transform(container(np.full((1, X.shape[1]), np.nan)))
        np.testing.assert_allclose(matrix.to_dense(imputed)[0], expected, atol=1e-12)


def compute_score_bounds(X, y, bounds):
    """Return bounds on the balanced accuracy, given `bounds(X, y, X_test)` on the class scores."""
    always_correct, maybe_correct = np.zeros((2, len(y)), bool)
    for train, test in build_folds(y):
        lower, upper = bounds(X[train], y[train], X[test])
        is_true_class = np.eye(y.max() + 1, dtype=bool)[y[test]]
        always_correct[test] = lower[is_true_class] > np.where(is_true_class, -np.inf, upper).max(axis=1)
        maybe_correct[test] = upper[is_true_class] >= np.where(is_true_class, -np.inf, lower).max(axis=1)
    low, high = (np.mean(np.bincount(y, correct) / np.bincount(y)) for correct in (always_correct, maybe_correct))
    return low - TOLERANCE, high + TOLERANCE


def check_score(X, y, name, bounds, **settings):
    low, high = compute_score_bounds(X, y, bounds)
    for container in CONTAINERS:
        score = hpcfs.Fitness(container(X), y, name, build_folds(y), scale="none", **settings)(range(X.shape[1]))
        assert low < score < high


def compute_svm_bounds(X, y, X_test):
    return naive.compute_svm_vote_bounds(X, y, X_test, tolerance=0.05)


def compute_rounding_bounds(scores):
    slack = TOLERANCE * (1e-2 + np.abs(scores))
    return scores - slack, scores + slack


@given(seeds, st.sampled_from([1, 2, 5, 5, 16, 40]))
def test_knn(seed, k):
    X, y = (
        generate_dataset(seed, rows=BOUNDARY_SIZES[:-3])
        if seed % 8
        else generate_dataset(seed, rows=(512, 1023, 1025), columns=(3, 17, 130))
    )
    check_score(X, y, "knn", lambda *fold: compute_rounding_bounds(naive.compute_knn_votes(*fold, k)), n_neighbors=k)
    train, test = build_folds(y)[0]
    votes = naive.compute_knn_votes(X[train], y[train], X[test], k)
    for container in CONTAINERS:
        fractions = classify_samples(Classifier("knn", neighbors=k), container(X[train]), y[train], container(X[test]))[
            1
        ]
        np.testing.assert_allclose(fractions, votes / votes.sum(axis=1, keepdims=True), atol=TOLERANCE)


@given(seeds, st.sampled_from([(1, 60), (1, 67), (2, 129), (5, 300), (5, 311)]))
def test_knn_with_row_screening(seed, case):
    k, rows = case
    X, y = generate_dataset(seed, rows=(rows,), columns=(1, 3, 17))
    check_score(X, y, "knn", lambda *fold: compute_rounding_bounds(naive.compute_knn_votes(*fold, k)), n_neighbors=k)


@given(seeds, st.sampled_from(CONTAINERS), st.sampled_from([5, 9, 40]))
def test_partitioned_knn_matches_serial(seed, container, workers):
    X, y = generate_dataset(seed, rows=BOUNDARY_SIZES[:-3], columns=(3, 17, 130))
    subsets = np.random.default_rng(seed).random((4, X.shape[1])) < [[0], [0.1], [0.5], [1]]
    forced = pack_masks(np.arange(X.shape[1])[None] < seed % 2)[0]
    scorer, expected, group = create_scorer(container(X), y, "knn"), np.empty((4, 2)), ThreadGroup(workers)
    scorer.score_masks(pack_masks(subsets), forced, expected)
    np.testing.assert_array_equal(score_partitioned(scorer, pack_masks(subsets), forced, group), expected)
    group.close()


@given(seeds)
def test_dlda(seed):
    check_score(
        *generate_dataset(seed), "dlda", lambda *fold: compute_rounding_bounds(naive.compute_dlda_scores(*fold))
    )


@given(seeds)
def test_svm_scores(seed):
    X, y = generate_dataset(seed, rows=BOUNDARY_SIZES[:-3], columns=(1, 2, *BOUNDARY_SIZES[:-6]), classes=(2, 2, 3, 6))
    check_score(X / max(1, np.abs(X).max()), y, "svm", compute_svm_bounds)


@given(seeds, st.sampled_from([0.01, 1, 30]))
def test_svm_solvers_reach_the_minimum_loss(seed, cost):
    X, y = generate_dataset(
        seed, columns=(1, 2, *BOUNDARY_SIZES[:-9]), classes=(2,)
    )  # many rows select Newton's method
    X /= max(1, np.abs(X).max())
    minimum = naive.compute_svm_loss(X, y, cost, *naive.fit_svm(X, y, cost))
    probes = np.eye(X.shape[1] + 1, X.shape[1])  # their decisions are w + b, and then b
    for container in CONTAINERS:
        decisions = classify_samples(Classifier("svm", cost=cost), container(X), y, container(probes))[1][:, 1]
        loss = naive.compute_svm_loss(X, y, cost, decisions[:-1] - decisions[-1], decisions[-1])
        assert loss < minimum + 1e-3 * (minimum + cost * len(y))  # each row's margin may be off by the tolerance


@pytest.mark.parametrize(("rows", "classes", "n_features"), [(900, 2, 7), (1500, 3, 4), (120, 6, 3), (200, 8, 16)])
def test_svm_scores_with_many_rows_or_classes(rows, classes, n_features):
    rng, y = np.random.default_rng(rows), np.arange(rows) % classes
    X = rng.normal(size=(rows, n_features)) + 0.6 * rng.normal(size=(classes, n_features))[y]
    low, high = compute_score_bounds(X, y, lambda *fold: naive.compute_svm_vote_bounds(*fold, tolerance=0.003))
    assert low < create_scorer(X, y, "svm").compute_scores(np.arange(n_features))[-1] < high


def test_knn_without_distance_cache():
    rng, y = np.random.default_rng(0), np.arange(4200) % 2
    X = rng.normal(size=(4200, 3)) + y[:, None]
    votes = naive.compute_knn_votes(X[:4150], y[:4150], X[4150:], 5)
    np.testing.assert_allclose(
        classify_samples(Classifier(), X[:4150], y[:4150], X[4150:])[1],
        votes / votes.sum(axis=1)[:, None],
        atol=TOLERANCE,
    )


@given(seeds, st.sampled_from([2, 4]))
def test_forward_selection_matches_reference(seed, classes):
    rng, y = np.random.default_rng(seed), np.arange(45) % classes
    X = (rng.normal(size=(150, 45)) + rng.normal(size=(150, classes))[:, y] * rng.random((150, 1))).astype(np.float32)
    target, ridges, weights = (
        build_sample_set(X.T, y).target,
        rng.uniform(0.05, 0.3, 150),
        rng.dirichlet(np.ones(45), 2),
    )
    models = ForwardModels(X, target, weights, ridges, 6)
    models.grow_to_size(6, np.ones(150))
    assert models.picks.tolist() == [naive.select_forward(X, target, row, ridges, 6) for row in weights]


def test_ranks_of_values_that_differ_in_their_last_bits():
    X = 1 + np.random.default_rng(0).integers(-9, 9, (70, 3)) * np.finfo(float).eps * [1, -1, 1] - [0, 2, 1]
    np.testing.assert_array_equal(compute_midranks(X), rankdata(X, axis=0) - 0.5)


def create_scorer(X, y, name):
    return CrossValidator(Classifier(name), y, build_folds(y), "balanced_accuracy").create_scorer(X)


@given(seeds, st.sampled_from(CONTAINERS))
def test_mask_scores_match_column_scores(seed, container):
    X, y = generate_dataset(seed, rows=BOUNDARY_SIZES[:9])
    rng, scorer = np.random.default_rng(seed), create_scorer(container(X), y, "knn")
    chosen = rng.random((4, X.shape[1])) < [[0], [0.05], [0.5], [1]]
    forced = np.arange(X.shape[1]) >= X.shape[1] - rng.integers(3)
    free, out = chosen[:, ~forced], np.empty((4, 2))
    scorer.score_masks(pack_masks(free), pack_masks(forced[None])[0], out)
    fitness = hpcfs.Fitness(container(X), y, cv=build_folds(y), scale="none")
    assert out.tolist() == [[fitness(mask), mask.sum()] for mask in chosen | forced]


@given(seeds, st.sampled_from(CONTAINERS), st.sampled_from([1, 3, 99]), st.integers(0, 3), st.booleans())
def test_iwssr(seed, container, max_size, wins, replace):
    def evaluate(columns):
        scores = scorer.compute_scores(np.sort(columns))
        return scores[-1], scores[:-1]

    X, y = generate_dataset(seed, rows=BOUNDARY_SIZES[:12], columns=(1, 9, 40))
    scorer, order = create_scorer(container(X), y, "knn"), np.random.default_rng(seed).permutation(X.shape[1])
    selected, n_evaluations = naive.run_iwssr(order.tolist(), evaluate, wins, replace, max_size)
    result = run_iwssr(scorer, order[:1], order[1:], IwssrRules(max_size, wins, replace))
    assert (sorted(result.selected), result.n_evaluations + 1, result.score) == (
        selected,
        n_evaluations,
        evaluate(selected)[0],
    )


@given(seeds, st.sampled_from(CONTAINERS), st.sampled_from(["dlda", "nb"]))
def test_cached_terms_do_not_change_scores(seed, container, name):
    X, y = generate_dataset(
        seed, rows=BOUNDARY_SIZES[:12], columns=(3, CACHED_COLUMNS + 9)
    )  # some columns collide in the cache
    subsets = np.random.default_rng(seed).random((8, X.shape[1])) < 0.5
    subsets[:, 0] = True
    scorer, result = create_scorer(container(X), y, name), np.empty((len(subsets), 2))
    scorer.score_masks(pack_masks(subsets), 0 * pack_masks(subsets)[0], result)
    assert result[:, 0].tolist() == [scorer.compute_scores(np.flatnonzero(subset))[-1] for subset in subsets]
    if name == "dlda":
        low, high = compute_score_bounds(
            X[:, subsets[-1]], y, lambda *fold: compute_rounding_bounds(naive.compute_dlda_scores(*fold))
        )
        assert low < result[-1, 0] < high


@given(seeds, st.sampled_from(BOUNDARY_SIZES[3:12]), st.integers(2, 3))
def test_iwssr_with_warm_started_svm(seed, rows, classes):
    """Check only the final score, because a row on the decision boundary can change the course of the sweep."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % classes
    X = rng.normal(size=(rows, 40)) + 0.4 * rng.normal(size=(classes, 40))[y]
    result = run_iwssr(create_scorer(X, y, "svm"), np.arange(1), np.arange(1, 40), IwssrRules(min_fold_wins=1))
    low, high = compute_score_bounds(X[:, result.selected], y, compute_svm_bounds)
    assert low < result.score < high


@given(seeds, st.sampled_from([1, *BOUNDARY_SIZES]), st.integers(4, 17))
def test_swarm_moves(seed, n_features, particles):
    def to_particle_rows(blocks):
        return blocks.swapaxes(0, 1).reshape(particles, -1)[:, :n_features].astype(np.float64)

    rng = np.random.default_rng(seed)
    thresholds = rng.random(n_features).astype(np.float32)
    swarm = CompetitiveSwarm(thresholds=thresholds, particles=particles, phi=0.3)
    swarm.start(Problem(n_features, budget=1000), rng)
    initial_pairs = np.stack([np.full(particles, -1), np.arange(particles)], axis=1)
    for pairs in [initial_pairs, *(rng.permutation(particles)[: particles // 2 * 2].reshape(-1, 2) for _ in range(2))]:
        keys, r1 = rng.integers(1 << 32, size=pairs.shape, dtype=np.uint32), rng.random(len(pairs))
        x, v = naive.move_swarm(
            to_particle_rows(swarm.positions), to_particle_rows(swarm.velocities), pairs, keys, r1, 0.3
        )
        masks = swarm.move_losers(pairs, keys, r1)
        np.testing.assert_allclose(
            [to_particle_rows(swarm.positions), to_particle_rows(swarm.velocities)], [x, v], atol=TOLERANCE
        )
        assert swarm.diversity == pytest.approx(4 * x.var(axis=0).mean(), abs=1e-5)
        for mask, position in zip(masks, to_particle_rows(swarm.positions)[pairs[:, 1]]):
            np.testing.assert_array_equal(unpack_mask(mask), np.flatnonzero(position > thresholds))


@given(seeds, st.booleans())
def test_ridge_and_cox_fitness_equal_other_libraries(seed, survival):
    X, _ = generate_dataset(seed, rows=(31, 32, 33, 65), columns=(1, 2, 7, 17, 70))
    rng = np.random.default_rng(seed)
    X = X + rng.normal(size=X.shape) * (X != 0) / 10
    X[:, 0] = rng.normal(size=len(X))  # so that no two risks are equal
    y, penalty = X[:, 0] + rng.normal(size=len(X)), 2 * X.var(axis=0).sum()
    splits = [(np.flatnonzero(fold), np.flatnonzero(~fold)) for fold in np.arange(len(X)) % 3 != np.c_[:3]]
    if survival:
        y = np.array(list(zip(np.arange(len(X)) % 4 > 0, np.exp(y).round())), [("event", bool), ("time", float)])
    expected = (naive.compute_cox_concordance if survival else naive.compute_ridge_r2)(X, y, splits, penalty)
    for container in CONTAINERS:
        result = hpcfs.Fitness(container(X), y, cv=splits, scale="none")(np.arange(X.shape[1]))
        assert result == pytest.approx(expected, abs=0.012 if survival else 0.002)


@given(st.integers(0, 2**32 - 1), st.integers(1, 40), st.integers(1, 50))
def test_pair_counts_match_the_reference_with_tied_times_and_risks(seed, row_count, distinct_count):
    rng = np.random.default_rng(seed)
    times, risks = rng.integers(distinct_count, size=(2, row_count)).astype(float)
    weights = rng.integers(2, size=row_count) * rng.uniform(1, 3, row_count)
    np.testing.assert_allclose(count_pairs(weights, times, risks), naive.count_pairs(weights, times, risks), atol=1e-9)
