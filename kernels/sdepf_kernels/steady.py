"""Steady states, by Newton's method on one dosing interval. `sdepf.codegen.steady` writes the program."""

import numpy as np

from .jit import Floats, Integers, helper, kernel
from .layout import ENDS_GAP, LANES, TIME, Program, Schedule
from .tiles import Workspace, apply, padded, reach
from .timetable import lay_out, same_timing

PLAIN_LEFT, MOVING = range(-2, 0)  # the program's last two states: intervals before Newton's method; 0 once settled
MOST_NEWTON_STEPS = 24
SQUARINGS = 20  # of the interval's linear map, which stands for a million intervals


@helper
def _moving_first(program: Program, work: Workspace, order: Integers, lanes: int) -> int:
    """Swap the lanes that have not settled to the front, so that the others cost no more. Returns how many they are."""
    tile, rows, front = work.tiles[0], work.timetable.rows[0], 0
    for i in range(lanes):
        if tile[program.states + MOVING, i] > 0:
            for row in range(tile.shape[0] if i > front else 0):
                tile[row, front], tile[row, i] = tile[row, i], tile[row, front]
            order[front], order[i], rows[front], rows[i] = order[i], order[front], rows[i], rows[front]
            front += 1
    return front


@kernel
def settle(
    program: Program,
    schedule: Schedule,
    blocks: Integers,
    subjects: Integers,
    positions: Integers,
    parameters: Floats,
    plain: Integers,
    work: Workspace,
    order: Integers,
    out: Floats,
) -> None:
    """Write the program's states for each row, whose steady-state dose is at that position in its subject.

    The rows of a block are of one such dose and fill at most a tile. The schedule runs one interval of each series.
    A row takes up to so many `plain` intervals before Newton's method. `order` is memory for a tile's lanes.
    """
    tile, functions, zero = work.tiles[0], program.particle, np.int64(0)
    for b in range(blocks.size - 1):
        first, rows = blocks[b], min(blocks[b + 1] - blocks[b], LANES)
        subject, position, lanes, laid = subjects[first], positions[first], padded(rows), zero
        for i in range(lanes):
            own = parameters[first + min(i, rows - 1)]
            for p in range(program.parameters):
                tile[program.states + p, i] = own[p]
            if not (i and same_timing(schedule, own, parameters[first + laid])):
                laid = np.int64(i)
                lay_out(program, schedule, subject, own, work.timetable, laid)
            work.timetable.rows[0, i], order[i] = laid, min(i, rows - 1)

        reach(program, functions, schedule, subject, position - 1, zero, work, zero, lanes)
        most = 0
        for i in range(lanes):
            tile[program.states + PLAIN_LEFT, i] = plain[first + min(i, rows - 1)]
            most = max(most, plain[first + min(i, rows - 1)])
        moving = lanes
        for _ in range(most + MOST_NEWTON_STEPS):
            reach(program, functions, schedule, subject, position, zero, work, zero, padded(moving))
            moving = _moving_first(program, work, order, moving)
            if not moving or work.stop[0]:
                break
        record = schedule.records[schedule.first[subject] + position]
        for _ in range(SQUARINGS):
            apply(functions.observe, work, zero, zero, zero, record, record[TIME], 0.0, lanes, 1, ENDS_GAP)
        for i in range(lanes):
            for column in range(out.shape[1]):
                out[first + order[i], column] = tile[column, i]
