"""Linear algebra on arrays of expressions. It keeps their zeros, and each long sum is a single node."""

import copy
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..model.expression import ONE, ZERO, Expr, build, call, expression

_expressions = np.frompyfunc(expression, 1, 1)


def vector(values: Iterable[Any]) -> np.ndarray:
    return np.array(list(values), object)


def identity(size: int) -> np.ndarray:
    return np.where(np.eye(size, dtype=bool), vector([ONE]), vector([ZERO]))


def is_nonzero(matrix: np.ndarray) -> np.ndarray:
    return np.array([expression(each) is not ZERO for each in matrix.flat], bool).reshape(matrix.shape)


def _product(a: np.ndarray, b: np.ndarray, symmetric: bool = False) -> Any:
    rows, columns = _expressions(np.atleast_2d(a)).tolist(), _expressions(np.atleast_2d(b.T)).tolist()
    result = np.empty((len(rows), len(columns)), object)
    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        is_known = symmetric and j < i
        result[i, j] = (
            result[j, i] if is_known else build("sum_of_products", *itertools.chain(*zip(row, column, strict=True)))
        )
    return result.reshape(a.shape[:-1] + b.shape[1:])[()]


def product(*factors: Any, symmetric: bool = False) -> Any:
    """``a @ b @ ...``, from the right. Half of a result that is known to be `symmetric` is copied."""
    first, *others = (np.asarray(each, object) for each in factors)
    return _product(first, functools.reduce(lambda right, left: _product(left, right), others[::-1]), symmetric)


class Factor:
    """Q = I + BᵀP B = L Lᵀ."""

    def __init__(self, b: np.ndarray, p: np.ndarray) -> None:
        q, size = product(b.T, p, b, symmetric=True), b.shape[1]
        self.lower = np.zeros((size, size), object)  # without the diagonal
        self.diagonal, self.inverse_diagonal = list[Expr](), list[Expr]()
        for j in range(size):
            left = q[j:, j] - product(self.lower[j:, :j], self.lower[j, :j])
            # The pivot is at least 1, unless rounding has made P indefinite.
            self.diagonal.append(call("sqrt", 1 + call("maximum", left[0], 0)))
            self.inverse_diagonal.append(1 / self.diagonal[j])
            self.lower[j + 1 :, j] = left[1:] * self.inverse_diagonal[j]

    @property
    def entries(self) -> list[Expr]:
        return [*self.diagonal, *self.inverse_diagonal, *self.lower[np.tril_indices(len(self.lower), -1)]]

    def held_in(self, entries: Sequence[Expr]) -> "Factor":
        """The same factor, read from where its `entries` have been stored."""
        size, factor = len(self.lower), copy.copy(self)
        factor.diagonal, factor.inverse_diagonal = list(entries[:size]), list(entries[size : 2 * size])
        factor.lower = np.zeros((size, size), object)
        factor.lower[np.tril_indices(size, -1)] = entries[2 * size :]
        return factor

    def forward(self, y: np.ndarray) -> np.ndarray:
        """L⁻¹ y."""
        return _forward(self.lower, self.inverse_diagonal, y)

    def backward(self, y: np.ndarray) -> np.ndarray:
        """L⁻ᵀ y."""
        return _backward(self.lower.T, self.inverse_diagonal, y)

    def transposed_times(self, u: np.ndarray) -> np.ndarray:
        """Lᵀ u."""
        return vector(self.diagonal) * u + product(self.lower.T, u)


class Elimination:
    """A square matrix as L U, without pivoting, which suits one that is near the identity or a compartment model's."""

    def __init__(self, matrix: np.ndarray) -> None:
        pattern, size = is_nonzero(matrix), len(matrix)
        self.order = np.argsort((pattern | pattern.T).sum(axis=0), kind="stable")  # hubs last, or they fill the rest
        both = matrix[np.ix_(self.order, self.order)]
        self.inverse_diagonal = list[Expr]()
        for j in range(size):
            both[j, j:] -= product(both[j, :j], both[:j, j:])
            self.inverse_diagonal.append(ONE / both[j, j])
            both[j + 1 :, j] = (both[j + 1 :, j] - product(both[j + 1 :, :j], both[:j, j])) * self.inverse_diagonal[j]
        self.both = both

    def solve(self, y: np.ndarray) -> np.ndarray:
        lowered = _forward(self.both, [ONE] * len(y), y[self.order])
        return _backward(self.both, self.inverse_diagonal, lowered)[np.argsort(self.order)]


def _forward(lower: np.ndarray, inverse_diagonal: Sequence[Expr], y: np.ndarray) -> np.ndarray:
    u = np.zeros(y.shape, object)
    for j, inverse in enumerate(inverse_diagonal):
        u[j] = (y[j] - product(lower[j, :j], u[:j])) * inverse
    return u


def _backward(upper: np.ndarray, inverse_diagonal: Sequence[Expr], y: np.ndarray) -> np.ndarray:
    return _forward(upper[::-1, ::-1], inverse_diagonal[::-1], y[::-1])[::-1]
