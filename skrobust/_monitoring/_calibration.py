"""The recalibration that all sites share, and the log odds that each site corrects.

With z the logarithms of a model's probabilities and m those of their means, the shared
logits are `m + offsets + slope * (z - m)`: temperature scaling with a bias for each
class. That undoes class weights and overconfidence. Each class's log odds against the
rest are then one problem for the mixed model, and two classes are a single problem.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, log_softmax, softmax

from skrobust._hierarchy._counts import relative_weights
from skrobust._newton import newton
from skrobust._typing import Array

# Trees return exact zeros. Their labels' log loss must not swamp all other rows'.
MIN_PROBABILITY = 1e-6
# The least slope. A negative one would turn the model's ranking around.
MIN_SLOPE = 0.01
# The priors' standard deviations. Class weights move the offsets far.
_SLOPE_SD, _OFFSET_SD = 0.5, 2.0
_NEWTON_TOL = 1e-6
# An operating point that calibration moves by less, on the log odds, stays where it is.
_MIN_SHIFT = 0.1


class Rows(NamedTuple):
    """Some rows, as the mixed model sees them."""

    proba: Array  # (n_rows, n_classes) of the unadapted model
    logits: Array  # (n_problems, n_rows) after the shared recalibration
    x: Array  # (n_rows, n_features) those that adapt, standardised

    def take(self, rows: Array | slice) -> "Rows":
        """Return some of the rows."""
        return Rows(self.proba[rows], self.logits[:, rows], self.x[rows])

    def events(self, y: Array) -> Array:
        """Mark each problem's events, given indices into the classes."""
        return y == np.arange(self.proba.shape[1])[-len(self.logits) :, None]

    def terms(self, pivot: Array) -> list[Any]:
        """Return what each coordinate of a correction multiplies."""
        return [1.0, self.logits - pivot[:, None], *self.x.T]

    def corrected(self, correction: Array, site: Array, pivot: Array) -> Array:
        """Return the log odds, as (..., n_problems, n_rows).

        `correction` is (..., n_problems, n_sites, d), and `site` has each row's index.
        """
        terms = enumerate(self.terms(pivot))
        return sum((correction[..., j][..., site] * x for j, x in terms), self.logits)


@dataclass(frozen=True, eq=False)
class Calibration:
    """One slope, and an offset for each class."""

    centre: Array  # (n_classes,)
    offsets: Array  # (n_classes,)
    slope: float

    @classmethod
    def fit(cls, proba: Array, y: Array | None, weight: Array) -> Self:
        """Return the posterior mode. Without labels, nothing changes."""
        centre = log_floored(weight @ proba / weight.sum())
        if y is None:
            return cls(centre, np.zeros(len(centre)), 1.0)
        z, true = log_floored(proba) - centre, (np.arange(len(y)), y)
        precision = np.r_[_SLOPE_SD, np.full(len(centre), _OFFSET_SD)] ** -2
        counts = np.r_[weight @ z[true], np.bincount(y, weight, len(centre))]

        def expand(t: Array) -> tuple[Array, Array, Array]:
            log_p = log_softmax(centre + t[1:] + (1 + t[0]) * z, axis=1)
            p = np.exp(log_p)
            means = np.column_stack([np.vecdot(p, z), p])  # of the derivatives
            hessian = np.diag(np.r_[weight @ np.vecdot(p, z**2), weight @ p])
            hessian[0, 1:] = hessian[1:, 0] = weight @ (p * z)
            hessian += np.diag(precision) - (means.T * weight) @ means
            gradient = weight @ means - counts + precision * t
            value = precision @ t**2 / 2 - weight @ log_p[true]
            return value, gradient, np.linalg.solve(hessian, gradient)

        t = newton(expand, np.zeros(len(precision)), _NEWTON_TOL)
        return cls(centre, t[1:], max(1 + float(t[0]), MIN_SLOPE))

    @property
    def pivot(self) -> Array:
        """The log odds of a row with the mean probabilities, which no slope moves."""
        return log_odds((self.centre + self.offsets)[:, None])[:, 0]

    def read(self, proba: Array, x: Array) -> Rows:
        """Return rows with these probabilities and standardised features."""
        return Rows(proba, log_odds(self._apply(log_floored(proba)).T), x)

    def carry(self, boundary: Array) -> Array:
        """Return the calibrated logits of the point at which all classes tie."""
        moved = self._apply(log_softmax(boundary)) - boundary
        return boundary + (moved - moved.mean()) * (np.ptp(moved) > _MIN_SHIFT)

    def _apply(self, logits: Array) -> Array:
        return self.slope * logits + ((1 - self.slope) * self.centre + self.offsets)


def log_floored(proba: Array) -> Array:
    """Return finite logarithms, in double precision."""
    return np.log(np.maximum(proba, MIN_PROBABILITY, dtype=float))


def log_odds(logits: Array) -> Array:
    """Return each problem's log odds, from logits of shape (n_classes, n_rows)."""
    if len(logits) == 2:
        return logits[1:] - logits[:1]
    proba = softmax(logits, axis=0).clip(MIN_PROBABILITY**2, 1 - MIN_PROBABILITY)
    return np.log(proba / (1 - proba))


def probabilities(logits: Array) -> Array:
    """Undo `log_odds`, along the last axis but one. Many classes are normalised."""
    if logits.shape[-2] == 1:
        return expit(np.concatenate([-logits, logits], axis=-2))
    risks = expit(logits)
    return np.divide(risks, risks.sum(axis=-2, keepdims=True), out=risks)


def effective_weights(
    weight: Array, cell: Array, y: Array | None = None, proba: Array | None = None
) -> Array:
    """Scale each cell's weights, so that their sum tells as much as so many rows.

    Kish's design effect would do if all rows told alike. But those with large residuals
    tell the most, and they have small weights where a common class was thinned.
    """
    kept, scaled = np.flatnonzero(weight / (weight.max() or 1)), np.zeros(len(weight))
    if len(kept) == 0:
        return scaled
    cell, y = np.unique(cell[kept], return_inverse=True)[1], y if y is None else y[kept]
    weight = relative_weights(weight[kept], cell, y)
    if y is not None and proba is not None:
        squares = (1 - proba[kept, y]) ** 2 + np.finfo(float).eps
        weight *= (weight @ squares) / (weight**2 @ squares)
    scaled[kept] = weight
    return scaled
