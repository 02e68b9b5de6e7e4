"""The exact maximum of a random nonlinear problem's likelihood, by Newton's method on the forward equation.

Nothing here uses sdepf. The coordinates are k, c and the variances s², a² and omega², which can be 0.
"""

import functools
import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from .nonlinear import _flushed, _second_and_first_differences

NAMES, POWERS = ("k", "c", "s", "a", "omega_c"), np.array([1, 1, 2, 2, 2])
LEAST = np.array([0, -np.inf, 0, 0.016**2, 0])  # a narrower density would need too fine a grid
POINTS, FINER = 65, 16
PER_SD = 2.5  # fine points: with fewer, a heavy-tailed density makes ripples that pass for maxima
MOST_WORK = 1e9  # the cube of the points, times the effects: some seconds for each of Newton's steps
SETTLED = 0.002  # the change in the log-likelihood from a finer grid


class Grid(NamedTuple):
    reach: float  # to each side of 0
    points: int = POINTS
    effects: int = 13
    finer: int = FINER


class Maximum(NamedTuple):
    at: np.ndarray
    se: np.ndarray  # on a boundary, the distance in which the likelihood falls by about 1
    inside: np.ndarray
    gain: float  # in log-likelihood, since the start
    found: bool


def likelihood_of(problem, y, grid):
    """The density moves on a coarse grid, and is interpolated to a fine one to meet each observation."""
    reach, points, effects, finer = grid
    spacing = 2 * reach / (points - 1)
    start = round((problem.theta["x0"] + reach) / spacing)
    cells = np.arange(points * finer) / finer
    x, fine = (problem.theta["x0"] + spacing * (each - start) for each in (np.arange(points), cells))
    refine = np.sinc(cells[:, None] - np.arange(points)) * np.exp(-(((cells[:, None] - np.arange(points)) / 10) ** 2))
    refine = _flushed(refine)
    second, first = _second_and_first_differences(points, spacing)
    upwind = linalg.toeplitz(np.pad([70, -56, 28, -8, 1], (0, points - 5))) / (280 * spacing)  # for little or no noise
    z = np.linspace(-4.8, 4.8, effects)
    weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()

    @functools.lru_cache(maxsize=256)
    def move(k, c, s):
        drift, noise = replace(problem, theta={"k": k, "c": c, "s": s, "omega_c": 0}).coefficients(x, 0)
        generator = second * noise**2 / 2 - first * drift - upwind * np.hypot(drift, 0.1)
        return _flushed(linalg.expm(problem.unit * generator))

    @functools.lru_cache(maxsize=8)
    def density(a):
        seen = replace(problem, theta={"a": a}).seen(fine[:, None, None])
        return _flushed(seen.pmf(y) if problem.kind[2] == "counts" else seen.pdf(y))

    def log_likelihood(w):
        k, c, s, a, omega = w ** (1 / POWERS)
        moves = np.array([move(k, c + omega * each, s) for each in z])
        mass = np.tile((np.arange(points) == start)[:, None] * 1.0, (effects, 1, len(y)))
        for j, gap in enumerate(np.diff(problem.ticks, prepend=0)):
            for _ in range(gap):
                mass = moves @ mass
            mass = refine.T @ (refine @ mass * density(a)[..., j]) / finer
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


def refined(grid, problem, y, w):
    """Wide enough for the paths at w, and so fine that a finer one agrees. None if there is no such grid."""
    own = replace(problem, theta=problem.theta | dict(zip(NAMES, w ** (1 / POWERS), strict=True)))
    paths = own.simulate(200, np.random.default_rng(0), substeps=20 * math.ceil(max(w[0], 1)))
    reach = 1.2 * np.quantile(abs(paths), 0.995) + 3 * np.sqrt(w[2] * problem.unit / max(w[0], 1))
    grid = grid._replace(reach=max(grid.reach, reach))
    if problem.kind[2] != "counts":
        spacing = 2 * grid.reach / (grid.points - 1)
        grid = grid._replace(finer=max(FINER, math.ceil(PER_SD * spacing / math.sqrt(max(w[3], LEAST[3])))))
    while grid.points**3 * grid.effects <= MOST_WORK:
        value = likelihood_of(problem, y, grid)(w)
        finer = grid._replace(points=grid.points * 4 // 3), grid._replace(effects=grid.effects * 3 // 2)
        changes = [abs(likelihood_of(problem, y, each)(w) - value) for each in finer]
        if max(changes) < SETTLED:
            return grid
        grid = finer[np.argmax(changes)]
    return None


def maximum_near(problem, y, ends, values):
    """From these values of the `NAMES`."""
    start = w = np.maximum(np.array(values, float) ** POWERS, LEAST)
    grid, se, inside, gain = Grid(ends[1]), np.full(len(w), np.nan), w > LEAST, np.nan
    for _ in range(25):
        if (grid := refined(grid, problem, y, w)) is None:
            break
        f = likelihood_of(problem, y, grid)
        sizes = np.maximum(abs(w), [0.2, 0.3, 0.02, 2e-3, 0.05])
        value, gradient, information = _derivatives(f, w, 2e-3 * sizes)
        inside, gain = (w > LEAST) | (gradient > 0), value - f(start)
        bend, axes = np.linalg.eigh((information * np.outer(sizes, sizes))[np.ix_(inside, inside)])
        root = sizes[inside, None] * axes / np.sqrt(abs(bend).clip(1e-6))
        se, step = 1 / np.sqrt(np.diag(information).clip(0) + gradient**2 + 1e-12), np.zeros(len(w))
        se[inside], step[inside] = np.linalg.norm(root, axis=1), root @ root.T @ gradient[inside]
        if abs(step / se).max() < 0.02:
            return Maximum(np.maximum(w + step, LEAST), se, inside, gain, bool((bend > 0).all()))
        step /= max(abs(step / sizes).max(), 1)
        shorter = (np.maximum(w + step / 3**k, LEAST) for k in range(6))
        if (better := next((each for each in shorter if f(each) > value), None)) is None:
            break
        w = better
        if w[0] > 30:  # beyond the grid
            break
    return Maximum(w, se, inside, gain, False)
