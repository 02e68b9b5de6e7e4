"""Level ridges that bend. A straight look falls off one, so from a standard error away it passes for a maximum."""

import numpy as np
from scipy.linalg import null_space

from ..estimator import Noise
from .boundary import NEGLIGIBLE, gains_from
from .causes import is_flat_along
from .chart import WIDEST_LOG, Chart
from .objective import Objective
from .search import Search
from .stars import evaluated, rays

WEAK = 0.15  # the standard error of a logarithm
LEVEL = (0.25, 0.5)  # falls one and two standard errors along a profile, where a maximum would have 0.5 and 2
# In standard errors across the ridge: a step that is on the crest, and the longest.
ON_THE_CREST, LONGEST, MOST_CORRECTIONS = 0.4, 1.5, 3


def look_for_ridges(search: Search, objective: Objective) -> None:
    """Follow each weakly determined positive parameter's profile upward, and tell the search if it stays level.

    SDs are left out, since theirs always falls in the end.
    """
    if search.problem or not (search.active and search.precision):
        return
    chart, root = search.charted(objective.estimator.study.model, WIDEST_LOG)
    se = np.linalg.norm(root, axis=1)
    axes, spread, _ = np.linalg.svd(root / se[:, None], full_matrices=False)
    root = se[:, None] * axes * spread  # square, so that a star has no idle axes
    is_positive = np.isfinite(chart.limits[0]) & np.isinf(chart.limits[1])
    for k in np.flatnonzero(is_positive & (chart.powers == 1) & (se > WEAK)).tolist():
        if (end := _level_end(objective, chart, root, k)) is not None:
            flat = abs(end - chart.u(search.theta)) > se / 2
            search.precision, search.problem = search.precision._replace(flat=flat), is_flat_along(search, flat)
            return


def _level_end(objective: Objective, chart: Chart, root: np.ndarray, k: int) -> np.ndarray | None:
    """The crest two standard errors up the k-th's profile, unless the likelihood has fallen by then."""
    start = u = chart.u(chart.theta)
    way, across = root @ root[k], (root @ null_space(root[[k]])).T
    for count, fall in enumerate(LEVEL, 1):
        wanted = start[k] + np.log1p(count * np.linalg.norm(root[k]))  # the chart has its logarithm
        before, u = u, _on_the_crest(objective, chart, u + way * (wanted - u[k]) / way[k], across)
        way = u - before
        found = gains_from(objective, chart.theta, chart.thetas(u[None]), Noise.COMMON, -fall / NEGLIGIBLE, most=8)
        if found.value + found.error < -fall:
            return None
    return u if found.value - found.error > -fall else None


def _on_the_crest(objective: Objective, chart: Chart, u: np.ndarray, across: np.ndarray) -> np.ndarray:
    """By Newton's method along each of the axes `across`, taken to bend at least half as much as at the start."""
    for _ in range(MOST_CORRECTIONS):
        [values] = evaluated(objective, chart.thetas(u + rays(across))).values
        if not np.isfinite(values).all():
            break
        ahead, behind = (values[1:] - values[0]).reshape(2, -1)
        step = np.clip((ahead - behind) / 2 / np.maximum(-(ahead + behind), 0.5), -LONGEST, LONGEST)
        u = np.clip(u + step @ across, *chart.bounds)
        if abs(step).max() < ON_THE_CREST:
            break
    return u
