"""The forward algorithm for a hidden Markov chain."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..codegen.chains import chain_draw_equations, forward_equations
from ..codegen.equations import by_output
from ..codegen.schemes import EXACT
from ..codegen.symbols import symbols
from ..model import MarkovModel, Model
from ..model.walks import evaluate
from ..study import Study
from .filters import ParticleFilter
from .method import QUANTILES, FilterCourse, InnerMethod, Nodes, Runs, Slopes
from .schedules import run_without_noise, trace_paths
from .slopes import can_tape, slopes_without_noise
from .stepping import Writer


@dataclass(frozen=True)
class Forward(InnerMethod):
    """Sum over all the paths of an `sde.MarkovModel`. It is exact, and is the default there."""

    dt, scheme, substeps = None, EXACT.name, 1
    does: ClassVar[str] = "sums over a chain's paths exactly"
    check: ClassVar[str] = ""

    def refuses(self, model: Model) -> str | None:
        reason = "Forward sums over the states of an sde.MarkovModel. For a diffusion, its counterpart is Grid."
        return None if isinstance(model, MarkovModel) else reason

    def pilot(self) -> "Forward":
        return self

    def run(
        self, study: Study, nodes: Nodes, particles: int, threads: int, coarsenings: tuple[int, ...] = (1,)
    ) -> Runs:
        return run_without_noise(study, forward_equations, self.stepping, nodes, threads, coarsenings)

    def has_slopes(self, study: Study, subjects: list[int]) -> bool:
        return can_tape(study, self.stepping, subjects)

    def slopes(self, study: Study, nodes: Nodes, threads: int) -> Slopes:
        return slopes_without_noise(study, forward_equations, forward_equations, self.stepping, nodes, threads)

    def watch(self, study: Study, nodes: Nodes, particles: int, threads: int) -> FilterCourse:
        """A state's mean is its probability."""
        states = len(study.model.states)
        trace = trace_paths(study, forward_equations, self.stepping, nodes, threads)[0]
        records, indicators = study.first[nodes.subjects[0]] + np.arange(len(trace)), np.eye(states)
        values = study.symbols(nodes.typical[0], records[:, None]) | dict(
            zip(symbols("state", states), indicators, strict=True)
        )
        location = np.broadcast_to(
            evaluate(by_output(study.model, lambda each: each.location), values), (len(trace), states)
        )
        mean, quantiles = (
            np.full((len(trace), states + 1), np.nan),
            np.full((len(QUANTILES), len(trace), states + 1), np.nan),
        )
        for position in np.flatnonzero(np.isfinite(trace[:, -1])):
            chances, outcomes = trace[position, :states], np.column_stack([indicators, location[position]])
            mean[position] = chances @ np.nan_to_num(outcomes)
            quantiles[:, position] = np.quantile(outcomes, QUANTILES, 0, weights=chances, method="inverted_cdf")
        return FilterCourse(
            self.run(study, nodes, 0, threads), trace[:, -1], np.full(len(trace), np.nan), mean, quantiles
        )


@dataclass(frozen=True)
class ChainFilter(ParticleFilter):
    """A bootstrap filter for a chain. It serves only to draw paths."""

    particles: int = 64
    dt: Any = None
    scheme: str = EXACT.name

    def __post_init__(self) -> None:
        """No user gives these settings."""

    def particle_count(self, study: Study, theta: np.ndarray) -> int:
        return self.particles

    def pilot(self) -> Forward:
        return Forward()

    @property
    def _equations(self) -> Writer:
        return chain_draw_equations
