"""A filter that carries the density of one or two states on a grid.

Each cell holds a mass, a mean and a covariance, and is one lane of a Kalman filter's program. After each step
the cells are cut anew by overlapping normal windows, on a grid that spans the mass. Cutting is exact; only
merging the cuts that fall in one cell, and moving a cell as a whole, are not, and both errors vanish with its size.
"""

import math
from typing import NamedTuple

import numpy as np

from .jit import Floats, Integers, helper, inline, kernel
from .layout import ENDS_GAP, LANES, OBSERVE, START, STRIDE, TIME, Nodes, Program, Schedule
from .maths import INF
from .tiles import Workspace, apply, enter_piece, padded, place_in_gap
from .timetable import lay_out

REACH = 7.0  # SDs to each side; what lies beyond is kept in the outermost cells
WINDOW = 0.55  # a window's variance, in cells: the windows then sum to 1 within 4e-5, and far better over a cell
BAND = 8.5  # SDs over which one cell's mass is spread
# Masses: too small to keep; and too small to shape the grid, or to keep once a step has thrown them far beyond it.
NEGLIGIBLE, SLIGHT = 1e-60, 1e-12
# The grid spans this power of the density, scaled back. For a normal that changes nothing; but a second hump
# with a millionth of the mass, on which the next observation may fall, then counts too.
TEMPER = 1 / 8


class Cells(NamedTuple):
    rows: Integers  # in a tile, of the two means and the covariances 00, 01 and 11
    shape: tuple[int, int]
    spacing: float  # in SDs
    mass: Floats
    sums: Floats  # (cell, 6): the mass and its first and second moments about the cell's centre


class GridOutput(NamedTuple):
    log_lik: Floats  # must start at 0
    stray: Floats  # mass that was lost, or that an observation found in the outermost cells; must start at 0
    failed_at: Integers
    trace: Floats  # optional (position, cell, state): the states at each observation, the mass, the increment


@inline
def _at(program: Program, cell: int) -> int:
    """Where a cell's first row lies in the flat tiles."""
    return cell // LANES * program.rows * STRIDE + cell % LANES


@inline
def _moments(grid: Cells, own: Floats) -> tuple[float, float, float, float, float]:
    rows = grid.rows
    if grid.shape[1] == 1:
        return own[rows[0] * STRIDE], 0.0, max(own[rows[2] * STRIDE], 0.0), 0.0, 0.0
    c00, c11 = max(own[rows[2] * STRIDE], 0.0), max(own[rows[4] * STRIDE], 0.0)
    return own[rows[0] * STRIDE], own[rows[1] * STRIDE], c00, own[rows[3] * STRIDE], c11


@inline
def _band(centre: float, variance: float, cells: int) -> tuple[int, int, float, float, float, float]:
    """The windows that a normal reaches: first and last, the first's share, two ratios to the next, and the gain.

    One too far or too wide to cut goes whole to the nearest cell.
    """
    total = variance + WINDOW
    reach = BAND * math.sqrt(total)
    if cells == 1 or not abs(centre - cells / 2) + reach < 4 * cells + 20:
        nearest = int(min(max(centre, 0.0), cells - 1.0))
        return nearest, nearest, 1.0, 0.0, 0.0, 0.0
    first = math.ceil(centre - reach)
    away = first - centre
    share = math.exp(-0.5 * away * away / total) / math.sqrt(2 * math.pi * total)
    return first, math.floor(centre + reach), share, math.exp(-(away + 0.5) / total), math.exp(-1 / total), 1 / total


