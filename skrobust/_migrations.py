"""All that is known of the pickles of earlier releases.

A pickle carries the number of its format, and `migrate` brings an older one's
attributes to today's form. Those of 0.1.0 and 0.2.0 carry no number, and are told apart
by the attributes that they have.

A migrated model may hold a class or a function of this module, which its next pickle
then names. So those keep their names.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from scipy.linalg import helmert
from scipy.special import logsumexp, ndtri, softmax
from sklearn.base import BaseEstimator
from sklearn.utils import gen_batches

from skrobust._domains._features import NO_FEATURES, Features
from skrobust._domains._operating_point import has_costs
from skrobust._domains._site import Site
from skrobust._input._labels import match_labels, read_labels
from skrobust._input._rows import copy_rows
from skrobust._logistic._covariance import pack_pairs, pair_covariances
from skrobust._scores._from_probabilities import log_conditional_score
from skrobust._scores._robustness import checked_log_proba
from skrobust._scores._threshold import is_thresholded
from skrobust._statistics._recalibration import MAX_DENSE_CLASSES
from skrobust._statistics._site_prior import Prior
from skrobust._typing import Array, Data, Estimator
from skrobust._unwrap import transform, unwrap

# The modules that old pickles name and that are gone, with where their classes are now.
_MOVED = {
    "skrobust._selective": "skrobust",
    "skrobust._uncertainty": "skrobust",
    "skrobust._wrappers._renumbered": "skrobust",
    "skrobust.inspection._explain_result": "skrobust.inspection",
    "skrobust.inspection._forecast_result": "skrobust.inspection",
    "skrobust.metrics._plot._acceptance": "skrobust.metrics",
    "skrobust.metrics._plot._worst_case": "skrobust.metrics",
}

# The parameters that an old pickle may lack, at the values that give its behaviour.
_LOGISTIC_PARAMETERS = {"store_covariance": True}
_ADDED_PARAMETERS: dict[str, dict[str, Any]] = {
    "KLRobustLogisticRegression": _LOGISTIC_PARAMETERS | {"alpha": None},
    "KLRobustLogisticRegressionCV": _LOGISTIC_PARAMETERS
    | {"alphas": None, "verbose": 0},
    "SelectiveClassifier": {
        "cv": None,
        "n_jobs": None,
        "miss_rate": None,
        "verbose": 0,
    },
    "UncertaintyEnsemble": {"verbose": 0},
    "DomainAdapter": {"verbose": 0},
    "KLRobustClassifier": {"verbose": 0},
    "WorstCaseDisplay": {"divergence": "kl"},
}
# The variance that keeps an old adapter's covariance invertible.
_JITTER = 1e-9
# The derivatives that an old adapter's prediction works on at once: 8 MB.
_BATCH_CELLS = 2**20


class _MovedModule(ModuleType):
    """Answers pickle's search for a class in a module that is gone."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(_MOVED[self.__name__]), name)


sys.modules.update({name: _MovedModule(name) for name in _MOVED})


def migrate(model: Estimator, number: int) -> None:
    """Bring a model or a result from a format to today's, in place and step by step."""
    if number == 0:
        _migrate_unnumbered(model)


def _migrate_unnumbered(model: Estimator) -> None:
    names = [cls.__name__ for cls in type(model).__mro__]
    for name in names:
        for parameter, value in _ADDED_PARAMETERS.get(name, {}).items():
            model.__dict__.setdefault(parameter, value)
    if "classes_" in vars(model) or not hasattr(model, "fit"):
        for name in filter(_FITTED.__contains__, names):
            _FITTED[name](model)


def _migrate_logistic(model: Estimator) -> None:
    if not hasattr(model, "radius_"):
        model.radius_ = float(model.radius)
    if hasattr(model, "Cs_"):
        model.alpha_, model.alphas_ = 1 / model.C_, 1 / model.Cs_
    if not hasattr(model, "_total_weight"):
        model._total_weight = None
        model._training_mean = np.zeros(model.n_features_in_)
    if "covariance" in model._flip_state:
        state = model._flip_state = dict(model._flip_state)
        covariance = state.pop("covariance")
        if covariance.ndim == 2:
            state["diagonal"] = covariance
        else:
            state["pairs"] = pack_pairs(pair_covariances(covariance))


def _migrate_selective(model: Estimator) -> None:
    inner = unwrap(model.estimator_)[0]
    if not hasattr(model, "_reliability"):
        model._reliability = model.reliability
        model._ignores_threshold = is_thresholded(inner) and not callable(
            model.reliability
        )
    if model.__dict__.pop("_ignores_threshold"):
        model._reliability = _log_score_without_threshold
    elif model._reliability is None:  # it meant the model's default kind
        kinds = getattr(inner, "_score_kinds", ())
        model._reliability = next(
            (k for k in ("training", "local") if k in kinds), None
        )


def _log_score_without_threshold(estimator: Estimator, X: Data) -> Array:
    """Return the score on which 0.1.0 set the cutoff of a threshold classifier."""
    model, steps = unwrap(estimator)
    return log_conditional_score(checked_log_proba(model, transform(steps, X)))


def _migrate_naive_bayes(model: Estimator) -> None:
    if not hasattr(model, "_refuses_unseen"):
        model._record_matching()
    if hasattr(model, "partial_fit") and not hasattr(model, "_value_counts"):
        counts = model.class_count_  # taken for rows of weight 1
        model._class_weights = counts.copy(), np.where(counts > 0, 1.0, np.inf)
        model._value_counts = {}


def _migrate_robust(model: Estimator) -> None:
    """Put 0.2.0's head and its models of the pools behind today's interface."""
    old = model.__dict__
    model._head = _FullHead(model._head, old.pop("_pool_models"), old.pop("_floor"))
    model.radius_ = float(model._head.logistic.radius)


