"""An X of numbers, as users hold it."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skrobust import KLRobustLogisticRegression as Model
from skrobust import KLRobustLogisticRegressionCV

X = np.arange(8.0)[:, None]
y = np.array([0, 0, 1, 0, 1, 0, 1, 1])
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]
GAP = [None, *range(7)]


@pytest.mark.parametrize(
    "rows",
    [
        [[value] for value in GAP],
        [[pd.NA], *X[1:].tolist()],
        np.array(GAP)[:, None],
        pd.DataFrame({"x": GAP}, dtype=object),
        pd.DataFrame({"x": [pd.NA, *range(7)]}, dtype=object),
        pd.DataFrame({"x": GAP}, dtype="Int64"),
        pa.table({"x": pa.chunked_array([pa.array(GAP).dictionary_encode()])}),
        *(frame({"x": GAP}) for frame in FRAMES),
        *(frame({"x": [None] + [True] * 7}) for frame in FRAMES),
        *(frame({"x": [None] + ["1"] * 7}) for frame in FRAMES),
    ],
)
def test_every_gap_is_a_missing_value(rows):
    with pytest.raises(ValueError, match="X contains NaN"):
        Model().fit(rows, y)
    with pytest.raises(ValueError, match="X contains NaN"):
        Model().fit(rows[1:], y[1:]).predict(rows)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("cell", [str, Decimal])
def test_a_column_of_numbers_held_as_objects_is_read(frame, cell):
    table = frame({"x": [cell(i) for i in range(8)], "flag": y > 2})
    assert_allclose(Model(0.01).fit(table, y).coef_, [[0.409565, 0]], atol=1e-6)


@pytest.mark.parametrize("frame", FRAMES)
def test_other_text_is_named(frame):
    with pytest.raises(ValueError, match=r"Column 'x' of X must hold numbers.*'\?'"):
        Model().fit(frame({"x": [*"0123456?"]}), y)


@pytest.mark.parametrize("name", ["dtype", "dtypes", "shape", "columns", "chunks"])
def test_a_column_named_like_an_attribute(name):
    table = pd.DataFrame({name: X[:, 0]})
    assert_allclose(
        Model().fit(table, y).predict_proba(table), Model().fit(X, y).predict_proba(X)
    )


@pytest.mark.parametrize("offset", [1e4, 1e6, 1e7])
@pytest.mark.parametrize(
    "model",
    [
        Model(),
        Model(0, fit_intercept=False),
        KLRobustLogisticRegressionCV([0.01], cv=2),
    ],
    ids=["plain", "no intercept", "path"],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_float32_far_from_zero(offset, model, n_classes):
    rng = np.random.default_rng(0)
    labels = np.arange(90) % n_classes
    double = offset + rng.integers(4, size=(90, 2)) + np.outer(labels, [1, 0])
    expected = model.fit(double, labels).predict_proba(double)
    for container in np.asarray, sparse.csr_array, pd.DataFrame:
        single = container(double.astype(np.float32))
        found = model.fit(single, labels).predict_proba(single)
        assert found.dtype == np.float32
        assert_allclose(found, expected, atol=1e-4)


def test_a_count_as_the_target_is_refused_past_the_limit():
    words = sparse.eye_array(1_000, 100_000, format="csr")
    with pytest.raises(ValueError, match=r"500 classes .* over the limit .* count"):
        Model().fit(words, np.arange(1_000) // 2)
