"""What the old domains teach of a new one's correction, and the belief that follows.

The corrections scatter around a mean with covariance S. Most domains need little and a
few need much, so the prior is a mixture of multiples of S. A domain's *traits*, the
means of its features and logits, may foretell how it departs from the mean, and so may
its place in time. Each old domain counts through the Laplace approximation of its
likelihood, so the work grows in proportion to their number.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax, stdtrit

from skrobust._statistics._padding import pad_domains
from skrobust._statistics._recalibration import (
    Belief,
    Likelihood,
    Terms,
    condition,
    derivatives,
    diagonal,
    independent,
    inverse,
    log_losses,
    n_contrasts,
    sandwich,
    square,
    times,
    weigh_labels,
)
from skrobust._typing import Array

# The variances of b, a and c_j when there are no domains to learn from.
_DEFAULT_VARIANCES = (0.2**2, 0.5**2, 0.1**2)
# Those that the search for S starts from: wide, so that no domain is held back.
_START_VARIANCES = (0.3**2, 1.0, 0.1**2)
# Those of one made-up domain beside the old ones, so that no variance shrinks to zero.
_PSEUDO_DOMAIN_VARIANCES = (0.02, 0.1, 0.002)
# Those of the mean correction. Class weights move its offsets far.
_MEAN_VARIANCES = (0.5**2, 3.0**2, 0.5**2)
# That of a slope that is to stay at 0.
_FIXED = 1e-8
# The multiples of S in the mixture, and their weights without domains.
_MULTIPLES = np.array([0.03, 0.25, 1, 4, 16])
_DEFAULT_WEIGHTS = np.array([0.25, 0.3, 0.3, 0.13, 0.02])
# Few labels seldom tell of the c_j, so half the mixture scales their spread by _MUTED.
_MUTED = 0.01
# The rounds in which the old domains' likelihoods are expanded anew.
_N_ROUNDS = 3
# The steps for S after each round.
_N_STEPS = 5
# Steps of expectation maximisation for the mixture's weights.
_N_WEIGHT_STEPS = 20
# S leans to equal, independent classes, by one domain a class, up to _MAX_LEAN.
_MAX_LEAN = 10
# A pooled correction counts from this level of Student's t, and in full at twice it.
_POOLED_LEVEL = 0.975
# With fewer degrees of freedom, even a model's class weights would pass for chance.
_MIN_FREEDOM = 3
# The shares of S that the traits may explain. The old domains weigh them.
_TRAIT_SHARES = (0, 0.3, 0.6, 0.85, 0.95)
# The shares of S that time may explain.
_TIME_SHARES = (0, 0.3, 1)
# Time explains at most _MAX_TIME_SHARE of S, so that each period keeps some of its own.
_MAX_TIME_SHARE = 0.9
# A trait with less variance between the domains differs only by rounding.
_MIN_TRAIT_VARIANCE = 1e-12
# Only the first _MAX_COMPONENTS principal components of the traits are kept.
_MAX_COMPONENTS = 15
# More periods share the steps of the random walk, whose cost is their cube.
_MAX_TIME_STEPS = 20
# In standard deviations over the old domains. They say nothing of traits beyond it.
_MAX_TRAIT = 3.0
# The parts of the foretold departure that may come true. The labels weigh them.
_TRUST = np.array([0, 0.7, 1])
# After n labels the mean moves n / (n + _CAUTION) of its way, so one row does no harm.
_CAUTION = 2.0
# Five labels are expanded under about 4 S, and many under S, which suits them better.
_WIDENING = 20.0
# The most log evidence against a component, for each label: one of a few may be wrong.
_MAX_EVIDENCE = 0.5
# The numbers that are worked on at once: 16 MB.
_BATCH_CELLS = 2**21
# The largest ratio of two domains' sizes in a batch. Each batch costs a Newton fit.
_SIZE_RATIO = 2.0


class Prior(NamedTuple):
    """The belief about a new domain's correction, before any of its rows."""

    pooled: Array  # (n_coordinates,) the best one correction for all domains at once
    mean: Array  # (n_coordinates,)
    covariance: Array  # S
    scales: Array  # (n_components, n_coordinates) factors on its standard deviations
    weights: Array  # (n_components,)

    def components(self) -> Array:
        """Return the covariance of each component of the mixture."""
        return square(self.scales, self.covariance) * self.covariance

    def belief(self) -> Belief:
        """Return the mixture's mean and covariance."""
        return Belief(self.mean, np.tensordot(self.weights, self.components(), 1))

    def normal(self, n_labels: float) -> Belief:
        """Return the normal prior at whose mode the likelihood of labels is expanded.

        One label that the model ruled out gives the widest component much weight.
        An expansion that stopped short of its mode would then overshoot it by far.
        """
        widening = 1 + _WIDENING / (n_labels + _CAUTION)
        return Belief(self.mean, widening * self.covariance)

    def no_labels(self) -> Likelihood:
        """Return the likelihood that says nothing."""
        return Likelihood(np.zeros(len(self.mean)), np.zeros(self.covariance.shape))


