"""One step across a piece against two: how far they differ, and what time scale that shows."""

import math
from typing import NamedTuple

import numpy as np

from .cuts import shortest
from .jit import Floats, Integers, helper, inline
from .layout import WITHIN, Program
from .tiles import Workspace, apply, clock_row, padded
from .timetable import BEGINS, LENGTH

TINY = 1e-30  # a state's size until a first sweep has found its peak
SHARE_OF_SD = 0.2  # an error that is small beside the noise is small enough
RUNAWAY = 4  # the second half of a piece moves no more than this many times as far as the first
OVER_BY_HALFWAY = 0.1  # a move with less than this share in the second half of a piece is a transient
FROM_NOTHING = 0.9999  # a variance that starts at 0 grows as a high power of time, which only instability exceeds
LEAP = 1e-3  # of a state's peak
DIFFERING, BENT, SLIGHT = 0.1, 0.01, 5e-4  # shares of a variance: see `last_piece`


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


@helper
def copy_rows(source: Floats, target: Floats, rows: int, lanes: int) -> None:
    for row in range(rows):
        for i in range(lanes):
            target[row, i] = source[row, i]


@helper
def step_across(
    program: Program, work: Workspace, stretch: Floats, record: Floats, age: float, h: float, last: int
) -> None:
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
def try_piece(program: Program, work: Workspace, memory: Marching, record: Floats, age: float, h: float) -> None:
    """From `memory.before`, one step into `memory.coarse` and two into the tile."""
    tile, lanes, within = work.tiles[0], memory.stretch.shape[1], np.int64(WITHIN)
    copy_rows(memory.before, tile, program.states, lanes)
    step_across(program, work, memory.stretch, record, age, h, within)
    copy_rows(tile, memory.coarse, program.states, lanes)
    copy_rows(memory.before, tile, program.states, lanes)
    step_across(program, work, memory.stretch, record, age, h / 2, within)
    copy_rows(tile, memory.halfway, program.states, lanes)
    step_across(program, work, memory.stretch, record, age + h / 2, h / 2, within)


@inline
def is_alive(rows: Floats, states: int, lane: int) -> bool:
    total = 0.0
    for state in range(states):
        total += rows[state, lane]
    return abs(total) < math.inf


@helper
def error_of_means(control: Control, memory: Marching, fine: Floats) -> float:
    """As a multiple of what is allowed."""
    worst = 0.0
    for i in range(memory.stretch.shape[1]):
        for state in range(control.states if is_alive(memory.before, control.states, i) else 0):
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
def has_leapt(control: Control, memory: Marching, fine: Floats) -> bool:
    leapt = False
    for i in range(memory.stretch.shape[1]):
        for state in range(control.states):
            leapt |= LEAP * memory.peaks[state, i] < abs(fine[state, i] - memory.before[state, i]) < math.inf
    return leapt


@helper
def variances_agree(allowed: Floats, memory: Marching, fine: Floats) -> bool:
    states, agree = allowed.size, True
    for i in range(memory.stretch.shape[1]):
        for state in range(states if is_alive(memory.before, states, i) else 0):
            one, two = memory.coarse[states + state, i], fine[states + state, i]
            is_new = memory.before[states + state, i] == 0 and allowed[state] > 0.5
            share = max(allowed[state], FROM_NOTHING) if is_new else allowed[state]
            agree &= share >= 1 or min(one, two) <= 0 or abs(one - two) <= share * max(one, two)
    return agree


@helper
def last_piece(
    program: Program, control: Control, record: Floats, work: Workspace, memory: Marching, h: float
) -> float:
    """How short the last piece must be to show the noise of a fast state, which a long implicit step averages away.

    Ever shorter steps are taken from a variance of 0, until they add next to nothing to the gap's. A time scale shows
    where one step and two differ, or where the variance bends away from a straight line more than over longer steps.
    """
    tile, states, lanes, span = work.tiles[0], control.states, memory.stretch.shape[1], memory.stretch[LENGTH, 0]
    h, ending = min(h, span), math.inf
    copy_rows(tile, memory.arrived, program.states, lanes)
    for row in range(program.states):
        for i in range(lanes):
            memory.before[row, i] = tile[row, i] if row < states else 0.0
    counts, last_bend = True, math.inf
    while counts and h > shortest(abs(memory.stretch[BEGINS, 0]) + span, span):
        try_piece(program, work, memory, record, span - h, h)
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
    copy_rows(memory.arrived, tile, program.states, lanes)
    return ending
