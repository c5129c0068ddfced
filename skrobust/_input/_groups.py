"""Read the group or the domain of each row, and the period that it lies in."""

import calendar
import re
import sys
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from skrobust._input._dask import refuse_dask
from skrobust._input._keys import Keys, read_keys, split_columns
from skrobust._input._values import (
    INTEGER,
    NUMBER,
    STRING,
    TIMESTAMP,
    all_types,
    as_keys,
    as_objects,
    canonical,
)
from skrobust._typing import Array, Data
from skrobust._warnings import warn

# Whole numbers that all lie in this range may be years as well as the codes of sites.
_FIRST_YEAR = 1900
_LAST_YEAR = 2100
# The units of time that both pandas and polars have a type for.
_TIME_UNITS = ("D", "ms", "us", "ns")


def read_groups(
    groups: Data, n_samples: int | None, name: str = "sample_group"
) -> Keys:
    """Return the sorted distinct groups, and each row's index into them.

    Labels need only be hashable. With several columns, a row's label is a tuple.
    `n_samples` is the number of rows to expect, if it is known.
    """
    refuse_dask(**{name: groups})
    columns, shape = split_columns(groups)
    if not columns or n_samples not in (None, shape[0]):
        rows = "row" if n_samples is None else f"of {n_samples} rows"
        raise ValueError(
            f"{name} must hold one label for each {rows}, got shape {shape}."
        )
    parts = []
    for column in columns:
        keys = read_keys(column, name)
        if keys is None:
            raise ValueError(
                f"{name} holds a missing value (NaN, None or a masked entry). Give "
                "those rows a label of their own."
            )
        parts.append(keys)
    return parts[0] if len(parts) == 1 else _cross(parts)


def as_column(labels: Array) -> Array:
    """Return distinct labels, still distinct, in a type that any data frame takes."""
    if labels.dtype.kind in "mM":
        unit = np.datetime_data(labels.dtype)[0]
        is_shared = unit in _TIME_UNITS[labels.dtype.kind == "m" :]
        return labels if is_shared else labels.astype(f"{labels.dtype.kind}8[ms]")
    if labels.dtype.kind in "biufU":
        return labels
    keys = as_keys(labels)
    texts = [", ".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in keys]
    return np.array(texts if len(set(texts)) == len(keys) else list(map(repr, keys)))


def _cross(parts: list[Keys]) -> Keys:
    """Return the combinations of several columns' labels that occur."""
    codes = parts[0].codes
    for part in parts[1:]:
        pairs = codes * len(part.distinct) + part.codes
        _, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
    labels = (as_keys(part.distinct[part.codes[first]]) for part in parts)
    return Keys(as_objects(list(zip(*labels, strict=True))), codes)


class Domains(NamedTuple):
    """Each row's domain, and what is known of its place in time."""

    keys: Keys
    time: Array | None  # (n_samples,) the rank of the period, or of what may be one
    # "declared" in `sample_period`, or else what `sample_domain` holds: "dates",
    # "years" or other "numbers". Only the first two are periods for certain.
    source: str | None

    @property
    def has_periods(self) -> bool:
        """Whether `time` is known to be time."""
        return self.source in ("declared", "dates")


def read_domains(
    sample_domain: Data, sample_period: Data, n_samples: int
) -> Domains | None:
    """Return the domains, if any are given. With both, one is a site in a period."""
    if sample_period is not None:
        keys = read_groups(sample_period, n_samples, "sample_period")
        time = _rank_periods(sample_period, keys)
        if sample_domain is not None:
            sites = read_groups(sample_domain, n_samples, "sample_domain")
            if not (sites.determines(keys) and keys.determines(sites)):
                keys = _cross([sites, keys])
        return (
            Domains(keys, time, "declared") if time.any() else Domains(keys, None, None)
        )
    if sample_domain is None:
        return None
    keys = read_groups(sample_domain, n_samples, "sample_domain")
    columns = split_columns(sample_domain)[0]
    parts = [keys] if len(columns) == 1 else [read_groups(c, None) for c in columns]
    parts = [part for part in parts if len(part.distinct) > 1]
    for source, holds in (
        ("dates", _are_dates),
        ("years", _are_years),
        ("numbers", _count),
    ):
        found = [part for part in parts if holds(part.distinct)]
        if len(found) == 1:
            return Domains(keys, found[0].codes, source)
    return Domains(keys, None, None)