class Regression(NamedTuple):
    """How a domain's departure from the mean correction follows its traits."""

    centre: Array  # (n_traits,) over the old domains
    spread: Array  # (n_traits,)
    noise: Array  # (n_traits,) one row's variance, over that between the domains
    coefficients: Array  # (n_traits, n_coordinates)
    trend: Array  # (n_coordinates,) the departure that the next period brings

    def departure(self, traits: Array, n_rows: float) -> Array:
        """Return what the traits foretell, if they are means over `n_rows` rows."""
        scores = np.clip((traits - self.centre) / self.spread, -_MAX_TRAIT, _MAX_TRAIT)
        return scores * n_rows / (n_rows + self.noise) @ self.coefficients + self.trend

    def distance(self, traits: Array, n_rows: float) -> float:
        """Return the traits' mean square z-score, which is about 1 in an old domain."""
        scores = (traits - self.centre) / self.spread * n_rows / (n_rows + self.noise)
        between = np.isfinite(self.spread) / (1 + self.noise)  # share of the variance
        return float(between @ scores**2 / max(between.sum(), np.finfo(float).tiny))


class OldDomains(NamedTuple):
    """The held-out rows of the old domains."""

    terms: Terms
    y: Array
    weight: Array  # scaled so that each domain's sum is what its rows are worth
    rows: list[Array]  # of each domain

    def batches(self) -> Iterator[tuple[Array, Terms, Array, Array]]:
        """Yield domains of like size: their indices, terms, labels and weights.

        Each is padded to the longest with rows of weight 0.
        """
        sizes, order = np.array(list(map(len, self.rows))), np.concatenate(self.rows)
        most = _BATCH_CELLS // (len(self.terms.logits) * len(self.terms.design))
        for chosen, rows, is_real in pad_domains(order, sizes, _SIZE_RATIO, most):
            weight = self.weight[rows] * is_real
            yield chosen, self.terms.take(rows), self.y[rows], weight


def effective_weights(weight: Array, domain: Array, y: Array, proba: Array) -> Array:
    """Scale each domain's weights, so that their sum tells as much as so many rows.

    Kish's factor would do if all rows told alike. But those with large residuals tell
    the most, and they have small weights where a common class was thinned.
    """
    weight = weight / weight.max()
    weight *= (np.bincount(domain, weight) / np.bincount(domain, weight**2))[domain]
    squares = (1 - proba[np.arange(len(y)), y]) ** 2 + np.finfo(float).eps
    return weight * (weight @ squares) / (weight**2 @ squares)


def default_prior(pooled: Array, n_classes: int) -> Prior:
    """Return the belief about a new domain when no old ones are known."""
    covariance = independent(_DEFAULT_VARIANCES, n_classes, 0)
    scales = np.outer(np.sqrt(_MULTIPLES), np.ones(len(pooled)))
    return Prior(pooled, pooled, covariance, scales, _DEFAULT_WEIGHTS)


