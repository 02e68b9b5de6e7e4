"""Counts and gamma variates as rising functions of a standard normal z, so that they can be replayed like any noise."""

import math

import numpy as np

from .jit import helper, inline, select
from .maths import NAN, exp, four_terms, maximum, six_terms
from .tails import log_gammainc, log_gammaincc, log_ndtr

SEARCHED = 12  # counts under this are exact
NEVER_SMALL = 100.0  # a mean at which no count is among them. Far beyond it, the search overflows.
LEAST_LOG = -700.0  # of a probability that a search can start from
MOST_ROUNDS = 60
# exp(z² / 2) Φ(-z) / t in t = 4 / (4 + z), for z from 0 to 10: a Chebyshev fit.
NORMAL_TAIL = (
    0.09977752699338319, 0.09898639803517144, 0.09925859324652747, 0.056271924231729525, 0.12807034315212978,
    -0.058219361232788355, 0.10754169035036487, -0.00380579688094418, -0.04058798744624893, 0.012706671640872505,
)  # fmt: skip


@inline
def _chance_below(z: float) -> float:
    """Φ(z), with either tail good to 5e-9 of itself: finer than the noise, and cheaper than `special.erfc`."""
    t = 4.0 / (4.0 + abs(z))
    series = four_terms(NORMAL_TAIL[:4], t) + (t * t) * (t * t) * six_terms(NORMAL_TAIL[4:], t)
    tail = t * series * exp(-0.5 * z * z)
    return select(z < 0.0, tail, 1.0 - tail)


@inline
def _passed_of_four(goal: float, total: float, term: float, mean: float, k: float) -> tuple[float, float, float]:
    """How many of the next four partial sums of exp(mean) are under the `goal`; then the last sum, and the next term.

    `total` is the sum before the k-th `term`.
    """
    square = mean * mean
    a = total + term
    b = a + (term * mean) * (1 / (k + 1))
    c = b + (term * square) * (1 / ((k + 1) * (k + 2)))
    d = c + (term * (square * mean)) * (1 / ((k + 1) * (k + 2) * (k + 3)))
    early = select(a < goal, 1.0, 0.0) + select(b < goal, 1.0, 0.0)
    late = select(c < goal, 1.0, 0.0) + select(d < goal, 1.0, 0.0)
    return early + late, d, term * (square * square * (1 / ((k + 1) * (k + 2) * (k + 3) * (k + 4))))


@inline
def poisson(z: float, mean: float) -> float:
    """Without branches. Larger counts come from the Cornish-Fisher series, which is off in under 1 draw in 2,000."""
    goal = _chance_below(z) * exp(mean)
    first, total, term = _passed_of_four(goal, 0.0, 1.0, mean, 0.0)
    second, total, term = _passed_of_four(goal, total, term, mean, 4.0)
    found = first + second + _passed_of_four(goal, total, term, mean, 8.0)[0]
    root, q = math.sqrt(maximum(mean, 1.0)), z * z
    inverse = 1 / root
    small = inverse * (z * (-1 / 36 - q * (1 / 72)) + inverse * (-8 / 405 + q * (7 / 810 + q * (1 / 270))))
    large = np.floor(mean + root * z + (1 / 3 + q * (1 / 6)) + small)
    return select(
        mean >= 0, select((found < SEARCHED) & (mean < NEVER_SMALL), found, maximum(large, float(SEARCHED))), NAN
    )


@helper
def count(z: float, mean: float, excess: float) -> float:
    """With the variance ``mean * (1 + excess)``: binomial, Poisson or negative binomial, by the sign of `excess`."""
    if not (mean >= 0 and excess >= -1):
        return NAN
    if mean == 0 or excess == -1:
        return np.rint(mean)
    log_none = -mean * (math.log1p(excess) / excess if excess else 1.0)
    if log_none < LEAST_LOG:
        return max(np.rint(mean + math.sqrt(mean * (1 + excess)) * z + (1 + 2 * excess) * (z * z - 1) / 6), 0.0)
    found, term = 0.0, math.exp(log_none)
    left = 0.5 * math.erfc(z * -math.sqrt(0.5)) - term
    while left > 0 and (found < mean or term > 1e-17):
        term *= (mean + excess * found) / ((1 + excess) * (found + 1))
        found, left = found + 1, left - term
    return found


@helper
def gamma(z: float, shape: float) -> float:
    """With a scale of 1, by Newton's method on the logarithm of the nearer tail."""
    if not shape > 0:
        return 0.0 if shape == 0 else NAN
    wanted, cube_root = log_ndtr(-abs(z)), 1 - 1 / (9 * shape) + z / (3 * math.sqrt(shape))
    log_x = math.log(shape * cube_root**3) if cube_root > 0.1 else (log_ndtr(z) + math.lgamma(shape + 1)) / shape
    for _ in range(MOST_ROUNDS if shape < 1e6 else 0):
        tail = log_gammainc(shape, log_x) if z < 0 else log_gammaincc(shape, log_x)
        step = (wanted - tail) * math.exp(tail + math.exp(log_x) + math.lgamma(shape) - shape * log_x)
        log_x += step if z < 0 else min(-step, 1.0)
        if abs(step) < 1e-5:
            break
    return math.exp(log_x)
