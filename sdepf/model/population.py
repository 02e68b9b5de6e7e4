"""How effects turn θ into one subject's parameters."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .effects import Effect
from .parameters import Parameter, Scale
from .space import ParameterSpace, Term

MAX_WITH_OCCASIONS = 60


class Slot(NamedTuple):
    """One draw of a continuous term."""

    term: int
    occasion: int = 0


class Population(ParameterSpace):
    """The parameters of all subjects, and the way from them to one's own.

    A subject's *coordinates* are `dim` standard normals z for its own effects and its occasions', then its
    class if any effect is discrete, then the standard normals of the effects that it shares. Its effects b
    are ordered as `effects`, in the same three parts. For plain normal effects, ``b = factor(θ) @ z``.
    """

    def __init__(
        self, parameters: Mapping[str, Any], effects: Mapping[str, Any], correlated: Sequence[Sequence[str]]
    ) -> None:
        super().__init__(parameters, effects, correlated)
        self.shared = [Slot(k) for k, term in enumerate(self.terms) if term.effect.shared_by]
        self._set_slots({term.effect.within: 1 for term in self.terms if term.effect.within})

    def _set_slots(self, occasions: Mapping[str, int]) -> None:
        #: By column, the most occasions that a subject has.
        self.occasions = dict(occasions)
        own = [Slot(k) for k, term in enumerate(self.terms) if term.effect.level == (None, None)]
        self.per_occasion = [
            Slot(k, n) for k, term in enumerate(self.terms) for n in range(self.occasions.get(term.effect.within, 0))
        ]
        self.slots = own + self.per_occasion
        labels = [self.terms[k].label + f"[{n + 1}]" * bool(self.terms[k].effect.within) for k, n in self.slots]
        self.effects = (
            *labels,
            *(each.label for each in self.discrete),
            *(self.terms[k].label for k, _ in self.shared),
        )

    def with_occasions(self, occasions: Mapping[str, int]) -> "Population":
        population = copy.copy(self)
        population._set_slots(occasions)
        return population

    @property
    def dim(self) -> int:
        return len(self.slots)

    @property
    def width(self) -> int:
        """The length of what `individual` returns."""
        return len(self.declared) + len(self.per_occasion)

    @property
    def is_plain(self) -> bool:
        """Whether every effect is normal and drawn once per subject."""
        return not self.discrete and all(term.effect == Effect(term.effect.sd) for term in self.terms)

    def _shifts(self, term: Term, theta: np.ndarray) -> np.ndarray:
        shifts = np.empty((*theta.shape[:-1], len(term.effect.values)))
        for k, value in enumerate(term.effect.values):
            known = not isinstance(value, Parameter)
            shifts[..., k] = value if known else theta[..., self.names.index(f"shift_{term.parameter}_{k + 1}")]
        return shifts

    def _root(self, theta: np.ndarray, slots: list[Slot]) -> tuple[np.ndarray, np.ndarray]:
        """The slots' omegas, and the Cholesky factor of their correlations."""
        term, occasion = np.array(slots, int).reshape(-1, 2).T
        root = np.linalg.cholesky(self._correlation(theta))[..., term[:, None], term] * (occasion[:, None] == occasion)
        return theta[..., self.omegas][..., term], root

    def factor(self, theta: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the covariance of a subject's own effects, were they normal; θ is (..., names)."""
        omegas, root = self._root(theta, self.slots)
        return omegas[..., None] * root

    def _continuous(self, theta: np.ndarray, slots: list[Slot], z: np.ndarray) -> np.ndarray:
        omegas, root = self._root(theta, slots)
        if all(self.terms[k].effect.distribution is None for k, _ in slots):
            return z @ (omegas[..., None] * root).swapaxes(-1, -2)
        normal = z @ root.swapaxes(-1, -2)
        shaped = [self.terms[k].effect.shaped(normal[..., j]) for j, (k, _) in enumerate(slots)]
        return omegas[..., None, :] * np.stack(shaped, axis=-1)

    def choices(self, coordinates: np.ndarray) -> list[np.ndarray]:
        """Which of its values each discrete effect takes."""
        sizes = [len(term.effect.values) for term in self.discrete]
        return list(np.unravel_index(coordinates[..., self.dim].astype(int), sizes)) if sizes else []

    def _chosen(self, tables: list[np.ndarray], coordinates: np.ndarray) -> list[np.ndarray]:
        pairs = zip(tables, self.choices(coordinates), strict=True)
        return [np.take_along_axis(table[(None,) * (choice.ndim - table.ndim)], choice, -1) for table, choice in pairs]

    def effects_at(self, theta: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        """b (..., point, effects), from θ (..., names) and coordinates (..., point, coordinate)."""
        own = self._continuous(theta, self.slots, coordinates[..., : self.dim])
        if not (self.discrete or self.shared):
            return own
        shifts = self._chosen([self._shifts(term, theta) for term in self.discrete], coordinates)
        shared = self._continuous(theta, self.shared, coordinates[..., self.dim + bool(self.discrete) :])
        return np.concatenate([own, *(each[..., None] for each in shifts), shared], axis=-1)

    def log_chance(self, theta: np.ndarray, coordinates: np.ndarray) -> Any:
        """(..., point): of the class, with arguments as for `effects_at`."""
        with np.errstate(divide="ignore"):
            return sum(
                self._chosen([np.log(self._chances(each, theta).clip(0)) for each in self.discrete], coordinates)
            )

    def individual(self, theta: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The declared parameters with effects applied, then the occasions' effects, for the kernels to apply.

        θ (..., names) broadcasts against b (..., effects).
        """
        values = np.empty((*np.broadcast_shapes(theta.shape[:-1], b.shape[:-1]), self.width))
        declared, first_occasion = len(self.declared), self.dim - len(self.per_occasion)
        values[..., :declared], values[..., declared:] = theta[..., :declared], b[..., first_occasion : self.dim]
        terms = [*(self.terms[k] for k, _ in self.slots), *self.discrete, *(self.terms[k] for k, _ in self.shared)]
        with np.errstate(all="ignore"):
            for name in self.varying:
                own = [b[..., k] for k, term in enumerate(terms) if term.parameter == name and not _within(term)]
                j, scale = self.declared.index(name), self.parameters[name].scale
                values[..., j] = scale.inverse(sum(own, scale.link(theta[..., j])))
        return values

    def shifts_of_effects(self, theta: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """(..., effect): the shifts that would do what small `changes` in the declared parameters do."""
        shifts = np.zeros((*changes.shape[:-1], self.dim))
        for k, j, scale in self.own_effects():
            shifts[..., k] = changes[..., j] / np.maximum(scale.slope(theta[..., j]), 1e-300)
        return shifts

    def own_effects(self) -> list[tuple[int, int, Scale]]:
        """The position of each that a subject draws once, and its parameter's position and scale."""
        names = [self.terms[k].parameter for k, _ in self.slots[: self.dim - len(self.per_occasion)]]
        return [(k, self.declared.index(name), self.parameters[name].scale) for k, name in enumerate(names)]

    def pulled_back(self, theta: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From `slopes` in the `values` of `individual`: those in the declared parameters, and in the own effects."""
        declared, own = len(self.declared), self.dim - len(self.per_occasion)
        by_declared, by_effect = slopes[..., :declared].copy(), np.empty((*slopes.shape[:-1], self.dim))
        by_effect[..., own:] = slopes[..., declared:]
        for k, j, scale in self.own_effects():
            with np.errstate(all="ignore"):
                by_effect[..., k] = np.where(slopes[..., j] != 0, slopes[..., j] * scale.slope(values[..., j]), 0)
                by_declared[..., j] = by_effect[..., k] / np.maximum(scale.slope(theta[..., j]), 1e-300)
        return by_declared, by_effect


def _within(term: Term) -> bool:
    return bool(getattr(term.effect, "within", None))
