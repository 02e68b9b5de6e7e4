"""The expression graph that a model's functions are traced into.

Equal expressions are one object, so shared work is computed once. Nothing is rewritten beyond
constants and identities: an expression that the user wrote to be safe stays safe.
"""

import functools
import itertools
import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, ClassVar, NoReturn

import numpy as np

from ..errors import ModelError
from .operations import INTERNAL, MEANINGS

FEWEST_PRODUCTS = 3


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not reflected and name in MEANINGS and isinstance(operands[-1], Expr):  # the usual case, without the checks
            return build(name, *operands)
        return call(name, *(operands[::-1] if reflected else operands))

    return method


class Expr:
    """An operation on other expressions, or a leaf (a constant or a symbol) with a `label`."""

    __slots__ = ("__weakref__", "args", "label", "op")
    _interned: ClassVar["weakref.WeakValueDictionary[Any, Expr]"] = weakref.WeakValueDictionary()
    _lock: ClassVar[Any] = threading.RLock()
    op: str
    args: tuple["Expr", ...]
    label: Any

    def __new__(cls, op: str, args: tuple["Expr", ...] = (), label: Any = None) -> "Expr":
        key = (op, tuple(map(id, args)), repr(label))
        node = cls._interned.get(key)
        if node is None:
            node = super().__new__(cls)
            node.op, node.args, node.label = op, args, label
            with cls._lock:  # threads may build programs at the same time
                node = cls._interned.setdefault(key, node)
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.op, self.args, self.label)

    def __repr__(self) -> str:
        return f"<traced {self.op}>" if self.label is None else f"<traced {self.op} {self.label!r}>"

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("absolute")
    __invert__ = _operator("logical_not")
    __lt__, __gt__ = _operator("less"), _operator("greater")
    __le__, __ge__ = _operator("less_equal"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise ModelError(
            "`if`, `and`, `or`, `max` and `min` cannot be used on a state, a parameter or the time, because "
            "the function is traced once for all particles. Write np.where(condition, a, b), "
            "(a > 0) & (b > 0), np.maximum(a, b) or np.minimum(a, b)."
        )

    def __float__(self) -> NoReturn:
        raise ModelError(
            "A state, a parameter or the time cannot be turned into a plain number, as float(), int() and "
            "the math module do. Use NumPy instead: np.exp for math.exp, np.log for math.log, and so on."
        )

    __int__ = __index__ = __float__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            _refuse(f"{ufunc.__name__} with options or as a reduction")
        return call(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, _types: Any, args: Any, options: Any) -> Any:
        if function.__name__ == "clip":
            bounds = {"a_min": None, "a_max": None} | dict(zip(("a_min", "a_max"), args[1:], strict=False))
            bounds |= {"a_" + name.removeprefix("a_"): bound for name, bound in options.items()}
            return call("clip", args[0], bounds["a_min"], bounds["a_max"])
        if options:
            _refuse(f"{function.__name__} with options")
        return call(function.__name__, *args)


def _refuse(name: str) -> NoReturn:
    raise ModelError(
        f"np.{name} cannot be traced. Write it with operators and these functions: "
        f"{', '.join(sorted(each for each in MEANINGS | _SHORTHANDS if not each.startswith(INTERNAL)))}."
    )


def expression(value: object) -> Expr:
    """`value` itself, or the constant that it stands for."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Expr):
        return value
    if isinstance(value, Real | np.bool_):
        return Expr("constant", label=float(value))
    raise ModelError(
        f"Expected one number or a formula in x, p and t, but got {value!r}. "
        'Text can only be compared with a column of the data, as in p.SEX == "F".'
    )


ZERO, ONE = expression(0), expression(1)
TIME = Expr("time")


def call(name: str, *operands: Any) -> Any:
    """The NumPy function `name`, applied to expressions and numbers or to arrays of them."""
    if name not in MEANINGS and name not in _SHORTHANDS:
        _refuse(name)
    if any(isinstance(operand, np.ndarray) and operand.ndim for operand in operands):
        elementwise = np.frompyfunc(lambda *each: call(name, *each), len(operands), 1)
        return elementwise(*(np.array(operand, dtype=object) for operand in operands))
    if name == "equal" and (level := _level(*operands) if isinstance(operands[1], str) else None) is not None:
        return level
    if name in _SHORTHANDS:
        return _SHORTHANDS[name](*operands)
    return build(name, *map(expression, operands))


def _level(column: Any, text: str) -> Expr | None:
    """``p.SEX == "F"`` is a covariate of its own, so that no text reaches the compiled code."""
    is_column = isinstance(column, Expr) and column.op == "covariate" and isinstance(column.label, str)
    return Expr("covariate", label=(column.label, str(text))) if is_column else None


def build(op: str, *args: Expr) -> Expr:
    """One operation, with constants folded and identities dropped."""
    if op == "sum_of_products":
        return _sum_of_products(args)
    if all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return expression(float(MEANINGS[op](*(arg.label for arg in args))) + 0.0)
    a, b = args[0], args[-1]
    if op == "add" and (a is ZERO or b is ZERO):
        return b if a is ZERO else a
    if op == "subtract" and (a is ZERO or b is ZERO):
        return a if b is ZERO else -b
    if (op == "multiply" and (a is ZERO or b is ZERO)) or (op == "divide" and a is ZERO):
        return ZERO
    if (op == "multiply" and (a is ONE or b is ONE)) or (op == "divide" and b is ONE):
        return a if b is ONE else b
    if op == "where" and (a.op == "constant" or args[1] is b):
        return args[1] if a.label else b
    if op == "power" and b.op == "constant" and abs(b.label) <= 16 and (2 * b.label).is_integer():
        return _small_power(a, b.label)
    return Expr(op, args)


def _sum_of_products(factors: tuple[Expr, ...]) -> Expr:
    """One node, so that a product of matrices has as many nodes as entries. A short sum is written out."""
    pairs = [pair for pair in zip(factors[::2], factors[1::2], strict=True) if pair[0] is not ZERO is not pair[1]]
    if len(pairs) < FEWEST_PRODUCTS:
        return sum((a * b for a, b in pairs), ZERO)
    return Expr("sum_of_products", tuple(itertools.chain(*pairs)))


def _small_power(base: Expr, exponent: float) -> Expr:
    if exponent < 0:
        return 1 / _small_power(base, -exponent)
    if exponent % 1:
        # Not sqrt(base) * base**n: the derivative of that product is NaN at 0.
        return _small_power(build("sqrt", base), 2 * exponent)
    half = _small_power(base, exponent // 2) if exponent > 1 else ONE
    return half * half * (base if exponent % 2 else ONE)


def where(condition: object, yes: object, no: object) -> Expr:
    return build("where", *map(expression, (condition, yes, no)))


def greatest(values: Iterable[Any]) -> Expr:
    return functools.reduce(functools.partial(call, "maximum"), values)


def least(values: Iterable[Any]) -> Expr:
    return functools.reduce(functools.partial(call, "minimum"), values)


def _clip(a: Any, low: Any, high: Any) -> Any:
    a = a if low is None else call("maximum", a, low)
    return a if high is None else call("minimum", a, high)


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


_SHORTHANDS: dict[str, Callable[..., Any]] = {
    "positive": expression,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "float_power": operator.pow,
    "cbrt": lambda a: np.sign(a) * abs(a) ** (1 / 3),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "fabs": abs,
    "sign": lambda a: (a > 0) - (a < 0),
    "heaviside": lambda a, at_zero: where(a == 0, at_zero, a > 0),
    "ceil": lambda a: -np.floor(-a),
    "exp2": lambda a: np.exp(a * math.log(2)),
    "log2": lambda a: np.log(a) / math.log(2),
    "log10": lambda a: np.log(a) / math.log(10),
    "logaddexp": _logaddexp,
    "sinh": lambda a: 0.5 * (np.expm1(a) - np.expm1(-a)),
    "cosh": lambda a: 0.5 * (np.exp(a) + np.exp(-a)),
    "arctanh": lambda a: 0.5 * (np.log1p(a) - np.log1p(-a)),
    "tan": lambda a: np.sin(a) / np.cos(a),
    "arccos": lambda a: math.pi / 2 - np.arcsin(a),
    "expit": lambda a: 1 / (1 + np.exp(-a)),
    "logit": lambda a: np.log(a / (1 - a)),
    "ndtr": lambda a: 0.5 * call("erfc", -a / math.sqrt(2)),
    "xlogy": lambda a, b: where(a == 0, 0, a * np.log(b)),
    "betaln": lambda a, b: call("gammaln", a) + call("gammaln", b) - call("gammaln", a + b),
    "clip": _clip,
    "greater": lambda a, b: call("less", b, a),
    "greater_equal": lambda a, b: call("less_equal", b, a),
    "not_equal": lambda a, b: 1 - call("equal", a, b),
    "logical_not": lambda a: where(a, 0, 1),
    "logical_and": lambda a, b: where(a, where(b, 1, 0), 0),
    "logical_or": lambda a, b: where(a, 1, where(b, 1, 0)),
}
# A NumPy truth value to the left of & or | arrives under these names.
_SHORTHANDS |= {"bitwise_and": _SHORTHANDS["logical_and"], "bitwise_or": _SHORTHANDS["logical_or"]}
