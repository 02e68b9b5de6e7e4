"""Guides: for every step, a quadratic approximation to the log-density of all later observations.

A guide is one round of Gauss-Newton: a *scout* lays a reference path, and the density is carried
backward along it. Rounds are repeated once per subject, at typical parameters, to give the *anchor*.
Every lane then needs a single round from the anchor, which also makes its guide smooth in its parameters.
"""

import numpy as np

from .jit import Floats, helper, inline
from .layout import ALL_OBSERVATIONS, ENDS_GAP, NEXT_TIME, OBSERVE, START, TIME, VECTOR, Nodes, Program, Schedule
from .maths import INF
from .tiles import Workspace, apply, enter_piece, place_in_gap, reach
from .timetable import lay_out

MOST_ROUNDS = 80


@helper
def build_guide(
    program: Program, schedule: Schedule, subject: int, work: Workspace, lanes: int, final: bool, sight: int
) -> None:
    """One round for each lane of the first tile, whose parameters are loaded.

    Unless it is `final`, each lane takes a shorter step from the anchor than the one before.
    """
    first, end = schedule.first[subject], schedule.first[subject + 1]
    zero, slot, damping = np.int64(0), np.int64(0), work.tiles[0, program.states - 1]
    for i in range(lanes):
        damping[i] = 1.0 if final or i == 0 else 0.4 * damping[i - 1]
    for position in range(end - first):
        slot = reach(program, program.scout, schedule, subject, position, slot, work, zero, lanes)

    for i in range(lanes):
        damping[i] = final
    moved = True
    for index in range(end - 1, first, -1):
        record, previous, steps = schedule.records[index], schedule.records[index - 1], schedule.steps[index]
        observed, ends_period = schedule.kind[index] == OBSERVE, index == end - 1 or schedule.kind[index + 1] == START
        if ends_period or (observed and sight < (ALL_OBSERVATIONS if moved else NEXT_TIME)):
            for row in range(program.path_rows, program.guide_rows):
                for i in range(lanes):
                    work.guide[slot, row, i] = 0.0
        moved, slot = steps > 0 or (moved and not observed), slot - 1
        if schedule.kind[index] != START:
            event = program.backward.observe if observed else program.backward.dose
            apply(event, work, zero, zero, slot, record, record[TIME], 0.0, lanes, 1, ENDS_GAP)
        for later in range(schedule.pieces[index] if steps else 0):
            begins, h = enter_piece(program, schedule, index, index - first, later, work, zero, lanes)
            for k in range(steps - 1, -1, -1):
                if work.stop[0]:
                    return
                slot, last = slot - 1, place_in_gap(k, steps, later)[1]  # going backward, the last comes first
                apply(program.backward.step, work, zero, zero, slot, previous, begins + k * h, h, lanes, last, last)


@inline
def needs_anchor(nodes: Nodes, node: int) -> bool:
    """Whether this node cannot use the anchor of the one before it."""
    differs = node == 0 or nodes.subjects[node] != nodes.subjects[node - 1]
    for p in range(nodes.typical.shape[1]):
        differs |= nodes.typical[node, p] != nodes.typical[node - 1, p]
    return differs


@helper
def set_anchor(program: Program, schedule: Schedule, subject: int, typical: Floats, work: Workspace) -> None:
    """Gauss-Newton to the most probable path. The lanes of one vector try steps of different lengths."""
    tile, anchor = work.tiles[0], work.anchor
    merit = tile[program.states - 2]
    slots = 1
    for index in range(schedule.first[subject], schedule.first[subject + 1]):
        slots += schedule.steps[index] * schedule.pieces[index] + 1
    if schedule.timed:
        lay_out(program, schedule, subject, typical, work.timetable, np.int64(0))
    for i in range(VECTOR):
        work.timetable.rows[0, i] = 0
        for p in range(typical.size):
            tile[program.states + p, i] = typical[p]
    for slot in range(slots):
        for row in range(program.guide_rows):
            anchor[slot, row] = 0.0

    reached = -INF
    for _ in range(MOST_ROUNDS):
        build_guide(program, schedule, subject, work, np.int64(VECTOR), np.bool_(0), np.int64(ALL_OBSERVATIONS))
        best = 0
        for i in range(VECTOR):
            best = i if merit[i] > merit[best] else best
        if not merit[best] > reached:
            return
        for slot in range(slots):
            for row in range(program.guide_rows):
                anchor[slot, row] = work.guide[slot, row, best]
        if merit[best] < reached + program.settled:
            return
        reached = merit[best]
