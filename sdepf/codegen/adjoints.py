"""Reverse-mode differentiation of a noise-free program in its parameters: see `sdepf_kernels.adjoints`."""

import functools
from collections.abc import Callable
from dataclasses import replace

from ..model import Model
from ..model.derivatives import pulled_back
from ..model.expression import ONE, ZERO, Expr, build
from ..model.walks import in_order, nodes_of
from .equations import Assignments, Equations, Events, assign, replaced
from .schemes import Scheme
from .symbols import DENSITY, symbols


@functools.cache  # so that the result can name a program
def differentiated(write: Callable[[Model, Scheme], Equations]) -> Callable[[Model, Scheme], Equations]:
    """The compiler adds the backward pass, once it has applied the occasions' effects to the parameters."""
    return lambda model, scheme: replace(write(model, scheme), wants_slopes=True)


def _for_slopes(assignments: Assignments) -> Assignments:
    """With nothing held, since the slopes must be those of the value itself; and with each division made once."""
    new = dict[Expr, Expr]()
    for node in in_order(assignments.values()):
        args = [new[arg] for arg in node.args]
        if node.op == "divide":
            new[node] = args[0] * (ONE / args[1])
        else:
            new[node] = args[0] if node.op == "held" else build(node.op, *args) if args else node
    return {target: new[root] for target, root in assignments.items()}


def _needed(events: Events) -> list[Expr]:
    """The states on which some observation's density depends."""
    needed, size = {DENSITY}, 0
    while len(needed) > size:
        size = len(needed)
        needed.update(nodes_of([root for each in events for to, root in each.items() if to in needed], "state"))
    return sorted(needed - {DENSITY}, key=lambda state: state.label)


def with_backward_pass(equations: Equations) -> Equations:
    x, parameters = _needed(equations.particle), symbols("parameter", equations.parameters)
    tape, sums = symbols("guide", len(x)), symbols("state", len(parameters), equations.states)
    events = [{to: root for to, root in each.items() if to in {*x, DENSITY}} for each in equations.particle]

    def backward(forward: Assignments) -> Assignments:
        taped = replaced(_for_slopes(forward), dict(zip(x, tape, strict=True)))
        roots = [taped.get(DENSITY, ZERO), *(taped.get(state, kept) for state, kept in zip(x, tape, strict=True))]
        slopes = pulled_back(roots, [ONE, *x], tape + parameters)
        return assign(x + sums, [*slopes[: len(x)], *(a + b for a, b in zip(sums, slopes[len(x) :], strict=True))])

    return replace(
        equations,
        states=equations.states + len(parameters),
        particle=Events(*(each | assign(tape, x) for each in events)),
        guiding=(Events(*map(backward, events)),),
        guide_rows=max(len(x), 1),
    )
