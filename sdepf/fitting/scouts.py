"""A search that fails has often strayed into a basin without a top. Pilots from other starts look for a better one."""

import contextlib
import math

from ..errors import ModelError, ToleranceError, TooLarge
from .coordinates import Coordinates
from .stages import Stages
from .starts import scattered

SCOUTS = 4
CLEARLY_HIGHER = 1.0  # in log-likelihood, beyond noise
LITTLE_WORK = 1e7  # in particle-steps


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
