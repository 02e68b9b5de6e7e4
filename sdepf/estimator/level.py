"""One level of effects: a rule's nodes placed at the modes, and whatever lies within run at each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..inner import InnerMethod
from ..outer import Laplace
from ..outer.adaptation import adapt, adapting_nodes
from ..outer.integral import Sample, Terms, replicates_needed
from ..outer.modes import LogFunction, ModeSearch, find_modes
from ..outer.placement import Placement
from ..streams import spawn
from ..study import Study
from .batch import Batch, Noise, Outcome, Settings, slices
from .contributions import Contributions
from .differences import Differences
from .identity import Tangents
from .scores import Keys, Scores


class AtNodes(NamedTuple):
    """What lies within a level, by unit and then node."""

    log_lik: np.ndarray  # (unit, step and then row, node)
    lost: np.ndarray
    lost_share: np.ndarray
    grid_error: np.ndarray
    cost: np.ndarray
    failed_at: np.ndarray  # by unit alone
    features: Mapping[int, np.ndarray]  # of a group's members, if asked for: by subject, (node, feature)


@dataclass(frozen=True)
class Level(ABC):
    """The estimator: its units are independent, so the likelihood is the product of their integrals."""

    study: Study

    @property
    @abstractmethod
    def dim(self) -> int:
        """Of a unit's integral."""

    @property
    @abstractmethod
    def ids(self) -> pd.Index: ...

    @property
    @abstractmethod
    def unit_of(self) -> np.ndarray:
        """The position in `ids` of each subject's unit."""

    @abstractmethod
    def keys(self, seed: int, purpose: str) -> np.ndarray:
        """A random stream for each unit."""

    def shared_modes(self, inners: Mapping[int, InnerMethod], theta: np.ndarray) -> np.ndarray | None:
        """(subject, effect): the modes of any effects that they share."""
        return None

    @abstractmethod
    def run(self, batch: Batch, z: np.ndarray, keys: np.ndarray, modes: int = 1, features: bool = False) -> AtNodes:
        """At z (row, node, coordinate) with keys (unit, node). The nodes come in equal runs for the first `modes`."""

    @abstractmethod
    def _prior(self, batch: Batch) -> Placement:
        """For each unit, nodes that follow the prior."""

    @abstractmethod
    def _by_pilot(self, settings: Settings, thetas: np.ndarray) -> list[Batch]:
        """With a row for each θ. Modes are sought under the first, and followed from there."""

    @abstractmethod
    def _smoothed(self, batch: Batch) -> Callable[[Batch, np.ndarray], np.ndarray]:
        """The pilot's log-likelihood (row, node) for some rows of the batch, at z (row, node, dim)."""

    @abstractmethod
    def _means(self, batch: Batch, terms: Terms, features: Mapping[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """As in `Outcome`."""

    def place(self, settings: Settings, theta: np.ndarray) -> list[Batch]:
        """Find where the nodes go. That depends on nothing else, and changes the variance but not the mean."""
        return self.adapt(self.place_by_pilot(settings, theta))

    def place_around(self, settings: Settings, thetas: np.ndarray) -> list[Batch]:
        """With a row for each θ. Nodes are placed under the first, and follow the pilot's modes from there."""
        return self.adapt(self._by_pilot(settings, thetas))

    def carry(self, settings: Settings, placed: list[Batch], thetas: np.ndarray, wary: bool = False) -> list[Batch]:
        """Like `place_around`, from places found under the first θ or, if that is the only one, under another.

        If `wary`, the pilot is consulted only where it must be.
        """
        return self.place_around(settings, thetas)

    def has_scores(self, settings: Settings) -> bool:
        """Whether it offers `scores`."""
        return False

    def scores(
        self,
        placed: list[Batch],
        thetas: np.ndarray,
        tangents: Tangents,
        keys: Keys,
        on_cost: Callable[[int], object],
        effort: int = 1,
    ) -> Scores:
        """The log-likelihood's slopes at θ that lie close to the first, for which the nodes are `placed`."""
        raise NotImplementedError

    def place_by_pilot(self, settings: Settings, theta: np.ndarray) -> list[Batch]:
        return self._by_pilot(settings, theta[None])

    def adapt(self, batches: list[Batch], to_shape: bool = False) -> list[Batch]:
        """Move the nodes from the pilot's modes, wherever the inner method shows those to be wrong.

        Slopes vary more than values in a long tail, so for them random nodes are also moved `to_shape`.
        """
        keys = self.keys(0, "placement")
        adapted = []
        for batch in batches:
            inners = [each.inner for each in batch.members or [batch]]
            is_exact = self.study.model.is_normal_given_effects or all(each == each.pilot() for each in inners)
            reshapes = to_shape and batch.outer.random
            if (is_exact and not reshapes) or not (self.dim and batch.outer.modes) or batch.outer.rests_on_mode:
                adapted.append(batch)
                continue
            nodes = adapting_nodes(batch.outer.size(self.dim), self.dim, batch.inner.is_defended or reshapes)
            for part in batch.split(nodes * batch.placement.modes * 16):
                adapted += self._adapted(part, nodes, keys[part.units])
        return adapted

    def _adapted(self, batch: Batch, nodes: int, keys: np.ndarray) -> list[Batch]:
        first = replace(batch.at(batch.thetas_by_unit[:, :1]), inner=batch.inner.sketch(), coarsenings=(1,))

        def log_f(which: np.ndarray, placement: Placement, z: np.ndarray, node_keys: np.ndarray) -> np.ndarray:
            part = replace(first.take(which), placement=placement)
            return self.run(part, z, node_keys, placement.modes).log_lik[:, 0]

        poor, better = adapt(log_f, first.placement.corrected, self._prior(first), nodes, keys)
        if not poor.size:
            return [batch]
        moved = batch.take(poor)
        kept = [batch.take(np.setdiff1d(np.arange(len(keys)), poor))] if len(poor) < len(keys) else []
        return [*kept, replace(moved, placement=moved.placement.moved_to(better))]

    def pilot(self, batch: Batch) -> LogFunction:
        """The pilot's log-likelihood of z, for each row's each mode in turn."""
        return self._by_mode(batch, self._smoothed(batch))

    def _by_mode(self, batch: Batch, smoothed: Callable[[Batch, np.ndarray], np.ndarray], *shape: int) -> LogFunction:
        def log_f(which: np.ndarray, z: np.ndarray) -> np.ndarray:
            values = np.empty((*z.shape[:2], *shape))
            for part in slices(*z.shape[:2]):
                row, mode = np.divmod(which[part], batch.placement.modes)
                prior = Placement.prior(batch.placement.given[row, mode, None], self.dim)
                rows = Batch(batch.units[row // batch.rows_per_unit], batch.thetas[row], batch.inner, Laplace(), prior)
                values[part] = smoothed(rows, z[part])
            return values

        return log_f

    def _at_modes(self, start: Batch, search: ModeSearch, thetas: np.ndarray) -> Iterator[Batch]:
        found = [(np.arange(len(start.units)), start.placement)]
        if start.outer.modes and (self.dim or start.placement.modes > 1):
            found = find_modes(self.pilot(start), start.placement, start.outer.modes, search.tolerance, search.spacing)
        for which, placement in found:
            placement = placement if start.outer.integrates else placement.of_mode(0)
            yield replace(start.take(which), placement=placement).at(thetas[None])

    def apply(self, batch: Batch, keys: np.ndarray, repeats: int = 1, means: bool = False) -> Outcome:
        """The batch's rule, `repeats` times over. `keys` has a stream for each of its units."""
        sample = Sample.of(batch.outer, batch.placement, keys, repeats)
        found = self.run(batch, sample.z, sample.keys, batch.placement.modes, means)
        terms, replicates = sample.weigh(found.log_lik)
        return Outcome(
            batch,
            terms,
            replicates,
            batch.inner.particle_count(self.study, batch.thetas),
            found.lost.sum(axis=1).astype(int),
            terms.mean_of(found.lost_share, ideal=True),
            found.failed_at,
            found.cost.sum(axis=1).astype(int),
            terms.mean_of(found.grid_error),
            self._means(batch, terms, found.features) if means else None,
        )

    def integrate(
        self, batches: list[Batch], keys: np.ndarray, effort: int | None = 1, means: bool = False
    ) -> Iterator[Outcome]:
        """Some units at a time, with `effort` times the usual replicates, or none. `keys` is for all the units."""
        for batch in batches:
            nodes = batch.outer.size(self.dim)
            particles = batch.inner.particle_count(self.study, batch.thetas)
            is_random = particles or batch.outer.random
            repeats = effort * replicates_needed(batch.outer, self.dim, particles > 0) if effort and is_random else 1
            own_keys = spawn(keys + np.uint64(nodes << 24 | particles), 1)[:, 0]  # other settings, other noise
            for part in batch.split(nodes * repeats * batch.placement.modes):
                if batch.noise is Noise.REPLAYED:
                    yield self.apply(part, own_keys[part.units], repeats, means)
                else:
                    yield self._apply_by_row(part, own_keys[part.units], repeats)

    def _apply_by_row(self, batch: Batch, keys: np.ndarray, repeats: int) -> Outcome:
        """Only the outcome's `replicates` are by unit."""
        rows = batch.rows_per_unit
        by_row = replace(batch.coupled(), units=np.repeat(batch.units, rows), alike=rows)
        outcome = self.apply(by_row, np.repeat(keys, rows), repeats)
        return outcome._replace(batch=batch, replicates=outcome.replicates.reshape(len(keys), rows, -1))

    def collect(self, outcomes: Iterable[Outcome]) -> Contributions:
        return Contributions(self.study, self.unit_of, outcomes)

    def estimate(
        self, settings: Settings, theta: np.ndarray, keys: np.ndarray, effort: int = 1, means: bool = False
    ) -> Contributions:
        """Each unit's log-likelihood and its errors."""
        return self.collect(self.integrate(self.place(settings, theta), keys, effort, means))

    def differences(
        self, placed: list[Batch], keys: Keys, on_cost: Callable[[int], object], noise: Noise = Noise.REPLAYED
    ) -> Differences:
        """The log-likelihood at each θ of the `placed` rows."""

        def draw(batches: list[Batch], effort: int) -> Iterator[Outcome]:
            return self.integrate(batches, keys(), effort)

        return Differences(self.ids, self.dim, [replace(batch, noise=noise) for batch in placed], draw, on_cost)

    def modes(self, settings: Settings, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By unit and θ: the coordinates of the heaviest mode, and its scale."""
        batches = self.place_around(settings, thetas)
        order = np.argsort(np.concatenate([batch.units for batch in batches]))
        located = np.concatenate([batch.placement.located[:, 0] for batch in batches])
        scale = np.concatenate([batch.placement.corrected.scale[:, 0] for batch in batches])
        rows = order[:, None] * len(thetas) + np.arange(len(thetas))
        return located[rows], scale[rows]
