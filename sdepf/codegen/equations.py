"""What happens to one particle at the start, in a step, at a dose and at an observation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..model import Distribution, Model
from ..model.expression import TIME, ZERO, Expr, call, substitute, where

STEP = Expr("step")  # its length
VALUE = Expr("value")  # a record's DV or AMT
TARGET = Expr("target")  # the position of a dose's CMT among the model's doses


def symbols(kind: str, count: int) -> list[Expr]:
    return [Expr(kind, label=k) for k in range(count)]


@dataclass(frozen=True, eq=False)
class Equations:
    """The new states after each kind of event, in the old states, parameters and standard normal noise."""

    start: list[Expr]
    step: list[Expr]
    dose: list[Expr]
    observe: list[Expr]
    log_density: Expr  # of the observation, given the states before it; NaN marks a lost particle
    parameters: int


def _shocks(model: Model) -> list[Expr]:
    """G(x) ΔW, with the diffusion taken at the start of the step as Itô's integral requires."""
    root = call("sqrt", STEP)
    pairs = list(zip(model.diffusion, symbols("noise", len(model.diffusion)), strict=True))
    return [sum((column[i] * root * z for column, z in pairs), ZERO) for i in range(len(model.states))]


def euler(model: Model) -> list[Expr]:
    """Euler-Maruyama: x + f(x) h + G(x) ΔW."""
    x = symbols("state", len(model.states))
    return [each + shock + f * STEP for each, f, shock in zip(x, model.drift, _shocks(model), strict=True)]


def heun(model: Model) -> list[Expr]:
    """Average the drift over the start of the step and its Euler prediction, noise included."""
    x, shocks = symbols("state", len(model.states)), _shocks(model)
    # Times a hair inside the step, so that a switch in the drift at either end is seen from within.
    before = substitute(model.drift, {TIME: TIME + 1e-9 * STEP})
    predicted = {each: each + shock + f * STEP for each, f, shock in zip(x, before, shocks, strict=True)}
    after = substitute(model.drift, {**predicted, TIME: TIME + (1 - 1e-9) * STEP})
    return [x[i] + shocks[i] + (before[i] + after[i]) * (0.5 * STEP) for i in range(len(x))]


SCHEMES: dict[str, Callable[[Model], list[Expr]]] = {"euler": euler, "heun": heun}


def all_finite(values: Sequence[Expr]) -> Expr:
    return call("isfinite", sum(values, ZERO))


def particle_equations(model: Model, scheme: str) -> Equations:
    x = symbols("state", len(model.states))
    noise = iter(symbols("noise", len(x)))
    start = [each.draw(next(noise)) if isinstance(each, Distribution) else each for each in model.initial]
    dose = list(x)
    for target, (state, bioavailability) in enumerate(model.doses.values()):
        dose[state] = dose[state] + where(call("equal", TARGET, target), bioavailability * VALUE, 0)
    # A state that has overflowed loses its particle even if the observation does not involve it.
    log_density = where(all_finite(x), model.observation.log_density(VALUE), math.nan)
    return Equations(start, SCHEMES[scheme](model), dose, x, log_density, len(model.population.declared))
