"""What a parameter does in a model's formulas. Each function gives positions in θ."""

from .censoring import Censored
from .expression import ZERO, Expr
from .model import Model
from .parameters import POSITIVE
from .tracing import flatten
from .walks import labels, nodes_of, substitute


def noise_scales(model: Model) -> list[int]:
    """Those that switch a noise or an effect off by being 0."""
    noise = [each for each in flatten(model.flow[1]) if each is not ZERO]
    return [*_cancelling(noise), *model.population.omegas]


def measurement_scales(model: Model) -> list[int]:
    """Those that only scale the errors of measurement."""
    outputs = [each for each in model.outputs.values() if not isinstance(each, Censored)]
    arguments = [(name in ("sd", "scale"), root) for each in outputs for name, root in each.arguments.items()]
    elsewhere = flatten([model.drift, model.diffusion, model.initial, model.doses])
    elsewhere = labels(elsewhere + [root for is_scale, root in arguments if not is_scale], "parameter")
    scales = labels([root for is_scale, root in arguments if is_scale], "parameter")
    population = model.population
    return [j for j in scales if j not in elsewhere and population.parameters[population.names[j]].scale == POSITIVE]


def all_scales(model: Model) -> set[int]:
    return {*noise_scales(model), *measurement_scales(model)}


def divisors(model: Model) -> list[int]:
    """Those at whose 0 some formula has a pole."""
    return _cancelling([each.args[1] for each in nodes_of(model.formulas, "divide")])


def unused(model: Model) -> list[int]:
    """With the SDs of their effects."""
    population, used = model.population, labels(model.formulas, "parameter")
    idle = {name: j for j, name in enumerate(population.declared) if j not in used}
    omegas = [j for j, term in zip(population.omegas, population.terms, strict=True) if term.parameter in idle]
    return [*idle.values(), *omegas]


def _cancelling(roots: list[Expr]) -> list[int]:
    """Those that make one of these formulas 0 by being 0."""
    at_zero = {j: substitute(roots, {Expr("parameter", label=j): ZERO}) for j in sorted(labels(roots, "parameter"))}
    return [j for j, left in at_zero.items() if any(each is ZERO for each in left)]
