"""Learn an adapter's mixed model from held-out predictions of its training rows.

A known site's correction comes from models that saw the site but not the row, as the
final model has. A model with the site as a feature would else be corrected twice. How a
new site differs comes from models that did not see it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import KFold

from skrobust._hierarchy._mixed_model import SITE, Effects
from skrobust._holdout._held_out import TrainingSet, hold_out
from skrobust._holdout._progress import Runner
from skrobust._holdout._record import HeldOut
from skrobust._inner import (
    check_finite_proba,
    event_label,
    find_boundary,
    has_costs,
    is_frozen,
    misses_shares,
    predict_proba,
)
from skrobust._input._domains import Domains
from skrobust._input._keys import Keys
from skrobust._input._periods import Periods
from skrobust._input._rows import take_rows
from skrobust._input._values import as_keys
from skrobust._monitoring._calibration import (
    Calibration,
    effective_weights,
    log_floored,
    probabilities,
)
from skrobust._monitoring._features import (
    Features,
    linear_features,
    named_features,
    screen,
    source_table,
    steady_columns,
)
from skrobust._monitoring._names import MAX_OLD_PERIODS, record_domains
from skrobust._monitoring._new_site import Labelled, MeansRegression, NewSite, replay
from skrobust._monitoring._panel import PAST, Panel, split_by
from skrobust._monitoring._ranking import validated_ranking
from skrobust._monitoring._recalibration import Recalibration
from skrobust._typing import Array, Data, Estimator
from skrobust._validation._functions import read_positive

# Their models have seen each site, and two thirds of the rows.
_SHUFFLED = KFold(3, shuffle=True, random_state=0)
# The folds of whole sites, if a validation's models knew the sites that they tested.
_N_SITE_FOLDS = 3
# The probabilities that the shared calibration is fitted to, and its rows.
_MAX_CELLS, _MAX_ROWS = 2**22, 200_000
# The rows on which the operating point is looked for, and features are chosen.
_MAX_PROBED = 20_000
# Past this many classes, labels cannot tell how each one's coefficients differ.
_MAX_FEATURE_CLASSES = 20
# The shared calibration must gain this many standard errors over the domains. Else one
# wild site among a frozen model's cost the others 18%.
_N_ERRORS = 2.0


class Learnt(NamedTuple):
    """What `fit` learns."""

    recalibration: Recalibration
    cut: Array  # (n_classes,) the class whose logit exceeds its cut most is predicted
    curve: dict[str, Array] | None  # what labels buy


def learn(
    model: Estimator,
    data: TrainingSet,
    record: HeldOut | None,
    features: Sequence[Any] | None,
    max_features: int,
    n_jobs: int | None,
) -> Learnt:
    """Learn from a model, its training set, and the record of its held-out domains."""
    y, n_classes = data.class_index(), len(data.classes)
    weight = np.ones(len(y)) if data.weight is None else data.weight
    probed = (rows := np.flatnonzero(weight))[_sample(len(rows), _MAX_PROBED)]
    X, y, weight = take_rows(data.X, probed), y[probed], weight[probed] / weight.max()
    proba = check_finite_proba(predict_proba(model, X, data.classes))
    cut = find_boundary(model, X, proba, data.classes)
    positive = read_positive(data.classes, event_label(model))

    candidates, limit = Features.none(), max_features if features is None else None
    if features is not None:
        candidates = named_features(X, features, weight)
    elif record is not None and n_classes <= _MAX_FEATURE_CLASSES:
        candidates = linear_features(model, X, weight)

    runner, frozen = Runner("", n_jobs), is_frozen(data.estimator)
    if record is None and not misses_shares(proba, y, weight):
        blank = _calibrate(proba, None, weight, candidates, positive)
        return Learnt(blank.solve(), cut, None)
    seen = record if frozen else None
    if seen is None:
        seen, _ = hold_out(
            data._replace(domains=None), _SHUFFLED, runner, min_domains=1
        )
    blank = _calibrate(seen.proba, seen.y, seen.weight, candidates, positive)
    if is_costly := has_costs(model, X, y, weight):
        cut = blank.calibration.carry(cut)
    if record is None:
        return Learnt(blank.solve(), cut, None)

    if data.domains is None:  # only the record knows them, and only of its rows
        seen = _take(seen, np.isin(seen.rows, record.rows))
    domains = data.domains.take(seen.rows) if data.domains else record_domains(record)
    if not (is_costly or _helps(blank, seen, domains.codes())):
        blank = _calibrate(seen.proba, None, seen.weight, candidates, positive)
    if record.same_sites and record.site is not None and data.domains and not frozen:
        by_site = data._replace(domains=Domains(data.domains.site, None))
        record, _ = hold_out(by_site, _N_SITE_FOLDS, runner, min_domains=1)
    table = None
    if len(candidates.columns):
        table = source_table(model, data.X, candidates.is_raw)
    learnt, curve = _learn_sites(blank, table, seen, domains, record, limit)
    return Learnt(learnt.solve(), cut, curve)


def with_domains(
    data: TrainingSet, record: HeldOut, origin: Mapping[str, Any]
) -> TrainingSet:
    """Return the training set with the domains and weights that its record had."""
    domains, site, periods = data.domains, origin.get("site"), origin.get("periods")
    if domains is None and (site or periods):
        domains = Domains(site and Keys(*site), periods and Periods(*periods))
    elif domains and (domains.periods is None) != (record.period is None):
        domains = domains.varying().otherwise or domains  # as a user's folds read them
    weight = data.weight
    if weight is None and record.weight is not None:
        weight = np.bincount(record.rows, record.weight, len(data.y.codes))
    return data._replace(domains=domains, weight=weight)


def _sample(n_rows: int, most: int) -> Array:
    """Return all rows, or a seeded sample of them."""
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))


def _calibrate(
    proba: Any,
    y: Array | None,
    weight: Array | None,
    features: Features,
    positive: int | None,
) -> Recalibration:
    """Return a model without sites. Given labels, it is calibrated to them."""
    rows = _sample(len(proba), min(_MAX_ROWS, _MAX_CELLS // proba.shape[1]))
    weight = np.ones(len(rows)) if weight is None else weight[rows]
    proba, y = proba[rows], None if y is None else y[rows]
    weight = effective_weights(weight, 0 * rows, y, proba)
    return Recalibration.blank(Calibration.fit(proba, y, weight), features, positive)


def _helps(blank: Recalibration, seen: HeldOut, domain: Array) -> bool:
    """Tell whether the shared calibration helps the domains, not just a wild one."""
    assert seen.proba is not None
    rows = blank.calibration.read(seen.proba, np.empty((len(seen.y), 0)))
    true = np.arange(len(seen.y)), seen.y
    gains = log_floored(probabilities(rows.logits).T[true]) - log_floored(
        seen.proba[true]
    )
    weight = np.ones(len(gains)) if seen.weight is None else seen.weight
    means = np.bincount(domain, weight * gains) / np.bincount(domain, weight)
    return bool(means.mean() * np.sqrt(len(means) - 1) > _N_ERRORS * means.std())


def _learn_sites(
    blank: Recalibration,
    table: Data,
    seen: HeldOut,
    domains: Domains,
    unseen: HeldOut,
    limit: int | None,
) -> tuple[Recalibration, dict[str, Array]]:
    """Return the model of the known sites and of a new one, and the curve of labels.

    `seen` and `unseen` are the records of the two kinds of folds, and `domains` is of
    the rows of `seen`. Up to `limit` of the blank model's features adapt, or else all.
    """
    candidates = features = blank.features
    periods, site = (
        _merged(domains.periods),
        blank.meet(domains.site).find(domains.site, len(seen.y)),
    )
    old = _labelled(blank, seen, site, periods)
    if limit is not None:
        features = _screened(candidates, table, seen.rows, old, limit)
    blank = blank.blank(blank.calibration, features, blank.panel.positive)
    x = features.read(table, max(seen.rows[-1], unseen.rows[-1]) + 1)
    old = old._replace(rows=old.rows._replace(x=x[seen.rows]))
    panel, average, _ = _fit_panel(blank.panel, old, periods)

    if unseen.undertrained is not None and not unseen.undertrained.all():
        unseen = _take(unseen, ~unseen.undertrained[unseen.domain])._replace(
            undertrained=None
        )
    new, curve, tested = _learn_new_site(blank, unseen, x, candidates, table)
    if unseen.period is not None:  # the offsets of forward folds are the periods' own
        new.mean[:, 0] = average[:, 0]
    if unseen.site is None or unseen.undertrained is not None:
        variance = np.maximum(panel.variances, blank.panel.variances)[SITE]
        new = NewSite(average, variance, 0 * average)
    new = replace(new, mean=new.mean - average, marginal=new.marginal - average)

    known = blank.meet(domains.site)
    is_new = np.bincount(site, minlength=len(known.is_new)) == 0
    n_terms = 1 + len(new.regression.centre) if new.regression else 0
    return replace(
        known,
        panel=panel,
        new_site=new,
        is_new=is_new,
        seen=np.zeros((2, len(is_new), n_terms)),
        kind=periods.kind if periods else None,
        n_old_sites=len(tested.spread) - 1 if unseen.site is not None else 0,
        ranking=min(
            filter(None, map(validated_ranking, (panel, tested))), default=None
        ),
    ), curve


def _labelled(
    blank: Recalibration, record: HeldOut, site: Array, periods: Periods | None
) -> Labelled:
    assert record.proba is not None
    weight = np.ones(len(site)) if record.weight is None else record.weight
    rows = blank.calibration.read(record.proba, np.empty((len(site), 0)))
    old = Labelled(rows, record.y, weight, site, periods.codes if periods else 0 * site)
    return old._replace(
        weight=effective_weights(weight, old.cells(), record.y, record.proba)
    )


def _merged(periods: Periods | None) -> Periods | None:
    """Merge many periods into runs, each of which takes its latest one's name."""
    if periods is None or (n_periods := len(periods.time)) <= MAX_OLD_PERIODS:
        return periods
    run = np.arange(n_periods) * MAX_OLD_PERIODS // n_periods
    last = np.bincount(run).cumsum() - 1
    names, time = periods.names[last], periods.time[last]
    return Periods(names, run[periods.codes], time, periods.kind)


