"""The fit is the optimum, by references that share no code with it."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from outliers import outlier_problem
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from duality_gap import duality_gap
from skrobust import KLRobustLogisticRegression
from skrobust.datasets import make_uniform_logistic_quadrature
from skrobust.exceptions import CollapseWarning
from skrobust.inspection import critical_radius
from skrobust.metrics import worst_case_log_loss

SHIFTS = ["samples", "classes", "groups"]
may_collapse = pytest.mark.filterwarnings("ignore::skrobust.exceptions.CollapseWarning")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("C", [0.1, np.inf])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3}])
def test_radius_zero_is_logistic_regression(
    make_data, n_classes, C, fit_intercept, class_weight
):
    X, y, weight, _ = make_data(n_classes=n_classes)
    shared = {"C": C, "fit_intercept": fit_intercept, "class_weight": class_weight}
    ours = KLRobustLogisticRegression(0, **shared).fit(X, y, weight)
    with warnings.catch_warnings(action="ignore"):
        peer = LogisticRegression(tol=1e-12, **shared).fit(X, y, weight)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, peer.intercept_, atol=1e-6)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-6)
    assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-5)
    assert ours.n_iter_.shape == peer.n_iter_.shape


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")
def test_radius_zero_is_the_elastic_net(make_data, n_classes, l1_ratio):
    X, y, _, _ = make_data(n_features=10, n_classes=n_classes)
    ours = KLRobustLogisticRegression(0, C=0.1, l1_ratio=l1_ratio).fit(X, y)
    peer = LogisticRegression(
        C=0.1, l1_ratio=l1_ratio, solver="saga", tol=1e-12, max_iter=10**4
    )
    if peer.get_params().get("penalty") == "l2":  # before scikit-learn 1.8
        peer.set_params(penalty="elasticnet")
    peer.fit(X, y)
    assert 0 < np.count_nonzero(ours.coef_) < ours.coef_.size
    assert_array_equal(ours.coef_ == 0, peer.coef_ == 0)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, peer.intercept_, atol=1e-6)


@may_collapse
@pytest.mark.parametrize(
    "load", [load_breast_cancer, load_iris, load_wine, load_digits]
)
@pytest.mark.parametrize("radius", [1e-4, 0.01, 0.3, 1, 3, 20])
@pytest.mark.parametrize("few", [False, True])
def test_gap_on_bundled_data(load, radius, few):
    X, y = load(return_X_y=True)
    X, y = X[y < 4], y[y < 4]
    if few:
        rows = np.concatenate([np.flatnonzero(y == k)[:7] for k in np.unique(y)])
        X, y = X[rows], y[rows]
    X = scale(X)
    assert abs(duality_gap(KLRobustLogisticRegression(radius).fit(X, y), X, y)) < 1e-6


@may_collapse
@pytest.mark.parametrize("seed", range(60))
def test_gap_on_random_problems(make_data, seed):
    rng = np.random.default_rng(seed)
    X, y, weight, group = make_data(
        rng.choice([20, 200]), rng.choice([1, 5, 30]), rng.choice([2, 4]), seed
    )
    X = sparse.csr_array(X.clip(min=0)) if rng.random() < 0.3 else X
    model = KLRobustLogisticRegression(
        rng.choice([1e-9, 1e-3, 0.05, 0.5, 5, np.inf]),
        shift=rng.choice(SHIFTS),
        C=rng.choice([0.05, 1, 100]),
        l1_ratio=rng.choice([0, 0.5, 1]),
        fit_intercept=rng.random() < 0.7,
    )
    model.fit(X, y, weight, group)
    assert abs(duality_gap(model, X, y, weight, group)) < 1e-6


@may_collapse
@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize(("radius", "l1_ratio"), [(0.01, 0), (0.1, 1), (3, 0)])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_gap_on_tall_data_with_a_rare_column(
    make_data, shift, radius, l1_ratio, n_classes
):
    X, y, weight, group = make_data(12_000, 8, n_classes)
    X[:, 0] = 50.0 * (np.arange(len(X)) % 4_000 == 1)
    model = KLRobustLogisticRegression(radius, shift=shift, l1_ratio=l1_ratio)
    model.fit(X, y, weight, group)
    assert abs(duality_gap(model, X, y, weight, group)) < 1e-6


@pytest.mark.parametrize("radius", [0.001, 0.01])
@pytest.mark.parametrize("warm_start", [False, True])
def test_a_start_that_has_not_seen_an_outlier(make_data, radius, warm_start):
    X, y, _, _ = make_data(12_000)
    model = KLRobustLogisticRegression(radius, warm_start=warm_start).fit(X, y)
    j = np.abs(model.coef_).argmax()
    X[7, j] = -1e3 * model.coef_[0, j] * (2 * y[7] - 1)  # far on the wrong side
    assert abs(duality_gap(model.fit(X, y), X, y)) < 1e-6


@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("n_rows", [500, 12_000])
@pytest.mark.parametrize("outlier", [1e4, 1e6, 1e8])
def test_a_fitted_outlier_does_not_hide_its_column(make_data, C, n_rows, outlier):
    """Far on the right side it has no loss at the optimum, so it changes nothing."""
    X, y, _, _ = make_data(n_rows)
    model = KLRobustLogisticRegression(0, C=C)
    expected = model.fit(X[1:], y[1:]).coef_
    X[0, 0] = outlier * np.sign(expected[0, 0]) * (2 * y[0] - 1)
    assert_allclose(model.fit(X, y).coef_, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("seed", "C", "noise"),
    [(6, 1, 0), (23, 1, 0), (110, 1, 0), *((seed, 1e3, 1) for seed in range(6))],
)
def test_largest_loss_with_one_easy_class(seed, C, noise):
    """The worst case leaves the easy class almost no weight, and so no curvature."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=(200, 4))
    X = np.eye(3)[codes].reshape(200, -1)
    grade = np.digitize(codes.sum(axis=1) + noise * rng.normal(size=200), [4, 7])
    y = np.where(codes[:, 0] == 0, 0, 1 + grade)
    model = KLRobustLogisticRegression(20, C=C, l1_ratio=1).fit(X, y)
    assert abs(duality_gap(model, X, y)) < 1e-6


