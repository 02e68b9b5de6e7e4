"""Particles, nodes and steps, grown toward a tolerance at the least cost and within a limit."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import ToleranceError
from ..estimator import COARSENINGS, Setting
from ..inner.filters import MAX_PARTICLES
from ..outer import Sobol
from ..outer.integral import replicates_needed
from ..outer.rules import MAX_NODES
from .request import Request
from .steps import MOST_STEPS, step_counts

AIM = 0.7  # of the tolerance, so that the standard error seldom comes out above it
PARTICLE_MULTIPLES = np.array([1, 2, 4, 8])  # no more on the evidence of one trial
NODE_MULTIPLES = np.outer(2.0 ** np.arange(-3, 40), [1, 1.5]).ravel()  # few distinct settings make for large batches
WASTED = 0.5  # of the particles of a filter that is only just healthy
SHARE_DOUBT, MOST_SHARE = (0.7, 1.5), 0.8  # factors on the particles' share of the variance, measured at one node
CHEAP_ESTIMATE, MOST_MARGIN = 8e6, 4  # particle-steps, some hundredths of a second; and a factor on the steps
FEW_STATES = 3  # with more, a step costs about as their square
WHY_COSTLY = {
    "particles": "the filters' noise is large beside the tolerance",
    "nodes": "the integral over the effects varies much from draw to draw",
    "step": "the value still changes as the step shrinks, as it does where a drift is stiff or jumps",
}
WHY_COLLAPSED = "a few filters carry nearly all the weight, as where only rare paths or extreme effects fit the data"


def sobol_rule(nodes: float, subjects: int) -> Sobol:
    """The total's standard error pools the subjects' scrambles, so a few subjects need more each."""
    scrambles = 64 if subjects < 4 else 32 if subjects < 8 else 16
    return Sobol(int(max(nodes, 4 * scrambles)), scrambles)


def _rounded_up(counts: np.ndarray) -> np.ndarray:
    """To a power of two, or one and a half times one: few distinct settings make for large batches."""
    power = 2 ** np.ceil(np.log2(np.maximum(counts, 1)))
    return np.where(0.75 * power >= np.maximum(counts, 3), 0.75 * power, power)


@dataclass
class Effort:
    """Arrays here are ordered as the subjects of `settings`."""

    request: Request
    settings: dict[int, Setting] = field(default_factory=dict)
    particle_variance: dict[int, float] = field(default_factory=dict)  # of one run, times its particles, if known
    rare_weights: dict[int, float] = field(default_factory=dict)  # the same from weights that a trial may not meet
    unseen: float = 0  # the variance that such weights may add in any subject, as a share of what trials show
    spent: int = 0  # on trials
    collapsed: list[int] = field(default_factory=list)  # in the last trial, whose other findings on them are noise

    @property
    def particles(self) -> np.ndarray:
        return np.array([inner.size for inner, _ in self.settings.values()])

    @property
    def substeps(self) -> np.ndarray:
        return np.array([inner.substeps for inner, _ in self.settings.values()])

    @property
    def runs(self) -> np.ndarray:
        """Nodes, replicates included."""
        dim = self.request.level.dim
        settings = self.settings.values()
        return np.array(
            [outer.size(dim) * replicates_needed(outer, dim, each.has_particles) for each, outer in settings]
        )

    @property
    def steps(self) -> np.ndarray:
        return step_counts(self.request.level.study, {k: inner for k, (inner, _) in self.settings.items()})

    @property
    def costs(self) -> np.ndarray:
        """In particle-steps."""
        return self.steps * self.runs * np.array([inner.size + inner.overhead for inner, _ in self.settings.values()])

    def factors(self, variance: np.ndarray) -> np.ndarray:
        """By how much to multiply each subject's effort, were its variance to fall as 1 / effort."""
        costs = self.costs * [inner.work for inner, _ in self.settings.values()]
        aim = (AIM * self.request.tolerance) ** 2 / (1 + self.unseen)
        return np.sqrt(variance / costs) * math.fsum(np.sqrt(variance * costs)) / aim

    def remember_rare_weights(self, variance: np.ndarray) -> None:
        """A later trial may meet none of the large weights that made this one collapse, but the estimate could."""
        of_one_particle = dict(zip(self.settings, variance * self.runs * self.particles, strict=True))
        self.rare_weights |= {k: of_one_particle[k] for k in self.collapsed}

    @property
    def rare_variance(self) -> np.ndarray:
        return np.array([self.rare_weights.get(k, 0) for k in self.settings]) / (self.runs * self.particles)

    def set_nodes(self, counts: np.ndarray) -> None:
        self.check(self.costs * counts / self.runs, "nodes", counts > MAX_NODES)
        for (k, (inner, _)), count in zip(self.settings.items(), counts, strict=True):
            self.settings[k] = Setting(inner, sobol_rule(count, len(self.settings)))

    def multiply(self, name: str, factors: np.ndarray) -> None:
        """Multiply each inner method's ``particles`` or ``substeps``."""
        for (k, (inner, outer)), factor in zip(self.settings.items(), factors, strict=True):
            if factor > 1:
                self.settings[k] = Setting(inner.using(**{name: round(getattr(inner, name) * factor)}), outer)

    def shorten_steps(self, factors: np.ndarray) -> None:
        self.check(self.costs * factors, "step", self.steps * factors > MOST_STEPS)
        self.multiply("substeps", factors)

    def shorten_steps_a_little(self, which: np.ndarray) -> None:
        """To half as many again, or the next number that a trial can coarsen."""
        wanted = np.ceil(1.5 * self.substeps / max(COARSENINGS)) * max(COARSENINGS)
        self.shorten_steps(np.where(which, wanted / self.substeps, 1))

    def shorten_longest_steps(self) -> None:
        """To the median, for use at other θ. A subject's bias may cross 0 at this one, where its slope does not."""
        self.multiply("substeps", np.quantile(self.substeps, 0.5, method="lower") / self.substeps)

    def shorten_cheap_steps(self) -> None:
        """Under noise, trials cannot see a small departure from the power law. Take a margin where it costs little."""
        dearer = max(len(self.request.level.study.model.states) / FEW_STATES, 1) ** 2
        cheap = CHEAP_ESTIMATE * (1 + self.unseen) / dearer  # the margin for rare weights must not use this one up
        spare = min(min(cheap, self.request.cost_limit) / self.costs.sum(), MOST_STEPS / self.steps.max())
        self.multiply("substeps", np.full(len(self.settings), 2 ** int(np.log2(np.clip(spare, 1, MOST_MARGIN)))))

    def size_particles(self, variance: np.ndarray, at_least: Any = 1) -> None:
        """Given each subject's variance as it is set now, add the particles that the tolerance needs."""
        now = self.particles
        wanted = _rounded_up(now * np.maximum(self.factors(variance), at_least))
        self.check(self.costs * wanted / now, "particles", wanted > MAX_PARTICLES)
        self.multiply("particles", wanted / now)

    def particles_shares(self, variance: np.ndarray) -> np.ndarray:
        """The least and the most that they may have of each subject's variance. The rest is the outer rule's."""
        if_unknown = {k: math.inf if inner.has_particles else 0 for k, (inner, _) in self.settings.items()}
        by_particles = np.array(list((if_unknown | self.particle_variance).values())) / (self.particles * self.runs)
        share = np.minimum(by_particles, variance) / np.maximum(variance, 1e-300)
        return np.minimum(np.outer(SHARE_DOUBT, share), MOST_SHARE)

    def noisier_level(self, variance: np.ndarray) -> str:
        return (
            "particles"
            if math.fsum(self.particles_shares(variance)[1] * variance) > math.fsum(variance) / 2
            else "nodes"
        )

    def size_nodes(self, variance: np.ndarray, more_particles: bool) -> None:
        """The same with nodes. The variance from particles and rare weights falls as 1 / n, and the rest faster."""
        variance = np.maximum(variance, self.rare_variance)
        rare_share = self.rare_variance / np.maximum(variance, 1e-300)
        shares = np.maximum(self.particles_shares(variance), rare_share)[..., None, None]
        sobol_rate = 1 + 1.6 / max(self.request.level.dim, 1.5)  # a little under the asymptotic 1 + 2 / dim
        by_particles = PARTICLE_MULTIPLES[: None if more_particles else 1, None]
        left = (shares / (by_particles * NODE_MULTIPLES) + (1 - shares) / NODE_MULTIPLES**sobol_rate).max(axis=0)
        is_short = left * self.factors(variance)[:, None, None] > 1
        by_nodes = NODE_MULTIPLES[is_short[..., :-1].sum(axis=2)]

        # A small filter's errors compound over the observations, which is as if some of its particles were wasted.
        overhead = np.array([inner.overhead + WASTED * inner.size for inner, _ in self.settings.values()])
        best = (by_nodes * (self.particles[:, None] * by_particles.T + overhead[:, None])).argmin(axis=1)
        more, wanted = by_particles[best, 0], self.runs * by_nodes[np.arange(len(best)), best]
        too_many = (wanted > MAX_NODES) | (more * self.particles > MAX_PARTICLES)
        self.check(self.costs * more * wanted / self.runs, self.noisier_level(variance), too_many)
        self.multiply("particles", more)
        self.set_nodes(wanted)

    def check(self, costs: np.ndarray, level: str, too_large: Any = False) -> None:
        """Refuse settings that would have these `costs`."""
        total = max(costs.sum(), self.spent)
        if total > (limit := self.request.cost_limit):
            cause = f"it would take about {total:.0e} particle-steps, over the cost_limit of {limit:.0e}"
        elif np.any(too_large):
            cause = "it would need more of them than one subject may have"
        else:
            return
        if self.particles[costs.argmax()] > 1 and list(self.settings)[costs.argmax()] in self.collapsed:
            raise ToleranceError(self.worst(costs), "particles", f"{WHY_COLLAPSED}, so {cause}")
        raise ToleranceError(self.worst(costs), level, f"{WHY_COSTLY[level]}, so {cause}")

    def worst(self, values: np.ndarray) -> object:
        """The ID of the subject with the largest value."""
        return self.request.level.study.ids[list(self.settings)[int(values.argmax())]]
