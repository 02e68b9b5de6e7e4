"""A fit from start to finish: a cheap smooth approximation first, then the likelihood itself."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..errors import ModelError, ToleranceError, listed, whole_number
from ..estimator import Settings, under
from ..likelihood import Likelihood, Marginal
from ..model import Model
from ..model.population import Fixed
from ..progress import progress_bar
from ..streams import named_keys, settle_seed
from ..tuning import AIM, SEARCH_RULE, Goal, Plan
from .coordinates import Coordinates
from .correlations import PartialCorrelations
from .newton import Search
from .objective import Meter, Objective
from .report import report
from .result import Fit
from .starts import MAX_STARTS, best_of, recentre, scattered

MAX_FREE = 60
PILOT_TOLERANCE = 0.05  # standard errors
FAR = 1.0  # standard errors that θ may move before its settings are chosen again
MOST_STAGES, MOST_FINAL_REPEATS = 4, 16


def fit(
    lik: Likelihood,
    start: Mapping[str, float] | Sequence[Mapping[str, float]] | None = None,
    fixed: Fixed = (),
    seed: int | None = None,
    *,
    starts: int = 1,
    as_given: bool = False,
    progress: bool | None = None,
) -> Fit:
    """Maximise the marginal likelihood.

    The search repeats its runs until the Monte Carlo error of each estimate is at most about a fifteenth of its
    standard error. It keeps the likelihood's step, scheme and quadrature, which define the function to
    maximise. All filters and random rules estimate that same function, so it takes the most efficient.

    Parameters
    ----------
    start
        Overrides the model's starting values. Given a list, each is searched from, and the highest maximum returned.
    fixed
        Names to hold at their starting values, or a mapping to the values at which to hold them.
    starts
        Makes up this many starts by scattering the first: positive parameters by up to a factor of 3.
    as_given
        Search with the likelihood's own filter and random rule instead. With `Bootstrap` this is slow.
    progress
        Whether to show a progress bar; by default, in a terminal or a notebook.
    """
    if not isinstance(lik, Likelihood):
        raise ValueError(f"fit takes an sde.Likelihood(model, data), not {type(lik).__name__}.")
    if not lik.is_marginal:
        raise ModelError(
            "A plug-in value is not a marginal likelihood: its maximum says nothing of the effects' SDs, and it has "
            "no AIC. Fit with another outer rule; sde.outer.Laplace() costs the same."
        )
    seed, population = settle_seed(seed), lik.model.population
    listing = isinstance(start, list | tuple) and start and all(hasattr(each, "items") for each in start)
    thetas = [lik.study.theta(each) for each in cast(Any, start if listing else [start])]
    held = population.held(fixed, thetas[0])
    [free] = {free_positions(lik.model, theta, held) for theta in thetas}
    thetas = [lik.study.theta(population.named(theta) | held) for theta in thetas]
    more = max(whole_number("starts", starts, MAX_STARTS) - len(thetas), 0)
    thetas += scattered(Coordinates(population, free), thetas[0], more, seed) if more else []

    def fit_from(theta: np.ndarray) -> Fit:
        with progress_bar(progress, desc="Fitting", unit=" steps", unit_scale=True) as bar:
            meter, partial = Meter(10 * lik.cost_limit, bar.update), PartialCorrelations(population, free)

            def on_step(value: float, length: float) -> None:
                bar.set_postfix_str(f"log-likelihood {value:.2f}, {length:.2f} SE to go")

            search = Search(population, partial.from_theta(theta), free, on_step)
            search = _maximise(lik, search, partial.to_theta, seed, meter, as_given)
            loglik = _final_loglik(lik, partial.to_theta(search.theta), seed)
        options = {"start": population.named(theta), "as_given": as_given}
        return report(lik, search, partial, loglik, meter.spent + loglik.cost, seed, options)

    return fit_from(thetas[0]) if len(thetas) == 1 else best_of(thetas, fit_from)


def _maximise(
    lik: Likelihood,
    search: Search,
    to_theta: Callable[[np.ndarray], np.ndarray],
    seed: int,
    meter: Meter,
    as_given: bool,
) -> Search:
    """Settings that suit the start may not suit the maximum, so each stage is repeated until they agree."""
    from_start = replace(search, pinned=set(), inert=set())
    start = to_theta(search.theta)

    def objective(settings: Settings, purpose: str) -> Objective:
        return Objective(lik.estimator, settings, seed, purpose, meter, to_theta)

    def plan_at(theta: np.ndarray) -> Plan:
        return lik.plan(theta, Goal.SEARCH, as_given)

    rough: Plan | None = None
    for stage in range(MOST_STAGES):
        wanted = lik.plan(to_theta(search.theta), Goal.PILOT)
        if rough and not wanted.is_finer_than(rough, lik.study):
            break
        rough = wanted
        # Laplace's value jumps about where the integrand has kinks, though the integral is smooth.
        kinked = bool(lik.study.kinked)
        pilot = objective(under(SEARCH_RULE, rough.inners) if kinked else rough.settings, f"pilot {stage}")
        if pilot.value(search.theta)[0] > -math.inf:
            if not stage:
                recentre(search, pilot)
            search.run(pilot, noisy=kinked, tolerance=PILOT_TOLERANCE)

    try:
        plan = plan_at(to_theta(search.theta))
    except ToleranceError:  # the pilot may have gone where no filter can follow
        search, plan = from_start, plan_at(start)
    target = objective(plan.settings, "choice of start")
    at_start, error = target.value(from_start.theta)
    at_pilot, _ = target.value(search.theta)
    if max(at_start, at_pilot) == -math.inf:
        cause = "".join(lik.evaluate(lik.plan(start), seed).warnings[:1])
        raise ModelError(
            f"The fit cannot start where the likelihood is zero. {cause} Then give other values in `start`."
        )
    if at_pilot < at_start - 4 * error - 1:  # the pilot has misled
        search, plan = from_start, plan_at(start)

    for stage in range(MOST_STAGES):
        before = search.theta
        target = objective(plan.settings, f"fit {stage}")
        noisy = any(outer.random for _, outer in plan.settings.values()) or target.has_particles(from_start.theta)
        search.run(target, noisy)
        if search.distance_from(before) < FAR or meter.is_spent:
            break
        if not (wanted := plan_at(to_theta(search.theta))).is_finer_than(plan, lik.study):
            break
        plan = wanted
    return search


def _final_loglik(lik: Likelihood, theta: np.ndarray, seed: int) -> Marginal:
    try:
        plan = lik.plan(theta)
    except ToleranceError as error:
        loglik = lik.evaluate(lik.plan(theta, Goal.LOOSE_VALUE), seed)
        return replace(loglik, warnings=[*loglik.warnings, f"The log-likelihood is less precise than asked. {error}"])
    if plan.is_sized:
        return lik.evaluate(plan, seed)
    # The user's own sizes are repeated, within reason. To keep a draw or not by its own error would bias it.
    trial = lik.evaluate(plan, int(named_keys(seed, "final trial", [0])[0] >> np.uint64(1)))
    repeats = math.ceil(min((trial.se / (AIM * lik.tolerance)) ** 2, MOST_FINAL_REPEATS))
    return lik.evaluate(plan, seed, repeats) if trial.se else replace(trial, seed=seed)


def free_positions(model: Model, theta: np.ndarray, fixed: Collection[str]) -> tuple[int, ...]:
    population = model.population
    free = [name for name, parameter in population.parameters.items() if parameter.estimated and name not in fixed]
    unused = model.unused_parameters()
    unused += [f"omega_{term.label}" for term in population.terms if term.parameter in unused]
    if unused := [name for name in free if name in unused]:
        raise ModelError(f"No function of the model uses {listed(unused)}. Remove them, or list them in `fixed`.")
    for name in free:
        value, scale = theta[population.names.index(name)], population.parameters[name].scale
        if value in (scale.low, scale.high):
            raise ModelError(
                f"The parameter {name!r} starts at {value:g}, the edge of its range, where a search cannot start. "
                "Start it inside, or list it in `fixed`."
            )
    if len(free) > MAX_FREE:
        raise ModelError(f"There are {len(free)} parameters to estimate; the limit is {MAX_FREE}. Fix some.")
    return tuple(population.names.index(name) for name in free)
