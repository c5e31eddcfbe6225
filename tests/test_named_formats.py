"""Named formats, tested on files that follow each format's documentation."""

import gzip
import json
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import rdata
from bed_reader import to_bed
from scipy import sparse
from scipy.io import mmwrite

from hpcfs import InputError, load
from hpcfs.cli.inspect import inspect_dataset
from hpcfs.matrix import blocks as matrix

COUNTS = np.random.default_rng(1).integers(1, 900, (8, 5))
NAMES = [f"{kind}{number}" for kind in ("ctl", "trt") for number in range(4)]
GENES, CLASSES = list("ABCDE"), [name[:3] for name in NAMES]
BY_NAME = {"label_pattern": "ctl|trt"}
GENE_ROWS = pd.DataFrame(COUNTS.T, columns=NAMES)


def format_table(before, samples=GENE_ROWS, after=None, preamble="", extra_rows=(), sep="\t"):
    """Return a table with genes in rows, some columns before and after the samples, and `extra_rows`."""
    frame = pd.concat([pd.DataFrame(before), samples, pd.DataFrame(after)], axis=1)
    rows = [[*row, *[7] * samples.shape[1], *rest] for row, rest in extra_rows]
    return preamble + pd.DataFrame([*frame.to_numpy(object), *rows], columns=frame.columns).to_csv(sep=sep, index=False)


def check_dataset(data, format_name, names=GENES, X=COUNTS):
    np.testing.assert_array_equal(matrix.to_dense(data.X), X)
    assert (data.provenance.format, data.feature_names.tolist(), data.y.tolist()) == (format_name, names, CLASSES)


EXONS = {name: [";".join("1" * (9 + index)) for index in range(5)] for name in ("Chr", "Start", "End", "Strand")}
LINEAGES = [f"k__Bacteria|p__P|g__G|s__{gene}" for gene in GENES]
INTENSITIES = pd.concat([(2 * GENE_ROWS).add_prefix("Intensity "), GENE_ROWS.add_prefix("LFQ intensity ")], axis=1)
TABLES = {
    "featureCounts": format_table(
        {"Geneid": GENES, **EXONS, "Length": 90},
        GENE_ROWS.add_prefix("/trt_study/").add_suffix("Aligned.sortedByCoord.out.bam"),
        preamble='# Program:featureCounts v2.0.6; Command:"featureCounts" "-p"\n',
    ),
    "STAR": format_table({"gene": GENES}, extra_rows=[(["N_unmapped"], []), (["N_ambiguous"], [])]),
    "htseq": format_table({"": GENES}, extra_rows=[(["__no_feature"], []), (["__too_low_aQual"], [])]),
    "RSEM": format_table({"gene_id": GENES, "transcript_id(s)": "T1,T2,T3"}),
    "cBioPortal": format_table({"Hugo_Symbol": GENES, "Entrez_Gene_Id": [7, None, 9, 3, 1]}),
    "TCGA": format_table({"Hybridization REF": GENES}).replace("\nA", "\ngene_id" + "\tnormalized_count" * 8 + "\nA"),
    "MaxQuant": format_table(
        {"Protein IDs": GENES, "Peptides": 4},
        INTENSITIES,
        {"Reverse": [""] * 5, "Potential contaminant": "", "id": range(5), "Evidence IDs": ";".join("1" * 40)},
        extra_rows=[(["REV__X", 1], ["+", "", 5, "1"]), (["CON__Y", 1], ["", "+", 6, "2"])],
    ),
    "DIA-NN": format_table(
        {"Protein.Group": GENES, "Protein.Names": "X", "Genes": "Y", "N.Sequences": 3},
        GENE_ROWS.add_prefix("D:\\ctl\\").add_suffix(".raw"),
    ),
    "NanoString": format_table(
        {"Code Class": ["Endogenous"] * 4 + ["Housekeeping"], "Name": GENES, "Accession": "NM_1"},
        extra_rows=[(["Positive", "POS_A(128)", "ERCC"], []), (["Negative", "NEG_A(0)", "ERCC"], [])],
    ),
    "QIIME": format_table(
        {"#OTU ID": GENES}, after={"taxonomy": ["k__B; p__F"] * 5}, preamble="# Constructed from biom file\n"
    ),
}


