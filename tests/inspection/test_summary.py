"""summarize_fit agrees with statsmodels and refits, and withholds what misleads."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from scipy.special import expit, logit, softmax, xlogy
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

from skrobust import KLRobustLogisticRegression, RobustNaiveBayes
from skrobust.inspection import summarize_fit

NUMBERS = ["plain", "standard_error", "low", "high", "flip_radius"]
SLOPES = np.array([1.0, -0.3, 0.1])


def make(n=300, intercept=0.0, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    logits = np.column_stack(
        [
            np.zeros(n),
            *(X @ np.roll(SLOPES, k) + intercept for k in range(n_classes - 1)),
        ]
    )
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


X, y = make()
ROWS = np.arange(len(y))


def summarize(X, y, **options):
    return summarize_fit(KLRobustLogisticRegression(0).fit(X, y), X, y, **options)


def refit(X, y, weight=None):
    """Return the maximum likelihood estimate, in the order of the table."""
    model = KLRobustLogisticRegression(0, alpha=0, tol=1e-13, store_covariance=False)
    model.fit(X, y, weight)
    return np.column_stack([model.coef_, model.intercept_]).ravel()


def assert_same(found, expected, rows=slice(None), rtol=1e-5):
    for name in NUMBERS:
        assert np.isfinite(found[name][rows]).all()
        assert_allclose(found[name][rows], expected[name][rows], rtol, err_msg=name)


@pytest.mark.parametrize("weight", [None, 1.0 + ROWS % 5])
@pytest.mark.parametrize(
    "model",
    [
        KLRobustLogisticRegression(0.02, alpha=30, class_weight={1: 3}),
        LogisticRegression(),
        LogisticRegression(fit_intercept=False),
    ],
)
def test_two_classes_agree_with_statsmodels(model, weight):
    sm = pytest.importorskip("statsmodels.api")
    found = summarize_fit(model.fit(X, y), X, y, sample_weight=weight)
    design = sm.add_constant(X, prepend=False) if model.fit_intercept else X
    peer = sm.GLM(y, design, sm.families.Binomial(), var_weights=weight)
    peer = peer.fit(cov_type="HC0", tol=1e-12)
    assert_allclose(found["plain"], peer.params, rtol=1e-6)
    assert_allclose(found["standard_error"], peer.bse, rtol=1e-6)
    assert_array_equal(found["coefficient"][:3], model.coef_[0])


def test_many_classes_agree_with_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    X, y = make(n_classes=3)
    found = summarize(X, np.array(["a", "b", "c"])[y])
    peer = sm.MNLogit(y, sm.add_constant(X, prepend=False)).fit(cov_type="HC0", disp=0)
    centre = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(4))
    assert_allclose(found["plain"], centre @ peer.params.T.ravel(), rtol=1e-6)
    variance = np.diag(centre @ peer.cov_params() @ centre.T)
    assert_allclose(found["standard_error"] ** 2, variance, rtol=1e-6)
    assert "".join(found["class"]) == "aaaabbbbcccc"


def test_the_interval_is_centred_as_firths_estimate_is():
    """For a single rate, Firth's estimate adds half a row to each class."""
    events = ROWS < 20
    model = LogisticRegression(fit_intercept=False).fit(np.ones((300, 1)), events)
    found = summarize_fit(model, np.ones((300, 1)), events)
    assert_allclose((found["low"] + found["high"]) / 2, np.log(20.5 / 280.5), atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_sites", [10, 100])
def test_the_jackknife_is_that_of_refits(n_sites, n_classes):
    X, y = make(200 if n_sites == 100 else 1000, n_classes=n_classes)
    site = np.arange(len(y)) % n_sites
    left_out = [refit(X[site != s], y[site != s]) for s in range(n_sites)]
    expected = np.std(left_out, axis=0) * np.sqrt(n_sites - 1)
    found = summarize(X, y, sample_domain=site.astype(str))
    assert_allclose(found["standard_error"], expected, rtol=0.05)  # one step


@pytest.mark.parametrize("n_sites", [20, 1000])  # the second has sites of low rank
def test_a_feature_of_few_sites_has_few_degrees_of_freedom(n_sites):
    X, y = make(2000)
    X, site = np.c_[X, X[:, :1] ** [2, 3]], np.arange(2000) % n_sites
    y[site == 0], y[site == 1] = np.arange(2000 // n_sites) > 0, y[site == 1] * 0
    design = np.c_[site < 3, X, np.ones(2000)]
    found = summarize(design[:, :-1], y, sample_domain=site)
    p = expit(design @ found["plain"])
    influence = design @ np.linalg.inv(design.T * (p * (1 - p)) @ design)[0]
    shares = np.bincount(site, p * (1 - p) * influence**2)
    freedom = shares.sum() ** 2 / (shares**2).sum()
    assert freedom < 5
    margin = stats.t.ppf(0.975, freedom) * found["standard_error"][0]
    assert_allclose(found["high"][0] - found["low"][0], 2 * margin, rtol=1e-5)


def test_so_has_the_risk_of_a_row_with_that_feature():
    X, y = make(2000)
    X[:, 1], site = np.arange(2000) % 20 < 2, np.arange(2000) % 20
    y[(site == 0) & (np.arange(2000) < 1200)] = 1
    found, design = summarize(X, y, sample_domain=site), np.c_[X, np.ones(2000)]
    rows = np.zeros((2, design.shape[1]))
    rows[:, -1] = rows[0, 1] = 1
    p = expit(design @ found["plain"])
    information = design.T * (p * (1 - p)) @ design
    influence = design @ np.linalg.solve(information, rows[0])
    shares = np.bincount(site, p * (1 - p) * influence**2)
    freedom = [shares.sum() ** 2 / (shares**2).sum(), 19]
    assert freedom[0] < 2.1
    state = found._state["inference"]
    quantities = rows @ state["to_user"]
    errors = np.sqrt(np.diag(quantities @ state["sandwich"] @ quantities.T))
    low, high = (
        np.log(e[:, 1] / (1 - e[:, 1])) for e in found.predict_interval(rows[:, :-1])
    )
    assert_allclose(
        (high - low)[0] / 2, stats.t.ppf(0.975, freedom[0]) * errors[0], 0.01
    )
    least = np.sqrt(rows[1] @ np.linalg.solve(information, rows[1]))
    assert_allclose((high - low)[1] / 2, stats.t.ppf(0.975, 19) * max(errors[1], least))


def test_the_event_may_be_the_lesser_label():
    names = np.array(["survived", "died"])[1 * y]
    found, expected = summarize(X, names, pos_label="died"), summarize(X, y)
    for name in "coefficient", "plain", "standard_error", "low", "high", "flip_radius":
        assert_allclose(found[name], expected[name], rtol=1e-3)
    assert set(found["class"]) == {"died"}
    assert "Log odds of died against survived" in repr(found)
    with pytest.raises(ValueError, match="matches no class"):
        summarize(X, names, pos_label="dead")
    with pytest.raises(ValueError, match="pos_label is for two classes"):
        summarize(*make(300, n_classes=3), pos_label=0)


@pytest.mark.parametrize(("n", "intercept"), [(200, 0), (1500, -4.5)])
def test_intervals_cover(n, intercept, monkeypatch):
    monkeypatch.setattr("skrobust._logit._s_value._MAX_WORK", 0)  # for speed
    model, covered = LogisticRegression().fit(X, y), []
    truth = np.r_[SLOPES, intercept, expit(X[:20] @ SLOPES + intercept)]
    for seed in range(60):
        found = summarize_fit(model, *make(n, intercept, seed=seed), confidence=0.8)
        low, high = (end[:, 1] for end in found.predict_interval(X[:20]))
        low, high = np.r_[found["low"], low], np.r_[found["high"], high]
        covered.append((low < truth) & (truth < high))
    assert 0.75 < np.mean(covered, axis=0)[:4].mean() < 0.9
    assert 0.75 < np.mean(covered, axis=0)[4:].mean() < 0.9


@pytest.mark.parametrize(("n", "intercept", "j"), [(60, 0, 2), (100, -2.5, 2)])
def test_flip_radius_is_the_least_over_all_reweightings(n, intercept, j):
    X, y = make(n, intercept, seed=3)
    design = np.column_stack([X, np.ones(n)])

    def scores(v):  # v holds the log weights, and then the other coefficients
        return softmax(v[:n]) * (y - expit(design @ np.insert(v[n:], j, 0))) @ design

    best = optimize.minimize(
        lambda v: n * xlogy(softmax(v[:n]), n * softmax(v[:n])).sum(),
        np.r_[np.zeros(n), np.delete(refit(X, y), j)],
        constraints={"type": "eq", "fun": scores},
    )
    assert best.success
    assert_allclose(summarize(X, y)["flip_radius"][j], best.fun / n, rtol=0.03)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_table_too_large_to_search_gets_the_first_order(n_classes, monkeypatch):
    X, y = make(1000, n_classes=n_classes)
    searched = summarize(X, y)["flip_radius"]
    monkeypatch.setattr("skrobust._logit._s_value._MAX_WORK", 0)
    found = summarize(X, y)
    first_order = (found["plain"] / found["standard_error"]) ** 2 / (2 * len(y))
    assert_allclose(found["flip_radius"], first_order)
    assert (found["flip_radius"] != searched).any()
    assert_allclose(found["flip_radius"], searched, rtol=0.15)


def test_a_radius_widens_a_risk_by_what_a_shift_can_do():
    found = summarize(X, y)
    plain, wide = (logit(found.predict_interval([[0, 0, 0]], r)) for r in (0, 0.001))
    assert_allclose(plain[:, 0, 1], [found["low"][-1], found["high"][-1]])
    assert_allclose(plain[::-1, 0, 0], -plain[:, 0, 1])
    reach = np.sqrt(2 * 0.001 * len(y)) * found["standard_error"][-1]
    assert_allclose((wide - plain)[:, 0, 1], [-reach, reach])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "container", [sparse.csr_matrix, pl.DataFrame, np.ndarray.tolist]
)
def test_containers(container, n_classes):
    X, y = make(n_classes=n_classes)
    found = summarize(container(X), y, sample_domain=ROWS % 9)
    expected = summarize(X, y, sample_domain=ROWS % 9)
    assert_same(found, expected)
    assert_allclose(found.predict_interval(container(X)), expected.predict_interval(X))


def test_weights_have_no_scale_and_zeros_drop_out():
    weight = ROWS % 3
    found = summarize(X, y, sample_weight=1e6 * weight)
    kept = weight > 0
    assert_same(found, summarize(X[kept], y[kept], sample_weight=weight[kept]))


def test_units_offsets_and_a_wild_cell():
    assert_same(summarize(np.add(X, [1e9, 0, 0]), y), summarize(X, y), slice(3), 1e-3)
    scaled = summarize(X * [1e-9, 1, 1e9], y)
    assert_allclose(scaled["low"] * [1e-9, 1, 1e9, 1], summarize(X, y)["low"], 1e-5)
    wild = summarize(np.vstack([X, [99999, 0, 0]]), np.append(y, 1))
    assert_allclose(wild["high"], summarize(X, y)["high"], 1e-4)


def levels_model(table):
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["level"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    pipeline = make_pipeline(encode, KLRobustLogisticRegression())
    return GridSearchCV(pipeline, {}, cv=2).fit(table, y)


def test_one_hot_levels_sum_to_zero():
    table = pd.DataFrame({"level": np.array(["a", "b", "c"])[ROWS % 3], "x": X[:, 0]})
    found = summarize_fit(levels_model(table), table, y)
    assert list(found["feature"]) == ["level_a", "level_b", "level_c", "x", "intercept"]
    effects = np.array([[1, 0], [0, 1], [-1, -1]])[ROWS % 3]
    expected = summarize(np.column_stack([effects, X[:, 0]]), y)
    assert_same({k: np.delete(v, 2) for k, v in found.items()}, expected)
    assert "collinear levels" in repr(found)
    low, _ = found.predict_interval(pd.DataFrame({"level": ["a", "new"], "x": 0.0}))
    assert np.isnan(low[:, 0]).tolist() == [False, True]


def test_features_with_gaps_in_the_same_rows_keep_their_other_levels():
    first, second = np.where(ROWS % 7, [ROWS % 2, ROWS % 3], 9)
    levels = OneHotEncoder(sparse_output=False).fit_transform(np.c_[first, second])
    found = summarize(levels, y)
    assert np.isnan(found["plain"]).nonzero()[0].tolist() == [2, 6]
    contrasts = levels[:, [0, 3, 4]] - levels[:, [1, 5, 5]]
    a, b, c, _, intercept = summarize(np.c_[contrasts, levels[:, 2]], y)["plain"]
    expected = [a, -a, np.nan, b, c, -b - c, np.nan, intercept]
    assert_allclose(found["plain"], expected, atol=1e-7)


@pytest.mark.parametrize("n_copies", [1, 2])
def test_sites_that_gaps_tell_apart_have_no_effects(n_copies):
    gaps = np.c_[ROWS % 4 < 2, np.isin(ROWS % 4, [1, 2])].repeat(n_copies, axis=1)
    found = summarize(np.c_[np.eye(4)[ROWS % 4], gaps, X[:, 0]], y)
    assert np.isnan(found["plain"][:4]).all()
    assert np.isfinite(found["plain"][-2])


def test_the_note_names_each_set_of_levels():
    found = summarize(np.c_[np.eye(2)[ROWS % 2], np.eye(3)[ROWS % 3]], y)
    assert "(x0, x1), (x2, x3, x4) are collinear levels" in repr(found)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("added", ["copy", "complement", "code", "Fahrenheit"])
def test_an_intercept_that_the_data_leave_open_has_no_estimate(added, container):
    levels, x = np.eye(3)[code := (ROWS % 10).clip(max=2)], X[:, 0]
    more = {
        "copy": levels,
        "complement": 1 - levels[:, 0],
        "code": code,
        "Fahrenheit": np.c_[x, 1.8 * x + 32],
    }[added]
    found = summarize(container(np.c_[X[:, 1], levels, more]), y)
    assert np.isnan([found[name][-1] for name in ("plain", "low", "high")]).all()
    others = np.c_[X[:, 1], levels[:, 1:], x][:, : 3 + (added == "Fahrenheit")]
    assert_allclose(found["plain"][0], summarize(others, y)["plain"][0], rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_a_copy_without_an_intercept_keeps_the_levels_contrasts(seed):
    level, flag = np.random.default_rng(seed).integers([3, 2], size=(300, 2)).T
    columns = np.c_[np.eye(3)[level], flag, 2 * flag - 1]
    model = LogisticRegression(fit_intercept=False).fit(columns, y)
    low, high = summarize_fit(model, columns, y).predict_interval(columns)
    expected = summarize(np.c_[level == 1, level == 2, flag] * 1.0, y)
    ends = expected.predict_interval(np.c_[level == 1, level == 2, flag] * 1.0)
    assert_allclose([low, high], ends, rtol=1e-5)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("unit", [1e-9, 1e-5, 1e7])
def test_the_units_of_collinear_columns_change_no_other_row(unit, container):
    levels, x = np.eye(3)[(ROWS % 10).clip(max=2)], X[:, 0]
    reference = summarize(np.c_[levels[:, :2] - levels[:, 2:], x], y)["plain"]
    a, b, _, intercept = reference
    found = summarize(container(np.c_[levels, unit * x, 2 * unit * x]), y)["plain"]
    assert_allclose(found, [a, b, -a - b, np.nan, np.nan, intercept], atol=1e-6)


def test_scaled_levels_are_measured_from_their_mean_too():
    levels = np.eye(3)[(ROWS % 10).clip(max=2)]
    found = summarize(StandardScaler().fit_transform(levels), y)["plain"][:3]
    log_odds = np.log((y @ levels) / ((1 - y) @ levels))
    assert_allclose(found / levels.std(axis=0), log_odds - log_odds.mean(), atol=1e-6)


def test_rare_levels_beside_their_code_leave_no_set_of_common_ones():
    code = np.repeat(range(5), [1, 49_121, 2, 10_875, 1])
    found = summarize(np.c_[np.eye(5)[code], code], np.arange(len(code)) % 2)
    assert np.isnan(found["plain"]).all()


def test_a_separated_level_spoils_no_other():
    level = np.array(["a", "b", "c"])[ROWS % 2]
    level[np.flatnonzero(y)[:4]] = "c"
    table = pd.DataFrame({"level": level, "x": X[:, 0]})
    found = summarize_fit(levels_model(table), table, y)
    assert np.isnan(found["low"]).tolist() == [False, False, True, False, False]
    assert "for level_c: the classes are separated" in repr(found)
    assert_array_equal(np.isnan(found.predict_interval(table)[0][:, 0]), level == "c")
    rest = level != "c"
    expected = refit(np.column_stack([1 - 2 * (ROWS % 2), X[:, 0]])[rest], y[rest])
    assert_allclose(found["plain"][[0, 3, 4]], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("X", "y", "site", "missing", "note"),
    [
        (X, X[:, 0] > 0, None, [0, 1, 2, 3], "separated"),
        (X, ROWS < 5, None, [0, 1, 2, 3], "too few events"),
        (np.c_[X, 2 * X[:, 0]], y, None, [0, 3], "x0, x3: constant, or collinear"),
        (np.c_[X, np.full(300, 0.1)], y, None, [3], "x3: constant"),
        (np.c_[X, ROWS % 2, ROWS % 2], y, None, [3, 4], "x3, x4: constant, or coll"),
        (np.c_[X, np.zeros(300)], y, None, [3], "x3: constant"),
        (np.c_[X, ROWS % 6 == 0], y, ROWS % 6, [3], "x3: a single site"),
    ],
)
def test_no_interval_where_it_would_mislead(X, y, site, missing, note):
    found = summarize(X, y, sample_domain=site)
    assert np.flatnonzero(np.isnan(found["low"])).tolist() == missing
    assert np.flatnonzero(np.isnan(found["high"])).tolist() == missing
    assert note in repr(found)


def test_it_prints_shows_and_plots():
    names = ["<b>", "$a$", "c"]
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    found = summarize_fit(model, X, y, feature_names=names)
    ratios = found.odds_ratios()
    assert_allclose(ratios["low"], np.exp(found["low"]))
    assert_array_equal(ratios.odds_ratios()["low"], ratios["low"])
    assert repr(ratios).startswith("Odds ratios of 1 against 0")
    assert f"{ratios['plain'][0]:.3f}" in repr(ratios)
    assert "<td>&lt;b&gt;</td>" in found._repr_html_()
    assert pd.DataFrame(found).shape == pl.DataFrame(found).shape == (4, 8)
    for ax, table in (found.plot(), found), (found.plot(odds_ratios=True), ratios):
        assert [label.get_text() for label in ax.get_yticklabels()] == names
        assert_allclose(ax.lines[0].get_xdata().astype(float), table["plain"][:3])
        plt.close(ax.figure)
    ax = found.plot(max_features=1)
    assert [label.get_text() for label in ax.get_yticklabels()] == names[:1]
    plt.close(ax.figure)


NESTED = make_column_transformer(
    (make_pipeline(StandardScaler()), [0]), remainder="passthrough"
)


@pytest.mark.parametrize(
    ("steps", "unit"),
    [
        ([], "each feature"),
        ([StandardScaler(with_std=False)], "the last step's input"),
        (
            [NESTED],
            "the last step's input (1 SD of a column that StandardScaler scales)",
        ),
        (
            [StandardScaler(), FrozenEstimator(make_pipeline(MinMaxScaler()).fit(X))],
            "the last step's input (after MinMaxScaler and StandardScaler)",
        ),
    ],
)
def test_the_caption_and_the_axis_name_the_unit(steps, unit):
    model = make_pipeline(*steps, LogisticRegression()).fit(X, y)
    ratios = summarize_fit(model, X, y).odds_ratios()
    assert f"per unit of {unit}, from" in " ".join(repr(ratios).split())
    ax = ratios.plot()
    assert " ".join(ax.get_xlabel().split()) == f"Odds ratio of 1, per unit of {unit}"
    plt.close(ax.figure)


def test_no_odds_ratio_is_headed_coefficient():
    ratios = summarize(X, y).odds_ratios()
    _, table, notes = repr(ratios).split("\n\n")
    assert table.split()[:3] == ["feature", "model", "plain"]
    assert list(ratios)[2] == "coefficient"
    assert "plain is the maximum likelihood estimate" in notes


def test_it_survives_a_refit_and_a_pickle():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    found = summarize_fit(model, X, y)
    expected = found.predict_interval(X)
    model.fit(X + 5, y)
    loaded = pickle.loads(pickle.dumps(found))
    assert_array_equal(loaded.predict_interval(X), expected)
    assert repr(loaded) == repr(found)


def test_bad_input():
    model = LogisticRegression().fit(X, y)
    with pytest.raises(NotFittedError):
        summarize_fit(LogisticRegression(), X, y)
    with pytest.raises(TypeError, match="made by RobustNaiveBayes"):
        summarize_fit(RobustNaiveBayes().fit(X, y), X, y)
    wide = sparse.eye_array(300, 2001, format="csr")
    with pytest.raises(ValueError, match="too wide for a covariance"):
        summarize_fit(LogisticRegression().fit(wide, y), wide, y)
    for options, message in [
        ({"X": X[:, :2]}, "X has 2 features"),
        ({"y": y[1:]}, "inconsistent numbers of samples"),
        ({"y": y + 1}, "not among the classes"),
        ({"sample_weight": y}, "no row with weight"),
        ({"sample_domain": 0 * y}, "holds one site"),
        ({"confidence": 95}, "confidence"),
        ({"feature_names": "abc"}, "must name the 3 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            summarize_fit(model, **{"X": X, "y": y} | options)
    with pytest.warns(UserWarning, match="y has the rows' index in another order"):
        summarize_fit(model, pd.DataFrame(X), pd.Series(y)[::-1])
