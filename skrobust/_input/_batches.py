"""Read X, labels, weights and groups together, in memory or on Dask, and score them."""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from skrobust._input._blocks import Blocks, Inputs
from skrobust._input._dask import as_blocks, is_dask
from skrobust._input._groups import read_groups
from skrobust._input._keys import Keys
from skrobust._input._labels import check_same_length, is_correct, read_labels
from skrobust._input._numbers import check_total_weight, check_weights
from skrobust._typing import Array, Data, Estimator


class Batch(NamedTuple):
    """Some labelled rows, checked. Each batch numbers its own classes and groups."""

    X: Data  # in the estimator's own form, which has a `shape`
    y: Keys
    weight: Array | None
    group: Keys | None


def read_batches(
    inputs: Inputs, read_X: Callable[[Data], Data], *, is_fit: bool = True
) -> Blocks[Batch]:
    """Read data in memory now, as one batch, or each Dask chunk in every pass."""
    if inputs.y is None:
        raise ValueError("This call requires y to be passed, but the target y is None.")
    if is_dask(inputs.X):
        inputs = _read_columns_in_memory(inputs, is_fit)
    return as_blocks(inputs).map(partial(_read_batch, read_X, is_fit)).cached()


def _read_batch(read_X: Callable[[Data], Data], is_fit: bool, inputs: Inputs) -> Batch:
    X, y = read_X(inputs.X), read_labels(inputs.y, warn_of_column=is_fit)
    n_rows, weight, group = X.shape[0], inputs.sample_weight, inputs.sample_group
    check_same_length(X=n_rows, y=len(y.codes))
    return Batch(
        X,
        y,
        None if weight is None else check_weights(weight, n_rows),
        None if group is None else read_groups(group, n_rows),
    )


def _read_columns_in_memory(inputs: Inputs, is_fit: bool) -> Inputs:
    """Turn what is in memory beside a Dask X into plain arrays, which Dask can cut."""
    X, y, weight, group = inputs
    if not is_dask(y):
        y = read_labels(y, warn_of_column=is_fit).values()
    if weight is not None and not is_dask(weight):
        weight = check_weights(weight, None)
    if group is not None and not is_dask(group):
        group = read_groups(group, None).codes
    return Inputs(X, y, weight, group)


def accuracy(estimator: Estimator, X: Data, y: Data, sample_weight: Data) -> float:
    """Return the weighted share of right predictions. On Dask this is one pass."""
    inputs = Inputs(X, y, sample_weight)
    if is_dask(X):
        estimator.predict(X)  # lazy: it reports a wrong X before any task runs
        batches = read_batches(inputs, estimator.predict, is_fit=False)
        right, total = batches.reduce(_weigh_batch, operator.add)
    else:
        as_blocks(inputs)  # refuses Dask columns
        right, total = _weigh(y, estimator.predict(X), sample_weight)
    check_total_weight(total)
    return float(right / total)


def _weigh_batch(batch: Batch) -> Array:
    return _weigh(batch.y.values(), batch.X, batch.weight)  # X was read by `predict`


def _weigh(y: Data, predicted: Array, sample_weight: Data) -> Array:
    """Return the weight of the rows predicted right, and of all rows."""
    correct = is_correct(y, predicted, "y")
    weights = check_weights(sample_weight, len(correct))
    with np.errstate(over="ignore"):
        return np.array([(weights * correct).sum(), weights.sum()])