@pytest.mark.parametrize("format_name", TABLES)
def test_tables_with_features_in_rows(write, tmp_path, format_name):
    path = write(TABLES[format_name], "counts.txt")
    check_dataset(data := load(path, **BY_NAME), format_name)
    assert data.sample_names.tolist() == NAMES
    rows = pd.DataFrame([line.split("\t") for line in TABLES[format_name].splitlines()])
    check_dataset(load(write(rows.to_csv(header=False, index=False, lineterminator="\r\n")), **BY_NAME), format_name)
    rows.to_excel(tmp_path / "d.xlsx", header=False, index=False)
    check_dataset(load(tmp_path / "d.xlsx", **BY_NAME), format_name)


def test_maxquant_zeros_quantities_and_inspect_output(write, capsys):
    path = write(TABLES["MaxQuant"].replace(f"\t{COUNTS[0, 0]}\t", "\t0\t"), "proteinGroups.txt")
    assert np.argwhere(np.isnan(load(path, **BY_NAME).X)).tolist() == [[0, 0]]
    check_dataset(load(path, variable="intensity", **BY_NAME), "MaxQuant", X=2 * COUNTS)
    inspect_dataset({"source": str(path)})
    output = capsys.readouterr().out
    assert all(part in output for part in ("MaxQuant", "8 samples x 5", "decoys: 'REV__X'", "'CON__Y'", "'Peptides'"))


def test_format_and_separator_override(write):
    path = write(TABLES["NanoString"].replace("\t", ":"))
    check_dataset(load(path, separator=":", **BY_NAME), "NanoString")
    assert load(path, separator=":", format="table", **BY_NAME).X.shape == (8, 7)
    unsigned_table = write(format_table({"Accession": GENES}, INTENSITIES))
    check_dataset(load(unsigned_table, format="maxquant", **BY_NAME), "MaxQuant")
    with pytest.raises(InputError, match="did you mean 'MaxQuant'"):
        load(unsigned_table, format="MaxQant")


def format_sample_file(kind, counts):
    def format_lines(pattern):
        return "".join(pattern.format(gene=gene, n=n) + "\n" for gene, n in zip(GENES, counts))

    return {
        "salmon": "Name\tLength\tEffectiveLength\tTPM\tNumReads\n" + format_lines("{gene}\t9\t8.5\t{n}\t1"),
        "RSEM": "gene_id\ttranscript_id(s)\tlength\teffective_length\texpected_count\tTPM\tFPKM\n"
        + format_lines("{gene}\tT1,T2\t9\t8\t1\t{n}\t2"),
        "STAR": "N_unmapped\t1\t1\t1\nN_multimapping\t2\t2\t2\n" + format_lines("{gene}\t{n}\t0\t1"),
        "htseq": format_lines("{gene}\t{n}") + "__no_feature\t5\n__alignment_not_unique\t0\n",
        "GDC": "# gene-model: GENCODE v36\ngene_id\tgene_name\tunstranded\tstranded_first\ttpm_unstranded\n"
        + "N_unmapped\t\t4\t4\n"
        + format_lines("{gene}\tx\t{n}\t1\t2.5"),
        "NanoString": "<Header>\nFileVersion,1.7\n</Header>\n<Code_Summary>\nCodeClass,Name,Accession,Count\n"
        + format_lines("Endogenous1,{gene},NM,{n}")
        + "Ligation,LIG_POS,x,9\n</Code_Summary>\n",
    }[kind]


@pytest.mark.parametrize(
    ("format_name", "name"),
    [
        ("salmon", "{}/quant.sf"),
        ("RSEM", "{}.genes.results"),
        ("STAR", "{}_ReadsPerGene.out.tab"),
        ("htseq", "{}.counts.txt"),
        ("GDC", "{}.rna_seq.augmented_star_gene_counts.tsv"),
        ("NanoString", "{}.RCC"),
    ],
)
def test_directory_of_sample_files_is_merged(tmp_path, write, format_name, name):
    for sample, counts in zip(NAMES, COUNTS):
        (path := tmp_path / name.format(sample)).parent.mkdir(exist_ok=True)
        path.write_text(format_sample_file(format_name, counts))
    sheet = write(pd.Series(CLASSES, NAMES, name="class").to_csv(sep="\t"), "samples.txt")
    check_dataset(load(tmp_path, labels=sheet), format_name)
    with pytest.raises(InputError, match="name the directory"):
        load(path, **BY_NAME)
    path.write_text(format_sample_file(format_name, counts).replace("E\t", "F\t").replace(",E,", ",F,"))
    with pytest.raises(InputError, match="different features"):
        load(tmp_path, **BY_NAME)


