import os
from pathlib import Path

import pytest
from hypothesis import settings

from hpcfs.matrix.storage import wrap_array

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.register_profile("fuzz", derandomize=False, deadline=None, max_examples=100, database=None, print_blob=True)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of public data sets, which contains benchmarks/ and formats/."""
    directory = os.environ.get("HPCFS_DATA")
    if not directory:
        pytest.skip("HPCFS_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


@pytest.fixture(scope="module")
def keep_storage():
    """Let a sparse array of any density reach the sparse kernels, and a dense one the dense kernels."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hpcfs.data.arguments.create_matrix", wrap_array)
        yield
