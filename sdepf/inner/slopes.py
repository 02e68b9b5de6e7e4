"""Slopes of a noise-free likelihood in a subject's parameters: the Python side of `sdepf_kernels.adjoints`."""

import numpy as np

from sdepf_kernels.adjoints import run_adjoints
from sdepf_kernels.layout import GUIDE_LANES, LANES, Cuts, Nodes, Program, Schedule
from sdepf_kernels.tiles import workspace
from sdepf_kernels.timetable import timetable

from ..codegen.adjoints import differentiated
from ..codegen.starts import settling
from ..codegen.steady import LEAK
from ..model.expression import labels
from ..study import Study
from .method import Slopes
from .paths import guide_slots, share_of
from .schedules import Course, course_for, run_without_noise
from .steady import one_interval, period_of, series
from .stepping import Stepping, Writer
from .workers import RECORD_WORK, run_blocks

BOTH_PASSES = 3  # what they cost, in forward ones
DIFFERENCE = 1e-6  # relative
MOST_TAPE = 2**28  # bytes for one subject


def can_tape(study: Study, stepping: Stepping, subjects: list[int]) -> bool:
    """Unless the tape would be too long, as it may be for a run-in through a rhythm."""
    carries_matrices = study.model.is_stochastic or stepping.scheme.is_exact
    rows = (len(study.model.states) + 2) ** (1 + carries_matrices)
    size = study.per_subject(stepping.steps(study) + 1)[subjects].max() * rows * GUIDE_LANES * 8
    return bool(size < MOST_TAPE) and not (study.has_steady_states and labels(study.model.dynamics, "time"))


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


def _through_steady_states(course: Course, stepping: Stepping, threads: int) -> tuple[np.ndarray, int]:
    """`_adjoints` in the model's own parameters p. A steady state is s = Φ(s, p), so ``ds/dp = (I - Φ_s)⁻¹ Φ_p``."""
    study, program, schedule, nodes = course
    width, size = study.model.population.width, settling(study.model).width
    out, cost = _adjoints(program, schedule, _probing(nodes, np.zeros(len(nodes.keys))), threads)

    rows, doses = series(study, nodes.subjects)
    distinct, which = np.unique(doses, return_inverse=True)
    interval = _of_series(stepping.schedule(study, program, nodes, one_interval(study)), distinct)
    probes = Nodes(which.repeat(size), *(each[rows.repeat(size)] for each in nodes[1:]))
    by_moment, more = _adjoints(
        program, interval, _probing(probes, np.resize(np.arange(size) + 1, len(probes.keys))), threads
    )
    jacobian, own = by_moment.reshape(len(rows), size, -1), 1 + width + size * period_of(study, doses)[:, None]
    own = own + np.arange(size)
    by_start = np.take_along_axis(jacobian, own[:, None], axis=2)
    with np.errstate(all="ignore"):
        moves = np.linalg.solve(np.eye(size) * (1 + LEAK) - by_start, jacobian[..., 1 : 1 + width])
        np.add.at(out[:, 1 : 1 + width], rows, np.einsum("rk,rkp->rp", out[rows[:, None], own], moves))
    return out[:, : 1 + width], cost + more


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
