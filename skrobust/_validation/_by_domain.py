"""Score all domains in a few array operations, and say how precise each score is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from skrobust._hierarchy._counts import relative_weights
from skrobust._hierarchy._families import SHARE, UNBOUNDED, Limits, family_of
from skrobust._hierarchy._meta_analysis import PRIOR_SD, Layout, forecast
from skrobust._holdout._record import HeldOut
from skrobust._typing import Array
from skrobust._validation._event_scores import ratio

# From labels of shape (..., n_rows), as indices into the classes, to values (...,).
Scorer: TypeAlias = Callable[[Array], Array]

# The largest ratio of two domains' sizes in a batch, which limits padding.
_SIZE_RATIO = 1.5
# A batch of about _BATCH_ROWS rows stays in the cache.
_BATCH_ROWS = 2**15
# No estimate is taken to be more precise, as a share of the estimates' size.
_MIN_ERROR = 1e-4
# The bootstrap draws this many samples for each domain, and at least _N_SAMPLES, which
# give a variance to within 7%. Past _MAX_CELLS probabilities, a quarter must do.
_SAMPLES_PER_DOMAIN, _N_SAMPLES, _MAX_CELLS = 4, 400, 400_000
# Once a sample holds so many rows of each class, a variance falls as 1 / its rows.
_LARGE_CLASS = 100
# A score that is no mean over rows has a bias under so many that cannot be corrected.
MIN_ROWS = 10


class PaddedDomains(NamedTuple):
    """Domains of like size, padded with rows of weight 0."""

    y: Array  # (n_domains, n_rows)
    proba: Any  # (n_domains, n_rows, n_classes), or None
    predicted: Array
    weight: Array


def map_domains(function: Callable[[PaddedDomains], Any], held: HeldOut) -> Array:
    """Apply a function to batches of domains. Its last axis is for the domains."""
    sizes, order = np.bincount(held.domain), np.argsort(held.domain, kind="stable")
    starts, levels = np.cumsum(sizes) - sizes, np.log(sizes) // np.log(_SIZE_RATIO)
    members, results = [], []
    for level in np.unique(levels):
        alike = np.flatnonzero(levels == level)
        step = max(_BATCH_ROWS // sizes[alike].max(), 1)
        for domains in np.split(alike, range(step, len(alike), step)):
            places = np.arange(sizes[domains].max())
            is_real = places < sizes[domains, None]
            rows = order[starts[domains, None] + places * is_real]
            batch = PaddedDomains(
                held.y[rows],
                None if held.proba is None else held.proba[rows] * is_real[..., None],
                held.predicted[rows],
                is_real * (1.0 if held.weight is None else held.weight[rows]),
            )
            members.append(domains)
            results.append(np.asarray(function(batch)))
    return np.concatenate(results, axis=-1)[..., np.argsort(np.concatenate(members))]


class Evidence(NamedTuple):
    """What each domain's rows say of its true value. See `_meta_analysis`."""

    estimate: Array  # (n_domains,) the metric, less the bias of a small sample
    size: Array  # (n_domains,)
    limits: Limits
    unit: float = 1.0  # the usual size of a value without limits
    # To forecast what some new rows would measure: their size, and bias on the link.
    new_size: float | None = None
    new_bias: float = 0.0
    is_count: bool = False  # whether they measure a whole count over their size

    def used(self) -> Array:
        """Mark the domains that say anything."""
        return np.isfinite(self.estimate) & (self.size > 0)

    def quantiles(self, levels: Any, layout: Layout) -> Array:
        """Forecast the true value, or else what the new rows would measure."""
        scale, size = PRIOR_SD * self.unit, self.new_size
        new = forecast(self.estimate, self.size, self.limits, layout, scale)
        if size is None:
            return np.array([new.quantile(q) for q in levels])
        new = new._replace(mean=new.mean + self.new_bias)
        found = np.array([new.measured_quantile(q, size) for q in levels])
        return np.round(found * size) / size if self.is_count else found


