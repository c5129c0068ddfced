"""The coefficient table of a logistic regression."""

from collections.abc import Mapping
from copy import deepcopy
from numbers import Integral
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_scalar

from skrobust._display._plot import draw_intervals, legend_above, named_lines
from skrobust._display._table import Table
from skrobust._display._wording import count_of, list_first, name_domains
from skrobust._inner import transform, unwrap
from skrobust._input._dask import refuse_dask
from skrobust._input._groups import as_column, read_groups, warn_of_reordered
from skrobust._input._labels import check_same_length, match_labels, read_labels
from skrobust._input._matrix import read_matrix
from skrobust._input._numbers import check_summable_weights
from skrobust._input._parameters import check_flag, check_real
from skrobust._logit import _intervals as logit
from skrobust._typing import Array, Data, Estimator
from skrobust._validation._functions import read_positive
from skrobust.inspection._columns import model_feature_names, scaler_names
from skrobust.inspection._evidence import LOGISTIC, checked_logits

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The fit's time grows as the cube of this, and nobody reads a longer table.
MAX_COEFFICIENTS = 2_000
# A note names this many features, and counts the others.
_NAMED = 4
# The characters of a line that fit under a plot.
_LABEL_WIDTH = 60
_REASONS = {
    logit.COLLINEAR: "No estimate for {}: constant, or collinear with other columns.",
    logit.SEPARATION: "No estimate or interval for {}: the classes are separated, so "
    "the likelihood has no maximum. Merge rare levels, or use fewer columns.",
    logit.ONE_SITE: "No interval for {}: a single site determines the estimate.",
    logit.FEW_EVENTS: "No intervals: too few events. The rarest class needs "
    f"{logit.MIN_EVENTS} rows.",
    logit.BIASED: "No interval for {}: with so few rows for each column, the "
    "estimate's bias exceeds its margin of error.",
}


