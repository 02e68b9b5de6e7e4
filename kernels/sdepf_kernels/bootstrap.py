"""Many bootstrap particle filters side by side."""

from typing import NamedTuple

import numpy as np

from .jit import Floats, Integers, helper, kernel
from .layout import LANES, OBSERVE, Program, Schedule
from .maths import INF
from .noise import assign_stream, uniform
from .tiles import Workspace, padded, reach
from .weights import multiply, normalise, systematic


class FilterOutput(NamedTuple):
    """What the filters write, one row each. The last two are optional: give them a size of 0."""

    log_lik: Floats  # must start at 0
    lost: Integers  # particles that became NaN or infinite; must start at 0
    failed_at: Integers  # position of the record at which all weights vanished, if they did
    progress: Floats  # (filter, position, 2): log-likelihood increment and effective sample size
    cloud: Floats  # (filter, position, state, draw): an unweighted sample of the filtered states


class FilterMemory(NamedTuple):
    """One thread's memory beyond its tiles, by lane."""

    log_weights: Floats
    weights: Floats
    spare: Floats
    chosen: Integers
    history: Integers  # (position, lane): each particle's parent; one position unless paths are traced


def filter_memory(lanes: int, positions: int) -> FilterMemory:
    lanes = -(-lanes // LANES) * LANES
    return FilterMemory(*np.zeros((3, lanes)), np.zeros(lanes, np.uint32), np.zeros((positions, lanes), np.uint32))


@helper
def _load(
    tiles: Floats, streams: Integers, first_row: int, parameters: Floats, keys: Integers, particles: int
) -> None:
    lane = 0
    for node in range(keys.size):
        for particle in range(particles):
            for p in range(parameters.shape[1]):
                tiles[lane // LANES, first_row + p, lane % LANES] = parameters[node, p]
            assign_stream(streams[lane // LANES], lane % LANES, keys[node], particle)
            lane += 1


@helper
def _copy_ancestors(tiles: Floats, states: int, ancestors: Integers, spare: Floats) -> None:
    for state in range(states):
        for begin in range(0, ancestors.size, LANES):
            row, copy = tiles[begin // LANES, state], spare[begin:]
            for i in range(LANES):
                copy[i] = row[i]
        for begin in range(0, ancestors.size, LANES):
            row, sources = tiles[begin // LANES, state], ancestors[begin : begin + LANES]
            for i in range(sources.size):
                row[i] = spare[sources[i]]


@helper
def _copy_cloud(tiles: Floats, chosen: Integers, cloud: Floats) -> None:
    for state in range(cloud.shape[0]):
        for j in range(cloud.shape[1]):
            cloud[state, j] = tiles[chosen[j] // LANES, state, chosen[j] % LANES]


@helper
def _trace_back(history: Integers, chosen: Integers, offset: int, lineage: Integers) -> None:
    """Write down the ancestors of the particles chosen at the last record."""
    for position in range(history.shape[0] - 1, -1, -1):
        for j in range(lineage.shape[1]):
            chosen[j] = history[position, chosen[j]]
            lineage[position, j] = chosen[j] - offset


@kernel
def run_filters(
    program: Program,
    schedule: Schedule,
    blocks: Integers,
    subjects: Integers,
    parameters: Floats,
    keys: Integers,
    particles: int,
    resample_below: float,
    lineage: Integers,
    work: Workspace,
    memory: FilterMemory,
    out: FilterOutput,
    stop: Integers,
) -> None:
    """Run one filter per node, a block at a time: nodes ``blocks[b]`` to ``blocks[b + 1] - 1``.

    The nodes of a block belong to one subject, whose last record is an observation. Unless it is empty,
    ``lineage[node, position, path]`` receives which particle each of a sample of paths was at each record.
    """
    tiles, (log_weights, weights, spare, chosen, history) = work.tiles, memory
    tracing = lineage.size > 0

    for b in range(blocks.size - 1):
        first, end = blocks[b], blocks[b + 1]
        subject, lanes = subjects[first], (end - first) * particles
        records = schedule.first[subject + 1] - schedule.first[subject]
        _load(tiles, work.streams, program.states, parameters[first:end], keys[first:end], particles)
        for i in range(lanes):
            log_weights[i] = 0.0

        for position in range(records):
            observed = schedule.kind[schedule.first[subject] + position] == OBSERVE
            for begin in range(0, lanes, LANES):
                tile, width = tiles[begin // LANES], padded(lanes - begin)
                reach(program, schedule, subject, position, work, begin // LANES, width, stop)
                if observed:
                    multiply(log_weights[begin : begin + width], tile[program.states + program.parameters])
            if stop[0]:
                return
            ancestors = history[position if tracing else 0, :lanes]
            for i in range(lanes):
                ancestors[i] = i
            if not observed:
                continue

            resampled = False
            for node in range(first, end):
                if out.log_lik[node] == -INF:
                    continue
                offset = (node - first) * particles
                log_w, w = log_weights[offset : offset + particles], weights[offset : offset + particles]
                increment, ess, lost = normalise(log_w, w)
                out.log_lik[node] += increment
                out.lost[node] += lost
                if increment == -INF:
                    out.failed_at[node] = position
                    continue
                u = uniform(keys[node], position)
                if out.progress.size:
                    out.progress[node, position, 0], out.progress[node, position, 1] = increment, ess
                    systematic(w, u, offset, chosen[: out.cloud.shape[3]])
                    _copy_cloud(tiles, chosen, out.cloud[node, position])
                if position == records - 1:
                    if tracing:
                        systematic(w, u, offset, chosen[: lineage.shape[2]])
                        _trace_back(history[:records], chosen, offset, lineage[node])
                elif ess < resample_below * particles:
                    systematic(w, u, offset, ancestors[offset : offset + particles])
                    for i in range(particles):
                        log_w[i] = 0.0
                    resampled = True
            if resampled:
                _copy_ancestors(tiles, program.states, ancestors, spare)
