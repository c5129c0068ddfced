"""Confidence intervals for the logit model of `_likelihood`.

Every quantity here is linear in the parameters: a contrast of the logits, times a row
of whitened columns. A coefficient is one, and so is a row's log odds, to first order.

With the information H and the rows' scores g, the sandwich covariance is
H^-1 (sum g g') H^-1. Over sites it is the jackknife, in which one Newton step stands
for each refit. A coefficient whose sites hold the shares h of its information then has
Satterthwaite's 1 / sum(h^2) degrees of freedom, and at most one fewer than the sites.
So has a row's risk, but only the large shares are kept for it.

References
----------
H. White, "Maximum likelihood estimation of misspecified models".
G. M. Cordeiro and P. McCullagh, "Bias correction in generalized linear models".
F. E. Satterthwaite, "An approximate distribution of estimates of variance components".
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from scipy.linalg import orth
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, log_softmax, logsumexp, softmax
from sklearn.utils import gen_batches

from skrobust._logit._likelihood import (
    BLOCK_CELLS,
    SEPARATED,
    Design,
    information,
    log_proba_of,
    make_design,
    maximise,
    outer,
    scatter,
    whiten,
)
from skrobust._logit._s_value import flip_radii
from skrobust._typing import Array, Data

# The rarest class needs this many rows. A sample that expects a handful of events then
# gets no interval, even when chance gives it ten and an interval would be too high.
MIN_EVENTS = 15
# A larger cosine with a direction that the data leave open is more than rounding.
_COSINE = 1e-4
# A site with all but this share of the information in a direction is alone in it.
_ALONE = 1e-6
# Smaller shares leave over 6 degrees of freedom, and would take a matrix for each site.
_LARGE_SHARE = 0.15

# Why a quantity has no interval. 0 means that it has one.
COLLINEAR, SEPARATION, ONE_SITE, FEW_EVENTS, BIASED = range(1, 6)


class Inference(NamedTuple):
    """What intervals need of a fit. There are size = n_logits * rank parameters."""

    theta: Array  # (n_logits, rank)
    bias: Array  # (size,)
    sandwich: Array  # (size, size) the covariance, by rows or by sites
    model_based: Array  # (size, size) the covariance if the model is right
    influence: Array  # (size, size) the covariance of one row's influence
    separated: Array  # (size, n) orthonormal directions without an estimate
    one_site: Array  # (size, n) orthonormal directions that one site determines
    to_user: Array  # (width, rank): theta @ to_user.T are the user's coefficients
    null: Array  # (width, width - rank): what the user's rows send to zero
    quantile: float
    has_enough_events: bool
    # The roots, each (size, n), of the inverse information and then of each site's
    # large shares of it
    roots: Sequence[Array] = ()
    tail: float = 0.0  # the chance that an interval misses on one side

    def margins(
        self, quantities: Array, quantiles: Array | float
    ) -> tuple[Array, Array]:
        """Return the half width of each interval, and the reason if there is none.

        The sandwich is noisy, and too small where events are few. So the interval
        takes the model's own variance where that is wider. `quantiles` go with the
        sandwich.
        """
        margin = np.maximum(
            quantiles * np.sqrt(variance_of(quantities, self.sandwich)),
            self.quantile * np.sqrt(variance_of(quantities, self.model_based)),
        )
        reasons = {
            SEPARATION: _leans_on(quantities, self.separated),
            FEW_EVENTS: np.full(len(margin), not self.has_enough_events),
            ONE_SITE: _leans_on(quantities, self.one_site),
            BIASED: abs(quantities @ self.bias) > margin,
        }
        reason = np.select(list(reasons.values()), list(reasons))
        return np.where(reason, np.nan, margin), reason

    def risk_intervals(self, X: Data, radius: float) -> tuple[Array, Array]:
        """Return the ends of each class's probability, (n_samples, n_classes) each.

        This is the delta method on the log odds of a class against the rest.
        """
        n_classes = len(self.theta) + 1
        ends = np.empty((2, X.shape[0], n_classes))
        for rows in gen_batches(X.shape[0], 1 + BLOCK_CELLS // self.theta.size):
            Z, outside = (
                _with_intercept(X[rows], m) for m in (self.to_user, self.null)
            )
            logs = log_proba_of(self.theta @ Z.T).T
            for k in range(n_classes):
                others = np.where(np.arange(n_classes) == k, -np.inf, logs)
                contrast = np.eye(n_classes)[k] - softmax(others, axis=1)
                quantities = outer(contrast[:, 1:], Z)
                centre = logs[:, k] - logsumexp(others, axis=1) - quantities @ self.bias
                margin = self.margins(quantities, self._quantiles(quantities))[0]
                if radius:
                    shift = 2 * radius * variance_of(quantities, self.influence)
                    margin += np.sqrt(shift)
                margin[(abs(outside) > _COSINE).any(axis=1)] = np.nan
                ends[:, rows, k] = expit([centre - margin, centre + margin])
        return ends[0], ends[1]

    def _quantiles(self, quantities: Array) -> Array | float:
        """Return Student's quantiles, for quantities that may rest on few sites."""
        if len(self.roots) < 2:
            return self.quantile
        total, *parts = (np.sum((quantities @ root) ** 2, 1) for root in self.roots)
        with np.errstate(divide="ignore", invalid="ignore"):
            freedom = 1 / sum((part / total) ** 2 for part in parts)
        return np.fmax(stats.t.isf(self.tail, freedom), self.quantile)


