"""The extended Kalman filter, written as a noise-free program whose states are a mean and a covariance.

It linearises the same discrete steps that the particles take, x' = F(x, ε) ≈ F(m, 0) + A (x - m) + B ε,
so it is exact for that chain when the model is linear and Gaussian. Working on expressions keeps the
zeros of A and of the covariance out of the compiled code.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..model import Model
from ..model.derivatives import finite_or_zero, jacobian
from ..model.distributions import LOG_ROOT_TWO_PI
from ..model.expression import ZERO, Expr, expression, in_order, labels, substitute, where
from ..model.tracing import flatten
from .equations import VALUE, Equations, all_finite, particle_equations, symbols

_safe = np.frompyfunc(finite_or_zero, 1, 1)


def _linearise(new: Sequence[Expr], x: Sequence[Expr]) -> tuple[list[Expr], np.ndarray, np.ndarray]:
    """F(m, 0), A and B."""
    noise = [Expr("noise", label=label) for label in labels(new, "noise")]
    quiet = dict.fromkeys(noise, ZERO)
    mean = substitute(new, quiet)
    loading = jacobian(new, noise)
    loading.flat[:] = substitute(loading.flat, quiet)
    return mean, _safe(jacobian(mean, x)), _safe(loading)


def _random_states(a: np.ndarray, *loadings: np.ndarray) -> list[int]:
    """The states that noise can reach."""
    reached = {i for b in loadings for i, row in enumerate(b) if any(each is not ZERO for each in row)}
    for _ in a:
        reached |= {i for i, row in enumerate(a) if any(row[j] is not ZERO for j in reached)}
    return sorted(reached)


def _shifted_within_domain(model: Model, x: list[Expr], shift: Any) -> list[Expr]:
    """x + shift, but applied as a factor to a state that would cross 0 out of the model's domain."""
    moved = [each + by for each, by in zip(x, shift, strict=True)]
    functions = flatten([model.drift, model.diffusion, model.observation])
    fragile = [node for node in in_order(functions) if node.op in ("log", "sqrt", "power")]
    inside = all_finite(substitute([node for node in fragile if labels([node], "state")], dict(zip(x, moved, strict=True))))
    return [
        where(inside, new, where(old * new > 0, new, old * np.exp(by / old))) if by is not ZERO else old
        for old, new, by in zip(x, moved, shift, strict=True)
    ]


def moment_equations(model: Model, scheme: str) -> Equations:
    """Its states are the mean, the variance of each state, then the covariances that can be non-zero."""
    particle, n = particle_equations(model, scheme), len(model.states)
    x = symbols("state", n)
    first_mean, _, first_b = _linearise(particle.start, x)
    next_mean, a, b = _linearise(particle.step, x)

    random = _random_states(a, first_b, b)
    entries = [(i, i) for i in range(n)] + list(itertools.combinations(random, 2))
    cov = np.zeros((n, n), object)
    for (i, j), symbol in zip(entries, symbols("state", n + len(entries))[n:], strict=True):
        cov[i, j] = cov[j, i] = symbol if i in random else ZERO

    def moments(mean: Sequence[Expr], covariance: np.ndarray) -> list[Expr]:
        return [*mean, *(expression(covariance[entry]) for entry in entries)]

    seen = model.observation
    value, log_slope = seen.to_normal(VALUE)
    slope = _safe(jacobian([seen.location], x))[0]
    cross = cov @ slope
    variance = slope @ cross + seen.sd * seen.sd
    residual, gain = value - seen.location, cross * (1 / variance)
    log_density = -0.5 * (residual * residual / variance + np.log(variance)) + (log_slope - LOG_ROOT_TWO_PI)

    return Equations(
        start=moments(first_mean, first_b @ first_b.T),
        step=moments(next_mean, a @ cov @ a.T + b @ b.T),
        dose=moments(particle.dose, cov),
        observe=moments(_shifted_within_domain(model, x, gain * residual), cov - np.outer(gain, cross)),
        log_density=where(all_finite(x) & (seen.sd >= 0), log_density, math.nan),
        parameters=particle.parameters,
    )


def forecast_equations(model: Model, scheme: str) -> Equations:
    """The same moments with nothing observed."""
    equations = moment_equations(model, scheme)
    return replace(equations, observe=symbols("state", len(equations.start)), log_density=ZERO)
