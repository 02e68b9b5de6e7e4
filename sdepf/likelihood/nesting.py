"""Running an inner method at the nodes of an outer rule."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..inner import InnerMethod, Nodes, Runs
from ..outer import Laplace, OuterRule
from ..outer.integral import Terms, apply_rule, replicates_needed
from ..outer.modes import CLOSELY, ROUGHLY, LogFunction, find_modes, follow_modes
from ..outer.placement import Placement
from ..study import Study

CHUNK = 2**18  # nodes times variants held at once, which bounds the memory for any number of subjects


@dataclass(frozen=True)
class Group:
    """Subjects that share their settings and, once placed, their number of modes."""

    subjects: np.ndarray
    inner: InnerMethod
    outer: OuterRule
    placement: Placement | None = None
    merges: tuple[int, ...] = (1,)  # the steps at which to run, as multiples of the inner method's own

    def take(self, which: np.ndarray | slice) -> "Group":
        return replace(self, subjects=self.subjects[which], placement=self.placement and self.placement.take(which))


class Outcome(NamedTuple):
    """The terms of some subjects' integrals, and what their inner runs reported."""

    group: Group  # with the placement that was last used
    terms: Terms
    particles: int  # per node; 0 if the inner method is not random here
    lost: np.ndarray
    failed_at: np.ndarray  # the last record that any node reached
    cost: np.ndarray


@dataclass(frozen=True)
class Nesting:
    """Throughout, `thetas` is (variant, names): a θ and any others near it that are to share its noise."""

    study: Study
    threads: int

    @property
    def dim(self) -> int:
        return len(self.study.model.population.effects)

    def parameters(self, thetas: np.ndarray, z: np.ndarray) -> np.ndarray:
        """(subject, node, variant, parameter), from z (subject, variant, node, dim) and `thetas` (subject or 1, ...)."""
        population = self.study.model.population
        b = z @ population.factor(thetas).swapaxes(-1, -2)
        return population.individual(thetas[:, None], b.swapaxes(1, 2))

    def run(self, group: Group, thetas: np.ndarray, z: np.ndarray, keys: np.ndarray, particles: int) -> Runs:
        """The inner method at z, as `parameters` takes it. Results are (subject, column, node) or (subject, node)."""
        parameters = self.parameters(thetas, z)
        count, size, variants, width = parameters.shape
        typical = self.parameters(thetas[:, :1], group.placement.centre[:, :1, :1]) if group.placement else parameters
        nodes = Nodes(
            np.repeat(group.subjects, size),
            parameters.reshape(count * size, variants, width),
            keys.ravel(),
            np.repeat(typical[:, 0, 0], size, axis=0),
        )
        runs = group.inner.run(self.study, nodes, particles, self.threads, group.merges)
        log_lik = runs.log_lik.reshape(count, size, -1).swapaxes(1, 2)
        return Runs(log_lik, *(each.reshape(count, size) for each in runs[1:]))

    def smooth(self, pilot: InnerMethod, subjects: np.ndarray, thetas: np.ndarray) -> LogFunction:
        """The pilot's log-likelihood of z, for the integrands numbered ``subject * variants + variant``."""

        def log_f(which: np.ndarray, z: np.ndarray) -> np.ndarray:
            values, size = np.empty(z.shape[:2]), max(CHUNK // z.shape[1], 1)
            for part in (slice(begin, begin + size) for begin in range(0, len(z), size)):
                subject, variant = np.divmod(which[part], len(thetas))
                keys = np.zeros(values[part].shape, np.uint64)
                runs = self.run(Group(subjects[subject], pilot, Laplace()), thetas[variant, None], z[part, None], keys, 0)
                values[part] = runs.log_lik[:, 0]
            return values

        return log_f

    def place(self, groups: list[Group], thetas: np.ndarray) -> list[Group]:
        """Find where the nodes go. The pilot only places them, so its error costs variance, not bias."""
        return [placed for group in groups for placed in self._place(group, thetas)]

    def _place(self, group: Group, thetas: np.ndarray) -> list[Group]:
        subjects, pilot, outer = group.subjects, group.inner.pilot(), group.outer
        if not (self.dim and outer.modes):
            return [replace(group, placement=Placement.prior(len(subjects), len(thetas), self.dim))]
        tolerance = ROUGHLY if outer.random and len(thetas) == 1 else CLOSELY
        found = find_modes(self.smooth(pilot, subjects, thetas[:1]), len(subjects), self.dim, outer.modes, tolerance)
        if len(thetas) > 1:
            found = [
                (which, follow_modes(self.smooth(pilot, subjects[which], thetas), placement, len(thetas), CLOSELY))
                for which, placement in found
            ]
        return [replace(group, subjects=subjects[which], placement=placement) for which, placement in found]

    def integrate(self, groups: list[Group], thetas: np.ndarray, keys: np.ndarray, effort: int = 1) -> Iterator[Outcome]:
        """Integrate placed groups, some subjects at a time, with `effort` times the usual replicates.

        `keys` has a stream for every subject of the study.
        """
        for group in groups:
            assert group.placement is not None
            particles = group.inner.particle_count(self.study, thetas)
            repeats = replicates_needed(group.outer, self.dim, particles > 0)
            repeats *= effort if particles or group.outer.random else 1
            size = max(CHUNK // (group.outer.size(self.dim) * repeats * group.placement.modes * len(thetas)), 1)
            for begin in range(0, len(group.subjects), size):
                yield self._integrate(group.take(slice(begin, begin + size)), thetas, keys, particles, repeats)

    def _integrate(self, group: Group, thetas: np.ndarray, keys: np.ndarray, particles: int, repeats: int) -> Outcome:
        assert group.placement is not None
        lost, failed_at, cost = np.zeros((3, len(group.subjects)), np.int64)

        def log_f(which: np.ndarray, z: np.ndarray, node_keys: np.ndarray) -> np.ndarray:
            runs = self.run(group.take(which), thetas[None], z, node_keys, particles)
            lost[which], failed_at[which] = runs.lost.sum(axis=1), runs.failed_at.max(axis=1)
            cost[which] += runs.cost.sum(axis=1)
            return runs.log_lik

        terms, placement = apply_rule(log_f, group.outer, group.placement, keys[group.subjects], repeats)
        return Outcome(replace(group, placement=placement), terms, particles, lost, failed_at, cost)
