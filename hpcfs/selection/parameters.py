"""The parameter types of the methods. Flags and job files set them all through `MethodSettings`."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from hpcfs.errors import InputError
from hpcfs.options import with_help

Count = Annotated[int, Meta(ge=1, le=10**9)]
Fraction = Annotated[float, Meta(gt=0, le=1)]
Rate = Annotated[float, Meta(gt=0, lt=1)]
ComponentCount = Annotated[int, Meta(ge=0, le=100)]
Cost = Annotated[float, Meta(ge=1e-6, le=1e6)]
Scale = Literal["standard", "rank", "none"]
Scoring = Literal["balanced_accuracy", "accuracy"]
PanelSize = Annotated[
    Count | None, with_help("panel size: consensus and elastic-net choose their own if unset; others keep 10")
]
MaxPanelSize = Annotated[Count | None, with_help("hard cap on the size of every subset")]
Bins = Annotated[int, Meta(ge=2, le=64), with_help("equal-frequency bins of the information filters")]
ReliefNeighbors = Annotated[Count, with_help("hits and misses of ReliefF; 1 gives classic Relief")]
DEFAULT_BINS, DEFAULT_RELIEF_NEIGHBORS = 3, 10
_IMPUTE_HELP = "fills missing values: auto takes the median, or a low value if missingness follows the outcome"
_COMPONENT_HELP = "principal components that the selection is adjusted for: 10 for genotypes, else 0"
_CLASSIFIER_HELP = "scores subsets: knn, svm, dlda, nb or a class such as sklearn.svm.SVC"


class CommonParameters(msgspec.Struct, frozen=True):
    """Parameters common to all methods and their final classifiers."""

    seed: Annotated[int, Meta(ge=0, lt=2**32), with_help("fixes splits, folds, searches and ties")] = 0
    scale: Annotated[Scale | None, with_help("learnt on training rows: rank for consensus, else standard")] = None
    impute: Annotated[Literal["auto", "median", "mean", "half-min"], with_help(_IMPUTE_HELP)] = "auto"
    max_missing: Annotated[float, Meta(ge=0, le=1), with_help("drop a feature if every class lacks more of it")] = 1.0
    fdr: Annotated[Rate | None, with_help("choose only among features whose q-value is at most this")] = None
    components: Annotated[ComponentCount | None, with_help(_COMPONENT_HELP)] = None
    class_weight: Annotated[Literal["balanced", "none"], with_help("whether rare classes count as much")] = "balanced"
    neighbors: Annotated[Count, with_help("of the k-NN classifier")] = 5
    svm_cost: Annotated[Cost | None, with_help("C of the linear SVM: 0.1 for the panels of consensus, else 1")] = None


class PanelParameters(CommonParameters, frozen=True):
    n_features: PanelSize = None
    max_features: MaxPanelSize = None


class ConsensusParameters(PanelParameters, frozen=True):
    subsamples: Annotated[int, Meta(ge=2, le=10**5), with_help("subsamples that vote in consensus")] = 96


class ElasticNetParameters(PanelParameters, frozen=True):
    l1_ratio: Annotated[float, Meta(ge=0.01, le=1), with_help("weight of elastic-net's L1 term; 1 is the lasso")] = 0.5


class ScoringParameters(CommonParameters, frozen=True):
    classifier: Annotated[str | None, with_help(_CLASSIFIER_HELP)] = None
    classifier_options: Annotated[dict[str, Any], with_help("arguments of a scikit-learn classifier")] = {}
    cv: Annotated[Annotated[int, Meta(ge=2, le=1000)] | None, with_help("inner folds: 10 for swarms, else 5")] = None
    scoring: Annotated[Scoring, with_help("what searches maximise")] = "balanced_accuracy"


class SubsetParameters(ScoringParameters, frozen=True):
    max_features: MaxPanelSize = None


class RankerParameters(SubsetParameters, frozen=True):
    n_features: PanelSize = None


class InformationParameters(RankerParameters, frozen=True):
    bins: Bins = DEFAULT_BINS


class ReliefParameters(RankerParameters, frozen=True):
    relief_neighbors: ReliefNeighbors = DEFAULT_RELIEF_NEIGHBORS


class SearchParameters(SubsetParameters, frozen=True):
    evaluations: Annotated[Count, with_help("subset scores that a swarm or population asks for")] = 20_000
    bins: Bins = DEFAULT_BINS


class PopulationParameters(SearchParameters, frozen=True):
    particles: Annotated[int, Meta(ge=4, le=10**5), with_help("members of a swarm or population")] = 100
    pool: Annotated[bool, with_help("whether cso searches the pool or all features")] = True
    pool_share: Annotated[Fraction, with_help("fraction of the features that each criterion puts in the pool")] = 0.05
    pool_cap: Annotated[Count, with_help("most features that each criterion puts in the pool")] = 5000


class SwarmParameters(PopulationParameters, frozen=True):
    min_weight: Annotated[Fraction, with_help("probability that the pool's worst feature starts selected")] = 0.01
    max_weight: Annotated[Fraction, with_help("the same for its best")] = 0.2
    phi: Annotated[float, Meta(ge=0, le=10), with_help("weight of the swarm's mean in a loser's update")] = 0.1
    r1: Annotated[Literal["fuzzy", "random"], with_help("inertia of cso")] = "fuzzy"
    thresholds: Annotated[Literal["weighted", "flat"], with_help("one a feature, or their mean for all")] = "weighted"


class SweepParameters(SubsetParameters, frozen=True):
    bins: Bins = DEFAULT_BINS
    fold_wins: Annotated[int, Meta(ge=0), with_help("folds that a subset must win in IWSSr")] = 2


class EmpireParameters(SweepParameters, frozen=True):
    frogs: Annotated[int, Meta(ge=1, le=10**5), with_help("population of sfla, or the countries of fica")] = 100
    frog_size: Annotated[Count, with_help("features drawn for a new frog, or a country of fica")] = 40


class FrogParameters(EmpireParameters, frozen=True):
    relief_neighbors: ReliefNeighbors = DEFAULT_RELIEF_NEIGHBORS
    memeplexes: Annotated[Count, with_help("groups that the frogs are divided into")] = 10
    submemeplex: Annotated[Count, with_help("frogs drawn in a turn, of which the worst leaps")] = 4
    turns: Annotated[int, Meta(ge=1, le=10**4), with_help("turns of a memeplex between shuffles")] = 10
    shuffles: Annotated[int, Meta(ge=0), with_help("shuffles of the frogs")] = 40
    max_leap: Annotated[int, Meta(ge=1, le=1000), with_help("most features that a leap adds or removes")] = 5
    target_score: Annotated[Fraction | None, with_help("stop sfla at this search score")] = None
    patience: Annotated[Count | None, with_help("stop sfla after this many shuffles without a better frog")] = None


_PARAMETER_TYPES = (ConsensusParameters, ElasticNetParameters, SwarmParameters, FrogParameters)
_ALL_FIELDS = [field for parameter_type in _PARAMETER_TYPES for field in msgspec.structs.fields(parameter_type)]
_FIELDS = {f.name: (f.name, f.type, f.default) for f in _ALL_FIELDS if f.name not in RankerParameters.__struct_fields__}
_AllParameters: Any = msgspec.defstruct("_AllParameters", _FIELDS.values(), bases=(RankerParameters,), frozen=True)


class MethodSettings(_AllParameters):
    """The parameters of all methods in one flat namespace."""

    def __post_init__(self) -> None:
        for smaller, larger in [("min_weight", "max_weight"), ("n_features", "max_features")]:
            if (getattr(self, smaller) or 0) > (getattr(self, larger) or float("inf")):
                raise InputError(f"{smaller} cannot be more than {larger}")
