"""Switches in time: comparisons, `floor`, `mod`, `minimum` and the like, of arguments that no state enters.

Between two switches each keeps one branch. Reading that branch at a time in between, `BRANCHES_AT`, leaves a
smooth function of the time, which has the right limits at both ends however they were rounded.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence, Set
from typing import NamedTuple

from .expression import TIME, Expr, build, call, where
from .operations import JUMPS, KINKS
from .walks import depend_on, in_order, nodes_of, substitute

BRANCHES_AT = Expr("branches")


class Branches(NamedTuple):
    roots: list[Expr]  # each on the branches that hold at one point
    margins: list[Expr]  # smooth too, and positive for as long as those hold


def of_time_alone(nodes: Sequence[Expr]) -> list[Expr]:
    """Those of the nodes, which are `in_order`, that depend on the time and on no state."""
    timed, moving = {TIME}, set[Expr]()
    for node in nodes:
        if node.op == "state" or not moving.isdisjoint(node.args):
            moving.add(node)
        elif not timed.isdisjoint(node.args):
            timed.add(node)
    return [node for node in nodes if node in timed]


def _on_branches(roots: Sequence[Expr], switches: Set[Expr], there: Mapping[Expr, Expr]) -> Branches:
    """Each of the `switches` takes the branch that it has with these symbols replaced."""
    smooth, margins = dict[Expr, Expr](), list[Expr]()
    for node in in_order(roots):
        args = [smooth[arg] for arg in node.args]
        if node in switches:
            smooth[node], own = _branch(node.op, args, lambda value: substitute([value], there)[0])
            margins += own
        else:
            smooth[node] = build(node.op, *args) if args else node
    return Branches([smooth[root] for root in roots], list(dict.fromkeys(margins)))


def branches_in_time(roots: Sequence[Expr]) -> Branches:
    switches = {node for node in of_time_alone(in_order(roots)) if node.op in JUMPS + KINKS}
    smooth, margins = _on_branches(roots, switches, {TIME: BRANCHES_AT})
    return Branches(smooth, list(itertools.compress(margins, depend_on(margins, "time"))))


def jumps_with_states(roots: Sequence[Expr]) -> set[Expr]:
    jumps = [node for node in nodes_of(roots, *JUMPS) if node.op != "equal"]
    return set(itertools.compress(jumps, depend_on(jumps, "state")))


def branches_in_states(roots: Sequence[Expr], there: Mapping[Expr, Expr]) -> Branches:
    """The same for jumps that depend on the states, with symbols that stand for those and the time `there`."""
    return _on_branches(roots, jumps_with_states(roots), there)


def _branch(op: str, args: list[Expr], there: Callable[[Expr], Expr]) -> tuple[Expr, list[Expr]]:
    a, b = args[0], args[-1]
    if op in ("floor", "floor_divide", "remainder"):
        ratio = a if op == "floor" else a / b
        whole = there(call("floor", ratio))
        return a - b * whole if op == "remainder" else whole, [ratio - whole, whole + 1 - ratio]
    if op == "equal":  # if the sides move, they are equal for no length of time
        return there(a == b), []
    difference = a if op == "absolute" else a - b
    is_below = there(difference < 0)
    choices = {"absolute": (-a, a), "maximum": (b, a), "minimum": (a, b)}
    value = where(is_below, *choices[op]) if op in choices else there(build(op, a, b))
    return value, [where(is_below, -difference, difference)]
