"""The level of subjects: an inner method at the nodes of each one's own effects."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from ..inner import InnerMethod, Nodes
from ..inner.method import FilterCourse
from ..jobs.runs import run_inner
from ..jobs.workers import Workers
from ..outer import Laplace
from ..outer.integral import Terms, replicates_needed
from ..outer.modes import CLOSELY, ROUGHLY, LogFunction, ModeSearch, WithSlopes, follow_modes, keep_pace, nudge_modes
from ..outer.placement import Placement
from ..streams import named_keys, spawn
from .batch import Batch, Outcome, Setting, Settings, partition, regrouped
from .first_order import first_order_scale
from .identity import Scorer, Tangents
from .kinks import holding_effects
from .level import AtNodes, Level
from .scores import Keys, Scores

PLAUSIBLE = 0.8  # of its own SDs: a pilot that needed a larger correction is no guide to how the integrand moves
INFORMED = 0.5  # prior SDs: a wider integrand does not move far, so a doubtful pilot need not be asked
MANY_EFFECTS = 10  # from which slopes give the curvature sooner than values do, as each costs about five
FURTHEST = 10  # prior SDs, by which a mode is moved to keep a subject's parameters as they were


@dataclass(frozen=True)
class SubjectLevel(Level):
    """A point is given by its coordinates, as in `Population`."""

    threads: int
    workers: Workers | None = None  # that share the study
    shared: np.ndarray | None = None  # (subject, effect): where the effects of its group are held; by default at 0
    held: np.ndarray | None = None  # values of all the effects, which leaves nothing to integrate over

    @property
    def dim(self) -> int:
        return self.study.model.population.dim if self.held is None else 0

    @property
    def has_nodes(self) -> bool:
        """Whether an outer rule has anything to do, here or over the shared effects."""
        return self.held is None and bool(self.study.model.population.terms)

    @property
    def ids(self) -> pd.Index:
        return pd.Index(self.study.ids, name="ID")

    @property
    def unit_of(self) -> np.ndarray:
        return np.arange(len(self.study.ids))

    def keys(self, seed: int, purpose: str) -> np.ndarray:
        return named_keys(seed, purpose, self.study.ids)

    def given(self, shared: np.ndarray | None = None, held: np.ndarray | None = None) -> "SubjectLevel":
        return replace(self, shared=shared, held=held)

    def effects(self, thetas: np.ndarray, z: np.ndarray) -> np.ndarray:
        if self.held is None:
            return self.study.model.population.effects_at(thetas, z)
        return np.broadcast_to(self.held, (*z.shape[:-1], len(self.held)))

    def features(self, thetas: np.ndarray, z: np.ndarray) -> np.ndarray:
        """At points (row, point, coordinate): the effects, then whether each discrete one has each value."""
        population = self.study.model.population
        pairs = zip(population.discrete, population.choices(z), strict=True) if self.held is None else ()
        taken = [choice[..., None] == np.arange(len(term.effect.values)) for term, choice in pairs]
        return np.concatenate([self.effects(thetas, z), *taken], axis=-1)

    def nodes(self, batch: Batch, z: np.ndarray, keys: np.ndarray, modes: int = 1) -> Nodes:
        """What the inner method is given. The arguments are as for `run`."""
        population = self.study.model.population
        count, size = keys.shape
        rows = batch.rows_per_unit
        thetas = batch.thetas_by_unit[:, None]
        effects = self.effects(batch.thetas, batch.placement.completed(z))
        parameters = population.individual(thetas, effects.reshape(count, rows, size, effects.shape[-1]).swapaxes(1, 2))
        typical = self._typical(batch, parameters[:, :, 0], modes)
        parameters = parameters.reshape(count * size, rows, population.width)
        return Nodes(np.repeat(batch.units, size), parameters, keys.ravel(), typical)

    def _typical(self, batch: Batch, parameters: np.ndarray, modes: int = 1) -> np.ndarray:
        """A row for each of the `parameters` (unit, node, parameter): those at its mode."""
        (count, size, width), rows, typical = parameters.shape, batch.rows_per_unit, parameters
        if batch.outer.modes or not self.study.has_steady_states:  # else no mode says how long a run-in they need
            at_modes = self.effects(batch.thetas[::rows], batch.placement.located[::rows, :modes])
            typical = self.study.model.population.individual(batch.thetas_by_unit[:, :1], at_modes)
            typical = typical[:: batch.alike].repeat(batch.alike, axis=0).repeat(size // modes, axis=1)
        return typical.reshape(count * size, width)

    def nodes_at_mode(self, batch: Batch, keys: np.ndarray) -> Nodes:
        """One for each of the keys (unit, replicate), all at the heaviest mode."""
        return self.nodes(batch, np.repeat(batch.placement.located[:, :1], keys.shape[1], axis=1), keys)

    def run(
        self, batch: Batch, z: np.ndarray, keys: np.ndarray, modes: int = 1, features: bool = False, small: bool = False
    ) -> AtNodes:
        """Times the chance of each node's class. Calls that may be `small` are not worth sending to an executor."""
        study = self.study
        particles = batch.inner.particle_count(study, batch.thetas)
        nodes = self.nodes(batch, z, keys, modes)
        runs = run_inner(self.workers, batch.inner, study, nodes, particles, self.threads, batch.coarsenings, small)
        log_lik = runs.log_lik.reshape(*keys.shape, -1).swapaxes(1, 2)
        log_chance = self.log_chance(batch, z).reshape(len(keys), -1, keys.shape[1])
        log_lik = log_lik + np.tile(log_chance, (len(batch.coarsenings), 1))
        lost, failed_at, cost, error = (each.reshape(keys.shape) for each in runs[1:])
        last_record = study.first[batch.units] + failed_at.max(axis=1)
        return AtNodes(log_lik, lost, lost / max(particles, 1), error, cost, last_record, {})

    def log_chance(self, batch: Batch, z: np.ndarray) -> np.ndarray:
        """(row, node): of each node's class."""
        population = self.study.model.population
        if population.discrete and self.held is None and batch.outer.integrates:
            return population.log_chance(batch.thetas, batch.placement.completed(z))
        return np.zeros(z.shape[:2])

    def run_at_mode(self, batch: Batch, replicates: int, keys: np.ndarray) -> AtNodes:
        """Repeated runs at the heaviest mode. `keys` is for all the subjects."""
        z = np.repeat(batch.placement.located[:, :1], replicates, axis=1)
        return self.run(batch, z, spawn(keys[batch.units], replicates))

    def watch(self, settings: Settings, theta: np.ndarray, seed: int, effort: int) -> tuple[Outcome, FilterCourse]:
        """Replicates of one subject's inner method with its effects `held`, and their course."""
        [batch] = self.place(settings, theta)
        particles = batch.inner.particle_count(self.study, theta)
        count = batch.outer.size(0) * replicates_needed(batch.outer, 0, particles > 0) * effort
        keys = spawn(self.keys(seed, f"conditional {particles}")[batch.units], count)
        course = batch.inner.watch(self.study, self.nodes_at_mode(batch, keys), particles, self.threads)
        log_lik, lost, failed_at, cost, error = course.runs
        equally = np.full((1, count, 1), 1 / count)
        terms = Terms(log_lik.reshape(1, count, 1), np.zeros((1, count, 1, 0)), equally, random_nodes=False)
        lost_share = lost.mean() / max(particles, 1)
        last_record = self.study.first[batch.units] + failed_at.max()
        reports = lost.sum(), lost_share, last_record, cost.sum(), error.mean()
        return Outcome(batch, terms, terms.by_replicate[:, None], particles, *reports), course

    def at_prior(self, subjects: np.ndarray, inner: InnerMethod, theta: np.ndarray) -> Batch:
        """With nodes that follow the prior, in a mode for each class."""
        population = self.study.model.population
        given = np.zeros((len(subjects), 1, 0))
        if self.held is None:
            labelled = int(bool(population.discrete))
            given = np.zeros((len(subjects), population.classes, labelled + len(population.shared)))
            given[..., :labelled] = np.arange(population.classes)[:, None]
            given[..., labelled:] = 0 if self.shared is None else self.shared[subjects, None]
        return Batch(subjects, np.tile(theta, (len(subjects), 1)), inner, Laplace(), Placement.prior(given, self.dim))

    def _prior(self, batch: Batch) -> Placement:
        return self.at_prior(batch.units, batch.inner, batch.thetas[0]).placement

    def _smoothed(self, batch: Batch) -> Callable[[Batch, np.ndarray], np.ndarray]:
        pilot = batch.setting.pilot

        def log_lik(rows: Batch, z: np.ndarray) -> np.ndarray:
            return self.run(replace(rows, inner=pilot), z, np.zeros(z.shape[:2], np.uint64), small=True).log_lik[:, 0]

        return log_lik

    def _by_pilot(self, settings: Settings, thetas: np.ndarray) -> list[Batch]:
        searches = {each: ModeSearch.for_rule(each.outer, bool(self.study.kinked)) for each in set(settings.values())}
        needs = {
            each: (each.pilot, search, each.outer.integrates, each.outer.modes) for each, search in searches.items()
        }
        subjects = np.array(sorted(settings))
        batches = []
        for which in partition(subjects, lambda subject: needs[settings[subject]]).values():
            setting = settings[subjects[which[0]]]  # they all need the same search
            start = replace(self.at_prior(subjects[which], setting.inner, thetas[0]), outer=setting.outer)
            for batch in self._at_modes(start, searches[setting], thetas):
                batches.append(self.follow(batch, CLOSELY) if len(thetas) > 1 or searches[setting].kinked else batch)
        return [self._first_order(batch) for batch in regrouped(batches, settings)]

    def moved_on(self, batch: Batch) -> Batch:
        """Placed as `place_by_pilot` would, but starting from modes that were found under another setting."""
        search = ModeSearch.for_rule(batch.outer, bool(self.study.kinked))
        return self._first_order(self.follow(batch, search.tolerance))

    def carry(self, settings: Settings, placed: list[Batch], thetas: np.ndarray, wary: bool = False) -> list[Batch]:
        if len(thetas) > 1:
            return [part for batch in placed for part in self._spread(batch, thetas, wary)]
        return [self.moved_on(self._holding(batch, thetas)) for batch in placed]

    def _holding(self, batch: Batch, thetas: np.ndarray) -> Batch:
        """With a row for each θ, where the subjects' parameters stay as they were if the data say much of them."""
        rows = batch.at(thetas[None])
        if not (self.dim and batch.outer.modes):
            return rows
        both = batch.at(np.vstack([batch.thetas[:1], thetas])[None]).thetas_by_unit
        held = holding_effects(self.study.model.population, batch.placement, both, FURTHEST)
        return replace(rows, placement=held.take(np.flatnonzero(np.arange(len(held.centre)) % both.shape[1])))

    def _spread(self, batch: Batch, thetas: np.ndarray, wary: bool) -> Iterator[Batch]:
        """Random nodes may go anywhere, but differences are precise only if they move smoothly with the integrand."""
        if not (batch.outer.random and self.dim and batch.outer.modes):
            yield self._first_order(self.follow(self._holding(batch, thetas), CLOSELY))
            return
        at = batch.placement
        follows = (abs(at.correction - np.eye(self.dim, 1 + self.dim, 1)) < PLAUSIBLE).all(axis=(1, 2, 3))
        follows &= not self.study.kinked
        follows &= np.linalg.svd(at.corrected.scale)[1].min(axis=(1, 2)) < (INFORMED if wary else np.inf)
        batch = replace(batch, placement=at.corrected)
        if not follows.all():
            yield self._holding(batch.take(~follows), thetas)
        if follows.any():
            rows = self._holding(batch.take(follows), thetas)
            yield replace(rows, placement=keep_pace(self.pilot(rows), rows.placement, len(thetas)))

    def has_scores(self, settings: Settings) -> bool:
        """The slope at a node says nothing of a kink, nor of FOCE-I's own curvature."""
        population = self.study.model.population
        is_normal = not (population.discrete or any(term.effect.distribution for term in population.terms))
        subjects = np.array(list(settings))
        suits = (
            inner.has_slopes(self.study, subjects[which].tolist()) and rule.integrates and not rule.needs_innovations
            for (inner, rule), which in partition(subjects, settings.__getitem__).items()
        )
        return is_normal and not (population.shared or self.study.kinked) and all(suits)

    def scores(
        self,
        placed: list[Batch],
        thetas: np.ndarray,
        tangents: Tangents,
        keys: Keys,
        on_cost: Callable[[int], object],
        effort: int = 1,
    ) -> Scores:
        scorer = partial(Scorer, self.study.model.population, partial(self._slopes, on_cost), tangents)
        rows = [batch.at(thetas[None]) for batch in placed]
        rows = [each if each.outer.random or len(thetas) == 1 else self.follow(each, CLOSELY) for each in rows]
        return Scores(self.ids, rows, scorer, tangents.declared.shape[1], keys, effort)

    def _slopes(
        self, on_cost: Callable[[int], object], batch: Batch, z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """See `InnerSlopes`."""
        population = self.study.model.population
        values = population.individual(batch.thetas[:, None], self.effects(batch.thetas, z))
        subjects = np.repeat(batch.units, batch.rows_per_unit * z.shape[1])
        flat = values.reshape(len(subjects), population.width)
        typical = self._typical(batch, flat.reshape(len(batch.units), -1, population.width))
        nodes = Nodes(subjects, flat[:, None], np.zeros(len(flat), np.uint64), typical)
        found = batch.inner.slopes(self.study, nodes, self.threads)
        on_cost(found.cost)
        return found.log_lik.reshape(z.shape[:2]), values, found.by_parameter.reshape(values.shape)

    def pilot(self, batch: Batch) -> LogFunction:
        population, pilot = self.study.model.population, batch.setting.pilot
        if self.dim < MANY_EFFECTS or not self.has_scores({0: Setting(pilot, Laplace())}):
            return super().pilot(batch)

        def with_slopes(rows: Batch, z: np.ndarray) -> np.ndarray:
            log_lik, values, slopes = self._slopes(int, replace(rows, inner=pilot), z)
            _, by_effect = population.pulled_back(rows.thetas[:, None], values, slopes)
            return np.concatenate([log_lik[..., None], by_effect @ population.factor(rows.thetas)], axis=2)

        return WithSlopes(super().pilot(batch), self._by_mode(batch, with_slopes, 1 + self.dim))

    def follow(self, batch: Batch, tolerance: float) -> Batch:
        """Move each row's nodes from where they are to its own modes."""
        if not (self.dim and batch.outer.modes):
            return batch
        search = ModeSearch.for_rule(batch.outer, bool(self.study.kinked))
        if not search.kinked:
            return replace(batch, placement=follow_modes(self.pilot(batch), batch.placement, tolerance))
        thetas = batch.thetas_by_unit
        first = batch.at(thetas[:, :1])
        pilot = self.pilot(first)
        near = nudge_modes(pilot, nudge_modes(pilot, follow_modes(pilot, first.placement, ROUGHLY, search.spacing)))
        held = holding_effects(self.study.model.population, near, thetas)
        return replace(batch, placement=held._replace(given=batch.placement.given))

    def _first_order(self, batch: Batch) -> Batch:
        if not (batch.outer.needs_innovations and self.dim):
            return batch

        def innovations(part: Batch, z: np.ndarray) -> np.ndarray:
            nodes = self.nodes(part, z, np.zeros((len(part.units), z.shape[1]), np.uint64))
            return batch.inner.innovations(self.study, nodes, self.threads)

        scale = first_order_scale(innovations, batch, self.study.longest(batch.units))
        return replace(batch, placement=batch.placement._replace(scale=scale))

    def _means(self, batch: Batch, terms: Terms, features: Mapping[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        weights = terms.weights.reshape(len(batch.units), -1)
        at_nodes = self.features(batch.thetas[:: batch.rows_per_unit], terms.z.reshape(*weights.shape, -1))
        return batch.units, np.einsum("sn,snf->sf", weights, at_nodes)