def fit_one(terms: Terms, y: Array, weight: Array, slope: bool = True) -> Belief:
    """Return the offsets and, if asked, the slope that suit all these rows."""
    variances = (_MEAN_VARIANCES[0] if slope else _FIXED, *_MEAN_VARIANCES[1:])
    covariance = independent(variances, len(terms.pivot), 0)
    vague = Belief(np.zeros(len(covariance)), covariance)
    terms = terms._replace(design=terms.design[:1])
    return condition(vague, weigh_labels(terms, y, weight, vague))[0]


def learn_prior(old: OldDomains, is_tilted: bool) -> tuple[Prior, Likelihood]:
    """Return the prior of a new domain, and the likelihood of each old one.

    A model is *tilted* if it misses the class shares of its own training rows, as under
    class weights. Its pooled offsets are then no accident, and count in full.
    """
    shape = len(old.terms.logits), len(old.terms.design) - 1
    pooled = _pool(old, is_tilted)
    covariance = independent(_START_VARIANCES, *shape)
    pooled = np.pad(pooled, (0, len(covariance) - len(pooled)))
    normal, n_domains = Belief(pooled, covariance), len(old.rows)
    likelihood = Likelihood(*(np.empty((n_domains, *part.shape)) for part in normal))
    t = np.tile(pooled, (n_domains, 1))
    for _ in range(_N_ROUNDS):
        for chosen, terms, y, weight in old.batches():
            found = weigh_labels(terms, y, weight, normal, start=t[chosen])
            likelihood.linear[chosen], likelihood.precision[chosen] = found
        for _ in range(_N_STEPS):
            normal = _improve(normal, likelihood, *shape)
        t = condition(normal, likelihood)[0].mean

    log_evidence = np.column_stack(
        [
            condition(Belief(normal.mean, k * normal.covariance), likelihood)[1]
            for k in _MULTIPLES
        ]
    )
    weights = even = np.full(len(_MULTIPLES), 1 / len(_MULTIPLES))
    for _ in range(_N_WEIGHT_STEPS):  # the made-up domain is spread evenly
        shares = softmax(log_evidence + np.log(weights), axis=1)
        weights = (shares.sum(axis=0) + even) / (n_domains + 1)
    scales = np.outer(np.sqrt(_MULTIPLES), np.ones(len(pooled)))
    if shape[1]:
        muted = np.where(np.arange(len(pooled)) < shape[0], 1, _MUTED)
        scales, weights = np.vstack([scales, scales * muted]), np.tile(weights, 2) / 2
    return Prior(pooled, *normal, scales, weights), likelihood


def _pool(old: OldDomains, is_tilted: bool) -> Array:
    """Return the one slope and offsets for all domains, less what chance explains."""
    weight = old.weight.copy()
    for rows in old.rows:  # between counting each row once, and each domain once
        weight[rows] /= np.sqrt(weight[rows].sum())
    weight *= old.weight.sum() / weight.sum()
    terms = old.terms._replace(design=old.terms.design[:1])
    pooled, covariance = fit_one(terms, old.y, weight)
    between = np.zeros(len(pooled))
    for _, batch, y, w in old._replace(terms=terms, weight=weight).batches():
        gradient, _ = derivatives(batch, y, w, log_losses(batch, pooled, y)[1])
        between += (times(covariance, gradient) ** 2).sum(axis=0)
    between *= len(old.rows) / max(len(old.rows) - 1, 1)
    variances = np.maximum(between, diagonal(covariance))
    # The offsets shrink together, so that the order of the classes plays no part.
    size = np.array([pooled[0] ** 2, np.mean(pooled[1:] ** 2)])
    z = np.sqrt(size / [variances[0], variances[1:].mean()])
    least = stdtrit(max(len(old.rows) - 1, _MIN_FREEDOM), _POOLED_LEVEL)
    kept = 2 - 2 * least / np.clip(z, least, 2 * least)
    kept[1] = max(kept[1], is_tilted)
    return pooled * np.repeat(kept, [1, len(pooled) - 1])


