"""Selectors that drive a `Search`: the competitive swarm, the other population searches, and plug-ins."""

from copy import deepcopy
from pkgutil import resolve_name

import numpy as np

from hpcfs.selection.filters.bins import bin_columns
from hpcfs.selection.filters.entropy import CRITERIA, compute_symmetrical_uncertainty
from hpcfs.selection.filters.pool import compute_ensemble_weights, count_picks_per_criterion
from hpcfs.selection.method import Method
from hpcfs.selection.parameters import MethodSettings, PopulationParameters, SearchParameters, SwarmParameters
from hpcfs.selection.result import FeatureWeights, SelectionResult
from hpcfs.selection.search.driver import SearchDriver, wrap_search_errors
from hpcfs.selection.search.public import Problem, Search
from hpcfs.selection.selector import Selector
from hpcfs.selection.swarm.cso import CompetitiveSwarm

TRIAL_GENERATIONS = 2


def _create_search(search_type: type[Search], settings: dict) -> Search:
    with wrap_search_errors(search_type.__name__, "__init__"):
        return search_type(**deepcopy(settings))


def run_plugin_trial(method: Method, settings: MethodSettings, n_features: int) -> None:
    """Run a user's search for a few generations of random scores and one checkpoint, to find its errors early."""
    search_type, search_settings = method.arguments.get("search"), method.arguments.get("search_settings")
    if not (isinstance(search_type, type) and isinstance(search_settings, dict)):
        return
    rng, search = np.random.default_rng(0), _create_search(search_type, search_settings)
    problem = Problem(n_features, settings.evaluations, settings.max_features, lambda: rng.random(n_features))
    driver = SearchDriver(search, problem, lambda masks: rng.random((len(masks), 2)), (settings.seed,))
    while driver.steps < TRIAL_GENERATIONS and driver.progress < 1:
        driver.step()
    driver.set_state(driver.get_state())


class SearchSelector[P: SearchParameters](Selector[P]):
    """Runs a plug-in's `search` on all columns."""

    search: type[Search] | str
    search_settings: dict

    def run_search(self, settings: dict, columns: np.ndarray, weights: FeatureWeights | None = None) -> SelectionResult:
        def compute_relevance() -> np.ndarray:  # without the workers, since only the root may ask for it
            codes = bin_columns(self.preprocessor, columns, self.parameters.bins)
            return compute_symmetrical_uncertainty(codes, self.filters.class_codes)

        def create_stage() -> SearchDriver:
            budget, cap = self.parameters.evaluations, self.objective.max_added_features
            problem = Problem(len(columns), budget, cap, compute_relevance, self.workers)
            search_type = resolve_name(self.search) if isinstance(self.search, str) else self.search
            search = _create_search(search_type, settings)
            return SearchDriver(search, problem, self.objective.create_mask_evaluator(columns), self.task.seed)

        return SelectionResult.from_search(self.task.runner.run_search(create_stage), columns, weights)

    def select_features(self) -> SelectionResult:
        return self.run_search(self.search_settings, self.columns)


class PopulationSelector[P: PopulationParameters](SearchSelector[P]):
    def find_pool(self) -> np.ndarray:
        """Return the indices into `columns` of the six criteria's first picks; without `pool`, all indices."""
        parameters, n_features = self.parameters, self.preprocessor.samples.n_features
        if not parameters.pool:
            return np.arange(len(self.columns))
        count = count_picks_per_criterion(n_features, parameters.pool_share, parameters.pool_cap)
        return np.unique(self.filters.get_rankings("pool", CRITERIA, count, parameters.bins))

    def select_features(self) -> SelectionResult:
        settings = self.search_settings | {"particles": self.parameters.particles}
        return self.run_search(settings, self.columns[self.find_pool()])


class SwarmSelector(PopulationSelector[SwarmParameters]):
    search = CompetitiveSwarm
    threshold: float | None = None
    """If set, a constant for all features, used instead of the filter weights."""

    def _compute_weights(self, pool: np.ndarray) -> np.ndarray:
        """Return each feature's probability of starting selected, from every criterion's ranking of `pool`."""
        if self.threshold is not None:
            return np.full(len(pool), 1 - self.threshold)
        parameters, name = self.parameters, "weights" if self.parameters.pool else "weights-of-all"
        rankings = self.filters.get_rankings(name, CRITERIA, len(pool), parameters.bins, pool)
        weights = compute_ensemble_weights(rankings, parameters.min_weight, parameters.max_weight)
        return np.full(len(pool), weights.mean()) if parameters.thresholds == "flat" else weights

    def select_features(self) -> SelectionResult:
        pool, parameters = self.find_pool(), self.parameters
        columns, weights = self.columns[pool], self._compute_weights(pool)
        settings = {"thresholds": 1 - weights, "particles": parameters.particles, "phi": parameters.phi}
        settings["fuzzy_inertia"] = parameters.r1 == "fuzzy"
        return self.run_search(settings, columns, FeatureWeights(columns, weights))
