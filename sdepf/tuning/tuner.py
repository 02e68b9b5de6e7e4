"""Choosing what the user left open, subject by subject: first the step, then the filter, then how many runs.

Trials use streams of their own that never vary, so the choice depends only on the model, the data, θ and the
tolerance. They are then thrown away. The estimate is drawn afresh and is never looked at, which keeps it unbiased.
"""

import math

import numpy as np

from ..errors import ToleranceError
from ..estimator import Setting, StepBias, estimator_for, regrouped
from ..inner import InnerMethod
from ..inner.filters import guided_if_possible
from ..outer import AdaptiveGaussHermite, MonteCarlo, Sobol
from ..outer.rules import Rule
from .effort import Effort, sobol_rule
from .filters import FIRST_DEFENDED, choose_filters
from .guides import Verdict, judge_guides, too_rare, unseen_variance
from .places import Places
from .plan import Plan
from .refusals import refuse_lasting_losses, refuse_lost_to_stiffness, why_filters_collapse
from .request import Request
from .steps import (
    extrapolated,
    is_mostly_noise,
    off_the_power_law,
    settled_under_noise,
    stable_steps,
    stands_out,
    to_blame,
)

ONE_NODE = AdaptiveGaussHermite(1)  # exact when there is nothing to integrate
REPLICATES = MonteCarlo(64)  # of the filter, where there are no effects: enough for a standard error
MOST_TRIALS = 40  # more than it takes to halve a step up to its limit
MOST_TRIAL_NODES = 2048  # beyond this, a shorter step is cheaper than a more precise trial
CHEAP_TRIAL = 2e7  # in particle-steps: some hundredths of a second
THREE_STEPS = 2  # what a trial at three steps costs, in runs at the shortest
MOST_SHIFT = 0.15  # of an estimate by the step, in its standard errors
LONGEST_LEAP = 32  # the most by which runs are multiplied without another trial


def few_nodes(dim: int) -> Rule:
    """Enough to average a bias over the effects."""
    return AdaptiveGaussHermite(2) if dim <= 4 else Sobol(16, 4)


