"""How an observation updates a normal belief about its location, for the Kalman filter."""

import math
from typing import NamedTuple

from ..model import Distribution, Exact, Gaussian
from ..model.censoring import Censored
from ..model.derivatives import finite_or_zero
from ..model.distributions import LOG_ROOT_TWO_PI, certain
from ..model.expression import ZERO, Expr, call, greatest, where

NEWTON_STEPS = 8  # a fixed number keeps the result smooth in the parameters
LEAST_HAZARD = 1e-12  # cumulative
SIDE_NODES, EVEN_WITHIN, REACH = 12, 3.0, 6.0  # to each side; in SDs of the updated belief; in those of the old one


class Update(NamedTuple):
    """With v the location's variance, its mean moves by ``v * pull`` and its variance by ``-v**2 * shrink``."""

    log_density: Expr
    pull: Expr
    shrink: Expr


def update(output: Distribution, y: Expr, variance: Expr) -> Update:
    """Exact for a normal observation, in its moments for a censored one, and otherwise Laplace's approximation."""
    output = output if variance is ZERO else output.smoothed()
    if isinstance(output, Gaussian):
        return _normal(output, y, variance)
    if variance is ZERO:
        return Update(output.log_density(y), ZERO, ZERO)
    if output.is_survival:
        return _survived(output, y, variance)
    if isinstance(output, Censored) and isinstance(output.whole, Gaussian):
        seen = output.widened(variance)
        first, second = map(finite_or_zero, seen.slopes(y))
        return Update(seen.log_density(y), first, -second)
    return _at_the_mode(output, y, variance)


def integrated_update(output: Distribution, y: Expr, variance: Expr) -> Update:
    """`update` with Laplace's approximation replaced by the moments themselves.

    The nodes of the trapezoid rule are close together at the mode, and spread out to cover the whole belief.
    """
    rough = update(output, y, variance)
    if variance is ZERO or isinstance(output.whole if isinstance(output, Censored) else output, Gaussian):
        return rough
    sd = call("sqrt", variance)
    near = EVEN_WITHIN * call("sqrt", call("maximum", 1 - variance * rough.shrink, 1e-12))
    end = call("log", REACH / near + call("hypot", 1, REACH / near))
    rises = [call("exp", end * (k / SIDE_NODES)) for k in range(-SIDE_NODES, SIDE_NODES + 1)]
    nodes = [sd * rough.pull + 0.5 * near * (rise - 1 / rise) for rise in rises]
    logs = [output.at(output.location + sd * u).log_density(y) - 0.5 * u * u for u in nodes]
    logs = [where(each == each, each, -math.inf) for each in logs]
    top = greatest(logs)
    weights = [call("exp", each - top) * (rise + 1 / rise) for each, rise in zip(logs, rises, strict=True)]
    total, first, second = (sum(w * u**k for w, u in zip(weights, nodes, strict=True)) for k in range(3))
    mean = first / total
    log_density = top + call("log", total * near * end * (0.5 / SIDE_NODES)) - LOG_ROOT_TWO_PI
    fine = Update(log_density, mean / sd, (1 - second / total + mean * mean) / variance)
    return Update(*(where((variance > 0) * (total > 0), one, other) for one, other in zip(fine, rough, strict=True)))


def _normal(output: Gaussian, y: Expr, variance: Expr) -> Update:
    value, log_slope = output.to_normal(y)
    total, residual = variance + output.sd * output.sd, value - output.location
    log_density = -0.5 * (residual * residual / total + call("log", total)) + (log_slope - LOG_ROOT_TWO_PI)
    if isinstance(output, Exact):
        log_density = where(total > 0, log_density, certain(value, output.location))
    precision = where(total > 0, 1 / total, 0)
    return Update(where(output.sd < 0, math.nan, log_density), precision * residual, precision)


def _survived(output: Distribution, y: Expr, variance: Expr) -> Update:
    """For a gamma belief with these moments. A normal one admits negative hazards, and so chances far above 1."""
    mean = call("maximum", output.location, LEAST_HAZARD)
    dispersion, total = call("maximum", variance / mean, LEAST_HAZARD), mean + variance
    log_survival = -mean * call("log1p", dispersion) / dispersion
    return Update(output.at(ZERO).log_density(y) + log_survival, -mean / total, (mean + total) / total / total)


def _at_the_mode(output: Distribution, y: Expr, variance: Expr) -> Update:
    pull, moved = ZERO, output
    for _ in range(NEWTON_STEPS):
        step = finite_or_zero((moved.slopes(y)[0] - pull) / (1 + variance * moved.information(y)[0][1]))
        pull += step / call("hypot", 1, step * variance * (1 / output.stride))
        moved = output.at(output.location + variance * pull)
    information = finite_or_zero(moved.information(y)[0][1])
    log_density = moved.log_density(y) - 0.5 * (variance * pull * pull + call("log1p", variance * information))
    return Update(log_density, pull, information / (1 + variance * information))
