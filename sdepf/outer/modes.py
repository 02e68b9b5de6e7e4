"""The modes and curvatures of many smooth integrands at once."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..stencil import stencil
from .placement import Placement, lower_factor
from .rules import Rule, log_normal_density, sobol_cells

#: ``log_f(which, z)``: the log of integrand ``which[i]``, without the prior, at the points ``z[i]``.
LogFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

DIFFERENCE_STEP = 0.02  # in SDs of the integrand
KINKED_STEP, WIDE_STEP = 0.3, 1.0  # at a kink, a short difference would find any curvature
LEAST_PRECISION = 0.01  # the prior's is 1
# In SDs. Beyond a barrier, data that fit nothing nearer may fit well.
FAR = np.array([[-14], [-9], [-5], [5], [9], [14]])
RIVALS = 15  # the highest starting points, which are checked for a valley between them and the mode
MAX_ITERATIONS = 60
FIRST_SCALE = 0.3  # in SDs of the prior
SPIKY = 300  # the fall that a peak's curvature foretells at another point, over the real one
HUGE = 1e100  # a log-likelihood whose differences could overflow
NEGLIGIBLE_MODE = np.log(1e-4)
# A value that depends on the exact mode needs it closely; so do differences between such values.
ROUGHLY, CLOSELY = 1e-2, 1e-7


@dataclass(frozen=True)
class WithSlopes:
    """A `LogFunction` whose curvature takes 2d + 1 slopes, in place of d² + d + 1 values."""

    values: LogFunction
    with_slopes: LogFunction  # each value is followed by its slopes, along a further axis

    def __call__(self, which: np.ndarray, z: np.ndarray) -> np.ndarray:
        return self.values(which, z)


class ModeSearch(NamedTuple):
    """How closely, and by what differences, to find modes."""

    tolerance: float
    spacing: float
    kinked: bool  # whether the integrand has kinks that the search must step over

    @classmethod
    def for_rule(cls, rule: Rule, has_kinks: bool) -> "ModeSearch":
        if has_kinks and not rule.rests_on_mode:
            return cls(ROUGHLY, KINKED_STEP, kinked=True)
        return cls(ROUGHLY if rule.random else CLOSELY, DIFFERENCE_STEP, kinked=False)


class Peaks(NamedTuple):
    z: np.ndarray
    scale: np.ndarray  # Cholesky factor of the inverse curvature
    log_height: np.ndarray  # -inf where no finite value was found

    @property
    def log_mass(self) -> np.ndarray:
        return self.log_height + np.log(np.diagonal(self.scale, axis1=-2, axis2=-1)).sum(axis=-1)


def _with_prior(log_f: LogFunction, which: np.ndarray, z: np.ndarray) -> np.ndarray:
    return log_f(which, z) + log_normal_density(z)


def _derivatives(
    log_f: LogFunction, which: np.ndarray, z: np.ndarray, scale: np.ndarray, spacing: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With the prior: values at z and around it, and the gradient and Hessian in units of `scale`."""
    dim = z.shape[1]
    points, slope, curvature = stencil(dim, spacing, crossed=not isinstance(log_f, WithSlopes))
    around = z[:, None] + points @ scale.swapaxes(1, 2)
    with np.errstate(invalid="ignore", over="ignore"):
        if isinstance(log_f, WithSlopes):
            found = log_f.with_slopes(which, around)
            gradients = (found[..., 1:] - around) @ scale
            hessian = slope.T @ gradients
            return found[..., 0] + log_normal_density(around), gradients[:, 0], (hessian + hessian.swapaxes(1, 2)) / 2
        f = _with_prior(log_f, which, around)
        return f, (f - f[:, :1]) @ slope, ((f - f[:, :1]) @ curvature).reshape(-1, dim, dim)


