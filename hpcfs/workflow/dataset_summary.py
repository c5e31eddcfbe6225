"""The metadata of a data set that is stored with the results."""

from dataclasses import asdict, dataclass, field, fields

import numpy as np
from numpy.typing import ArrayLike

from hpcfs.data.dataset import generate_names
from hpcfs.data.targets.base import Target
from hpcfs.data.targets.kinds import deserialize_target, serialize_target
from hpcfs.evaluation.metrics import Metrics, get_metrics_type
from hpcfs.preprocessing.covariates import Covariate
from hpcfs.preprocessing.scales import ValueScale
from hpcfs.stage import Record


@dataclass(frozen=True)
class DatasetSummary:
    name: str
    shape: tuple[int, int]
    target: Target
    label: str | None
    sample_names: np.ndarray
    constant_columns: np.ndarray
    missing_values: int
    group_count: int | None
    runs: int
    description: str
    """A one-sentence description of how the file was parsed."""
    warnings: list[str]
    fingerprint: dict[str, str]
    transform_profile: np.ndarray
    feature_names: np.ndarray | None = None
    symbols: np.ndarray | None = None
    units: np.ndarray | None = None
    """Each sample's unit index. All samples of a unit are on the same side of every held-out split."""
    batches: np.ndarray | None = None
    batch_names: np.ndarray | None = None
    test_sample_names: np.ndarray | None = None
    test_units: np.ndarray | None = None
    aligned: bool = False
    """True if the final model adjusts for batches."""
    covariates: list[Covariate] = field(default_factory=list)
    has_genotypes: bool = False
    transform_constants: np.ndarray = field(default_factory=lambda: np.zeros(0))
    value_scale: ValueScale | None = None
    """The scale of the values after the transform, if it is declared or a method needs it."""
    faint_count: int = 0

    @property
    def metrics_type(self) -> type[Metrics]:
        return get_metrics_type(self.target)

    def get_feature_names(self, columns: ArrayLike) -> list[str]:
        columns = np.asarray(columns, int)
        names = generate_names("feature_", columns) if self.feature_names is None else self.feature_names[columns]
        return names.tolist()

    def get_symbols(self, columns: ArrayLike) -> list[str]:
        columns = np.asarray(columns, int)
        return [""] * len(columns) if self.symbols is None else self.symbols[columns].tolist()

    def to_record(self) -> Record:
        values = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "target"}
        values["covariates"] = list(map(asdict, self.covariates))
        absent = {entry.name for entry in fields(self) if entry.default is None and values[entry.name] is None}
        return {name: value for name, value in values.items() if name not in absent} | serialize_target(self.target)

    @classmethod
    def from_record(cls, record: Record, positive: str | None) -> DatasetSummary:
        stored = {entry.name: record[entry.name] for entry in fields(cls) if entry.name in record}
        stored["target"] = deserialize_target(record, positive)
        stored["covariates"] = [Covariate(**covariate) for covariate in record.get("covariates", [])]
        return cls(**stored)
