"""Slopes of a noise-free likelihood in a subject's parameters: the Python side of `sdepf_kernels.adjoints`."""

import numpy as np

from sdepf_kernels.adjoints import run_adjoints
from sdepf_kernels.layout import GUIDE_LANES, LANES, Nodes
from sdepf_kernels.tiles import workspace
from sdepf_kernels.timetable import timetable

from ..codegen.adjoints import differentiated
from ..study import Study
from .method import Slopes
from .paths import guide_slots, share_of
from .schedules import course_for, run_without_noise
from .stepping import Stepping, Writer
from .workers import RECORD_WORK, run_blocks

BOTH_PASSES = 3  # what they cost, in forward ones
DIFFERENCE = 1e-6  # relative
MOST_TAPE = 2**28  # bytes for one subject


def can_tape(study: Study, stepping: Stepping, subjects: list[int]) -> bool:
    """A steady state is found by a solver, which is not taped."""
    carries_matrices = study.model.is_stochastic or stepping.scheme.is_exact
    rows = (len(study.model.states) + 2) ** (1 + carries_matrices)
    size = study.per_subject(stepping.steps(study) + 1)[subjects].max() * rows * GUIDE_LANES * 8
    return not study.has_steady_states and bool(size < MOST_TAPE)


def slopes_without_noise(study: Study, write: Writer, stepping: Stepping, nodes: Nodes, threads: int) -> Slopes:
    """Differences fill in for the few parameters that move the timetable, and where 0 met infinity on the way back."""
    _, program, schedule, _ = course_for(study, differentiated(write), stepping, nodes, threads)
    out, slots = np.zeros((len(nodes.keys), 1 + program.parameters)), guide_slots(study, program, schedule, nodes)

    def task(part: slice, blocks: np.ndarray, stop: np.ndarray) -> None:
        own = share_of(nodes, part)
        times = timetable(program, schedule, own.subjects, LANES, 1)
        work = workspace(program, 1, slots[own.subjects].max(initial=0), times, stop)
        run_adjoints(program, schedule, blocks, own, work, out[part])

    work = BOTH_PASSES * study.per_subject(schedule.all_steps + RECORD_WORK)[nodes.subjects]
    run_blocks(task, nodes.subjects, GUIDE_LANES, work, threads)
    alive, slopes, cost = np.isfinite(out[:, 0]), out[:, 1:], int(work.sum())
    slopes[:, study.movers] = np.nan
    slopes[~alive] = 0

    at, columns = np.nonzero(~np.isfinite(slopes))
    if at.size:
        around = np.repeat(nodes.parameters[at], 2, axis=1)
        step = DIFFERENCE * np.where(centre := nodes.parameters[at, 0, columns], abs(centre), 1)
        around[np.arange(len(at)), :, columns] += step[:, None] * [1, -1]
        beside = Nodes(nodes.subjects[at], around, nodes.keys[at], nodes.typical[at])
        runs = run_without_noise(study, write, stepping, beside, threads, (1,))
        inside = np.isfinite(runs.log_lik)  # at the edge of the domain, one side has to do
        ahead, behind = np.where(inside, runs.log_lik, out[at, :1]).T
        slopes[at, columns] = (ahead - behind) / (step * np.maximum(inside.sum(axis=1), 1))
        cost += int(runs.cost.sum())
    return Slopes(np.where(alive, out[:, 0], -np.inf), slopes, cost)
