"""Trial runs, which show how short each subject's step must be, and how many nodes and particles it needs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import ToleranceError
from ..estimator import Setting, StepBias, SubjectLevel
from .effort import Effort
from .places import Places
from .refusals import refuse_lasting_losses, refuse_lost_to_stiffness
from .steps import extrapolated, is_mostly_noise, off_the_power_law, stands_out, to_blame

MOST_TRIALS = 40  # more than it takes to halve a step up to its limit
MOST_TRIAL_NODES = 2048  # beyond this, a shorter step is cheaper than a more precise trial
CHEAP_TRIAL = 2e7  # in particle-steps: some hundredths of a second
THREE_STEPS = 2  # what a trial at three steps costs, in runs at the shortest
MOST_SHIFT = 0.15  # of an estimate by the step, in its standard errors
LONGEST_LEAP = 32  # the most by which runs are multiplied without another trial


class Open(NamedTuple):
    """What is left to choose."""

    step: bool
    nodes: bool
    particles: bool


@dataclass
class Trials:
    """They change the settings in the `effort`. For `repeated` and `uses`, see `Tuner`."""

    effort: Effort
    places: Places
    open: Open
    has_noise: bool
    bias_limit: float
    repeated: bool
    uses: float
    step_bias: StepBias | None = None  # as last measured

    def __post_init__(self) -> None:
        self.subjects = np.array(list(self.settings))
        self.is_for_many = self.repeated and self.uses > 0

    @property
    def level(self) -> SubjectLevel:
        return self.places.level

    @property
    def settings(self) -> dict[int, Setting]:
        return self.effort.settings

    def choose_step_and_nodes(self) -> None:
        """Trials get shorter steps or more nodes, until the last is near enough to the estimate to foretell it."""
        level, effort = self.level, self.effort
        trial = StepBias.blank(len(level.study.ids), caution=(-2 if self.uses else 0) if self.repeated else 1)
        tried: dict[int, Setting] = {}
        losses: list[np.ndarray] = []
        for attempt in range(MOST_TRIALS):
            changed = {k: setting for k, setting in self.settings.items() if tried.get(k) != setting}
            tried |= changed
            trial = self._measured(trial, changed, attempt)
            dead = trial.values[:, 0] == -np.inf
            self.step_bias = trial if self.open.step and not dead.any() else None
            if dead.any() and (attempt >= 2 or not self.open.step):
                refuse_lost_to_stiffness(level, self.settings, dead & (trial.lost_share > 0) & self.open.step)
                return  # the likelihood is zero, and the estimate will say where
            if self.open.step and self._halves_doubted_steps(trial):
                continue

            limits = self.bias_limit, MOST_SHIFT if self.is_for_many else math.inf
            enough = extrapolated(trial, *limits, self._final_costs(trial)) if self.open.step else trial
            if enough and self.is_for_many and self._tries_steps_between(trial, enough):
                continue
            growth = self._nodes_to_see_bias(trial, enough)
            if not enough and (growth == 1).all():
                losses.append(trial.lost_share * ~dead)
                refuse_lasting_losses(level, losses, self.bias_limit)
                effort.shorten_steps(np.where(to_blame(trial)[self.subjects], 2, 1))
                continue
            if enough and self.open.nodes:
                collapsed = trial.collapsed[self.subjects]  # by either level's doing
                more = np.where(collapsed & self.open.particles, 2, 1)
                growth = np.max([growth, self._leaps_to_foretell(trial), 4 * collapsed / more], axis=0)
                effort.multiply("particles", more)
            if enough and (growth == 1).all():
                return self._extrapolate(enough)
            effort.set_nodes(effort.runs * growth)
        raise ToleranceError(effort.worst(effort.costs), "step", "the value does not settle as the step shrinks")

    def _measured(self, trial: StepBias, changed: dict[int, Setting], attempt: int) -> StepBias:
        level, effort = self.level, self.effort
        placed = self.places.by_inner(changed, afresh=effort.collapsed)
        trial = trial.measured(level, placed, level.keys(0, f"step trial {attempt}"), coarsen=self.open.step)
        effort.spent += trial.cost
        effort.collapsed = np.flatnonzero(trial.collapsed).tolist()
        if not self.has_noise:
            effort.remember_rare_weights(trial.variance[self.subjects])
        return trial

    def _halves_doubted_steps(self, trial: StepBias) -> bool:
        """Those that are too long to extrapolate from, if another trial of them is cheap."""
        doubted = off_the_power_law(trial)[self.subjects]
        cost = 2 * THREE_STEPS * self.effort.costs[doubted].sum()
        if halves := bool(doubted.any() and cost < CHEAP_TRIAL):
            self.effort.shorten_steps(np.where(doubted, 2, 1))
        return halves

    def _tries_steps_between(self, trial: StepBias, enough: StepBias) -> bool:
        """A longest step that is barely stable makes the others look far worse than they are."""
        shortened = (enough.multiple <= 1 / 2)[self.subjects]
        if tries := bool((off_the_power_law(trial)[self.subjects] & shortened).any()):
            self.effort.shorten_steps_a_little(shortened)
        return tries

    def _nodes_to_see_bias(self, trial: StepBias, enough: StepBias | None) -> np.ndarray:
        """The factors on a trial's nodes, where noise hides its bias and it would pay to know that better."""
        blamed = to_blame(enough or trial)[self.subjects]
        is_unclear = self.is_for_many and not enough and not stands_out(trial)[self.subjects][blamed].any()
        is_hidden = self.open.step and (is_unclear or is_mostly_noise(enough or trial))
        pays = is_hidden and self.effort.runs.max() < MOST_TRIAL_NODES and (not enough or self._precision_pays(enough))
        return np.where(blamed & bool(pays), 4, 1)

    def _leaps_to_foretell(self, trial: StepBias) -> np.ndarray:
        """The factors on a trial's nodes before its variance can be trusted to size the estimate."""
        effort, variance = self.effort, trial.variance[self.subjects]
        factors = effort.factors(variance)
        if factors @ effort.costs <= LONGEST_LEAP * effort.costs.sum():
            return np.ones(len(factors))
        # So small a trial cannot show how much faster than 1 / n a Sobol rule's variance falls.
        effort.check(effort.costs * np.maximum(factors, 1) ** 0.6, effort.noisier_level(variance))
        return _leaps(factors)

    def _extrapolate(self, trial: StepBias) -> None:
        if self.open.step:
            self.effort.shorten_steps(1 / trial.multiple[self.subjects])
            self.step_bias = trial
            if self.is_for_many:
                self.effort.shorten_longest_steps()
        if self.open.nodes:
            self.effort.size_nodes(trial.variance[self.subjects], more_particles=self.open.particles)

    def _final_costs(self, trial: StepBias) -> np.ndarray:
        """For all the study's subjects: of an estimate at the trial's steps."""
        effort, costs = self.effort, np.ones(len(trial.values))
        factors = np.maximum(effort.factors(trial.variance[self.subjects]), 1 / 8) if self.uses else 1
        costs[self.subjects] = effort.costs * factors
        return costs

    def _precision_pays(self, trial: StepBias) -> bool:
        """Whether a trial with half the noise would cost less than the longer step that it allows would save."""
        share_saved = 1 - np.maximum(0.5 ** (1 / trial.orders[:, 0]), trial.multiple)
        saved = math.fsum(self._final_costs(trial) / trial.multiple * share_saved)
        return self.uses * saved > 4 * THREE_STEPS * self.effort.costs.sum()

    def size_particles(self) -> None:
        """By rehearsals with the final rule, the last of which is not far short."""
        level, effort = self.level, self.effort
        for attempt in range(MOST_TRIALS):
            found = level.estimate(self.settings, self.places.theta, level.keys(0, f"rehearsal {attempt}"))
            effort.spent += int(found.cost.sum())
            variance = np.nan_to_num(found.se[self.subjects] ** 2, posinf=0)
            factors = effort.factors(variance)
            if factors.max() <= LONGEST_LEAP:
                break
            effort.size_particles(0 * variance, at_least=_leaps(factors))
        effort.size_particles(np.maximum(variance, effort.rare_variance))


def _leaps(factors: np.ndarray) -> np.ndarray:
    """For the next trial, given the factors by which this one fell short."""
    return np.select([factors > 4 * LONGEST_LEAP, factors > LONGEST_LEAP / 4], [16, 4], 1)
