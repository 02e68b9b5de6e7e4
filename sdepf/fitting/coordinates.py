"""The free parameters as unconstrained coordinates."""

from dataclasses import dataclass

import numpy as np

from ..model.parameters import Scale
from ..model.population import Population

WIDEST_LINK_SD = 3.0  # a standard error beyond this on a log or logit scale means "not determined"
LONGEST_LINK_STEP = 1.0
SHORT_OF_ZERO, ACROSS_ZERO = 0.6, 4.0  # the most by which a divisor may change, as a multiple of itself


@dataclass(frozen=True)
class Coordinates:
    """Logs, logits and so on of the parameters at positions `free` in θ."""

    population: Population
    free: tuple[int, ...]

    @property
    def scales(self) -> list[Scale]:
        return [self.population.parameters[self.population.names[j]].scale for j in self.free]

    @property
    def bounded(self) -> np.ndarray:
        return np.array([scale.is_bounded for scale in self.scales], bool)

    def moved(self, theta: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """θ after each shift (..., free) of the coordinates."""
        thetas = np.tile(theta, (*shifts.shape[:-1], 1))
        for k, (j, scale) in enumerate(zip(self.free, self.scales, strict=True)):
            thetas[..., j] = scale.inverse(scale.link(theta[j]) + shifts[..., k])
        return thetas

    def slopes(self, theta: np.ndarray) -> np.ndarray:
        """dθ / du, which carries errors back to the natural scale."""
        return np.array([scale.slope(theta[j]) for j, scale in zip(self.free, self.scales, strict=True)])

    def outward(self, theta: np.ndarray) -> np.ndarray:
        """The sign of a move toward the nearest edge."""
        pairs = zip(self.free, self.scales, strict=True)
        return np.array([1 if scale.nearest_edge(theta[j]) == scale.high else -1 for j, scale in pairs])

    def first_guess(self, theta: np.ndarray) -> np.ndarray:
        """Standard errors to assume until the curvature has been measured."""
        size = abs(theta[list(self.free)])
        return 0.1 * np.where(self.bounded | (size < 1e-8), 1, size)

    def widest(self, theta: np.ndarray) -> np.ndarray:
        return np.where(self.bounded, WIDEST_LINK_SD, 1e5 * np.maximum(abs(theta[list(self.free)]), 1))

    def within_reach(self, theta: np.ndarray, step: np.ndarray, root: np.ndarray, divisors: list[int]) -> np.ndarray:
        """A Newton step, damped (Levenberg) until it changes no positive parameter by a large factor.

        Merely shortening it would follow whichever direction is flattest, often into another basin. So would a leap
        over the pole of one of the `divisors`. Those pass 0 only from within a standard error, as c may in
        (exp(c t) - 1) / c.
        """
        sizes = abs(theta[list(self.free)])
        sizes *= np.where(sizes < np.linalg.norm(root, axis=1), ACROSS_ZERO, SHORT_OF_ZERO)
        sizes[~np.isin(self.free, divisors)] = np.inf
        weights = 1 / np.where(self.bounded, LONGEST_LINK_STEP, np.maximum(sizes, 1e-100))
        penalty, axes = np.linalg.eigh((root.T * weights**2) @ root)
        along = axes.T @ np.linalg.solve(root, step)
        damping = 0.1
        while abs(step * weights).max(initial=0) > 1:
            step = root @ axes @ (along / (1 + damping * abs(penalty)))
            damping *= 1.5
        return step
