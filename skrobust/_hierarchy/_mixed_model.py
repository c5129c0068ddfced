"""A logistic mixed model over sites and time, as a state space model.

The correction of site s in period t is a sum of independent normal random effects:

    mean + site[s] + drift[s](t) + walk(t) + shock[t] + noise[s, t]

`drift` and `walk` are random walks. All but the last two terms last, and are the site's
*level*. A Kalman filter carries the levels from period to period, with Laplace's method
for each period's labels. The variances maximise the marginal likelihood under
half-Cauchy priors. Arrays start with an axis of independent problems, which share those
variances, and a correction has d coordinates.

L. Fahrmeir, "Posterior mode estimation by extended Kalman filtering for multivariate
dynamic generalized linear models", 1992.
S. N. Wood and M. Fasiolo, "A generalized Fellner-Schall method for smoothing parameter
optimization with application to Tweedie location, scale and shape models", 2017.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from skrobust._hierarchy._grouped_labels import Likelihood, times
from skrobust._newton import newton
from skrobust._typing import Array

# The rows of an array of variances, whose shape is (6, d).
MEAN, WALK, SHOCK, SITE, DRIFT, NOISE = range(6)
# Their priors' scales for the offset, on the log odds. A walk's is for one period.
_SCALES = (0.3, 0.05, 0.15, 0.4, 0.05, 0.1)
# The scales for the slope and for a feature's coefficient, over the offset's.
_SLOPE_SCALE, _FEATURE_SCALE = 0.4, 0.25
# The shared factors that are kept for each coordinate. Older ones have all but faded.
_N_FACTORS = 3
# In log likelihood. Newton's last step leaves an error of about the square.
_NEWTON_TOL = 1e-2
# The search for the variances ends once none changes by this share.
_VARIANCE_TOL = 0.02
_MAX_VARIANCE_STEPS = 50


class Quadratic(NamedTuple):
    """A log likelihood of corrections t, as `linear @ t - t @ precision @ t / 2`."""

    linear: Array  # (n_problems, ..., d)
    precision: Array  # (n_problems, ..., d, d)


@dataclass(frozen=True, eq=False)
class Effects:
    """The normal distribution of all sites' corrections.

    They are independent given a few standard normal factors, so work and memory grow in
    proportion to the sites.
    """

    mean: Array  # (n_problems, n_sites, d)
    own: Array  # (n_problems, n_sites, d, d) the covariance given the factors
    loading: Array  # (n_problems, n_sites, d, n_factors)

    @classmethod
    def independent(cls, mean: Array, variance: Array) -> Self:
        """Return effects that share nothing."""
        own = np.broadcast_to(variance, mean.shape)[..., None] * np.eye(mean.shape[-1])
        return cls(mean, own, np.empty((*mean.shape, 0)))

    def covariance(self) -> Array:
        """Return each site's covariance."""
        return self.own + self.loading @ self.loading.mT

    def take(self, sites: Array | list[int]) -> Self:
        """Return the effects of some sites."""
        return type(self)(*(part[:, sites] for part in vars(self).values()))

    def plus(self, own: Array, shared: Array) -> Self:
        """Add an effect of each site and one of all, with variances of shape (d,)."""
        factors = np.broadcast_to(np.diag(np.sqrt(shared)), self.own.shape)
        loading = np.concatenate([self.loading, factors], axis=-1)
        return type(self)(self.mean, self.own + np.diag(own), loading)


class Innovation(NamedTuple):
    """What one period's labels add to the forecast of its cells."""

    score: Array  # (n_problems, n_cells, d) with each cell's own effect integrated out
    information: Array  # (n_problems, n_cells, d, d) the same
    factors: Array  # (n_problems, n_factors) their posterior mean
    covariance: Array  # (n_problems, n_factors, n_factors)

    def residual(self, forecast: Effects) -> Array:
        """Return the score that is left once the factors have moved."""
        shift = times(forecast.loading, self.factors[:, None])
        return self.score - times(self.information, shift)


def innovation(forecast: Effects, labels: Quadratic) -> Innovation:
    """Solve the linear Gaussian model of one period."""
    linear, precision = labels
    damping = np.linalg.inv(np.eye(linear.shape[-1]) + precision @ forecast.own)
    score = times(damping, linear - times(precision, forecast.mean))
    information = damping @ precision
    stacked = _stack(forecast.loading).mT
    total = stacked @ _stack(information @ forecast.loading)
    covariance = np.linalg.inv(np.eye(total.shape[-1]) + total)
    factors = times(covariance, times(stacked, score.reshape(len(score), -1)))
    return Innovation(score, information, factors, covariance)


def laplace(forecast: Effects, likelihood: Likelihood) -> tuple[Array, Quadratic]:
    """Return the posterior mode of some cells, and the likelihood's expansion there."""
    shape, n_factors = forecast.mean.shape, forecast.loading.shape[-1]

    def split(x: Array) -> tuple[Array, Array, Array]:
        # A cell's own effect is `own @ dual`, so no singular covariance is inverted.
        factors, dual = x[:, :n_factors], x[:, n_factors:].reshape(shape)
        shared = times(forecast.loading, factors[:, None])
        return factors, dual, forecast.mean + shared + times(forecast.own, dual)

    def join(factors: Array, dual: Array) -> Array:
        return np.hstack([factors, dual.reshape(len(dual), -1)])

    def expand(x: Array) -> tuple[Array, Array, Array]:
        factors, dual, t = split(x)
        loss, gradient, hessian = likelihood(t)
        found = innovation(forecast, Quadratic(times(hessian, t) - gradient, hessian))
        penalty = np.vecdot(x, join(factors, times(forecast.own, dual))) / 2
        shared = factors + times(forecast.loading.mT, gradient).sum(axis=1)
        return (
            loss.sum(axis=1) + penalty,
            join(shared, times(forecast.own, gradient + dual)),
            x - join(found.factors, found.residual(forecast)),
        )

    start = np.zeros((shape[0], n_factors + shape[1] * shape[2]))
    *_, mode = split(newton(expand, start, _NEWTON_TOL))
    _, gradient, hessian = likelihood(mode)
    return mode, Quadratic(times(hessian, mode) - gradient, hessian)