class _FullHead(BaseEstimator):
    """A logistic regression on all logits, and on clones that predict the pool."""

    cut_ = None

    def __init__(self, logistic: Estimator, pool_models: list[Estimator], floor: Array):
        self.logistic = logistic
        self.pool_models = pool_models
        self.floor = floor

    def logits(self, models: list[Estimator], X: Data, classes: Array) -> Array:
        """Return the logits, as `RobustHead.logits` does."""
        logs = np.mean([self._log_proba(m, X, classes) for m in models], axis=0)
        is_binary = len(classes) == 2
        columns = np.diff(logs) if is_binary else logs - logs.mean(axis=1)[:, None]
        if self.pool_models:
            proba = [m.predict_proba(copy_rows(X)) for m in self.pool_models]
            columns = np.hstack([columns, np.sqrt(proba, dtype=float).mean(axis=0) / 2])
        logits = self.logistic.decision_function(columns)
        return np.column_stack([np.zeros(len(logits)), logits]) if is_binary else logits

    def _log_proba(self, model: Estimator, X: Data, classes: Array) -> Array:
        """Keep a model's own order of all the classes, on which the head was fitted."""
        proba = seen = model.predict_proba(copy_rows(X))
        if len(model.classes_) < len(classes):
            proba = np.zeros((len(seen), len(classes)))
            proba[:, match_labels(read_labels(model.classes_).values(), classes)] = seen
        return np.log(proba + self.floor)


def _migrate_adapter(model: Estimator) -> None:
    """Bring the fitted attributes of 0.2.0 to today's form, in place.

    Its rival beliefs become one normal prior. It knew nothing of the operating point,
    so a model that may have one must be refitted before it adapts again.
    """
    state, n_classes = model.__dict__, len(model.classes_)
    beliefs = state.pop("_beliefs")
    features = model.adapted_features_, state.pop("_centre"), state.pop("_scale")
    size, weights = len(beliefs[-1][0]), softmax([belief[2] for belief in beliefs])
    means = np.array([np.pad(t, (0, size - len(t))) for t, _, _ in beliefs])
    mean, covariance = weights @ means, _JITTER * np.eye(size)
    for weight, t, (_, own, _) in zip(weights, means - mean, beliefs, strict=True):
        covariance += weight * (np.pad(own, (0, size - len(own))) + np.outer(t, t))

    prior = Prior(mean, mean, covariance, np.ones((1, size)), np.ones(1))
    names, pivot = [f"x{column}" for column in features[0]], np.zeros(n_classes)
    known = Features(*features), names, NO_FEATURES, prior, None, 0, prior.no_labels()
    site = Site(pivot, *known, model.label_weight_).pack()
    can_adapt = n_classes <= MAX_DENSE_CLASSES and not has_costs(model.estimator_)
    model._site = site if can_adapt else None
    model._cut = pivot
    model._profile = model._label_curve = None
    if model.label_weight_:
        model._belief = mean, covariance
        inner = model.estimator_, model.classes_
        model._corrected_proba = partial(_adapted_proba, *inner, site, beliefs)


def _adapted_proba(
    estimator: Estimator, classes: Array, site: tuple, beliefs: list[tuple], X: Data
) -> Array:
    """Predict as 0.2.0 did: soften the log odds of each pair of classes, per belief."""
    known = Site.unpack(site)
    terms = known.terms(known.read(estimator, X, classes))
    logits, design = terms.logits.T, terms.design.T
    basis = -helmert(len(classes)).T / np.sqrt(2)
    proba = np.zeros(logits.shape)
    for weight, (t, covariance, _) in zip(
        softmax([belief[2] for belief in beliefs]), beliefs, strict=True
    ):
        size = max(1, _BATCH_CELLS // (len(classes) * len(t)))
        for rows in gen_batches(len(proba), size):
            by_term = design[rows, None, :, None] * basis[:, None]
            parts = [logits[rows, :, None], by_term.reshape(*logits[rows].shape, -1)]
            jacobian = np.concatenate(parts, axis=2)[..., : len(t)]
            corrected = logits[rows] + jacobian @ t
            both = jacobian @ covariance @ jacobian.mT
            own = np.linalg.diagonal(both)
            variance = np.maximum(own[:, :, None] + own[:, None] - 2 * both, 0)
            log_odds = corrected[:, None] - corrected[:, :, None]
            log_odds /= np.sqrt(1 + np.pi / 8 * variance)
            proba[rows] += weight * softmax(-logsumexp(log_odds, axis=2), axis=1)
    return proba


def _migrate_forecast(forecast: Any) -> None:
    """Fill in a forecast's attributes. What 0.2.0 did not compute is NaN."""
    state = forecast.__dict__
    is_accuracy = state["metric"] == "accuracy"
    reach = ndtri((1 + state["confidence"]) / 2) * state["standard_errors"]
    ends = state["scores"] + np.array([-reach, reach])
    state |= {
        "median": np.nan,
        "interval": (np.nan, np.nan),
        "baseline": np.nan,
        "n_rows": None,
        "note": "",
        "_title": "Accuracy" if is_accuracy else "Log loss",
        "_greater_is_better": is_accuracy,
        "_ideal": None,
        "_events": None,
        "_event_label": "",
        "_score_intervals": ends.clip(0, 1 if is_accuracy else None),
    }


_FITTED: dict[str, Callable[[Estimator], None]] = {
    "BaseLogistic": _migrate_logistic,
    "BaseNaiveBayes": _migrate_naive_bayes,
    "DomainAdapter": _migrate_adapter,
    "KLRobustClassifier": _migrate_robust,
    "SelectiveClassifier": _migrate_selective,
    "ShiftForecast": _migrate_forecast,
}
