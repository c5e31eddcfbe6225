"""Method metadata, available without importing the implementation."""

from dataclasses import dataclass, field

import msgspec

from hpcfs.selection.parameters import CommonParameters, MethodSettings

SHARED_SETTINGS = frozenset(CommonParameters.__struct_fields__)


@dataclass(frozen=True)
class Defaults:
    """A method's default classifier settings."""

    classifier: str = "svm"
    folds: int = 5
    scale: str = "standard"
    cost: float = 1.0
    final: str | None = None
    """The final classifier, if it is not the one that scores subsets."""
    variance: float = 0.0
    """If set, classifiers see the principal components that hold this fraction of the variance."""
    final_scale: str | None = None
    """The scaling that the method's own final model must have, whatever the setting `scale`."""


@dataclass(frozen=True)
class Method:
    name: str
    summary: str
    selector: str
    """Its `Selector`, as module:class within hpcfs.selection. `--help` and `status` do not import it."""
    parameter_type: type[CommonParameters]
    arguments: dict[str, object] = field(default_factory=dict)
    """The selector attribute values that define this variant."""
    fixed: dict[str, object] = field(default_factory=dict)
    """The parameters that users cannot set for this variant, with their values."""
    defaults: Defaults = Defaults()
    revision: str = "1"
    """Incremented whenever the same data and settings would give different results."""
    outcomes: frozenset[str] | None = None
    """The kinds of target that it supports; all if None."""
    adjusts_sparse: bool = False
    """True if it adjusts for batches and covariates without densifying a sparse matrix."""
    reads_blocks: bool = False
    """True if it reads the columns in order, so that large data may stay on disk."""
    shares_passes: bool = False
    """True if it reads all columns only through `Selector.create_fit`."""
    calibrates: bool = False
    """True if it returns out-of-bag predictions, so that a linear model needs no inner selections."""
    selects: bool = True
    """False for a baseline that keeps every feature."""

    @property
    def uses(self) -> frozenset[str]:
        """The names of the method-specific settings that it reads."""
        return frozenset(self.parameter_type.__struct_fields__) - SHARED_SETTINGS - self.fixed.keys()

    def get_parameters(self, settings: MethodSettings) -> CommonParameters:
        return msgspec.convert(msgspec.structs.asdict(settings) | self.fixed, self.parameter_type)
