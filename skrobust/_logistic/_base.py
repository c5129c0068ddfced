"""What the plain and the cross-validated estimator share: all but their `fit`."""

from collections.abc import Callable
from copy import deepcopy
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags, check_scalar
from sklearn.utils.validation import check_is_fitted

from skrobust._base import BaseClassifier
from skrobust._input._batches import Batch, accuracy, read_batches
from skrobust._input._blocks import Blocks, Inputs
from skrobust._input._dask import as_blocks
from skrobust._input._matrix import match_matrix
from skrobust._input._parameters import check_flag, check_option, check_real
from skrobust._logistic._covariance import (
    MAX_FULL_COVARIANCE,
    FlipRadius,
)
from skrobust._logistic._fit import Fit
from skrobust._logistic._solver._design import block_rows, sparse_block_rows
from skrobust._logistic._training import Problem, check_width
from skrobust._scores._from_probabilities import log_conditional_score
from skrobust._typing import Array, Data
from skrobust._warnings import warn
from skrobust.exceptions import CollapseWarning

# Ten classes are plausible however few the rows.
_FEW_CLASSES = 10
# The variance of a logit that no number of rows removes, in the moderated score.
_LOGIT_VARIANCE = 1 / 3


class BaseLogistic(BaseClassifier):
    """A fitted robust logistic regression."""

    __metadata_request__fit: ClassVar = {"sample_group": True}

    def decision_function(self, X: Data) -> Data:
        """Compute the logits.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        logits : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log odds of ``classes_[1]``.
        """
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return self._map_rows(X, lambda X, logits: logits[:, 1])
        return self._map_rows(X, lambda X, logits: logits, self.classes_.shape)

    def predict(self, X: Data) -> Data:
        """Predict the most probable class.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            One of ``classes_`` for each row.
        """
        check_is_fitted(self)
        classes = self.classes_
        return self._map_rows(
            X, lambda X, logits: classes[logits.argmax(axis=1)], dtype=classes.dtype
        )

    def predict_proba(self, X: Data) -> Data:
        """Predict each class's probability under the worst-case distribution.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``.
        """
        check_is_fitted(self)
        return self._map_rows(
            X, lambda X, logits: np.exp(_log_proba(logits)), self.classes_.shape
        )

    def predict_log_proba(self, X: Data) -> Data:
        """Predict the logarithm of each class's probability, without underflow.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        log_proba : ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``.
        """
        check_is_fitted(self)
        return self._map_rows(
            X, lambda X, logits: _log_proba(logits), self.classes_.shape
        )

    def robustness_score(
        self, X: Data, *, kind: str = "training", log: bool = False
    ) -> Data:
        """Measure the smallest change of distribution that overturns each prediction.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            The rows.
        kind : {"training", "moderated", "conditional"}, default="training"
            "training" is the flip radius: how far in KL the training distribution
            must move before a refit predicts another class. It is a first-order
            value, so above about 0.01 it only ranks rows. Past 2,000 parameters it
            ignores their correlations, and then too it only ranks.

            "conditional" is the smallest KL change to the row's predicted
            probabilities. With two classes it ranks as confidence does.

            "moderated" is for ranking. It adds a third of the total training weight
            to the margin's variance in the flip radius, and so ranks as "training"
            where rows are few, and as confidence where they are many.

            "training" and "moderated" need a fit with ``store_covariance=True``.
        log : bool, default=False
            Whether to return the logarithm.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Higher is more robust. A tie scores 0, and a score may be infinite.
        """
        check_is_fitted(self)
        check_option(kind, "kind", ["training", "moderated", "conditional"])
        check_flag(log, "log")
        log_score = self._log_score(kind)
        return self._map_rows(
            X, log_score if log else lambda X, logits: np.exp(log_score(X, logits))
        )

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """Compute the accuracy.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask array} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        accuracy : float
            The weighted share of right predictions.
        """
        return accuracy(self, X, y, sample_weight)

    def to_sklearn(self) -> LogisticRegression:
        """Return a fitted ``LogisticRegression`` that predicts the same.

        It deploys wherever scikit-learn's models do, without skrobust. It has copies
        of the coefficients, classes and feature names, and no robustness scores. Its
        parameters are the defaults, so a refit of it is an ordinary fit.

        Returns
        -------
        model : sklearn.linear_model.LogisticRegression
            The fitted model.

        Examples
        --------
        >>> from skrobust import KLRobustLogisticRegression
        >>> X = [[0], [1], [2], [3], [4], [5], [6], [7]]
        >>> y = [0, 0, 1, 0, 1, 0, 1, 1]
        >>> plain = KLRobustLogisticRegression(0.01).fit(X, y).to_sklearn()
        >>> plain.predict_proba([[7]]).round(2)
        array([[0.19, 0.81]])
        """
        check_is_fitted(self)
        model = LogisticRegression()
        for name in "classes_", "coef_", "intercept_", "n_iter_", "feature_names_in_":
            if hasattr(self, name):
                setattr(model, name, getattr(self, name).copy())
        model.n_features_in_ = self.n_features_in_
        return model

    def _log_score(self, kind: str) -> Callable[[Data, Array], Array]:
        """Return the function of X and the logits that gives a score's logarithm."""
        if kind == "conditional":
            return lambda X, logits: log_conditional_score(_log_proba(logits))
        if kind == "training":
            return self._flip_radius().log_score
        if self._total_weight is None:
            raise ValueError(
                "kind='moderated' needs the total training weight, which this "
                "model's release did not store. Refit the model."
            )
        return self._flip_radius(self._total_weight * _LOGIT_VARIANCE).log_score

    def _log_score_unit(self, kind: str) -> float:
        """Return what to subtract from a log score to compare fits of any size.

        The moderated score falls as one over the total training weight.
        """
        if kind != "moderated" or self._total_weight is None:
            return 0.0
        return -float(np.log(self._total_weight))

    def _rivals(self, X: Data) -> Data:
        """Return the index in `classes_` of the class that sets each flip radius.

        It is None for a model without the covariance.
        """
        if not self._flip_state:
            return None
        return self._map_rows(X, self._flip_radius().rivals, dtype=np.intp)

    def _flip_radius(self, added_variance: float = 0.0) -> FlipRadius:
        if not self._flip_state:
            raise ValueError(
                "The flip radius and the moderated score need the covariance, and this "
                "model was fitted with store_covariance=False. Refit it with "
                "store_covariance=True, or use kind='conditional'."
            )
        return FlipRadius(self._flip_state, added_variance)

    def _map_rows(
        self,
        X: Data,
        function: Callable[[Data, Array], Array],
        shape: tuple[int, ...] = (),
        dtype: Any = None,
    ) -> Data:
        """Apply a function of X and one logit a class, block by block."""
        X, read_X, float_type = match_matrix(self, X, reset=False)
        blocks = as_blocks(Inputs(X)).map(lambda rows: Inputs(read_X(rows.X)))
        coef, intercept = self.coef_.T.astype(np.float64), self.intercept_

        def apply(rows: Inputs) -> Array:
            logits = rows.X @ coef + intercept
            if logits.shape[1] == 1:
                logits = np.hstack([np.zeros_like(logits), logits])
            return function(rows.X, logits)

        blocks = blocks.split(sparse_block_rows(coef.shape[1]))
        # With a full covariance, even sparse rows have a dense product of their size.
        is_diagonal = coef.size > MAX_FULL_COVARIANCE
        blocks = blocks.split(block_rows(*coef.shape), dense_only=is_diagonal)
        return blocks.collect(apply, float_type if dtype is None else dtype, shape)

    def _read_shift(self, sample_group: Data) -> str:
        """Return the kind of ball, with "auto" settled."""
        check_option(self.shift, "shift", ["auto", "samples", "classes", "groups"])
        if self.shift == "auto":
            return "samples" if sample_group is None else "groups"
        if self.shift == "groups" and sample_group is None:
            raise ValueError(
                "shift='groups' needs sample_group: pass one label a row to fit. In a "
                "Pipeline without metadata routing, that is <step>__sample_group."
            )
        return self.shift

    def _check_shared_parameters(self) -> None:
        check_real(self.l1_ratio, "l1_ratio", 0, 1)
        check_flag(self.fit_intercept, "fit_intercept")
        check_flag(self.store_covariance, "store_covariance")
        check_real(self.tol, "tol", 0, np.inf, "neither")
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        check_scalar(self.verbose, "verbose", (Integral, np.bool_), min_val=0)

    def _read(self, inputs: Inputs) -> tuple[Blocks[Batch], type]:
        """Return the training data, and the float type for the coefficients."""
        X, read_X, dtype = match_matrix(self, inputs.X, reset=True)
        check_width(self.n_features_in_)
        return read_batches(inputs._replace(X=X), read_X), dtype

    def _store(self, data: Problem, fit: Fit, radius: float, dtype: type) -> None:
        coordinates = data.coordinates
        self.radius_ = float(radius)
        self.classes_ = coordinates.classes
        self.coef_, self.intercept_ = coordinates.to_coefficients(fit.theta, dtype)
        self.n_iter_ = np.array([fit.n_iter], np.int32)
        self.worst_case_weights_ = fit.weights
        self.worst_case_loss_ = float(fit.loss)
        self._total_weight: float | None = data.total_weight
        self._training_mean = data.mean
        frame = {"offset": coordinates.offset, "modelled": coordinates.modelled}
        self._flip_state = frame | fit.covariance if fit.covariance else {}

    def _warn(self, data: Problem, fit: Fit) -> None:
        if len(self.classes_) > max(data.unpenalised.size.n_rows / 2, _FEW_CLASSES):
            warn(
                "The number of unique classes is greater than 50% of the number of "
                "samples. If y holds a count or an amount, use a regressor."
            )
        if fit.critical_radius is not None:
            warn(
                f"The model collapsed to all zeros: radius={self.radius_:g} is at or "
                f"past the critical radius of this data, {fit.critical_radius:.6g}. "
                "The ball then holds a distribution under which the features say "
                "nothing about the class. Choose a smaller radius, or 'auto'.",
                CollapseWarning,
            )
        elif fit.is_separable:
            warn(
                "The classes are separable, wholly or in part, so without a penalty "
                "the best coefficients are infinite. Those returned depend on tol. "
                "Choose a positive alpha, or a finite C.",
                ConvergenceWarning,
            )
        elif not fit.converged:
            advice = "Increase max_iter."
            if fit.n_iter < self.max_iter:
                advice = (
                    "Rounding errors stop it: increase tol or the penalty, or clip "
                    "extreme values of X."
                )
            warn(
                f"The fit did not converge: after {fit.n_iter} iterations the duality "
                f"gap is still over tol={self.tol:g}. {advice}",
                ConvergenceWarning,
            )

    @property
    def _score_kinds(self) -> tuple[str, ...]:
        """The kinds of score that this fit offers. The first ranks predictions best."""
        if not self._flip_state:
            return ("conditional",)
        moderated = () if self._total_weight is None else ("moderated",)
        return (*moderated, "training", "conditional")

    def __getstate__(self) -> dict[str, Any]:
        # Lazy weights hold the graph of the training data. Copies may share that.
        state = super().__getstate__()
        if not isinstance(state.get("worst_case_weights_"), np.ndarray | None):
            del state["worst_case_weights_"]
        return state

    def __copy__(self) -> Self:
        copy = object.__new__(type(self))
        copy.__dict__.update(vars(self))
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = self.__copy__()
        copy.__setstate__(deepcopy(self.__getstate__(), memo))
        return copy

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _log_proba(logits: Array) -> Array:
    if logits.shape[1] == 2:  # exact for the likely class too
        return log_expit(logits - logits[:, ::-1])
    return log_softmax(logits, axis=1)
