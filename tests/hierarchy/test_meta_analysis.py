"""The model of one number, against dense algebra, quadrature and known truths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

from skrobust._hierarchy import _meta_analysis as model
from skrobust._hierarchy._counts import (
    effective_counts,
    poisson_dispersion,
    relative_weights,
)
from skrobust._hierarchy._families import POSITIVE, SHARE, UNBOUNDED, family_of
from skrobust._hierarchy._meta_analysis import Layout, forecast

LEVELS = [0.05, 0.5, 0.9]


@pytest.mark.parametrize("same_sites", [False, True])
def test_given_the_variances_it_is_generalised_least_squares(same_sites):
    rng, variances = np.random.default_rng(0), np.array([0.3, 0.4, 0.1, 0.05, 0.2])
    site, time = np.array(np.nonzero(rng.random((5, 6)) < 0.7))
    time, rows = np.array([0, 1, 2, 3, 5, 9])[time], np.full(len(site), 10)
    estimate, size = rng.normal(size=len(site)), rng.uniform(1, 20, len(site))
    layout = Layout(site, time, rows * (1 + site) ** same_sites)
    table = model._tabulate(estimate, size, family_of(UNBOUNDED), layout)
    start = np.zeros(table.size.shape)
    both = np.array([variances, 2 * variances])
    known = np.arange(5) if same_sites else None
    log_likelihood, mean, sd = model._laplace(table, both, start, known)

    sites, times = np.append(site, 2 if same_sites else 5), np.append(time, 10)
    z, same_site = np.append(table.log_rows, 0)[sites], np.equal.outer(sites, sites)
    parts = (
        same_site + np.outer(z, z),
        same_site * np.outer(times, times) / 100,
        np.eye(len(sites)),
    )
    parts += np.minimum.outer(times, times), np.equal.outer(times, times)
    expected = []
    for draw, own in enumerate(both):
        joint = 1e6 + np.tensordot(own, parts, 1)  # a level that is all but flat
        old = joint[:-1, :-1] + np.diag(1 / size)
        gain = np.linalg.solve(old, joint[-1, :-1])
        assert_allclose(mean[draw, 2 * same_sites], gain @ estimate, 1e-5)
        variance = joint[-1, -1] - gain @ joint[-1, :-1]
        assert_allclose(sd[draw, 2 * same_sites] ** 2, variance, 1e-5)
        expected.append(stats.multivariate_normal(cov=old).logpdf(estimate))
    assert_allclose(np.diff(log_likelihood), np.diff(expected), 1e-5)


def test_it_is_the_binomial_normal_posterior_by_quadrature():
    events, trials = (
        np.array([3, 0, 9, 14, 5, 2, 20]),
        np.array([60, 40, 80] * 2 + [99]),
    )
    level, tau = np.linspace(-5, 0, 101)[:, None], np.geomspace(0.01, 6, 80)
    z = stats.norm.ppf((np.arange(200) + 0.5) / 200)[:, None, None]
    information = 0.25 * trials * (share := 53.5 / 460) * (1 - share)
    log_density = model._log_prior(4 * tau[:, None] ** 2, information)
    for k, n in zip(events, trials, strict=True):
        each = stats.binom.pmf(k, n, expit(level + tau * z))
        log_density = log_density + np.log(each.mean(axis=0))
    found = forecast(events / trials, trials, SHARE)
    for q in LEVELS:
        x = family_of(SHARE).to_link(found.quantile(q))
        reached = np.sum(softmax(log_density) * stats.norm.cdf(x, level, tau))
        assert reached == pytest.approx(q, abs=0.02)


def test_many_sites_give_the_distribution_that_statsmodels_estimates():
    meta = pytest.importorskip("statsmodels.stats.meta_analysis")
    rng = np.random.default_rng(0)
    variance = rng.uniform(0.01, 0.2, 400)
    estimate = rng.normal(1, np.sqrt(0.09 + variance))
    peer = meta.combine_effects(estimate, variance, method_re="pm")
    expected = stats.norm(peer.mean_effect_re, np.sqrt(peer.tau2)).ppf(LEVELS)
    found = forecast(estimate, 1 / variance, UNBOUNDED)
    assert_allclose([found.quantile(q) for q in LEVELS], expected, atol=0.015)


@pytest.mark.parametrize("limits", [SHARE, POSITIVE])
def test_many_small_sites_give_the_true_and_the_measured_distribution(limits):
    rng = np.random.default_rng(0)
    inverse, draw = (expit, rng.binomial) if limits == SHARE else (np.exp, None)
    draw = draw or (lambda n, rate: rng.poisson(n * rate))
    truth, size = inverse(rng.normal(-2, 0.6, 3000)), rng.integers(1, 60, 3000)
    found = forecast(draw(size, truth) / size, size, limits)
    measured = draw(np.full(3000, 500), truth) / 500
    for q in LEVELS:
        assert np.mean(truth < found.quantile(q)) == pytest.approx(q, abs=0.03)
        reached = np.mean(measured < found.measured_quantile(q, 500))
        assert reached == pytest.approx(q, abs=0.03)


@pytest.mark.parametrize("events", [[0, 0, 0, 0], [0, 3, 1, 0], [40, 90, 55, 300]])
@pytest.mark.parametrize("layout", [Layout(), Layout(time=np.arange(4))])
def test_a_share_and_its_complement_mirror_each_other(events, layout):
    trials = np.array([400, 350, 500, 900])
    share = forecast(events / trials, trials, SHARE, layout)
    rest = forecast(1 - events / trials, trials, SHARE, layout)
    assert share.quantile(0.9) == pytest.approx(1 - rest.quantile(0.1), abs=1e-6)


@pytest.mark.parametrize("n_sites", [3, 30, 3000])
def test_no_events_give_a_bound_over_the_exact_binomial_one(n_sites):
    found = forecast(np.zeros(n_sites), np.full(n_sites, 3000 / n_sites), SHARE)
    assert 0.9 < found.quantile(0.9) / stats.beta(1, 3000).ppf(0.9) < 4


@pytest.mark.parametrize("limits", [SHARE, POSITIVE])
def test_wildly_unequal_sites_still_give_a_forecast(limits):
    for rng in map(np.random.default_rng, range(60)):
        size = np.ceil(10 ** rng.uniform(0, 7, rng.integers(3, 40))).astype(int)
        truth = expit(rng.normal(-4, 3) + 3 * rng.standard_t(3, len(size)))
        estimate = rng.binomial(size, truth) / size
        found = forecast(estimate, size, limits, Layout(rows=size))
        assert found.quantile(0.01) <= estimate.mean()
        assert np.median(estimate) <= found.quantile(0.99) < np.inf


def test_pooling_old_periods_changes_little(monkeypatch):
    rng, size = np.random.default_rng(0), np.full(120, 100)
    level = 0.1 * rng.normal(size=120).cumsum() + 0.2 * rng.normal(size=120)
    given = rng.binomial(size, expit(level)) / size, size, SHARE
    pooled = forecast(*given, Layout(time=np.arange(120)))
    monkeypatch.setattr(model, "_MAX_PERIODS", 200)
    whole = forecast(*given, Layout(time=np.arange(120)))
    for q in LEVELS:
        assert whole._cdf(pooled._quantile(q)) == pytest.approx(q, abs=0.04)


@pytest.mark.parametrize("share", ["precision", "recall", "error rate"])
def test_effective_counts_give_the_variance_of_a_weighted_share(share):
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        y = rng.random(3000) < 0.6
        called = rng.random(3000) < np.where(y, 0.8, 0.05)
        event, trial = {
            "precision": (y, called),
            "recall": (called, y),
            "error rate": (called != y, np.ones(3000, bool)),
        }[share]
        domain, weight = np.zeros(3000, int), np.where(y, 1, 20)
        found.append(effective_counts(event, trial, domain, weight, y=y))
    events, trials = np.squeeze(found).T
    mean = np.mean(events / trials)
    claimed = np.sqrt(mean * (1 - mean) / trials.mean())
    assert claimed == pytest.approx(np.std(events / trials), rel=0.12)


def test_the_dispersion_is_the_variance_within_domains_over_the_mean():
    rng, domain = np.random.default_rng(0), np.arange(5000).repeat(4)
    losses, ones = rng.gamma(rng.gamma(9, 0.03, 5000)[domain], 2), np.ones(20_000)
    assert_allclose(poisson_dispersion(losses, ones, domain, ones, 1.0), 2, 0.05)


def test_a_heavy_domain_without_events_counts_as_its_rows():
    domain = np.arange(5).repeat(100)
    y = 1 * ((np.arange(500) % 10 == 0) & (domain > 0))
    weight = np.where(domain == 0, 20.0, 1.0)
    events, trials = effective_counts(y == 1, y >= 0, domain, weight, y=y)
    assert_allclose([events, trials], [[0, 10, 10, 10, 10], [100] * 5], 1e-5)


@pytest.mark.parametrize("design", ["alerts", "strata", "thinned"])
@pytest.mark.parametrize("spread", [0, 1])
def test_small_domains_on_their_own_scales_keep_the_weighted_prevalence(design, spread):
    rng, domain = np.random.default_rng(0), np.arange(3000).repeat(100)
    x = rng.normal(size=len(domain))
    y = 1 * (1.5 * x + rng.logistic(size=len(x)) > 4.3)
    is_whole = {"alerts": x > 1.28, "strata": rng.random(len(x)) < 0.1, "thinned": y}
    weight = np.where(is_whole[design], 1, 20)
    kept = rng.random(len(x)) < 1 / weight
    weight, y = weight[kept], y[kept]
    domain = np.unique(domain[kept], return_inverse=True)[1]
    found = relative_weights(weight * rng.lognormal(0, spread, 3000)[domain], domain, y)
    assert_allclose(*(np.average(y, weights=w) for w in (found, weight)), rtol=0.1)


@pytest.mark.parametrize("scale", [0.01, 100])
def test_one_small_domain_on_its_own_scale_counts_as_about_its_rows(scale):
    rng, domain = np.random.default_rng(0), np.arange(11).repeat([1000] * 10 + [50])
    weight = rng.lognormal(0, 0.7, len(domain)) * np.where(domain == 10, scale, 1)
    found = relative_weights(weight, domain, np.arange(len(domain)) % 2)
    assert_allclose(np.bincount(domain, found)[-1], 50 * np.exp(-0.49), rtol=0.25)
