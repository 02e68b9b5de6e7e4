"""Simulate-and-refit and bootstrap studies, each in one call."""

import contextlib
import warnings
from concurrent.futures import Executor
from typing import Any

import pandas as pd

from ..data import Data
from ..errors import DataError, whole_number
from ..fitting.driver import free_positions, maximise
from ..fitting.result import normal_quantile
from ..fitting.starts import as_start, inside
from ..jobs.batch import run_batch
from ..jobs.checkpoint import Checkpoint, File
from ..jobs.workers import Workers, check_executor
from ..likelihood import Likelihood
from ..model import Model
from ..model.space import Fixed, Values
from ..study import Study
from .job import Job
from .replicates import PathsLost
from .result import Refits, tabulate

MAX_REPLICATES = 10**5


def simulation_study(
    model: Model,
    data: Data,
    theta: Values = None,
    replicates: int = 100,
    fixed: Fixed = (),
    seed: int | None = None,
    *,
    inner: Any = None,
    outer: Any = None,
    tolerance: float = 0.1,
    level: float = 0.95,
    threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: File = None,
    progress: bool | None = None,
) -> Refits:
    """Simulate data sets at `theta` with the design of `data`, and fit each, starting from the truth.

    Parameters
    ----------
    fixed
        Names to hold at their true values, or a mapping to other values at which to hold them.
    inner, outer, tolerance, threads
        As for `Likelihood`. The simulation's own step is short enough not to matter.
    level
        Of the intervals, from `Fit.intervals`, whose coverage is counted.
    executor
        Runs the replicates, each on one thread. No result depends on it.
    checkpoint
        A file in which to keep the replicates as they finish. The same call resumes from it.

    Returns
    -------
    Refits
        Each parameter's bias and coverage, and every fit's estimates.

    Examples
    --------
    >>> sde.simulation_study(model, data, fit, replicates=2, fixed={"s": 0}, seed=1).summary
    """
    replicates, executor = _checked(replicates, level), check_executor(executor)
    truth = pd.Series(Study(model, data, scored=False).theta(theta), model.population.names)
    held = model.population.held(fixed, truth.to_numpy())
    options = {"inner": inner, "outer": outer, "tolerance": tolerance}
    start = inside(model, truth) | held
    settings = {"model": model, "data": data, "theta": truth, "fixed": held, "replicates": replicates, **options}
    settings |= {"level": level}
    kept = Checkpoint(checkpoint, "simulation_study", seed, settings)
    job = Job(model, data, truth.to_dict(), options, start, list(held), kept.seed, 1 if executor else threads, level)
    with contextlib.suppress(PathsLost):
        job.likelihood(0)  # settings that no replicate could use are an error, not a failure
    return _run(job, truth, replicates, executor, kept, progress)


def bootstrap_study(
    lik: Likelihood,
    start: Values = None,
    replicates: int = 200,
    fixed: Fixed = (),
    seed: int | None = None,
    *,
    level: float = 0.95,
    executor: Executor | None = None,
    checkpoint: File = None,
    progress: bool | None = None,
) -> Refits:
    """Fit the data, then refit data sets of as many subjects, drawn from them with replacement.

    Parameters
    ----------
    start, fixed
        As for `fit`. The first estimates play the part of the truth.
    replicates
        The number of data sets.
    level, executor, checkpoint
        As for `simulation_study`. The executor is by default the likelihood's.

    Returns
    -------
    Refits
        Its ``summary`` has percentile intervals.

    Examples
    --------
    >>> sde.bootstrap_study(lik, fit, replicates=2, fixed={"s": 0}, seed=1).summary
    """
    if not isinstance(lik, Likelihood):
        raise ValueError(f"bootstrap_study takes an sde.Likelihood(model, data), not {type(lik).__name__}.")
    if len(lik.study.units) < 2:
        raise DataError("A bootstrap needs two independent subjects or groups. For one, use sde.simulation_study.")
    replicates, executor = _checked(replicates, level), check_executor(executor) or lik.executor
    theta = pd.Series(lik.study.theta(as_start(lik.model, start, fixed)), lik.model.population.names)
    held = lik.model.population.held(fixed, theta.to_numpy())
    options = {name: getattr(lik, name) for name in ("inner", "outer", "tolerance", "cost_limit")}
    settings = {"model": lik.model, "data": lik.data, "start": theta, "fixed": held, "replicates": replicates}
    kept = Checkpoint(checkpoint, "bootstrap_study", seed, settings | options | {"level": level})
    first = maximise(lik, start, held, kept.seed, progress=progress)
    if not first.converged:
        raise RuntimeError(f"The bootstrap needs a fit to the data themselves. {first.warnings[0]}")
    theta.update(first.estimates)
    begin = inside(lik.model, theta, first.boundary) | held
    threads = 1 if executor else lik.threads
    job = Job(lik.model, lik.data, None, options, begin, list(held), kept.seed, threads, level)
    return _run(job, theta, replicates, executor, kept, progress)


def _checked(replicates: int, level: float) -> int:
    normal_quantile(level)
    return whole_number("replicates", replicates, MAX_REPLICATES, least=2)


def _run(
    job: Job,
    truth: pd.Series,
    replicates: int,
    executor: Executor | None,
    kept: Checkpoint,
    progress: bool | None,
) -> Refits:
    free = free_positions(job.model, job.model.population.vector(job.start), job.fixed)
    results = run_batch(Job.run, replicates, Workers(executor, job), kept, "Refitting", progress)
    refits = tabulate(job, results, truth.iloc[list(free)])
    if len(refits.failures):
        warnings.warn(
            f"{len(refits.failures)} of {replicates} replicates failed and are left out of the summary, which may "
            f"flatter it. See .failures; the first cause is: {refits.failures['cause'].iloc[0]}",
            stacklevel=3,
        )
    return refits
