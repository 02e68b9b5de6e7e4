"""A mixed-effects SDE, written as plain Python functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..errors import ModelError, is_number, listed, suggest
from .derivatives import jacobian
from .distributions import Distribution, Exact, Normal
from .expression import JUMPS, ONE, ZERO, Expr, expression, labels, nodes_of, substitute
from .parameters import REAL, Population
from .tracing import Tracer, flatten

MAX_STATES = 100


@dataclass(frozen=True, eq=False)
class Dose:
    """Where the doses of one ``CMT`` go: ``bioavailability * AMT`` is added to `state` at once."""

    state: str
    bioavailability: Any = 1.0


class Model:
    r"""The Itô equation :math:`dX = f(X, p, t) dt + G(X, p, t) dW`, its observation and its effects.

    The functions receive the states `x`, the subject's parameters and covariates `p`, and the time
    `t`. They are traced once, here, so they may use operators and NumPy but not ``if`` or ``math``.

    Parameters
    ----------
    states
        Names. A state left out of `drift`, `diffusion` or `initial` has 0 there.
    drift
        ``lambda x, p, t: {state: f}``.
    diffusion
        ``lambda x, p, t: {state: g}`` gives the state a Wiener process of its own.
        ``{state: {"w": g}}`` names the process, so that states can share it.
    initial
        ``lambda p: {state: value or distribution}``, which holds at `t0`.
    observe
        ``lambda x, p, t: distribution`` of ``DV``, or a dict of them by the data's ``DVID``.
    parameters
        By name: `real`, `positive` or `fraction` to estimate, or a plain number for a known constant.
    effects
        By parameter name, an `Effect`. It adds on that parameter's own scale.
    correlated
        Tuples of effects; ``[("CL", "V")]`` adds the parameter ``corr_CL_V``.
    doses
        ``lambda p: {cmt: Dose(state)}``. Left out, ``CMT`` n is the n-th state.
    t0
        A number, or ``"first"`` for each subject's first record.
    """

    def __init__(
        self,
        states: Sequence[str] = (),
        *,
        drift: Callable[..., Any] | None = None,
        diffusion: Callable[..., Any] | None = None,
        initial: Callable[..., Any] | None = None,
        observe: Callable[..., Any],
        parameters: Mapping[str, Any] | None = None,
        effects: Mapping[str, Any] | None = None,
        correlated: Sequence[Sequence[str]] = (),
        doses: Callable[..., Any] | None = None,
        t0: float | Literal["first"] = 0.0,
    ) -> None:
        self.states = _names(states, "states", 'states=["depot", "central"]')
        if len(self.states) > MAX_STATES:
            raise ModelError(f"The model has {len(self.states)} states; the limit is {MAX_STATES}.")
        for role, given in (("parameters", parameters), ("effects", effects)):
            if not isinstance(given, Mapping | None):
                raise ModelError(f"`{role}` must be a dict by parameter name, not {given!r}.")
            _names(given or {}, role, f"{role}={{'K': ...}}")
        if not (t0 == "first" or is_number(t0)):
            raise ModelError(f't0 must be a number or "first", not {t0!r}.')
        self.t0 = t0
        self.population = Population(parameters or {}, effects or {}, correlated or ())

        tracer = Tracer(self.states, self.population.declared)

        def trace(role: str, function: Any, arguments: str, read: Callable[[Any], Any]) -> Any:
            return read({}) if function is None else tracer.trace(role, function, arguments, read)

        self.drift: list[Expr] = trace("drift", drift, "xpt", self._read_drift)
        #: One list per Wiener process, with its coefficient in each state.
        self.diffusion: list[list[Expr]] = trace("diffusion", diffusion, "xpt", self._read_diffusion)
        self.initial: list[Expr | Distribution] = trace("initial", initial, "p", self._read_initial)
        #: By DVID, or under None if there is only one.
        self.outputs: dict[Any, Distribution] = tracer.trace("observe", observe, "xpt", _read_outputs)
        self.declares_doses = doses is not None
        #: By CMT, the state that receives the dose and the share of it that arrives.
        self.doses: dict[Any, tuple[int, Expr]] = (
            tracer.trace("doses", doses, "p", self._read_doses)
            if self.declares_doses
            else {state + 1: (state, ONE) for state in range(len(self.states))}
        )
        #: Names on `p` that are not parameters, each with the line that uses it.
        self.covariates = tracer.covariates

    def __repr__(self) -> str:
        return f"Model(states={list(self.states)}, parameters={list(self.population.names)})"

    @property
    def observes_exactly(self) -> bool:
        return any(isinstance(each, Exact) for each in self.outputs.values())

    @property
    def is_linear_gaussian(self) -> bool:
        """Whether, given the effects, the states and observations are jointly normal."""
        initial = [each for each in self.initial if isinstance(each, Distribution)]
        spreads = flatten(self.diffusion) + [each.sd for each in self.outputs.values()]
        means = self.drift + [each.location for each in self.outputs.values()]
        return _is_linear(means) and not labels(spreads, "state") and all(isinstance(each, Normal) for each in initial)

    def has_noise(self, theta: np.ndarray) -> bool:
        """Whether the states are random at any of these θ (..., names), for some value of the effects."""
        population, at_zero = self.population, np.count_nonzero(np.atleast_2d(theta), axis=0) == 0
        off = {
            Expr("parameter", label=j): ZERO
            for j, name in enumerate(population.declared)
            if at_zero[j] and (name not in population.effects or population.parameters[name].scale != REAL)
        }
        scales = flatten(self.diffusion) + [each.sd for each in self.initial if isinstance(each, Distribution)]
        return any(scale is not ZERO for scale in substitute(scales, off))

    def unused_parameters(self) -> list[str]:
        used = labels(flatten([self.drift, self.diffusion, self.initial, self.outputs, self.doses]), "parameter")
        return [name for j, name in enumerate(self.population.declared) if j not in used]

    def _state_index(self, name: Any) -> int:
        if name not in self.states:
            raise ModelError(f"{name!r} is not a state. {suggest(name, self.states, 'states')}")
        return self.states.index(name)

    def _by_state(self, result: Any) -> list[Any]:
        if not isinstance(result, Mapping):
            example = f"{{{self.states[0]!r}: ...}}" if self.states else "{}"
            raise ModelError(f"expected a dict by state name, as in {example}, but got {result!r}.")
        given = {self._state_index(name): value for name, value in result.items()}
        return [given.get(state, ZERO) for state in range(len(self.states))]

    def _read_drift(self, result: Any) -> list[Expr]:
        return [expression(value) for value in self._by_state(result)]

    def _read_diffusion(self, result: Any) -> list[list[Expr]]:
        processes: dict[Any, list[Expr]] = {}
        for state, value in enumerate(self._by_state(result)):
            for name, coefficient in value.items() if isinstance(value, Mapping) else [(object(), value)]:
                if expression(coefficient) is not ZERO:
                    processes.setdefault(name, [ZERO] * len(self.states))[state] = expression(coefficient)
        return list(processes.values())

    def _read_initial(self, result: Any) -> list[Expr | Distribution]:
        return [each if isinstance(each, Distribution) else expression(each) for each in self._by_state(result)]

    def _read_doses(self, result: Any) -> dict[Any, tuple[int, Expr]]:
        if not (isinstance(result, Mapping) and all(isinstance(dose, Dose) for dose in result.values())):
            raise ModelError(f"expected a dict by CMT, as in {{1: sde.Dose('depot')}}, but got {result!r}.")
        return {cmt: (self._state_index(dose.state), expression(dose.bioavailability)) for cmt, dose in result.items()}


def _is_linear(roots: list[Expr]) -> bool:
    states = [Expr("state", label=label) for label in labels(roots, "state")]
    return not labels([*jacobian(roots, states).flat, *nodes_of(roots, *JUMPS)], "state")


def _read_outputs(result: Any) -> dict[Any, Distribution]:
    outputs = dict(result) if isinstance(result, Mapping) else {None: result}
    if not (outputs and all(isinstance(each, Distribution) for each in outputs.values())):
        raise ModelError(
            f"expected a distribution, such as sde.Normal(mean, sd), or a dict of them by DVID, but got {result!r}."
        )
    if not _is_linear([each.location for each in outputs.values() if isinstance(each, Exact)]):
        raise ModelError("sde.Exact needs a value that is linear in the states. Make that value a state of its own.")
    return outputs


def _names(given: Any, role: str, example: str) -> tuple[str, ...]:
    names = () if isinstance(given, str) else tuple(given)
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in names):
        raise ModelError(f"`{role}` must be named by text, as in {example}, not {given!r}.")
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ModelError(f"`{role}` repeats {listed(sorted(repeated))}. Give each one a name of its own.")
    return names