def _screened(
    candidates: Features, table: Data, places: Array, old: Labelled, limit: int
) -> Features:
    if limit == 0 or len(candidates.columns) == 0:
        return candidates.take(np.arange(0))
    sample = _sample(len(places), _MAX_PROBED)
    x = candidates.read(take_rows(table, places[sample]), len(sample))
    rows, weight = old.rows.take(sample), old.weight[sample]
    cell, site, period = (
        np.unique(codes[sample], return_inverse=True)[1]
        for codes in (old.cells(), old.site, old.period)
    )
    event, steady = rows.events(old.y[sample]), steady_columns(x, weight, site, period)
    groupings = [codes for codes in (site, period) if codes.any()] or [cell]
    chosen = screen(x[:, steady], rows.logits, event, weight, cell, groupings, limit)
    return candidates.take(steady[chosen])


def _fit_panel(
    blank: Panel, old: Labelled, periods: Periods | None
) -> tuple[Panel, Array, Effects]:
    """Return the panel of some rows, its shared effects' mean and its last levels."""
    when: list[tuple[float, Any]] = [(PAST, None)]
    if periods is not None:
        when = list(zip(periods.time.tolist(), as_keys(periods.names), strict=True))
    panel = blank.with_sites(old.site.max() + 1)
    batches = [
        panel.batch(old.rows.take(own), old.y[own], old.weight[own], old.site[own], *t)
        for own, t in zip(split_by(old.period), when, strict=True)
    ]
    return panel.add(batches).shared_mean()


