"""Selection of interacting features for the default method: a ReliefF ranking, evaluated with k-NN."""

from functools import partial

import numpy as np

from hpcfs.data.folds import draw_holdout_split
from hpcfs.scoring.scorer import Classifier, classify_samples
from hpcfs.selection.filters.relief import Relief, Weights
from hpcfs.selection.parameters import DEFAULT_RELIEF_NEIGHBORS, ConsensusParameters
from hpcfs.selection.result import SelectionResult
from hpcfs.selection.search.base import create_rng
from hpcfs.selection.selector import Selector

SCALING = "standard"
MIN_ROWS, MAX_COLUMNS = 200, 5000
"""Data size limits: fewer samples show no significant gain, and more features make the nearest neighbors random."""
MAX_ROWS = 1500
"""The row limit, because the neighbor search takes quadratic time."""
TEST_FRACTION = 1 / 3
MIN_STANDARD_ERRORS = 3.0
"""The required lead over the linear model, in standard errors: above 2, since the best of several sizes is used."""
_STREAM = 5


def select_by_neighbors(
    selector: Selector[ConsensusParameters], sizes: list[int], linear_score: float
) -> SelectionResult | None:
    """Return a panel of one of `sizes` if it scores clearly above `linear_score` on rows that did not select it."""
    data, forced = selector.preprocessor, selector.forced
    target, groups, rng = data.target, data.samples.groups, create_rng(selector.task.seed, _STREAM)
    is_supported = not (target.model_name or data.samples.matrix.is_mostly_zero or data.covariates.size)
    if not (selector.task.may_choose_model and is_supported and len(data) >= MIN_ROWS):
        return None
    if data.samples.n_features > MAX_COLUMNS or data.samples.has_genotypes:
        return None
    columns = selector.columns
    split = draw_holdout_split(target.strata, TEST_FRACTION, rng, groups)
    train, test = (np.sort(rng.permutation(rows)[:MAX_ROWS]) for rows in split)
    if not target.take(train).has_variation:
        return None
    create_stage = partial(Relief, data.take(train), columns, DEFAULT_RELIEF_NEIGHBORS, selector.workers)
    relief_weights = selector.filters.run_stage("neighbours", create_stage, Weights).weights
    order = np.append(forced, columns[np.argsort(-relief_weights, kind="stable")])[: sizes[-1]]
    X, (present, y) = data.transform_columns(order, SCALING), np.unique(target.class_codes[train], return_inverse=True)
    knn = Classifier("knn", selector.objective.classifier.balanced, selector.parameters.neighbors)
    weights, y_test = target.take(test).compute_sample_weights(knn.balanced), target.class_codes[test]
    predicted = {size: present[classify_samples(knn, X[train, :size], y, X[test, :size])[0]] for size in sizes}
    scores = {size: float((predicted[size] == y_test) @ weights) for size in sizes}
    size = sizes[-1] if selector.parameters.n_features else max(scores, key=scores.__getitem__)
    mean_score = (scores[size] + linear_score) / 2
    unit_weights = np.bincount(test if groups is None else groups[test], weights)
    error = np.sqrt(max(0, mean_score * (1 - mean_score))) * np.linalg.norm(unit_weights)
    if scores[size] - linear_score <= MIN_STANDARD_ERRORS * error:
        return None
    panel, inner = order[len(forced) : size], [((train, test), SelectionResult(order[:size], order=order))]
    return SelectionResult(
        panel, scores[size], len(sizes), order=order, scores_by_size=scores, has_interactions=True, inner=inner
    )
