"""The greedy randomized adaptive search procedure (GRASP)."""

from collections.abc import Callable

import numpy as np

from hpcfs.selection.frogs.sfla import Features, Frog, WeightedSampler
from hpcfs.selection.search.base import Evaluator, SearchStage, Seed, create_rng

Improve = Callable[[Features, Features], Frog]
"""Takes a union of subsets and the best of those subsets, and searches within the union."""


class Grasp(SearchStage[list[Features], list[Frog]]):
    """Builds subsets from weighted samples by IWSS, then searches the union of the non-dominated subsets."""

    state_attributes = (*SearchStage.state_attributes, "front")
    BATCH_SIZE = 10
    """Samples between two improvement steps. It is fixed, so that results do not depend on the number of workers."""

    def __init__(
        self, construct: Evaluator[Features, Frog], improve: Improve, draw: WeightedSampler, seed: Seed, iterations: int
    ) -> None:
        super().__init__(lambda sets: [improve(*sets)] if self.steps % 2 else construct(sets))
        self.draw, self.seed, self.iterations = draw, seed, iterations
        self.front: list[list] = []
        """The score and features of each undominated subset."""

    @property
    def progress(self) -> float:
        return self.steps / (2 * -(-self.iterations // self.BATCH_SIZE))

    def ask(self) -> list[Features]:
        """Return a batch of new samples on even steps, and the front's union and best subset on odd steps."""
        if self.steps % 2:
            union = {feature for _, features in self.front for feature in features}
            return [tuple(sorted(union)), tuple(self.front[0][1])]
        numbers = range(self.steps // 2 * self.BATCH_SIZE, self.iterations)[: self.BATCH_SIZE]
        return [self.draw(create_rng(self.seed, number)) for number in numbers]

    def tell(self, results: list[Frog]) -> None:
        self.evaluations += sum(frog.evaluations for frog in results)
        candidates = self.front + [[-frog.loss, list(frog.features)] for frog in results]
        self.front = []
        for score, features in sorted(candidates, key=lambda entry: (-entry[0], len(entry[1]))):
            if not self.front or len(features) < len(self.front[-1][1]):
                self.front.append([score, features])
        scores = np.array([(score, len(features)) for score, features in self.front])
        self.by_size.update_best(scores, lambda row: self.front[row][1])
        self.finish_step(self.front[0][1], scores[0])
