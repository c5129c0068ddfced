import pickle
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skrobust import KLRobustLogisticRegression as Model
from skrobust import KLRobustLogisticRegressionCV
from skrobust.inspection import critical_radius

CHUNKS = (1, 0, 70, 9, 0, 40)
METHODS = [
    "decision_function",
    "predict",
    "predict_proba",
    "predict_log_proba",
    "robustness_score",
]


def chunked(array, chunks=CHUNKS):
    return da.from_array(array, (chunks, *[2] * (array.ndim - 1)))


class Passes(Callback):
    """Count the graphs that are computed, and keep the largest result's size."""

    count = largest = 0

    def _finish(self, graph, state, failed):
        self.count += 1
        self.largest = max(self.largest, len(pickle.dumps(state["cache"])))


@pytest.mark.filterwarnings("ignore::skrobust.exceptions.CollapseWarning")
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {}),
        (2, {"radius": 5}),
        (2, {"radius": 0, "C": np.inf, "class_weight": "balanced"}),
        (3, {"radius": 0.05, "l1_ratio": 1}),
        (3, {"radius": 2, "shift": "classes"}),
        (2, {"radius": 0.1, "shift": "groups"}),
    ],
)
def test_same_model_as_in_memory(make_data, n_classes, options):
    X, y, weight, group = make_data(n_classes=n_classes)
    order = np.argsort(y)  # so that blocks hold one class
    X, y = X[order] + [0, 0, 0, 1e6], np.array(["a", "b", "c"])[y[order]]
    weight[71:80], group[-5:] = 0, 9
    expected = Model(**options).fit(X, y, weight, group)
    lazy_X = chunked(X)
    model = Model(**options).fit(lazy_X, chunked(y, (60, 60)), chunked(weight), group)

    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert model.worst_case_loss_ == pytest.approx(expected.worst_case_loss_)
    assert_allclose(model._training_mean, np.average(X, 0, weight))
    with Passes() as passes:
        results = {name: getattr(model, name)(lazy_X) for name in METHODS}
    assert passes.count == 0
    assert_array_equal(results.pop("predict").compute(), expected.predict(X))
    for name, result in results.items():
        assert_allclose(result.compute(), getattr(expected, name)(X), atol=1e-5)
    weights = model.worst_case_weights_.compute()
    assert_allclose(weights, expected.worst_case_weights_, atol=1e-6)
    assert model.score(lazy_X, chunked(y)) == pytest.approx(expected.score(X, y))


def test_unknown_chunk_lengths_on_a_cluster(make_data, client):
    X, y, weight, group = make_data(n_classes=3)
    kept, chunks = X[:, 0] > -1, (70, 0, 50)
    lazy = [chunked(a, chunks)[chunked(kept, chunks)] for a in (X, y, weight, group)]
    expected = Model(0.1, shift="groups").fit(
        X[kept], y[kept], weight[kept], group[kept]
    )
    with dask.config.set(scheduler=client):
        model = Model(0.1, shift="groups").fit(*lazy)
        scores = model.robustness_score(lazy[0]).compute()
        weights = model.worst_case_weights_.compute()
    assert_allclose(scores, expected.robustness_score(X[kept]), rtol=1e-5)
    assert_allclose(weights, expected.worst_case_weights_, rtol=1e-5)


def test_a_frame_of_numbers(make_data):
    X, y, _, group = make_data()
    X = pd.DataFrame(X, columns=list("abcd"))
    table = dd.from_pandas(
        X.assign(y=y.astype(str), g=group.astype(str)), npartitions=3
    )
    model = Model(shift="groups").fit(table[list("abcd")], table.y, None, table.g)
    expected = Model(shift="groups").fit(X, y, None, group)
    proba = model.predict_proba(table[list("abcd")]).compute()
    assert_allclose(proba, expected.predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="names must be in the same order"):
        model.predict(table[list("dcba")])


def test_wide_sparse_chunks():
    rng = np.random.default_rng(0)
    X, y = (rng.random((120, 2_100)) < 0.01) * 1.0, rng.integers(2, size=120)
    lazy = da.from_array(X, (50, -1)).map_blocks(sparse.csr_array)
    model, expected = Model().fit(lazy, y), Model().fit(X, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    scores = model.robustness_score(lazy).compute()
    assert_allclose(scores, expected.robustness_score(X), rtol=1e-3)


def test_a_tall_fit_takes_few_passes_and_gathers_little(make_data):
    X, y, _, _ = make_data(300_000, 10)
    with Passes() as passes:
        model = Model().fit(da.from_array(X, (50_000, -1)), da.from_array(y, 50_000))
    assert passes.count <= 15
    assert passes.largest < X.nbytes / 50
    assert_allclose(model.coef_, Model().fit(X, y).coef_, atol=1e-3)


def test_critical_radius(make_data):
    X, y, _, _ = make_data()
    found = critical_radius(Model(), chunked(X), chunked(y))
    assert found == pytest.approx(critical_radius(Model(), X, y))


def test_a_pickle_needs_no_dask(make_data, tmp_path):
    X, y, _, _ = make_data()
    model = Model().fit(chunked(X), chunked(y))
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    assert dask.is_dask_collection(model.worst_case_weights_)
    script = (
        "import pickle, sys; sys.modules['dask'] = None;"
        "model = pickle.load(open(sys.argv[1], 'rb'));"
        "print(model.robustness_score([[1, 2, 3, 4]])[0])"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"])
    assert float(output) == pytest.approx(model.robustness_score([[1, 2, 3, 4]])[0])


def test_bad_input(make_data):
    X, y, weight, _ = make_data()
    with Passes() as passes:
        with pytest.raises(TypeError, match="y is a Dask collection but X is not"):
            Model().fit(X, chunked(y))
        with pytest.raises(ValueError, match="X must be a two-dimensional"):
            Model().fit(dask.delayed(X), y)
        with pytest.raises(TypeError, match="needs data in memory"):
            KLRobustLogisticRegressionCV().fit(chunked(X), y)
        with pytest.raises(ValueError, match="120 rows, but y has 119"):
            Model().fit(chunked(X), y[1:])
        with pytest.raises(ValueError, match="X must be a two-dimensional"):
            Model().fit(chunked(y), y)
        with pytest.raises(ValueError, match="expecting 4 features"):
            Model().fit(X, y).predict(chunked(X[:, 1:]))
    assert passes.count == 0
    with pytest.raises(ValueError, match="Negative values in sample_weight"):
        Model().fit(chunked(X), y, chunked(-weight))
    X[100, 0] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        Model().fit(chunked(X), y)
