"""The registries of preprocessing steps by name."""

from collections.abc import Iterable

import numpy as np

from hpcfs.matrix.blocks import Block
from hpcfs.preprocessing import imputation
from hpcfs.preprocessing.log_ratios import LogRatios
from hpcfs.preprocessing.prototypes import Prototypes
from hpcfs.preprocessing.ranking import RankScaler
from hpcfs.preprocessing.standardization import StandardScaler
from hpcfs.preprocessing.step import Step

LOG_RATIOS = "log ratios"
IMPUTERS: dict[str, type[imputation.Imputer]] = {
    "auto": imputation.AutoImputer,
    "median": imputation.MedianImputer,
    "mean": imputation.MeanImputer,
    "half-min": imputation.HalfMinimumImputer,
    "half-min of logs": imputation.LogHalfMinimumImputer,
}
STEPS: dict[str, type[Step]] = {**IMPUTERS, "standard": StandardScaler, "rank": RankScaler, "prototypes": Prototypes}
STEPS[LOG_RATIOS] = LogRatios


def get_step_types(names: Iterable[str]) -> list[type[Step]]:
    return [STEPS[name] for name in names if name != "none"]


def fit_transform(names: Iterable[str], block: Block, class_codes: np.ndarray | None = None) -> Block:
    """Return `block` after the named steps, each fitted to it. The fitted steps are not kept."""
    for step_type in get_step_types(names):
        block = step_type.fit_transform(block, class_codes)
    return block
