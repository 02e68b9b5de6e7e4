"""A fit from start to finish: a cheap smooth approximation first, then the likelihood itself."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ..errors import ModelError, ToleranceError, TooLarge, listed, suggest
from ..inner.filters import ParticleFilter
from ..likelihood import Likelihood, Marginal
from ..likelihood.nesting import Plan, Setting
from ..likelihood.tuning import ONE_NODE, Tuner
from ..model import Model
from ..outer import Laplace, Sobol
from ..streams import settle_seed
from .newton import SE_ERROR_WANTED, Search
from .result import FIXED, ON_THE_BOUNDARY, Fit
from .survey import Meter, Objective

MAX_FREE = 60
PILOT_TOLERANCE = 0.05  # standard errors
FAR = 1.0  # standard errors that θ may move before its settings are chosen again
MOST_STAGES, MOST_FINAL_REPEATS = 4, 16
SEARCH_RULE = Sobol(32)  # the search repeats it as often as it needs


def fit(
    lik: Likelihood,
    start: Mapping[str, float] | None = None,
    fixed: Iterable[str] | Mapping[str, float] = (),
    seed: int | None = None,
    *,
    as_given: bool = False,
    progress: bool | None = None,
) -> Fit:
    """Maximise the marginal likelihood.

    The search repeats its runs until the Monte Carlo error of each estimate is about a fifteenth of its
    standard error. It keeps the likelihood's step, scheme and quadrature, which define the function to
    maximise. All filters and random rules estimate that same function, so it takes the most efficient.

    Parameters
    ----------
    start
        Overrides the model's starting values.
    fixed
        Names to hold at their starting values, or a mapping to the values at which to hold them.
    as_given
        Search with the likelihood's own filter and random rule instead. With `Bootstrap` this is slow.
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
        meter = Meter(10 * lik.cost_limit, bar.update)

        def on_step(value: float, length: float) -> None:
            bar.set_postfix_str(f"log-likelihood {value:.2f}, {length:.2f} SE to go")

        search = _maximise(lik, Search(population, theta, free, on_step), seed, meter, as_given)
        loglik = _final_loglik(lik, search, seed)
        return _report(search, loglik, meter.spent + loglik.cost, seed)


def _maximise(lik: Likelihood, search: Search, seed: int, meter: Meter, as_given: bool) -> Search:
    """Settings that suit the start may not suit the maximum, so each stage is repeated until they agree."""
    nesting, from_start = lik.nesting, replace(search, pinned=set())
    plan: Plan = {}
    for stage in range(MOST_STAGES):
        wanted = {k: Setting(inner.pilot(), Laplace()) for k, inner in lik.tuner(search.theta).stable_steps().items()}
        if not _is_finer(wanted, plan):
            break
        plan = wanted
        pilot = Objective(nesting, plan, seed, f"pilot {stage}", meter)
        if pilot.value(search.theta)[0] > -math.inf:
            search.run(pilot, noisy=False, tolerance=PILOT_TOLERANCE)

    try:
        plan = search_plan(lik, search.theta, as_given)
    except ToleranceError:  # the pilot may have gone where no filter can follow
        search, plan = from_start, search_plan(lik, from_start.theta, as_given)
    target = Objective(nesting, plan, seed, "choice of start", meter)
    (at_start, error), (at_pilot, _) = target.value(from_start.theta), target.value(search.theta)
    if max(at_start, at_pilot) == -math.inf:
        warning = lik.evaluate(lik.tuned(from_start.theta), seed).warnings[0]
        raise ModelError(f"The fit cannot start. {warning} Then give other values in `start`.")
    if at_pilot < at_start - 4 * error - 1:  # the pilot has misled
        search, plan = from_start, search_plan(lik, from_start.theta, as_given)

    for stage in range(MOST_STAGES):
        before = search.theta
        noisy = any(outer.random or inner.particle_count(lik.study, from_start.theta) for inner, outer in set(plan.values()))
        search.run(Objective(nesting, plan, seed, f"fit {stage}", meter), noisy)
        if search.distance_from(before) < FAR or not _is_finer(wanted := search_plan(lik, search.theta, as_given), plan):
            break
        plan = wanted
    return search


def _is_finer(plan: Plan, than: Plan) -> bool:
    return not than or any(
        new.inner.substeps > old.inner.substeps or new.inner.particles > 4 * old.inner.particles
        for new, old in ((plan[k], than[k]) for k in plan)
    )


def _relaxed(lik: Likelihood, theta: np.ndarray) -> Tuner:
    """Standard errors grow with the number of subjects, and so may the errors that leave estimates unmoved."""
    return replace(lik.tuner(theta), tolerance=lik.tolerance * max(math.sqrt(len(lik.study.ids) / 50), 1))


def search_plan(lik: Likelihood, theta: np.ndarray, as_given: bool) -> Plan:
    """The user's step and quadrature, which define the objective, with the best random methods for it."""
    tuner = replace(_relaxed(lik, theta), for_derivatives=True).tune()
    if as_given:
        return tuner.plan
    if isinstance(tuner.plan[0].inner, ParticleFilter) and not tuner.tunes_filter:
        tuner.plan = {k: Setting(inner, SEARCH_RULE) for k, (inner, _) in tuner.plan.items()}
        with contextlib.suppress(ToleranceError, TooLarge):
            tuner.choose_filters()
    outers = lik.tuner(theta).outer
    return {
        k: Setting(inner, SEARCH_RULE if (outer := outers[k]) is None or outer.random else outer)
        if lik.nesting.dim
        else Setting(inner, ONE_NODE)
        for k, (inner, _) in tuner.plan.items()
    }


def _final_loglik(lik: Likelihood, search: Search, seed: int) -> Marginal:
    try:
        tuner = lik.tuned(search.theta)
        loglik = lik.evaluate(tuner, seed)
    except ToleranceError as error:
        loglik = lik.evaluate(_relaxed(lik, search.theta).tune(), seed)
        return replace(loglik, warnings=[*loglik.warnings, f"The log-likelihood is less precise than asked. {error}"])
    if lik.tolerance < loglik.se < math.inf:  # the user's own settings: repeat them, within reason
        loglik = lik.evaluate(tuner, seed, min(math.ceil((loglik.se / lik.tolerance) ** 2), MOST_FINAL_REPEATS))
    return loglik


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
