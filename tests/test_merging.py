"""Several cohorts in one job, joined class names, and selection among measurable features."""

import numpy as np
import pandas as pd
import pytest
from test_assays import GENES, QUICK, simulate_cohort

import hpcfs
from hpcfs.data.dataset import Dataset, FeatureTable, Provenance, SampleTable
from hpcfs.readers.cohorts import merge_cohorts

MARKERS = set(GENES[100:104])


def create_cohort(name, features, X):
    samples = SampleTable(np.array(["s1", "s2"]), np.array(["ill", "well"]))
    return Dataset(np.array(X, float), samples, FeatureTable(np.array(features)), Provenance(name))


def test_identifiers_are_normalized_and_repeated_columns_averaged():
    first = create_cohort(
        "a", ["ENSG00000000003.4", "7-Sep", "TP53", "TP53#2", "1-Mar"], [[1, 2, 3, 5, 0], [6, 7, 8, np.nan, 0]]
    )
    second = create_cohort("b", ["TP53", "MARCH1", "SEPT7", "ENSG00000000003.15"], [[1, 2, 3, 4], [5, 6, 7, 8]])
    merged = merge_cohorts([first, second], [False, False], [])
    assert merged.feature_names.tolist() == ["ENSG00000000003", "SEPT7", "TP53"]
    assert merged.X.tolist() == [[1, 2, 4], [6, 7, 8], [4, 3, 1], [8, 7, 5]]
    assert merged.batches.tolist() == list("aabb") and merged.sample_names[2] == "b:s1"


def test_an_absent_taxon_is_zero():
    cohorts = create_cohort("a", ["OTU1", "OTU2"], [[1, 2], [3, 4]]), create_cohort("b", ["OTU2"], [[5], [6]])
    assert merge_cohorts(cohorts, [False, False], []).X.tolist() == [[1, 2], [3, 4], [0, 5], [0, 6]]
    shares = create_cohort("a", list("wxyz"), np.eye(4)[:2]), create_cohort("b", list("vxy"), np.eye(3)[:2])
    assert merge_cohorts(shares, [False, False], []).feature_names.tolist() == list("vwxyz")


@pytest.fixture
def files(tmp_path):
    """Log values by gene, counts with other class names, and log values by probe."""
    tables = [simulate_cohort(30, seed) for seed in range(3)]
    tables[0][0].assign(**{"class": tables[0][1]}).to_csv(tmp_path / "logs.csv")
    (2 ** tables[1][0]).round().assign(**{"class": np.where(tables[1][1] == "case", "TB", "Control")}).to_csv(
        tmp_path / "counts.csv"
    )
    tables[2][0].add_prefix("probe-").assign(**{"class": tables[2][1]}).to_csv(tmp_path / "probes.csv")
    pd.DataFrame({"ID": [f"probe-{gene}" for gene in GENES], "symbol": GENES}).to_csv(
        tmp_path / "platform.csv", index=False
    )
    return tmp_path


def test_cohorts_of_three_platforms_are_held_out_in_turn(files):
    tables = "".join(f'[[data]]\npath = "{name}.csv"\n' for name in ("logs", "counts", "probes"))
    tables += 'annotation = "platform.csv"\n'
    (files / "job.toml").write_text(f'merge = "cohorts"\nsplit = "batch"\nclass_map = ["TB=case"]\n{tables}')
    job = hpcfs.run(files / "job.toml", n_features=4, out=files / "out", threads=1)
    assert set(job.selected["feature"]) == MARKERS and len(job.runs) == 3 and job.runs["balanced_accuracy"].min() > 0.7
    assert "counts: transformed by log-cpm" in (files / "out/report.html").read_text().replace(
        "outcome from &#39;class&#39;, ", ""
    )


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ("counts.csv", {}, "only logs has the class 'case'"),
        ("probes.csv", {}, "share no feature"),
        ("counts.csv", {"class_map": ["TB=case"], "transform": "log-cpm"}, "'logs' has logarithms"),
        ("counts.csv", {"class_map": ["TB"]}, "FROM=TO"),
    ],
)
def test_cohorts_that_do_not_fit_are_refused(files, other, options, message):
    with pytest.raises(hpcfs.InputError, match=message):
        hpcfs.run([files / "logs.csv", files / other], merge="cohorts", out=files / "out", **options, **QUICK)


@pytest.mark.parametrize("form", ["list", "data", "annotation"])
def test_a_panel_has_only_measurable_features(files, form):
    genes, path = GENES[102:], files / "later.csv"
    text = {"list": "\n".join(genes), "data": simulate_cohort(5, 0)[0][genes].to_csv()}
    path.write_text(text.get(form) or "ID,Symbol\n" + "".join(f"p{gene},{gene.upper()}\n" for gene in genes))
    selected = hpcfs.run(files / "logs.csv", measurable=path, n_features=6, runs=0, out=files / "out", **QUICK).selected
    assert {"g102", "g103"} <= set(selected["feature"]) <= set(genes)
