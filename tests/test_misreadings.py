"""Files and sample sheets whose values, labels or features are easily misread."""

import os
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
import rdata
import scipy.io
from bed_reader import to_bed
from rdata.conversion import convert_python_to_r_data, convert_python_to_r_object
from rdata.parser import RObjectType
from samples import FRAME, GENES, SAMPLES, X, Y, check_dataset
from scipy import sparse

from hpcfs import InputError, load
from hpcfs.matrix import blocks as matrix
from hpcfs.readers.loading import load_labeled_dataset
from hpcfs.readers.options import ReadOptions

FAMILY_IDS, MEMBER_IDS = [f"F{row // 2}" for row in range(12)], ["1", "2"] * 6
STATUSES = [1, 1, 2, 1, 2, 2, 2, 1, 1, 2, -9, 0]


def format_rows(*columns, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns))


def write_bed(directory, member_ids):
    properties = {"fid": FAMILY_IDS, "iid": member_ids, "sid": ["rs1", "rs2"], "allele_1": ["A", "C"]}
    to_bed(directory / "g.bed", np.random.default_rng(0).integers(0, 3, (12, 2)).astype(float), properties)
    return directory / "g.bed"


@pytest.fixture
def lazy_loading(monkeypatch):
    monkeypatch.setattr("hpcfs.readers.formats.request.LARGE_BYTES", 1)


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize(("header", "label"), [("FID IID CC\n", "CC"), ("#FID IID CC\n", "CC"), ("", "3")])
def test_phenotype_file_is_joined_on_family_and_member(tmp_path, write, separator, header, label):
    rows = format_rows(FAMILY_IDS[::-1], MEMBER_IDS[::-1], STATUSES[::-1], separator=separator)
    data = load(write_bed(tmp_path, MEMBER_IDS), label, write(header.replace(" ", separator) + rows, "g.pheno"))
    assert data.y.tolist() == list(map(str, STATUSES[:10])) and data.sample_names[1] == "F0_2"


def test_repeated_member_ids_are_not_joined_by_position(tmp_path, write):
    with pytest.raises(InputError, match="needs an FID column"):
        load(write_bed(tmp_path, MEMBER_IDS), "CC", write("#IID\tCC\n" + format_rows(MEMBER_IDS, STATUSES)))


@pytest.mark.parametrize(
    ("header", "id_columns", "label", "covariate"),
    [
        ("FID\tIID\tCC\tSMOKE\n", [FAMILY_IDS, SAMPLES], "CC", "SMOKE"),
        ("#IID\tCC\tSMOKE\n", [SAMPLES], "CC", "SMOKE"),
        ("", [FAMILY_IDS, SAMPLES], "3", "4"),
    ],
)
def test_zero_is_missing_in_a_phenotype_but_not_in_a_covariate(tmp_path, write, header, id_columns, label, covariate):
    sheet = write(header + format_rows(*id_columns, STATUSES, [-9, 1, 2] + [0, 1, 2] * 3), "g.pheno")
    data = load(write_bed(tmp_path, SAMPLES), label, sheet, covariates=[covariate])
    assert data.y.tolist() == list(map(str, STATUSES[:10]))
    assert data.covariates[covariate].tolist() == ["", *"120120120"]


def test_space_delimited_bim(tmp_path, write):
    path = write_bed(tmp_path, SAMPLES)
    write("1 rs1 0 10 A G\n2  . 0 20 C T\n", "g.bim")
    assert load(path, labels=write(format_rows(Y))).feature_names.tolist() == ["rs1_A", "2:20_C"]


@pytest.mark.parametrize("separator", [";", "\t", ","])
def test_sheet_with_decimal_commas(write, separator):
    months = np.arange(12) * 3 + 1.25
    sheet = pd.DataFrame({"months": months, "dead": [0, 1] * 6, "dose": months / 10}, FRAME.index).round(3)
    path, sheet_path = write(FRAME[GENES].to_csv()), write(sheet.to_csv(sep=separator, decimal=","), "sheet.csv")
    data = load(path, labels=sheet_path, time="months", event="dead", covariates=["dose"])
    np.testing.assert_array_equal(data.y["time"], months)
    np.testing.assert_allclose(data.covariates["dose"].astype(float), months / 10)


