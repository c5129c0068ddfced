"""Checks of arguments that several estimators and metrics share."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array, check_scalar

from skrobust._typing import Array, Data, Estimator


@contextmanager
def all_or_nothing(estimator: Estimator) -> Iterator[None]:
    """Restore the estimator's attributes if the body raises.

    The body must rebind attributes, and never change their values in place.
    """
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__.clear()
        estimator.__dict__.update(before)
        raise


def check_real(
    value: Any, name: str, low: float, high: float, closed: str = "both"
) -> float:
    """Return a number of an interval, closed "left", "right", "both" or "neither"."""
    check_scalar(
        value, name, Real, min_val=low, max_val=high, include_boundaries=closed
    )
    if value != value:
        raise ValueError(f"{name} must be a number, got NaN.")
    return float(value)


def check_flag(value: Any, name: str) -> None:
    """Refuse all but True and False."""
    check_scalar(value, name, (bool, np.bool_))


def check_option(value: Any, name: str, options: Collection[str]) -> None:
    """Refuse all but one of a few strings."""
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {listed}, got {value!r}.")


def check_weights(sample_weight: Data, n_samples: int) -> Array:
    """Return one finite, non-negative weight a row. It may be the caller's array."""
    if sample_weight is None:
        return np.ones(n_samples)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_samples, sample_weight)
    if np.ma.isMaskedArray(sample_weight) and np.ma.is_masked(sample_weight):
        raise ValueError("sample_weight has masked entries. Give them a weight, or 0.")
    try:
        weights = check_array(
            sample_weight, ensure_2d=False, dtype=np.float64, ensure_min_samples=0
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold finite numbers: {error}") from error
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight must have shape ({n_samples},), got {weights.shape}."
        )
    if (weights < 0).any():
        raise ValueError("Negative values in sample_weight are not allowed.")
    return weights


def check_total_weight(total: float) -> None:
    """Refuse weights that define no distribution."""
    if total == 0:
        raise ValueError("sample_weight is zero in every row: no weight is positive.")
    if not np.isfinite(total):
        raise ValueError("The sum of sample_weight overflows. Scale the weights down.")


def encode_groups(sample_group: Data, n_samples: int) -> tuple[list[Hashable], Array]:
    """Return the distinct group labels, and each row's index into them.

    Labels need only be hashable. With several columns, a row is one label.
    """
    is_list = isinstance(sample_group, list | tuple)
    groups = np.asarray(sample_group, dtype=object if is_list else None)
    if groups.ndim not in (1, 2) or len(groups) != n_samples:
        raise ValueError(
            f"sample_group must hold one label for each of {n_samples} rows, "
            f"got shape {groups.shape}."
        )
    if groups.ndim == 1 and groups.dtype != object:
        distinct, codes = np.unique(groups, return_inverse=True)
        labels = distinct.tolist()
    else:
        index: dict[Hashable, int] = {}
        rows = groups.tolist() if groups.ndim == 1 else map(tuple, groups.tolist())
        codes = np.array([index.setdefault(row, len(index)) for row in rows], np.intp)
        labels = list(index)
    if any(map(is_missing, labels)):
        raise ValueError(
            "sample_group holds a missing value (NaN or None). Give those rows a "
            "label of their own."
        )
    return labels, codes


def is_missing(value: Any) -> bool:
    """Tell whether a value is None, NaN, NaT or pandas' NA, or a tuple with one."""
    if isinstance(value, tuple):
        return any(map(is_missing, value))
    same = value == value  # pandas' NA answers with itself
    return value is None or not (isinstance(same, bool | np.bool_) and same)