def _learn_new_site(
    blank: Recalibration, record: HeldOut, x: Array, candidates: Features, table: Data
) -> tuple[NewSite, dict[str, Array], Panel]:
    """Return a new site's prior, the curve of labels, and the panel of these folds."""
    domains = record_domains(record)
    site = domains.site.codes if domains.site else 0 * record.y
    old = _labelled(blank, record, site, periods := _merged(domains.periods))
    old = old._replace(rows=old.rows._replace(x=x[record.rows]))
    panel, mean, last = _fit_panel(blank.panel, old._replace(site=site + 1), periods)

    site_of_cell = np.zeros((cell := old.cells()).max() + 1, np.intp)
    site_of_cell[cell] = site
    before, found = np.zeros((len(mean), len(site_of_cell), mean.shape[1])), None
    if domains.site is None:  # each period as the earlier ones forecast it
        forecasts = [step.forecast for step in panel.filter()]
        before = np.hstack([forecast.mean for forecast in forecasts])
        own = np.hstack([forecast.covariance() for forecast in forecasts])
        prior = Effects(before, own, np.empty((*before.shape, 0)))
    else:
        if table is not None:
            rows = take_rows(table, record.rows)
            found = MeansRegression.fit(candidates, rows, old, panel)
        if found:
            before[..., 0] = found[1][:, site_of_cell]
        prior = Effects.independent(before + mean[:, None], panel.variances[1:].sum(0))
    new = NewSite(mean, panel.site_variance(last), 0 * mean, found and found[0])
    return new, replay(old, panel, prior, before), panel


def _take(record: HeldOut, kept: Array) -> HeldOut:
    """Return the record of some rows. Domains may be left without any."""
    by_row = {
        name: values[kept]
        for name in ("rows", "y", "predicted", "proba", "weight", "domain")
        if (values := getattr(record, name)) is not None
    }
    return record._replace(**by_row)
