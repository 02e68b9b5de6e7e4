"""What happens to one particle at the start, in a step, at a dose and at an observation."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sdepf_kernels.layout import RESTART
from sdepf_kernels.timetable import INPUTS

from ..model import Distribution, Model
from ..model.expression import ONE, ZERO, Expr, call, expression, where
from ..model.walks import substitute
from .crossings import step_across_jumps
from .jumps import after_jumps, made_whole
from .matrices import product, vector
from .schemes import Scheme
from .starts import parameter_count, start_of
from .symbols import ARRIVING, DENSITY, LAST, TARGET, VALUE, all_finite, linear_in_noise, noise_in, symbols

#: Targets and their new values, all computed from the old ones.
Assignments = dict[Expr, Expr]


class Events(NamedTuple):
    start: Assignments
    step: Assignments
    dose: Assignments
    observe: Assignments


@dataclass(frozen=True, eq=False)
class Equations:
    """A program before it is compiled: see `sdepf_kernels.layout.Program`."""

    states: int
    parameters: int
    particle: Events
    guiding: tuple[Events, ...] = ()  # the scout and the backward pass
    guide_rows: int = 0
    path_rows: int = 0
    settled: float = 0.1
    mixes: int | None = None
    wants_slopes: bool = False  # see `adjoints`


def assign(targets: Iterable[Expr], values: Iterable[Any]) -> Assignments:
    return {target: expression(value) for target, value in zip(targets, values, strict=True)}


def replaced(assignments: Assignments, replacements: dict[Expr, Expr]) -> Assignments:
    return assign(assignments, substitute(assignments.values(), replacements))


def by_output(model: Model, value: Callable[[Distribution], Any]) -> Expr:
    """The `value` of whichever output the record observes."""
    return by_target([value(each) for each in model.outputs.values()])


def by_target(values: Iterable[Any]) -> Expr:
    first, *others = map(expression, values)
    for target, other in enumerate(others, 1):
        first = where(call("equal", TARGET, target), other, first)
    return first


def with_inputs(model: Model) -> tuple[Model, list[Expr]]:
    """The model with its infusions in its drift, and the boluses that arrive at the end of a step."""
    infused, boluses = copy.copy(model), [ZERO] * len(model.states)
    infused.drift = list(model.drift)
    for k, route in enumerate(list(model.doses.values())[: model.inputs]):
        bolus, rate = symbols("clock", 2, INPUTS + 2 * k)
        infused.drift[route.state] += rate
        boluses[route.state] += bolus * ARRIVING
    return infused, boluses


def transitions(model: Model, scheme: Scheme) -> tuple[list[Expr], list[Expr], list[Expr]]:
    """The states after the start, after a step and after a dose."""
    x = symbols("state", len(model.states))
    infused, boluses = with_inputs(model)
    step = [new + bolus for new, bolus in zip(step_across_jumps(infused, scheme), boluses, strict=True)]
    if model.observes_exactly and not scheme.has_normal_steps:  # only a normal step can be solved to hit a value
        mean, loading = linear_in_noise(step)
        shocks = product(loading, noise_in(step))
        step = [where(LAST, m + s, new) for m, s, new in zip(mean, shocks, step, strict=True)]
    dose = list(x)
    for target, route in enumerate(model.doses.values()):
        at_once = route.bioavailability * VALUE
        if target < model.inputs:  # the timetable gives the rest
            lag, _, duration = route.timing()
            at_once = where((lag >= 0) & (duration >= 0), where((lag == 0) & (duration == 0), at_once, 0), math.nan)
        dose[route.state] += where(call("equal", TARGET, target), at_once, 0)
    return start_of(model), step, [where(keeps, each, 0) for keeps, each in zip(kept(model), dose, strict=True)]


def kept(model: Model) -> np.ndarray:
    """By state: 0 at a record that restarts it, and otherwise 1."""
    return vector(
        where(RESTART + k == TARGET, 0, 1) if k in model.restarting else ONE for k in range(len(model.states))
    )


def unless_lost(model: Model, log_density: Expr) -> Expr:
    """A state that has overflowed loses its particle even if the observation does not involve it."""
    return where(all_finite(symbols("state", len(model.states))), log_density, math.nan)


def particle_equations(model: Model, scheme: Scheme) -> Equations:
    x = symbols("state", len(model.states))
    log_density = unless_lost(model, by_output(model, lambda each: each.log_density(VALUE)))
    if model.jumps:
        _, step, dose = transitions(model.between_jumps(), scheme)
        moves = made_whole(model, start_of(model)), after_jumps(model, scheme, step), dose
    else:
        moves = transitions(model, scheme)
    start, stepped, dosed = (assign(x, new) for new in moves)
    events = Events(start, stepped, dosed, {DENSITY: log_density})
    return Equations(len(x), parameter_count(model), events)
