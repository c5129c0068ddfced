"""Logistic regression and naive Bayes as distributions P(x, y) with parameters.

Each family lists outcomes (x, y) with their probabilities, and knows the matrix G whose
rows are the outcomes' gradients of log P. G is only ever multiplied, never formed.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from sklearn.utils.extmath import safe_sparse_dot

from skrobust._typing import Array, Data


class Logistic(NamedTuple):
    """Every row of X with every class. Outcomes are listed class by class."""

    X: Data  # (n_rows, n_features), dense or sparse
    row_mass: Array  # (n_rows,)
    proba: Array  # (n_rows, n_classes)

    @property
    def free(self) -> slice:
        """The classes with parameters. With two, only the second has any."""
        return slice(1, 2) if self.proba.shape[1] == 2 else slice(None)

    @property
    def n_parameters(self) -> int:
        """Length of the flattened rows of [coef, intercept]."""
        return self.proba[:, self.free].shape[1] * (self.X.shape[1] + 1)

    @property
    def mass(self) -> Array:
        """The probability of each outcome."""
        return (self.proba.T * self.row_mass).ravel()

    def along(self, direction: Array) -> Array:
        """Return G @ direction."""
        direction = direction.reshape(-1, self.X.shape[1] + 1)
        logits = np.zeros(self.proba.shape)
        logits[:, self.free] = self.X @ direction[:, :-1].T + direction[:, -1]
        return (logits.T - (self.proba * logits).sum(axis=1)).ravel()

    def combine(self, weights: Array) -> Array:
        """Return weights @ G."""
        weights = weights.reshape(-1, len(self.proba)).T
        residuals = (weights - self.proba * weights.sum(axis=1)[:, None])[:, self.free]
        return np.column_stack([residuals.T @ self.X, residuals.sum(axis=0)]).ravel()

    def fisher(self) -> Array:
        """Return the mean over x of (diag(p) - p p') kron ([x, 1] [x, 1]')."""
        stack = sparse.hstack if sparse.issparse(self.X) else np.hstack
        X = stack([self.X, np.ones((len(self.proba), 1))])
        proba = self.proba[:, self.free].T
        n_free, width = len(proba), X.shape[1]
        blocks = np.empty((n_free, width, n_free, width))
        for j, k in zip(*np.triu_indices(n_free), strict=True):
            weights = sparse.diags_array(
                self.row_mass * proba[j] * ((j == k) - proba[k])
            )
            block = safe_sparse_dot(X.T, weights @ X, dense_output=True)
            blocks[j, :, k] = blocks[k, :, j] = block
        return blocks.reshape(self.n_parameters, self.n_parameters)


class NaiveBayes(NamedTuple):
    """A prior, and one table a feature. The parameters are their logits, in order."""

    prior: Array  # (n_classes,)
    tables: list[Array]  # (n_classes, n_categories) each

    @property
    def n_parameters(self) -> int:
        """Number of logits."""
        return len(self.prior) + sum(table.size for table in self.tables)

    def fisher(self) -> Array:
        """Return one block for the prior, and one for each row of each table."""
        rows = [(1.0, self.prior)]
        for table in self.tables:
            rows += zip(self.prior, table, strict=True)
        return block_diag(*[mass * (np.diag(p) - np.outer(p, p)) for mass, p in rows])


class NaiveBayesOutcomes(NamedTuple):
    """All outcomes of a naive Bayes model, or a sample of them."""

    model: NaiveBayes
    y: Array  # (n_outcomes,) codes of classes
    columns: list[Array]  # (n_outcomes,) codes of categories, for each feature
    mass: Array  # (n_outcomes,)

    @classmethod
    def at_most(cls, limit: int, model: NaiveBayes, rng: np.random.RandomState) -> Self:
        """List the domain if it has no more outcomes than the limit, or else sample."""
        prior, tables = model
        # A column that held no value has no category. It stays missing, with code 0.
        sizes = [len(prior), *(max(table.shape[1], 1) for table in tables)]
        if np.prod(sizes, dtype=object) <= limit:
            cells, codes = np.arange(np.prod(sizes)), []
            for size in sizes:
                cells, code = np.divmod(cells, size)
                codes.append(code)
            y, *columns = codes
            mass = prior[y]
            for table, column in zip(tables, columns, strict=True):
                mass *= table[y, column] if table.size else 1.0
            return cls(model, y, columns, mass)

        y = rng.choice(len(prior), limit, p=prior)
        members = [np.flatnonzero(y == c) for c in range(len(prior))]
        columns = [np.zeros(limit, np.int32) for _ in tables]
        for table, column in zip(tables, columns, strict=True):
            for rows, p in zip(members, table, strict=True):
                column[rows] = rng.choice(len(p), len(rows), p=p) if len(p) else 0
        return cls(model, y, columns, np.full(limit, 1 / limit))

    def along(self, direction: Array) -> Array:
        """Return G @ direction."""
        prior, tables = self.model
        ends = np.cumsum([len(prior), *(table.size for table in tables)])
        first, *others = np.split(direction, ends[:-1])
        result = (first - prior @ first)[self.y]
        for table, step, column in zip(tables, others, self.columns, strict=True):
            if table.size:
                step = step.reshape(table.shape)
                result += step[self.y, column] - (table * step).sum(axis=1)[self.y]
        return result

    def combine(self, weights: Array) -> Array:
        """Return weights @ G."""
        prior, tables = self.model
        by_class = np.bincount(self.y, weights, len(prior))
        parts = [by_class - prior * weights.sum()]
        for table, column in zip(tables, self.columns, strict=True):
            if table.size:
                sums = np.bincount(
                    self.y * table.shape[1] + column, weights, table.size
                )
                parts.append(sums - (table * by_class[:, None]).ravel())
        return np.concatenate(parts)
