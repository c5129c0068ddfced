"""Turn weighted rows into the plain counts that each domain is worth."""

import numpy as np
from scipy import sparse

from skrobust._hierarchy._families import PRIOR_EVENTS
from skrobust._typing import Array

# In rows. Where no domain has two classes, weights then differ by class, not by domain.
_DOMAIN_RIDGE = 1e-6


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

    A factor that a whole domain shares says nothing of that domain, and is taken out.
    The class indices `y` keep a small domain that lacks a heavy class from seeming to
    have such a factor. `domain` numbers the domains from 0, and each number occurs.
    """
    if weight is None or np.ptp(weight) == 0:
        return np.ones(len(domain))
    weight = weight / weight.max()
    own = weight if y is None else weight / class_factors(weight, domain, y)
    weight *= (np.bincount(domain, own) / np.bincount(domain, own**2))[domain]
    return weight / typical_weight(weight)


def class_factors(weight: Array, domain: Array, y: Array) -> Array:
    """Return what each row's class adds to its positive weight, as a factor.

    Classes are compared within domains, by a two-way analysis of the log mean weights.
    Over all rows, a heavy domain without events would look like thinned non-events.
    """
    y = np.unique(y, return_inverse=True)[1]
    counts, logs = (
        sparse.csr_array((terms, (domain, y))) for terms in (np.ones(len(y)), weight)
    )
    logs.data = counts.data * np.log(logs.data / counts.data)
    shares = counts.T / (counts.sum(axis=1) + _DOMAIN_RIDGE)
    within = np.diag(counts.sum(axis=0)) - shares @ counts
    effects = np.linalg.lstsq(within, logs.sum(axis=0) - shares @ logs.sum(axis=1))[0]
    return np.exp(effects - effects.max())[y]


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
