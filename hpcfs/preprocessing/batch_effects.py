"""Tests the training rows for batch effects, and estimates the correction for each batch's outcome distribution.

Ranking a batch with balanced class weights shifts each feature by its estimated effect times the class imbalance.
That is correct for a true effect. A chance effect leaks the class proportions into the values, so each effect is first
shrunk by empirical Bayes.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from hpcfs.data.samples import SampleSet
from hpcfs.matrix import blocks
from hpcfs.parallel.groups import SERIAL_GROUP, WorkerGroup
from hpcfs.preprocessing.batches import merge_small_batches
from hpcfs.preprocessing.preprocessor import Preprocessor

NULL_DRAWS, MAX_EXCEEDANCES = 39, 3
"""A test rejects if at most MAX_EXCEEDANCES null draws reach the observed statistic: the 10% level."""
MAX_BATCH_CONTRASTS = 8
"""The number of largest batches tested individually. Others are tested by their mean outcome, which can leak."""
EFFECT_VARIANCES = np.append(0, 2.0 ** np.arange(-1, 13))
"""The variances of the prior's mixture components, in squared standard errors."""
NULL_PSEUDOCOUNT = 10
"""The pseudocount of the null component, which the data cannot distinguish from the low-variance components."""
EM_ITERATIONS = 300
COMPONENT_COUNT, COMPONENT_COLUMNS, POWER_ITERATIONS = 10, 1000, 3
"""Shared variation hides small effects, so the tests are repeated without COMPONENT_COUNT principal components."""
RANK_TOLERANCE = 1e-8
"""The tolerance below which singular values and fractions of a sum of squares are rounding errors."""
CHUNK_ELEMENTS = 1 << 18


def _compute_orthonormal_basis(columns: np.ndarray, nuisance_basis: np.ndarray) -> np.ndarray:
    vectors, sizes, _ = np.linalg.svd(columns - nuisance_basis @ (nuisance_basis.T @ columns), full_matrices=False)
    return vectors[:, sizes**2 > RANK_TOLERANCE]


class _ScoreTest:
    """A score test of features against contrasts. Null draws flip the contrasts' signs, one sign per group."""

    def __init__(self, predictors: np.ndarray, nuisances: np.ndarray, signs: np.ndarray) -> None:
        self.nuisance_basis = linalg.orth(nuisances)
        contrasts = _compute_orthonormal_basis(predictors, self.nuisance_basis)
        self.dof = contrasts.shape[1]
        draws = (signs[:, :, None] * contrasts[:, None]).reshape(len(signs), -1)
        draws -= self.nuisance_basis @ (self.nuisance_basis.T @ draws)
        self.draws = draws / np.maximum(np.linalg.norm(draws, axis=0), RANK_TOLERANCE)

    def compute_statistics(self, X: blocks.Block) -> np.ndarray:
        """Return (1 + NULL_DRAWS) x columns of chi-square statistics, the observed ones first."""
        total = (X * X).sum(axis=0)
        residual = total - np.square(self.nuisance_basis.T @ X).sum(axis=0)
        variances = np.where(residual > RANK_TOLERANCE * total, residual, np.inf)
        variances /= max(1, X.shape[0] - self.nuisance_basis.shape[1])
        explained = np.square(self.draws.T @ X).reshape(1 + NULL_DRAWS, self.dof, X.shape[1])
        return explained.sum(axis=1) / variances


def _combine_summaries(summaries: np.ndarray) -> tuple[float, bool]:
    """Return the maximum z-score of `summaries`, and whether it is significant. Their last axis has the draws."""
    summaries = summaries.reshape(-1, 1 + NULL_DRAWS)
    deviations = np.maximum(summaries.std(axis=1, keepdims=True), RANK_TOLERANCE)
    observed, *null = ((summaries - summaries.mean(axis=1, keepdims=True)) / deviations).max(axis=0)
    return observed, bool((np.array(null) >= observed).sum() <= MAX_EXCEEDANCES)


