"""What models that never saw a site teach of a new one, and what labels buy there."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from skrobust._hierarchy._grouped_labels import Likelihood, group_labels, summing_matrix
from skrobust._hierarchy._mixed_model import Effects, laplace
from skrobust._monitoring._calibration import Rows, effective_weights, log_floored
from skrobust._monitoring._features import Features
from skrobust._monitoring._panel import Panel, split_by
from skrobust._monitoring._prediction import Predictor
from skrobust._typing import Array, Data

# The ridge penalties that are tried, over the largest squared singular value.
_PENALTIES = np.logspace(-3, 1, 9)
# The gain on left-out sites must exceed this many of its standard errors.
_N_ERRORS = 0.5
# Fewer sites cannot show that gain.
_MIN_SITES = 5
# The numbers of labels at which adaptation is replayed.
_N_LABELS = (0, 5, 10, 20, 50, 100, 200)
# A replay labels up to two thirds of a domain, and scores up to _MAX_SCORED rows.
_MAX_SCORED = 300
# The replays, over all problems, and the least for many problems.
_N_REPLAYS, _MIN_REPLAYS = 100, 10


class Labelled(NamedTuple):
    """Rows with their labels, weights and cells."""

    rows: Rows
    y: Array
    weight: Array  # scaled to what the rows are worth
    site: Array
    period: Array

    def cells(self) -> Array:
        """Return each row's cell, numbered by period and then by site."""
        pairs = self.period * (self.site.max() + 1) + self.site
        return np.unique(pairs, return_inverse=True)[1]

    def modes(self, panel: Panel, prior: Effects, cell: Array) -> tuple[Array, Array]:
        """Return the correction of each cell on its own, and the labels' precision."""
        rows, y, weight = self[:3]
        sums = group_labels(
            rows.logits, rows.events(y), rows.x, weight, cell, panel.pivot
        )
        mode, expansion = laplace(prior, Likelihood(sums, panel.pivot))
        return mode, expansion.precision


@dataclass(frozen=True, eq=False)
class MeansRegression:
    """A ridge regression of a site's offsets on its means of some columns.

    The mean logit is not among them: a fold's model has the more of a class the less of
    it the site that it left out has, so that mean would give the site's offset away.
    """

    features: Features
    centre: Array  # (n_means,) over the old sites
    noise: Array  # (n_means,) a row's variance within a site, over that between sites
    limits: Array  # (2, n_means) the old sites say nothing of means beyond theirs
    coefficients: Array  # (n_means, n_problems)

    @classmethod
    def fit(
        cls, features: Features, table: Data, old: Labelled, panel: Panel
    ) -> tuple[Self, Array] | None:
        """Return the regression, and what it says of each old site from the others.

        The penalty is chosen by leaving out one site at a time. Return None unless
        that shows a gain.
        """
        if (n_sites := old.site.max() + 1) < _MIN_SITES:
            return None
        terms = list(features.batches(table, len(old.y)))
        weight = effective_weights(old.weight, old.site)
        sums = _sum_by_site(terms, weight, old.site, n_sites)
        size, means = sums[:, :1], sums[:, 1:] / sums[:, :1]
        squares = sum(weight[rows] @ x**2 for rows, x in terms)
        within = abs(squares - size[:, 0] @ means**2) / max(size.sum() - n_sites, 1)
        between = means.var(axis=0, ddof=1) - within * np.mean(1 / size)
        noise = within / np.maximum(between, np.finfo(float).eps)

        shape = len(panel.pivot), n_sites, panel.start.shape[-1]
        prior = Effects.independent(np.zeros(shape), np.eye(shape[-1])[0])
        mode, precision = old.modes(panel, prior, old.site)
        share = np.mean(1 - 1 / (1 + precision[..., 0, 0]), axis=0)  # reliability
        share, centre = share / share.sum(), np.average(means, 0, share)
        root, shrunk = np.sqrt(share)[:, None], (means - centre) * size / (size + noise)
        target = root * (mode[..., 0].T - share @ mode[..., 0].T)
        u, s, vt = np.linalg.svd(root * (shrunk - share @ shrunk), full_matrices=False)
        if not s[0] > 0:
            return None

        plain, best, found = target / (1 - root**2), 0.0, None
        for penalty in _PENALTIES * s[0] ** 2:
            kept = s**2 / (s**2 + penalty)
            leverage = share + u**2 @ kept
            left_out = (target - u * kept @ (u.T @ target)) / (1 - leverage[:, None])
            gains = (plain**2 - left_out**2).sum(axis=1)
            gain = gains.mean() - _N_ERRORS * gains.std(ddof=1) / np.sqrt(n_sites)
            if gain > best:
                best, limits = gain, np.array([shrunk.min(axis=0), shrunk.max(axis=0)])
                coefficients = vt.T * (s / (s**2 + penalty)) @ (u.T @ target)
                regression = cls(features, centre, noise, limits, coefficients)
                found = regression, ((plain - left_out) / root).T
        return found

    def sums(self, table: Data, weight: Array, site: Array, n_sites: int) -> Array:
        """Return what `predict` needs of some rows: sums, for each site."""
        batches = self.features.batches(table, len(site))
        return _sum_by_site(batches, weight, site, n_sites)

    def predict(self, sums: Array) -> Array:
        """Return the offsets, as (n_problems, n_sites). Few rows' means are shrunk."""
        size = sums[:, :1]
        total = np.maximum(size + self.noise, np.finfo(float).tiny)
        shrunk = np.clip((sums[:, 1:] - size * self.centre) / total, *self.limits)
        return (shrunk @ self.coefficients).T


