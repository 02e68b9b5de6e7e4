"""The guided filter's equations.

Write a step as x' = F(x, ε), with ε standard normal. After each step the guide holds a reference state
r and ``ψ(x') = v·(x' - r) - (x' - r)·P(x' - r) / 2``, which approximates the log-density of all later
observations. A particle linearises its own step, x' ≈ m + B ε, and draws ε from ``N(ε; 0, I) exp(ψ)``:

    ε ~ N(Q⁻¹ Bᵀ(v - P(m - r)), Q⁻¹),   Q = I + BᵀP B.

It then takes the true step, and is weighed by the prior of ε over that proposal, so the estimate is
unbiased however poor ψ is. At an observation the weight is also twisted by exp(ψ), and untwisted at the
next, so that resampling keeps the particles with a good future.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import ModelError
from ..model import Distribution, Exact, Model, Normal
from ..model.derivatives import finite_or_zero, jacobian, pulled_back
from ..model.distributions import certain
from ..model.expression import ONE, ZERO, Expr, call, expression, where
from ..model.tracing import flatten
from ..model.walks import depend_on, labels, substitute
from .equations import Assignments, Equations, Events, assign, by_output, by_target, kept, transitions, unless_lost
from .matrices import Factor, product, vector
from .schemes import Scheme
from .starts import parameter_count
from .symbols import (
    DENSITY,
    LAST,
    TARGET,
    VALUE,
    all_finite,
    at,
    linear_in_noise,
    noise_in,
    random_states,
    safe,
    symbols,
)

# An exact observation is given an SD of this share of the noise that the last step adds to it. That
# changes the log-likelihood by about the square of the share, and leaves P six digits after cancellation.
SHARPNESS = 1e-5
LARGEST_TWIST = 1e6  # a larger one would not cancel exactly, and no twist is as valid as any
OUT_OF_DOMAIN = -1e15  # merit of a scout's step that is not finite


class _Slot(NamedTuple):
    """The symbols of one slot of a guide. `v` and `p` cover only the states that noise can reach."""

    x: np.ndarray
    noise: np.ndarray
    sharpness: np.ndarray  # the SD of each exact output
    loading: np.ndarray  # B along the reference path, where the noise depends on the states
    further: np.ndarray  # whatever else a program keeps of the step
    v: np.ndarray
    p: np.ndarray

    def holding(self, v: np.ndarray, p: np.ndarray) -> Assignments:
        """Store a quadratic; one that is not finite gives no guidance."""
        upper = np.triu_indices(len(v))
        values = [expression(each) for each in (*v, *p[upper])]
        finite = all_finite(values)
        return assign([*self.v, *self.p[upper]], [where(finite, each, 0) for each in values])


class Guiding:
    def __init__(self, model: Model, scheme: Scheme, at_mode: bool = False, further: tuple[int, int] = (0, 0)) -> None:
        """`at_mode` is for finding the most probable path closely, rather than for steering particles.

        A program may ask for `further` states, and further rows in each slot.
        """
        self.model, self.scheme, self.at_mode = model, scheme, at_mode
        self.start, self.step, self.dose = transitions(model, scheme)
        self.random = random_states(self.start, self.step)
        self.exact = [each for each in model.outputs.values() if isinstance(each, Exact)]
        # Beside its states a particle carries its log-weight and, apart because a product is cheaper than a
        # log, the proposal's volume. A scout uses the same two rows for its merit and its damping.
        *rows, self.total, self.factor = symbols("state", len(model.states) + further[0] + 2)
        self.x, self.further = rows[: len(model.states)], rows[len(model.states) :]

        r, noises = len(self.random), max(len(noise_in(self.start)), len(noise_in(self.step)))
        slopes = jacobian([self.step[i] for i in self.random], noise_in(self.step))
        self.varying = np.reshape(depend_on(list(slopes.flat), "state"), slopes.shape)
        self.varying &= bool(labels(flatten(model.diffusion), "state"))
        self.sizes = [len(self.x), noises, len(self.exact), int(self.varying.sum()), further[1], r, r * (r + 1) // 2]
        self.before, self.now, self.anchor = (self._slot("guide", 0), self._slot("guide", 1), self._slot("anchor", 1))

    def _slot(self, kind: str, which: int) -> _Slot:
        rows = vector(symbols(kind, sum(self.sizes), which * sum(self.sizes)))
        x, noise, sharpness, loading, further, v, packed = np.split(rows, np.cumsum(self.sizes)[:-1])
        p = np.empty((len(self.random),) * 2, object)
        p[np.triu_indices(len(p))] = p.T[np.triu_indices(len(p))] = packed
        return _Slot(x, noise, sharpness, loading, further, v, p)

    def proposal(self, new: list[Expr], slot: _Slot, damping: Expr) -> tuple[Factor, np.ndarray]:
        """The factor L of a guided transition's Q, and Lᵀ times the mean of its ε.

        With a `damping` under 1, only that share of the move away from the slot's own path is made.
        """
        noise = noise_in(new)
        reference = slot.noise[: len(noise)]
        if new is self.start or self.at_mode:  # a log-normal start is far from linear, so linearise it where it matters
            point = dict(zip(noise, reference, strict=True))
            b = safe(at(jacobian(new, noise), point))
            mean = vector(substitute(new, point)) - product(b, reference)
        else:
            quiet, b = linear_in_noise(new)
            mean, b = vector(quiet), safe(b)
        b = b[self.random]
        if new is self.step and slot is self.now and not self.at_mode:
            # The reference's B suits a quadratic ψ better, but only a particle's own can hit a precise target.
            b[self.varying] = [where(LAST, *pair) for pair in zip(b[self.varying], slot.loading, strict=True)]
        factor = Factor(b, slot.p)
        pull = product(b.T, slot.v * damping - product(slot.p, (mean - slot.x)[self.random])) + reference * (
            1 - damping
        )
        return factor, factor.forward(pull)

    def _steer(self, new: list[Expr], slot: _Slot, damping: Expr, z: Any) -> tuple[list[Expr], np.ndarray, Factor]:
        """The states after a guided transition, its ε, and the factor of its Q."""
        factor, shift = self.proposal(new, slot, damping)
        epsilon = factor.backward(shift + z)
        return substitute(new, assign(noise_in(new), epsilon)), epsilon, factor

    def seen(self, output: Distribution, slot: _Slot) -> Distribution:
        return Normal(output.location, slot.sharpness[self.exact.index(output)]) if output in self.exact else output

    def log_density(self, slot: _Slot, steering: bool = True) -> Expr:
        def log_density(output: Distribution) -> Expr:
            if steering and not output.steers:
                return ZERO
            if output not in self.exact:
                return output.log_density(VALUE)
            uncertain = slot.sharpness[self.exact.index(output)] > 0
            return where(uncertain, self.seen(output, slot).log_density(VALUE), certain(VALUE, output.location))

        return by_output(self.model, log_density)

    def twist(self, may_stray: bool = False) -> Expr:
        """ψ at the particle. Where all follow the guide, a huge value is the guide's failure and is ignored."""
        away = (vector(self.x) - self.now.x)[self.random]
        twist = product(away, self.now.v - 0.5 * product(self.now.p, away))
        if may_stray:
            return where(twist < LARGEST_TWIST, where(twist > -LARGEST_TWIST, twist, -LARGEST_TWIST), 0)
        return where(abs(twist) < LARGEST_TWIST, twist, 0)

    def particle(self, with_volume: bool = True) -> Events:
        def move(new: list[Expr], total: Expr, volume: Expr) -> Assignments:
            z = vector(noise_in(new)) * int(not self.at_mode)
            x, epsilon, factor = self._steer(new, self.now, ONE, z)
            for inverse in factor.inverse_diagonal if with_volume else ():
                volume = volume * inverse
            return assign([*self.x, self.total, self.factor], [*x, total + 0.5 * (z @ z - epsilon @ epsilon), volume])

        twist = self.twist()
        log_weight = self.log_density(self.before, steering=False) + self.total + call("log", self.factor) + twist
        return Events(
            start=move(self.start, ZERO, ONE),
            step=move(self.step, self.total, self.factor),
            dose=assign(self.x, self.dose),
            observe=assign([DENSITY, self.total, self.factor], [unless_lost(self.model, log_weight), -twist, 1]),
        )

    def sharpness(self, new: list[Expr], otherwise: Any) -> list[Expr]:
        """The SD of each exact output after a transition; `otherwise` for one that its noise does not touch."""
        b = safe(linear_in_noise(new)[1])
        shocks = jacobian([each.location for each in self.exact], self.x) @ b
        variances = [expression(row @ row) for row in shocks]
        return [
            other if each is ZERO else SHARPNESS * call("sqrt", each)
            for each, other in zip(variances, otherwise, strict=True)
        ]

    def scout(self) -> Events:
        """Follow the anchor's guide without noise, and write down the path."""

        def arrive(x: Sequence[Expr], merit: Any, sharpness: Any) -> Assignments:
            finite = all_finite([*x, expression(merit)])
            x = [where(finite, new, safe_value) for new, safe_value in zip(x, self.anchor.x, strict=True)]
            merit = where(finite, merit, OUT_OF_DOMAIN)
            return assign([*self.x, *self.now.x, *self.now.sharpness], [*x, *x, *sharpness]) | {self.total: merit}

        def move(new: list[Expr], merit: Expr, sharpness: Any) -> Assignments:
            x, epsilon, _ = self._steer(new, self.anchor, self.factor, 0)
            done = arrive(x, -0.5 * (epsilon @ epsilon), self.sharpness(new, sharpness))
            noise = assign(self.now.noise[: len(epsilon)], [finite_or_zero(expression(each)) for each in epsilon])
            return done | noise | {self.total: merit + done[self.total]}

        def at_record(x: list[Expr], merit: Expr) -> Assignments:
            merit = self.total + where(all_finite([merit]), merit, OUT_OF_DOMAIN)
            return arrive(x, 0, self.before.sharpness) | {self.total: merit}

        return Events(
            start=move(self.start, where(TARGET, self.total, 0), [ZERO] * len(self.exact)),  # a reset keeps the merit
            step=move(self.step, self.total, self.before.sharpness),
            dose=at_record(self.dose, ZERO),
            observe=at_record(self.x, self.log_density(self.before)),
        )

    def linearised(self) -> tuple[Assignments, np.ndarray, np.ndarray]:
        """The scout's states and noise in a step, and the step's derivatives A and B in those that are random."""
        noise = noise_in(self.step)
        point = assign([*self.x, *noise], [*self.before.x, *self.now.noise[: len(noise)]])
        new = [self.step[i] for i in self.random]
        a, b = (safe(at(jacobian(new, each), point)) for each in ([self.x[i] for i in self.random], noise))
        return point, a, b

    def backward(self) -> Events:
        """Carry ψ from each slot to the one before it, linearising along the scout's path."""
        x, noise, v, p = [self.x[i] for i in self.random], noise_in(self.step), self.now.v, self.now.p
        epsilon, new = self.now.noise[: len(noise)], [self.step[i] for i in self.random]
        point, a, b = self.linearised()
        factor = Factor(b, p)
        absorbed = factor.forward(product(p, b).T)  # what the step's own noise can make up for
        v_left = v - product(absorbed.T, factor.forward(product(b.T, v) - epsilon))
        p_left = p - product(absorbed.T, absorbed, symmetric=True)

        # Under state-dependent noise the mean path lies off the most probable one, toward larger noise. Half
        # the gradient of log det L measures best. The kernel turns it off for the anchor, by the damping's row.
        spreading = np.zeros(len(x), object)
        if self.varying.any():
            loading, gain = jacobian(new, noise), factor.backward(absorbed).T
            weights = symbols("gain", loading.size)
            spreading = vector(pulled_back(list(loading.flat), weights, x))
            spreading = safe(at(spreading, point | assign(weights, gain.flat)))

        def curvature(output: Distribution) -> np.ndarray:
            terms = self.seen(output, self.before).information(VALUE) if output.steers else []
            slopes = jacobian([argument for argument, _ in terms], x)
            return product(slopes.T, slopes * vector(weight for _, weight in terms)[:, None], symmetric=True)

        score = safe(at(jacobian([self.log_density(self.before)], x), point))[0]
        by_entry = zip(*(curvature(output).flat for output in self.model.outputs.values()), strict=True)
        information = vector(map(by_target, by_entry)).reshape(p.shape)
        stays = kept(self.model)[self.random]
        return Events(
            start={},
            step=self.before.holding(
                product(a.T, v_left) + spreading * (0.5 * self.factor * (not self.at_mode)),
                product(a.T, p_left, a, symmetric=True),
            )
            | assign(self.now.loading, b[self.varying]),
            dose=self.before.holding(v * stays, p * np.outer(stays, stays)),
            observe=self.before.holding(v + score, p + safe(at(information, point))),
        )

    def equations(self, particle: Events, mixes: int | None = None, stored: Assignments | None = None) -> Equations:
        """The backward pass also stores what is to be `stored` of each step."""
        model = self.model
        backward = self.backward()
        if model.diffusion and any(each is ZERO for each in self.sharpness(self.step, [ZERO] * len(self.exact))):
            raise ModelError(
                f"sde.Exact observes a value that no noise moves within one {self.scheme.name} step, so no step can be "
                'aimed at it. Try scheme="heun", observe it with sde.Normal and a small SD, or use sde.inner.Kalman.'
            )
        return Equations(
            states=len(self.x) + len(self.further) + 2,
            parameters=parameter_count(model),
            particle=particle,
            guiding=(self.scout(), backward._replace(step=backward.step | (stored or {}))),
            guide_rows=sum(self.sizes),
            path_rows=sum(self.sizes[:-2]),
            settled=1e-13 if self.at_mode else 0.1,
            mixes=mixes,
        )


def guided_equations(model: Model, scheme: Scheme) -> Equations:
    guiding = Guiding(model, scheme)
    return guiding.equations(guiding.particle())


def laplace_equations(model: Model, scheme: Scheme) -> Equations:
    """The weight of a particle that follows a converged guide without noise is Laplace's approximation."""
    guiding = Guiding(model, scheme, at_mode=True)
    return guiding.equations(guiding.particle())


def path_mode_equations(model: Model, scheme: Scheme) -> Equations:
    guiding = Guiding(model, scheme, at_mode=True)
    return guiding.equations(guiding.particle(with_volume=False))
