"""Observations of which only a range is known, or which can only lie in one."""

import copy
import math
from typing import NamedTuple, Self

from .distributions import Distribution, Gaussian
from .expression import ZERO, Expr, call, expression, where

LIMIT = Expr("limit")  # the far end of the range; the near one is the record's value
BELOW, ABOVE = 1, -1  # as in the column CENS
UNSEEN = 2  # anywhere: the record only marks a time at which to read the states


def _log_difference(larger: Expr, smaller: Expr) -> Expr:
    return larger + call("log", -call("expm1", call("minimum", smaller - larger, 0)))


class Censored(Distribution):
    """Its "density" at y is the chance of a value strictly on one `side` of y and, if `bounded`, not past `LIMIT`."""

    def __init__(self, whole: Distribution, side: int, bounded: bool) -> None:
        self.whole, self.side, self.bounded = whole, side, bounded
        super().__init__(whole.location, *whole.requirements)
        self.stride, self.can_be_drawn = whole.stride, whole.can_be_drawn
        self.is_survival = whole.is_survival and side == ABOVE and not bounded

    def at(self, location: Expr) -> Self:
        return type(self)(self.whole.at(location), self.side, self.bounded)

    def smoothed(self) -> Self:
        return type(self)(self.whole.smoothed(), self.side, self.bounded)

    def widened(self, variance: Expr) -> "Censored":
        """With normal noise of this variance added to the location of a `Gaussian`."""
        whole = copy.copy(self.whole)
        assert isinstance(whole, Gaussian)
        whole.sd = call("sqrt", whole.sd * whole.sd + variance)
        return Censored(whole, self.side, self.bounded)

    def ends(self, y: Expr) -> tuple[Expr, Expr]:
        """The range as low < Y ≤ high."""
        return (LIMIT - self.whole.discrete, y - self.whole.discrete) if self.side == BELOW else (y, LIMIT)

    def log_density(self, y: Expr) -> Expr:
        if self.side == UNSEEN:
            return ZERO
        whole = self.whole
        if not isinstance(whole, Gaussian) or (whole.sd.op == "constant" and whole.sd is not ZERO):
            return self._log_chance(y)
        # A proportional error vanishes with the prediction, and the value is then certain.
        value = whole.fitted()
        is_inside = (self.side * (y - value) > 0) & (self.side * (value - LIMIT) >= 0 if self.bounded else True)
        return where(whole.sd == 0, where(is_inside, 0, -math.inf), self._log_chance(y))

    def _log_chance(self, y: Expr) -> Expr:
        whole, (low, high) = self.whole, self.ends(y)
        if not self.bounded:
            return whole.log_at_most(high) if self.side == BELOW else whole.log_above(low)
        # Only the smaller tail leaves digits to subtract.
        below, above = whole.log_at_most(high), whole.log_above(low)
        larger = call("minimum", below, above)
        smaller = where(below < above, whole.log_at_most(low), whole.log_above(high))
        return where(call("isfinite", larger), _log_difference(larger, smaller), larger)

    def log_at_most(self, y: Expr) -> Expr:
        return self.whole.log_at_most(y)

    def log_above(self, y: Expr) -> Expr:
        return self.whole.log_above(y)

    def quantile(self, u: Expr) -> Expr:
        return self.whole.quantile(u)

    def fitted(self) -> Expr:
        return self.whole.fitted()

    def moments(self, y: Expr) -> tuple[Expr, Expr, Expr]:
        return expression(math.nan), *self.whole.moments(y)[1:]

    def natural(self, mean: Expr) -> Expr:
        return self.whole.natural(mean)

    def peak(self, y: Expr) -> None:
        return None


class Probe(Censored):
    """One that no guide steers toward, because either outcome is to be counted."""

    steers = False


class Truncated(Distribution):
    """Given that the value is on one `side` of `LIMIT`, or at it: Beal's M2 method, or M4 if it is also censored."""

    def __init__(self, whole: Distribution, side: int) -> None:
        self.whole, self.side = whole, side
        super().__init__(whole.location, *whole.requirements)
        self.stride, self.can_be_drawn, self.arguments = whole.stride, whole.can_be_drawn, whole.arguments
        self.lowest, self.discrete = whole.lowest, whole.discrete

    def at(self, location: Expr) -> Self:
        return type(self)(self.whole.at(location), self.side)

    @property
    def _log_kept(self) -> Expr:
        whole = self.whole
        kept = whole.log_above(LIMIT - whole.discrete) if self.side == ABOVE else whole.log_at_most(LIMIT)
        return where(whole.sd == 0, 0, kept) if isinstance(whole, Gaussian) else kept

    def log_density(self, y: Expr) -> Expr:
        return self.whole.log_density(y) - self._log_kept

    def log_at_most(self, y: Expr) -> Expr:
        return Censored(self.whole, BELOW, self.side == ABOVE).log_density(y + self.discrete) - self._log_kept

    def log_above(self, y: Expr) -> Expr:
        return Censored(self.whole, ABOVE, self.side == BELOW).log_density(y) - self._log_kept

    def quantile(self, u: Expr) -> Expr:
        kept = call("exp", self._log_kept)
        return self.whole.quantile(1 - (1 - u) * kept if self.side == ABOVE else u * kept)

    def fitted(self) -> Expr:
        return self.whole.fitted()

    def moments(self, y: Expr) -> tuple[Expr, Expr, Expr]:
        return self.whole.moments(y)

    def natural(self, mean: Expr) -> Expr:
        return self.whole.natural(mean)

    def information(self, y: Expr) -> list[tuple[Expr, Expr]]:
        return self.whole.information(y)

    def peak(self, y: Expr) -> tuple[Expr, Expr] | None:
        return self.whole.peak(y)


class Variant(NamedTuple):
    """A way in which some rows see one of a model's outputs. Each side is 0 if it does not apply."""

    output: int
    censored: int
    bounded: int
    truncated: int

    def of(self, whole: Distribution) -> Distribution:
        whole = Truncated(whole, self.truncated) if self.truncated else whole
        return Censored(whole, self.censored, bool(self.bounded)) if self.censored else whole
