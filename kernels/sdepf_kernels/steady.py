"""Steady states, by Newton's method on one dosing interval. `sdepf.codegen.steady` writes the program."""

import numpy as np

from .jit import Floats, Integers, kernel
from .layout import ENDS_GAP, LANES, TIME, Program, Schedule
from .tiles import Workspace, apply, padded, reach
from .timetable import lay_out, same_timing

PLAIN_LEFT, MOVING = range(-2, 0)  # the program's last two states: intervals before Newton's method; 0 once settled
MOST_NEWTON_STEPS = 24
SQUARINGS = 20  # of the interval's linear map, which stands for a million intervals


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
    out: Floats,
) -> None:
    """Write the program's states for each row, whose steady-state dose is at that position in its subject.

    The rows of a block are of one such dose and fill at most a tile. The schedule runs one interval of each series.
    A row takes up to so many `plain` intervals before Newton's method.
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
            work.timetable.rows[0, i] = laid

        reach(program, functions, schedule, subject, position - 1, zero, work, zero, lanes)
        most = 0
        for i in range(lanes):
            tile[program.states + PLAIN_LEFT, i] = plain[first + min(i, rows - 1)]
            most = max(most, plain[first + min(i, rows - 1)])
        for _ in range(most + MOST_NEWTON_STEPS):
            reach(program, functions, schedule, subject, position, zero, work, zero, lanes)
            moving = False
            for i in range(lanes):
                moving |= tile[program.states + MOVING, i] > 0
            if not moving or work.stop[0]:
                break
        record = schedule.records[schedule.first[subject] + position]
        for _ in range(SQUARINGS):
            apply(functions.observe, work, zero, zero, zero, record, record[TIME], 0.0, lanes, 1, ENDS_GAP)
        for i in range(rows):
            for column in range(out.shape[1]):
                out[first + i, column] = tile[column, i]
