"""Pieces of unequal length: the Python side of `sdepf_kernels.meshes`."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sdepf_kernels import marching, meshes
from sdepf_kernels.layout import Cuts, Nodes, Program
from sdepf_kernels.tiles import workspace
from sdepf_kernels.timetable import timetable

from ..codegen import Scheme, forecast_equations, moment_equations, particle_equations
from ..codegen.matrices import is_nonzero
from ..codegen.schemes import ROSENBROCK
from ..errors import ModelError, TooLarge
from ..model import Model
from ..model.derivatives import jacobian
from ..model.expression import Expr
from ..model.switches import jumps_with_states
from ..model.tracing import flatten
from ..model.walks import labels
from ..study import Study
from .pieces import one_interval, schedule_for
from .workers import run_blocks

ACCURACY = 1e-3  # of one step across a piece: enough for a few to be stable, and their error a power of their length
MOST_PIECES = 2**18  # for one subject
# Pieces for each typical gap: with no more, no drift is stiff enough to be worth an implicit step; and a first limit.
NOT_STIFF, FIRST_LOOK = 4, 256
NOISY_STEPS = 4  # times as many: noise leaves an implicit step's long pieces stable, but not accurate
RUN_IN = 8  # intervals: enough to meet the states that a steady state passes through
# Of a variance, between one step and two. The first is kept to while the noise matters, the second shows instability.
CLOSELY, ROUGHLY = 0.2, 0.6
WORK = 2000  # of one record, in particle-steps, for sharing out the subjects


@dataclass(frozen=True, repr=False)
class Mesh:
    """In place of a `dt`: gaps are cut where the paths at a few `points` need it, and a piece takes `substeps` steps.

    The cuts depend on no noise, and do not change with the parameters of a run but to follow its doses and switches.
    """

    theta: Sequence[float]  # at which it was made
    accuracy: float  # relative, of one step across a piece
    longest: float  # piece
    digest: str  # of the points
    #: By ID, (point, parameter). They are not saved, since a likelihood can find them again from `theta`.
    points: Mapping[Any, np.ndarray] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", tuple(map(float, self.theta)))

    def __repr__(self) -> str:
        return "mesh"

    @property
    def follows_states(self) -> bool:
        return self.accuracy < math.inf

    def for_time_alone(self) -> "Mesh":
        """It asks no accuracy of the states, and cuts only where functions of time need it."""
        return replace(self, accuracy=math.inf)

    def covers(self, study: Study, subjects: np.ndarray) -> bool:
        """It may have been loaded from a file, or made for other subjects or another model."""
        shape = (study.model.population.width,)
        return all(np.shape(self.points.get(study.ids[k], ()))[1:] == shape for k in subjects)

    @classmethod
    def through(cls, study: Study, points: Mapping[int, np.ndarray], theta: np.ndarray, accuracy: float) -> "Mesh":
        """Noise spreads the paths beyond those few, so it keeps the pieces no longer than the typical gap."""
        longest = study.typical_gap if study.model.is_stochastic else math.inf
        digest = hashlib.sha256(np.array([points[k] for k in sorted(points)]).tobytes()).hexdigest()[:16]
        return cls(list(theta), accuracy, longest, digest, {study.ids[k]: each for k, each in points.items()})


class Meshing(NamedTuple):
    """A mesh on one study. Arrays are by record."""

    cuts: Cuts
    pieces: np.ndarray  # at the points
    finest: np.ndarray  # length
    lost: int  # the records, over all the points, that no finite path reached

    @property
    def places(self) -> set[tuple[int, float]]:
        records = np.repeat(np.arange(len(self.pieces)), self.cuts.end - self.cuts.begin)
        return set(zip(records.tolist(), self.cuts.ages.tolist(), strict=True))


def meshing(study: Study, mesh: Mesh, scheme: Scheme, linear_updates: bool = False) -> Meshing:
    """`linear_updates` throw a fast state off its equilibrium, so a method that makes them needs further cuts."""
    if (found := _within(MOST_PIECES, study, mesh, scheme, 1, linear_updates)) is None:
        raise TooLarge(
            f"A subject would need more than {MOST_PIECES:,} pieces of time to follow the model's functions of t. "
            "Check the units of time and that t0 is near the first record, or name a dt."
        )
    return found


def _within(
    most: int, study: Study, mesh: Mesh, scheme: Scheme, threads: int, linear_updates: bool = False
) -> Meshing | None:
    """None if a subject needs more than the `most` pieces."""
    write = forecast_equations if study.model.is_stochastic else particle_equations
    if study.scored and (linear_updates or not (scheme.is_implicit and study.model.is_stochastic)):
        write = moment_equations  # which goes where the data are, and an explicit step must be stable there
    key = mesh, scheme, write
    if (found := study.remembered.get(key)) is None:
        found = _march(most, study, study.program(write, scheme, cut=True), mesh, scheme, threads)
        study.remember({key: found})
    return found


def cheapest(study: Study, mesh: Mesh, scheme: Scheme, may_swap: bool, threads: int) -> tuple[Mesh, Scheme]:
    """With the implicit scheme in place of this one, if it `may_swap` and that loses fewer paths or is less work.

    Where neither can follow the states, as when they chatter about a threshold, only functions of time are followed.
    """
    if study.model.diffusion and jumps_with_states(study.model.drift):
        return mesh.for_time_alone(), scheme  # a path without noise would chatter where no real one does
    may_swap = may_swap and not scheme.is_implicit and bool(labels(study.model.drift, "state"))
    even = study.per_subject(study.steps(study.typical_gap, 1) + 1)
    implicit_work = ROSENBROCK.work * (NOISY_STEPS if study.model.is_stochastic else 1)
    for most in (min(FIRST_LOOK * int(even.max()), MOST_PIECES), MOST_PIECES):
        explicit = _within(most, study, mesh, scheme, threads)
        if explicit and not (may_swap and (explicit.lost or explicit.pieces.sum() > NOT_STIFF * even.sum())):
            return mesh, scheme
        implicit = _within(most, study, mesh, ROSENBROCK, threads) if may_swap else None
        if_explicit = (explicit.lost, explicit.pieces.sum() * scheme.work) if explicit else (math.inf, 0)
        if implicit and (implicit.lost, implicit.pieces.sum() * implicit_work) < if_explicit:
            return mesh, ROSENBROCK
        if explicit:
            return mesh, scheme
    return mesh.for_time_alone(), scheme


def _control(model: Model, mesh: Mesh, scheme: Scheme, longest: np.ndarray, most: int) -> marching.Control:
    """An implicit step forgets a fast state's noise, which does no harm where that averages out."""
    x = [Expr("state", label=k) for k in range(len(model.states))]
    has_noise = np.isin(range(len(x)), is_nonzero(np.array(model.diffusion, object).reshape(-1, len(x))).nonzero()[1])
    variances = np.where(has_noise, CLOSELY, ROUGHLY) if model.is_stochastic else np.zeros(0)
    if scheme.is_implicit and model.is_stochastic:
        curved = labels([*jacobian(model.drift, x).flat, *flatten(model.diffusion)], "state")
        variances[~(has_noise & np.isin(range(len(x)), curved))] = math.inf
    return marching.Control(len(x), scheme.is_implicit, mesh.accuracy, variances, has_noise, longest, most)


