"""A quick part of benchmarks/coverage.py: bounds and promises against true values."""

import numpy as np
import pytest
from made_up_sites import World, bound
from scipy import stats
from sites import make_sites
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from skrobust import KLRobustLogisticRegression, SelectiveClassifier
from skrobust.inspection import forecast_shift

UNEQUAL = [5000] + [12] * 10


@pytest.mark.parametrize(
    ("world", "sizes", "weights", "metric"),
    [
        (World(0.01, 0.7), [10] * 300, None, "log_loss"),
        (World(0.01, 0.7), [20] * 50, None, "log_loss"),
        (World(0.01, 0.7), [30] * 100, None, "log_loss"),
        (World(0.01, 0.7), [30] * 100, None, "accuracy"),
        (World(0.002, 0.7), [20] * 3, None, "log_loss"),  # seldom any event at all
        (World(0.2, 0.7), [2] * 1000, None, "brier"),
        (World(0.05, 0.7), UNEQUAL, None, "log_loss"),
        (World(0.05, 0.4, shape=stats.t(3)), [100] * 30, None, "log_loss"),
        (World(0.05, 0.7), [30] * 100, "thinned", "log_loss"),
        (World(0.5, 0.7, n_classes=4), [200] * 10, "survey", "accuracy"),
    ],
)
def test_the_bound_covers_and_is_tight(world, sizes, weights, metric):
    rng, truth = np.random.default_rng(0), world.true_losses(metric)
    found = [bound(world, world.draw(rng, sizes, weights), metric) for _ in range(100)]
    covered = np.mean(truth <= np.array(found)[:, None], axis=1)
    assert covered.mean() >= 0.85
    if sum(sizes) * world.proba[:, 1:].sum(axis=1).mean() > 29:
        assert np.median(found) <= 1.4 * np.quantile(truth, 0.9)


@pytest.mark.filterwarnings("ignore:SelectiveClassifier accepts nothing|A constant")
@pytest.mark.parametrize(
    ("positives", "sizes", "promise"),
    [
        (0.05, UNEQUAL, {"accuracy": 0.97}),
        (0.5, UNEQUAL, {"accuracy": 0.75}),
        (0.05, [50] * 300, {"accuracy": 0.97}),
        (0.05, [50] * 300, {"accuracy": {0: 0.97, 1: 0.5}}),
        (0.05, [200] * 20, {"accuracy": 0.9, "miss_rate": {1: 0.2}}),
    ],
)
def test_the_promise_holds_at_new_sites(positives, sizes, promise):
    world, rng, found = World(positives, 0.8), np.random.default_rng(0), []
    for _ in range(60 if sizes is UNEQUAL else 20):
        model = SelectiveClassifier(world.model, **promise)
        model.fit(*world.draw(rng, sizes)[:3])
        found.append([world.broken(model), model.acceptance_rate_])
    broken, accepted = np.transpose(found)
    assert broken.mean() <= 0.13
    assert accepted.mean() > 0.25


@pytest.mark.parametrize("n_rows", [1, 2, 6])
def test_a_perfect_classifier_is_trusted_in_tiny_domains(n_rows):
    site = np.arange(200).repeat(n_rows)
    y = np.random.default_rng(0).integers(2, size=len(site))
    X = 10.0 * y[:, None]
    frozen = FrozenEstimator(LogisticRegression().fit(X, y))
    found = forecast_shift(frozen, X, y, sample_domain=site, metric="accuracy")
    assert found.bound > 1 - 5 / len(y)
    assert SelectiveClassifier(frozen).fit(X, y, site).accept(X).all()


@pytest.mark.filterwarnings("ignore::skrobust.exceptions.CollapseWarning")
def test_the_advised_radius_never_collapses_with_three_domains():
    def collapses(radius):
        return not KLRobustLogisticRegression(radius).fit(X, y).coef_.any()

    for seed in range(10):
        X, y, site = make_sites(3, 100, offset=1.5, seed=seed)
        forecast = forecast_shift(LogisticRegression(), X, y, sample_domain=site)
        auto = KLRobustLogisticRegression().fit(X, y).radius_
        assert not collapses(min(forecast.radius / 4, auto))