class Tuner:
    """Settings that will be `repeated` as needed get only a sound filter, and a step that leaves estimates in place.

    They may be put to as much work as so many `uses` at the tolerance, which makes trials worth more.
    With `swaps_filters`, the particle filters that the user named count as open. For `like`, see `stable_steps`.
    """

    def __init__(
        self,
        request: Request,
        theta: np.ndarray,
        repeated: bool = False,
        swaps_filters: bool = False,
        like: InnerMethod | None = None,
        uses: float = 0,
    ) -> None:
        self.request, self.theta, self.repeated = request, theta, repeated
        self.uses, self.is_for_many = uses if repeated else 1, repeated and uses > 0
        study = request.level.study
        self.places = Places(request.level, theta)
        inners = stable_steps(request, self.places, like)
        shared = estimator_for(request.level).shared_modes(inners, theta)
        if shared is not None:
            self.places = Places(request.level.given(shared), theta)
        self.level = self.places.level
        self.subjects = np.array(list(inners))

        named = [inner for inner in set(request.inner.values()) if inner]
        rules = [outer for outer in set(request.outer.values()) if outer]
        self.tunes_filter = not named
        self.open_filters = [
            k for k, each in request.inner.items() if not each or (swaps_filters and each.has_particles)
        ]
        self.tunes_step = study.has_step_bias and all(inner.leaves_step_open for inner in named)
        self.tunes_nodes = self.level.has_nodes and not rules and not repeated
        # Particles cannot make up for the noise of a random rule that the user has sized.
        fixed_nodes = not self.level.has_nodes or (rules and not any(rule.random for rule in rules))
        self.tunes_particles = self.tunes_filter and fixed_nodes and not repeated
        allowed = [inner.allowed_step_bias(study.model) for inner in named]
        self.bias_limit = min([request.tolerance if repeated else request.tolerance / 2, *allowed])

        first_rule = sobol_rule(0, len(inners)) if self.level.has_nodes else REPLICATES
        self.effort = Effort(request, {k: Setting(inner, first_rule) for k, inner in inners.items()})
        for k, inner in inners.items():
            if study.model.is_normal_given_effects and k in self.open_filters:  # the limit of any particle filter
                inner = inner.pilot()
            elif k in self.open_filters:
                inner = guided_if_possible(study.model, 2, *inner.step_arguments)
            spares_nodes = inner.is_costly and not self.tunes_nodes
            self.effort.settings[k] = Setting(
                inner, few_nodes(self.level.dim) if spares_nodes else self.settings[k].outer
            )
        self.has_noise = study.model.has_noise(theta) and not study.model.is_normal_given_effects
        self.verdict: Verdict | None = None
        self.step_bias: StepBias | None = None

    @property
    def settings(self) -> dict[int, Setting]:
        return self.effort.settings

    def plan(self) -> Plan:
        try:
            if self.has_noise:
                self._check_guides()
            if self.has_noise and self.open_filters:
                self._choose_filters()
            if self.tunes_step or self.tunes_nodes:
                self._choose_step_and_nodes()
            self._set_final_rules()
            if self.tunes_particles and self.has_noise:
                self._size_particles()
            if self.tunes_filter and self.level.study.model.diffusion and self.step_bias and not self.repeated:
                self.effort.shorten_cheap_steps()
        except ToleranceError as error:
            self._set_final_rules()
            error.reached = " and ".join(map(str, self.settings[self.level.study.index(error.subject)]))
            error.plan = self._frozen() if self.effort.costs.sum() <= self.request.cost_limit else None
            raise
        return self._frozen()

    def _frozen(self) -> Plan:
        effort = self.effort
        guided = np.array([inner.has_guide for inner, _ in self.settings.values()])
        needed = self.verdict.particles_to_explore if self.verdict and guided.any() else 0
        repeats = 1
        if self.verdict and not self.verdict.is_sound and 0 < needed < math.inf and not self.open_filters:
            wanted = needed / (effort.particles * effort.runs)[guided].min()
            repeats = max(math.ceil(min(wanted, self.request.cost_limit / effort.costs.sum())), 1)
        has_groups = self.level is not self.request.level
        keeps_places = self.level.held is None and not (has_groups or self.repeated)
        return Plan(
            self.theta,
            dict(self.settings),
            shared=self.level.shared,
            tolerance=self.request.tolerance,
            step_bias=self.step_bias,
            placed=self.places.for_estimate(self.settings) if keeps_places else None,
            repeats=repeats,
            is_sized=bool(self.tunes_nodes or self.tunes_particles),
            is_unexplored=needed == math.inf,
            trusts_guide=not self.verdict or self.verdict.is_sound,
        )

    def _check_guides(self) -> None:
        """A guide that the user named is checked like any other."""
        level, settings = self.level, self.settings
        guides = {k: inner for k, (inner, _) in settings.items() if inner.has_guide}
        if not guides:
            if level.study.model.jumps:  # no path is near the pilot's, and none can be replayed smoothly
                self.verdict = Verdict(np.zeros(len(level.study.ids)), False, 0, 0)
            return
        keys = level.keys(0, "guide trial")
        placed = self.places.by_pilot({k: settings[k] for k in guides})
        if self.tunes_step:
            guides = settled_under_noise(level, placed, keys)
        self.verdict = judge_guides(level, placed, guides, self.request.tolerance, keys)
        self.effort.unseen = unseen_variance(self.verdict, self.request.tolerance)
        for k, guide in guides.items():
            settings[k] = Setting(guide if self.verdict.is_sound else self._defended(k, guide), settings[k].outer)

    def _defended(self, k: int, guide: InnerMethod) -> InnerMethod:
        return guide.using(defended=True, particles=FIRST_DEFENDED if k in self.open_filters else guide.size)

    def _choose_filters(self) -> None:
        assert self.verdict
        level, settings = self.level, self.settings
        keys = level.keys(0, "filter trial")
        placed = self.places.by_inner({k: settings[k] for k in self.open_filters})
        choices, placed = choose_filters(level, placed, self.verdict, keys, self.request.cost_limit)
        self.places.keep(placed)
        for k, (inner, variance) in choices.items():
            settings[k] = Setting(inner, settings[k].outer)
            if self.verdict.is_sound:
                self.effort.particle_variance[k] = variance
                self.effort.rare_weights[k] = self.verdict.missed[k] * too_rare(len(settings))
        for k in (k for k, choice in choices.items() if choice.variance == math.inf):
            [batch] = regrouped(placed, {k: settings[k]})
            raise ToleranceError(level.study.ids[k], "particles", why_filters_collapse(level, batch, keys))

    def _choose_step_and_nodes(self) -> None:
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
            self.step_bias = trial if self.tunes_step and not dead.any() else None
            if dead.any() and (attempt >= 2 or not self.tunes_step):
                refuse_lost_to_stiffness(level, self.settings, dead & (trial.lost_share > 0) & self.tunes_step)
                return  # the likelihood is zero, and the estimate will say where
            if self.tunes_step and self._halves_doubted_steps(trial):
                continue

            limits = self.bias_limit, MOST_SHIFT if self.is_for_many else math.inf
            enough = extrapolated(trial, *limits, self._final_costs(trial)) if self.tunes_step else trial
            if enough and self.is_for_many and self._tries_steps_between(trial, enough):
                continue
            growth = self._nodes_to_see_bias(trial, enough)
            if not enough and (growth == 1).all():
                losses.append(trial.lost_share * ~dead)
                refuse_lasting_losses(level, losses, self.bias_limit)
                effort.shorten_steps(np.where(to_blame(trial)[self.subjects], 2, 1))
                continue
            if enough and self.tunes_nodes:
                collapsed = trial.collapsed[self.subjects]  # by either level's doing
                more = np.where(collapsed & self.tunes_filter & self.has_noise, 2, 1)
                growth = np.max([growth, self._leaps_to_foretell(trial), 4 * collapsed / more], axis=0)
                effort.multiply("particles", more)
            if enough and (growth == 1).all():
                return self._extrapolate(enough)
            effort.set_nodes(effort.runs * growth)
        raise ToleranceError(effort.worst(effort.costs), "step", "the value does not settle as the step shrinks")

    def _measured(self, trial: StepBias, changed: dict[int, Setting], attempt: int) -> StepBias:
        level, effort = self.level, self.effort
        placed = self.places.by_inner(changed, afresh=effort.collapsed)
        trial = trial.measured(level, placed, level.keys(0, f"step trial {attempt}"), coarsen=self.tunes_step)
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
        is_hidden = self.tunes_step and (is_unclear or is_mostly_noise(enough or trial))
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
        if self.tunes_step:
            self.effort.shorten_steps(1 / trial.multiple[self.subjects])
            self.step_bias = trial
            if self.is_for_many:
                self.effort.shorten_longest_steps()
        if self.tunes_nodes:
            self.effort.size_nodes(trial.variance[self.subjects], more_particles=self.tunes_filter and self.has_noise)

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

    def _size_particles(self) -> None:
        """By rehearsals with the final rule, the last of which is not far short."""
        level, effort = self.level, self.effort
        for attempt in range(MOST_TRIALS):
            found = level.estimate(self.settings, self.theta, level.keys(0, f"rehearsal {attempt}"))
            effort.spent += int(found.cost.sum())
            variance = np.nan_to_num(found.se[self.subjects] ** 2, posinf=0)
            factors = effort.factors(variance)
            if factors.max() <= LONGEST_LEAP:
                break
            effort.size_particles(0 * variance, at_least=_leaps(factors))
        effort.size_particles(np.maximum(variance, effort.rare_variance))

    def _set_final_rules(self) -> None:
        self.settings.update({k: each._replace(outer=self._final_rule(k)) for k, each in self.settings.items()})

    def _final_rule(self, k: int) -> Rule:
        given = self.request.outer[k]
        inner, trial_rule = self.settings[k]
        if self.level.has_nodes:
            return given or trial_rule
        if given and not given.integrates:
            return given
        if not inner.particle_count(self.level.study, self.theta):
            return ONE_NODE
        if given and given.random:  # with nothing to integrate over, its nodes are replicates
            return given
        return REPLICATES if self.tunes_filter else ONE_NODE


def _leaps(factors: np.ndarray) -> np.ndarray:
    """For the next trial, given the factors by which this one fell short."""
    return np.select([factors > 4 * LONGEST_LEAP, factors > LONGEST_LEAP / 4], [16, 4], 1)
