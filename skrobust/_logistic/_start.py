"""Starting points that save passes over the data. None changes the solution."""

from dataclasses import replace
from operator import add

import numpy as np
from scipy import sparse

from skrobust._blocks import Block, Blocks
from skrobust._logistic._curvature import Matrix
from skrobust._logistic._objective import Objective, Point
from skrobust._logistic._solver import MILD_TILT, TALL, Start, minimise
from skrobust._typing import Array, Data


def cold_start(objective: Objective, radius: float) -> Start:
    """Start from zeros or, on tall data, from the fit to a sample of the rows."""
    zeros = Start(np.zeros(objective.shape), first_tilt(radius))
    if objective.n_rows < TALL or objective.is_wide:
        return zeros
    wanted = min(max(2_000, 50 * zeros.theta.size), 2**23 // objective.shape[1])
    sample = _sample(objective, min(wanted / objective.n_rows, 1 / 8))
    if sample is None:
        return zeros
    solution = minimise(sample, radius, zeros, tol=1e-3, max_iter=10)
    if not solution.converged or solution.point.tilt > MILD_TILT:
        return zeros
    return resume(sample, solution.point)


def resume(objective: Objective, point: Point) -> Start:
    """Start a similar problem from the solution of this one."""
    if point.sums.second is None:
        return Start(point.theta, point.tilt)
    hessian, covariance = objective.hessian_parts(point)
    return Start(point.theta, point.tilt, Matrix(hessian + point.tilt * covariance))


def first_tilt(radius: float) -> float:
    """Return the tilt that suits losses of standard deviation 0.7, up to 1."""
    return min(2 * np.sqrt(radius), 1.0)


def _sample(objective: Objective, fraction: float) -> Objective | None:
    """Return the objective on a fixed random part of the rows, if it has every class.

    The L2 term grows as it would for so few rows. That keeps the Hessian regular in
    the columns that the sample misses.
    """

    def pick(*block: Data) -> list[Block]:
        n_rows = len(block[1])
        rng = np.random.default_rng(n_rows)
        size = int(np.ceil(fraction * n_rows))
        rows = np.sort(rng.choice(n_rows, size, replace=False, shuffle=False))
        return [tuple(None if member is None else member[rows] for member in block)]

    parts = zip(*objective.rows.reduce(pick, add), strict=True)
    X, y, weight, group = (_stack(members) for members in parts)
    if len(np.unique(y)) < max(objective.loss.n_logits, 2):
        return None
    group_weight = None
    if group is not None:
        _, group = np.unique(group, return_inverse=True)
        group_weight = np.bincount(group, weight)
    return replace(
        objective,
        rows=Blocks([(X, y, weight, group)]),
        n_rows=len(y),
        group_weight=group_weight,
        l2=objective.l2 / fraction,
    )


def _stack(members: tuple[Array, ...]) -> Data:
    if members[0] is None:
        return None
    if sparse.issparse(members[0]):
        return sparse.vstack(members, "csr")
    return np.concatenate(members)
