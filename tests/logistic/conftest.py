import numpy as np
import pytest
from scipy.special import softmax


@pytest.fixture
def make_data():
    """Return a function that draws rows, noisy labels, weights and four groups."""

    def make(n_rows=120, n_features=4, n_classes=2, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows, n_features))
        coef = rng.normal(size=(n_features, n_classes)) * 1.5 / np.sqrt(n_features)
        cumulative = softmax(X @ coef, axis=1).cumsum(axis=1)
        y = (cumulative < rng.random((n_rows, 1))).sum(axis=1)
        return X, y, rng.uniform(0.2, 3, n_rows), rng.integers(4, size=n_rows)

    return make
