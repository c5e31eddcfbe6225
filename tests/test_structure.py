"""Tables that parse as a grid but are no samples x features matrix, and valid tables that resemble them."""

import numpy as np
import pandas as pd
import pytest
from pyarrow import feather

from hpcfs import InputError, load

SAMPLES = [f"{group}_{index}" for group in ("ctl", "dis") for index in range(1, 7)]
CLASSES = [name[:3] for name in SAMPLES]
GENES = [f"g{index}" for index in range(20)]
COUNTS = pd.DataFrame(np.random.default_rng(0).poisson(200, (20, 12)), pd.Index(GENES, name="name"), SAMPLES)
SHEET = pd.DataFrame({"sample": SAMPLES, "class": CLASSES}).to_csv(index=False)
PATTERN = {"label_pattern": "ctl|dis"}


def join_measures(template, **measures):
    frames = [
        frame.set_axis([template.format(sample=name, measure=measure) for name in SAMPLES], axis=1)
        for measure, frame in measures.items()
    ]
    return pd.concat(frames, axis=1)


@pytest.mark.parametrize(
    "frame",
    [
        join_measures("{sample} {measure}", Height=COUNTS, Area=COUNTS * 2),
        join_measures("{measure}.{sample}", tpm=COUNTS / 3, fpkm=COUNTS / 7),
        join_measures("{sample}_{measure}", a=COUNTS, b=COUNTS / 7),
        join_measures("{sample} ({measure})", x=COUNTS, y=COUNTS * 1000),
        join_measures("{sample}{measure}", Raw=COUNTS, Norm=COUNTS + 1),
        join_measures("{sample}", a=COUNTS, b=COUNTS / 7).rename_axis(columns="sample"),
        COUNTS.join((COUNTS + 1).add_suffix(".Detection.Pval")),
    ],
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_samples_repeated_under_measures_are_rejected(write, frame, is_transposed):
    path = write((frame.T if is_transposed else frame).to_csv())
    with pytest.raises(InputError, match=r"the same 12 samples .* several measures .*--variable"):
        load(path, **PATTERN)


def test_measure_is_selected_by_variable_pattern_drop_or_sheet(write):
    frame = join_measures("{sample}_{measure}", frac=COUNTS / COUNTS.sum(), num=COUNTS)
    path, sheet = write(frame.to_csv()), write(SHEET, "sheet.csv")
    with pytest.raises(InputError, match="several measures"):
        load(path, labels=sheet)
    for options in (
        {"labels": sheet, "variable": "num"},
        {"variable": "NUM", **PATTERN},
        {"label_pattern": r"(ctl|dis)_\d_num"},
        {"drop": list(frame.columns[:12]), **PATTERN},
        {"labels": write(SHEET.replace(",ctl", "_num,ctl").replace(",dis", "_num,dis"), "suffixed.csv")},
    ):
        data = load(path, **options)
        assert data.X.tolist() == COUNTS.T.to_numpy().tolist() and data.y.tolist() == CLASSES
    assert load(path, check_structure=False, **PATTERN).X.shape == (24, 20)


def test_measure_in_its_own_column_is_rejected(write):
    frames = [COUNTS.T.assign(kind="counts", label=CLASSES), (COUNTS.T / 7).assign(kind="tpm", label=CLASSES)]
    path = write(pd.concat(frames).to_csv(index_label="sample"))
    with pytest.raises(InputError, match=r"several measures \('counts', 'tpm'\)"):
        load(path)
    assert load(path, variable="counts").X.tolist() == COUNTS.T.to_numpy().tolist()


def test_measure_in_a_second_header_row_is_rejected(write):
    frame = pd.concat({"count": COUNTS, "tpm": COUNTS / 7}, axis=1).swaplevel(axis=1).rename_axis(None)
    with pytest.raises(InputError, match=r"several measures \('count', 'tpm'\)"):
        load(path := write(frame.to_csv()), **PATTERN)
    assert load(path, variable="count", **PATTERN).X.tolist() == COUNTS.T.to_numpy().tolist()


def test_interleaved_p_value_columns_are_rejected(write):
    frame = COUNTS.iloc[:, np.arange(24) // 2]
    frame.columns = [name for sample in SAMPLES for name in (sample, "Detection Pval")]
    with pytest.raises(InputError, match="12 of its samples are named 'Detection Pval'"):
        load(write(frame.to_csv()), labels=write("a\nb\n" * 12, "labels.txt"))


@pytest.mark.parametrize(
    "template",
    ["P{index}_{group}", "{group}_{index}", "{group}_rep{index}", "P{index}_{group:.4}_counts", "TPM {group} {index}"],
)
def test_paired_designs_and_replicates_are_read(write, template):
    names = [template.format(group=group, index=index) for group in ("tumor", "normal") for index in range(6)]
    frame = (COUNTS * np.repeat([8, 1], 6)).set_axis(names, axis=1)
    assert load(write(frame.to_csv()), label_pattern="tumo|norm").X.shape == (12, 20)


def test_features_in_several_measures_are_read(write):
    frame = (COUNTS.T / 7).add_suffix("_mean").join(COUNTS.T.add_suffix("_count"))
    assert load(write(frame.to_csv()), labels=write(SHEET, "sheet.csv")).X.shape == (12, 40)


LONG = COUNTS.rename_axis("gene").reset_index().melt("gene", var_name="run", value_name="value")
LONG["class"] = LONG["run"].str[:3]


@pytest.mark.parametrize(
    "frame",
    [
        LONG,
        LONG[["run", "class", "gene", "value"]].sample(frac=0.7, random_state=0),
        LONG.rename(columns={"gene": "what", "run": "who"}).assign(error=LONG["value"] / 9, q=LONG["value"] % 7),
        LONG.assign(gene=LONG["gene"].str[1:], run=np.arange(240) // 20).rename(columns={"run": "sample_id"}),
        pd.concat([LONG.assign(visit="first"), LONG.assign(visit="second", value=LONG["value"] + 1)]),
    ],
)
@pytest.mark.parametrize("has_row_numbers", [False, True])
def test_long_table_is_rejected(write, frame, has_row_numbers):
    path = write(frame.reset_index(drop=True).to_csv(index=has_row_numbers))
    for options in ({"label": "class"}, {"labels": write(SHEET, "sheet.csv")}, {"label": "class", "format": "table"}):
        with pytest.raises(InputError, match=r"long table.*Pivot"):
            load(path, **options)


@pytest.mark.parametrize(("header", "feature_count"), [("visit", 2), ("sampling", 4), ("sampling", 20)])
def test_repeated_visits_are_read(write, header, feature_count):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, feature_count))).add_prefix("g")
    frame = frame.assign(patient=np.repeat(SAMPLES, 10), label=np.repeat(CLASSES, 10))
    frame[header] = list("ABCDEFGHIJ") * 12
    assert load(write(frame.to_csv(index=False)), group="patient").X.shape == (120, feature_count)