class Coefficients(NamedTuple):
    """Each is (n_rows, width), with the rows of scikit-learn's `coef_`."""

    estimate: Array
    standard_error: Array
    low: Array
    high: Array
    flip_radius: Array
    reason: Array
    level_set: Array  # numbers each set of collinear indicators from 1, and else is 0


def infer(
    X: Data,
    y: Array,
    weight: Array,
    sites: Array | None,
    logits: Array,
    fit_intercept: bool,
    confidence: float,
) -> tuple[Inference, Coefficients]:
    """Fit the model. Weights are positive, and `y` and `sites` number from 0 on.

    The search starts near `logits`, of shape (n_samples, n_classes).
    """
    weight = weight / weight.max()
    weight /= weight.mean()
    design = make_design(X, weight, fit_intercept)
    start = (weight * (logits.T[1:] - logits.T[0])) @ design.X @ design.basis
    fit = weight @ log_softmax(logits, axis=1)[np.arange(len(y)), y]
    start *= fit > -len(y) * np.log(logits.shape[1])  # or else zero is the better start
    theta, proba = maximise(design, y, weight, start)
    residual = (y[:, None] == np.arange(proba.shape[1]))[:, 1:] - proba[:, 1:]
    hessian = information(design.X, proba, weight)
    values, vectors = np.linalg.eigh(whiten(hessian, design.basis))
    is_kept = values > SEPARATED
    root = vectors[:, is_kept] / np.sqrt(values[is_kept])
    inverse = root @ root.T

    def between_inverses(meat: Array) -> Array:
        return inverse @ whiten(meat, design.basis) @ inverse

    sandwich = between_inverses(scatter(design.X, weight[:, None] * residual))
    influence, model_based = len(y) * sandwich, inverse
    if np.ptp(weight):
        meat = scatter(design.X, np.sqrt(weight)[:, None] * residual)
        influence = len(y) * between_inverses(meat)
        model_based = between_inverses(information(design.X, proba, weight**2))

    to_user, is_collinear, level_set = _identify(X, design, proba, weight)
    # As in scikit-learn, many classes' coefficients sum to zero.
    n_classes = proba.shape[1]
    contrasts = (np.eye(n_classes) - 1 / n_classes)[:, 1:] if n_classes > 2 else [[1]]
    quantities = np.kron(contrasts, to_user)

    one_site, tail = root[:, :0], (1 - confidence) / 2
    roots: list[Array] = []
    quantile = quantiles = stats.norm.isf(tail)
    if sites is not None:
        sandwich, one_site, freedom, roots = _jackknife(
            design, proba, residual, weight, sites, root, quantities
        )
        quantile, quantiles = stats.t.isf(tail, sites.max()), stats.t.isf(tail, freedom)

    events = (np.bincount(y, weight) ** 2 / np.bincount(y, weight**2)).min()
    inference = Inference(
        theta,
        inverse @ _adjustment(design, proba, weight, model_based),
        sandwich,
        model_based,
        influence,
        vectors[:, ~is_kept],
        one_site,
        to_user,
        design.to_user @ design.null * np.sqrt(len(y)),
        float(quantile),
        round(events) >= MIN_EVENTS,
        roots,
        tail,
    )

    margin, reason = inference.margins(quantities, quantiles)
    reason[np.tile(is_collinear & (level_set == 0), len(contrasts))] = COLLINEAR
    estimate = quantities @ theta.ravel()
    centre = np.where(reason, np.nan, estimate - quantities @ inference.bias)
    error = np.sqrt(variance_of(quantities, sandwich))
    exists = ~np.isin(reason, [COLLINEAR, SEPARATION])
    radius = np.full(len(reason), np.nan)
    radius[exists] = flip_radii(
        design, y, weight, theta, proba, inverse, influence, quantities[exists]
    )
    columns = (
        np.where(exists, estimate, np.nan),
        np.where(exists & (reason != ONE_SITE), error, np.nan),
        centre - margin,
        centre + margin,
        radius,
        reason,
        np.tile(level_set, len(contrasts)),
    )
    return inference, Coefficients(*(c.reshape(len(contrasts), -1) for c in columns))


