"""One time step: the new states in the old ones and in a standard normal ε for each Wiener process."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..model import Model
from ..model.derivatives import derivatives, finite_or_zero, jacobian
from ..model.expression import TIME, ZERO, Expr, call, expression
from ..model.operations import JUMPS, KINKS, PARTIAL
from ..model.tracing import flatten
from ..model.walks import depend_on, evaluate, in_order, labels, nodes_of, substitute
from .matrices import Elimination, identity, product, vector
from .symbols import LAST, STEP, safe, symbols, time_within


def _shocks(model: Model, columns: Sequence[Sequence[Expr]]) -> np.ndarray:
    """G ΔW, for the matrix G with these columns."""
    root = call("sqrt", STEP)
    pairs = list(zip(columns, symbols("noise", len(columns)), strict=True))
    return np.array(
        [sum((column[i] * root * z for column, z in pairs), ZERO) for i in range(len(model.states))], object
    )


def _within(roots: Sequence[Expr], along: float, moved: Any = ()) -> np.ndarray:
    """This share of the way `along` the step, and at these states if any are given."""
    states = dict(zip(symbols("state", len(moved)), moved, strict=True))
    return vector(substitute(roots, states | {TIME: time_within(along)}))


def _drift(model: Model, along: float, shift: Any) -> np.ndarray:
    """At the states plus `shift`."""
    return _within(model.drift, along, vector(symbols("state", len(model.states))) + shift)


def _at_start(model: Model, roots: Sequence[Expr]) -> Any:
    """A piece may begin where they are singular."""
    return _within(roots, 0) if model.is_cut else roots


def _midway_shocks(model: Model) -> np.ndarray:
    return _shocks(model, [list(_within(column, 0.5)) for column in model.diffusion])


def euler(model: Model) -> list[Expr]:
    """Euler-Maruyama: x + f(x) h + G(x) ΔW."""
    x, shocks = symbols("state", len(model.states)), _at_start(model, list(_shocks(model, model.diffusion)))
    return [each + shock + f * STEP for each, f, shock in zip(x, _at_start(model, model.drift), shocks, strict=True)]


def heun(model: Model) -> list[Expr]:
    """Average the drift over the start of the step and its Euler prediction, noise included."""
    x, shock = symbols("state", len(model.states)), _midway_shocks(model)
    before = _drift(model, 0, 0)
    after = _drift(model, 1, shock + before * STEP)
    return list(x + shock + (before + after) * (0.5 * STEP))


def rk4(model: Model) -> list[Expr]:
    """The classical Runge-Kutta step for the drift, with noise added so as to reach weak order 2.

    The last two stages see the whole noise increment and the first two none: like Heun's step, that gives
    half the weight to each. Itô-Taylor terms account for the change of the diffusion within the step.
    """
    x = symbols("state", len(model.states))
    shock, further = (
        vector(_at_start(model, list(each)))
        for each in (_shocks(model, model.diffusion), _taylor_terms(model, model.drift))
    )
    k1 = _drift(model, 0, 0)
    k2 = _drift(model, 0.5, k1 * (0.5 * STEP))
    k3 = _drift(model, 0.5, shock + k2 * (0.5 * STEP))
    k4 = _drift(model, 1, shock + k3 * STEP)
    return list(x + shock + (k1 + k4 + 2 * (k2 + k3)) * (STEP / 6) + further)


# RODAS of Hairer and Wanner, Solving Ordinary Differential Equations II, section VI.4. By stage: its time; the weights
# of the earlier stages in its states; their weights in its right-hand side; and that of the drift's slope in time.
_DIAGONAL = 0.25
_LATE = (1.221224509226641, 6.019134481288629, 12.53708332932085, -0.6878860361058950)
_STAGES = (
    (0, (), (), 0.25),
    (0.386, (1.544,), (-5.6688,), -0.1043),
    (0.21, (0.9466785280815826, 0.2557011698983284), (-2.430093356833875, -0.2063599157091915), 0.1035),
    (
        0.63,
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
        -0.0362,
    ),
    (1, _LATE, (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160), 0),
    (
        1,
        (*_LATE, 1),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
        0,
    ),
)


def rosenbrock(model: Model) -> list[Expr]:
    """A linearly implicit step, which damps a fast state however long the step is.

    The noise is spread evenly over the step, so that fast states answer it within the step as well.
    Filters linearise the step with the drift's Jacobian held, which is exact for a linear drift.
    """
    x = vector(symbols("state", len(model.states)))
    slopes = _within(list(map(finite_or_zero, jacobian(model.drift, list(x)).flat)), 0)
    pairs = zip(slopes, depend_on(list(slopes), "state"), strict=True)
    by_state = vector(call("held", each) if varies else each for each, varies in pairs).reshape(len(x), len(x))
    # Further than a hair from a singular start, where this slope is far larger again than the drift.
    by_time = _within(list(safe(vector(derivatives(model.drift, TIME)))), 1e-5)
    implicit, stages = Elimination(identity(len(x)) / _DIAGONAL - by_state * STEP), np.zeros((len(x), 0), object)
    forcing = _forcing(model, lambda change: implicit.solve(change) / _DIAGONAL)
    for along, in_states, in_side, of_time in _STAGES:
        shift = product(stages, in_states)
        side = (_drift(model, along, shift) + by_time * (of_time * STEP)) * STEP + product(stages, in_side)
        stages = np.column_stack([stages, implicit.solve(side + forcing)])
    return list(x + (shift + stages[:, -1]))


def _forcing(model: Model, damped: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The noise of a step, and what makes it of weak order 2. `damped` gives what fast states leave of a change.

    Spread evenly, the noise has a third of its variance on average over the step, where it should have half.
    """
    shock = vector(_at_start(model, list(_shocks(model, model.diffusion))))
    if not model.diffusion:
        return shock
    x, share = vector(symbols("state", len(model.states))), Expr("share")
    along_shock = list(_within(model.drift, 0.5, x + damped(shock) * share))
    bend = safe(vector(substitute(derivatives(derivatives(along_shock, share), share), {share: ZERO})))
    further = _taylor_terms(model, damped(vector(model.drift)))
    return shock + _at_start(model, list(further)) + damped(bend * (STEP / 12))


