"""Bent ridges and shoulders. A straight look falls off them, so from a standard error away they pass for a maximum.

They lie along *rates*, which here are all parameters with only a lower edge, but SDs: their profiles fall in the end.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from ..estimator import Noise
from ..model import Model, roles
from .boundary import NEGLIGIBLE, gains_from, ladder, with_values
from .causes import is_flat_along
from .chart import WIDEST_LOG, Chart
from .coordinates import SHORT_OF_ZERO
from .objective import Objective
from .search import Search
from .stars import evaluated, rays

WEAK, VAGUE = 0.15, 0.3  # standard errors, over the estimate
TIED = 0.5  # a correlation of estimates
LEVEL = (0.25, 0.5)  # falls one and two standard errors along a profile, where a maximum would have 0.5 and 2
HARDLY = 1.0  # a fall that is half of what two standard errors foretell
FRESH_VARIANCE = 0.005  # of the values that such falls lie between
LONGEST, MOST_CORRECTIONS = 1.5, 5  # steps across the ridge, in standard errors
ON_THE_CREST, WALL = 0.15, 50  # the gain by the last such step; a fall past which a value says no more
NARROW = 6  # a curvature, against 1 at the start, at which a star is too wide to show the crest
INWARD = 2.0 ** np.arange(-2, 5)  # multiples of the start's distance from an edge
HELD_FALL = 0.7  # on the way in from an edge: where the others first follow
ONWARD, MOST_STRIDES = 1.4, 4  # from there: the factor on the distance


def look_for_ridges(search: Search, objective: Objective) -> None:
    """Follow each weakly determined rate's profile upward, and tell the search if it stays level."""
    if search.problem or not (search.active and search.precision):
        return
    chart, root = _charted(search, objective)
    se = np.linalg.norm(root, axis=1)
    for k in np.flatnonzero(_known_to_worse_than(WEAK, search, objective.estimator.study.model)).tolist():
        if (end := _level_end(objective, chart, root, k)) is not None:
            flat = abs(end - chart.u(search.theta)) > se / 2
            search.precision, search.problem = search.precision._replace(flat=flat), is_flat_along(search, flat)
            return


def crest_from_edge(search: Search, objective: Objective, j: int) -> np.ndarray:
    """Some θ on the profile of the pinned j-th, for as far inside as that stays level or rises. Usually there are none.

    Where the slope at an edge is lost in noise, only this can tell a maximum there from the foot of a ridge.
    """
    rungs, crest = ladder(search, j, INWARD), np.zeros((0, len(search.theta)))
    if not (search.active and len(rungs)):
        return crest
    held = gains_from(objective, search.theta, rungs, Noise.COMMON, most=1).value
    shift = np.interp(HELD_FALL, np.maximum.accumulate(-held.clip(-1e9)), rungs[:, j]) - search.theta[j]
    chart, root = _charted(search, objective)
    start = u = chart.u(search.theta)
    for inside in with_values(search.theta, j, search.theta[j] + shift * ONWARD ** np.arange(MOST_STRIDES)):
        chart = replace(chart, theta=inside)
        u = _on_the_crest(objective, chart, start + ONWARD * (u - start), root.T)
        theta = chart.thetas(u[None])
        found = gains_from(objective, search.theta, theta, Noise.COMMON, -LEVEL[0] / NEGLIGIBLE, most=4)
        if found.value + found.error < -LEVEL[0]:
            break
        crest = np.vstack([crest, theta])
    return crest


def is_vague(search: Search, model: Model) -> bool:
    """Whether the search has failed, or left some rate within a few standard errors of 0."""
    if search.problem or not search.precision:
        return bool(search.problem)
    return bool(search.pinned & _rates(model).keys() or _known_to_worse_than(VAGUE, search, model).any())


def tied_to_the_vague(search: Search, model: Model) -> list[int]:
    """Which of the active parameters are vague rates, or have estimates that go with those."""
    assert search.precision
    unit = search.precision.root / search.precision.se[:, None]
    correlations = unit @ unit[_known_to_worse_than(VAGUE, search, model)].T
    return np.flatnonzero((abs(correlations) > TIED).any(axis=1)).tolist()


