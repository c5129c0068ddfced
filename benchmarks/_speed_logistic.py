"""The logistic problems of speed.py."""

import warnings

import cvxpy as cp
import numpy as np
from _data import load, make_preprocessor
from scipy import sparse
from scipy.signal import lfilter
from sklearn.preprocessing import normalize


def draw_labels(X, n_classes=2):
    """Draw labels from linear logits of standard deviation 2."""
    rng = np.random.default_rng(1)
    logits = X @ rng.normal(size=(X.shape[1], n_classes if n_classes > 2 else 1))
    logits = 2 * (logits - logits.mean(axis=0)) / logits.std(axis=0)
    if n_classes == 2:
        logits = np.hstack([np.zeros_like(logits), logits])
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def dense(n_rows, n_features, correlation=0.0, n_classes=2):
    """Draw normal columns, with correlation ** |i - j| between columns i and j."""
    X = np.random.default_rng(0).normal(size=(n_rows, n_features))
    if correlation:
        X[:, 1:] *= np.sqrt(1 - correlation**2)
        X = lfilter([1], [1, -correlation], X, axis=1)
    return X, draw_labels(X, n_classes)


def thesis():
    X = np.random.default_rng(0).uniform(-1, 1, size=(10_000, 2))
    return X, draw_labels(X)


def text(n_rows=50_000, n_words=30_000, row_length=40):
    """Draw distinct words from Zipf's law, and give each row unit length."""
    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(1, n_words + 1)
    drawn = rng.choice(n_words, (n_rows, 3 * row_length), p=frequency / frequency.sum())
    words = np.array([list(dict.fromkeys(row))[:row_length] for row in drawn.tolist()])
    entries = rng.exponential(size=words.size), words.ravel().astype(np.int32)
    starts = np.arange(0, words.size + 1, row_length, dtype=np.int32)
    X = normalize(sparse.csr_array((*entries, starts), (n_rows, n_words)))
    return X.sorted_indices(), draw_labels(X)


def problems(folder):
    """Yield the name, X and y of each problem. The real ones need a folder."""
    yield "10,000 x 2, uniform", *thesis()
    for correlation, kind in [(0, "independent"), (0.9, "correlated")]:
        for shape in [(1_000_000, 50), (100_000, 100)]:
            yield "{:,} x {}, ".format(*shape) + kind, *dense(*shape, correlation)
    yield "50,000 x 30, 6 classes, correlated", *dense(50_000, 30, 0.9, 6)
    yield "50,000 x 30,000, sparse", *text()
    for name in ["adult_by_sex", "magic", "letter"] if folder else []:
        X, y, _ = load(folder, name)
        X, y = make_preprocessor().fit_transform(X), y.factorize(sort=True)[0]
        yield "{}, {:,} x {}".format(name.split("_")[0], *X.shape), X, y


def solve_cone_program(X, y, radius):
    """Return the coefficients of the default binary model, from cvxpy."""
    n_rows = len(y)
    coef, intercept = cp.Variable(X.shape[1]), cp.Variable()
    loss, mass = cp.Variable(n_rows), cp.Variable(n_rows)
    worst, t = cp.Variable(), cp.Variable(nonneg=True)
    constraints = [
        loss >= cp.logistic(cp.multiply(1 - 2 * y, X @ coef + intercept)),
        cp.ExpCone(loss - worst, t * np.ones(n_rows), mass),
        cp.sum(mass) / n_rows <= t,
    ]
    objective = n_rows * (worst + radius * t) + cp.sum_squares(coef) / 2
    with warnings.catch_warnings(action="ignore"):
        cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    return coef.value
