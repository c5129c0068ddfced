"""Turn sampling weights into the number of rows that they are worth.

A weight is the product of a factor for its class, one for its cell, and the row's own.
The cell's says nothing of that cell, and is taken out. Read from a few rows alone, it
would cancel the other two, and so bias the risks of small sites.
"""

import numpy as np

from skrobust._hierarchy._counts import class_factors
from skrobust._typing import Array

# A cell's design effect starts from so many rows like all the others. With none, sites
# of five rows that kept all their alerts had risks 18% too high.
_PRIOR_ROWS = 20


def effective_weights(
    weight: Array, cell: Array, y: Array | None = None, proba: Array | None = None
) -> Array:
    """Scale each cell's weights, so that their sum tells as much as so many rows.

    Kish's design effect would do if all rows told alike. But those with large residuals
    tell the most, and they have small weights where a common class was thinned.
    """
    weight = weight / (weight.max() or 1)
    kept, scaled = np.flatnonzero(weight), 1.0 * (weight > 0)
    if len(kept) == 0 or weight[kept].min() == 1:
        return scaled
    weight, cell = weight[kept], np.unique(cell[kept], return_inverse=True)[1]
    of_class = 1.0 if y is None else class_factors(weight, cell, y[kept])
    weight /= _cell_factors(weight / of_class, cell)
    own = weight / of_class
    total, squares = (
        np.bincount(cell, terms) + _PRIOR_ROWS * terms.mean() for terms in (own, own**2)
    )
    weight *= (total / squares)[cell]
    if y is not None and proba is not None:
        weight /= weight.max()
        residuals = (1 - proba[kept, y[kept]]) ** 2 + np.finfo(float).eps
        weight *= (weight @ residuals) / (weight**2 @ residuals)
    scaled[kept] = weight
    return scaled


def _cell_factors(weight: Array, cell: Array) -> Array:
    """Return each row's cell's mean weight, shrunk as a log-normal random effect."""
    size, n_rows = np.bincount(cell), len(weight)
    means = np.bincount(cell, weight) / size
    within = np.sum((weight / means[cell] - 1) ** 2) / max(n_rows - len(size), 1)
    logs = np.log(means) - (centre := size @ np.log(means) / n_rows)
    excess = size @ logs**2 - (len(size) - 1) * within
    between = max(excess, 0) / np.maximum(n_rows - size @ size / n_rows, 1)
    share = between / (between + within / size + np.finfo(float).tiny)
    return np.exp(centre + share * logs)[cell]
