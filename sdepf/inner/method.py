"""What an inner method is given and what it returns. It knows nothing of the distribution of b."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sdepf_kernels.filters import FilterOutput
from sdepf_kernels.layout import ALL_OBSERVATIONS, Nodes

from ..codegen import SCHEMES
from ..model import MarkovModel, Model
from ..study import Study
from .stepping import Stepping


class Runs(NamedTuple):
    log_lik: np.ndarray  # (node, column); never NaN
    lost: np.ndarray  # (node,): particles that overflowed or left the model's domain
    failed_at: np.ndarray  # (node,): position of the record at which the likelihood became 0, if it did
    cost: np.ndarray  # (node,): particle-steps run
    error: np.ndarray  # (node,): in the first column, by the method's own check of a grid; else 0


class Slopes(NamedTuple):
    log_lik: np.ndarray  # (node,); never NaN
    by_parameter: np.ndarray  # (node, parameter); 0 where the likelihood is
    cost: int


class FilterCourse(NamedTuple):
    """One subject's filter, by record position. Only the entries at observations have meaning."""

    runs: Runs
    increment: np.ndarray
    ess: np.ndarray
    mean: np.ndarray  # (position, column): a column for each state, then one for the observation's location
    quantiles: np.ndarray  # (level, position, column)


QUANTILES = (0.05, 0.5, 0.95)


def each_set_alone(nodes: Nodes) -> Nodes:
    """Every set of parameters as a node of its own, which is typical of itself."""
    count, sets, width = nodes.parameters.shape
    parameters = nodes.parameters.reshape(count * sets, width)
    return Nodes(np.repeat(nodes.subjects, sets), parameters[:, None], np.repeat(nodes.keys, sets), parameters)