def warn_of_years(domains: Domains) -> None:
    """Warn of domains that may be years, and are about to be taken for sites."""
    if domains.source == "years":
        warn(
            "sample_domain holds what may be years, and takes them for sites in no "
            "order. If they are years, pass them as sample_period. If they are sites, "
            "pass them as text."
        )


def warn_of_reordered(rows: Data, **groups: Data) -> None:
    """Warn of groups whose pandas index has the labels of the rows' in another order.

    Shuffled labels would show as a model without skill. Shuffled sites would not show:
    they look alike, and every bound comes out too narrow.
    """
    if not hasattr(rows, "iloc"):
        return
    for name, given in groups.items():
        if not hasattr(given, "iloc"):
            continue
        own, other = rows.index, given.index
        if len({(len(i), i.nlevels, str(i.dtype)) for i in (own, other)}) > 1:
            continue
        if not own.equals(other) and own.is_unique and own.isin(other).all():
            warn(
                f"{name} has the rows' index in another order, but is paired with them "
                f"by position. Reindex it to pair by label, or pass {name}.to_numpy()."
            )


def _rank_periods(sample_period: Data, periods: Keys) -> Array:
    """Return each row's rank in time. An ordered categorical has its own order."""
    columns = split_columns(sample_period)[0]
    if len(columns) > 1:
        parts = [read_groups(column, None) for column in columns]
        ranks = np.column_stack(list(map(_rank_periods, columns, parts)))
        return np.unique(ranks, axis=0, return_inverse=True)[1].ravel()
    series = nw.from_native(columns[0], series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and nw.is_ordered_categorical(series):
        listed = (
            getattr(series.dtype, "categories", None) or series.cat.get_categories()
        )
        order = list(map(canonical, listed))
        places = [order.index(key) for key in as_keys(periods.distinct)]
        return np.argsort(np.argsort(places))[periods.codes]
    types = all_types(periods.distinct)
    is_mixed = types.bit_count() > 1 and types != NUMBER
    if is_mixed or (types == STRING and not _sorts_as_time(periods.distinct)):
        raise ValueError(
            "sample_period must sort from the oldest to the newest, but sorts as "
            f"{as_keys(periods.distinct[:4])} and so on. Pass dates, numbers or an "
            "ordered categorical."
        )
    return periods.codes


def _sorts_as_time(texts: Array) -> bool:
    """Tell whether nothing speaks against sorted text being in the order of time.

    Against it are "week 10" before "week 9", months, and several numbers of which the
    first is no year of four digits.
    """
    pieces = [re.split(r"(\d+)", text) for text in texts.tolist()]
    numbers = [(p[0], *map(int, p[1::2])) for p in pieces]
    words = {word.lower() for text in texts for word in re.findall(r"[^\W\d]+", text)}
    months = {name.lower() for name in [*calendar.month_abbr, *calendar.month_name]}
    # "07/20" and "Q1-20" do not say which of their numbers is the year.
    has_late_year = len({n[2:] for n in numbers}) > 1 or any(
        4 in map(len, p[3::2]) for p in pieces
    )
    starts_with_year = all(len(p) > 1 and len(p[1]) >= 4 for p in pieces)
    is_clear = starts_with_year or not has_late_year
    return numbers == sorted(numbers) and not words & months and is_clear


def _are_dates(values: Array) -> bool:
    pandas = sys.modules.get("pandas")
    is_period = pandas is not None and isinstance(values[0], pandas.Period)
    return is_period or all_types(values) == TIMESTAMP


def _are_years(values: Array) -> bool:
    if all_types(values) != INTEGER:
        return False
    return bool(values[0] >= _FIRST_YEAR and values[-1] <= _LAST_YEAR)


def _count(values: Array) -> bool:
    """Tell whether values are numbers, or text such as "2020-01" or "week 07"."""
    if all_types(values) != STRING:
        return not all_types(values) & ~NUMBER
    patterns = {re.sub(r"\d+", "0", text) for text in values.tolist()}
    return len(patterns) == 1 and _sorts_as_time(values)
