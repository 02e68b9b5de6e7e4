"""The prior, and coordinates in which its support is the whole space."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ModelError, listed
from ..fitting import as_start
from ..laws import Law, law_of
from ..model.parameters import Scale
from ..model.population import Population
from ..model.space import Fixed, Values
from ..study import Study

MAX_SAMPLED = 60


@dataclass(frozen=True)
class Axis:
    """One parameter on the `scale` of its prior's range, in a `unit` that is the prior's spread if that has no ends."""

    prior: Law
    scale: Scale
    unit: float

    def natural(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        """The parameter at `x`, and the log of its slope there."""
        return self.scale.inverse(self.unit * x), self.scale.log_slope(self.unit * x) + math.log(self.unit)

    def position(self, value: float) -> float:
        return float(self.scale.link(value) / self.unit)

    def holds(self, value: Any) -> Any:
        return (self.scale.low < value) & (value < self.scale.high)

    def size(self, x: float) -> float:
        """How far `x` moves when the parameter changes by about its own size, which a vague prior dwarfs."""
        return 1 if self.scale.is_bounded else min(max(abs(x), 0.01 / self.unit), 1)

    def quantile(self, share: float) -> float:
        low, high = self.prior.cdf(np.array([self.scale.low, self.scale.high]))
        return float(self.prior.ppf(low + share * (high - low)))


def _axis(population: Population, name: str, given: Any) -> Axis:
    if (prior := law_of(given)) is None or prior.is_discrete or np.ndim(prior.support()[0]):
        raise ModelError(
            f"The prior of {name!r} is {given!r}. Give one continuous SciPy distribution on the natural "
            "scale, such as scipy.stats.lognorm(0.5, scale=10)."
        )
    (low, high), scale = prior.support(), population.parameters[name].scale
    if not low < high:
        raise ModelError(f"SciPy rejects the arguments of the prior of {name!r}. Check that its scale is positive.")
    if not prior.cdf(scale.high) > prior.cdf(scale.low):
        raise ModelError(f"The prior of {name!r} has no mass where it is allowed: it {scale.rule}. Move the prior.")
    scale = Scale(max(float(low), scale.low), min(float(high), scale.high))
    return Axis(prior, scale, 1 if scale.is_bounded else np.ptp(prior.ppf(np.array([0.16, 0.84]))) / 2)


class Prior:
    """Independent priors, cut off where the model's parameters cannot go. A *position* has an entry per `Axis`."""

    def __init__(
        self,
        study: Study,
        priors: Mapping[str, Any],
        fixed: Fixed,
        start: Values,
    ) -> None:
        self.population = population = study.model.population
        if not hasattr(priors, "items"):
            raise ModelError(f"Give priors by name, as in {{'K': scipy.stats.lognorm(0.5, scale=10)}}, not {priors!r}.")
        begin = study.theta(as_start(study.model, start, fixed))
        held = population.held(fixed, begin)
        self.theta = study.theta(population.named(begin) | held)
        _check_names(population, list(priors.keys()), list(held))
        self.names = [name for name in population.names if name in priors]
        self.free = [population.names.index(name) for name in self.names]
        self.axes = [_axis(population, name, priors[name]) for name in self.names]

    def at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """θ and the log-density of each position (point, axis). Where that is -inf, θ is only a safe stand-in."""
        thetas, density = np.tile(self.theta, (len(positions), 1)), np.zeros(len(positions))
        with np.errstate(all="ignore"):
            for j, axis, x in zip(self.free, self.axes, positions.T, strict=True):
                thetas[:, j], log_slope = axis.natural(x)
                inside = axis.holds(thetas[:, j])  # rounding can reach the edge
                density += np.where(inside, axis.prior.log_density(thetas[:, j]) + log_slope, np.nan)
        allowed = np.isfinite(density)
        if self.population.correlations or self.population.discrete:
            allowed &= [self.population.admits(theta) for theta in thetas]
        return np.where(allowed[:, None], thetas, self.theta), np.where(allowed, density, -np.inf)

    def starts(self) -> np.ndarray:
        """Two positions: the starting values, where the prior allows them, and the prior's medians."""
        rows = []
        for axis, value in zip(self.axes, self.theta[self.free], strict=True):
            inside = [each for each in (value, axis.quantile(0.5)) if axis.holds(each)]
            rows.append([axis.position(inside[k]) if inside else 0.0 for k in (0, -1)])
        return np.array(rows).T

    @property
    def by_name(self) -> dict[str, Any]:
        return {name: axis.prior.given for name, axis in zip(self.names, self.axes, strict=True)}


def _check_names(population: Population, sampled: list[str], held: list[str]) -> None:
    population.check_names("priors", sampled)
    estimated = [name for name, parameter in population.parameters.items() if parameter.estimated]
    if both := [name for name in sampled if name in held]:
        raise ModelError(f"Both `priors` and `fixed` name {listed(both)}. Keep each in one of them.")
    if constant := [name for name in sampled if name not in estimated]:
        raise ModelError(
            f"`priors` names {listed(constant)}, which the model holds as a known constant. "
            "Declare it with sde.real, sde.positive or sde.fraction, or remove its prior."
        )
    if neither := [name for name in estimated if name not in sampled and name not in held]:
        raise ModelError(f"There is no prior for {listed(neither)}. Give each one in `priors`, or list it in `fixed`.")
    if not 0 < len(sampled) <= MAX_SAMPLED:
        raise ModelError(f"There are {len(sampled)} parameters with a prior. Give one to between 1 and {MAX_SAMPLED}.")
