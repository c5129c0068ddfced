"""Check, judge and recalibrate a classifier at each site, period after period."""

from collections.abc import Sequence
from copy import copy, deepcopy
from inspect import signature
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_scalar
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import check_is_fitted

from skrobust._holdout._held_out import hold_out
from skrobust._inner import (
    check_finite_proba,
    check_probabilistic,
    event_label,
    fit_router,
    predict_index,
    predict_proba,
)
from skrobust._input._dask import refuse_dask
from skrobust._input._domains import Domains
from skrobust._input._groups import warn_of_reordered
from skrobust._input._labels import is_correct
from skrobust._input._numbers import check_summable_weights
from skrobust._input._parameters import check_real
from skrobust._input._rows import count_rows
from skrobust._monitoring._alarms import FEED_LEVEL
from skrobust._monitoring._check import (
    FeedCheck,
    check_feed,
    learn_profile,
    monitor_feed,
)
from skrobust._monitoring._estimate import (
    PerformanceEstimate,
    choose_rows,
    count_draws,
    draw_labels,
    score_draws,
)
from skrobust._monitoring._learning import learn, with_domains
from skrobust._monitoring._names import match_sites, read_gappy_labels, read_place
from skrobust._monitoring._recalibration import Recalibration
from skrobust._monitoring._report import SiteReport, make_report
from skrobust._monitoring._site_tables import Correction, LabelCurve, make_correction
from skrobust._monitoring._state import from_state, to_state
from skrobust._typing import Array, Data, Estimator
from skrobust._validation._functions import read_positive
from skrobust._validation._metrics import MetricLike, read_metric
from skrobust._validation._record import MIN_RECORD_DOMAINS, DomainValidation
from skrobust._validation._validate import match_record
from skrobust._warnings import warn
from skrobust._wrappers._base import DomainWrapper

# More are likely the values of a regression target.
_MAX_CLASSES = 1000
# In a batch of under _MIN_CHECKED_ROWS rows, `adapt` does not look for a broken feed.
_MIN_CHECKED_ROWS = 100
# A column's limit in `check` is 1. A sound new site almost never reaches _GROSS_FAULT.
_GROSS_FAULT = 2.0
_HOW_TO_THAW = (
    "For an unfitted one, use DomainAdapter(**adapted.get_params(deep=False))."
)


