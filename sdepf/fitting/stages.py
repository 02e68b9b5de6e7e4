"""The course of a search: the pilot, then the fast search, then the check; and where that fails, the sturdy one."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from ..errors import ModelError, ToleranceError, TooLarge
from ..estimator import Settings, under
from ..likelihood import Likelihood, Marginal
from ..model import roles
from ..tuning import Goal, Plan, search_rule
from .boundary import back_from_edge, come_in, find_inert
from .causes import why_fitted_exactly
from .confirm import Check
from .curvature import Curvature
from .fallback import Fallback
from .measure import FAR
from .newton import Newton
from .objective import Meter, Objective
from .ridges import look_for_ridges
from .search import Search
from .starts import recentre

OPENED = 0.5  # of its starting value
MOST_PLANS, MOST_TRIES = 4, 3


class Stage(IntEnum):
    PILOT = 0
    FAST = 1
    STURDY = 2


@dataclass
class Stages:
    lik: Likelihood
    search: Search
    seed: int
    meter: Meter
    on_step: Callable[[Stage, float, float], None]
    as_given: bool
    stage: Stage = Stage.PILOT
    has_ended: bool = False
    curvature: Curvature = field(default_factory=Curvature)
    fallback: Fallback = field(init=False)
    keeps_plan: bool = False  # wherever it goes
    _plan: Plan | None = None

    def __post_init__(self) -> None:
        self.fallback = Fallback(
            self.search, self.lik.model, len(self.lik.estimator.ids), self.planned, self._stepped, self.seed
        )

    def starting_at(self, theta: np.ndarray) -> "Stages":
        """Another search, whose work counts toward the same limit."""
        search = Search.at(self.search.population, self.search.free, theta)
        return Stages(self.lik, search, self.seed, self.meter, self.on_step, self.as_given)

    def advance(self) -> None:
        """Run the present stage."""
        self.has_ended = (self._approach, self._fast, self._sturdy)[self.stage]()
        if not self.has_ended:
            self.stage = Stage(self.stage + 1)

    def stop(self, reason: str) -> Marginal:
        """Leave the search at the best point so far, and give a quick value there."""
        search = self.search
        self.fallback.step_back()
        values = [self.quick_value(search.theta)]
        if self.stage is Stage.PILOT:
            values.append(self.quick_value(search.start))
        if values[-1].value > values[0].value:  # the pilot has misled
            search.restart()
        search.problem, search.precision = reason, None
        return max(values, key=lambda each: each.value)

    def quick_value(self, theta: np.ndarray) -> Marginal:
        """One run of the search's last settings. To choose new ones might take long, or fail."""
        natural = self.search.partial.to_theta(theta)
        plan = replace(self._plan, theta=natural, step_bias=None) if self._plan else self.lik.plan(natural, Goal.GLANCE)
        return self.lik.evaluate(plan, self.seed)

    def _stepped(self, value: float, length: float) -> None:
        self.on_step(self.stage, value, length)

    def _objective(self, settings: Settings, purpose: str, trusts_pilot: bool = True) -> Objective:
        to_theta = self.search.partial.to_theta
        return Objective(self.lik.estimator, settings, self.seed, purpose, self.meter, to_theta, trusts_pilot)

    def _target(self, plan: Plan, purpose: str) -> Objective:
        return self._objective(plan.settings, purpose, plan.trusts_guide)

    @property
    def _quiet(self) -> list[int]:
        """The positions of the scales of the states' noise that have been pinned at 0."""
        noises = set(roles.noise_scales(self.lik.model)) - set(self.search.population.omegas)
        return sorted(j for j in noises & self.search.pinned if not self.search.theta[j])

    def _plan_at(self, theta: np.ndarray) -> Plan:
        """Where no settings can be chosen, as for a measurement SD near 0, the last have to do.

        A noise that is switched off is switched on for the choice, since the search must be able to judge that.
        """
        natural = self.search.partial.to_theta(theta)
        natural[self._quiet] = self.search.start[self._quiet] * OPENED
        if self._plan is None or not (self.keeps_plan or np.array_equal(self._plan.theta, natural)):
            try:
                self._plan = self.lik.plan(natural, Goal.SEARCH, self.as_given)
            except (ToleranceError, TooLarge):
                if self._plan is None:
                    raise
        return self._plan

    def planned(self, theta: np.ndarray, purpose: str) -> Objective:
        return self._target(self._plan_at(theta), purpose)

    def _approach(self) -> bool:
        """Like each stage, it returns whether it has the last word."""
        search = self.search
        self._by_pilot()
        if search.unbounded and why_fitted_exactly(self.lik.study):  # the data bear the pilot out
            if not self.lik.model.is_normal_given_effects:  # no filter could give the likelihood there
                search.theta, search.pinned, search.inert = search.start, set(), set()
            return True
        self._choose_start()
        search.problem = None
        return False

    def _by_pilot(self) -> None:
        """Settings that suit the start may not suit the maximum, so the search is repeated until they agree."""
        lik, search, rough = self.lik, self.search, None
        for attempt in range(MOST_PLANS):
            wanted = lik.plan(search.estimates, Goal.PILOT)
            if rough and (search.problem or not wanted.is_finer_than(rough, lik.study)):
                break
            rough = wanted
            # Laplace's value jumps at a kink and spikes where two modes merge, so draws are better if they are cheap.
            has_scores = lik.estimator.has_scores(rough.settings)
            draws = lik.subjects.has_nodes and (has_scores or lik.study.kinked)
            is_exact = has_scores and lik.model.is_normal_given_effects
            settings = under(search_rule(len(rough.inners)), rough.inners) if draws else rough.settings
            pilot = replace(self._objective(settings, f"pilot {attempt}"), is_rough=True)
            if pilot.value(search.theta)[0] > -math.inf:
                if not attempt:
                    recentre(search, pilot, lik.subjects)
                Newton(search, self.curvature, pilot, self._stepped, needs_survey=not is_exact).run()
                if not lik.model.is_normal_given_effects:
                    scales = roles.measurement_scales(lik.model)
                    back_from_edge(search, pilot, [j for j in scales if j in search.pinned and not search.theta[j]])
            if has_scores:  # the target has steps that suit it
                break
        if search.problem:
            self.curvature = Curvature()

    def _choose_start(self) -> None:
        """Where the pilot has led is only a suggestion."""
        lik, search = self.lik, self.search
        try:
            target = self.planned(search.theta, "choice of start")
        except (ToleranceError, TooLarge):  # it may have gone where no filter can follow
            search.restart()
            target = self.planned(search.theta, "choice of start")
        at_start, error = target.value(search.start)
        target.forget_places()
        at_pilot, _ = target.value(search.theta)
        if max(at_start, at_pilot) == -math.inf:
            cause = "".join(lik.evaluate(lik.plan(search.partial.to_theta(search.start)), self.seed).warnings[:1])
            raise ModelError(
                f"The fit cannot start where the likelihood is zero. {cause} Then give other values in `start`."
            )
        if at_pilot < at_start - 4 * error - 1 or (search.unbounded and target.has_particles(search.start)):
            search.restart()
            self.curvature = Curvature()
        search.pinned, search.inert, search.unbounded = search.pinned - search.inert, set(), set()
        if search.pinned:
            find_inert(search, target, search.active)

    def _fast(self) -> bool:
        search, plan = self.search, self._plan_at(self.search.theta)
        for attempt in range(MOST_TRIES):
            for stage in range(MOST_PLANS):
                if not plan.trusts_guide:  # near a barrier, the least change sends a replayed path to the other side
                    return False
                before, target = search.theta, self._target(plan, f"fit {attempt} {stage}")
                Newton(search, self.curvature, target, self._stepped).run()
                if search.problem or search.distance_from(before) < FAR:
                    break
                wanted = self._plan_at(search.theta)
                if wanted.trusts_guide and not wanted.is_finer_than(plan, self.lik.study):
                    break
                plan = wanted
            if search.problem:
                return self._is_beyond_help(target)
            if not (doubt := Check(search, self._target(plan, f"check {attempt}")).doubt()):
                return self._is_guide_sound(plan)
            if doubt.higher is not None:
                come_in(search, doubt.higher)
            elif attempt or not target.has_scores:
                break
            else:  # the nodes' noise may have misled either; with slopes, a fresh try costs far less than stars
                self.curvature = Curvature()
        return False

    def _is_guide_sound(self, plan: Plan) -> bool:
        """One that was sound a little way off may miss paths here."""
        if not plan.has_guide:
            return True
        with contextlib.suppress(ToleranceError, TooLarge):
            final = self.lik.plan(self.search.estimates)  # which is stricter, and is needed anyway
            if final.has_guide and final.trusts_guide:
                return True
        return self._plan_at(self.search.theta).trusts_guide

    def _is_beyond_help(self, target: Objective) -> bool:
        """Whether the fast search's problem is one that the sturdy search would have too."""
        search = self.search
        has_ridge = search.precision is not None and bool(search.precision.flat.any())
        has_inert = bool(search.inert) and search.pinned <= search.inert
        is_surely_flat = (has_ridge or has_inert) and not target.has_particles(search.start)
        return is_surely_flat or bool(search.unbounded) or self.meter.is_spent

    def _sturdy(self) -> bool:
        search, uphill = self.search, None
        for attempt in range(MOST_TRIES):
            if uphill is not None:
                come_in(search, uphill)
            self.fallback.run(care=1.3**attempt)
            if search.problem:
                break
            assert self._plan
            check = Check(search, self._target(self._plan, f"last check {attempt}"))
            check.objective.unit_variances = self.fallback.design.unit_variances
            if not (doubt := check.doubt() or check.doubt_from_close_by()):
                if search.active and not search.problem:
                    self.fallback.refine(check.probe.stars)
                look_for_ridges(search, check.objective)
                break
            if doubt.higher is not None:
                come_in(search, doubt.higher)
            search.problem, search.precision, uphill = doubt.reason, None, doubt.uphill
            self.fallback.design.forget()  # its stars have misled
        return True
