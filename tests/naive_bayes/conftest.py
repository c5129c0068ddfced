import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def assert_same_model():
    def check(actual, expected):
        assert_array_equal(actual.classes_, expected.classes_)
        assert_array_equal(actual.n_categories_, expected.n_categories_)
        assert_allclose(actual.class_count_, expected.class_count_, rtol=1e-12)
        assert_allclose(actual.class_log_prior_, expected.class_log_prior_, rtol=1e-12)
        for j in range(expected.n_features_in_):
            assert_array_equal(actual.categories_[j], expected.categories_[j])
            assert_array_equal(actual.bin_edges_[j], expected.bin_edges_[j])
            assert_allclose(actual.category_count_[j], expected.category_count_[j])
            assert_allclose(actual.feature_log_prob_[j], expected.feature_log_prob_[j])

    return check


@pytest.fixture
def make_table():
    """Return a maker of frames with gaps and each common kind of column, and labels."""

    def make(seed=0, n_rows=120):
        rng = np.random.default_rng(seed)
        y = rng.integers(3, size=n_rows)
        words = np.array(["ash", "birch", "cedar", "elm", "fir"], dtype=object)
        X = pd.DataFrame(
            {
                "word": words[y + rng.integers(3, size=n_rows)],
                "code": 7.0 * (y + rng.integers(-2, 2, size=n_rows)),
                "amount": y + rng.normal(size=n_rows),
                "flag": rng.random(n_rows) < 0.2 + 0.3 * y,
            }
        )
        for name in ["word", "code", "amount"]:
            X.loc[rng.random(n_rows) < 0.1, name] = None
        return X, y

    return make
