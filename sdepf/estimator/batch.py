"""Each subject's setting, and the batches of integrals that are run together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple, Self

import numpy as np

from ..inner import InnerMethod
from ..outer.integral import Terms
from ..outer.placement import Placement
from ..outer.rules import Rule

CHUNK = 2**18  # nodes held at once, which bounds the memory for any number of subjects


class Setting(NamedTuple):
    inner: InnerMethod
    outer: Rule

    @property
    def pilot(self) -> InnerMethod:
        """The smooth stand-in for the inner method whose modes place the nodes."""
        return self.inner.joint_pilot() if self.outer.rests_on_mode and self.outer.integrates else self.inner.pilot()


#: By a subject's position in the study. It need not cover them all.
Settings = Mapping[int, Setting]


class Noise(Enum):
    """What a unit's further rows run on."""

    REPLAYED = auto()  # the paths of the first row's filters: cheap and smooth, but sound only near that row's θ
    COMMON = auto()  # filters of their own, on the same random numbers


@dataclass(frozen=True)
class Batch:
    """Integrals with one setting and equally many modes. A *unit* is a subject, or a group that shares effects.

    Each unit has a row in `thetas` and `placement`. Further rows that follow it are at other θ.
    """

    units: np.ndarray
    thetas: np.ndarray
    inner: InnerMethod
    outer: Rule
    placement: Placement
    coarsenings: tuple[int, ...] = (1,)  # the steps to run, as multiples of the inner method's own
    members: tuple["Batch", ...] = ()  # of groups: their subjects, placed with the shared effects at 0
    noise: Noise = Noise.REPLAYED
    alike: int = 1  # each run of so many units is one, at θ near enough for its guides to start from one path

    @property
    def setting(self) -> Setting:
        return Setting(self.inner, self.outer)

    @property
    def rows_per_unit(self) -> int:
        return len(self.thetas) // len(self.units)

    @property
    def thetas_by_unit(self) -> np.ndarray:
        return self.thetas.reshape(len(self.units), self.rows_per_unit, self.thetas.shape[1])

    def take(self, which: np.ndarray | slice) -> Self:
        rows = np.arange(len(self.thetas)).reshape(len(self.units), -1)[which].ravel()
        return replace(self, units=self.units[which], thetas=self.thetas[rows], placement=self.placement.take(rows))

    def at(self, thetas: np.ndarray) -> Self:
        """With a row for each of the `thetas` (unit or 1, θ, names), all placed as the unit's first is now."""
        first = self.placement.take(slice(None, None, self.rows_per_unit))
        _, count, names = thetas.shape
        rows = np.broadcast_to(thetas, (len(self.units), count, names)).reshape(len(self.units) * count, names)
        return replace(self, thetas=rows, placement=first.repeated(count))

    def coupled(self) -> Self:
        return replace(self, inner=self.inner.coupled(), members=tuple(each.coupled() for each in self.members))

    def split(self, nodes_per_row: int) -> Iterator[Self]:
        """In parts that fit in memory."""
        for part in slices(len(self.units), nodes_per_row * self.rows_per_unit):
            yield self.take(part)


class Outcome(NamedTuple):
    """The terms of a batch's integrals, and what their inner runs reported. Arrays are by unit."""

    batch: Batch
    terms: Terms
    replicates: np.ndarray  # (unit, step and then row, replicate): each one's log-likelihood
    particles: int  # per node; 0 if the inner method is not random here
    lost: np.ndarray
    lost_share: np.ndarray  # of the particles at the nodes that matter
    failed_at: np.ndarray  # the last record of the study that any node reached
    cost: np.ndarray
    grid_error: np.ndarray
    #: If asked for: some subjects, and for each the means of `SubjectLevel.features` given the data.
    means: tuple[np.ndarray, np.ndarray] | None = None


def under(rule: Rule, inners: Mapping[int, InnerMethod]) -> dict[int, Setting]:
    return {k: Setting(inner, rule) for k, inner in inners.items()}


def slices(count: int, nodes_each: int) -> Iterator[slice]:
    size = max(CHUNK // nodes_each, 1)
    return (slice(begin, begin + size) for begin in range(0, count, size))


def partition(units: np.ndarray, key: Callable[[int], Any]) -> dict[Any, np.ndarray]:
    """Positions in `units`, by key."""
    parts = defaultdict(list)
    for position, unit in enumerate(units.tolist()):
        parts[key(unit)].append(position)
    return {each: np.array(positions) for each, positions in parts.items()}


def regrouped(batches: list[Batch], settings: Settings) -> list[Batch]:
    """The subjects that have `settings`, with those, at the places that they have in `batches`."""
    return [
        replace(batch.take(which), inner=setting.inner, outer=setting.outer)
        for batch in batches
        for setting, which in partition(batch.units, settings.get).items()
        if setting is not None
    ]