def variance_of(quantities: Array, covariance: Array) -> Array:
    """Return the variance of each linear function of the parameters."""
    return np.vecdot(quantities @ covariance, quantities).clip(min=0)


def _leans_on(quantities: Array, directions: Array) -> Array:
    along = np.linalg.norm(quantities @ directions, axis=1)
    return along > _COSINE * np.linalg.norm(quantities, axis=1)


def _with_intercept(X: Data, matrix: Array) -> Array:
    """Multiply by a matrix, whose last row may be an intercept's."""
    return X @ matrix[: X.shape[1]] + matrix[X.shape[1] :].sum(axis=0)


def _identify(
    X: Data, design: Design, proba: Array, weight: Array
) -> tuple[Array, Array, Array]:
    """Return the map to the user's coefficients, the collinear columns and level sets.

    Of all coefficients that give the same logits, it takes those at which the effects
    of one-hot levels sum to zero, and a constant column has none. A separated level
    does not count: its infinite coefficient would spoil the others. An intercept that
    this leaves open is collinear too.
    """
    to_user, null = design.to_user @ design.basis, design.to_user @ design.null
    is_collinear, is_constant = np.zeros((2, len(to_user)), bool)
    level_set = np.zeros(len(to_user), int)
    if not null.size:
        return to_user, is_collinear, level_set
    size = np.sqrt(weight @ design.X**2)
    size[size == 0] = 1
    scaled, span = size[:, None] * design.null, np.zeros(len(to_user))
    columns = X.tocsc() if sparse.issparse(X) else X
    share = np.linalg.norm(scaled[: X.shape[1]], axis=1)
    dependent, flags = np.flatnonzero(share > _COSINE), {}
    for j in dependent.tolist():
        column = columns[:, [j]]
        column = (column.toarray() if sparse.issparse(X) else column).ravel()
        is_high, is_low = column == column.max(), column == column.min()
        is_collinear[j], is_constant[j] = True, is_high.all()
        if (is_high != is_low).all():
            flags[j] = is_high
        own = proba[is_high]
        if (own * (1 - own)).mean(axis=0).min() > SEPARATED:
            span[j] = np.ptp(column.astype(float)) * np.sqrt(len(column)) or size[j]
    for number, levels in enumerate(_find_levels(scaled, dependent, flags), 1):
        level_set[levels] = number
    root = (span * ((level_set > 0) | is_constant))[:, None]
    settle = null @ np.linalg.pinv(root * null, _COSINE)
    left_open = null[-1] - settle[-1] @ (root * null)
    is_collinear[-1] |= size[-1] * np.linalg.norm(left_open) > _COSINE
    to_user -= settle @ (root * to_user)
    return to_user, is_collinear, level_set


