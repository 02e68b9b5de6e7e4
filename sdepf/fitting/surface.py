"""The slope and curvature at the origin, from noisy values scattered around it.

The higher terms of Taylor's series are treated as random, of a size that the values themselves show. So far points
count for less, and the errors of the slope and the curvature include what a quadratic leaves out.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.special import ndtr

LEAST_ROUGHNESS = 0.3  # the size of a third derivative, in standard errors
VAGUE, DECISIVE = 1e4, 3
SETTLED = 0.15  # standard errors of noise in a step, for each parameter
CLIFF = 2  # a fall in log-likelihood, beyond twice the usual one
ABYSS = 1e6  # a fall past which a value, such as that of an unstable step, says no more
SKEWED = 2.0
STRAY = 2.5  # SDs from what the other values foretell
WIDENING = 2.5  # the most by which one look can raise a standard error
EXPECTED, DOUBT = 0.6, 2  # the curvature, which leans toward a wider design; and its SD, in those of a third derivative


class Errors(NamedTuple):
    """Two covariances of some values."""

    to_weigh_by: np.ndarray
    measured: np.ndarray


class Surface(NamedTuple):
    """Each noise has a first axis of draws, whose sums of products are the covariance of the errors."""

    value: float
    evidence: float
    roughness: float
    gradient: np.ndarray
    information: np.ndarray
    gradient_noise: np.ndarray
    information_noise: np.ndarray


def terms_in(dim: int) -> int:
    return (dim + 1) * (dim + 2) // 2


def unskewed(x: np.ndarray, lean: np.ndarray) -> np.ndarray:
    """With the places along `lean` on a log scale, whose pole is where ``x @ lean`` is -1. The origin stays as it is.

    A skewed top falls by more, on average over its two sides, than its curvature says. On this scale it does not.
    """
    along = np.maximum(x @ lean, -0.9)
    return x + np.outer(np.log1p(along) - along, lean) / (lean @ lean + 1e-300)


def _remainder(x: np.ndarray) -> np.ndarray:
    """The covariance of the terms past the second, if third derivatives have a size of 1, and fourth ones of 1.5."""
    inner = x @ x.T
    cubed = inner * inner * inner
    # One cubic term for each axis, |x|² x, passes for a slope. It is the likeliest, and the values show it least.
    # So does one quartic term, |x|⁴, for a curvature.
    squares = np.diag(inner) * SKEWED / x.shape[1]
    both = np.outer(squares, squares)
    others = cubed / 36 + cubed * inner / 256 + np.diag(np.diag(inner) ** 5) / 14400
    return both * inner + both * both / 4 + others


def regress(x: np.ndarray, values: np.ndarray, errors: Errors, least: float) -> Surface:
    """`x` (point, dim) is in units of about a standard error. The roughness is sought from the `least` up."""
    dim, (rows, columns) = x.shape[1], np.triu_indices(x.shape[1])
    values = np.maximum(values, values.max() - ABYSS)
    design = np.column_stack([np.ones(len(x)), x, -x[:, rows] * x[:, columns] / (1 + (rows == columns))])
    remainder, top, best = _remainder(x), values.max(), -math.inf
    prior = np.column_stack([np.eye(design.shape[1]), np.append(np.zeros(1 + dim), EXPECTED * (rows == columns))])

    def solved(roughness: float, noise: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log of the evidence, and the triangular factors of the values' covariance and of the regression."""
        lower, _ = cho_factor(roughness**2 * (remainder + 1e-9 * np.eye(len(x))) + noise, lower=True)
        whitened = solve_triangular(lower, np.column_stack([design, values - top]), lower=True)
        sd = np.append(np.full(1 + dim, VAGUE), (0.5 + DOUBT * roughness) * np.where(rows == columns, 1, 0.5))
        upper = np.asarray(np.linalg.qr(np.vstack([whitened, prior / sd[:, None]]), mode="r"))
        log_volume = np.log(np.diag(lower)).sum() + np.log(abs(np.diag(upper)[:-1]) * sd).sum()
        return -log_volume - upper[-1, -1] ** 2 / 2, lower, upper

    falls = np.quantile(values, 0.9) - values  # a cliff to one side says little of the top
    noise = errors.to_weigh_by + np.diag(np.maximum(falls - CLIFF - 2 * np.median(falls), 0) ** 2)

    # A filter's estimate has a long tail. One value that its neighbours belie must not pass for roughness.
    _, lower, upper = solved(4 * (least := max(least, LEAST_ROUGHNESS)), noise)
    inverse = cho_solve((lower, True), np.eye(len(x)))
    residuals = inverse @ (values - top - design @ solve_triangular(upper[:-1, :-1], upper[:-1, -1]))
    surprise = residuals**2 / np.diag(inverse)
    excess = surprise / max(np.median(surprise) / 0.455, 1) / STRAY**2 - 1
    noise = noise + np.diag(np.maximum(excess, 0) * STRAY**2 / np.diag(inverse))

    for roughness in least * 2.0 ** np.arange(20):
        evidence, *factors = solved(roughness, noise)
        if evidence > best:
            best, (lower, upper), size = evidence, factors, roughness
        elif evidence < best - DECISIVE:
            break

    # The weights take the noise to be alike in all directions, but the errors must show where it is not.
    influence = solve_triangular(upper[:-1, :-1], cho_solve((lower, True), design).T, trans="T")
    spread, axes = np.linalg.eigh(influence @ (errors.measured - errors.to_weigh_by) @ influence.T)
    draws = axes * np.sqrt(np.maximum(1 + spread, 0))
    found = solve_triangular(upper[:-1, :-1], np.column_stack([upper[:-1, -1], draws])).T
    information = np.zeros((len(found), dim, dim))
    information[:, rows, columns] = information[:, columns, rows] = found[:, 1 + dim :]
    return Surface(
        top + found[0, 0], best, size, found[0, 1 : 1 + dim], information[0], found[1:, 1 : 1 + dim], information[1:]
    )


