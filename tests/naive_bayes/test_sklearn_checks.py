import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from skrobust import RobustNaiveBayes

# scikit-learn 1.7 gives its checks as a generator, which pytest deprecates.
CHECKS = parametrize_with_checks([RobustNaiveBayes()])


@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_sklearn_checks(estimator, check):
    check(estimator)


def test_feature_names_follow_sklearn():
    check_dataframe_column_names_consistency("RobustNaiveBayes", RobustNaiveBayes())
