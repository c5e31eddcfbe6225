"""Labels, groups and sets of columns, as arguments of the Python API."""

import numpy as np
import pandas as pd
import pytest

import hpcfs
from hpcfs.data.synthetic import generate_planted_dataset

DATA = generate_planted_dataset(40, 30, effect=2)
X, Y = pd.DataFrame(DATA.X, DATA.sample_names, DATA.feature_names), pd.Series(DATA.y, DATA.sample_names)
ENTRY_POINTS = {
    "rank_features": lambda X, y: hpcfs.rank_features(X, y, "mrmr", 5).tolist(),
    "relieff": lambda X, y: hpcfs.relieff(X, y).tolist(),
    "Fitness": lambda X, y: hpcfs.Fitness(X, y)(range(30)),
    "selector": lambda X, y: hpcfs.FilterSelector("f-score").fit(X, y).columns_.tolist(),
}
parametrize_entry_points = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


@pytest.mark.parametrize("dtype", [bool, int])
def test_a_mask_is_not_read_as_indices(dtype):
    mask = np.isin(range(30), [7, 11, 20]).astype(dtype)
    for columns in (mask, mask.tolist()):
        assert hpcfs.Fitness(X, Y)(columns) == hpcfs.Fitness(X, Y)([7, 11, 20]) != hpcfs.Fitness(X, Y)([0, 1])
        assert sorted(hpcfs.FilterSelector("f-score", 3, include=columns).fit(X, Y).columns_) == [7, 11, 20]
    assert sorted(hpcfs.FilterSelector("f-score", exclude=(1 - mask).astype(dtype)).fit(X, Y).columns_) == [7, 11, 20]
    with pytest.raises(hpcfs.InputError, match="mask"):
        hpcfs.Fitness(X, Y)(mask[:-1])


@parametrize_entry_points
def test_labels_are_joined_by_name_and_a_shuffled_integer_index_is_refused(entry_point):
    assert entry_point(X, Y.sample(frac=1, random_state=0)) == entry_point(X, Y)
    with pytest.raises(hpcfs.InputError, match=r"y\.loc\[X\.index\]"):
        entry_point(X.reset_index(drop=True), Y.reset_index(drop=True).sample(frac=1, random_state=0))


@parametrize_entry_points
def test_pandas_na_in_x_is_a_missing_value(entry_point):
    incomplete = X.mask(np.eye(40, 30) > 0)
    assert (
        entry_point(incomplete.astype("Float64"), Y)
        == entry_point(incomplete.astype(object).fillna(pd.NA), Y)
        == entry_point(incomplete, Y)
    )


@parametrize_entry_points
@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([np.nan, *Y[1:]], "missing labels"),
        (Y.astype("string").mask(Y.index == "sample_3"), "missing labels"),
        (pd.Series([None, *np.arange(39) % 2], Y.index, "Int64"), "missing labels"),
        (np.append(np.linspace(0, 1, 39), np.inf), "finite numbers"),
        ([(index % 2 + 1, index // 4) for index in range(40)], "True or False"),
    ],
)
def test_invalid_labels_are_refused(entry_point, y, message):
    with pytest.raises(hpcfs.InputError, match=message):
        entry_point(X, y)
