"""Where a rule's nodes go: one affine map of the standard nodes for each mode of each integrand."""

from typing import NamedTuple

import numpy as np

from ..logspace import log_sum, shares
from .rules import Points, log_normal_density


class Placement(NamedTuple):
    """``z = centre + scale @ u``, for integrands that come in nearby *variants* with equally many modes."""

    centre: np.ndarray  # (integrand, variant, mode, dim)
    scale: np.ndarray  # (integrand, variant, mode, dim, dim), lower triangular
    log_height: np.ndarray  # (integrand, variant, mode): of the integrand at the centre

    @classmethod
    def prior(cls, integrands: int, variants: int, dim: int) -> "Placement":
        shape = integrands, variants, 1
        return cls(np.zeros((*shape, dim)), np.tile(np.eye(dim), (*shape, 1, 1)), np.zeros(shape))

    @property
    def modes(self) -> int:
        return int(self.centre.shape[2])

    def take(self, which: np.ndarray | slice) -> "Placement":
        return Placement(*(each[which] for each in self))

    def apply(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Nodes z (integrand, variant, replicate, mode, node, dim), and log-weights that include the prior."""
        u, log_weights = points.u[:, None, :, None], points.log_weights[:, None, :, None]
        z = self.centre[:, :, None, :, None] + u @ self.scale.swapaxes(-1, -2)[:, :, None]
        log_volume = np.log(np.diagonal(self.scale, axis1=-2, axis2=-1)).sum(axis=-1)
        log_weights = log_weights + log_volume[:, :, None, :, None] + log_normal_density(z)
        return z, log_weights + self._log_ownership(z) if self.modes > 1 else log_weights

    def _log_ownership(self, z: np.ndarray) -> np.ndarray:
        """A partition of unity: each mode's nodes integrate the part of the integrand nearest to it."""
        heights = []
        for mode in range(self.modes):
            whiten = np.linalg.inv(self.scale[:, :, mode]).swapaxes(-1, -2)[:, :, None, None]
            u = (z - self.centre[:, :, mode, None, None, None]) @ whiten
            heights.append(self.log_height[:, :, mode, None, None, None] + log_normal_density(u))
        own = np.stack([height[:, :, :, mode] for mode, height in enumerate(heights)], axis=3)
        return own - log_sum(np.stack(heights), axis=0)

    def refitted(self, u: np.ndarray, log_terms: np.ndarray) -> tuple["Placement", np.ndarray]:
        """Move to the weighted moments of a random sample, and say for which integrands that matters.

        `u` is (integrand, replicate, node, dim) and `log_terms` (integrand, replicate, mode, node). Noise
        in the terms also makes the weights uneven, so only a shift beyond its reach counts.
        """
        dim = u.shape[-1]
        u = u.reshape(len(u), 1, -1, dim)
        weights = shares(log_terms.swapaxes(1, 2).reshape(len(u), self.modes, -1), axis=-1)
        ess = 1 / np.maximum((weights**2).sum(axis=-1), 1e-300) * weights.any(axis=-1)
        mean = (weights[..., None] * u).sum(axis=2)
        deviations = u - mean[:, :, None]
        covariance = (weights[..., None] * deviations).swapaxes(-1, -2) @ deviations
        # The present scale counts as a few more points: a handful of weights cannot shrink it to nothing.
        trust = (ess / (ess + dim + 1))[..., None, None]
        covariance = trust * covariance + (1 - trust) * np.eye(dim)

        spread = np.linalg.eigvalsh(covariance)
        misfit = (mean**2).sum(axis=-1) + 0.5 * (np.log(spread) ** 2).sum(axis=-1)
        poor = (ess < u.shape[2] / 3) & (misfit > 1) & (ess * misfit > 12 + dim * (dim + 3))
        centre = self.centre + (self.scale @ (mean * poor[..., None])[:, None, :, :, None])[..., 0]
        root = np.linalg.cholesky(np.where(poor[..., None, None], covariance, np.eye(dim)))
        return Placement(centre, self.scale @ root[:, None], self.log_height), poor.any(axis=1)
