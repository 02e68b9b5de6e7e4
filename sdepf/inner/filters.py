"""Particle filters. Their estimates are unbiased for the model as discretised by `scheme` and `dt`."""

from abc import abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import numpy as np

from sdepf_kernels.filters import FilterOutput, FilterSettings
from sdepf_kernels.layout import ALL_OBSERVATIONS, NEXT_OBSERVATION, NEXT_TIME, Nodes, Program, Schedule

from ..codegen import guided_equations, particle_equations
from ..codegen.defensive import defended_equations
from ..errors import is_number, whole_number
from ..model import Model
from ..study import Study
from .filtering import GUIDE_PASSES, GUIDED_WORK, filter_nodes, pooled_course
from .kalman import Kalman
from .method import FilterCourse, InnerMethod, Runs
from .schedules import course_for, run_without_noise
from .stepping import Writer, check_stepping

MAX_PARTICLES = 2**22
FEWEST_IN_SKETCH = 16
UNGUIDED = 32  # particles to try in place of each guided one


@dataclass(frozen=True, repr=False)
class ParticleFilter(InnerMethod):
    """What the particle filters share.

    Parameters
    ----------
    particles
        Per filter. A model without noise in its states runs one, whatever is given here.
    dt
        The longest step: a gap between records is cut into ``ceil(gap / dt)`` equal steps.
    scheme
        ``"euler"`` (Euler-Maruyama); ``"heun"``, which averages the drift over each step; ``"rk4"``, which is of
        fourth order without noise and of second order with it; or ``"rosenbrock"``, which is stable for a stiff drift.
    substeps
        Cuts every step again. Unlike a smaller `dt`, this shortens the steps of the shortest gaps too.
    resample_below
        Resample systematically when the effective sample size falls under this share of the particles.
    ordered
        Resample at every observation, in order of the states. With one seed, the estimates at nearby parameters
        then have nearly the same error. Fits and gradients do so by themselves where they need it.
    """

    particles: int
    dt: float
    scheme: str = "euler"
    substeps: int = 1
    resample_below: float = 0.5
    ordered: bool = field(default=False, kw_only=True, repr=False)
    has_particles: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "particles", whole_number("particles", self.particles, MAX_PARTICLES))
        check_stepping(self.dt, self.scheme, self.substeps, may_be_open=False)
        if not (is_number(self.resample_below) and 0 <= self.resample_below <= 1):
            raise ValueError(f"resample_below must lie between 0 and 1, not {self.resample_below!r}.")

    def __repr__(self) -> str:
        shown = [each.name for each in fields(self) if each.repr or getattr(self, each.name)]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def coupled(self) -> Self:
        return self.using(ordered=True)

    def particle_count(self, study: Study, theta: np.ndarray) -> int:
        return self.particles if study.model.has_noise(theta) else 0

    def pilot(self) -> InnerMethod:
        return Kalman(*self.step_arguments)

    @property
    def _resampling(self) -> float:
        return 1.0 if self.ordered else float(self.resample_below)

    @property
    @abstractmethod
    def _equations(self) -> Writer: ...

    def _set_up(
        self,
        study: Study,
        nodes: Nodes,
        particles: int,
        threads: int,
        sight: int = ALL_OBSERVATIONS,
        coarsening: int = 1,
    ) -> tuple[Study, Program, Schedule, Nodes, FilterSettings]:
        course = course_for(
            study, self._equations if particles else particle_equations, self.stepping, nodes, threads, coarsening
        )
        model = study.model
        order_by = [k for k in range(len(model.states)) if self.ordered and k not in model.restarting]
        return *course, FilterSettings(max(particles, 1), self._resampling, sight, np.array(order_by, np.int64))

    def run(
        self, study: Study, nodes: Nodes, particles: int, threads: int, coarsenings: tuple[int, ...] = (1,)
    ) -> Runs:
        """Each longer step has a filter of its own: a replayed path could cross a barrier that the first did not."""
        if not particles:
            return run_without_noise(study, particle_equations, self.stepping, nodes, threads, coarsenings)
        runs = [
            filter_nodes(*self._set_up(study, nodes, particles, threads, coarsening=each), threads)[0]
            for each in coarsenings
        ]
        return runs[0]._replace(
            log_lik=np.hstack([each.log_lik for each in runs]), cost=np.sum([each.cost for each in runs], axis=0)
        )

    def watch(self, study: Study, nodes: Nodes, particles: int, threads: int) -> FilterCourse:
        return pooled_course(study, nodes, *self.recorded(study, nodes, particles, threads))

    def recorded(
        self, study: Study, nodes: Nodes, particles: int, threads: int, sight: int = ALL_OBSERVATIONS
    ) -> tuple[Runs, FilterOutput]:
        return filter_nodes(*self._set_up(study, nodes, particles, threads, sight=sight), threads, watched=True)

    def draw_paths(
        self, study: Study, nodes: Nodes, particles: int, threads: int, paths: int = 1
    ) -> tuple[Runs, np.ndarray]:
        given = self._set_up(study, nodes, particles, threads)
        drawn = np.empty((len(nodes.keys), paths, study.longest(nodes.subjects), given[1].states))
        return filter_nodes(*given, threads, drawn=drawn)[0], drawn


