"""The robustness of any classifier's predictions, through whatever wraps it."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.special import logsumexp
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import Pipeline
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from skrobust._inputs import check_numbers, refuse_dask
from skrobust._scores import log_conditional_score, log_global_score
from skrobust._typing import Array, Data, Estimator
from skrobust._validation import check_flag
from skrobust._wrapper import Wrapper

# A kind of robustness score, None for the default kind, or (estimator, X) -> scores.
Reliability: TypeAlias = str | Callable[[Estimator, Data], Data] | None

_NO_MASS = {
    GaussianNB: "is a density, which changes with the units of X",
    MultinomialNB: "leaves out the number of ways to order a row's counts",
    ComplementNB: "is a weighted vote, not a probability",
}


def robustness_score(
    estimator: Estimator, X: Data, *, kind: str | None = None, log: bool = False
) -> Data:
    """Return the smallest change of distribution that overturns each prediction.

    Pipelines, fitted searches, frozen estimators, `SelectiveClassifier` and
    `UncertaintyEnsemble` are unwrapped, in any order, down to the model that makes
    their predictions. Calibrators and averaging or voting ensembles make their own
    predictions, so they are scored as a whole.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier.
    X : array-like of shape (n_samples, n_features)
        Anything that `estimator.predict` takes. Dask input needs a model of skrobust
        with no transformer in front, and gives a lazy result.
    kind : str, default=None
        For a model with a `robustness_score` method, any kind that it offers, and by
        default its own default. For any other classifier:

        - "conditional", the default: the smallest KL change to `predict_proba` that
          changes the most probable class.
        - "global": the smallest contamination of the joint distribution that does.
          It needs a discrete generative model with `predict_joint_log_proba`.
    log : bool, default=False
        Return the logarithm, which tells rows apart where the score underflows.

    Returns
    -------
    ndarray of shape (n_samples,)
        Higher is more robust. A tie scores 0, and a score may be infinite.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skrobust import robustness_score
    >>> model = make_pipeline(StandardScaler(), LogisticRegression())
    >>> model = model.fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    >>> robustness_score(model, [[1.5], [3], [6]]).round(2)
    array([0.  , 0.19, 1.23])
    """
    check_flag(log, "log")
    model, transformers = unwrap(estimator)
    X = transform(transformers, X)
    if hasattr(model, "robustness_score"):
        options = {} if kind is None else {"kind": kind}
        return model.robustness_score(X, log=log, **options)
    refuse_dask(X=X)
    if kind is None or kind == "conditional":
        log_score = log_conditional_score(_log_proba(model, X))
    elif kind == "global":
        log_score = log_global_score(_joint_log_mass(model, X))
    else:
        raise ValueError(
            f"kind must be 'conditional' or 'global' for {type(model).__name__}, got "
            f"{kind!r}. 'training' needs KLRobustLogisticRegression and 'local' needs "
            "RobustNaiveBayes, outside any calibrator or ensemble."
        )
    return log_score if log else np.exp(log_score)


def unwrap(estimator: Estimator) -> tuple[Estimator, list[Estimator]]:
    """Return the fitted model that predicts, and the transformers in front of it."""
    transformers = []
    while True:
        if isinstance(estimator, FrozenEstimator):
            estimator = estimator.estimator
        elif isinstance(estimator, Pipeline):
            *steps, estimator = (step for _, step in estimator.steps)
            # Samplers, as in imbalanced-learn's pipelines, act only during the fit.
            transformers += [
                step
                for step in steps
                if step not in (None, "passthrough")
                and not hasattr(step, "fit_resample")
            ]
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif hasattr(estimator, "cv_results_") and not getattr(estimator, "refit", 1):
            raise ValueError(
                f"{type(estimator).__name__} was fitted with refit=False, so it holds "
                "no model."
            )
        else:
            if isinstance(estimator, BaseEstimator) and hasattr(estimator, "fit"):
                check_is_fitted(estimator)
            if not isinstance(estimator, Wrapper):
                return estimator, transformers
            estimator = estimator.estimator_


def transform(transformers: list[Estimator], X: Data) -> Data:
    """Pass X through fitted transformers."""
    for transformer in transformers:
        refuse_dask(X=X)
        X = transformer.transform(X)
    return X


def check_reliability(reliability: Reliability) -> None:
    """Refuse what is neither a kind of score nor a function."""
    if not (isinstance(reliability, str | None) or callable(reliability)):
        raise TypeError(
            "reliability must be None, a kind of robustness score or a function "
            f"(estimator, X) -> scores, got {reliability!r}."
        )


def ranking_scores(estimator: Estimator, X: Data, reliability: Reliability) -> Array:
    """Return a function's scores, or the logarithms of a kind of robustness score."""
    check_reliability(reliability)
    refuse_dask(X=X)
    if callable(reliability):
        scores = reliability(estimator, X)
    else:
        scores = robustness_score(estimator, X, kind=reliability, log=True)
    scores = check_numbers(scores, "reliability", finite=False)
    check_consistent_length(X, scores)
    return scores


def _log_proba(model: Estimator, X: Data) -> Array:
    name = type(model).__name__
    if not hasattr(model, "predict_proba"):
        raise ValueError(
            f"kind='conditional' needs predict_proba, which {name} lacks. "
            "CalibratedClassifierCV gives probabilities to any classifier."
        )
    classes = getattr(model, "classes_", [None])
    if np.ndim(classes[0]) > 0:
        raise ValueError(f"{name} has several outputs, but a score needs just one.")
    with np.errstate(divide="ignore"):
        if hasattr(model, "predict_log_proba"):
            log_proba = np.asarray(model.predict_log_proba(X), float)
        else:
            log_proba = np.log(np.asarray(model.predict_proba(X), float))
    if log_proba.ndim != 2 or not (abs(np.exp(log_proba).sum(axis=1) - 1) < 1e-3).all():
        raise ValueError(
            f"{name}'s probabilities do not sum to 1 in every row. A score needs one "
            "distribution over the classes, so a multilabel model has none."
        )
    return log_proba


def _joint_log_mass(model: Estimator, X: Data) -> Array:
    name = type(model).__name__

    def refusal(reason: str) -> ValueError:
        return ValueError(
            "kind='global' needs the probability mass of a class and a row together, "
            f"but {reason}. Use kind='conditional', or RobustNaiveBayes."
        )

    if not hasattr(model, "predict_joint_log_proba"):
        raise refusal(f"{name} has no predict_joint_log_proba")
    for family, reason in _NO_MASS.items():
        if isinstance(model, family):
            raise refusal(f"{name}'s joint {reason}")
    joint = np.asarray(model.predict_joint_log_proba(X), float)
    if not (logsumexp(joint, axis=1) <= 1e-6).all():
        raise refusal(f"{name} gives a row a joint value that is over 1, or NaN")
    return joint
