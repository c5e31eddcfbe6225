"""Shuffled frog leaping. A frog is a small feature set, and every new set is pruned by IWSSr.

Features are numbered by descending symmetrical uncertainty, so a sorted frog is in IWSSr's order.
Pruning is a pure function of the set. So `ask` can speculate that pending leaps will fail, to keep more ranks busy
than there are memeplexes; a misprediction costs time but does not change the result.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcfs.selection.search.base import Evaluator, SearchStage, Seed, create_rng
from hpcfs.stage import Record

Features = tuple[int, ...]
Request = tuple[int, ...]
"""Features to prune, or (NEW, source, number) for a random frog that is not yet sampled."""
MAX_CACHE_SIZE = 200_000
"""The cache size above which old pruning results are evicted, to bound memory."""
NEW = -1
"""Marks the request for a random frog: no feature has this index. This value and the sources are in checkpoints."""
INITIAL_POPULATION, FIRST_MEMEPLEX = range(2)
"""The sources of random frogs: the initial population, and then each memeplex."""
PARTITION_STREAM, SAMPLING_STREAM = range(2)
MIN_WEIGHT = 1e-9
"""A floor for weights and relevances, which are used as divisors."""
STEP_SECONDS = 2.0
"""The target step duration: a job can checkpoint or stop only between steps, and each waits for all workers."""
MAX_BATCH_GROWTH, MIN_REQUEST_SECONDS = 8, 1e-3
"""Bounds on the growth factor of the batch size per step, and on the assumed time per request."""
WORKERS_PER_LOOKAHEAD = 4
"""Workers per speculative request of a memeplex; deeper speculation is more often wasted."""
PREFETCH_PER_WORKER = 32
"""Random frogs that a worker prunes in one batch, so that their runtimes average out."""
SETS_PER_TURN = 1.5
"""The approximate number of sets pruned per turn, for progress reports only."""
MAX_PARTIAL_PROGRESS = 0.99
"""Caps the progress within an unfinished shuffle, since a progress of 1 ends the search."""


def _is_random_frog(request: Request) -> bool:
    return request[:1] == (NEW,)  # with forced features, a set may be empty


class Frog(NamedTuple):
    """A pruned feature set. Frogs sort from best to worst."""

    loss: float
    size: int
    features: Features
    evaluations: int

    @classmethod
    def from_json(cls, loss: float, size: int, features: list[int], evaluations: int) -> Frog:
        return cls(loss, size, tuple(features), evaluations)

    def is_better_than(self, other: Frog) -> bool:
        return (self.loss, self.size) < (other.loss, other.size)


class TimedFrog(NamedTuple):
    frog: Frog
    seconds: float
    """The measured runtime, identical on all ranks. It affects only the batch size of later steps."""


class WeightedSampler:
    """Samples `count` distinct features with probabilities proportional to `weights`, which are floored."""

    def __init__(self, weights: np.ndarray, count: int) -> None:
        self.weights = np.maximum(weights, MIN_WEIGHT * max(weights.max(), MIN_WEIGHT))
        self.ends = np.cumsum(self.weights)
        self.count = min(count, len(weights))

    def __call__(self, rng: np.random.Generator) -> Features:
        drawn = dict.fromkeys(self.ends.searchsorted(rng.random(2 * self.count) * self.ends[-1]).tolist())
        selected = list(drawn)[: self.count]
        if len(selected) < self.count:  # a few features hold most of the weight: sample the rest by exponential keys
            keys = rng.exponential(size=len(self.weights)) / self.weights
            keys[selected] = -1
            selected = np.argpartition(keys, self.count - 1)[: self.count].tolist()
        return tuple(sorted(selected))


def _pop_weighted_features(features: list[int], weights: list[float], uniforms: list[float]) -> list[int]:
    """Pop and return one of `features` per entry of `uniforms`, by roulette-wheel selection on `weights`."""
    selected = []
    for uniform in uniforms[: len(features)]:
        remainder = uniform * sum(weights)
        index = 0
        while index < len(weights) - 1 and (remainder := remainder - weights[index]) >= 0:
            index += 1
        selected.append(features.pop(index))
        del weights[index]
    return selected


def leap_toward(worse: Features, better: Features, relevance: list[float], uniforms: list[float]) -> Features:
    """Move the frog `worse` toward `better`. `uniforms` has one entry more than the maximum leap size."""
    max_step = len(uniforms) - 1
    step = max(-max_step, min(max_step, int(uniforms[0] * (len(better) - len(worse)))))
    if step < 0:
        remaining = list(worse)
        _pop_weighted_features(remaining, [1 / relevance[feature] for feature in remaining], uniforms[1 : 1 - step])
        return tuple(remaining)
    candidates = [feature for feature in better if feature not in worse]
    candidate_weights = [relevance[feature] for feature in candidates]
    added = _pop_weighted_features(candidates, candidate_weights, uniforms[1 : 1 + max(step, 1)])
    return tuple(sorted((*worse, *added)))


@dataclass(frozen=True)
class FrogConfig:
    frogs: int = 100
    memeplexes: int = 10
    submemeplex: int = 4
    shuffles: int = 40
    turns: int = 10
    max_leap: int = 5
    target_score: float | None = None
    patience: int | None = None


@dataclass
class _Memeplex:
    frogs: list[Frog]
    worst: list[int]
    """For each turn, the index of the worst frog in its submemeplex."""
    uniforms: list[list[list[float]]]
    """Turns x 2 leaps x the random numbers of a leap."""
    born: int
    """The number of random frogs consumed from this memeplex's sequence."""
    turn: int = 0
    evaluations: int = 0


