"""Finding where pieces must be short, by following a few paths without noise under local error control.

A piece is halved until one step across it agrees with two, in every lane. Lengths are the longest halved some number of
times, and a piece starts at a multiple of its length, so the cuts of many stretches merge into few.
"""

import math
from typing import NamedTuple

import numpy as np

from .cuts import MASSES, is_resolved, shortest
from .jit import Floats, Integers, helper, inline, kernel
from .layout import ENDS_GAP, ENDS_PIECE, OBSERVE, START, TIME, WITHIN, Program, Schedule
from .tiles import Workspace, apply, clock_row, enter_piece, padded
from .timetable import BEGINS, LENGTH, SLIVER, lay_out

SURVEYING = 0.01  # the accuracy of a first sweep, which only finds the sizes beside which errors count
TINY = 1e-30  # a state's size until then
SHARE_OF_SD = 0.2  # an error that is small beside the noise is small enough
RUNAWAY = 4  # the second half of a piece moves no more than this many times as far as the first
OVER_BY_HALFWAY = 0.1  # a move with less than this share in the second half of a piece is a transient
FROM_NOTHING = 0.9999  # a variance that starts at 0 grows as a high power of time, which only instability exceeds
LEAP = 1e-3  # of a state's peak
DIFFERING, BENT, SLIGHT = 0.1, 0.01, 5e-4  # shares of a variance: see `_ending`


class Control(NamedTuple):
    """The program's first rows are the states' means. If there are `variances`, those come next."""

    states: int
    is_implicit: bool
    accuracy: float  # of a mean: a share of its size, plus this share again of that of its peak
    variances: Floats  # by state, or empty: the relative error allowed
    has_noise: Integers  # by state: whether it has any of its own
    longest: Floats  # by record
    most: int  # pieces for one subject


class Marching(NamedTuple):
    """One thread's memory."""

    before: Floats  # (row, lane)
    halfway: Floats
    coarse: Floats
    arrived: Floats
    peaks: Floats  # (state, lane)
    stretch: Floats  # (2, lane): its start and its length
    questions: Floats  # (lane, row, lane of a guide)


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
def _copy(source: Floats, target: Floats, rows: int, lanes: int) -> None:
    for row in range(rows):
        for i in range(lanes):
            target[row, i] = source[row, i]


@helper
def _step(program: Program, work: Workspace, stretch: Floats, record: Floats, age: float, h: float, last: int) -> None:
    """A lane whose stretch has ended takes an empty step in its middle."""
    lanes, t, zero = stretch.shape[1], stretch[BEGINS, 0] + age, np.int64(0)
    if program.own_time:
        clock = work.tiles[0, clock_row(program) :]
        for i in range(lanes):
            length = max(min(h, stretch[LENGTH, i] - age), 0.0)
            clock[BEGINS, i] = stretch[BEGINS, i] + (age if length else stretch[LENGTH, i] / 2)
            clock[LENGTH, i] = length
        t, h = 0.0, 1.0
    apply(program.particle.step, work, zero, zero, zero, record, t, h, padded(lanes), 1, last)


@helper
def _try(program: Program, work: Workspace, memory: Marching, record: Floats, age: float, h: float) -> None:
    """From `memory.before`, one step into `memory.coarse` and two into the tile."""
    tile, lanes, within = work.tiles[0], memory.stretch.shape[1], np.int64(WITHIN)
    _copy(memory.before, tile, program.states, lanes)
    _step(program, work, memory.stretch, record, age, h, within)
    _copy(tile, memory.coarse, program.states, lanes)
    _copy(memory.before, tile, program.states, lanes)
    _step(program, work, memory.stretch, record, age, h / 2, within)
    _copy(tile, memory.halfway, program.states, lanes)
    _step(program, work, memory.stretch, record, age + h / 2, h / 2, within)


@inline
def _is_alive(rows: Floats, states: int, lane: int) -> bool:
    total = 0.0
    for state in range(states):
        total += rows[state, lane]
    return abs(total) < math.inf


@helper
def _error_of_means(control: Control, memory: Marching, fine: Floats) -> float:
    """As a multiple of what is allowed."""
    worst = 0.0
    for i in range(memory.stretch.shape[1]):
        for state in range(control.states if _is_alive(memory.before, control.states, i) else 0):
            before, after, variance = memory.before[state, i], fine[state, i], 0.0
            if control.variances.size:  # the lesser, or an unstable step's own variance would excuse its error
                one, two = memory.coarse[control.states + state, i], fine[control.states + state, i]
                variance = min(one, two) if one > 0 and two > 0 else 0.0
            size = max(abs(before), abs(after)) + control.accuracy * memory.peaks[state, i] + TINY
            allowed = control.accuracy * size + SHARE_OF_SD * math.sqrt(variance)
            early, late = abs(memory.halfway[state, i] - before), abs(after - memory.halfway[state, i])
            error = abs(after - memory.coarse[state, i]) / allowed
            if not control.is_implicit:  # at some lengths, unstable steps agree by chance
                error = max(error, (late - RUNAWAY * early) / allowed)
            elif late < OVER_BY_HALFWAY * abs(
                after - before
            ):  # steps over a transient agree, but are off by its square
                error = max(error, (after - before) ** 2 / (control.accuracy * size * size + variance))
            worst = max(worst, error if error == error else math.inf)
    return worst


