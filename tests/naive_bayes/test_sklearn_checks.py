from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from skrobust import RobustNaiveBayes


@parametrize_with_checks([RobustNaiveBayes()])
def test_sklearn_checks(estimator, check):
    check(estimator)


def test_feature_names_follow_sklearn():
    check_dataframe_column_names_consistency("RobustNaiveBayes", RobustNaiveBayes())
