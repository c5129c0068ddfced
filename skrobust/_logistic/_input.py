"""Check what a user passes as X and y, and cut it into blocks of numbers."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_X_y
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from skrobust._blocks import Block, Blocks, as_blocks, is_dask
from skrobust._typing import Data, Estimator
from skrobust._validation import check_weights, encode_groups, is_missing

# Integers and float32 stay as they are: each pass converts one block at a time.
_FORMAT: dict[str, Any] = {"accept_sparse": "csr", "dtype": "numeric"}


def check_training(
    estimator: Estimator, X: Data, y: Data, sample_weight: Data, sample_group: Data
) -> tuple[Data, Blocks]:
    """Return X, and blocks of (X, y, weight, group labels, group codes)."""
    _refuse_ambiguous(X)
    if y is None or is_dask(X):
        validate_data(estimator, X, y, skip_check_array=True)
    elif not is_dask(y):
        X, y = validate_data(estimator, X, y, **_FORMAT)
    blocks = as_blocks(X, y=y, sample_weight=sample_weight, sample_group=sample_group)
    if is_dask(X):
        blocks = blocks.map(lambda X, y, *rest: (*check_X_y(X, y, **_FORMAT), *rest))
    return X, blocks.map(_check_columns).cached()


def check_rows(estimator: Estimator, X: Data) -> tuple[Data, Blocks]:
    """Return X, and blocks of (X,), for a fitted estimator."""
    _refuse_ambiguous(X)
    lazy = is_dask(X)
    X = validate_data(estimator, X, reset=False, skip_check_array=lazy, **_FORMAT)
    blocks = as_blocks(X)
    if lazy:
        blocks = blocks.map(lambda X: (check_array(X, input_name="X", **_FORMAT),))
    return X, blocks


def float_type(X: Data) -> type:
    """Return the type of the results for this input."""
    return np.float32 if X.dtype == np.float32 else np.float64


def _refuse_ambiguous(X: Data) -> None:
    """Refuse what NumPy would silently turn into arbitrary numbers."""
    if is_dask(X) and not hasattr(X, "chunks"):
        raise TypeError(
            "X must be a Dask array of numbers. Convert a Dask data frame with "
            "X.to_dask_array(lengths=True)."
        )
    if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        raise ValueError("X has masked cells. Impute them first.")
    times: object = None
    if nw.dependencies.is_into_dataframe(X):
        schema = nw.from_native(X).collect_schema()
        times = [name for name, dtype in schema.items() if dtype.is_temporal()]
    elif hasattr(X, "dtype") and X.dtype.kind in "mM":
        times = str(X.dtype)
    if times:
        raise TypeError(
            f"X holds dates or durations ({times}), and the penalty depends on their "
            "unit. Convert them to numbers, such as days."
        )


def _check_columns(X: Data, y: Data, sample_weight: Data, sample_group: Data) -> Block:
    if y.dtype == object and any(map(is_missing, set(y))):
        raise ValueError("y holds a missing label (NaN or None).")
    check_classification_targets(y)
    groups = ([], None) if sample_group is None else encode_groups(sample_group, len(y))
    if sparse.issparse(X):
        X = sparse.csr_array(X)
    return X, y, check_weights(sample_weight, len(y)), *groups