@helper
def _spread(grid: Cells, mass: float, u: float, v: float, uu: float, uv: float, vv: float) -> None:
    """Cut one normal, given in cells. Cutting by a window is a Kalman update on the window's centre."""
    wide, high = grid.shape
    first, last, share, ratio, decay, gain = _band(u, uu, wide)
    uu, uv, vv, along, across = uu - uu * uu * gain, uv - uu * uv * gain, vv - uv * uv * gain, uu * gain, uv * gain
    vv = max(vv, 0.0)
    for i in range(first, last + 1):
        column = min(max(i, 0), wide - 1)
        du, own_v = u + along * (i - u) - column, v + across * (i - u)
        if high == 1:
            sums, w = grid.sums[column], mass * share
            sums[0], sums[1], sums[3] = sums[0] + w, sums[1] + w * du, sums[3] + w * (uu + du * du)
        elif mass * share > NEGLIGIBLE:
            low, top, part, rise, fall, g = _band(own_v, vv, high)
            for j in range(low, top + 1):
                row = min(max(j, 0), high - 1)
                sums, w = grid.sums[row * wide + column], mass * share * part
                a, b = du + uv * g * (j - own_v), own_v + vv * g * (j - own_v) - row
                sums[0], sums[1], sums[2] = sums[0] + w, sums[1] + w * a, sums[2] + w * b
                sums[3] += w * (uu - uv * uv * g + a * a)
                sums[4] += w * (uv - uv * vv * g + a * b)
                sums[5] += w * (vv - vv * vv * g + b * b)
                part, rise = part * rise, rise * fall
        share, ratio = share * ratio, ratio * decay


