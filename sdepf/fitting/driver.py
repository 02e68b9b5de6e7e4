"""A fit from start to finish: a cheap smooth approximation first, then the likelihood itself."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ..errors import ModelError, listed, suggest
from ..likelihood import Likelihood, Marginal
from ..likelihood.nesting import Group
from ..model import Model
from ..outer import Laplace
from ..streams import settle_seed
from .newton import SE_ERROR_WANTED, Search
from .result import FIXED, ON_THE_BOUNDARY, Fit
from .survey import Objective

MAX_FREE = 60
PILOT_TOLERANCE = 0.05  # standard errors
LOGLIK_ERROR_WANTED = 0.1


def fit(
    lik: Likelihood,
    start: Mapping[str, float] | None = None,
    fixed: Iterable[str] | Mapping[str, float] = (),
    seed: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Maximise the marginal likelihood.

    The likelihood's nodes and particles are the unit of work: the search repeats them until the Monte
    Carlo error of each estimate is about a twentieth of its standard error.

    Parameters
    ----------
    start
        Overrides the model's starting values.
    fixed
        Names to hold at their starting values, or a mapping to the values at which to hold them.
    progress
        Whether to show a progress bar; by default, in a terminal or a notebook.
    """
    if not isinstance(lik, Likelihood):
        raise ValueError(f"fit takes an sde.Likelihood(model, data), not {type(lik).__name__}.")
    seed, population = settle_seed(seed), lik.model.population
    theta = lik.study.theta(start)
    if hasattr(fixed, "items"):
        theta = lik.study.theta(dict(zip(population.names, theta, strict=True)) | dict(fixed.items()))
    held = [fixed] if isinstance(fixed, str) else list(fixed.keys() if hasattr(fixed, "keys") else fixed)
    free = _free_positions(lik.model, theta, held)

    hidden = None if progress is None else not progress
    with tqdm(desc="Fitting", unit=" steps", unit_scale=True, leave=False, disable=hidden) as bar:
        costs: list[int] = []

        def on_work(cost: int) -> None:
            costs.append(cost)
            bar.update(cost)

        def on_step(value: float, length: float) -> None:
            bar.set_postfix_str(f"log-likelihood {value:.2f}, {length:.2f} SE to go")

        def objective(plan: list[Group], purpose: str) -> Objective:
            return Objective(lik.nesting, plan, seed, purpose, on_work)

        plan = lik.plan(theta)
        pilot = objective([replace(group, inner=group.inner.pilot(), outer=Laplace()) for group in plan], "pilot")
        search = Search(population, theta, free, on_step)
        if pilot.value(theta)[0] > -math.inf:
            search.run(pilot, noisy=False, tolerance=PILOT_TOLERANCE)
            plan = lik.plan(search.theta)

        target = objective(plan, "fit")
        (at_start, error), (at_pilot, _) = target.value(theta), target.value(search.theta)
        if max(at_start, at_pilot) == -math.inf:
            warning = lik.evaluate(plan, theta, seed).warnings[0]
            raise ModelError(f"The fit cannot start. {warning} Then give other values in `start`.")
        if at_pilot < at_start - 4 * error - 1:  # the pilot has misled
            search = Search(population, theta, free, on_step)
        noisy = any(group.outer.random or group.inner.particle_count(lik.study, theta) for group in plan)
        search.run(target, noisy)

        loglik = lik.evaluate(plan, search.theta, seed)
        if math.isfinite(loglik.se) and loglik.se > LOGLIK_ERROR_WANTED:
            effort = min(math.ceil((loglik.se / LOGLIK_ERROR_WANTED) ** 2), search.effort)
            loglik = lik.evaluate(plan, search.theta, seed, effort)
        return _report(search, loglik, sum(costs) + loglik.cost, seed)


def _free_positions(model: Model, theta: np.ndarray, fixed: list[str]) -> tuple[int, ...]:
    population = model.population
    for name in fixed:
        if name not in population.names:
            raise ModelError(f"`fixed` names {name!r}, which is not a parameter. {suggest(name, population.names, 'parameters')}")
    free = [name for name, parameter in population.parameters.items() if parameter.estimated and name not in fixed]
    unused = model.unused_parameters()
    if unused := [name for name in free if name in unused or name in [f"omega_{each}" for each in unused]]:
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


def _report(search: Search, loglik: Marginal, cost: int, seed: int) -> Fit:
    population, local, coordinates = search.population, search.quadratic, search.coordinates
    names = pd.Index(population.names)
    notes = pd.Series(FIXED, names)
    notes.iloc[list(search.free)] = ""
    notes.iloc[sorted(search.pinned)] = ON_THE_BOUNDARY
    notes.iloc[sorted(search.idle & set(search.free))] = "no effect while an SD is 0"
    se, mc_se, covariance = pd.Series(np.nan, names), pd.Series(np.nan, names), pd.DataFrame()
    warnings = [f"The fit has not converged: {search.problem}."] if search.problem else []
    active = names[list(coordinates.free)]
    if local is None:
        notes[active] = "not at a maximum"
    else:
        slopes, known = coordinates.slopes(search.theta), active[~local.flat]
        notes[active[local.flat]] = "not determined"
        se[known], mc_se[known] = (slopes * local.se)[~local.flat], (slopes * local.mc_se)[~local.flat]
        root = (slopes[:, None] * local.root)[~local.flat]
        covariance = pd.DataFrame(root @ root.T, known, known)
        if (rough := (local.se_error > 1.5 * SE_ERROR_WANTED) & ~local.flat).any():
            warnings.append(
                f"The standard errors of {listed(active[rough])} have Monte Carlo errors of up to "
                f"{local.se_error[rough].max():.0%}."
            )

    estimates = pd.Series(search.theta, names)
    shown = [each.estimated or each.value != estimates[name] for name, each in population.parameters.items()]
    converged = search.problem is None and math.isfinite(loglik.value)
    return Fit(estimates[shown], se[shown], mc_se[shown], notes[shown], covariance, loglik, converged, warnings + loglik.warnings, cost, seed)
