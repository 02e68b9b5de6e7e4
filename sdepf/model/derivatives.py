"""Derivatives of traced expressions."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .expression import ONE, ZERO, Expr, build, call, where
from .operations import JUMPS
from .walks import in_order, labels, nodes_of


def softplus(a: Any) -> Any:
    return np.logaddexp(a, 0)


def log_student_density(df: Any, z: Any) -> Any:
    return call("log_rising", 0.5 * df, 0.5) - 0.5 * math.log(2 * math.pi) - 0.5 * (df + 1) * np.log1p(z * z / df)


def _digamma(a: Any) -> Any:
    """To about six digits, from the asymptotic series four steps up."""
    up = a + 4
    return np.log(up) - 0.5 / up - (1 / 12 - 1 / (120 * up * up)) / (up * up) - sum(1 / (a + k) for k in range(4))


def _product_rule(factors: Sequence[Expr], slopes: Sequence[Expr]) -> Expr:
    return build("sum_of_products", *(each for k, slope in enumerate(slopes) for each in (slope, factors[k ^ 1])))


def _in_shapes(tail: Expr, *slopes: Expr) -> Expr:
    """A tail's change with its first arguments has no closed form, so it is a central difference."""
    total = ZERO
    for k, slope in enumerate(slopes):
        before, shape, after = tail.args[:k], tail.args[k], tail.args[k + 1 :]
        ahead, behind = (build(tail.op, *before, shape * (1 + by), *after) for by in (1e-4, -1e-4))
        total += (ahead - behind) / (2e-4 * shape) * slope
    return total


# Each rule takes the result f, the arguments, then the arguments' derivatives.
_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda f, a, b, da, db: da + db,
    "subtract": lambda f, a, b, da, db: da - db,
    "multiply": lambda f, a, b, da, db: da * b + a * db,
    "divide": lambda f, a, b, da, db: -f * f * db if a is ONE else (da - f * db) * (ONE / b),  # one for all slopes
    "checked": lambda f, a, da: da,
    "negative": lambda f, a, da: -da,
    "power": lambda f, a, b, da, db: b * a ** (b - 1) * da + where(f == 0, 0, f * np.log(a)) * db,
    "sqrt": lambda f, a, da: where(f == 0, 0, 0.5 / f) * da,
    "absolute": lambda f, a, da: where(a < 0, -da, da),
    "exp": lambda f, a, da: f * da,
    "expm1": lambda f, a, da: (f + 1) * da,
    "log": lambda f, a, da: da / a,
    "log1p": lambda f, a, da: da / (1 + a),
    "tanh": lambda f, a, da: (1 - f * f) * da,
    "sin": lambda f, a, da: np.cos(a) * da,
    "cos": lambda f, a, da: -np.sin(a) * da,
    "arcsin": lambda f, a, da: da / np.sqrt(1 - a * a),
    "arctan": lambda f, a, da: da / (1 + a * a),
    "arcsinh": lambda f, a, da: da / np.sqrt(1 + a * a),
    "erf": lambda f, a, da: 2 / math.sqrt(math.pi) * np.exp(-a * a) * da,
    "erfc": lambda f, a, da: -2 / math.sqrt(math.pi) * np.exp(-a * a) * da,
    "gammaln": lambda f, a, da: _digamma(a) * da,
    "log_ndtr": lambda f, a, da: np.exp(-0.5 * (a * a + math.log(2 * math.pi)) - f) * da,
    "log_rising": lambda f, a, n, da, dn: (
        (_digamma(a + n) - np.log(a)) * dn + (_digamma(a + n) - _digamma(a) - n / a) * da
    ),
    "log_betainc": lambda f, a, b, s, da, db, ds: (
        np.exp(-a * softplus(-s) - b * softplus(s) - call("betaln", a, b) - f) * ds + _in_shapes(f, da, db)
    ),
    "log_stdtr": lambda f, df, z, da, dz: np.exp(log_student_density(df, z) - f) * dz + _in_shapes(f, da),
    "log_gammainc": lambda f, a, s, da, ds: np.exp(a * s - np.exp(s) - call("gammaln", a) - f) * ds + _in_shapes(f, da),
    "log_gammaincc": lambda f, a, s, da, ds: (
        -np.exp(a * s - np.exp(s) - call("gammaln", a) - f) * ds + _in_shapes(f, da)
    ),
    "remainder": lambda f, a, b, da, db: da - a // b * db,
    "maximum": lambda f, a, b, da, db: where(a < b, db, da),
    "minimum": lambda f, a, b, da, db: where(b < a, db, da),
    "where": lambda f, c, a, b, dc, da, db: where(c, da, db),
    "sum_of_products": lambda f, *both: _product_rule(both[: len(both) // 2], both[len(both) // 2 :]),
    **dict.fromkeys(("held", "floor", "floor_divide", "less", "less_equal", "equal", "isfinite"), lambda *_: ZERO),
}


def slopes_of(nodes: Sequence[Expr], symbol: Expr) -> dict[Expr, Expr]:
    """The derivative of each of these nodes that has one. They must be `in_order`."""
    slopes = {symbol: ONE}
    for node in nodes:
        if not slopes.keys().isdisjoint(node.args):
            slope = _RULES[node.op](node, *node.args, *(slopes.get(arg, ZERO) for arg in node.args))
            if slope is not ZERO:
                slopes[node] = slope
    return slopes


def derivatives(roots: Sequence[Expr], symbol: Expr) -> list[Expr]:
    """The derivative of each root with respect to `symbol`."""
    return list(jacobian(roots, [symbol])[:, 0])


def jacobian(roots: Sequence[Expr], symbols: Sequence[Expr]) -> np.ndarray:
    """A matrix of expressions, one row per root and one column per symbol."""
    nodes, matrix = in_order(roots), np.empty((len(roots), len(symbols)), object)
    for column, symbol in enumerate(symbols):
        slopes = slopes_of(nodes, symbol)
        matrix[:, column] = [slopes.get(root, ZERO) for root in roots]
    return matrix


@functools.lru_cache(maxsize=64)
def is_linear(*roots: Expr) -> bool:
    """In the states."""
    states = [Expr("state", label=label) for label in labels(roots, "state")]
    return not labels([*jacobian(roots, states).flat, *nodes_of(roots, *JUMPS, "checked")], "state")


def pulled_back(roots: Sequence[Expr], weights: Sequence[Expr], symbols: Sequence[Expr]) -> list[Expr]:
    """``weights @ jacobian(roots, symbols)`` by one pass backward, however many symbols there are."""
    nodes, varying = in_order(roots), set(symbols)
    for node in nodes:
        if not varying.isdisjoint(node.args):
            varying.add(node)
    terms = defaultdict[Expr, list[Expr]](list)  # factors, in pairs, of what each node's change does to the whole
    for root, weight in zip(roots, weights, strict=True):
        terms[root] += [weight, ONE]
    for node in reversed(nodes):
        if not (node.args and terms[node]):
            continue
        weight = build("sum_of_products", *terms[node])
        for k, arg in enumerate(node.args):
            if arg in varying and node.op == "sum_of_products":
                terms[arg] += [weight, node.args[k ^ 1]]
            elif arg in varying:
                seeds = [weight if j == k else ZERO for j in range(len(node.args))]
                terms[arg] += [_RULES[node.op](node, *node.args, *seeds), ONE]
    return [build("sum_of_products", *terms[symbol]) for symbol in symbols]


def finite_or_zero(slope: Expr) -> Expr:
    """A slope that is safe to linearise with, even at the edge of a function's domain."""
    return where(call("isfinite", slope), slope, 0)
