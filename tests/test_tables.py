import gzip
import tracemalloc
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import CSV, FRAME, GENES, SAMPLES, TRANSPOSED_CSV, X, Y, check_dataset
from scipy import sparse

from hpcfs import InputError, load
from hpcfs.data import checks
from hpcfs.data.labels import encode_labels
from hpcfs.matrix import blocks as matrix
from hpcfs.preprocessing.transforms import Transform
from hpcfs.readers import formats
from hpcfs.readers.matching import ExpectedFeatures, load_new_samples
from hpcfs.readers.options import ReadOptions


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        FRAME.to_csv(sep="\t"),
        FRAME.to_csv(sep=";", decimal=","),
        FRAME.to_csv(decimal=","),
        FRAME.to_csv(quoting=1),
        FRAME.to_csv(sep=" ", quoting=2, index_label=False),
        FRAME.to_csv(index=False),
        FRAME.reset_index().to_csv(),
        FRAME.assign(patient_id=range(900, 0, -75)).to_csv(),
        FRAME.assign(n=range(1, 13)).to_csv(),
        FRAME[["status", *GENES]].to_csv(index=False),
        FRAME.T.to_csv(),
        FRAME.T.iloc[::-1].iloc[[0, 5, 4, 3, 2, 1]].to_csv(header=False),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\n\n,,,,,,\n"),
        CSV.replace("\n", ",\n"),
        "," + CSV.replace("\n", "\n,"),
        CSV.replace(",", ", "),
        CSV.replace(",-", ",−"),
        CSV.replace("é", "e\u0301"),
        "sep=,\nMy study, 2024\n\n" + CSV + "\nSource: the lab\n",
        "My study,,,,,,\n# exported today\n" + CSV,
        CSV.replace("ill", " ILL ", 1).replace("well", "Well", 2),
    ],
)
def test_text_table_dialects_are_detected(write, text):
    check_dataset(load(write(text)))
    check_dataset(load(write(gzip.compress(text.encode()), "data.txt.gz"), label="Status"))


@given(st.sampled_from(",;\t|"), st.booleans(), st.booleans(), st.integers(0, 999), st.integers(3, 30))
def test_floats_round_trip_exactly(tmp_path_factory, separator, transposed, comma, seed, n_features):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("table") / "data.txt"
    values = rng.normal(size=(12, n_features)) * 10.0 ** rng.integers(-20, 20, n_features)
    values[rng.random(values.shape) < 0.1] = np.nan
    fields = pd.DataFrame(values, SAMPLES).add_prefix("g").map(lambda x: repr(x).replace(".", "," if comma else "."))
    fields["class"] = Y
    (fields.T if transposed else fields).to_csv(path, sep=separator)
    np.testing.assert_array_equal(load(path).X, values)


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "quoting": 2}])
def test_a_long_table_keeps_its_values_and_line_numbers(write, style):
    values = np.random.default_rng(0).normal(size=(6000, 12))
    values[::97, 3] = np.nan
    frame, labels = pd.DataFrame(values, columns=SAMPLES).rename(index="g{}".format), write("\n".join(Y), "list.txt")
    data = load(write(frame.to_csv(**style)), labels=labels)
    np.testing.assert_array_equal(data.X, values.T)
    assert data.feature_names.tolist() == frame.index.tolist()
    lines = frame.to_csv(**style).splitlines()
    with pytest.raises(InputError, match="line 5001 has 1 cells"):
        load(write("\n".join([*lines[:5000], "odd", *lines[5000:]])), labels=labels)


def test_missing_values_and_labels(write):
    frame = FRAME.astype(object)
    frame.iloc[:6, 0], frame.iloc[10:, -1] = ["NA", "n/a", "", "NaN", "?", "-"], ["", "NA"]
    data = load(write(frame.to_csv()))
    assert np.isnan(data.X).sum() == 6 and len(data.y) == 10 and "no label: 2" in str(data.notes)


