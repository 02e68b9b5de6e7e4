"""Choosing what the user left open: the step, the filter, the particles and the nodes, subject by subject.

Trials use streams of their own that never vary, so the choice depends only on the model, the data, θ and
the tolerance. The estimate is then drawn afresh, which keeps it unbiased.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..codegen.schemes import default_scheme
from ..errors import ToleranceError
from ..inner import Guided, InnerMethod, Kalman
from ..inner.filtering import GUIDE_PASSES
from ..inner.filters import MAX_PARTICLES, ParticleFilter
from ..outer import AdaptiveGaussHermite, MonteCarlo, OuterRule, Sobol
from ..outer.integral import replicates_needed
from ..outer.rules import MAX_NODES
from .filter_choice import choose_filters
from .nesting import Nesting, Setting
from .step_bias import StepTrial, refuse_if_stiff, root_sum_squares

ONE_NODE = AdaptiveGaussHermite(1)  # exact when there is nothing to integrate
AIM = 0.7  # of the tolerance, so that the standard error seldom comes out above it
MOST_TRIAL_NODES = 2048
REPLICATES = 64  # of the filter, where there are no effects
FEWEST_SUBSTEPS = 4  # the trial of the step also runs at twice and four times the length
KALMAN_STEP_BIAS = 5e-4  # allowed to Kalman() on a linear model, for which it stands in for the exact answer
MOST_ROUNDS, MOST_STEPS = 40, 2**18  # of trials; for one subject


def _rounded_up(counts: np.ndarray) -> np.ndarray:
    """To a power of two, or one and a half times one: few distinct settings make for large batches."""
    power = 2 ** np.ceil(np.log2(np.maximum(counts, 1)))
    return np.where(0.75 * power >= np.maximum(counts, 3), 0.75 * power, power)


@dataclass
class Tuner:
    """Settings at θ for the subjects in `inner` and `outer`, which hold None for what is left open.

    Settings `for_derivatives` serve a search, which repeats them as often as it needs: they get no more than
    a sound filter, and a step that leaves the estimates in place.
    """

    nesting: Nesting
    theta: np.ndarray
    inner: Mapping[int, InnerMethod | None]
    outer: Mapping[int, OuterRule | None]
    tolerance: float
    cost_limit: float
    for_derivatives: bool = False

    def __post_init__(self) -> None:
        self.subjects = list(self.inner)
        study, inner, outer = self.nesting.study, self.inner[self.subjects[0]], self.outer[self.subjects[0]]
        self.tunes_filter = inner is None
        self.tunes_step = (inner is None or inner.dt is None) and bool(study.model.states and study.gaps.any())
        self.tunes_nodes = outer is None and self.nesting.dim > 0 and not self.for_derivatives
        # Particles cannot make up for the noise of a random rule that the user has sized.
        fixed_nodes = not self.nesting.dim or (outer is not None and not outer.random)
        self.tunes_particles = inner is None and fixed_nodes and not self.for_derivatives
        exact = isinstance(inner, Kalman) and study.model.is_linear_gaussian
        self.bias_limit = min(self.tolerance / (1 if self.for_derivatives else 2), KALMAN_STEP_BIAS if exact else math.inf)

        self.plan: dict[int, Setting] = {}
        self.step_trial: StepTrial | None = None  # if the step is chosen here
        self.spent = 0
        self._particle_variance: dict[int, float] = {}

    def tune(self) -> "Tuner":
        self.plan = {k: Setting(inner, self._rule(0)) for k, inner in self.stable_steps().items()}
        if self.tunes_filter:
            self.choose_filters()
        if self.tunes_step or self.tunes_nodes:
            self._refine()
        self.plan = {k: setting._replace(outer=self._final_rule(k)) for k, setting in self.plan.items()}
        if self.tunes_particles:
            variance = [self._particle_variance[k] / (self._particles(k) * self._runs(k)) for k in self.subjects]
            self._size_particles(np.array(variance))
        return self

    def copy(self) -> "Tuner":
        """One whose plan can be topped up without changing this one's."""
        twin = copy.copy(self)
        twin.plan = dict(self.plan)
        return twin

    def stable_steps(self) -> dict[int, InnerMethod]:
        """The inner methods, with an open step halved until the pilot's value at b = 0 is roughly settled."""
        study = self.nesting.study
        pilot = self.inner[self.subjects[0]] or Kalman(scheme=default_scheme(study.model))
        if pilot.dt is not None:
            return {k: inner for k, inner in self.inner.items() if inner}
        pilot = pilot.using(dt=study.typical_gap, substeps=FEWEST_SUBSTEPS)
        pilots, active = dict.fromkeys(self.subjects, pilot), np.array(self.subjects if self.tunes_step else [], int)
        while active.size and (steps := self._steps(pilot)[active]).max() < MOST_STEPS and steps.sum() < self.cost_limit / 1000:
            group = replace(self.nesting.unplaced(active, pilot), merges=(1, 2))
            fine, coarse = self.nesting.at_centre(group, self.theta, 1, np.zeros(len(study.ids), np.uint64)).log_lik[..., 0].T
            pilots |= dict.fromkeys(active[np.isfinite(fine)].tolist(), pilot)
            with np.errstate(invalid="ignore"):
                active = active[~(abs(fine - coarse) < 0.5 + 0.03 * np.minimum(abs(fine), abs(coarse)))]
            pilot = pilot.using(substeps=2 * pilot.substeps)
        return pilots

    def choose_filters(self) -> None:
        keys = self.nesting.keys(0, "filter trial")
        for group in self.nesting.place(self.plan, self.theta[None]):
            for k, choice in choose_filters(self.nesting, group, self.theta, keys, self.cost_limit, self.for_derivatives).items():
                self.plan[k], self._particle_variance[k] = self.plan[k]._replace(inner=choice.inner), choice.variance

    def _rule(self, nodes: float) -> Sobol:
        """The total's standard error pools the subjects' scrambles, so a few subjects need more each."""
        scrambles = 64 if len(self.subjects) < 4 else 32 if len(self.subjects) < 8 else 16
        return Sobol(int(max(nodes, 4 * scrambles)), scrambles)

    def _final_rule(self, k: int) -> OuterRule:
        if self.nesting.dim:
            return self.outer[k] or self.plan[k].outer
        if not self.plan[k].inner.particle_count(self.nesting.study, self.theta):
            return ONE_NODE
        given = self.outer[k]  # with nothing to integrate over, a random rule's nodes are replicates
        return given if given and given.random else MonteCarlo(REPLICATES) if self.inner[k] is None else ONE_NODE

    def _steps(self, inner: InnerMethod) -> np.ndarray:
        return self.nesting.study.per_subject(self.nesting.study.steps(inner.dt, inner.substeps) + 1)

    def _particles(self, k: int) -> int:
        return self.plan[k].inner.particles

    def _runs(self, k: int) -> int:
        outer, dim = self.plan[k].outer, self.nesting.dim
        return outer.size(dim) * replicates_needed(outer, dim, isinstance(self.plan[k].inner, ParticleFilter))

    def costs(self) -> np.ndarray:
        """Particle-steps that each of `subjects` would take under the plan."""
        steps = {inner: self._steps(inner) for inner in {setting.inner for setting in self.plan.values()}}
        passes = [self._particles(k) + GUIDE_PASSES * isinstance(self.plan[k].inner, Guided) for k in self.subjects]
        return np.array([steps[self.plan[k].inner][k] * self._runs(k) for k in self.subjects]) * passes

    def _factors(self, variance: np.ndarray) -> np.ndarray:
        """By how much to multiply each subject's effort to reach the tolerance at the least total cost."""
        cost = self.costs()
        return np.sqrt(variance / cost) * math.fsum(np.sqrt(variance * cost)) / (AIM * self.tolerance) ** 2

    def _size_particles(self, variance: np.ndarray, at_least: Any = 1) -> None:
        """Given each subject's variance under the plan, add the particles that the tolerance needs."""
        now = np.array([self._particles(k) for k in self.subjects])
        wanted = _rounded_up(now * np.maximum(self._factors(variance), at_least))
        self._check_cost(self.costs() * wanted / now, "particles", wanted > MAX_PARTICLES)
        for k, count in zip(self.subjects, wanted.tolist(), strict=True):
            if count > self._particles(k):
                self.plan[k] = self.plan[k]._replace(inner=self.plan[k].inner.using(particles=int(count)))

    def _size_nodes(self, variance: np.ndarray, at_least: Any) -> None:
        """The same with nodes. The particles' part of the variance falls as 1 / n, and Sobol's own faster."""
        nodes, particles = (np.array([count(k) for k in self.subjects]) for count in (self._runs, self._particles))
        unknown = [math.inf if isinstance(self.plan[k].inner, ParticleFilter) else 0 for k in self.subjects]
        by_particles = np.array([self._particle_variance.get(k, default) for k, default in zip(self.subjects, unknown, strict=True)])
        factors, share = self._factors(variance), np.minimum(by_particles / (particles * nodes), variance) / np.maximum(variance, 1e-300)
        for_particles, for_sobol = share * factors, ((1 - share) * factors) ** (1 / (1 + 1.6 / max(self.nesting.dim, 1.5)))
        # Each node pays for a guide, so where particles are what limits, more of them per node is cheaper.
        more = 2 ** np.floor(np.log2(np.clip(2 * for_particles / np.maximum(for_sobol, 1), 1, 8 if self.tunes_filter else 1)))
        wanted = _rounded_up(nodes * np.maximum(for_particles / more + for_sobol, at_least))
        self._check_cost(self.costs() * more * wanted / nodes, "nodes", wanted > MAX_NODES)
        for k, count, factor in zip(self.subjects, wanted, more.tolist(), strict=True):
            inner = self.plan[k].inner
            self.plan[k] = Setting(inner.using(particles=int(inner.particles * factor)) if factor > 1 else inner, self._rule(count))

    def _check_cost(self, costs: np.ndarray, level: str, too_large: Any = False) -> None:
        if costs.sum() > self.cost_limit or self.spent > self.cost_limit or np.any(too_large):
            need = f"the estimate would take about {max(costs.sum(), self.spent):.0e} particle-steps, against a cost_limit of {self.cost_limit:.0e}"
            cause = {"step": ". The drift may be stiff, or jump"}.get(level, "")
            raise ToleranceError(self._costliest(costs), level, f"{need}, and this subject costs most{cause}")

    def _costliest(self, costs: np.ndarray) -> object:
        return self.nesting.study.ids[self.subjects[int(costs.argmax())]]

    def _refine(self) -> None:
        """Alternate trials with shorter steps and more nodes, until both are shown to be enough."""
        nesting, subjects = self.nesting, np.array(self.subjects)
        trial, tried = StepTrial.blank(len(nesting.study.ids), 0 if self.for_derivatives else 2), dict[int, Setting]()
        losses = []
        for attempt in range(MOST_ROUNDS):
            changed = {k: setting for k, setting in self.plan.items() if tried.get(k) != setting}
            keys = nesting.keys(0, f"step trial {attempt}")
            self.spent += trial.measure(nesting, nesting.place(changed, self.theta[None]), self.theta, keys, self.tunes_step)
            tried |= changed
            dead = trial.values[subjects, 0] == -np.inf
            if dead.any() and (attempt >= 2 or not self.tunes_step):
                for k in subjects[dead] if self.tunes_step else ():
                    refuse_if_stiff(nesting, k, self.plan[k].inner, self.theta)
                return  # the likelihood is zero, and the estimate will say where
            if self.tunes_step and not trial.extrapolate_to(self.bias_limit):
                if trial.is_mostly_noise() and max(map(self._runs, self.subjects)) < MOST_TRIAL_NODES:
                    self._add_nodes(trial.to_blame()[subjects] ** 2)
                else:
                    losses.append(trial.lost_share[subjects] * ~dead)
                    self._check_losses(losses)
                    self._shorten_steps(trial.to_blame())
                continue
            variance = trial.covariance[subjects, 0, 0] * (1 + 3 * trial.collapsed[subjects])
            if not (self.tunes_nodes and self._enlarge_trial(variance)):
                break
        else:
            raise ToleranceError(self._costliest(self.costs()), "step", "the value does not settle as the step shrinks")
        if self.tunes_step:
            self.step_trial = trial
            self._shorten_steps(1 / trial.multiple)
        if self.tunes_nodes:
            self._size_nodes(variance, at_least=1 / 8)

    def _shorten_steps(self, factors: np.ndarray) -> None:
        """`factors` is by subject of the study."""
        for k, (inner, outer) in self.plan.items():
            self.plan[k] = Setting(inner.using(substeps=int(inner.substeps * factors[k])), outer)
        costs = self.costs()
        self._check_cost(costs, "step", costs / [self._runs(k) * self._particles(k) for k in self.subjects] > 3 * MOST_STEPS)

    def _enlarge_trial(self, variance: np.ndarray) -> bool:
        """A small trial cannot show how much faster than 1 / n a Sobol rule's variance falls."""
        factors = self._factors(variance)
        if factors.max() <= 32:
            return False
        self._check_cost(self.costs() * np.maximum(factors, 1) ** 0.6, "nodes")
        self._add_nodes(np.select([factors > 128, factors > 8], [16, 4], 1))
        return True

    def _add_nodes(self, factors: np.ndarray) -> None:
        for k, factor in zip(self.subjects, factors, strict=True):
            self.plan[k] = self.plan[k]._replace(outer=self._rule(self._runs(k) * factor))

    def _check_losses(self, losses: list[np.ndarray]) -> None:
        if len(losses) > 4 and losses[-1].sum() > max(self.bias_limit, 0.5 * losses[-4].sum()):
            raise ToleranceError(
                self._costliest(losses[-1]),
                "step",
                f"{losses[-1].max():.1%} of its particles leave the model's domain (the root or log of a negative) however short "
                "the step. Keep them inside, as with np.sqrt(np.maximum(x, 0)), or write the state on a log scale",
            )

    def top_up(self, se: np.ndarray, collapsed: np.ndarray) -> bool:
        """After an estimate, by subject of the study: raise the effort if it fell short, and say if so."""
        se, collapsed = se[self.subjects], collapsed[self.subjects]
        can_help = self.tunes_nodes or self.tunes_particles
        can_help &= bool((se > 0).any())
        if not can_help or not np.isfinite(se).all() or (root_sum_squares(se) <= self.tolerance and not collapsed.any()):
            return False
        (self._size_nodes if self.tunes_nodes else self._size_particles)(se**2, at_least=np.where(collapsed, 4, 1))
        return True
