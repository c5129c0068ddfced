"""Whether all sites' events together have left their past. No site's alarm shows that.

The latest period is held against a moving baseline, standardised to one mix of sites.
Each earlier period is held against the others, for DerSimonian and Laird's variance
between periods, and so for a prediction interval.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, stdtrit
from scipy.stats import median_abs_deviation

from skrobust._hierarchy._grouped_labels import GroupedLabels
from skrobust._monitoring._alarms import LABEL_LEVEL, N_RECENT
from skrobust._monitoring._panel import Period
from skrobust._typing import Array
from skrobust._validation._event_scores import ratio

# A year of months. A lasting change is the new normal after half of them.
_N_BASELINE = 12
# With fewer earlier periods, the limit is 16 standard errors or infinite.
_MIN_BASELINE = 3
# A warning stands until later periods have this share of its labels. Else one early
# label would clear it.
_MIN_SHARE = 0.25
# An earlier period so many robust standard deviations out was itself a fault, and would
# hide the next. Hampel's usual 3 drops sound periods too often from so short a past.
_OUTLIER = 5.0


class PooledCalibration(NamedTuple):
    """All sites with a past, beside that past."""

    period: Period
    n_labels: int
    ratios: Array  # (2,) observed over expected in it, and before
    # (1,) for those events, and with many classes (1 + n_classes,) for each class too
    is_beyond: Array
    has_baseline: bool  # whether the past is long enough to judge by


class _Comparison(NamedTuple):
    """Each has a last axis of periods, and is NaN where they share no site."""

    ratios: Array  # observed over expected in a period, and in the others
    change: Array  # in the log odds ratio of observed to expected
    variance: Array
    concentration: Array  # 1 over the effective number of sites


def pooled_calibration(periods: Sequence[Period]) -> PooledCalibration | None:
    """Return the latest period's result, or else a recent warning that still stands."""
    periods = [period for period in periods if period.totals[1].any()]
    latest, n_since = None, 0.0
    for t in range(len(periods))[::-1][:N_RECENT]:
        size = periods[t].totals[1].sum()
        if n_since >= _MIN_SHARE * size:
            continue
        if found := _test_classes(periods[: t + 1][-1 - _N_BASELINE :]):
            if found.is_beyond.any():
                return found
            latest, n_since = latest or found, n_since + size
    return latest


def _test_classes(periods: list[Period]) -> PooledCalibration | None:
    """Hold the last period against the others. All classes share one level."""
    sites = np.unique(np.concatenate([period.sites for period in periods]))
    n_problems = len(periods[0].labels.count)

    def series(problem: int | None) -> tuple[Array, Array]:
        sums = np.zeros((3, len(periods), len(sites)))
        for t, one in enumerate(periods):
            own = one.totals[1:] if problem is None else _totals(one.labels, problem)
            sums[:, t, sites.searchsorted(one.sites)] = own
        return sums[:, -1:], sums[:, :-1]

    problems = [None, *range(n_problems * (n_problems > 1))]
    found = [_test(*series(one), LABEL_LEVEL / len(problems)) for one in problems]
    (ratios, _, n_earlier), is_beyond = found[0], np.array([one[1] for one in found])
    if not np.isfinite(ratios).all():
        return None
    last, has_baseline = periods[-1], n_earlier >= _MIN_BASELINE
    known = np.concatenate([one.sites[one.totals[0] > 0] for one in periods[:-1]])
    n_labels = int(last.totals[0] @ np.isin(last.sites, known))
    return PooledCalibration(last, n_labels, ratios, is_beyond, has_baseline)


def _totals(labels: GroupedLabels, problem: int) -> Array:
    parts = labels.count, labels.events, labels.expected
    return np.sum([part[problem] for part in parts], axis=-1)


def _test(now: Array, past: Array, level: float) -> tuple[Array, bool, int]:
    """Return both ratios, whether they differ, and the number of periods that tell."""
    earlier = _compare(past, past.sum(axis=1, keepdims=True) - past)
    if (is_used := np.isfinite(earlier.change)).sum() > _MIN_BASELINE:
        changes = earlier.change[is_used]
        scale = median_abs_deviation(changes, scale="normal")
        distance = abs(earlier.change - np.median(changes))
        past = past[:, ~(distance > _OUTLIER * np.sqrt(scale**2 + earlier.variance))]
        earlier = _compare(past, past.sum(axis=1, keepdims=True) - past)
    latest = _compare(now, past.sum(axis=1, keepdims=True))
    is_used = np.isfinite(earlier.change)
    changes, variances, concentrations = (part[is_used] for part in earlier[1:])
    if len(changes) < 2:
        return latest.ratios[:, 0], False, len(changes)
    between = np.average(changes**2 - variances, weights=1 / variances).clip(min=0)
    # That may all be the sites' own noise, of which fewer sites cancel less.
    usual = np.average(concentrations, weights=1 / variances)
    between *= np.maximum(latest.concentration / usual, 1)
    statistic = abs(latest.change) / np.sqrt(between + latest.variance)
    limit = stdtrit(len(changes) - 1, 1 - level / 2)
    return latest.ratios[:, 0], bool(statistic[0] > limit), len(changes)


def _compare(now: Array, others: Array) -> _Comparison:
    """Standardise two sets of rows to one mix of sites, by Cochran's weights.

    Each has the sizes, events and expected events, as (3, n_periods, n_sites).
    """
    both = np.stack([now, others], axis=1).clip(min=0)
    # A site's weight over its size.
    shares = np.nan_to_num(ratio(both[0, ::-1], both[0].sum(axis=0)))
    size, observed, expected = np.vecdot(both, shares)
    size = np.where(size > 0, size, np.nan)
    log_odds = logit((np.array([observed, expected]) + 0.5) / (size + 1))
    change = [1, -1] @ (log_odds[0] - log_odds[1])
    # Woolf's variance is taken at no change, with each set moved halfway. At the
    # observed odds it would hide the loss of all events: the Hauck-Donner effect.
    risk = expit(log_odds[0] + [-change / 2, change / 2])
    woolf = np.vecdot(both[0], shares**2) / (size * (size + 1) * risk * (1 - risk))
    concentration = np.sum((both[0, 0] * shares[0]) ** 2, axis=1) / size[0] ** 2
    return _Comparison(ratio(observed, expected), change, woolf.sum(0), concentration)
