"""Files that are small on disk and large in memory, read with a 2 GiB address space limit."""

import gzip
import io
import struct
import subprocess
import sys
import zipfile

import h5py
import numpy as np
from samples import X, Y, check_dataset
from scipy.io import savemat

from hpcfs import load
from hpcfs.readers.matching import ExpectedFeatures, load_new_samples
from hpcfs.readers.options import ReadOptions

LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
from hpcfs import InputError, load
for path in sys.argv[1:]:
    try:
        print(load(path, variable="X" if path.endswith(".h5") else None).X.shape)
    except InputError as error:
        print(error)
"""


def test_oversized_files_are_rejected_or_read_partially(write, tmp_path):
    rows = write(gzip.compress(b"a,b,class\n") + gzip.compress(b"1,2,x\n" * 1_000_000) * 200, "rows.csv.gz")
    zeros = write(gzip.compress(bytes(10_000_000)) * 1000, "zeros.npz.gz")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (1000, 500_000)})
    with zipfile.ZipFile(tmp_path / "wide.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file["X"], file["y"] = X, np.char.encode(Y)
        file.create_dataset("other", (30_000, 30_000), "f8", chunks=True)
        file.create_dataset("long", (10**9,), "f8", chunks=True)
    sparse_file = write("1 1:1 40000000:2\n0 2:1\n1 1:3\n0 2:2\n", "thin.svm")
    paths = [rows, zeros, tmp_path / "wide.npz", tmp_path / "d.h5", sparse_file]
    output = subprocess.run(
        [sys.executable, "-c", LIMITED_SCRIPT, *paths], capture_output=True, text=True
    ).stdout.splitlines()
    assert (
        "a table of over" in output[0]
        and "100 times its size" in output[1]
        and "this job's memory, 2.0 GiB" in output[2]
    )
    assert output[3:] == ["(12, 5)", "(4, 3)"]


def test_new_samples_match_training_data_without_empty_columns(write):
    data = load(write("1 1:1 4000000:2\n0 2:1\n1 1:3\n0 2:2\n", "thin.svm"))
    assert data.feature_names.tolist() == ["1", "2", "4000000"]
    for text, row in (("1 2:5 7:9\n", [0, 5, 0]), ("1 3000000:1 4000000:6\n", [0, 0, 6])):
        assert load_new_samples(
            str(write(text, "new.svm")), ReadOptions(), ExpectedFeatures.from_dataset(data)
        ).X.toarray().tolist() == [row]


def test_matlab_object_variable_is_ignored(tmp_path):
    def pack_element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    savemat(tmp_path / "d.mat", {"X": X, "Y": np.array(Y, object)})
    numbers = (
        pack_element(6, struct.pack("<II", 13, 0)) + pack_element(5, struct.pack("<ii", 1, 1)) + pack_element(1, b"")
    )
    names = pack_element(1, b"note") + pack_element(1, b"MCOS") + pack_element(1, b"string")
    opaque = pack_element(6, struct.pack("<II", 17, 0)) + names + pack_element(14, numbers + pack_element(6, bytes(4)))
    with (tmp_path / "d.mat").open("ab") as file:
        file.write(pack_element(14, opaque))
    check_dataset(load(tmp_path / "d.mat"), None)
