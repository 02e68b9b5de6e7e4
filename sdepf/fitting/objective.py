"""The function that a search maximises."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from ..deadline import check_time
from ..errors import NoSteadyState
from ..estimator import Batch, Differences, Level, Noise, Scores, Settings, Tangents
from ..inner.workers import RECORD_WORK
from ..tuning import step_counts

NOTICEABLE = 3e9  # steps of a bootstrap particle with one state: some seconds
JUMP_WORK = 12  # of those, for each kind of jump in a step
MOST_HASTE = 1.4
LONG = 2  # the root of a number of such waits: some tens of seconds
TANGENT = 1e-4  # the length over which θ's own maps are differenced, in first guesses of a standard error


@dataclass
class Meter:
    """Particle-steps spent, against a limit."""

    limit: float = math.inf
    spent: int = 0
    problem: ClassVar[str] = "it reached its limit on work, ten times the likelihood's cost_limit"

    def add(self, cost: int) -> None:
        self.spent += cost
        check_time()  # a user's own inner method runs no kernel

    @property
    def is_spent(self) -> bool:
        return self.spent > self.limit

    @contextlib.contextmanager
    def allowing(self, work: float) -> Iterator[None]:
        """Only so much more, for a while."""
        before, self.limit = self.limit, min(self.limit, self.spent + work)
        try:
            yield
        finally:
            self.limit = before


@dataclass
class Objective:
    """A likelihood at fixed settings. Every use draws fresh noise from `seed`.

    Where a result is None, some θ is one that the model cannot have.
    """

    estimator: Level
    settings: Settings
    seed: int
    purpose: str
    meter: Meter
    to_theta: Callable[[np.ndarray], np.ndarray] = np.asarray  # from the vector that callers work with
    trusts_pilot: bool = True
    is_rough: bool = False  # whether it is only to get near the maximum
    unit_variances: np.ndarray | None = None  # if known, effort is shared out by them
    _draws: Iterator[int] = field(default_factory=itertools.count)
    _modes: list[Batch] = field(default_factory=list)  # the pilot's, at the latest θ
    _places: list[Batch] = field(default_factory=list)  # and where the nodes went from there

    def _fresh_keys(self) -> np.ndarray:
        return self.estimator.keys(self.seed, f"{self.purpose} {next(self._draws)}")

    def admits(self, theta: np.ndarray) -> bool:
        return self.estimator.study.model.population.admits(self.to_theta(theta))

    def has_particles(self, thetas: np.ndarray) -> bool:
        inners = {inner for inner, _ in self.settings.values()}
        return any(inner.particle_count(self.estimator.study, self.to_theta(thetas)) for inner in inners)

    @property
    def thrift(self) -> float:
        """Under 1 while the work so far is too little to notice, when errors may as well be that much smaller."""
        return float(np.clip(self._root_of_work, 0.4, 1))

    @property
    def haste(self) -> float:
        """Over 1 once a search with no sound guide is long. Halving an error would take four times the wait."""
        return 1.0 if self.trusts_pilot else float(np.clip(self._root_of_work, 1, MOST_HASTE))

    @property
    def has_taken_long(self) -> bool:
        return self._root_of_work > LONG

    @property
    def _root_of_work(self) -> float:
        return math.sqrt(self.meter.spent * self._work_of_a_step / NOTICEABLE)

    @cached_property
    def _work_of_a_step(self) -> float:
        study, inners = self.estimator.study, {k: inner for k, (inner, _) in self.settings.items()}
        work = max(inner.work for inner in inners.values()) * len(study.model.states) ** 2
        work += JUMP_WORK * len(study.model.jumps)
        return float(max(work, 1) * (1 + RECORD_WORK * len(study.gaps) / step_counts(study, inners).sum()))

    def is_lumpy(self, thetas: np.ndarray) -> bool:
        """Whether its slope is dear to measure closely."""
        return self.has_particles(thetas) or bool(self.estimator.study.kinked)

    def is_noisy(self, thetas: np.ndarray) -> bool:
        has_random_nodes = any(outer.random for _, outer in self.settings.values())
        return has_random_nodes or self.has_particles(thetas)

    @cached_property
    def has_scores(self) -> bool:
        return self.estimator.has_scores(self.settings)

    def forget_places(self) -> None:
        """Modes that are followed from θ to θ may miss one that has appeared meanwhile."""
        self._modes = self._places = []

    @contextlib.contextmanager
    def keeping_places(self) -> Iterator[None]:
        """For a look elsewhere, after which the nodes go back to where they were."""
        before = self._modes, self._places
        yield
        self._modes, self._places = before

    def _placed(self, thetas: np.ndarray) -> list[Batch]:
        level, natural = self.estimator, self.to_theta(thetas)
        if not (self._places and np.array_equal(self._places[0].thetas[0], natural[0])):
            if self._modes and self.trusts_pilot:
                self._modes = level.carry(self.settings, self._modes, natural[:1])
            else:
                self._modes = level.place_by_pilot(self.settings, natural[0])
            self._places = level.adapt(self._modes, to_shape=self.has_scores and not self.is_rough)
        return (
            self._places
            if len(thetas) == 1
            else level.carry(self.settings, self._places, natural, not self.trusts_pilot)
        )

    def value(self, theta: np.ndarray) -> tuple[float, float]:
        """The log-likelihood and its standard error; -inf for a θ that the model cannot have."""
        found = self.differences(theta[None])
        return (-math.inf, 0.0) if found is None else (float(found.values()[0]), math.sqrt(found.variances()[0]))

    def fresh_value(self, theta: np.ndarray, variance: float = 1e-3) -> tuple[float, float]:
        """For a θ too far from the last for its modes to be followed; with this `variance`, if that is cheap."""
        self.forget_places()
        if (found := self.differences(theta[None])) is None:
            return -math.inf, 0.0
        while found.variances()[0] > variance and found.effort < 16:
            found.extend(found.effort)
        return float(found.values()[0]), math.sqrt(found.variances()[0])

    def is_as_high(self, theta: np.ndarray, value: float, error: float) -> bool:
        """Whether the likelihood at θ is not clearly under this one. If it is, the nodes go back to where they were."""
        before, (new_value, new_error) = (self._modes, self._places), self.value(theta)
        if new_value > -math.inf and new_value > value - 3 * math.hypot(error, min(new_error, 2 * error)):
            return True
        self._modes, self._places = before
        return False

    def differences(self, thetas: np.ndarray, noise: Noise = Noise.REPLAYED) -> Differences | None:
        if not self.admits(thetas):
            return None
        try:
            found = self.estimator.differences(self._placed(thetas), self._fresh_keys, self.meter.add, noise)
            if self.unit_variances is not None and not found.is_exact:
                found.share_out(self.unit_variances)
            return found
        except NoSteadyState:
            return None

    def scores(
        self, thetas: np.ndarray, offsets: np.ndarray, ahead: np.ndarray, behind: np.ndarray, effort: int
    ) -> Scores | None:
        """At each θ, the change from each of its `behind` to its `ahead` (θ, direction, names), over `TANGENT`."""
        if not all(map(self.admits, (thetas, ahead, behind))):
            return None
        population, natural = self.estimator.study.model.population, self.to_theta(thetas)
        tangents = Tangents.between(population, self.to_theta(ahead), self.to_theta(behind), TANGENT, offsets)
        placed = self._placed(thetas[:1])
        return self.estimator.scores(placed, natural, tangents, self._fresh_keys, self.meter.add, effort)