def condition(
    levels: Effects, sites: Array, forecast: Effects, found: Innovation
) -> Effects:
    """Return the levels given the labels of the `sites`, whose cells had this forecast.

    The forecast is `levels.take(sites)`, perhaps plus effects that do not last.
    """
    mean, own = levels.mean.copy(), levels.own.copy()
    loading = np.zeros((*mean.shape, forecast.loading.shape[-1]))
    loading[..., : levels.loading.shape[-1]] = levels.loading
    before = own[:, sites]
    gain = before @ found.information
    mean[:, sites] += times(before, found.score)
    own[:, sites] -= gain @ before
    loading[:, sites] -= gain @ forecast.loading
    mean += times(loading, found.factors[:, None])
    stacked = _stack(loading) @ np.linalg.cholesky(found.covariance)
    _, axes = np.linalg.eigh(stacked.mT @ stacked)
    stacked = stacked @ axes[..., -_N_FACTORS * mean.shape[-1] :]
    return Effects(mean, own, stacked.reshape(*mean.shape, -1))


def prior_variances(d: int) -> Array:
    """Return the variances that hold without data."""
    shares = np.r_[1, _SLOPE_SCALE, np.full(d - 2, _FEATURE_SCALE)]
    return np.outer(_SCALES, shares) ** 2


def fit_variances(labels: Quadratic, time: Array, fixed_site: Array) -> Array:
    """Return the variances, from labels with the axes (n_problems, n_sites, n_periods).

    `time` starts at 0. `fixed_site`, of shape (n_sites, d), is a site effect's variance
    where that is given, and else NaN. Each variance is the mode of its logarithm, which
    is never 0. The work grows with the cube of n_periods times d.
    """
    n_problems, n_sites, n_periods, d = labels.linear.shape
    linear = labels.linear.reshape(n_problems, n_sites, -1)
    size, is_free = n_periods * d, np.isnan(fixed_site)
    precision = np.einsum("kstij,tu->kstiuj", labels.precision, np.eye(n_periods))
    precision = precision.reshape(n_problems, n_sites, size, size)
    # The covariances over time of a constant, a random walk and white noise.
    walk = np.minimum.outer(time, time)
    kernels = np.array([np.ones_like(walk), walk, np.eye(n_periods)])

    def covariance(variances: Array) -> Array:  # of three effects, of shape (..., 3, d)
        blocks = np.einsum("...ci,ctu->...tiu", variances, kernels)
        return (blocks[..., None] * np.eye(d)[:, None]).reshape(-1, size, size)

    def moments(score: Array, information: Array) -> Array:
        """Return each effect's squared score and information, as (2, ..., 3, d)."""
        both = np.stack([score[..., None] * score[..., None, :], information]).sum(1)
        blocks = both.reshape(2, -1, n_periods, d, n_periods, d).diagonal(0, 3, 5)
        return kernels.reshape(3, -1) @ blocks.reshape(2, -1, n_periods**2, d)

    # One period cannot tell what lasts from what does not, nor one site what is shared.
    is_learnt, prior = np.ones((6, d), bool), prior_variances(d)
    is_learnt[[WALK, SHOCK, DRIFT, NOISE]] = n_periods > 1
    is_learnt[SITE:] &= n_sites > 1
    # Free to follow each period, the features' coefficients chase the seasons, and stay
    # one behind.
    is_learnt[[WALK, SHOCK, DRIFT, NOISE], 2:] = False
    # From an equal start, neither a walk nor a shock takes what the other explains.
    variances = np.where(is_learnt, prior[SITE], prior)
    for _ in range(_MAX_VARIANCE_STEPS):
        of_sites = np.tile(variances[SITE:], (n_sites, 1, 1))
        of_sites[:, 0] = np.where(is_free, variances[SITE], fixed_site)
        damping = np.linalg.inv(np.eye(size) + precision @ covariance(of_sites))
        score, information = times(damping, linear), damping @ precision
        shared, total = covariance(variances[:SITE]), information.sum(axis=1)
        damping = np.linalg.inv(np.eye(size) + total @ shared)
        shared_score = times(damping, score.sum(axis=1))
        score -= times(information, times(shared, shared_score)[:, None])
        information -= information @ (shared @ damping)[:, None] @ information

        own = moments(score, information)
        own[:, :, 0] *= is_free
        found = moments(shared_score, damping @ total)[:, 0], own.sum(axis=1)
        squares, freedom = variances * np.concatenate(found, axis=1)
        factor = (squares + 1) / (freedom + 2 * variances / (prior + variances))
        variances = variances * (factor := np.where(is_learnt, factor, 1))
        if abs(factor - 1).max() < _VARIANCE_TOL:
            break
    return variances


def _stack(by_site: Array) -> Array:
    """Lay the sites' matrices one under another."""
    n_problems, n_sites, d, n_factors = by_site.shape
    return by_site.reshape(n_problems, n_sites * d, n_factors)