class FitSummary(Table):
    """Coefficients with intervals, as a dict of columns. See `summarize_fit`."""

    _state: dict[str, Any] | None = None
    _unit = "unit of the last step's input"

    def odds_ratios(self) -> "FitSummary":
        """Return the table with `coefficient`, `plain`, `low` and `high` exponentiated.

        Returns
        -------
        FitSummary
            It has no `standard_error`.
        """
        if "standard_error" not in self:  # these are odds ratios already
            return self
        columns = {k: v for k, v in self.items() if k != "standard_error"}
        with np.errstate(over="ignore"):
            for name in "coefficient", "plain", "low", "high":
                columns[name] = np.exp(columns[name])
        caption = self._caption.replace("Log odds", "Odds ratios", 1)
        ratios = FitSummary(columns, caption, self._notes)
        ratios._state, ratios._unit = self._state, self._unit
        return ratios

    def predict_interval(self, X: Data, radius: float = 0.0) -> tuple[Array, Array]:
        """Return a confidence interval for each row's probability of each class.

        Like the table's, it is about the plain fit. It need not hold the prediction of
        a model that is shrunk or reweighted.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows as the estimator takes them.
        radius : float, default=0.0
            Widen the interval by what a KL shift of the training rows of this size
            could do to the fit, to first order.

        Returns
        -------
        low, high : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``. They are NaN for the reasons that the table's
            notes give, and for a row with a level that the fit did not see. If a row's
            risk rests on about 7 or more of the sites, it has the degrees of freedom
            of all.
        """
        if self._state is None:
            raise ValueError(
                "This table holds only its columns. Call predict_interval on the "
                "result of summarize_fit, and save that with pickle."
            )
        radius = check_real(radius, "radius", 0, np.inf)
        X, _ = _read_rows(self._state["model"], self._state["steps"], X)
        return logit.Inference(**self._state["inference"]).risk_intervals(X, radius)

    def plot(
        self,
        *,
        odds_ratios: bool = False,
        max_features: int = 40,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw a forest plot of the plain fit, beside the model's own coefficients.

        Parameters
        ----------
        odds_ratios : bool, default=False
            Whether to draw odds ratios, on a logarithmic axis.
        max_features : int, default=40
            The most lines to draw. It keeps those with the largest `flip_radius`.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        matplotlib Axes
        """
        check_flag(odds_ratios, "odds_ratios")
        table = self.odds_ratios() if odds_ratios else self
        check_scalar(max_features, "max_features", Integral, min_val=1)
        slopes = np.flatnonzero(
            self["feature"] != "intercept"
        )  # that has another scale
        firmest = np.argsort(-self["flip_radius"][slopes], kind="stable")
        rows = np.sort(slopes[firmest[:max_features]])
        names = name_domains(self["feature"][rows])
        short = [name.split("__", 1)[-1] for name in names]  # less a step's prefix
        names = short if len(set(short)) == len(set(names)) else names
        classes = name_domains(self["class"][rows])
        has_many = len(set(self["class"].tolist())) > 1
        ax = named_lines(ax, names, classes if has_many else (), "Class")
        if len(rows) < len(slopes):
            ax.set_ylabel(f"The firmest {len(rows)} of {len(slopes):,} coefficients")
        plain, low, high, own = (
            table[name][rows] for name in ("plain", "low", "high", "coefficient")
        )
        draw_intervals(ax, plain, low, high, "Plain fit, with its interval")
        ax.plot(own, range(len(own)), "|", color="C1", mew=2, zorder=3, label="Model")
        are_ratios = "standard_error" not in table
        if are_ratios:
            ax.set_xscale("log", base=2)
            ax.xaxis.set_major_formatter("{x:g}")
        ax.axvline(int(are_ratios), color="grey", linewidth=0.8, zorder=0)
        label = "Odds ratio" if are_ratios else "Log odds"
        target = "each class" if has_many else classes[0]
        label = fill(f"{label} of {target}, per {self._unit}", _LABEL_WIDTH)
        ax.set_xlabel(label, parse_math=False)
        legend_above(ax)
        return ax

    def _shown(self) -> Mapping[str, Any]:
        shown = {"model" if k == "coefficient" else k: v for k, v in self.items()}
        if self._caption and len(set(self["class"].tolist())) == 1:  # it is named there
            del shown["class"]
        for name, values in shown.items():
            if values.dtype.kind == "f" and name != "class":
                shown[name] = list(map(_three_digits, values))
        return shown


def _three_digits(value: float) -> str:
    """Format a cell alone, since the rows of a column have different units."""
    if np.isnan(value):
        return "-"
    return f"{value:.3f}" if 0.1 <= abs(value) < 1e4 else f"{value:#.3g}"


def summarize_fit(
    estimator: Estimator,
    X: Data,
    y: Data,
    *,
    sample_domain: Data = None,
    sample_weight: Data = None,
    confidence: float = 0.95,
    feature_names: Data = None,
    pos_label: Any = None,
) -> FitSummary:
    """Tabulate a logistic regression's coefficients, with confidence intervals.

    A penalty, a radius and class weights move coefficients on purpose, so an interval
    around the model's own would miss the truth. The intervals are those of the plain
    fit: maximum likelihood on the same columns, without any of the three.

    A coefficient is per unit of the last step's input. After a `StandardScaler` that is
    one standard deviation. For a column's own units, summarize a model without it.

    Parameters
    ----------
    estimator : estimator
        A fitted `KLRobustLogisticRegression` or `LogisticRegression`, or a CV version,
        with at most 2,000 coefficients. It may lie in pipelines and searches. Their
        steps are taken as fixed, so one that chose columns by `y` makes the intervals
        too hopeful, unless X holds other rows.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows, as the estimator takes them: usually those that it was fitted to.
    y : array-like of shape (n_samples,)
        Their classes.
    sample_domain : array-like of shape (n_samples,), default=None
        Each row's site, or any other cluster. Standard errors then come from a
        jackknife over sites, and intervals from Student's t. A coefficient that
        rests on few sites has few degrees of freedom.
    sample_weight : array-like of shape (n_samples,), default=None
        Sampling weights, whose scale does not matter. If a weight counts copies of a
        row, repeat the row instead.
    confidence : float, default=0.95
        The coverage of each interval, taken alone.
    feature_names : array-like of shape (n_features,), default=None
        Names for the columns of X, which a pipeline's steps pass on.
    pos_label : label, default=None
        Of two classes, the one whose log odds are shown. By default the greater, as in
        ``coef_``. For the other, every sign is reversed.

    Returns
    -------
    FitSummary
        A dict of columns that prints and shows as HTML, with ``odds_ratios()``,
        ``plot()`` and ``predict_interval(X)``. Each row of ``coef_`` gives a row for
        each feature, and then one for the "intercept".

        - `feature`, `class`: what the row is about. With over two classes, a
          feature's coefficients sum to zero.
        - `coefficient`: the model's own. It is printed under "model".
        - `plain`: the maximum likelihood estimate. The levels of a one-hot encoding
          that drops none sum to zero, before any scaling.
        - `standard_error`: that of `plain`, by the sandwich (HC0) or the jackknife.
        - `low`, `high`: the Wald interval, moved by the first-order bias of `plain`.
          It uses the model-based standard error where that makes it wider.
        - `flip_radius`: the smallest KL shift of the rows that changes the sign of
          `plain`. It is of first order above 0.03, and where refits would take
          more than a second or two. With rare events it is then only a rough guide.

        What would mislead is NaN, and a printed note says why.

    References
    ----------
    H. White, "Maximum likelihood estimation of misspecified models", 1982.

    G. M. Cordeiro and P. McCullagh, "Bias correction in generalized linear models",
    1991.

    S. Gupta and D. Rothenhäusler, "The s-value: evaluating stability with respect to
    distributional shifts", 2023. The s-value is ``exp(-flip_radius)``.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from skrobust import KLRobustLogisticRegression
    >>> from skrobust.inspection import summarize_fit
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> X, names = X[:, :2], ["radius", "texture"]
    >>> model = KLRobustLogisticRegression().fit(X, y)
    >>> summary = summarize_fit(model, X, y, feature_names=names)
    >>> summary["plain"].round(2), summary["standard_error"].round(2)
    (array([-1.06, -0.22, 19.85]), array([0.1 , 0.04, 1.72]))
    >>> low, high = summary.predict_interval([[14, 20]])
    >>> print(low[0, 1].round(2), high[0, 1].round(2))
    0.59 0.73
    """
    confidence = check_real(confidence, "confidence", 0, 1, "neither")
    model, steps = unwrap(estimator)
    _check_model(model)
    if pos_label is not None and len(model.classes_) > 2:
        raise ValueError("pos_label is for two classes. With more, each has its rows.")
    positive = read_positive(model.classes_, pos_label)
    names = list(map(str, model_feature_names(model, steps, feature_names)))
    (rows, logits), labels = _read_rows(model, steps, X), read_labels(y)
    check_same_length(X=rows.shape[0], y=len(labels.codes))
    codes = match_labels(labels.distinct, model.classes_)[labels.codes]
    weight = check_summable_weights(sample_weight, len(codes))
    warn_of_reordered(X, y=y, sample_domain=sample_domain, sample_weight=sample_weight)
    kept = slice(None) if weight.all() else np.flatnonzero(weight)
    sites = _read_sites(sample_domain, len(codes), kept)
    rows, codes, weight = rows[kept], codes[kept], weight[kept]
    counts = np.bincount(codes, minlength=len(model.classes_))
    if not counts.all():
        raise ValueError(
            f"y has no row with weight of the classes {model.classes_[counts == 0]}. "
            "Pass the rows that the model was fitted to."
        )
    has_intercept = bool(model.fit_intercept)
    inference, found = logit.infer(
        rows, codes, weight, sites, logits[kept], has_intercept, confidence
    )

    own = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    if has_intercept:
        own, names = np.column_stack([own, model.intercept_]), [*names, "intercept"]
    classes = as_column(model.classes_)
    if positive == 0:
        own, classes = -own, classes[::-1]
        found = found._replace(
            estimate=-found.estimate, low=-found.high, high=-found.low
        )
    columns = {
        "feature": np.tile(names, len(own)),
        "class": classes[-len(own) :].repeat(len(names)),
        "coefficient": own.astype(float).ravel(),
        "plain": found.estimate.ravel(),
        "standard_error": found.standard_error.ravel(),
        "low": found.low.ravel(),
        "high": found.high.ravel(),
        "flip_radius": found.flip_radius.ravel(),
    }
    target = "each class against the mean of the classes"
    if len(own) == 1:
        target = " against ".join(name_domains(classes[::-1]))
    source = count_of(len(codes), "weighted row" if np.ptp(weight) else "row")
    source += "" if sites is None else f" at {count_of(sites.max() + 1, 'site')}"
    unit = _name_unit(steps)
    caption = (
        f"Log odds of {target}, per {unit}, from {source}, with "
        f"{100 * confidence:g}% intervals."
    )
    summary = FitSummary(columns, caption, _notes(found, np.array(names)))
    summary._unit = unit
    # Copies, since a later fit of the estimator would change these in place.
    summary._state = deepcopy({"model": model, "steps": steps})
    summary._state["inference"] = inference._asdict()
    return summary


def _name_unit(steps: list[Estimator]) -> str:
    """Say what a coefficient is per."""
    if not steps:
        return "unit of each feature"
    if not (scalers := scaler_names(steps)):
        return FitSummary._unit
    if scalers == {"StandardScaler"}:
        return f"{FitSummary._unit} (1 SD of a column that StandardScaler scales)"
    return f"{FitSummary._unit} (after {' and '.join(sorted(scalers))})"


def _check_model(model: Estimator) -> None:
    if not isinstance(model, LOGISTIC):
        raise TypeError(
            "summarize_fit needs a logistic regression, but these predictions are "
            f"made by {type(model).__name__}. If that wraps one, pass the inner model."
        )
    n_coefficients = np.prod(model.coef_.shape)
    if n_coefficients > MAX_COEFFICIENTS:
        raise ValueError(
            f"The model is too wide for a covariance: it has {n_coefficients:,} "
            f"coefficients, and the limit is {MAX_COEFFICIENTS:,}. Summarize a model "
            "with fewer features."
        )


def _read_rows(model: Estimator, steps: list[Estimator], X: Data) -> tuple[Data, Array]:
    """Return the matrix that reaches the model, and the model's logits."""
    refuse_dask(X=X)
    X = transform(steps, X)
    logits = checked_logits(model, X)  # this also checks X
    return read_matrix(X), logits


def _read_sites(sample_domain: Data, n_rows: int, kept: Array | slice) -> Array | None:
    if sample_domain is None:
        return None
    codes = read_groups(sample_domain, n_rows, "sample_domain").codes[kept]
    if not np.ptp(codes):
        raise ValueError(
            "sample_domain holds one site, and a jackknife needs two or more. Leave it "
            "out for intervals that hold at that site alone."
        )
    return np.unique(codes, return_inverse=True)[1]


def _notes(found: logit.Coefficients, names: Array) -> list[str]:
    def listed(mask: Array) -> str:
        return list_first(name_domains(names[mask.any(axis=0)]), _NAMED)

    notes = [
        "model is the fitted model's own value, under the key 'coefficient'.",
        "plain is the maximum likelihood estimate, without a radius, a penalty or "
        "class weights. The columns after it describe plain.",
        "flip_radius is the smallest KL shift of the rows that reverses the effect.",
    ]
    if n_sets := int(found.level_set.max()):
        sets = [f"({listed(found.level_set == k + 1)})" for k in range(n_sets)]
        notes.append(
            f"{list_first(sets, _NAMED)} are collinear levels. Each is measured from "
            "the mean of its set's estimates, and not from a reference level."
        )
    return notes + [
        note.format(listed(found.reason == reason))
        for reason, note in _REASONS.items()
        if (found.reason == reason).any()
    ]