def _improve(
    normal: Belief, likelihood: Likelihood, n_classes: int, n_features: int
) -> Belief:
    """Take one step toward the mean and covariance that the old domains suggest."""
    n_domains, precision = len(likelihood.linear), inverse(normal.covariance)
    (t, covariances), _ = condition(normal, likelihood)
    doubt = covariances.sum(axis=0)
    vague = inverse(independent(_MEAN_VARIANCES, n_classes, n_features))
    information = n_domains * precision - sandwich(precision, doubt) + vague
    pull = times(precision, (t - normal.mean).sum(axis=0)) - times(vague, normal.mean)
    step = times(inverse(information), pull)
    t = t + times(covariances, times(precision, step))
    mean = normal.mean + step

    squares = independent(_PSEUDO_DOMAIN_VARIANCES, n_classes, n_features)
    squares += square(t - mean, precision).sum(axis=0)
    covariance = (squares + doubt) / (n_domains + 1)
    # MacKay's update has the same fixed point, and gets there fast for tiny domains.
    term = _term_of(len(mean), n_classes)
    unknown = _sums(diagonal(doubt), term) / _sums(diagonal(normal.covariance), term)
    variances = _sums(diagonal(squares), term) / (n_domains + 1 - unknown)
    covariance *= square(np.sqrt(variances / _sums(diagonal(covariance), term)), doubt)

    equal = variances / _sums(np.ones(len(mean)), term)
    if covariance.shape[1] > 1:  # few domains cannot teach how features move together
        covariance *= np.maximum(term, 1)[:, None] == np.maximum(term, 1)
    lean = min(n_classes - 2, _MAX_LEAN)
    equal = equal[:, None] if covariance.shape[1] == 1 else np.diag(equal)
    return Belief(mean, (n_domains * covariance + lean * equal) / (n_domains + lean))


