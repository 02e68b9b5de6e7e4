"""The extended Kalman filter, written as a noise-free program whose states are a mean and a covariance.

It linearises the same discrete steps that the particles take, x' = F(x, ε) ≈ F(m, 0) + A (x - m) + B ε,
so it is exact for that chain when the model is linear and Gaussian. Working on expressions keeps the
zeros of A and of the covariance out of the compiled code.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..model import Distribution, Gaussian, Model
from ..model.derivatives import jacobian
from ..model.expression import ONE, ZERO, Expr, call, expression, where
from ..model.operations import PARTIAL
from ..model.tracing import flatten
from ..model.walks import nodes_of, substitute
from .doubling import exact_transition
from .equations import Assignments, Equations, Events, assign, by_target, kept, transitions, unless_lost, with_inputs
from .matrices import product
from .schemes import EULER, Scheme
from .starts import parameter_count, settling
from .symbols import DENSITY, LAST, VALUE, all_finite, linear_in_noise, random_states, safe, symbols
from .updates import Update, integrated_update, update


def _shifted_within_domain(model: Model, x: list[Any], shift: Any) -> list[Expr]:
    """x + shift, eased off smoothly past half the way to 0 if the model cannot cross 0."""
    fragile = nodes_of(flatten([model.drift, model.diffusion, model.outputs]), *PARTIAL)
    shifted = []
    for old, by in zip(x, shift, strict=True):
        # Each state is judged alone, or one that nears its edge would make the others' shifts jump.
        own = [node for node in fragile if any(each is old for each in nodes_of([node], "state"))]
        may_cross = ONE if model.observes_exactly else all_finite(substitute(own, {old: -old}))
        is_eased = where(may_cross, 0, by * old < -0.5 * old * old)
        shifted.append(where(is_eased, -old * old / (4 * where(is_eased, by, 1)), old + by))
    return shifted


@functools.lru_cache(maxsize=16)
def _entries(model: Model) -> tuple[list[int], list[tuple[int, int]]]:
    """The states that noise reaches, and the entries of the covariance that the program holds."""
    random = random_states(*transitions(model, EULER)[:2])
    return random, [(i, i) for i in range(len(model.states))] + list(itertools.combinations(random, 2))


def moment_rows(model: Model) -> tuple[list[int], np.ndarray]:
    """The states that noise reaches; and the rows of the first and last one's means and covariances 00, 01, 11."""
    (random, entries), n = _entries(model), len(model.states)
    i, j = (random[0], random[-1]) if random else (0, 0)
    return random, np.array([i, j, n + i, n + entries.index((i, j)) if random else 0, n + j])


def linear_step(
    model: Model, scheme: Scheme, varied: list[int], free_row: int
) -> tuple[list[Expr], np.ndarray, np.ndarray, Assignments]:
    """F(m, 0), A in the columns of the `varied` states, and B Bᵀ; and what is carried from the `free_row` on."""
    x = symbols("state", len(model.states))
    if scheme.is_exact:
        infused, boluses = with_inputs(model)
        a, offset, noise, carried = exact_transition(infused, free_row)
        return list(product(a, x) + offset + boluses), a, noise, carried
    # LAST leaves out terms in ε² whose mean is 0, but not their value at ε = 0.
    mean, b = linear_in_noise(substitute(transitions(model, scheme)[1], {LAST: ONE}))
    a = np.zeros((len(x), len(x)), object)
    a[:, varied] = safe(jacobian(mean, [x[i] for i in varied]))
    return mean, a, product(safe(b), safe(b).T, symmetric=True), {}


