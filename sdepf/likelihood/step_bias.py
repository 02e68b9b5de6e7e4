"""The bias from the time step, extrapolated from three steps that share their nodes and their noise."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..codegen.schemes import error_orders
from ..logspace import log_mean, shares
from .nesting import Group, Nesting

MERGES = (1, 2, 4)


@dataclass(frozen=True)
class StepTrial:
    """By subject, the log-likelihood at steps h, 2h and 4h, read as ``limit + a h^p + b h^q``.

    Two steps can agree while both are wrong, when the two terms cancel; a third tells the terms apart.
    """

    values: np.ndarray  # (subject, 3)
    covariance: np.ndarray  # (subject, 3, 3): of their Monte Carlo errors
    orders: np.ndarray  # (subject, 2): p and q
    lost_share: np.ndarray
    collapsed: np.ndarray

    @classmethod
    def blank(cls, subjects: int) -> "StepTrial":
        orders = np.tile([1.0, 2.0], (subjects, 1))
        return cls(np.zeros((subjects, 3)), np.zeros((subjects, 3, 3)), orders, *np.zeros((2, subjects)))

    def measure(self, nesting: Nesting, groups: list[Group], theta: np.ndarray, keys: np.ndarray, coarsen: bool = True) -> int:
        """Fill in the rows of these groups, whose substeps are multiples of 4. Returns the cost.

        Without `coarsen`, only the step h is run, for the sake of its variance.
        """
        spent = 0
        for outcome in nesting.integrate([replace(group, merges=MERGES if coarsen else (1,)) for group in groups], theta[None], keys):
            logs, at = outcome.terms.by_replicate, outcome.group.subjects
            deviations = shares(logs, axis=2) - 1 / logs.shape[2]
            self.values[at] = log_mean(logs, axis=2)
            self.covariance[at] = deviations @ deviations.swapaxes(1, 2) * logs.shape[2] / max(logs.shape[2] - 1, 1)
            self.orders[at] = error_orders(nesting.study.model, outcome.group.inner.scheme)
            self.lost_share[at], self.collapsed[at] = outcome.lost_share, outcome.terms.collapsed
            spent += int(outcome.cost.sum())
        return spent

    def _weights(self, multiple: float) -> np.ndarray:
        """(subject, term, 3): what each value contributes to each term at the step ``multiple * h``."""
        powers = np.array(MERGES, float)[:, None] ** np.insert(self.orders, 0, 0, axis=1)[:, None]
        return np.linalg.inv(powers)[:, 1:] * multiple ** self.orders[..., None]

    def terms(self, multiple: float = 1) -> np.ndarray:
        """(subject, 2): the two terms of the bias; infinite where some step gave no likelihood."""
        finite = np.isfinite(self.values).all(axis=1, keepdims=True)
        values = np.where(finite, self.values, 0)
        return np.where(finite, np.einsum("stv,sv->st", self._weights(multiple), values - values[:, :1]), np.inf)

    def bias(self, multiple: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's bias, and its Monte Carlo error."""
        weights = self._weights(multiple).sum(axis=1)
        variance = np.einsum("su,suv,sv->s", weights, self.covariance, weights)
        return self.terms(multiple).sum(axis=1), np.sqrt(np.maximum(variance, 0))

    def bound(self, multiple: float = 1) -> float:
        """A cautious size for the total: it relies on no cancelling between the terms, nor between subjects."""
        bias, error = self.bias(multiple)
        size = max(sum(abs(math.fsum(term)) for term in self.terms(multiple).T), root_sum_squares(bias))
        return size + 2 * root_sum_squares(error)


def root_sum_squares(values: np.ndarray) -> float:
    """In a way that does not depend on their order."""
    return math.sqrt(math.fsum(np.minimum(abs(values), 1e150) ** 2)) if np.isfinite(values).all() else math.inf