@dataclass(frozen=True, eq=False)
class NewSite:
    """The prior of a site that the model was not fitted to, beside the shared effects.

    The mean of the sites' corrections is not the correction that suits all sites at
    once: where base rates differ, the slope within a site is steeper than over all.
    """

    mean: Array  # (n_problems, d) of the site effect
    variance: Array  # (d,) or NaN, if it is to be estimated from the sites that adapt
    marginal: Array  # (n_problems, d) the correction of a site without labels
    regression: MeansRegression | None = None


def replay(
    old: Labelled, panel: Panel, prior: Effects, before: Array
) -> dict[str, Array]:
    """Adapt to each old cell with some of its labels, and score its other rows.

    `prior` and `before`, the correction without labels, have an entry for each cell.
    Each step of the curve is measured on the cells that are large enough for it.
    """
    members, rng = split_by(old.cells()), np.random.default_rng(0)
    sizes = np.array(list(map(len, members)))
    n_replays = max(_N_REPLAYS // len(panel.pivot), _MIN_REPLAYS)

    @cache
    def draw(n_cells: int) -> tuple[Array, Array, Array, Array, Array]:
        largest = np.argsort(-sizes, kind="stable")[:n_cells]
        cells = np.resize(rng.permutation(largest), n_replays)
        splits = [_split(members[cell], old.weight, rng) for cell in cells]
        labelled, scored, share = zip(*splits, strict=True)
        owner = np.arange(n_replays).repeat(list(map(len, scored)))
        return cells, np.array(labelled), np.hstack(scored), np.hstack(share), owner

    @cache
    def loss(n_cells: int, n_labels: int | None) -> float:
        cells, labelled, scored, share, owner = draw(n_cells)
        own, rows = prior.take(cells), old.rows.take(scored)
        mode, covariance, proba = own.mean, own.own, rows.proba
        if n_labels:
            seen, cell = (
                labelled[:, :n_labels].ravel(),
                np.arange(n_replays).repeat(n_labels),
            )
            few = Labelled(
                old.rows.take(seen), old.y[seen], np.ones(len(seen)), cell, cell
            )
            mode, precision = few.modes(panel, own, cell)
            covariance = np.linalg.inv(np.linalg.inv(covariance) + precision)
        if n_labels is not None:
            counts = np.full(n_replays, n_labels)
            predictor = Predictor(before[:, cells], mode, covariance, counts)
            proba = predictor.predict_proba(rows, owner, panel.pivot)
        return -float(share @ log_floored(proba[np.arange(len(scored)), old.y[scored]]))

    counts = [int(np.sum(2 * sizes >= 3 * n_labels)) for n_labels in _N_LABELS]
    steps = [
        loss(count, n_labels) / max(loss(count, fewer), 1e-12) if count else np.nan
        for count, n_labels, fewer in zip(
            counts, _N_LABELS, (None, *_N_LABELS), strict=False
        )
    ]
    return {
        "n_labels": np.array(_N_LABELS),
        "log_loss_ratio": np.cumprod(steps),
        "n_domains": np.minimum(counts, n_replays),
    }


def _split(
    rows: Array, weight: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return a cell's rows to label and to score, and each scored one's share."""
    rows, most = rng.permutation(rows), _N_LABELS[-1]
    n_scored = min(max(len(rows) // 3, len(rows) - most, 1), _MAX_SCORED)
    scored, pool = rows[:n_scored], rows[min(n_scored, len(rows) - 1) :]
    if np.ptp(weight[pool]) > 0:  # labels come from the population
        pool = rng.choice(pool, most, p=weight[pool] / weight[pool].sum())
    return np.resize(pool, most), scored, weight[scored] / weight[scored].sum()


def _sum_by_site(
    batches: Iterable[tuple[slice, Array]], weight: Array, site: Array, n_sites: int
) -> Array:
    """Return each site's weight, and then its weighted sum of each column."""
    members = summing_matrix(site, weight, n_sites)
    sums = sum(members[:, rows] @ x for rows, x in batches)
    return np.column_stack([np.bincount(site, weight, n_sites), sums])
