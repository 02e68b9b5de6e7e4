"""Choosing what the user left open, subject by subject: first the step, then the filter, then how many runs.

Trials use streams of their own that never vary, so the choice depends only on the model, the data, θ and the
tolerance. They are then thrown away. The estimate is drawn afresh and is never looked at, which keeps it unbiased.
"""

import math

import numpy as np

from ..errors import ToleranceError
from ..estimator import Setting, estimator_for, regrouped
from ..inner import InnerMethod
from ..inner.filters import guided_if_possible
from ..outer import AdaptiveGaussHermite, MonteCarlo, Sobol
from ..outer.rules import Rule
from .effort import Effort, sobol_rule
from .filters import FIRST_DEFENDED, choose_filters
from .guides import Verdict, judge_guides, too_rare, unseen_variance
from .places import Places
from .plan import Plan
from .refusals import why_filters_collapse
from .request import Request
from .steps import settled_under_noise, stable_steps
from .trials import Open, Trials

ONE_NODE = AdaptiveGaussHermite(1)  # exact when there is nothing to integrate
REPLICATES = MonteCarlo(64)  # of the filter, where there are no effects: enough for a standard error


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
        study = request.level.study
        self.places = Places(request.level, theta)
        inners = stable_steps(request, self.places, like)
        shared = estimator_for(request.level).shared_modes(inners, theta)
        if shared is not None:
            self.places = Places(request.level.given(shared), theta)
        self.level = self.places.level

        named = [inner for inner in set(request.inner.values()) if inner]
        rules = [outer for outer in set(request.outer.values()) if outer]
        self.tunes_filter = not named
        self.open_filters = [
            k for k, each in request.inner.items() if not each or (swaps_filters and each.has_particles)
        ]
        self.has_noise = study.model.has_noise(theta) and not study.model.is_normal_given_effects
        self.open = Open(
            step=study.has_step_bias and all(inner.leaves_step_open for inner in named),
            nodes=self.level.has_nodes and not rules and not repeated,
            particles=self.tunes_filter and self.has_noise,
        )
        # Particles cannot make up for the noise of a random rule that the user has sized.
        fixed_nodes = not self.level.has_nodes or (rules and not any(rule.random for rule in rules))
        self.tunes_particles = self.tunes_filter and fixed_nodes and not repeated
        allowed = [inner.allowed_step_bias(study.model) for inner in named]
        bias_limit = min([request.tolerance if repeated else request.tolerance / 2, *allowed])

        first_rule = sobol_rule(0, len(inners)) if self.level.has_nodes else REPLICATES
        self.effort = Effort(request, {k: Setting(inner, first_rule) for k, inner in inners.items()})
        for k, inner in inners.items():
            if study.model.is_normal_given_effects and k in self.open_filters:  # the limit of any particle filter
                inner = inner.pilot()
            elif k in self.open_filters:
                inner = guided_if_possible(study.model, 2, *inner.step_arguments)
            spares_nodes = inner.is_costly and not self.open.nodes
            self.effort.settings[k] = Setting(
                inner, few_nodes(self.level.dim) if spares_nodes else self.settings[k].outer
            )
        self.verdict: Verdict | None = None
        self.trials = Trials(
            self.effort, self.places, self.open, self.has_noise, bias_limit, repeated, uses if repeated else 1
        )

    @property
    def settings(self) -> dict[int, Setting]:
        return self.effort.settings

    def plan(self) -> Plan:
        try:
            if self.has_noise:
                self._check_guides()
            if self.has_noise and self.open_filters:
                self._choose_filters()
            if self.open.step or self.open.nodes:
                self.trials.choose_step_and_nodes()
            self._set_final_rules()
            if self.tunes_particles and self.has_noise:
                self.trials.size_particles()
            if self.tunes_filter and self.level.study.model.diffusion and self.trials.step_bias and not self.repeated:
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
            step_bias=self.trials.step_bias,
            placed=self.places.for_estimate(self.settings) if keeps_places else None,
            repeats=repeats,
            is_sized=bool(self.open.nodes or self.tunes_particles),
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
        if self.open.step:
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
