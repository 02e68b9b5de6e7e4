"""Effects, paths and observations, drawn for the design of a data set."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sdepf_kernels import layout

from ..codegen.equations import by_output
from ..codegen.schemes import EULER, SCHEMES, default_scheme
from ..data import Data
from ..errors import whole_number
from ..inner.stepping import Stepping, check_stepping
from ..inner.workers import thread_count
from ..model import Model
from ..model.expression import Expr, evaluate
from ..streams import named_keys, settle_seed, spawn, uniforms
from ..study import Study
from .paths import TRIAL_REPLICATES, Paths

MAX_ROWS = 10**8


def _draw_effects(study: Study, theta: np.ndarray, keys: np.ndarray, seed: int) -> np.ndarray:
    """(subject, replicate, effect), from keys (subject, replicate)."""
    population = study.model.population
    u = uniforms(spawn(keys, population.dim + 1))
    shared = ndtri(
        uniforms(spawn(named_keys(seed, "simulate shared", study.units), keys.shape[1], len(population.shared)))
    )
    coordinates = [ndtri(u[..., :-1]), shared[study.unit_of]]
    if population.discrete:
        classes = np.repeat(np.arange(population.classes)[:, None], population.dim + 1, axis=1)
        cumulative = np.cumsum(np.exp(population.log_chance(theta, classes)))
        coordinates.insert(1, np.searchsorted(cumulative, u[..., -1:] * cumulative[-1]))
    return population.effects_at(theta[None], np.concatenate(coordinates, axis=-1))


def substeps_to_simulate(study: Study, theta: np.ndarray, stepping: Stepping, threads: int) -> np.ndarray:
    """By subject, of these pieces, for paths that no observation holds in place."""
    keys = spawn(named_keys(0, "step to simulate", study.ids), TRIAL_REPLICATES)
    parameters = study.model.population.individual(theta, _draw_effects(study, theta, keys, 0))
    return Paths(study, parameters, keys, threads).settled_substeps(stepping)


def simulate(
    model: Model,
    data: Data,
    theta: Mapping[str, float] | None = None,
    replicates: int = 1,
    dt: float | None = None,
    seed: int | None = None,
    *,
    scheme: str | None = None,
    threads: int | None = None,
) -> pd.DataFrame:
    """Draw effects, paths and observations for the subjects, times, doses and covariates of `data`.

    Returns a row for each replicate and observation, in file order: ``replicate``, ``ID``, ``TIME``,
    ``DV`` and the states. In a table with no DV at all, every row that would hold one is an observation.
    The seed is in ``.attrs["seed"]``.

    Parameters
    ----------
    dt
        The longest step. With None, gaps are cut as for a likelihood. Steps are then halved until the states are
        accurate to 1e-5 of their size or, if they have noise, until their means and SDs change by under 1e-3.
    scheme
        As for `Bootstrap`, and like it ``"euler"`` if `dt` is given; otherwise as for a likelihood.
    """
    study = Study(model, data, scored=False)
    values, seed, model = study.theta(theta), settle_seed(seed), study.model
    is_named, scheme = bool(scheme), scheme or (default_scheme(model) if dt is None else EULER).name
    check_stepping(dt, scheme, 1)
    records = np.flatnonzero(study.kind == layout.OBSERVE)
    replicates = whole_number("replicates", replicates, max(MAX_ROWS // len(records), 1))
    if clash := {"replicate", "ID", "TIME", "DVID", "DV"} & set(model.states):
        raise ValueError(f"The state {clash.pop()!r} has the name of a column of the result. Rename the state.")

    keys = spawn(named_keys(seed, "simulate", study.ids), replicates, 3)
    parameters = model.population.individual(values, _draw_effects(study, values, keys[..., 0], seed))
    paths = Paths(study, parameters, keys[..., 1], thread_count(threads))
    states = paths.states(values, dt, SCHEMES[scheme], may_swap=not is_named)

    subject = study.owners[records]
    noise = spawn(keys[subject, :, 2] + (records - study.first[subject]).astype(np.uint64)[:, None], 1)[..., 0]
    symbols = study.symbols(parameters[subject], records[:, None])
    symbols |= {Expr("state", label=k): states[..., k] for k in range(len(model.states))}
    u = Expr("noise")
    dv = evaluate(by_output(model, lambda each: each.quantile(u)), symbols | {u: uniforms(noise)})
    dv = np.where(np.isfinite(states).all(axis=-1), dv, np.nan)
    if (lost := ~np.isfinite(dv)).any():
        first = int(np.argmax(lost.any(axis=1)))
        warnings.warn(
            f"{lost.sum()} of {lost.size} simulated values are not finite, first at "
            f"{study.where(records[first])}. Those paths overflowed or "
            "left the model's domain: check the parameters, shorten dt, or write the state on a log scale.",
            stacklevel=2,
        )

    order = np.argsort(study.source[records])
    frame = pd.DataFrame(
        {
            "replicate": np.repeat(np.arange(replicates), len(records)),
            "ID": np.tile(pd.Index(study.ids)[subject[order]], replicates),
            "TIME": np.tile(study.records[records[order], layout.TIME], replicates),
            **({} if None in model.outputs else {"DVID": np.tile(study.output_labels(records[order]), replicates)}),
            "DV": dv[order].T.ravel(),
            **{name: states[order, :, k].T.ravel() for k, name in enumerate(model.states)},
        }
    )
    frame.attrs["seed"] = seed
    return frame
