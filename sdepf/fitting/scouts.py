"""Brief searches from other starts, in case the first has ended in the wrong basin."""

import contextlib
import math
from dataclasses import replace

import numpy as np

from ..errors import ModelError, ToleranceError, TooLarge
from .boundary import come_in
from .coordinates import Coordinates
from .ridges import far_side, is_vague
from .stages import Stage, Stages
from .starts import scattered

SCOUTS = 4
CLEARLY_HIGHER = 1.0  # in log-likelihood, beyond noise
HIGHER, ROUNDS = 0.1, 10  # the same for a sturdy scout, which ends nearer its top; and its rounds
LITTLE_WORK, A_SECOND = 1e7, 3e8  # in particle-steps


def better_start(failed: Stages) -> Stages | None:
    """A search that its pilot has brought clearly higher than the `failed` one is, by the likelihood itself.

    Scouts are sent only until they have done as much work as that search, unless that was little.
    """
    search, meter = failed.search, failed.meter
    most_work = min(max(2 * meter.spent, LITTLE_WORK), meter.limit)
    coordinates, own = Coordinates(search.population, search.free), search.partial.to_theta(search.start)
    # A search that has yet to end may be under its own top by about as much as it has parameters.
    margin = CLEARLY_HIGHER + (0 if failed.has_ended else len(search.free))
    best, height = None, failed.quick_value(search.theta)
    for start in scattered(coordinates, own, SCOUTS, failed.seed):
        if meter.spent > most_work:
            break
        scout = failed.starting_at(start)
        with contextlib.suppress(ModelError, ToleranceError, TooLarge):
            scout.advance()
            if scout.has_ended:  # with no maximum
                continue
            found = scout.quick_value(scout.search.theta)
            if found.value > height.value + margin + 3 * math.hypot(found.se, height.se):
                best, height, margin = scout, found, CLEARLY_HIGHER
    return best


def second_opinion(first: Stages) -> Stages | None:
    """A sturdy search that is on its way to a higher top than the `first` has ended on.

    Few data can leave several, and a pilot that is not to be trusted has chosen among them. So one scout goes from the
    user's start without it, and one from beyond the top, if that may be a shoulder.
    """
    search = first.search
    if first.stage is not Stage.STURDY or search.unbounded or not is_vague(search, first.lik.model):
        return None
    if first.meter.is_spent or first.fallback.has_taken_long:
        return None
    target = first.planned(search.theta, "second opinion")
    best, (height, error) = None, target.fresh_value(search.theta)
    allowance = max(first.meter.spent, A_SECOND)
    for theta in [search.start, *far_side(search, target)]:
        with contextlib.suppress(ModelError, ToleranceError, TooLarge):
            scout = _sturdy_scout(first, theta, allowance)
            if target.fresh_value(end := scout.search.theta)[0] > height:  # only then is it worth settings of its own
                value, own_error = scout.planned(end, "scout").fresh_value(end)
                if value > height + HIGHER + 2 * math.hypot(error, own_error):
                    best, height, error = scout, value, own_error
    return best


def _sturdy_scout(first: Stages, theta: np.ndarray, allowance: float) -> Stages:
    """After a few rounds from θ, or this much work. They are not shown as the fit's progress.

    It keeps the first's settings, since at a poor start their choice alone can take minutes.
    """
    search = replace(first.search)
    come_in(search, theta)
    scout = replace(first, search=search, on_step=lambda *_: None, keeps_plan=True)
    with first.meter.allowing(allowance):
        scout.fallback.run(rounds=ROUNDS)
    return replace(first, search=search)
