"""How a method crosses the gaps between records."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sdepf_kernels.layout import Nodes, Program, Schedule

from ..codegen import SCHEMES, Equations, Scheme
from ..codegen.doubling import DOUBLINGS
from ..codegen.jumps import orders_with_jumps
from ..errors import is_number, whole_number
from ..model import Model
from ..model.forms import cut_at_switches
from ..study import MAX_STEPS, Study
from .mesh import Mesh, Meshing, meshing
from .pieces import NO_CUTS, schedule_for

#: What gives a method's equations.
Writer = Callable[[Model, Scheme], Equations]


class Stepping(NamedTuple):
    dt: Any  # the longest step, a `Mesh`, or None under an exact scheme
    scheme: Scheme
    substeps: int
    linear_updates: bool = False  # see `meshing`

    @property
    def mesh(self) -> Mesh | None:
        return self.dt if isinstance(self.dt, Mesh) and not self.scheme.is_exact else None

    @property
    def is_cut(self) -> bool:
        """Whether steps end on the switches in time. Those of a named `dt` are equal."""
        return self.scheme.is_exact or bool(self.mesh)

    def program(self, study: Study, write: Writer, steady_states: int = 0) -> Program:
        return study.program(write, self.scheme, self.is_cut, steady_states)

    def error_orders(self, model: Model) -> tuple[int, int]:
        model = cut_at_switches(model) if self.is_cut else model
        return orders_with_jumps(model, self.scheme) if model.jumps else self.scheme.error_orders(model)

    def meshing(self, study: Study) -> Meshing:
        return meshing(study, self.dt, self.scheme, self.linear_updates)

    def _steps_per_piece(self, study: Study) -> np.ndarray:
        """By record, for the gap before it."""
        if not self.is_cut:
            return study.steps(self.dt, self.substeps)
        if getattr(study.model, "in_discrete_time", False):
            return np.round(study.gaps)
        return (study.gaps > 0) * float(self.substeps * (1 if self.mesh else DOUBLINGS) * bool(study.model.states))

    def steps(self, study: Study) -> np.ndarray:
        """By record: about as many as a path takes in the gap before it."""
        return self._steps_per_piece(study) * (self.meshing(study).pieces if self.mesh else 1)

    def schedule(
        self, study: Study, program: Program, nodes: Nodes, run_in: np.ndarray, coarsening: int = 1
    ) -> Schedule:
        """With a `coarsening`, that many steps become one, on the same noise."""
        cuts = self.meshing(study).cuts if self.mesh else NO_CUTS
        schedule = schedule_for(study, program, nodes, self._steps_per_piece(study), run_in, cuts)
        if self.scheme.is_exact:
            return schedule
        return schedule._replace(steps=schedule.steps // coarsening, coarsening=coarsening)

    def is_finer_than(self, other: "Stepping", study: Study) -> bool:
        """Whether it has short steps anywhere that the `other` has not."""
        if not self.mesh:
            return self.substeps > other.substeps and not other.mesh
        if not other.mesh or self.substeps > other.substeps or self.scheme.is_implicit > other.scheme.is_implicit:
            return True
        return not self.meshing(study).places <= other.meshing(study).places


def check_stepping(dt: Any, scheme: str, substeps: int, may_be_open: bool = True, exact: bool = False) -> None:
    """With `exact`, the scheme without steps is allowed too."""
    if not ((isinstance(dt, Mesh) or (is_number(dt) and dt > 0)) if dt is not None else may_be_open):
        raise ValueError(f"dt must be a positive number in the units of the data's time, not {dt!r}.")
    if scheme not in (known := [name for name, each in SCHEMES.items() if exact or not each.is_exact]):
        raise ValueError(f"scheme must be one of {', '.join(map(repr, known))}, not {scheme!r}.")
    whole_number("substeps", substeps, MAX_STEPS)
