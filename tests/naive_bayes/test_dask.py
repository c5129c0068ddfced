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

from skrobust import RobustNaiveBayes
from skrobust._naive_bayes import _training

CALLS = [
    ("predict", {}),
    ("predict_proba", {}),
    ("predict_log_proba", {}),
    ("predict_joint_log_proba", {}),
    ("predict_set", {"epsilon": 0.1}),
    *(
        ("robustness_score", {"kind": k})
        for k in ["local", "chi2", "global", "conditional"]
    ),
]


@pytest.fixture(params=["synchronous", "cluster"])
def scheduler(request):
    local = request.param == "synchronous"
    chosen = request.param if local else request.getfixturevalue("client")
    with dask.config.set(scheduler=chosen):
        yield


class Passes(Callback):
    """Record the size in bytes of what each computation hands back."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def _posttask(self, key, result, *_):
        self.last = result

    def _finish(self, *_):
        self.sizes.append(len(pickle.dumps(self.last)))


def assert_same_predictions(model, lazy, X):
    for method, arguments in CALLS:
        with Passes() as passes:
            result = getattr(model, method)(lazy, **arguments)
        expected = getattr(model, method)(X, **arguments)
        assert not passes.sizes
        assert isinstance(result, da.Array)
        assert result.dtype == expected.dtype
        assert_array_equal(result.compute(), expected)


@pytest.mark.usefixtures("scheduler")
def test_array_with_uneven_empty_and_one_class_chunks(make_table, assert_same_model):
    X, y = make_table()
    order = np.argsort(y)
    X, y = X[["code", "amount", "flag"]].to_numpy(float)[order], y[order]
    X[-1, 0] = 1000  # in one block only
    X[:3, 1] = 2  # this block alone looks categorical
    weights = np.random.default_rng(0).random(len(y))
    weights[3:5] = 0
    lazy = da.from_array(X, chunks=((0, 3, 2, 0, 70, 45), (1, 2)))
    model = RobustNaiveBayes().fit(lazy, da.from_array(y, chunks=50), weights)
    assert_same_model(model, RobustNaiveBayes().fit(X, y, weights))
    assert_same_predictions(model, lazy, X)
    assert_allclose(model.score(lazy, y, weights), model.score(X, y, weights))


@pytest.mark.usefixtures("scheduler")
def test_parquet_with_strings_and_gaps(tmp_path, make_table, assert_same_model):
    frame, y = make_table()
    frame["label"] = np.array(["low", "mid", "high"])[y]
    frame["day"] = pd.to_datetime(y % 2, unit="D")
    frame.loc[:9, ["word", "amount"]] = None
    frame.loc[[10, 119], "word"] = ["dropped", "yew"]
    for i, (start, stop) in enumerate([(0, 10), (10, 11), (11, 90), (90, 120)]):
        frame[start:stop].to_parquet(tmp_path / f"{i}.parquet")
    lazy = dd.read_parquet(tmp_path)
    lazy, frame = lazy[lazy.word.fillna("") != "dropped"], frame.drop(index=10)
    X, lazy_X = frame.drop(columns="label"), lazy.drop(columns="label")
    model = RobustNaiveBayes().fit(lazy_X, lazy.label)
    assert_same_model(model, RobustNaiveBayes().fit(X, frame.label))
    assert_array_equal(model.feature_names_in_, X.columns)
    assert_same_predictions(model, lazy_X, X)
    assert_allclose(model.score(lazy_X, lazy.label), model.score(X, frame.label))
    with pytest.raises(
        ValueError, match="must be in the same order as they were in fit"
    ):
        model.predict(lazy_X[list(X.columns[::-1])])


@pytest.mark.parametrize("dtype", ["category", "Int64", "boolean", "string", float])
def test_series_of_labels_and_weights(dtype, make_table, assert_same_model):
    X, y = make_table()
    frame = X.assign(y=pd.Series(y % 2).astype(dtype), w=np.arange(len(y)) % 3)
    lazy = dd.from_pandas(frame, npartitions=7)
    on_dask, in_memory = [(f[list(X.columns)], f.y, f.w) for f in (lazy, frame)]
    model = RobustNaiveBayes().fit(*on_dask)
    assert_same_model(model, RobustNaiveBayes().fit(*in_memory))
    assert_allclose(model.score(*on_dask), model.score(*in_memory))


def test_partial_fit_with_unknown_lengths(assert_same_model):
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(60, 3)), rng.integers(3, size=60)
    lazy_X, lazy_y = da.from_array(X, chunks=(7, 3)), da.from_array(y, chunks=7)
    model = RobustNaiveBayes()
    for rows in [lazy_y == 0, lazy_y > 0]:
        model.partial_fit(lazy_X[rows], lazy_y[rows], classes=[0, 1, 2])
    assert_same_model(model, RobustNaiveBayes().fit(X, y))
    assert_same_predictions(model, lazy_X[lazy_y > 0], X[y > 0])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_bins", [2, 5, 7])
def test_quantiles_are_exact_with_small_summaries(seed, n_bins, monkeypatch):
    monkeypatch.setattr(_training, "_HISTOGRAM_SIZE", 1)
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=2000)
    X = np.column_stack(
        [
            noise,
            np.sort(noise),
            1.7e9 + noise / 1000,
            noise * 10.0 ** rng.integers(-300, 300, size=2000),
            np.minimum(noise, -1.5),
            np.maximum(noise, 0),
            np.where(noise > 1, noise, np.nan),
        ]
    )
    y, weights = rng.integers(2, size=2000), rng.integers(3, size=2000)
    model = RobustNaiveBayes(n_bins=n_bins)
    expected = model.fit(X, y, weights).bin_edges_
    with dask.config.set(scheduler="synchronous"):
        model.fit(da.from_array(X, chunks=(400, -1)), y, weights)
    for actual, edges in zip(model.bin_edges_, expected, strict=True):
        assert_array_equal(actual, edges)


def test_passes_are_few_and_their_results_small():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400_000, 1)), rng.integers(2, size=400_000)
    lazy = da.from_array(X, chunks=50_000)
    with Passes() as categorical:
        RobustNaiveBayes().fit(lazy.round(), y)
    with Passes() as continuous:
        model = RobustNaiveBayes().fit(lazy, y)
    assert len(categorical.sizes) == 2
    assert len(continuous.sizes) == 4
    assert max(continuous.sizes) < 200_000
    assert_array_equal(model.bin_edges_, RobustNaiveBayes().fit(X, y).bin_edges_)


def test_ids_are_refused_before_they_reach_the_client(monkeypatch):
    monkeypatch.setattr(_training, "MAX_CATEGORIES", 50)
    ids = da.arange(100, chunks=10)
    with pytest.raises(ValueError, match="Column 0 is over the limit of 50 categories"):
        RobustNaiveBayes().fit(ids[:, None], ids % 2)


def test_lazy_result_keeps_the_model_it_came_from():
    X = np.array([[0], [1]])
    model = RobustNaiveBayes().fit(X, [0, 1])
    lazy = model.predict(da.from_array(X))
    model.fit(X, ["b", "a"])
    assert_array_equal(lazy.compute(), [0, 1])


def test_pickle_loads_without_dask(make_table):
    X, y = make_table()
    lazy = dd.from_pandas(X.assign(y=y), npartitions=3)
    model = RobustNaiveBayes().fit(lazy[list(X.columns)], lazy.y)
    script = (
        "import pickle, sys; sys.modules['dask'] = None;"
        "print(pickle.load(sys.stdin.buffer).predict([['fir', 21, 3.5, True]]))"
    )
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, input=pickle.dumps(model), capture_output=True)
    assert run.stdout.strip() == b"[2]"


def test_unsupported_input_is_refused_without_computing():
    X, y = da.ones((6, 2), chunks=(3, 2)), da.arange(6, chunks=3) % 2
    model = RobustNaiveBayes().fit(X, y)
    with Passes() as passes:
        for call, message in [
            (
                lambda: model.fit(np.ones((6, 2)), y),
                "y is a Dask collection but X is not",
            ),
            (lambda: model.score(np.ones((6, 2)), y), "y is a Dask collection"),
            (lambda: model.fit(y, y), "two-dimensional"),
            (lambda: model.predict(X[:, X[0] > 0]), "unknown number of columns"),
            (lambda: model.predict(X[:, :1]), "X has 1 features"),
            (lambda: model.fit(X[y > 0], [0, 1, 0]), "lengths are unknown"),
            (
                lambda: model.partial_fit(X, y, classes=da.unique(y)),
                "classes is a Dask collection",
            ),
        ]:
            with pytest.raises((TypeError, ValueError), match=message):
                call()
    assert not passes.sizes
