"""Independent paths of a program: the Python side of `sdepf_kernels.paths`."""

import numpy as np

from sdepf_kernels.layout import GUIDE_LANES, LANES, Nodes, Program, Schedule
from sdepf_kernels.paths import PathOutput, run_paths
from sdepf_kernels.tiles import workspace
from sdepf_kernels.timetable import timetable

from ..study import Study
from .pieces import check_memory
from .workers import BLOCK_LANES, RECORD_WORK, run_blocks

ANCHOR_WORK = 300  # finding the most probable path costs about as much as following this many


def guide_slots(study: Study, program: Program, schedule: Schedule, nodes: Nodes) -> np.ndarray:
    """By subject."""
    slots = study.per_subject(schedule.all_steps + 1) * bool(program.guide_rows)
    size = slots * program.guide_rows * GUIDE_LANES * 8
    check_memory(study, nodes.subjects, "guide", size, "a longer step, or Bootstrap")
    return slots


def anchor_runs(nodes: Nodes) -> np.ndarray:
    """A number for each run of nodes that can share a guide's anchor."""
    differs = (np.diff(nodes.subjects) != 0) | (nodes.typical[1:] != nodes.typical[:-1]).any(axis=1)
    return np.cumsum(np.append(False, differs))


def path_output(program: Program, rows: int, traced_positions: int = 0) -> PathOutput:
    trace = np.full((rows, traced_positions, program.states + 1), np.nan)
    return PathOutput(np.zeros(rows), np.zeros(rows, np.int64), trace)


def share_of(nodes: Nodes, part: slice) -> Nodes:
    return Nodes(*(np.ascontiguousarray(each[part]) for each in nodes))


def follow_paths(
    study: Study, program: Program, schedule: Schedule, nodes: Nodes, threads: int, traced: bool = False
) -> PathOutput:
    """One path for each set of parameters of each node, in that order."""
    sets = nodes.parameters.shape[1]
    out = path_output(program, len(nodes.keys) * sets, study.longest(nodes.subjects) if traced else 0)
    own_noise, slots = np.zeros((0, 0, 1), np.uint32), guide_slots(study, program, schedule, nodes)

    def task(part: slice, blocks: np.ndarray, stop: np.ndarray) -> None:
        share = PathOutput(*(each[part.start * sets : part.stop * sets] for each in out))
        own = share_of(nodes, part)
        work = workspace(
            program, 1, slots[own.subjects].max(initial=0), timetable(program, schedule, own.subjects, LANES, 1), stop
        )
        run_paths(program, schedule, blocks, own, own_noise, work, share)

    work = study.per_subject(schedule.all_steps + RECORD_WORK)[nodes.subjects] * sets
    runs, work = (anchor_runs(nodes), work * ANCHOR_WORK) if program.guide_rows else (nodes.subjects, work)
    run_blocks(task, runs, max(BLOCK_LANES // sets, 1), work, threads)
    return out