def test_classes_groups_batches_and_repeated_names(write):
    frame = FRAME.assign(status=list("abc") * 4, patient=np.arange(12) // 2, site=list("xxxyyy") * 2)
    text = frame.to_csv().replace("EGFR", "TP53")
    data = load(write(text), "status", group="patient", batch="site", classes=["A", "c"])
    assert Counter(data.y.tolist()) == {"a": 4, "c": 4} and data.groups.tolist() == list("01123445")
    assert data.feature_names[[0, -1]].tolist() == ["TP53", "TP53#2"]
    y, batches = encode_labels(data.y)[1], encode_labels(data.batches)[1]
    assert checks.compute_cramers_v(y, batches) == 0 and checks.compute_cramers_v(y, y) == pytest.approx(1)


def test_labels_from_a_list_a_sheet_or_the_names(write):
    data = write(TRANSPOSED_CSV)
    check_dataset(load(data, labels=write("\n".join(Y), "list.txt")))
    check_dataset(load(data, labels=write("status\n" + "\n".join(Y), "list.txt")))
    check_dataset(load(data, labels=write("very ill\nwell\n" * 6, "list.txt")), y=["very ill", "well"] * 6)
    sheet = FRAME.assign(sex=list("ffmm") * 3)[["sex", "status"]].iloc[::-1]
    check_dataset(load(data, "status", write(sheet.to_csv(), "sheet.csv")))
    check_dataset(load(data, labels=write(sheet["status"].to_csv(sep=" ", header=False), "sheet.txt")))
    named = pd.DataFrame(X.T, GENES, [f"{label}_{index // 2}" for index, label in enumerate(Y)])
    check_dataset(paired := load(write(named.to_csv()), label_pattern="ill|well", group_pattern=r"\d+"))
    assert paired.groups.tolist() == list("001122334455")


ANIMALS = [52, 17, 90, 33, 8, 71, 64, 29, 45, 3, 86, 11]
NUMBERED = FRAME[GENES].set_axis(pd.Index(ANIMALS, name="animal"))


@pytest.mark.parametrize(
    ("table", "ids"),
    [
        (FRAME[GENES].reset_index().to_csv(), SAMPLES),
        (FRAME[GENES].assign(sample=SAMPLES).to_csv(index=False), SAMPLES),
        (FRAME[GENES].assign(label=[0] * 6 + [1] * 6).to_csv(), SAMPLES),
        (FRAME[GENES].T.rename_axis("gene").reset_index().to_csv(), SAMPLES),
        (
            pd.concat(
                [pd.DataFrame({"Chr": "X", "Start": 5, "Length": 9}, GENES), FRAME[GENES].T.add_suffix(".bam")], axis=1
            ).to_csv(),
            SAMPLES,
        ),
        (NUMBERED.to_csv(), ANIMALS),
        (NUMBERED.reset_index()[[*GENES, "animal"]].to_csv(index=False), ANIMALS),
        (NUMBERED.T.rename_axis("Hybridization REF").to_csv(), ANIMALS),
        (NUMBERED.assign(id=range(12)).set_index("id").reset_index().to_csv(), range(12)),
    ],
)
@pytest.mark.parametrize("row_numbers", [False, True])
def test_sheet_is_joined_on_the_id_column_in_any_position(write, table, ids, row_numbers):
    sheet = pd.DataFrame({"animal": ids[::-1], "status": Y[::-1]}).to_csv(index=row_numbers)
    check_dataset(load(write(table), labels=write(sheet, "sheet.csv")))


def test_numeric_names_and_id_like_feature_names_are_preserved(write):
    entrez = ["7157", "672", "1956", "4609", "5728"]
    check_dataset(load(write(FRAME.set_axis([*entrez, "status"], axis=1).to_csv(index=False))), entrez)
    transposed = FRAME[GENES].T.set_axis(entrez).rename_axis("entrezgene").to_csv()
    check_dataset(load(write(transposed), labels=write("\n".join(Y), "list.txt")), entrez)
    check_dataset(load(write(NUMBERED.assign(status=Y).to_csv())))
    data = load(write(FRAME.assign(mitotic_index=[3, 9, 9] * 4, status=["null", "WT"] * 6).to_csv()), "status")
    assert data.feature_names[-1] == "mitotic_index" and Counter(data.y.tolist()) == {"null": 6, "WT": 6}


def test_numeric_columns_are_not_excluded_for_their_values(write):
    unusual = {"platelets": ANIMALS, "rising": range(12), "rare": [0, 1] * 6}
    frame = pd.DataFrame(unusual, FRAME.index).join(FRAME)
    data = load(write(frame.to_csv(index=False)), "status")
    assert data.feature_names.tolist() == [*unusual, *GENES]
    assert "read off 'rare'" in data.warnings[0] and "counted by 'rising'" in data.warnings[1]
    genes = frame.drop(columns="status").assign(Id=ANIMALS, No=range(12), code=[3, 7] * 6).T.rename_axis("gene")
    assert load(write(genes.to_csv()), labels=write("\n".join(Y), "list")).feature_names.tolist() == list(genes.index)


def test_text_and_row_numbers_are_excluded_with_a_note(write):
    frame = FRAME.assign(Remarks=["rerun", "2"] + [""] * 10, sex=list("ffmm") * 3).reset_index()
    check_dataset(data := load(write(frame.rename_axis("Idx").to_csv()), "status", group_pattern=r"s(\d)"))
    assert data.sample_names.tolist() == SAMPLES and len(set(data.groups)) == 10
    assert "left out as text: 'sex', 'Remarks'" in data.notes


@given(st.integers(0, 999), st.sampled_from([{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "quoting": 2}]))
def test_arrow_and_fallback_parser_give_equal_values(tmp_path_factory, seed, style):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("table") / "data.txt"
    values = rng.normal(size=(600, 12)).round(4)
    frame = pd.DataFrame(values, columns=SAMPLES).rename(index="g{}".format).astype(object)
    for missing_value in ("", "NA", "null", "#DIV/0!", "-"):
        position = rng.integers(600), rng.integers(12)
        frame.iloc[position], values[position] = missing_value, np.nan
    frame.insert(0, "Symbol", symbols := rng.choice(["a, b", 'say "x"', "7", "kinase"], 600))
    lines = frame.to_csv(**style).splitlines()
    lines.insert(rng.integers(2, 600), style.get("sep", ",") * 13)
    path.write_text("\n".join(lines))
    with mock.patch("hpcfs.readers.parsing.text.BLOCK_CHARACTERS", 6000):
        data = formats.read_source(str(path), ReadOptions(), None, set())[1]
    np.testing.assert_array_equal(data.X, values.T)
    assert data.names == frame.index.tolist() and data.symbols == symbols.tolist()


def test_symbols_from_an_annotation_or_a_second_column(write):
    labels, symbols = write("\n".join(Y), "list.txt"), list("ABCDE")
    platform = "#ID = probe\nID\tTitle\tGene Symbol\n" + "".join(f"{g}\tx y\t{s}\n" for g, s in zip(GENES[1:], "BCDE"))
    assert load(write(CSV), annotation=write(platform, "gpl.txt")).symbols.tolist() == ["", *"BCDE"]
    frame = FRAME[GENES].T
    frame.insert(0, "Symbol", symbols)
    check_dataset(data := load(write(frame.to_csv()), labels=labels))
    assert data.symbols.tolist() == symbols


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        (CSV.splitlines()[0], {}, "no data"),
        (CSV.replace(f",{X[3, 1]}", "", 1), {}, "line 5 has 6 cells"),
        (CSV.replace(f",{X[3, 1]}", ",1,2", 1), {}, "line 5 has 8 cells"),
        (CSV.replace(f",{X[3, 1]}", ",high", 1), {}, "sample 's3', column 'Ménin' holds the text 'high'"),
        (CSV.replace(f",{X[3, 1]}", ",-Inf", 1), {}, "sample 's3', column 'Ménin' is infinite"),
        (CSV.replace("well", "ill"), {"label": "status"}, "only one class"),
        (CSV, {"label": "stats"}, "did you mean 'status'"),
        (CSV, {"label": "EGFR", "outcome": "classes"}, "look like measurements"),
        (CSV, {"classes": "sick"}, "unknown class 'sick'"),
        (CSV.encode("cp1252"), {}, "--encoding"),
        (CSV.encode("utf-16-le").replace(b"\xe9", b"e"), {}, "--encoding utf-16"),
        (FRAME.assign(sex=list("ffmm") * 3).to_csv(), {}, "'status' .* or 'sex' .*--label"),
        (FRAME.assign(low=["<LOD"] * 9 + [1, 2, 3]).to_csv(), {"label": "status"}, "'low' holds the text '<LOD'"),
        (CSV.replace("ill", "ill.", 1), {}, "'ill' and 'ill.' differ only in punctuation"),
        (FRAME.assign(code=[3, 7] * 6).to_csv(), {"label": "status"}, "'code' only repeats the outcome"),
        (TRANSPOSED_CSV, {}, "--labels"),
        (FRAME.assign(outcome=[0, 0, 1] * 4, last=X[:, 0]).to_csv(), {}, "'status' .* or 'outcome'"),
        (FRAME.assign(patient=list("aabbccddeeff")).to_csv(), {"label": "status"}, "--group patient"),
        ("1.5,7.25,3.5,lone\n" + "2.5,1.5,4.5,a\n3.5,2.5,1.5,b\n" * 3, {}, "--header"),
        ("a;b;c;class\n" + "1,234;5;77;x\n12;8;9;y\n" * 3, {}, "--decimal"),
    ],
)
def test_invalid_or_ambiguous_table_error_names_the_cause(write, text, options, message):
    with pytest.raises(InputError, match=message):
        load(write(text), **options)


