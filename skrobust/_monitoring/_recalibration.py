"""All that an adapter knows of its sites: from `fit`, and from the rows since."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skrobust._hierarchy._mixed_model import Effects
from skrobust._inner import check_finite_proba, predict_proba, sorted_classes, unwrap
from skrobust._input._domains import Domains
from skrobust._input._keys import Keys
from skrobust._input._values import as_keys
from skrobust._monitoring._calibration import Calibration, Rows, effective_weights
from skrobust._monitoring._features import Features, source_table
from skrobust._monitoring._names import (
    check_axis,
    join_names,
    match_sites,
    warn_of_odd_steps,
)
from skrobust._monitoring._new_site import NewSite
from skrobust._monitoring._panel import NOW, Panel, split_by
from skrobust._monitoring._prediction import Predictor
from skrobust._typing import Array, Data, Estimator

# The first two sites have no name: any that is unknown, which never has labels, and
# that of the rows without `sample_domain`.
UNKNOWN, UNNAMED, N_NAMELESS = range(3)
# Each call goes through all periods, at about a millisecond each.
MAX_PERIODS = 2000


@dataclass(frozen=True, eq=False)
class Recalibration:
    """The mixed model of an adapter. It holds no rows, and never changes."""

    calibration: Calibration
    features: Features
    panel: Panel
    new_site: NewSite
    names: Array  # of the sites from N_NAMELESS on
    is_new: Array  # (n_sites,) whether the model was fitted without the site
    # (2, n_sites, n_terms) the sums for `new_site.regression` over rows that came with
    # and without a label. Late labels are of the same rows, so only the larger counts.
    seen: Array
    kind: str | None = None  # of the periods' axis
    n_old_sites: int = 0  # those that showed how a new site differs
    ranking: tuple[float, float] | None = None  # the validated AUC, and its variance
    effects: Any = None  # the `Effects` of the period that predictions are for
    predictor: Any = None  # and its `Predictor`

    @classmethod
    def blank(
        cls,
        calibration: Calibration,
        features: Features,
        positive: int | None,
    ) -> Self:
        """Return a model that knows no site, under the default prior."""
        d = 2 + len(features.columns)
        panel = Panel.empty(calibration.pivot, positive, d)
        new = NewSite(
            zeros := np.zeros((len(panel.pivot), d)), np.full(d, np.nan), zeros
        )
        seen, is_new = np.zeros((2, N_NAMELESS, 0)), np.ones(N_NAMELESS, bool)
        return cls(calibration, features, panel, new, np.empty(0), is_new, seen)

    @property
    def n_labels(self) -> Array:
        """The number of labels that each site's rows are worth."""
        counts = np.zeros(len(self.is_new))
        for period in self.panel.periods:
            counts[period.sites] += period.totals[1]
        return counts

    def degrees_of_freedom(self, sites: Array) -> int:
        """Return the sites or periods, less one, that tell how these may differ."""
        periods = [period for period in self.panel.periods if period.totals[0].any()]
        n_periods = sum(period.name is not None for period in periods)
        n_sites = self.n_old_sites or np.count_nonzero(self.n_labels)
        if n_periods > 1 and not self.is_new[sites].any():
            return n_periods - 1
        return int(n_sites) - 1

    def read(
        self, estimator: Estimator, X: Data, classes: Array, for_means: bool = False
    ) -> tuple[Rows, Data]:
        """Pass X through the model's steps once. Also return the table of features."""
        regression, table = for_means and self.new_site.regression, X
        wanted = regression.features if regression else self.features
        if len(wanted.columns) and not wanted.is_raw:
            table, (estimator, _) = source_table(estimator, X, False), unwrap(estimator)
            classes = sorted_classes(estimator)
        proba = check_finite_proba(predict_proba(estimator, table, classes))
        return self.calibration.read(
            proba, self.features.read(table, len(proba))
        ), table

    def find(self, site: Keys | None, n_rows: int) -> Array:
        """Return the index of each row's site."""
        if site is None:
            return np.full(n_rows, UNNAMED)
        places = match_sites(site.distinct, self.names)
        return np.where(places < 0, UNKNOWN, N_NAMELESS + places)[site.codes]

    def predict_proba(self, rows: Rows, site: Array) -> Array:
        """Return the recalibrated probabilities of rows at these sites."""
        return self.predictor.predict_proba(rows, site, self.panel.pivot)

    def meet(self, site: Keys | None) -> Self:
        """Add the sites that are not known yet. `solve` must follow."""
        if site is None:
            return self
        new = site.distinct[match_sites(site.distinct, self.names) < 0]
        return replace(
            self,
            names=join_names(self.names, new),
            is_new=np.r_[self.is_new, np.ones(len(new), bool)],
            seen=np.pad(self.seen, [(0, 0), (0, len(new)), (0, 0)]),
        )

    def see(self, table: Data, site: Array, *weights: Array) -> Self:
        """Add rows, with their weights as labelled and as unlabelled ones."""
        if (regression := self.new_site.regression) is None:
            return self
        seen = self.seen.copy()
        for sums, weight in zip(seen, weights, strict=True):
            if (weight * self.is_new[site]).any():
                sums += regression.sums(table, weight, site, len(sums))
        return replace(self, seen=seen)

    def expecting(
        self, rows: Rows, table: Data, site: Keys | None
    ) -> tuple[Self, Array]:
        """Return the model once it has seen some unlabelled rows, and their sites."""
        grown, weight = self.meet(site), np.ones(len(rows.proba))
        index = grown.find(site, len(weight))
        if grown.is_new[index].any():
            grown = grown.see(table, index, 0 * weight, weight).solve()
        return grown, index

    def check_place(self, place: Domains) -> None:
        """Refuse sites and periods that cannot join the known ones."""
        self.meet(place.site)
        if periods := place.periods:
            known = [(p.name, p.time) for p in self.panel.periods if p.name is not None]
            check_axis(periods, self.kind, known)
            if len(np.union1d([t for _, t in known], periods.time)) > MAX_PERIODS:
                raise ValueError(
                    f"DomainAdapter keeps at most {MAX_PERIODS:,} periods. Round "
                    "sample_period to weeks or months."
                )
            warn_of_odd_steps(periods, np.array([time for _, time in known]))

    def add(
        self,
        rows: Rows,
        table: Data,
        y: Array,
        weight: Array,
        place: Domains,
        faults: Sequence[str] = (),
        shared: Sequence[str] = (),
    ) -> Self:
        """Return the model with more rows. `y` is -1 where a label is missing.

        The feed check's `faults` are by domain, and what is `shared` is by period.
        """
        grown, is_labelled = self.meet(place.site), y >= 0
        site = grown.find(place.site, len(y))
        domain = place.codes() if place.site or place.periods else 0 * site
        halves = weight * is_labelled, weight * ~is_labelled
        labelled = effective_weights(halves[0], domain, y, rows.proba)
        grown = grown.see(table, site, *(effective_weights(w, domain) for w in halves))

        periods, batches, panel = place.periods, [], grown._with_priors()
        when: list[tuple[float, Any, Array]] = [(NOW, None, np.arange(len(y)))]
        if periods:
            grown = replace(grown, kind=periods.kind)
            parts = (
                periods.time.tolist(),
                as_keys(periods.names),
                split_by(periods.codes),
            )
            when = list(zip(*parts, strict=True))
        for t, (time, name, own) in enumerate(when):
            found: dict[str, list[int]] = {
                text: [] for text in shared[t : t + 1] if text
            }
            for row in own[np.unique(domain[own], return_index=True)[1]]:
                if faults and (text := faults[domain[row]]):
                    found.setdefault(text, []).append(int(site[row]))
            batch = panel.batch(
                rows.take(own), y[own], labelled[own], site[own], time, name
            )
            batches.append(replace(batch, faults=found))
        # One site's labels in one period say next to nothing of the variances.
        learn = bool(periods or place.site) and bool(labelled.any())
        return replace(grown, panel=panel.add(batches, learn)).solve()

    def solve(self) -> Self:
        """Run the filter, and find each site's correction for the next period."""
        panel = self._with_priors()
        levels, periods = panel.prior(), []
        effects: Effects | None = None
        n_recent = np.zeros(len(self.is_new))
        for step in panel.filter():
            periods.append(step.period)
            if step.period.time < NOW:
                levels = step.levels
            else:
                effects = step.levels
                n_recent[step.period.sites] = step.period.totals[1]
        effects = effects or panel.cells(panel.advance(levels))

        # A site without labels has its own departure, and what changed for all sites.
        unknown = panel.start[:, [UNKNOWN]]
        shared = levels.mean[:, [UNKNOWN]] - unknown + self.new_site.marginal[:, None]
        before = shared + (panel.start - unknown) * self.is_new[:, None]
        n_labels = self.n_labels
        # A model fitted to one site is calibrated there, and needs only that change.
        is_alone = np.count_nonzero(~self.is_new) == 1 == np.count_nonzero(n_labels)
        n_labels = np.where(self.is_new, n_labels, n_recent if is_alone else np.inf)
        return replace(
            self,
            panel=replace(panel, periods=periods),
            effects=effects,
            predictor=Predictor(before, effects.mean, effects.covariance(), n_labels),
        )

    def _with_priors(self) -> Panel:
        new, is_new = self.new_site, self.is_new[:, None]
        start = new.mean[:, None] * is_new
        if new.regression is not None:
            labelled, unlabelled = self.seen
            sums = np.where(labelled[:, :1] >= unlabelled[:, :1], labelled, unlabelled)
            start[..., 0] += new.regression.predict(sums) * self.is_new
        spread = np.where(is_new, new.variance, np.nan)
        return replace(self.panel, start=start, spread=spread)