class _TooMany(Exception):
    """Stops the other threads."""


def _march(most: int, study: Study, program: Program, mesh: Mesh, scheme: Scheme, threads: int) -> Meshing | None:
    model, records = study.model, len(study.gaps)
    subjects = np.array([k for k, name in enumerate(study.ids) if name in mesh.points])
    points = np.array([mesh.points[study.ids[k]] for k in subjects])
    nodes = Nodes(subjects, points, np.zeros(len(subjects), np.uint64), points[:, 0])
    schedule = schedule_for(study, program, nodes, study.gaps > 0, RUN_IN * one_interval(study))
    longest = study.gaps / np.maximum(study.steps(mesh.longest, 1), 1)
    control = _control(model, mesh, scheme, longest, most)
    pieces, lost = np.zeros((2, records), np.int64)
    finest, ending, singular_at = np.full((3, records), math.inf)
    masses, found, lanes = np.zeros((records, program.time_terms)), [np.zeros((0, 2))], points.shape[1]

    def task(part: slice, _: np.ndarray, stop: np.ndarray) -> None:
        work = workspace(program, 1, 0, timetable(program, schedule, subjects[part], lanes, 1), stop)
        before, halfway, coarse, arrived = np.zeros((4, program.states, lanes))
        peaks, stretch = np.zeros((control.states, lanes)), np.zeros((2, lanes))
        questions = np.zeros((lanes, *work.timetable.question.shape))
        memory = marching.Marching(before, halfway, coarse, arrived, peaks, stretch, questions)
        out = meshes.Found(
            np.empty((4 * most, 2)), np.zeros(1, np.int64), pieces, finest, ending, singular_at, masses, lost
        )
        begin = part.start
        while True:
            own, out.written[0] = slice(begin, part.stop), 0
            done = meshes.find_cuts(program, schedule, control, subjects[own], points[own], work, memory, out)
            if done < 0:
                raise _TooMany
            found.append(out.cuts[: out.written[0]].copy())
            if (begin := begin + done) == part.stop or stop[0]:
                return

    try:
        run_blocks(task, subjects, 1, np.diff(study.first)[subjects] * WORK, threads)
    except _TooMany:
        return None
    if singular_at[record := singular_at.argmin()] < math.inf:
        raise ModelError(
            f"{study.where(record)}: a function of t in the model is too singular at t = {singular_at[record]:g} to be "
            "integrated. Add a small constant to what goes to 0 there or, if its integral is finite, shift the time so "
            "that this happens at 0."
        )
    places = np.vstack(found)
    owners, ages = np.unique(places[np.isfinite(places[:, 1])], axis=0).T.copy()
    edges = np.searchsorted(owners, np.arange(records + 1))
    with np.errstate(divide="ignore"):
        pieces += np.ceil(np.log2(longest / ending).clip(0)).astype(int)
    return Meshing(
        Cuts(edges[:-1], edges[1:], longest, ending, masses, ages), pieces, np.minimum(finest, ending), int(lost.sum())
    )