def test_warm_start_from_a_collapse_on_many_blocks(make_data):
    X, y, weight, _ = make_data(30_000, 8)
    model = KLRobustLogisticRegression(3, warm_start=True)
    for rows in [slice(100), slice(None)]:
        with pytest.warns(CollapseWarning):
            model.fit(X[rows], y[rows], weight[rows])
    assert_array_equal(model.coef_, 0)


@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize(("radius", "l1_ratio"), [(0.01, 0), (0.05, 0.5), (10, 0)])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_gap_on_wide_sparse_data(shift, radius, l1_ratio, n_classes):
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.random((50, 2_100)) < 0.01, dtype=float)
    y, group = rng.integers(n_classes, size=50), rng.integers(4, size=50)
    model = KLRobustLogisticRegression(radius, shift=shift, l1_ratio=l1_ratio, C=3)
    model.fit(X, y, sample_group=group)
    assert abs(duality_gap(model, X, y, sample_group=group)) < 1e-6


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("shift", SHIFTS)
@pytest.mark.parametrize("l1_ratio", [0, 0.7])
def test_against_a_cone_solver(make_data, n_classes, shift, l1_ratio):
    cp = pytest.importorskip("cvxpy")
    X, y, weight, group = make_data(40, 3, n_classes)
    model = KLRobustLogisticRegression(0.03, shift=shift, l1_ratio=l1_ratio)
    model.fit(X, y, weight, group)

    coef, intercept = cp.Variable(model.coef_.shape), cp.Variable((1, len(model.coef_)))
    logits = X @ coef.T + np.ones((40, 1)) @ intercept
    if n_classes == 2:
        logits = cp.hstack([np.zeros((40, 1)), logits])
    true_logits = cp.sum(cp.multiply(np.eye(n_classes)[y], logits), axis=1)
    losses = cp.log_sum_exp(logits, axis=1) - true_logits
    labels = {"samples": np.arange(40), "classes": y, "groups": group}[shift]
    members = (labels == np.unique(labels)[:, None]) * weight
    p = members.sum(axis=1) / weight.sum()
    bound, u = cp.Variable(len(p)), cp.Variable(len(p))
    t, worst = cp.Variable(nonneg=True), cp.Variable()
    penalty = (1 - l1_ratio) / 2 * cp.sum_squares(coef)
    penalty += l1_ratio * cp.sum(cp.abs(coef))
    constraints = [
        bound >= (members / members.sum(axis=1, keepdims=True)) @ losses,
        cp.ExpCone(bound - worst, t * np.ones(len(p)), u),
        p @ u <= t,
    ]
    goal = cp.Minimize(worst + 0.03 * t + penalty / weight.sum())
    with warnings.catch_warnings(action="ignore"):
        cp.Problem(goal, constraints).solve(solver="CLARABEL")
    assert_allclose(model.coef_, coef.value, atol=1e-3)
    assert model.worst_case_loss_ == pytest.approx(worst.value + 0.03 * t.value, 1e-4)


