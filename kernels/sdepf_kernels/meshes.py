"""Finding where pieces must be short, by following a few paths without noise under local error control.

A piece is halved until one step across it agrees with two, in every lane. Lengths are the longest halved some number of
times, and a piece starts at a multiple of its length, so the cuts of many stretches merge into few.
"""

import math
from typing import NamedTuple

import numpy as np

from .cuts import MASSES, is_resolved, shortest
from .jit import Floats, Integers, helper, kernel
from .layout import ENDS_GAP, ENDS_PIECE, OBSERVE, START, TIME, Program, Schedule
from .marching import (
    Control,
    Marching,
    copy_rows,
    error_of_means,
    has_leapt,
    is_alive,
    last_piece,
    step_across,
    try_piece,
    variances_agree,
)
from .tiles import Workspace, apply, clock_row, enter_piece, padded
from .timetable import BEGINS, LENGTH, SLIVER, lay_out

SURVEYING = 0.01  # the accuracy of a first sweep, which only finds the sizes beside which errors count


class Found(NamedTuple):
    cuts: Floats  # (cut, 2): a record and an age
    written: Integers  # how many, in its one entry
    pieces: Integers  # by record
    finest: Floats  # by record; infinite if there is none
    ending: Floats  # the same
    singular_at: Floats  # the same: a time at which the shortest piece still moves a state, and is not resolved
    masses: Floats
    lost: Integers  # the lanes that are not finite after the record


@helper
def _all_resolved(
    program: Program, work: Workspace, memory: Marching, points: Floats, record: Floats, age: float, h: float
) -> bool:
    for i in range(points.shape[0] if program.resolving else 0):
        begins, length = memory.stretch[BEGINS, i] + age, min(h, memory.stretch[LENGTH, i] - age)
        is_new = work.timetable.rows[0, i] == i and length > 0
        if is_new and not is_resolved(program, points[i], record, memory.questions[i], begins, length, True):
            return False
    return True


@helper
def _march(
    program: Program,
    control: Control,
    index: int,
    record: Floats,
    points: Floats,
    work: Workspace,
    memory: Marching,
    out: Found,
    most: int,
) -> None:
    """Across one stretch, or until `out` holds the `most` cuts."""
    tile, lanes, longest, span = work.tiles[0], points.shape[0], control.longest[index], 0.0
    start = 0.0
    for i in range(lanes):
        span, start = max(span, memory.stretch[LENGTH, i]), max(start, abs(memory.stretch[BEGINS, i]))
    age, nominal = 0.0, longest
    copy_rows(tile, memory.before, program.states, lanes)
    while age < span and out.written[0] < most and not work.stop[0]:
        least = shortest(start + age, longest)
        h = span - age if span - age - nominal < max(least, SLIVER * nominal) else nominal
        error = math.inf
        if nominal <= 2 * least or _all_resolved(program, work, memory, points, record, age, h):
            try_piece(program, work, memory, record, age, h)
            error = error_of_means(control, memory, tile)
            error = error if variances_agree(control.variances, memory, tile) else math.inf
            error = error if control.accuracy < math.inf else 0.0
        if error > 1 and nominal > 2 * least:
            nominal /= 2
            continue
        if (
            nominal <= 2 * least
            and has_leapt(control, memory, tile)
            and not _all_resolved(program, work, memory, points, record, age, h)
        ):
            out.singular_at[index] = memory.stretch[BEGINS, 0] + age
        copy_rows(tile, memory.before, program.states, lanes)
        for state in range(control.states):
            for i in range(lanes):
                if abs(tile[state, i]) < math.inf:
                    memory.peaks[state, i] = max(memory.peaks[state, i], abs(tile[state, i]))
        age = span if h == span - age else age + nominal
        out.cuts[out.written[0], 0], out.cuts[out.written[0], 1] = index, age if age < span else math.inf
        out.written[0], out.pieces[index] = out.written[0] + 1, out.pieces[index] + 1
        out.finest[index] = min(out.finest[index], nominal)
        while error < 0.5 and nominal < longest and np.rint(age / nominal) % 2 == 0:
            nominal, error = 2 * nominal, max(32 * error, 0.1)


@helper
def _sweep(
    program: Program,
    schedule: Schedule,
    control: Control,
    subject: int,
    points: Floats,
    work: Workspace,
    memory: Marching,
    out: Found,
) -> bool:
    """Through one subject's records. False if it needs too many pieces."""
    lanes, zero, functions, most = points.shape[0], np.int64(0), program.particle, out.written[0] + control.most
    for index in range(schedule.first[subject], schedule.first[subject + 1]):
        kind, record, position = schedule.kind[index], schedule.records[index], index - schedule.first[subject]
        out.pieces[index], out.finest[index], out.singular_at[index] = 0, math.inf, math.inf
        for later in range(schedule.pieces[index] - 1 if schedule.steps[index] else -1, -1, -1):
            previous, clock = schedule.records[index - 1], work.tiles[0, clock_row(program) :]
            begins, length = enter_piece(program, schedule, index, position, later, work, zero, lanes)
            for i in range(lanes):
                memory.stretch[BEGINS, i] = clock[BEGINS, i] if program.own_time else begins
                memory.stretch[LENGTH, i] = clock[LENGTH, i] if program.own_time else length
            _march(program, control, index, previous, points, work, memory, out, most)
            if out.written[0] >= most:
                return False
            if not later and control.variances.size and control.is_implicit:
                out.ending[index] = last_piece(program, control, previous, work, memory, control.longest[index])
            if program.inputs:  # for the boluses
                step_across(program, work, memory.stretch, previous, math.inf, 0.0, np.int64(ENDS_PIECE))
        event = functions.start if kind == START else functions.observe if kind == OBSERVE else functions.dose
        apply(event, work, zero, zero, zero, record, record[TIME], 0.0, padded(lanes), 1, ENDS_GAP)
        out.lost[index] = 0
        for i in range(lanes):
            out.lost[index] += not is_alive(work.tiles[0], control.states, i)
    return True


@kernel
def find_cuts(
    program: Program,
    schedule: Schedule,
    control: Control,
    subjects: Integers,
    points: Floats,
    work: Workspace,
    memory: Marching,
    out: Found,
) -> int:
    """For the subjects in turn, each at its `points` (subject, lane, parameter), while `out` has room.

    Returns how many are done, or -1 if one needs too many pieces. The schedule has one step for each stretch.
    """
    tile, lanes = work.tiles[0], points.shape[1]
    for k in range(subjects.size):
        subject, written = subjects[k], out.written[0]
        if written + control.most > out.cuts.shape[0]:
            return k
        for i in range(lanes):
            for p in range(program.parameters):
                tile[program.states + p, i] = points[k, i, p]
            work.timetable.rows[0, i] = i if program.own_time else 0
            if schedule.timed and work.timetable.rows[0, i] == i:
                lay_out(program, schedule, subject, points[k, i], work.timetable, np.int64(i))
            for state in range(control.states):
                memory.peaks[state, i] = 0.0
            for term in range(program.time_terms):
                memory.questions[i, MASSES + term, 0] = 0.0
        for accuracy in (max(control.accuracy, SURVEYING), control.accuracy):
            sweep = Control(
                control.states,
                control.is_implicit,
                accuracy,
                control.variances,
                control.has_noise,
                control.longest,
                control.most,
            )
            out.written[0] = written
            if not _sweep(program, schedule, sweep, subject, points[k], work, memory, out):
                return -1
        for index in range(schedule.first[subject], schedule.first[subject + 1]):
            for term in range(program.time_terms):
                out.masses[index, term] = memory.questions[0, MASSES + term, 0]
    return subjects.size
