"""What a model expects of each observation at fixed effects: from nothing, or from the subject's earlier ones.

Means and variances are on the scale of `Distribution.moments`.
"""

import copy
from collections.abc import Mapping

import numpy as np

from sdepf_kernels.layout import OBSERVE, TARGET

from ..codegen.equations import by_output
from ..codegen.moments import prediction_equations
from ..codegen.symbols import VALUE, symbols
from ..errors import ModelError
from ..estimator import partition
from ..inner import InnerMethod, Nodes
from ..inner.schedules import trace_paths
from ..logspace import shares
from ..model import MarkovModel
from ..model.censoring import UNSEEN, Probe
from ..model.expression import Expr
from ..model.walks import evaluate
from ..simulation.paths import Paths
from ..streams import named_keys, spawn
from ..study import Study
from .residuals import in_chunks

MOST_NUMBERS = 2**23  # held at once
FINER = 4  # steps that suit a sum over all observations may not suit each one
FILTERS, PARTICLES = 8, 128  # for each observation


def _at_states(study: Study, root: Expr, parameters: np.ndarray, records: np.ndarray, states: np.ndarray) -> np.ndarray:
    values = study.symbols(parameters, records)
    values |= dict(zip(symbols("state", len(study.model.states)), np.moveaxis(states, -1, 0), strict=False))
    return np.broadcast_to(evaluate(root, values), states.shape[:-1])


def population_predictions(study: Study, theta: np.ndarray, threads: int) -> np.ndarray:
    """For the study's observations, on their own scale: with the effects and the noise at 0."""
    if isinstance(study.model, MarkovModel):
        raise ModelError("A chain has no path without noise to predict by. Check it with sde.residuals.")
    population, subjects = study.model.population, len(study.ids)
    typical = population.individual(theta, np.zeros(len(population.effects)))
    paths = Paths(study, np.tile(typical, (subjects, 1, 1)), np.zeros((subjects, 1), np.uint64), threads)
    states = paths.without_noise(theta)[~study.added[study.kind == OBSERVE], 0]
    return _at_states(study, by_output(study.model, lambda each: each.fitted()), typical, study.observations, states)


def by_kalman(study: Study, inners: Mapping[int, InnerMethod], parameters: np.ndarray, threads: int) -> np.ndarray:
    """(observation, set, 2): the mean and the variance, for `parameters` by subject and set."""
    records, sets = study.observations, parameters.shape[1]
    found, owners = np.empty((len(records), sets, 2)), study.owners[records]
    for pilot, subjects in partition(np.arange(len(study.ids)), lambda k: inners[k].pilot()).items():
        stepping = pilot.stepping._replace(substeps=pilot.substeps * (1 if pilot.is_exact_in_time else FINER))
        size = max(MOST_NUMBERS // (sets * study.longest(subjects) * (len(study.model.states) + 2) ** 2), 1)
        for part in np.split(subjects, np.arange(size, len(subjects), size)):
            nodes = Nodes(part, parameters[part], np.zeros(len(part), np.uint64), parameters[part, 0])
            trace = trace_paths(study, prediction_equations, stepping, nodes, threads)[..., -3:-1]
            here = np.isin(owners, part)
            place = np.searchsorted(part, owners[here]), records[here] - study.first[owners[here]]
            found[here] = trace.reshape(len(part), sets, -1, 2).swapaxes(1, 2)[place]
    return found


def by_particles(
    study: Study, inners: Mapping[int, InnerMethod], parameters: np.ndarray, seed: int, threads: int
) -> np.ndarray:
    """(3, observation): the mean, the variance and the mean's Monte Carlo error, for `parameters` by subject.

    Each observation has filters of its own, which end there without seeing it.
    """
    model, records = copy.copy(study.model), study.observations
    model.outputs = model.outputs | {Probe: Probe(next(iter(model.outputs.values())), UNSEEN, False)}
    mean = by_output(study.model, lambda each: each.moments(VALUE)[1])
    variance = by_output(study.model, lambda each: each.moments(VALUE)[2])
    owners, found = study.owners[records], np.empty((3, len(records)))
    position = records - study.first[owners]
    keys = spawn(named_keys(seed, "expectations", study.ids)[owners] + position.astype(np.uint64), FILTERS)
    for chunk in in_chunks(study, records, MOST_NUMBERS // (FILTERS * PARTICLES * len(model.states))):
        for inner, which in partition(owners[chunk], inners.__getitem__).items():
            at = chunk[which]
            before = study.prefixes(model, records[at])
            before.records[before.first[1:] - 1, TARGET] = len(model.outputs) - 1
            own = np.repeat(parameters[owners[at]], FILTERS, axis=0)
            nodes = Nodes(np.repeat(np.arange(len(at)), FILTERS), own[:, None], keys[at].ravel(), own)
            particles = max(inner.size, PARTICLES)
            runs, paths = inner.with_particles(particles).draw_paths(before, nodes, particles, threads, PARTICLES)
            states = paths.reshape(len(at), FILTERS, *paths.shape[1:])[np.arange(len(at)), :, :, position[at]]
            given = parameters[owners[at], None, None], records[at, None, None], states
            weights = shares(runs.log_lik.reshape(len(at), FILTERS), axis=1)
            found[:, at] = _pooled(_at_states(study, mean, *given), _at_states(study, variance, *given), weights)
    return found


def _pooled(means: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Moments (observation, filter, path) given each path, and the filters' weights."""

    def average(by_filter: np.ndarray) -> np.ndarray:
        return np.where(weights > 0, weights * by_filter, 0).sum(axis=1)

    mean = np.where(weights.any(axis=1), average(means.mean(axis=2)), np.nan)
    departures = means - mean[:, None, None]
    error = np.sqrt(average(weights * departures.mean(axis=2) ** 2) * FILTERS / (FILTERS - 1))
    return np.stack([mean, average((variances + departures**2).mean(axis=2)), error])
