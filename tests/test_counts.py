"""TMM, the variance-stabilizing transformation and the filter of faint features."""

import numpy as np
import pandas as pd
import pytest

import hpcfs
from hpcfs.preprocessing import counts
from hpcfs.preprocessing.transforms import Transform


def simulate_counts(count=24, seed=0):
    """Return counts with the dispersion 0.1 + 2 / mean, and depths. Odd rows have ten genes that take many reads."""
    rng, means = np.random.default_rng(seed), np.random.default_rng(0).lognormal(4, 2, 1500)
    depths = rng.uniform(0.5, 2, count)
    rates = np.outer(depths, means)
    rates[1::2, :10] += 30_000 * depths[1::2, None]
    return rng.poisson(rng.gamma(1 / (0.1 + 1 / means), rates * (0.1 + 1 / means))).astype(float), depths


def test_the_results_are_those_of_edger_and_deseq2():
    X = simulate_counts()[0]
    factors = counts.compute_tmm_sizes(X, X[0])[1:4] / X[1:4].sum(axis=1)
    np.testing.assert_allclose(factors, [0.6373405, 1.048452, 0.6884348], rtol=1e-6)  # edgeR 3.40, with refColumn = 1
    stabilized = Transform.fit("vst", X).apply(X)[0, 10:16]
    np.testing.assert_allclose(stabilized, [4.9056, 6.692, 2.4163, 5.8625, 3.5926, 3.6983], atol=0.01)  # DESeq2 1.38
    assert counts.find_faint_features(X, X.sum(axis=1), np.arange(24) % 2, 10).sum() == 276


@pytest.mark.parametrize("name", ["tmm", "vst"])
def test_a_transform_removes_composition_and_is_frozen_in_the_model(tmp_path, name):
    (X, _), (new, _), y = simulate_counts(), simulate_counts(12, 1), np.arange(24) % 2
    transform = Transform.fit(name, X)
    levels = transform.apply(new)[:, X.mean(axis=0) > 100][:, 10:].mean(axis=1)
    assert np.ptp(levels) < 0.15  # 0.7 with log-cpm
    np.testing.assert_array_equal(transform.apply(new[3:4]), transform.apply(new)[3:4])
    job = hpcfs.run(X, y, test=(new, y[:12]), transform=name, runs=2, report=False, out=tmp_path)
    predicted = hpcfs.load_model(tmp_path).predict(new)["decision_score"]
    np.testing.assert_allclose(predicted, job.predictions.query("run == 'test'")["decision_score"])


@pytest.mark.parametrize("name", ["tmm", "log-cpm"])
def test_faint_features_are_set_aside_and_counted(tmp_path, name):
    X, y = simulate_counts()[0], np.arange(24) % 2
    X[:, :10], X[:, 20] = 50_000, 3 * y
    frame, options = pd.DataFrame(X).add_prefix("g"), {"transform": name, "runs": 2, "report": False}
    job = hpcfs.run(frame, y, out=tmp_path / "default", **options)
    assert (
        job.summary["datasets"][0]["faint_features"] == counts.find_faint_features(X, X.sum(axis=1), y, 10).sum() > 100
    )
    assert "g20" not in {*job.selected["feature"], *";".join(job.runs["features"]).split(";")}
    assert "g20" in set(hpcfs.run(frame, y, min_count=0, out=tmp_path / "kept", **options).selected["feature"])
