"""Many particle filters side by side. The program decides whether they are bootstrap or guided."""

from typing import NamedTuple

import numpy as np

from .guide import build_guide, needs_anchor, set_anchor
from .jit import Floats, Integers, helper, kernel
from .layout import GUIDE_LANES, LANES, OBSERVE, STRIDE, TWIST, Nodes, Program, Schedule
from .maths import INF
from .noise import assign_stream, uniform
from .ordering import Sorter, draw_in_order, sorter
from .tiles import Workspace, padded, reach
from .timetable import lay_out, same_timing
from .weights import hedge, normalise, systematic


class FilterSettings(NamedTuple):
    particles: int
    resample_below: float
    sight: int  # how far a guide looks
    order_by: Integers  # the states in whose order to resample, if any


class FilterOutput(NamedTuple):
    """What the filters write, one row each. The last three are optional: give them a size of 0."""

    log_lik: Floats  # must start at 0
    lost: Integers  # particles that became NaN or infinite; must start at 0
    failed_at: Integers  # position of the record at which all weights vanished, if they did
    progress: Floats  # (filter, position, 2): log-likelihood increment and effective sample size
    cloud: Floats  # (filter, position, state, draw): an unweighted sample of the states
    lineage: Integers  # (filter, position, path): which particle each of a sample of paths was


class FilterMemory(NamedTuple):
    """One thread's memory beyond its tiles, by particle: a filter's particles are adjacent here."""

    log_weights: Floats
    weights: Floats
    spare: Floats
    cells: Integers  # where in the tiles, counted from their start, the particle's first row is
    chosen: Integers
    history: Integers  # (position, particle): its parent; one position unless paths are traced
    sorter: Sorter


def filter_memory(filters: int, settings: FilterSettings, positions: int) -> FilterMemory:
    particles, to_sort = filters * settings.particles, settings.particles * bool(settings.order_by.size)
    history = np.zeros((positions, particles), np.uint32)
    log_weights, weights, spare = np.zeros((3, particles))
    return FilterMemory(
        log_weights, weights, spare, np.zeros(particles, np.uint64), history[0].copy(), history, sorter(to_sort)
    )


