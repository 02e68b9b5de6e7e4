"""Likelihoods in *stars*: at a centre, and at a point to either side of it along each of some axes.

A star's filters share their random numbers, so most of their error cancels in the gains. Stars are independent.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..estimator import Differences, Noise
from .chart import Chart
from .objective import Objective
from .surface import ABYSS, Errors

NOISIEST = 0.45  # a gain's standard error
NOISIEST_UNIT = 0.2  # of one unit's own log-likelihood: with more, the logarithm's bias would matter
LEAST_VARIANCE = 1e-7
LEVEL_VARIANCE = 4.0  # the least of what a star's values have in common: so large that only its gains count
MOST_EFFORT = 256
MOST_SKEW = 0.7  # the difference of two opposite falls, over their sum
INNER_RING = 0.6  # of the radius: two rings tell a slope from a cubic term


class Stars(NamedTuple):
    thetas: np.ndarray  # (star, point, names): the centre, the points to one side, and those to the other
    values: np.ndarray  # (star, point)
    covariances: np.ndarray  # (star, point, point): of the gains, by their own replicates
    variances: np.ndarray  # (star,): of the centre's value
    efforts: np.ndarray  # (star,): in runs of the search's settings
    unit_variances: np.ndarray  # (star, unit): see `Differences`

    @classmethod
    def none(cls, names: int, dim: int, units: int) -> "Stars":
        size = 2 * dim + 1
        shapes = (size, names), (size,), (size, size), (), (), (units,)
        return cls(*(np.zeros((0, *shape)) for shape in shapes))

    @classmethod
    def one(cls, *fields: np.ndarray | float) -> "Stars":
        return cls(*(np.array([each]) for each in fields))

    @property
    def dim(self) -> int:
        return int(self.values.shape[1] // 2)

    def joined(self, *others: "Stars") -> "Stars":
        return Stars(*map(np.concatenate, zip(self, *others, strict=True)))

    def take(self, which: np.ndarray) -> "Stars":
        return Stars(*(each[which] for each in self))

    @property
    def bend_variances(self) -> np.ndarray:
        """(star,): of the mean gain at two opposite points. Noise that is linear in θ has no part in it."""
        opposite = np.diagonal(self.covariances[:, 1:, 1:], self.dim, axis1=1, axis2=2)
        own = np.diagonal(self.covariances[:, 1:, 1:], axis1=1, axis2=2)
        return np.maximum((own.mean(axis=1) + opposite.mean(axis=1)) / 2, LEAST_VARIANCE)

    def errors(self, which: np.ndarray) -> Errors:
        """Of the values at which this (star, point) is true."""
        same = np.eye(self.values.shape[1])
        opposite = block_diag(0, np.roll(same[1:, 1:], self.dim, axis=0))
        kinds = np.array([block_diag(0, same[1:, 1:]), opposite, block_diag(0, 1 - same[1:, 1:]) - opposite])
        # A point's own variance is noisy, and is large just when its value is far off. So a star's are averaged.
        counts = np.einsum("si,sj,kij->sk", np.isfinite(self.values), np.isfinite(self.values), kinds)
        means = np.einsum("sij,kij->sk", self.covariances, kinds) / np.maximum(counts, 1)
        averaged = np.einsum("sk,kij->sij", means, kinds)
        averaged += np.maximum(self.covariances - 3 * averaged, 0) * same
        common = LEVEL_VARIANCE * np.maximum(self.variances, 1)[:, None, None] + LEAST_VARIANCE * same
        kept = np.ix_(which.ravel(), which.ravel())
        return Errors(*(block_diag(*(each + common))[kept] for each in (averaged, self.covariances)))

    def lean(self, chart: Chart, metric: np.ndarray) -> np.ndarray:
        """Along the first star's most lopsided axis, in units of the `metric`: see `unskewed`."""
        [x], [distances] = self.around(chart, chart.u(self.thetas[0, 0]), metric)
        x, [values] = np.where(np.isfinite(distances)[:, None], x, 0), self.values
        (ahead, behind), falls = np.split(x[1:], 2), (values[0] - values[1:]).clip(0.01, ABYSS).reshape(2, -1)
        is_whole = np.linalg.norm(ahead + behind, axis=1) < 0.1 * np.linalg.norm(ahead, axis=1)  # no edge cut it short
        skews = (falls[1] - falls[0]) / falls.sum(axis=0) * is_whole
        k = abs(skews).argmax()
        return skews[k].clip(-MOST_SKEW, MOST_SKEW) * ahead[k] / (ahead[k] @ ahead[k] + 1e-300)

    def around(self, chart: Chart, centre: np.ndarray, metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's place in units of the `metric`, and its distance; infinite if it is of no use."""
        with np.errstate(invalid="ignore"):
            x = (chart.u(self.thetas) - centre) @ np.linalg.inv(metric).T
            distances = np.linalg.norm(x, axis=2)
        return x, np.where(np.isfinite(distances) & np.isfinite(self.values), distances, np.inf)


def rays(axes: np.ndarray) -> np.ndarray:
    """The shifts of a star's points, given its axes as rows."""
    return np.vstack([np.zeros(axes.shape[1]), axes, -axes])


def turned(dim: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """The shifts for `count` stars with randomly turned axes, on two rings within a radius of 1."""
    frames = np.linalg.qr(rng.standard_normal((count, dim, dim)))[0]
    return np.array([rays(each * ring) for each, ring in zip(frames, np.resize([1, INNER_RING], count), strict=True)])


def evaluated(objective: Objective, thetas: np.ndarray, effort: int = 1) -> Stars:
    """One star, with this `effort`, or more if its gains would say too little."""
    allowed, units = np.array([objective.admits(each) for each in thetas]), len(objective.estimator.ids)
    if not allowed[0] or (found := objective.differences(thetas[allowed], Noise.COMMON)) is None:
        return Stars.one(thetas, np.full(len(thetas), -np.inf), np.zeros((len(thetas),) * 2), 1.0, 0, np.zeros(units))
    found.extend(0 if found.is_exact else min(effort, MOST_EFFORT) - 1)
    while found.effort < MOST_EFFORT and not objective.meter.is_spent:
        in_gains = np.median((found.deviations()[:, 1:] ** 2).sum(axis=0)) if allowed[1:].any() else 0
        if not (short := max(in_gains / NOISIEST**2, found.variances()[0] / units / NOISIEST_UNIT**2)) > 1.4:
            break
        found.extend(math.ceil(found.effort * min(short - 1.2, 3)))
    return star_of(thetas, found, allowed)


def star_of(thetas: np.ndarray, found: Differences, allowed: np.ndarray) -> Stars:
    """`found` is at the `allowed` θ."""
    values, covariance = np.full(len(thetas), -np.inf), np.zeros((len(thetas), len(thetas)))
    values[allowed] = found.values() + found.variances() / 2
    deviations = found.deviations() * np.isfinite(values[allowed])  # a likelihood of zero is left out
    covariance[np.ix_(allowed, allowed)] = deviations.T @ deviations
    variance = max(found.variances()[0], LEAST_VARIANCE)
    return Stars.one(thetas, values, covariance, variance, found.effort, found.unit_variances())
