"""Warnings that skrobust raises."""

__all__ = ["CollapseWarning"]


class CollapseWarning(UserWarning):
    """The radius is so large that the best model ignores its input.

    From the critical radius on, the ball holds a distribution under which the
    features say nothing about the label. All coefficients are then exactly zero.

    Examples
    --------
    >>> import warnings
    >>> from skrobust.exceptions import CollapseWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", CollapseWarning)
    """