def _term_of(n_coordinates: int, n_classes: int) -> Array:
    """Return 0 for the slope, 1 for the offsets, and 2, 3, ... for each feature."""
    return np.r_[0, 1 + np.arange(n_coordinates - 1) // n_contrasts(n_classes)]


def _sums(values: Array, term: Array) -> Array:
    """Return, for each coordinate, the sum over those of the same term."""
    return np.bincount(term, values)[term]


def learn_regression(
    prior: Prior,
    likelihood: Likelihood,
    traits: Array,
    within: Array,
    sizes: Array,
    period: Array | None,
    n_classes: int,
) -> tuple[Regression, Array]:
    """Return the regression, and what it foretells of each old domain from the others.

    `within` is each trait's variance between the rows of a domain. Each coordinate is a
    Bayesian linear model of the traits and of a random walk in time.
    """
    centre, variance = traits.mean(axis=0), traits.var(axis=0, ddof=len(traits) > 1)
    spread = np.where(variance > _MIN_TRAIT_VARIANCE, np.sqrt(variance), np.inf)
    noise = within / spread**2
    # A trait counts as far as it differs between domains by more than chance.
    signal = np.maximum(1 - noise * np.mean(1 / sizes), 0) * np.isfinite(spread)
    signal /= max(np.linalg.norm(signal), 1)
    scores = (traits - centre) / spread * signal
    axes = np.linalg.svd(scores, full_matrices=False).Vh[:_MAX_COMPONENTS].T
    steps = np.empty((len(traits), 0))
    if period is not None:
        n_steps = min(period.max() + 1, _MAX_TIME_STEPS)
        steps = period[:, None] * n_steps // (period.max() + 1) >= np.arange(n_steps)
    walk = np.sqrt(2 / max(steps.shape[1], 1))  # a variance of 1 half way
    design = np.hstack([scores @ axes, steps * walk])

    # Each coordinate's likelihood, in units in which its prior is standard normal.
    (t, covariances), _ = condition(Belief(prior.mean, prior.covariance), likelihood)
    term = _term_of(len(prior.mean), n_classes)
    whiten, unwhiten = _whitening(prior.covariance, term)
    precision = np.maximum(1 / diagonal(sandwich(whiten, covariances)), 1)
    linear, precision = times(whiten, t - prior.mean) * precision, precision - 1
    models = [
        _regress(design, linear, precision, shares, axes.shape[1])
        for shares in product(_TRAIT_SHARES, (0,) if period is None else _TIME_SHARES)
    ]
    log_evidence, coefficients, left_out = map(np.array, zip(*models, strict=True))
    weights = softmax([_sums(row, term) for row in log_evidence], axis=0)
    coefficients = times(unwhiten, np.einsum("md,mdp->pd", weights, coefficients))
    on_traits, on_steps = np.split(coefficients, [axes.shape[1]])
    on_traits, trend = signal[:, None] * axes @ on_traits, walk * on_steps.sum(axis=0)
    regression = Regression(centre, spread, noise, on_traits, trend)
    return regression, times(unwhiten, np.einsum("md,mgd->gd", weights, left_out))


def _whitening(covariance: Array, term: Array) -> tuple[Array, Array]:
    """Return the map to each term's principal axes at unit variance, and back."""
    if covariance.shape[1] == 1:
        return covariance**-0.5, covariance**0.5
    blocks = [covariance[term == k][:, term == k] for k in range(term[-1] + 1)]
    roots = block_diag(*(axes * np.sqrt(v) for v, axes in map(np.linalg.eigh, blocks)))
    return inverse(roots), roots


def _regress(
    design: Array,
    linear: Array,
    precision: Array,
    shares: tuple[float, float],
    n_traits: int,
) -> tuple[Array, Array, Array]:
    """Return each coordinate's log evidence, coefficients and left-out predictions."""
    (traits, time), size = shares, design.shape[1]
    # Traits and time often explain the same variance, so each gives way to the other.
    variances = traits * (1 - time / 2), time * (1 - traits / 2)
    scale = np.sqrt(np.repeat(variances, [n_traits, size - n_traits]))
    design, rest = design * scale, 1 - max(traits, _MAX_TIME_SHARE * time)
    kept = 1 / (1 + rest * precision)
    pairs = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    information = ((precision * kept).T @ pairs).reshape(len(linear.T), size, size)
    information += np.eye(size)
    covariance, pull = np.linalg.inv(information), (linear * kept).T @ design
    coefficients = (covariance @ pull[..., None])[..., 0]
    log_evidence = (np.log(kept) + rest * kept * linear**2).sum(axis=0)
    log_evidence += np.vecdot(pull, coefficients) - np.linalg.slogdet(information)[1]
    leverage = kept * (pairs @ covariance.reshape(len(pull), -1).T)
    left_out = (design @ coefficients.T - leverage * linear) / (
        1 - leverage * precision
    )
    return log_evidence / 2, coefficients * scale, left_out


def posterior(
    prior: Prior, likelihood: Likelihood, departure: Array, n_labels: float
) -> Belief:
    """Return the belief given a domain's labels and the departure that was foretold."""
    means = prior.mean + _TRUST[:, None, None] * departure[..., None, None, :]
    linear, precision = likelihood
    (t, covariances), log_evidence = condition(
        Belief(means, prior.components()),
        Likelihood(linear[..., None, None, :], precision[..., None, None, :, :]),
    )
    best = log_evidence.max(axis=(-2, -1), keepdims=True)
    log_evidence = np.maximum(log_evidence, best - _MAX_EVIDENCE * n_labels)
    weights = softmax(log_evidence + np.log(prior.weights), axis=(-2, -1))[..., None]
    mean = (weights * t).sum(axis=(-3, -2))
    within = (weights.sum(axis=-3)[..., None] * covariances[..., 0, :, :, :]).sum(-3)
    apart = np.sqrt(weights) * (t - mean[..., None, None, :])
    between = square(apart, prior.covariance).sum(axis=(-4, -3))
    return Belief(mean, within + between)


def cautious(belief: Belief, prior: Prior, departure: Array, n_labels: float) -> Belief:
    """Return the belief to predict with: it lags behind the first few labels."""
    before = prior.mean + _TRUST.mean() * departure
    way = n_labels / (n_labels + _CAUTION)
    return Belief(before + way * (belief.mean - before), belief.covariance)