def test_the_cone_tip_does_not_trap_the_solver():
    X, y = load_breast_cancer(return_X_y=True)
    model = KLRobustLogisticRegression(1).fit(scale(X), y)
    assert np.abs(model.coef_).max() == pytest.approx(1.959, abs=1e-3)


@pytest.mark.parametrize("radius", [3, 1e300, np.inf])
def test_a_large_radius_minimises_the_largest_loss(radius):
    X, y = load_wine(return_X_y=True)
    model = KLRobustLogisticRegression(radius).fit(scale(X), y)
    losses = -model.predict_log_proba(scale(X))[np.arange(len(y)), y]
    assert model.worst_case_loss_ == pytest.approx(losses.max(), abs=1e-7)
    assert abs(duality_gap(model, scale(X), y)) < 1e-6


def test_class_losses_tie_in_a_large_ball(make_data):
    X, y, _, _ = make_data(n_classes=3)
    model = KLRobustLogisticRegression(2, shift="classes").fit(X, y)
    losses = -model.predict_log_proba(X)[np.arange(len(y)), y]
    means = np.bincount(y, losses) / np.bincount(y)
    assert_allclose(means, model.worst_case_loss_, atol=1e-6)


@pytest.mark.parametrize(
    ("theta", "robust"),
    [(0.2, 0.044928), (1, 0.836778), (2, 1.809457), (5, 4.632395)],
)
def test_thesis_coefficients(theta, robust):
    model = KLRobustLogisticRegression(0.001, C=np.inf, fit_intercept=False)
    model.fit(*make_uniform_logistic_quadrature((theta, 0)))
    assert_allclose(model.coef_, [[robust, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("theta", "critical", "standard_loss", "robust_loss"),
    [(0.2, 0.0016639, 0.694063, 0.693063), (1, 0.0400284, 0.666546, 0.665559)],
)
def test_thesis_losses(theta, critical, standard_loss, robust_loss):
    X, y, weight = make_uniform_logistic_quadrature((theta, 0))
    model = KLRobustLogisticRegression(0.001, C=np.inf, fit_intercept=False)
    found = critical_radius(model, X, y, sample_weight=weight)
    assert found == pytest.approx(critical, abs=1e-7)
    assert model.fit(X, y, weight).worst_case_loss_ == pytest.approx(robust_loss, 1e-6)
    proba = model.set_params(radius=0).fit(X, y, weight).predict_proba(X)
    loss = worst_case_log_loss(y, proba, radius=0.001, sample_weight=weight)
    assert loss == pytest.approx(standard_loss, abs=1e-6)


def test_thesis_model_collapses_on_a_weak_signal():
    model = KLRobustLogisticRegression(0.001, C=np.inf, fit_intercept=False)
    with pytest.warns(CollapseWarning):
        model.fit(*make_uniform_logistic_quadrature((0.1, 0)))
    assert_array_equal(model.coef_, 0)


@pytest.mark.parametrize("radius", [0, 0.01, 0.2, 5])
def test_a_fit_that_stops_short_says_so(radius):
    X, y = load_wine(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="Increase max_iter"):
        model = KLRobustLogisticRegression(radius, max_iter=2).fit(X, y)
    assert model.n_iter_ == 2
    assert model.worst_case_weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize("tol", [1e-2, 1e-12])
@pytest.mark.parametrize("radius", [0.01, 3])
def test_tol_bounds_the_gap(tol, radius):
    X, y = load_wine(return_X_y=True)
    model = KLRobustLogisticRegression(radius, tol=tol).fit(scale(X), y)
    assert duality_gap(model, scale(X), y) < max(tol, 2e-9)


@pytest.mark.parametrize("seed", [138, 346, 431, 673, 744, 970, 1007, 1050, 1717])
def test_outliers_that_curve_the_valley_or_hide_the_path(seed):
    model, X, y, groups, _ = outlier_problem(seed)
    model.fit(X, y, sample_group=groups)
    assert abs(duality_gap(model, X, y, sample_group=groups)) < 1e-6


@pytest.mark.parametrize("seed", [425, 890, 1398])
def test_a_collapse_beside_a_cell_1e12_times_too_large(seed):
    model, X, y, groups, _ = outlier_problem(seed)
    with pytest.warns(CollapseWarning):
        model.fit(X, y, sample_group=groups)
    assert abs(duality_gap(model, X, y, sample_group=groups)) < 1e-6


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", [286, 403])
def test_a_row_1e12_times_too_long_hides_nothing(seed, container):
    model, X, y, groups, _ = outlier_problem(seed)
    model.fit(container(X), y, sample_group=groups)
    assert abs(duality_gap(model, X, y, sample_group=groups)) < 1e-6
