"""What every distribution of an observation offers, and the normal ones, which initial states may have too."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ..errors import ModelError
from .derivatives import derivatives
from .expression import Expr, call, expression, where
from .walks import substitute

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
LOCATION = Expr("location")  # stands for a location while a density is differentiated


class Requirement(NamedTuple):
    """What an argument must satisfy."""

    what: str
    value: Expr
    holds: Expr
    rule: str


class Distribution(ABC):
    """The states act mainly through a `location`, on a scale where it can take any value."""

    #: The least value that an observation can have, if there is one.
    lowest: float = -math.inf
    #: Whether observations are whole numbers.
    discrete: bool = False
    #: The longest move of the location that a quadratic can be trusted for.
    stride: float = math.inf
    #: Whether the location is a cumulative hazard H, and the density is proportional to exp(-H).
    is_survival: bool = False
    #: Whether a guide should heed it, and whether it has a `quantile`.
    steers: ClassVar[bool] = True
    can_be_drawn = True
    #: What the user gave, by name. Checkpoints hold its digest, so it must not change.
    arguments: dict[str, Expr]

    def __init__(self, location: Any, *requirements: Requirement) -> None:
        self.location, self.requirements = expression(location), list(requirements)
        for what, value, holds, rule in requirements:
            if value.op == "constant" and not holds.label:
                raise ModelError(f"The {what} of {type(self).__name__} is {value.label:g}, but {rule}. Change it.")

    def at(self, location: Expr) -> Self:
        moved = copy.copy(self)
        moved.location = location
        return moved

    @abstractmethod
    def log_density(self, y: Expr) -> Expr:
        """Whole, and on the scale of `y`; NaN if an argument is out of range."""

    @abstractmethod
    def log_at_most(self, y: Expr) -> Expr:
        """log P(Y ≤ y)."""

    @abstractmethod
    def log_above(self, y: Expr) -> Expr:
        """log P(Y > y)."""

    @abstractmethod
    def quantile(self, u: Expr) -> Expr:
        """A draw, given a uniform `u`. It is only ever evaluated, never compiled."""

    def fitted(self) -> Expr:
        """The location on the scale of the observations."""
        return self.location

    def variance(self) -> Expr:
        """About `fitted`; NaN if it is not known."""
        return expression(math.nan)

    def moments(self, y: Expr) -> tuple[Expr, Expr, Expr]:
        """On the scale on which residuals are taken: `y`, its mean and its variance."""
        return y, self.fitted(), self.variance()

    def natural(self, mean: Expr) -> Expr:
        """From the scale of `moments` to that of the observations."""
        return mean

    def rejects(self, dv: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, str]:
        """Which observations, with these CENS, it cannot have; and what it needs."""
        return self.discrete & ((dv < 0) | (dv % 1 != 0)), "whole numbers from 0 up"

    def sides(self, dv: np.ndarray, side: np.ndarray) -> np.ndarray:
        """How these observations are censored, given their CENS."""
        return side

    def smoothed(self) -> "Distribution":
        """What a Kalman filter updates by, if this one could rule its whole belief out."""
        return self

    def slopes(self, y: Expr) -> tuple[Expr, Expr]:
        """The log-density's first two derivatives in the location."""
        [first] = derivatives([self.at(LOCATION).log_density(y)], LOCATION)
        first, second = substitute([first, *derivatives([first], LOCATION)], {LOCATION: self.location})
        return first, second

    def information(self, y: Expr) -> list[tuple[Expr, Expr]]:
        """Arguments, the location first, each with a curvature that guides and pilots can safely assume."""
        return [(self.location, call("maximum", -self.slopes(y)[1], 0))]

    def peak(self, y: Expr) -> tuple[Expr, Expr] | None:
        """The location that suits `y` best, and the variance of a normal with the density's width there.

        It serves to aim particles. None if there is no such place.
        """
        variance = 1 / self.information(y)[0][1]
        return self.location + self.slopes(y)[0] * variance, variance


def not_negative(what: str, value: Expr) -> Requirement:
    return Requirement(what, value, value >= 0, "it cannot be negative")


def above_zero(what: str, value: Expr) -> Requirement:
    return Requirement(what, value, value > 0, "it must be positive")


class Gaussian(Distribution):
    """A variable that is normal on some scale, with a `location` and an `sd` on that scale."""

    def __init__(self, location: Any, sd: Any) -> None:
        self.sd = expression(sd)
        super().__init__(location, Requirement("SD", self.sd, self.sd >= 0, "an SD cannot be negative"))
        self.arguments = {"mean": self.location, "sd": self.sd}

    @abstractmethod
    def to_normal(self, y: Expr) -> tuple[Expr, Any]:
        """`y` on the scale on which it is normal, and the log of that map's derivative."""

    def draw(self, z: Expr) -> Expr:
        """A draw, given a standard normal `z`; NaN if the SD is negative."""
        return where(self.sd < 0, math.nan, self.at(self.location + self.sd * z).fitted())

    def moments(self, y: Expr) -> tuple[Expr, Expr, Expr]:
        return self.to_normal(y)[0], self.location, self.sd * self.sd

    def natural(self, mean: Expr) -> Expr:
        return self.at(mean).fitted()

    def _standardised(self, y: Expr) -> Expr:
        return (self.to_normal(y)[0] - self.location) / self.sd

    def log_density(self, y: Expr) -> Expr:
        z = self._standardised(y)
        return -0.5 * z * z + ((self.to_normal(y)[1] - LOG_ROOT_TWO_PI) - call("log", self.sd))

    def log_at_most(self, y: Expr) -> Expr:
        return where(self.sd < 0, math.nan, call("log_ndtr", self._standardised(y)))

    def log_above(self, y: Expr) -> Expr:
        return where(self.sd < 0, math.nan, call("log_ndtr", -self._standardised(y)))

    def quantile(self, u: Expr) -> Expr:
        return self.draw(call("ndtri", u))

    def information(self, y: Expr) -> list[tuple[Expr, Expr]]:
        precision = 1 / (self.sd * self.sd)
        return [(self.location, precision), (self.sd, 2 * precision)]

    def peak(self, y: Expr) -> tuple[Expr, Expr]:
        return self.to_normal(y)[0], self.sd * self.sd


class Normal(Gaussian):
    """The normal distribution with this mean and standard deviation."""

    def __init__(self, mean: Any, sd: Any) -> None:
        super().__init__(mean, sd)

    def to_normal(self, y: Expr) -> tuple[Expr, Any]:
        return y, 0


class LogNormal(Gaussian):
    """A positive variable whose logarithm is normal with mean `log_mean` and this SD."""

    lowest = 0

    def __init__(self, log_mean: Any, sd: Any) -> None:
        super().__init__(log_mean, sd)

    def rejects(self, dv: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, str]:
        return dv <= 0, "positive values"

    def to_normal(self, y: Any) -> tuple[Expr, Any]:
        return np.log(y), -np.log(y)

    def fitted(self) -> Expr:
        return call("exp", self.location)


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