def _find_levels(null: Array, dependent: Array, flags: dict[int, Array]) -> list[Array]:
    """Return the sets of `dependent` columns that are a one-hot encoding's levels.

    `null` spans the null space of the scaled columns. `flags` marks the rows with the
    greater value, for each dependent column that has two.
    """
    # Features with gaps in the same rows have a level in common, which would join them.
    copies = Counter(flag.tobytes() for flag in flags.values())
    copied = [j for j, flag in flags.items() if copies[flag.tobytes()] > 1]
    dependent = np.setdiff1d(dependent, np.array(copied, np.intp))
    if not len(dependent):
        return []
    # The levels of one feature have one dependency, among themselves. No row has two.
    basis, levels = orth(null[dependent], _COSINE), []
    n_sets, sets = connected_components(abs(basis @ basis.T) > _COSINE)
    for index in range(n_sets):
        group, rank = dependent[sets == index], round(np.sum(basis[sets == index] ** 2))
        are_flags = len(group) > 1 and all(j in flags for j in group)
        if are_flags and rank == 1 and np.all(sum(flags[j] for j in group) <= 1):
            levels.append(group)
    return levels


def _adjustment(
    design: Design, proba: Array, weight: Array, covariance: Array
) -> Array:
    """Return the information times the first-order bias of the estimate.

    Noise in the logits moves the mean of each probability by half its curvature times
    their covariance. The estimate's bias offsets that.
    """
    n_logits, rank = proba.shape[1] - 1, design.basis.shape[1]
    by_column = covariance.reshape(n_logits, rank, -1).swapaxes(0, 1).reshape(rank, -1)
    total = np.zeros((n_logits, rank))
    for rows in gen_batches(len(proba), 1 + BLOCK_CELLS // by_column.shape[1]):
        Z, p = design.X[rows] @ design.basis, proba[rows, 1:]
        halves = (Z @ by_column).reshape(len(Z), n_logits, n_logits, rank)
        among_logits = np.vecdot(halves, Z[:, None, None])
        spread = among_logits.diagonal(0, 1, 2) - 2 * np.vecdot(
            among_logits, p[:, None]
        )
        curvature = p * (spread - np.vecdot(p, spread)[:, None])
        total -= (weight[rows] * curvature.T) @ Z / 2
    return total.ravel()


def _jackknife(
    design: Design,
    proba: Array,
    residual: Array,
    weight: Array,
    sites: Array,
    root: Array,
    quantities: Array,
) -> tuple[Array, Array, Array, list[Array]]:
    """Return the covariance over sites, and the directions that one site determines.

    Then come the degrees of freedom of each quantity's variance, and `Inference.roots`.

    `root @ root.T` is the inverse information. In its coordinates, leaving a site out
    moves the estimate by (I - H_site)^-1 times the site's score.
    """
    X, basis, n_classes = design.X, design.basis, proba.shape[1]
    order = np.argsort(sites, kind="stable")
    directions = quantities @ root
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    directions /= np.where(lengths, lengths, 1)
    moves, alone, roots, concentration = [], [], [root], np.zeros(len(quantities))
    for rows in np.split(order, np.cumsum(np.bincount(sites))[:-1]):
        own, p, w = X[rows], proba[rows], weight[rows]
        score = ((w * residual[rows].T) @ own @ basis).ravel() @ root
        if len(rows) * n_classes < root.shape[1]:  # H_site has a low rank
            deviations = np.eye(n_classes)[:, 1:] - p[:, None, 1:]
            left = np.sqrt(w[:, None] * p)[:, :, None] * deviations
            factor = outer(np.vstack(left), (own @ basis).repeat(n_classes, axis=0))
            vectors, shares, _ = np.linalg.svd((factor @ root).T, full_matrices=False)
            shares = shares**2
        else:
            hessian = whiten(information(own, p, w), basis)
            shares, vectors = np.linalg.eigh(root.T @ hessian @ root)
        concentration += ((directions @ vectors) ** 2 @ shares) ** 2
        if (is_large := shares > _LARGE_SHARE).any():
            roots.append(root @ vectors[:, is_large] * np.sqrt(shares[is_large]))
        is_shared = shares < 1 - _ALONE
        shares, shared = shares[is_shared], vectors[:, is_shared]
        moves.append(score + shared @ (shares / (1 - shares) * (score @ shared)))
        alone.append(root @ vectors[:, ~is_shared])
    steps = np.array(moves) @ root.T
    covariance = steps.T @ steps * (1 - 1 / len(steps))
    freedom = 1 / concentration.clip(min=1 / (len(steps) - 1))
    return covariance, np.linalg.qr(np.hstack(alone))[0], freedom, roots
