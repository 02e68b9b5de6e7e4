"""Moving work out of the particle loop, according to what each expression varies with."""

import operator

from ..model.expression import ONE, Expr, build
from ..model.walks import in_order, substitute
from .equations import Assignments, Events, assign
from .symbols import symbols

PATH, PARAMETER, TIME = 1, 2, 4
_VARIES = {
    "state": PATH,
    "noise": PATH,
    "guide": PATH,
    "parameter": PARAMETER,
    "clock": PARAMETER,
    "time": TIME,
    "first": TIME,
    "last": TIME,
    "arriving": TIME,
    "anchor": TIME,
}


def variation(nodes: list[Expr]) -> dict[Expr, int]:
    varies: dict[Expr, int] = {}
    for node in nodes:
        varies[node] = _VARIES.get(node.op, 0)
        for arg in node.args:
            varies[node] |= varies[arg]
    return varies


def _with_reciprocals(assignments: Assignments) -> Assignments:
    """Multiply by a reciprocal wherever that takes a division out of the particle loop."""
    nodes = in_order(assignments.values())
    varies, new = variation(nodes), {node: node for node in nodes}
    for node in nodes:
        args = [new[arg] for arg in node.args]
        if node.op == "divide" and varies[node] & PATH and varies[node.args[1]] in (0, PARAMETER, TIME):
            new[node] = args[0] * (ONE / args[1])
        elif not all(map(operator.is_, args, node.args)):
            new[node] = build(node.op, *args)
    return {target: new[root] for target, root in assignments.items()}


def with_constants(all_events: list[Events], first: int) -> tuple[list[Events], int]:
    """Have `start` work out what depends on the parameters alone, and store it from parameter row `first` on."""
    all_events = [Events(*(_with_reciprocals(each) for each in events)) for events in all_events]
    later = [root for events in all_events for each in events[1:] for root in each.values()]
    nodes, fixed = in_order(later), set[Expr]()
    for node in nodes:
        if node.op in ("parameter", "constant") or (node.args and fixed.issuperset(node.args)):
            fixed.add(node)
    read = {arg for node in nodes if node not in fixed for arg in node.args}
    constants = [node for node in nodes if node.args and node in fixed and node in read]
    rows = dict(zip(constants, symbols("parameter", len(constants), first), strict=True))
    stores = {row: node for node, row in rows.items()}
    return [
        Events(events.start | stores, *(assign(each, substitute(each.values(), rows)) for each in events[1:]))
        for events in all_events
    ], len(constants)
