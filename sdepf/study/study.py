"""The records that the kernels step through."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from sdepf_kernels import layout
from sdepf_kernels.layout import DOSE, OBSERVE, START, Program

from ..codegen import CompiledProgram, Equations, Scheme, compile_program
from ..codegen.cuts import moving_parameters, time_terms
from ..data import Data
from ..errors import DataError, ModelError, suggest
from ..model import Model
from ..model.expression import Expr
from ..model.forms import cut_at_switches, started_at
from ..model.operations import JUMPS, KINKS
from ..model.space import Values
from ..model.tracing import flatten
from ..model.walks import labels, nodes_of
from .binding import Binding
from .checks import check_covariates, check_gaps, check_trials, check_values
from .doses import note_latest_doses
from .events import records_of
from .levels import groups_of, occasions_of
from .rows import bound_rows
from .timeline import Timeline

MAX_STEPS = 10**7  # per subject
MOST_REMEMBERED = 64


class Study(Timeline):
    """The records of all subjects, end to end, and the `model` extended for them.

    Only what can affect an observation is kept. Unless the observations are to be `scored`, their
    values do not matter, and a table without any counts as a design whose empty cells are to be filled.
    """

    def __init__(self, model: Model, data: Data, scored: bool = True) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"The model must be an sde.Model, not {type(model).__name__}.")
        if not isinstance(data, Data):
            raise DataError(f"The data must come from sde.read_data(...), not be a {type(data).__name__}.")
        self.data, self.ids, self.scored = data, data.subjects, scored
        self._programs: dict[Any, CompiledProgram] = {}
        #: What the inner methods have worked out for these records, such as meshes and steady states.
        self.remembered: dict[Any, Any] = {}

        binding, shared_by = Binding(model, data), model.population.shared_by
        self.occasions = occasions_of(binding)
        #: The labels of the sets of subjects that are independent of one another, and each subject's set.
        self.units, self.unit_of = pd.Index(self.ids, name="ID"), np.arange(len(self.ids))
        if shared_by:
            self.units, self.unit_of = groups_of(binding, shared_by)
        counts = {column: int(table["occasion"].max()) + 1 for column, table in self.occasions.items()}
        self.model, rows, varied, self.risks = bound_rows(binding, counts, scored)
        self.output_names, self._outputs = (
            np.array([*model.outputs], object),
            np.array([*range(len(model.outputs)), *varied]),
        )
        self.owners, self.kind, self.records, row = records_of(rows, len(self.ids))
        self.source = np.where(row < 0, -1, data.records.index.to_numpy()[rows.origin[row]])
        self.added = (row >= 0) & rows.added[row]
        note_latest_doses(self.model, self.kind, self.records)
        self._find_gaps()
        self.dosed = bool((self.kind == DOSE).any())
        is_series = self.records[:, layout.INTERVAL] > 0
        self.has_steady_states = bool(is_series.any())
        # The start of each such period says which of its subject's it is.
        so_far = np.cumsum(is_series)
        self.records[np.flatnonzero(is_series) - 1, layout.VALUE] = (so_far - so_far[self.first[self.owners]])[
            is_series
        ]
        inputs = list(self.model.doses.values())[: self.model.inputs]
        self.movers = np.array(moving_parameters(cut_at_switches(self.model)), np.int64)
        #: The parameters whose effects kink the integrand: by moving an event past a record, or a pulse past a cut.
        self.kinked = _moved_by_effects(self.model, flatten(inputs) + time_terms(cut_at_switches(self.model)))
        if scored:
            check_trials(self)
        check_gaps(self)

    def _find_gaps(self) -> None:
        self.first = np.searchsorted(self.owners, np.arange(len(self.ids) + 1))
        self.gaps = np.where(self.kind == START, 0, np.diff(self.records[:, layout.TIME], prepend=0))
        self.takes_steps = bool(self.model.states and self.gaps.any())

    def prefixes(self, model: Model, ends: np.ndarray) -> "Study":
        """A study of `model` with an independent subject for each of these records: its own, up to that one."""
        study, begins = copy.copy(self), self.first[self.owners[ends]]
        study.model, study._programs, study.remembered = model, {}, {}
        study.ids, study.owners = (
            [self.ids[k] for k in self.owners[ends]],
            np.repeat(np.arange(len(ends)), ends + 1 - begins),
        )
        kept = begins[study.owners] + np.arange(len(study.owners)) - np.searchsorted(study.owners, study.owners)
        study.kind, study.records, study.source = self.kind[kept], self.records[kept], self.source[kept]
        study.added = self.added[kept]
        study.units, study.unit_of = pd.Index(study.ids), np.arange(len(ends))
        study._find_gaps()
        return study

    def of_subjects(self, subjects: np.ndarray) -> "Study":
        study = self.prefixes(self.model, self.first[subjects + 1] - 1)
        used, study.unit_of = np.unique(self.unit_of[subjects], return_inverse=True)
        study.units = self.units[used]
        return study

    def index(self, subject: Any) -> int:
        """The position of the subject with this ID, given as text or as a number."""
        for each in (self.ids, [str(name) for name in self.ids]):
            for spelling in (subject, str(subject)):
                if spelling in each:
                    return each.index(spelling)
        raise DataError(f"There is no subject {subject!r}. {suggest(subject, self.ids, 'subjects')}")

    def rows_of(self, subject: int) -> pd.DataFrame:
        """A subject's rows of the data, with the numeric covariates that the model uses."""
        return self._rows.iloc[slice(*np.searchsorted(self._rows["subject"], [subject, subject + 1]))].copy()

    @cached_property
    def _rows(self) -> pd.DataFrame:
        binding, names = (
            Binding(self.model, self.data),
            [each for each in self.model.covariates if isinstance(each, str)],
        )
        return self.data.records.assign(
            **{name: binding.covariate(name) for name in names if name not in self.data.records}
        )

    def outputs_of(self, records: Any) -> np.ndarray:
        """The position among the model's own outputs of each record's; meaningless unless it is an observation."""
        return self._outputs[
            np.where(self.kind[records] == OBSERVE, self.records[records, layout.TARGET], 0).astype(int)
        ]

    def is_event(self, records: np.ndarray) -> np.ndarray:
        """Which of these observations are of an `Event`."""
        return np.isin(self.outputs_of(records), [each.output for each in self.risks])

    def output_labels(self, records: Any) -> np.ndarray:
        return self.output_names[self.outputs_of(records)]

    @property
    def observations(self) -> np.ndarray:
        """The records of the table's own."""
        return np.flatnonzero((self.kind == OBSERVE) & ~self.added)

    def file_order(self, records: np.ndarray) -> np.ndarray:
        """The permutation that puts these records in the order of their rows."""
        return np.argsort(self.source[records])

    def per_subject(self, values: np.ndarray) -> np.ndarray:
        """Sum values given by record."""
        return np.add.reduceat(values, self.first[:-1])

    def longest(self, subjects: np.ndarray) -> int:
        """The most records that any of these subjects has."""
        return int(np.diff(self.first)[subjects].max())

    @cached_property
    def has_step_bias(self) -> bool:
        """Not where the states are Brownian motions with drift, which one step of any scheme crosses exactly."""
        is_constant = not (labels(self.model.dynamics, "state", "time") or self.model.inputs or self.has_steady_states)
        is_constant &= not self.model.jumps_interact
        return self.takes_steps and not (is_constant and self.model.diffusion)

    @property
    def typical_gap(self) -> float:
        """The median, unless clusters of nearly equal times have made that tiny."""
        gaps = self.gaps[self.gaps > 0]
        return max(float(np.median(gaps)), math.fsum(gaps) / gaps.size / 2) if gaps.size else 1.0

    def steps(self, dt: float, substeps: int) -> np.ndarray:
        """By record: the gap before it is cut into ``ceil(gap / dt) * substeps`` equal steps."""
        # The guard keeps a gap such as 0.30000000000000004 from gaining a step.
        return np.ceil(self.gaps / dt * (1 - 1e-9)) * substeps * bool(self.model.states)

    def program(
        self, write: Callable[[Model, Scheme], Equations], scheme: Scheme, cut: bool = False, steady_states: int = 0
    ) -> Program:
        """The compiled form of ``write(model, scheme)``. For the rest, see `Model.cut` and `Model.steady_states`."""
        if (key := (write, scheme, cut, steady_states)) not in self._programs:
            model = started_at(cut_at_switches(self.model) if cut else self.model, steady_states)
            self._programs[key] = _written(write, model, scheme, self.dosed)
        return self._programs[key].load()

    def remember(self, found: Mapping[Any, Any]) -> None:
        """Only what can be worked out again, since the oldest is dropped."""
        self.remembered = dict(list({**self.remembered, **found}.items())[-MOST_REMEMBERED:])

    def theta(self, given: Values) -> np.ndarray:
        """The checked parameter vector."""
        population = self.model.population
        theta = population.vector(given)
        parameters = population.individual(theta, np.zeros(len(population.effects)))
        check_covariates(self, parameters)
        check_values(self, theta, parameters)
        return theta


@lru_cache(maxsize=32)  # a script often makes many likelihoods of one model
def _written(write: Callable[[Model, Scheme], Equations], model: Model, scheme: Scheme, dosed: bool) -> CompiledProgram:
    return compile_program(write(model, scheme), model, dosed)


def _moved_by_effects(model: Model, timings: list[Expr]) -> set[str]:
    formulas = flatten([model.drift, model.diffusion]) + [each.location for each in model.outputs.values()]
    moving = labels(timings + nodes_of(formulas, *JUMPS, *KINKS), "parameter")
    return {term.parameter for term in model.population.terms} & {model.population.declared[j] for j in moving}
