"""Follow each site through the periods: its calibration, and its alarms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from skrobust._hierarchy._control_chart import WINDOWS, ControlChart
from skrobust._hierarchy._families import SHARE, family_of
from skrobust._hierarchy._grouped_labels import Likelihood, times
from skrobust._hierarchy._mixed_model import Quadratic
from skrobust._monitoring._panel import Panel
from skrobust._typing import Array

# The chance of a false alarm that all sites share, for their labels and their feeds.
LABEL_LEVEL, FEED_LEVEL = 0.04, 0.01
CONFIDENCE = 0.9
# An alarm stands until the site's next labels or rows, for at most this many periods.
N_RECENT = 3
# A site is suspect from this share of its limit on.
_SUSPECT = 0.75
# Variances without the worst labels are too small by selection, so those of all labels
# hold unless they are over this many times as large. With 1, sites that each wander
# alarmed in a fifth of sound periods. With no limit, a small site's tripled odds hid
# themselves two times in three.
_MAX_INFLATION = 3


def _chart(panel: Panel) -> Iterator[tuple[int, Array, Array, Array | float]]:
    """Yield each period's index, labelled sites, distances and forecast events."""
    chart = ControlChart(len(panel.pivot), len(panel.spread), LABEL_LEVEL)
    for t, (period, forecast, *_) in enumerate(panel.filter()):
        if len(cells := np.flatnonzero(period.totals[0])):
            sites, labels = period.sites[cells], period.labels.take(cells)
            expansion = Quadratic(*(part[:, cells] for part in period.expansion or ()))
            likelihood = Likelihood(labels, panel.pivot)
            distances, mean = chart.add(
                sites, forecast.take(cells), expansion, likelihood
            )
            yield (
                t,
                sites,
                distances,
                _forecast_events(likelihood, mean, panel.positive),
            )


def _without_suspects(panel: Panel) -> Panel:
    """Limit how far the suspect labels inflate the variances that judge them."""
    distance, since = np.zeros((2, panel.start.shape[1]))
    for t, sites, distances, _ in _chart(panel):
        by_window = abs(distances).max(axis=(1, 2))
        distance[sites] = by_window.max(axis=0)
        since[sites] = t + 1 - np.array(WINDOWS)[by_window.argmax(axis=0)]
    is_suspect = distance >= min(_SUSPECT, distance.max())
    is_ignored = is_suspect[:, None] & (np.arange(len(panel.periods)) >= since[:, None])
    others = panel.fit_variances(is_ignored)
    variances = panel.variances.clip(others, _MAX_INFLATION * others)
    return replace(panel, variances=variances)


def follow_sites(panel: Panel, classes: Array) -> dict[str, Array]:
    """Return what is known of each site in each period."""
    panel = _without_suspects(panel)
    shape = panel.start.shape[1], len(panel.periods)
    totals, fed = np.zeros((5, *shape)), np.zeros(shape, bool)
    labels, feed = np.full((2, *shape), "", object)
    for t, period in enumerate(panel.periods):
        totals[:4, period.sites, t], fed[period.sites, t] = period.totals, True
        for fault, at_fault in period.faults.items():
            feed[at_fault, t] = fault
    for t, sites, distances, events in _chart(panel):
        totals[4, sites, t] = events
        for cell in np.flatnonzero(abs(distances).max(axis=(0, 1, 2)) > 1):
            labels[sites[cell], t] = _explain(
                distances[..., cell], classes, panel.positive
            )

    n_labels, size, observed, expected, forecast = totals
    size, expected = (np.where(part > 0, part, np.nan) for part in (size, expected))
    low, high = size * family_of(SHARE).interval(observed / size, size, CONFIDENCE)
    return {
        "n_labels": n_labels.astype(int),
        "observed_expected": observed / expected,
        "low": low.clip(0, observed) / expected,
        "high": np.maximum(high, observed) / expected,
        "forecast": forecast / expected,
        "fed": fed,
        "labels": labels,
        "feed": feed,
    }


def _forecast_events(
    likelihood: Likelihood, mean: Array, positive: int | None
) -> Array | float:
    if positive is None:  # the sums do not know each row's likeliest class
        return np.nan
    logits = likelihood.logits + times(likelihood.design, mean)
    if len(logits) == 1:
        logits = np.concatenate([-logits, logits])
    return np.vecdot(likelihood.count[positive % len(mean)], expit(logits[positive]))


def _explain(distances: Array, classes: Array, positive: int | None) -> str:
    """Word a site's largest distance. Their shape is (n_windows, 2, n_problems)."""
    place = np.unravel_index(abs(distances).argmax(), distances.shape)
    window, is_slope, problem = map(int, place)
    is_high = distances[place] > 0
    if len(classes) == 2:
        problem = positive or 0
        is_high ^= problem == 0 and not is_slope
    found = f"{'more' if is_high else 'fewer'} of class {classes[problem]}"
    if is_slope:
        found = f"a {'steeper' if is_high else 'flatter'} calibration slope"
    since = f", over its last {WINDOWS[window]} periods" * (window > 0)
    return f"{found} than forecast{since}"
