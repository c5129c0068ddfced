"""Choose the columns whose coefficients may adapt, and read them as numbers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.utils import gen_batches

from skrobust._hierarchy._grouped_labels import summing_matrix
from skrobust._inner import (
    encodes_y,
    holds_part_with,
    is_sampler,
    is_thresholded,
    transform,
    unwrap,
)
from skrobust._input._column import read_column
from skrobust._input._keys import column_labels, split_columns
from skrobust._input._rows import take_rows
from skrobust._input._text import interpret_all
from skrobust._input._values import NUMBER, as_floats
from skrobust._typing import Array, Data, Estimator

# Each period's work grows with the cube of the features that adapt.
MAX_FEATURES = 20
# The columns with the largest effects that are screened. Labels say little of the rest.
_MAX_CANDIDATES = 100
# Chance seldom reaches this z-score, and a feature let in by chance costs little.
_MIN_Z = 3.0
# Of a column's variance within sites. With more, as the weather has, it is confounded
# with time: its slope within a period would be carried to the next one's other values.
_MAX_BETWEEN_PERIODS = 0.1
# With more of their rows in a single period each, sites cannot show such a share.
_MAX_IN_ONE_PERIOD = 0.9
# In standard deviations. A stray value must not swing a row's logits without limit.
_CLIP = 3.0
# Of a column's size. A smaller spread is the rounding of a constant.
_ROUNDING = 1e-12
# The rows that are read at once, where all candidates are.
_BATCH_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Features:
    """Some columns, and how to standardise them."""

    columns: Array  # positions in X or, unless `is_raw`, in the last step's input
    centre: Array
    scale: Array
    names: Array
    is_raw: bool = False

    @classmethod
    def none(cls) -> Self:
        """Return no columns."""
        return cls(np.empty(0, np.intp), np.empty(0), np.empty(0), np.empty(0, str))

    @classmethod
    def learn(
        cls, table: Data, columns: Array, names: list[str], weight: Array, is_raw: bool
    ) -> Self:
        """Find the columns' weighted means and standard deviations, without gaps."""
        numbers = _dense(_read_numbers(table, columns))
        share = weight[:, None] * np.isfinite(numbers)
        share /= np.maximum(share.sum(axis=0), np.finfo(float).tiny)
        numbers = np.where(np.isfinite(numbers), numbers, 0)
        # In units of each column's size, so that no square overflows.
        size = np.maximum(abs(numbers).max(axis=0), np.finfo(float).tiny)
        centre = (share * (numbers / size)).sum(axis=0)
        scale = np.sqrt((share * (numbers / size - centre) ** 2).sum(axis=0))
        scale = size * np.where(scale > _ROUNDING, scale, np.inf)
        return cls(columns, centre * size, scale, np.array(names, str), is_raw)

    def take(self, chosen: Array) -> Self:
        """Return some of the columns."""
        parts = self.columns, self.centre, self.scale, self.names
        return type(self)(*(part[chosen] for part in parts), self.is_raw)  # type: ignore[call-arg, arg-type]

    def read(self, table: Data, n_rows: int) -> Array:
        """Return clipped z-scores. A gap takes the centre."""
        if len(self.columns) == 0:
            return np.empty((n_rows, 0))
        numbers = _dense(_read_numbers(table, self.columns))
        with np.errstate(over="ignore", invalid="ignore"):
            scores = np.clip((numbers - self.centre) / self.scale, -_CLIP, _CLIP)
        return np.where(np.isnan(scores), 0.0, scores)

    def batches(self, table: Data, n_rows: int) -> Iterator[tuple[slice, Array]]:
        """Yield runs of rows with their z-scores."""
        for rows in gen_batches(n_rows, _BATCH_ROWS):
            part, size = table, rows.stop - rows.start
            if len(self.columns) and size < n_rows:
                part = take_rows(table, np.arange(rows.start, rows.stop))
            yield rows, self.read(part, size)


def source_table(estimator: Estimator, X: Data, is_raw: bool) -> Data:
    """Return X, or the input of the model's last step."""
    table = X if is_raw else transform(unwrap(estimator)[1], X)
    return sparse.csr_array(table) if sparse.issparse(table) else table


def named_features(X: Data, features: Sequence[Any], weight: Array) -> Features:
    """Return the columns of X that a user named, by label or by position."""
    if isinstance(features, str) or not np.iterable(features):
        raise TypeError(f"features must be a list of columns, got {features!r}.")
    if len(features := list(features)) > MAX_FEATURES:
        raise ValueError(f"At most {MAX_FEATURES} features adapt, got {len(features)}.")
    if not features:
        return Features.none()
    if len(shape := _shape(X)) != 2:
        raise ValueError("features names columns, so X must be a table.")
    labels, columns = column_labels(X), []
    for name in features:
        is_position = isinstance(name, Integral) and not isinstance(name, bool)
        if is_position and 0 <= name < shape[1]:
            columns.append(int(name))
        elif isinstance(name, str) and name in labels:
            columns.append(labels.index(name))
        else:
            raise ValueError(
                f"features holds {name!r}, which is neither the name nor the position "
                f"of one of the {shape[1]} columns of X."
            )
    columns = list(dict.fromkeys(columns))
    names = [str(labels[j]) if labels else f"x{j}" for j in columns]
    found = Features.learn(X, np.array(columns), names, weight, is_raw=True)
    if len(flat := found.names[np.isinf(found.scale)]):
        raise ValueError(f"features must be numbers that vary, unlike {flat.tolist()}.")
    return found


