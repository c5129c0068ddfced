"""Synthetic data from the two papers."""

from skrobust.datasets._shifted_categorical import make_shifted_categorical
from skrobust.datasets._uniform_logistic import (
    make_uniform_logistic,
    make_uniform_logistic_quadrature,
)

__all__ = [
    "make_shifted_categorical",
    "make_uniform_logistic",
    "make_uniform_logistic_quadrature",
]