@helper
def _regrid(program: Program, grid: Cells, work: Workspace) -> float:
    """Lay a new grid along the axes of the mass, and move the mass to it. Returns the mass lost."""
    mass, (wide, high) = grid.mass, grid.shape
    total = lost = mean0 = mean1 = var0 = cov = var1 = 0.0
    for cell in range(mass.size):
        m0, m1, c00, c01, c11 = _moments(grid, work.flat_tiles[_at(program, cell) :])
        if not abs(m0 + m1 + c00 + c01 + c11) < 1e150:
            lost, mass[cell] = lost + mass[cell], 0.0
        if mass[cell] > SLIGHT**2:  # Welford's update
            weight = math.sqrt(math.sqrt(math.sqrt(mass[cell]))) * mass[cell] ** 2 / (mass[cell] ** 2 + SLIGHT**2)
            total += weight
            d0, d1, part = m0 - mean0, m1 - mean1, weight / total
            mean0, mean1, rest = mean0 + part * d0, mean1 + part * d1, 1 - part
            var0 = rest * (var0 + TEMPER * part * d0 * d0) + part * c00
            cov = rest * (cov + TEMPER * part * d0 * d1) + part * c01
            var1 = rest * (var1 + TEMPER * part * d1 * d1) + part * c11
    certain0, certain1 = var0 == 0, var1 == 0
    var0 += 1e-18 * mean0 * mean0 + 1e-200  # floors keep rounding from being magnified into a spread
    tilt = cov / var0
    h0 = grid.spacing * math.sqrt(var0)
    h1 = grid.spacing * math.sqrt(max(var1 - tilt * cov, 1e-10 * var1) + 1e-18 * mean1 * mean1 + 1e-200)
    mid0, mid1 = 0.5 * (wide - 1), 0.5 * (high - 1)

    for cell in range(mass.size):
        for k in range(6):
            grid.sums[cell, k] = 0.0
    for cell in range(mass.size):
        if mass[cell] > NEGLIGIBLE:
            m0, m1, c00, c01, c11 = _moments(grid, work.flat_tiles[_at(program, cell) :])
            u, v, uv = (m0 - mean0) / h0, (m1 - mean1 - tilt * (m0 - mean0)) / h1, (c01 - tilt * c00) / (h0 * h1)
            vv = (c11 - tilt * (2 * c01 - tilt * c00)) / (h1 * h1)
            uu = c00 / (h0 * h0)
            if mass[cell] > SLIGHT or u * u + v * v + 25 * (uu + vv) < 4 * wide * wide:
                _spread(grid, mass[cell], u + mid0, v + mid1, uu, uv, vv)
            else:
                lost += mass[cell]

    h0, h1 = 0.0 if certain0 else h0, 0.0 if certain1 else h1  # or an exact observation would see the rounding
    for cell in range(mass.size):
        sums, own, rows = grid.sums[cell], work.flat_tiles[_at(program, cell) :], grid.rows
        mass[cell], scale = sums[0], 1 / sums[0] if sums[0] > NEGLIGIBLE else 0.0
        a, b = sums[1] * scale, sums[2] * scale
        d0, d1 = (cell % wide + a - mid0) * h0, (cell // wide + b - mid1) * h1
        uu, uv = (sums[3] * scale - a * a) * h0 * h0, (sums[4] * scale - a * b) * h0 * h1
        own[rows[0] * STRIDE], own[rows[2] * STRIDE] = mean0 + d0, uu
        if high > 1:
            own[rows[1] * STRIDE], own[rows[3] * STRIDE] = mean1 + d1 + tilt * d0, uv + tilt * uu
            own[rows[4] * STRIDE] = (sums[5] * scale - b * b) * h1 * h1 + tilt * (2 * uv + tilt * uu)
    return lost


@helper
def _weigh(program: Program, grid: Cells, work: Workspace) -> tuple[float, float]:
    """Apply an observation's densities. Returns the log-likelihood increment and the stray mass."""
    mass, (wide, high), row = grid.mass, grid.shape, (program.states + program.parameters) * STRIDE
    top, total, stray, outermost = -INF, 0.0, 0.0, 0.0
    for cell in range(mass.size):
        density = work.flat_tiles[_at(program, cell) + row]
        stray += mass[cell] if not density < INF else 0.0
        mass[cell] = math.log(mass[cell]) + density if density < INF and mass[cell] > NEGLIGIBLE else -INF
        top = max(top, mass[cell])
    if top == -INF:
        return -INF, stray
    for cell in range(mass.size):
        mass[cell] = math.exp(mass[cell] - top)
        total += mass[cell]
    for cell in range(mass.size):
        mass[cell] /= total
        if cell % wide in (0, wide - 1) or (high > 1 and cell // wide in (0, high - 1)):
            outermost += mass[cell]
    return top + math.log(total), stray + outermost


@helper
def _apply(
    address: int, grid: Cells, work: Workspace, record: Floats, t: float, h: float, first: int, last: int
) -> None:
    for tile in range(work.tiles.shape[0]):
        lanes = padded(min(grid.mass.size - tile * LANES, LANES))
        apply(address, work, tile, np.int64(0), np.int64(0), record, t, h, lanes, first, last)


@kernel
def run_grids(
    program: Program, schedule: Schedule, nodes: Nodes, grid: Cells, work: Workspace, out: GridOutput
) -> None:
    """Filter each node's first set of parameters."""
    functions, mass = program.particle, grid.mass
    for node in range(nodes.subjects.size):
        subject, parameters = nodes.subjects[node], nodes.parameters[node, 0]
        for cell in range(mass.size):
            for p in range(parameters.size):
                work.flat_tiles[_at(program, cell) + (program.states + p) * STRIDE] = parameters[p]
        if schedule.timed:
            lay_out(program, schedule, subject, parameters, work.timetable, np.int64(0))

        for position in range(schedule.first[subject + 1] - schedule.first[subject]):
            index = schedule.first[subject] + position
            kind, record, steps = schedule.kind[index], schedule.records[index], schedule.steps[index]
            for later in range(schedule.pieces[index] - 1 if steps else -1, -1, -1):
                for tile in range(work.tiles.shape[0]):
                    begins, h = enter_piece(program, schedule, index, position, later, work, tile, np.int64(LANES))
                for k in range(steps):
                    if work.stop[0]:
                        return
                    previous, (first, last) = schedule.records[index - 1], place_in_gap(k, steps, later)
                    _apply(functions.step, grid, work, previous, begins + k * h, h, first, last)
                    out.stray[node] += _regrid(program, grid, work)
            event = functions.start if kind == START else functions.observe if kind == OBSERVE else functions.dose
            _apply(event, grid, work, record, record[TIME], 0.0, np.int64(1), np.int64(ENDS_GAP))
            if kind == START:
                for cell in range(mass.size):
                    mass[cell] = cell == 0
                out.stray[node] += _regrid(program, grid, work)
            elif kind == OBSERVE:
                increment, stray = _weigh(program, grid, work)
                out.log_lik[node] += increment
                out.stray[node] += stray
                out.failed_at[node] = position
                if increment == -INF:
                    break
                for cell in range(out.trace.shape[1]):
                    for state in range(program.states):
                        out.trace[position, cell, state] = work.flat_tiles[_at(program, cell) + state * STRIDE]
                    out.trace[position, cell, -2], out.trace[position, cell, -1] = mass[cell], increment
