"""The cross-validated estimator scores and selects as `GridSearchCV` does."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, get_scorer, make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    LeaveOneGroupOut,
    StratifiedGroupKFold,
    StratifiedShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.utils import metadata_routing
from sklearn.utils.metadata_routing import get_routing_for_object

from skrobust import KLRobustLogisticRegression, KLRobustLogisticRegressionCV
from skrobust.metrics import make_acceptance_scorer, worst_case_accuracy

RADII, CS = [0.03, 0], [10, 0.1]
SITES = np.array(["c", "a", "d", "b"])


class LeaveLastSiteOut(LeaveOneGroupOut):
    """A splitter that reads the groups' labels."""

    def split(self, X, y=None, groups=None):
        is_last = np.asarray(groups) == "d"
        yield np.flatnonzero(~is_last), np.flatnonzero(is_last)

    def get_n_splits(self, X=None, y=None, groups=None):
        return 1


SPLITTERS = [
    3,
    KFold(2, shuffle=True, random_state=0),
    StratifiedShuffleSplit(2, test_size=0.4, random_state=0),
    TimeSeriesSplit(2),
    GroupKFold(2),
    GroupKFold(2, shuffle=True, random_state=0),
    GroupShuffleSplit(2, random_state=0),
    StratifiedGroupKFold(2),
    LeaveOneGroupOut(),
    LeaveLastSiteOut(),
]


def hits(y_true, y_pred):
    return np.mean(y_true == y_pred)


def compare(X, y, weight, group, cv, scoring, routing, Cs=CS, **options):
    """Return our scores, once they are checked against the search's."""
    options = {"shift": "samples"} | options
    ours = KLRobustLogisticRegressionCV(RADII, Cs=Cs, cv=cv, scoring=scoring, **options)
    plain, arguments = KLRobustLogisticRegression(**options), {"sample_group": group}
    if weight is not None:
        arguments["sample_weight"] = weight
    with config_context(enable_metadata_routing=routing), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(takes no|does not support) sample_weight")
        ours.fit(X, y, **arguments)
        if routing:
            plain.set_fit_request(sample_weight=True)
        if get_routing_for_object(cv).consumes("split", ["groups"]):
            arguments["groups"] = group
        search = GridSearchCV(plain, {"radius": RADII, "C": Cs}, cv=cv, scoring=scoring)
        search.set_params(error_score="raise", refit=False)
        results = search.fit(X, y, **arguments).cv_results_
    folds = [results[f"split{i}_test_score"] for i in range(search.n_splits_)]
    assert_allclose(
        ours.scores_, np.reshape(folds, (-1, len(Cs), 2)).swapaxes(1, 2), atol=1e-5
    )
    assert {"radius": ours.radius_, "C": ours.C_} == search.best_params_
    return ours.scores_


def requesting(scorer, **requests):
    with config_context(enable_metadata_routing=True):
        return scorer.set_score_request(**requests)


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
@pytest.mark.parametrize("container", [np.array, list, pd.Series, pl.Series])
def test_splitters_and_containers(make_data, cv, container):
    X, y, weight, group = make_data(n_features=2)
    routing = container in (list, pl.Series)  # each splitter meets both settings twice
    columns = [container(c.tolist()) for c in (SITES[y], weight, SITES[group])]
    scoring = requesting(get_scorer("neg_log_loss"), sample_weight=True)
    compare(X, *columns, cv, scoring, routing, Cs=[1], shift="groups")


@pytest.mark.parametrize(
    "scoring",
    [
        None,
        "accuracy",
        "neg_log_loss",
        "neg_brier_score",
        "balanced_accuracy",
        "roc_auc_ovr",
        make_scorer(hits),
        make_acceptance_scorer(),
        lambda model, X, y: model.score(X, y),
        lambda model, X, y, sample_weight=None: model.score(X, y, sample_weight),
    ],
    ids=lambda scoring: str(scoring)[:24].partition(" at ")[0],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_scorers_without_routing(make_data, scoring, is_weighted):
    X, y, weight, group = make_data(n_classes=3)
    compare(X, y, weight if is_weighted else None, group, 2, scoring, False)


def worst_group(y_true, y_pred, site):
    return worst_case_accuracy(y_true, y_pred, radius=np.inf, sample_group=site)


def test_routed_requests_decide(make_data):
    X, y, weight, group = make_data()
    worst = {"score_func": worst_case_accuracy, "radius": 0.3}
    scorers = [
        requesting(make_scorer(**worst), sample_weight=weighs, sample_group=groups)
        for weighs in (False, True)
        for groups in (False, True)
    ]
    scorers.append(requesting(make_scorer(worst_group), site="sample_group"))
    found = [compare(X, y, weight, SITES[group], 2, s, True).sum() for s in scorers]
    assert len(set(found)) == len(scorers)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_training_rows_that_lack_a_class(fit_intercept):
    X, y = load_iris(return_X_y=True)
    rows = np.arange(150)
    folds = [(rows[50::2], rows[1::2]), (rows[:100:2], rows[1::2])]

    def proba_of_1(model, X, y):
        return model.predict_proba(X)[:, list(model.classes_).index(1)].std()

    for scoring in "accuracy", proba_of_1:
        compare(X, y, None, None, folds, scoring, False, fit_intercept=fit_intercept)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_held_out_rows_that_lack_a_class(is_weighted):
    X, y = load_iris(return_X_y=True)
    weight = 1 + np.arange(150) % 3 * is_weighted
    model = KLRobustLogisticRegressionCV([0.01], cv=KFold(5), scoring="neg_brier_score")
    model.fit(X, y, weight if is_weighted else None)
    for score, (train, test) in zip(model.scores_, KFold(5).split(X), strict=True):
        fold = KLRobustLogisticRegression(0.01).fit(X[train], y[train], weight[train])
        expected = brier_score_loss(
            y[test],
            fold.predict_proba(X[test]),
            labels=range(3),
            sample_weight=weight[test],
        )
        assert score == pytest.approx(-expected, abs=1e-6)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "scoring",
    [make_scorer(hits), make_acceptance_scorer(), lambda m, X, y: m.score(X, y)],
)
def test_a_scorer_without_weights_warns(make_data, scoring, routing):
    X, y, weight, _ = make_data()
    model = KLRobustLogisticRegressionCV([0], cv=2, scoring=scoring)
    with (
        config_context(enable_metadata_routing=routing),
        pytest.warns(UserWarning, match="takes no sample_weight"),
    ):
        model.fit(X, y, weight)


