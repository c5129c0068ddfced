import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skrobust import RobustNaiveBayes


def fit(values, weights=None, **params):
    X = [[value] for value in values]
    return RobustNaiveBayes(**params).fit(X, np.arange(len(X)) % 2, weights)


def test_fractions_are_binned_and_bins_are_closed_on_the_right():
    model = RobustNaiveBayes(n_bins=2).fit([[0.1], [0.2], [0.8], [0.9]], [0, 0, 1, 1])
    assert_array_equal(model.bin_edges_[0], [0.2])
    assert_array_equal(model.categories_[0], [0, 1])
    asked = [[-1e300], [0.2], [np.nextafter(0.2, 1)], [7]]
    assert_array_equal(model.predict(asked), [0, 0, 1, 1])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_bins", [2, 4, 16])
def test_edges_are_weighted_quantiles(seed, n_bins):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=64).round(1), rng.integers(4, size=64)
    repeated = values.repeat(weights)
    edges = np.quantile(repeated, np.arange(1, n_bins) / n_bins, method="inverted_cdf")
    for scale in [1, 0.1, 1e-9]:
        model = fit(values, scale * weights, n_bins=n_bins)
        assert_array_equal(
            model.bin_edges_[0], np.unique(edges[edges < repeated.max()])
        )
        assert model.category_count_[0].any(axis=0).all()


@pytest.mark.parametrize(
    ("values", "edges"),
    [
        ([0.0] * 98 + [0.5, 1.5], [0.0]),
        ([-1.5, -0.5] + [0.0] * 98, [-0.5]),
        ([-0.0, 0.0] * 49 + [0.5, 0.5], [0.0]),
        ([0.5] * 4, []),
    ],
)
def test_only_a_constant_column_has_one_bin(values, edges):
    assert_array_equal(fit(values).bin_edges_[0], edges)


def test_rows_without_weight_decide_nothing():
    model = fit([0, 1, 0.5, "?", 7], [1, 1, 0, 0, 0])
    assert model.bin_edges_ == [None]
    assert_array_equal(model.categories_[0], [0, 1])
    assert_array_equal(fit([0.5, 1.5, "?"], [1, 1, 0]).bin_edges_[0], [0.5])


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ("auto", [False, True]),
        (None, [False, False]),
        ([], [False, False]),
        (["age"], [True, False]),
        (pd.Index(["age", "rate"]), [True, True]),
        ([-1], [False, True]),
        (np.array([0]), [True, False]),
        ([True, False], [True, False]),
    ],
)
def test_choosing_columns(chosen, expected):
    X = pd.DataFrame({"age": range(10), "rate": np.arange(10) / 4})
    model = RobustNaiveBayes(continuous_features=chosen).fit(X, np.arange(10) % 2)
    assert [edges is not None for edges in model.bin_edges_] == expected
    assert_array_equal(model.n_categories_, np.where(expected, 5, 10))


@pytest.mark.parametrize("origin", [dt.datetime(1970, 1, 1), dt.timedelta(0)])
def test_time_is_binned_in_seconds(origin):
    values = [origin + dt.timedelta(hours=hour) for hour in range(4)] + [None]
    model = fit(values, continuous_features=[0], n_bins=2)
    assert_array_equal(model.bin_edges_[0], [3600])
    typed = pd.DataFrame({0: values})
    assert_allclose(
        model.predict_proba(typed), model.predict_proba(typed.astype(object))
    )
    with pytest.raises(ValueError, match="Column 0 of X holds numbers"):
        model.predict([[3600]])


@pytest.mark.parametrize("continuous", ["auto", [0]])
def test_first_batch_with_values_fixes_the_bins(continuous):
    model = RobustNaiveBayes(n_bins=2, continuous_features=continuous)
    model.partial_fit([[None]], [0], classes=[0, 1])
    model.partial_fit([[0.5], [1.5]], [0, 1])
    model.partial_fit([[8], [9], [10]], [1, 1, 0])
    assert_array_equal(model.bin_edges_[0], [0.5])
    assert_array_equal(model.category_count_[0], [[1, 1], [0, 3]])
