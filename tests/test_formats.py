import io
import pickle
import time
import zipfile

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from samples import FRAME, GENES, SAMPLES, TRANSPOSED_CSV, X, Y, check_dataset
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file
from sklearn.utils import Bunch

from hpcfs import InputError, load
from hpcfs.matrix import blocks as matrix


def test_spreadsheets_and_parquet(tmp_path):
    with pd.ExcelWriter(tmp_path / "d.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="About")
        FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    check_dataset(load(tmp_path / "d.xlsx"))
    with pd.ExcelWriter(tmp_path / "d.xlsx", mode="a") as book:
        pd.DataFrame({"Idx": range(5), "Name": GENES, "Label": list("ABCDE"), "RSD": 2.5}).to_excel(
            book, sheet_name="Peak"
        )
    check_dataset(data := load(tmp_path / "d.xlsx", "status", annotation=tmp_path / "d.xlsx"))
    assert data.symbols.tolist() == list("ABCDE")
    with pytest.raises(InputError, match=r"'Data', 'Peak'.*--variable"):
        load(tmp_path / "d.xlsx")
    FRAME.astype({"status": "category"}).to_parquet(tmp_path / "d.parquet")
    check_dataset(data := load(tmp_path / "d.parquet"))
    assert data.sample_names.tolist() == SAMPLES


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_array_files(tmp_path, to_matrix):
    savemat(
        tmp_path / "d.mat", {"data": to_matrix(X.T), "label": np.array(Y, object), "genes": np.array(GENES, object)}
    )
    anndata.AnnData(to_matrix(X), FRAME[["status"]], pd.DataFrame(index=GENES)).write_h5ad(tmp_path / "d.h5ad")
    parts = (
        {f"X_{k}": v for k, v in matrix.to_arrays(to_matrix(X)).items()} if sparse.issparse(to_matrix(X)) else {"X": X}
    )
    np.savez(tmp_path / "d.npz", **parts, y=Y, features=GENES)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update(parts | {"y": np.char.encode(Y), "feature_names": np.char.encode(GENES)})
    for name in ("d.mat", "d.h5ad", "d.npz", "d.h5"):
        check_dataset(data := load(tmp_path / name))
        assert sparse.issparse(data.X) == sparse.issparse(to_matrix(X))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_matlab_73(tmp_path, is_sparse):
    with h5py.File(tmp_path / "d.mat", "w", userblock_size=512) as file:
        if is_sparse:
            stored = sparse.csc_array(X)
            file.create_group("X").update(
                data=stored.data, ir=stored.indices.astype("u8"), jc=stored.indptr.astype("u8")
            )
            file["X"].attrs["MATLAB_sparse"] = np.uint64(12)
        else:
            file["X"] = X.T
        for index, label in enumerate(Y):
            file[f"#refs#/{index}"] = np.array([[ord(letter)] for letter in label], "u2")
            file[f"#refs#/{index}"].attrs["MATLAB_class"] = np.bytes_("char")
        file.create_dataset("Y", data=[[file[f"#refs#/{index}"].ref for index in range(12)]], dtype=h5py.ref_dtype)
    check_dataset(load(tmp_path / "d.mat"), None)


def test_arff_svmlight_and_nips(write, tmp_path):
    head = (
        "@relation r\n"
        + "".join(f"@attribute '{gene}' numeric\n" for gene in GENES)
        + "@attribute c {ill,well}\n@data\n"
    )
    check_dataset(load(write(head + FRAME.to_csv(index=False, header=False), "d.arff")))
    rows = (
        "{" + ",".join(f"{index} {x}" for index, x in enumerate(row)) + (",5 well" if n % 2 else "") + "}\n"
        for n, row in enumerate(X)
    )
    check_dataset(data := load(write(head + "".join(rows), "d.arff")))
    assert sparse.issparse(data.X)
    for first in (0, 1):
        dump_svmlight_file(X, [1, -1] * 6, str(tmp_path / "d"), zero_based=not first)
        check_dataset(load(tmp_path / "d"), [str(first + index) for index in range(5)], ["1", "-1"] * 6)
    write("Data type: sparse-binary\nNumber of features: 6\n", "set.param"), write("1\n-1\n1\n-1\n", "set_train.labels")
    ones = load(write("1 3 \n\n2 \n5 ", "set_train.data")).X
    assert ones.shape == (4, 6) and sorted(zip(*ones.nonzero())) == [(0, 0), (0, 2), (2, 1), (3, 4)]


def test_gct_and_geo(write):
    frame = FRAME[GENES].T.rename_axis("Name")
    body = frame.to_csv(sep="\t")
    frame.insert(0, "Description", "na")
    write("12 2 1\n# ill well\n" + "0 1 " * 6, "d.cls")
    check_dataset(load(write("#1.2\n5\t12\n" + frame.to_csv(sep="\t"), "d.gct")))
    check_dataset(load(write("#1.3\n5\t12\t0\t1\n" + FRAME[["status", *GENES]].T.to_csv(sep="\t"), "e.gct")))
    states = [f'"status: {label}"' for label in Y]
    lines = [["!Sample_geo_accession", *SAMPLES], ["!Sample_characteristics_ch1", states[0], *['"sex: f"'] * 11]]
    lines.append(["!Sample_characteristics_ch1", '""', *states[1:]])  # the first sample's keys have moved up
    head = "".join("\t".join(line) + "\n" for line in lines) + "!series_matrix_table_begin\n"
    check_dataset(load(write(head + body + "!series_matrix_table_end\n", "GSE1_series_matrix.txt")))
    check_dataset(load(write(TRANSPOSED_CSV), "status", write(head, "GSE2_series_matrix.txt")))
    with pytest.raises(InputError, match="cut short"):
        load(write(head + body, "GSE1_series_matrix.txt"))


def test_openml_is_fetched_with_scikit_learn(monkeypatch):
    requests = []
    bunch = Bunch(
        data=X, target=np.array(Y, object), target_names=["c"], feature_names=GENES, details={"id": 1, "version": 2}
    )
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda **options: requests.append(options) or bunch)
    check_dataset(load("openml:leukemia"))
    check_dataset(load("openml:1104"))
    assert (requests[0]["name"], requests[1]["data_id"]) == ("leukemia", 1104)