def test_microbiomes(write, tmp_path):
    merged = format_table(
        {"clade_name": LINEAGES, "NCBI_tax_id": 2}, extra_rows=[(["k__Bacteria", 2], [])], preamble="#mpa_v30\n"
    )
    check_dataset(load(write(merged), **BY_NAME), "MetaPhlAn", LINEAGES)
    assert load(write(merged), variable="all", **BY_NAME).X.shape == (8, 6)
    taxa = ["Unassigned;__", *(f"d__Bacteria;g__{gene}" for gene in GENES[1:])]
    bars = pd.DataFrame(COUNTS, pd.Index(NAMES, name="index"), taxa).assign(year=2020, site=CLASSES, days=range(8))
    check_dataset(data := load(write(bars.to_csv()), "site", covariates=["days"]), "QIIME", taxa)
    assert list(data.covariates) == ["days"]
    with h5py.File(tmp_path / "t.biom", "w") as file:
        stored = sparse.csr_array(COUNTS)
        file.update({"sample/ids": np.char.encode(NAMES), "observation/ids": np.char.encode(GENES)})
        file.update({f"sample/matrix/{part}": getattr(stored, part) for part in ("data", "indices", "indptr")})
    with zipfile.ZipFile(tmp_path / "t.qza", "w") as archive:
        archive.write(tmp_path / "t.biom", "uuid/data/feature-table.biom")
    axes = {"rows": [{"id": gene} for gene in GENES], "columns": [{"id": name} for name in NAMES]}
    old = write(json.dumps({"shape": [5, 8], "matrix_type": "dense", "data": COUNTS.T.tolist(), **axes}), "j.biom")
    rows = "".join(f"{name}\t{name[:3]}\n" for name in NAMES)
    sheet = write(f"sample-id\tsite\n#q2:types\tcategorical\n{rows}", "metadata.tsv")
    for path in (tmp_path / "t.biom", tmp_path / "t.qza", old):
        check_dataset(load(path, labels=sheet), "QIIME")


def test_tenx(tmp_path, write):
    stored, types = sparse.csr_array(np.c_[COUNTS, np.ones(8)]), ["Gene Expression"] * 5 + ["Antibody Capture"]
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update({f"matrix/{part}": getattr(stored, part) for part in ("data", "indices", "indptr")})
        texts = {"barcodes": NAMES, "features/name": [*GENES, "CD3"], "features/feature_type": types}
        file.update(
            {"matrix/shape": [6, 8]} | {f"matrix/{key}": np.char.encode(fields) for key, fields in texts.items()}
        )
    check_dataset(load(tmp_path / "d.h5", **BY_NAME), "10x")
    assert load(tmp_path / "d.h5", variable="all", **BY_NAME).X.shape == (8, 6)
    mmwrite(tmp_path / "GSM1_matrix.mtx", stored.T)
    assert load(tmp_path / "GSM1_matrix.mtx", labels=write("\n".join(CLASSES), "list")).X.shape == (8, 6)
    write(gzip.compress("\n".join(NAMES).encode()), "GSM1_barcodes.tsv.gz")
    write("".join(f"ENSG\t{gene}\t{kind}\n" for gene, kind in zip([*GENES, "CD3"], types)), "GSM1_features.tsv")
    for path in (tmp_path, tmp_path / "GSM1_matrix.mtx"):
        check_dataset(load(path, **BY_NAME), "10x")


def format_series_matrix(*lines):
    preamble = "".join("\t".join([f"!Sample_characteristics_{channel}", *fields]) + "\n" for channel, fields in lines)
    return (
        format_table({"ID_REF": GENES}, preamble=preamble + "!series_matrix_table_begin\n")
        + "!series_matrix_table_end\n"
    )