def _rates(model: Model) -> dict[int, float]:
    """The edge of each, by its position in θ."""
    scales, sds = (each.scale for each in model.population.parameters.values()), roles.all_scales(model)
    return {
        j: each.low for j, each in enumerate(scales) if j not in sds and -math.inf < each.low < each.high == math.inf
    }


def _known_to_worse_than(share: float, search: Search, model: Model) -> np.ndarray:
    """By active parameter: whether it is a rate whose standard error is over this share of the way to its edge."""
    assert search.precision
    edges = _rates(model)
    return search.precision.se > share * np.array([search.theta[j] - edges.get(j, -math.inf) for j in search.active])


def far_side(search: Search, objective: Objective) -> list[np.ndarray]:
    """The highest θ two standard errors along a profile, if it has hardly fallen there. Another top may lie beyond."""
    if search.problem or not search.active:
        return []
    chart, root = _charted(search, objective)
    centre, profiles = chart.u(search.theta), root @ root.T / np.linalg.norm(root, axis=1)[:, None]
    wanted = 2 * np.array([profiles, -profiles])
    moves = wanted.clip(*SHORT_OF_ZERO * (chart.bounds - centre))
    is_whole = (moves == wanted).diagonal(axis1=1, axis2=2)  # the others may be cut short, but not its own
    thetas = np.vstack([search.theta, chart.thetas(centre + moves[is_whole])])
    top, *values = (objective.fresh_value(theta, 4 * FRESH_VARIANCE)[0] for theta in thetas)
    return [thetas[1 + np.argmax(values)]] if max(values, default=-math.inf) > top - HARDLY else []


def _charted(search: Search, objective: Objective) -> tuple[Chart, np.ndarray]:
    """With a square root of the covariance that is square, so that a star has no idle axes."""
    chart, root = search.charted(objective.estimator.study.model, WIDEST_LOG)
    se = np.linalg.norm(root, axis=1)
    axes, spread, _ = np.linalg.svd(root / se[:, None], full_matrices=False)
    return chart, se[:, None] * axes * spread


def _level_end(objective: Objective, chart: Chart, root: np.ndarray, k: int) -> np.ndarray | None:
    """The crest two standard errors up the k-th's profile, unless the likelihood has fallen by then."""
    start = u = chart.u(chart.theta)
    way, across = root @ root[k], (root @ null_space(root[[k]])).T
    top, top_error = objective.fresh_value(chart.theta, FRESH_VARIANCE)
    for count, allowed in enumerate(LEVEL, 1):
        wanted = start[k] + np.log1p(count * np.linalg.norm(root[k]))  # the chart has its logarithm
        before, u = u, _on_the_crest(objective, chart, u + way * (wanted - u[k]) / way[k], across)
        way = u - before
        value, error = objective.fresh_value(chart.thetas(u), FRESH_VARIANCE)  # the top's nodes would not suit it
        fall, error = top - value, math.hypot(error, top_error)
        if fall - error > allowed:
            return None
    return u if fall + 2 * error < allowed else None


def _on_the_crest(objective: Objective, chart: Chart, u: np.ndarray, across: np.ndarray) -> np.ndarray:
    """By Newton's method along each of the axes `across`, taken to bend at least half as much as at the start.

    Further on the axes interact, and the ridge may narrow. So a round goes to the best point that it has seen.
    """

    def gains_at(shifts: np.ndarray) -> np.ndarray:
        [values] = evaluated(objective, chart.thetas(u + shifts)).values
        return np.nan_to_num(values - values[0], neginf=-WALL).clip(-WALL)

    for _ in range(MOST_CORRECTIONS):
        with np.errstate(invalid="ignore"):
            around = gains_at(star := rays(across))
            ahead, behind = around[1:].reshape(2, -1)
            bends = np.maximum(-(ahead + behind), 0.5)
            step = np.clip((ahead - behind) / 2 / bends, -LONGEST, LONGEST) @ across
            along = gains_at(line := np.outer([0, 0.5, 1], step))
        u = np.clip(u + np.vstack([line, star])[np.append(along, around).argmax()], *chart.bounds)
        if along.max() < ON_THE_CREST and bends.max() < NARROW:
            break
        across = across / np.sqrt(np.maximum(bends / 2, 1))[:, None]
    return u
