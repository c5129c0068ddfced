"""Split the rows into folds, one at a time, and tell whether those go forward in time.

Time is declared: by periods, or by folds of which later ones train on what earlier ones
tested, and never the reverse. The order of the rows says nothing.
"""

from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, check_cv
from sklearn.utils import check_scalar

from skrobust._input._groups import Domains
from skrobust._input._keys import Keys
from skrobust._input._rows import Fold, as_fold, iter_folds
from skrobust._typing import Array, Data
from skrobust._warnings import warn

# With ten folds each model has about 90% of the rows, so it is close to the final one.
_MAX_DOMAIN_FOLDS = 10
# A forward split of rows cuts through a few domains. A shuffled one cuts through all.
_MAX_SEEN_SHARE = 0.9
# A model is starved if it is fitted to under _STARVED times the rows that it tests.
_STARVED = 0.25

_DECLARE_TIME = "Pass each row's time as sample_period, and leave cv at None."


class Folds:
    """The folds of `cv`, to be drawn once. Memory is in proportion to the rows.

    None or a number gives forward folds for periods, folds of whole domains for other
    domains, and else stratified folds. A splitter gets the domains as `groups`. A row
    that it tests again stays with its first fold, since a repeat is no new evidence.
    """

    def __init__(self, cv: Any, X: Data, y: Keys, domains: Domains | None = None):
        if isinstance(cv, Integral):
            check_scalar(cv, "cv", Integral, min_val=2)
        self._domains, self._is_default = domains, isinstance(cv, Integral | None)
        self._follows_rows = isinstance(cv, TimeSeriesSplit)
        self._splits, self.n_folds = _split(cv, X, y, domains)
        self._turn = np.full(len(y.codes), -1)  # the fold that tests each row
        self._was_trained = np.zeros(len(y.codes), bool)
        self.starved = np.zeros(len(y.codes), bool)  # the rows of such models
        self._y, self._n_constant = y, 0
        self._n_seen = 0  # tested rows whose domain their fold also trains on
        self._trains_on_tested = self._tests_trained = self._trains_on_later = False

    def __iter__(self) -> Iterator[Fold]:
        for index, (train, test) in enumerate(self._splits):
            is_train = np.zeros(len(self._turn), bool)
            is_train[train] = True
            if len(train) == 0 or is_train[test].any():
                raise ValueError(
                    "Each fold of cv needs training rows, and must test none of them."
                )
            test = np.unique(test[self._turn[test] < 0])
            if len(test):
                self._note(train, test)
                self._turn[test] = index
                self._was_trained |= is_train
                yield Fold(train, test)
        if (self._turn < 0).all():
            raise ValueError(
                "cv tests no row. A generator of splits can be used only once."
            )

    def skim(self) -> None:
        """Draw only as many folds as it takes to know their order in time."""
        if not self._is_default:
            for _ in self:
                if self._trains_on_tested and self._tests_trained:
                    break

    def time(self) -> Array | None:
        """Return each row's place in time, if the folds that were drawn go forward."""
        domains = self._domains
        if domains is None:
            return None
        if self._is_default:
            return domains.time if domains.has_periods else None
        if self._trains_on_tested == self._tests_trained:
            is_ahead = domains.has_periods and not self._trains_on_later
            return domains.time if is_ahead else None
        if domains.time is not None and not self._trains_on_later:
            return domains.time
        if domains.source in ("dates", "years") or self._mixes_domains():
            raise ValueError(
                "cv goes forward, but not from each value of sample_domain to the "
                f"next: it mixes them or goes back in time. {_DECLARE_TIME}"
            )
        if self._follows_rows:
            raise ValueError(
                "TimeSeriesSplit takes the order of the rows for time, and "
                f"sample_domain does not show that order. {_DECLARE_TIME}"
            )
        last = self._turn.max()
        turn = self._turn if self._trains_on_tested else last - self._turn
        return np.where(self._turn < 0, -1, turn)

    def warn_of_faults(self) -> None:
        """Warn if the folds that were drawn cannot stand in for a new domain."""
        if self._n_constant:
            warn(
                f"A fold trains on a single class, so a constant stands in for the "
                f"estimator on {self._n_constant:,} held-out rows. Merge small domains."
            )
        if self._mixes_domains():
            warn(
                "cv tests rows with models that were trained on the same domains, so "
                "the result is too hopeful for a new domain. Leave cv at None, or pass "
                "a splitter that holds out whole domains."
            )

    def _mixes_domains(self) -> bool:
        return self._n_seen > _MAX_SEEN_SHARE * int((self._turn >= 0).sum())

    def _note(self, train: Array, test: Array) -> None:
        """Record how a fold stands to the earlier ones, to the domains and to time."""
        if (domains := self._domains) is None:
            return
        self.starved[test] = len(train) < _STARVED * len(test)
        if len(self._y.distinct) > 1 and np.ptp(self._y.codes[train]) == 0:
            self._n_constant += len(test)
            self.starved[test] = True
        self._trains_on_tested |= bool((self._turn[train] >= 0).any())
        self._tests_trained |= bool(self._was_trained[test].any())
        is_seen = np.zeros(len(domains.keys.distinct), bool)
        is_seen[domains.keys.codes[train]] = True
        self._n_seen += int(is_seen[domains.keys.codes[test]].sum())
        if domains.time is not None:
            is_later = domains.time[train].max() > domains.time[test].min()
            self._trains_on_later |= bool(is_later)
        if self._trains_on_later and domains.source == "declared":
            raise ValueError(
                "cv trains on later periods than it tests, which contradicts "
                "sample_period. Leave cv at None for folds that go forward, whatever "
                "the order of the rows. If time does not matter, pass sample_domain."
            )


def _split(
    cv: Any, X: Data, y: Keys, domains: Domains | None
) -> tuple[Iterable[Fold], int | None]:
    """Return the folds as `cv` gives them, and their number if that is known."""
    groups = domains and domains.keys
    if domains is not None and isinstance(cv, Integral | None):
        most = int(cv or _MAX_DOMAIN_FOLDS)
        if domains.has_periods and domains.time is not None:
            runs = _forward_runs(domains.time, y, most)
            return _forward_folds(domains.time, runs), len(runs)
        cv = GroupKFold(min(most, len(domains.keys.distinct)))
    if isinstance(cv, Iterator):  # `check_cv` would hold all of its splits at once
        return (as_fold(split, len(y.codes)) for split in cv), None
    splitter = check_cv(cv, y.codes, classifier=True)
    n_folds = None
    if hasattr(splitter, "get_n_splits"):
        n_folds = splitter.get_n_splits(X, y.codes, groups and groups.for_sklearn())
    return iter_folds(splitter, X, y, groups), n_folds


def _forward_runs(time: Array, y: Keys, most: int) -> list[Array]:
    """Cut the periods into runs, and return those to test: all but the first.

    The first also takes in the periods after it until it holds two classes.
    """
    first_seen = np.full(len(y.distinct), time.max())
    np.minimum.at(first_seen, y.codes, time)
    periods = np.arange(time.max() + 1)
    start = -(-len(periods) // (most + 1))
    start = min(max(start, np.sort(first_seen)[:2].max() + 1), time.max())
    return np.array_split(periods[start:], min(most, len(periods) - start))


def _forward_folds(time: Array, runs: list[Array]) -> Iterator[Fold]:
    """Test each run of periods from all before it."""
    for run in runs:
        is_past = time < run[0]
        yield Fold(
            np.flatnonzero(is_past), np.flatnonzero(~is_past & (time <= run[-1]))
        )
