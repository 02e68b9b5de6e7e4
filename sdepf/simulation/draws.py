"""Effects, paths and observations for a study's records, some replicates at a time."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from sdepf_kernels import layout

from ..codegen.equations import by_output
from ..codegen.schemes import EULER, SCHEMES, default_scheme
from ..inner.stepping import Stepping
from ..model.expression import Expr
from ..model.walks import evaluate
from ..streams import named_keys, spawn, uniforms
from ..study import Study
from .events import Events, events_along
from .paths import TRIAL_REPLICATES, Paths, Steps

MOST_VALUES, MOST_STATES = 2**23, 2**20  # held at once: observations of whole replicates, and states of a few subjects


def _draw_effects(study: Study, theta: np.ndarray, keys: np.ndarray, seed: int, first: int = 0) -> np.ndarray:
    """(subject, replicate, effect), from keys (subject, replicate) that begin with the `first` replicate."""
    population = study.model.population
    u, count = uniforms(spawn(keys, population.dim + 1)), len(population.shared)
    coordinates = [ndtri(u[..., :-1])]
    if population.discrete:
        classes = np.repeat(np.arange(population.classes)[:, None], population.dim + 1, axis=1)
        cumulative = np.cumsum(np.exp(population.log_chance(theta, classes)))
        coordinates.append(np.searchsorted(cumulative, u[..., -1:] * cumulative[-1]))
    if count:
        groups = named_keys(seed, "simulate shared", study.units)[study.unit_of]
        coordinates.append(ndtri(uniforms(spawn(groups, keys.shape[1], count, skip=first * count))))
    return population.effects_at(theta[None], np.concatenate(coordinates, axis=-1))


def substeps_to_simulate(study: Study, theta: np.ndarray, stepping: Stepping, threads: int) -> np.ndarray:
    """By subject, of these pieces, for paths that no observation holds in place."""
    keys = spawn(named_keys(0, "step to simulate", study.ids), TRIAL_REPLICATES)
    parameters = study.model.population.individual(theta, _draw_effects(study, theta, keys, 0))
    return Paths(study, parameters, keys, threads).settled_substeps(stepping)


class Drawn(NamedTuple):
    """By observation of the design, and by replicate."""

    dv: np.ndarray
    states: np.ndarray  # along a further axis
    is_reached: np.ndarray  # whether no event has forestalled it
    events: Events

    def summary(self, study: Study) -> np.ndarray:
        """Each value, or NaN. The row that is next after an event has its time, the first's if it had several."""
        records = study.observations
        values = np.where(self.is_reached, self.dv, np.nan)
        values[study.is_event(records)] = np.inf
        np.minimum.at(values, (np.searchsorted(records, self.events.record), self.events.replicate), self.events.time)
        return values


@dataclass
class Simulation:
    """The first replicates drawn choose the steps for all."""

    study: Study
    theta: np.ndarray
    seed: int
    threads: int
    dt: float | None = None
    scheme: str | None = None
    _steps: Steps | None = None

    def draw(self, replicates: range) -> Drawn:
        study, model, records = self.study, self.study.model, np.flatnonzero(self.study.kind == layout.OBSERVE)
        keys = spawn(named_keys(self.seed, "simulate", study.ids), len(replicates), 3, skip=3 * replicates.start)
        effects = _draw_effects(study, self.theta, keys[..., 0], self.seed, replicates.start)
        paths = Paths(study, model.population.individual(self.theta, effects), keys[..., 1], self.threads)
        scheme = SCHEMES[self.scheme] if self.scheme else default_scheme(model) if self.dt is None else EULER
        self._steps = self._steps or paths.steps(self.theta, self.dt, scheme, may_swap=not self.scheme)
        states = paths.states(self._steps)

        subject = study.owners[records]
        noise = spawn(keys[subject, :, 2] + (records - study.first[subject]).astype(np.uint64)[:, None], 1)[..., 0]
        symbols = study.symbols(paths.parameters[subject], records[:, None])
        symbols |= {Expr("state", label=k): states[..., k] for k in range(len(model.states))}
        u = Expr("noise")
        dv = evaluate(by_output(model, lambda each: each.quantile(u)), symbols | {u: uniforms(noise)})
        dv = np.where(np.isfinite(states).all(axis=-1), dv, np.nan)
        if (lost := ~np.isfinite(dv)).any():
            warnings.warn(
                f"{lost.sum()} of {lost.size} simulated values are not finite, first at "
                f"{study.where(records[lost.any(axis=1)][0])}. Those paths overflowed or left the model's domain: "
                "check the parameters and any dt that you named, or write the state on a log scale.",
                stacklevel=3,
            )
        events, is_reached = events_along(study, states, keys[..., 2])
        own = ~study.added[records]
        return Drawn(dv[own], states[own], is_reached[own], events)


def observations_in_blocks(
    study: Study, theta: np.ndarray, replicates: int, seed: int, threads: int
) -> Iterator[np.ndarray]:
    """`Drawn.summary` by replicate and in file order, a few replicates at a time."""
    seen = study.kind == layout.OBSERVE
    counts, width = study.per_subject(seen.astype(int)), len(study.model.states) + 2
    block = int(
        np.clip(min(MOST_VALUES // len(study.observations), 4 * MOST_STATES // (counts.max() * width)), 1, replicates)
    )
    part_of = np.cumsum(counts) * block * width // MOST_STATES
    parts = [
        Simulation(study.of_subjects(np.flatnonzero((part_of == k) & (counts > 0))), theta, seed, threads)
        for k in np.unique(part_of[counts > 0])
    ]
    rows = np.sort(study.source[study.observations])

    def drawn(first: int) -> np.ndarray:
        these = range(first, min(first + block, replicates))
        values = np.empty((len(these), len(rows)))
        for part in parts:
            values[:, np.searchsorted(rows, part.study.source[part.study.observations])] = (
                part.draw(these).summary(part.study).T
            )
        return values

    return map(drawn, range(0, replicates, block))
