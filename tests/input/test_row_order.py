"""Rows are paired by position, so pandas objects in different orders draw a warning."""

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sites import make_sites
from sklearn.naive_bayes import GaussianNB

import skrobust
from skrobust.inspection import DomainValidation, validate_domains
from skrobust.metrics import worst_case_report

X, y, SITE = make_sites(4, 40)
X, y, SITE = pd.DataFrame(X), pd.Series(y), pd.Series(SITE)
BAYES, PROBA = GaussianNB(), GaussianNB().fit(X, y).predict_proba(X)
CALLS = [
    lambda y: skrobust.KLRobustLogisticRegression().fit(X, y),
    lambda y: skrobust.RobustNaiveBayes().fit(X, y),
    lambda y: skrobust.RobustNaiveBayes().fit(X, y.to_numpy()).score(X, y),
    lambda y: skrobust.UncertaintyEnsemble(BAYES, n_estimators=2).fit(X, y),
    lambda y: skrobust.DomainAdapter(BAYES).fit(X, y.to_numpy()).adapt(X, y),
    lambda y: validate_domains(BAYES, X.to_numpy(), y, sample_domain=SITE),
    lambda y: DomainValidation.from_predictions(y, PROBA, sample_domain=SITE),
    lambda y: worst_case_report(y, PROBA, by=SITE, radius=0.1),
]


@pytest.mark.parametrize("call", CALLS)
def test_the_same_index_in_another_order_is_named(call):
    with pytest.warns(UserWarning, match="same index in different orders") as caught:
        call(y.sample(frac=1, random_state=0))
    assert len(caught) == 1


INDEXES = [
    range(160),
    range(5, 165),
    [0, 1] * 80,
    pd.date_range("2020", periods=160),
    pd.MultiIndex.from_product([range(80), ["a", "b"]]),
]


@pytest.mark.parametrize("index", INDEXES)
def test_an_index_that_suggests_no_other_pairing_is_silent(index):
    model = skrobust.KLRobustLogisticRegression()
    expected = model.fit(X.to_numpy(), y.to_numpy()).coef_
    assert_array_equal(model.fit(X.set_axis(index), y).coef_, expected)
