"""A mixed-effects SDE, written as plain Python functions."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..errors import ModelError, is_number, suggest
from .censoring import UNSEEN, Censored
from .derivatives import is_linear
from .distributions import Distribution, Exact, Gaussian, Normal, Requirement
from .dosing import Route, last_dose, since_dose
from .expression import ZERO, Expr, call, where
from .hazards import Event
from .jumps import Channel, Counted, as_diffusion, rate_requirements
from .parameters import REAL
from .population import Population
from .reading import Reader, names
from .tracing import Tracer, flatten, mapped
from .walks import evaluate, labels, nodes_of, substitute

MAX_STATES = 100


class Occasion(NamedTuple):
    """As a covariate: how many other values of the column the subject had met when it first met this row's."""

    column: str


class Model:
    """The Itô equation ``dX = f(X, p, t) dt + G(X, p, t) dW``, its observation and its effects.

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
        By parameter name, an `Effect`, a `Discrete` or a list of them. Each adds on that parameter's own scale.
    correlated
        Tuples of effects; ``[("CL", "V")]`` adds the parameter ``corr_CL_V``.
    doses
        ``lambda p: {cmt: Dose(state, ...)}``. Left out, ``CMT`` n is the n-th state.
    accumulate
        States that return to 0 after each time that has an observation row, such as the cases since the last report.
    jumps
        ``lambda x, p, t: [Jump(rate, {state: size}), ...]``. Alone, they make a reaction network.
    t0
        A number, or ``"first"`` for each subject's first record. Left out, it is 0, or as the data's dialect has it.

    Examples
    --------
    >>> sde.Model(
    ...     states=["X"],
    ...     drift=lambda x, p, t: {"X": p.level - x.X},
    ...     diffusion=lambda x, p, t: {"X": p.s},
    ...     observe=lambda x, p, t: sde.Normal(x.X, 0.1),
    ...     parameters={"level": sde.real(1), "s": sde.positive(0.3)},
    ...     effects={"level": sde.Effect(0.5)},
    ... )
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
        t0: float | Literal["first"] | None = None,
        accumulate: Sequence[str] = (),
        jumps: Callable[..., Any] | None = None,
    ) -> None:
        self.states = names(states, "states", 'states=["depot", "central"]')
        if len(self.states) > MAX_STATES:
            raise ModelError(f"The model has {len(self.states)} states; the limit is {MAX_STATES}.")
        for role, given in (("parameters", parameters), ("effects", effects)):
            if not isinstance(given, Mapping | None):
                raise ModelError(f"`{role}` must be a dict by parameter name, not {given!r}.")
            names(given or {}, role, f"{role}={{'K': ...}}")
        if not (t0 in (None, "first") or is_number(t0)):
            raise ModelError(f't0 must be a number or "first", not {t0!r}.')
        self.t0, self.states_t0 = 0.0 if t0 is None else t0, t0 is not None
        self.population = Population(parameters or {}, effects or {}, correlated or ())

        tracer, read = Tracer(self.states, self.population.declared), Reader(self.states)

        def trace(role: str, function: Any, arguments: str, reader: Callable[[Any], Any]) -> Any:
            return reader({}) if function is None else tracer.trace(role, function, arguments, reader)

        self.drift: list[Expr] = trace("drift", drift, "xpt", read.drift)
        #: One list per Wiener process, with its coefficient in each state.
        self.diffusion: list[list[Expr]] = trace("diffusion", diffusion, "xpt", read.diffusion)
        self.initial: list[Expr | Gaussian] = trace("initial", initial, "p", read.initial)
        #: By DVID, or under None if there is only one.
        self.outputs: dict[Any, Distribution] = tracer.trace("observe", observe, "xpt", read.outputs)
        self.declares_doses = doses is not None
        #: By CMT.
        self.doses: dict[Any, Route] = (
            tracer.trace("doses", doses, "p", read.doses)
            if self.declares_doses
            else {state + 1: Route(state) for state in range(len(self.states))}
        )
        self.jumps: list[Channel] = trace("jumps", jumps, "xpt", read.jumps)
        self.accumulators = [
            self._accumulator(name) for name in names(accumulate, "accumulate", 'accumulate=["cases"]')
        ]
        self._add_hazards()
        #: The drift and the diffusion between jumps. `drift` and `diffusion` also have the jumps' mean and variance.
        self.flow = self.drift, self.diffusion
        self._add_jumps()
        #: Names on `p` that are not parameters, each with the line that uses it.
        self.covariate_lines = tracer.covariates
        #: What a record must supply: a column's name, (name, text) for whether it holds that text, or an `Occasion`.
        self.covariates = self._covariates()
        #: How many of the `doses`, from the first, can act between records: see `forms.extended`.
        self.inputs = 0
        #: Whether its steps end on its switches in time, and if so the `margins` that find them: see `forms`.
        self.is_cut, self.margins = False, list[Expr]()
        #: How many steady states a subject's parameters bring with them: see `codegen.starts`.
        self.steady_states = 0

    def __repr__(self) -> str:
        return f"Model(states={list(self.states)}, parameters={list(self.population.names)})"

    def _accumulator(self, name: str) -> int:
        if name not in self.states:
            raise ModelError(
                f"`accumulate` names {name!r}, which is not a state. {suggest(name, self.states, 'states')}"
            )
        return self.states.index(name)

    def _add_hazards(self) -> None:
        """Each `Event` gets a state in which its hazard adds up."""
        for label, event in [(label, each) for label, each in self.outputs.items() if isinstance(each, Event)]:
            self.outputs[label] = event.at(Expr("state", label=len(self.states)))
            name = "cumulative_hazard" + (f"_{label}" if label is not None else "")
            self.states += (name + "_" * (name in self.states),)
            self.drift.append(call("checked", event.hazard))
            self.initial.append(ZERO)
            self.diffusion = [[*column, ZERO] for column in self.diffusion]

    def _add_jumps(self) -> None:
        drift, diffusion = as_diffusion(self.jumps, len(self.states))
        self.drift = [own + mean for own, mean in zip(self.drift, drift, strict=True)]
        self.diffusion = self.diffusion + diffusion
        for label, each in self.outputs.items():
            if isinstance(each, Exact) and self.jumps and {*labels([each.location], "state")} <= {*self.whole_states}:
                self.outputs[label] = Counted(each.location)

    @property
    def restarting(self) -> list[int]:
        """The states that some records set to 0."""
        return self.accumulators + [each.location.label for each in self.outputs.values() if isinstance(each, Event)]

    @property
    def whole_states(self) -> list[int]:
        """Those that only whole-number jumps move, and that do not start at a fraction or below 0."""
        changes = [change for channel in self.jumps for change in channel.changes]
        jumping = {each.state for each in changes} - {each.state for each in changes if not each.is_whole}
        still = {k for k, moves in enumerate(zip(self.flow[0], *self.flow[1], strict=True)) if set(moves) == {ZERO}}
        starts = {
            k: each.label for k, each in enumerate(self.initial) if isinstance(each, Expr) and each.op == "constant"
        }
        return sorted(jumping & still - {k for k, value in starts.items() if value < 0 or value % 1})

    @property
    def jumps_interact(self) -> bool:
        """Whether one jump can change the rate or the size of the next, or use up what it needs."""
        changes = [change for channel in self.jumps for change in channel.changes]
        is_limited = any(each.uses_up and each.state in self.whole_states for each in changes)
        return (
            is_limited or not all(each.adds_exactly for each in changes) or bool(labels(flatten(self.jumps), "state"))
        )

    def between_jumps(self) -> "Model":
        model = copy.copy(self)
        (model.drift, model.diffusion), model.jumps = self.flow, []
        return model

    def rewritten(self, rewrite: Callable[[list[Expr]], list[Expr]]) -> "Model":
        """With other formulas in place of all those that move the states."""
        model, parts = copy.copy(self), [self.drift, self.diffusion, self.flow, self.jumps]
        new = dict(zip(flatten(parts), rewrite(flatten(parts)), strict=True))
        model.drift, model.diffusion, model.flow, model.jumps = mapped(parts, new)
        return model

    @property
    def formulas(self) -> list[Expr]:
        return flatten([self.drift, self.diffusion, self.initial, self.outputs, self.doses])

    def _covariates(self) -> list[Any]:
        return labels(self.formulas, "covariate") + [Occasion(column) for column in self.population.occasions]

    @property
    def dynamics(self) -> list[Expr]:
        return self.drift + flatten(self.diffusion)

    def by_occasion(self) -> dict[Expr, Expr]:
        """Each parameter with an effect `within` subjects, and its value on a record's occasion."""
        population, shifts = self.population, dict[str, Expr]()
        for j, (k, occasion) in enumerate(population.per_occasion, len(population.declared)):
            _, name, effect = population.terms[k]
            now = Expr("covariate", label=Occasion(effect.within)) == occasion
            shifts[name] = shifts.get(name, ZERO) + where(now, Expr("parameter", label=j), 0)
        symbols = {name: Expr("parameter", label=population.declared.index(name)) for name in shifts}
        scales = {name: population.parameters[name].scale for name in shifts}
        return {each: scales[name].inverse(scales[name].link(each) + shifts[name]) for name, each in symbols.items()}

    def start_requirements(self) -> list[tuple[str, Requirement]]:
        """What must hold where a period begins, and of whom."""
        random = [
            (name, each) for name, each in zip(self.states, self.initial, strict=True) if isinstance(each, Gaussian)
        ]
        return [(f"the initial {name}", each) for name, start in random for each in start.requirements]

    def move_requirements(self) -> list[tuple[str, Requirement]]:
        """What must hold between records."""
        events = [each for each in self.outputs.values() if isinstance(each, Event)]
        return rate_requirements(self.jumps) + [("the event", each.requirements[0]) for each in events]

    @property
    def ways_to_be_lost(self) -> str:
        """What its particles can do to get no weight."""
        rates = {requirement.what for _, requirement in self.move_requirements()}
        also = "".join(f", or a negative {each}" for each in sorted(rates))
        return "explode or " * bool(self.jumps) + f"leave the model's domain (the root or log of a negative{also})"

    @property
    def starts_at_rest(self) -> bool:
        """Whether nothing moves the initial state, for any parameters, so that t0 does not matter."""
        start = {Expr("state", label=k): each for k, each in enumerate(self.initial) if isinstance(each, Expr)}
        moves = substitute(self.dynamics, start | {since_dose(): ZERO, last_dose(): ZERO})
        leaves = nodes_of(moves, "state", "parameter", "covariate", "time")
        values = dict(zip(leaves, np.random.default_rng(0).uniform(0.1, 0.9, (len(leaves), 4)), strict=True))
        for j, name in enumerate(self.population.declared):
            if not (self.population.parameters[name].estimated or name in self.population.varying):
                values[Expr("parameter", label=j)] = self.population.parameters[name].value
        is_autonomous = not labels(moves, "time")
        return is_autonomous and all((abs(evaluate(each, values)) < 1e-10).all() for each in moves)

    @property
    def is_stochastic(self) -> bool:
        """Whether noise reaches the states at any θ."""
        return self.has_noise(np.ones(len(self.population.names)))

    @property
    def is_normal_given_effects(self) -> bool:
        """Whether the states' distribution stays normal, or certain, whatever is observed."""
        return self.is_linear_gaussian or not self.is_stochastic

    @property
    def observes_exactly(self) -> bool:
        return any(isinstance(each, Exact) for each in self.outputs.values())

    @property
    def is_linear_gaussian(self) -> bool:
        """Whether, given the effects, the states and observations are jointly normal."""
        seen = [each for each in self.outputs.values() if not (isinstance(each, Censored) and each.side == UNSEEN)]
        outputs = [each for each in seen if isinstance(each, Gaussian)]
        return (
            len(outputs) == len(seen)
            and not self.jumps
            and all(isinstance(each, Expr | Normal) for each in self.initial)
            and is_linear(*self.drift, *(each.location for each in outputs))
            and not labels(flatten(self.diffusion) + [each.sd for each in outputs], "state")
        )

    def has_noise(self, theta: np.ndarray) -> bool:
        """Whether the states are random at any of these θ (..., names), for some value of the effects."""
        population, at_zero = self.population, np.count_nonzero(np.atleast_2d(theta), axis=0) == 0
        off = {
            Expr("parameter", label=j): ZERO
            for j, name in enumerate(population.declared)
            if at_zero[j] and (name not in population.varying or population.parameters[name].scale != REAL)
        }
        scales = flatten(self.diffusion) + [each.sd for each in self.initial if isinstance(each, Gaussian)]
        return any(scale is not ZERO for scale in substitute(scales, off))
