"""The labels of all sites and periods, and the corrections that follow from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from skrobust._hierarchy._grouped_labels import (
    GroupedLabels,
    Likelihood,
    find_groups,
    group_labels,
    times,
)
from skrobust._hierarchy._mixed_model import (
    DRIFT,
    MEAN,
    NOISE,
    SHOCK,
    SITE,
    WALK,
    Effects,
    Innovation,
    Quadratic,
    condition,
    fit_variances,
    innovation,
    laplace,
    prior_variances,
)
from skrobust._monitoring._calibration import Rows
from skrobust._typing import Array
from skrobust._validation._metrics import events_and_chances

# The times of rows without a period: in `fit`, and in `adapt`, where they belong to the
# period that predictions are for.
PAST, NOW = -np.inf, np.inf
# Rows without a period may well lie a few periods from the others. With 1, twenty
# labels of a later period gained 0.006 less.
_UNDATED_GAP = 4
# A calibration curve's bend is read from the latest periods, under this prior spread.
_N_RESIDUAL_PERIODS, _RESIDUAL_SD = 12, 0.5
# The variances come from the latest periods, and the sites with the most labels there,
# so that their cost is bounded: in the entries of those sites' covariance matrices.
_MAX_ENTRIES = 150_000
# The periods leave room for this many sites, or problems, and fill at most _MAX_SIZE
# rows of a matrix.
_MIN_SERIES, _MAX_SIZE = 40, 120


@dataclass(frozen=True, eq=False)
class Period:
    """The sites that have had rows in one period."""

    time: float
    name: Any
    sites: Array  # (n_cells,) ascending indices
    labels: GroupedLabels
    # (4, n_cells) the number of labels, their weight, their events, and how many the
    # unadapted model expects
    totals: Array
    # The sites of each finding of the feed check. One that they share names none.
    faults: dict[str, list[int]]
    expansion: tuple[Array, Array] | None = None  # the labels' `Quadratic`, once known

    def join(self, other: "Period") -> Self:
        """Add the rows of another batch."""
        sites, places = np.unique(np.r_[self.sites, other.sites], return_inverse=True)
        totals = np.hstack([self.totals, other.totals])
        faults = {k: self.faults.get(k, []) + v for k, v in other.faults.items()}
        return replace(
            self,
            sites=sites,
            labels=self.labels.join(other.labels, places),
            totals=np.array([np.bincount(places, total) for total in totals]),
            faults=self.faults | faults,
            expansion=None,
        )


class Step(NamedTuple):
    """One period of the filter."""

    period: Period  # with its expansion
    forecast: Effects  # of its cells, from the periods before
    innovation: Innovation
    levels: Effects  # of all sites, given this period too


@dataclass(frozen=True, eq=False)
class Panel:
    """Grouped labels by period, with the parameters of their mixed model."""

    pivot: Array  # (n_problems,)
    positive: int | None  # the class whose events are totalled, or else the likeliest
    variances: Array  # (6, d)
    start: Array  # (n_problems, n_sites, d) the prior mean of each site's effect
    spread: Array  # (n_sites, d) its variance, or NaN for the one in `variances`
    periods: Sequence[Period] = ()  # from the oldest

    @classmethod
    def empty(cls, pivot: Array, positive: int | None, d: int) -> Self:
        """Return a panel without sites."""
        start, spread = np.empty((len(pivot), 0, d)), np.empty((0, d))
        return cls(pivot, positive, prior_variances(d), start, spread)

    def with_sites(self, n_sites: int) -> Self:
        """Return the panel with this many sites, whose effects have mean 0."""
        n_problems, _, d = self.start.shape
        start = np.zeros((n_problems, n_sites, d))
        return replace(self, start=start, spread=np.full((n_sites, d), np.nan))

    def batch(
        self, rows: Rows, y: Array, weight: Array, site: Array, time: float, name: Any
    ) -> Period:
        """Sum the rows of one period. Those without a label have the weight 0."""
        sites, cell = np.unique(site, return_inverse=True)
        labels = group_labels(
            rows.logits, rows.events(y), rows.x, weight, cell, self.pivot
        )
        event, risk = events_and_chances(y, rows.proba, self.positive)
        totals = [weight > 0, weight, weight * event, weight * risk]
        sums = np.array([np.bincount(cell, total) for total in totals])
        return Period(time, name, sites, labels, sums, {})

    def add(self, batches: Sequence[Period], learn: bool = True) -> Self:
        """Add batches, from the oldest. With `learn`, estimate the variances anew."""
        periods = {period.time: period for period in self.periods}
        latest = max((time for time in periods if time < NOW), default=PAST)
        for batch in batches:
            if batch.time in periods:
                batch = periods[batch.time].join(batch)
            elif NOW in periods and batch.time > latest:  # now it has a name
                batch = batch.join(periods.pop(NOW))
            periods[batch.time] = batch
        panel = replace(self, periods=[periods[time] for time in sorted(periods)])
        if not learn:
            return panel
        expanded = replace(panel, periods=[step.period for step in panel.filter()])
        return replace(panel, variances=expanded.fit_variances())

    def of_class(self, positive: int | None) -> Self:
        """Return the panel with the totals of this class, of two."""
        if positive == self.positive:
            return self
        periods = []
        for period in self.periods:
            totals = period.totals.copy()
            totals[2:] = np.maximum(totals[1] - totals[2:], 0)
            periods.append(replace(period, totals=totals))
        return replace(self, positive=positive, periods=periods)

    def prior(self) -> Effects:
        """Return the levels before any label."""
        spread = np.where(np.isnan(self.spread), self.variances[SITE], self.spread)
        effects = Effects.independent(self.start, spread)
        return effects.plus(0 * self.variances[SITE], self.variances[MEAN])

    def advance(self, levels: Effects, n_steps: float = 1.0) -> Effects:
        """Return the levels some periods on."""
        return levels.plus(*n_steps * self.variances[[DRIFT, WALK]])

    def cells(self, levels: Effects) -> Effects:
        """Return the corrections of a period with these levels."""
        return levels.plus(*self.variances[[NOISE, SHOCK]])

    def filter(self) -> Iterator[Step]:
        """Go through the periods, and expand each likelihood from the first new one.

        The effects of the period `NOW` all count as levels, since no other follows.
        """
        levels, is_stale = self.prior(), False
        for period, n_steps in zip(self.periods, self._gaps(), strict=True):
            levels = self.advance(levels, n_steps)
            forecast = self.cells(levels.take(period.sites))
            if period.time == NOW:
                levels = self.cells(levels)
            if is_stale := is_stale or period.expansion is None:
                _, expansion = laplace(forecast, Likelihood(period.labels, self.pivot))
                period = replace(period, expansion=(*expansion,))
            found = innovation(forecast, Quadratic(*period.expansion or ()))
            levels = condition(levels, period.sites, forecast, found)
            yield Step(period, forecast, found, levels)

    def shared_mean(self) -> tuple[Self, Array, Effects]:
        """Return the expanded panel, and the shared effects' mean over its labels.

        Last come the latest levels. The first site must have no labels.
        """
        periods, means, d = [], [], self.start.shape[-1]
        for period, _, found, levels in self.filter():
            shock = np.sqrt(self.variances[SHOCK]) * found.factors[:, -d:]
            means.append(levels.mean[:, 0] - self.start[:, 0] + shock)
            periods.append(period)
        sizes = [period.totals[1].sum() for period in periods]
        return replace(self, periods=periods), np.average(means, 0, sizes), levels

    def site_variance(self, levels: Effects) -> Array:
        """Return the variance of a site's effect, if it is to end like these levels.

        Sites that each keep to a trend spread faster than their random walks say. The
        first site must have no labels.
        """
        squares = (levels.mean - levels.mean[:, :1]) ** 2
        squares += np.linalg.diagonal(levels.own)
        excess = np.mean(squares[:, 1:] - squares[:, :1], axis=(0, 1))
        return self.variances[SITE] + excess.clip(min=0) * (len(self.periods) > 1)

    def lack_of_fit(self, logits: Array) -> Array:
        """Return what the recent labels add to these log odds, beyond any correction.

        That is one shrunken residual for each group of risk, which all sites share.
        """
        labelled = [period.time for period in self.periods if period.totals[0].any()]
        sums = 0.0
        for period, forecast, found, _ in self.filter():
            if period.time in labelled[-_N_RESIDUAL_PERIODS:]:
                mode = forecast.mean + times(forecast.loading, found.factors[:, None])
                mode += times(forecast.own, found.residual(forecast))
                sums += np.sum(Likelihood(period.labels, self.pivot).residuals(mode), 2)
        if not labelled:
            return 0 * logits
        residual, variance = np.asarray(sums)
        shifts = residual / (variance + _RESIDUAL_SD**-2)
        return np.take_along_axis(shifts, find_groups(logits, self.pivot), axis=1)

    def _gaps(self) -> Array:
        """Return each period's distance from the one before, in usual distances."""
        gaps = np.diff([period.time for period in self.periods])
        if (is_dated := np.isfinite(gaps)).any():
            gaps /= np.median(gaps[is_dated])
        return np.r_[0, np.where(is_dated, gaps, _UNDATED_GAP)][: len(self.periods)]

    def fit_variances(self, is_ignored: Array | None = None) -> Array:
        """Return the variances that the expanded labels suggest.

        `is_ignored`, of shape (n_sites, n_periods), marks cells to leave out.
        """
        (n_problems, n_sites, d), time = self.start.shape, self._gaps().cumsum()
        used = np.flatnonzero([period.totals[0].any() for period in self.periods])
        if len(used) == 0:
            return self.variances
        n_series = n_problems * max(len(period.sites) for period in self.periods)
        size = min(np.sqrt(_MAX_ENTRIES / min(n_series, _MIN_SERIES)), _MAX_SIZE)
        used = used[-int(size / d) :]
        n_series = max(_MAX_ENTRIES // (len(used) * d) ** 2, 1)

        counts = np.zeros(n_sites)
        for period in (periods := [self.periods[index] for index in used.tolist()]):
            counts[period.sites] += period.totals[1]
        sites = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        # Many problems give way to sites, down to the commonest classes.
        sites = sites[: max(n_series // n_problems, int(np.sqrt(n_series)))]
        problems = np.argsort(-self.pivot, kind="stable")[: n_series // len(sites)]
        place = np.full(n_sites, -1)
        place[sites] = np.arange(len(sites))

        shape = len(problems), len(sites), len(used), d
        labels = Quadratic(np.zeros(shape), np.zeros((*shape, d)))
        for t, period in enumerate(periods):
            cells = np.flatnonzero(place[period.sites] >= 0)
            for whole, part in zip(labels, period.expansion or (), strict=True):
                whole[:, place[period.sites[cells]], t] = part[np.ix_(problems, cells)]
            if is_ignored is not None:
                for whole in labels:
                    whole[:, is_ignored[sites, used[t]], t] = 0
        start = self.start[np.ix_(problems, sites)][:, :, None]
        labels = labels._replace(linear=labels.linear - times(labels.precision, start))
        return fit_variances(labels, time[used] - time[used[0]], self.spread[sites])


def split_by(codes: Array) -> list[Array]:
    """Return the rows of each code."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.bincount(codes).cumsum()[:-1])
