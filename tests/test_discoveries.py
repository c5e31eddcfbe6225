"""q-values, the panel size and classifier choice of the default method, and scores by panel size."""

import numpy as np
import pandas as pd
import pytest
from running import read_results, run_hpcfs
from scipy import sparse
from test_outcomes import generate_cohort

import hpcfs as api
from hpcfs.data.arguments import build_sample_set
from hpcfs.data.samples import SampleSet
from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.parallel.groups import SERIAL_GROUP
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.filters.discoveries import QValueFit
from hpcfs.selection.passes import SingleFitStage
from hpcfs.selection.search.front import Front

pytestmark = pytest.mark.usefixtures("keep_storage")


def compute_q_values(X, y, **metadata):
    samples = build_sample_set(X, y)
    train = Preprocessor(SampleSet(samples.matrix, samples.target, **metadata))
    stage = SingleFitStage(QValueFit(train, np.ones(X.shape[1], bool), np.random.default_rng(0)), SERIAL_GROUP)
    return stage.run_to_completion().q_values


def generate_null_data(design, rng):
    """Return features, an outcome that is conditionally independent of them, and the sample metadata of `design`."""
    X, y, groups = rng.normal(size=(90, 300)), np.arange(90) % 2, np.arange(90) // 3
    if design in ("continuous", "survival"):
        return X, generate_cohort(design, 90, seed=rng.integers(1 << 30))[1], {}
    if design == "rare values and a rare class":
        return sparse.csc_array(X > 2, dtype=float), np.arange(90) < 8, {}
    if design == "groups":
        return X[groups] + X / 3, y[groups], {"groups": groups}
    if design == "pairs":
        return X[np.arange(90) // 2] + X / 3, y, {"groups": np.arange(90) // 2}
    if design == "batches":
        site = y ^ (rng.random(90) < 0.2)
        return X + 2 * site[:, None], y, {"batches": site.astype(str)}
    if design == "covariates":
        age = y + rng.normal(size=90)
        return X + age[:, None] * (np.arange(300) < 30), y, {"covariates": age[:, None]}
    return X, np.arange(90) % (6 if design == "six classes" else 2), {}


@pytest.mark.parametrize(
    "design",
    [
        *("two classes", "six classes", "continuous", "survival", "rare values and a rare class"),
        *("groups", "pairs", "batches", "covariates"),
    ],
)
def test_false_discovery_rate_is_controlled_under_the_null(design):
    rng = np.random.default_rng(0)
    trials = (generate_null_data(design, rng) for _ in range(100))
    assert sum(compute_q_values(X, y, **metadata).min() <= 0.1 for X, y, metadata in trials) <= 12


@pytest.mark.parametrize("kind", ["continuous", "survival"])
def test_planted_features_are_significant(kind):
    selector = api.ConsensusSelector(fdr=0.02, subsamples=8).fit(*generate_cohort(kind, 200, 300))
    assert sorted(selector.columns_) == np.flatnonzero(selector.q_values_ <= 0.02).tolist() == [0, 1, 2]


def test_conditional_and_paired_effects_are_significant():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 500))
    assert compute_q_values(X, X[:, 0] + 0.2 * X[:, 1] + 0.1 * rng.normal(size=100))[1] < 0.01
    y, pairs = np.arange(100) % 2, np.arange(100) // 2
    X = 5 * X[pairs] + X + 1.5 * y[:, None] * (np.arange(500) == 7)
    assert compute_q_values(X, y, groups=pairs)[7] < 0.01 < compute_q_values(X, y)[7]


