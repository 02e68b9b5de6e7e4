"""Observations that are not normal: heavy tails, counts, and a density of the user's own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ModelError
from .derivatives import log_student_density, softplus
from .distributions import LOCATION, Distribution, Requirement, above_zero, not_negative
from .expression import ONE, Expr, call, expression, where
from .operations import QUANTILE_FAMILIES
from .walks import substitute

_ARGUMENT = Expr("argument")  # stands for y, or for u, in a function of the user's


def scipy_quantile(family: str, u: Expr, *shapes: Any) -> Expr:
    return call("scipy_quantile", QUANTILE_FAMILIES.index(family), u, *shapes)


def log_of(value: Expr) -> Expr:
    """Undoes an exponential that the user wrote, which could otherwise overflow or underflow on the way."""
    if value.op == "multiply" and any(factor.op == "exp" for factor in value.args):
        return log_of(value.args[0]) + log_of(value.args[1])
    return value.args[0] if value.op == "exp" else call("log", value)


def logit_of(p: Expr) -> Expr:
    """Likewise for the logistic function, whose complement rounds to 0 from a logit of 37."""
    if p.op == "divide" and p.args[1].op == "add":
        top, terms = p.args[0], p.args[1].args
        for one, power in (terms, terms[::-1]):
            if one is ONE and power.op == "exp" and (top is ONE or top is power):
                return power.args[0] if top is power else -power.args[0]
    return call("log", p) - call("log1p", -p)


def _times(count: Expr, log_p: Expr) -> Expr:
    """count * log_p, which is 0 for a count of 0 even if p is."""
    return where(count == 0, where(log_p == log_p, 0, math.nan), count * log_p)


class StudentT(Distribution):
    """``mean + scale * t``, where t has `df` degrees of freedom."""

    def __init__(self, mean: Any, scale: Any, df: Any) -> None:
        self.scale, self.df = expression(scale), expression(df)
        super().__init__(mean, above_zero("scale", self.scale), above_zero("df", self.df))
        self.arguments = {"mean": self.location, "scale": self.scale, "df": self.df}

    def _standardised(self, y: Expr) -> Expr:
        return (y - self.location) / where(self.scale > 0, self.scale, math.nan)

    def log_density(self, y: Expr) -> Expr:
        return log_student_density(self.df, self._standardised(y)) - call("log", self.scale)

    def log_at_most(self, y: Expr) -> Expr:
        return call("log_stdtr", self.df, self._standardised(y))

    def log_above(self, y: Expr) -> Expr:
        return call("log_stdtr", self.df, -self._standardised(y))

    def quantile(self, u: Expr) -> Expr:
        return scipy_quantile("t", u, self.df, self.location, self.scale)

    def variance(self) -> Expr:
        """The scale stands in, since the true one may be infinite."""
        return self.scale * self.scale

    def information(self, y: Expr) -> list[tuple[Expr, Expr]]:
        """The weight of reweighted least squares, which fades for an outlier but is never negative."""
        precision = 1 / (self.scale * self.scale)
        weight = (self.df + 1) / (self.df + self._standardised(y) ** 2)
        return [(self.location, weight * precision), (self.scale, 2 * self.df / (self.df + 3) * precision)]

    def peak(self, y: Expr) -> tuple[Expr, Expr]:
        return y, self.scale * self.scale * (self.df + 3) / (self.df + 1)  # by Fisher's information


class Count(Distribution):
    """Its location is a logarithm or a logit."""

    lowest, discrete, stride = 0, True, 2.0

    def fitted(self) -> Expr:
        return call("exp", self.location)


class Poisson(Count):
    """Counts with mean `rate`."""

    def __init__(self, rate: Any) -> None:
        super().__init__(log_of(expression(rate)), not_negative("rate", expression(rate)))
        self.arguments = {"rate": expression(rate)}

    def log_density(self, y: Expr) -> Expr:
        return _times(y, self.location) - self.fitted() - call("gammaln", y + 1)

    def log_at_most(self, y: Expr) -> Expr:
        return call("log_gammaincc", y + 1, self.location)

    def log_above(self, y: Expr) -> Expr:
        return call("log_gammainc", y + 1, self.location)

    def quantile(self, u: Expr) -> Expr:
        return scipy_quantile("poisson", u, self.fitted())

    def variance(self) -> Expr:
        return self.fitted()

    def peak(self, y: Expr) -> tuple[Expr, Expr]:
        return call("log", y), 1 / y


class NegativeBinomial(Count):
    """Counts with this `mean` and the variance ``mean + mean**2 / size``."""

    def __init__(self, mean: Any, size: Any) -> None:
        self.size, mean = expression(size), expression(mean)
        super().__init__(log_of(mean), not_negative("mean", mean), above_zero("size", self.size))
        self.arguments = {"mean": mean, "size": self.size}

    def variance(self) -> Expr:
        return self.fitted() * (1 + self.fitted() / self.size)

    def _log_odds(self) -> Expr:
        return self.location - call("log", self.size)

    def log_density(self, y: Expr) -> Expr:
        ways = call("log_rising", self.size, y) - call("gammaln", y + 1)
        return ways + _times(y, self.location) - (self.size + y) * softplus(self._log_odds())

    def log_at_most(self, y: Expr) -> Expr:
        return call("log_betainc", self.size, y + 1, -self._log_odds())

    def log_above(self, y: Expr) -> Expr:
        return call("log_betainc", y + 1, self.size, self._log_odds())

    def quantile(self, u: Expr) -> Expr:
        return scipy_quantile("nbinom", u, self.size, call("expit", -self._log_odds()))

    def information(self, y: Expr) -> list[tuple[Expr, Expr]]:
        return [(self.location, (self.size + y) * _logistic_density(self._log_odds()))]

    def peak(self, y: Expr) -> tuple[Expr, Expr]:
        return call("log", y), 1 / y + 1 / self.size


class Binomial(Count):
    """Successes in `n` trials, each with probability `p`."""

    def __init__(self, n: Any, p: Any) -> None:
        self.n, p = expression(n), expression(p)
        super().__init__(
            logit_of(p),
            Requirement("n", self.n, (self.n >= 0) & (np.floor(self.n) == self.n), "it must be a whole number"),
            Requirement("probability", p, (p >= 0) & (p <= 1), "it must lie between 0 and 1"),
        )
        self.arguments = {"n": self.n, "p": p}

    def fitted(self) -> Expr:
        return self.n * call("expit", self.location)

    def variance(self) -> Expr:
        return self.n * _logistic_density(self.location)

    def log_density(self, y: Expr) -> Expr:
        failures = self.n - y
        ways = call("gammaln", self.n + 1) - call("gammaln", y + 1) - call("gammaln", failures + 1)
        chance = _times(y, -softplus(-self.location)) + _times(failures, -softplus(self.location))
        return where(failures < 0, -math.inf, ways + chance)

    def log_at_most(self, y: Expr) -> Expr:
        return call("log_betainc", np.maximum(self.n - y, 0), y + 1, -self.location)

    def log_above(self, y: Expr) -> Expr:
        return call("log_betainc", y + 1, np.maximum(self.n - y, 0), self.location)

    def quantile(self, u: Expr) -> Expr:
        return scipy_quantile("binom", u, self.n, call("expit", self.location))

    def information(self, y: Expr) -> list[tuple[Expr, Expr]]:
        return [(self.location, self.n * _logistic_density(self.location))]

    def peak(self, y: Expr) -> tuple[Expr, Expr]:
        return call("log", y / (self.n - y)), 1 / y + 1 / (self.n - y)


class Bernoulli(Binomial):
    """1 with probability `p`, and otherwise 0."""

    def __init__(self, p: Any) -> None:
        super().__init__(1, p)

    def log_density(self, y: Expr) -> Expr:
        return -softplus(self.location * (1 - 2 * y))


def _logistic_density(logit: Any) -> Expr:
    odds = np.exp(-abs(logit))
    return odds / (1 + odds) ** 2


class Custom(Distribution):
    """A distribution of your own. Its functions are traced like the model's, and may use `x` and `p`.

    Parameters
    ----------
    log_density
        ``lambda y, m: ...``, constants included.
    location
        The value of ``m``: the quantity through which the states mainly act, best on a scale where it can
        take any value. Guides and pilots follow it.
    log_cdf, log_sf
        ``lambda y, m: ...``, needed for observations censored below and above.
    quantile
        ``lambda u, m: ...``, needed to simulate.
    discrete
        Whether the observations are whole numbers from 0 up. `log_density` is then their log-probability,
        `log_cdf` that of y or less, and `log_sf` that of more.
    """

    def __init__(
        self,
        log_density: Callable[..., Any],
        location: Any,
        *,
        log_cdf: Callable[..., Any] | None = None,
        log_sf: Callable[..., Any] | None = None,
        quantile: Callable[..., Any] | None = None,
        discrete: bool = False,
    ) -> None:
        given = {"log_density": log_density, "log_cdf": log_cdf, "log_sf": log_sf, "quantile": quantile}
        self.formulas = {name: expression(f(_ARGUMENT, LOCATION)) for name, f in given.items() if f is not None}
        self.can_be_drawn = quantile is not None
        super().__init__(location)
        self.arguments = {"location": self.location, **self.formulas}
        if discrete:
            self.lowest, self.discrete, self.stride = Count.lowest, True, Count.stride
            self.arguments["discrete"] = ONE

    def _formula(self, name: str, argument: Expr, purpose: str) -> Expr:
        if name not in self.formulas:
            raise ModelError(f"To {purpose}, sde.Custom needs its argument `{name}`. Give it in `observe`.")
        return substitute([self.formulas[name]], {_ARGUMENT: argument, LOCATION: self.location})[0]

    def log_density(self, y: Expr) -> Expr:
        return self._formula("log_density", y, "score an observation")

    def log_at_most(self, y: Expr) -> Expr:
        return self._formula("log_cdf", y, "find the chance of a value below a limit")

    def log_above(self, y: Expr) -> Expr:
        return self._formula("log_sf", y, "find the chance of a value above a limit")

    def quantile(self, u: Expr) -> Expr:
        return self._formula("quantile", u, "simulate")
