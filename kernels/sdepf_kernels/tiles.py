"""Moving one tile of particles from record to record. Filters, replays and simulations all use this."""

import math
from typing import NamedTuple

import numpy as np

from .jit import Floats, Integers, call, helper, inline
from .layout import DOSE, LANES, OBSERVE, START, STRIDE, TIME, VECTOR, Program, Schedule
from .noise import GENERATOR_WORDS, STREAM_WORDS, draw, seed


@inline
def padded(lanes: int) -> int:
    """How many lanes of a tile to run when `lanes` are left to do."""
    return min((lanes + VECTOR - 1) // VECTOR * VECTOR, LANES)


class Workspace(NamedTuple):
    """One thread's memory, allocated before a kernel is called."""

    tiles: Floats  # (tile, row, lane)
    streams: Integers  # (tile, word)
    generator: Integers
    noise: Floats  # (2, Wiener process, lane): normals come in pairs, so two steps are drawn at once


def workspace(program: Program, lanes: int) -> Workspace:
    tiles, noises = -(-lanes // LANES), max(program.start_noises, program.step_noises, 1)
    return Workspace(
        _aligned((tiles, program.rows, STRIDE), np.float64),
        _aligned((tiles, STREAM_WORDS), np.uint32),
        _aligned((GENERATOR_WORDS,), np.uint32),
        _aligned((2, noises, LANES), np.float32),
    )


def _aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that begin on a cache line, so that no vector straddles two."""
    memory: np.ndarray = np.zeros(math.prod(shape) + 16, dtype)
    return memory[-memory.ctypes.data % 64 // memory.itemsize :][: math.prod(shape)].reshape(shape)


@helper
def reach(
    program: Program,
    schedule: Schedule,
    subject: int,
    position: int,
    work: Workspace,
    which_tile: int,
    lanes: int,
    stop: Integers,
) -> None:
    """Step a tile up to a subject's record and apply it. Returns early once `stop[0]` is set."""
    index = schedule.first[subject] + position
    kind, record, steps = schedule.kind[index], schedule.records[index], schedule.steps[index]
    tile, generator, noise = work.tiles[which_tile], work.generator, work.noise
    noises = program.start_noises if kind == START else program.step_noises
    if noises:
        seed(generator, work.streams[which_tile], position, lanes)
    if kind == START:
        for w in range(noises):
            draw(generator, noise[0, w], noise[1, w], lanes)
        call(program.start, tile, noise, record, record[TIME], 0.0, lanes, 1)
        return

    previous = schedule.records[index - 1]  # covariates carry forward
    h = (record[TIME] - previous[TIME]) / steps
    for k in range(steps):
        if stop[0]:
            return
        if k % 2 == 0:
            for w in range(noises):
                draw(generator, noise[0, w], noise[1, w], lanes)
        call(program.step, tile, noise[k % 2], previous, previous[TIME] + k * h, h, lanes, k == 0)
    if kind == DOSE:
        call(program.dose, tile, noise, record, record[TIME], 0.0, lanes, 1)
    elif kind == OBSERVE:
        call(program.observe, tile, noise, record, record[TIME], 0.0, lanes, 1)
