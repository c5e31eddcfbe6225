"""Matching new samples to the training features: files, DataFrames and Datasets follow one rule."""

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed

import hpcfs
from hpcfs import InputError
from hpcfs.matrix import blocks as matrix
from hpcfs.readers.in_memory import convert_new_samples, to_dataset
from hpcfs.readers.matching import ExpectedFeatures, load_new_samples
from hpcfs.readers.options import ReadOptions

VALUES = np.random.default_rng(0).normal(size=(8, 3)).round(2)
COUNTS = np.random.default_rng(0).poisson(30, (8, 3))
GENOTYPES = np.random.default_rng(0).integers(0, 3, (8, 3)).astype(float)
GENOTYPES[0, 0] = np.nan


def create_expected(names, indices=None, feature_count=9, required=None):
    return ExpectedFeatures(names, np.array(indices or range(len(names))), feature_count, True, None, required)


@pytest.fixture(params=["file", "frame", "dataset"])
def match_features(request, write):
    def match_columns(values, names, expected):
        frame = pd.DataFrame(values, pd.Index([f"s{row}" for row in range(8)], name="sample"), names)
        frame = frame.assign(label=["a", "b"] * 4)
        path = write(frame.to_csv())
        if request.param == "file":
            return load_new_samples(str(path), ReadOptions(), expected)
        return convert_new_samples(
            frame if request.param == "frame" else to_dataset(frame, {"label": "label"}), expected, [], None
        )

    return match_columns


@pytest.mark.parametrize(
    ("training_name", "new_name"),
    [("EGFR", "egfr"), ("EGFR", "EGFR "), ("EGFR ", "EGFR"), ("IL 6", "IL  6"), ("miR-21", "miR.21")],
)
def test_names_match_in_any_spelling(match_features, training_name, new_name):
    data = match_features(VALUES, ["TP53", new_name, "KRAS"], create_expected([training_name, "TP53"]))
    np.testing.assert_array_equal(data.X, VALUES[:, [1, 0]])


def test_names_with_opposite_signs_do_not_match(match_features):
    with pytest.raises(InputError, match=r"lacks 1 of the 2 features needed: 'CD4\+'.*empty cells"):
        match_features(VALUES, ["CD4-", "CD8", "CD3"], create_expected(["CD4+", "CD8"]))


def test_duplicate_marker_column_is_rejected(match_features):
    with pytest.raises(InputError, match="2 columns are named 'g0'"):
        match_features(VALUES, ["g0", "g0", "g1"], create_expected(["g0", "g1"]))
    np.testing.assert_array_equal(match_features(VALUES, ["g0", "g0", "g1"], create_expected(["g1"])).X, VALUES[:, [2]])


@pytest.mark.parametrize(
    ("expected", "expected_columns"),
    [(create_expected(["g0#2"], [1], 3), [1]), (create_expected(["g0", "g0#2"], [4, 7]), [0, 1])],
)
def test_duplicates_of_the_training_data_match_by_order_with_a_warning(match_features, expected, expected_columns):
    data = match_features(VALUES, ["g0", "g0", "g1"], expected)
    np.testing.assert_array_equal(data.X, VALUES[:, expected_columns])
    assert "Several columns are named 'g0'" in data.warnings[0]


def test_numbered_names_match_an_unnamed_matrix_by_position():
    expected = create_expected(["feature_1", "feature_2"], [0, 1], 3)
    np.testing.assert_array_equal(convert_new_samples(VALUES, expected, [], None).X, VALUES[:, :2])


def test_variants_without_ids_do_not_match_a_different_set(match_features):
    with pytest.raises(InputError, match="set-all-var-ids"):
        match_features(GENOTYPES, ["._A"] * 3, create_expected(["._A#2"], [1], 4))


def test_other_allele_is_counted_as_two_minus_x(match_features):
    data = match_features(GENOTYPES, ["rs1_G", "rs2_C", "rs3_T(/C)"], create_expected(["rs1_A", "rs2_C", "rs3_C"]))
    np.testing.assert_array_equal(data.X, np.where([True, False, True], 2 - GENOTYPES, GENOTYPES))
    assert "other allele of 'rs1_A', 'rs3_C'" in data.warnings[0]


