"""Slopes of a noise-free likelihood in a subject's parameters: the Python side of `sdepf_kernels.adjoints`."""

import numpy as np

from sdepf_kernels.adjoints import run_adjoints
from sdepf_kernels.layout import GUIDE_LANES, LANES, Cuts, Nodes, Program, Schedule
from sdepf_kernels.tiles import workspace
from sdepf_kernels.timetable import timetable

from ..codegen.adjoints import differentiated
from ..codegen.starts import settling
from ..codegen.steady import LEAK
from ..model.walks import labels
from ..study import Study
from .method import Slopes
from .paths import guide_slots, share_of
from .pieces import one_interval
from .schedules import Course, course_for, run_without_noise
from .steady import period_of, series
from .stepping import Stepping, Writer
from .workers import RECORD_WORK, run_blocks

BOTH_PASSES = 3  # what they cost, in forward ones
DIFFERENCE = 1e-6  # relative
MOST_TAPE = 2**28  # bytes for one subject
MOST_MOMENTS = 3  # of a steady state, for each state
MOST_NUMBERS = 2**22  # of their slopes, held at once


def can_tape(study: Study, stepping: Stepping, subjects: list[int]) -> bool:
    """A run-in through a rhythm would make the tape too long, and a steady state takes a pass for each moment."""
    model = study.model
    carries_matrices = model.is_stochastic or stepping.scheme.is_exact
    rows = (len(model.states) + 2) ** (1 + carries_matrices)
    size = study.per_subject(stepping.steps(study) + 1)[subjects].max() * rows * GUIDE_LANES * 8
    if study.has_steady_states and (
        labels(model.dynamics, "time") or settling(model).width > MOST_MOMENTS * len(model.states)
    ):
        return False
    return bool(size < MOST_TAPE)


def _adjoints(program: Program, schedule: Schedule, nodes: Nodes, threads: int) -> tuple[np.ndarray, int]:
    """By node, the log-density and then its slopes; and the cost."""
    out = np.zeros((len(nodes.keys), 1 + program.parameters))
    slots = np.add.reduceat(schedule.all_steps + 1, schedule.first[:-1])

    def task(part: slice, blocks: np.ndarray, stop: np.ndarray) -> None:
        own = share_of(nodes, part)
        times = timetable(program, schedule, own.subjects, LANES, 1)
        work = workspace(program, 1, slots[own.subjects].max(initial=0), times, stop)
        run_adjoints(program, schedule, blocks, own, work, out[part])

    work = BOTH_PASSES * np.add.reduceat(schedule.all_steps + RECORD_WORK, schedule.first[:-1])[nodes.subjects]
    run_blocks(task, nodes.subjects, GUIDE_LANES, work, threads)
    return out, int(work.sum())


def _probing(nodes: Nodes, k: np.ndarray) -> Nodes:
    """See `probed_equations`."""
    return nodes._replace(parameters=np.column_stack([nodes.parameters[:, 0], k])[:, None])


def _of_series(schedule: Schedule, doses: np.ndarray) -> Schedule:
    """With a subject for each of these steady-state doses, which has only that and the start of its period."""
    kept, cuts = np.column_stack([doses - 1, doses]).ravel(), schedule.cuts
    if cuts.begin.size:
        cuts = Cuts._make([*(each[kept] for each in cuts[:-1]), cuts.ages])
    by_record = {name: getattr(schedule, name)[kept] for name in ("kind", "steps", "pieces", "run_in", "records")}
    return schedule._replace(first=np.arange(0, len(kept) + 1, 2), cuts=cuts, **by_record)


def _slopes_of_steady_states(
    study: Study, program: Program, schedule: Schedule, nodes: Nodes, columns: np.ndarray, threads: int
) -> tuple[np.ndarray, int]:
    """(node, moment, parameter), and the cost. The `columns` (node, moment) are where its parameters hold it.

    A steady state is a fixed point s = Φ(s, p) of one interval, so ``ds/dp = (I - Φ_s)⁻¹ Φ_p``.
    """
    count, moments = columns.shape
    probes = Nodes(*(each.repeat(moments, axis=0) for each in nodes))
    out, cost = _adjoints(program, schedule, _probing(probes, np.tile(np.arange(moments) + 1, count)), threads)
    slopes = out[:, 1:].reshape(count, moments, -1)
    by_start, by_parameter = (
        np.take_along_axis(slopes, columns[:, None], axis=2),
        slopes[..., : study.model.population.width],
    )
    return np.linalg.solve(np.eye(moments) * (1 + LEAK) - by_start, by_parameter), cost


def _through_steady_states(course: Course, stepping: Stepping, threads: int) -> tuple[np.ndarray, int]:
    """`_adjoints` in the model's own parameters."""
    study, program, schedule, nodes = course
    width, moments = study.model.population.width, settling(study.model).width
    out, cost = _adjoints(program, schedule, _probing(nodes, np.zeros(len(nodes.keys))), threads)
    slopes = out[:, 1:]

    all_rows, doses = series(study, nodes.subjects)
    distinct, which = np.unique(doses, return_inverse=True)
    intervals = _of_series(stepping.schedule(study, program, nodes, one_interval(study)), distinct)
    for part in np.array_split(np.arange(len(doses)), -(-len(doses) * moments * program.parameters // MOST_NUMBERS)):
        rows, columns = all_rows[part], width + moments * period_of(study, doses[part])[:, None] + np.arange(moments)
        own = Nodes(which[part], *(each[rows] for each in nodes[1:]))
        moves, more = _slopes_of_steady_states(study, program, intervals, own, columns, threads)
        with np.errstate(invalid="ignore", over="ignore"):
            np.add.at(slopes[:, :width], rows, np.einsum("rm,rmp->rp", slopes[rows[:, None], columns], moves))
        cost += more
    return out[:, : 1 + width], cost


def slopes_without_noise(
    study: Study, plain: Writer, probed: Writer, stepping: Stepping, nodes: Nodes, threads: int
) -> Slopes:
    """Differences fill in for the few parameters that move the timetable, and where 0 met infinity on the way back."""
    course = course_for(study, differentiated(probed), stepping, nodes, threads)
    guide_slots(*course)  # refuses a tape that a run-in has made too long
    if course.program.parameters > nodes.parameters.shape[2]:
        out, cost = _through_steady_states(course, stepping, threads)
    else:
        out, cost = _adjoints(*course[1:], threads)
    alive, slopes = np.isfinite(out[:, 0]), out[:, 1:]
    slopes[:, study.movers] = np.nan
    slopes[~alive] = 0

    at, columns = np.nonzero(~np.isfinite(slopes))
    if at.size:
        around = np.repeat(nodes.parameters[at], 2, axis=1)
        step = DIFFERENCE * np.where(centre := nodes.parameters[at, 0, columns], abs(centre), 1)
        around[np.arange(len(at)), :, columns] += step[:, None] * [1, -1]
        beside = Nodes(nodes.subjects[at], around, nodes.keys[at], nodes.typical[at])
        runs = run_without_noise(study, plain, stepping, beside, threads, (1,))
        inside = np.isfinite(runs.log_lik)  # at the edge of the domain, one side has to do
        ahead, behind = np.where(inside, runs.log_lik, out[at, :1]).T
        slopes[at, columns] = (ahead - behind) / (step * np.maximum(inside.sum(axis=1), 1))
        cost += int(runs.cost.sum())
    return Slopes(np.where(alive, out[:, 0], -np.inf), slopes, cost)
