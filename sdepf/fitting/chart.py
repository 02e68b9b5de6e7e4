"""Coordinates in which the log-likelihood stays nearly quadratic for a standard error or two, even near an edge.

A well determined positive parameter gets its logarithm. A weakly determined one is shifted first, so that its edge is
a finite bound. An SD counts by its square, in which the likelihood still has a slope at 0.
"""

from dataclasses import dataclass

import numpy as np

from ..model import Model, roles

WIDEST_LOG, NEARLY_LINEAR = 0.5, 0.05  # standard errors of a logarithm
SHORT_OF_EDGE = 0.08  # in standard errors: a filter cannot weigh a measurement whose SD is 0


def powers_of(model: Model) -> np.ndarray:
    """By position in θ: 2 if the likelihood is even in it, else 1."""
    population = model.population
    even = roles.all_scales(model) - {population.omegas[k] for pair in population.correlations.values() for k in pair}
    lows = [population.parameters[name].scale for name in population.names]
    return np.array([2 if j in even and (each.low, each.high) == (0, np.inf) else 1 for j, each in enumerate(lows)])


@dataclass(frozen=True)
class Chart:
    """For the parameters at some `positions`, with w each one's power: ``u = log(w - low) - log(high - w)``.

    A term is left out if its end is infinite, and without either u is w. The ends lie at or beyond the range's own.
    """

    theta: np.ndarray  # gives the other positions
    positions: list[int]
    powers: np.ndarray
    ends: np.ndarray  # (2, position)
    limits: np.ndarray  # of w, likewise

    @classmethod
    def around(
        cls, model: Model, theta: np.ndarray, positions: list[int], se: np.ndarray, widest: float = WIDEST_LOG
    ) -> "Chart":
        """Given the standard errors of w."""
        population, powers = model.population, powers_of(model)[positions]
        scales = [population.parameters[population.names[j]].scale for j in positions]
        edges = np.array([(each.low, each.high) for each in scales], float).reshape(-1, 2).T
        room = abs(theta[positions] ** powers - edges).min(axis=0)
        outward = np.array([[-1], [1]]) * np.maximum(se / widest - room, 0)
        short = np.minimum(SHORT_OF_EDGE * se, room) * np.isin(positions, roles.measurement_scales(model))
        return cls(theta, positions, powers, edges + outward, edges + [[1], [0]] * short)

    def _link(self, w: np.ndarray) -> np.ndarray:
        (low, high), (has_low, has_high) = self.ends, np.isfinite(self.ends)
        with np.errstate(all="ignore"):
            u = np.where(has_low, np.log(w - low), 0) - np.where(has_high, np.log(high - w), 0)
        return np.where(has_low | has_high, u, w)

    def u(self, thetas: np.ndarray) -> np.ndarray:
        return self._link(thetas[..., self.positions] ** self.powers)

    @property
    def bounds(self) -> np.ndarray:
        """Of u."""
        return self._link(self.limits)

    def thetas(self, u: np.ndarray) -> np.ndarray:
        """At the nearest u that is within the bounds."""
        (low, high), (has_low, has_high), (least, most) = self.ends, np.isfinite(self.ends), self.bounds
        with np.errstate(all="ignore"):
            between = low + (high - low) / (1 + np.exp(-u))
            w = np.select([has_low & has_high, has_low, has_high], [between, low + np.exp(u), high - np.exp(-u)], u)
        w = np.select([u <= least, u >= most], list(self.limits), w.clip(*self.limits))
        thetas = np.tile(self.theta, (*u.shape[:-1], 1))
        thetas[..., self.positions] = w ** (1 / self.powers)
        return thetas

    def slopes(self, theta: np.ndarray) -> np.ndarray:
        """dw / du."""
        by_w = (1 / abs(theta[self.positions] ** self.powers - self.ends)).sum(axis=0)
        return 1 / np.where(by_w > 0, by_w, 1)


def power_slopes(model: Model, theta: np.ndarray, positions: list[int]) -> np.ndarray:
    """dw / dθ."""
    return np.where(powers_of(model)[positions] == 2, 2 * theta[positions], 1)