@dataclass(frozen=True, repr=False)
class Bootstrap(ParticleFilter):
    """Particles follow the model's own noise, are weighed at each observation, and are resampled.

    It assumes nothing of the model, but collapses on precise data. See `ParticleFilter` for the arguments.
    """

    does: ClassVar[str] = "simulates paths and weighs them; unbiased"
    check: ClassVar[str] = "collapse on precise data and outliers"
    sturdier: ClassVar[str] = "sde.inner.Guided"
    takes_jumps: ClassVar[bool] = True

    def refuses(self, model: Model) -> str | None:
        remedy = "With jumps, observe it by sde.Normal instead." if model.jumps else "Use sde.inner.Guided."
        reason = f"No Bootstrap particle can hit an sde.Exact observation. {remedy}"
        return super().refuses(model) or (reason if model.observes_exactly else None)

    def sketch(self) -> "Bootstrap":
        return self.using(particles=max(self.particles // 2, min(self.particles, FEWEST_IN_SKETCH)))

    @property
    def _equations(self) -> Writer:
        return particle_equations


@dataclass(frozen=True, repr=False)
class Guided(ParticleFilter):
    """Particles are steered toward all the later observations, and weighed to make up for it.

    A few particles do the work of thousands of `Bootstrap`'s, and for a linear-Gaussian model one is exact.
    They come in pairs with opposite noise, so an even number is best.
    A guide follows one bundle of paths, so the likelihood first looks for others. If it finds any, as when only
    the square of a state is observed, the filter is `defended`. See `ParticleFilter` for the other arguments.

    Parameters
    ----------
    defended
        Only half the particles follow the guide. A quarter follow the model, and a quarter do so until the last
        step and then aim at the observation. They are resampled at every observation, and need to be about ten
        times as many. They are not paired. With False, the likelihood decides.
    """

    defended: bool = field(default=False, repr=False)
    does: ClassVar[str] = "simulates paths steered toward the data; unbiased"
    check: ClassVar[str] = "other paths that fit as well"
    has_guide: ClassVar[bool] = True
    overhead: ClassVar[int] = GUIDE_PASSES
    work: ClassVar[float] = GUIDED_WORK

    def coupled(self) -> Self:
        """A guide's own particles seldom need resampling."""
        return super().coupled() if self.defended else self

    @property
    def is_defended(self) -> bool:
        return self.defended

    @property
    def _resampling(self) -> float:
        """Particles that did not follow the guide mostly miss, and the next gap's choices need them replaced."""
        return 1.0 if self.defended else super()._resampling

    @property
    def _equations(self) -> Writer:
        return defended_equations if self.defended else guided_equations

    def watch(self, study: Study, nodes: Nodes, particles: int, threads: int) -> FilterCourse:
        """These particles know the future, so the filtered states and increments come from a second run."""
        runs, out = self.recorded(study, nodes, particles, threads)
        sight = NEXT_TIME if study.model.observes_exactly else NEXT_OBSERVATION  # one step must hit them all
        filtered = pooled_course(
            study, nodes, *self.recorded(study, nodes, particles and max(particles, 256), threads, sight)
        )
        runs = runs._replace(cost=runs.cost + filtered.runs.cost)
        return filtered._replace(runs=runs, ess=out.progress[..., 1].mean(axis=0))


def guided_if_possible(model: Model, particles: int, *steps: Any) -> ParticleFilter:
    guided = Guided(particles, *steps)
    return Bootstrap(UNGUIDED * particles, *steps) if guided.refuses(model) else guided
