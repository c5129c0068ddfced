"""The likelihood of a logistic recalibration, from labels grouped by their risk.

A *cell* is a site in a period. There, a row with log odds z and features x has

    logit P(event) = z + a + b (z - pivot) + c . x,

and (a, b, c) is the cell's *correction*. A cell's rows are grouped by z, as for the
Hosmer-Lemeshow test, and only sums are kept. Sums take no more room as rows arrive, and
do not depend on their order. A quadratic for each batch would: labels of one class have
their mode where the likelihood has almost no curvature.

Each class is the event of its own problem, against the rest. Arrays start with the axes
(n_problems, n_cells), written "...".
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import sparse
from scipy.special import expit, logit

from skrobust._typing import Array

# The log odds between the groups, less the pivot. They are 0.18 apart there, and reach
# 8: the few rows far out say much of the slope, and would share one group by deciles.
_EDGES = 0.6 * np.sinh(0.3 * np.arange(-11, 12))
_N_GROUPS = len(_EDGES) + 1
# Gauss-Hermite nodes for the spread of the features within a group.
_N_NODES = 4
# Keeps the log odds of a group finite, and empty groups out of a division.
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class GroupedLabels:
    """Weighted sums over the labelled rows of some cells."""

    count: Array  # (..., n_groups)
    events: Array  # (..., n_groups)
    expected: Array  # (..., n_groups) the sum of the risks
    features: Array  # (..., n_groups, n_features)
    norms: Array  # (..., n_groups) the features' squared length, or empty without any
    products: Array  # (..., n_features, n_features)
    score: Array  # (..., n_features) the features times the label less the risk

    def take(self, cells: Array) -> Self:
        """Return the sums of some cells."""
        return type(self)(*(part[:, cells] for part in vars(self).values()))

    def join(self, other: Self, places: Array) -> Self:
        """Add up the cells of both, which go to `places`, in that order."""
        joined = []
        for parts in zip(vars(self).values(), vars(other).values(), strict=True):
            both = np.concatenate(parts, axis=1)
            joined.append(np.zeros((len(both), places.max() + 1, *both.shape[2:])))
            np.add.at(joined[-1].swapaxes(0, 1), places, both.swapaxes(0, 1))
        return type(self)(*joined)

    def concordance(self) -> tuple[Array, Array, Array]:
        """Return each cell's ROC AUC, the one that its risks imply, and its weight.

        The weight is van Elteren's, and is 0 where an AUC is not defined.
        """

        def auc(events: Array) -> Array:
            others = self.count - events
            pairs = events.sum(axis=-1) * others.sum(axis=-1)
            below = others.cumsum(axis=-1) - others / 2
            return np.vecdot(events, below) / np.maximum(pairs, _TINY)

        size, events = self.count.sum(axis=-1), self.events.sum(axis=-1)
        # The implied pairs include each row with itself, as a tie.
        ties = np.vecdot(
            self.expected, 1 - self.expected / np.maximum(self.count, _TINY)
        )
        pairs = self.expected.sum(axis=-1) * (size - self.expected.sum(axis=-1))
        stretch = pairs / np.maximum(pairs - ties, _TINY)
        implied = 0.5 + (auc(self.expected) - 0.5) * stretch
        return (
            auc(self.events),
            implied.clip(0, 1),
            events * (size - events) / (size + 1),
        )


def find_groups(logits: Array, pivot: Array) -> Array:
    """Return each row's group, from log odds of shape (n_problems, n_rows)."""
    return np.searchsorted(_EDGES, logits - pivot[:, None])


def summing_matrix(group: Array, weight: Array, n_groups: int = 0) -> sparse.csc_array:
    """Return the matrix that takes rows to each group's weighted sum of them."""
    shape = n_groups or group.max() + 1, len(group)
    return sparse.csc_array((weight, group, np.arange(len(group) + 1)), shape)