def test_geo_characteristics(write):
    tissues, other = [f"tissue: {name}" for name in CLASSES], ["tissue: pool A", "tissue: pool B"] * 4
    check_dataset(load(write(format_series_matrix(("ch1", tissues), ("ch2", other))), "tissue"), "GEO-matrix")
    check_dataset(
        load(write(format_series_matrix(("ch1", [f"age: 4; {field}" for field in tissues]))), "tissue"), "GEO-matrix"
    )
    repeated = write(format_series_matrix(("ch1", tissues), ("ch1", other)))
    for label in (None, "tissue"):
        with pytest.raises(InputError, match=r"'tissue#1' .* or 'tissue#2'"):
            load(repeated, label)
    check_dataset(load(repeated, "tissue#1"), "GEO-matrix")


def test_geo_soft(write):
    ids = [f"GSM{index}" for index in range(8)]
    subsets = "".join(
        f"^SUBSET = s\n!subset_description = {CLASSES[index]}\n!subset_sample_id = {','.join(ids[index : index + 4])}\n"
        "!subset_type = disease state\n"
        for index in (0, 4)
    )
    preamble = f"^DATASET = GDS1\n{subsets}#ID_REF = probe\n!dataset_table_begin\n"
    gds = format_table(
        {"ID_REF": GENES, "IDENTIFIER": "x"}, GENE_ROWS.set_axis(ids, axis=1), {"Gene ID": range(5)}, preamble
    )
    check_dataset(load(write(gds + "!dataset_table_end\n", "GDS1.soft"), "disease state"), "GEO-GDS")
    family = "^SERIES = GSE1\n^PLATFORM = GPL1\n!platform_table_begin\nID\tGene Symbol\nA\tTP53\n!platform_table_end\n"
    for index, counts in enumerate(COUNTS):
        rows = [f"{gene}\t{n}\tP\n" for gene, n in zip(GENES, counts)][:: -1 if index == 3 else 1]
        family += f"^SAMPLE = {ids[index]}\n!Sample_characteristics_ch1 = state: {CLASSES[index]}\n#VALUE = signal\n"
        family += f"!sample_table_begin\nID_REF\tVALUE\tABS_CALL\n{''.join(rows)}!sample_table_end\n"
    path, symbols = write(family, "family.soft"), ["TP53", "", "", "", ""]
    check_dataset(data := load(path, "state"), "GEO-family")
    counts = write(format_table({"gene": GENES}, GENE_ROWS.set_axis(ids, axis=1)))
    assert data.symbols.tolist() == load(counts, "state", path, annotation=path).symbols.tolist() == symbols


def test_clinical_files(write):
    preamble, data = (
        "#Patient\tSample\tReply\n" * 2 + "#STRING\tSTRING\tSTRING\n#1\t1\t1\n",
        write(TABLES["cBioPortal"]),
    )
    rows = "".join(f"P{index // 2}\t{name}\t{name[:3]}\n" for index, name in enumerate(NAMES))
    samples = write(f"{preamble}PATIENT_ID\tSAMPLE_ID\tREPLY\n{rows}", "data_clinical_sample.txt")
    patients = write("PATIENT_ID\tREPLY\nP0\tctl\nP1\tctl\nP2\ttrt\nP3\ttrt\nP9\ttrt\n", "data_clinical_patient.txt")
    for sheet in (samples, patients):
        with pytest.raises(InputError, match="--group PATIENT_ID"):
            load(data, "REPLY", sheet)
        check_dataset(load(data, "REPLY", sheet, "PATIENT_ID"), "cBioPortal")