@pytest.mark.parametrize(
    ("values", "names", "training_name", "message"),
    [
        (GENOTYPES, ["rs1_T", "b", "c"], "rs1_A", r"rs1_T for rs1_A.*A/T"),
        (GENOTYPES, ["rs1_G(/C)", "b", "c"], "rs1_A", "third allele"),
        (GENOTYPES, ["HLA_C", "b", "c"], "HLA_A", "lacks 1"),
        (GENOTYPES, ["rs1_G", "rs1_C", "c"], "rs1_A", "lacks 1"),
        (COUNTS, ["rs1_G", "b", "c"], "rs1_A", "beyond 0 to 2"),
    ],
)
def test_unproven_alleles_are_rejected(match_features, values, names, training_name, message):
    with pytest.raises(InputError, match=message):
        match_features(values, names, create_expected([training_name]))


def test_bed_alleles_resolve_a_swap_and_ambiguous_pairs_warn(tmp_path):
    genotypes = GENOTYPES * [1, 1, 0]
    properties = {"sid": ["v1", "v2", "v3"], "allele_1": ["G", "T", "0"], "allele_2": ["A", "A", "C"]}
    to_bed(path := tmp_path / "new.bed", genotypes, properties)
    data = load_new_samples(str(path), ReadOptions(), create_expected(["v1_A", "v2_A", "v3_C"]))
    np.testing.assert_array_equal(data.X, 2 - genotypes)
    assert "'v2' are an A/T or C/G pair" in data.warnings[1]
    with pytest.raises(InputError, match="v1_G for v1_C"):
        load_new_samples(str(path), ReadOptions(), create_expected(["v1_C"]))


@pytest.mark.parametrize("prefix", ["otu", "k__Bacteria;g__G"])
@pytest.mark.parametrize("values", [COUNTS, COUNTS / 7])
def test_absent_taxon_is_zero(match_features, prefix, values):
    names = [f"{prefix}{number}" for number in range(4)]
    data = match_features(values, names[1:], create_expected([names[2], names[0], names[1]]))
    np.testing.assert_allclose(data.X, np.c_[values[:, 1], np.zeros(8), values[:, 0]])
    assert "count as zero" in data.warnings[0] and data.features.training_columns.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(match_features(values, names[1:], create_expected(names[:1])).X, np.zeros((8, 1)))


def test_absent_taxon_is_zero_in_a_qiime_table_whatever_its_name(write):
    path = write(pd.DataFrame(COUNTS.T, pd.Index(["11", "12", "13"], name="#OTU ID")).add_prefix("s").to_csv(sep="\t"))
    data = load_new_samples(str(path), ReadOptions(), create_expected(["10", "13"]))
    np.testing.assert_array_equal(matrix.to_dense(data.X), np.c_[np.zeros(8), COUNTS[:, 2]])


def test_taxa_are_not_zero_in_log_ratios_or_under_other_names(match_features):
    with pytest.raises(InputError, match="lacks 1 of the 2"):
        match_features(VALUES, ["otu1", "otu2", "otu3"], create_expected(["otu0", "otu1"]))
    with pytest.raises(InputError, match="lacks 1 of the 1"):
        match_features(COUNTS, ["otu1", "otu2", "otu3"], create_expected(["g__Prevotella"]))


def test_empty_taxon_column_causes_a_warning(match_features):
    data = match_features(COUNTS * [np.nan, 1, 1], ["otu0", "otu1", "otu2"], create_expected(["otu0", "otu1"]))
    assert "write zeros" in data.warnings[0]


@pytest.mark.parametrize("values", [COUNTS, COUNTS / COUNTS.sum(axis=1, keepdims=True)])
def test_absent_count_of_a_gene_is_rejected_with_advice_to_add_zeros(match_features, values):
    with pytest.raises(InputError, match="add them as zeros") as error:
        match_features(values, ["TP53", "KRAS", "MYC"], create_expected(["TP53", "KRAS", "EGFR"]))
    assert "empty" not in str(error.value)
    data = match_features(values, ["TP53", "KRAS", "MYC"], create_expected(["TP53", "KRAS", "EGFR"], required=[0]))
    assert data.features.training_columns.tolist() == [0, 1] and "taken as unmeasured" in data.warnings[0]


