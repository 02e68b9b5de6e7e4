"""Parameters and their scales, effects, and the distribution of a subject's parameters."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit, logit

from ..errors import ModelError, is_number, listed, suggest

MAX_EFFECTS = 30


@dataclass(frozen=True)
class Scale:
    """The range of a parameter, and its map to and from the whole real line."""

    low: float
    high: float
    rule: str
    link: Callable[[Any], Any] = field(compare=False, repr=False)
    inverse: Callable[[Any], Any] = field(compare=False, repr=False)

    def nearest_edge(self, value: float) -> float:
        return min(self.low, self.high, key=lambda edge: abs(edge - value))

    def slope(self, value: float) -> float:
        """The derivative of `inverse` where it gives `value`."""
        return math.prod(abs(value - edge) for edge in (self.low, self.high) if math.isfinite(edge))


REAL = Scale(-math.inf, math.inf, "must be a finite number", np.positive, np.positive)
POSITIVE = Scale(0, math.inf, "must be a finite number and cannot be negative", np.log, np.exp)
FRACTION = Scale(0, 1, "must lie between 0 and 1", logit, expit)
CORRELATION = Scale(-1, 1, "must lie between -1 and 1", np.arctanh, np.tanh)


@dataclass(frozen=True)
class Parameter:
    """A starting value on a scale. One that is not `estimated` is a known constant."""

    value: float
    scale: Scale
    estimated: bool = True


def real(start: float) -> Parameter:
    """A parameter to estimate that can take any value. An effect adds to it."""
    return Parameter(start, REAL)


def positive(start: float) -> Parameter:
    """A parameter to estimate that cannot be negative. An effect adds to its logarithm."""
    return Parameter(start, POSITIVE)


def fraction(start: float) -> Parameter:
    """A parameter to estimate that lies between 0 and 1. An effect adds to its logit."""
    return Parameter(start, FRACTION)


@dataclass(frozen=True)
class Effect:
    """A normal effect with mean 0, drawn once per subject. `sd` starts the parameter ``omega_<name>``."""

    sd: float

    def __post_init__(self) -> None:
        if not (is_number(self.sd) and self.sd >= 0):
            raise ModelError(
                f"Effect({self.sd!r}): the SD of an effect must be a number and cannot be negative. "
                "Give a positive starting value, such as sde.Effect(0.3)."
            )


class Population:
    """All the parameters θ, and how standard normal effects z turn them into one subject's.

    θ is a vector ordered as `names`: the declared parameters, then the SDs of the effects, then their
    correlations. The effects are ``b = factor(θ) @ z``.
    """

    def __init__(
        self, parameters: Mapping[str, Any], effects: Mapping[str, Any], correlated: Sequence[Sequence[str]]
    ) -> None:
        self.parameters = {
            name: value if isinstance(value, Parameter) else Parameter(value, REAL, estimated=False)
            for name, value in parameters.items()
        }
        self.declared, self.effects = tuple(parameters), tuple(effects)
        if len(effects) > MAX_EFFECTS:
            raise ModelError(f"The model has {len(effects)} effects; the limit is {MAX_EFFECTS}.")
        for name, effect in effects.items():
            self._add_effect(name, effect)
        self.correlations: dict[str, tuple[int, int]] = {}
        for block in correlated:
            self._add_block(block)
        self.blocks = [tuple(block) for block in correlated]
        self.names = tuple(self.parameters)
        self.vector(None)

    def _add(self, name: str, parameter: Parameter) -> None:
        if name in self.parameters:
            raise ModelError(
                f"The name {name!r} is made by `effects` or `correlated` and is already a parameter. "
                "Remove it from `parameters`, or rename it."
            )
        self.parameters[name] = parameter

    def _add_effect(self, name: str, effect: Any) -> None:
        if name not in self.declared:
            known = suggest(name, self.declared, "parameters")
            raise ModelError(f"`effects` names {name!r}, which is not in `parameters`. {known}")
        if isinstance(effect, list | tuple) and len(effect) == 1:
            effect = effect[0]
        if not isinstance(effect, Effect):
            raise ModelError(f"The effect on {name!r} is {effect!r}. Write one sde.Effect(sd).")
        self._add(f"omega_{name}", positive(effect.sd))

    def _add_block(self, block: Sequence[str]) -> None:
        if isinstance(block, str) or len(set(block)) != len(block) or len(block) < 2:
            raise ModelError(
                f"`correlated` holds {block!r}. Give a list of tuples, each of two or more different "
                'effects: correlated=[("CL", "V")].'
            )
        for name in block:
            if name not in self.effects:
                known = suggest(name, self.effects, "parameters with effects")
                raise ModelError(f"`correlated` names {name!r}, which has no effect. {known}")
        for first, second in itertools.combinations(block, 2):
            pair = self.effects.index(first), self.effects.index(second)
            if {pair, pair[::-1]} & set(self.correlations.values()):
                raise ModelError(f"`correlated` pairs {first!r} and {second!r} twice. List each pair once.")
            self._add(f"corr_{first}_{second}", Parameter(0.0, CORRELATION))
            self.correlations[f"corr_{first}_{second}"] = pair

    def vector(self, theta: Mapping[str, float] | None) -> np.ndarray:
        """θ: the starting values overridden by `theta`, checked."""
        values = {name: parameter.value for name, parameter in self.parameters.items()}
        if theta is not None and not hasattr(theta, "items"):
            raise ModelError(f"Give parameter values by name, as in {{'K': 10.0}}, not as {theta!r}.")
        values |= {} if theta is None else dict(theta.items())
        for name, value in values.items():
            if name not in self.parameters:
                raise ModelError(f"{name!r} is not a parameter. {suggest(name, self.names, 'parameters')}")
            scale = self.parameters[name].scale
            if not (is_number(value) and scale.low <= value <= scale.high):
                raise ModelError(f"The parameter {name!r} is {value!r}, but it {scale.rule}. Change its value.")
        vector = np.array(list(values.values()), float)
        if not self.admits(vector):
            given = listed(f"{name} = {values[name]:g}" for name in self.correlations)
            raise ModelError(f"No effects can have these correlations together: {given}. Move them toward 0.")
        return vector

    def _correlation(self, theta: np.ndarray) -> np.ndarray:
        # The small excess on the diagonal lets a correlation of exactly 1 be factored.
        matrix = np.eye(len(self.effects)) * np.full((*theta.shape[:-1], 1, 1), 1 + 1e-12 * bool(self.correlations))
        for name, (i, j) in self.correlations.items():
            matrix[..., i, j] = matrix[..., j, i] = theta[..., self.names.index(name)]
        return matrix

    def admits(self, theta: np.ndarray) -> bool:
        """Whether every θ given is finite and has correlations that can hold together."""
        return bool(np.isfinite(theta).all() and (np.linalg.eigvalsh(self._correlation(theta)) > 0).all())

    def factor(self, theta: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the effects' covariance, for θ of shape (..., names)."""
        omegas = theta[..., len(self.declared) :][..., : len(self.effects)]
        return omegas[..., None] * np.linalg.cholesky(self._correlation(theta))

    def individual(self, theta: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The declared parameters with effects applied; θ (..., names) broadcasts against b (..., effects)."""
        values = np.empty((*np.broadcast_shapes(theta.shape[:-1], b.shape[:-1]), len(self.declared)))
        values[...] = theta[..., : len(self.declared)]
        with np.errstate(all="ignore"):
            for k, name in enumerate(self.effects):
                j, scale = self.declared.index(name), self.parameters[name].scale
                values[..., j] = scale.inverse(scale.link(theta[..., j]) + b[..., k])
        return values