class FrogSearch(SearchStage[list[Request], list[TimedFrog]]):
    """The search stage. `relevance` is each feature's symmetrical uncertainty; `n_workers` affects only batching."""

    state_attributes = (*SearchStage.state_attributes, "born")
    traces = ("mean_score",)

    def __init__(
        self,
        evaluate: Evaluator[Request, TimedFrog],
        draw: WeightedSampler,
        relevance: np.ndarray,
        seed: Seed,
        config: FrogConfig,
        n_workers: int = 1,
    ) -> None:
        super().__init__(evaluate)
        self.draw, self.seed, self.config = draw, seed, config
        self.relevance = np.maximum(relevance, MIN_WEIGHT).tolist()
        self.lookahead = max(1, n_workers // WORKERS_PER_LOOKAHEAD)
        self.prefetch_size = max(config.turns, PREFETCH_PER_WORKER * n_workers // config.memeplexes)
        self.population: list[Frog] = []
        self.born = [0] * config.memeplexes
        self._cache: dict[Request, Frog] = {}
        self.n_workers = self.batch_size = n_workers
        self._initial: list[Request] = [(NEW, INITIAL_POPULATION, number) for number in range(config.frogs)]
        self._queue: list[Request] = []
        self._recent: list[Request] = []
        """Requests pruned since the last shuffle, or prefetched before it and not yet consumed."""
        self._n_prefetched = 0
        self._memeplexes: list[_Memeplex] = []

    @property
    def progress(self) -> float:
        config = self.config
        stale_steps = self.steps - 1 - self.converged_at
        reached = config.target_score is not None and self.best_result[0] >= config.target_score
        if reached or stale_steps >= (config.patience or np.inf) or self.steps > config.shuffles:
            return 1.0
        expected = SETS_PER_TURN * config.memeplexes * config.turns if self.population else config.frogs
        fraction = (len(self._recent) - self._n_prefetched) / expected
        return (self.steps + min(MAX_PARTIAL_PROGRESS, fraction)) / (config.shuffles + 1)

    def resolve_request(self, request: Request) -> Features:
        """Return the feature set to prune for `request`, sampling it if the request is for a random frog."""
        return self.draw(create_rng(self.seed, SAMPLING_STREAM, *request[1:])) if _is_random_frog(request) else request

    def ask(self) -> list[Request]:
        if not self._queue:
            self._queue = [request for request in self._list_requests() if request not in self._cache]
        self._requests, self._queue = self._queue[: self.batch_size], self._queue[self.batch_size :]
        return self._requests

    def _list_requests(self) -> list[Request]:
        if not self.population:
            return self._initial
        if not self._memeplexes:
            self._create_memeplexes()
            return self._list_prefetch_requests()
        return sorted(dict.fromkeys(self._pending), key=len, reverse=True)  # longest first, for load balance

    def _update_batch_size(self, results: list[TimedFrog]) -> None:
        """Adapt `batch_size` to the runtime of random frogs, the slowest requests. Growth is gradual, as times vary."""
        if results and _is_random_frog(self._requests[0]):
            mean_seconds = sum(result.seconds for result in results) / len(results)
            per_worker = max(1, int(STEP_SECONDS / max(mean_seconds, MIN_REQUEST_SECONDS)))
            self.batch_size = min(MAX_BATCH_GROWTH * self.batch_size, per_worker * self.n_workers)

    def tell(self, results: list[TimedFrog]) -> None:
        self._update_batch_size(results)
        self._cache.update(zip(self._requests, (result.frog for result in results)))
        self._recent += self._requests
        if self._queue:
            return
        if not self.population:
            frogs = [self._cache[request] for request in self._initial]
            return self._finish_shuffle(frogs, sum(frog.evaluations for frog in frogs))
        self._pending = [request for index in range(len(self._memeplexes)) for request in self._evolve_memeplex(index)]
        if not self._pending:
            groups, self._memeplexes = self._memeplexes, []
            self.born = [group.born for group in groups]
            self._finish_shuffle([frog for group in groups for frog in group.frogs], sum(g.evaluations for g in groups))

    def _finish_shuffle(self, frogs: list[Frog], evaluations: int) -> None:
        self.population = sorted(frogs)
        self.evaluations += evaluations
        results = np.array([(-frog.loss, frog.size) for frog in self.population])
        self.by_size.update_best(results, lambda row: self.population[row].features)
        self.finish_step(self.population[0].features, results[0], -sum(f.loss for f in frogs) / len(frogs))
        self._recent = [request for request in self._recent if self._is_prefetched(request)]
        self._n_prefetched = len(self._recent)
        if len(self._cache) > MAX_CACHE_SIZE:
            self._cache = {request: self._cache[request] for request in self._recent}

    def _is_prefetched(self, request: Request) -> bool:
        """Return True if `request` is for a random frog that its memeplex has not yet consumed."""
        is_memeplex_frog = _is_random_frog(request) and request[1] != INITIAL_POPULATION
        return is_memeplex_frog and request[2] >= self.born[request[1] - FIRST_MEMEPLEX]

    def _create_memeplexes(self) -> None:
        config = self.config
        rng = create_rng(self.seed, PARTITION_STREAM, self.steps)
        uniforms = rng.random((config.memeplexes, config.turns, 2, config.max_leap + 1)).tolist()
        for index in range(config.memeplexes):
            frogs = self.population[index :: config.memeplexes]
            keys = rng.exponential(size=(config.turns, len(frogs))) / np.arange(len(frogs), 0, -1)
            worst = keys.argsort(axis=1)[:, : config.submemeplex].max(axis=1).tolist()
            self._memeplexes.append(_Memeplex(frogs, worst, uniforms[index], self.born[index]))

    def _list_prefetch_requests(self) -> list[Request]:
        """Return random frogs to prune ahead of use. They depend on no state, so they form large, balanced batches."""

        def list_missing(count: int) -> list[Request]:
            upcoming = ((NEW, FIRST_MEMEPLEX + i, born + n) for n in range(count) for i, born in enumerate(self.born))
            return [request for request in upcoming if request not in self._cache]

        turns_left = (self.config.shuffles + 1 - self.steps) * self.config.turns
        return list_missing(min(self.prefetch_size, turns_left)) if list_missing(self.config.turns) else []

    def _evolve_memeplex(self, index: int) -> list[Request]:
        """Advance memeplex `index` as far as cached results allow, and return the requests that it needs next."""
        group = self._memeplexes[index]
        missing = []
        frogs, born = group.frogs, group.born
        for turn in range(group.turn, self.config.turns):
            worst_index = group.worst[turn]
            worst = frogs[worst_index]
            evaluations = 0
            for attempt, leader in enumerate((frogs[0], self.population[0], None)):
                if leader is None:
                    request: Request = (NEW, FIRST_MEMEPLEX + index, born)
                    born += 1
                else:
                    uniforms = group.uniforms[turn][attempt]
                    request = leap_toward(worst.features, leader.features, self.relevance, uniforms)
                if (frog := self._cache.get(request)) is None:
                    missing.append(request)
                    if len(missing) >= self.lookahead:
                        return missing
                    continue
                evaluations += frog.evaluations
                if frog.is_better_than(worst):
                    frogs = sorted([*frogs[:worst_index], frog, *frogs[worst_index + 1 :]])
                    break
            if not missing:
                group.frogs, group.born = frogs, born
                group.turn = turn + 1
                group.evaluations += evaluations
        return missing

    def get_state(self) -> Record:
        """Return the state at the last shuffle, and the pruning results from which later steps are replayed."""
        recent = [(request, self._cache[request]) for request in self._recent]
        return super().get_state() | {"population": self.population, "pruned": recent}

    def set_state(self, state: Record) -> None:
        super().set_state(state)
        self.population = [Frog.from_json(*entry) for entry in state["population"]]
        self._cache = {tuple(request): Frog.from_json(*entry) for request, entry in state["pruned"]}
        self._recent = list(self._cache)
