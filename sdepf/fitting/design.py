"""Where the sturdy search takes its likelihoods, and what it keeps of them."""

import math
from typing import NamedTuple

import numpy as np

from ..estimator import Noise
from .chart import Chart
from .objective import Objective

NOISIEST = 0.45  # a point's standard error: with more, the logarithm's bias would matter
LEAST_VARIANCE = 1e-4
STEP_BIAS = 0.1
MOST_EFFORT = 256
INNER_RING = 0.62  # of the radius: two rings tell a slope from a cubic term


class Points(NamedTuple):
    thetas: np.ndarray
    values: np.ndarray
    variances: np.ndarray
    plans: np.ndarray  # a number for the settings that each was run with

    @classmethod
    def none(cls, names: int) -> "Points":
        return cls(np.zeros((0, names)), *np.zeros((3, 0)))

    def joined(self, other: "Points") -> "Points":
        return Points(*map(np.concatenate, zip(self, other, strict=True)))

    def noise(self, which: np.ndarray) -> np.ndarray:
        """The covariance of some of the values. Those with the same settings share the bias of their steps."""
        return np.diag(self.variances[which]) + STEP_BIAS**2 * (self.plans[which] == self.plans[which, None])

    def around(self, chart: Chart, centre: np.ndarray, metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each one's place in units of the `metric`, and its distance; infinite if it is of no use."""
        with np.errstate(invalid="ignore"):
            x = (chart.u(self.thetas) - centre) @ np.linalg.inv(metric).T
            distances = np.linalg.norm(x, axis=1)
        return x, np.where(np.isfinite(distances) & np.isfinite(self.values), distances, np.inf)


def rings(dim: int, count: float, rng: np.random.Generator) -> np.ndarray:
    """About `count` points: opposite pairs along randomly turned axes, on two rings within a radius of 1."""
    frames = np.linalg.qr(rng.standard_normal((max(round(count / (2 * dim)), 2), dim, dim)))[0]
    half = np.vstack(list(frames * np.resize([1, INNER_RING], len(frames))[:, None, None]))
    return np.vstack([half, -half])


def evaluated(objective: Objective, thetas: np.ndarray, variance: float = math.inf, plan: int = 0) -> Points:
    """Each on noise of its own, with about this `variance` or less. The first θ places the nodes."""
    allowed = np.array([objective.admits(each) for each in thetas])
    values, variances = np.full(len(thetas), -np.inf), np.ones(len(thetas))
    if (found := objective.differences(thetas[allowed], Noise.SEPARATE)) is None:
        return Points(thetas, values, variances, np.full(len(thetas), plan))
    wanted = np.clip(variance, LEAST_VARIANCE, NOISIEST**2)
    while (short := np.median(found.variances()) / wanted) > 1.4 and found.effort < MOST_EFFORT:
        if objective.meter.is_spent:
            break
        found.extend(math.ceil(found.effort * min(short - 1.2, 3)))
    own = found.variances()
    values[allowed] = found.values() + own / 2
    # A point's own variance is itself noisy; and where it is large, so is the doubt about the logarithm's bias.
    variances[allowed] = np.maximum(
        (own + 2 * np.median(own)) / 3 + np.maximum(own - np.median(own), 0) ** 2, LEAST_VARIANCE
    )
    variances[~np.isfinite(values)] = 1  # a likelihood of zero has no spread, but is no precise point
    return Points(thetas, values, variances, np.full(len(thetas), plan))
