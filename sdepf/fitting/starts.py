"""Where searches start, and the best of several."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import ModelError, ToleranceError
from ..estimator import SubjectLevel, under
from ..model import Model
from ..model.parameters import REAL
from ..model.space import Fixed, Values
from ..streams import named_keys, spawn, uniforms
from ..tuning import search_rule
from .coordinates import Coordinates
from .objective import Objective
from .result import Fit
from .search import Search

SPREAD = math.log(3)  # on a log or logit scale
WIDE_OMEGA = 1.0  # likewise
MOST_ROUNDS = 3
MAX_STARTS = 1000


def inside(model: Model, values: Mapping[str, float], boundary: Collection[str] = ()) -> dict[str, float]:
    """`values` without those on an edge, where no search can start: the model's own then stand in for them."""
    population = model.population
    scales = {name: parameter.scale for name, parameter in population.parameters.items()}
    edges = {*boundary, *(name for name, value in values.items() if value in (scales[name].low, scales[name].high))}
    if edges & set(population.correlations):
        edges |= set(population.correlations)
    return {name: value for name, value in values.items() if name not in edges}


def as_start(model: Model, start: Values, fixed: Fixed) -> Values:
    """A fit's estimates, less those on an edge that are not to be held there."""
    if not isinstance(start, Fit):
        return start
    population = model.population
    values = start.values_for(population.parameters)
    held = population.held(fixed, population.vector(values))
    return inside(model, values, start.boundary) | {name: values[name] for name in held if name in values}


def scattered(coordinates: Coordinates, theta: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    """Positive parameters up to 3 times off, and real ones by up to their own size or 1. Correlations stay.

    They form a Latin hypercube, so that even a few try each parameter both higher and lower.
    """
    population, free = coordinates.population, list(coordinates.free)
    moves = np.array([population.names[j] not in population.correlations for j in free], bool)
    reach = np.where(coordinates.bounded, SPREAD, np.where(theta[free] == 0, 1, abs(theta[free]))) * moves
    levels = count + count % 2  # the middle of an odd number would be θ's own
    ranks = uniforms(spawn(named_keys(seed, "starts", range(levels)), len(free))).argsort(axis=0)[:count]
    shifts = ((2 * ranks + 1) / levels - 1) * reach
    return [each if population.admits(each) else theta for each in coordinates.moved(theta, shifts)]


def recentre(search: Search, objective: Objective, subjects: SubjectLevel) -> None:
    """Move the positive parameters with effects to the middle of the subjects' own values, if that is better.

    Very wide effects let each subject find its data. From a poor start, this keeps the search from being
    dragged into a distant basin, such as the flip-flop solution in pharmacokinetics.
    """
    population, wide = search.population, search.estimates
    own = [(k, j, scale) for k, j, scale in population.own_effects() if scale != REAL and j in search.free]
    omegas = [population.omegas[population.slots[k].term] for k, _, _ in own]
    wide[omegas] = np.maximum(wide[omegas], WIDE_OMEGA)
    pilots = under(search_rule(len(objective.settings)), {k: inner for k, (inner, _) in objective.settings.items()})
    centred = search.theta.copy()
    for _ in range(MOST_ROUNDS if own else 0):
        effects = population.effects_at(wide, subjects.modes(pilots, wide[None])[0][:, 0])
        shifts = np.sort(effects, axis=0).mean(axis=0)
        for k, j, scale in own:
            wide[j] = centred[j] = scale.inverse(scale.link(wide[j]) + shifts[k])
        if max(abs(shifts[k]) for k, _, _ in own) < WIDE_OMEGA / 4:
            break
    if own and objective.value(search.theta)[0] < objective.value(centred)[0]:
        search.move(centred)


def best_of(starts: int, fit_from: Callable[[int], Fit | None]) -> Fit:
    """The highest maximum, with a table of them all. A start that fails stops nothing unless all do.

    `fit_from` gives None once the user has stopped it.
    """
    fits, rows, failure = dict[int, Fit](), [], None
    for k in range(starts):
        try:
            if (found := fit_from(k)) is None:
                break
            fits[k] = found
            rows.append((found.loglik.value, found.loglik.se, found.converged, ""))
        except (ModelError, ToleranceError) as error:
            failure = failure or error
            rows.append((math.nan, math.nan, False, str(error)))
    if failure and not fits:
        raise failure
    # Among equals within their errors, a converged fit is the better one.
    best = max(fits.values(), key=lambda each: each.loglik.value + each.converged * (0.01 + 3 * each.loglik.se))
    head = ["loglik", "loglik_se", "converged", "error"]
    table = pd.DataFrame(rows, columns=head)
    table = pd.concat([table, pd.DataFrame({k: each.estimates for k, each in fits.items()}).T], axis=1).rename_axis(
        "start"
    )
    lower = [
        k for k, each in fits.items() if each.converged and (abs(each.estimates - best.estimates) / best.se).max() > 1
    ]
    others = [f"{len(lower)} of {starts} starts ended at another maximum: see .starts."] if lower else []
    others += [f"It was stopped after {len(rows)} of {starts} starts."] * (len(rows) < starts)
    return replace(best, starts=table, warnings=best.warnings + others, cost=sum(each.cost for each in fits.values()))
