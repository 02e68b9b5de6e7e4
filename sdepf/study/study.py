"""The records that the kernels step through."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sdepf_kernels import layout
from sdepf_kernels.layout import DOSE, OBSERVE, START, Program, Schedule

from ..codegen import CompiledProgram, Equations, compile_program
from ..codegen.symbols import TARGET
from ..data import Data
from ..errors import DataError, ModelError, TooLarge, listed, suggest
from ..model import Distribution, Model
from ..model.expression import TIME, Expr, evaluate, labels
from .binding import Binding

MAX_STEPS = 10**7  # per subject


class Study:
    """The records of all subjects, end to end, each subject's beginning with a START at ``t0``.

    Only what can affect an observation is kept. Unless the observations are to be `scored`, their
    values do not matter, and a table without any counts as a design whose empty cells are to be filled.
    """

    def __init__(self, model: Model, data: Data, scored: bool = True) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"The model must be an sde.Model, not {type(model).__name__}.")
        if not isinstance(data, Data):
            raise DataError(f"The data must come from sde.read_data(...), not be a {type(data).__name__}.")
        self.model, self.data, self.ids = model, data, data.subjects
        self._programs: dict[Any, CompiledProgram] = {}

        rows, binding = data.records, Binding(model, data)
        subject, time = rows["subject"].to_numpy(), rows["TIME"].to_numpy()
        observed = "observation" if scored or (rows["kind"] == "observation").any() else "missing"
        is_observation, is_dose = ((rows["kind"] == each).to_numpy(copy=True) for each in (observed, "dose"))
        target = np.where(is_dose, binding.dose_targets(rows, is_dose), np.nan)
        target[is_observation] = binding.outputs(rows[is_observation])
        if scored:
            is_observation[is_observation] = binding.scorable(rows[is_observation], target[is_observation])
        kind, value = np.where(is_observation, OBSERVE, DOSE), np.where(is_dose, rows["AMT"], rows["DV"])
        covariates = [binding.covariate(name) for name in model.covariates]
        fields = np.column_stack([time, value, target, *covariates])

        starts = np.zeros((len(self.ids), fields.shape[1]))
        present, first_row = np.unique(subject, return_index=True)
        starts[present] = fields[first_row]
        if model.t0 != "first" and model.states:
            starts[:, layout.TIME] = model.t0
            binding.refuse(
                rows[time < model.t0],
                lambda row: (
                    f"the record is at time {row.TIME:g}, before t0 = {model.t0:g}, where the initial "
                    'state holds. Give the model an earlier t0, or t0="first" to start at each subject\'s first record.'
                ),
            )

        changes = np.count_nonzero(np.diff(fields[:, layout.COVARIATES :], axis=0, prepend=np.nan), axis=1) > 0
        changes[first_row] = False
        last = np.full(len(self.ids), -1)
        np.maximum.at(last, subject[kind == OBSERVE], np.flatnonzero(kind == OBSERVE))
        kept = (is_observation | is_dose | changes) & (np.arange(len(rows)) <= last[subject])

        at = np.searchsorted(subject[kept], np.arange(len(self.ids)))
        self.first = np.append(at + np.arange(len(at)), kept.sum() + len(at))
        self.kind = np.insert(kind[kept], at, START)
        self.records = np.ascontiguousarray(np.insert(fields[kept], at, starts, axis=0))
        #: Each record's position in the file.
        self.source = np.insert(rows.index[kept].to_numpy(), at, -1)
        #: Each record's subject.
        self.owners = np.repeat(np.arange(len(self.ids)), np.diff(self.first))
        self.gaps = np.where(self.kind == START, 0, np.diff(self.records[:, layout.TIME], prepend=0))
        self.takes_steps = bool(model.states and self.gaps.any())
        self.dosed = bool((self.kind == DOSE).any())

    def index(self, subject: Any) -> int:
        """The position of the subject with this ID, given as text or as a number."""
        for each in (self.ids, [str(name) for name in self.ids]):
            for spelling in (subject, str(subject)):
                if spelling in each:
                    return each.index(spelling)
        raise DataError(f"There is no subject {subject!r}. {suggest(subject, self.ids, 'subjects')}")

    def where(self, subject: int, position: int) -> str:
        """A subject's record, as the user would look for it."""
        record = self.first[subject] + position
        return f"{self.data.where(self.source[record])} (time {self.records[record, layout.TIME]:g})"

    def output_labels(self, records: Any) -> np.ndarray:
        """The model's own DVID for each of these records; meaningless unless it is an observation."""
        targets = np.where(self.kind[records] == OBSERVE, self.records[records, layout.TARGET], 0).astype(int)
        return np.array(list(self.model.outputs), object)[targets]

    def per_subject(self, values: np.ndarray) -> np.ndarray:
        """Sum values given by record."""
        return np.add.reduceat(values, self.first[:-1])

    def longest(self, subjects: np.ndarray) -> int:
        """The most records that any of these subjects has."""
        return int(np.diff(self.first)[subjects].max())

    @property
    def typical_gap(self) -> float:
        """The median, unless clusters of nearly equal times have made that tiny."""
        gaps = self.gaps[self.gaps > 0]
        return max(float(np.median(gaps)), math.fsum(gaps) / gaps.size / 2) if gaps.size else 1.0

    def steps(self, dt: float, substeps: int) -> np.ndarray:
        """By record: the gap before it is cut into ``ceil(gap / dt) * substeps`` equal steps."""
        # The guard keeps a gap such as 0.30000000000000004 from gaining a step.
        return np.ceil(self.gaps / dt * (1 - 1e-9)) * substeps * bool(self.model.states)

    def schedule(self, dt: float, substeps: int, subjects: np.ndarray, merge: int = 1) -> Schedule:
        """For running `subjects`. With `merge`, that many steps become one, on the same noise."""
        steps = self.steps(dt, substeps // merge)
        totals = self.per_subject(steps)[subjects]
        if totals.max(initial=0) > MAX_STEPS:
            raise TooLarge(
                f"Subject {self.ids[subjects[totals.argmax()]]} would need {totals.max():.3g} steps of "
                f"{dt / substeps:g}; the limit is {MAX_STEPS:,}. Choose a longer dt, in the units of the data's "
                "time, and check that t0 is near the first record."
            )
        return Schedule(self.first, self.kind, np.minimum(steps, MAX_STEPS).astype(np.int64), self.records, merge)

    def program(self, write: Callable[[Model, str], Equations], scheme: str) -> Program:
        """The compiled form of ``write(model, scheme)``."""
        if (write, scheme) not in self._programs:
            self._programs[write, scheme] = compile_program(write(self.model, scheme), self.dosed)
        return self._programs[write, scheme].load()

    def symbols(self, parameters: np.ndarray, records: np.ndarray) -> dict[Expr, Any]:
        """Values for `evaluate`: parameters (..., declared) and the time and covariates of `records`."""
        fields = self.records[records]
        return {
            TIME: fields[..., layout.TIME],
            TARGET: fields[..., layout.TARGET],
            **{Expr("parameter", label=j): parameters[..., j] for j in range(parameters.shape[-1])},
            **{
                Expr("covariate", label=j): fields[..., layout.COVARIATES + j]
                for j in range(len(self.model.covariates))
            },
        }

    def theta(self, given: Mapping[str, float] | None) -> np.ndarray:
        """The checked parameter vector. An SD that is negative whatever the path is an error."""
        model = self.model
        theta = model.population.vector(given)
        spreads = [
            ("the observation", each, (self.kind == OBSERVE) & (self.records[:, layout.TARGET] == k))
            for k, each in enumerate(model.outputs.values())
        ] + [
            (f"the initial {name}", each, self.kind == START)
            for name, each in zip(model.states, model.initial, strict=True)
            if isinstance(each, Distribution)
        ]
        for what, distribution, applies in spreads:
            records = np.flatnonzero(applies)
            if labels([distribution.sd], "state"):
                continue
            sd = np.broadcast_to(evaluate(distribution.sd, self.symbols(theta, records)), records.shape)
            if not (sd >= 0).all():
                worst = int(np.argmin(sd >= 0))
                subject = self.ids[self.owners[records[worst]]]
                causes = [
                    f"{model.population.names[j]!r} = {theta[j]:g}" for j in labels([distribution.sd], "parameter")
                ]
                raise ModelError(
                    f"The SD of {what} is {sd[worst]:g} for subject {subject}, but an SD cannot be negative. "
                    f"Change {listed(causes) or 'its formula'}; sde.positive(...) keeps a parameter above 0."
                )
        return theta
