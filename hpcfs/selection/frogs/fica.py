"""Moradkhani and colleagues' (2015) fuzzy imperialist competition. Every new country is pruned by IWSSr."""

import numpy as np

from hpcfs.selection.frogs.sfla import Features, Frog, WeightedSampler
from hpcfs.selection.search.base import Evaluator, SearchStage, Seed, create_rng
from hpcfs.stage import Record

DECADES = 20
COUNTRIES_PER_EMPIRE = 10
REVOLUTION_RATE = 0.1
"""The probability that a colony is resampled instead of moving toward the imperialists."""


def compute_memberships(colony: Frog, imperialists: list[Frog], weakest: Frog) -> np.ndarray:
    """Return the fuzzy membership of `colony` in each empire: its power over the squared distance, normalized."""
    powers = np.array([weakest.loss - imperialist.loss for imperialist in imperialists]) + 1e-9
    distances = np.array([1 + len(set(colony.features) ^ set(imperialist.features)) for imperialist in imperialists])
    return powers / distances**2 / (powers / distances**2).sum()


def assimilate_colony(colony: Frog, imperialists: list[Frog], weakest: Frog, rng: np.random.Generator) -> Features:
    """Add each imperialist's features to `colony`, each with a probability equal to its membership in that empire."""
    weights = compute_memberships(colony, imperialists, weakest)
    pool = [(feature, weight) for leader, weight in zip(imperialists, weights) for feature in leader.features]
    added = (feature for (feature, weight), uniform in zip(pool, rng.random(len(pool))) if uniform < weight)
    return tuple(sorted({*colony.features, *added}))


class ImperialistSearch(SearchStage[list[Features], list[Frog]]):
    def __init__(self, evaluate: Evaluator[Features, Frog], draw: WeightedSampler, seed: Seed, size: int) -> None:
        super().__init__(evaluate)
        self.draw, self.seed = draw, seed
        self.size, self.n_empires = size, max(1, size // COUNTRIES_PER_EMPIRE)
        self.countries: list[Frog] = []
        """The countries, sorted from best to worst, so a colony that outscores an imperialist replaces it."""

    @property
    def progress(self) -> float:
        return self.steps / (1 + DECADES)

    def ask(self) -> list[Features]:
        rng = create_rng(self.seed, self.steps)
        if not self.countries:
            return [self.draw(rng) for _ in range(self.size)]
        leaders, weakest = self.countries[: self.n_empires], self.countries[-1]
        return [
            self.draw(rng) if rng.random() < REVOLUTION_RATE else assimilate_colony(colony, leaders, weakest, rng)
            for colony in self.countries[self.n_empires :]
        ]

    def tell(self, results: list[Frog]) -> None:
        self.evaluations += sum(country.evaluations for country in results)
        self.countries = sorted([*self.countries[: self.n_empires], *results])
        scores = np.array([(-country.loss, country.size) for country in self.countries])
        self.by_size.update_best(scores, lambda row: self.countries[row].features)
        self.finish_step(self.countries[0].features, scores[0])

    def get_state(self) -> Record:
        return super().get_state() | {"countries": self.countries}

    def set_state(self, state: Record) -> None:
        super().set_state(state)
        self.countries = [Frog.from_json(*entry) for entry in state["countries"]]
