"""Type aliases."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

# What a user may pass, or get back in kind: an array, a list, a sparse matrix, a
# data frame or a Dask collection. These share no protocol.
Data: TypeAlias = Any

# Any scikit-learn estimator. scikit-learn ships no types.
Estimator: TypeAlias = Any