@pytest.mark.parametrize(("header", "distinct_count"), [("chromosome", 5), ("name", 2), ("gene", 1)])
def test_mostly_duplicate_feature_names_are_rejected(write, header, distinct_count):
    frame = COUNTS.set_axis(pd.Index([f"c{index % distinct_count}" for index in range(20)], name=header))
    with pytest.raises(InputError, match=f"20 features have {distinct_count} distinct"):
        load(write(frame.to_csv()), **PATTERN)


@pytest.mark.parametrize(("gene_count", "probe_count"), [(10, 3), (60, 11)])
def test_several_probes_per_gene_are_read(write, gene_count, probe_count):
    index = pd.Index([f"g{gene}" for gene in range(gene_count) for _ in range(probe_count)], name="gene")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(len(index), 12)), index, SAMPLES)
    frame.insert(0, "probe", [f"p{probe}" for probe in range(probe_count)] * gene_count)
    data = load(write(frame.to_csv()), labels=write("\n".join(CLASSES), "labels.txt"))
    assert data.X.shape == (12, len(index)) and data.feature_names[1] == "g0#2"


def test_narrow_table_with_a_variant_column_is_read(write):
    frame = COUNTS.iloc[:, :2].assign(variant=list("ABCD") * 5, label=list("vwxyz") * 4)
    assert load(write(frame.to_csv(index=False))).X.shape == (20, 2)


