"""A step of a model's jumps, as straight-line code in standard normals like any other.

A *leap* fires each jump a Poisson number of times at rates that it holds fixed, but no more often than its reactants
allow. That is Euler's scheme. Any other scheme draws the step's first jump exactly, and leaps over the rest by the
weak trapezoid rule (Anderson and Koyama 2012). A step is then wrong only if it has three jumps or more, which makes it
of second order for small numbers; the rule does the same for large ones.
"""

import itertools
import math
from collections.abc import Iterator

from ..model import Model
from ..model.expression import TIME, ZERO, Expr, call, least, where
from ..model.jumps import COUNT, Channel
from ..model.tracing import flatten
from ..model.walks import labels, nodes_of, substitute
from .schemes import Scheme
from .symbols import STEP, noise_in, symbols, time_within

LARGEST = 2.0**53  # beyond this a count is no longer whole, and the network is taken to have exploded


def _uniform(z: Expr) -> Expr:
    return call("ndtr", z)


class _Stepper:
    def __init__(self, model: Model, first_noise: int) -> None:
        self.channels, self.whole = model.jumps, model.whole_states
        self.x = symbols("state", len(model.states))
        self.noise: Iterator[Expr] = (Expr("noise", label=k) for k in itertools.count(first_noise))

    def _at(self, roots: list[Expr], states: list[Expr]) -> list[Expr]:
        return substitute(roots, dict(zip(self.x, states, strict=True)) | {TIME: time_within(0.5)})

    def _room(self, channel: Channel, states: list[Expr]) -> Expr | None:
        """How often it can fire, if it uses up a whole-number state."""
        used = [each for each in channel.changes if each.state in self.whole and each.uses_up]
        times = (states[each.state] if each.uses_up == 1 else states[each.state] // each.uses_up for each in used)
        return least(times) if used else None

    def rates(self, states: list[Expr]) -> list[Expr]:
        rates = [call("checked", each) for each in self._at([each.rate for each in self.channels], states)]
        rooms = (self._room(channel, states) for channel in self.channels)
        return [rate if room is None else rate * (room >= 1) for rate, room in zip(rates, rooms, strict=True)]

    def _fired(self, channel: Channel, count: Expr, before: list[Expr], states: list[Expr]) -> list[Expr]:
        """The `states` after so many jumps, whose sizes are those `before`."""
        states = list(states)
        for change in channel.changes:
            draws = {each: next(self.noise) for each in nodes_of([change.total], "draw")}
            states[change.state] += substitute(self._at([change.total], before), draws | {COUNT: count})[0]
        return states

    def leap(self, before: list[Expr], rates: list[Expr], length: Expr) -> list[Expr]:
        states = before
        for channel, rate in zip(self.channels, rates, strict=True):
            count, room = call("drawn_poisson", next(self.noise), rate * length), self._room(channel, states)
            states = self._fired(channel, count if room is None else where(room < count, room, count), before, states)
        return states

    def first_jump(self) -> tuple[list[Expr], Expr]:
        """The states after it, if it comes within the step, and the time that is then left."""
        cumulative = list(itertools.accumulate(self.rates(self.x)))
        wait = -call("log", _uniform(-next(self.noise))) / cumulative[-1]
        comes = wait < STEP
        pick = _uniform(next(self.noise)) * cumulative[-1] if len(cumulative) > 1 else ZERO
        is_at_most = [ZERO, *(comes * (pick < each) for each in cumulative[:-1]), comes]
        states = self.x
        for channel, (earlier, so_far) in zip(self.channels, itertools.pairwise(is_at_most), strict=True):
            states = self._fired(channel, so_far - earlier, self.x, states)
        return states, where(comes, STEP - wait, 0)

    def second_order(self) -> list[Expr]:
        states, left = self.first_jump()
        early = self.rates(states)
        states = self.leap(states, early, 0.5 * left)
        late = [2 * now - then for now, then in zip(self.rates(states), early, strict=True)]
        return self.leap(states, [where(each < 0, 0, each) for each in late], 0.5 * left)


def after_jumps(model: Model, scheme: Scheme, step: list[Expr]) -> list[Expr]:
    """The model's jumps, followed by the `step` of what happens between them."""
    stepper = _Stepper(model, len(noise_in(step)))
    x = stepper.x
    if not model.jumps_interact:  # their number is then Poisson, however long the step
        jumped = stepper.leap(x, stepper.rates(x), STEP)
    else:
        jumped = stepper.second_order() if scheme.order_without_noise > 1 else stepper.leap(x, stepper.rates(x), STEP)
    jumped = [where(each < LARGEST, each, math.nan) if k in stepper.whole else each for k, each in enumerate(jumped)]
    return substitute(step, dict(zip(x, jumped, strict=True)))


def made_whole(model: Model, start: list[Expr]) -> list[Expr]:
    """Rounded up or down at random, which keeps the mean, and so the likelihood continuous in the initial state."""
    noise = (Expr("noise", label=k) for k in itertools.count(len(noise_in(start))))
    return [
        call("floor", where(each < 0, 0, each) + _uniform(next(noise)))
        if k in model.whole_states and each.op != "constant"
        else each
        for k, each in enumerate(start)
    ]


def orders_with_jumps(model: Model, scheme: Scheme) -> tuple[int, int]:
    """Jumps and flow take turns, which is of first order unless each leaves the other alone."""
    between = model.between_jumps()
    changes = [change for channel in model.jumps for change in channel.changes]
    flowing = {k for k, each in enumerate(zip(between.drift, *between.diffusion, strict=True)) if set(each) != {ZERO}}
    flowing |= {route.state for route in list(model.doses.values())[: model.inputs]}
    interfere = (
        {change.state for change in changes}.intersection(labels(between.dynamics, "state"))
        or flowing.intersection(labels(flatten(model.jumps), "state"))
        or labels(flatten(changes), "state")
    )
    return (1, 2) if interfere or scheme.error_orders(between)[0] == 1 else (2, 3)
