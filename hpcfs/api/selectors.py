"""The methods as scikit-learn selectors. They run the command line's code, on local threads."""

from contextlib import closing
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from hpcfs.data import arguments
from hpcfs.data.samples import SampleSet
from hpcfs.errors import InputError, build_unknown_error
from hpcfs.options import parse_options
from hpcfs.parallel.groups import count_local_cores, create_local_group
from hpcfs.preprocessing.batch_effects import plan_alignment
from hpcfs.preprocessing.covariates import Covariate, encode_covariates
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection import registry
from hpcfs.selection.checks import check_classifier_settings, check_forced, check_method
from hpcfs.selection.filter_cache import FilterCache
from hpcfs.selection.method import Method
from hpcfs.selection.parameters import MethodSettings
from hpcfs.selection.selector import select_panel
from hpcfs.selection.task import SelectionTask

_THREAD_POOLS = ThreadpoolController()
_SCALAR_SETTINGS = set(MethodSettings.__struct_fields__) - {"classifier", "cv"}
"""The settings passed by value. `classifier` and `cv` may be scikit-learn objects, and are passed separately."""


class _Selector(SelectorMixin, BaseEstimator):
    """The base of the selectors and the panel estimators. `ConsensusSelector` documents the shared parameters."""

    _method: ClassVar[Method]
    _target_kind: ClassVar[str | None] = None
    """The required kind of `y`; inferred from `y` if None."""

    def _store_parameters(self, parameters: dict[str, Any]) -> None:
        for name in parameters.keys() - {"self"}:
            setattr(self, name, parameters[name])

    def _get_method(self) -> Method:
        return self._method

    def _validate_matrix(self, X: Any, reset: bool) -> Any:
        if not reset:
            check_is_fitted(self)
        options = {"accept_sparse": ("csr", "csc"), "ensure_all_finite": "allow-nan", "ensure_min_samples": 1 + reset}
        return validate_data(self, arguments.replace_na_with_nan(X), reset=reset, **options)

    def _build_samples(self, X: Any, y: Any, groups: Any, batches: Any, covariates: Any) -> SampleSet:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        y, groups = arguments.align_to_index(X, y, "y"), arguments.align_to_index(X, groups, "groups")
        names = None if batches is None else arguments.to_text_labels(X, batches, "batches")
        fields = arguments.to_covariate_fields(X, covariates)
        samples = arguments.build_sample_set(self._validate_matrix(X, reset=True), y, groups, self._target_kind)
        if samples.target.model_name is None:
            self.classes_ = arguments.encode_classes(y, len(samples))[0]
        self._covariates = [Covariate.from_fields(name, column) for name, column in fields.items()]
        values = encode_covariates(self._covariates, fields, len(samples)) if fields else None
        positive, sensitivity = getattr(self, "positive", None), getattr(self, "sensitivity", None)
        target = samples.target.with_positive_class(positive, sensitivity)
        return replace(samples, target=target, batches=names, covariates=values)

    def _parse_settings(self) -> MethodSettings:
        values = {name: value for name, value in self.get_params(deep=False).items() if name in _SCALAR_SETTINGS}
        if "class_weight" in values:
            values["class_weight"] = values["class_weight"] or "none"
        seed = self.random_state
        values["seed"] = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        settings, method = parse_options(MethodSettings, values | (self.settings or {})), self._get_method()
        registry.check_effect({method.name: method.uses | values.keys()}, settings)
        return settings

    def _fit_model(self, filters: FilterCache) -> None:
        """Set a subclass's fitted attributes after the selection, while the workers are still open."""

    def fit(self, X: Any, y: Any, groups: Any = None, batches: Any = None, covariates: Any = None) -> Self:
        """Select features, fit the panel's model if this is a panel estimator, and return `self`.

        Parameters
        ----------
        X, y
            A samples x features matrix or DataFrame, and each sample's outcome. A pandas `y` is joined by its index.
        groups, batches : array-like of shape (n_samples,)
            Samples of one group stay together in every inner fold. Batches are aligned.
        covariates : DataFrame or array
            The panel is selected for what it adds to them.
        """
        samples = self._build_samples(X, y, groups, batches, covariates)
        settings, method, names = self._parse_settings(), self._get_method(), getattr(self, "feature_names_in_", [])
        include = arguments.parse_column_indices(self.include, samples.n_features, list(names)).tolist()
        exclude = arguments.parse_column_indices(self.exclude, samples.n_features, list(names)).tolist()
        classifier, cv = getattr(self, "classifier", None), getattr(self, "cv", None)
        check_method(method, settings, samples)
        check_forced(settings, include, exclude)
        check_classifier_settings(samples.target, {"classifier": classifier not in (None, method.defaults.classifier)})
        jobs = self.n_jobs or 1
        workers = create_local_group(jobs if jobs > 0 else max(1, count_local_cores() + 1 + jobs))
        # BLAS gets one thread, since sums must not depend on the thread count.
        with closing(workers), _THREAD_POOLS.limit(limits=1, user_api="blas"):
            train = Preprocessor(plan_alignment(samples, workers), settings.impute)
            task = SelectionTask(train, settings, workers, 0, include, exclude, classifier=classifier, cv=cv)
            filters = FilterCache(task)
            self._selection = select_panel(method, filters, with_score=False)
            self.columns_, self.search_score_ = self._selection.columns, self._selection.search_score
            self._fit_model(filters)
        self.result_ = self._selection.to_record()
        return self

    def transform(self, X: Any) -> Any:
        """Return the panel's columns of `X`."""
        return super().transform(arguments.replace_na_with_nan(X))

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.columns_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class FilterSelector(_Selector):
    """Select the `n_features` best columns by a filter.

    Parameters
    ----------
    criterion : {"mrmr", "jmi", "mifs", "icap", "cife", "disr", "relieff", "f-score", "fcbf"}
    bins : int
        The number of bins per column for the information criteria. For the rest, see `ConsensusSelector`.
    """

    def __init__(
        self,
        criterion: str = "mrmr",
        n_features: int = 10,
        *,
        bins: int = 3,
        include: Any = None,
        exclude: Any = None,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _get_method(self) -> Method:
        filters = {method.name: method for method in registry.FILTERS}
        if str(self.criterion).lower() not in filters:
            raise build_unknown_error("criterion", str(self.criterion), filters)
        return filters[self.criterion.lower()]


class CSOSelector(_Selector):
    """Select features by six information filters, followed by a fuzzy competitive swarm.

    Parameters
    ----------
    particles, evaluations : int
        The swarm size, and the budget of subset evaluations.
    classifier, cv, scoring, scale, class_weight
        As for `Fitness`. For the rest, see `ConsensusSelector`.
    """

    _method = registry.CSO

    def __init__(
        self,
        max_features: int | None = None,
        *,
        particles: int = 100,
        evaluations: int = 20_000,
        classifier: Any = "knn",
        cv: Any = 10,
        scoring: str = "balanced_accuracy",
        scale: str = "standard",
        class_weight: str | None = "balanced",
        include: Any = None,
        exclude: Any = None,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())


class SFLASelector(_Selector):
    """Select features by ReliefF weights, followed by shuffled frog leaping with IWSSr.

    Parameters
    ----------
    frogs, memeplexes, shuffles : int
        The population size, and the numbers of subpopulations and of rounds. For the rest, see `CSOSelector`.
    """

    _method = registry.SFLA

    def __init__(
        self,
        max_features: int | None = None,
        *,
        frogs: int = 100,
        memeplexes: int = 10,
        shuffles: int = 40,
        classifier: Any = "svm",
        cv: Any = 5,
        scoring: str = "balanced_accuracy",
        scale: str = "standard",
        class_weight: str | None = "balanced",
        include: Any = None,
        exclude: Any = None,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())


class ConsensusSelector(_Selector):
    """Select features by the default method, a vote over subsamples.

    Parameters
    ----------
    n_features, max_features : int, optional
        The exact and the maximum panel size. By default, the size is chosen from the training samples.
    fdr : float, optional
        Select only among columns whose q-value is at most `fdr`. The panel may then be empty.
    include, exclude : column indices, mask, or column names of a DataFrame
    settings : dict, optional
        Any method setting of docs/settings.md that has no parameter here.
    subsamples, random_state, n_jobs : int
        The number of subsamples, the seed, and the number of threads (-1: all cores).

    Attributes
    ----------
    columns_, search_score_
        The panel's column indices, and its score on the training samples (None for a filter). That score overstates
        accuracy: cross-validate a Pipeline instead.
    q_values_, vote_shares_, by_neighbors_
        Not on the other selectors: each column's q-value and vote, and whether the panel suits nearest neighbors.
    """

    _method = registry.CONSENSUS

    def __init__(
        self,
        n_features: int | None = None,
        *,
        max_features: int | None = None,
        fdr: float | None = None,
        subsamples: int = 96,
        include: Any = None,
        exclude: Any = None,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _fit_model(self, filters: FilterCache) -> None:
        self.q_values_, self.by_neighbors_ = filters.q_values, self._selection.has_interactions

    @property
    def vote_shares_(self) -> np.ndarray:
        """For every column, the fraction of the subsamples that selected it."""
        check_is_fitted(self)
        fractions = np.zeros(self.n_features_in_)
        if weights := self._selection.weights:
            fractions[weights.columns] = weights.values
        return fractions
