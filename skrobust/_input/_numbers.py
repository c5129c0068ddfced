"""Read numbers and weights from any container. However it marks a gap, that is NaN."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from skrobust._input._dask import refuse_dask
from skrobust._input._parameters import check_real
from skrobust._input._values import as_keys, canonical, is_missing
from skrobust._typing import Array, Data


def check_numbers(values: Data, name: str, *, finite: bool = True) -> Array:
    """Return one float a row, never NaN."""
    floats = read_floats(values, name)
    if floats.ndim == 0 or floats.shape[1:] not in [(), (1,)]:
        raise ValueError(
            f"{name} must hold one number a row, got shape {floats.shape}."
        )
    if len(floats) == 0:
        raise ValueError(f"{name} has 0 samples: at least one is required.")
    if np.isnan(floats).any():
        raise ValueError(f"{name} holds NaN, None or a masked entry.")
    if finite and np.isinf(floats).any():
        raise ValueError(f"{name} holds infinity.")
    return floats.reshape(-1)


def read_floats(values: Data, name: str) -> Array:
    """Return float64 in the shape of the values. It may be the caller's array."""
    refuse_dask(**{name: values})
    try:
        if sparse.issparse(values):
            raise TypeError("it is a sparse matrix")
        array = with_nan_for_gaps(values)
        if array.dtype.kind == "c":
            raise TypeError("Complex data not supported")
        return array.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error


def with_nan_for_gaps(values: Data) -> Array:
    """Return a plain array, with NaN for each masked entry, null, None or NA."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        return np.where(values.mask, np.nan, values.data)
    if _is_arrow_dictionary(values):  # NumPy would read its nulls as values
        values = values.to_pylist()
    array = np.asarray(values)
    if array.dtype != object:
        return array
    try:
        return array.astype(float)
    except TypeError:  # pandas' NA does not convert itself
        return np.where(np.vectorize(is_missing, [bool])(array), np.nan, array)


def _is_arrow_dictionary(values: Data) -> bool:
    return hasattr(type(values), "to_pylist") and hasattr(
        getattr(values, "type", None), "index_type"
    )


def read_thresholds(threshold: Data, name: str = "threshold") -> Array:
    """Return a probability under 1, or a vector of them."""
    values = read_floats(threshold, name)
    if values.ndim > 1 or not values.size or not np.all((values >= 0) & (values < 1)):
        raise ValueError(
            f"{name} must be a probability in [0, 1), or a list of them, got "
            f"{threshold!r}."
        )
    return values


def check_weights(sample_weight: Data, n_samples: int | None) -> Array:
    """Return one finite, non-negative weight a row. It may be the caller's array.

    `n_samples` is the number of rows to expect. It is unknown beside a Dask X.
    """
    refuse_dask(sample_weight=sample_weight)
    if n_samples is not None and isinstance(sample_weight, Real | None):
        sample_weight = np.full(
            n_samples, 1 if sample_weight is None else sample_weight
        )
    weights = read_floats(sample_weight, "sample_weight")
    if weights.ndim != 1 or n_samples not in (None, len(weights)):
        expected = "n_samples" if n_samples is None else n_samples
        raise ValueError(
            f"sample_weight must hold one entry a row, in shape ({expected},), got "
            f"{weights.shape}."
        )
    if not np.isfinite(weights).all():
        raise ValueError(
            "sample_weight must hold finite numbers, but has infinity or a missing "
            "value (NaN, None or a masked entry). Give those rows a weight, or 0."
        )
    if (weights < 0).any():
        raise ValueError("Negative values in sample_weight are not allowed.")
    return weights


def check_summable_weights(sample_weight: Data, n_samples: int) -> Array:
    """Return the weights of `check_weights`, if their sum is positive and finite."""
    weights = check_weights(sample_weight, n_samples)
    with np.errstate(over="ignore"):
        check_total_weight(weights.sum())
    return weights


def check_total_weight(total: float) -> None:
    """Refuse weights that define no distribution."""
    if total == 0:
        raise ValueError("sample_weight is zero in every row: no weight is positive.")
    if not np.isfinite(total):
        raise ValueError("The sum of sample_weight overflows. Scale the weights down.")


def read_class_weight(
    class_weight: Mapping[Any, float] | str | None, classes: Array, totals: Array
) -> Array:
    """Return the factor on each class's rows, given their total sample weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight must be None, 'balanced' or a dict, got {class_weight!r}."
        )
    given = {canonical(label): weight for label, weight in class_weight.items()}
    labels = as_keys(classes)
    unknown = [label for label in given if label not in labels]
    # A fold may lack a class. But a stray key beside a class without one is a slip.
    if unknown and not all(label in given for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
    weights = (given.get(label, 1.0) for label in labels)
    return np.array([check_real(w, "class_weight", 0, np.inf, "left") for w in weights])
