"""Groups significant variants into loci, as PLINK's clumping does."""

import numpy as np

from hpcfs.preprocessing.preprocessor import Preprocessor
from hpcfs.selection.passes import get_spaced_indices

MIN_R2, MIN_CHI_SQUARE = 0.1, 20
"""Two variants are linked if their squared correlation, and that times the row count, exceed these."""
MAX_DISTANCE = 500
"""The greatest distance of a variant from its lead, in columns."""
MAX_ROWS = 2000
"""The row limit, at which a correlation has a standard error of 0.02."""


def find_lead_variants(train: Preprocessor, columns: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Return the lead of each of the ascending `columns`: the strongest variant that it is linked to."""
    train, leads = train.take(get_spaced_indices(len(train), MAX_ROWS)), np.full(len(columns), -1)
    basis = np.linalg.qr(train.nuisances.T).Q.astype(np.float32)
    for index in np.argsort(-strengths, kind="stable"):
        if leads[index] >= 0:
            continue
        start, stop = columns.searchsorted([columns[index] - MAX_DISTANCE, columns[index] + MAX_DISTANCE + 1])
        nearby = start + np.flatnonzero(leads[start:stop] < 0)
        X = train.standardize_columns(columns[nearby], "standard")
        X -= X @ basis @ basis.T
        lead, min_r2 = X[nearby.searchsorted(index)], max(MIN_R2, MIN_CHI_SQUARE / len(train))
        leads[nearby[np.square(X @ lead) > min_r2 * np.vecdot(X, X) * (lead @ lead)]] = leads[index] = columns[index]
    return leads
