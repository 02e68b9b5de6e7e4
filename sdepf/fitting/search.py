"""Where a search has got to. Every way of searching takes this up, and leaves it further on."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..model import Model
from ..model.population import Population
from .chart import WIDEST_LOG, Chart, power_slopes
from .coordinates import Coordinates
from .correlations import PartialCorrelations


class Precision(NamedTuple):
    """Of the `Search.active` parameters at a maximum, on their natural scales."""

    root: np.ndarray  # a square root of the covariance of the estimates
    mc_root: np.ndarray  # and of their Monte Carlo covariance
    se_error: np.ndarray  # the relative Monte Carlo error of each standard error
    flat: np.ndarray  # whether it moves along a direction that has no curvature to speak of
    influence: np.ndarray | None = None  # (parameter, unit): the covariance times each one's score

    @property
    def se(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1)


@dataclass
class Search:
    """`theta` and `start` hold partial correlations in place of θ's own. The sets are of positions in θ."""

    population: Population
    free: tuple[int, ...]  # to estimate
    partial: PartialCorrelations
    start: np.ndarray
    theta: np.ndarray
    pinned: set[int] = field(default_factory=set)  # at an edge of their range
    inert: set[int] = field(default_factory=set)  # that change nothing while those are
    unbounded: set[int] = field(default_factory=set)  # along which the likelihood rises for ever
    widest_log: float = WIDEST_LOG  # of the `Chart` on which the likelihood is most nearly quadratic
    precision: Precision | None = None
    problem: str | None = None  # why it has not converged

    @classmethod
    def at(cls, population: Population, free: tuple[int, ...], theta: np.ndarray) -> "Search":
        partial = PartialCorrelations(population, free)
        return cls(population, free, partial, partial.from_theta(theta), partial.from_theta(theta))

    @property
    def estimates(self) -> np.ndarray:
        return self.partial.to_theta(self.theta)

    @property
    def idle(self) -> set[int]:
        """What a parameter on its boundary has switched off, such as the correlations of an effect whose SD is 0."""
        population = self.population
        omegas = self.theta[population.omegas]
        pairs = population.correlations.items()
        return self.inert | {population.names.index(name) for name, pair in pairs if not omegas[list(pair)].all()}

    @property
    def active(self) -> tuple[int, ...]:
        still = self.pinned | self.idle
        return tuple(j for j in self.free if j not in still)

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.population, self.active)

    def names(self, positions: np.ndarray | list[int] | set[int]) -> list[str]:
        return [self.population.names[j] for j in sorted(positions)]

    def charted(self, model: Model, widest_log: float) -> tuple[Chart, np.ndarray]:
        """A chart of the active parameters at a maximum, and a square root of their covariance on it."""
        assert self.precision
        active = list(self.active)
        root = power_slopes(model, self.theta, active)[:, None] * self.precision.root
        chart = Chart.around(model, self.theta, active, np.linalg.norm(root, axis=1), widest_log)
        return chart, root / chart.slopes(self.theta)[:, None]

    def restart(self) -> None:
        self.theta, self.pinned, self.inert, self.unbounded = self.start, set(), set(), set()
        self.precision = self.problem = None

    def move(self, theta: np.ndarray) -> None:
        """An effect that vanishes loses its correlations, or their partial ones would confine the others."""
        before, self.theta, self.precision = self.idle, theta, None
        if vanished := sorted((self.idle - before - self.inert) & set(self.free)):
            estimates = self.estimates
            estimates[vanished] = 0
            if self.population.admits(estimates):
                kept = np.isin(np.arange(len(theta)), list(self.pinned - self.idle))
                self.theta = np.where(kept, theta, self.partial.from_theta(estimates))
                self.pinned -= set(vanished)

    def distance_from(self, theta: np.ndarray) -> float:
        """The largest difference from `theta`, in standard errors; infinite if there are none."""
        moved, active = abs(self.theta - theta), list(self.active)
        if self.precision is None or np.delete(moved, active).any():
            return np.inf
        return float((moved[active] / self.precision.se).max(initial=0))