@helper
def _has_leapt(control: Control, memory: Marching, fine: Floats) -> bool:
    leapt = False
    for i in range(memory.stretch.shape[1]):
        for state in range(control.states):
            leapt |= LEAP * memory.peaks[state, i] < abs(fine[state, i] - memory.before[state, i]) < math.inf
    return leapt


@helper
def _variances_agree(allowed: Floats, memory: Marching, fine: Floats) -> bool:
    states, agree = allowed.size, True
    for i in range(memory.stretch.shape[1]):
        for state in range(states if _is_alive(memory.before, states, i) else 0):
            one, two = memory.coarse[states + state, i], fine[states + state, i]
            is_new = memory.before[states + state, i] == 0 and allowed[state] > 0.5
            share = max(allowed[state], FROM_NOTHING) if is_new else allowed[state]
            agree &= share >= 1 or min(one, two) <= 0 or abs(one - two) <= share * max(one, two)
    return agree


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
    _copy(tile, memory.before, program.states, lanes)
    while age < span and out.written[0] < most and not work.stop[0]:
        least = shortest(start + age, longest)
        h = span - age if span - age - nominal < max(least, SLIVER * nominal) else nominal
        error = math.inf
        if nominal <= 2 * least or _all_resolved(program, work, memory, points, record, age, h):
            _try(program, work, memory, record, age, h)
            error = _error_of_means(control, memory, tile)
            error = error if _variances_agree(control.variances, memory, tile) else math.inf
            error = error if control.accuracy < math.inf else 0.0
        if error > 1 and nominal > 2 * least:
            nominal /= 2
            continue
        if (
            nominal <= 2 * least
            and _has_leapt(control, memory, tile)
            and not _all_resolved(program, work, memory, points, record, age, h)
        ):
            out.singular_at[index] = memory.stretch[BEGINS, 0] + age
        _copy(tile, memory.before, program.states, lanes)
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
def _ending(program: Program, control: Control, record: Floats, work: Workspace, memory: Marching, h: float) -> float:
    """How short the last piece must be to show the noise of a fast state, which a long implicit step averages away.

    Ever shorter steps are taken from a variance of 0, until they add next to nothing to the gap's. A time scale shows
    where one step and two differ, or where the variance bends away from a straight line more than over longer steps.
    """
    tile, states, lanes, span = work.tiles[0], control.states, memory.stretch.shape[1], memory.stretch[LENGTH, 0]
    h, ending = min(h, span), math.inf
    _copy(tile, memory.arrived, program.states, lanes)
    for row in range(program.states):
        for i in range(lanes):
            memory.before[row, i] = tile[row, i] if row < states else 0.0
    counts, last_bend = True, math.inf
    while counts and h > shortest(abs(memory.stretch[BEGINS, 0]) + span, span):
        _try(program, work, memory, record, span - h, h)
        counts, differs, bend = False, False, 0.0
        for state in range(states):
            for i in range(lanes if control.has_noise[state] else 0):
                row = states + state
                one, two, half = memory.coarse[row, i], tile[row, i], memory.halfway[row, i]
                if two > SLIGHT * memory.arrived[row, i]:
                    counts, bend = True, max(bend, abs(2 * half / two - 1))
                    differs |= abs(one - two) > DIFFERING * two
        if differs or bend > max(last_bend, BENT):
            ending = h / 2
        h, last_bend = h / 2, bend
    _copy(memory.arrived, tile, program.states, lanes)
    return ending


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
                out.ending[index] = _ending(program, control, previous, work, memory, control.longest[index])
            if program.inputs:  # for the boluses
                _step(program, work, memory.stretch, previous, math.inf, 0.0, np.int64(ENDS_PIECE))
        event = functions.start if kind == START else functions.observe if kind == OBSERVE else functions.dose
        apply(event, work, zero, zero, zero, record, record[TIME], 0.0, padded(lanes), 1, ENDS_GAP)
        out.lost[index] = 0
        for i in range(lanes):
            out.lost[index] += not _is_alive(work.tiles[0], control.states, i)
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
