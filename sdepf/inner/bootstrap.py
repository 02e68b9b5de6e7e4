"""The bootstrap particle filter."""

from dataclasses import dataclass

import numpy as np

from sdepf_kernels.bootstrap import FilterOutput, filter_memory, run_filters
from sdepf_kernels.paths import run_paths
from sdepf_kernels.tiles import workspace

from ..codegen import particle_equations
from ..errors import is_number, whole_number
from ..logspace import log_mean
from ..study import Study
from .kalman import Kalman
from .paths import RECORD_WORK, as_runs, follow_paths, path_output
from .protocol import QUANTILES, Nodes, Progress, Runs, check_stepping
from .workers import run_blocks

MAX_PARTICLES = 2**22
MAX_ANCESTORS = 2**29  # particles times records that one filter may remember in a fit: 2 GB
PARTICLES_PER_PATH = 16  # a filter's paths share ancestors, so replaying them all would add little
CLOUD_BUDGET = 2**23  # numbers kept for the filtered quantiles


@dataclass(frozen=True)
class Bootstrap:
    """Particles follow the model's own noise, are weighed at each observation, and are resampled.

    The likelihood estimate is unbiased for the model as discretised by `scheme` and `dt`.

    Parameters
    ----------
    particles
        Per filter. A model without noise in its states runs one, whatever is given here.
    dt
        The longest step: a gap between records is cut into ``ceil(gap / dt)`` equal steps.
    scheme
        ``"euler"`` (Euler-Maruyama), or ``"heun"``, which averages the drift over each step.
    substeps
        Cuts every step again. Unlike a smaller `dt`, this shortens the steps of the shortest gaps too.
    resample_below
        Resample systematically when the effective sample size falls under this share of the particles.
    """

    particles: int
    dt: float
    scheme: str = "euler"
    substeps: int = 1
    resample_below: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "particles", whole_number("particles", self.particles, MAX_PARTICLES))
        check_stepping(self.dt, self.scheme, self.substeps)
        if not (is_number(self.resample_below) and 0 <= self.resample_below <= 1):
            raise ValueError(f"resample_below must lie between 0 and 1, not {self.resample_below!r}.")

    def particle_count(self, study: Study, theta: np.ndarray) -> int:
        return self.particles if study.model.has_noise(theta) else 0

    def pilot(self) -> Kalman:
        return Kalman(self.dt, self.scheme, self.substeps)

    def run(self, study: Study, nodes: Nodes, particles: int, threads: int) -> Runs:
        if particles:
            return self._filter(study, nodes, particles, threads)[0]
        schedule = study.schedule(self.dt, self.substeps, nodes.subjects)
        program = study.program(particle_equations, self.scheme)
        return as_runs(study, schedule, nodes, follow_paths(study, program, schedule, nodes, threads))

    def watch(self, study: Study, nodes: Nodes, particles: int, threads: int) -> Progress:
        runs, out = self._filter(study, nodes, max(particles, 1), threads, watched=True)
        replicates, positions, states, draws = out.cloud.shape
        so_far = np.cumsum(out.progress[..., 0], axis=1)
        died = (runs.log_lik == -np.inf) & (np.arange(positions) >= runs.failed_at[:, None])
        so_far[died] = -np.inf
        pooled = log_mean(so_far, axis=0)
        mean, quantiles = np.full((positions, states), np.nan), np.full((len(QUANTILES), positions, states), np.nan)
        for position in np.flatnonzero(pooled > -np.inf):
            # Each replicate's cloud counts by its likelihood so far.
            weights = np.repeat(np.exp(so_far[:, position] - pooled[position]), draws) / (replicates * draws)
            cloud = out.cloud[:, position].transpose(1, 0, 2).reshape(states, replicates * draws)
            mean[position] = cloud @ weights
            quantiles[:, position] = np.quantile(cloud.T, QUANTILES, 0, weights=weights, method="inverted_cdf")
        with np.errstate(invalid="ignore"):
            return Progress(runs, np.diff(pooled, prepend=0), out.progress[..., 1].mean(axis=0), mean, quantiles)

    def _filter(
        self, study: Study, nodes: Nodes, particles: int, threads: int, watched: bool = False
    ) -> tuple[Runs, FilterOutput]:
        """Filter each node's first variant; weigh the others by replaying some of its paths.

        With ℓ(θ) the log-density of all observations along a path whose noise is held fixed,
        ``L(θ') = L(θ) E[exp(ℓ(θ') - ℓ(θ))]``, the mean being over the filter's weighted paths.
        """
        program = study.program(particle_equations, self.scheme)
        schedule = study.schedule(self.dt, self.substeps, nodes.subjects)
        (count, variants, _), positions = nodes.parameters.shape, study.longest(nodes.subjects)
        paths = -(-particles // PARTICLES_PER_PATH) if variants > 1 else 0
        if paths and particles * positions > MAX_ANCESTORS:
            raise ValueError(
                f"A fit remembers the ancestors of {particles:,} particles at {positions:,} records; the limit "
                f"on their product is {MAX_ANCESTORS:,}. Use fewer particles."
            )
        seen = positions if watched else 0
        draws = min(particles, max(CLOUD_BUDGET // (count * positions * max(program.states, 1)), 16))
        out = FilterOutput(
            log_lik=np.zeros(count),
            lost=np.zeros(count, np.int64),
            failed_at=np.zeros(count, np.int64),
            progress=np.zeros((count, seen, 2)),
            cloud=np.zeros((count, seen, program.states, draws)),
        )
        log_ratio = np.zeros((count, variants))

        def task(part: slice, blocks: np.ndarray, stop: np.ndarray) -> None:
            subjects, parameters, keys = (each[part] for each in nodes)
            lineage = np.zeros((len(keys), positions, paths), np.uint32)
            share = FilterOutput(*(each[part] for each in out))
            first = np.ascontiguousarray(parameters[:, 0])
            threshold, widest = float(self.resample_below), int(np.diff(blocks).max(initial=1)) * particles
            work, memory = workspace(program, widest), filter_memory(widest, positions if paths else 1)
            run_filters(program, schedule, blocks, subjects, first, keys, particles, threshold, lineage, work, memory, share, stop)
            if paths:
                replay = path_output(program, len(keys) * variants * paths)
                run_paths(program, schedule, blocks, subjects, parameters, keys, lineage, work, replay, stop)
                along = replay.log_density.reshape(-1, variants, paths)
                with np.errstate(invalid="ignore"):
                    change = along - along[:, :1]
                log_ratio[part] = log_mean(np.where(np.isfinite(change), change, -np.inf), axis=2)

        lanes = particles + variants * paths
        work = study.per_subject(schedule.steps + RECORD_WORK)[nodes.subjects] * lanes
        run_blocks(task, nodes.subjects, particles, work, threads)
        cost = study.per_subject(schedule.steps)[nodes.subjects] * lanes
        return Runs(out.log_lik[:, None] + log_ratio, out.lost, out.failed_at, cost), out
