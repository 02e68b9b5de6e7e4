"""Where the trials' nodes go. No search is repeated while its answer still holds."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from ..estimator import Batch, Setting, Settings, SubjectLevel, regrouped


def _subjects(batches: list[Batch]) -> set[int]:
    return {k for batch in batches for k in batch.units.tolist()}


def _for(subjects: Collection[int], settings: Settings) -> Settings:
    return {k: each for k, each in settings.items() if k in subjects}


def _search(setting: Setting) -> tuple:
    """What the pilot's modes depend on."""
    rule = setting.outer
    return setting.pilot, rule.modes, rule.random, rule.rests_on_mode, rule.integrates


@dataclass
class Places:
    level: SubjectLevel
    theta: np.ndarray
    latest: list[Batch] = field(default_factory=list)
    adapted: set[int] = field(default_factory=set)  # the subjects whose places the inner method has checked
    followed: set[int] = field(default_factory=set)  # those whose modes were not sought afresh

    def for_estimate(self, settings: Settings) -> list[Batch]:
        """Random nodes that follow the pilot go where they would have gone had the user named these settings."""
        corrected = _subjects([batch for batch in self.latest if batch.placement.is_corrected])
        random = {k for k, each in settings.items() if each.outer.random} - corrected
        changed = {
            k for batch in self.latest for k in batch.units.tolist() if _search(batch.setting) != _search(settings[k])
        }
        self._drop(random & (self.followed | changed))
        return self.by_inner(settings)

    def by_pilot(self, settings: Settings) -> list[Batch]:
        """Nodes that were never moved from the pilot's modes follow them as the step changes, and are checked anew."""
        standing, following = set[int](), set[int]()
        for batch in self.latest:
            for k in settings.keys() & batch.units.tolist():
                rule, is_corrected = settings[k].outer, batch.placement.is_corrected
                if (is_corrected and rule.modes > 1) or _search(batch.setting) == _search(settings[k]):
                    standing.add(k)
                elif not is_corrected and rule.integrates and batch.placement.modes <= rule.modes <= batch.outer.modes:
                    following.add(k)
        if new := _for(settings.keys() - standing - following, settings):
            self._remember(self.level.place_by_pilot(new, self.theta))
        self._remember([self.level.moved_on(batch) for batch in regrouped(self.latest, _for(following, settings))])
        self.followed = (self.followed - new.keys()) | following
        self.adapted -= settings.keys() - standing
        return regrouped(self.latest, settings)

    def by_inner(self, settings: Settings, afresh: Collection[int] = ()) -> list[Batch]:
        """Nodes are adapted once, or `afresh`."""
        placed = self.by_pilot(settings)
        self.keep(
            self.level.adapt(regrouped(placed, _for(settings.keys() - self.adapted.difference(afresh), settings)))
        )
        return regrouped(self.latest, settings)

    def keep(self, adapted: list[Batch]) -> None:
        self._remember(adapted)
        self.adapted |= _subjects(adapted)

    def _remember(self, batches: list[Batch]) -> None:
        self._drop(_subjects(batches))
        self.latest += batches

    def _drop(self, subjects: set[int]) -> None:
        kept = ((batch, ~np.isin(batch.units, list(subjects))) for batch in self.latest)
        self.latest = [batch.take(which) for batch, which in kept if which.any()]
