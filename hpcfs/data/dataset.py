"""A samples x features matrix with its sample metadata, feature metadata and provenance."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hpcfs.data.labels import is_labeled
from hpcfs.matrix.blocks import Block, take_rows
from hpcfs.matrix.storage import are_genotypes

GENOTYPE_FORMAT = "PLINK"


@dataclass(frozen=True)
class SampleTable:
    names: np.ndarray
    labels: np.ndarray
    """Each sample's class as text, its numeric value, or its (event, time) record."""
    groups: np.ndarray | None = None
    batches: np.ndarray | None = None
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    """Each covariate's values as text. Missing values are empty."""

    def take(self, rows: np.ndarray) -> SampleTable:
        groups, batches = (None if values is None else values[rows] for values in (self.groups, self.batches))
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return SampleTable(self.names[rows], self.labels[rows], groups, batches, covariates)


@dataclass(frozen=True)
class FeatureTable:
    names: np.ndarray | None = None
    """None if the source has no feature names."""
    symbols: np.ndarray | None = None
    """Each feature's gene symbol, or the empty string."""
    noisy_columns: np.ndarray | None = None
    """The columns whose coefficient of variation in the quality-control samples exceeds --qc-spread."""
    training_columns: np.ndarray | None = None
    """For new samples: the index in the training data of each column of X."""


@dataclass(frozen=True)
class Provenance:
    name: str = "data"
    format: str = ""
    label_column: str | None = None
    """The header or the number of the column that the labels came from."""
    is_joined_by_name: bool = False
    """Whether the labels came from a sample sheet that was joined by sample name."""
    is_outcome_explicit: bool = False
    """Whether --outcome was given."""
    notes: list[str] = field(default_factory=list)
    """How the file was read, and what was excluded."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Dataset:
    """A feature matrix with its outcome and metadata, as `load` returns it.

    Attributes
    ----------
    X : ndarray or sparse array of shape (n_samples, n_features)
        Sparse if the file was. NaN is a missing value.
    y : ndarray of shape (n_samples,)
        Class labels, numbers, or (event, time) records.
    sample_names, feature_names : ndarray of str
    notes, warnings : list of str
        How the file was read and what was excluded, and suspected problems in the data.
    """

    X: Block
    samples: SampleTable
    features: FeatureTable = field(default_factory=FeatureTable)
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def y(self) -> np.ndarray:
        return self.samples.labels

    @property
    def sample_names(self) -> np.ndarray:
        return self.samples.names

    @property
    def groups(self) -> np.ndarray | None:
        return self.samples.groups

    @property
    def batches(self) -> np.ndarray | None:
        return self.samples.batches

    @property
    def covariates(self) -> dict[str, np.ndarray]:
        return self.samples.covariates

    @property
    def symbols(self) -> np.ndarray | None:
        return self.features.symbols

    @property
    def name(self) -> str:
        return self.provenance.name

    @property
    def notes(self) -> list[str]:
        return self.provenance.notes

    @property
    def warnings(self) -> list[str]:
        return self.provenance.warnings

    @property
    def has_genotypes(self) -> bool:
        """True if the file is PLINK's, and its values are whole allele counts."""
        return self.provenance.format == GENOTYPE_FORMAT and are_genotypes(self.X)

    @cached_property
    def feature_names(self) -> np.ndarray:
        names = self.features.names
        return generate_names("feature_", np.arange(self.X.shape[1])) if names is None else names

    @property
    def is_labeled(self) -> np.ndarray:
        return is_labeled(self.y)

    def take(self, rows: np.ndarray) -> Dataset:
        return replace(self, X=take_rows(self.X, rows), samples=self.samples.take(rows))


def generate_names(prefix: str, indices: np.ndarray) -> np.ndarray:
    """Return default names: `prefix` followed by each of the 0-based `indices`."""
    return np.char.add(prefix, indices.astype(f"U{len(str(indices.max(initial=0)))}"))
