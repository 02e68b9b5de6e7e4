"""Resampling in order of the states, so that filters at nearby parameters keep giving the same noise to like particles.

Otherwise the least change in one weight shifts all the later copies to other lanes. No order can bias an estimate,
since a lane's noise is independent of it.
"""

from typing import NamedTuple

import numpy as np

from .jit import Floats, Integers, helper, select, summing
from .layout import STRIDE
from .weights import systematic

ONE = np.uint32(1)
MOST_KEYS = 3  # states to order by: with more, each would get too few strata


class Sorter(NamedTuple):
    """Memory for one filter, by particle."""

    values: Floats
    order: Integers
    other: Integers
    low: Integers
    high: Integers
    counts: Integers
    keys: Integers  # where the rows to order by begin


def sorter(particles: int) -> Sorter:
    order, other, low, high, counts = np.zeros((5, particles), np.uint32)
    return Sorter(np.zeros(particles), order, other, low, high, counts, np.zeros(MOST_KEYS, np.uint64))


@helper
def _by_digit(digits: Integers, order: Integers, into: Integers, counts: Integers) -> None:
    """A stable counting sort of `order`."""
    for i in range(order.size):
        counts[i] = 0
    for i in range(order.size):
        counts[digits[i]] += ONE
    total = np.uint32(0)
    for i in range(order.size):
        counts[i], total = total, np.uint32(total + counts[i])
    for i in range(order.size):
        digit = digits[order[i]]
        place = counts[digit]
        into[place], counts[digit] = order[i], place + ONE


@summing
def _centre_and_spread(values: Floats) -> tuple[float, float]:
    total = spread = 0.0
    for i in range(values.size):
        values[i] = select(abs(values[i]) < 1e150, values[i], 0.0)
        total += values[i]
    for i in range(values.size):
        spread += abs(values[i] - total / values.size)
    return total / values.size, spread / values.size + 1e-300


@helper
def _sort(sorter: Sorter) -> None:
    """Put the order of the `values` in `order`, to a resolution of 1 / n². It takes linear time."""
    values, order, other, low, high, counts, _ = sorter
    (centre, spread), base = _centre_and_spread(values), values.size - 1e-3
    for i in range(values.size):
        away = values[i] - centre
        values[i] = base * (0.5 + 0.5 * away / (abs(away) + 2 * spread))
    for i in range(values.size):
        high[i] = np.int32(values[i])
    for i in range(values.size):
        low[i] = np.int32(base * (values[i] - np.int32(values[i])))
    for i in range(values.size):
        order[i] = i
    _by_digit(low, order, other, counts)
    _by_digit(high, other, order, counts)


@helper
def _find_keys(tiles: Floats, states: Integers, cells: Integers, keys: Integers) -> int:
    """The first few of these states in which the particles differ, or else any one. Returns their number."""
    keys[0] = found = 0
    for state in states:
        row = tiles[state * STRIDE :]
        for i in range(cells.size if found < keys.size else 0):
            if row[cells[i]] != row[cells[0]]:
                keys[found], found = state * STRIDE, found + 1
                break
    return max(found, 1)


@helper
def draw_in_order(
    weights: Floats, u: float, tiles: Floats, states: Integers, cells: Integers, sorter: Sorter, drawn: Integers
) -> None:
    """Resample systematically. The copies are sorted by one state, in equal strata of that by the next, and so on."""
    values, order, other, _, high, counts, keys = sorter
    count, dim = drawn.size, _find_keys(tiles, states, cells, keys)
    for i in range(count):
        values[i] = tiles[keys[0] + cells[i]]
    _sort(sorter)
    for i in range(count):
        values[i] = weights[order[i]]
    systematic(values, u, np.int64(0), other)
    for i in range(count):
        drawn[i] = order[other[i]]
    strata = 1
    for k in range(1, dim):
        strata *= int(count ** (1 / dim) + 1e-9)
        for i in range(count):
            values[i] = tiles[keys[k] + cells[drawn[i]]]
        _sort(sorter)
        for i in range(count):
            high[i] = np.int32((i + 0.5) * (strata / count))
        _by_digit(high, order, other, counts)
        for i in range(count):
            order[i] = drawn[other[i]]
        for i in range(count):
            drawn[i] = order[i]
