"""Sampling from start to finish."""

import contextlib
import functools
import warnings
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from ..errors import ModelError, TooLarge, listed, whole_number
from ..jobs.blas import one_blas_thread
from ..jobs.checkpoint import Checkpoint, File
from ..jobs.workers import check_executor
from ..likelihood import Likelihood
from ..model.space import Fixed, Values
from .paths import observed_records
from .priors import Prior
from .report import RESERVED, SamplingWarning, libraries, report
from .schedule import Chains
from .starts import posterior_modes
from .tuning import tune

MAX_CHAINS, MAX_DRAWS, MAX_NUMBERS = 1024, 10**7, 5 * 10**8


def sample(
    lik: Likelihood,
    priors: Mapping[str, Any],
    fixed: Fixed = (),
    draws: int = 1000,
    chains: int = 4,
    seed: int | None = None,
    *,
    warmup: int = 200,
    start: Values = None,
    paths: bool = False,
    as_given: bool = False,
    executor: Executor | None = None,
    checkpoint: File = None,
    progress: bool | None = None,
) -> Any:
    """Draw θ and the effects from their posterior, by particle MCMC.

    The target is exact for the model as the likelihood's step and scheme discretise it, however few the
    particles. The likelihood's outer rule plays no part. A `SamplingWarning` says if the chains have not mixed.

    Parameters
    ----------
    priors
        By name, a frozen SciPy distribution on the natural scale, for each parameter that is not `fixed`.
        It is cut off where the parameter cannot go.
    fixed
        Names to hold at their starting values, or a mapping to the values at which to hold them.
    draws, warmup
        Per chain. The sampler adapts only in the warm-up, whose draws are dropped.
    start
        Overrides the model's starting values, from which the posterior's mode is sought. Others are sought from
        points scattered over the prior, and chains start at each that is found.
    paths
        Also draw the states at the times of the observations.
    as_given
        Keep the likelihood's own filter and number of particles, instead of choosing the most efficient.
    executor
        Runs the chains; by default the likelihood's, or else its threads. No result depends on it.
    checkpoint
        A file in which to keep the chains as they run. The same call resumes from it.
    progress
        Whether to show a progress bar; by default, in a terminal or a notebook.

    Returns
    -------
    arviz.InferenceData, or xarray.DataTree from ArviZ 1 on
        With the groups ``posterior``, ``effects``, ``sample_stats`` and, on request, ``paths``. Its ``attrs``
        hold the ``seed``, ``step_bias``, ``leaves_out`` and ``warnings``.

    Examples
    --------
    >>> sde.sample(lik, {"K": stats.lognorm(1, scale=30)}, fit.free.drop("K"), draws=20, warmup=20, start=fit, seed=1)
    """
    if not isinstance(lik, Likelihood):
        raise ValueError(f"sample takes an sde.Likelihood(model, data), not {type(lik).__name__}.")
    prior, executor = Prior(lik.study, priors, fixed, start), check_executor(executor) or lik.executor
    draws, chains = whole_number("draws", draws, MAX_DRAWS), whole_number("chains", chains, MAX_CHAINS)
    warmup = whole_number("warmup", warmup, MAX_DRAWS, least=0)
    _check_result(lik, prior, chains * (draws + warmup), paths)
    settings = {"priors": prior.by_name, "start or fixed": prior.theta, "as_given": as_given}
    settings |= {"draws": draws, "chains": chains, "warmup": warmup}
    settings |= {name: getattr(lik, name) for name in ("model", "data", "inner", "outer", "tolerance")}
    kept = Checkpoint(checkpoint, "sample", seed, settings)

    tuned_for = functools.partial(tune, lik, prior, as_given=as_given)
    schedule = Chains(
        chains, warmup, draws, functools.partial(posterior_modes, lik, prior, chains, as_given), tuned_for
    )
    threads = lik.threads
    runner = contextlib.nullcontext(executor) if executor else ThreadPoolExecutor(min(threads, chains))
    with one_blas_thread(), runner as pool:
        kernel, made = schedule.run(pool, 1 if executor else max(threads // chains, 1), kept, progress)
    result, problems = report(lik, kernel, made, kept.seed, paths)
    for text in problems:
        warnings.warn(text, SamplingWarning, stacklevel=2)
    return result


def _check_result(lik: Likelihood, prior: Prior, draws: int, paths: bool) -> None:
    """Refuse now what could not be returned at the end."""
    libraries()
    states = lik.model.states if paths else ()
    if paths and not states:
        raise ModelError("The model has no states, so there are no paths to draw. Leave out paths=True.")
    if clash := [name for name in (*prior.names, *prior.population.effects, *states) if name in RESERVED]:
        raise ModelError(f"The result uses the name {listed(clash)} for one of its axes. Rename it in the model.")
    each = (
        len(prior.names)
        + len(lik.study.ids) * (len(prior.population.effects) + 1)
        + len(observed_records(lik.study)) * len(states)
    )
    if draws * each > MAX_NUMBERS:
        raise TooLarge(
            f"The chains would hold {draws * each:.2g} numbers; the limit is {MAX_NUMBERS:.0e}. Ask for fewer draws"
            + (", or for no paths." if paths else ".")
        )
