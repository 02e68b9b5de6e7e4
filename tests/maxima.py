"""The exact maximum of a random nonlinear problem's likelihood, by Newton's method on the forward equation.

Nothing here uses sdepf. The coordinates are k, c and the variances s², a² and omega², which can be 0.
"""

import functools
import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from .nonlinear import _flushed, _second_and_first_differences

NAMES, POWERS = ("k", "c", "s", "a", "omega_c"), np.array([1, 1, 2, 2, 2])
LEAST = np.array([0, -np.inf, 0, 0.012**2, 0])  # a narrower density would slip through the fine grid
RESOLVED = 0.16**2  # the least s² for the coarse one. Below it, a parabola leads to the equation without noise.
POINTS, FINER = 129, 8


class Maximum(NamedTuple):
    at: np.ndarray
    se: np.ndarray  # on a boundary, the distance in which the likelihood falls by about 1
    inside: np.ndarray
    gain: float  # in log-likelihood, since the start
    found: bool


def likelihood_of(problem, y, ends, effects, points=POINTS):
    """The density moves on a coarse grid, and is interpolated to a fine one to meet each observation."""
    spacing = (ends[1] - ends[0]) / (points - 1)
    start = round((problem.theta["x0"] - ends[0]) / spacing)
    cells = np.arange(points * FINER) / FINER
    x, fine = (problem.theta["x0"] + spacing * (each - start) for each in (np.arange(points), cells))
    refine = np.sinc(cells[:, None] - np.arange(points)) * np.exp(-(((cells[:, None] - np.arange(points)) / 10) ** 2))
    refine = _flushed(refine)
    second, first = _second_and_first_differences(points, spacing)
    z = np.linspace(-4.8, 4.8, effects)
    weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()

    @functools.lru_cache(maxsize=256)
    def move(k, c, s):
        drift, noise = replace(problem, theta={"k": k, "c": c, "s": s, "omega_c": 0}).coefficients(x, 0)
        return _flushed(linalg.expm(problem.unit * (second * noise**2 / 2 - first * drift)))

    @functools.lru_cache(maxsize=8)
    def density(a):
        seen = replace(problem, theta={"a": a}).seen(fine[:, None, None])
        return _flushed(seen.pmf(y) if problem.kind[2] == "counts" else seen.pdf(y))

    def without_noise(k, c, a, omega):
        own, z = replace(problem, theta={"k": k, "c": c, "s": 0, "a": a, "omega_c": omega}), np.linspace(-5, 5, 201)
        steps = 12 * math.ceil(max(k / 1.5, 1))
        x, h, logs = np.full(len(z), problem.theta["x0"]), problem.unit / steps, -(z[:, None] ** 2) / 2
        for j, gap in enumerate(np.diff(problem.ticks, prepend=0)):
            for _ in range(steps * gap):
                slopes = [own.coefficients(x, z)[0]]
                for share in (0.5, 0.5, 1):
                    slopes.append(own.coefficients(x + share * h * slopes[-1], z)[0])
                x = x + h * np.dot([1, 2, 2, 1], slopes) / 6
            seen = own.seen(x[:, None])
            logs = logs + (seen.logpmf if problem.kind[2] == "counts" else seen.logpdf)(y[:, j])
        return (special.logsumexp(logs, axis=0) - special.logsumexp(-z * z / 2)).sum()

    def log_likelihood(w):
        k, c, s, a, omega = w ** (1 / POWERS)
        if w[2] < RESOLVED:
            at = RESOLVED * np.array([0, 1, 1.3])
            values = [without_noise(k, c, a, omega), *(log_likelihood(np.r_[w[:2], each, w[3:]]) for each in at[1:])]
            return np.polyval(np.polyfit(at, values, 2), w[2])
        moves = np.array([move(k, c + omega * each, s) for each in z])
        mass = np.tile((np.arange(points) == start)[:, None] * 1.0, (effects, 1, len(y)))
        for j, gap in enumerate(np.diff(problem.ticks, prepend=0)):
            for _ in range(gap):
                mass = moves @ mass
            mass = refine.T @ (refine @ mass * density(a)[..., j]) / FINER
        return np.log(np.maximum(weights @ mass.sum(axis=1), 1e-300)).sum()

    return log_likelihood


def _derivatives(f, w, steps):
    """One-sided, to second order in the slope, so that a boundary is no obstacle."""
    moves, centre = np.diag(steps), f(w)
    once, twice = (np.array([f(w + times * move) for move in moves]) - centre for times in (1, 2))
    hessian = np.diag(twice - 2 * once)
    for i, j in itertools.combinations(range(len(w)), 2):
        hessian[i, j] = hessian[j, i] = f(w + moves[i] + moves[j]) - centre - once[i] - once[j]
    return centre, (2 * once - twice / 2) / steps, -hessian / np.outer(steps, steps)


def grid_for(problem, ends, w):
    """Its ends and points. At other parameters than made the data, paths may go further."""
    own = replace(problem, theta=problem.theta | dict(zip(NAMES, w ** (1 / POWERS), strict=True)))
    paths = own.simulate(100, np.random.default_rng(0), substeps=20 * math.ceil(max(w[0], 1)))
    reach = max(ends[1], np.quantile(abs(paths), 0.99) + 3 * np.sqrt(w[2] * problem.unit / max(w[0], 1)))
    return (-reach, reach), int(min(POINTS * max(reach / ends[1] / 1.25, 1), 2 * POINTS))


def maximum_near(problem, y, ends, values):
    """From these values of the `NAMES`."""
    start = w = np.maximum(np.array(values, float) ** POWERS, LEAST)
    grid = grid_for(problem, ends, w)
    for _ in range(25):
        wide_enough, points = grid = max(grid, grid_for(problem, ends, w), key=lambda each: each[0][1])
        f = likelihood_of(problem, y, wide_enough, 2 * int(np.clip(45 * w[4] ** 0.5, 6, 30)) + 1, points)
        sizes = np.maximum(abs(w), [0.2, 0.3, 0.02, 2e-3, 0.05])
        value, gradient, information = _derivatives(f, w, 2e-3 * sizes)
        inside = (w > LEAST) | (gradient > 0)
        bend, axes = np.linalg.eigh((information * np.outer(sizes, sizes))[np.ix_(inside, inside)])
        root = sizes[inside, None] * axes / np.sqrt(abs(bend).clip(1e-6))
        se, step = 1 / np.sqrt(np.diag(information).clip(0) + gradient**2 + 1e-12), np.zeros(len(w))
        se[inside], step[inside] = np.linalg.norm(root, axis=1), root @ root.T @ gradient[inside]
        if abs(step / se).max() < 0.02:
            return Maximum(np.maximum(w + step, LEAST), se, inside, value - f(start), bool((bend > 0).all()))
        step /= max(abs(step / sizes).max(), 1)
        shorter = (np.maximum(w + step / 3**k, LEAST) for k in range(6))
        if (better := next((each for each in shorter if f(each) > value), None)) is None:
            break
        w = better
        if w[0] > 30:  # beyond the grid
            break
    return Maximum(w, se, inside, value - f(start), False)
