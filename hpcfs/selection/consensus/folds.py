"""The default method on many rows: one forward selection gives the order, and repeats on folds score each size."""

from collections.abc import Sequence

import numpy as np

from hpcfs.data.folds import Split
from hpcfs.linear.losses import get_loss
from hpcfs.linear.ridge import MIN_PENALTY, OutOfBag, compute_rms, fit_large_ridge
from hpcfs.linear.stepwise import Design, StepwiseModel

PREFIX_ITERATIONS = 3
"""The iterations for each smaller panel, which starts from the fit of the panel before it."""


def order_features(
    design: Design, weights: np.ndarray, forced_count: int, screened_count: int, size: int
) -> np.ndarray:
    """Return `size` features: the forced ones, the other screened ones by their gain, and then the best candidates.

    The design has these three groups in that order, and the result indexes its features.
    """
    first = design.nuisance_count
    model = StepwiseModel(
        design._replace(X=design.X[: first + screened_count]), weights, first + np.arange(forced_count)
    )
    model.add_features(min(size, screened_count) - forced_count)
    if len(model.features) < size:
        model = StepwiseModel(design, weights, model.features)
        model.grow_to_size(size)
    return model.features - first


def validate_sizes(
    design: Design, split: Split, weights: tuple[np.ndarray, np.ndarray], forced_count: int, sizes: Sequence[int]
) -> tuple[list[float], list[OutOfBag]]:
    """Select on the training rows of `split`, and return the test rows' score and increments at each of `sizes`.

    `weights` holds those of the training rows and of the test rows.
    """
    (train, test), first, row_weights = split, design.nuisance_count, np.zeros(design.X.shape[1])
    row_weights[train] = weights[0]
    model = StepwiseModel(design, row_weights, first + np.arange(forced_count))
    model.grow_to_size(sizes[-1])
    inputs, ridges, target = design.X[model.picks], model.ridges[model.picks], design.target
    coefficients = fit_large_ridge(target, inputs[:first], row_weights, np.full(first, MIN_PENALTY))
    baseline, scores, out_of_bag = coefficients @ inputs[:first], [], []
    for size in sizes:
        count = min(first + size, len(inputs))
        start = np.pad(coefficients, [(0, 0), (0, count - coefficients.shape[1])])
        coefficients = model.coefficients
        if count < len(inputs):
            coefficients = fit_large_ridge(
                target, inputs[:count], row_weights, ridges[:count], 0, start, PREFIX_ITERATIONS
            )
        eta = (coefficients.astype(np.float32) @ inputs[:count]).astype(float)
        increments = eta - baseline
        increments -= (increments @ row_weights)[:, None]
        scores.append(float(get_loss(target.take(test)).compute_scores(eta[None, :, test], weights[1][None])[0]))
        out_of_bag.append(OutOfBag(test, increments[:, test] / compute_rms(increments, row_weights)))
    return scores, out_of_bag
