"""What Dask's frames bring to every estimator: indexes, and columns as attributes."""

import copy

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skrobust import KLRobustLogisticRegression, RobustNaiveBayes

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": rng.normal(size=80), "weight": rng.uniform(1, 2, 80)})
TABLE["y"] = (TABLE.x + rng.normal(size=80) > 0).astype(int)
MODELS = pytest.mark.parametrize(
    "model", [KLRobustLogisticRegression, RobustNaiveBayes]
)


def lazy(table):
    return dd.from_pandas(table, npartitions=2, sort=False)


@MODELS
@pytest.mark.parametrize(
    "order",
    [np.arange(80)[::-1], np.roll(np.arange(80), 40), np.r_[1, 0, 2:80]],
    ids=["reversed", "partitions swapped", "two rows swapped"],
)
@pytest.mark.parametrize("index", [np.arange(80), np.arange(80).astype(str)])
def test_rows_in_another_order_are_refused(model, order, index):
    table = TABLE.set_axis(index)
    frame, moved = lazy(table), lazy(table.iloc[order])
    with pytest.raises(ValueError, match="X and y hold the same rows in different"):
        model().fit(frame[["x"]], moved.y)
    with pytest.raises(ValueError, match="X and sample_weight hold the same rows"):
        model().fit(frame[["x"]], frame.y, moved.weight)
    with pytest.raises(ValueError, match="X and y hold the same rows in different"):
        model().fit(frame[["x"]], frame.y).score(frame[["x"]], moved.y)


@MODELS
def test_an_index_of_other_labels_goes_by_position(model):
    frame = lazy(TABLE.set_axis(rng.permutation(80) + 500))
    expected = model().fit(TABLE[["x"]], TABLE.y).predict_proba(TABLE[["x"]])
    for y in lazy(TABLE).y, frame.y.reset_index(drop=True), frame.y.to_dask_array():
        assert_allclose(
            model().fit(frame[["x"]], y).predict_proba(TABLE[["x"]]), expected
        )


@MODELS
@pytest.mark.parametrize("name", ["chunks", "dtype", "index", "compute", "divisions"])
def test_a_column_named_like_an_attribute(model, name):
    table = TABLE.rename(columns={"x": name})
    found = model().fit(lazy(table)[[name]], lazy(table).y)
    expected = model().fit(table[[name]], table.y).predict_proba(table[[name]])
    assert_allclose(found.predict_proba(lazy(table)[[name]]).compute(), expected)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_lazy_weights(duplicate):
    model = KLRobustLogisticRegression().fit(lazy(TABLE)[["x"]], lazy(TABLE).y)
    other = duplicate(model)
    assert_allclose(
        other.worst_case_weights_.compute(), model.worst_case_weights_.compute()
    )
    assert (other.coef_ is model.coef_) == (duplicate is copy.copy)
