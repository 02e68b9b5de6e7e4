"""Fresh likelihoods to either side of a supposed maximum, beside what its curvature foretells."""

import math
from typing import NamedTuple

import numpy as np

from ..errors import listed
from ..estimator import Noise
from .objective import Objective
from .search import Search
from .stars import Stars, star_of

# In standard errors. What is only a departure from a quadratic fades with the distance, and what is wrong does not.
DISTANCES = (1.3, 0.55, 0.2, 0.06)
OFF_CENTRE = 0.25
BENDS, LEAST_BEND = (0.6, 1.6), 0.2  # of the fall that the curvature foretells; the least is for the furthest look
SLOPE_ERROR, BEND_ERROR, SURE = 0.13, 0.25, 2.5
STIFF = 0.1  # an eigenvalue of the estimates' correlations, under which no profile looks along its axis
MOST_EFFORT = 64
CLOSE_BY = (0.25, 0.06)  # where a slope is measured
LEVEL, STEEP = 0.15, 0.3  # per standard error: a slope that a maximum may have, and one that must not be missed
LEAST_POOL, MOST_POOL = 16, 512  # in runs of the settings, for such a slope


class Look(NamedTuple):
    """At one distance, by direction."""

    thetas: np.ndarray  # (side, direction, names)
    gains: np.ndarray  # (side, direction)
    errors: np.ndarray
    is_cut_short: np.ndarray  # by an edge
    slopes: np.ndarray  # per standard error
    agrees: np.ndarray  # with the curvature, within its errors
    falls: np.ndarray
    scores: np.ndarray  # (unit, direction): the slope over this distance, over the curvature