def linear_features(estimator: Estimator, X: Data, weight: Array) -> Features:
    """Return the columns that a linear last step uses, from the largest effect.

    Any other model may ignore a column or keep it monotone, and an adapted coefficient
    would break that rule. Columns that are built from y give the old labels away.
    """
    model, steps = unwrap(estimator)
    if is_thresholded(model):
        model = getattr(model, "estimator_", model.estimator)
    if (
        not hasattr(model, "coef_")
        or holds_part_with(model, "fit")
        or len(model.classes_) != len(estimator.classes_)
        or any(map(encodes_y, steps))
    ):
        return Features.none()
    table = source_table(estimator, X, is_raw=False)
    effect = abs(np.atleast_2d(_dense(model.coef_))).max(axis=0)
    if _shape(table)[1:] != effect.shape or not effect.any():
        return Features.none()
    columns = np.flatnonzero(effect)
    if len(columns) > _MAX_CANDIDATES:
        numbers, share = _read_numbers(table, columns), weight / weight.sum()
        variance = np.nan_to_num(share @ numbers**2 - (share @ numbers) ** 2)
        order = np.argsort(-(effect[columns] ** 2) * variance, kind="stable")
        columns = np.sort(columns[order[:_MAX_CANDIDATES]])
    names = _name_columns(steps, table, columns)
    return Features.learn(table, columns, names, weight, is_raw=False)


def steady_columns(x: Array, weight: Array, site: Array, period: Array) -> Array:
    """Return the columns whose means hardly move in time, by a nested ANOVA.

    Sites that all but coincide with periods, as batches do, count as one.
    """

    def variance_within(group: Array) -> Array:
        group = np.unique(group, return_inverse=True)[1]
        size = np.bincount(group, weight).clip(min=np.finfo(float).tiny)
        means = summing_matrix(group, weight) @ x / size[:, None]
        freedom = weight @ (1 - weight / size[group])
        return weight @ (x - means[group]) ** 2 / max(freedom, _ROUNDING)

    cells = sparse.csr_array((weight, (site, period)))
    site = site * (cells.max(axis=1).sum() < _MAX_IN_ONE_PERIOD * weight.sum())
    in_sites, in_cells = map(variance_within, (site, site * cells.shape[1] + period))
    return np.flatnonzero(in_cells >= (1 - _MAX_BETWEEN_PERIODS) * in_sites)


def screen(
    x: Array,
    logits: Array,
    event: Array,
    weight: Array,
    cell: Array,
    groupings: list[Array],
    limit: int,
) -> Array:
    """Return up to `limit` columns of x whose effect differs between sites or periods.

    In each group, a score test asks whether the residuals follow a column once each
    cell has its own offset. The squared statistics add up to a test of heterogeneity.
    """
    excess, variance = np.zeros((2, len(groupings), x.shape[1]))
    for risk, y in zip(expit(logits), event, strict=True):
        share = weight * risk * (1 - risk) + np.finfo(float).tiny
        share /= np.bincount(cell, share)[cell]
        residual = weight * (y - risk)
        residual -= share * np.bincount(cell, residual)[cell]
        centred = x - (summing_matrix(cell, share) @ x)[cell]
        # HC2's correction for the cell's offset. Else many small sites seem to differ.
        unbiased = residual**2 / np.maximum(1 - share, _ROUNDING)
        for index, group in enumerate(groupings):
            spread = summing_matrix(group, unbiased) @ centred**2
            # The 1 silences a column that hardly varies in a group.
            squares = (summing_matrix(group, residual) @ centred) ** 2
            excess[index] += ((squares - spread) / (spread + 1)).sum(axis=0)
            variance[index] += 2 * len(spread)
    # Rounded, so that ties break alike in any container. A column that mirrors an
    # earlier one, as in a one-hot pair, then has the same score, and is left out.
    z, columns = np.unique((excess / np.sqrt(variance)).max(0).round(6), True)
    return columns[z > _MIN_Z][::-1][:limit]


def _name_columns(steps: list[Estimator], table: Data, columns: Array) -> list[str]:
    steps = [step for step in steps if not is_sampler(step)]
    names = column_labels(table) or None
    if names is None and all(hasattr(step, "get_feature_names_out") for step in steps):
        # A step inside a ColumnTransformer may have no names to give.
        with suppress(AttributeError):
            for step in steps:
                names = step.get_feature_names_out(names)
    if names is None or len(names) != _shape(table)[1]:
        return [f"x{column}" for column in columns]
    return [str(names[column]) for column in columns.tolist()]


def _dense(values: Data) -> Array:
    return values.toarray() if sparse.issparse(values) else values


def _read_numbers(table: Data, columns: Array) -> Data:
    """Return some columns as floats, with NaN for a cell that is no finite number."""
    if sparse.issparse(table):
        numbers = sparse.csr_array(table)[:, columns].astype(float, copy=False)
        numbers.sum_duplicates()
        return numbers
    if type(table) is np.ndarray and table.dtype.kind in "biuf":
        return table[:, columns].astype(float, copy=False)
    parts, (n_rows, _) = split_columns(table)
    numbers = np.empty((n_rows, len(columns)))
    for place, column in enumerate(columns.tolist()):
        levels, codes = read_column(parts[column], "X")
        values = as_floats(interpret_all(levels), NUMBER)
        numbers[:, place] = np.append(values, np.nan)[codes]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _shape(table: Data) -> tuple[int, ...]:
    return table.shape if hasattr(table, "shape") else split_columns(table)[1]
