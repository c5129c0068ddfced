import pickle

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skrobust import RobustNaiveBayes, robustness_score
from skrobust.metrics import (
    AccuracyAcceptanceDisplay,
    WorstCaseDisplay,
    accuracy_acceptance_auc,
    accuracy_acceptance_curve,
    worst_case_accuracy,
    worst_case_log_loss,
)

X, y = load_iris(return_X_y=True)
DISPLAYS = [AccuracyAcceptanceDisplay, WorstCaseDisplay]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_acceptance_display_draws_the_curve():
    model = make_pipeline(RobustNaiveBayes()).fit(X, y)
    display = AccuracyAcceptanceDisplay.from_estimator(
        model, X, y, reliability="global"
    )
    arguments = y, model.predict(X), robustness_score(model, X, kind="global", log=True)
    assert_allclose(display.line_.get_data(), accuracy_acceptance_curve(*arguments)[:2])
    area = accuracy_acceptance_auc(*arguments)
    assert (
        display.line_.get_label()
        == f"RobustNaiveBayes, global (acceptance area = {area:.3f})"
    )


def test_a_single_threshold_is_visible():
    display = AccuracyAcceptanceDisplay.from_predictions([0, 1], [0, 0], [np.inf] * 2)
    assert display.line_.get_marker() == "o"


def test_worst_case_display_draws_the_loss_of_rows_that_lack_a_class():
    model = GaussianNB().fit(X, y)
    ball = {"sample_weight": X[50:, 0], "sample_group": y[50:]}
    display = WorstCaseDisplay.from_estimator(model, X[50:], y[50:], **ball)
    radii, drawn = display.line_.get_data()
    proba = model.predict_proba(X[50:])
    assert (radii[0], radii[-1]) == (0, 0.5)
    assert_allclose(
        drawn,
        worst_case_log_loss(y[50:], proba, radius=radii, labels=[0, 1, 2], **ball),
    )
    assert display.ax_.get_ylabel() == "Worst-case log loss"


def test_worst_case_display_draws_accuracy_without_probabilities():
    model = RidgeClassifier().fit(X, y)
    display = WorstCaseDisplay.from_estimator(
        model, X, y, metric="accuracy", radius=[1, 0]
    )
    expected = worst_case_accuracy(y, model.predict(X), radius=[0, 1])
    assert_allclose(display.line_.get_data(), [[0, 1], expected])
    with pytest.raises(ValueError, match="metric must be one of"):
        WorstCaseDisplay.from_estimator(model, X, y, metric="f1")


@pytest.mark.parametrize("Display", DISPLAYS)
def test_several_models_share_an_axis(Display):
    first = Display.from_estimator(GaussianNB().fit(X, y), X, y)
    second = Display.from_estimator(
        RobustNaiveBayes().fit(X, y), X, y, name="Ours", ax=first.ax_, color="red"
    )
    assert second.figure_ is first.figure_
    assert second.line_.get_color() == "red"
    assert second.plot(first.ax_, name="Again") is second
    labels = [text.get_text().split()[0] for text in first.ax_.get_legend().get_texts()]
    assert labels == ["GaussianNB", "Ours", "Again"]


@pytest.mark.parametrize(
    ("divergence", "name"),
    [("kl", "KL"), ("chi2", "χ²"), ("tv", "Total variation"), ("cvar", "CVaR")],
)
def test_worst_case_display_takes_a_divergence(divergence, name):
    model = GaussianNB().fit(X, y)
    for metric, function, predicted in [
        ("log_loss", worst_case_log_loss, model.predict_proba(X)),
        ("accuracy", worst_case_accuracy, model.predict(X)),
    ]:
        display = WorstCaseDisplay.from_estimator(
            model, X, y, metric=metric, divergence=divergence
        )
        radii, drawn = display.line_.get_data()
        assert_allclose(
            drawn, function(y, predicted, radius=radii, divergence=divergence)
        )
        assert display.ax_.get_xlabel() == f"{name} radius of the shift"


def test_a_display_pickled_without_a_divergence_still_plots():
    old = object.__new__(WorstCaseDisplay)
    vars(old).update(radius=[0, 1], worst_case=[1, 2], metric="log_loss", name=None)
    display = object.__new__(WorstCaseDisplay)
    display.__setstate__(vars(old))
    display.plot()
    assert display.ax_.get_xlabel() == "KL radius of the shift"
    assert_allclose(display.line_.get_ydata(), [1, 2])


@pytest.mark.parametrize(
    ("module", "Display"),
    [
        ("_plot", WorstCaseDisplay),
        ("_plot", AccuracyAcceptanceDisplay),
        ("_plot._worst_case", WorstCaseDisplay),
        ("_plot._acceptance", AccuracyAcceptanceDisplay),
    ],
)
def test_displays_load_from_the_paths_of_earlier_releases(module, Display):
    stream = f"cskrobust.metrics.{module}\n{Display.__name__}\n."
    assert pickle.loads(stream.encode()) is Display


@pytest.mark.parametrize("Display", DISPLAYS)
def test_a_name_is_never_read_as_a_formula(Display):
    display = Display.from_estimator(GaussianNB().fit(X, y), X, y, name=r"$5 \or $6")
    display.figure_.canvas.draw()
    assert display.line_.get_label().startswith(r"\$5 \or \$6")


@pytest.mark.parametrize("Display", DISPLAYS)
def test_curve_kwargs(Display):
    model, style = GaussianNB().fit(X, y), {"c": "red", "label": "Mine"}
    display = Display.from_estimator(model, X, y, curve_kwargs=style, lw=4)
    line = display.line_
    assert (line.get_color(), line.get_label(), line.get_lw()) == ("red", "Mine", 4)
    assert style == {"c": "red", "label": "Mine"}
    assert display.plot(curve_kwargs=[{"ls": ":"}]).line_.get_ls() == ":"
    with pytest.raises(ValueError, match=r"Got \['c'\] both in curve_kwargs and as"):
        display.plot(curve_kwargs=style, c="blue")
    with pytest.raises(ValueError, match="curve_kwargs must be None, a dict or a list"):
        display.plot(curve_kwargs=[style, style])


@pytest.mark.parametrize("Display", DISPLAYS)
def test_refusals_open_no_figure(Display):
    plt.close("all")
    with pytest.raises(NotFittedError):
        Display.from_estimator(GaussianNB(), X, y)
    with pytest.raises(TypeError, match="X is a Dask"):
        Display.from_estimator(GaussianNB().fit(X, y), da.from_array(X), y)
    assert not plt.get_fignums()
