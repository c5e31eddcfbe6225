"""The elastic net as a method: the features of its model at the penalty with the lowest cross-validated loss."""

import numpy as np

from hpcfs.linear.losses import get_loss
from hpcfs.linear.ridge import OutOfBag
from hpcfs.selection.baselines.elastic_net_path import Path, PathFit
from hpcfs.selection.parameters import ElasticNetParameters
from hpcfs.selection.result import SelectionResult
from hpcfs.selection.search.front import SIZES
from hpcfs.selection.selector import Selector


class ElasticNetSelector(Selector[ElasticNetParameters]):
    def create_fit(self) -> PathFit:
        parameters, train, forced_count = self.parameters, self.preprocessor, len(self.forced)
        max_size = parameters.n_features or parameters.max_features or train.samples.n_features
        sizes = max(1, (parameters.n_features or 0) - forced_count), max_size - forced_count
        columns = self.forced, self.filters.allowed
        return PathFit(train, self.scaling, self.balanced, self.objective.splits, columns, parameters.l1_ratio, sizes)

    def _choose_step(self, path: Path, sizes: np.ndarray) -> int:
        """Return the first step with `n_features`; otherwise the best that adds a feature, within `max_features`."""
        if self.parameters.n_features:
            return int(np.argmax(sizes >= min(self.parameters.n_features, sizes.max())))
        adds_feature = sizes > len(self.forced)
        is_valid = adds_feature & (sizes <= (self.parameters.max_features or np.inf))
        return int(np.where(is_valid, path.losses, np.inf).argmin() if is_valid.any() else adds_feature.argmax())

    def select_features(self) -> SelectionResult:
        path, forced_count = self.filters.run_fit(self.create_fit()), len(self.forced)
        if not len(path.losses):
            return SelectionResult(self.forced[:0])
        magnitudes = np.abs(path.coefficients).sum(axis=1)
        magnitudes[:, :forced_count] = np.inf
        sizes = np.count_nonzero(magnitudes, axis=1)
        step = self._choose_step(path, sizes)
        size = min(sizes[step], self.parameters.n_features or self.parameters.max_features or sizes[step])
        order = np.argsort(-magnitudes[step], kind="stable")[:size]
        target = self.preprocessor.target.take(path.rows)
        weights = target.compute_sample_weights(self.balanced)
        # A smaller panel is refitted, and calibrated by the first step that has as many features.
        steps = {count: int(np.argmax(sizes >= count)) for count in SIZES if count < size} | {size: step}
        return SelectionResult(
            columns=path.columns[order[forced_count:]],
            search_score=float(get_loss(target).compute_scores(path.eta[step][None], weights[None])[0]),
            evaluations=len(path.losses),
            order=path.columns[order],
            out_of_bag={count: OutOfBag(path.rows, path.increments[index]) for count, index in steps.items()},
            coefficients={} if self.parameters.n_features else {size: path.coefficients[step][:, order]},
        )
