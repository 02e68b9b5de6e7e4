"""The equations of a steady state: the fixed point x of one dosing interval's map Φ, and the covariance around it.

Steps carry the mean, its derivative T in the interval's first states, and the covariance Q that the noise adds. The
dose event then takes a Newton step, and the observation event doubles the number of intervals in ``Σ Tᵏ Q Tᵏᵀ``.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from ..model import Model
from ..model.expression import ONE, ZERO, Expr, call, expression, greatest, where
from .equations import Assignments, Equations, Events, assign, transitions
from .matrices import Elimination, identity, product, vector
from .moments import linear_step
from .schemes import Scheme
from .starts import settling
from .symbols import all_finite, linear_in_noise, symbols

NEAR, SETTLED = 1e-2, 1e-6  # relative changes: where plain intervals show where they lead; and where Newton's have
ROUNDING = 1e-11  # a change after which no round is needed
TRACE = 1e-6  # of the largest that a state has been: all that counts of one that is washed out
LEAK = 1e-9  # keeps a state that has no steady state finite


class Steady(NamedTuple):
    """What the program gives, in this order. Matrices are flat, over the states that settle."""

    mean: Any
    moving: Any
    slope: Any  # T
    lasting: Any  # T to a high power
    added: Any  # the covariance


def _newton(guess: np.ndarray, image: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """From the guess's image under Φ, shortened so that no state loses its sign: it may be an amount."""
    onward = Elimination(identity(len(guess)) * (1 + LEAK) - slope).solve(product(slope, image - guess))
    overshoots = [
        where((old * now >= 0) & (by / now < -1 - TRACE), -by / now / 0.9, 1)
        for old, now, by in zip(guess, image, onward, strict=True)
    ]
    return image + onward / greatest(
        [ONE, *(where(now == 0, 1, each) for now, each in zip(image, overshoots, strict=True))]
    )


def steady_equations(model: Model, scheme: Scheme) -> Equations:
    """A lane that has settled keeps its answer, so that it does not depend on the others.

    Its parameters are followed by a guess at the states that settle, or by NaN.
    """
    own, random = settling(model)
    size, rows = len(own), (Expr("state", label=k) for k in itertools.count())

    def taken(*shape: int) -> np.ndarray:
        return vector(itertools.islice(rows, int(np.prod(shape)))).reshape(shape)

    def matrix() -> np.ndarray:
        return taken(size, size)

    def covariance() -> np.ndarray:
        return taken(len(random), len(random))

    x = taken(len(model.states))
    found = Steady(taken(size), taken(1), matrix(), matrix(), covariance())
    slope, added, peak = matrix(), covariance(), taken(size)
    mean, a, noise, carried = linear_step(model, scheme, own, free_row := next(rows).label)
    plain_left, moving = symbols("state", 2, free_row + len(carried))
    among = np.ix_(*[[own.index(k) for k in random]] * 2)

    def changes(*pairs: tuple[Any, Any]) -> Assignments:
        return {
            old: expression(new)
            for targets, values in pairs
            for old, new in zip(np.ravel(targets), np.ravel(values), strict=True)
        }

    def afresh(states: np.ndarray) -> Assignments:
        return changes((x[own], states), (slope, identity(size)), (added, np.zeros(added.shape)))

    first = vector(linear_in_noise(transitions(model, scheme)[0])[0])
    is_guessed = all_finite(guess := symbols("parameter", size, model.population.width))
    first[own] = call("where", is_guessed, vector(guess), first[own])
    start = assign(x, first) | afresh(first[own]) | changes((found.mean, first[own]), (peak, abs(first[own])))
    last_rounds = 1 + bool(random)  # from a settled change on: the covariance lags a step, and must be smooth
    start[moving] = expression(last_rounds)

    a = a[np.ix_(own, own)]
    spread = product(a[among], added, a[among].T, symmetric=True) + noise[np.ix_(random, random)]
    step = assign(x, mean) | changes((slope, product(a, slope)), (added, spread)) | carried

    new = call("where", plain_left > 0, x[own], _newton(found.mean, x[own], slope))
    new_peak = call("maximum", peak, abs(x[own]))
    change = greatest([ZERO, *(abs(new - found.mean) / (abs(new) + TRACE * new_peak + 1e-300))])
    # A plain interval's change says little of the distance left, if the states are slow.
    rounds = where((change > SETTLED) | (plain_left > 0), last_rounds, (moving - 1) * (change > ROUNDING))
    results = changes(
        (found.mean, new), (found.slope, slope), (found.lasting, slope), (found.added, added), (peak, new_peak)
    )
    results |= dict.fromkeys([moving, found.moving[0]], rounds)
    dose = {old: where(moving, value, old) for old, value in results.items()}
    dose |= afresh(vector(dose[each] for each in found.mean)) | {plain_left: where(change > NEAR, plain_left - 1, 0)}

    moved = found.lasting[among]
    observe = changes(
        (found.lasting, product(found.lasting, found.lasting)),
        (found.added, found.added + product(moved, found.added, moved.T, symmetric=True)),
    )
    return Equations(moving.label + 1, model.population.width + size, Events(start, step, dose, observe))
