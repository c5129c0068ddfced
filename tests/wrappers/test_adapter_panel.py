"""One model at many sites, period after period: predictions, alarms and the report."""

import pickle
import warnings
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sites import make_sites
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skrobust import DomainAdapter
from skrobust._input._periods import read_periods
from skrobust._monitoring._calibration import effective_weights
from skrobust._monitoring._features import screen, steady_columns
from skrobust._monitoring._names import MAX_OLD_PERIODS, warn_of_odd_steps
from skrobust._monitoring._panel import Period
from skrobust._monitoring._pooled import pooled_calibration
from skrobust.inspection import validate_domains

LOGISTIC = LogisticRegression(solver="newton-cholesky")
N_SITES = 12
OFFSETS = np.linspace(-1, 1, N_SITES)


class Batch(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    site: np.ndarray
    period: np.ndarray
    risk: np.ndarray

    def take(self, rows):
        return Batch(*(part[rows] for part in self))


def draw(periods, n_rows=100, shift=0.0, base=-1.0, effect=1.2, seed=0):
    rng = np.random.default_rng([seed, *periods])
    site, period = (
        g.ravel().repeat(n_rows) for g in np.meshgrid(range(N_SITES), periods)
    )
    X = rng.normal(size=(len(site), 2))
    risk = expit(X @ [effect, 0.5] + base + (OFFSETS + shift)[site])
    return Batch(X, 1 * (rng.random(len(site)) < risk), site, period, risk)


def fit(rows, estimator=LOGISTIC):
    model = DomainAdapter(estimator, cv=2)
    return model.fit(rows.X, rows.y, rows.site, sample_period=rows.period)


def adapt(model, rows):
    return model.adapt(
        rows.X, rows.y, sample_domain=rows.site, sample_period=rows.period
    )


def risks(model, rows):
    return model.predict_proba(rows.X, sample_domain=rows.site)[:, 1]


def alarms(model, period=None):
    report = model.report(period)
    return report["domain"][report["alarm"]].tolist()


def only(site, shift):
    return shift * (np.arange(N_SITES) == site)


OLD, NEW = draw(range(5)), draw([5])


@pytest.fixture(scope="module")
def fitted():
    return fit(OLD)


def test_the_labels_of_fit_correct_each_known_site(fitted):
    assert abs(risks(fitted, NEW) - NEW.risk).mean() < 0.025
    assert abs(fitted.predict_proba(NEW.X)[:, 1] - NEW.risk).mean() > 0.07
    assert_array_equal(
        fitted.predict(NEW.X, sample_domain=NEW.site), risks(fitted, NEW) > 0.5
    )
    assert clone(fitted) is not fitted


@pytest.mark.parametrize("same_sites", [False, True])
def test_a_model_with_the_site_as_a_feature_is_not_corrected_twice(same_sites):
    old, new = (r._replace(X=np.c_[r.X, np.eye(N_SITES)[r.site]]) for r in (OLD, NEW))
    where = {"sample_domain": old.site, "sample_period": old.period}
    record = validate_domains(LOGISTIC, *old[:2], **where, cv=3, same_sites=same_sites)
    model = DomainAdapter(LOGISTIC).fit(*old[:2], validation=record)
    assert abs(risks(model, new) - model.predict_proba(new.X)[:, 1]).mean() < 0.015
    # A new site still differs as much as the old ones did.
    rows = NEW.take(NEW.site == 11)._replace(site="new")
    rows = rows._replace(X=np.pad(rows.X, [(0, 0), (0, N_SITES)]))
    assert abs(risks(adapt(model, rows), rows) - rows.risk).mean() < 0.07


def test_it_follows_shared_drift_and_a_sites_own(fitted):
    model = fitted
    for period in range(5, 12):
        rows = draw([period], shift=0.2 * (period - 4) + only(3, 1.5))
        error, model = abs(risks(model, rows) - rows.risk), adapt(model, rows)
    assert error.mean() < 0.06
    assert error[rows.site == 3].mean() < 0.09
    unknown = model.predict_proba(rows.X, sample_domain="new")[:, 1]
    assert abs(unknown.mean() - rows.risk.mean()) < 0.08


def test_labels_may_be_late_missing_and_in_any_order(fitted):
    rows = draw([5, 6, 7], 40, shift=0.5 + only(3, 1))
    once, model = adapt(fitted, rows), adapt(fitted, rows._replace(y=None))
    for part in rows.period == 7, (rows.period < 7) & (rows.y == 1):
        model = adapt(model, rows._replace(y=np.where(part, rows.y, np.nan)))
    model = adapt(model, rows.take((rows.period < 7) & (rows.y == 0)))
    assert model.label_weight_ == once.label_weight_ == len(rows.y)
    assert_allclose(risks(model, NEW), risks(once, NEW), atol=0.005)
    for name in "n_labels", "observed_expected":
        assert_allclose(model.report(6)[name], once.report(6)[name])


@pytest.mark.parametrize(
    "hold",
    [
        list,
        pl.Series,
        pa.array,
        lambda y: pd.Series(y, dtype="Int64"),
        lambda y: pd.Series(y, dtype="category"),
        lambda y: np.ma.masked_invalid(np.array(y, float)),
    ],
)
def test_gaps_in_any_container(fitted, hold):
    known = np.arange(len(NEW.y)) % 3 > 0
    gappy = hold([y if k else None for y, k in zip(NEW.y.tolist(), known, strict=True)])
    found, expected = (
        adapt(fitted, NEW._replace(y=gappy)),
        adapt(fitted, NEW.take(known)),
    )
    assert_allclose(risks(found, NEW), risks(expected, NEW))


def test_an_unknown_site_is_a_new_one_and_so_are_rows_without_a_site(fitted):
    model, X = adapt(fitted, NEW), NEW.X[:50]
    assert_allclose(model.predict_proba(X, sample_domain=99), model.predict_proba(X))
    named = model.adapt(X, np.ones(50), sample_domain=99)
    assert named.predict_proba(X, sample_domain=99)[:, 1].mean() > 0.7
    assert named.predict_proba(X)[:, 1].mean() < 0.45
    assert named.report()["domain"].tolist() == [*range(N_SITES), 99]


@pytest.mark.parametrize(
    ("known", "given"),
    [
        (7, "7"),
        ("007", 7),
        (7, "7.0"),
        ("north", b"north"),
        (6.8, np.float32(6.8)),
        (True, "True"),
    ],
)
def test_a_name_that_differs_only_in_type_is_refused(known, given):
    model = DomainAdapter(LOGISTIC).fit(*OLD[:2]).adapt(*NEW[:2], sample_domain=known)
    for method in model.predict, model.adapt, model.check:
        with pytest.raises(ValueError, match="only in type"):
            method(NEW.X, sample_domain=[given] * len(NEW.y))


def test_equal_names_are_one_site_in_any_container(fitted):
    for site in NEW.site * 1.0, pl.Series(NEW.site), pd.Categorical(NEW.site):
        assert_array_equal(risks(fitted, NEW._replace(site=site)), risks(fitted, NEW))


def test_a_name_in_another_case_is_refused():
    model = DomainAdapter(LOGISTIC).fit(*OLD[:2]).adapt(*NEW[:2], sample_domain="ATL")
    with pytest.raises(ValueError, match="'ATL' only in case or spaces"):
        model.predict(NEW.X, sample_domain="atl ")


@pytest.mark.parametrize(("period", "word"), [(90, "further"), (5.1, "closer")])
def test_a_period_out_of_step_draws_a_warning(fitted, period, word):
    with pytest.warns(UserWarning, match=f"holds {period}, which lies far {word}"):
        adapt(fitted, NEW._replace(period=np.r_[period, NEW.period[1:]]))


def test_close_numbers_are_different_sites():
    model = DomainAdapter(LOGISTIC).fit(*OLD[:2])
    for site in 250100.35, 250100.25 + 0.05, 7.0000001, 7.0000002:
        model = model.adapt(NEW.X[:5], NEW.y[:5], sample_domain=site)
    assert len(model.report()["domain"]) == 4


def test_a_batch_of_one_date_keeps_its_sites(fitted):
    def columns(rows):
        return pd.DataFrame(
            {"site": rows.site, "day": pd.to_datetime(rows.period, unit="D")}
        )

    model = DomainAdapter(LOGISTIC, cv=2).fit(*OLD[:2], columns(OLD))
    assert_allclose(risks(model, NEW._replace(site=columns(NEW))), risks(fitted, NEW))
    assert model.check(NEW.X, sample_domain=columns(NEW)).unusual == []
    report = model.adapt(*NEW[:2], sample_domain=columns(NEW)).report()
    assert report["domain"].tolist() == list(range(N_SITES))


def test_periods_of_several_columns_get_one_way_out():
    model = fit(OLD._replace(period=np.c_[OLD.period // 2, OLD.period % 2]))
    for period in 5, np.c_[NEW.period // 2, NEW.period % 2]:
        with pytest.raises(ValueError, match="Give both fit and adapt one column"):
            adapt(model, NEW._replace(period=period))


def test_periods_keep_their_axis_between_calls(fitted):
    months = pd.period_range("2024-01", periods=6, freq="M")
    expected = risks(adapt(fitted, NEW), NEW)
    model = fit(OLD._replace(period=months.astype(str)[OLD.period]))
    for period in "2024-06", months[5], pd.Timestamp("2024-06-01"):
        adapted = adapt(model, NEW._replace(period=period))
        assert_allclose(risks(adapted, NEW), expected, atol=0.005)
        assert_array_equal(adapted.report("2024-06")["n_labels"], 100)
    with pytest.raises(ValueError, match=r"holds numbers.* periods are dates"):
        adapt(model, NEW)
    with pytest.raises(ValueError, match="none of the model's, which are from 2024-01"):
        model.report("2030-01")
    with pytest.raises(ValueError, match="at most 2,000 periods"):
        adapt(fitted, draw([5, 6])._replace(period=np.arange(2400)))


def test_categories_must_keep_their_places():
    def seasons(codes, names):
        return pd.Categorical.from_codes(codes, list(names), ordered=True)

    model = fit(OLD._replace(period=seasons(OLD.period, "edcba")))
    assert adapt(model, NEW._replace(period=seasons(NEW.period, "edcbaz"))).report("z")
    with pytest.raises(ValueError, match="must start with the earlier calls'"):
        adapt(model, NEW._replace(period=seasons(0 * NEW.period, "z")))


@pytest.mark.parametrize("given", [(), ("site",), ("period",)])
def test_sites_and_periods_may_first_come_in_adapt(given):
    site, period = (getattr(OLD, k) if k in given else None for k in ("site", "period"))
    model = DomainAdapter(LOGISTIC, cv=2).fit(*OLD[:2], site, sample_period=period)
    model = adapt(model, NEW._replace(period=None))
    model = adapt(model, draw([6, 7, 8]))
    assert abs(risks(model, NEW) - NEW.risk).mean() < 0.035
    found = model.estimate(NEW.X, sample_domain=NEW.site, confidence=0.99)
    assert found.low < model.score(*NEW[:2], sample_domain=NEW.site) < found.high


def test_sites_pass_through_a_pipeline(fitted):
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), DomainAdapter(LOGISTIC, cv=2))
        pipeline.fit(*OLD[:2], sample_domain=OLD.site, sample_period=OLD.period)
        scaled = NEW._replace(X=pipeline[0].transform(NEW.X))
        for last in pipeline[-1], adapt(pipeline[-1], scaled):
            served = make_pipeline(pipeline[0], last)
            assert_array_equal(risks(served, NEW), risks(last, scaled))
            right = served.predict(NEW.X, sample_domain=NEW.site) == NEW.y
            assert served.score(*NEW[:2], sample_domain=NEW.site) == right.mean()


def test_class_weights_keep_their_operating_point_at_each_site():
    old, new = draw(range(4), 200, base=-3), draw([4], 200, base=-3)
    model = fit(old, clone(LOGISTIC).set_params(class_weight="balanced"))
    assert_allclose(risks(model, new).mean(), new.risk.mean(), rtol=0.1)
    alerts = model.predict(new.X, sample_domain=new.site)
    assert np.mean(alerts == (new.risk > old.y.mean())) > 0.93


def test_each_period_has_its_own_scale_of_weights(fitted):
    rows = draw([5, 6, 7])
    rows = rows.take((rows.period < 7) | (np.arange(len(rows.y)) % 20 == 0))
    given = {"sample_domain": rows.site, "sample_period": rows.period}
    weight = np.where(rows.period == 7, 20, 1)
    found = fitted.adapt(rows.X, rows.y, weight, **given)
    assert_allclose(risks(found, NEW), risks(adapt(fitted, rows), NEW), 1e-5)


@pytest.mark.parametrize("n_rows", [1, 3])
def test_thinned_non_events_are_weighted_back_in_tiny_cells(n_rows):
    rng, cell = np.random.default_rng(0), np.arange(600).repeat(n_rows)
    y = 1 * (rng.random(len(cell)) < 0.3)
    weight, proba = np.where(y, 1.0, 20), np.tile([0.98, 0.02], (len(y), 1))
    found = effective_weights(weight, cell, y, proba)
    assert_allclose(found / weight, found[0] / weight[0], 1e-4)


def test_weights_that_differ_within_a_class_are_kept_in_small_cells():
    rows, rng = draw(range(300), 20, base=-4), np.random.default_rng(0)
    weight = np.where((rows.y == 1) | (rows.X[:, 0] > 1), 1.0, 10)
    weight *= rng.random(len(weight)) < 1 / weight
    cell, proba = rows.site + N_SITES * rows.period, np.c_[1 - rows.risk, rows.risk]
    found = effective_weights(weight, cell, rows.y, proba)
    assert_allclose(found @ rows.y, found @ rows.risk, rtol=0.07)


def test_weights_near_zero_count_about_as_zero_does():
    is_out = (NEW.site == 0) & (np.arange(len(NEW.y)) % 2 == 0)
    proba = np.c_[1 - NEW.risk, NEW.risk]
    found = effective_weights(np.where(is_out, 1e-12, 1), NEW.site, NEW.y, proba)
    assert_allclose(found, ~is_out, atol=0.15)


def test_weights_of_one_class_alone_draw_a_warning(fitted):
    rows = NEW.take(NEW.y == 0)
    with pytest.warns(UserWarning, match="all of one class"):
        fitted.adapt(rows.X, rows.y, np.full(len(rows.y), 10))


def test_months_of_small_thinned_sites_keep_their_prevalence():
    rows, rng = draw(range(6), 400, base=-5), np.random.default_rng(0)
    rows = rows._replace(site=np.arange(len(rows.y)) % 4800 // 30)
    model = fit(rows.take(rows.period < 3))
    thin = rows.take((rows.y == 1) | (rng.random(len(rows.y)) < 1 / 20))
    for period in 3, 4, 5:
        X, y, site, *_ = thin.take(thin.period == period)
        weight = np.where(y, 1, 20)
        model = model.adapt(X, y, weight, sample_domain=site, sample_period=period)
    assert_allclose(risks(model, rows).mean(), rows.risk.mean(), rtol=0.25)


def test_many_classes_at_known_sites():
    X, y, site = make_sites(8, 600, 5)
    period, old = np.arange(len(y)) % 4, np.arange(len(y)) % 4 < 3
    model = fit(Batch(X, y, site, period, y).take(old))
    found = log_loss(y[~old], model.predict_proba(X[~old], sample_domain=site[~old]))
    assert found < 0.9 * log_loss(y[~old], model.predict_proba(X[~old]))
    y = np.where((site == 2) & (X[:, 2] > 0), 4, y)
    report = adapt(model, Batch(X, y, site, period, y).take(~old)).report()
    assert report["reason"][report["alarm"]].tolist() == [
        "more of class 4 than forecast"
    ]


def test_the_pickle_does_not_grow_with_the_rows(fitted):
    few, many = (adapt(fitted, draw([5], n))._state for n in (200, 2000))
    assert len(pickle.dumps(few)) == len(pickle.dumps(many))


@pytest.mark.parametrize("has_sites", [False, True])
def test_a_feature_that_moves_with_the_seasons_does_not_adapt(has_sites):
    rows, rng = draw(range(12)), np.random.default_rng(0)
    season = 2 * np.sin(np.pi * rows.period / 12)
    X = rows.X + np.outer(season - 1, [1, 0])
    # Each effect differs between periods. The first one's is of the day's anomaly.
    slopes = 1 + np.cos(rows.period)
    y = slopes * rows.X.sum(axis=1) + rng.logistic(size=len(X)) > 1
    old, site = rows.period < 8, rows.site if has_sites else None
    model = DomainAdapter(LOGISTIC, cv=2)
    model.fit(
        X[old],
        y[old],
        site if site is None else site[old],
        sample_period=rows.period[old],
    )
    assert model.adapted_features_.tolist() == [1]


def test_many_small_sites_let_in_only_the_feature_that_differs():
    rng, site = np.random.default_rng(0), np.arange(20_000) // 7
    x = rng.normal(size=(len(site), 10))
    slope = rng.normal(size=site.max() + 1)[site]
    y = slope * x[:, 4] + rng.logistic(size=len(site)) > 0
    ones = np.ones(len(site))
    assert screen(x, 0 * ones[None], y[None], ones, site, [site], 5).tolist() == [4]


def test_periods_of_few_rows_are_not_taken_for_seasons():
    rng, period = np.random.default_rng(0), np.arange(1200) // 3
    x = rng.normal(size=(1200, 3)) + np.outer(np.sin(period / 40), [0, 0.2, 1])
    assert steady_columns(x, np.ones(1200), 0 * period, period).tolist() == [0, 1]


def test_two_passing_sites_do_not_overrule_the_lasting_ones():
    rows = draw(range(4))
    for site, period, shift in (0, 0, -2), (1, 3, 2):
        rows = rows.take((rows.site != site) | (rows.period == period))
        rows.X[rows.site == site] += 2 * shift
    steady = steady_columns(rows.X, np.ones(len(rows.y)), rows.site, rows.period)
    assert steady.tolist() == [0, 1]


def test_a_column_is_steady_if_it_is_so_within_each_site():
    rows = draw(range(8), 20)
    rows = rows.take((rows.site < 6) | (rows.period > 3))  # half of the sites open late
    opposite_seasons = np.sin(rows.period) * (-1) ** rows.site
    x = rows.X + np.c_[3 * (rows.site >= 6), opposite_seasons]
    assert steady_columns(x, np.ones(len(x)), rows.site, rows.period).tolist() == [0]


@pytest.mark.parametrize("sites_last", [True, False])
def test_seasons_show_in_small_weighted_cells_and_in_sites_of_one_period(sites_last):
    rng, (period, site) = (
        np.random.default_rng(0),
        np.divmod(np.arange(12_000) // 3, 400),
    )
    x = rng.normal(size=(len(site), 2)) + np.outer(np.sin(period), [0, 1])
    site += 400 * period * (not sites_last)
    period[::100] = 0  # a few stray rows
    weight = rng.lognormal(size=len(site))
    assert steady_columns(x, weight, site, period).tolist() == [0]


def test_an_effect_that_turns_with_the_seasons_is_not_carried_into_the_next():
    rows, rng = draw(range(12), 30), np.random.default_rng(0)
    effects = np.c_[1.5 * np.sin(np.pi * (rows.period - 3) / 6), np.ones(len(rows.y))]
    y = np.vecdot(rows.X, effects) + rng.logistic(size=len(rows.y)) > 0
    old, late = rows.period < 8, rows.period > 9
    model = DomainAdapter(LOGISTIC, cv=2)
    model.fit(rows.X[old], y[old], sample_period=rows.period[old])
    assert 0 in model.adapted_features_
    X, y = rows.X[late], y[late]
    before, after = (log_loss(y, m.predict_proba(X)) for m in (model, model.adapt(X)))
    assert after < 1.1 * before


def test_a_new_site_is_as_far_out_as_the_old_ones_have_drifted():
    rows, rng = draw(range(8)), np.random.default_rng(0)
    offset = OFFSETS[rows.site] * (rows.period / 4 - 1)  # the old ones were there
    y = rng.random(len(offset)) < expit(logit(rows.risk) + offset)
    effects = fit(rows._replace(y=y))._get_recalibration("adapt").effects
    assert_allclose(np.sqrt(effects.covariance()[0, 0, 0, 0]), 2 * OFFSETS.std(), 0.2)


def test_the_report_counts_the_events_of_either_class(fitted):
    rows = draw([6], shift=2.0 * (np.arange(N_SITES) == 3))
    model = adapt(fitted, rows)
    found, usual = model.report(pos_label=0), model.report()
    expected = np.bincount(rows.site, fitted.predict_proba(rows.X)[:, 0])
    assert_allclose(
        found["observed_expected"], np.bincount(rows.site, 1 - rows.y) / expected
    )
    assert_array_equal(found["alarm"], usual["alarm"])
    assert found["reason"][3].startswith("fewer of class 0")
    assert "Events of class 0" in repr(found)
    assert repr(model.report(pos_label=1)) == repr(usual)
    with pytest.raises(ValueError, match="matches no class"):
        model.report(pos_label="0")
    with pytest.raises(ValueError, match="only with two classes"):
        DomainAdapter(LOGISTIC, cv=2).fit(*make_sites(n_classes=3)).report(pos_label=0)


def test_shocks_that_all_sites_share_promise_nothing_and_cost_nothing():
    ratios = []
    for seed in range(4):
        rng, month = np.random.default_rng(seed), np.arange(16).repeat(1000)
        X, site = rng.normal(size=(len(month), 2)), np.arange(len(month)) % 20
        logits = X @ [1, 0.5] + rng.normal(0, 0.7, 16)[month]
        old = Batch(X, rng.random(len(X)) < expit(logits), site, month, X).take(
            month < 6
        )
        model, new = fit(old), Batch(X, expit(logits), site, month, X).take(month >= 6)
        before, after = (
            -np.mean(np.log(m.predict_proba(new.X)) * np.c_[1 - new.y, new.y])
            for m in (model, model.adapt(new.X[:50]))
        )
        ratios.append([model.label_curve_["log_loss_ratio"][0], after / before])
    assert_allclose(np.mean(ratios, axis=0), 1, atol=0.02)


class TestTheReport:
    def test_its_columns(self, fitted):
        report = adapt(fitted, NEW).report()
        names = ["domain", "n_labels", "observed_expected", "low", "high"]
        assert list(report) == [*names, "alarm", "reason"]
        expected = np.bincount(NEW.site, fitted.predict_proba(NEW.X)[:, 1])
        assert_allclose(
            report["observed_expected"], np.bincount(NEW.site, NEW.y) / expected
        )
        truth = np.bincount(NEW.site, NEW.risk) / expected
        assert np.mean((report["low"] < truth) & (truth < report["high"])) > 0.8
        assert pd.DataFrame(report).shape == pl.DataFrame(report).shape == (N_SITES, 7)
        assert report.needs_refit is False

    @pytest.mark.parametrize(("n_rows", "base"), [(100, -1), (15, -4)])
    def test_sound_periods_seldom_alarm(self, n_rows, base):
        model = fit(draw(range(5), 100, base=base))
        model = adapt(model, draw(range(5, 35), n_rows, base=base))
        reports = [model.report(period) for period in range(5, 35, 2)]
        assert sum(report["alarm"].any() for report in reports) <= 1
        assert not any(report.needs_refit for report in reports)

    @pytest.mark.parametrize(("n_periods", "least"), [(1, 5), (5, 3)])
    def test_a_site_whose_odds_triple_is_named(self, fitted, n_periods, least):
        n_named = 0
        for site in range(1, N_SITES, 2):
            rows = draw(
                range(5, 5 + n_periods), 250 // n_periods, only(site, np.log(3))
            )
            report = (model := adapt(fitted, rows)).report()
            assert set(report["domain"][report["alarm"]]) <= {site}
            n_named += report["reason"][site].startswith("more of class 1 than")
        assert n_named >= least
        assert alarms(model, 4) == []

    def test_a_site_where_the_model_stops_ranking_is_named(self, fitted):
        rows = draw([5], 250)
        rows.y[rows.site == 4] = rows.y[rows.site == 4][::-1]
        assert alarms(model := adapt(fitted, rows)) == [4]
        assert "flatter" in model.report()["reason"][4]

    @pytest.mark.parametrize("n_sites", [2, N_SITES])
    def test_a_shock_that_all_share_names_no_site(self, fitted, n_sites):
        rows = draw([5], 500, shift=1.5)
        model = adapt(fitted, rows.take(rows.site < n_sites))
        assert alarms(model) == []
        assert not adapt(model, draw([6], shift=1.5)).report().needs_refit

    def test_one_large_site_does_not_put_the_others_at_fault(self, fitted):
        rows = draw([5], 3000, only(0, 2))
        rows = rows.take((rows.site == 0) | (np.arange(len(rows.y)) % 10 == 0))
        assert alarms(adapt(fitted, rows.take(rows.site < 4))) == [0]

    def test_a_vanished_effect_calls_for_a_refit_after_two_periods(self, fitted):
        first = adapt(fitted, draw([5], effect=0))
        second = adapt(first, draw([6], effect=0))
        assert (first.report().needs_refit, second.report().needs_refit) == (
            False,
            True,
        )
        assert "Refit the model" in repr(second.report())
        waiting = adapt(second, draw([7])._replace(y=None))
        assert waiting.report().needs_refit
        assert not adapt(waiting, draw([7])).report().needs_refit

    def test_a_large_new_site_with_a_narrow_case_mix_calls_for_no_refit(self, fitted):
        rng, period = np.random.default_rng(0), np.arange(6000) % 2 + 5
        X = rng.normal(0, 0.4, (len(period), 2))
        y = rng.random(len(X)) < expit(X @ [1.2, 0.5] - 1)
        model = adapt(fitted, draw([5, 6]))
        model = model.adapt(X, y, sample_domain="new", sample_period=period)
        assert not model.report().needs_refit

    def test_sites_that_each_wander_seldom_alarm(self):
        n_alarms = 0
        for seed in range(12):
            walks = np.random.default_rng(seed).normal(0, 0.25, (9, N_SITES)).cumsum(0)
            parts = [draw([t], shift=walk, seed=seed) for t, walk in enumerate(walks)]
            rows = Batch(*map(np.concatenate, zip(*parts, strict=True)))
            n_alarms += bool(alarms(adapt(DomainAdapter(LOGISTIC).fit(*OLD[:2]), rows)))
        assert n_alarms <= 2

    def test_events_that_all_sites_lose_are_noted(self, fitted):
        sound = repr(adapt(fitted, NEW).report())
        assert "The AUC within sites is 0.7" in sound
        assert "check the labels" not in " ".join(sound.split())
        lost = NEW._replace(y=NEW.y * (np.arange(len(NEW.y)) % 10 < 3))
        found = " ".join(repr(adapt(fitted, lost).report()).split())
        assert 0.25 < float(found.split("All sites with a past: ")[1][:4]) < 0.35
        assert "check the labels" in found

    def test_sites_that_open_are_no_change_of_the_others(self, fitted):
        opened = draw([5], 300, shift=1.5)
        model = adapt(adapt(fitted, NEW), opened._replace(site=opened.site + N_SITES))
        assert model.report()._notes[0] == adapt(fitted, NEW).report()._notes[0]
        alone = adapt(fitted, opened._replace(site=opened.site + N_SITES)).report()
        assert alone._notes[0] == fitted.report()._notes[0]

    def test_a_small_sample_that_lost_its_events_is_noted(self, fitted):
        rows = draw([5], 10)
        note = adapt(fitted, rows._replace(y=0 * rows.y)).report()._notes[0]
        assert "0.00 in period 5" in note
        assert "check the labels" in note

    def test_one_early_label_does_not_clear_the_note(self, fitted):
        model = adapt(fitted, NEW._replace(y=NEW.y * (np.arange(len(NEW.y)) % 10 < 3)))
        note = adapt(model, draw([6]).take([0])).report()._notes[0]
        assert "in period 5 (1,200 labels)" in note
        assert "check the labels" in note
        assert "check the labels" not in adapt(model, draw([6])).report()._notes[0]

    @pytest.mark.parametrize("n_earlier", [1, 2, 3])
    def test_a_short_past_is_named(self, n_earlier):
        rows = draw(range(n_earlier + 1))
        note = adapt(DomainAdapter(LOGISTIC).fit(*OLD[:2]), rows).report()._notes[0]
        assert ("too short" in note) == (n_earlier < 3)

    def test_a_class_that_all_sites_lose_is_named(self):
        rng, (period, site) = np.random.default_rng(0), np.indices((8, 5))
        period, site = period.repeat(300), site.repeat(300)
        X = rng.normal(size=(len(site), 2))
        y = np.argmax(np.c_[X + 1, 0 * X - 1] + rng.gumbel(size=(len(X), 4)), axis=1)
        rows = Batch(X, y, site, period, y)
        model, new = fit(rows.take(period < 7)), rows.take(period == 7)
        assert "check the labels" not in adapt(model, new).report()._notes[0]
        report = adapt(model, new._replace(y=new.y.clip(max=2))).report()
        assert "The rate of class 2, 3 is beyond" in report._notes[0]

    def test_a_change_at_all_sites_is_noted_for_either_class(self):
        model = adapt(fit(draw(range(6), 200, base=-4)), draw([6], 200, base=-3.3))
        for event in 0, 1:
            assert "check the labels" in model.report(pos_label=event)._notes[0]

    def test_equal_periods_have_equal_ratios_however_rare_the_events(self):
        rows = draw([0], 30, base=-5)
        model = DomainAdapter(LOGISTIC).fit(*OLD[:2])
        for period in range(3):
            model = adapt(model, rows._replace(period=period))
        ratio = rows.y.sum() / model.estimator_.predict_proba(rows.X)[:, 1].sum()
        assert model.report()._notes[0].count(f"{ratio:.2f}") == 2

    @staticmethod
    def pooled(sizes, observed, expected):
        """Take arrays that broadcast to (n_periods, n_sites)."""
        totals = np.stack(np.broadcast_arrays(sizes, sizes, observed, expected), axis=1)
        sites = np.arange(totals.shape[-1])
        labels = SimpleNamespace(count=[None])  # two classes need only the totals
        periods = [Period(0, None, sites, labels, 1.0 * one, {}) for one in totals]
        found = pooled_calibration(periods)
        return *found.ratios, found.is_beyond[0]

    def test_a_site_with_one_earlier_label_hides_no_change(self):
        sizes, observed = np.full((7, 10), 100), np.full((7, 10), 20)
        sizes[:-1, 0], observed[:-1, 0], observed[-1] = np.arange(6) == 5, 0, 10
        latest, before, is_beyond = self.pooled(sizes, observed, 0.2 * sizes)
        assert_allclose([latest, before], [0.5, 1], atol=0.01)
        assert is_beyond

    @pytest.mark.parametrize(("n_earlier", "usual"), [(3, 20), (4, 3), (6, 1)])
    @pytest.mark.parametrize("is_flipped", [False, True])
    def test_the_loss_of_all_events_is_noted(self, n_earlier, usual, is_flipped):
        counts = np.full((2, n_earlier + 1, 10), usual)
        counts[0, -1] = 0
        assert self.pooled(200, *(200 - counts if is_flipped else counts))[2]

    @pytest.mark.parametrize(
        ("events", "is_noted"),
        [
            ([40, 0, *[40] * 8, 20], True),  # after an outage
            ([*[40] * 6, 12, 12, 12], True),  # a fault's third month
            ([*[40] * 40, *[80] * 8], False),  # a change that has lasted
        ],
    )
    def test_earlier_faults_are_no_part_of_the_baseline(self, events, is_noted):
        assert self.pooled(200, np.c_[events] * np.ones(10), 40)[2] == is_noted

    def test_riskier_rows_at_a_steady_odds_ratio_are_no_change(self):
        risk = np.c_[[*[0.05] * 12, 0.15]] * np.ones(10)
        assert not self.pooled(500, 500 * expit(logit(risk) + 0.7), 500 * risk)[2]

    @pytest.mark.parametrize("events", [0, 100])
    def test_a_site_of_certain_predictions_is_calibrated(self, events):
        counts = np.tile([20, events], (6, 1))
        assert_allclose(self.pooled(100, counts, counts), [1, 1, False])

    @pytest.mark.parametrize("world", ["tiny first", "turnover", "tiny sites"])
    def test_the_note_on_all_sites_is_seldom_false(self, world):
        rng, lived = np.random.default_rng(0), np.arange(16) // 2 - np.c_[:7]
        sizes, shock = {
            "tiny first": (np.c_[[1, *[400] * 6]] * np.ones(5, int), 0),
            "turnover": (500 * np.isin(lived, [0, 1]), 0.3),
            "tiny sites": (np.ones((4, 2000), int), 0),
        }[world]
        found = []
        for _ in range(200):
            risk = expit(rng.normal(-2, shock, (len(sizes), 1)))
            found.append(
                self.pooled(sizes, rng.binomial(sizes, risk), sizes * expit(-2))
            )
        latest, before, is_beyond = np.mean(found, axis=0)
        assert_allclose(latest, before, rtol=0.07)
        assert is_beyond < 0.1

    def test_one_site_that_sends_its_labels_first_does_not_speak_for_all(self):
        rng, sizes = np.random.default_rng(0), np.full((9, 20), 300)
        sizes[-1, 1:] = 0
        risks = expit(rng.normal(0, 0.3, (200, *sizes.shape)))
        found = [self.pooled(sizes, rng.binomial(sizes, p), sizes / 2) for p in risks]
        assert np.mean(found, axis=0)[2] < 0.12  # the variance rests on few periods

    def test_a_silent_site_is_named_with_its_period(self, fitted):
        report = adapt(fitted, NEW.take(NEW.site != 7)).report()
        assert "The latest labels are of period 4 at 7." in repr(report)

    def test_an_alarm_waits_for_late_labels_and_then_expires(self, fitted):
        model = adapt(fitted, draw([5], 250, only(3, 2)))
        model = adapt(model, draw([6])._replace(y=None))
        assert (alarms(model), alarms(model, 6)) == ([3], [])
        assert_array_equal(model.report(6)["n_labels"], 0)
        rows = draw([6, 7, 8])
        assert alarms(adapt(model, rows.take(rows.site != 3))) == []

    def test_a_feed_is_held_against_its_own_sites_past(self):
        def with_distance(rows, factor=1.0):
            miles = np.random.default_rng(0).lognormal(rows.site / 2, 0.3)
            miles[rows.site == 4] *= factor
            return rows._replace(X=np.c_[rows.X, miles])

        model, rows = fit(with_distance(OLD)), with_distance(NEW, 1.61)
        assert list(model.check(rows.X, sample_domain=rows.site).by_domain) == [4]
        model = adapt(model, rows._replace(y=None))
        assert model.report()["reason"][4].startswith("x2: ")
        assert alarms(model) == alarms(adapt(model, rows.take(slice(5)))) == [4]
        assert alarms(adapt(model, with_distance(draw([6])))) == []

    def test_it_prints_and_plots_names_as_text(self):
        plt = pytest.importorskip("matplotlib.pyplot")
        names = np.array([f"<b>${k}^^$" for k in range(N_SITES)])
        model = fit(OLD._replace(site=names[OLD.site]))
        rows = draw([5], 250, only(3, 2))
        report = adapt(model, rows._replace(site=names[rows.site])).report()
        assert "<b>" not in report._repr_html_()
        assert next(t for t in repr(report).splitlines() if "<b>" in t).startswith(
            names[3]
        )
        assert report.plot().images[0].get_array().shape == (N_SITES, 6)
        ax = report.plot(names[3])
        row = report["domain"].tolist().index(names[3])
        assert ax.lines[1].get_ydata()[-1] == report["observed_expected"][row]
        for number in plt.get_fignums():
            plt.figure(number).draw_without_rendering()
        plt.close("all")
        with pytest.raises(ValueError, match="no site of this report"):
            report.plot("nowhere")

    def test_it_needs_labels_or_sites(self):
        with pytest.raises(ValueError, match="report needs sites"):
            DomainAdapter(LOGISTIC).fit(*OLD[:2]).report()


def test_the_next_day_after_years_of_merged_days_is_no_slip():
    known = np.linspace(0, 1800, MAX_OLD_PERIODS).round()
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_of_odd_steps(read_periods([1801], 1), known)
        warn_of_odd_steps(read_periods([1801], 1), known[-10:])
    assert len(caught) == 1