class InnerMethod(ABC):
    """A frozen dataclass, so that it prints, compares, and can be kept with a result."""

    dt: Any  # None leaves the step for the likelihood to choose
    scheme: str
    substeps: int
    #: What it does to the integral over the path, and what to check.
    does: ClassVar[str]
    check: ClassVar[str]
    #: Whether trials should spend as few nodes on it as they can.
    is_costly: ClassVar[bool] = False
    #: Whether it is a particle filter. Then it has `particles`, and offers `recorded` and `draw_paths`.
    has_particles: ClassVar[bool] = False
    #: Whether its particles follow a guide. Then it can be ``defended``.
    has_guide: ClassVar[bool] = False
    #: The work that each run adds to that of its particles, counted in particles.
    overhead: ClassVar[int] = 0
    #: What one of its steps costs, in those of a bootstrap particle.
    work: ClassVar[float] = 1
    #: Whether it offers `innovations`.
    has_innovations: ClassVar[bool] = False
    #: What it discretises besides time, if anything. Then it offers `finer`.
    discretises: ClassVar[str] = ""
    #: The scheme that it has if neither that nor `dt` is named.
    usual_scheme: ClassVar[str] = "rk4"
    #: Whether it can run a model with jumps, if only by an approximation that it reports.
    takes_jumps: ClassVar[bool] = False
    #: A method to suggest where this one collapses.
    sturdier: ClassVar[str] = ""

    @property
    def is_exact_in_time(self) -> bool:
        return SCHEMES[self.scheme].is_exact

    @property
    def is_defended(self) -> bool:
        """Whether some of its particles do without the guide."""
        return False

    @property
    def leaves_step_open(self) -> bool:
        return self.dt is None and not self.is_exact_in_time

    @property
    def stepping(self) -> Stepping:
        assert not self.leaves_step_open, "the likelihood chooses the step first"
        return Stepping(self.dt, SCHEMES[self.scheme], self.substeps)

    @property
    def step_arguments(self) -> tuple[Any, str, int]:
        """For making another method that takes the same steps."""
        return self.dt, self.scheme, self.substeps

    @property
    def solves_exactly(self) -> bool:
        """Whether it solves the model's linear equations by `codegen.doubling`, which too stiff a drift defeats."""
        return False

    @property
    def leaves_scheme_open(self) -> bool:
        """Whether a stiff drift may get an implicit scheme in place of this method's usual one."""
        return self.leaves_step_open and self.scheme == self.usual_scheme

    @property
    def size(self) -> int:
        """Its particles, if it has any; else 1."""
        return getattr(self, "particles", 1)

    def using(self, **changes: Any) -> Self:
        """A copy with these settings changed."""
        return replace(self, **changes)  # type: ignore[type-var]

    def with_particles(self, particles: int) -> Self:
        """Unchanged if it has none."""
        return self.using(particles=particles) if self.has_particles else self

    def refuses(self, model: Model) -> str | None:
        """The reason why this method cannot run the model, if there is one."""
        if isinstance(model, MarkovModel):
            return f"{type(self).__name__} is for diffusions. A chain is summed exactly by sde.inner.Forward."
        reason = f"{type(self).__name__} needs normal steps, so it cannot follow jumps. Use sde.inner.Bootstrap."
        return reason if model.jumps and not self.takes_jumps else None

    def for_model(self, model: Model) -> "InnerMethod":
        """With whatever the model alone settles."""
        return self

    def approximation(self, model: Model) -> str | None:
        """The source of an error that neither more runs nor shorter steps would lower, if it has one."""
        return None

    def allowed_step_bias(self, model: Model) -> float:
        """If its step is left open, whatever the tolerance."""
        return np.inf

    def error_orders(self, model: Model) -> tuple[int, int]:
        return self.stepping.error_orders(model)

    def particle_count(self, study: Study, theta: np.ndarray) -> int:
        """Particles per node at these θ (..., names); 0 if the result is the same for every seed."""
        return 0

    @abstractmethod
    def pilot(self) -> "InnerMethod":
        """A smooth approximation to this method, for placing the outer level's nodes."""

    def sketch(self) -> "InnerMethod":
        """A cheap version of this method, good enough to show where the pilot is wrong."""
        return self

    def coupled(self) -> Self:
        """A version whose errors at nearby parameters, on the same random numbers, are as alike as it can make them."""
        return self

    def joint_pilot(self) -> "InnerMethod":
        """The pilot for Laplace's rule, whose value depends on it."""
        return self.pilot()

    @abstractmethod
    def run(
        self, study: Study, nodes: Nodes, particles: int, threads: int, coarsenings: tuple[int, ...] = (1,)
    ) -> Runs:
        """Estimate each node's log-likelihood, with `particles` as `particle_count` gave it.

        There is a column for each of the `coarsenings` (steps that many times as long) and, within it, each
        set of parameters. Each is unbiased, and all share the first one's noise, so that the
        differences between them are precise.
        """

    @abstractmethod
    def watch(self, study: Study, nodes: Nodes, particles: int, threads: int) -> FilterCourse:
        """Like `run` for replicates of one node, with their pooled course over time."""

    def recorded(
        self, study: Study, nodes: Nodes, particles: int, threads: int, sight: int = ALL_OBSERVATIONS
    ) -> tuple[Runs, FilterOutput]:
        """Like `run`, with what each filter went through at each record."""
        raise NotImplementedError

    def draw_paths(
        self, study: Study, nodes: Nodes, particles: int, threads: int, paths: int = 1
    ) -> tuple[Runs, np.ndarray]:
        """Like `run`, with some of each filter's paths, by their weights: (node, path, position, state).

        Only the observations have values. The model's states are followed by any that the method adds.
        """
        raise NotImplementedError

    def has_slopes(self, study: Study, subjects: list[int]) -> bool:
        """Whether it offers `slopes` for these."""
        return False

    def slopes(self, study: Study, nodes: Nodes, threads: int) -> Slopes:
        """Like `run` for one set of parameters, with the slope in each of them, by reverse mode."""
        raise NotImplementedError

    def innovations(self, study: Study, nodes: Nodes, threads: int) -> np.ndarray:
        """(path, position, 2): each observation less its prediction, and that error's variance; else NaN."""
        raise NotImplementedError

    def finer(self) -> Self:
        """With more points in what it `discretises`."""
        raise NotImplementedError
