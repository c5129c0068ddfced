"""Match the cells of new data to a fitted model's categories."""

import warnings
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from skrobust._naive_bayes._columns import check_can_match
from skrobust._naive_bayes._counts import Bins, distinct_keys
from skrobust._naive_bayes._table import Table
from skrobust._naive_bayes._values import (
    FRACTION,
    INTEGER,
    all_types,
    as_keys,
    types_of,
)
from skrobust._typing import Array


class ColumnEncoder(NamedTuple):
    """With k categories, code k stands for an unseen value and k + 1 for a gap."""

    name: Hashable
    categories: Array
    bins: Bins | None
    refuse_unseen: bool
    inferred: bool  # whether the data, not the user, made the column categorical

    def lookup(self, table: Table, j: int) -> Array:
        """Return the code of each level of a table's column."""
        levels, unseen = table.levels[j], len(self.categories)
        if self.bins is None:
            index = {key: code for code, key in enumerate(as_keys(self.categories))}
            index[None] = unseen + 1
            keys, inverse = distinct_keys(levels)
            codes = np.array([index.get(key, unseen) for key in keys])[inverse]
        else:
            codes = self.bins.assign(levels)
            codes[types_of(levels) == 0] = unseen + 1
        if (codes == unseen).any():
            self._report_unseen(table, j, codes == unseen)
        return codes

    def _report_unseen(self, table: Table, j: int, is_unseen: Array) -> None:
        known = self.bins.types if self.bins else all_types(self.categories)
        types = table.types(j)
        check_can_match(self.name, types, known)
        if self.refuse_unseen:
            values = table.levels[j][is_unseen & (table.level_weights(j) > 0)]
            if len(values):
                raise ValueError(
                    f"Column {self.name!r} of X holds the unknown value "
                    f"{as_keys(values[:1])[0]!r}, and handle_unknown is 'error'."
                )
        elif self.inferred and known == INTEGER and types & FRACTION:
            warnings.warn(
                f"Column {self.name!r} of X holds a non-integer, which counts as an "
                "unseen value: in training it held integers, taken as categories. To "
                "bin it, list it in continuous_features and fit again.",
                stacklevel=2,
            )
