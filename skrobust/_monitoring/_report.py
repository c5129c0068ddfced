"""Each site's calibration, the sites in trouble, and whether to refit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from skrobust._display._plot import BAND, axes_or_new, legend_above, named_lines
from skrobust._display._table import Table
from skrobust._display._wording import count_of, list_first, name_domains
from skrobust._input._groups import as_column
from skrobust._input._periods import place_in_time
from skrobust._input._values import as_array, as_keys, as_objects, canonical, sort_keys
from skrobust._monitoring._alarms import CONFIDENCE, N_RECENT, follow_sites
from skrobust._monitoring._panel import NOW, Panel, Period
from skrobust._monitoring._pooled import PooledCalibration, pooled_calibration
from skrobust._monitoring._ranking import latest_ranking
from skrobust._monitoring._recalibration import Recalibration
from skrobust._typing import Array
from skrobust._validation._functions import read_positive

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The sites or classes that a note names.
_MAX_NAMED = 8
# A plot's colours reach from 1 / _MAX_RATIO to _MAX_RATIO.
_MAX_RATIO = 4
# The periods that an axis has room to name.
_MAX_TICKS = 8


class SiteReport(Table):
    """A row for each site, as a dict of columns. `DomainAdapter.report` returns it.

    "domain" names the site, and is None for rows without one. "n_labels" counts its
    labels in the period. "observed_expected" is their events over the number that the
    unadapted model expects, with a 90% interval from "low" to "high". A site that is
    steadily far from 1 needs no "alarm", since adapting corrects it. "reason" says what
    raised one.

    Attributes
    ----------
    needs_refit : bool
        Whether all sites together have ranked worse than was validated, for two periods
        running. No recalibration mends that.
    """

    needs_refit: bool
    _periods: list[str]
    _course: dict[str, Array]  # each (n_sites, n_periods)

    def _shown(self) -> Mapping[str, Any]:
        order = np.argsort(~self["alarm"], kind="stable")
        shown = {name: column[order] for name, column in self.items()}
        return shown | {"alarm": np.where(shown["alarm"], "yes", "")}

    def plot(self, domain: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Draw observed over expected events, for sites by periods or for one site.

        Parameters
        ----------
        domain : label, default=None
            The site whose course to draw, with its band. By default all sites.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib Axes
        """
        sites = as_keys(self["domain"])
        if domain is None and len(sites) > 1:
            ax = self._plot_all(ax)
        else:
            if domain is not None and canonical(domain) not in sites:
                raise ValueError(f"domain={domain!r} is no site of this report.")
            ax = self._plot_one(
                0 if domain is None else sites.index(canonical(domain)), ax
            )
        places = np.arange(len(self._periods))[:: -len(self._periods) // _MAX_TICKS]
        names = [self._periods[place] for place in places]
        ax.set_xticks(places, names, fontsize="small", parse_math=False)
        ax.set_xlabel("Period")
        legend_above(ax)
        return ax

    def _plot_all(self, ax: "Axes | None") -> "Axes":
        ax = named_lines(ax, name_domains(self["domain"]))
        ratio = self._course["observed_expected"].clip(1 / _MAX_RATIO, _MAX_RATIO)
        reach = np.log2(_MAX_RATIO)
        image = ax.imshow(
            np.log2(ratio), "RdBu_r", aspect="auto", vmin=-reach, vmax=reach
        )
        ticks = np.arange(-reach, reach + 1)
        bar = ax.figure.colorbar(image, ax=ax, label="Observed / expected")
        bar.set_ticks(list(ticks), labels=[f"{2**tick:g}" for tick in ticks])
        ax.set_facecolor("0.8")  # no labels
        site, period = self._course["alarm"].nonzero()
        ax.scatter(
            period, site, 30, c="gold", marker="X", edgecolors="black", label="Alarm"
        )
        return ax

    def _plot_one(self, site: int, ax: "Axes | None") -> "Axes":
        ax = axes_or_new(ax, (7, 3.8))
        course = {name: values[site] for name, values in self._course.items()}
        ratio, shown = course["observed_expected"], np.flatnonzero(course["n_labels"])
        band = course["low"][shown], course["high"][shown]
        ax.axhline(1, color="black", linewidth=0.8)
        ax.fill_between(shown, *band, label=f"{CONFIDENCE:.0%} interval", **BAND)
        ax.plot(shown, ratio[shown], "o-", label=name_domains(self["domain"])[site])
        ax.plot(shown, course["forecast"][shown], "k--", label="Forecast")
        alarms = np.flatnonzero(course["alarm"])
        heights = np.nan_to_num(ratio[alarms], nan=1)
        ax.plot(alarms, heights, "kX", markerfacecolor="gold", ms=10, label="Alarm")
        ax.set_ylabel("Observed / expected")
        return ax


def make_report(
    model: Recalibration, classes: Array, period: Any, pos_label: Any
) -> SiteReport:
    """Return the report of one period, or with None of each site's latest."""
    panel = model.panel
    if pos_label is not None:
        if len(classes) > 2:
            raise ValueError("report takes a pos_label only with two classes.")
        panel = panel.of_class(read_positive(classes, pos_label))
    last = NOW if period is None else _find_time(panel, period)
    periods = [one for one in panel.periods if one.time <= last]
    if not periods:
        raise ValueError("report needs sites: pass sample_domain to fit or to adapt.")
    names = [None, None, *as_keys(model.names)]
    occurs = {names[site]: site for one in periods for site in one.sites.tolist()}
    keys = sort_keys(occurs)
    sites = np.array([occurs[key] for key in keys])
    course = follow_sites(replace(panel, periods=periods), classes)
    course = {name: values[sites] for name, values in course.items()}

    def latest(present: Array) -> tuple[tuple[Array, Array], Array]:
        """Return each site's last cell that is present, and whether that is recent."""
        places = len(periods) - 1 - present[:, ::-1].argmax(axis=1) * (period is None)
        oldest = np.r_[0, np.flatnonzero(present.any(axis=0))][-N_RECENT:][0]
        return (np.arange(len(sites)), places), places >= oldest

    (labelled, is_recent), (fed, is_fed) = map(
        latest, (course["n_labels"] > 0, course["fed"])
    )
    labels, feeds = course.pop("labels"), course.pop("feed")
    pairs = zip(labels[labelled] * is_recent, feeds[fed] * is_fed, strict=True)
    reasons = np.array(["; ".join(filter(None, pair)) for pair in pairs])
    domain = as_objects(keys) if None in keys else as_column(as_array(keys))
    numbers = "n_labels", "observed_expected", "low", "high"
    columns = {"domain": domain} | {name: course[name][labelled] for name in numbers}
    columns |= {"alarm": reasons != "", "reason": reasons}

    titles = [_title(one) for one in periods]
    ranking, notes = latest_ranking(periods, model.ranking), []
    needs_refit = ranking is not None and ranking[2]
    if pooled := pooled_calibration(periods):
        notes.append(_note_all_sites(pooled, classes))
    if ranking:
        notes.append(
            f"The AUC within sites is {ranking[0]:.3f}, where validation gives "
            f"{ranking[1]:.3f} for such rows."
        )
    notes += ["Refit the model: that is too low, twice running."] * needs_refit
    notes += [f"At most sites: {k}" for k, v in periods[-1].faults.items() if not v]
    notes += _note_earlier_labels(domain, labelled[1], titles)
    event = "the likeliest class"
    if panel.positive is not None:
        event = f"class {classes[panel.positive]}"
    caption = (
        f"{count_of(len(sites), 'site')} in period {titles[-1]}, with "
        f"{count_of(int(columns['alarm'].sum()), 'alarm')}. Events of {event}, "
        "observed over what the unadapted model expects, with a "
        f"{CONFIDENCE:.0%} interval."
    )
    report = SiteReport(columns, caption, notes)
    report.needs_refit, report._periods = needs_refit, titles
    report._course = course | {"alarm": (labels != "") | (feeds != "")}
    return report


def _note_all_sites(pooled: PooledCalibration, classes: Array) -> str:
    when = f"period {_title(pooled.period)} ({count_of(pooled.n_labels, 'label')})"
    now, before = pooled.ratios
    note = f"All sites with a past: {now:.2f} in {when}, and {before:.2f} before."
    if not pooled.is_beyond.any():
        return note + " The past is too short to judge by." * (not pooled.has_baseline)
    changed = name_domains(classes[np.flatnonzero(pooled.is_beyond[1:])])
    what = f"The rate of class {list_first(changed, _MAX_NAMED)}" if changed else "That"
    return f"{note} {what} is beyond the usual variation: check the labels."


def _note_earlier_labels(domain: Array, places: Array, titles: list[str]) -> list[str]:
    """Say which sites' figures are not of the last period."""
    notes = []
    for place in np.unique(places[places < len(titles) - 1])[::-1].tolist():
        listed = list_first(name_domains(domain[places == place]), _MAX_NAMED)
        notes.append(f"The latest labels are of period {titles[place]} at {listed}.")
    return notes


def _find_time(panel: Panel, period: Any) -> float:
    dated = [one for one in panel.periods if one.name is not None]
    key = canonical(period)
    time = place_in_time(as_array([key]))[0][0]
    for matches in (lambda one: one.name == key), (lambda one: one.time == time):
        if found := list(filter(matches, dated)):
            return found[0].time
    known = f"from {_title(dated[0])} to {_title(dated[-1])}" if dated else "unknown"
    raise ValueError(
        f"period={period!r} is none of the model's, which are {known}. Of hundreds of "
        "periods, fit keeps runs, each named by its last."
    )


def _title(period: Period) -> str:
    if period.name is None:
        return "'now'" if period.time == NOW else "'fit'"
    return name_domains(as_objects([period.name]))[0]
