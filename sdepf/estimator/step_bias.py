"""The bias from the time step, extrapolated from three steps that share their nodes and their noise."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from ..logspace import log_mean, root_sum_squares, shares
from .batch import Batch
from .subjects import SubjectLevel

COARSENINGS = (1, 2, 4)
FURTHER_TERMS = 0.3  # of the two that are measured: the margin for the rest, unless that for noise is larger


@dataclass(frozen=True)
class StepBias:
    """By subject, the log-likelihood at steps h, 2h and 4h, read as ``limit + a h^p + b h^q``.

    Two steps can agree while both are wrong, when the two terms cancel; a third tells the terms apart.
    """

    values: np.ndarray  # (subject, 3)
    covariance: np.ndarray  # (subject, 3, 3): of their Monte Carlo errors
    orders: np.ndarray  # (subject, 2): p and q
    lost_share: np.ndarray
    collapsed: np.ndarray
    multiple: np.ndarray  # the step whose bias is asked for, as a multiple of h
    caution: float  # standard errors to add to the bound; if negative, only a bias that stands out from them counts
    cost: int = 0  # of the last measurement

    @classmethod
    def blank(cls, subjects: int, caution: float = 2) -> "StepBias":
        values, covariance = np.zeros((subjects, 3)), np.zeros((subjects, 3, 3))
        orders = np.tile([1.0, 2.0], (subjects, 1))
        return cls(values, covariance, orders, np.zeros(subjects), np.zeros(subjects, bool), np.ones(subjects), caution)

    def measured(self, level: SubjectLevel, batches: list[Batch], keys: np.ndarray, coarsen: bool = True) -> "StepBias":
        """With new rows for these batches, whose substeps are multiples of 4.

        Without `coarsen`, only the step h is run, for the sake of its variance.
        """
        new = copy.deepcopy(self)
        cost = 0
        batches = [replace(batch, coarsenings=COARSENINGS if coarsen else (1,)) for batch in batches]
        for outcome in level.integrate(batches, keys):
            at = outcome.batch.units
            count = outcome.replicates.shape[2]
            deviations = shares(outcome.replicates, axis=2) - 1 / count
            new.values[at] = log_mean(outcome.replicates, axis=2)
            new.covariance[at] = deviations @ deviations.swapaxes(1, 2) * count / max(count - 1, 1)
            new.orders[at] = outcome.batch.inner.error_orders(level.study.model)
            new.lost_share[at] = outcome.lost_share
            new.collapsed[at] = outcome.terms.collapsed
            cost += int(outcome.cost.sum())
        return replace(new, cost=cost)

    @property
    def variance(self) -> np.ndarray:
        """Of the value at h. That at 2h is a second look at much the same, and may have seen a rare large weight."""
        first, second = self.covariance[:, 0, 0], self.covariance[:, 1, 1]
        return np.maximum(first, (first + np.minimum(second, 4 * first)) / 2)

    def at(self, multiple: np.ndarray | float) -> "StepBias":
        return replace(self, multiple=np.broadcast_to(multiple, len(self.values)).astype(float))

    def _weights(self) -> np.ndarray:
        """(subject, term, 3): what each value contributes to each term at the step ``multiple * h``."""
        powers = np.array(COARSENINGS, float)[:, None] ** np.insert(self.orders, 0, 0, axis=1)[:, None]
        return np.linalg.inv(powers)[:, 1:] * self.multiple[:, None, None] ** self.orders[..., None]

    def _error_of(self, weights: np.ndarray) -> np.ndarray:
        """The Monte Carlo error of each subject's weighted sum of its values."""
        return np.sqrt(np.maximum(np.einsum("su,suv,sv->s", weights, self.covariance, weights), 0))

    def terms(self) -> np.ndarray:
        """(subject, 2): the two terms of the bias; infinite where some step gave no likelihood."""
        finite = np.isfinite(self.values).all(axis=1, keepdims=True)
        values = np.where(finite, self.values, 0)
        return np.where(finite, np.einsum("stv,sv->st", self._weights(), values - values[:, :1]), np.inf)

    def bias(self) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's bias, and its Monte Carlo error."""
        return self.terms().sum(axis=1), self._error_of(self._weights().sum(axis=1))

    def departure(self) -> tuple[np.ndarray, np.ndarray]:
        """How far each subject's value at 4h lies from the leading power of the step, and that figure's error."""
        longest = self.at(max(COARSENINGS))
        return longest.terms()[:, 1], self._error_of(longest._weights()[:, 1])

    def bound(self) -> float:
        """A cautious size for the total: it relies on no cancelling between the terms, nor between subjects.

        It includes the share of particles lost, each of which may have stood for a path that counts.
        """
        bias, error = self.bias()
        size = max(sum(abs(math.fsum(term)) for term in self.terms().T), root_sum_squares(bias))
        noise = root_sum_squares(error)
        if self.caution < 0:
            size = max(size + self.caution * noise, noise / 2)
        return size + max(self.caution * noise, FURTHER_TERMS * size) + math.fsum(self.lost_share)

    def shift(self) -> float:
        """About the most by which the step can move an estimate, in its standard errors.

        A step that acts as a change in θ leaves the total nearly as it is. It adds that change times its score to each
        subject's value, and the sum of the scores' squares is the information.
        """
        bias, error = self.bias()
        return math.sqrt(max(math.fsum(bias**2) - math.fsum(error**2), 0))
