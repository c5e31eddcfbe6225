"""The F score and FCBF."""

import numpy as np
from scipy import sparse

from hpcfs.kernels.jit import kernel
from hpcfs.matrix import blocks
from hpcfs.matrix.blocks import Block
from hpcfs.selection.filters import entropy
from hpcfs.selection.filters.counting import CodeBlock, add_picks, create_block
from hpcfs.selection.filters.entropy import MIFS, PickSet

MIN_VARIANCE_RATIO = 1e-12
"""A floor on residual over explained variance: keeps F finite for a column that is constant within each class."""
TINY = 1e-300  # avoids 0 / 0 for a constant column


def _rescale_columns(X: Block) -> Block:
    """Scale each column by a power of two, so that squares neither underflow nor overflow. Center dense columns."""
    exponents = np.frexp(np.abs(blocks.compute_column_range(X)).max(axis=0))[1]
    if not sparse.issparse(X):
        X = np.ldexp(X, -exponents, dtype=np.float64)
        return X - X.mean(axis=0)
    X = X.tocsc()
    return blocks.replace_values(X, np.ldexp(X.data, -exponents[blocks.get_column_indices(X)], dtype=np.float64))


def compute_f_scores(X: Block, y: np.ndarray) -> np.ndarray:
    """Return the one-way ANOVA F of each column."""
    X, sizes = _rescale_columns(X), np.bincount(y)
    sums = blocks.to_dense(sparse.csr_array((np.ones(len(y)), (y, np.arange(len(y))))) @ X)
    explained = (sums**2 / sizes[:, None]).sum(axis=0)
    between = explained - sums.sum(axis=0) ** 2 / len(y)
    within = (X * X).sum(axis=0) - explained
    within = np.maximum(within, MIN_VARIANCE_RATIO * between + TINY)
    return between / within * max(1, len(y) - len(sizes)) / (len(sizes) - 1)


def compute_trend_scores(X: Block, target: np.ndarray) -> np.ndarray:
    """Return the F statistic of a simple linear regression of each column of `X` on `target`."""
    X, target = _rescale_columns(X), target - target.mean()
    explained = np.square(target @ X) / (target @ target + TINY)
    residual = (X * X).sum(axis=0) - np.square(X.sum(axis=0)) / len(target) - explained
    return explained / np.maximum(residual, MIN_VARIANCE_RATIO * explained + TINY) * max(1, len(target) - 2)


@kernel
def _add_terms(block: CodeBlock, picks: PickSet, criteria: np.ndarray, columns: np.ndarray, sums: np.ndarray) -> None:
    add_picks(block, picks, criteria, columns, sums)


def run_fcbf(codes: Block, y: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` columns by descending symmetrical uncertainty with `y`, skipping redundant ones."""
    stats = entropy.compute_marginals(codes, y)
    relevance = entropy.compute_symmetrical_uncertainty(codes, y)
    block = create_block(codes, stats, slice(None))
    scratch = entropy.allocate_picks(y, stats.counts.shape[2], 1)
    entropies = entropy.tabulate_c_log_c(len(y))[-1] - stats.feature_sums
    remaining = np.argsort(-relevance, kind="stable")
    selected: list[int] = []
    while len(remaining) and len(selected) < count:
        selected.append(int(remaining[0]))
        sums = np.zeros(len(relevance))
        _add_terms(block, scratch, np.array([MIFS]), np.array(selected[-1:]), sums[None])
        redundancy = 2 * -sums[remaining] / (entropies[remaining] + entropies[selected[-1]])
        remaining = remaining[(redundancy < relevance[remaining]) & (remaining != selected[-1])]
    return np.array(selected, np.int64)