def _taylor_terms(model: Model, drift: Any) -> np.ndarray:
    """h/2 L⁰G ΔW + 1/2 Lʲ G_k (ΔW_j ΔW_k - δ_jk h), where L⁰ is the generator and Lʲ = G_j·∇.

    The last step before a record omits the second term, which keeps that step nearly normal, so that a
    guided filter can aim it at a precise observation. One such step per gap leaves the order as it is.

    A root with a floor under it gets none. They could not raise its order, and near the floor, where paths linger and
    its slopes are unbounded, they throw paths away from a guide. A bare root needs them to keep paths above 0.
    """
    x, noise = symbols("state", len(model.states)), symbols("noise", len(model.diffusion))
    if labels(nodes_of(nodes_of(flatten(model.diffusion), *PARTIAL), *KINKS), "state"):
        return vector([ZERO] * len(x))
    trends, squares = [], np.zeros(len(x), object)
    for k, column in enumerate(model.diffusion):
        slope = jacobian(column, x)
        trend = np.array(derivatives(column, TIME), object) + product(slope, drift)
        for j, other in enumerate(model.diffusion):
            squares = squares + safe(slope @ other) * (noise[j] * noise[k] - int(j == k))
            for i in np.flatnonzero([any(each is not ZERO for each in row) for row in slope]):
                trend[i] += 0.5 * (other @ jacobian(list(slope[i]), x) @ other)
        # Where the noise vanishes the trend need not; it may at most double or cancel the noise.
        changes = zip(safe(trend) * (0.5 * STEP), column, strict=True)
        trends.append([ZERO if by is ZERO else by * _limit(by, g) for by, g in changes])
    return _shocks(model, trends) + squares * ((1 - LAST) * (0.5 * STEP))


