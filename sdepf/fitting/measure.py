"""Taking derivatives at one θ for as long as it takes to know the way on, or to know that this is the maximum."""

import math
from typing import NamedTuple

import numpy as np

from .coordinates import Coordinates
from .derivatives import ByScores, ByValues, Source
from .objective import Objective
from .quadratic import SPARE_SUBJECTS, Quadratic

# In standard errors.
SPACING_IF_EXACT, SPACING = 0.02, 0.1
LAST_STEP, NEAR = 0.25, 0.5  # within the second, the curvature is about the same
FAR = 1.0  # a move after which the settings are chosen again
MC_ERROR_WANTED, MC_ERROR_ALLOWED = 0.065, 0.1
WANTED_IF_CHEAP = 0.02  # with few runs, a long tail makes their error look smaller than it is

CLEAR = 3  # times its noise: a step that shows the way
PASSING_EFFORT, MOST_EFFORT, MOST_OF_PARTICLES = 8, 256, 12  # in runs of the search's settings
SE_ERROR_WANTED = 0.06  # relative
# Particles or nodes per subject: the limits are on what is cheap, on what is wanted, and on what is needed.
RUNS_CHEAP, RUNS_WANTED, RUNS_ALLOWED = 3e3, 5e5, 4e6


class LastStep(NamedTuple):
    shift: np.ndarray
    gradient: np.ndarray  # before it


def has_arrived(local: Quadratic) -> bool:
    """The step is short; where the noise is slight, it is about as short as the noise allows."""
    allowed = np.clip(6 * (local.mc_se / local.se).max(), 0.1 * LAST_STEP, 0.8 * LAST_STEP)
    return bool((abs(local.step) < allowed * local.se).all() and local.length < 2.5 * max(allowed, local.noise))


def is_precise(local: Quadratic) -> bool:
    return bool(local.unmeasured <= 1 and (local.mc_se <= MC_ERROR_ALLOWED * local.se).all())


def is_surveyed(local: Quadratic) -> bool:
    return bool(local.unmeasured <= 1 and local.se_error.max() <= 2 * SE_ERROR_WANTED)


def _secant(step: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The identity, updated by BFGS with Powell's damping, so that the `step` gives this `change` in the slope."""
    expected, seen = step @ step, step @ change
    if seen < 0.2 * expected:
        change = step + (change - step) * 0.8 * expected / (expected - seen)
    return np.eye(len(step)) - np.outer(step, step) / expected + np.outer(change, change) / (step @ change)


def source_at(
    objective: Objective, coordinates: Coordinates, theta: np.ndarray, metric: np.ndarray, spacing: float, whole: bool
) -> Source | None:
    """Of the slope, and perhaps the `whole` curvature. None if the likelihood is zero right beside θ."""
    for _ in range(8):
        source: Source | None = None
        if objective.has_scores:
            source = ByScores.at(objective, coordinates, theta, metric, whole)
        if source := source or ByValues.at(objective, coordinates, theta, metric, spacing, whole):
            return source
        metric = metric / 10
    return None


def quadratic_from(source: Source, coordinates: Coordinates, theta: np.ndarray, last: LastStep | None) -> Quadratic:
    found = source.derivatives()
    if last and found.unit_information is None:
        step, change = np.linalg.solve(source.metric, last.shift), last.gradient @ source.metric - found.gradient
        found = found._replace(information=_secant(step, change))
    return Quadratic(found, coordinates, theta, source.metric)


def most_effort(objective: Objective, theta: np.ndarray) -> int:
    """Past this, the sturdy search is the cheaper."""
    return MOST_OF_PARTICLES if objective.has_particles(theta) else MOST_EFFORT


def refine(source: Source, local: Quadratic, objective: Objective, theta: np.ndarray) -> bool:
    """Spend more on the `source`, unless it already shows the way on or is as precise as a maximum must be."""
    subjects = len(objective.estimator.ids)
    is_no_ridge = not local.flat.any() and subjects >= len(local.se) + SPARE_SUBJECTS  # a secant would fall off one
    if isinstance(source, ByScores) and is_no_ridge and source.look_wider():
        return True
    wanted = MC_ERROR_WANTED if objective.is_lumpy(theta) or source.runs > RUNS_CHEAP * subjects else WANTED_IF_CHEAP
    log_bias = local.error**2 / math.sqrt(subjects)  # about the shift that it gives the estimates
    for_slope = max(((local.mc_se / local.se).max() / wanted) ** 2, log_bias / wanted)
    for_curvature = max((local.se_error.max() / SE_ERROR_WANTED) ** 2, local.unmeasured)
    if not has_arrived(local):
        for_slope = min(for_slope, (CLEAR * local.noise / local.length) ** 2)
    for_slope *= not objective.is_rough
    if objective.is_rough or (abs(local.step) > NEAR * local.se).any():  # this curvature will not be the last
        for_curvature = local.unmeasured * (source.effort < PASSING_EFFORT / (1 + objective.is_rough))
    if (
        source.is_exact
        or max(for_slope, for_curvature) <= 1
        or objective.meter.is_spent
        or source.effort >= most_effort(objective, theta)
        or source.runs > (RUNS_WANTED if is_precise(local) else RUNS_ALLOWED) * subjects
        or (local.flat.any() and source.effort >= 2 * PASSING_EFFORT)
    ):
        return False
    source.extend(for_slope, for_curvature)
    return True
