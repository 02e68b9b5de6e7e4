"""Independent paths, with no weights and no resampling.

This simulates a model, replays a filter's paths under other parameters, and runs any deterministic
recursion (such as a Kalman filter) that has been written as a program.
"""

from typing import NamedTuple

import numpy as np

from .jit import Floats, Integers, kernel
from .layout import LANES, OBSERVE, STRIDE, Program, Schedule
from .maths import INF
from .noise import PARTICLE, STREAM_WORDS, assign_stream
from .tiles import noise_buffers, padded, reach


class PathOutput(NamedTuple):
    """What the paths write, one row each, ordered by node, then variant, then path."""

    log_density: Floats  # of all the observations; NaN if the path was lost; must start at 0
    failed_at: Integers  # position of the record at which the density stopped being finite, if it did
    trace: Floats  # optional (row, position, state): the states at each observation, then its log-density


@kernel
def run_paths(
    program: Program,
    schedule: Schedule,
    blocks: Integers,
    subjects: Integers,
    parameters: Floats,
    keys: Integers,
    lineage: Integers,
    out: PathOutput,
    stop: Integers,
) -> None:
    """Run each node's paths under each of its variants, ``parameters[node, variant]``.

    On the way to a record a path takes the noise of particle ``lineage[node, position, path]`` of the
    filter ``keys[node]``. If `lineage` has no positions, path j is particle j throughout.
    """
    variants, paths = parameters.shape[1], lineage.shape[2]
    tile, streams = np.zeros((program.rows, STRIDE)), np.zeros(STREAM_WORDS, np.uint32)
    generator, noise = noise_buffers(program)
    node_of, path_of = np.zeros(LANES, np.uint32), np.zeros(LANES, np.uint32)
    density = tile[program.states + program.parameters]

    for b in range(blocks.size - 1):
        subject, end = subjects[blocks[b]], blocks[b + 1] * variants * paths
        node, variant, path = blocks[b], 0, 0
        for begin in range(node * variants * paths, end, LANES):
            lanes = min(end - begin, LANES)
            for i in range(lanes):
                node_of[i], path_of[i] = node, path
                for p in range(program.parameters):
                    tile[program.states + p, i] = parameters[node, variant, p]
                assign_stream(streams, i, keys[node], path)
                path += 1
                if path == paths:
                    variant, path = variant + 1, 0
                    if variant == variants:
                        node, variant = node + 1, 0

            total, failed_at = out.log_density[begin:], out.failed_at[begin:]
            for position in range(schedule.first[subject + 1] - schedule.first[subject]):
                if lineage.size:
                    for i in range(lanes):
                        streams[PARTICLE + i] = lineage[node_of[i], position, path_of[i]]
                reach(program, schedule, subject, position, tile, streams, generator, noise, padded(lanes), stop)
                if stop[0]:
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