def test_tcga_is_joined_and_grouped_by_patient(write):
    patients = [f"TCGA-AB-000{index}" for index in (0, 0, 1, 2, 3, 4, 5, 6)]
    barcodes = [f"{name}-0{1 + (index == 1)}A-11R" for index, name in enumerate(patients)]
    extra = {"TCGA-AB-0001-11A-11R": [5] * 5, "TCGA-AB-0007-01A-11R": [6] * 5}
    path = write(format_table({"Hugo_Symbol": GENES}, GENE_ROWS.set_axis(barcodes, axis=1), extra))
    rows = "".join(f"{name}\t{label}\n" for name, label in dict(zip(patients, CLASSES)).items())
    header = "bcr_patient_barcode\ter\n" * 2 + "CDE_ID:1\tCDE_ID:2\n"
    check_dataset(
        data := load(path, labels=write(f"{header}{rows}TCGA-AB-0007\t[Not Available]\n", "c.txt")), "cBioPortal"
    )
    assert data.groups.tolist() == patients and "normal tissue" in str(data.notes)


def test_plink(write, tmp_path):
    X, states = np.r_[COUNTS % 3, np.ones((2, 5))], [1] * 4 + [2] * 4 + [-9, 0]
    X[0, 0], names = np.nan, [f"{gene}_T" for gene in GENES]
    individuals = {
        "FID": range(10),
        "IID": [*NAMES, "a", "b"],
        "PAT": 0,
        "MAT": 0,
        "SEX": [1, 2] * 5,
        "PHENOTYPE": states,
    }
    text = pd.DataFrame(individuals).join(pd.DataFrame(X, columns=names)).to_csv(sep=" ", index=False, na_rep="NA")
    properties = {
        "iid": individuals["IID"],
        "sex": individuals["SEX"],
        "pheno": states,
        "sid": GENES,
        "allele_1": ["T"] * 5,
    }
    to_bed(tmp_path / "g.bed", X, properties)
    for path in (write(text, "g.raw"), tmp_path / "g.bed"):
        data = load(path, covariates=["SEX"])
        np.testing.assert_array_equal(data.X, X[:8])
        assert (data.provenance.format, data.feature_names.tolist(), data.y.tolist()) == (
            "PLINK",
            names,
            list("11112222"),
        )
        assert data.covariates["SEX"].tolist() == list("12121212") and data.sample_names.tolist() == NAMES


def test_long_forms(write, tmp_path):
    long = GENE_ROWS.set_axis(GENES).assign(CONTROL_SAMPLE_1=1).melt(ignore_index=False).reset_index()
    long.columns = ["Assay", "SampleID", "NPX"]
    long = long.assign(OlinkID="OID" + long.Assay, LOD=0.5, arm=long.SampleID.str[:3], QC_Warning="PASS")
    long.to_parquet(tmp_path / "npx.parquet")
    for path in (write(long.to_csv(sep=";", index=False)), tmp_path / "npx.parquet"):
        check_dataset(load(path), "Olink")
    with pytest.raises(InputError, match="'ctl0' has two values of 'A'"):
        load(write(pd.concat([long, long[:1].assign(NPX=0.5)]).to_csv(index=False)))
    report = long[:40].rename(columns={"SampleID": "Run", "Assay": "Protein.Group", "NPX": "PG.MaxLFQ"})
    high_q_rows = report[:1].assign(**{"Protein.Group": "Z", "Global.PG.Q.Value": 0.2})
    check_dataset(
        load(write(pd.concat([report, report, high_q_rows]).to_csv(sep="\t", index=False)), **BY_NAME), "DIA-NN"
    )


def test_metaboanalyst_and_orange(write):
    peaks = ["70.0", "73.1234", "76.25", "79.5", "82.125"]
    text = format_table({"Sample": peaks}, sep=",").replace("\n70.0", "\n" + ",".join(["Label", *CLASSES]) + "\n70.0")
    check_dataset(load(write(text)), "MetaboAnalyst", peaks)
    frame = pd.DataFrame(COUNTS, columns=GENES).assign(weight=2.5, state=CLASSES, tube=NAMES)
    top, rows = frame.to_csv(sep="\t", index=False).split("\n", 1)
    kinds = "c\t" * 6 + "ctl trt\tstring\n" + "\t" * 5 + "ignore\tclass\tmeta\n"
    for header in (f"{top}\n{kinds}", "C#A\tB\tC\tD\tE\ti#weight\tcD#state\tmS#tube\n"):
        check_dataset(data := load(write(header + rows, "d.tab")), "Orange")
        assert data.sample_names.tolist() == NAMES


