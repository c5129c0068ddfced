"""Models pickled by each release still load whole. Run this file to add a format."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_iris

import skrobust

FOLDER = Path(__file__).parent / "pickles"


def outputs(model, X):
    found = [model.predict_proba(X), skrobust.robustness_score(model, X, log=True)]
    extras = [name for name in ("accept", "uncertainty_score") if hasattr(model, name)]
    return np.column_stack(found + [getattr(model, name)(X) for name in extras])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pkl")), ids=lambda p: p.stem)
def test_released_models_load(path):
    for model, attributes, X, expected in pickle.loads(path.read_bytes()):
        assert all(hasattr(model, name) for name in attributes)
        assert model.get_params().keys() == clone(model).get_params().keys()
        assert_allclose(outputs(model, X), expected, rtol=1e-7)


def fitted_models():
    X, y = load_iris(return_X_y=True)
    logistic, bayes = skrobust.KLRobustLogisticRegression, skrobust.RobustNaiveBayes
    table = [[*row, None if row[0] > 7 else str(row[1] > 3)] for row in X.tolist()]
    for model, rows, labels in [
        (logistic(), X + 1e3, y),
        (logistic(l1_ratio=0.5, shift="classes"), X, y == 1),
        (logistic(), np.eye(3, 700), [0, 1, 2]),  # keeps a diagonal covariance
        (skrobust.KLRobustLogisticRegressionCV(), X, y),
        (bayes(), table, y.astype(str)),
        (skrobust.SelectiveClassifier(logistic(), accuracy=0.7, random_state=0), X, y),
        (skrobust.UncertaintyEnsemble(bayes(), n_estimators=2, random_state=0), X, y),
    ]:
        yield model.fit(rows, labels), rows[::25]


if __name__ == "__main__":
    records = [
        (model, [name for name in vars(model) if name[0] != "_"], X, outputs(model, X))
        for model, X in fitted_models()
    ]
    with open(FOLDER / f"{sys.argv[1]}.pkl", "xb") as file:
        pickle.dump(records, file, protocol=4)