def climb(
    log_f: LogFunction, which: np.ndarray, z: np.ndarray, scale: np.ndarray, tolerance: float, spacing: float
) -> Peaks:
    """Newton's method with step halving, from `z`, until a step is under `tolerance` SDs."""
    count = len(z)
    z, scale, height = z.copy(), scale.copy(), np.full(count, -np.inf)
    step, reach = np.zeros_like(z), np.full(count, 2.0)
    active = np.arange(count)
    for _ in range(MAX_ITERATIONS):
        if not active.size:
            break
        trial = z[active] + step[active]
        f, gradient, hessian = _derivatives(log_f, which[active], trial, scale[active], spacing)
        is_finite = (abs(f) < HUGE).all(axis=1) & (abs(hessian) < HUGE).all(axis=(1, 2))
        better = is_finite & (f[:, 0] >= height[active] - 1e-7 * (1 + abs(f[:, 0])))

        back = active[~better]
        step[back] /= 4
        reach[back] = np.maximum(np.linalg.norm(step[back], axis=1), 1e-3)
        scale[back[height[back] == -np.inf]] /= 10  # the stencil may straddle the edge of the domain
        left = np.linalg.norm(np.linalg.solve(scale[back], step[back, :, None])[..., 0], axis=1)
        back = back[
            np.where(height[back] == -np.inf, np.isfinite(f[~better, 0]) & (scale[back, 0, 0] > 1e-6), left > tolerance)
        ]

        on = active[better]
        z[on], height[on] = trial[better], f[better, 0]
        move, new_scale, settled = _newton(gradient[better], hessian[better], scale[on], tolerance)
        length = np.maximum(np.linalg.norm(move, axis=1), 1e-300)
        step[on], scale[on] = move * np.minimum(reach[on] / length, 1)[:, None], new_scale
        reach[on] *= np.where(length > reach[on], 2, 1)
        z[on[settled]] += step[on[settled]]
        active = np.sort(np.concatenate([back, on[~settled]]))
    return Peaks(z, scale, height)


