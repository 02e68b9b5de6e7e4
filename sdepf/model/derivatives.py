"""Derivatives of traced expressions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .expression import ONE, ZERO, Expr, call, in_order, where

# Each rule takes the result f, the arguments, then the arguments' derivatives.
_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda f, a, b, da, db: da + db,
    "subtract": lambda f, a, b, da, db: da - db,
    "multiply": lambda f, a, b, da, db: da * b + a * db,
    "divide": lambda f, a, b, da, db: (da - f * db) / b,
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
    "remainder": lambda f, a, b, da, db: da - a // b * db,
    "maximum": lambda f, a, b, da, db: where(a < b, db, da),
    "minimum": lambda f, a, b, da, db: where(b < a, db, da),
    "where": lambda f, c, a, b, dc, da, db: where(c, da, db),
    **dict.fromkeys(("floor", "floor_divide", "less", "less_equal", "equal", "isfinite"), lambda *_: ZERO),
}


def derivatives(roots: Sequence[Expr], symbol: Expr) -> list[Expr]:
    """The derivative of each root with respect to `symbol`."""
    slopes = {symbol: ONE}
    for node in in_order(roots):
        inner = [slopes.get(arg, ZERO) for arg in node.args]
        if any(slope is not ZERO for slope in inner):
            slopes[node] = _RULES[node.op](node, *node.args, *inner)
    return [slopes.get(root, ZERO) for root in roots]


def jacobian(roots: Sequence[Expr], symbols: Sequence[Expr]) -> np.ndarray:
    """A matrix of expressions, one row per root and one column per symbol."""
    matrix = np.empty((len(roots), len(symbols)), object)
    for column, symbol in enumerate(symbols):
        matrix[:, column] = derivatives(roots, symbol)
    return matrix


def finite_or_zero(slope: Expr) -> Expr:
    """A slope that is safe to linearise with, even at the edge of a function's domain."""
    return where(call("isfinite", slope), slope, 0)
