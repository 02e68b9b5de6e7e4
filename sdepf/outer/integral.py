"""Applying a rule at a placement, and reading the value and its error from the terms."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..logspace import log_mean, log_sum, shares
from ..streams import spawn
from .placement import Placement
from .rules import Points, Rule, log_normal_density

ENOUGH_ESS = 200  # terms, which give a standard error to a twentieth however many others there are


@dataclass(frozen=True)
class Terms:
    """The weighted values of integrands at their nodes."""

    logs: np.ndarray  # (integrand, replicate, node); each replicate sums to an estimate
    z: np.ndarray  # (integrand, replicate, node, coordinate)
    ideal_weights: np.ndarray  # what `weights` would be if the integrand had the shape that the rule assumes
    random_nodes: bool
    modes: int = 1

    @cached_property
    def by_replicate(self) -> np.ndarray:
        return log_sum(self.logs, axis=2)

    @cached_property
    def weights(self) -> np.ndarray:
        return shares(self.logs, axis=(1, 2))

    @property
    def value(self) -> np.ndarray:
        """Replicates are unbiased for the integral, not for its logarithm, so average before the log."""
        return log_mean(self.by_replicate, axis=1)

    @cached_property
    def _variances(self) -> np.ndarray:
        """(integrand, part): by the delta method. Fixed nodes are independent, so each is a part of its own."""
        replicates = self.weights.shape[1]
        parts = self.weights.sum(axis=2, keepdims=True) if self.random_nodes else self.weights
        return replicates * parts.var(axis=1, ddof=min(replicates - 1, 1))

    @property
    def se(self) -> np.ndarray:
        """The Monte Carlo error of `value`."""
        return np.where(
            (self.value > -np.inf) | (self.weights.shape[1] == 1), np.sqrt(self._variances.sum(axis=1)), np.inf
        )

    @property
    def se_doubt(self) -> np.ndarray:
        """The sum of each part's squared variance over its degrees of freedom: see `widened`."""
        return (self._variances**2).sum(axis=1) / max(self.weights.shape[1] - 1, 1)

    @property
    def ess(self) -> np.ndarray:
        return effective_size(self.weights)

    @property
    def collapsed(self) -> np.ndarray:
        """Whether so few terms carry the sum that its standard error cannot be trusted."""
        return (self.ess < np.minimum(effective_size(self.ideal_weights) / (4 * self.modes), ENOUGH_ESS)) & (
            self.value > -np.inf
        )

    def in_order_run(self, weights: np.ndarray) -> np.ndarray:
        """(integrand, node), as the integrand was given its nodes."""
        return weights.reshape(*weights.shape[:2], self.modes, -1).swapaxes(1, 2).reshape(len(weights), -1)

    def mean_of(self, values: np.ndarray, ideal: bool = False) -> np.ndarray:
        """Of `values` (integrand, node), in the order run."""
        return (self.in_order_run(self.ideal_weights if ideal else self.weights) * values).sum(axis=1)


def widened(se: np.ndarray, se_doubt: np.ndarray) -> np.ndarray:
    """Standard errors, raised a little so that two of them cover 95% for their total.

    A standard error from few skewed replicates tends to be small just when the value is off. The factor is
    ``1 + 0.6 / sqrt(dof)``, with Satterthwaite's degrees of freedom; Student's t alone falls short.
    """
    variance = math.fsum(se[np.isfinite(se)] ** 2)
    return se * (1 + 0.6 * math.sqrt(math.fsum(se_doubt)) / variance) if variance > 1e-150 else se


def effective_size(weights: np.ndarray) -> np.ndarray:
    squares = (weights**2).sum(axis=(1, 2))
    return np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)


def replicates_needed(rule: Rule, dim: int, noisy: bool) -> int:
    """How often to repeat a rule's nodes for a standard error. A random rule has replicates of its own."""
    return int(np.clip(-(-64 // rule.size(dim)), 4, 16)) if noisy and not rule.random else 1


def _repeated(rule: Rule, dim: int, keys: np.ndarray, repeats: int) -> Points:
    if not rule.random:
        return Points(*(np.repeat(each, repeats, axis=1) for each in rule.points(dim, keys)))
    distinct, which = np.unique(keys, return_inverse=True)  # many θ may share their random numbers
    points = rule.points(dim, spawn(distinct, repeats).ravel())
    return Points(*(each.reshape(len(distinct), repeats * each.shape[1], *each.shape[2:])[which] for each in points))


class Sample(NamedTuple):
    """A rule's nodes for the integrand of each key.

    Each may be followed, in the placement and in the values to `weigh`, by others that are to share its noise.
    """

    z: np.ndarray  # (integrand, node, coordinate), mode by mode
    keys: np.ndarray  # (key, node): a random stream for each node
    rule: Rule
    points: Points
    log_weights: np.ndarray  # (integrand, replicate, mode, node)

    @classmethod
    def of(cls, rule: Rule, placement: Placement, keys: np.ndarray, repeats: int = 1) -> "Sample":
        streams = spawn(keys, 2)
        points = _repeated(rule, placement.dim, streams[:, 0], repeats)
        rows = len(placement.centre) // len(keys) if rule.random else 1
        z, log_weights = placement.apply(Points(*(np.repeat(each, rows, axis=0) for each in points)))
        z = z.swapaxes(1, 2).reshape(len(z), log_weights[0].size, z.shape[-1])
        return cls(z, spawn(streams[:, 1], z.shape[1]), rule, points, log_weights)

    def by_replicate(self, values: np.ndarray) -> np.ndarray:
        """(key, replicate, node, ...), from `values` (key, node, ...) in the order of `z`."""
        _, replicates, modes, each = self.log_weights.shape
        dealt = values.reshape(len(values), modes, replicates, each, *values.shape[2:]).swapaxes(1, 2)
        return dealt.reshape(len(values), replicates, modes * each, *values.shape[2:])

    def weigh(self, values: np.ndarray) -> tuple[Terms, np.ndarray]:
        """Each key's terms; and each replicate's sum (key, integrand, replicate), for those that follow it too.

        The `values` of the integrands' logarithms may be noisy, if their exponentials are unbiased.
        """
        count = len(self.keys)
        _, replicates, modes, each = self.log_weights.shape
        logs = values.reshape(count, -1, modes, replicates, each).swapaxes(2, 3)
        if self.rule.integrates:
            logs = self.log_weights.reshape(count, -1, replicates, modes, each) + logs
        ideal = self.points.log_weights + log_normal_density(self.points.u)
        ideal = np.broadcast_to(ideal[:, :, None], logs[:, 0].shape).reshape(count, replicates, -1)
        logs = logs.reshape(*logs.shape[:3], -1)
        z = self.by_replicate(self.z[:: len(self.z) // count])
        return Terms(logs[:, 0], z, shares(ideal, axis=(1, 2)), self.rule.random, modes), log_sum(logs, axis=3)
