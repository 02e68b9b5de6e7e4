"""Independent paths, with no weights and no resampling.

This simulates a model, replays a filter's paths under other parameters, and runs any deterministic
recursion (such as a Kalman filter) that has been written as a program.
"""

from typing import NamedTuple

import numpy as np

from .guide import build_guide, needs_anchor, set_anchor
from .jit import Floats, Integers, inline, kernel
from .layout import ALL_OBSERVATIONS, GUIDE_LANES, LANES, OBSERVE, Nodes, Program, Schedule
from .maths import INF
from .noise import PARTICLE, assign_stream
from .tiles import Workspace, padded, reach
from .timetable import lay_out, same_timing


class PathOutput(NamedTuple):
    """What the paths write, one row each, ordered by node, then set of parameters, then path."""

    log_density: Floats  # of all the observations; NaN if the path was lost; must start at 0
    failed_at: Integers  # position of the record at which the density stopped being finite, if it did
    trace: Floats  # optional (row, position, state): the states at each observation, then its log-density


@inline
def _next_row(node: int, own_set: int, path: int, sets: int, paths: int) -> tuple[int, int, int]:
    if path + 1 < paths:
        return node, own_set, path + 1
    return (node, own_set + 1, 0) if own_set + 1 < sets else (node + 1, 0, 0)


@inline
def _take_up(ancestors: Integers, sets: int, first_row: int, particles: Integers) -> None:
    """Give each lane the particle that its path follows next; `ancestors` is (node, path)."""
    paths = ancestors.shape[1]
    node, own_set, path = first_row // (sets * paths), first_row // paths % sets, first_row % paths
    for i in range(particles.size):
        particles[i] = ancestors[node, path]
        node, own_set, path = _next_row(node, own_set, path, sets, paths)


@kernel
def run_paths(
    program: Program,
    schedule: Schedule,
    blocks: Integers,
    nodes: Nodes,
    lineage: Integers,
    work: Workspace,
    out: PathOutput,
) -> None:
    """Run each node's paths under each of its sets of parameters, a block of one subject's nodes at a time.

    On the way to a record a path takes the noise of particle ``lineage[node, position, path]`` of the
    node's filter. If `lineage` has no positions, path j is particle j throughout.
    """
    sets, paths = nodes.parameters.shape[1], lineage.shape[2]
    tile, streams, zero = work.tiles[0], work.streams[0], np.int64(0)
    density, width = tile[program.states + program.parameters], GUIDE_LANES if program.guide_rows else LANES
    for b in range(blocks.size - 1):
        node, own_set, path = blocks[b], zero, zero
        if program.guide_rows and needs_anchor(nodes, node):
            set_anchor(program, schedule, nodes.subjects[node], nodes.typical[node], work)
        subject, end = nodes.subjects[node], blocks[b + 1] * sets * paths
        for begin in range(node * sets * paths, end, width):
            lanes, row, laid = min(end - begin, width), zero, nodes.parameters[node, own_set]
            for i in range(lanes):
                parameters = nodes.parameters[node, own_set]
                for p in range(program.parameters):
                    tile[program.states + p, i] = parameters[p]
                if schedule.timed and not (i and same_timing(schedule, parameters, laid)):
                    row, laid = np.int64(i), parameters
                    lay_out(program, schedule, subject, parameters, work.timetable, row)
                work.timetable.rows[0, i] = row
                assign_stream(streams, i, nodes.keys[node], path)
                node, own_set, path = _next_row(node, own_set, path, sets, paths)
            if program.guide_rows:
                build_guide(program, schedule, subject, work, padded(lanes), np.bool_(1), np.int64(ALL_OBSERVATIONS))

            total, failed_at, slot = out.log_density[begin:], out.failed_at[begin:], zero
            for position in range(schedule.first[subject + 1] - schedule.first[subject]):
                if lineage.size:
                    _take_up(lineage[:, position], sets, begin, streams[PARTICLE : PARTICLE + lanes])
                slot = reach(program, program.particle, schedule, subject, position, slot, work, zero, padded(lanes))
                if work.stop[0]:
                    return
                if schedule.kind[schedule.first[subject] + position] != OBSERVE:
                    continue
                for i in range(lanes):
                    if total[i] > -INF:
                        total[i] += density[i]
                        failed_at[i] = position
                if out.trace.size:
                    for i in range(lanes):
                        for state in range(program.states):
                            out.trace[begin + i, position, state] = tile[state, i]
                        out.trace[begin + i, position, program.states] = density[i]
