"""Bounds on smooth functions of time over an interval, as expressions in its ends.

A bound that cannot be given is infinite or NaN.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .derivatives import slopes_of
from .expression import TIME, ZERO, Expr, build, call, expression, greatest, least, where
from .switches import of_time_alone
from .walks import in_order, substitute

_RISING = ("exp", "expm1", "tanh", "arcsin", "arctan", "arcsinh", "erf", "log_ndtr", "floor", "held")
_FALLING = ("negative", "erfc")
_RISING_FROM = {"sqrt": 0, "checked": 0, "log": 0, "log1p": -1}
_LEAST_GAMMA_AT = 1.4616321449683623


class Bounds(NamedTuple):
    low: Expr
    high: Expr

    @property
    def size(self) -> Expr:
        return call("maximum", abs(self.low), abs(self.high))


def _hull(*values: Any) -> Bounds:
    distinct = list(dict.fromkeys(map(expression, values)))
    return Bounds(least(distinct), greatest(distinct))


def _nearest(to: float, a: Bounds) -> Expr:
    return call("clip", to, *a)


def _wave(op: str, a: Bounds) -> Bounds:
    def passes(phase: float) -> Expr:
        return call("floor", (a.high - phase) / math.tau) > call("floor", (a.low - phase) / math.tau)

    top, ends = math.pi / 2 if op == "sin" else 0, _hull(call(op, a.low), call(op, a.high))
    return Bounds(where(passes(top + math.pi), -1, ends.low), where(passes(top), 1, ends.high))


def _bounds(node: Expr, *args: Bounds) -> Bounds:
    op, a, b = node.op, args[0], args[-1]
    if op in _RISING or op in _FALLING:
        return Bounds(*(build(op, end) for end in (a if op in _RISING else a[::-1])))
    if op in _RISING_FROM:
        return Bounds(call(op, call("maximum", a.low, _RISING_FROM[op])), call(op, a.high))
    match op:
        case "add":
            return Bounds(a.low + b.low, a.high + b.high)
        case "subtract":
            return Bounds(a.low - b.high, a.high - b.low)
        case "multiply" if node.args[0] is node.args[1]:
            return Bounds(_nearest(0, a) ** 2, a.size**2)
        case "divide" if b.low is not b.high:
            has_pole, quotients = (b.low <= 0) & (b.high >= 0), _hull(*(x / y for x in a for y in b))
            return Bounds(where(has_pole, -math.inf, quotients.low), where(has_pole, math.inf, quotients.high))
        case "power":
            return _hull(*(build(op, x, y) for x in (*a, _nearest(0, a)) for y in b))
        case "sin" | "cos":
            return _wave(op, a)
        case "gammaln":
            return _hull(*(build(op, x) for x in (*a, _nearest(_LEAST_GAMMA_AT, a))))
        case "equal":
            return Bounds((a.low == b.high) & (a.high == b.low), (a.low <= b.high) & (b.low <= a.high))
        case "where":
            is_true, is_false = (a.low > 0) | (a.high < 0), (a.low == 0) & (a.high == 0)
            if a.low is a.high:
                return Bounds(*(where(a.low, yes, no) for yes, no in zip(args[1], b, strict=True)))
            choices = zip(args[1], b, _hull(*args[1], *b), strict=True)
            return Bounds(*(where(is_true, yes, where(is_false, no, either)) for yes, no, either in choices))
    return _hull(*(build(op, *corner) for corner in itertools.product(*args)))  # monotone in each argument


class Enclosure:
    """Of some `roots`, the nodes under them, and their slopes, for times from `begin` to `end`."""

    def __init__(self, roots: Sequence[Expr], begin: Expr, end: Expr) -> None:
        nodes = in_order(roots)
        self._slopes = slopes_of(nodes, TIME)
        self._known = {TIME: Bounds(begin, end)}
        for node in of_time_alone(nodes):
            naive = self.of(node)
            if node.op in ("add", "subtract") and all(arg in self._slopes for arg in node.args):
                # The terms may cancel, as in the log of a gamma density. The slope sees that.
                [middle] = substitute([node], {TIME: (begin + end) / 2})
                reach = self.of_slope(node).size * ((end - begin) / 2)
                low, high = middle - reach, middle + reach
                self._known[node] = Bounds(
                    where(low > naive.low, low, naive.low), where(high < naive.high, high, naive.high)
                )

    def of(self, root: Expr) -> Bounds:
        for node in of_time_alone(in_order([root])):
            if node not in self._known:
                self._known[node] = _bounds(node, *(self._known.get(arg, Bounds(arg, arg)) for arg in node.args))
        return self._known.get(root, Bounds(root, root))

    def of_slope(self, node: Expr) -> Bounds:
        return self.of(self._slopes.get(node, ZERO))
