"""A normal approximation to the posterior that owes nothing to the pilot: it is regressed on plain likelihoods."""

import math

import numpy as np

from ..fitting.objective import Objective
from ..fitting.stars import Stars, evaluated, turned
from ..fitting.surface import LEAST_ROUGHNESS, regress, top_of
from .approximation import WIDEST_SD, NormalApproximation
from .priors import Prior

MOST_ROUNDS = 12
REACH, NEAR = 3.0, 0.7  # in posterior SDs
ROUGH = 0.3  # the relative error of an SD, which the warm-up will mend


def log_posteriors(objective: Objective, prior: Prior, positions: np.ndarray) -> Stars:
    """The `positions` are those of one star."""
    thetas, density = prior.at(positions)
    found = evaluated(objective, thetas)
    return found._replace(thetas=positions[None], values=found.values + density)


def regressed(objective: Objective, prior: Prior, start: NormalApproximation) -> NormalApproximation:
    (centre, root), dim, rng = start, len(start.centre), np.random.default_rng(0)
    stars, radius, nowhere = Stars.none(dim, dim, len(objective.estimator.ids)), math.sqrt(max(dim, 3)), np.zeros(dim)
    for _ in range(MOST_ROUNDS):
        positions = centre + radius * turned(dim, max(2, (dim + 3) // 4), rng) @ root.T
        stars = stars.joined(*(log_posteriors(objective, prior, each) for each in positions))
        x = (stars.thetas - centre) @ np.linalg.inv(root).T
        if not (kept := np.isfinite(stars.values) & (np.linalg.norm(x, axis=2) < 2.5 * radius)).any():
            break
        surface = regress(x[kept], stars.values[kept], stars.errors(kept), LEAST_ROUGHNESS)
        top = top_of(surface, root, nowhere, nowhere > 0)
        length = np.linalg.norm(np.linalg.solve(root, top.step))
        centre = centre + top.step * min(1, REACH / length, 1 / abs(top.step).max())
        root = top.root * np.minimum(WIDEST_SD / top.se, 1)[:, None]
        if abs(top.step / top.se).max() < NEAR and np.median(top.se_error) < ROUGH:
            break
    return NormalApproximation(centre, np.linalg.cholesky(root @ root.T))