def test_r_files(tmp_path):
    row_names = pd.Index(NAMES, dtype=object)  # rdata cannot write the str dtype, the default since pandas 3
    frame = pd.DataFrame(COUNTS, row_names, GENES).assign(arm=pd.Categorical(CLASSES))
    rdata.write_rds(tmp_path / "frame.rds", frame)
    check_dataset(data := load(tmp_path / "frame.rds"), "R")
    assert data.sample_names.tolist() == NAMES
    parts = {"x": COUNTS.T.astype(float), "y": np.array(CLASSES), "genes": np.array(GENES)}
    rdata.write_rda(tmp_path / "all.RData", {"study": parts}, compression="xz")
    check_dataset(load(tmp_path / "all.RData"), "R")


def test_ambiguous_cls_codes_require_an_option(write):
    gct = write(format_table({"Name": GENES, "Description": "na"}, preamble="#1.2\n5\t8\n"), "d.gct")
    write("8 2 1\n# trt ctl\n1 1 1 1 0 0 0 0\n", "d.cls")
    with pytest.raises(InputError, match=r"'ctl' to GenePattern .* 'trt' to GSEA"):
        load(gct)
    check_dataset(load(gct, cls_codes="index"), "GCT")
    assert load(gct, cls_codes="order").y.tolist() == CLASSES[::-1]


def test_arff_accepts_weka_syntax_variants(write):
    kinds = ["integer", "integer [1,10]", "real % a remark", "NUMERIC", "numeric"]
    head = "@relation r\n" + "".join(f"  @attribute\t{gene}\t{kind}\n" for gene, kind in zip(GENES, kinds))
    head += '@attribute day date "yyyy-MM-dd"\n@attribute class {ctl,trt}\n@data\n'
    rows = [[*map(str, counts + 0.5), "2020-01-01", label] for counts, label in zip(COUNTS, CLASSES)]
    text = "\t".join(rows[0]) + "\n" + "".join(",".join(row) + ",{2.5} % weighted\n" for row in rows[1:])
    check_dataset(load(write(head + text, "d.arff")), "ARFF", X=COUNTS + 0.5)


def test_quantity_columns_are_not_read_as_samples(write):
    both = pd.concat([GENE_ROWS, 2 * GENE_ROWS], axis=1)
    kinds = "\ngene" + "\traw_count" * 8 + "\tscaled_estimate" * 8
    firehose = write(format_table({"Hybridization REF": GENES}, both).replace("\nA", f"{kinds}\nA"))
    check_dataset(load(firehose, **BY_NAME), "TCGA")
    check_dataset(load(firehose, variable="scaled_estimate", **BY_NAME), "TCGA", X=2 * COUNTS)
    silac = pd.concat([GENE_ROWS.add_prefix(f"Intensity {channel}") for channel in ("", "L ", "H ")], axis=1)
    check_dataset(load(write(format_table({"Protein IDs": GENES}, silac)), **BY_NAME), "MaxQuant")


def test_numeric_names_are_preserved_and_text_columns_can_be_dropped(write):
    ids = ["1.1", "1.10", "007", "7", "2", "3", "4", "5"]
    rows = [(gene, id_, n, arm) for id_, arm, counts in zip(ids, CLASSES, COUNTS) for gene, n in zip(GENES, counts)]
    long = pd.DataFrame(rows, columns=["Assay", "SampleID", "NPX", "Sample_Type"]).replace("ctl", "CONTROL")
    assert load(write(long.to_csv(index=False)), "Sample_Type").sample_names.tolist() == ids
    censored = write(format_table({"Hugo_Symbol": GENES}, GENE_ROWS.astype(str).replace(str(COUNTS[0, 4]), ">8")))
    with pytest.raises(InputError, match="'E' holds the text '>8'"):
        load(censored, **BY_NAME)
    check_dataset(load(censored, drop=["E"], **BY_NAME), "cBioPortal", GENES[:4], COUNTS[:, :4])
    paths = GENE_ROWS.set_axis([f"/run/{name[:3]}/s{index}.bam" for index, name in enumerate(NAMES)], axis=1)
    check_dataset(load(write(format_table({"gene": GENES}, paths)), **BY_NAME), "table")
