"""Steps without noise that stop where the drift jumps with a state, and go on from there on the other branch."""

import copy

from ..model import Model
from ..model.expression import ONE, TIME, Expr, call, least, where
from ..model.switches import branches_in_states, jumps_with_states
from ..model.walks import substitute
from .schemes import Scheme
from .symbols import STEP, symbols


def step_across_jumps(model: Model, scheme: Scheme) -> list[Expr]:
    """The crossing is interpolated from a trial step, and corrected once. So it is continuous in the parameters."""
    if model.diffusion or not (model.is_cut and jumps_with_states(model.drift)):
        return scheme.step(model)
    point, there = [*symbols("state", len(model.states)), TIME], symbols("there", len(model.states) + 1)
    smooth = copy.copy(model)
    smooth.drift, margins = branches_in_states(model.drift, dict(zip(point, there, strict=True)))
    step = scheme.step(smooth)

    def at(roots: list[Expr], now: list[Expr], branches: list[Expr], length: Expr = STEP) -> list[Expr]:
        return substitute(roots, dict(zip([*point, *there, STEP], [*now, *branches, length], strict=True)))

    trial = [*at(step, point, point), TIME + STEP]
    before, after = at(margins, point, point), at(margins, trial, point)

    def to_crossing(now: list[Expr], most: Expr) -> Expr:
        """As a share of the step, were the margins to change at the trial's rates."""
        courses = zip(at(margins, now, point), before, after, strict=True)
        shares = (where(end < 0, left / (begin - end), most) for left, begin, end in courses)
        return least([most, *shares])

    share = to_crossing(point, ONE)
    near = [*at(step, point, point, share * STEP), TIME + share * STEP]
    further = call("maximum", to_crossing(near, 1 - share), -share)
    crossing = [each + further * (end - begin) for each, begin, end in zip(near, point, trial, strict=True)]
    return at(step, crossing, trial, (1 - share - further) * STEP)