def test_arff_codes_do_not_depend_on_declaration_order(write):
    def write_arff(values, rows):
        header = f"@relation r\n@attribute smoker {{{values}}}\n@attribute x real\n@attribute class {{a,b}}\n@data\n"
        return str(write(header + rows, "data.arff"))

    dense_rows, sparse_rows = "yes,1,a\nno,2,b\n?,3,a\n", "{1 1}\n{0 no,1 2,2 b}\n{0 ?,1 3}\n"
    for values, rows in (("no,yes", dense_rows), ("yes,no", dense_rows), ("yes,no", sparse_rows)):
        np.testing.assert_array_equal(matrix.to_dense(hpcfs.load(write_arff(values, rows)).X)[:, 0], [1, 0, np.nan])
    released = create_expected(["smoker", "x"])._replace(uses_declaration_order=True)
    data = load_new_samples(write_arff("yes,no", dense_rows), ReadOptions(), released)
    np.testing.assert_array_equal(data.X, [[0, 1], [1, 2], [np.nan, 3]])


@pytest.mark.parametrize("site_names", [("A", "B"), (1, 2)])
def test_in_memory_test_set_gets_batch_group_and_drop(tmp_path, write, site_names):
    y, site = np.arange(120) % 2, np.arange(120) // 2 % 2
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)) + 5 * site[:, None]).add_prefix("g")
    frame = frame.assign(g0=frame.g0 + 3 * y, status=np.where(y, "case", "control"), site=np.array(site_names)[site])
    frame = frame.assign(donor=[f"d{row // 2}" for row in range(120)], operator="kim")
    settings = {"label": "status", "batch": "site", "group": "donor", "drop": ["operator"], "method": "f-score"}
    settings |= {"n_features": 1, "runs": 0, "report": False, "threads": 1}
    paths = [write(part.to_csv(index=False), name) for part, name in ((frame[:80], "a.csv"), (frame[80:], "b.csv"))]
    expected = hpcfs.run(paths[0], test=paths[1], out=tmp_path / "files", **settings).predictions
    actual = hpcfs.run(frame[:80], test=frame[80:], out=tmp_path / "frames", **settings).predictions
    assert actual.predicted_class.tolist() == expected.predicted_class.tolist()
    assert (actual.predicted_class == actual.true_class).mean() > 0.85


def test_frame_takes_two_time_columns_and_several_event_values():
    frame = pd.DataFrame(VALUES).add_prefix("g").assign(state=["DOD", "DOC", "NED", "NED"] * 2)
    is_event, times = frame.state != "NED", np.arange(1.0, 9)
    frame = frame.assign(a=np.where(is_event, times, np.nan), b=np.where(is_event, np.nan, times))
    for time in (["a", "b"], frame[["a", "b"]], (frame.b, frame.a)):
        data = to_dataset(frame, {"time": time, "event": "state", "event_value": ["DOD", "DOC"]})
        assert data.y.tolist() == list(zip(is_event, times)) and data.features.names.tolist() == ["g0", "g1", "g2"]


def test_frame_of_start_stop_rows_is_rejected():
    rng = np.random.default_rng(0)
    stops = rng.uniform(1, 9, (20, 2)).cumsum(axis=1)
    frame = pd.DataFrame({"g": rng.normal(size=40), "t0": (stops[:, [0]] * [0, 1]).ravel(), "t1": stops.ravel()})
    with pytest.raises(InputError, match=r"\(start, stop\].*'t0'"):
        to_dataset(frame.assign(died=[0, 1] * 20), {"time": "t1", "event": "died", "drop": ["t0"]})


def test_new_file_takes_two_time_columns(write):
    path = write("g0,a,b,died\n0.5,3,,1\n0.7,,4,0\n")
    data = load_new_samples(str(path), ReadOptions(time=("a", "b"), event="died"), create_expected(["g0"]))
    assert data.y.tolist() == [(True, 3), (False, 4)]


def test_other_columns_of_a_frame_do_not_prevent_zero_filling():
    frame = pd.DataFrame(np.c_[COUNTS, COUNTS]).add_prefix("otu")
    frame = frame.assign(stage=[1, "2a"] * 4, change=-1.5, day=pd.Timestamp(2020, 1, 1), tags=[["a"]] * 8)
    data = convert_new_samples(frame, create_expected(["otu1", "otu9"]), [], None)
    np.testing.assert_array_equal(data.X, np.c_[COUNTS[:, 1], np.zeros(8)])
