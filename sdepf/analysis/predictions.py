"""Smoothed paths and forecasts: the states given all of a subject's data, with its effects integrated out."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from sdepf_kernels import layout

from ..codegen.equations import by_output
from ..codegen.symbols import symbols
from ..data import Data
from ..errors import whole_number
from ..estimator import Draws, weighted_draws
from ..fitting import Values, checked_theta
from ..inner import InnerMethod
from ..inner.method import QUANTILES
from ..likelihood import Likelihood
from ..model import Model
from ..model.censoring import UNSEEN
from ..model.expression import Expr
from ..model.forms import without_error
from ..model.walks import evaluate
from ..simulation.draws import substeps_to_simulate
from ..streams import named_keys, settle_seed, spawn, uniforms
from ..tuning import Goal
from .designs import with_grid, with_new_rows
from .effects import MAX_DRAWS

MAX_POINTS = 10_000
RESERVED = ("fitted", "DV")


def _summary(lik: Likelihood, theta: np.ndarray, draws: Draws, records: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    study, model = lik.study, lik.study.model
    states = draws.states[:, :, records - study.first[draws.subject]]
    values = study.symbols(model.population.individual(theta, draws.effects)[:, :, None], records)
    values |= dict(zip(symbols("state", len(model.states)), np.moveaxis(states, -1, 0), strict=True))
    columns, named = dict[str, np.ndarray](), dict(zip(model.states, np.moveaxis(states, -1, 0), strict=True))
    named["fitted"] = evaluate(by_output(model, lambda each: each.fitted()), values)
    if all(each.can_be_drawn for each in model.outputs.values()):
        u = uniforms(spawn(named_keys(seed, "predict", [study.ids[draws.subject]]), *states.shape[:3])[0])
        named["DV"] = evaluate(by_output(model, lambda each: each.quantile(Expr("noise"))), values | {Expr("noise"): u})
        named["DV"] = np.where(study.is_event(records), np.nan, named["DV"])
    for name, sample in named.items():
        sample = np.broadcast_to(sample, states.shape[:3])
        if name != "DV":
            mean, error = draws.mean_and_error(sample)
            columns |= {f"{name}_mean": mean, f"{name}_mc_se": error, f"{name}_sd": draws.sd(sample)}
        for level, quantile in zip(QUANTILES, draws.quantiles(sample, QUANTILES), strict=True):
            columns[f"{name}_q{level * 100:02.0f}"] = quantile
    return columns


def _predict(
    lik: Likelihood, theta: np.ndarray, inners: Mapping[int, InnerMethod], rows: np.ndarray, draws: int, seed: int
) -> pd.DataFrame:
    """At these `rows` of the data, by position."""
    study = lik.study
    if clash := set(RESERVED) & set(study.model.states):
        raise ValueError(f"The state {clash.pop()!r} has the name of a column of the result. Rename the state.")
    records = study.observations[np.isin(study.source[study.observations], rows)]
    subjects, draws = np.unique(study.owners[records]), whole_number("draws", draws, MAX_DRAWS, least=64)
    frames = []
    for one in weighted_draws(lik.subjects, inners, theta, subjects, draws, seed, paths=True):
        own = records[slice(*np.searchsorted(study.owners[records], [one.subject, one.subject + 1]))]
        head = {"ID": study.ids[one.subject], "TIME": study.records[own, layout.TIME]}
        head |= {} if None in study.model.outputs else {"DVID": study.output_labels(own)}
        frames.append(pd.DataFrame(head | _summary(lik, theta, one, own, seed), study.source[own]))
    table = pd.concat(frames)
    table = table.loc[rows[np.isin(rows, table.index)]]
    table.attrs["seed"] = seed
    return table


def likelihood_on(lik: Likelihood | Model, data: Data, theta: Values) -> tuple[Likelihood, np.ndarray]:
    """The likelihood of other data, and θ, in a form that particles can weigh even if a measurement SD is 0."""
    model = lik if isinstance(lik, Model) else lik.model

    def likelihood(model: Model) -> Likelihood:
        if isinstance(lik, Model):
            return Likelihood(model, data)
        is_kept = isinstance(lik.inner, InnerMethod) and lik.inner.has_particles and not lik.inner.refuses(model)
        inner = lik.inner if is_kept else None
        return Likelihood(model, data, inner, None, lik.tolerance, lik.threads, cost_limit=lik.cost_limit)

    whole = likelihood(model)
    values = checked_theta(whole, theta)
    if (exact := without_error(model, values)) is not model:
        whole = likelihood(exact)
    return whole, values


def smooth(
    lik: Likelihood, theta: Values = None, seed: int | None = None, *, points: int = 0, draws: int = 1024
) -> pd.DataFrame:
    """The states given all of each subject's data. The bands include the uncertainty in its effects, but not in θ.

    Parameters
    ----------
    theta
        A `Fit`, or values by name that override the model's starting values.
    points
        Further times, between each subject's first record and its last observation.
    draws
        Weighted paths for each subject.

    Returns
    -------
    pandas.DataFrame
        In time order, a row for each observation and point. After ``ID``, ``TIME`` and the observed ``DV``, each
        state has a ``<state>_mean`` with its ``_mc_se``, an ``_sd`` and the quantiles ``_q05``, ``_q50`` and
        ``_q95``. So has ``fitted``, the observation without its measurement error; ``DV_q05`` and so on include
        that error.

    Examples
    --------
    >>> sde.plot.individuals(sde.smooth(lik, fit, seed=1, points=10, draws=128))
    """
    _, seed = checked_theta(lik, theta), settle_seed(seed)
    data, rows = with_grid(lik.model, lik.data, whole_number("points", points, MAX_POINTS, least=0))
    whole, values = likelihood_on(lik, data, theta)
    table = _predict(whole, values, whole.plan(values, Goal.PATHS).inners, rows, draws, seed)
    seen = data.records.loc[table.index]
    table.insert(2 + ("DVID" in table), "DV", seen["DV"].where(seen["CENS"] != UNSEEN))
    return table.reset_index(drop=True)


def forecast(
    lik: Likelihood | Model, theta: Values, new: Data, seed: int | None = None, *, draws: int = 1024
) -> pd.DataFrame:
    """The states and observations at new times, doses and covariates.

    Parameters
    ----------
    lik
        A subject whose ID is in its data is conditioned on them, and its own doses and covariates still apply. Any
        other ID is a new subject, for which a `Model` can stand in for the likelihood.
    theta
        A `Fit`, or values by name that override the model's starting values.
    new
        The design, whose DV is not used. A known subject's rows continue its last period.
    draws
        Weighted paths for each subject.

    Returns
    -------
    pandas.DataFrame
        A row for each observation row of `new`, with the columns of `smooth`.

    Examples
    --------
    >>> later = sde.read_data(pd.DataFrame({"ID": "1988F1", "TIME": [90, 100], "DV": np.nan}))
    >>> sde.forecast(lik, fit, later, seed=1)[["TIME", "size_q05", "size_q95"]]
    """
    if not isinstance(lik, Likelihood | Model):
        raise ValueError(f"forecast takes an sde.Likelihood(model, data) or a Model, not {type(lik).__name__}.")
    data, rows = with_new_rows(lik, None, new) if isinstance(lik, Model) else with_new_rows(lik.model, lik.data, new)
    (whole, values), seed = likelihood_on(lik, data, theta), settle_seed(seed)
    plan = whole.plan(values, Goal.PATHS)
    inners = plan.inners
    if plan.step_bias:  # the steps were chosen for the observations, which need not lie where the forecast does
        needed = substeps_to_simulate(whole.study, values, next(iter(inners.values())).stepping, whole.threads)
        inners = {k: inner.using(substeps=max(inner.substeps, int(needed[k]))) for k, inner in inners.items()}
    return _predict(whole, values, inners, rows, draws, seed).reset_index(drop=True)
