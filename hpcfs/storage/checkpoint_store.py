"""The checkpoint files of an output directory."""

import logging
from collections.abc import Container
from pathlib import Path

from hpcfs.stage import Record
from hpcfs.storage import files

log = logging.getLogger("hpcfs")


def get_data_key(dataset: int) -> str:
    """Return the key of a data set's record: its group in results.h5, and its path under checkpoints/."""
    return f"data-{dataset + 1}/dataset"


def get_split_key(dataset: int, run: int, permutation: int = 0) -> str:
    """Return the key of a split. `run` is 0 for the final fit; outer splits and permutations count from 1."""
    name = f"run-{run:04}" if run else "final"
    return f"data-{dataset + 1}/{name}" + (f"-permutation-{permutation:04}" if permutation else "")


class CheckpointStore:
    def __init__(self, path: Path) -> None:
        self.path, self.manifest_path = path, path / "job.h5"

    def get_path(self, key: str) -> Path:
        return self.path / f"{key}.h5"

    def load(self, path: Path, with_arrays: bool = True) -> Record | None:
        """Return the checkpoint at `path`, or its backup if it is corrupt, or None."""
        for candidate in (path, files.get_backup_path(path)):
            try:
                if candidate.exists():
                    return files.read_file(candidate, with_arrays)
            except files.CorruptFileError as error:
                log.warning("%s; going back to the state before it.", error)
            except FileNotFoundError:  # a running job has just replaced it
                pass
        return None

    def load_finished_records(self, skipped_keys: Container[str], with_arrays: bool = True) -> dict[str, Record]:
        """Return the records of data sets and finished runs by key."""
        records = {}
        for path in sorted([*self.path.glob("*/dataset.h5"), *self.path.glob("*/*/*.h5")]):
            key = path.relative_to(self.path).with_suffix("").as_posix()
            # Only the files of stages have a dot in their key.
            if "." not in key and key not in skipped_keys and (record := self.load(path, with_arrays)):
                records[key] = record
        return records
