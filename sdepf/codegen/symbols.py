"""The symbols that equations use beside a model's own, and linearisation in them."""

from collections.abc import Mapping, Sequence

import numpy as np

from sdepf_kernels.layout import COVARIATES

from ..model import Model
from ..model.derivatives import finite_or_zero, jacobian
from ..model.expression import TIME, ZERO, Expr, call
from ..model.tracing import flatten
from ..model.walks import labels, substitute

STEP = Expr("step")  # its length
FIRST = Expr("first")  # whether the step begins a piece of a gap
STEPS = Expr("steps")  # if it does, the number of steps in that piece
LAST = Expr("last")  # whether the step ends on a record
ARRIVING = Expr("arriving")  # whether it ends a piece, which is when boluses arrive
VALUE = Expr("value")  # a record's DV or AMT
TARGET = Expr("target")  # the position of its DVID among the model's outputs, or of its CMT among the doses
DENSITY = Expr("density")  # assigned at an observation; NaN marks a lost particle

safe = np.frompyfunc(finite_or_zero, 1, 1)


def symbols(kind: str, count: int, first: int = 0) -> list[Expr]:
    return [Expr(kind, label=first + k) for k in range(count)]


def time_within(along: float) -> Expr:
    """This share of the way through the step, but a hair inside, so that what happens at an end is seen from within."""
    hair = 1e-9 * STEP + 2e-15 * abs(TIME)
    return TIME + (along * STEP + (1 - 2 * along) * hair)


def upcoming(model: Model, output: int) -> tuple[Expr, dict[Expr, Expr]]:
    """In a step: when the gap ends on an observation of this output, or NaN; and that record's value and covariates.

    They follow a record's own columns, for programs that mix: see `inner.schedules`.
    """
    own = [VALUE, *(Expr("covariate", label=name) for name in model.covariates)]
    due, *columns = symbols("upcoming", 1 + len(own), COVARIATES + len(model.covariates) + output * (1 + len(own)))
    return due, dict(zip(own, columns, strict=True))


def noise_in(roots: Sequence[Expr]) -> list[Expr]:
    """The standard normal symbols, up to the last that `roots` use."""
    return symbols("noise", max(labels(roots, "noise"), default=-1) + 1)


def all_finite(values: Sequence[Expr]) -> Expr:
    return call("isfinite", sum(values, ZERO))


def at(matrix: np.ndarray, point: Mapping[Expr, Expr]) -> np.ndarray:
    """A matrix of expressions, with these symbols replaced."""
    result = np.empty(matrix.shape, object)
    result.flat[:] = substitute(matrix.flat, point)
    return result


def linear_in_noise(new: Sequence[Expr]) -> tuple[list[Expr], np.ndarray]:
    """m and B in ``new ≈ m + B ε``, near ε = 0."""
    noise = noise_in(new)
    quiet = dict.fromkeys(noise, ZERO)
    return substitute(new, quiet), at(jacobian(new, noise), quiet)


def random_states(start: Sequence[Expr], step: Sequence[Expr]) -> list[int]:
    """The states that noise can reach."""
    sources = [set(labels([each], "state")) for each in step]
    reached = {i for i, pair in enumerate(zip(start, step, strict=True)) if labels(pair, "noise")}
    for _ in step:
        reached |= {i for i, each in enumerate(sources) if each & reached}
    return sorted(reached)


def influential_states(model: Model) -> list[int]:
    """The states that can affect an observation. A total that restarts only passes on what others do."""
    reached = set(labels(flatten(model.outputs), "state"))
    sources = [labels(each, "state") for each in zip(model.drift, *model.diffusion, strict=True)]
    for _ in model.states:
        reached |= {source for i in reached for source in sources[i]}
    return sorted(reached - set(model.restarting).difference(*sources))
