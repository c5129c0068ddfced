"""Turn weighted rows into the plain counts that each domain is worth."""

import numpy as np
from scipy import sparse

from skrobust._hierarchy._families import PRIOR_EVENTS
from skrobust._typing import Array

# In rows. Where no domain has two classes, weights then differ by class, not by domain.
_DOMAIN_RIDGE = 1e-6
# In standard errors: Efron and Morris's limited translation. Without it, one small
# domain on a scale of its own keeps that scale.
_MAX_SHRINKAGE = 2.0
# A domain's design effect starts from so many rows like all the others. Read from
# five rows alone, it biased an audit of alerts by a quarter.
_PRIOR_ROWS = 20


def effective_counts(
    event: Array,
    trial: Array,
    domain: Array,
    weight: Array | None = None,
    *,
    y: Array | None = None,
) -> tuple[Array, Array]:
    """Return each domain's events and trials, as the unweighted rows they are worth.

    `event` and `trial` mark rows. `domain` and `y` are as in `relative_weights`.
    """
    weight = relative_weights(weight, domain, y)
    # If the trials are a class, as for recall, an unseen one weighs what they do.
    is_class = y is not None and not np.isin(y[~trial], y[trial]).any()
    unseen = typical_weight(weight[trial]) if is_class else 1.0
    return count_by_domain(event, trial, domain, weight, unseen)


def count_by_domain(
    event: Array,
    trial: Array,
    domain: Array,
    weight: Array,
    unseen: float,
    n_domains: int = 0,
) -> tuple[Array, Array]:
    """Return the effective counts, given relative weights and an unseen event's."""
    hit, other = weight * (event & trial), weight * (~event & trial)
    share = unseen_share(int(min(np.count_nonzero(hit), np.count_nonzero(other))))
    sums = hit.sum(), hit @ hit, other.sum(), other @ other
    effect = design_effect(*sums, unseen, share)
    events = np.bincount(domain, hit, n_domains) / effect
    return events, events + np.bincount(domain, other, n_domains) / effect


def poisson_dispersion(
    amount: Array, exposure: Array, domain: Array, weight: Array, unseen: float
) -> tuple[float, float]:
    """Return Pearson's dispersion of the domains' summed amounts, such as losses.

    That is their variance over their mean: with relative weights, and without any. Part
    of an amount of `unseen` is added, for when no event has shown how large they are.
    """
    total = np.bincount(domain, weight * exposure)
    total = np.where(total > 0, total, np.inf)
    rate = np.bincount(domain, weight * amount) / total
    within = weight @ (amount - rate[domain] * exposure) ** 2
    squares = weight * (amount - weight @ amount / (weight @ exposure) * exposure) ** 2
    effect = weight @ squares / squares.sum() if squares.any() else 1.0
    # Each domain's own rate uses up a row.
    used = effect * np.bincount(domain, weight * exposure**2) / total
    prior = unseen * unseen_share(amount.sum() / unseen)
    free = np.maximum(np.where(total < np.inf, total, 0) - used, 0) @ rate + prior
    return (effect * within + prior * unseen) / free, (within + prior * unseen) / free


def relative_weights(weight: Array | None, domain: Array, y: Array | None) -> Array:
    """Rescale positive weights so that they sum to the effective number of rows.

    A weight has a factor for its class in `y`, one for its domain, and the row's own.
    The domain's says nothing of that domain, and is taken out. Read from a few rows
    alone, it would cancel the other two, and so bias small domains. `domain` numbers
    the domains from 0, and each number occurs.
    """
    if weight is None or np.ptp(weight) == 0:
        return np.ones(len(domain))
    weight = weight / weight.max()
    of_class = 1.0 if y is None else _class_factors(weight, domain, y)
    weight /= _domain_factors(weight / of_class, domain)[domain]
    own = weight / of_class
    total, squares = (
        np.bincount(domain, part) + _PRIOR_ROWS * part.mean() for part in (own, own**2)
    )
    weight *= (total / squares)[domain]
    return weight / typical_weight(weight)


def _class_factors(weight: Array, domain: Array, y: Array) -> Array:
    """Return the typical weight of each row's class, with the domains on one scale.

    Else a heavy domain without events would look like thinning. That scale needs rough
    class factors, which come from a two-way analysis of the log weights.
    """
    y, logs = np.unique(y, return_inverse=True)[1], np.log(weight)
    counts = sparse.csr_array((np.ones(len(y)), (domain, y)))
    size = counts.sum(axis=1) + _DOMAIN_RIDGE
    within = np.diag(counts.sum(axis=0)) - (counts.T / size) @ counts
    sums = np.bincount(y, logs - (np.bincount(domain, logs) / size)[domain])
    effects = np.linalg.lstsq(within, sums)[0]
    rough = np.exp(effects - effects.max())[y]
    weight = weight / _domain_factors(weight / rough, domain)[domain]
    return (np.bincount(y, weight**2) / np.bincount(y, weight))[y]


def _domain_factors(weight: Array, domain: Array) -> Array:
    """Return each domain's mean weight, shrunk as a log-normal random effect."""
    size, n_rows = np.bincount(domain), len(weight)
    means = np.bincount(domain, weight) / size
    within = np.sum((weight / means[domain] - 1) ** 2) / max(n_rows - len(size), 1)
    gaps = np.log(means) - size @ np.log(means) / n_rows
    excess = size @ gaps**2 - (len(size) - 1) * within
    between = max(excess, 0) / np.maximum(n_rows - size @ size / n_rows, 1)
    noise = within / size + np.finfo(float).tiny
    limit = _MAX_SHRINKAGE * np.sqrt(noise)
    return means * np.exp(-np.clip(gaps * noise / (between + noise), -limit, limit))


def typical_weight(weight: Array) -> float:
    """Return the weighted mean of the weights: their sum over the effective rows."""
    return float(weight @ weight / weight.sum()) if len(weight) else 1.0


def design_effect(
    events: Array,
    event_squares: Array,
    rest: Array,
    rest_squares: Array,
    unseen: float,
    share: float = PRIOR_EVENTS,
) -> Array:
    """Return the variance of a weighted share, over that of plain counts of its size.

    The arguments sum the weights, and their squares, of the events and of the other
    trials. Kish's formula would miss that rare events may be the heavy rows. Each side
    gets a `share` of a row that weighs `unseen`, for when it has few of its own.
    """
    prior = share * unseen
    events, rest = events + prior, rest + prior
    of_event = (event_squares + prior * unseen) / events
    of_rest = (rest_squares + prior * unseen) / rest
    return of_event + (of_rest - of_event) * events / (events + rest)


def unseen_share(n_events: float) -> float:
    """Return how much of an unseen event is added to an estimate of a domain's noise.

    It fades as events are seen, since noise that is overstated hides the spread.
    """
    return PRIOR_EVENTS / (1 + PRIOR_EVENTS * n_events)
