"""When the sturdy search has done enough, and how much more it should do until then."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .chart import Chart
from .design import Design
from .measure import MC_ERROR_ALLOWED, NEAR
from .objective import Objective
from .surface import Top

# Relative errors of a standard error. At the last, its curvature is within 1.5 of its own errors of 0.
SE_ERROR_WANTED, SE_ERROR_ALLOWED, HARDLY_BENT = 0.1, 0.25, 1 / 3
NEAR_EDGE = 2.5  # the factor on the errors wanted there, where an error in a variance is a far smaller one in an SD
# For each parameter, in likelihoods with a standard error of 0.1: past the first, standard errors may be rougher.
PATIENCE, GIVING_UP = 1.5, 100
# Errors within FAIR times those wanted have to do, if IN_VAIN times the work has left them so: they are not noise.
FAIR, IN_VAIN = 1.8, 3.3
NO_NOISE = 1e-5  # a variance


class Summit(NamedTuple):
    """Where a round's climb ended."""

    chart: Chart
    theta: np.ndarray
    top: Top
    doubts: Callable[[], np.ndarray]  # see `doubts_of_bounds`
    may_be_rough: np.ndarray  # by parameter: if an interval of two standard errors passes its edge

    def is_near_edge(self, standard_errors: float = 1) -> np.ndarray:
        return (abs(self.chart.u(self.theta) - self.chart.bounds) < standard_errors * self.top.se).any(axis=0)

    @property
    def roughness(self) -> np.ndarray:
        """The relative error of each standard error; 0 if its interval is as wide as the range, so not too narrow."""
        (low, high), se = self.chart.limits, self.top.se * self.chart.slopes(self.theta)
        return self.top.se_error * (4 * se < high - low) * ~(self.may_be_rough & self.is_near_edge(2))


@dataclass
class Arrival:
    """It is told of each round."""

    design: Design
    has_arrived: bool = False
    more: float = 0  # the effort for the next round, as a share of that nearby
    unsure: np.ndarray | None = None  # by parameter
    _errors: np.ndarray | float = math.inf  # in the last round
    _moved: float = 0
    _fair_at: float = math.inf  # the work by which they were first fair

    def note(self, objective: Objective, summit: Summit, moved: float) -> None:
        """`moved` is the longest step of any parameter, in its standard errors."""
        top, wanted = summit.top, self._wanted(objective, summit.is_near_edge())
        found = np.array([top.mc_se / top.se, top.se_error])
        # Errors that have fallen faster than the points have grown owe that to luck.
        excess = (np.maximum(found, self._errors / (1 + max(self.more, 0.3))) / wanted).max(axis=0)
        roughness = summit.roughness.max() / SE_ERROR_ALLOWED
        if excess.max() <= FAIR:
            self._fair_at = min(self._fair_at, self.design.work)
        is_in_vain = excess.max() <= FAIR and self.design.work > IN_VAIN * self._fair_at
        stride = max(moved, self._moved / 2)  # on a bent ridge, one short step is no arrival
        self.has_arrived = (max(excess.max(), roughness) <= 1 or is_in_vain) and stride < NEAR * objective.thrift**2
        is_near = moved < 2 * NEAR + 2 * found[0].max()
        self.more = float(np.clip(max((found / wanted).max(), roughness) ** 2 - 1, 0.2, 0.6)) * is_near
        self.unsure, self._errors, self._moved = excess >= min(excess.max(), 1), found, moved

    @property
    def is_hopeless(self) -> bool:
        return self.design.work > 2 * GIVING_UP * self.design.care**2 and self.design.bend_variance > NO_NOISE

    def _wanted(self, objective: Objective, is_near_edge: np.ndarray) -> np.ndarray:
        """(2, parameter): the Monte Carlo errors of the estimate and of its standard error, in standard errors."""
        roughly = np.clip(math.sqrt(self.design.work / PATIENCE), 1, 3)
        both = np.array([[MC_ERROR_ALLOWED * objective.haste], [SE_ERROR_WANTED * roughly]])
        thrift = objective.thrift if self.design.work < GIVING_UP else 1
        return both * np.where(is_near_edge, NEAR_EDGE, 1) * thrift / self.design.care
