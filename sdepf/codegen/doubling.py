"""The exact transition of a linear equation dX = (A X + c) dt + G dW, by scaling and squaring.

A piece of a gap takes `DOUBLINGS` steps, or a multiple of that, each twice as long as the one before. The first one's
transition comes from a Taylor series, and each later one is the last applied twice. So stiffness costs next to nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from ..model import Model
from ..model.derivatives import jacobian
from ..model.expression import ZERO, Expr, expression, where
from ..model.walks import substitute
from .equations import Assignments
from .matrices import identity, is_nonzero, product
from .symbols import FIRST, STEP, STEPS, symbols

DOUBLINGS = 24
# The first step, over the fastest time scale. Up to here the series is good to 1e-5; beyond, the result is NaN.
LONGEST_FIRST_STEP = 0.03


class Transition(NamedTuple):
    """x' = matrix @ x + offset + noise of this `covariance`."""

    matrix: np.ndarray
    offset: np.ndarray
    covariance: np.ndarray
    carried: Assignments  # to further states, which hold the next step's transition


def _plus_transpose(matrix: np.ndarray) -> np.ndarray:
    return matrix + matrix.T


def exact_transition(model: Model, first_row: int) -> Transition:
    n = len(model.states)
    x, h = symbols("state", n), STEP * (STEPS / (2**STEPS - 1))
    a, loading = jacobian(model.drift, x) * h, np.array(model.diffusion, object).reshape(len(model.diffusion), n)
    series = identity(n) + a / 2 + product(a, a) / 6
    spread = product(loading.T, loading, symmetric=True) * h
    once = _plus_transpose(product(a, spread))
    source = np.array(substitute(model.drift, dict.fromkeys(x, ZERO)), object)
    series = series * math.prod(where(abs(expression(each)) > LONGEST_FIRST_STEP, math.nan, 1) for each in a.diagonal())
    begun = [product(a, series), product(series, source) * h, spread + once / 2 + _plus_transpose(product(a, once)) / 6]

    reaches = np.linalg.matrix_power(np.eye(n, dtype=bool) | is_nonzero(a), n)
    fed, noisy = reaches @ is_nonzero(source), reaches @ is_nonzero(spread.diagonal())
    targets = list[Expr]()

    def carried(start: np.ndarray, pattern: np.ndarray) -> np.ndarray:
        values = np.zeros(start.shape, object)
        for index in zip(*np.nonzero(pattern), strict=True):
            targets.append(Expr("state", label=first_row + len(targets)))
            values[index] = where(FIRST, start[index], targets[-1])
        return values

    # Near 1, a diagonal entry keeps its digits as the change from 1; near 0, as itself.
    patterns = [reaches, fed, np.triu(np.outer(noisy, noisy)), np.ones(n, bool)]
    change, offset, covariance, diagonal = map(carried, [*begun, 1 + begun[0].diagonal()], patterns)
    covariance[np.tril_indices(n)] = covariance.T[np.tril_indices(n)]
    matrix = change.copy()
    matrix[np.diag_indices(n)] = [
        where(by > -0.5, 1 + by, own) for by, own in zip(change.diagonal(), diagonal, strict=True)
    ]
    squared = product(matrix, matrix)
    next_diagonal = squared.diagonal().copy()
    squared[np.diag_indices(n)] = [2 * change[i, i] + product(change[i], change[:, i]) for i in range(n)]
    moved = product(matrix, covariance, matrix.T, symmetric=True)
    doubled = [squared, offset + product(matrix, offset), covariance + moved, next_diagonal]
    values = [expression(each) for new, pattern in zip(doubled, patterns, strict=True) for each in new[pattern]]
    return Transition(matrix, offset, covariance, dict(zip(targets, values, strict=True)))