class DomainAdapter(DomainWrapper):
    """A classifier that is checked, judged and recalibrated at each site and over time.

    The estimator is fitted once. A logistic mixed model on its logits then gives each
    site an offset, a slope and a few coefficients of its own. The first two follow the
    site's drift and the drift that all share. `adapt` adds labels as they come, and
    `report` names the sites in trouble. On rows without labels, `check` looks for a
    broken feed and `estimate` says how the model will score.

    After `fit` it predicts as `estimator` does, unless it is told the rows' sites. An
    adapted model is frozen: `clone` returns it as it is, so it keeps what it learned
    inside a pipeline, a threshold, a search or another wrapper.

    Parameters
    ----------
    estimator : estimator
        A classifier or pipeline with `predict_proba`, for 2 to 1,000 classes. A
        `FrozenEstimator` is not refitted: give `fit` rows that it was not trained on.
    features : list of str or int, default=None
        The numeric columns of X whose coefficients adapt: up to 20, by name or
        position. By default, and only if the last step is linear, some of the columns
        that it uses. Any other model may ignore a column or keep it monotone.
    cv : int, splitter or iterable of splits, default=None
        How to hold out the old domains, as in `validate_domains`. Unused without them.
    max_features : int, default=5
        The most features that are chosen by default: those whose effect differs most
        between the old sites or periods. With over 20 classes, none are.
    n_jobs : int, default=None
        Number of folds to fit in parallel.
    verbose : int, default=0
        If positive, show how many folds of `cv` are done, and the time left.

    Attributes
    ----------
    estimator_ : estimator
        The model fitted to all rows. Adapted copies share it.
    adapted_features_ : ndarray of int of shape (n_adapted_features,)
        The positions of the features that adapt: in X if `features` names them, and
        else in the input of the last step.
    label_weight_ : float
        The number of labels that it has been adapted to: 0 after `fit`.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `estimator_` has them.

    References
    ----------
    D. R. Cox, "Two further applications of a model for binary regression", 1958.

    L. Fahrmeir, "Posterior mode estimation by extended Kalman filtering for
    multivariate dynamic generalized linear models", 1992.

    Examples
    --------
    Each site has its own base rate. In the last month, that of site 3 jumps.

    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skrobust import DomainAdapter
    >>> rng = np.random.default_rng(0)
    >>> site, month = np.arange(6000) % 5, np.arange(6000) // 1000
    >>> X, old, new = rng.normal(size=(6000, 1)), month < 5, month == 5
    >>> y = X[:, 0] + site - 2 - 2 * (new & (site == 3)) + rng.logistic(size=6000) > 0
    >>> model = DomainAdapter(LogisticRegression())
    >>> model = model.fit(X[old], y[old], site[old], sample_period=month[old])
    >>> X, y, site = X[new], y[new], site[new]
    >>> model.score(X, y) + 0.04 < model.score(X, y, sample_domain=site)
    True
    >>> report = model.adapt(X, y, sample_domain=site, sample_period=5).report()
    >>> report["domain"][report["alarm"]].tolist(), report.needs_refit
    ([3], False)
    """

    __metadata_request__predict: ClassVar = {"sample_domain": True}
    __metadata_request__predict_proba: ClassVar = {"sample_domain": True}
    __metadata_request__score: ClassVar = {"sample_domain": True}

    _is_adapted = False
    # How a model that an earlier release adapted predicts, until it adapts again.
    _corrected_proba: Any = None

    def __init__(
        self,
        estimator: Estimator,
        *,
        features: Sequence[str | int] | None = None,
        cv: Any = None,
        max_features: int = 5,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.cv = cv
        self.max_features = max_features
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Data,
        y: Data,
        sample_domain: Data = None,
        *,
        sample_period: Data = None,
        validation: DomainValidation | None = None,
        **params: Any,
    ) -> Self:
        """Fit the estimator, and learn each site's correction and how sites differ.

        With domains, the estimator is also fitted to the folds of `cv` and to three
        shuffled folds. An adapted model stays as it is, as a `FrozenEstimator` does,
        and refuses domains, periods and a validation.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `estimator` takes.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_domain : array-like of shape (n_samples,), default=None
            The site of each row, of at least two. Without sites or periods, only labels
            can adapt the model, under a fixed prior of the offsets and the slope.
        sample_period : array-like of shape (n_samples,), default=None
            The period of each row, as in `validate_domains`. The folds then go forward.
        validation : DomainValidation, default=None
            The result of `validate_domains` for this estimator and these rows. It gives
            the domains, periods and weights, and spares the folds of `cv`.
        **params : dict
            Passed to the estimator's `fit`, cut to each fold's rows. `sample_weight`
            describes the population, so it also weighs what the old domains teach.

        Returns
        -------
        self
        """
        domains = sample_domain, sample_period, validation
        if not self._is_transparent:
            if any(given is not None for given in domains):
                raise ValueError(
                    "An adapted model is frozen, so it cannot be fitted to domains, "
                    f"periods or a validation. {_HOW_TO_THAW}"
                )
            return self
        check_scalar(self.max_features, "max_features", Integral, min_val=0)
        data = self._read_domain_arguments(X, y, *domains, params)
        if not 2 <= (n_classes := len(data.classes)) <= _MAX_CLASSES:
            got = "one class" if n_classes == 1 else f"{n_classes:,}"
            raise ValueError(
                f"DomainAdapter takes 2 to {_MAX_CLASSES:,} classes, but got {got}."
            )
        if validation is None:
            model, held_out = data.fit(), None
        else:
            model, held_out = match_record(
                validation, data, MIN_RECORD_DOMAINS, data.fit
            )
        check_probabilistic(model)
        if validation is None and data.domains is not None:
            held_out, _ = hold_out(
                data, self.cv, self._runner, min_domains=MIN_RECORD_DOMAINS
            )
        if held_out is not None:
            origin = {} if validation is None else validation._origin
            data = with_domains(data, held_out, origin)
        recalibration, cut, curve = learn(
            model, data, held_out, self.features, self.max_features, self.n_jobs
        )
        profile = learn_profile(data.X, held_out, data.weight, data.domains)
        counts = np.bincount(data.class_index(), data.weight, n_classes)

        self.estimator_, self.classes_ = model, data.classes
        self.adapted_features_, self.label_weight_ = recalibration.features.columns, 0.0
        self._state, self._cut, self._label_curve = to_state(recalibration), cut, curve
        self._profile, self._shares = profile, counts / counts.sum()
        return self

    def adapt(
        self,
        X: Data,
        y: Data = None,
        sample_weight: Data = None,
        *,
        sample_domain: Data = None,
        sample_period: Data = None,
    ) -> Self:
        """Return a model that also knows these rows.

        Nothing is refitted, and this model stays as it is. Rows may come first without
        their labels and later with them, and in any order. Give each label only once.
        The feed of each site is checked, for `report`. Without sites, there is a
        warning of a gross fault in 100 rows or more.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows of any number of sites and periods. One is enough.
        y : array-like of shape (n_samples,), default=None
            Their labels, with None or NaN where one is missing. In a site and period,
            the labelled rows must in the end be a random sample. Without labels, a new
            site moves only as far as the old sites' means predicted their offsets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much of its site's population each row stands for. The scale is free,
            and may differ between sites and periods. So a thinned class must come in
            one call with rows of another.
        sample_domain : array-like of shape (n_samples,) or label, default=None
            The site of each row, or of all. An unknown site is a new one. So are all
            rows without a site together, unless `fit` had only periods.
        sample_period : array-like of shape (n_samples,) or period, default=None
            The period of each row, or of all, of the kind that `fit` had. By default
            the period that predictions are for: the one after the latest that is known.

        Returns
        -------
        DomainAdapter
            The adapted model. It keeps sums over the rows, and none of the rows.
        """
        self._check_query(X)
        model = self._get_recalibration("adapt")
        where = {"sample_domain": sample_domain, "sample_period": sample_period}
        warn_of_reordered(
            X if hasattr(X, "iloc") else y, y=y, sample_weight=sample_weight, **where
        )
        rows, table = model.read(self.estimator_, X, self.classes_, for_means=True)
        place = read_place(sample_domain, sample_period, n_rows := len(rows.proba))
        if y is None and not (place.site or place.periods or self._knows_domains):
            raise ValueError(_needs_domains("Without labels, adapt"))
        labels = read_gappy_labels(y, self.classes_, n_rows)
        weight = check_summable_weights(sample_weight, n_rows)
        is_used = (labels >= 0) & (weight > 0)
        if (weight[is_used] != 1).any() and np.ptp(labels[is_used]) == 0:
            warn(
                "The weighted labels are all of one class, so they count as if that "
                "class was not thinned. If it was, pass them with rows of another."
            )
        model.check_place(place)
        adapted = copy(self)
        findings: list[list[str]] = []
        if place.site and self._profile:
            adapted._profile, *findings = monitor_feed(
                self._profile, X, rows.proba, place, FEED_LEVEL, weight
            )
        else:
            self._warn_of_gross_faults(X, rows.proba)
        model = model.add(rows, table, labels, weight, place, *findings)
        adapted._state = to_state(model)
        adapted.label_weight_ += float(is_used.sum())
        adapted._is_adapted = True
        adapted.__dict__.pop("_corrected_proba", None)
        return adapted

    def predict(self, X: Data, *, sample_domain: Data = None) -> Array:
        """Predict the class of every row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `estimator` takes.
        sample_domain : array-like of shape (n_samples,) or label, default=None
            The site of each row, or of all. An unknown site is a new one.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predictions of `estimator_`. Given sites, or once adapted, they follow
            `predict_proba`, at the operating point that the estimator's threshold or
            class weights gave it in the old domains.
        """
        if self._is_transparent and sample_domain is None:
            return super().predict(X)
        proba = self.predict_proba(X, sample_domain=sample_domain)
        return self.classes_[self._decide(proba)]

    def predict_proba(self, X: Data, *, sample_domain: Data = None) -> Array:
        """Predict the class probabilities of every row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `estimator` takes.
        sample_domain : array-like of shape (n_samples,) or label, default=None
            The site of each row, or of all. An unknown site is a new one.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Those of `estimator_`. Given sites, or once adapted, they are recalibrated
            for each row's site, in the period after the latest that is known.
        """
        self._check_query(X)
        if sample_domain is None and self._is_transparent:
            return predict_proba(self.estimator_, X, self.classes_)
        if sample_domain is None and self._corrected_proba:
            return self._corrected_proba(X)
        model = self._get_recalibration("sample_domain")
        rows, _ = model.read(self.estimator_, X, self.classes_)
        site = self._read_sites(X, sample_domain, len(rows.proba)).site
        return model.predict_proba(rows, model.find(site, len(rows.proba)))

    def score(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        sample_domain: Data = None,
    ) -> float:
        """Return the accuracy on all of these rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Anything that `estimator` takes.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.
        sample_domain : array-like of shape (n_samples,) or label, default=None
            The site of each row, or of all.

        Returns
        -------
        float
            The weighted share of right predictions.
        """
        refuse_dask(X=X, y=y, sample_weight=sample_weight)
        is_right = is_correct(y, self.predict(X, sample_domain=sample_domain), "y")
        weight = check_summable_weights(sample_weight, len(is_right))
        return float(np.average(is_right, weights=weight))

    def check(self, X: Data, *, sample_domain: Data = None) -> FeedCheck:
        """Tell whether some rows are unlike their site's past, or every old domain's.

        Each raw column's mean, spread, gaps and levels are compared with their usual
        range, and so are the model's probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows as `fit` took them. They may be ones that the estimator refuses.
        sample_domain : array-like of shape (n_samples,) or label, default=None
            The site of each row, or of all. A known site is held against its own past.

        Returns
        -------
        FeedCheck
            Its `unusual` lists the names of the unusual columns, and `by_domain` those
            of each site. Print or plot it.

        References
        ----------
        J. P. T. Higgins, S. G. Thompson and D. J. Spiegelhalter, "A re-evaluation of
        random-effects meta-analysis", 2009: the prediction interval of each summary.
        """
        self._check_query(X)
        profile = _kept(self._profile, "check")
        site = self._read_sites(X, sample_domain, count_rows(X) or 0).site
        try:
            proba = predict_proba(self.estimator_, X, self.classes_)
            check_finite_proba(proba)
        except Exception:  # a broken feed may well be the cause
            if (found := check_feed(profile, X, None, site)).unusual:
                return found
            raise
        found = check_feed(profile, X, proba, site)
        if not found.distances:
            raise ValueError(_needs_domains("With X that is no table, check"))
        return found

    def estimate(
        self,
        X: Data,
        metric: MetricLike = "accuracy",
        confidence: float = 0.9,
        *,
        pos_label: Any = None,
        sample_domain: Data = None,
    ) -> PerformanceEstimate:
        """Estimate how this model scores on some rows, without their labels.

        The interval allows for how much sites and periods differ, so the model must
        know some. It narrows with a site's labels. There is a warning if `check` finds
        the rows unusual.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows of the period after the latest that the model knows.
        metric : str or callable, default="accuracy"
            Any that `DomainValidation.forecast` takes: a name such as "roc_auc", or a
            function `(y_true, y_proba)`.
        confidence : float, default=0.9
            The probability that the interval holds the score.
        pos_label : label, default=None
            The class whose rows are the events. By default a threshold's own
            `pos_label`, or else the greater of two. With more classes, a metric of one
            class is by default a mean over them.
        sample_domain : array-like of shape (n_samples,) or label, default=None
            The site of each row, or of all. The score is that of all rows together, as
            `predict` and `predict_proba` serve them with the same sites.

        Returns
        -------
        PerformanceEstimate
            With `value`, `low`, `high`, `baseline` and `unusual`. The same rows always
            give the same result.

        References
        ----------
        NannyML's documentation, "Confidence-based Performance Estimation". That takes
        the old calibration to hold in the new domain; this draws the domain's own.
        """
        self._check_query(X)
        confidence = check_real(confidence, "confidence", 0, 1, "neither")
        pos_label = event_label(self.estimator_, pos_label)
        measure = read_metric(metric, self.classes_, pos_label)
        positive = read_positive(self.classes_, pos_label)
        profile, model = (
            _kept(self._profile, "estimate"),
            self._get_recalibration("estimate"),
        )
        if not self._knows_domains:
            raise ValueError(_needs_domains("estimate"))
        rows, table = model.read(self.estimator_, X, self.classes_, for_means=True)
        site = self._read_sites(X, sample_domain, n_rows := len(rows.proba)).site
        if unusual := check_feed(profile, X, rows.proba, site).unusual:
            usual = "their sites' past" if site else "every old domain's"
            warn(
                f"These rows are unlike {usual} in {unusual}, so the estimate may be "
                "far off. check(X) says why."
            )
        if sample_domain is None and self._is_transparent:
            proba = rows.proba
            predicted = predict_index(self.estimator_, X, self.classes_)
        else:
            proba = self.predict_proba(X, sample_domain=sample_domain)
            predicted = self._decide(proba)

        even = callable(metric) and "sample_weight" not in signature(metric).parameters
        chosen, weight = choose_rows(proba, predicted, even)
        model, index = model.expecting(rows, table, site)
        n_scored = len(self.classes_) if positive is None else 1
        n_draws = count_draws(measure, n_scored, confidence)
        labels = draw_labels(model, rows.take(chosen), index[chosen], weight, n_draws)
        served = proba[chosen], predicted[chosen], weight ** (not even)
        draws, (value, low, high, baseline) = score_draws(
            measure, labels, *served, self._shares, confidence
        )
        note = "This is for the next period. Later drift shows only in labels."
        return PerformanceEstimate(
            metric=measure.name,
            value=value,
            low=low,
            high=high,
            baseline=baseline,
            unusual=unusual,
            confidence=confidence,
            n_rows=n_rows,
            n_labels=self.label_weight_,
            note=note if model.kind and not self.label_weight_ else "",
            _title=measure.title,
            _event_label="" if positive is None else str(self.classes_[positive]),
            _draws=draws,
        )

    def report(self, period: Any = None, *, pos_label: Any = None) -> SiteReport:
        """Say how each site is calibrated, which are in trouble, and whether to refit.

        A site alarms if its latest labels lie outside what its own past and that
        period's other sites forecast, or if `adapt` found a fault in its feed. In each
        period, the sites share a 5% chance of a false alarm.

        Parameters
        ----------
        period : period, default=None
            The period to report on, as `sample_period` named it. By default, each
            site's latest with labels.
        pos_label : label, default=None
            Of two classes, the one whose rows are the events. By default a threshold's
            own `pos_label`, or else the greater. Alarms do not depend on it.

        Returns
        -------
        SiteReport
            A dict of columns with a row for each site: "domain", "n_labels",
            "observed_expected", "low", "high", "alarm" and "reason". It prints, and has
            `needs_refit` and `plot(domain=None)`.
        """
        check_is_fitted(self)
        model = self._get_recalibration("report")
        return make_report(model, self.classes_, period, pos_label)

    @property
    def correction_(self) -> Correction:
        """What `adapt` changed for rows without a site: a dict of columns that plots.

        "term" names the slope, the offset and each feature's coefficient per standard
        deviation, which over two classes have for each class. "value" is 1 for a slope
        and 0 for the others if nothing changed, and "low" and "high" bound a 90%
        interval. All are on the log odds.
        """
        check_is_fitted(self)
        model = self._get_recalibration("correction_", NotFittedError)
        return make_correction(model, self.classes_, self._is_adapted)

    @property
    def label_curve_(self) -> LabelCurve:
        """What labels will buy, as a dict of columns that can be printed and plotted.

        Adaptation is replayed on the old domains, with their rows and "n_labels" of
        their labels. "log_loss_ratio" is the log loss over the unadapted model's. It is
        NaN where "n_domains", the number of domains that were large enough, is 0.
        """
        check_is_fitted(self)
        if self._label_curve is None:
            raise NotFittedError(_needs_domains("label_curve_"))
        return LabelCurve({k: v.copy() for k, v in self._label_curve.items()})

    def set_params(self, **params: Any) -> Self:
        """Set parameters. An adapted model refuses to change any.

        Parameters
        ----------
        **params : dict
            Parameters of this wrapper, or of `estimator` as `estimator__name`.

        Returns
        -------
        self
        """
        if self._is_transparent:
            return super().set_params(**params)
        own = self.get_params()
        if changed := [k for k, v in params.items() if k not in own or own[k] is not v]:
            raise ValueError(
                f"An adapted model is frozen, so {changed} cannot be set. "
                f"{_HOW_TO_THAW}"
            )
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of metadata. An adapted model's `fit` requests none.

        Returns
        -------
        MetadataRouter
            The requests of this wrapper and of `estimator`.
        """
        if self._is_transparent:
            return super().get_metadata_routing()
        own = deepcopy(BaseEstimator.get_metadata_routing(self))
        for name in list(own.fit.requests):
            own.fit.add_request(param=name, alias=False)
        return fit_router(type(self).__name__, self.estimator).add_self_request(own)

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__() if self._is_transparent else self

    @property
    def _is_transparent(self) -> bool:
        return not self._is_adapted

    @property
    def _knows_domains(self) -> bool:
        cells = self._get_recalibration("adapt").panel.periods
        n_cells = sum(int(np.count_nonzero(period.totals[0])) for period in cells)
        return self._label_curve is not None or n_cells >= MIN_RECORD_DOMAINS

    def _get_recalibration(
        self, caller: str, error: type[Exception] = ValueError
    ) -> Recalibration:
        return from_state(_kept(self._state, caller, error))

    def _read_sites(self, X: Data, sample_domain: Data, n_rows: int) -> Domains:
        warn_of_reordered(X, sample_domain=sample_domain)
        place = read_place(sample_domain, None, n_rows)
        if place.site and self._state:
            match_sites(place.site.distinct, self._state["names"])
        return place

    def _warn_of_gross_faults(self, X: Data, proba: Array) -> None:
        profile = self._profile
        # Without domains, a sound column that describes the site looks stuck.
        if not (profile and profile["n_domains"]) or len(proba) < _MIN_CHECKED_ROWS:
            return
        distances = check_feed(profile, X, proba).distances
        if gross := [
            k for k in profile["columns"] if distances.get(k, 0) > _GROSS_FAULT
        ]:
            warn(
                f"These rows are far from every old domain's in {gross}. If the feed "
                "is broken, the adapted model has learned the fault. check(X) says why."
            )

    def _decide(self, proba: Array) -> Array:
        return (proba * np.exp(-self._cut)).argmax(axis=1)


def _kept(state: Any, caller: str, error: type[Exception] = ValueError) -> Any:
    if state is None:
        raise error(f"{caller} needs what this model's pickle lacks. Refit the model.")
    return state


def _needs_domains(caller: str) -> str:
    return (
        f"{caller} needs to know how much domains differ. Refit the model with "
        "sample_domain, sample_period or validation."
    )