def _limit(change: Expr, size: Expr) -> Expr:
    """A factor that keeps the change within the size. It has no kink, which would upset Laplace's rule.

    Its own slope is of third order in the step, and would be dear to carry.
    """
    has_size = size * size > 0
    square = call("where", has_size, size * size, 1)  # so that the slope is finite at 0 too
    return call("held", has_size * call("sqrt", square / (square + change * change + 1e-300)))


def _is_smooth(model: Model) -> bool:
    diffusion = flatten(model.diffusion)
    rough = nodes_of(model.drift + diffusion, *JUMPS, *KINKS) + nodes_of(diffusion, *PARTIAL)
    return not labels(rough, "state", "time")


def _first_order(model: Model) -> tuple[int, int]:
    return 1, 2


def _heun_orders(model: Model) -> tuple[int, int]:
    return (2, 3) if _is_smooth(model) and not labels(flatten(model.diffusion), "state") else (1, 2)


def _rosenbrock_orders(model: Model) -> tuple[int, int]:
    first, second = _rk4_orders(model)
    return first, first + 1 if model.diffusion else second


@functools.lru_cache(maxsize=16)
def _rk4_orders(model: Model) -> tuple[int, int]:
    return 2 if _is_smooth(model) and _noises_commute(model) else 1, 4


def _noises_commute(model: Model) -> bool:
    """If not, a step leaves out their Lévy area, which is of first order. Tested at arbitrary points."""
    if len(model.diffusion) < 2:
        return True
    x = symbols("state", len(model.states))
    slopes = [expression(each) for column in model.diffusion for each in jacobian(column, x).flat]
    columns = flatten(model.diffusion)
    leaves = [node for node in in_order(slopes + columns) if not node.args and node.op != "constant"]
    point = {leaf: 0.2 + (np.arange(1, 4) * (k + 1) * np.pi) % 0.6 for k, leaf in enumerate(leaves)}
    slope, column = (np.array([evaluate(each, point) + np.zeros(3) for each in part]) for part in (slopes, columns))
    terms = slope.reshape(len(model.diffusion), 1, len(x), len(x), 3) * column.reshape(-1, 1, len(x), 3)
    products, sizes = terms.sum(axis=3), abs(terms).sum(axis=3)  # terms may cancel, but for rounding
    differ = ~(abs(products - products.swapaxes(0, 1)) <= 1e-9 * (sizes + sizes.swapaxes(0, 1)))
    return not differ[np.triu_indices(len(differ), 1)].any()


@dataclass(frozen=True)
class Scheme:
    """A way to cross a gap between records. Users give its `name`."""

    name: str
    step: Callable[[Model], list[Expr]] = field(repr=False)
    order_without_noise: float
    #: The two powers of the step that can lead the error in a model's likelihood.
    error_orders: Callable[[Model], tuple[int, int]] = field(repr=False)
    #: Whether a step is linear in its noise, so that it can be aimed at a value and carried by two moments.
    has_normal_steps: bool = False
    #: Whether a gap is crossed without error by `doubling`, which uses `step` only for its pattern of zeros.
    is_exact: bool = False
    #: Whether it is stable at any step.
    is_implicit: bool = False
    #: What a step costs, in those of Euler.
    work: float = 1


EULER = Scheme("euler", euler, 1, _first_order, has_normal_steps=True)
HEUN = Scheme("heun", heun, 2, _heun_orders, work=2)
RK4 = Scheme("rk4", rk4, 4, _rk4_orders, work=4)
ROSENBROCK = Scheme("rosenbrock", rosenbrock, 4, _rosenbrock_orders, is_implicit=True, work=12)
EXACT = Scheme("exact", euler, math.inf, _first_order, has_normal_steps=True, is_exact=True)
SCHEMES = {scheme.name: scheme for scheme in (EULER, HEUN, RK4, ROSENBROCK, EXACT)}

MOST_RK4_STATES = 4  # with noise; beyond this, compiling the derivatives of four stages takes too long


def default_scheme(model: Model) -> Scheme:
    return RK4 if len(model.states) <= MOST_RK4_STATES or not model.is_stochastic else HEUN
