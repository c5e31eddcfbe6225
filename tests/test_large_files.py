"""Matrices that stay in their files. The limits are lowered, so that small ones do."""

import os
import pickle
from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pytest
from bed_reader import to_bed
from hypothesis import given
from hypothesis import strategies as st
from running import read_results, run_hpcfs, start_hpcfs, wait_for_exit

import hpcfs as api
from hpcfs.data.synthetic import generate_planted_dataset
from hpcfs.matrix import blocks
from hpcfs.matrix.file_array import FileArray
from hpcfs.matrix.storage import wrap_array
from hpcfs.readers.loading import load_labeled_dataset
from hpcfs.readers.options import ReadOptions

LOW_LIMITS_PROGRAM = """
import hpcfs.readers.formats.request as request, hpcfs.matrix.storage as storage, hpcfs.kernels.simd as simd
request.LARGE_BYTES = storage.MAX_LOADED_BYTES = simd.SPILLED_BYTES = 1
from hpcfs.cli.main import main
main()
"""
X = np.random.default_rng(0).integers(0, 3, (20, 700)).astype(np.float32)
Y = np.arange(20) % 2 + 1


@pytest.fixture(scope="module")
def file_arrays(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    np.savetxt(directory / "y.txt", Y, "%d")
    np.save(directory / "rows.npy", X.astype(np.int8))
    np.save(directory / "columns.npy", np.asfortranarray(X.astype(">f8")))
    np.savez(directory / "transposed.npz", y=Y, X=X.T.copy())
    for name, options in (("plain", {}), ("chunked", {"compression": "gzip", "chunks": (7, 64)})):
        with h5py.File(directory / f"{name}.h5", "w", userblock_size=512) as file:
            file.create_dataset("X", data=X, **options)
    to_bed(directory / "g.bed", X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hpcfs.readers.formats.request.LARGE_BYTES", 1)
        paths = [path for path in directory.iterdir() if path.suffix in (".npy", ".npz", ".h5", ".bed")]
        return [load_labeled_dataset(str(path), ReadOptions(labels=str(directory / "y.txt"))).X for path in paths]


@given(st.integers(0, 999), st.sampled_from([1, 5, 60, 400]))
def test_any_block_equals_the_in_memory_block(file_arrays, seed, count):
    rng = np.random.default_rng(seed)
    rows, subset_columns = np.sort(rng.choice(20, 15, replace=False)), np.sort(rng.choice(700, 600, replace=False))
    block_rows, columns = rng.permutation(15)[:9], rng.choice(600, count)
    assert len(file_arrays) == 6
    for array in file_arrays:
        assert isinstance(array, FileArray)
        part = pickle.loads(pickle.dumps(blocks.extract_submatrix(array, rows, subset_columns, in_place=True)))
        for _ in range(2):  # the second time from the cached columns
            np.testing.assert_array_equal(
                wrap_array(part).get_columns(columns, block_rows), X[rows][:, subset_columns][block_rows][:, columns]
            )
        np.testing.assert_array_equal(blocks.load_array(array), X)


def test_a_job_is_the_same_from_memory_and_from_disk(tmp_path):
    data = generate_planted_dataset(50, 1500, effect=2)
    data.X[3, 5], data.X[:, 9] = np.nan, 1
    np.savez(path := tmp_path / "d.npz", X=data.X.astype(np.float32), y=data.y)
    for methods, reads_blocks in (("consensus,mrmr,relieff,f-score", True), ("lfs", False)):
        flags, out = [path, "--method", methods, "--runs", 1, "--no-report", "--out"], tmp_path / str(reads_blocks)
        run_hpcfs("run", *flags, out / "memory")
        printed = run_hpcfs("run", *flags, out / "disk", ranks=2, program=("-c", LOW_LIMITS_PROGRAM))
        assert ("in blocks" in printed) == reads_blocks and read_results(out / "disk")[:3] == read_results(
            out / "memory"
        )[:3]
    assert "no runs are left" in run_hpcfs("resume", tmp_path / "True/disk")  # the fingerprints agree
    assert "stays in its file" in run_hpcfs(
        "run", path, "--dry-run", "--out", tmp_path / "dry", program=("-c", LOW_LIMITS_PROGRAM)
    )


def test_a_file_that_changes_under_a_job_is_detected(tmp_path, monkeypatch):
    monkeypatch.setattr("hpcfs.readers.formats.request.LARGE_BYTES", 1)
    np.savez(path := tmp_path / "d.npz", X=X, y=Y)
    assert isinstance(api.load(path).X, np.ndarray)
    data = load_labeled_dataset(str(path), ReadOptions())
    np.savez(path, X=X[:, 1:], y=Y)
    with pytest.raises(api.InputError, match="has changed"):
        blocks.take_submatrix(data.X, None, np.arange(5))


@pytest.mark.parametrize("is_large", [False, True])
def test_columns_that_leak_the_target_are_detected_at_any_size(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr("hpcfs.readers.formats.request.LARGE_BYTES", 1)
    monkeypatch.setattr("hpcfs.matrix.blocks.split_columns", partial(blocks.split_columns, max_elements=1))
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X, names = rng.normal(size=(60, 700)), np.array([f"gene{index}" for index in range(700)])
    X[:, 0], X[:, 1], X[:, 600], names[:2] = np.arange(60), y, 3 * y, ["id", "class"]
    np.savez(path := tmp_path / "d.npz", X=X, feature_names=names)
    np.savetxt(tmp_path / "y.txt", y, "%d")
    data = load_labeled_dataset(str(path), ReadOptions(labels=str(tmp_path / "y.txt")))
    assert isinstance(data.X, FileArray) == is_large and data.feature_names.tolist() == names[2:].tolist()
    assert data.warnings == ["The outcome can be read off 'gene600'. If that is no measurement, --drop it."]
    names[650] = "outcome_again"
    np.savez(path, X=X[:, 2:], y=X[:, 650], feature_names=names[2:])
    with pytest.raises(api.InputError, match="only repeats the outcome"):
        load_labeled_dataset(str(path), ReadOptions())


def test_other_ranks_are_not_sent_what_was_read(file_arrays):
    for array in file_arrays:
        blocks.load_array(array)
        assert len(pickle.dumps(array)) < X.nbytes / 10


def test_a_read_may_return_fewer_bytes_than_requested(file_arrays, monkeypatch):
    preadv = os.preadv
    monkeypatch.setattr(
        os, "preadv", lambda file, buffers, start: preadv(file, [buffers[0].view(np.uint8)[:99]], start)
    )
    for array in file_arrays:
        np.testing.assert_array_equal(blocks.load_array(replace(array)), X)


def test_a_read_that_fails_while_data_is_shared_ends_all_ranks(tmp_path):
    failing = """
import hpcfs.matrix.storage as storage
def raise_read_error(*_): raise OSError("the file is gone")
storage._TransposedReader.__getitem__ = raise_read_error
"""
    np.savez(path := tmp_path / "d.npz", X=X + 0.5, y=Y)  # genotypes would be packed, and not read again
    job = start_hpcfs(
        "run", path, "--method", "lfs", "--out", tmp_path / "out", ranks=2, program=("-c", failing + LOW_LIMITS_PROGRAM)
    )
    assert wait_for_exit(job, 1, timeout=60).count("the file is gone") == 1