def test_repeated_sample_names_cause_a_warning(write):
    path = write(pd.concat([COUNTS.T, COUNTS.T + 1]).to_csv(index_label="id"))
    assert "Sample names repeat ('ctl_1'" in load(path, **PATTERN).warnings[0]
    assert not load(path, group_pattern=".+", **PATTERN).warnings


def test_class_first_and_sample_last(write):
    frame = (COUNTS.T / 7).assign(sample=SAMPLES)
    frame.insert(0, "class", CLASSES)
    data = load(write(frame.to_csv(index=False)))
    assert (data.X.shape, data.y.tolist(), data.sample_names.tolist()) == ((12, 20), CLASSES, SAMPLES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("##fileformat=VCFv4.3\n#CHROM\tPOS\tID\ta\n1\t5\trs1\t0/1\n", "VCF.*plink2 --vcf"),
        ("CHR\tSNP\t(C)M\tPOS\tCOUNTED\tALT\ta\n1\trs1\t0\t5\tA\tG\t1\n", r"\.traw.*--export A"),
        ("#METABOLOMICS WORKBENCH STUDY_ID:ST1\nVERSION\t1\n", "mwTab.*--label Factors"),
        ("Panel,P,P\nAssay,IL6,TNF\nOlinkID,OID1,OID2\na,1.5,2.5\n", "Olink's wide.*long form"),
        ("row ID,row m/z,row retention time,a Peak area\n1,2.5,3.5,4\n", "MZmine"),
        ("\t\tClass\tx\nAlignment ID\tAverage Rt(min)\tAverage Mz\ta\n0\t1.5\t2.5\t4\n", "MS-DIAL"),
        ("label\tGroup\tnumOtus\tOtu1\n0.03\ta\t1\t4\n", "mothur"),
        (b"\x6c\x1b\x10\x0c\0\0\0\x80", r"\.pgen.*--make-bed"),
        (bytes(range(256)), "binary file in no supported format"),
    ],
)
def test_unsupported_format_is_named(write, content, message):
    with pytest.raises(InputError, match=message):
        load(write(content, "data"))


def test_feather_is_named_as_data_and_as_sheet(write, tmp_path):
    feather.write_feather(COUNTS, path := tmp_path / "counts.feather")
    for source, sheet in ((path, None), (write(COUNTS.to_csv()), path)):
        with pytest.raises(InputError, match=r"counts\.feather: Feather.*Parquet"):
            load(source, labels=sheet)


@pytest.mark.parametrize(("name", "message"), [("abundance.h5", "h5dump"), ("s.bracken", "combine_bracken_outputs")])
def test_unsupported_sample_files_are_named(write, tmp_path, name, message):
    for path in (write("x", name), tmp_path):
        with pytest.raises(InputError, match=message):
            load(path)


def test_file_without_metadata_requires_a_sheet(tmp_path):
    (path := tmp_path / "quant.sf").write_text("Name\tLength\tEffectiveLength\tTPM\tNumReads\ng\t9\t8\t1.5\t2\n")
    for sample in "ab":
        path.copy(tmp_path / f"{sample}.quant.sf")
    path.unlink()
    with pytest.raises(InputError, match=r"no sample metadata .* --labels"):
        load(tmp_path, label="group")


def test_dia_nn_value_above_the_run_level_q_value_is_missing(write):
    report = LONG.rename(columns={"gene": "Protein.Group", "run": "Run", "value": "PG.MaxLFQ"}).drop(columns="class")
    report = report.assign(**{"Global.PG.Q.Value": 0.001, "PG.Q.Value": [0.001] * 239 + [0.4]})
    data = load(write(report[["Run", *report.columns.drop("Run")]].to_csv(index=False)), **PATTERN)
    assert np.argwhere(np.isnan(data.X)).tolist() == [[11, 19]]
