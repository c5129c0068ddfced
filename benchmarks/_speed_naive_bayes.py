"""The naive Bayes cases of speed.py."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from skrobust import RobustNaiveBayes


def _make_codes(n_rows, n_features, n_classes, n_categories=10):
    """Sample a random naive Bayes model."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    X = np.empty((n_rows, n_features), dtype=np.int64)
    for label in range(n_classes):
        rows = np.flatnonzero(y == label)
        for j in range(n_features):
            p = rng.dirichlet(np.full(n_categories, 5.0))
            X[rows, j] = rng.choice(n_categories, size=len(rows), p=p)
    return X, y


def _compare(label, ours, peer, X, y):
    yield f"fit, {label}", partial(ours.fit, X, y), partial(peer.fit, X, y)
    ours.fit(X, y)
    peer.fit(X, y)
    theirs = partial(peer.predict_proba, X)
    yield f"predict_proba, {label}", partial(ours.predict_proba, X), theirs


def cases(scale=1.0):
    """Yield (name, ours, peer), where both are calls without arguments."""
    for n_rows, n_features, n_classes in [(1_000_000, 20, 3), (200_000, 50, 10)]:
        X, y = _make_codes(round(n_rows * scale), n_features, n_classes)
        label = f"{len(X):,} x {n_features}, {n_classes} classes"
        ours, peer = RobustNaiveBayes(), CategoricalNB()
        yield from _compare(label, ours, peer, X, y)
        yield (
            f"local robustness_score, {label}",
            partial(ours.robustness_score, X),
            partial(peer.predict_proba, X),
        )

    X, y = _make_codes(round(200_000 * scale), 20, 3)
    words = np.array([f"level {code}" for code in range(X.max() + 1)], dtype=object)
    frame = pd.DataFrame(words[X]).add_prefix("x")
    peer = make_pipeline(OrdinalEncoder(), CategoricalNB())
    label = f"{len(X):,} x 20 frame of strings"
    yield from _compare(label, RobustNaiveBayes(), peer, frame, y)
