"""Laplace's approximation over the path."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..codegen.guided import laplace_equations, path_mode_equations
from ..model import Model
from ..study import Study
from .kalman import Kalman
from .method import FilterCourse, InnerMethod, Nodes, Runs, each_set_alone
from .schedules import run_without_noise
from .stepping import check_stepping


@dataclass(frozen=True)
class Laplace(InnerMethod):
    """Treat the noise of all the steps as normal around its most probable value, given the observations.

    The curvature is Gauss-Newton's, so the value is exact for the steps of a linear-Gaussian model. Under
    `sde.outer.Laplace`, effects and path go to their joint mode. The arguments are as for `Bootstrap`; with
    ``dt=None`` the likelihood chooses the step.
    """

    dt: float | None = None
    scheme: str = "euler"
    substeps: int = 1
    does: ClassVar[str] = "a normal approximation at the most probable path"
    check: ClassVar[str] = "skewness, further modes and broad tails of the states"
    usual_scheme: ClassVar[str] = "euler"
    _equations: ClassVar = staticmethod(laplace_equations)

    def __post_init__(self) -> None:
        check_stepping(self.dt, self.scheme, self.substeps)

    def approximation(self, model: Model) -> str | None:
        return None if model.is_normal_given_effects else "Laplace's approximation over the path"

    def pilot(self) -> Kalman:
        return Kalman(*self.step_arguments)

    def joint_pilot(self) -> InnerMethod:
        return _PathMode(*self.step_arguments)

    def run(
        self, study: Study, nodes: Nodes, particles: int, threads: int, coarsenings: tuple[int, ...] = (1,)
    ) -> Runs:
        if not study.model.is_stochastic:
            return self.pilot().run(study, nodes, particles, threads, coarsenings)
        count, sets, _ = nodes.parameters.shape
        log_lik, *others = run_without_noise(
            study, self._equations, self.stepping, each_set_alone(nodes), threads, coarsenings
        )
        lost, failed_at, cost, error = (each[::sets] for each in others)
        log_lik = log_lik.reshape(count, sets, -1).swapaxes(1, 2).reshape(count, -1)
        return Runs(log_lik, lost, failed_at, cost * sets, error)

    def watch(self, study: Study, nodes: Nodes, particles: int, threads: int) -> FilterCourse:
        """There is no filter to watch, so the states are the Kalman filter's and there are no increments."""
        progress = self.pilot().watch(study, nodes, particles, threads)
        return progress._replace(runs=self.run(study, nodes, 0, threads), increment=progress.increment * np.nan)


@dataclass(frozen=True)
class _PathMode(Laplace):
    """The height at the most probable path, without the volume around it."""

    _equations: ClassVar = staticmethod(path_mode_equations)