def test_suggested_options_resolve_the_ambiguity(write):
    coded = write(FRAME.assign(code=[3, 7] * 6).to_csv())
    check_dataset(load(coded, "status", drop=["code"]))
    assert load(coded, "status", keep=["code"]).X.shape == (12, 6)
    check_dataset(load(write(CSV.encode("cp1252")), encoding="cp1252"))
    counts = write("a;b;c;class\n" + "1,234;5;77;x\n12;8;9;y\n3;1;1;x\n4;2;2;y\n")
    assert [load(counts, decimal=separator).X[0, 0] for separator in ",."] == [1.234, 1234]
    check_dataset(load(write(FRAME.to_csv(header=False)), label=7), None)


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (FRAME["status"].rename({"s3": "s33"}).to_csv(), "'s3' only in the data; 's33' only in"),
        (FRAME["status"].add_prefix("other").to_csv(), "joined by name"),
        (FRAME["status"].to_csv() + "s1,ill\n", "two different rows for sample 's1'"),
        ("\n".join(Y[:-1]), "lists 11 values, but the data has 12"),
    ],
)
def test_mismatched_sheet_is_rejected(write, sheet, message):
    with pytest.raises(InputError, match=message):
        load(write(TRANSPOSED_CSV), labels=write(sheet, "sheet.csv"))


