"""Where the chains start: at every mode of the posterior that can be found, so that R-hat can tell of them."""

import contextlib

import numpy as np

from ..errors import ModelError, ToleranceError, TooLarge
from ..fitting.objective import Meter, Objective
from ..fitting.stars import rays
from ..likelihood import Likelihood
from ..tuning import Goal
from .approximation import NormalApproximation
from .laplace import first_guess, laplace_fit
from .priors import Prior
from .regression import log_posteriors, regressed

SCATTERED = 4  # starts from the prior, beside the user's own
FURTHEST = 3.0  # on a log or logit scale, from the user's: a vague prior reaches where no model can be run
APART = 3.0  # posterior SDs
NEGLIGIBLE = np.log(0.01)  # of the heaviest mode's mass
HEIGHT_VARIANCE = 0.2


def _scattered(prior: Prior) -> np.ndarray:
    """A Latin hypercube, so that each parameter starts on both sides of its prior's median."""
    from scipy.stats import qmc  # slow to import

    shares = 0.1 + 0.8 * qmc.LatinHypercube(len(prior.axes), scramble=False, seed=0).random(SCATTERED)
    positions = np.array(
        [[axis.position(axis.quantile(u)) for axis, u in zip(prior.axes, row, strict=True)] for row in shares]
    )
    return positions.clip(prior.starts()[0] - FURTHEST, prior.starts()[0] + FURTHEST)


def _distinct(modes: list[NormalApproximation], heights: np.ndarray) -> list[NormalApproximation]:
    """Heaviest first."""
    masses, kept = heights + [np.linalg.slogdet(mode.root)[1] for mode in modes], list[NormalApproximation]()
    for k in np.argsort(-masses, kind="stable"):
        distances = [np.linalg.norm(np.linalg.solve(each.root, modes[k].centre - each.centre)) for each in kept]
        if not kept or (masses[k] > masses.max() + NEGLIGIBLE and min(distances) > APART):
            kept.append(modes[k])
    return kept


def posterior_modes(lik: Likelihood, prior: Prior, chains: int, as_given: bool) -> list[NormalApproximation]:
    """The pilot suggests them, and the likelihood itself weighs them."""
    modes = [laplace_fit(lik, prior, prior.starts())]
    for start in _scattered(prior) if chains > 1 else ():
        with contextlib.suppress(ModelError, ToleranceError, TooLarge):
            modes += [laplace_fit(lik, prior, start[None])] if np.isfinite(prior.at(start[None])[1]) else []
    guess = first_guess(prior, prior.starts()[0])
    try:
        plan = lik.plan(prior.at(modes[0].centre[None])[0][0], Goal.SEARCH, as_given)
    except (ToleranceError, TooLarge):  # the pilot may have gone where no filter can follow
        plan = lik.plan(prior.at(guess.centre[None])[0][0], Goal.SEARCH, as_given)
    objective = Objective(
        lik.estimator, plan.settings, 0, "modes", Meter(lik.cost_limit), trusts_pilot=plan.trusts_guide
    )

    def heights(some: list[NormalApproximation]) -> np.ndarray:
        thetas, density = prior.at(np.array([mode.centre for mode in some]))
        return np.array([objective.fresh_value(theta, HEIGHT_VARIANCE)[0] for theta in thetas] + density)

    if lik.model.is_normal_given_effects:
        return _distinct(modes, heights(modes))
    *at_modes, at_guess = heights([*modes, guess])
    modes = _distinct(modes, np.array(at_modes)) if max(at_modes) > at_guess else [guess]
    if plan.trusts_guide and not _is_misled(objective, prior, modes[0]):
        return modes
    modes = [regressed(objective, prior, mode) for mode in modes]
    return _distinct(modes, heights(modes))


def _is_misled(objective: Objective, prior: Prior, mode: NormalApproximation) -> bool:
    """Whether, two SDs away, the posterior itself is much higher or lower than the pilot has it."""
    [values] = log_posteriors(objective, prior, mode.centre + rays(2 * mode.root.T)).values
    falls = values[0] - values[1:]
    return not ((falls > -1.5).all() and (falls.reshape(2, -1).mean(axis=0) < 10).all())
