"""Every storage and view of a feature matrix behaves as a dense array does, and gives the same results."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hpcfs
from hpcfs.matrix import blocks, storage
from hpcfs.matrix.base import ConcatenatedView, ScaledView
from hpcfs.matrix.file_array import FileArray
from hpcfs.matrix.storage import DenseMatrix, MappedMatrix, PackedGenotypeMatrix, SparseMatrix, create_matrix
from hpcfs.preprocessing.transforms import Transform
from hpcfs.readers.loading import load_labeled_dataset
from hpcfs.readers.options import ReadOptions

SHAPE = 23, 700
"""The rows fill no whole number of bytes, and the columns can be split in two."""
SMALL_JOB = {"runs": 1, "report": False, "threads": 1, "method": "consensus,cso,sfla,relieff,lasso", "subsamples": 8}
SMALL_JOB |= {"particles": 6, "evaluations": 30, "frogs": 4, "memeplexes": 2, "shuffles": 1, "frog_size": 5}


@pytest.fixture
def open_file_array(tmp_path, monkeypatch):
    """Return a function that saves an array, and opens it as the readers open a large file."""
    monkeypatch.setattr("hpcfs.readers.formats.request.LARGE_BYTES", 1)

    def save_and_open(X):
        np.savez(tmp_path / "data.npz", X=X, y=np.arange(len(X)) % 2)
        array = load_labeled_dataset(str(tmp_path / "data.npz"), ReadOptions()).X
        assert isinstance(array, FileArray)
        return array

    return save_and_open


def generate_genotypes(rng):
    X = rng.choice([0, 1, 2, np.nan], SHAPE, p=[0.6, 0.2, 0.15, 0.05])
    X[:, :100] = np.nan_to_num(X[:, :100])
    X[:, 1], X[:, 2], X[:, 650] = 0, 2, np.nan
    return X


STORAGES = {
    "dense": lambda X, _: DenseMatrix(X),
    "sparse": lambda X, _: SparseMatrix(sparse.csc_array(X)),
    "mapped": lambda X, open_array: MappedMatrix(open_array(X), np.dtype(np.float32)),
    "mapped, mostly zero": lambda X, open_array: MappedMatrix(open_array(X), X.dtype, np.count_nonzero(X)),
    "packed": lambda X, _: PackedGenotypeMatrix.pack(DenseMatrix(X)),
}


def take_rows(matrix, X, rng):
    rows = rng.permutation(len(X))[:-4]
    return matrix.take_rows(rows), X[rows]


def scale_columns(matrix, X, rng):
    shifts, factors = rng.normal(size=(2, X.shape[1]))
    return ScaledView(matrix, shifts, factors), (X - shifts) * factors


def append_columns(matrix, X, rng):
    other = rng.normal(size=(len(X), 9)).clip(0)
    return ConcatenatedView([matrix, SparseMatrix(sparse.csc_array(other)), matrix]), np.hstack([X, other, X])


VIEWS = [[], [take_rows], [scale_columns], [append_columns], [take_rows, append_columns, scale_columns, take_rows]]


@pytest.mark.parametrize("views", VIEWS, ids=lambda views: "-".join(view.__name__ for view in views))
@pytest.mark.parametrize("storage_name", STORAGES)
def test_a_matrix_conforms_to_a_dense_array(storage_name, views, open_file_array):
    rng = np.random.default_rng(0)
    X = generate_genotypes(rng)
    matrix = STORAGES[storage_name](X, open_file_array)
    for apply_view in views:
        matrix, X = apply_view(matrix, X, rng)
    matrix = pickle.loads(pickle.dumps(matrix))  # as ranks receive it
    assert matrix.shape == X.shape
    for columns in (np.arange(X.shape[1]), np.arange(5, 90), rng.integers(X.shape[1], size=30), np.array([3])):
        for rows in (None, rng.permutation(len(X))[:7]):
            block = matrix.get_columns(columns, rows)
            assert sparse.issparse(block) == matrix.is_mostly_zero
            assert_array_equal(blocks.to_dense(block), (X if rows is None else X[rows])[:, columns])
    assert matrix.get_columns(np.zeros(0, int)).shape == (len(X), 0)
    assert_array_equal(matrix.to_dense_view().get_columns(np.arange(50)), X[:, :50])
    parts = list(matrix.split_columns(X.shape[1], max_elements=1))
    assert len(parts) > 1 and np.hstack([X[0, part] for part in parts]).tobytes() == X[0].tobytes()
    vectors = rng.normal(size=(len(X), 3))
    assert_allclose(matrix.multiply_transposed(vectors), X.T @ vectors, atol=1e-9)
    minimum, maximum, missing_count = matrix.compute_column_statistics()
    assert_array_equal([minimum, maximum], [np.fmin.reduce(X), np.fmax.reduce(X)])
    assert_array_equal(missing_count, np.isnan(X).sum(axis=0))


@pytest.mark.parametrize(("density", "is_mostly_zero"), [(0.01, True), (0.2, False)])
@pytest.mark.parametrize(("unit", "dtype"), [(1.0, np.float32), (0.1, np.float64), (1e300, np.float64)])
def test_the_values_alone_decide_the_form_of_blocks(density, is_mostly_zero, unit, dtype, open_file_array):
    X = (np.random.default_rng(0).random(SHAPE) < density) * unit
    X[0] = 0
    for array in (X, sparse.csc_array(X), open_file_array(X)):
        for matrix in (create_matrix(array), storage.load_matrix(create_matrix(array), "X")):
            block = matrix.get_columns(np.arange(SHAPE[1]))
            assert (sparse.issparse(block), block.dtype) == (is_mostly_zero, dtype)
            assert_array_equal(blocks.to_dense(block), X)


def test_a_mostly_zero_file_is_read_in_small_blocks(open_file_array, monkeypatch):
    X = (np.random.default_rng(0).random((2100, 1200)) < 0.01).astype(np.float32)
    matrix, widths, read_block = create_matrix(open_file_array(X)), [], FileArray.__getitem__
    monkeypatch.setattr(FileArray, "__getitem__", lambda *key: widths.append(len(key[1][1])) or read_block(*key))
    (block,) = matrix.iter_blocks()
    assert widths == [512, 512, 176] and (block != sparse.csc_array(X)).nnz == 0


def test_a_transform_does_not_depend_on_the_memory_layout():
    X = np.random.default_rng(0).poisson(20, (9, 300)).astype(float)
    assert_array_equal(*(Transform.fit("clr", part).apply(part) for part in (X, np.asfortranarray(X))))


def test_unscaled_integers_lose_no_precision_in_svm_rfe(tmp_path, monkeypatch):
    X, y = np.random.default_rng(0).normal(1e5, 30, (60, 200)).round(), np.arange(60) % 2
    X[:, :5] += 45 * y[:, None]
    options = {"method": "svm-rfe", "scale": "none", "n_features": 5, "runs": 0, "report": False}
    single = hpcfs.run(X, y, out=tmp_path / "single", **options)
    monkeypatch.setattr(storage, "_find_narrowest_dtype", lambda _: np.dtype(np.float64))
    double = hpcfs.run(X, y, out=tmp_path / "double", **options)
    assert single.selected.feature.tolist() == double.selected.feature.tolist()


def test_only_large_genotypes_are_packed(open_file_array, monkeypatch):
    X = generate_genotypes(np.random.default_rng(0))
    assert type(storage.load_matrix(create_matrix(open_file_array(X)), "X")) is DenseMatrix
    monkeypatch.setattr(storage, "MAX_LOADED_BYTES", 1)
    assert storage.count_resident_bytes(storage.load_matrix(create_matrix(open_file_array(X)), "X")) == 32 * SHAPE[1]
    X[-1, -1] = 0.5
    assert type(storage.load_matrix(create_matrix(open_file_array(X)), "X")) is DenseMatrix


@pytest.mark.parametrize(("density", "has_nuisances"), [(0.015, False), (0.015, True), (0.4, False)])
def test_every_storage_of_the_same_values_gives_the_same_results(density, has_nuisances, tmp_path, monkeypatch):
    rng, y = np.random.default_rng(1), np.arange(60) % 2
    X = rng.binomial(2, density / 2, (60, 300)).astype(float)
    X[:, :4] = rng.binomial(2, 0.1 + 0.5 * y[:, None], (60, 4))
    X[rng.random(X.shape) < 0.002] = np.nan
    names = [f"s{row}" for row in range(60)]
    sheet = pd.DataFrame({"sample": names, "class": y, "age": rng.normal(size=60) + y, "site": np.arange(60) // 30})
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    options = {"labels": tmp_path / "sheet.csv", "label": "class", "impute": "mean"} | SMALL_JOB
    options |= {"batch": "site", "covariates": "age"} if has_nuisances else {}
    csr = sparse.csr_array(X)
    sparse_arrays = {"X_data": csr.data, "X_indices": csr.indices, "X_indptr": csr.indptr, "X_shape": csr.shape}
    tables = []
    for index, arrays in enumerate([{"X": X}, {"X": X.astype(np.float32)}, sparse_arrays, {"X": X}]):
        if index == 3:  # it stays in its file, or is packed
            monkeypatch.setattr("hpcfs.readers.formats.request.LARGE_BYTES", 1)
            monkeypatch.setattr(storage, "MAX_LOADED_BYTES", 1)
        np.savez(tmp_path / "data.npz", samples=names, **arrays)
        outputs = hpcfs.run(tmp_path / "data.npz", out=tmp_path / f"out-{index}", **options)
        tables.append([outputs.selected, outputs.predictions, outputs.discoveries])
        for actual, expected in zip(tables[-1], tables[0]):
            pd.testing.assert_frame_equal(actual, expected, check_exact=True)