@pytest.mark.parametrize("kind", ["classes", "survival"])
def test_empty_panel_is_reported(tmp_path, kind):
    X, y = generate_cohort("survival", 60, effect=0, seed=1)
    outcomes = {"y": np.arange(60) % 2} if kind == "classes" else {"time": y["time"], "event": y["event"]}
    np.savez(tmp_path / "d.npz", X=X, **outcomes)
    flags = ["--fdr", 0.01, "--method", "consensus,cso,mrmr", "--runs", 3, "--test", "d.npz", "--out", "out"]
    survival_flags = [] if kind == "classes" else ["--time", "time", "--event", "event"]
    output = run_hpcfs("run", "d.npz", *flags, *survival_flags, cwd=tmp_path)
    assert "No feature has a q-value of at most 0.01" in output and "Panel of 0: none" in output
    assert "No feature has a q-value" in (tmp_path / "out/report.html").read_text()
    assert pd.read_csv(tmp_path / "out/selected.csv").empty
    assert "no feature passed" in run_hpcfs("predict", "out", "d.npz", cwd=tmp_path, code=2)


def test_panel_size_is_independent_of_subsample_count():
    data = generate_planted_dataset(80, 300, effect=1)
    sizes = {len(api.ConsensusSelector(subsamples=count).fit(data.X, data.y).columns_) for count in (24, 96, 384)}
    assert len(sizes) == 1


def test_interacting_features_are_selected_by_nearest_neighbors(tmp_path):
    X = np.random.default_rng(0).normal(size=(500, 20))
    y = X[:, 3] * X[:, 8] > 0
    np.savez(tmp_path / "d.npz", X=X, y=y)
    flags = ["run", "d.npz", "--runs", 2, "--subsamples", 8, "--out"]
    assert "Nearest neighbours clearly beat" in run_hpcfs(*flags, "one", cwd=tmp_path)
    run_hpcfs(*flags, "three", "--no-report", ranks=3, cwd=tmp_path)
    assert read_results(tmp_path / "one") == read_results(tmp_path / "three")
    assert pd.read_csv(tmp_path / "one/runs.csv").balanced_accuracy.min() > 0.85
    assert sorted(api.load_model(tmp_path / "one").features) == ["feature_3", "feature_8"]
    assert "neighbours" not in run_hpcfs(
        *flags, "linear", "--final-classifier", "logistic", "--no-report", cwd=tmp_path
    )
    model = api.PanelClassifier(subsamples=8).fit(X[:400], y[:400])
    assert ((model.predict_proba(X[400:])[:, 1] > 0.5) == y[400:]).mean() > 0.85
    assert not api.ConsensusSelector(subsamples=8).fit(X, X[:, 3] + X[:, 8] > 0).by_neighbors_


def test_a_front_keeps_the_best_subset_of_each_size_through_a_checkpoint():
    front, restored = Front(), Front()
    subsets = [[1], [2], [1, 2], [1, 2, 3], list(range(7)), list(range(8)), []]
    front.update_best(np.array([*zip([0.6, 0.7, 0.65, 0.8, 0.9, 0.85, 1], map(len, subsets))]), subsets.__getitem__)
    restored.set_state(front.get_state())
    assert {size: subset.tolist() for size, subset in restored.get_best_subsets().items()} == {
        1: [2],
        3: [1, 2, 3],
        8: list(range(7)),
    }


def test_every_kind_of_method_has_a_front(tmp_path):
    methods = ["consensus", "cso", "sfla", "iwssr", "grasp", "lfs", "mrmr", "lasso"]
    small = {"evaluations": 400, "frogs": 20, "shuffles": 1, "subsamples": 8, "runs": 3}
    outputs = api.run(generate_planted_dataset(80, 60, effect=1), method=methods, out=tmp_path, **small)
    assert list(outputs.front.method.unique()) == methods and list((tmp_path / "figures").glob("*front.svg"))
    assert outputs.front.eval("interval_low < balanced_accuracy <= interval_high").all()
    largest = outputs.front.groupby("method").balanced_accuracy.last()
    overall = outputs.comparison.set_index("method").balanced_accuracy
    np.testing.assert_allclose(largest[["cso", "sfla", "mrmr"]], overall[["cso", "sfla", "mrmr"]])
    assert set(outputs.selected.query("q_value <= 0.1").feature) <= set(outputs.discoveries.feature) != set()
