"""The registry of built-in methods. No other module refers to a method by name."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import msgspec

from hpcfs.errors import InputError, format_names
from hpcfs.selection import parameters
from hpcfs.selection.method import SHARED_SETTINGS, Defaults, Method
from hpcfs.selection.parameters import InformationParameters, MethodSettings, RankerParameters, SweepParameters

SEARCH_DEFAULTS = Defaults("knn", folds=10)
_CLASSES_ONLY = frozenset({"classes"})


def _build_fixed_parameters(*unused: str, **values: object) -> dict[str, object]:
    """Return `Method.fixed` for parameters that keep their default, and for others with given `values`."""
    return {name: getattr(MethodSettings(), name) for name in unused} | values


def _define_swarm(name: str, summary: str, fixed: dict[str, object], **arguments: object) -> Method:
    selector = "swarm.selectors:SwarmSelector"
    return Method(name, summary, selector, parameters.SwarmParameters, arguments, fixed, SEARCH_DEFAULTS)


def _define_population(name: str, summary: str, search: str, pool: bool = False, **settings: object) -> Method:
    unused = () if pool else ("bins", "pool_share", "pool_cap")
    fixed = _build_fixed_parameters(*unused, pool=pool)
    arguments: dict[str, object] = {"search": f"hpcfs.selection.swarm.{search}", "search_settings": settings}
    selector = "swarm.selectors:PopulationSelector"
    return Method(name, summary, selector, parameters.PopulationParameters, arguments, fixed, SEARCH_DEFAULTS)


def _define_xue(name: str, start: str, *fractions: float) -> Method:
    summary = f"particle swarm, threshold 0.6, starting with {start}"
    return _define_population(name, summary, "pso:ParticleSwarm", threshold=0.6, start_shares=fractions)


def _define_sweep(name: str, summary: str, selector: str, kind: Any = SweepParameters, **arguments: object) -> Method:
    return Method(name, summary, f"frogs.selectors:{selector}", kind, arguments)


def _define_grasp(name: str, improver: str, improvement: str) -> Method:
    return _define_sweep(name, f"randomised IWSS, improved by {improver}", "GraspSelector", improvement=improvement)


def _define_filter(
    name: str, summary: str, selector: str = "InformationRanker", kind: Any = InformationParameters
) -> Method:
    return Method(name, summary, f"baselines.rankers:{selector}", kind, {"criterion": name}, reads_blocks=True)


def _define_embedded(name: str, summary: str, selector: str) -> Method:
    return Method(name, summary, f"baselines.embedded:{selector}", RankerParameters)


CONSENSUS = Method(
    "consensus",
    "screening, then penalised forward selections on subsamples",
    "consensus.selector:StabilitySelector",
    parameters.ConsensusParameters,
    defaults=Defaults(scale="rank", cost=0.1, final="logistic"),
    revision="4",
    calibrates=True,
    adjusts_sparse=True,
    reads_blocks=True,
    shares_passes=True,
)
_ELASTIC_NET = replace(
    CONSENSUS,
    name="elastic-net",
    summary="the elastic net's path, with a cross-validated penalty",
    selector="baselines.elastic_net:ElasticNetSelector",
    parameter_type=parameters.ElasticNetParameters,
    defaults=Defaults(final="logistic"),
    revision="1",
)
_RATIO = Method(
    "ratio",
    "log ratios within the sample, for one patient at a time in any lab",
    "ratio.selector:RatioSelector",
    parameters.PanelParameters,
    defaults=Defaults(final="logistic", final_scale="log ratios"),
    calibrates=True,
    adjusts_sparse=True,
    reads_blocks=True,
)
CSO = _define_swarm("cso", "six information filters, then a fuzzy competitive swarm", {})
_SFLA_SUMMARY = "ReliefF weights, then shuffled frog leaping with IWSSr"
SFLA = _define_sweep("sfla", _SFLA_SUMMARY, "FrogSelector", parameters.FrogParameters)
FILTERS = (
    _define_filter("mifs", "mutual information feature selection"),
    _define_filter("jmi", "joint mutual information"),
    _define_filter("mrmr", "minimum redundancy, maximum relevance"),
    _define_filter("icap", "interaction capping"),
    _define_filter("cife", "conditional infomax"),
    _define_filter("disr", "double input symmetrical relevance"),
    _define_filter("relieff", "the greatest ReliefF weights", "ReliefRanker", parameters.ReliefParameters),
    _define_filter("f-score", "the greatest F scores, each feature by itself", "FScoreRanker", RankerParameters),
    _define_filter("fcbf", "fast correlation-based filter", "FcbfRanker"),
)
_RANDOM_INERTIA = _build_fixed_parameters(r1="random")
_FLAT_THRESHOLDS = _build_fixed_parameters(thresholds="flat")
_NO_POOL = _build_fixed_parameters("pool_share", "pool_cap", pool=False)
_NO_FILTERS = _NO_POOL | _build_fixed_parameters("bins", "min_weight", "max_weight", "thresholds", r1="random")
_LFS = _define_sweep("lfs", "forward selection among the 100 best by symmetrical uncertainty", "ForwardSelector")
_RFE = _define_embedded("svm-rfe", "recursive elimination by linear SVM weights", "RfeRanker")
_ALL_SUMMARY = "no selection: every feature that varies"
_ALL = Method("all", _ALL_SUMMARY, "baselines.rankers:AllFeaturesSelector", parameters.ScoringParameters, selects=False)
_PCA_SUMMARY = "no selection: the principal components that hold 95% of the variance"
_METHODS = (
    CONSENSUS,
    _RATIO,
    CSO,
    SFLA,
    _define_swarm("cso-random-r1", "cso with random inertia in place of the fuzzy balancer", _RANDOM_INERTIA),
    _define_swarm("cso-flat", "cso with one threshold, the mean, for all features", _FLAT_THRESHOLDS),
    _define_swarm("cso-no-pool", "cso on all features, not only the pool", _NO_POOL),
    _define_swarm("cso-plain", "the original competitive swarm, on all features", _NO_FILTERS, threshold=0.5),
    _define_population("pso", "particle swarm on all features", "pso:ParticleSwarm"),
    _define_xue("xue1-pso", "half of the features", 0.5),
    _define_xue("xue2-pso", "a tenth of the features", 0.1),
    _define_xue("xue3-pso", "two thirds of the features", 2 / 3),
    _define_xue("xue4-pso", "two small particles to each large one", 0.1, 0.1, 2 / 3),
    _define_population("ga", "genetic algorithm on all features", "ga:Genetic"),
    _define_population("de", "differential evolution on all features", "de:DifferentialEvolution"),
    _define_population("2s-pso", "particle swarm on the filter pool", "pso:ParticleSwarm", pool=True),
    _define_population("2s-ga", "genetic algorithm on the filter pool", "ga:Genetic", pool=True),
    _define_population("2s-hga", "the same, seeded by a filter and restarted halfway", "hga:SeededGenetic", pool=True),
    _define_population("abc-de", "bee colony with binary differential evolution", "abc_de:BeesWithEvolution"),
    _define_population("aco", "binary ant colony", "aco:Ants"),
    _define_population("aco-abc", "ants whose subsets are improved by bees", "aco_abc:AntsWithBees"),
    _define_population("gsa", "gravitational search", "gsa:Gravitation"),
    _define_population("bqigsa", "binary quantum-inspired gravitational search", "bqigsa:QuantumGravitation"),
    *FILTERS,
    _define_sweep("iwss", "incremental wrapper over the ranking by symmetrical uncertainty", "IncrementalSelector"),
    _define_sweep("iwssr", "the same, with replacement", "IncrementalSelector", swaps=True),
    replace(_LFS, fixed=_build_fixed_parameters("fold_wins")),
    _define_grasp("grasp", "IWSSr", "swapping"),
    _define_grasp("grasp-hc", "hill climbing", "climbing"),
    _define_grasp("grasp-iwss", "IWSS", "adding"),
    _define_grasp("grasp-sfs", "forward selection", "forward"),
    _define_grasp("grasp-bars", "BARS", "joining"),
    _define_sweep("bars", "best agglomerative ranked subset", "BarsSelector", parameters.SubsetParameters),
    _define_sweep("fica", "fuzzy imperialist competition with IWSSr", "FicaSelector", parameters.EmpireParameters),
    replace(_RFE, outcomes=_CLASSES_ONLY),
    _define_embedded("lasso", "L1 regression, loosened until enough features enter", "LassoRanker"),
    _ELASTIC_NET,
    _ALL,
    replace(_ALL, name="pca", summary=_PCA_SUMMARY, defaults=Defaults(variance=0.95), outcomes=_CLASSES_ONLY),
)
METHODS = {method.name: method for method in _METHODS}
DEFAULT_METHOD = CONSENSUS


def check_effect(uses: Mapping[str, Set[str]], settings: MethodSettings, before: MethodSettings | None = None) -> None:
    """Raise InputError for a setting that differs from `before` (default: its default) and that no method `uses`."""
    used, defaults = SHARED_SETTINGS.union(*uses.values()), before or MethodSettings()
    for name, value in msgspec.structs.asdict(settings).items():
        if name not in used and value != getattr(defaults, name):
            users = format_names((method.name for method in _METHODS if name in method.uses), 3)
            hint = "; final_classifier sets what judges the panel" if name.startswith("classifier") else ""
            raise InputError(f"setting {name} has no effect on {format_names(uses)}; it is for {users}{hint}")
    if "memeplexes" in used and settings.memeplexes > settings.frogs:  # fica has frogs but no memeplexes
        raise InputError("memeplexes cannot be more than frogs")
