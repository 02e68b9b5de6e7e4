"""Maxima at the edge of a parameter's range, such as an SD of 0.

No step on a log scale arrives there, so the edge is tried outright, and later every way back in.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..errors import listed
from ..estimator import Noise
from ..model import roles
from .coordinates import Coordinates
from .objective import Objective
from .quadratic import Quadratic
from .search import Search
from .spreads import other_spreads

RUNGS = 2.0 ** np.array([-24, -20, -17, -14, -11, -8, -6, -5, -4, -3, -2, -1, 0, 1, 2, 4, 6, 8, 11, 14])
FEW_RUNGS = 2.0 ** np.array([-4, -2.5, -1.5, -0.5, 0.5])  # where each costs a filter of its own
ELSEWHERE = np.array([-16, -8, 0, 8, 16])  # from the start, in first guesses of a standard error
STRIDES = np.array([0.5, 1, 1.5, 2, 3, 4, 6, 9])  # on a log or logit scale
# Gains in log-likelihood too small to leave the edge for. The second is that of a move by 0.2 SE.
NEGLIGIBLE_IF_EXACT, NEGLIGIBLE = 1e-4, 0.02
SLIGHT = 0.1  # of those
NO_CHANGE, NO_DIGIT = 1e-6, 1e-9
MOST_EFFORT = 32
NEARER = 1 / 30  # of the way: where the edge itself has no density, as with a measurement SD, this stands in for it
CLOSER = np.array([1 / 2, 1 / 4])  # of such a stand-in
ALIGNED = 0.95  # the correlation with which an effect is brought back


class Gains(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    margin: float  # a gain that is negligible


def gains_from(
    objective: Objective, theta: np.ndarray, others: np.ndarray, noise: Noise, sign: float = 1, most: int = MOST_EFFORT
) -> Gains:
    """Measured until it is clear whether one of the `others` beats θ by `sign` times the margin."""
    allowed = np.array([objective.admits(each) for each in others])
    found = objective.differences(np.vstack([theta, others[allowed]]), noise)
    value, error = np.full(len(others), -np.inf), np.zeros(len(others))
    while found is not None:
        margin = NEGLIGIBLE_IF_EXACT if found.is_exact else NEGLIGIBLE
        value[allowed], error[allowed] = found.gains()[1:], np.linalg.norm(found.deviations(), axis=0)[1:]
        is_clear = (value - 2.5 * error > sign * margin).any() or (value + 2.5 * error <= sign * margin).all()
        if is_clear or found.effort >= most:
            return Gains(value, error, margin)
        found.extend(found.effort)
    return Gains(value, error, NEGLIGIBLE)


def with_values(theta: np.ndarray, j: int, values: np.ndarray) -> np.ndarray:
    return np.where(np.arange(len(theta)) == j, values[:, None], theta)


def ladder(search: Search, j: int, rungs: np.ndarray) -> np.ndarray:
    """θ with its j-th, which is at or near an edge, at these multiples of the start's distance from that.

    If it is pinned short of the edge, that is added as a variance would be, so that the lowest rungs show its slope.
    """
    scale = search.population.parameters[search.population.names[j]].scale
    edge = scale.nearest_edge(search.theta[j])
    away = np.hypot((search.start[j] - edge) * rungs, (search.theta[j] - edge) * (j in search.pinned))
    values = edge + np.copysign(away, search.start[j] - edge)
    return with_values(
        search.theta, j, values[(values > scale.low) & (values < scale.high) & (values != search.theta[j])]
    )


def with_partners(search: Search, thetas: np.ndarray, j: int) -> np.ndarray:
    """If the j-th is the SD of an effect: the `thetas`, with that effect nearly a multiple of each that it may be."""
    population, variants = search.population, []
    term = population.omegas.index(j) if j in population.omegas else None
    where = {pair: population.names.index(name) for name, pair in population.correlations.items()}
    where |= {pair[::-1]: position for pair, position in where.items()}
    own = {other: position for (one, other), position in where.items() if one == term and position in search.free}
    for partner, sign, theta in itertools.product(own, (ALIGNED, -ALIGNED), search.partial.to_theta(thetas)):
        for other, position in own.items():
            theta[position] = sign * (theta[where[partner, other]] if (partner, other) in where else other == partner)
        if theta[population.omegas[partner]] and population.admits(theta):
            variants.append(search.partial.from_theta(theta))
    return np.array(variants).reshape(-1, thetas.shape[1])


def ways_in(search: Search, j: int, rungs: np.ndarray) -> np.ndarray:
    """From the edge at which the j-th is pinned."""
    alone = ladder(search, j, rungs)
    return np.vstack([alone, with_partners(search, alone[::2], j)])


def ways_in_elsewhere(search: Search, j: int) -> np.ndarray:
    """Likewise, at other values of each parameter that an edge has switched off, such as the rate of a noise.

    That was left wherever it happened to be, and the edge may be a maximum only there.
    """
    off = Coordinates(search.population, tuple(sorted(search.inert - set(search.population.omegas))))
    shifts = np.kron(ELSEWHERE[:, None], np.diag(off.first_guess(search.start)))
    alone = np.where(np.isin(np.arange(len(search.theta)), off.free), search.start, ladder(search, j, FEW_RUNGS[::2]))
    return np.array([off.moved(theta, shifts) for theta in alone]).reshape(-1, len(search.theta))


def changes_nothing(gains: np.ndarray) -> bool:
    finite = np.isfinite(gains)
    return bool(finite[: (len(gains) + 1) // 2].all() and (abs(gains[finite]) < NO_CHANGE).all())


def find_inert(search: Search, objective: Objective, positions: Iterable[int]) -> None:
    """Note those of these parameters that change not a digit of the likelihood, on the same random numbers."""
    coordinates = Coordinates(search.population, tuple(j for j in positions if j in search.active))
    others = coordinates.moved(search.theta, np.diag(coordinates.first_guess(search.theta)))
    found = objective.differences(np.vstack([search.theta, others])) if coordinates.free else None
    if found and (unchanged := abs(found.gains_by_unit()[:, 1:]).max(axis=0) < NO_DIGIT).any():
        search.inert = search.inert | set(np.compress(unchanged, coordinates.free).tolist())


def back_from_edge(search: Search, pilot: Objective, positions: Iterable[int]) -> None:
    """No filter can weigh a measurement whose SD is 0. So go back to where the `pilot` has only just begun to fall."""
    for j in positions:
        others = ladder(search, j, RUNGS)
        falls = np.flatnonzero(gains_from(pilot, search.theta, others, Noise.REPLAYED, most=1).value < -NEGLIGIBLE)
        search.move(others[falls[0] if falls.size else 0])


def come_in(search: Search, theta: np.ndarray) -> None:
    """Move to a θ at which some parameters have left their edges."""
    search.pinned = {j for j in search.pinned if np.isclose(theta[j], search.theta[j], rtol=1e-8, atol=0)}
    search.inert, search.problem = set(), None
    search.move(np.where(np.isin(np.arange(len(theta)), list(search.pinned)), search.theta, theta))


@dataclass
class Boundary:
    """For one run of Newton's method."""

    search: Search
    objective: Objective
    releases: Counter[int] = field(default_factory=Counter)
    respreads: int = 0
    has_leapt: bool = False  # whether the last release went so far that the curvature is unknown

    def pin(self, local: Quadratic) -> bool:
        """Near the top, move a weakly determined parameter to its edge if that is as good. The second time, at it."""
        search, coordinates = self.search, self.search.coordinates
        weak = coordinates.bounded & (local.se > 0.5) & (local.step * coordinates.outward(search.theta) > -0.1)
        near = [2, 0.25, 0]
        positions = [
            j for j in np.compress(weak, coordinates.free).tolist() if local.length < near[min(self.releases[j], 2)]
        ]
        model = self.objective.estimator.study.model
        if not positions:
            return False
        edges = np.tile(search.theta, (len(positions), 1))
        for theta, j in zip(edges, positions, strict=True):
            theta[j] = coordinates.scales[coordinates.free.index(j)].nearest_edge(theta[j])
        found = gains_from(self.objective, search.theta, edges, Noise.REPLAYED, sign=-1)
        if (no_density := (found.value == -np.inf) & np.isin(positions, roles.measurement_scales(model))).any():
            edges[no_density] += NEARER * (search.theta - edges[no_density])
            found = gains_from(self.objective, search.theta, edges, Noise.REPLAYED, sign=-1)
        best = int((found.value - found.error).argmax())
        if not found.value[best] - found.error[best] > -found.margin / 2:
            return False
        search.pinned.add(positions[best])
        search.move(edges[best])
        find_inert(search, self.objective, search.active)
        return True

    def release(self) -> bool:
        """Look for better values of what is at an edge, or so near one that its link scale has gone flat."""
        search, coordinates, known = self.search, self.search.coordinates, self.search.precision
        flat = np.compress(known.flat & coordinates.bounded, coordinates.free).tolist() if known else []
        self.has_leapt = self._respread(flat)
        if self.has_leapt or self._close_in():
            return True
        for j in sorted(search.pinned - search.idle) + [j for j in flat if self.releases[j] < 2]:
            others = ways_in(search, j, RUNGS) if j in search.pinned else ladder(search, j, RUNGS)
            is_first = not (self.releases[j] or j in flat)
            found = gains_from(self.objective, search.theta, others, Noise.REPLAYED, sign=SLIGHT if is_first else 1)
            if j in search.pinned and changes_nothing(found.value):
                # Its own edge may have hidden the way back in for the others.
                search.theta = with_values(search.theta, j, search.start[[j]])[0]
                search.inert.add(j)
                return self.release()
            # With the others held, the gain can be far less than it will be once they follow. So any counts, once.
            least = NO_CHANGE if is_first else found.margin
            # The slightest must be beyond doubt; and a pilot, which gives no verdict, is slower to move.
            doubt = np.where(found.value > found.margin * (1 if self.objective.is_rough else SLIGHT), 1, 4)
            if (sure := found.value - doubt * found.error).max() > least:
                search.pinned -= search.inert
                come_in(search, others[sure.argmax()])
                self.releases[j] += 1
                return True
        if known and flat and max(self.releases[j] for j in flat) < 2:
            self.releases.update(flat)
            self.has_leapt = self._leave_plateau(known.root / coordinates.slopes(search.theta)[:, None])
        if search.inert and search.pinned <= search.inert and not self.has_leapt:
            search.problem = does_not_depend(search)
        return self.has_leapt

    def _close_in(self) -> bool:
        """A measurement SD that is pinned short of 0 goes nearer, for as long as that gains."""
        search, model = self.search, self.objective.estimator.study.model
        for j in sorted(search.pinned.intersection(roles.measurement_scales(model), np.flatnonzero(search.theta))):
            others = with_values(search.theta, j, search.theta[j] * CLOSER)
            found = gains_from(self.objective, search.theta, others, Noise.REPLAYED, sign=2)
            if (sure := found.value - found.error).max() > 2 * NEGLIGIBLE:
                search.move(others[sure.argmax()])
                return True
        return False

    def _respread(self, flat: list[int]) -> bool:
        search, population = self.search, self.search.population
        spreads = {*population.omegas, *map(population.names.index, population.correlations)}
        if not (population.blocks and spreads & {*search.pinned, *flat}) or self.respreads >= 2:
            return False
        value, error = self.objective.fresh_value(search.theta)
        others = other_spreads(search, self.objective)
        sure = [each - 3 * math.hypot(error, its_error) for each, its_error in map(self.objective.fresh_value, others)]
        if is_better := max(sure, default=-math.inf) > value + NEGLIGIBLE:
            come_in(search, others[np.argmax(sure)])
            self.respreads += 1
        self.objective.forget_places()
        return is_better

    def _leave_plateau(self, root: np.ndarray) -> bool:
        """Go far along the flattest direction, as when a rate so high that the noise is white has been reached."""
        search, coordinates = self.search, self.search.coordinates
        direction = root[:, abs(root[coordinates.bounded]).max(axis=0).argmax()]
        direction = direction / abs(direction[coordinates.bounded]).max()
        others = coordinates.moved(search.theta, np.append(STRIDES, -STRIDES)[:, None] * direction)
        found = gains_from(self.objective, search.theta, others, Noise.REPLAYED)
        if is_better := bool((sure := found.value - found.error).max() > NEGLIGIBLE):
            search.move(others[sure.argmax()])
        return is_better


def does_not_depend(search: Search) -> str:
    return f"the likelihood does not depend on {listed(search.names(search.inert))}. Fix them"
