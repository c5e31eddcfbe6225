"""Refuses combinations of method, settings and data that cannot work."""

from collections.abc import Mapping, Sequence

from hpcfs.data.samples import SampleSet
from hpcfs.data.targets.base import Target
from hpcfs.errors import InputError, format_names
from hpcfs.matrix.limits import check_memory
from hpcfs.preprocessing.scales import check_ratios_meaningful
from hpcfs.selection.filters.entropy import CRITERIA
from hpcfs.selection.filters.pool import count_picks_per_criterion
from hpcfs.selection.method import Method
from hpcfs.selection.parameters import MethodSettings, PopulationParameters

BYTES_PER_DIMENSION = 16
"""A particle's position and velocity in single precision, and their copy in a checkpoint."""


def check_forced(settings: MethodSettings, include: Sequence[int], exclude: Sequence[int]) -> None:
    if set(include) & set(exclude):
        raise InputError("a feature cannot be both included and excluded")
    for name in ("n_features", "max_features"):
        if len(set(include)) > (getattr(settings, name) or len(include)):
            raise InputError(f"{len(set(include))} features are included, which is more than {name}")


def check_classifier_settings(target: Target, is_set: Mapping[str, object]) -> None:
    """Raise InputError if any setting `is_set` although `target` is not scored by a classifier."""
    if target.model_name and (names := format_names(name for name in is_set if is_set[name])):
        reason = f"a {target.kind} outcome is scored by a {target.model_name} model"
        raise InputError(f"{names} would have no effect: {reason}")


def check_method(method: Method, settings: MethodSettings, samples: SampleSet) -> None:
    """Raise InputError if `method` does not support the target, or would not fit in memory."""
    target, (n_samples, n_features) = samples.target, samples.matrix.shape
    if method.outcomes is not None and target.kind not in method.outcomes:
        supported = ", ".join(sorted(method.outcomes))
        raise InputError(f"{method.name} cannot serve a {target.kind} outcome; it is for {supported}")
    if method.defaults.final_scale:
        check_ratios_meaningful(samples.matrix, samples.value_scale or "log2")
        if 1 in (settings.n_features, settings.max_features):
            raise InputError(f"{method.name} needs at least two features")
    names, defaults = ("classifier", "scoring", "class_weight", "neighbors", "svm_cost"), MethodSettings()
    check_classifier_settings(target, {name: getattr(settings, name) != getattr(defaults, name) for name in names})
    has_nuisances = samples.batches is not None or samples.covariates is not None
    if has_nuisances and method.selects and not (method.adjusts_sparse or method.reads_blocks):
        check_memory(4 * n_samples * n_features, f"{method.name}, which adjusts all values for batches or covariates,")
    if isinstance(parameters := method.get_parameters(settings), PopulationParameters):
        if parameters.pool:
            picks = count_picks_per_criterion(n_features, parameters.pool_share, parameters.pool_cap)
            n_features = min(n_features, len(CRITERIA) * picks)
        description = f"{method.name} with {parameters.particles:,} particles of up to {n_features:,} features"
        check_memory(BYTES_PER_DIMENSION * parameters.particles * n_features, description)
