"""Differences in the log-likelihood between nearby θ, to whatever precision is paid for."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..logspace import log_sum, shares
from .batch import CHUNK, Batch, Outcome, partition

POOLS = 16  # of units, whose deviations are added up
MOST_REPLICATES = 64  # kept apart per unit, which gives a variance to a fifth; more are pooled
EVEN_SHARE = 0.2  # of the mean variance, added to each: a rare large weight may not have been seen yet
USUAL_REPLICATES = 16  # of a rule, for judging how many repeats fit in memory


def ranks(ids: Iterable[object]) -> np.ndarray:
    """Sums over units run in this order, whatever the file's."""
    return np.argsort(np.argsort([str(name) for name in ids]))


class Differences:
    """The log-likelihood at several θ, and its gains over the first.

    Where a particle filter's paths are replayed, first differences are Fisher's identity and second ones Louis's.
    """

    def __init__(
        self,
        ids: Iterable[object],
        dim: int,
        batches: list[Batch],
        draw: Callable[[list[Batch], int], Iterator[Outcome]],
        on_cost: Callable[[int], object],
    ) -> None:
        self._batches, self._draw, self._on_cost = batches, draw, on_cost
        self._rank = ranks(ids)
        points = max(batch.rows_per_unit for batch in batches)
        nodes = max(batch.outer.size(dim) for batch in batches)
        self._at_once = max(CHUNK // (points * USUAL_REPLICATES * nodes), 1)
        self._logs = np.full((len(self._rank), points, MOST_REPLICATES), -np.inf)
        self._replicates = np.zeros(len(self._rank), int)
        self._costs, self._multiples = np.zeros(len(self._rank)), np.ones(len(self._rank))
        self._efforts = np.zeros(len(self._rank), int)  # these three are in the units' own order
        self.effort = 0
        self.particles_run = 0
        self.extend(1)

    def extend(self, effort: int) -> None:
        """Add this many times the settings' own nodes and particles; or their cost, if they have been shared out."""
        self.effort += effort
        due = np.maximum(np.round(self.effort * self._multiples).astype(int), 1) - self._efforts
        done = self._efforts.copy()  # units that are pooled together must have had equally many
        parts = [(batch, partition(batch.units, lambda unit: (due[unit], done[unit]))) for batch in self._batches]
        for more in np.unique(due[due > 0]).tolist():
            batches = [batch.take(which) for batch, own in parts for key, which in own.items() if key[0] == more]
            for begin in range(0, more, self._at_once):
                self._run(batches, min(self._at_once, more - begin))

    def share_out(self, variances: np.ndarray) -> None:
        """From now on, give units effort by Neyman's rule, given their `unit_variances` in other runs than these."""
        costs = np.maximum(self._costs / self._efforts, 1)
        multiples = np.sqrt((variances + EVEN_SHARE * math.fsum(variances) / len(variances) + 1e-300) / costs)
        multiples *= math.fsum(costs) / math.fsum(multiples * costs)
        self._multiples = 2 ** (np.round(2 * np.log2(multiples)) / 2)  # few distinct ones make for large batches
        self.extend(0)

    def _run(self, batches: list[Batch], effort: int) -> None:
        for outcome in self._draw(batches, effort):
            units = outcome.batch.units
            self._pool(self._rank[units], outcome.replicates)
            self._efforts[units] += effort
            self._costs[units] += outcome.cost.reshape(len(units), -1).sum(axis=1) * outcome.batch.inner.work
            self.particles_run += outcome.terms.logs[0].size * len(units) * max(outcome.particles, 1)
            self._on_cost(int(outcome.cost.sum()))

    def _pool(self, rows: np.ndarray, logs: np.ndarray) -> None:
        """Deal the replicates out in turn, and add them on the natural scale, where they are unbiased."""
        count = logs.shape[2]
        before = self._replicates[rows[0]] % MOST_REPLICATES  # a batch's units have all had equally many
        padded = np.pad(logs, ((0, 0), (0, 0), (before, -(before + count) % MOST_REPLICATES)), constant_values=-np.inf)
        dealt = log_sum(padded.reshape(*logs.shape[:2], -1, MOST_REPLICATES), axis=2)
        self._logs[rows] = np.logaddexp(self._logs[rows], dealt)
        self._replicates[rows] += count

    @property
    def is_exact(self) -> bool:
        return bool((self._replicates == 1).all())

    def values_by_unit(self) -> np.ndarray:
        return log_sum(self._logs, axis=2) - np.log(self._replicates)[:, None]

    def gains_by_unit(self) -> np.ndarray:
        """The log-likelihood at each θ less that at the first; -inf where either likelihood is zero."""
        totals = log_sum(self._logs, axis=2)
        return totals - totals[:, :1] if np.isfinite(totals[:, 0]).all() else np.full(totals.shape, -np.inf)

    def gains(self) -> np.ndarray:
        return self.gains_by_unit().sum(axis=0)

    def values(self) -> np.ndarray:
        return self.values_by_unit().sum(axis=0)

    def variances(self) -> np.ndarray:
        """Of the `values`. Half of each is the bias of a logarithm, which varies with θ too."""
        kept = np.minimum(self._replicates, MOST_REPLICATES)[:, None]
        return (
            (((shares(self._logs, axis=2) ** 2).sum(axis=2) - 1 / kept) * kept / np.maximum(kept - 1, 1)).clip(0).sum(0)
        )

    def _deviations_by_unit(self) -> np.ndarray:
        weights, kept = shares(self._logs, axis=2), np.minimum(self._replicates, MOST_REPLICATES)
        return ((weights - weights[:, :1]) * np.sqrt(kept / np.maximum(kept - 1, 1))[:, None, None])[..., : kept.max()]

    def deviations(self) -> np.ndarray:
        """(draw, θ): terms whose sums of products are the Monte Carlo covariance of `gains`, by the delta method."""
        by_unit = self._deviations_by_unit()
        return np.concatenate([by_unit[k::POOLS].sum(axis=0).T for k in range(min(POOLS, len(by_unit)))])

    def unit_variances(self) -> np.ndarray:
        """Of each unit's gains together, at an effort of 1."""
        return (self._deviations_by_unit() ** 2).sum(axis=(1, 2))[self._rank] * self._efforts
