"""The distributions of observations and of initial states."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..errors import ModelError
from .expression import Expr, call, expression, where

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(ABC):
    """A variable that is normal on some scale, with a `location` and an `sd` on that scale."""

    def __init__(self, location: Any, sd: Any) -> None:
        self.location, self.sd = expression(location), expression(sd)
        if self.sd.op == "constant" and not self.sd.label >= 0:
            raise ModelError(
                f"The SD of {type(self).__name__} is {self.sd.label:g}, but an SD cannot be negative. "
                "The second argument is a standard deviation: give a positive one."
            )

    @abstractmethod
    def to_normal(self, y: Expr) -> tuple[Expr, Any]:
        """`y` on the scale on which it is normal, and the log of that map's derivative."""

    @abstractmethod
    def from_normal(self, value: Expr) -> Expr:
        """The inverse of `to_normal`."""

    def draw(self, z: Expr) -> Expr:
        """A draw, given a standard normal `z`; NaN if the SD is negative."""
        return where(self.sd < 0, math.nan, self.from_normal(self.location + self.sd * z))

    def log_density(self, y: Expr) -> Expr:
        """The whole log-density on the scale of `y`; NaN unless the SD is positive."""
        value, log_slope = self.to_normal(y)
        z = (value - self.location) / self.sd
        return -0.5 * z * z + ((log_slope - LOG_ROOT_TWO_PI) - call("log", self.sd))

    def information(self) -> list[tuple[Expr, Expr]]:
        """Each argument with its Fisher information, from which a guide takes its curvature."""
        precision = 1 / (self.sd * self.sd)
        return [(self.location, precision), (self.sd, 2 * precision)]


class Normal(Distribution):
    """The normal distribution with this mean and standard deviation."""

    def __init__(self, mean: Any, sd: Any) -> None:
        super().__init__(mean, sd)

    def to_normal(self, y: Expr) -> tuple[Expr, Any]:
        return y, 0

    def from_normal(self, value: Expr) -> Expr:
        return value


class LogNormal(Distribution):
    """A positive variable whose logarithm is normal with mean `log_mean` and this SD."""

    def __init__(self, log_mean: Any, sd: Any) -> None:
        super().__init__(log_mean, sd)

    def to_normal(self, y: Any) -> tuple[Expr, Any]:
        return np.log(y), -np.log(y)

    def from_normal(self, value: Any) -> Expr:
        return np.exp(value)


class Exact(Normal):
    """An observation without noise, of a `value` that is linear in the states.

    Where the value is already certain, as at ``t0`` with a fixed initial state, the observation must agree
    with it and adds nothing to the log-likelihood.
    """

    def __init__(self, value: Any) -> None:
        super().__init__(value, 0)


def certain(y: Expr, value: Expr) -> Expr:
    """The log-probability of observing `y` when only `value` is possible."""
    return where(abs(y - value) <= 1e-9 * abs(y), 0, -math.inf)