def _compute_components(train: Preprocessor, rng: np.random.Generator) -> np.ndarray:
    """Return samples x approximate principal components, from evenly spaced features."""
    columns = np.unique(np.linspace(0, train.samples.n_features - 1, COMPONENT_COLUMNS).astype(np.int64))
    X = train.transform_columns(columns, "rank")
    components = rng.normal(size=(len(train), min(COMPONENT_COUNT, min(X.shape) // 10)))
    for _ in range(POWER_ITERATIONS):
        components = np.linalg.qr(X @ (X.T @ components)).Q
    return components


def estimate_shrinkage(statistics: np.ndarray, dof: int) -> np.ndarray:
    """Return each effect's posterior mean divided by its estimate, under a scale mixture fitted to `statistics`."""
    values, inverse, counts = np.unique(statistics.round(1), return_inverse=True, return_counts=True)
    scales = 1 + EFFECT_VARIANCES
    likelihoods = special.softmax(-(dof * np.log(scales) + values[:, None] / scales) / 2, axis=1)
    prior = np.ones(len(scales))
    for _ in range(EM_ITERATIONS):
        posterior = likelihoods * prior
        posterior /= posterior.sum(axis=1, keepdims=True)
        prior = counts @ posterior + NULL_PSEUDOCOUNT * (EFFECT_VARIANCES == 0)
    return (posterior @ (EFFECT_VARIANCES / scales))[inverse]


def _build_tests(samples: SampleSet, batch_codes: np.ndarray, pooled: Preprocessor) -> list[_ScoreTest]:
    """Return tests of batch, batch given outcome, and outcome given batch, each with and without components."""
    rng, covariates = np.random.default_rng(0), Preprocessor(samples).covariates
    groups = np.arange(len(samples)) if samples.groups is None else samples.groups
    signs = rng.choice([-1.0, 1.0], (groups.max() + 1, 1 + NULL_DRAWS))[groups]
    signs[:, 0] = 1
    indicators, responses = np.eye(batch_codes.max() + 1)[batch_codes], samples.target.responses.T
    sizes = indicators.sum(axis=0)
    outcome_mix = (indicators.T @ responses / sizes[:, None])[batch_codes]
    contrasts = np.hstack([indicators[:, np.argsort(-sizes, kind="stable")[:MAX_BATCH_CONTRASTS]], outcome_mix])
    class_indicators = np.eye(samples.target.class_codes.max() + 1)[samples.target.class_codes]
    intercept, outcome_design = np.ones((len(samples), 1)), np.hstack([class_indicators, responses, covariates])
    hypotheses = [(contrasts, intercept), (contrasts, outcome_design), (responses, np.hstack([indicators, covariates]))]
    components = _compute_components(pooled, rng)
    return [
        _ScoreTest(predictors, design, signs)
        for predictors, nuisances in hypotheses
        for design in (np.hstack([nuisances, components]), nuisances)
    ]


def plan_alignment(samples: SampleSet, workers: WorkerGroup = SERIAL_GROUP) -> SampleSet:
    """Return the samples without batches if those do not differ, and otherwise with each feature's `shrinkage`."""
    if samples.batches is None:
        return samples
    names = merge_small_batches(samples.batches)
    codes, unaligned = np.unique(names, return_inverse=True)[1], replace(samples, batches=None)
    if codes.max() == 0:
        return unaligned
    if samples.has_genotypes:  # adjusting for a batch costs little, and testing every variant much
        return replace(samples, batches=names, shrinkage=np.zeros(samples.n_features))
    # Outcome-dependent imputation would bias the tests.
    pooled = Preprocessor(replace(unaligned, covariates=None), "median")
    tests = _build_tests(samples, codes, pooled)

    def summarize_chunk(chunk: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the sums, maxima and observed statistics of three views: ranks, squared ranks and missingness."""
        columns = np.arange(chunk.start, chunk.stop)
        ranks = pooled.transform_columns(columns, "rank")
        views = [ranks, ranks * ranks]
        if not samples.is_complete:
            values = samples.get_columns(columns)
            views.append(blocks.replace_values(values, np.isnan(blocks.get_stored_values(values)).astype(float)))
        statistics = np.array([[test.compute_statistics(view) for view in views] for test in tests])
        return statistics.sum(axis=3), statistics.max(axis=3), statistics[-1, :, 0]

    chunks = list(samples.split_columns(samples.n_features, CHUNK_ELEMENTS))
    sums, maxima, observed = zip(*workers.map(summarize_chunk, chunks))
    total = np.sum(sums, axis=0)
    # Sums find many small effects, and maxima a few large ones.
    summaries = np.stack([total, np.max(maxima, axis=0)], axis=1)
    results = map(_combine_summaries, np.split(summaries, 3))
    (_, batches_differ), (batch_z_score, has_batch_effect), (outcome_z_score, has_outcome_effect) = results
    if not batches_differ or (outcome_z_score > batch_z_score and not has_batch_effect):
        return unaligned
    shrinkage = np.zeros(samples.n_features)
    if has_outcome_effect:
        dof, by_view = tests[-1].dof, np.hstack(observed)
        # Samples of one group are correlated, which inflates all statistics equally.
        design_effect = max(1, total[-1, 0, 1:].mean() / (dof * max(1, np.count_nonzero(by_view[0]))))
        shrinkage = np.max([estimate_shrinkage(view / design_effect, dof) for view in by_view[::2]], axis=0)
    return replace(samples, batches=names, shrinkage=shrinkage)
