"""The Kalman filter: exact for a linear-Gaussian model, and a smooth pilot for any other."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from ..codegen import moment_equations
from ..codegen.moments import innovation_equations, probed_equations
from ..codegen.schemes import EXACT
from ..model import Model
from ..model.forms import has_linear_dynamics
from ..study import Study
from .method import QUANTILES, FilterCourse, InnerMethod, Nodes, Runs, Slopes
from .schedules import run_without_noise, trace_paths
from .slopes import can_tape, slopes_without_noise
from .stepping import Stepping, check_stepping


@dataclass(frozen=True)
class Kalman(InnerMethod):
    """Carry a normal approximation to the state through the steps and observations.

    For a nonlinear model this is the extended filter, whose error no setting here reduces. The arguments
    are as for `Bootstrap`. With ``dt=None``, linear equations with constant coefficients take their exact
    transitions (the scheme ``"exact"``), and for others the likelihood chooses the step.
    """

    dt: float | None = None
    scheme: str = "rk4"
    substeps: int = 1
    does: ClassVar[str] = "linearises each step and observation; exact if they are linear and normal"
    check: ClassVar[str] = "against a particle filter, unless it is exact"
    has_innovations: ClassVar[bool] = True
    takes_jumps: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_stepping(self.dt, self.scheme, self.substeps, exact=True)

    @property
    def stepping(self) -> Stepping:
        return super().stepping._replace(linear_updates=True)

    @property
    def solves_exactly(self) -> bool:
        return self.is_exact_in_time

    def refuses(self, model: Model) -> str | None:
        if self.is_exact_in_time and not has_linear_dynamics(model):
            return 'scheme="exact" needs a linear drift and additive noise, with t only in switches. Leave it out.'
        return super().refuses(model)

    def for_model(self, model: Model) -> "Kalman":
        return Kalman(scheme=EXACT.name) if self.dt is None and has_linear_dynamics(model) else self

    def approximation(self, model: Model) -> str | None:
        return None if model.is_normal_given_effects else "linearising the model" + " and its jumps" * bool(model.jumps)

    def allowed_step_bias(self, model: Model) -> float:
        """On a linear model it stands in for the exact answer."""
        return 5e-4 if model.is_linear_gaussian else np.inf

    def pilot(self) -> "Kalman":
        return self

    def run(
        self, study: Study, nodes: Nodes, particles: int, threads: int, coarsenings: tuple[int, ...] = (1,)
    ) -> Runs:
        return run_without_noise(study, moment_equations, self.stepping, nodes, threads, coarsenings)

    def innovations(self, study: Study, nodes: Nodes, threads: int) -> np.ndarray:
        return trace_paths(study, innovation_equations, self.stepping, nodes, threads)[..., -3:-1]

    def has_slopes(self, study: Study, subjects: list[int]) -> bool:
        return can_tape(study, self.stepping, subjects)

    def slopes(self, study: Study, nodes: Nodes, threads: int) -> Slopes:
        return slopes_without_noise(study, moment_equations, probed_equations, self.stepping, nodes, threads)

    def watch(self, study: Study, nodes: Nodes, particles: int, threads: int) -> FilterCourse:
        states = len(study.model.states)
        trace = trace_paths(study, moment_equations, self.stepping, nodes, threads)[0]
        mean, variance = trace[:, [*range(states), -3]], trace[:, [*range(states, 2 * states), -2]]
        sd = np.sqrt(np.maximum(variance, 0))
        with np.errstate(invalid="ignore"):
            quantiles = mean + ndtri(QUANTILES)[:, None, None] * sd
        return FilterCourse(
            self.run(study, nodes, 0, threads), trace[:, -1], np.full(len(trace), np.nan), mean, quantiles
        )