def group_labels(
    logits: Array, event: Array, x: Array, weight: Array, cell: Array, pivot: Array
) -> GroupedLabels:
    """Sum rows by cell and group. `logits` and `event` are (n_problems, n_rows)."""
    n_cells, (n_rows, n_features) = cell.max() + 1, x.shape
    by_cell, by_group, scores = summing_matrix(cell, weight), [], []
    norms = np.vecdot(x, x)[:, None][:, :n_features]
    for z, y, group in zip(logits, event, find_groups(logits, pivot), strict=True):
        group += cell * _N_GROUPS
        columns = np.column_stack([np.ones(n_rows), y, risk := expit(z), x, norms])
        by_group.append(summing_matrix(group, weight, n_cells * _N_GROUPS) @ columns)
        scores.append(by_cell @ (x * (y - risk)[:, None]))
    sums = np.reshape(by_group, (len(logits), n_cells, _N_GROUPS, -1))
    products = np.zeros((len(logits), n_cells, n_features, n_features))
    for j in range(n_features):
        products[:, :, j] = by_cell @ (x * x[:, [j]])
    count, events, expected = np.moveaxis(sums[..., :3], -1, 0).copy()
    features = sums[..., 3 : 3 + n_features].copy()
    norms = sums[..., -1].copy() if n_features else np.empty((len(logits), n_cells, 0))
    score = np.array(scores)
    return GroupedLabels(count, events, expected, features, norms, products, score)


class Likelihood:
    """The log loss of grouped labels, as a convex function of each cell's correction.

    A group's rows have its mean risk. Their features are normal around the group's
    mean, with a covariance whose shape the cell's groups share.
    """

    def __init__(self, labels: GroupedLabels, pivot: Array) -> None:
        self.count, self.events = labels.count, labels.events
        count = np.maximum(labels.count, _TINY)
        self.logits = logit(np.clip(labels.expected / count, _TINY, 1 - _TINY))
        means = labels.features / count[..., None]
        slope = (self.logits - pivot[:, None, None])[..., None]
        self.design = np.concatenate([np.ones_like(slope), slope, means], axis=-1)
        if means.shape[-1]:
            residuals = labels.events - labels.expected
            self.score = labels.score - (residuals[..., None] * means).sum(axis=-2)
            self.variance = np.maximum(
                labels.norms / count - np.vecdot(means, means), 0
            )
            trace = np.vecdot(self.variance, count)[..., None, None]
            scatter = labels.products - labels.features.mT @ means
            self.shape = scatter / np.maximum(trace, np.sqrt(_TINY))

    def residuals(self, correction: Array) -> tuple[Array, Array]:
        """Return each group's events less the expected ones, and their variance."""
        logits, count, _, _ = self._nodes(correction)
        expected = count * expit(logits)
        return self.events - expected.sum(0), (expected * expit(-logits)).sum(0)

    def _nodes(self, correction: Array) -> tuple[Array, Array, Array, Array]:
        """Return the log odds and the rows at each node of each group.

        Also return the derivatives of those log odds in the features' spread, and of
        that spread in the coefficients.
        """
        logits, c = self.logits + times(self.design, correction), correction[..., 2:]
        if c.shape[-1] == 0:
            return logits[None], self.count[None], c, c
        nodes, shares = hermegauss(_N_NODES)
        spread = np.sqrt(abs(np.vecdot(c, turned := times(self.shape, c))))[..., None]
        steps = np.multiply.outer(nodes, np.sqrt(self.variance))
        count = np.multiply.outer(shares / shares.sum(), self.count)
        return logits + steps * spread, count, steps, turned / np.maximum(spread, _TINY)

    def __call__(self, correction: Array) -> tuple[Array, Array, Array]:
        """Return the loss (...,), its gradient (..., d) and its Hessian (..., d, d)."""
        design, c = self.design, correction[..., 2:]
        logits, count, steps, along = self._nodes(correction)
        loss = -np.vecdot(self.events, logits.mean(axis=0))  # the nodes are symmetric
        risk = expit(logits)
        expected = count * risk
        curvature = expected * (1 - risk)
        loss += np.vecdot(count, np.logaddexp(0, logits)).sum(axis=0)
        gradient = times(design.mT, expected.sum(axis=0) - self.events)
        hessian = (design.mT * curvature.sum(axis=0)[..., None, :]) @ design
        if c.shape[-1]:
            loss -= np.vecdot(self.score, c)
            pull = np.vecdot(expected, steps).sum(axis=0)
            gradient[..., 2:] += pull[..., None] * along - self.score
            mixed = times(design.mT, (curvature * steps).sum(axis=0))
            hessian[..., 2:] += (mixed := mixed[..., None] * along[..., None, :])
            hessian[..., 2:, :] += mixed.mT
            square = along[..., None] * along[..., None, :]
            on_axis = np.vecdot(curvature, steps**2).sum(axis=0)[..., None, None]
            across = np.vecdot(curvature.sum(axis=0), self.variance)[..., None, None]
            hessian[..., 2:, 2:] += on_axis * square + across * (self.shape - square)
        return loss, gradient, hessian


def times(matrix: Array, vector: Array) -> Array:
    """Return the products of stacked matrices and vectors."""
    return (matrix @ vector[..., None])[..., 0]
