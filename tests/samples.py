"""A small reference table, which the reader tests write in many formats."""

import numpy as np
import pandas as pd

from hpcfs.matrix import blocks as matrix

X = np.random.default_rng(0).uniform(-9, 9, (12, 5)).round(2)
Y = ["ill", "well"] * 6
GENES, SAMPLES = ["TP53", "Ménin", "miR-21", "1007_s_at", "EGFR"], [f"s{number}" for number in range(12)]
FRAME = pd.DataFrame(X, pd.Index(SAMPLES, name="sample"), GENES).assign(status=Y)
CSV = FRAME.to_csv()
TRANSPOSED_CSV = FRAME[GENES].T.rename_axis("gene").to_csv()


def check_dataset(data, names=GENES, y=Y):
    np.testing.assert_array_equal(matrix.to_dense(data.X), X)
    assert data.y.tolist() == y and (names is None or data.feature_names.tolist() == names)
