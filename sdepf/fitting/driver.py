"""A fit from start to finish: its arguments, its starts, and what is left if it is stopped."""

import contextlib
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..deadline import OutOfTime, until
from ..errors import ModelError, ToleranceError, listed, whole_number
from ..jobs.blas import one_blas_thread
from ..jobs.checkpoint import Checkpoint, File
from ..likelihood import Likelihood, Marginal
from ..model import Model, roles
from ..model.space import Fixed, Values
from ..streams import named_keys
from ..tuning import AIM, Goal
from .causes import VANISHED
from .coordinates import Coordinates
from .monitor import Monitor, arrays_of, restore
from .objective import Meter
from .outliers import outliers
from .report import report
from .result import Fit
from .scouts import better_start, second_opinion
from .search import Search
from .stages import Stage, Stages
from .starts import MAX_STARTS, as_start, best_of, scattered

MAX_FREE = 60
MOST_FINAL_REPEATS = 16
Start = Values | Sequence[Values]


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the `fit` so far. Whatever makes many fits lets it through, and so stops."""

    def __init__(self, fit: Fit) -> None:
        self.fit = fit


def fit(
    lik: Likelihood,
    start: Start = None,
    fixed: Fixed = (),
    seed: int | None = None,
    *,
    starts: int = 1,
    as_given: bool = False,
    time_limit: float | None = None,
    checkpoint: File = None,
    progress: bool | None = None,
) -> Fit:
    """Maximise the marginal likelihood.

    The search repeats its runs until the Monte Carlo error of each estimate is about a tenth of its standard error or
    less, and fresh likelihoods then confirm the maximum. It keeps the likelihood's step, scheme and quadrature, which
    define the function to maximise. All filters and random rules estimate that function, so it takes the best.

    Parameters
    ----------
    start
        Values by name, or a `Fit`, that override the model's starting values. Given a list, each is searched from, and
        the highest maximum returned.
    fixed
        Names to hold at their starting values, or a mapping to the values at which to hold them.
    starts
        Makes up this many starts by scattering the first: positive parameters by up to a factor of 3.
    as_given
        Search with the likelihood's own filter and random rule instead. With `Bootstrap` this is slow.
    time_limit
        Seconds, after which the best point so far is returned as not converged. So it is on Ctrl-C.
    checkpoint
        A file in which to keep the search as it runs. The same call resumes from it.
    progress
        Whether to show the iteration, the log-likelihood and the time. By default a log file gets a line every ten
        seconds, and with True at every iteration.

    Returns
    -------
    Fit
        Check its ``converged`` and ``warnings``.

    Examples
    --------
    >>> print(sde.fit(lik, start={"K": 20}, fixed={"s": 0}, seed=1))
    """
    try:
        return maximise(
            lik, start, fixed, seed, starts, as_given, time_limit=time_limit, checkpoint=checkpoint, progress=progress
        )
    except Interrupted as stop:
        return stop.fit


@one_blas_thread()
def maximise(
    lik: Likelihood,
    start: Start,
    fixed: Fixed,
    seed: int | None,
    starts: int = 1,
    as_given: bool = False,
    *,
    time_limit: float | None = None,
    checkpoint: File = None,
    progress: bool | None = False,
) -> Fit:
    """`fit`, but it raises `Interrupted`."""
    if not isinstance(lik, Likelihood):
        raise ValueError(f"fit takes an sde.Likelihood(model, data), not {type(lik).__name__}.")
    if not lik.is_marginal:
        raise ModelError(
            "A plug-in value is not a marginal likelihood: its maximum says nothing of the effects' SDs, and it has "
            "no AIC. Fit with another outer rule; sde.outer.Laplace() costs the same."
        )
    monitor, population = Monitor(progress, time_limit), lik.model.population
    listing = (
        isinstance(start, list | tuple)
        and start
        and all(hasattr(each, "items") or isinstance(each, Fit) for each in start)
    )
    thetas = [lik.study.theta(as_start(lik.model, each, fixed)) for each in cast(Any, start if listing else [start])]
    held = population.held(fixed, thetas[0])
    [free] = {free_positions(lik.model, theta, held) for theta in thetas}
    thetas = [lik.study.theta(population.named(theta) | held) for theta in thetas]
    more = max(whole_number("starts", starts, MAX_STARTS) - len(thetas), 0)
    settings = {"start": thetas, "fixed": sorted(held), "starts": starts, "as_given": as_given}
    settings |= {name: getattr(lik, name) for name in ("model", "data", "inner", "outer", "tolerance")}
    kept = Checkpoint(checkpoint, "fit", seed, settings)
    thetas += scattered(Coordinates(population, free), thetas[0], more, kept.seed) if more else []
    progress_of, stopped = dict(kept.saved), list[BaseException]()

    def fit_from(k: int) -> Fit | None:
        def on_step(stage: Stage, value: float, length: float) -> None:
            monitor.on_step(stage, value, length)
            progress_of.update(arrays_of(stages, k))
            advanced()

        if stopped:
            return None
        meter = Meter(10 * lik.cost_limit)
        stages = Stages(lik, Search.at(population, free, thetas[k]), kept.seed, meter, on_step, as_given)
        restore(stages, k, kept.saved)
        try:
            with until(monitor.deadline):
                may_scout = len(thetas) == 1
                while not stages.has_ended:
                    stages.advance()
                    if may_scout and stages.search.problem and not stages.search.unbounded:
                        stages, may_scout = better_start(stages) or stages, False
                if rival := second_opinion(stages):
                    stages = rival
                    stages.advance()
            loglik = _final_loglik(stages)
        except (OutOfTime, KeyboardInterrupt) as stop:
            stopped.append(stop)
            loglik = stages.stop("it reached its time_limit" if isinstance(stop, OutOfTime) else "it was interrupted")
        progress_of.update(arrays_of(stages, k))
        advanced()
        options = {"start": population.named(thetas[k]), "as_given": as_given}
        strays = [] if stopped else outliers(lik, stages.search.estimates, loglik)
        return report(lik, stages.search, loglik, meter.spent + loglik.cost, kept.seed, options, strays)

    with monitor.showing(), kept.keeping(lambda: progress_of) as advanced:
        found = cast(Fit, fit_from(0)) if len(thetas) == 1 else best_of(len(thetas), fit_from)
    if stopped and isinstance(stopped[0], KeyboardInterrupt):
        raise Interrupted(found)
    return found


def _final_loglik(stages: Stages) -> Marginal:
    lik, search, seed, theta = stages.lik, stages.search, stages.seed, stages.search.estimates
    if any(theta[j] < VANISHED * search.start[j] for j in search.unbounded & roles.all_scales(lik.model)):
        return stages.quick_value(search.theta)  # it is on its way to infinity, and mostly rounding
    try:
        plan = lik.plan(theta)
    except ToleranceError as error:
        loglik = stages.quick_value(search.theta)
        with contextlib.suppress(ToleranceError):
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
    idle = {population.names[j] for j in roles.unused(model)}
    if unused := [name for name in free if name in idle]:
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
