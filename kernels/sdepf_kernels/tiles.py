"""Moving one tile of particles from record to record. Filters, replays and simulations all use this."""

import numpy as np

from .jit import Floats, Integers, call, helper, inline
from .layout import DOSE, LANES, OBSERVE, START, TIME, VECTOR, Program, Schedule
from .noise import GENERATOR_WORDS, draw, seed


@inline
def padded(lanes: int) -> int:
    """How many lanes of a tile to run when `lanes` are left to do."""
    return min((lanes + VECTOR - 1) // VECTOR * VECTOR, LANES)


@helper
def noise_buffers(program: Program) -> tuple[Integers, Floats]:
    """Room for a tile's generators, and for the noise of two steps."""
    rows = max(program.start_noises, program.step_noises, 1)
    return np.zeros(GENERATOR_WORDS, np.uint32), np.zeros((2, rows, LANES), np.float32)


@helper
def reach(
    program: Program,
    schedule: Schedule,
    subject: int,
    position: int,
    tile: Floats,
    streams: Integers,
    generator: Integers,
    noise: Floats,
    lanes: int,
    stop: Integers,
) -> None:
    """Step a tile up to a subject's record and apply it. Returns early once `stop[0]` is set."""
    index = schedule.first[subject] + position
    kind, record, steps = schedule.kind[index], schedule.records[index], schedule.steps[index]
    noises = program.start_noises if kind == START else program.step_noises
    if noises:
        seed(generator, streams, position, lanes)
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
