import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline

from skrobust import KLRobustLogisticRegression, KLRobustLogisticRegressionCV
from skrobust.exceptions import CollapseWarning
from skrobust.metrics import make_acceptance_scorer

RADII, CS = [0.03, 0, 5, 0.003], [10, 0.1]


def assert_same_search(X, y, cv, scoring, options, weight=None, group=None, atol=1e-5):
    model = KLRobustLogisticRegressionCV(
        RADII, Cs=CS, cv=cv, scoring=scoring, **options
    )
    model.fit(X, y, weight, group)
    search = GridSearchCV(
        KLRobustLogisticRegression(**options),
        {"radius": RADII, "C": CS},
        cv=cv,
        scoring=scoring,
        refit=False,
    )
    weights = {} if weight is None else {"sample_weight": weight}
    groups = {} if group is None else {"groups": group, "sample_group": group}
    search.fit(X, y, **weights, **groups)
    folds = [
        search.cv_results_[f"split{i}_test_score"] for i in range(search.n_splits_)
    ]
    assert_allclose(
        model.scores_, np.reshape(folds, (-1, 2, 4)).swapaxes(1, 2), atol=atol
    )
    chosen = {"radius": model.radius_, "C": model.C_}
    index = search.cv_results_["params"].index(chosen)
    assert search.cv_results_["mean_test_score"][index] > search.best_score_ - atol
    expected = KLRobustLogisticRegression(**options, **chosen).fit(X, y, weight, group)
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.robustness_score(X), expected.robustness_score(X))
    assert_array_equal(model.radii_, RADII)
    assert_array_equal(model.Cs_, CS)


@pytest.mark.filterwarnings("ignore::skrobust.exceptions.CollapseWarning")
class TestAgainstGridSearch:
    @pytest.mark.parametrize("n_classes", [2, 3])
    @pytest.mark.parametrize(
        "scoring", ["neg_log_loss", None, "roc_auc_ovr", make_acceptance_scorer()]
    )
    def test_scorers(self, make_data, n_classes, scoring):
        X, y, _, _ = make_data(n_classes=n_classes)
        assert_same_search(X, y.astype(str), 2, scoring, {})

    @pytest.mark.parametrize("cv", [LeaveOneGroupOut(), GroupKFold(2)])
    @pytest.mark.parametrize("shift", ["samples", "groups"])
    def test_groups_and_weights(self, make_data, cv, shift):
        X, y, weight, group = make_data()
        group = np.array(["d", "b", "c", "a"], object)[group]
        assert_same_search(X, y, cv, "neg_log_loss", {"shift": shift}, weight, group)

    def test_other_parameters(self, make_data):
        X, y, _, _ = make_data()
        options = {"l1_ratio": 0.5, "fit_intercept": False, "class_weight": "balanced"}
        folds = list(KFold(2).split(X))
        assert_same_search(sparse.csc_array(X), y, folds, "neg_log_loss", options)

    @pytest.mark.parametrize("scoring", ["neg_log_loss", make_acceptance_scorer()])
    def test_tall_data(self, make_data, scoring):
        X, y, _, _ = make_data(22_000, 10)
        assert_same_search(X, y, 2, scoring, {}, atol=1e-4)


def test_only_a_chosen_collapse_warns(make_data):
    X, y, _, _ = make_data()
    model = KLRobustLogisticRegressionCV([0.01, 5, 10]).fit(X, y)
    assert_allclose(model.scores_[:, 1:], -np.log(2))
    with pytest.warns(CollapseWarning) as caught:
        KLRobustLogisticRegressionCV([5, 10]).fit(X, y)
    assert len(caught) == 1


def test_unfinished_folds_warn_once(make_data):
    with pytest.warns(ConvergenceWarning) as caught:
        KLRobustLogisticRegressionCV([0, 0.01], max_iter=1).fit(*make_data()[:2])
    assert "10 of 10 fits" in str(caught[0].message)
    assert len(caught) == 2  # the other is the final fit's


def test_domains_that_lack_a_class(make_data):
    X, y, _, group = make_data(n_classes=3)
    group[y == 2] = 0
    model = KLRobustLogisticRegressionCV([0.01], cv=LeaveOneGroupOut())
    model.fit(X, y, sample_group=group)
    assert np.isfinite(model.scores_).all()
    fold = KLRobustLogisticRegression(0.01).fit(X[group != 1], y[group != 1])
    loss = log_loss(y[group == 1], fold.predict_proba(X[group == 1]), labels=range(3))
    assert model.scores_[1] == pytest.approx(-loss)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_in_a_pipeline_with_a_splitter_that_ignores_them(make_data, routing):
    X, y, _, group = make_data()
    pipeline = make_pipeline(KLRobustLogisticRegressionCV([0.1], shift="groups"))
    name = "sample_group" if routing else "klrobustlogisticregressioncv__sample_group"
    with config_context(enable_metadata_routing=routing):
        pipeline.fit(X, y, **{name: group})
    expected = KLRobustLogisticRegression(0.1, shift="groups").fit(X, y, None, group)
    assert_allclose(pipeline[-1].coef_, expected.coef_)


def test_jobs_and_progress(make_data, capsys):
    X, y, _, _ = make_data()
    serial = KLRobustLogisticRegressionCV(2, verbose=1).fit(X, y)
    parallel = KLRobustLogisticRegressionCV(2, n_jobs=2, verbose=True).fit(X, y)
    counts = re.findall(r"(\d)/5 folds done in .* left", capsys.readouterr().out)
    assert counts == [*"12345"] * 2
    assert_allclose(parallel.scores_, serial.scores_)


def test_grids_given_as_counts(make_data):
    model = KLRobustLogisticRegressionCV(5, Cs=3, cv=2).fit(*make_data()[:2])
    assert_allclose(model.radii_, [1e-4, 1e-3, 1e-2, 0.1, 1])
    assert_allclose(model.Cs_, [1e-4, 1, 1e4])


@pytest.mark.parametrize("scoring", [lambda model, X, y: 1.0, make_acceptance_scorer()])
def test_a_scorer_without_weights(make_data, scoring):
    X, y, weight, _ = make_data()
    with pytest.warns(UserWarning, match="takes no sample_weight.*are unweighted"):
        KLRobustLogisticRegressionCV([0.01], scoring=scoring).fit(X, y, weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radii": []}, "radii must be a list of numbers or a count"),
        ({"radii": 0.1}, "radii must be a list of numbers or a count"),
        ({"radii": 0}, "radii == 0, must be >= 1"),
        ({"radii": [0.1, np.nan]}, "radii must be a number, got NaN"),
        ({"Cs": [0]}, "Cs == 0, must be > 0"),
        ({"cv": "five"}, "Expected `?cv`? as an integer"),
        ({"cv": []}, "cv gave no folds"),
        ({"scoring": "best"}, "'scoring' parameter .* Got 'best'"),
        ({"scoring": ["accuracy"]}, "scoring must be one scorer"),
        ({"scoring": lambda model, X, y: np.nan}, "scoring gave NaN"),
        ({"n_jobs": 0}, "n_jobs == 0"),
    ],
)
def test_invalid_parameters_are_named(make_data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KLRobustLogisticRegressionCV(**options).fit(*make_data()[:2])
