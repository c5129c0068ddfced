"""Robustness scores that need only a model's probabilities."""

import numpy as np
from scipy.special import expit, log_softmax, logsumexp

from skrobust._typing import Array


def _descending(log_proba: Array) -> Array:
    """Sort each row, largest first, and end it with two impossible classes."""
    padding = np.full((len(log_proba), 2), -np.inf)
    return np.hstack([-np.sort(-log_proba, axis=1), padding])


def _log_difference(larger: Array, smaller: Array) -> Array:
    """Return log(exp(larger) - exp(smaller)), which is -inf at a tie."""
    with np.errstate(divide="ignore", invalid="ignore"):
        difference = larger + np.log(-np.expm1(smaller - larger))
    return np.where(larger > smaller, difference, -np.inf)


def log_conditional_score(log_proba: Array) -> Array:
    """Return the log of the smallest KL change of probabilities that flips a class.

    That change is -log(1 - d), with d = (sqrt(p1) - sqrt(p2))^2 for the top two.
    """
    ranked = _descending(log_proba)
    first, second = ranked[:, 0] / 2, ranked[:, 1] / 2
    log_d = 2 * _log_difference(first, second)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Near d = 1, use 1 - d = 2 sqrt(p1 p2) + the other classes' probability.
        others = logsumexp(ranked[:, 2:], axis=1)
        far = np.log(-np.logaddexp(np.log(2) + first + second, others))
        near = np.log(-np.log1p(-np.exp(log_d)))
    return np.select([log_d < -40, log_d < -1], [log_d, near], far)


def log_threshold_score(log_proba: Array, column: int, threshold: float) -> Array:
    """Return the log of KL(threshold || p), for p in one of two columns.

    That is the smallest change that takes p across the threshold, if any does.
    """
    if not 0 < threshold <= 1:
        return np.full(len(log_proba), np.inf)
    target = np.array(
        [1 - threshold, threshold] if column else [threshold, 1 - threshold]
    )
    # Sum t (u - log(1 + u)) with u = p / t - 1, since those terms do not cancel.
    log_ratio = log_proba[:, target > 0] - np.log(target[target > 0])
    divergence = (np.expm1(log_ratio) - log_ratio) @ target[target > 0]
    divergence += np.exp(log_proba[:, target == 0]).sum(axis=1)
    with np.errstate(divide="ignore"):
        return np.log(divergence)


def log_cut_score(log_proba: Array, cut: Array | None) -> Array:
    """Return the log conditional score, where classes tie at the logits `cut`."""
    if cut is None or not cut.any():
        return log_conditional_score(log_proba)
    if len(cut) == 2:
        return log_threshold_score(log_proba, 1, float(expit(cut[1] - cut[0])))
    return log_conditional_score(log_softmax(log_proba - cut, axis=1))


def log_global_score(joint_log_proba: Array) -> Array:
    """Return the log of the smallest contamination of the joint that flips a class.

    That is gap / (1 + gap), for the gap between the top two joint probabilities.
    A single class has no rival, and scores 1.
    """
    if joint_log_proba.shape[1] == 1:
        return np.zeros(len(joint_log_proba))
    ranked = _descending(joint_log_proba)
    log_gap = _log_difference(ranked[:, 0], ranked[:, 1])
    return log_gap - np.log1p(np.exp(log_gap))
