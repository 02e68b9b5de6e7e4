"""The states at the start of a period: the model's own, or a steady state that has been worked out beforehand.

Each of a subject's steady states adds a mean and a covariance to its parameters. The period's first record says which.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from ..model import Gaussian, Model
from ..model.expression import ZERO, Expr, call, where
from ..model.walks import labels
from .matrices import product, vector
from .symbols import VALUE, influential_states, random_states, symbols


class Settling(NamedTuple):
    """The states that have a steady state. The others only add up what passes, and affect no observation."""

    states: list[int]
    random: list[int]  # those among them that noise reaches

    @property
    def entries(self) -> list[tuple[int, int]]:
        return list(itertools.combinations_with_replacement(self.random, 2))

    @property
    def width(self) -> int:
        return len(self.states) + len(self.entries)


def own_start(model: Model) -> list[Expr]:
    noise = iter(symbols("noise", len(model.states)))
    return [each.draw(next(noise)) if isinstance(each, Gaussian) else each for each in model.initial]


@functools.lru_cache(maxsize=16)
def settling(model: Model) -> Settling:
    moves = [f + sum(g, ZERO) * Expr("noise", label=0) for f, *g in zip(model.drift, *model.diffusion, strict=True)]
    fed_back = {source for f in model.drift for source in labels([f], "state")}
    states = sorted(fed_back.union(influential_states(model)))
    return Settling(states, [k for k in random_states(own_start(model), moves) if k in states])


def parameter_count(model: Model) -> int:
    return model.population.width + (model.steady_states and model.steady_states * settling(model).width)


def _cholesky(covariance: np.ndarray) -> np.ndarray:
    """Of a matrix that may be singular."""
    lower = np.zeros(covariance.shape, object)
    for j in range(len(lower)):
        left = covariance[j:, j] - product(lower[j:, :j], lower[j, :j])
        is_new = left[0] > 1e-12 * covariance[j, j]
        lower[j:, j] = left * where(is_new, 1 / call("sqrt", where(is_new, left[0], 1)), 0)  # whose slope is finite too
    return lower


def start_of(model: Model) -> list[Expr]:
    """With a standard normal ε for each state that is random there."""
    start = own_start(model)
    if not model.steady_states:
        return start
    layout = settling(model)
    further = symbols("parameter", model.steady_states * layout.width, model.population.width)
    by_period = vector(further).reshape(-1, layout.width)
    given = by_period[0]
    for number, own in enumerate(by_period[1:], 2):
        given = call("where", call("equal", VALUE, number), own, given)
    steady, covariance = vector([ZERO] * len(start)), np.zeros((len(start),) * 2, object)
    steady[layout.states] = given[: len(layout.states)]
    for (i, j), entry in zip(layout.entries, given[len(layout.states) :], strict=True):
        covariance[i, j] = covariance[j, i] = entry
    root = _cholesky(covariance[np.ix_(layout.random, layout.random)])
    steady[layout.random] += product(root, symbols("noise", len(root)))
    return [where(VALUE > 0, steady[k], each) if k in layout.states else each for k, each in enumerate(start)]