def tiles_needed(program: Program, filters: int, particles: int) -> int:
    return -(-particles // (GUIDE_LANES // filters)) if program.guide_rows else -(-filters * particles // LANES)


@helper
def _load(
    program: Program,
    schedule: Schedule,
    subject: int,
    parameters: Floats,
    keys: Integers,
    particles: int,
    work: Workspace,
    cells: Integers,
) -> tuple[int, int, int]:
    """Deal the particles to lanes. Returns the number of tiles, their width, and the last one's width.

    All tiles share one guide, so in a guided program each filter has the same lanes in every tile.
    """
    filters, guided = keys.size, program.guide_rows > 0
    share = min(GUIDE_LANES // filters, particles)
    tile = lane = row = 0
    for node in range(filters):
        if schedule.timed and not (node and same_timing(schedule, parameters[node, 0], parameters[row, 0])):
            row = node
            lay_out(program, schedule, subject, parameters[node, 0], work.timetable, np.int64(row))
        for particle in range(particles):
            if guided:
                tile, lane = particle // share, node * share + particle % share
            else:
                tile, lane = (node * particles + particle) // LANES, (node * particles + particle) % LANES
            cells[node * particles + particle] = tile * program.rows * STRIDE + lane
            work.timetable.rows[tile, lane] = row
            assign_stream(work.streams[tile], lane, keys[node], particle)
            for p in range(program.parameters):
                work.tiles[tile, program.states + p, lane] = parameters[node, 0, p]
    return tile + 1, padded(filters * share) if guided else LANES, padded(lane + 1)


@helper
def _weigh(log_weights: Floats, log_densities: Floats, cells: Integers) -> None:
    for i in range(cells.size):
        if log_weights[i] > -INF:  # so that no particle is lost twice
            log_weights[i] += log_densities[cells[i]]


@helper
def _gather(row: Floats, cells: Integers, chosen: Integers, into: Floats) -> None:
    for i in range(into.size):
        into[i] = row[cells[chosen[i]]]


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
    nodes: Nodes,
    settings: FilterSettings,
    work: Workspace,
    memory: FilterMemory,
    out: FilterOutput,
) -> None:
    """Filter each node's first set of parameters, a block at a time: nodes ``blocks[b]`` to ``blocks[b + 1] - 1``.

    The nodes of a block belong to one subject, whose last record is an observation.
    """
    log_weights, weights, spare, _, chosen, history, _ = memory
    particles, tracing = settings.particles, out.lineage.size > 0
    for b in range(blocks.size - 1):
        first, end = blocks[b], blocks[b + 1]
        if program.guide_rows and needs_anchor(nodes, first):
            set_anchor(program, schedule, nodes.subjects[first], nodes.typical[first], work)
        subject, cells = nodes.subjects[first], memory.cells[: (end - first) * particles]
        records = schedule.first[subject + 1] - schedule.first[subject]
        tiles, width, last_width = _load(
            program, schedule, subject, nodes.parameters[first:end], nodes.keys[first:end], particles, work, cells
        )
        if program.guide_rows:
            build_guide(program, schedule, subject, work, width, np.bool_(1), settings.sight)
        for i in range(cells.size):
            log_weights[i] = 0.0

        slot = reached = np.int64(0)
        for position in range(records):
            for tile in range(tiles):
                lanes = width if tile < tiles - 1 else last_width
                reached = reach(program, program.particle, schedule, subject, position, slot, work, tile, lanes)
            if work.stop[0]:
                return
            slot, ancestors = reached, history[position if tracing else 0]
            for i in range(cells.size if tracing else 0):
                ancestors[i] = i
            if schedule.kind[schedule.first[subject] + position] != OBSERVE:
                continue

            # A particle that was steered toward several observations at one time has its true weight after the last.
            following = schedule.first[subject] + min(position + 1, records - 1)
            more_to_see = schedule.kind[following] == OBSERVE and schedule.steps[following] == 0
            _weigh(log_weights, work.flat_tiles[(program.states + program.parameters) * STRIDE :], cells)
            for node in range(first, end):
                if out.log_lik[node] == -INF:
                    continue
                offset = (node - first) * particles
                own = slice(offset, offset + particles)
                log_w, w, own_cells = log_weights[own], weights[own], cells[own]
                increment, ess, lost = normalise(log_w, w)
                out.log_lik[node] += increment
                out.lost[node] += lost
                if increment == -INF:
                    out.failed_at[node] = position
                    continue
                u = uniform(nodes.keys[node], position)
                if out.progress.size:
                    out.progress[node, position, 0], out.progress[node, position, 1] = increment, ess
                    systematic(w, u, offset, chosen[: out.cloud.shape[3]])
                    for state in range(out.cloud.shape[2]):
                        _gather(work.flat_tiles[state * STRIDE :], cells, chosen, out.cloud[node, position, state])
                if position == records - 1:
                    if tracing:
                        systematic(w, u, offset, chosen[: out.lineage.shape[2]])
                        _trace_back(history[:records], chosen, offset, out.lineage[node])
                elif ess < settings.resample_below * particles and not more_to_see:
                    if program.mixes >= 0:
                        row = work.flat_tiles[(program.mixes + TWIST) * STRIDE :]
                        for i in range(particles):
                            spare[i] = row[own_cells[i]]
                        hedge(log_w, spare[:particles], w)
                    drawn = ancestors[own]
                    if settings.order_by.size:
                        draw_in_order(w, u, work.flat_tiles, settings.order_by, own_cells, memory.sorter, drawn)
                        for i in range(particles):
                            drawn[i] += offset
                    else:
                        systematic(w, u, offset, drawn)
                    for state in range(program.states if program.mixes < 0 else program.mixes):
                        row = work.flat_tiles[state * STRIDE :]
                        _gather(row, cells, drawn, spare[:particles])
                        for i in range(particles):
                            row[own_cells[i]] = spare[i]
                    for i in range(particles):
                        spare[i] = log_weights[drawn[i]] if program.mixes >= 0 else 0.0
                    for i in range(particles):
                        log_w[i] = spare[i]
