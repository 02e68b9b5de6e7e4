"""The equations of the defended guide, whose proposal is a mixture that includes the model itself.

On its way to each observation a particle draws its noise ε from one of these:

- the *guide* of `guided`, which follows one bundle of paths through all the data;
- the model, but with the last step *aimed* at the observation from wherever the particle then is. That finds
  the other bundles, however precise the data;
- the model alone.

Whichever it took, it is weighed by the model's density of ε over the mixture's. With a share s for the model, that
is at most 1 / s, so no bundle has weights worse than a bootstrap filter of s times as many particles would give it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sdepf_kernels.layout import CHOICES

from ..model import Distribution, Model
from ..model.derivatives import jacobian
from ..model.expression import ONE, TIME, ZERO, Expr, call, expression, greatest, where
from ..model.walks import labels, substitute
from .equations import Assignments, Equations, Events, assign, unless_lost
from .guided import Guiding
from .matrices import Factor, product, vector
from .schemes import Scheme
from .symbols import DENSITY, LAST, STEP, VALUE, all_finite, at, linear_in_noise, noise_in, safe, symbols, upcoming

RELINEARISATIONS = 2  # of an observation that is not linear in the states; the last one's change widens the aim
GUIDED_CHOICES = 2  # of `CHOICES`; one more is for the model, and the rest aim


class Reports(NamedTuple):
    """The further states of a defended guide, which a replay of its paths reads at each observation."""

    choice: Any  # under `GUIDED_CHOICES` if the path followed the guide here
    aimed: Any  # the aim's log-ratio so far
    weight: Any  # the log-weight that the guide alone would add to the path here, without its twist
    twist: Any  # at `layout.TWIST`


class Proposal(NamedTuple):
    """ε = L⁻ᵀ(shift + z), for standard normal z."""

    factor: Factor
    shift: np.ndarray

    def draw(self, z: np.ndarray) -> np.ndarray:
        return self.factor.backward(self.shift + z)

    def ratio(self, epsilon: np.ndarray) -> tuple[Expr, Expr]:
        """The model's density of ε over this one's, as ``exp(first) * second``."""
        z = self.factor.transposed_times(epsilon) - self.shift
        return expression(0.5 * (z @ z - epsilon @ epsilon)), math.prod(self.factor.inverse_diagonal, start=ONE)


def _aim(model: Model, step: list[Expr], seen: Callable[[Distribution], Distribution]) -> Proposal:
    """For a step that ends on observations: the normal that ε would have if they were linear in it."""
    x = symbols("state", len(model.states))
    mean, loading = linear_in_noise(step)
    loading = safe(loading)
    locations, targets, variances = [], [], []
    for k, output in enumerate(model.outputs.values()):
        if (peak := seen(output).peak(VALUE)) is not None:
            due, columns = upcoming(model, k)
            arrives = abs(TIME + STEP - due) <= 1e-6 * STEP
            location, target, variance = substitute([output.location, *peak], columns | {TIME: due})
            locations.append(location)
            targets.append(target)
            variances.append(where(arrives, variance, math.inf))
    is_linear = not labels([*jacobian(locations, x).flat], "state")

    epsilon = vector([ZERO] * loading.shape[1])
    predicted = None
    for _ in range(1 if is_linear else 1 + RELINEARISATIONS):
        point = assign(x, vector(mean) + product(loading, epsilon))
        found, wanted, widths = (vector(substitute(each, point)) for each in (locations, targets, variances))
        missed = 0 if predicted is None else safe(found - predicted)
        usable = [all_finite(each) * (each[2] > 0) for each in zip(found, wanted, widths, strict=True)]
        precision = vector([where(ok, 1 / each, 0) for ok, each in zip(usable, widths + missed * missed, strict=True)])
        slopes = product(safe(at(jacobian(locations, x), point)), loading)
        factor = Factor(slopes, np.diag(precision))
        shift = factor.forward(slopes.T @ (precision * (safe(wanted - found) + slopes @ epsilon)))
        predicted = found + slopes @ (factor.backward(shift) - epsilon)
        epsilon = factor.backward(shift)
    return Proposal(factor, shift)


def _chosen(condition: Expr, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return vector([where(condition, a, b) for a, b in zip(one, other, strict=True)])


def _log_weight(shares: Sequence[float], log_ratios: Sequence[Expr]) -> Expr:
    """The model's density over the mixture's, given the same for each of its parts. One that failed has none."""
    logs = [where(each == each, -each, -math.inf) for each in map(expression, log_ratios)]
    top = greatest(logs)
    return -top - call("log", sum(share * call("exp", each - top) for share, each in zip(shares, logs, strict=True)))


def _feedback(guiding: Guiding) -> tuple[Proposal, Assignments]:
    """The guide's proposal with the step linearised at the scout's path, and what the backward pass stores for it.

    Its mean is linear in the particle's states, so a step costs little more than a bootstrap filter's.
    """
    now = guiding.now
    _, a, b = guiding.linearised()
    factor = Factor(b, now.p)
    offset = factor.forward(product(b.T, now.v + product(now.p, b, now.noise[: b.shape[1]])))
    gain = product(factor.forward(product(now.p, b).T), a)
    values = [*offset, *gain.flat, *factor.entries]
    stored_offset, stored_gain, entries = np.split(now.further[: len(values)], np.cumsum([offset.size, gain.size]))
    away = (vector(guiding.x) - guiding.before.x)[guiding.random]
    shift = stored_offset - product(stored_gain.reshape(gain.shape), away)
    return Proposal(factor.held_in(list(entries)), shift), assign(now.further[: len(values)], values)


def defended_equations(model: Model, scheme: Scheme) -> Equations:
    """Its weights are not twisted. Resampling on ψ alone would drop the other bundles, so the kernel hedges."""
    noises, states = len(model.diffusion), len(model.states)
    guiding = Guiding(model, scheme, further=(len(Reports._fields), noises * (states + 3) + math.comb(noises, 2)))
    x, now = guiding.x, guiding.now
    reports = Reports(*guiding.further)
    follows_guide = reports.choice < GUIDED_CHOICES

    def move(new: list[Expr], guide: Proposal, other: np.ndarray, total: Expr, volume: Expr) -> Assignments:
        z = vector(noise_in(new))
        epsilon = _chosen(follows_guide, guide.draw(z), other)
        exponent, factor = guide.ratio(epsilon)
        values = [*substitute(new, assign(z, epsilon)), total + exponent, volume * factor]
        return assign([*x, guiding.total, guiding.factor], values)

    first_guide = Proposal(*guiding.proposal(guiding.start, now, ONE))
    start = move(guiding.start, first_guide, vector(noise_in(guiding.start)), ZERO, ONE) | {reports.aimed: ZERO}

    z = vector(noise_in(guiding.step))
    feedback, kept = _feedback(guiding)
    usual = move(guiding.step, feedback, z, guiding.total, guiding.factor) | {reports.aimed: reports.aimed}

    # Only a particle's own linearisation can hit a precise observation, so the last step pays for that.
    guide = Proposal(*guiding.proposal(guiding.step, now, ONE))
    aim = _aim(model, guiding.step, lambda output: guiding.seen(output, now))
    unguided = _chosen(reports.choice < CHOICES - 1, aim.draw(z), z)
    exponent, volume = aim.ratio(_chosen(follows_guide, guide.draw(z), unguided))
    last = move(guiding.step, guide, unguided, guiding.total, guiding.factor)
    last[reports.aimed] = reports.aimed + exponent + call("log", volume)
    step = {target: where(LAST, last[target], usual[target]) for target in last}

    log_density = guiding.log_density(guiding.before, steering=False)
    by_guide = guiding.total + call("log", guiding.factor)
    shares = np.array([GUIDED_CHOICES, CHOICES - 1 - GUIDED_CHOICES, 1]) / CHOICES
    log_weight = log_density + _log_weight(shares.tolist(), [by_guide, reports.aimed, ZERO])
    observe = assign([DENSITY, guiding.total, guiding.factor], [unless_lost(model, log_weight), ZERO, ONE])
    observe |= assign(reports[1:], [ZERO, log_density + by_guide, guiding.twist(may_stray=True)])
    return guiding.equations(Events(start, step, assign(x, guiding.dose), observe), len(x), kept)
