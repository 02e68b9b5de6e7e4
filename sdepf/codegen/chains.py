"""A Markov chain as a program whose states are the probabilities of its own."""

import functools
import math
from typing import Any

import numpy as np

from ..model import Distribution, Exact, MarkovModel, Model
from ..model.distributions import certain
from ..model.expression import ZERO, Expr, call, expression, greatest, where
from ..model.walks import substitute
from .doubling import exact_transition
from .equations import Assignments, Equations, Events, assign, by_output
from .matrices import product
from .schemes import Scheme
from .symbols import DENSITY, LAST, VALUE, symbols


def _valid(values: Any, requirements: list[Any]) -> list[Expr]:
    """NaN where an effect has made a probability or a rate impossible."""
    holds = functools.reduce(lambda so_far, each: so_far * each[1].holds, requirements, expression(1))
    return [where(holds, each, math.nan) for each in values]


def _moves(model: Model) -> tuple[list[Expr], list[Expr], Assignments]:
    """The probabilities at the start and after a step, and whatever else a step carries."""
    assert isinstance(model, MarkovModel)
    x = np.array(symbols("state", len(model.states)), object)
    if model.in_discrete_time:
        new, carried = x + model.drift, dict[Expr, Expr]()
    else:
        matrix, _, _, carried = exact_transition(model, len(x))
        new = product(matrix, x)
    return _valid(model.initial, model.start_requirements()), _valid(new, model.move_requirements()), carried


def _log_density(model: Model) -> Expr:
    def log_density(output: Distribution) -> Expr:
        return certain(VALUE, output.location) if isinstance(output, Exact) else output.log_density(VALUE)

    return by_output(model, log_density)


def forward_equations(model: Model, _scheme: Scheme) -> Equations:
    x, (start, step, carried) = symbols("state", len(model.states)), _moves(model)

    seen = _log_density(model)
    in_each = [substitute([seen], assign(x, row))[0] for row in np.eye(len(x))]
    joint = [where(chance <= 0, -math.inf, call("log", chance) + own) for chance, own in zip(x, in_each, strict=True)]
    top = greatest(joint)
    weights = [call("exp", each - top) for each in joint]
    total = sum(weights, ZERO)
    observe = assign(
        [*x, DENSITY], [*(each / total for each in weights), where(top == -math.inf, top, top + np.log(total))]
    )
    return Equations(
        len(x) + len(carried), model.population.width, Events(assign(x, start), assign(x, step) | carried, {}, observe)
    )


def chain_draw_equations(model: Model, _scheme: Scheme) -> Equations:
    """For drawing paths: at each record, one state is drawn and the probabilities collapse onto it."""
    x, (start, step, carried) = symbols("state", len(model.states)), _moves(model)

    def drawn(chances: list[Expr]) -> list[Expr]:
        cumulative = np.cumsum(np.array(chances, object))
        reached = [each >= call("ndtr", Expr("noise", label=0)) * cumulative[-1] for each in cumulative]
        return [
            where(call("isfinite", cumulative[-1]), now - before, math.nan)
            for before, now in zip([0, *reached], reached, strict=False)
        ]

    step = [where(LAST, one, spread) for one, spread in zip(drawn(step), step, strict=True)]
    events = Events(assign(x, drawn(start)), assign(x, step) | carried, {}, {DENSITY: _log_density(model)})
    return Equations(len(x) + len(carried), model.population.width, events)
