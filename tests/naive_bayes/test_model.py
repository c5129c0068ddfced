"""The fitted model: against scikit-learn, and under changes that must not matter."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.naive_bayes import CategoricalNB

from skrobust import RobustNaiveBayes

A = [[0, 0], [0, 1], [1, 0], [1, 1], [1, 1]]
Y = [0, 0, 0, 1, 1]
seeded = pytest.mark.parametrize("seed", range(2))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"alpha": 0.01},
        {"fit_prior": False},
        {"class_prior": [0.2, 0.3, 0.5]},
        {"min_categories": 4},
        {"min_categories": [1, 9, 5]},
    ],
)
def test_unsmoothed_prior_is_categorical_nb(params, weighted):
    rng = np.random.default_rng(0)
    X, y = rng.integers([1, 3, 6], size=(50_000, 3)), rng.integers(3, size=50_000)
    weights = rng.random(len(y)) if weighted else None
    ours = RobustNaiveBayes(smooth_prior=False, **params).fit(X, y, weights)
    theirs = CategoricalNB(**params).fit(X, y, weights)
    for name in ["classes_", "class_count_", "class_log_prior_", "n_categories_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    for name in ["category_count_", "feature_log_prob_"]:
        assert_allclose(
            np.hstack(getattr(ours, name)), np.hstack(getattr(theirs, name))
        )
    for name in ["", "_proba", "_log_proba", "_joint_log_proba"]:
        method = f"predict{name}"
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X))
    assert ours.score(X, y, weights) == theirs.score(X, y, weights)


def test_smoothing_of_the_prior():
    assert_allclose(
        np.exp(RobustNaiveBayes().fit(A, Y).class_log_prior_), [4 / 7, 3 / 7]
    )
    plain = RobustNaiveBayes(smooth_prior=False).fit(A, Y)
    assert_allclose(plain.predict_proba([[1, 1]])[0, 1], 0.700935, atol=1e-6)


def test_declared_categories_add_to_those_seen():
    X = [["b", 0.5, 5, "x"], ["c", 1.5, 0, "y"]]
    model = RobustNaiveBayes(
        categories=[pl.Series(["b", "a"]), pa.chunked_array([[2.5]]), None, None],
        min_categories=[1, 1, 3, 3],
    ).fit(X, [0, 1])
    assert [c.tolist() for c in model.categories_] == [
        ["a", "b", "c"],
        [0.5, 1.5, 2.5],
        [0, 1, 2, 5],
        ["x", "y", None],
    ]
    assert_allclose(np.exp(model.feature_log_prob_[3][0]), [0.5, 0.25, 0.25])
    assert_allclose(model.predict_joint_log_proba([[None] * 4]), np.log([[0.5, 0.5]]))
    model.partial_fit([["b", 0.5, 5, "w"]], [0])
    assert model.categories_[3].tolist() == ["w", "x", "y"]


@pytest.mark.parametrize("alpha", [0, 1])
def test_class_without_weight_stays(alpha):
    model = RobustNaiveBayes(alpha=alpha).fit(A, Y, [1, 1, 1, 0, 0])
    assert_array_equal(model.classes_, [0, 1])
    assert_allclose(np.exp(model.feature_log_prob_[0][1]), 0.5)
    assert_allclose(model.predict_proba(A).sum(axis=1), 1)
    assert (model.robustness_score(A) > 0).all()


@seeded
def test_row_order(seed, make_table, assert_same_model):
    X, y = make_table(seed)
    rng = np.random.default_rng(seed)
    weights, order = rng.random(len(y)), rng.permutation(len(y))
    shuffled = RobustNaiveBayes().fit(X.iloc[order], y[order], weights[order])
    assert_same_model(shuffled, RobustNaiveBayes().fit(X, y, weights))


@seeded
@pytest.mark.parametrize("kind", ["local", "global", "conditional"])
def test_renaming_labels_and_categories(seed, kind, make_table):
    X, y = make_table(seed)
    renamed = X.assign(word=X.word.str[::-1], code=3e9 - X.code, flag=X.flag.map(str))
    labels = np.array(["z", "a", "m"])
    model, other = (
        RobustNaiveBayes().fit(X, y),
        RobustNaiveBayes().fit(renamed, labels[y]),
    )
    assert_array_equal(other.predict(renamed), labels[model.predict(X)])
    assert_allclose(
        other.robustness_score(renamed, kind=kind), model.robustness_score(X, kind=kind)
    )


@seeded
def test_integer_weights_repeat_rows(seed, make_table, assert_same_model):
    X, y = make_table(seed, n_rows=25)
    weights = np.random.default_rng(seed).integers(4, size=len(y))
    rows = np.arange(len(y)).repeat(weights)
    weighted = RobustNaiveBayes().fit(X, y, weights)
    repeated = RobustNaiveBayes().fit(X.iloc[rows], y[rows])
    assert_same_model(weighted, repeated)
    assert_allclose(weighted.robustness_score(X), repeated.robustness_score(X))


@seeded
@pytest.mark.parametrize("min_categories", [None, 7])
def test_batches_add_up_to_one_fit(seed, min_categories, make_table, assert_same_model):
    X, y = make_table(seed)
    X = X.drop(columns="amount")
    X.loc[0, "word"] = None
    weights = np.random.default_rng(seed).random(len(y))
    weights[1:3] = 0
    model = RobustNaiveBayes(min_categories=min_categories)
    for rows in np.split(np.arange(len(y)), [1, 3, 4, 50, 119]):
        model.partial_fit(X.iloc[rows], y[rows], [2, 0, 1], weights[rows])
    whole = RobustNaiveBayes(min_categories=min_categories).fit(X, y, weights)
    assert_same_model(model, whole)


@seeded
def test_sparse_is_dense(seed, assert_same_model):
    rng = np.random.default_rng(seed)
    X = np.hstack([rng.integers(-2, 3, size=(300, 150)), rng.normal(size=(300, 150))])
    X *= rng.random(X.shape) < np.tile(np.linspace(0, 1, 150), 2)
    X[rng.random(X.shape) < 0.02] = np.nan
    y, weights = rng.integers(3, size=300), rng.random(300) * rng.integers(2, size=300)
    for w in [weights, None]:
        model = RobustNaiveBayes().fit(sparse.csr_array(X), y, w)
        assert_same_model(model, RobustNaiveBayes().fit(X, y, w))
    assert_allclose(
        model.robustness_score(sparse.csc_array(X)), model.robustness_score(X)
    )


def test_libraries_agree_on_a_mixed_table(make_table, assert_same_model):
    X, y = make_table()
    model = RobustNaiveBayes().fit(X, y)
    for other in [X.to_numpy(), X.to_numpy().tolist(), pl.from_pandas(X), pa.table(X)]:
        refitted = RobustNaiveBayes().fit(other, y)
        assert_same_model(refitted, model)
        assert_array_equal(refitted.robustness_score(other), model.robustness_score(X))


@seeded
def test_pickle_holds_only_arrays_and_builtins(seed, make_table):
    X, y = make_table(seed)
    X["day"] = pd.to_datetime(y, unit="D", utc=True)
    model = RobustNaiveBayes().fit(X, y)
    pickled = pickle.dumps(model, protocol=2)
    assert_array_equal(
        pickle.loads(pickled).robustness_score(X), model.robustness_score(X)
    )
    names = {arg for op, arg, _ in pickletools.genops(pickled) if op.name == "GLOBAL"}
    foreign = {
        name for name in names if not name.startswith(("numpy", "_codecs", "__b"))
    }
    assert foreign == {f"{RobustNaiveBayes.__module__} RobustNaiveBayes"}


def test_input_is_neither_changed_nor_kept(make_table):
    frame, y = make_table()
    weights = np.ones(len(y))
    for X in [frame.to_numpy(), frame[["code", "amount"]].to_numpy(), y[:, None] * 2]:
        for array in [X, y, weights]:
            array.flags.writeable = False
        model = RobustNaiveBayes().fit(X, y, weights).partial_fit(X, y, None, weights)
        model.robustness_score(X)
        assert not any(np.shares_memory(X, kept) for kept in model.categories_)
    RobustNaiveBayes().fit(frame, y).robustness_score(frame)
    pd.testing.assert_frame_equal(frame, make_table()[0])


def test_refit_forgets_the_earlier_table(make_table, assert_same_model):
    model = RobustNaiveBayes().fit(*make_table()).fit(A, Y)
    assert_same_model(model, RobustNaiveBayes().fit(A, Y))
    assert not hasattr(model, "feature_names_in_")


def test_weights_that_sum_to_one_are_named_unless_alpha_allows_for_them():
    X, y, shares = np.arange(100)[:, None] % 2, np.arange(100) % 2, np.full(100, 0.01)
    with pytest.warns(UserWarning, match="sums to 1.*as if it were 100"):
        RobustNaiveBayes().fit(X, y, shares)
    scaled = RobustNaiveBayes(alpha=0.01).fit(X, y, shares).predict_proba(X)
    assert_allclose(scaled, RobustNaiveBayes().fit(X, y).predict_proba(X))