class Metric(ABC):
    """A measure of predictions.

    `y` and `predicted` index the classes. They and `weight` have the shape
    (..., n_rows), and `proba` has (..., n_rows, n_classes). The leading axes of `y`
    may be draws of the labels for the same predictions. A row of weight 0 counts for
    nothing, and a value that the rows do not define is NaN.
    """

    name: str
    title: str
    needs = "more rows"  # what a domain that cannot be scored lacks
    greater_is_better: bool | None = True  # with an ideal, only the side of the bound
    ideal: float | None = None  # the best value, if it is no limit
    limits = SHARE
    needs_proba = True
    # A forecast from the domains that can be scored is one for such domains. To stand
    # for all, they must make up `min_scored_share` of them.
    min_scored_share = 0.5
    min_rows = 1  # of the median domain

    @abstractmethod
    def scorer(self, proba: Any, predicted: Array, weight: Array) -> Scorer:
        """Do the work on the predictions, and return a function of the labels."""

    def value(
        self, y: Array, proba: Any, predicted: Array, weight: Array | None = None
    ) -> Array:
        """Return the metric, of shape (...,)."""
        weight = np.ones(predicted.shape) if weight is None else weight
        return self.scorer(proba, predicted, weight)(y)

    def baseline(self, y: Array, shares: Array, weight: Array | None = None) -> Array:
        """Return the value for a model that always predicts these class shares."""
        n_rows = y.shape[-1]
        proba = np.broadcast_to(shares, (n_rows, len(shares)))
        return self.value(y, proba, np.full(n_rows, shares.argmax()), weight)

    def by_domain(self, held: HeldOut) -> Array:
        """Return each domain's value."""
        return map_domains(lambda batch: self.value(*batch), held)

    def evidence(self, held: HeldOut, n_rows: int | None) -> Evidence:
        """Return each domain's estimate and its size.

        Bias and variance are each a constant over `_information`. The constants come
        from bootstrap samples of all rows, as large as the domains. A domain's own
        variance would go with its estimate, and so bias a weighted mean.
        """
        weight = relative_weights(held.weight, held.domain, held.y)
        held, counts = held._replace(weight=weight), np.bincount(held.domain)
        estimate, information = map_domains(self._measure, held)
        used = np.isfinite(estimate + information)
        nothing = Evidence(np.full(len(counts), np.nan), 0.0 * counts, self.limits)
        if not used.any():
            return nothing
        pooled = map_domains(self._measure, _as_one_domain(held))[0, 0]
        drawn, sizes = map_domains(self._measure, _resample(held, counts[used]))
        if not (kept := np.isfinite(drawn - pooled + sizes)).any():
            return nothing
        errors, sizes = drawn[kept] - pooled, sizes[kept]
        limits = self._limits(np.r_[estimate, drawn])
        bias = np.mean(errors * sizes)
        factor = _size_factor(errors - bias / sizes, sizes, pooled, limits)
        estimate = estimate - bias / information
        mean = np.average(estimate[used], weights=information[used])
        if not limits[0] < mean < limits[1]:
            estimate = np.clip(estimate, *limits)
        unit = self.ideal or np.sqrt(np.mean(drawn[kept] ** 2))
        unit = unit if limits == UNBOUNDED else 1.0
        found = Evidence(estimate, factor * information, limits, unit)
        if n_rows is None:
            return found
        new = self._sampling_error(held, n_rows, limits)
        return found._replace(new_size=new[0], new_bias=new[1]) if new else nothing

    def radius(self, held: HeldOut, bound: float) -> float:
        """Return the KL shift of the rows that reaches a bound, for a mean of rows."""
        return np.nan

    def note(self, held: HeldOut) -> str:
        """Say which rows the metric leaves out, if any."""
        return ""

    def _sampling_error(
        self, held: HeldOut, n_rows: int, limits: Limits
    ) -> tuple[float, float] | None:
        """Return the size and the bias of a value from so many rows, if any."""
        new = _resample(held, np.array([n_rows]), from_population=True)
        measured = map_domains(self._try_value, new)
        if not len(measured := measured[np.isfinite(measured)]):
            return None
        mean, share = measured.mean(), np.sum(new.domain == 0) / n_rows
        size = _size_factor(measured - mean, share + 0 * measured, mean, limits)
        pooled = map_domains(self._try_value, _as_one_domain(held))[0]
        true, shown = family_of(limits).to_link(np.array([pooled, mean]))
        return size, share * (shown - true) if np.isfinite([true, shown]).all() else 0.0

    def _measure(self, batch: PaddedDomains) -> list[Array]:
        return [self._estimate(batch), self._information(batch)]

    def _try_value(self, batch: PaddedDomains) -> Array:
        """Return the value, on rows that may be no real domain's."""
        return self.value(*batch)

    def _estimate(self, batch: PaddedDomains) -> Array:
        """Return the value, or a form of it that behaves better in few rows."""
        return self._try_value(batch)

    def _information(self, batch: PaddedDomains) -> Array:
        """Return what the value's precision is about proportional to."""
        return effective_rows(batch.weight)

    def _limits(self, values: Array) -> Limits:
        return self.limits


