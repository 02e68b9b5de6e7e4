"""The Kalman filter: exact for the steps of a linear-Gaussian model, and a smooth pilot for any other."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from sdepf_kernels.layout import Schedule
from sdepf_kernels.paths import PathOutput

from ..codegen import moment_equations
from ..study import Study
from .paths import as_runs, follow_paths
from .protocol import QUANTILES, Nodes, Progress, Runs, check_stepping


@dataclass(frozen=True)
class Kalman:
    """Carry a normal approximation to the state through the steps and observations.

    For a nonlinear model this is the extended filter, whose error no setting here reduces. The arguments
    are as for `Bootstrap`. With ``dt=None`` the likelihood shortens the step until its value settles.
    """

    dt: float | None = None
    scheme: str = "heun"
    substeps: int = 1

    def __post_init__(self) -> None:
        check_stepping(1.0 if self.dt is None else self.dt, self.scheme, self.substeps)

    def particle_count(self, study: Study, theta: np.ndarray) -> int:
        return 0

    def pilot(self) -> "Kalman":
        return self

    def _follow(self, study: Study, nodes: Nodes, threads: int, traced: bool) -> tuple[Schedule, PathOutput]:
        assert self.dt is not None, "the likelihood settles the step first"
        schedule = study.schedule(self.dt, self.substeps, nodes.subjects)
        program = study.program(moment_equations, self.scheme)
        return schedule, follow_paths(study, program, schedule, nodes, threads, traced)

    def run(self, study: Study, nodes: Nodes, particles: int, threads: int) -> Runs:
        schedule, out = self._follow(study, nodes, threads, traced=False)
        return as_runs(study, schedule, nodes, out)

    def watch(self, study: Study, nodes: Nodes, particles: int, threads: int) -> Progress:
        schedule, out = self._follow(study, nodes, threads, traced=True)
        trace, states = out.trace[0], len(study.model.states)
        mean, sd = trace[:, :states], np.sqrt(np.maximum(trace[:, states : 2 * states], 0))
        quantiles = mean + ndtri(QUANTILES)[:, None, None] * sd
        return Progress(as_runs(study, schedule, nodes, out), trace[:, -1], np.full(len(trace), np.nan), mean, quantiles)