def test_list_of_values_with_decimal_commas(write):
    values = np.arange(12) * 3 + 1.25
    labels = write("age\n" + format_rows(values).replace(".", ","), "ages.txt")
    np.testing.assert_array_equal(load(write(FRAME[GENES].to_csv()), labels=labels, outcome="continuous").y, values)


def test_ambiguous_comma_is_rejected_with_the_name_of_the_sheet(write):
    days = [f"1,{number}" for number in range(200, 212)]
    sheet = write("sample;days;dead\n" + format_rows(SAMPLES, days, [0, 1] * 6, separator=";"), "sheet.csv")
    path, options = write(FRAME[GENES].to_csv()), {"labels": sheet, "time": "days", "event": "dead"}
    with pytest.raises(InputError, match=r"sheet\.csv: the comma in '1,200'"):
        load(path, **options)
    assert load(path, decimal=".", **options).y["time"][0] == 1200


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(12) ** 2 + 1000, name="eid"),
        pd.RangeIndex(101, 113, name="eid"),
        pd.MultiIndex.from_arrays([SAMPLES, np.arange(12) // 4], names=["sample", "visit"]),
        pd.MultiIndex.from_arrays([SAMPLES, np.arange(12) // 4 % 2]),
    ],
)
def test_pandas_index_in_parquet_is_no_feature(tmp_path, index):
    FRAME.set_axis(index).to_parquet(tmp_path / "d.parquet")
    check_dataset(data := load(tmp_path / "d.parquet", "status"))
    assert data.sample_names.tolist() == list(map(str, index.get_level_values(0)))


@pytest.mark.parametrize("header", ["m#dose\tg1\tc#state\ti#leak", "Cm#dose\tC#g1\tDc#state\tCi#leak"])
def test_orange_roles_in_any_prefix(write, header):
    data = load(write(header + "\n" + format_rows(X[:, 0], X[:, 1], Y, X[:, 2]), "d.tab"))
    assert data.feature_names.tolist() == ["g1"] and data.y.tolist() == Y


def test_maxquant_experiment_named_like_a_silac_channel(write):
    samples = ["H 1", "H 2", "D 1", "D 2"]
    frame = pd.DataFrame(np.abs(X[:3, :4]), pd.Index(list("PQR"), name="Protein IDs"), samples).add_prefix("Intensity ")
    assert load(write(frame.to_csv(sep="\t")), label_pattern="^[HD]").sample_names.tolist() == samples


def test_gct_null_is_no_class(write):
    frame = FRAME[["status", *GENES]].assign(status=["-666", *Y[1:]])
    assert load(write("#1.3\n5\t12\t0\t1\n" + frame.T.to_csv(sep="\t"), "d.gct")).y.tolist() == Y[1:]


def test_twelve_bit_hdf5_integers(tmp_path, lazy_loading):
    stored_type = h5py.h5t.STD_I16LE.copy()
    stored_type.set_precision(12)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        h5py.h5d.create(file.id, b"X", stored_type, h5py.h5s.create_simple(X.shape))
        file["X"][...], file["y"] = X.astype(np.int16), [0, 1] * 6
    np.testing.assert_array_equal(load(tmp_path / "d.h5").X, X.astype(np.int16))


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_already_open_hdf5_file_is_read(tmp_path, lazy_loading, mode):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(4, 2))
        file["y"] = np.char.encode(Y)
    with h5py.File(tmp_path / "d.h5", mode):
        check_dataset(load(tmp_path / "d.h5"), None)


@pytest.mark.parametrize("replacement_name", ["d.npz", "other.npz"])
def test_replaced_file_of_equal_size_and_mtime_is_detected(tmp_path, lazy_loading, replacement_name):
    path, replacement = tmp_path / "d.npz", tmp_path / replacement_name
    np.savez(path, X=X, y=Y)
    os.utime(path, (1e9, 1e9))
    data = load_labeled_dataset(str(path), ReadOptions())
    np.savez(replacement, X=-X, y=Y)
    os.utime(replacement, (1e9, 1e9 + 0.5 * (path == replacement)))
    replacement.replace(path)
    with pytest.raises(InputError, match="has changed"):
        matrix.load_array(replace(data.X))


def test_sparse_mat_file_in_coordinate_format(tmp_path, monkeypatch):
    """SciPy below 1.17 returns that format."""
    scipy.io.savemat(tmp_path / "d.mat", {"X": sparse.csc_array(X), "Y": np.array(Y, object)})
    loadmat = scipy.io.loadmat

    def load_as_coo(*arguments, **options):
        variables = loadmat(*arguments, **options)
        return {name: value.tocoo() if sparse.issparse(value) else value for name, value in variables.items()}

    monkeypatch.setattr("scipy.io.loadmat", load_as_coo)
    check_dataset(load(tmp_path / "d.mat"), None)


def test_matlab_object_handle_is_not_read_as_labels(tmp_path):
    with h5py.File(tmp_path / "d.mat", "w", userblock_size=512) as file:
        file["X"], file["Y"] = X[:6].T, np.array([[0xDD000000, 2, 1, 1, 1, 1]], "u4")
        file["Y"].attrs["MATLAB_object_decode"] = 3
    with pytest.raises(InputError, match=r"cellstr\(Y\)"):
        load(tmp_path / "d.mat")


def create_r_object(value, **attributes):
    item = convert_python_to_r_object(value)
    item.attributes = rdata.conversion.to_r.build_r_list(
        [
            (rdata.conversion.to_r.ConverterFromPythonToR().convert_to_r_sym(name), convert_python_to_r_object(content))
            for name, content in attributes.items()
        ]
    )
    item.info = replace(item.info, attributes=True, object="class" in attributes)
    return item


def create_r_matrix(values, row_names, column_names, **attributes):
    names = [np.array(row_names), np.array(column_names)]
    return create_r_object(values.ravel("F"), dim=np.array(values.shape, np.int32), dimnames=names, **attributes)


def write_rds(path, item):
    rdata.unparser.unparse_file(path, replace(convert_python_to_r_data(None), object=item))
    return path


def write_r_list(path, **members):
    item = create_r_object([None] * len(members), names=np.array(list(members)))
    item.value = list(members.values())
    return write_rds(path, item)


def test_r_data_frame_keeps_columns_with_duplicate_names(tmp_path):
    attributes = {"names": np.array([*"ABACD", "class"]), "class": "data.frame", "row.names": np.array(SAMPLES)}
    path = write_rds(tmp_path / "d.rds", create_r_object([*X.T, np.array(Y)], **attributes))
    check_dataset(load(path), ["A", "B", "A#2", "C", "D"])


@pytest.mark.parametrize("labels", [Y, [0.0, 1.0] * 6])
def test_named_r_vector_is_joined_by_name(tmp_path, labels):
    y = create_r_object(np.array(labels[::-1]), names=np.array(SAMPLES[::-1]))
    data = load(write_r_list(tmp_path / "d.rds", X=create_r_matrix(X, SAMPLES, GENES), y=y))
    check_dataset(data, y=Y if labels is Y else ["0", "1"] * 6)


def test_r_surv_object_gives_time_and_status(tmp_path):
    follow_up = np.c_[np.arange(1.0, 13), [0, 1] * 6]
    y = create_r_matrix(follow_up, SAMPLES, ["time", "status"], **{"class": "Surv"})
    data = load(
        write_r_list(tmp_path / "d.rds", x=create_r_matrix(X, SAMPLES, GENES), y=y), time="time", event="status"
    )
    np.testing.assert_array_equal(data.X, X)
    np.testing.assert_array_equal(np.c_[data.y["time"], data.y["event"]], follow_up)


def test_unreadable_r_object_is_rejected_with_export_commands(tmp_path):
    content = rdata.unparser.unparse_data(convert_python_to_r_data(None))
    (tmp_path / "d.rds").write_bytes(content[:-4] + RObjectType.RAW.value.to_bytes(4) + (0).to_bytes(4))
    with pytest.raises(InputError, match=r"write\.csv\(as\.matrix"):
        load(tmp_path / "d.rds")