def effective_rows(weight: Array, stratum: Array | None = None) -> Array:
    """Return Kish's count of each domain's rows, or its harmonic mean over strata."""
    if stratum is None:
        return weight.sum(axis=-1) ** 2 / np.vecdot(weight, weight)
    n_domains, n_strata = len(weight), stratum.max() + 1
    cells = (stratum + n_strata * np.arange(n_domains)[:, None]).ravel()
    total, squares = (
        np.bincount(cells, terms.ravel(), n_domains * n_strata).reshape(-1, n_strata)
        for terms in (weight, weight**2)
    )
    inverse = np.nansum(ratio(squares, total**2), axis=1)
    return np.count_nonzero(total, axis=1) ** 2 / inverse


def _as_one_domain(held: HeldOut) -> HeldOut:
    return held._replace(domain=0 * held.domain)


def _resample(held: HeldOut, sizes: Array, from_population: bool = False) -> HeldOut:
    """Return bootstrap samples of about these sizes, alike for any order of the rows.

    Rows keep their weights, or with `from_population` are drawn by them.
    """
    assert held.weight is not None
    chance = held.weight if from_population else np.ones(len(held.y))
    shares = np.bincount(held.y, chance) / chance.sum()
    sizes = np.sort(sizes).clip(max=round(_LARGE_CLASS / shares[shares > 0].min()))
    wanted = max(_SAMPLES_PER_DOMAIN * len(sizes), _N_SAMPLES)
    affordable = int(_MAX_CELLS / len(held.classes) / sizes.mean())
    n_samples = max(min(wanted, affordable), _N_SAMPLES // 4)
    sizes = sizes[(2 * np.arange(n_samples) + 1) * len(sizes) // (2 * n_samples)]

    first = held.predicted if held.proba is None else held.proba[:, 0]
    order = np.lexsort([held.weight.astype(np.float32), held.predicted, first, held.y])
    edges = np.cumsum(chance[order])
    draws = edges[-1] * np.random.default_rng(0).random(sizes.sum())
    rows = order[edges.searchsorted(draws) if from_population else draws.astype(int)]
    return held._replace(
        y=held.y[rows],
        predicted=held.predicted[rows],
        proba=None if held.proba is None else held.proba[rows],
        weight=None if from_population else held.weight[rows],
        domain=np.arange(n_samples).repeat(sizes),
    )


def _size_factor(errors: Array, sizes: Array, mean: float, limits: Limits) -> float:
    """Return 1 over Pearson's dispersion, from samples' errors about their mean."""
    variance = family_of(limits).variance(mean)
    least = _MIN_ERROR**2 * sizes.max() * (mean**2 or 1)
    # A perfect score shows no dispersion, so it counts as a share of that many rows.
    return float(variance / max(np.mean(sizes * errors**2), least)) or 1.0
