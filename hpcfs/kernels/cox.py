"""Expected event counts of the Cox model with Efron's tie correction: the gradient is observed minus expected."""

import numpy as np

from hpcfs.kernels.jit import jit_no_refcount, kernel

Cohort = tuple[np.ndarray, np.ndarray]
"""Event indicators (0 or 1) and times, sorted by time."""


@jit_no_refcount
def apply_efron_hazards(
    cohort: Cohort, weights: np.ndarray, risks: np.ndarray, sums: np.ndarray, hazards: np.ndarray | None, floor: float
) -> None:
    """Replace `risks` (relative hazards) by expected event counts, and write the events' own `hazards` unless None.

    A row of weight 0 is in no risk set. `sums` is scratch space for the risk set sums, whose minimum is `floor`.
    """
    events, times = cohort
    at_risk = cumulative = 0.0
    for row in range(len(times) - 1, -1, -1):
        at_risk += risks[np.uint64(row)] * weights[np.uint64(row)]
        sums[np.uint64(row)] = at_risk
    start = stop = np.uint64(0)  # unsigned indices need no wraparound checks
    while start < len(times):
        n_tied, event_row = 0, start
        tied_risk = tied_weight = discount = 0.0
        while stop < len(times) and not times[stop] > times[start]:
            if events[stop] and weights[stop]:
                n_tied += 1
                tied_risk += risks[stop] * weights[stop]
                tied_weight += weights[stop]
            stop += np.uint64(1)
        for k in range(n_tied):  # tied events leave the risk set in equal fractions
            increment = tied_weight / n_tied / max(sums[start] - tied_risk * k / n_tied, floor)
            cumulative += increment
            discount += increment * k / n_tied
            if hazards is not None:
                while not (events[event_row] and weights[event_row]):
                    event_row += np.uint64(1)
                hazards[event_row] = risks[event_row] * increment
                event_row += np.uint64(1)
        for tied in range(start, stop):
            risks[tied] *= cumulative - discount * events[tied] * (weights[tied] > 0)
        start = stop


@kernel
def apply_efron_batch(cohort: Cohort, arrays: np.ndarray, floor: float) -> None:
    """Run `apply_efron_hazards` for each model. `arrays` is (weights, risks, zeroed hazards) x models x rows."""
    sums = np.empty(arrays.shape[2])
    for model in range(arrays.shape[1]):
        apply_efron_hazards(cohort, arrays[0, model], arrays[1, model], sums, arrays[2, model], floor)
