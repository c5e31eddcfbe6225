from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from running import SMALL, read_csv_rows, run_hpcfs, save_dataset
from scipy import sparse
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from hpcfs import ConsensusSelector, CSOSelector, FilterSelector, InputError, SFLASelector
from hpcfs.data.synthetic import generate_planted_dataset

SELECTORS = {
    "consensus": ConsensusSelector(random_state=7),
    "cso": CSOSelector(evaluations=600, particles=20, random_state=7),
    "sfla": SFLASelector(frogs=12, memeplexes=3, shuffles=2, random_state=7),
    "jmi": FilterSelector("jmi"),
}


@pytest.mark.parametrize("method", SELECTORS)
def test_estimator_checks_pass(method):
    results = check_estimator(SELECTORS[method], on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_selectors_give_the_panel_of_the_command_line(tmp_path):
    data = generate_planted_dataset(60, 300, classes=3)
    y = np.array([2, 10, 33])[np.unique(data.y, return_inverse=True)[1]]  # which sort differently as text
    data = replace(data, samples=replace(data.samples, labels=y.astype(str)))
    groups = np.arange(60) // 2
    np.savetxt(tmp_path / "groups.txt", groups, "%d")
    flags = ["--method", ",".join(SELECTORS), "--runs", 0, "--seed", 7, "--groups", tmp_path / "groups.txt", *SMALL]
    run_hpcfs("run", save_dataset(tmp_path / "d.npz", data), "--out", tmp_path / "out", "--no-report", *flags)
    for method, selector in SELECTORS.items():
        panel = [row["feature"] for row in read_csv_rows(tmp_path / "out/selected.csv") if row["method"] == method]
        for n_jobs in (1, 2):
            assert (
                data.feature_names[selector.set_params(n_jobs=n_jobs).fit(data.X, y, groups).columns_].tolist() == panel
            )


def test_grid_search_over_a_pipeline_of_data_frames():
    data = generate_planted_dataset(80, 200, effect=2)
    frame = pd.DataFrame(data.X, columns=data.feature_names)
    pipeline = make_pipeline(ConsensusSelector(include=["noise_1"]).set_output(transform="pandas"), RidgeClassifier())
    search = GridSearchCV(pipeline, {"consensusselector__n_features": [1, 6]}, cv=3).fit(frame, data.y)
    selector = search.best_estimator_[0]
    prefixes = [name.split("_")[0] for name in selector.transform(frame).columns]
    assert search.best_score_ > 0.9 and len(prefixes) == 6 and prefixes.count("noise") == 1
    assert selector.vote_shares_.sum() == pytest.approx(6)


def test_sparse_input_a_splitter_and_any_classifier():
    data = generate_planted_dataset(60, 40, effect=3)
    X = sparse.csr_matrix(np.where(np.median(data.X, axis=0) < data.X, data.X, 0))
    selector = CSOSelector(3, particles=10, evaluations=60, classifier=RidgeClassifier(), cv=GroupKFold(3))
    selected = selector.fit(X, data.y, groups=np.arange(60) % 6).transform(X)
    assert sparse.issparse(selected) and selected.shape[1] <= 3 and selector.search_score_ > 0.8


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        (FilterSelector("mrnr"), "did you mean 'mrmr'"),
        (ConsensusSelector(0), "n_features cannot be 0"),
        (ConsensusSelector(include=[99]), "no column index"),
        (CSOSelector(settings={"phy": 1}), "did you mean 'phi'"),
        (SFLASelector(frogs=5), "memeplexes cannot be more than frogs"),
    ],
)
def test_invalid_parameters_are_reported(selector, message):
    with pytest.raises(InputError, match=message):
        selector.fit(np.eye(6), [0, 1] * 3)
