"""A fixed model at made-up sites whose true values are known.

The tests of the bounds and benchmarks/coverage.py both draw from it.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import brentq
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from skrobust.inspection import DomainValidation

# The population is this many kinds of row, so that a site's true value is a sum.
N_KINDS = 400
N_NEW_SITES = 200
# The standard deviation of the model's logits. It gives an AUC of about 0.85.
SIGNAL = 1.5
# Thinned rows keep one in this many of the first class.
THINNING = 10


class Drawn(NamedTuple):
    X: np.ndarray  # one column: each row's kind
    y: np.ndarray
    site: np.ndarray
    weight: np.ndarray | None


class Lookup(ClassifierMixin, BaseEstimator):
    """Reads each kind's probabilities from a table."""

    def fit(self, proba, y=None):
        self.proba_, self.classes_ = proba, np.arange(proba.shape[1])
        return self

    def predict_proba(self, X):
        return self.proba_[X[:, 0]]

    def predict(self, X):
        return self.proba_.argmax(axis=1)[X[:, 0]]


class World:
    """Sites that each add their own offsets to the model's logits.

    `positives` is the share of all classes but the first, where there is no offset.
    The offsets are `spread` times a draw from `shape`.
    """

    def __init__(self, positives, spread, n_classes=2, shape=None):
        rng, self.spread = np.random.default_rng(0), spread
        self.shape = shape or stats.norm()
        self.moved = np.arange(n_classes) > 0

        def even(distribution, n_rows):
            values = distribution.ppf((np.arange(n_rows) + 0.5) / n_rows)
            columns = [rng.permutation(values) for _ in range(n_classes)]
            return np.column_stack(columns) * self.moved

        def excess(shift):
            first = softmax(logits + shift * self.moved, axis=1)[:, 0]
            return 1 - first.mean() - positives

        logits = SIGNAL * even(stats.norm(), N_KINDS)
        self.logits = logits + brentq(excess, -30, 30) * self.moved
        self.proba = softmax(self.logits, axis=1)
        self.predicted = self.proba.argmax(axis=1)
        self.X = np.arange(N_KINDS)[:, None]
        self.model = FrozenEstimator(Lookup().fit(self.proba))
        # The chance of each class, by new site and kind.
        offsets = spread * even(self.shape, N_NEW_SITES)
        self.truth = softmax(self.logits + offsets[:, None], axis=2)
        self.error = 1 - self.truth[:, np.arange(N_KINDS), self.predicted]

    def draw(self, rng, sizes, weights=None):
        """Draw old sites. `weights` is None, "thinned" or "survey"."""
        site = np.repeat(np.arange(len(sizes)), sizes)
        offsets = self.shape.rvs((len(sizes), len(self.moved)), random_state=rng)
        kind = rng.integers(N_KINDS, size=len(site))
        logits = self.logits[kind] + self.spread * (offsets * self.moved)[site]
        y, weight = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1), None
        if weights == "thinned":
            kept = (y > 0) | (rng.random(len(y)) < 1 / THINNING)
            kind, y, site = kind[kept], y[kept], site[kept]
            weight = np.where(y > 0, 1.0, THINNING)
        elif weights == "survey":  # a factor for the site, and one for the row
            weight = rng.lognormal(size=len(sizes))[site]
            weight *= rng.lognormal(sigma=0.7, size=len(y))
        return Drawn(kind[:, None], y, site, weight)

    def true_losses(self, metric):
        """Return each new site's log loss, Brier score or error rate."""
        if metric == "accuracy":
            return self.error.mean(axis=1)
        return np.einsum("skc,kc->s", self.truth, self.losses(metric)) / N_KINDS

    def losses(self, metric):
        """Return the log loss or the Brier score, by kind and true class."""
        if metric == "log_loss":
            return -np.log(self.proba)
        squares = 1 - 2 * self.proba + np.sum(self.proba**2, axis=1, keepdims=True)
        return squares / (2 if len(self.moved) == 2 else 1)

    def broken(self, model):
        """Return the share of new sites where any part of a promise is broken."""
        accepted, parts = model.accept(self.X), {None: model.accuracy}
        if isinstance(model.accuracy, dict):
            parts = model.accuracy
        excess = [
            (self.error - (1 - asked)) @ (accepted & (c is None or self.predicted == c))
            for c, asked in parts.items()
        ]
        for c, rate in (model.miss_rate or {}).items():
            missed = accepted & (self.predicted != c)
            excess.append(self.truth[:, :, c] @ (missed - rate))
        return np.mean(np.max(excess, axis=0) > 0)


def bound(world, rows, metric):
    """Return the 90% upper bound on a loss, or on the error rate."""
    record = DomainValidation.from_predictions(
        rows.y,
        world.proba[rows.X[:, 0]],
        sample_domain=rows.site,
        sample_weight=rows.weight,
        labels=world.model.classes_,
    )
    # The report's two-sided 80% interval ends at the one-sided 90% bound.
    table = record.report([metric], confidence=0.8)
    return 1 - table["low"][0] if metric == "accuracy" else table["high"][0]