def _equations(
    model: Model, scheme: Scheme, report: Callable[[Any, Expr, Update], list[Expr]], update: Callable = update
) -> Equations:
    n, (random, entries) = len(model.states), _entries(model)
    start, _, dose = transitions(model, scheme)
    targets = symbols("state", n + len(entries))
    x, cov = targets[:n], np.zeros((n, n), object)
    for (i, j), symbol in zip(entries, targets[n:], strict=True):
        cov[i, j] = cov[j, i] = symbol if i in random else ZERO

    def moments(mean: Sequence[Expr], covariance: np.ndarray) -> Assignments:
        return assign(targets, [*mean, *(covariance[entry] for entry in entries)])

    first_mean, first_b = linear_in_noise(start)
    next_mean, a, noise, carried = linear_step(model, scheme, random, len(targets))

    def observing(output: Distribution) -> Assignments:
        slope = safe(jacobian([output.location], x))[0]
        cross = product(cov, slope)
        spread = expression(slope @ cross)
        log_density, pull, shrink = updated = update(output, VALUE, spread)
        return (
            moments(_shifted_within_domain(model, x, cross * pull), cov - np.outer(cross * shrink, cross))
            | assign(symbols("state", 2, len(targets) + len(carried)), report(output, spread, updated))
            | {DENSITY: unless_lost(model, log_density)}
        )

    cases = [observing(each) for each in model.outputs.values()]
    events = Events(
        start=moments(first_mean, product(safe(first_b), safe(first_b).T, symmetric=True)),
        step=moments(next_mean, product(a, cov, a.T, symmetric=True) + noise) | carried,
        dose=moments(dose, cov * np.outer(kept(model), kept(model))),
        observe={target: by_target(case[target] for case in cases) for target in cases[0]},
    )
    return Equations(len(targets) + len(carried) + 2, parameter_count(model), events)


def _filtered_location(output: Distribution, variance: Expr, by: Update) -> list[Expr]:
    return [output.location + variance * by.pull, variance * (1 - variance * by.shrink)]


def moment_equations(model: Model, scheme: Scheme) -> Equations:
    """Its states are the mean, the variance of each state, the covariances that can be non-zero, and last
    the filtered mean and variance of the observation's location."""
    return _equations(model, scheme, _filtered_location)


def probed_equations(model: Model, scheme: Scheme) -> Equations:
    """The same, for differentiating. With steady states it has a last parameter, k, which is usually 0.

    If not, a dose's log-density is the k-th of the moments of a steady state, as they are just before it.
    """
    equations = moment_equations(model, scheme)
    if not model.steady_states:
        return equations
    layout, entries, k = settling(model), _entries(model)[1], Expr("parameter", label=equations.parameters)
    rows = layout.states + [len(model.states) + entries.index(each) for each in layout.entries]
    probed = sum((where(call("equal", k, j), Expr("state", label=row), 0) for j, row in enumerate(rows, 1)), ZERO)
    events = equations.particle._replace(dose=equations.particle.dose | {DENSITY: probed})
    return replace(equations, parameters=equations.parameters + 1, particle=events)


def cell_equations(model: Model, scheme: Scheme) -> Equations:
    """The same for the cells of a grid, where no approximation may outlast the cell's size."""
    return _equations(model, scheme, _filtered_location, integrated_update)


def _prediction(output: Distribution, variance: Expr, _: Update) -> list[Expr]:
    mean, own_variance = output.moments(VALUE)[1:]
    return [mean, variance + own_variance]


def prediction_equations(model: Model, scheme: Scheme) -> Equations:
    """The same, but with an observation's mean and variance given the earlier ones last: see `Distribution.moments`."""
    return _equations(model, scheme, _prediction)


def _innovation(output: Distribution, variance: Expr, _: Update) -> list[Expr]:
    if not isinstance(output, Gaussian):
        return [expression(math.nan)] * 2
    return [output.to_normal(VALUE)[0] - output.location, variance + output.sd**2]


def innovation_equations(model: Model, scheme: Scheme) -> Equations:
    """The same, but with a normal observation's error of prediction and its variance last."""
    return _equations(model, scheme, _innovation)


def forecast_equations(model: Model, scheme: Scheme) -> Equations:
    """The same moments with nothing observed."""
    equations = moment_equations(model, scheme)
    return replace(equations, particle=equations.particle._replace(observe={DENSITY: ZERO}))