def _newton(
    gradient: np.ndarray, hessian: np.ndarray, scale: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From derivatives in units of `scale`: a step uphill, the new scale, and whether this is the top."""
    whiten = np.linalg.inv(scale)
    bend, axes = np.linalg.eigh(-whiten.swapaxes(1, 2) @ hessian @ whiten)
    sd = np.maximum(abs(bend), np.maximum(LEAST_PRECISION, 1e-13 * abs(bend).max(axis=1, keepdims=True))) ** -0.5
    step = (gradient[:, None] @ whiten @ axes)[:, 0] * sd  # in SDs along the axes
    in_valley = bend < -LEAST_PRECISION
    step = np.where(in_valley & (abs(step) < 1), np.copysign(1, step), step)
    root = axes * sd[:, None]
    new_scale = lower_factor(root)
    # Differences taken on a scale far from the right one do not give the curvature closely.
    rescaled = abs(whiten @ new_scale - np.eye(scale.shape[1])).max(axis=(1, 2)) > 3 * tolerance**0.5
    return (root @ step[..., None])[..., 0], new_scale, (np.linalg.norm(step, axis=1) < tolerance) & ~rescaled


def _rival_starts(
    log_f: LogFunction, top: Peaks, scatter: np.ndarray, at_scatter: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Points that a valley parts from the mode found: the best of the scatter, or its mirror images."""
    count, dim = top.z.shape
    everyone = np.arange(count)
    mirrors = top.z[:, None] * np.unique(np.vstack([1 - 2 * np.eye(dim), -np.ones(dim)]), axis=0)
    order = np.argsort(-at_scatter, axis=1, kind="stable")[:, :RIVALS]
    candidates = np.concatenate([mirrors, scatter[order]], axis=1)
    f = _with_prior(log_f, everyone, np.concatenate([mirrors, (candidates + top.z[:, None]) / 2], axis=1))
    at_candidates = np.concatenate([f[:, : mirrors.shape[1]], np.take_along_axis(at_scatter, order, 1)], axis=1)
    parted = np.where(f[:, mirrors.shape[1] :] < at_candidates - 1e-6, at_candidates, -np.inf)
    best = np.argsort(-parted, axis=1, kind="stable")[:, :most]
    owner, rank = np.nonzero(np.take_along_axis(parted, best, 1) > -np.inf)
    return owner, candidates[owner, best[owner, rank]]


def _distinct(peaks: Peaks, members: np.ndarray, most: int) -> list[int]:
    """One integrand's peaks, heaviest first, without repeats or negligible ones."""
    mass, kept = peaks.log_mass[members], list[int]()
    for k in members[np.argsort(-mass, kind="stable")]:
        apart = all(np.linalg.norm(np.linalg.solve(peaks.scale[j], peaks.z[k] - peaks.z[j])) > 0.3 for j in kept)
        if not kept or (apart and mass[members == k][0] > mass.max() + NEGLIGIBLE_MODE):
            kept.append(k)
    return kept[:most]


def _climb_from_best(
    log_f: LogFunction, scatter: np.ndarray, at_scatter: np.ndarray, tolerance: float, spacing: float
) -> Peaks:
    """From each integrand's highest point of the scatter; and from the prior's centre too, if that ends on a spike.

    Where steps are barely stable the integrand is all spikes, and a climb that begins among them stays there.
    """
    count, dim = len(at_scatter), scatter.shape[1]
    best, second = np.argsort(-at_scatter, axis=1, kind="stable").T[:2]
    everyone, scale = np.arange(count), np.tile(FIRST_SCALE * np.eye(dim), (count, 1, 1))
    peaks = climb(log_f, everyone, scatter[best], scale, tolerance, spacing)
    foretold = (np.linalg.solve(peaks.scale, (scatter[second] - peaks.z)[..., None]) ** 2).sum(axis=(1, 2)) / 2
    with np.errstate(invalid="ignore"):
        spiky = np.flatnonzero(foretold > SPIKY * np.maximum(peaks.log_height - at_scatter[everyone, second], 1))
    others = climb(log_f, spiky, np.zeros((len(spiky), dim)), scale[spiky], tolerance, spacing)
    is_heavier = others.log_mass > peaks.log_mass[spiky]
    for kept, other in zip(peaks, others, strict=True):
        kept[spiky[is_heavier]] = other[is_heavier]
    return peaks


def _search(
    log_f: LogFunction, count: int, dim: int, most: int, tolerance: float, spacing: float
) -> tuple[Peaks, list[list[int]]]:
    """Peaks, and which of them each integrand keeps. One without any finite value gets the prior's."""
    everyone, unit, chosen = np.arange(count), np.tile(np.eye(dim), (count, 1, 1)), [[k] for k in range(count)]
    if not dim:
        return Peaks(np.zeros((count, 0)), unit, log_f(everyone, np.zeros((count, 1, 0)))[:, 0]), chosen
    scatter = 1.5 * ndtri(sobol_cells(dim, 5)[1:] / 32)  # includes 0; the same in every call
    scatter = np.vstack([scatter, np.kron(FAR, np.eye(dim))])
    at_scatter = _with_prior(log_f, everyone, np.broadcast_to(scatter, (count, *scatter.shape)))
    peaks = _climb_from_best(log_f, scatter, at_scatter, tolerance, spacing)
    failed = peaks.log_height == -np.inf
    peaks.z[failed], peaks.scale[failed] = 0, unit[failed]

    owner, starts = _rival_starts(log_f, peaks, scatter, at_scatter, most + 1)
    rivals = climb(log_f, owner, starts, peaks.scale[owner], tolerance, spacing)
    peaks, owner = Peaks(*map(np.concatenate, zip(peaks, rivals, strict=True))), np.append(everyone, owner)
    for k in np.unique(owner[count:]):
        chosen[k] = _distinct(peaks, np.flatnonzero(owner == k), most)
    return peaks, chosen


def find_modes(
    log_f: LogFunction, start: Placement, most: int, tolerance: float, spacing: float = DIFFERENCE_STEP
) -> list[tuple[np.ndarray, Placement]]:
    """Up to `most` modes in place of each of `start`'s, heaviest first, by groups of integrands with equally many.

    `log_f` numbers the modes of `start` in turn. The search can miss a mode.
    """
    count, kinds, dim = start.centre.shape
    peaks, chosen = _search(log_f, count * kinds, dim, most, tolerance, spacing)
    given, mass = np.zeros((len(peaks.z), start.given.shape[-1])), peaks.log_mass
    given[np.concatenate(chosen)] = np.repeat(
        start.given.reshape(count * kinds, -1), [len(each) for each in chosen], axis=0
    )
    if kinds > 1:
        together = (itertools.chain(*chosen[k * kinds : (k + 1) * kinds]) for k in range(count))
        chosen = [sorted(each, key=lambda peak: -mass[peak]) for each in together]
    sizes = np.array([len(each) for each in chosen])
    groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
    return [(group, Placement.of(*(each[[chosen[k] for k in group]] for each in (*peaks, given)))) for group in groups]


def follow_modes(log_f: LogFunction, start: Placement, tolerance: float, spacing: float = DIFFERENCE_STEP) -> Placement:
    """Climb from each of the modes of `start`, which `log_f` numbers in turn, to its own top."""
    dim, which = start.centre.shape[-1], np.arange(start.log_height.size)
    peaks = climb(log_f, which, start.centre.reshape(-1, dim), start.scale.reshape(-1, dim, dim), tolerance, spacing)
    found = [new.reshape(old.shape) for new, old in zip(peaks, start, strict=False)]
    stay = found[2] == -np.inf  # any placement is valid, if less precise
    for new, old in zip(found, start, strict=False):
        new[stay] = old[stay]
    return start._replace(centre=found[0], scale=found[1], log_height=found[2])


def nudge_modes(log_f: LogFunction, start: Placement) -> Placement:
    """One Newton step on wide differences. Unlike a climb, it is continuous in an integrand that has kinks."""
    dim, which = start.centre.shape[-1], np.arange(start.log_height.size)
    (points, slope, curvature), z, scale = (
        stencil(dim, WIDE_STEP),
        start.centre.reshape(-1, dim),
        start.scale.reshape(-1, dim, dim),
    )
    f = _with_prior(log_f, which, z[:, None] + points @ scale.swapaxes(1, 2))
    f = np.where(np.isfinite(f).all(axis=1, keepdims=True), f, -0.5 * (points**2).sum(axis=1))
    # In units of the present scale the curvature should be near 1; it is kept within reach of that.
    bend, axes = np.linalg.eigh(-(f @ curvature).reshape(-1, dim, dim))
    root = scale @ axes / np.sqrt(bend.clip(0.25, 16))[:, None]
    covariance, gradient = (
        root @ root.swapaxes(1, 2),
        np.linalg.solve(scale.swapaxes(1, 2), (f @ slope).clip(-3, 3)[..., None]),
    )
    centre = z + (covariance @ gradient)[..., 0]
    return start._replace(
        centre=centre.reshape(start.centre.shape), scale=lower_factor(root).reshape(start.scale.shape)
    )


def keep_pace(log_f: LogFunction, start: Placement, rows: int) -> Placement:
    """Each run of so many `rows` is of one integrand at nearby θ. The first stays, and the rest keep pace with it.

    It takes two steps, since the first measures the curvature where the mode no longer is.
    """
    nudged = nudge_modes(log_f, nudge_modes(log_f, start))
    first = start.take(slice(None, None, rows)).repeated(rows)
    own = nudged.take(slice(None, None, rows)).repeated(rows)
    change = nudged.scale @ np.linalg.inv(own.scale)
    centre = nudged.centre + (change @ (first.centre - own.centre)[..., None])[..., 0]
    return start._replace(centre=centre, scale=change @ first.scale)
