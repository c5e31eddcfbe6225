"""Per-feature q-values, which control the false discovery rate.

A feature is tested twice: marginally, and conditional on the most significant other features. The p-values are
calibrated against a permutation null, and then adjusted by the Benjamini-Hochberg procedure.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from hpcfs.matrix.blocks import Block
from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.preprocessing.products import Products, Query
from hpcfs.selection.passes import IterativeFit, PassStatistics, find_largest

DEFAULT_FDR = 0.1
"""The false discovery rate of reports, and the rate at which a feature enters the conditioning set."""
N_PERMUTATIONS = 40
"""The permutation count: four null statistics are expected below the smallest threshold, DEFAULT_FDR / features."""
MAX_FULL_NULL_PRODUCTS, MIN_PERMUTATIONS, DISCOVERIES_PER_PERMUTATION = 1 << 27, 2, 5
"""With more values times outputs than this, a first pass has fewer permutations, which many discoveries make enough."""
P_GRID = np.append(0, np.geomspace(1e-14, 1, 281))
"""The p-values at which null statistics are counted."""
MAX_CONDITIONED, MIN_SAMPLES_PER_CONDITIONED = 30, 5
"""Bounds on the size of the conditioning set. The samples are counted as independent units."""
MAX_RETESTED, MAX_RETESTED_ELEMENTS = 3000, 1 << 23
"""Bounds on the top features that get the conditional test, which holds them in memory."""
TOLERANCE = 1e-9
"""A direction with a smaller fraction of a sum of squares counts as zero."""
MIN_RESIDUAL_FRACTION = 1e-4
"""The same for a column in single precision."""


def _compute_basis(columns: np.ndarray) -> np.ndarray:
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, singular_values**2 > TOLERANCE * max(1, singular_values.max(initial=0) ** 2)]


def _project_out(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - basis @ (basis.T @ values)


def _subtract_ss(total_ss: np.ndarray, explained_ss: np.ndarray) -> np.ndarray:
    """Return the residual sums of squares, with infinity for those that are only rounding error."""
    return np.where(total_ss - explained_ss > MIN_RESIDUAL_FRACTION * total_ss, total_ss - explained_ss, np.inf)


def get_test_scaling(train: Preprocessor) -> str:
    """Return the scaling under which features are tested and correlated: ranks, but allele counts as they are."""
    return "standard" if train.samples.has_genotypes else "rank"


class _FTests(NamedTuple):
    """F tests of how much of a feature `targets` explain beyond `nuisances`. Both have orthonormal columns."""

    nuisances: np.ndarray
    targets: np.ndarray
    dof: int

    @classmethod
    def from_design(cls, design: np.ndarray, targets: np.ndarray, rows: int) -> _FTests:
        nuisances = _compute_basis(design)
        basis = _compute_basis(_project_out(nuisances, targets))
        return cls(nuisances, basis, rows - nuisances.shape[1] - basis.shape[1])

    def compute_residual_ss(self, X: Block, total_ss: np.ndarray) -> np.ndarray:
        return _subtract_ss(total_ss, np.square(self.nuisances.T @ X).sum(axis=0))

    def compute_r2(self, X: Block, total_ss: np.ndarray) -> np.ndarray:
        return np.minimum(1, np.square(self.targets.T @ X).sum(axis=0) / self.compute_residual_ss(X, total_ss))

    @property
    def _beta_parameters(self) -> tuple[float, float]:
        return max(1, self.dof) / 2, max(1, self.targets.shape[1]) / 2

    def compute_p_values(self, r2: np.ndarray) -> np.ndarray:
        return special.betainc(*self._beta_parameters, 1 - r2 * (self.dof > 0))

    def compute_critical_r2(self, p_values: np.ndarray) -> np.ndarray:
        return 1 - special.betaincinv(*self._beta_parameters, p_values)


class _UnitTransform:
    """Maps rows to independent units: group means, or within-group contrasts if `targets` vary mostly within groups."""

    def __init__(self, groups: np.ndarray | None, targets: np.ndarray) -> None:
        self.count, self.means, self.within = len(targets), None, False
        if groups is not None and (group := np.unique(groups, return_inverse=True)[1]).max() + 1 < len(group):
            self.group = group
            self.means = sparse.csr_array((1 / np.bincount(group)[group], (group, np.arange(len(group)))))
            within = targets - (self.means @ targets)[group]
            self.within = 2 * np.square(within).sum() > np.square(targets - targets.mean(axis=0)).sum()
            self.count = len(group) - self.means.shape[0] if self.within else self.means.shape[0]

    def transform(self, values: Block) -> Block:
        if self.means is None:
            return values
        return values - (self.means @ values)[self.group] if self.within else self.means @ values


def _retest_columns(
    X: np.ndarray, tests: _FTests, calibrate: Callable[[np.ndarray], np.ndarray], column_count: int
) -> np.ndarray:
    """Return the lower of each column's marginal p-value, and of that conditional on the most significant others.

    The tests run on coordinates in an orthonormal basis of the nuisances, the targets and the conditioning set.
    """
    basis = np.hstack([tests.nuisances, tests.targets])
    selected: list[int] = []
    coordinates, total_ss = (basis.T.astype(X.dtype) @ X).astype(float), np.vecdot(X.T, X.T).astype(float)
    nuisance_count, observed_count = tests.nuisances.shape[1], basis.shape[1]
    unit_count = tests.dof + observed_count

    def compute_p_values(conditioned: list[int], columns: slice | list[int]) -> np.ndarray:
        axes = np.eye(len(coordinates))
        design = np.hstack([axes[:, :nuisance_count], coordinates[:, conditioned]])
        conditional = _FTests.from_design(design, axes[:, nuisance_count:observed_count], unit_count)
        return calibrate(
            conditional.compute_p_values(conditional.compute_r2(coordinates[:, columns], total_ss[columns]))
        )

    marginal = p_values = compute_p_values([], slice(None))
    while len(selected) < min(MAX_CONDITIONED, unit_count // MIN_SAMPLES_PER_CONDITIONED):
        if p_values.min() * column_count > DEFAULT_FDR * (len(selected) + 1):
            break
        selected.append(int(p_values.argmin()))
        added = _compute_basis(_project_out(basis, X[:, selected[-1:]].astype(float)))
        basis, coordinates = np.hstack([basis, added]), np.vstack([coordinates, added.T.astype(X.dtype) @ X])
        p_values = compute_p_values(selected, slice(None))
    for index in selected:
        p_values[index] = compute_p_values([other for other in selected if other != index], [index])[0]
    return np.minimum(marginal, p_values)


class QValues(NamedTuple):
    q_values: np.ndarray
    """The q-value of each column of the data; 1 for an untested column."""
    r2: np.ndarray
    """The partial R² of each column with the target; -1 for an untested column."""
    directions: np.ndarray
    """1 plus the index of the response that each column follows most, negated if it does so inversely; or 0."""


class QValueFit(IterativeFit[QValues]):
    """Tests the varying columns where the mask `allowed` is True."""

    name, result_type = "associations", QValues
    state_attributes = ("null_counts", "permutation_count", "q_values", "r2", "directions")

    def __init__(self, train: Preprocessor, allowed: np.ndarray, rng: np.random.Generator) -> None:
        self.train, self.allowed, self.scaling = train, allowed, get_test_scaling(train)
        self.units = _UnitTransform(train.samples.groups, train.target.responses.T)
        self.design = self.units.transform(train.nuisances.T)
        self.tests = _FTests.from_design(self.design, self.units.transform(train.target.responses.T), self.units.count)
        self.critical_r2, self.rngs = self.tests.compute_critical_r2(P_GRID), rng.spawn(2)
        self.null_counts = np.zeros(len(P_GRID), np.int64)  # null statistics at or below each of P_GRID
        self.permutation_count, self.q_values, self.r2, self.directions = 0, np.zeros(0), np.zeros(0), np.zeros(0)
        loadings = self.units.transform(train.target.responses.T).T @ self.tests.targets
        self.loadings = loadings / (np.linalg.norm(loadings, axis=1, keepdims=True) + TOLERANCE)

    def _count_next_permutations(self) -> int:
        """Return the permutations of this round. The first has few if all would be slow."""
        output_count = max(1, self.tests.targets.shape[1])
        if self.round_count or self.train.samples.matrix.value_count * output_count <= MAX_FULL_NULL_PRODUCTS:
            return N_PERMUTATIONS - self.permutation_count
        return max(MIN_PERMUTATIONS, N_PERMUTATIONS // output_count)

    def _permute_targets(self, rng: np.random.Generator) -> np.ndarray:
        permuted = rng.permutation(self.tests.targets)
        permuted = self.units.transform(permuted) if self.units.within else permuted
        basis = _compute_basis(_project_out(self.tests.nuisances, permuted))
        return np.pad(basis, [(0, 0), (0, permuted.shape[1] - basis.shape[1])])

    def build_query(self) -> Query:
        rng, observed = deepcopy(self.rngs[self.round_count]), np.hstack([self.tests.nuisances, self.tests.targets])
        vectors = np.hstack([observed, *(self._permute_targets(rng) for _ in range(self._count_next_permutations()))])
        combine_rows = None if self.units.means is None else self.units.transform
        return Query(self.train, self.scaling, vectors.T, observed.shape[1], combine_rows)

    def summarize_products(self, products: Products, columns: np.ndarray) -> PassStatistics:
        is_tested = self.allowed[columns] & (products.sum_squares > 0)
        nuisance_count, output_count = self.tests.nuisances.shape[1], self.tests.targets.shape[1]
        squares = np.square(products.values[:, is_tested])
        residual_ss = _subtract_ss(products.sum_squares[is_tested], squares[:nuisance_count].sum(axis=0))
        shape = 1 + self._count_next_permutations(), output_count, len(residual_ss)
        ratios, r2 = squares[nuisance_count:].reshape(shape).sum(axis=1) / residual_ss, np.full(len(columns), -1.0)
        null, r2[is_tested] = np.sort(ratios[1:], axis=None), np.minimum(1, ratios[0])
        effects = self.loadings @ products.values[nuisance_count : nuisance_count + output_count]
        strongest = np.abs(effects).argmax(axis=0)
        directions = is_tested * (1 + strongest) * np.sign(effects[strongest, np.arange(len(columns))])
        return PassStatistics(
            np.array([r2, directions]), len(null) - null.searchsorted(self.critical_r2 * (1 - TOLERANCE))
        )

    def _compute_q_values(self, r2: np.ndarray, null_counts: np.ndarray, permutation_count: int) -> np.ndarray:
        from scipy.stats import false_discovery_control  # slow to import

        q_values, tested = np.ones(len(r2)), np.flatnonzero(r2 >= 0)
        if not len(tested):
            return q_values

        def calibrate_p_values(p_values: np.ndarray) -> np.ndarray:
            """Raise `p_values` to the permutation null's: rare values and classes make the F test too liberal."""
            return np.maximum(p_values, null_counts[P_GRID.searchsorted(p_values)] / (permutation_count * len(tested)))

        p_values = calibrate_p_values(self.tests.compute_p_values(r2[tested]))
        best = find_largest(r2[tested], min(MAX_RETESTED, 1 + MAX_RETESTED_ELEMENTS // len(self.train)))
        X = self.units.transform(self.train.standardize_columns(tested[best], self.scaling).T)
        p_values[best] = _retest_columns(X, self.tests, calibrate_p_values, len(tested))
        q_values[tested] = false_discovery_control(np.minimum(1, 2 * p_values))  # Bonferroni over the two tests
        return q_values

    def list_jobs(self, statistics: PassStatistics) -> list[Callable[[], np.ndarray]]:
        self.r2, self.null_counts = statistics.by_column[0], self.null_counts + statistics.counts
        self.directions = statistics.by_column[1].astype(np.int16)
        self.permutation_count += self._count_next_permutations()
        return [partial(self._compute_q_values, self.r2, self.null_counts, self.permutation_count)]

    def finish_round(self, results: list) -> None:
        self.q_values = results[0]
        # The threshold grows with the number of discoveries, so fewer permutations resolve it as well.
        discovery_count = max(1, int((self.q_values <= DEFAULT_FDR).sum()) // DISCOVERIES_PER_PERMUTATION)
        self.is_finished = bool(self.permutation_count * discovery_count >= N_PERMUTATIONS)

    def get_placeholder_result(self) -> QValues:
        return QValues(*np.zeros((3, len(self.allowed))))

    def get_result(self) -> QValues:
        return QValues(self.q_values, self.r2, self.directions)