def test_a_scorers_own_type_error_is_raised(make_data):
    X, y, weight, _ = make_data()
    scoring = make_scorer(lambda y_true, y_pred, sample_weight=None: len(1))
    with pytest.raises(TypeError, match="has no len"):
        KLRobustLogisticRegressionCV([0], cv=2, scoring=scoring).fit(X, y, weight)


@pytest.mark.skipif(
    not hasattr(metadata_routing, "AutoRequestMixin"), reason="needs scikit-learn 1.10"
)
@pytest.mark.parametrize(
    "model", [KLRobustLogisticRegression(0), KLRobustLogisticRegressionCV([0], cv=2)]
)
@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_weights_are_routed_unasked(make_data, model, scoring):
    X, y, weight, _ = make_data()
    with config_context(enable_metadata_routing=True):
        ours, expected = (
            cross_val_score(m, X, y, scoring=scoring, params={"sample_weight": weight})
            for m in (model, LogisticRegression(tol=1e-10))
        )
    assert_allclose(ours, expected, atol=1e-6)


def test_a_candidate_whose_scorer_fails_drops_out(make_data):
    def picky(model, X, y):
        if model.radius == 0:
            raise ArithmeticError("no ball")
        return 1.0

    X, y, _, _ = make_data()
    with pytest.warns(UserWarning, match="failed 5 times.*no ball"):
        model = KLRobustLogisticRegressionCV([0, 0.01], scoring=picky).fit(X, y)
    assert model.radius_ == 0.01
    with pytest.raises(ArithmeticError, match="no ball"):
        model.set_params(radii=[0]).fit(X, y)


@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "roc_auc"])
def test_a_held_out_group_without_weight_is_left_out(make_data, scoring):
    X, y, _, group = make_data()
    kept = group != 1
    model = KLRobustLogisticRegressionCV(RADII, cv=LeaveOneGroupOut(), scoring=scoring)
    expected = model.fit(X[kept], y[kept], None, group[kept]).scores_
    assert_allclose(
        model.fit(X, y, kept, group).scores_, np.insert(expected, 1, np.nan, 0)
    )
    with pytest.raises(ValueError, match="Fold 2 of cv has no training row"):
        model.fit(X, y, ~kept, group)


def test_site_by_class_groups_warn_how_to_split_by_site(make_data):
    X, y, _, site = make_data()
    model = KLRobustLogisticRegressionCV([0.01], cv=LeaveOneGroupOut(), shift="groups")
    with pytest.warns(UserWarning, match=r"split by site: pass cv=list\("):
        model.fit(X, y, sample_group=np.c_[site, y])
    model.set_params(cv=list(LeaveOneGroupOut().split(X, y, site)))
    assert len(model.fit(X, y, sample_group=np.c_[site, y]).scores_) == 4


@pytest.mark.parametrize("routing", [False, True])
def test_the_acceptance_scorer_in_a_weighted_search_of_several_metrics(
    make_data, routing
):
    X, y, weight, _ = make_data()
    model = KLRobustLogisticRegression()
    accuracy = requesting(get_scorer("accuracy"), sample_weight=True)
    scoring = {"area": make_acceptance_scorer(), "accuracy": accuracy}
    search = GridSearchCV(model, {}, scoring=scoring, refit="area")
    expected = cross_val_score(
        model, X, y, scoring=scoring["area"], params={"sample_weight": weight}
    )
    with config_context(enable_metadata_routing=routing), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The scoring area=.* does not support")
        if routing:
            model.set_fit_request(sample_weight=True)
        search.fit(X, y, sample_weight=weight)
    assert search.best_score_ == pytest.approx(expected.mean())
