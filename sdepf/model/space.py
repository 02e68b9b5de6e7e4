"""θ: the parameters that a model declares, and those that its effects add."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..errors import ModelError, is_number, listed, suggest
from .effects import Discrete, Effect
from .parameters import CORRELATION, REAL, Parameter, fraction, positive

MAX_EFFECTS, MAX_CLASSES = 30, 64

#: Parameters to hold: their names, or a mapping to the values at which to hold them.
Fixed = Iterable[str] | Mapping[str, float]


@runtime_checkable
class Estimated(Protocol):
    """A fit, as the layers below it see it."""

    def values_for(self, parameters: Mapping[str, Parameter]) -> dict[str, float]: ...


#: Parameter values as users give them.
Values = Mapping[str, float] | Estimated | None


class Term(NamedTuple):
    """One effect on one parameter."""

    label: str
    parameter: str
    effect: Any


class ParameterSpace:
    """θ is a vector ordered as `names`: the declared parameters, then those of the effects."""

    def __init__(
        self, parameters: Mapping[str, Any], effects: Mapping[str, Any], correlated: Sequence[Sequence[str]]
    ) -> None:
        self.parameters = {
            name: value if isinstance(value, Parameter) else Parameter(value, REAL, estimated=False)
            for name, value in parameters.items()
        }
        self.declared, self.varying = tuple(parameters), tuple(effects)
        self.terms, self.discrete = list[Term](), list[Term]()
        for name, given in effects.items():
            self._add_effects(name, list(given) if isinstance(given, list | tuple) and given else [given])
        self.shared_by = self._check_levels()
        #: Each correlation's pair of terms.
        self.correlations: dict[str, tuple[int, int]] = {}
        for block in correlated:
            self._add_block(block)
        self.blocks = [tuple(block) for block in correlated]
        self.names = tuple(self.parameters)
        self.omegas = [self.names.index(f"omega_{term.label}") for term in self.terms]
        self.vector(None)

    def _add(self, name: str, parameter: Parameter) -> None:
        if name in self.parameters:
            raise ModelError(
                f"The name {name!r} is made by `effects` or `correlated` and is already a parameter. "
                "Remove it from `parameters`, or rename it."
            )
        self.parameters[name] = parameter

    def _add_effects(self, name: str, effects: list[Any]) -> None:
        if name not in self.declared:
            known = suggest(name, self.declared, "parameters")
            raise ModelError(f"`effects` names {name!r}, which is not in `parameters`. {known}")
        for effect in effects:
            if not isinstance(effect, Effect | Discrete):
                raise ModelError(f"The effect on {name!r} is {effect!r}. Write sde.Effect(sd), or a list of effects.")
        levels = [getattr(effect, "level", "discrete") for effect in effects]
        if len(set(levels)) < len(levels):
            raise ModelError(f"{name!r} has two effects of one kind and level, which no data can tell apart. Keep one.")
        for effect in effects:
            if isinstance(effect, Effect):
                label = "_".join(filter(None, (name, *effect.level)))
                self.terms.append(Term(label, name, effect))
                self._add(f"omega_{label}", positive(effect.sd))
                continue
            self.discrete.append(Term(f"{name}_class" if (None, None) in levels else name, name, effect))
            for k, (value, chance) in enumerate(zip(effect.values, effect.probabilities, strict=True), 1):
                if isinstance(value, Parameter):
                    self._add(f"shift_{name}_{k}", value)
                if k > 1:
                    self._add(f"prob_{name}_{k}", fraction(chance))

    def _check_levels(self) -> str | None:
        if len(self.terms) > MAX_EFFECTS:
            raise ModelError(f"The model has {len(self.terms)} effects; the limit is {MAX_EFFECTS}.")
        if self.classes > MAX_CLASSES:
            raise ModelError(f"The discrete effects have {self.classes} combinations; the limit is {MAX_CLASSES}.")
        columns = sorted({term.effect.shared_by for term in self.terms} - {None})
        if len(columns) > 1:
            raise ModelError(
                f"Effects are shared by {listed(columns)}, but only one grouping can be integrated over. "
                "Keep one. A third level can be an occasion: `within` a subject."
            )
        return columns[0] if columns else None

    def _add_block(self, block: Sequence[str]) -> None:
        if isinstance(block, str) or len(set(block)) != len(block) or len(block) < 2:
            raise ModelError(
                f"`correlated` holds {block!r}. Give a list of tuples, each of two or more different "
                'effects: correlated=[("CL", "V")].'
            )
        labels = [term.label for term in self.terms]
        for name in block:
            if name not in labels:
                raise ModelError(
                    f"`correlated` names {name!r}, which has no effect. {suggest(name, labels, 'effects')}"
                )
        for first, second in itertools.combinations(block, 2):
            pair = labels.index(first), labels.index(second)
            if {pair, pair[::-1]} & set(self.correlations.values()):
                raise ModelError(f"`correlated` pairs {first!r} and {second!r} twice. List each pair once.")
            if self.terms[pair[0]].effect.level != self.terms[pair[1]].effect.level:
                raise ModelError(f"{first!r} and {second!r} are drawn at different levels, so cannot be correlated.")
            self._add(f"corr_{first}_{second}", Parameter(0.0, CORRELATION))
            self.correlations[f"corr_{first}_{second}"] = pair

    @property
    def classes(self) -> int:
        """The combinations of the discrete effects' values."""
        return math.prod(len(term.effect.values) for term in self.discrete)

    def vector(self, theta: Values) -> np.ndarray:
        """θ: the starting values overridden by `theta`, checked."""
        values = {name: parameter.value for name, parameter in self.parameters.items()}
        if isinstance(theta, Estimated):
            theta = theta.values_for(self.parameters)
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
        for term in self.discrete:
            if self._chances(term, vector)[0] < -1e-6:
                raise ModelError(f"The probabilities prob_{term.parameter}_2 onward sum to more than 1. Lower them.")
        if not self.admits(vector):
            given = listed(f"{name} = {values[name]:g}" for name in self.correlations)
            raise ModelError(f"No effects can have these correlations together: {given}. Move them toward 0.")
        return vector

    def named(self, theta: np.ndarray) -> dict[str, float]:
        return dict(zip(self.names, theta.tolist(), strict=True))

    def check_names(self, role: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.names:
                known = suggest(name, self.names, "parameters")
                raise ModelError(f"`{role}` names {name!r}, which is not a parameter. {known}")

    def held(self, fixed: Fixed, theta: np.ndarray) -> dict[str, float]:
        """The value of each parameter that is `fixed`: the one given, or else that in θ."""
        given = dict(fixed.items()) if hasattr(fixed, "items") else {}
        names = list(given) or ([fixed] if isinstance(fixed, str) else sorted(fixed, key=str))
        self.check_names("fixed", names)
        return {name: self.named(theta)[name] for name in names} | given

    def _correlation(self, theta: np.ndarray) -> np.ndarray:
        # The small excess on the diagonal lets a correlation of exactly 1 be factored.
        matrix = np.eye(len(self.terms)) * np.full((*theta.shape[:-1], 1, 1), 1 + 1e-12 * bool(self.correlations))
        for name, (i, j) in self.correlations.items():
            matrix[..., i, j] = matrix[..., j, i] = theta[..., self.names.index(name)]
        return matrix

    def _chances(self, term: Term, theta: np.ndarray) -> np.ndarray:
        later = theta[
            ..., [self.names.index(f"prob_{term.parameter}_{k + 1}") for k in range(1, len(term.effect.values))]
        ]
        return np.concatenate([1 - later.sum(axis=-1, keepdims=True), later], axis=-1)

    def admits(self, theta: np.ndarray) -> bool:
        """Whether every θ given is finite, and has correlations and probabilities that can hold together."""
        return bool(
            np.isfinite(theta).all()
            and (np.linalg.eigvalsh(self._correlation(theta)) > 0).all()
            and all((self._chances(term, theta) >= -1e-6).all() for term in self.discrete)
        )