class Probe:
    """Its `directions` are a standard error long: each parameter's profile, and then any axes that those miss."""

    def __init__(self, search: Search, objective: Objective) -> None:
        assert search.precision
        self.objective, self.theta = objective, search.theta
        self.stars: list[Stars] = []  # all that it has seen
        self._bend_error = 2 * search.precision.se_error.max()
        self.chart, root = search.charted(objective.estimator.study.model, search.widest_log)
        self.centre, self.se = self.chart.u(search.theta), np.linalg.norm(root, axis=1)
        axes, spread, _ = np.linalg.svd(root / self.se[:, None], full_matrices=False)
        self._whiten = (axes / spread).T / self.se
        # A parameter's standard error is the curvature along its profile, whatever that is elsewhere.
        profiles = (axes * spread**2) @ axes.T
        self.directions = np.vstack([profiles, (axes * spread).T[spread**2 < STIFF]]) * self.se
        noise = (self.se / search.precision.se)[:, None] * search.precision.mc_root
        self._slope_noise = np.linalg.norm(self.directions @ self._whiten.T @ self._whiten @ noise, axis=1)
        leaders = abs(self.directions / self.se).argmax(axis=1)
        leaders[: len(root)] = np.arange(len(root))
        self._leaders = np.array(search.names(list(search.active)))[leaders]

    def names(self, which: np.ndarray | list[int]) -> str:
        """Of the parameters that move most along these directions."""
        return listed(list(dict.fromkeys(self._leaders[which].tolist())))

    def look(self, which: np.ndarray, distance: float) -> Look:
        wanted = self.centre + distance * np.multiply.outer([1, -1], self.directions[which])
        thetas = self.chart.thetas(wanted)
        moved = np.linalg.norm((self.chart.u(thetas) - self.centre) @ self._whiten.T, axis=2)
        allowed = np.array([[self.objective.admits(each) for each in side] for side in thetas])
        thetas[~allowed], moved[~allowed] = self.theta, 0
        foretold = moved**2 / 2
        is_cut_short = ~allowed | (wanted != wanted.clip(*self.chart.bounds)).any(axis=2)
        found = self.objective.differences(star := np.vstack([self.theta, *thetas]), Noise.COMMON)
        while True:
            gains = found.gains()[1:].reshape(2, -1) if found else np.full(moved.shape, -np.inf)
            noise = found.deviations()[:, 1:].reshape(-1, *moved.shape) if found else np.zeros((1, *moved.shape))
            with np.errstate(all="ignore"):
                excess = gains + foretold
                slope, bend = (excess[0] - excess[1]) / moved.sum(axis=0), -gains.sum(axis=0) / foretold.sum(axis=0)
                slope_error = np.linalg.norm(noise[:, 0] - noise[:, 1], axis=0) / moved.sum(axis=0)
                bend_error = np.linalg.norm(noise.sum(axis=1), axis=0) / foretold.sum(axis=0)
            agrees = abs(slope) < OFF_CENTRE + SURE * slope_error
            agrees &= (bend > BENDS[0] - SURE * bend_error) & (bend < BENDS[1] + SURE * bend_error)
            falls = ~(bend < LEAST_BEND)
            errors = np.nan_to_num(np.maximum(slope_error / SLOPE_ERROR, bend_error / BEND_ERROR), posinf=0)
            # If dear, the same errors in the gains will do nearer in. A failure to fall is measured more closely.
            error = errors.max() if self.objective.thrift < 1 else np.median(errors) * (distance / DISTANCES[0]) ** 2
            short = (error * (1 if falls.all() else 2)) ** 2
            if not found or short < 1.2 or found.effort >= MOST_EFFORT or self.objective.meter.is_spent:
                ahead, behind = np.split(found.gains_by_unit()[:, 1:] if found else gains.reshape(1, -1), 2, axis=1)
                with np.errstate(all="ignore"):
                    # The curvature is known twice over, and each measure counts by its precision.
                    weight = self._bend_error**2 / (self._bend_error**2 + bend_error**2 + 1e-4)
                    scores = (ahead - behind) / moved.sum(axis=0) / (1 + weight * (bend.clip(*BENDS) - 1))
                errors = np.linalg.norm(noise, axis=0)
                self.stars += [star_of(star, found, np.full(len(star), True))] if found else []
                return Look(thetas, gains, errors, is_cut_short, slope, agrees, falls, scores)
            found.extend(int(np.ceil(found.effort * min(short - 1, 3))))

    def uphill(self, k: int) -> np.ndarray | None:
        """A θ one standard error up the k-th direction, if that slopes. A cubic term would fade nearer in."""
        slope, error = self._slope(k, CLOSE_BY[0])
        if not abs(slope) > self._most_slope(k, error):
            return None
        nearer, error = self._slope(k, CLOSE_BY[1])
        theta = self.chart.thetas(self.centre + np.sign(slope) * self.directions[k])
        return theta if nearer * np.sign(slope) + error > LEVEL and self.objective.admits(theta) else None

    def _most_slope(self, k: int, error: float) -> float:
        """That the search's own Monte Carlo error would explain, with this of its measurement."""
        return max(SURE * math.hypot(self._slope_noise[k], error), LEVEL)

    def _slope(self, k: int, distance: float) -> tuple[float, float]:
        """And its error. It comes from one large pool of runs, since small ones all miss the same rare paths."""
        ends, haste = self.centre + distance * np.outer([-1, 1], self.directions[k]), self.objective.haste
        is_inside = (ends == ends.clip(*self.chart.bounds)).all()
        if not (is_inside and (found := self.objective.differences(thetas := self.chart.thetas(ends), Noise.COMMON))):
            return 0.0, 0.0
        found.extend(0 if found.is_exact else round(LEAST_POOL / haste**2) - 1)
        most = 2 * LEAST_POOL if self.objective.has_taken_long else MOST_POOL / haste**4
        while True:
            slope, error = found.gains()[1] / (2 * distance), float(np.linalg.norm(found.deviations())) / (2 * distance)
            is_open = STEEP - 2 * error < abs(slope) < self._most_slope(k, error)
            if not is_open or found.effort >= most or self.objective.meter.is_spent:
                self.stars.append(star_of(thetas[[0, 1, 1]], found, np.array([True, True, False])))
                return slope, error
            found.extend(found.effort)