def test_wide_table_peak_memory_is_bounded(write, monkeypatch):
    monkeypatch.setattr(
        "hpcfs.readers.parsing.parser.get_memory_limit", lambda: 0
    )  # untouched reserves would be counted
    row = ",".join(map(str, np.random.default_rng(0).random(5000).round(5)))
    path = write(",".join(f"g{index}" for index in range(5000)) + ",class\n" + f"{row},a\n{row},b\n" * 200)
    tracemalloc.start()
    data, peak = load(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * data.X.nbytes


def test_new_samples_are_matched_by_name(write):
    def load_new(text, indices=(4, 0), names=GENES):
        expected_names = [names[index] if names else f"feature_{index}" for index in indices]
        return load_new_samples(
            str(write(text)),
            ReadOptions(),
            ExpectedFeatures(expected_names, np.array(indices), 5, bool(names), "status"),
        )

    for text in (CSV, TRANSPOSED_CSV, FRAME[["TP53", "EGFR"]].assign(note="ok").to_csv(), CSV.replace("EGFR", "egfr")):
        np.testing.assert_array_equal(load_new(text).X, X[:, [4, 0]])
    np.testing.assert_array_equal(load_new(FRAME.iloc[:1, :5].to_csv(index=False)).X, X[:1, [4, 0]])
    np.testing.assert_array_equal(load_new(FRAME.to_csv(index=False, header=False), names=None).X, X[:, [4, 0]])
    assert load_new(CSV).y.tolist() == Y and not any(load_new(CSV.replace("status", "sex")).y)
    assert load_new(FRAME[GENES].iloc[:1].T.to_csv()).sample_names.tolist() == ["s0"]
    np.testing.assert_array_equal(load_new(CSV.replace("miR-21", "miR.21"), [2]).X, X[:, [2]])
    with pytest.raises(InputError, match="lacks 1 of the 2 features needed: 'EGFR'"):
        load_new(CSV.replace("EGFR", "ERBB"))


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csc_array])
def test_sequencing_depth_warns_and_log_cpm_normalizes_it(write, to_matrix):
    data = load(write(CSV))
    counts = np.random.default_rng(0).poisson(np.array([[3], [9]] * 6), (12, 80)).astype(float)
    data = replace(data, X=to_matrix(counts))
    assert "log-cpm" in checks.collect_warnings(data, 5, "none")[0] and not checks.collect_warnings(data, 5, "log-cpm")
    expected = np.log2(1 + 1e6 * counts / counts.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(matrix.to_dense(Transform.fit("log-cpm", data.X).apply(data.X)), expected)
