"""The slope of each subject's log-likelihood along any number of directions in θ, for the cost of a few values.

The inner method gives slopes in a subject's parameters at each node, and Fisher's identity averages them. As θ moves,
the nodes may move too, by any smooth *drift*: that adds a term whose integral is 0. Under a fixed rule they follow the
mode and its curvature, so the result is the slope of the rule's own value, even for Laplace's. That drift also removes
all of a random rule's variance if the integrand is normal. Along a curved ridge it is better to hold the subject's
parameters, so a random rule takes the mixture of those two drifts that varies least.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..logspace import log_sum, shares
from ..model.population import Population
from ..outer.integral import Sample
from ..outer.modes import DIFFERENCE_STEP
from ..outer.placement import Placement
from ..stencil import lean_stencil, stencil
from .batch import Batch

TRIAL_REPEATS = 2
STEEPEST = 8  # times the usual slope: a normal integrand is so steep only 16 SDs or more from its centre
USUAL_CHANGE, SHARPEST = 3e-4, 30  # in a slope between neighbouring θ, at least; and the most, as a multiple
RIDGE = 1e-6  # for when the two drifts are the same

#: ``(batch, z)``: by row and node, the log-likelihood, the subject's parameters, and the slopes in them.
InnerSlopes = Callable[[Batch, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


class Tangents(NamedTuple):
    """By θ and direction, the changes in the declared parameters and in the factor of the effects' covariance."""

    declared: np.ndarray  # (θ, direction, parameter)
    factor: np.ndarray  # (θ, direction, effect, effect)
    offsets: np.ndarray  # (θ, direction): where each θ lies, from the first

    @classmethod
    def between(
        cls, population: Population, ahead: np.ndarray, behind: np.ndarray, length: float, offsets: np.ndarray
    ) -> "Tangents":
        """From θ (θ, direction, names) that lie a short `length` apart."""
        declared = (ahead - behind)[..., : len(population.declared)]
        return cls(declared / length, (population.factor(ahead) - population.factor(behind)) / length, offsets)


