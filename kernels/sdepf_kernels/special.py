"""Sines, error functions and log Γ without calls or branches, like those of `maths`. Most series are Chebyshev fits."""

import math

import numpy as np

from .jit import bits64, from_bits64, inline, select
from .maths import NAN, ROUNDER, exp, four_terms, log, log1p, six_terms

U = np.uint64
# π / 2 in parts of 26 bits, whose products with up to 2**27 quarter turns are exact. Beyond that, the error is
# as if the argument's last bit were wrong.
QUARTER_TURN = (1.5707963109016418, 1.5893254712295857e-08, 6.123233932053594e-17, 6.36831716351095e-25)
SINE = (
    -0.16666666666666666, 0.008333333333330925, -0.00019841269836722418, 2.755731608381636e-06,
    -2.5051127944014188e-08, 1.5917848524808262e-10,
)  # fmt: skip
COSINE = (
    0.041666666666666664, -0.0013888888888887382, 2.480158729874307e-05, -2.7557317260008837e-07,
    2.0876143827993133e-09, -1.1382456778061306e-11,
)  # fmt: skip
# erf(x) / x in x², for x up to 1/2.
ERF = (
    1.1283791670955126, -0.3761263890318375, 0.1128379167095487, -0.02686617064499972, 0.0052239776220169365,
    -0.0008548326510724796, 0.00012055286202005714, -1.4923003368152099e-05, 1.637123442577e-06,
    -1.462091340945175e-07,
)  # fmt: skip
# (x + 1/2) exp(x²) erfc(x) in (x - 4) / (x + 4), for x from 0 to 28.
TAIL = (
    0.6164975593127763, -0.06981055842028128, 0.007689826051303066, 0.03404852712735106, -0.050519533017790316,
    0.04686641749899231, -0.033165182913646396, 0.01858375777121038, -0.008098866947979927, 0.0025159849761645764,
    -0.00037888715308466854, -9.962834820212812e-05, 7.531283570684716e-05, -1.2199304676756453e-05,
    -5.616043011702367e-06, 2.853413737534132e-06, 1.5497201005415773e-07, -4.093831281457893e-07,
    2.9416153164572175e-08, 5.0906237375749856e-08, -4.728135762457846e-09, -4.453104331967311e-09,
)  # fmt: skip
# Stirling's series in 1 / x², which is good to rounding from x = 8 on.
STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


@inline
def _turned_sine(x: float, quarter_turns: float) -> float:
    """sin(x + quarter_turns π / 2)."""
    shifted = x * (2 / math.pi) + ROUNDER
    k = shifted - ROUNDER
    r = x - k * QUARTER_TURN[0] - k * QUARTER_TURN[1] - k * QUARTER_TURN[2] - k * QUARTER_TURN[3]
    r = select(abs(r) <= 1.0, r, select(abs(x) < math.inf, 0.0, NAN))  # from 2**50 on, x has no phase left
    q = r * r
    sine = r + r * q * six_terms(SINE, q)
    cosine = 1.0 + q * (q * six_terms(COSINE, q) - 0.5)
    quadrant = bits64(shifted + quarter_turns)
    value = select((quadrant & U(1)) == U(0), sine, cosine)
    return from_bits64(bits64(value) ^ ((quadrant & U(2)) << U(62)))


@inline
def sin(x: float) -> float:
    return _turned_sine(x, 0.0)


@inline
def cos(x: float) -> float:
    return _turned_sine(x, 1.0)


@inline
def _tail(x: float) -> float:
    """erfc(|x|)."""
    x = select(abs(x) > 28.0, 28.0, abs(x))
    t = (x - 4.0) / (x + 4.0)
    t6 = (t * t * t) * (t * t * t)
    high = six_terms(TAIL[12:18], t) + t6 * four_terms(TAIL[18:], t)
    series = six_terms(TAIL[:6], t) + t6 * (six_terms(TAIL[6:12], t) + t6 * high)
    # Rounding x² would cost x² ulp, so its leading bits are squared exactly.
    leading = from_bits64(bits64(x) & U(0xFFFFFFFFF8000000))
    rest = (leading - x) * (leading + x)
    return series / (x + 0.5) * (1.0 + rest * (1.0 + rest * (0.5 + rest * (1 / 6)))) * exp(-leading * leading)


@inline
def erf(x: float) -> float:
    q = x * x
    near_zero = x * (six_terms(ERF[:6], q) + (q * q * q) * (q * q * q) * four_terms(ERF[6:], q))
    return select(q < 0.25, near_zero, math.copysign(1.0 - _tail(x), x))


@inline
def erfc(x: float) -> float:
    tail = _tail(x)
    return select(x < 0.0, 2.0 - tail, tail)


@inline
def _beyond_stirling(x: float) -> float:
    """log Γ(x) - (x - 1/2) log(x + 8) + x, by the series at x + 8 and eight steps down from there."""
    r = 1 / (x + 8.0)
    q = r * r
    series = r * (STIRLING[0] + q * six_terms(STIRLING[1:], q))
    near = (x * r) * ((x + 1.0) * r) * (((x + 2.0) * r) * ((x + 3.0) * r))
    far = (1.0 - 4.0 * r) * (1.0 - 3.0 * r) * ((1.0 - 2.0 * r) * (1.0 - r))
    return series + (0.5 * math.log(2 * math.pi) - 8.0) - log(near * far)


@inline
def gammaln(x: float) -> float:
    """log |Γ(x)|. Near its zeros the error is absolute, about 1e-14."""
    y = select(x < 0.0, 1.0 - x, x)
    value = (y - 0.5) * log(y + 8.0) - y + _beyond_stirling(y)
    reflected = log(math.pi / abs(sin(math.pi * (x - np.rint(x))))) - value
    value = select((x == 1.0) | (x == 2.0), 0.0, select(x < 0.0, reflected, value))
    return select(abs(x) == math.inf, x, value)


@inline
def log_rising(a: float, n: float) -> float:
    """log Γ(a + n) - log Γ(a) - n log a, without the cancellation that a large `a` would bring."""
    leading = (a + n - 0.5) * log1p(n / (a + 8.0)) + n * (log1p(8.0 / a) - 1.0)
    return select(a > 0.0, leading + (_beyond_stirling(a + n) - _beyond_stirling(a)), NAN)