def test_oversized_shapes_and_pickles_are_rejected_before_loading(write, tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("X", (10**7, 10**7), "f8", chunks=(10, 10))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**9)})
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    np.savez(tmp_path / "s.npz", X_data=[1.0], X_indices=[0], X_indptr=[0, 1, 1], X_shape=[2, 10**12], y=[0, 1])
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "d.xlsx")
    write("#1.2\n9999999999\t99999999\n", "d.gct"), write("1 1:1\n0 2000000000:1\n", "d.svm")
    start = time.monotonic()
    for name in ("d.h5", "d.npz", "s.npz", "d.xlsx", "d.gct", "d.svm"):
        with pytest.raises(InputError, match="limit"):
            load(tmp_path / name)
    assert time.monotonic() - start < 20
    np.savez(tmp_path / "o.npz", X=X, y=np.array(Y, object))
    for path in (tmp_path / "o.npz", write(pickle.dumps(X), "d.pkl"), write(pickle.dumps(X), "d.npz")):
        with pytest.raises(InputError):
            load(path)


@pytest.mark.parametrize(
    ("name", "options", "shape", "counts"),
    [
        ("nips2003/dorothea_train.data", {}, (800, 100_000), [722, 78]),
        ("nips2003/dorothea_valid.data", {}, (350, 100_000), [316, 34]),
        ("nips2003/arcene_train.data", {}, (100, 10_000), [56, 44]),
        ("nips2003/arcene_valid.data", {}, (100, 10_000), [56, 44]),
        ("geo/GSE7621_series_matrix.txt.gz", {"label": 1}, (25, 54_339), [9, 16]),
        ("geo/GSE285754_series_matrix.txt", {"label": "ev cell line"}, (18, 757), [5, 5, 8]),
        ("arff/CNS.arff", {}, (60, 7129), [39, 21]),
        ("arff/tr23.wc.arff", {}, (204, 5832), [36, 11, 91, 45, 15, 6]),
        ("gct/all_aml_test.gct", {}, (35, 7129), [21, 14]),
        ("text/GSE19536_mirna.csv", {"labels": "text/pheno_data.csv"}, (98, 463), [62, 36]),
        ("text/cervical.txt", {"label_pattern": "^[NT]"}, (58, 714), [29, 29]),
        ("text/GSE61741table", {"labels": "made here"}, (167, 848), [73, 94]),
        ("text/colon.csv", {}, (62, 2000), [40, 22]),
        ("svmlight/heart_scale", {}, (270, 13), [150, 120]),
        (
            "h5ad/10x_pbmc68k_reduced.h5ad",
            {"label": "bulk_labels"},
            (700, 765),
            [129, 95, 13, 68, 8, 19, 31, 54, 43, 240],
        ),
        ("xlsx/SRBCT.xlsx", {}, (83, 2308), [29, 11, 18, 25]),
        ("xlsx/colon.xlsx", {}, (62, 2000), [40, 22]),
        ("mat/DLBCL.mat", {}, (77, 5469), [58, 19]),
        ("mat/colon.mat", {}, (62, 2000), [40, 22]),
        ("mat/dorothea.mat", {}, (800, 100_000), [722, 78]),
        ("mat/Prostate3.mat", {}, (136, 12_600), [77, 59]),
    ],
)
def test_real_files(real_data, write, name, options, shape, counts):
    if "labels" in options:
        sheet = real_data / "formats" / options["labels"]
        options = {"labels": sheet if sheet.exists() else write("disease\n" * 73 + "normal\n" * 94)}
    data = load(real_data / "formats" / name, **options)
    assert data.X.shape == shape and np.unique(data.y, return_counts=True)[1].tolist() == counts
    assert sparse.issparse(data.X) == any(part in name for part in ("dorothea", "tr23", "svmlight"))
