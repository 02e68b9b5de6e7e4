"""Elementary functions without calls or branches, since either stops a loop from vectorising.

All follow NumPy at zero, infinity, NaN, overflow and underflow. `power` loses about
``|y log x|`` ulp; the others are within a few ulp.
"""

import math

import numpy as np

from .jit import bits64, from_bits64, inline, select

U = np.uint64
INF, NAN = math.inf, math.nan
# log 2 in two parts, the first short enough that its product with an exponent is exact.
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
LOG2_E = 1 / math.log(2)
# Adding this rounds to a whole number and leaves that number in the low bits.
ROUNDER = 1.5 * 2.0**52
ROOT_HALF_BITS = U(np.float64(math.sqrt(0.5)).view(U))
ONE_BITS = U(1023 << 52)
SMALLEST_NORMAL = 2.0**-1022


@inline
def six_terms(c: tuple[float, ...], q: float) -> float:
    return (c[0] + q * c[1]) + (q * q) * ((c[2] + q * c[3]) + (q * q) * (c[4] + q * c[5]))


@inline
def four_terms(c: tuple[float, ...], q: float) -> float:
    return (c[0] + q * c[1]) + (q * q) * (c[2] + q * c[3])


@inline
def _expm1_near_zero(r: float) -> float:
    """exp(r) - 1 for |r| <= log(2) / 2: a Chebyshev fit, grouped to shorten the dependency chain."""
    q = r * r
    low = (0.5000000000000001 + r * 0.16666666666666669) + q * (0.04166666666662413 + r * 0.008333333333330062)
    middle = (0.0013888888917213717 + r * 0.00019841269863053618) + q * (
        2.4801521295954376e-05 + r * 2.7557268459997064e-06
    )
    high = 2.7620088445409746e-07 + r * 2.510038549551032e-08
    return r + q * (low + (q * q) * (middle + (q * q) * high))


@inline
def exp(x: float) -> float:
    x = select(x > 720.0, 720.0, x)
    x = select(x < -760.0, -760.0, x)
    shifted = x * LOG2_E + (ROUNDER + 2046.0)
    k = shifted - (ROUNDER + 2046.0)
    excess = _expm1_near_zero(x - k * LN2_HIGH - k * LN2_LOW)
    # 2**k as two factors, so that overflow and gradual underflow happen in the product.
    exponents = bits64(shifted)
    half = exponents >> U(1)
    scale = from_bits64(half << U(52))
    return (scale + scale * excess) * from_bits64((exponents - half) << U(52))


@inline
def log(x: float) -> float:
    tiny = x < SMALLEST_NORMAL
    # x = 2**k * (1 + f), with 1 + f between 1 / sqrt(2) and sqrt(2).
    bits = bits64(select(tiny, x * 2.0**54, x)) + (ONE_BITS - ROOT_HALF_BITS)
    k = from_bits64((bits >> U(52)) | bits64(ROUNDER)) - select(tiny, ROUNDER + 1077.0, ROUNDER + 1023.0)
    f = from_bits64((bits & U(2**52 - 1)) + ROOT_HALF_BITS) - 1.0
    # log(1 + f) = 2 atanh(s) = f - s (f - series); the series is a Chebyshev fit.
    s = f / (2.0 + f)
    q = s * s
    low = (0.666666666666667 + q * 0.39999999999899444) + (q * q) * (0.2857142862600327 + q * 0.22222211130259878)
    high = (0.18182889455674947 + q * 0.15331710618210773) + (q * q) * 0.14616585424888623
    series = q * (low + (q * q) * (q * q) * high)
    value = k * LN2_HIGH + (f - (s * (f - series) - k * LN2_LOW))
    return select(x > 0.0, select(x < INF, value, x), select(x == 0.0, -INF, NAN))


@inline
def expm1(x: float) -> float:
    return select(abs(x) < 0.34, _expm1_near_zero(x), exp(x) - 1.0)


@inline
def log1p(x: float) -> float:
    rounded = 1.0 + x
    correction = (x - (rounded - 1.0)) / rounded
    return log(rounded) + select(abs(correction) < 1.0, correction, 0.0)


@inline
def power(x: float, y: float) -> float:
    size = select((y == 0.0) | (abs(x) == 1.0), 1.0, exp(y * log(abs(x))))
    whole = np.floor(y) == y
    odd = whole & (np.floor(0.5 * y) != 0.5 * y)
    return select(x < 0.0, select(whole | (x == -INF), select(odd, -size, size), NAN), size)


@inline
def tanh(x: float) -> float:
    m = expm1(-2.0 * abs(x))
    return math.copysign(m / (2.0 + m), x)


@inline
def maximum(x: float, y: float) -> float:
    return select((x > y) | (x != x), x, y)


@inline
def minimum(x: float, y: float) -> float:
    return select((x < y) | (x != x), x, y)
