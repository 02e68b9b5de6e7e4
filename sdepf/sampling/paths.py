"""Paths from the posterior: run each draw's filter again, pick a particle by its weight, and replay its line."""

import numpy as np

from sdepf_kernels.layout import OBSERVE

from ..likelihood import Likelihood
from ..study import Study
from ..tuning import Goal
from .target import Target

CHUNK = 2**20  # records traced at once
STAND_IN_PARTICLES = 64


def observed_records(study: Study) -> np.ndarray:
    """In file order."""
    records = np.flatnonzero(study.kind == OBSERVE)
    return records[study.file_order(records)]


def draw_paths(lik: Likelihood, target: Target, thetas: np.ndarray, z: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The states (draw, observation, state), from θ (draw, names), z (draw, subject, ...) and keys (draw, subject)."""
    study, target, records = lik.study, _with_filters(lik, target), observed_records(lik.study)
    owners, size = study.owners[records], max(CHUNK // (len(study.ids) * study.longest(target.subjects)), 1)
    paths, row = np.empty((len(thetas), len(records), len(study.model.states))), np.zeros(len(study.ids), int)
    for part in (slice(begin, begin + size) for begin in range(0, len(thetas), size)):
        for inner, nodes in target.nodes(thetas[part], z[part].swapaxes(0, 1), keys[part].T):
            _, drawn = inner.draw_paths(study, nodes, target.particles[inner], lik.threads)
            subjects = target.subjects[target.parts[inner]]
            drawn = drawn[..., : len(study.model.states)].reshape(len(subjects), -1, drawn.shape[2], paths.shape[2])
            row[subjects], own = np.arange(len(subjects)), np.isin(owners, subjects)
            paths[part, own] = drawn[row[owners[own]], :, records[own] - study.first[owners[own]]].swapaxes(0, 1)
    return paths


def _with_filters(lik: Likelihood, target: Target) -> Target:
    """A method without particles has no paths. Its stand-in is exact for a linear-Gaussian model, else nearly so."""
    if not (lacking := [k for k, inner in target.inners.items() if not inner.has_particles]):
        return target
    filters = lik.plan(target.theta, Goal.PATHS).inners
    least = 1 if lik.study.model.is_linear_gaussian else STAND_IN_PARTICLES
    stand_ins = {k: filters[k].with_particles(max(filters[k].size, least)) for k in lacking}
    return Target(lik.study, {**target.inners, **stand_ins}, target.theta, target.modes, lik.threads)