class Scorer:
    """For a batch whose rows are, for each unit, the θ of the `tangents`. It can be applied to any number of draws.

    A drift is ``a + B u`` at the standard node u. It is kept by row and mode, as (entry of a and then B, direction).
    """

    def __init__(
        self, population: Population, inner: InnerSlopes, tangents: Tangents, batch: Batch, keys: np.ndarray
    ) -> None:
        """A random rule's further rows come placed as the first, and drift as a trial on `keys` advises."""
        self._population, self._inner, self._tangents = population, inner, tangents
        self._entries, self._batch = np.nonzero(tangents.factor.any(axis=(0, 1))), batch
        self._drifts = []
        if not (batch.placement.dim and batch.outer.modes):
            return
        if not batch.outer.random:
            self._drifts = [self._following_mode(batch)]
            return
        first, rows = batch.at(batch.thetas_by_unit[:, :1]), batch.rows_per_unit
        self._drifts = [self._following_mode(first), self._holding_parameters(first)]
        if rows > 1:
            *_, mixture = self._at_nodes(first, keys, TRIAL_REPEATS)
            drift = sum(each * by[:, None] for each, by in zip(self._drifts, mixture, strict=True))
            self._batch = replace(batch, placement=_drifted(batch.placement, drift @ tangents.offsets.T))
            self._drifts = [self._following_mode(self._batch), self._holding_parameters(self._batch)]

    def _slopes(self, batch: Batch, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By row and node: the log-likelihood; with the prior, its slopes in z; and its slopes in the directions."""
        log_lik, values, slopes = self._inner(batch, z)
        by_declared, by_effect = self._population.pulled_back(batch.thetas[:, None], values, slopes)
        by_factor = by_effect[..., self._entries[0]] * z[..., self._entries[1]]
        changes = np.concatenate(
            [self._tangents.declared, self._tangents.factor[:, :, self._entries[0], self._entries[1]]], axis=-1
        )
        changes = np.tile(changes[: batch.rows_per_unit].swapaxes(1, 2), (len(batch.units), 1, 1))
        by_z = by_effect @ self._population.factor(batch.thetas) - z
        return log_lik, by_z, np.concatenate([by_declared, by_factor], axis=-1) @ changes

    def _following_mode(self, batch: Batch) -> np.ndarray:
        at = batch.placement
        rows, _, dim = at.centre.shape
        points, slope, curvature = stencil(dim, DIFFERENCE_STEP, crossed=batch.outer.size(dim) > 1)
        if batch.outer.random:  # any drift is valid for it
            points, slope, curvature = lean_stencil(dim, DIFFERENCE_STEP / 10)
        z = at.centre[:, :, None] + points @ at.scale.swapaxes(-1, -2)
        log_lik, by_z, by_theta = self._slopes(batch, z.reshape(rows, -1, dim))
        by_u, by_theta = by_z.reshape(z.shape) @ at.scale, by_theta.reshape(*z.shape[:3], -1)
        shift = slope.T @ by_theta
        bend = curvature.T @ (by_theta + by_u @ shift)
        lower = np.tril(np.ones((dim, dim))) - np.eye(dim) / 2  # gives the change in a Cholesky factor
        usable = np.isfinite(log_lik.reshape(*z.shape[:3], 1)).all(axis=2, keepdims=True)
        return np.concatenate([shift, bend * lower.reshape(-1, 1)], axis=2) * usable

    def _holding_parameters(self, batch: Batch) -> np.ndarray:
        at, (declared, factor, _) = batch.placement, (each[: batch.rows_per_unit] for each in self._tangents)
        typical = self._population.shifts_of_effects(batch.thetas_by_unit[0, :, None], declared)
        inverse = np.linalg.pinv(self._population.factor(batch.thetas_by_unit[0]))
        typical, factor, inverse = (
            np.concatenate([each] * len(batch.units))[:, None] for each in (typical, factor, inverse)
        )
        back = -(np.linalg.inv(at.scale) @ inverse)[:, :, None]
        shift = back @ (typical[..., None] + factor @ at.centre[:, :, None, :, None])
        stretch = back @ factor @ at.scale[:, :, None]
        return np.concatenate([shift[..., 0], stretch.reshape(*shift.shape[:3], -1)], axis=3).swapaxes(2, 3)

    def _added_by_drifts(self, at: Placement, z: np.ndarray, by_z: np.ndarray) -> list[np.ndarray]:
        """(row, node, direction) for each."""
        z, by_z = (each.reshape(len(z), at.modes, -1, at.dim) for each in (z, by_z))
        u = (z - at.centre[:, :, None]) @ np.linalg.inv(at.scale).swapaxes(-1, -2)
        by_u = (by_z + at.corrected.ownership_slope(z)) @ at.scale
        by_stretch = (by_u[..., None] * u[..., None, :] + np.eye(at.dim)).reshape(*u.shape[:3], -1)
        by_entry = np.concatenate([by_u, by_stretch], axis=3)
        return [(by_entry @ drift).reshape(len(z), -1, drift.shape[3]) for drift in self._drifts]

    @np.errstate(over="ignore", invalid="ignore")  # far in a tail, slopes overflow: see `_is_rough`
    def _at_nodes(self, batch: Batch, keys: np.ndarray, repeats: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The terms' logarithms (row, mode, replicate, node), their scores, and the mixture of drifts in those."""
        sample = Sample.of(batch.outer, batch.placement, keys, repeats)
        rows, replicates, modes, each = sample.log_weights.shape
        log_lik, by_z, scores = self._slopes(batch, sample.z)
        logs = sample.log_weights.swapaxes(1, 2) + log_lik.reshape(rows, modes, replicates, each)
        if batch.outer.random and self._drifts:
            rough = _is_rough(batch, shares(logs.reshape(rows, -1), axis=1), by_z)
            logs[rough.reshape(logs.shape)], by_z[rough], scores[rough] = -np.inf, 0, 0
        added = self._added_by_drifts(batch.placement, sample.z, by_z) if self._drifts else []
        mixture = np.ones((len(added), len(keys), 1, 1))
        if added and batch.outer.random:
            first = slice(None, None, batch.rows_per_unit)  # the same mixture at every θ keeps differences smooth
            weights = shares(logs[first].reshape(len(keys), -1), axis=1)
            mixture = _least_varying(weights, scores[first], [term[first] for term in added])
        for term, by in zip(added, mixture, strict=True):
            scores += term * np.repeat(by, batch.rows_per_unit, axis=0)
        return logs, scores.reshape(*logs.shape, -1), mixture

    def __call__(self, keys: np.ndarray, repeats: int) -> tuple[np.ndarray, np.ndarray]:
        """By unit, θ and replicate: the log-likelihood, and its slope in each direction."""
        logs, scores, _ = self._at_nodes(self._batch, keys, repeats)
        by_replicate = (shares(logs, axis=(1, 3))[..., None, :] @ scores).sum(axis=(1, 3))
        shape = len(keys), self._batch.rows_per_unit, logs.shape[2]
        return log_sum(logs, axis=(1, 3)).reshape(shape), by_replicate.reshape(*shape, -1)


def _is_rough(batch: Batch, weights: np.ndarray, by_z: np.ndarray) -> np.ndarray:
    """(row, node): far in a tail, steps that are barely stable can give a plausible value with an absurd slope.

    Or the slope is plausible too, and only its change between the rows' θ is absurd.
    """
    at, shape = batch.placement.corrected, (len(batch.units), batch.rows_per_unit, -1)
    weights = weights.reshape(shape)
    by_u = (by_z.reshape(len(by_z), at.modes, -1, at.dim) @ at.scale).reshape(*shape, at.dim)

    def stands_out(vectors: np.ndarray, least: float, times: float) -> np.ndarray:
        logs = np.log(np.einsum("...i,...i->...", vectors, vectors).clip(least**2, 1e300)) / 2
        return ~(logs < (weights * logs).sum(axis=2, keepdims=True) + np.log(times))

    is_rough = stands_out(by_u, 2, STEEPEST) | stands_out(by_u - by_u[:, :1], USUAL_CHANGE, SHARPEST)
    return np.repeat(is_rough.any(axis=1), batch.rows_per_unit, axis=0)


def _drifted(at: Placement, drift: np.ndarray) -> Placement:
    """By `drift` (unit, mode, entry, row)."""
    drift = drift.transpose(0, 3, 1, 2).reshape(len(at.centre), at.modes, -1)
    shift, stretch = drift[..., : at.dim, None], drift[..., at.dim :].reshape(at.scale.shape)
    return at._replace(centre=at.centre + (at.scale @ shift)[..., 0], scale=at.scale + at.scale @ stretch)


def _least_varying(weights: np.ndarray, scores: np.ndarray, terms: list[np.ndarray]) -> np.ndarray:
    """(term, unit, 1, direction): the multiples of the `terms` to add to `scores` (unit, node, direction)."""
    products = np.empty((len(scores), scores.shape[2], len(terms), 1 + len(terms)))
    for unit, own in enumerate(weights):  # one at a time, which stays in the processor's cache
        values = np.stack([each[unit] for each in (scores, *terms)])
        values = (values - (own @ values)[:, None]) * own[:, None]
        products[unit] = np.einsum("and,bnd->dab", values[1:], values)
    gram = products[..., 1:] * (1 + RIDGE * np.eye(len(terms))) + 1e-200 * np.eye(len(terms))
    return -np.linalg.solve(gram, products[..., :1]).transpose(2, 0, 3, 1)
