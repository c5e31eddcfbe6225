"""Scoring of a few subsets on many workers, by partitioning the query rows of k-NN.

Workers exchange predictions and count them in the serial order, so the scores equal those of a single worker.
"""

import numpy as np

from hpcfs.kernels.jit import kernel
from hpcfs.parallel.groups import WorkerGroup, get_partition
from hpcfs.scoring.knn_votes import Knn
from hpcfs.scoring.layout import LANES, POOLED, Folds, copy_values, create_workspace, round_score, score_fold
from hpcfs.scoring.scorer import EMPTY_SUBSET_SCORE, Scorer

MIN_ROWS = 1000
"""The minimum row count for partitioning; with fewer, computing a score is faster than sending its predictions."""
MAX_PARTITIONS = 8
"""The partition limit, because each partition gathers all of the subset's values again."""
VOTE_COST_IN_COLUMNS = 20
"""The cost of the neighbor search, as the equivalent number of columns in the distance computation."""


def should_partition(scorer: Scorer, n_subsets: int, n_workers: int) -> bool:
    in_one_round = isinstance(scorer.model, Knn) and len(scorer.model.test_folds) == 1
    return in_one_round and 0 < n_subsets < n_workers and len(scorer.folds.y) >= MIN_ROWS


def count_partitions(sizes: np.ndarray, n_workers: int) -> np.ndarray:
    """Return each subset's partition count, giving each spare worker to the subset with the largest partitions."""
    loads = (sizes[:, None] + VOTE_COST_IN_COLUMNS) / np.arange(1, MAX_PARTITIONS)
    recipients = np.argsort(-loads, axis=None, kind="stable")[: n_workers - len(sizes)] // loads.shape[1]
    return 1 + np.bincount(recipients, minlength=len(sizes))


@kernel
def _compute_pooled_scores(folds: Folds, predicted: np.ndarray, out: np.ndarray) -> None:
    """Write the pooled score of each row of `predicted` (subsets x rows) to `out`."""
    workspace = create_workspace(folds, 0, 0)
    for subset in range(len(predicted)):
        workspace.scores[POOLED] = 1.0
        copy_values(predicted[subset], workspace.predicted)
        for fold in range(len(folds.weights)):
            score_fold(workspace, folds, fold)
        out[subset] = round_score(workspace.scores[POOLED])


def score_partitioned(scorer: Scorer, masks: np.ndarray, forced: np.ndarray, workers: WorkerGroup) -> np.ndarray:
    """Return the score and size of each subset, as `Scorer.score_masks` would."""
    model, n_rows = scorer.model, len(scorer.folds.y)
    assert isinstance(model, Knn)
    full_masks, n_words = np.tile(forced, (len(masks), 1)), min(masks.shape[1], len(forced))
    full_masks[:, :n_words] |= masks[:, :n_words]
    sizes = np.bitwise_count(full_masks).sum(axis=1)
    counts = count_partitions(sizes, workers.size).tolist()
    n_tiles = -(-n_rows // LANES)
    partitions = [(subset, *get_partition(n_tiles, i, n)) for subset, n in enumerate(counts) for i in range(n)]
    predicted = np.zeros((len(partitions), n_rows), np.min_scalar_type(scorer.folds.y[-1]))

    def predict_partitions(start: int, stop: int) -> None:
        for i in range(start, stop):
            subset, first, last = partitions[i]
            columns = np.flatnonzero(np.unpackbits(full_masks[subset].view(np.uint8), bitorder="little"))
            local_model = model._replace(first=first * LANES, stop=min(n_rows, last * LANES))
            predicted[i] = scorer._replace(model=local_model).run_validation(columns)[0] if len(columns) else 0

    workers.fill(predicted, predict_partitions)
    merged = np.maximum.reduceat(predicted, np.cumsum([0, *counts[:-1]]))  # 0 outside of a partition
    scores = np.empty(len(masks))
    _compute_pooled_scores(scorer.folds, merged.astype(np.int64), scores)
    return np.stack([np.where(sizes, scores, EMPTY_SUBSET_SCORE), sizes], axis=1)
