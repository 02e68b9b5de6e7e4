"""Finding steady states by Newton's method: the Python side of `sdepf_kernels.steady`."""

import math
from typing import NamedTuple

import numpy as np

from sdepf_kernels.layout import LANES, Nodes
from sdepf_kernels.steady import settle
from sdepf_kernels.tiles import workspace
from sdepf_kernels.timetable import timetable

from ..codegen.starts import settling
from ..codegen.steady import Steady, steady_equations
from ..model.forms import has_linear_dynamics
from ..study import Study
from .pieces import MOST_INTERVALS, one_interval
from .stepping import Stepping
from .workers import run_blocks

FIRST_PLAIN, PATIENT = 1, 32  # intervals before Newton's method: usually, and where that leads elsewhere or nowhere
AGREEING = 1e-4  # relative
FORGOTTEN = 1e-6  # what may be left of the start after a million intervals: not a conserved total, nor a random walk
# The start is that of the equations without noise. Noise shifts their mean by up to about the SD times the coefficient
# of variation, and particles are run in until so much is left of that shift, in SDs; and at most this share of any.
LEFT_OF_SHIFT, LEFT_OF_ANY = 3e-3, 0.06
ROUGH_SUBSTEPS = 2  # on which Newton's method gets near, where the steps wanted are much shorter
USUAL_STEPS = 5  # of Newton's method, for sharing out the work


class Solver(NamedTuple):
    study: Study
    stepping: Stepping
    coarsening: int
    threads: int

    def solve(
        self, doses: np.ndarray, parameters: np.ndarray, plain: np.ndarray, guesses: np.ndarray | None = None
    ) -> Steady:
        """For each row of parameters, at that record. The rows of one record are adjacent.

        They begin at the model's initial states, except where they have `guesses` that are not NaN.
        """
        study, stepping, (own, random) = self.study, self.stepping, settling(self.study.model)
        parameters = np.hstack([parameters, np.full((len(doses), len(own)), np.nan) if guesses is None else guesses])
        program, subjects = stepping.program(study, steady_equations), study.owners[doses]
        rows = Nodes(subjects, parameters[:, None], np.zeros(len(doses), np.uint64), parameters)
        schedule = stepping.schedule(study, program, rows, one_interval(study), self.coarsening)
        shapes = [(len(own),), (), *[(len(own),) * 2] * 2, (len(random),) * 2]
        edges = len(study.model.states) + np.cumsum([0, *map(math.prod, shapes)])
        out, positions = np.empty((len(doses), edges[-1])), doses - study.first[subjects]

        def task(part: slice, blocks: np.ndarray, stop: np.ndarray) -> None:
            work = workspace(program, 1, 0, timetable(program, schedule, subjects[part], LANES, 1), stop)
            own = (each[part] for each in (subjects, positions, parameters, plain))
            settle(program, schedule, blocks, *own, work, np.zeros(LANES, np.int64), out[part])

        run_blocks(task, doses, LANES, schedule.all_steps[doses] * (plain + USUAL_STEPS), self.threads)
        parts = np.split(out, edges[:-1], axis=1)[1:]
        return Steady(*(part.reshape(len(out), *shape) for part, shape in zip(parts, shapes, strict=True)))

    def solve_all(self, doses: np.ndarray, parameters: np.ndarray, patient: np.ndarray) -> Steady:
        """Rows that are not `patient` become so if they fail. Without a stable steady state, the mean is NaN."""
        plain, guesses = np.where(patient, PATIENT, FIRST_PLAIN), None
        if self.stepping.substeps >= 3 * ROUGH_SUBSTEPS * self.coarsening:
            rough = self._replace(stepping=self.stepping._replace(substeps=ROUGH_SUBSTEPS), coarsening=1)
            near = rough.solve(doses, parameters, plain)
            guesses = np.where(_is_sound(near)[:, None], near.mean, np.nan)
            plain = np.where(_is_sound(near), 0, PATIENT)
        found = self.solve(doses, parameters, plain, guesses)
        if (again := ~((plain == PATIENT) | _is_sound(found))).any():
            retried = self.solve(doses[again], parameters[again], np.full(again.sum(), PATIENT))
            for whole, part in zip(found, retried, strict=True):
                whole[again] = part
        # A state that is still growing, as where doses outrun a saturated elimination, is huge by now, which will do.
        found.mean[~_is_sound(found) & (found.moving == 0)] = np.nan
        found.added[found.moving > 0] = 0
        return found

    @property
    def is_normal(self) -> bool:
        """Whether the method takes the states to be so. If not, a run-in adds the noise, and keeps amounts positive."""
        return self.stepping.linear_updates or has_linear_dynamics(self.study.model)

    def starts(self, found: Steady) -> np.ndarray:
        """The further parameters of a period."""
        return np.hstack([found.mean, found.added[:, *np.triu_indices(found.added.shape[1])] * self.is_normal])

    def survey(self, doses: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """A record for each row of typical parameters, by which to treat the nodes around it."""
        # Newton's method may be drawn to a steady state that the doses would never reach.
        both = self.solve(doses.repeat(2), parameters.repeat(2, axis=0), np.tile([PATIENT, FIRST_PLAIN], len(doses)))
        patient, quick = (Steady(*(each[k::2] for each in both)) for k in (0, 1))
        layout = settling(self.study.model)
        fields = [("is_sound", bool), ("misleads", bool), ("run_in", np.int64), ("start", float, (layout.width,))]
        found = np.zeros(len(doses), fields)
        found["is_sound"], found["start"] = (sound := _is_sound(patient)), self.starts(patient)
        agrees = abs(quick.mean - patient.mean) <= AGREEING * abs(patient.mean).max(axis=1, keepdims=True)
        found["misleads"] = ~agrees.all(axis=1)
        if self.study.model.is_stochastic and not self.is_normal:
            random = [layout.states.index(k) for k in layout.random]
            intervals = _intervals_to_forget(Steady(*(each[sound] for each in patient)), random)
            found["run_in"][sound] = intervals.clip(1, MOST_INTERVALS)
        return found


def _is_sound(found: Steady) -> np.ndarray:
    return (found.moving == 0) & np.isfinite(found.mean).all(axis=1) & (abs(found.lasting) < FORGOTTEN).all(axis=(1, 2))


def _intervals_to_forget(found: Steady, random: list[int]) -> np.ndarray:
    """For each row, of a run-in under noise."""
    sd = np.sqrt(abs(np.diagonal(found.added, axis1=1, axis2=2)))
    variation = (sd / np.maximum(abs(found.mean[:, random]), sd + 1e-300)).max(axis=1, initial=1e-300)
    slowest = abs(np.linalg.eigvals(found.slope)).max(axis=1).clip(1e-300)
    return np.ceil(np.log(np.minimum(LEFT_OF_SHIFT / variation, LEFT_OF_ANY)) / np.log(slowest))
