"""Risk sets of survival data: Cox partial likelihood terms, Breslow hazards and Kaplan-Meier curves."""

import numpy as np

TINY = 1e-300
MAX_LINEAR_PREDICTOR = 300
"""The bound on the linear predictor that keeps its exponentials, and their sums, finite."""


def sort_by_time(events: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the indices that sort samples by `times`, with events before censorings at equal times."""
    return np.lexsort((events == 0, times))


class RiskSets:
    """Samples grouped by time. Linear predictors and weights are ... x samples; weight 0 excludes a sample."""

    def __init__(self, events: np.ndarray, times: np.ndarray) -> None:
        self.order = sort_by_time(events, times)
        self._inverse_order, self._events = np.argsort(self.order), events[self.order] > 0
        self._cohort = self._events, times[self.order].astype(float)
        self.times, self._starts = np.unique(times[self.order], return_index=True)

    def _sum_by_time(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self._starts, axis=-1)

    def _sum_at_risk(self, values: np.ndarray) -> np.ndarray:
        return np.cumsum(self._sum_by_time(values)[..., ::-1], axis=-1)[..., ::-1]

    def compute_expected_events(
        self, linear_predictor: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each sample's expected event count, and the hazard of its event (0 if censored), with Efron ties."""
        from hpcfs.kernels.cox import apply_efron_batch  # `hpcfs status` starts without Numba

        arrays = np.zeros((3, *np.broadcast_shapes(linear_predictor.shape, weights.shape)))
        arrays[0] = weights.take(self.order, axis=-1)
        arrays[1] = np.exp(linear_predictor - linear_predictor.max(axis=-1, keepdims=True), dtype=float).take(
            self.order, axis=-1
        )
        apply_efron_batch(self._cohort, arrays.reshape(3, -1, len(self.order)), TINY)
        expected, hazards = arrays[1:].take(self._inverse_order, axis=-1)
        return expected, hazards

    def compute_cumulative_hazard(self, linear_predictor: np.ndarray) -> np.ndarray:
        """Return the Breslow estimate of the baseline cumulative hazard at each of `times`."""
        risks = np.exp(linear_predictor[self.order].clip(-MAX_LINEAR_PREDICTOR, MAX_LINEAR_PREDICTOR))
        return np.cumsum(self._sum_by_time(self._events * 1.0) / self._sum_at_risk(risks))

    def compute_kaplan_meier(self, for_censoring: bool = False) -> np.ndarray:
        """Return the Kaplan-Meier survival probability at each of `times`, optionally of the censoring process."""
        at_risk, n_ended = self._sum_at_risk(np.ones(len(self.order))), self._sum_by_time(self._events * 1.0)
        if for_censoring:
            at_risk, n_ended = at_risk - n_ended, self._sum_by_time(~self._events * 1.0)
        return np.cumprod(1 - n_ended / np.maximum(at_risk, 1))
