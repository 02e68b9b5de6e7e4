"""Logarithms of tail probabilities, accurate where the probabilities themselves would underflow.

They serve censored observations only, so unlike `maths` they may branch and loop. The series and
continued fractions are those of the NIST Digital Library of Mathematical Functions, 7.12, 8.7, 8.9 and 8.17.
"""

import math

from .jit import helper
from .maths import INF, NAN
from .special import log_rising

MOST_TERMS = 100_000  # about the root of the largest count is needed
PRECISION, TINY = 1e-15, 1e-300


@helper
def log_ndtr(z: float) -> float:
    if z > 0:
        return math.log1p(-0.5 * math.erfc(z / math.sqrt(2)))
    if not z < -30:
        return math.log(0.5 * math.erfc(-z / math.sqrt(2)))
    q = 1 / (z * z)
    series = -q * (1 - 3 * q * (1 - 5 * q * (1 - 7 * q * (1 - 9 * q))))
    return -0.5 * (z * z + math.log(2 * math.pi)) - math.log(-z) + math.log1p(series)


@helper
def _complement(log_p: float) -> float:
    return math.log1p(-math.exp(log_p)) if log_p < -0.7 else math.log(-math.expm1(log_p))


@helper
def _lentz(c: float, d: float, numerator: float, denominator: float) -> tuple[float, float]:
    """One more term of a continued fraction, whose value it multiplies by the product of the two results."""
    c, d = denominator + numerator / c, denominator + numerator * d
    return c if abs(c) > TINY else TINY, 1 / (d if abs(d) > TINY else TINY)


@helper
def _log_beta_fraction(a: float, b: float, logit: float) -> float:
    log_x, log_rest = (min(logit, 0.0), min(-logit, 0.0))
    shared = math.log1p(math.exp(-abs(logit)))
    x, c, d, fraction = math.exp(log_x - shared), 1.0, 0.0, 1.0
    small, large = min(a, b), max(a, b)
    log_beta = math.lgamma(small) - log_rising(large, small) - small * math.log(large)
    for m in range(MOST_TERMS):
        c, d = _lentz(c, d, -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)), 1.0)
        odd = c * d
        c, d = _lentz(c, d, (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)), 1.0)
        fraction *= odd * c * d
        if not abs(odd * c * d - 1) > PRECISION:
            return a * (log_x - shared) + b * (log_rest - shared) - log_beta - math.log(a * fraction)
    return NAN


@helper
def log_betainc(a: float, b: float, logit: float) -> float:
    """The regularised incomplete beta function at ``expit(logit)``."""
    if not (a > 0 and b > 0):
        return 0.0 if a == 0 else -INF if b == 0 else NAN
    if logit < math.log((a + 1) / (b + 1)):
        return _log_beta_fraction(a, b, logit)
    return _complement(_log_beta_fraction(b, a, -logit))


@helper
def log_stdtr(df: float, z: float) -> float:
    """Student's distribution function."""
    log_tail = log_betainc(0.5 * df, 0.5, math.log(df) - 2 * math.log(abs(z))) - math.log(2)
    return log_tail if z < 0 else _complement(log_tail)


@helper
def _log_gamma_tail(a: float, log_x: float) -> float:
    """Below x if x < a + 1, else above it."""
    x = math.exp(log_x)
    if x == INF:
        return -INF
    front = a * log_x - x - math.lgamma(a)
    if x < a + 1:
        total = term = 1 / a
        for n in range(1, MOST_TERMS):
            term *= x / (a + n)
            total += term
            if term < PRECISION * total:
                return front + math.log(total)
        return NAN
    c = fraction = x + 1 - a
    d = 0.0
    for n in range(1, MOST_TERMS):
        c, d = _lentz(c, d, n * (a - n), x + 2 * n + 1 - a)
        fraction *= c * d
        if not abs(c * d - 1) > PRECISION:
            return front - math.log(fraction)
    return NAN


@helper
def log_gammainc(a: float, log_x: float) -> float:
    tail = _log_gamma_tail(a, log_x)
    return tail if math.exp(log_x) < a + 1 else _complement(tail)


@helper
def log_gammaincc(a: float, log_x: float) -> float:
    tail = _log_gamma_tail(a, log_x)
    return _complement(tail) if math.exp(log_x) < a + 1 else tail
