"""Times to events."""

import copy
from typing import Any, Self

import numpy as np

from .censoring import ABOVE, BELOW
from .distributions import Distribution, not_negative
from .expression import ZERO, Expr, call, expression

FAINT = 1e-100  # a hazard: a pilot's one path may have none where the paths around it have some


class Event(Distribution):
    """An event with this `hazard`, which may depend on the states, the parameters and the time.

    ``DV`` 1 is an event at the row's time, and 0 is none since ``t0`` or this output's last row. With ``CENS`` 1 as
    well, the event lay somewhere in between. After a row whose ``DV`` is missing, the hazard runs from that row.

    Parameters
    ----------
    repeats
        Whether `simulate` goes on after a subject's first event. It does so anyway if the data do.

    Examples
    --------
    >>> observe = lambda x, p, t: sde.Event(p.base * np.exp(p.link * x.size))
    """

    # As a variable, it is the time of the next event. Its location is the state in which the hazard adds up.
    is_survival = True

    def __init__(self, hazard: Any, *, repeats: bool = False) -> None:
        self.hazard, self.repeats = expression(hazard), bool(repeats)
        super().__init__(ZERO, not_negative("hazard", self.hazard))
        self.arguments = {"hazard": self.hazard} | ({"repeats": expression(1)} if repeats else {})

    def rejects(self, dv: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, str]:
        is_known = ((dv == 0) & (side == 0)) | ((dv == 1) & (side != ABOVE))
        return ~is_known, "1 for an event and 0 for none, with CENS=1 only on an event that lay before its row"

    def sides(self, dv: np.ndarray, side: np.ndarray) -> np.ndarray:
        return np.where((dv == 0) & (side == 0), ABOVE, side)

    def log_density(self, y: Expr) -> Expr:
        return call("log", self.hazard) - self.location

    def log_at_most(self, y: Expr) -> Expr:
        return call("log", -call("expm1", -self.location))

    def log_above(self, y: Expr) -> Expr:
        return -self.location

    def quantile(self, u: Expr) -> Expr:
        """One time says nothing alone: see `simulation.events`."""
        return ZERO

    def fitted(self) -> Expr:
        return self.hazard

    def peak(self, y: Expr) -> None:
        return None

    def smoothed(self) -> Self:
        smoothed = copy.copy(self)
        smoothed.hazard = self.hazard + FAINT
        return smoothed


IN_AN_INTERVAL = BELOW  # the CENS of an event that lay before its row
