"""Finds the features that another platform measures."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from hpcfs.data.dataset import Dataset
from hpcfs.errors import InputError, format_names
from hpcfs.readers.cohorts import normalize_identifier
from hpcfs.readers.data_file import DataFile
from hpcfs.readers.options import ReadOptions
from hpcfs.readers.sheets import read_sheet


def find_measurable_columns(data: Dataset, source: str) -> np.ndarray:
    """Return a mask of the features whose name or symbol is in `source`: a data file, a list or an annotation table."""
    if not Path(source).exists():
        raise InputError(f"{source}: No such file")
    names, options = data.feature_names.tolist(), ReadOptions(check_structure=False)

    def match_names(listed: list[str]) -> np.ndarray:
        keys = {normalize_identifier(name).casefold() for name in listed} - {""}
        own = [names] if data.symbols is None else [names, data.symbols.tolist()]
        return np.any([[normalize_identifier(name).casefold() in keys for name in part] for part in own], axis=0)

    mask = np.zeros(len(names), bool)
    with suppress(InputError):  # it is no data file
        mask = match_names(DataFile(source, options, names, len(names)).raw.names or [])
    if mask.sum() <= 1:  # the first name of a list reads as a header
        with suppress(InputError):
            mask = max([mask, *map(match_names, read_sheet(source, options).columns)], key=np.count_nonzero)
    if not mask.any():
        raise InputError(f"{source} names none of the features of {data.name} ({format_names(names, 3)})")
    return mask