class Top(NamedTuple):
    """Of a surface, in the coordinates that its metric leads to."""

    value: float
    root: np.ndarray  # of the covariance; only a width, for a parameter that is idle or held back by its bound
    step: np.ndarray
    step_noise: np.ndarray
    se_error: np.ndarray  # relative
    is_unbent: np.ndarray  # whether a parameter's curvature has yet to show

    @property
    def se(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1)

    @property
    def trust(self) -> float:
        """The share of the step to take. Following noise would wander along a flat ridge, and never gather points."""
        length, noise = (np.linalg.norm(np.linalg.solve(self.root, each)) for each in (self.step, self.step_noise))
        return 1.0 if noise < SETTLED * math.sqrt(len(self.step)) else float(max(1 - 0.7 * (noise / length) ** 2, 0.2))

    @property
    def mc_se(self) -> np.ndarray:
        return np.linalg.norm(self.step_noise, axis=1)

    def within(self, bounds: np.ndarray, u: np.ndarray) -> np.ndarray:
        """u, with what has passed a bound brought back along its profile. To clip it alone would leave the ridge."""
        root = self.root.copy()
        while (excess := u - u.clip(*bounds)).any():
            j = (abs(excess) / self.se).argmax()
            along, bound = root[j] / np.linalg.norm(root[j]), u.clip(*bounds)[j]
            profile = root @ along
            u = u - excess[j] * profile / profile[j]
            root -= np.outer(profile, along)
            u[j], root[j] = bound, 0  # exactly, so that it stays there
        return u


def top_of(surface: Surface, metric: np.ndarray, at_bound: np.ndarray, idle: np.ndarray) -> Top:
    """`at_bound` is 1 at an upper bound and -1 at a lower."""
    back, widths = np.linalg.inv(metric), np.linalg.norm(metric, axis=1)
    gradient, information = surface.gradient @ back, back.T @ surface.information @ back
    inside = ~(idle | (gradient * at_bound > 0))
    steepness = np.sqrt(np.maximum(np.diag(information), 0) + gradient**2)
    root = np.diag(np.where(idle, widths, 1 / np.maximum(steepness, 1 / (WIDENING * widths))))

    frame = np.linalg.qr(back[:, inside])[0]  # orthonormal, for the moves that leave the others alone
    bend, axes = np.linalg.eigh(frame.T @ surface.information @ frame)
    axes = frame @ axes
    # The least of many noisy curvatures is too low, by about the noise of a whole row.
    doubt = np.linalg.norm(frame.T @ surface.information_noise @ axes, axis=(0, 1))
    bend = np.where((bend > 1) & (doubt > EXPECTED), np.maximum(bend - doubt, 1), bend)
    least = np.clip(doubt, WIDENING**-2, EXPECTED)
    whiten = axes / np.sqrt(np.maximum(bend, np.minimum(least, 0.7 * EXPECTED)))  # a design may be bolder than a step
    root[np.ix_(inside, inside)] = (metric @ whiten)[inside]
    reach, variances = metric @ (axes / np.maximum(bend, least)) @ axes.T * inside[:, None], (root**2).sum(axis=1)
    se_error = np.linalg.norm(((reach @ surface.information_noise) * reach).sum(axis=2), axis=0) / (2 * variances)
    unbent = ((metric @ whiten[:, bend < least]) ** 2).sum(axis=1) / variances * inside
    step, noise = reach @ surface.gradient, reach @ surface.gradient_noise.T
    return Top(surface.value, root, step, noise, np.maximum(se_error, unbent / 2), unbent > 0.5)


def doubts_of_bounds(surface: Surface, metric: np.ndarray, at_bound: np.ndarray, idle: np.ndarray) -> np.ndarray:
    """Further columns for the `root` of the top.

    Noise may have put a parameter on its bound. The others' errors then allow for it, by the chance that it is inside.
    """
    columns = np.zeros((len(metric), len(metric)))
    for j in np.flatnonzero((surface.gradient @ np.linalg.inv(metric) * at_bound > 0) & ~idle):
        released = top_of(surface, metric, at_bound * (np.arange(len(metric)) != j), idle)
        chance = ndtr(-at_bound[j] * released.step[j] / (released.mc_se[j] + 1e-300))
        columns[:, j] = math.sqrt(chance) * released.root @ released.root[j] / released.se[j]
    return columns
