"""The last word on a maximum, by a check that shares nothing with the search.

It has its own random numbers and its own search for the modes, and every θ has filters of its own. A standard error or
so away, the likelihood must fall as the curvature says; and from a boundary no way in may lead up.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..estimator import Noise
from .boundary import FEW_RUNGS, RUNGS, gains_from, ways_in, ways_in_elsewhere
from .causes import rises_for_ever
from .objective import Objective
from .probe import DISTANCES, LEVEL, Look, Probe
from .ridges import crest_from_edge, tied_to_the_vague
from .search import Search

BEYOND = np.array([3.0, 8.0])  # standard errors: where a side that has not fallen is looked at again
HIGHER, NOT_LOWER = 0.15, -0.2  # gains in log-likelihood


class Doubt(NamedTuple):
    reason: str
    higher: np.ndarray | None = None  # a θ that is
    uphill: np.ndarray | None = None  # one toward which the likelihood rises, though it may have fallen again


@dataclass
class Check:
    search: Search
    objective: Objective

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.search, self.objective)

    @cached_property
    def _widest(self) -> Look:
        return self.probe.look(np.arange(len(self.probe.directions)), DISTANCES[0])

    def doubt(self) -> Doubt | None:
        """None if this is a maximum with the search's standard errors. If there is none, the search is told why."""
        return self._on_boundary() or (self._inside() if self.search.active else None)

    def doubt_from_close_by(self) -> Doubt | None:
        """For a search by wide stars, which cannot tell a skewed top from a shoulder on the way up to one."""
        if self.search.problem or not self.search.active:
            return None
        slopes = abs(self._widest.slopes)
        lopsided = [k for k in np.argsort(-slopes).tolist() if slopes[k] > LEVEL]
        # The wide look is noisy, and may show no sign of a shoulder, which is common where a rate is vague.
        weak = tied_to_the_vague(self.search, self.objective.estimator.study.model)
        for k in dict.fromkeys(lopsided[: 1 if self.objective.has_taken_long else None] + weak):
            if (theta := self.probe.uphill(k)) is not None:
                return Doubt(f"fresh likelihoods still slope along {self.probe.names([k])}", uphill=theta)
        return None

    def _on_boundary(self) -> Doubt | None:
        search, objective = self.search, self.objective
        has_particles = objective.has_particles(search.start)
        for j in sorted(search.pinned - search.idle):
            ways = [ways_in(search, j, FEW_RUNGS if has_particles else RUNGS), ways_in_elsewhere(search, j)]
            ways += [crest_from_edge(search, objective, j)] if has_particles and not objective.has_taken_long else []
            if len(others := np.vstack(ways)):
                found = gains_from(objective, search.theta, others, Noise.COMMON, sign=8, most=4)
                if (sure := found.value - 3 * found.error).max() > HIGHER / 3:
                    [name] = search.names([j])
                    return Doubt(f"the likelihood rises as {name} leaves its edge", others[sure.argmax()])
        return None

    def _inside(self) -> Doubt | None:
        search, probe, widest = self.search, self.probe, self._widest
        which = np.arange(len(probe.directions))
        if (known := search.precision) and known.influence is None:  # a slope along a profile is just that
            search.precision = known._replace(influence=(widest.scores[:, : len(search.active)] * known.se).T)
        if self._has_no_maximum():
            return None
        for distance in DISTANCES:
            look = widest if distance == DISTANCES[0] else probe.look(which, distance)
            if (sure := look.gains - 3 * look.errors).max() > HIGHER:
                best = np.unravel_index(sure.argmax(), sure.shape)
                name = probe.names(which[[best[1]]])
                return Doubt(f"fresh likelihoods are higher at another value of {name}", look.thetas[best])
            if look is widest and (level := self._level_directions()).size:
                which = level
                break
            if not (which := which[~look.agrees]).size:
                return None
        return Doubt(f"fresh likelihoods do not fall along {probe.names(which)} as the curvature says")

    def _level_directions(self) -> np.ndarray:
        """Those along which the likelihood does not fall. If that may be noise, they get a look of their own."""
        level = np.flatnonzero(~self._widest.falls)
        if level.size and self._widest.agrees[level].all():
            return level[~self.probe.look(level, DISTANCES[0]).falls]
        return level

    def _has_no_maximum(self) -> bool:
        """Whether the likelihood falls to one side of some parameter, and never to the other."""
        search, probe, look = self.search, self.probe, self._widest
        is_level = (look.gains + 2 * look.errors > NOT_LOWER) & (look.gains < HIGHER + 3 * look.errors)
        is_one_sided = (is_level & ~look.is_cut_short & (look.gains[::-1] < NOT_LOWER))[:, : len(search.active)]
        rising = {}
        for side, k in zip(*np.nonzero(is_one_sided & np.isinf(probe.chart.limits[::-1])), strict=True):
            further = probe.chart.thetas(probe.centre + (1 - 2 * side) * BEYOND[:, None] * probe.directions[k])
            found = gains_from(self.objective, search.theta, further, Noise.COMMON, sign=-5, most=16)
            if (found.value - 2 * found.error > NOT_LOWER).all():
                rising[search.active[k]] = not side
        if rising:
            rises_for_ever(search, self.objective.estimator.study, rising)
        return bool(rising)
