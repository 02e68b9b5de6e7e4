"""Moving one tile of particles from record to record. Filters, guides and simulations all use this."""

import math
from typing import NamedTuple

import numpy as np

from .jit import Floats, Integers, call, helper, inline
from .layout import (
    ENDS_GAP,
    ENDS_PIECE,
    GUIDE_LANES,
    LANES,
    OBSERVE,
    START,
    STRIDE,
    TIME,
    VECTOR,
    WITHIN,
    Functions,
    Program,
    Schedule,
)
from .noise import GENERATOR_WORDS, STREAM_WORDS, assign_piece, choose, draw, draw_coarse, seed
from .timetable import BEGINS, LENGTH, Timetable, set_clock
from .vectors import WIDEST

UNREMARKABLE = 0.381966  # a share of a gap at which no model is likely to be singular


class Workspace(NamedTuple):
    """One thread's memory, allocated before a kernel is called."""

    tiles: Floats  # (tile, row, lane)
    flat_tiles: Floats  # the same memory
    streams: Integers  # (tile, word)
    generator: Integers
    noise: Floats  # (3, Wiener process, lane): normals come in pairs, so two steps are drawn at once
    guide: Floats  # (slot, row, lane)
    anchor: Floats  # (slot, row): the guide at a subject's typical parameters
    registers: Floats  # for interpreted functions
    timetable: Timetable
    stop: Integers  # shared by all threads: kernels return soon after stop[0] is set


def workspace(program: Program, tiles: int, slots: int, timetable: Timetable, stop: Integers) -> Workspace:
    noises = max(program.particle.start_noises, program.particle.step_noises, 1)
    memory = _aligned((tiles, program.rows, STRIDE), np.float64)
    return Workspace(
        memory,
        memory.reshape(-1),
        _aligned((tiles, STREAM_WORDS), np.uint32),
        _aligned((GENERATOR_WORDS,), np.uint32),
        _aligned((3, noises, LANES), np.float32),
        _aligned((slots + 1, program.guide_rows, GUIDE_LANES), np.float64),
        np.zeros((slots + 1, program.guide_rows)),
        _aligned((program.registers, WIDEST), np.float64),
        timetable,
        stop,
    )


def _aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that begin on a cache line, so that no vector straddles two."""
    memory: np.ndarray = np.zeros(math.prod(shape) + 16, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][: math.prod(shape)].reshape(shape)


@inline
def padded(lanes: int) -> int:
    return (lanes + VECTOR - 1) // VECTOR * VECTOR


@inline
def apply(
    address: int,
    work: Workspace,
    tile: int,
    half: int,
    slot: int,
    record: Floats,
    t: float,
    h: float,
    lanes: int,
    first: int,
    last: int,
) -> None:
    """Call a generated function. `first` asks it to refresh what it keeps for a whole piece."""
    guide, anchor = work.guide[slot], work.anchor[slot]
    call(address, work.tiles[tile], work.noise[half], record, guide, anchor, work.registers, t, h, lanes, first, last)


@inline
def place_in_gap(step: int, steps: int, later: int) -> tuple[int, int]:
    """A step's `first` and `last`, in a piece with so many `later` ones. The first step learns how many there are."""
    return steps if step == 0 else 0, WITHIN if step < steps - 1 else ENDS_PIECE if later else ENDS_GAP


@inline
def clock_row(program: Program) -> int:
    return program.states + program.parameters + 1


@helper
def enter_piece(
    program: Program, schedule: Schedule, index: int, position: int, later: int, work: Workspace, tile: int, lanes: int
) -> tuple[float, float]:
    """The time at which a piece of the gap before a record begins, and its step.

    Lanes that keep their own time get both as shares of their piece.
    """
    begins, ends, table = schedule.records[index - 1, TIME], schedule.records[index, TIME], work.timetable
    if program.own_time:
        regular = begins + UNREMARKABLE * (ends - begins)
        set_clock(
            table, position, later, tile, work.tiles[tile, clock_row(program) :], work.streams[tile], lanes, regular
        )
        return 0.0, 1 / schedule.steps[index]
    if not schedule.timed:
        return begins, (ends - begins) / schedule.steps[index]
    piece, streams = table.ends[0, position] - 1 - later, work.streams[tile]
    for i in range(lanes):
        assign_piece(streams, i, table.labels[0, piece])
    return table.clocks[0, piece, BEGINS], table.clocks[0, piece, LENGTH] / schedule.steps[index]


@helper
def reach(
    program: Program,
    functions: Functions,
    schedule: Schedule,
    subject: int,
    position: int,
    slot: int,
    work: Workspace,
    tile: int,
    lanes: int,
) -> int:
    """Step a tile up to a subject's record and apply it. Returns the slot reached."""
    index = schedule.first[subject] + position
    kind, record, steps = schedule.kind[index], schedule.records[index], schedule.steps[index]
    generator, noise, noises = work.generator, work.noise, functions.step_noises
    # What a guide leaves in the weights is mostly odd in the noise, so it cancels between opposite particles.
    paired = np.uint32(program.guide_rows > 0 and program.mixes < 0)
    if program.mixes >= 0 and (position == 0 or schedule.kind[index - 1] == OBSERVE):
        choose(work.tiles[tile, program.mixes], work.streams[tile], position, lanes)
    if kind == START and functions.start_noises:
        for i in range(lanes if schedule.timed else 0):
            assign_piece(work.streams[tile], i, np.uint64(0))
        seed(generator, work.streams[tile], position, lanes, paired)
        draw(generator, noise[0], noise[1], functions.start_noises, lanes)
    for later in range(schedule.pieces[index] - 1 if steps else -1, -1, -1):
        previous = schedule.records[index - 1]  # covariates carry forward
        begins, h = enter_piece(program, schedule, index, position, later, work, tile, lanes)
        if noises:
            seed(generator, work.streams[tile], position, lanes, paired)
        for k in range(steps):
            if work.stop[0]:
                return slot
            if noises and schedule.coarsening > 1:
                draw_coarse(generator, noise, k % 2, noises, schedule.coarsening, lanes)
            elif noises and k % 2 == 0:
                draw(generator, noise[0], noise[1], noises, lanes)
            first, last = place_in_gap(k, steps, later)
            apply(functions.step, work, tile, k % 2, slot + k, previous, begins + k * h, h, lanes, first, last)
        slot += steps
    event = functions.start if kind == START else functions.observe if kind == OBSERVE else functions.dose
    apply(event, work, tile, np.int64(0), slot, record, record[TIME], 0.0, lanes, 1, ENDS_GAP)
    return slot + 1
