"""What tuning returns."""

from dataclasses import dataclass

import numpy as np

from ..estimator import Batch, Settings, StepBias
from ..inner import InnerMethod
from ..study import Study

FINER_BY = 4  # times the particles: a smaller change is within a trial's own noise


@dataclass(frozen=True)
class Plan:
    """Each subject's setting for one goal at `theta`, and what the trials found."""

    theta: np.ndarray
    settings: Settings
    shared: np.ndarray | None = None  # (subject, effect): the modes of shared effects, where trials held them
    tolerance: float = np.inf
    step_bias: StepBias | None = None  # if the step was chosen
    placed: list[Batch] | None = None  # where the nodes go, if it is for one estimate
    repeats: int = 1  # of the rule, where a named filter is too small to find the paths that its guide misses
    is_sized: bool = False  # whether trials have sized the runs to the tolerance
    is_unexplored: bool = False  # whether the data are too precise for any paths but a guide's to be found
    trusts_guide: bool = True  # False if the paths that fit the data are not all near the pilot's

    @property
    def inners(self) -> dict[int, InnerMethod]:
        return {k: inner for k, (inner, _) in self.settings.items()}

    @property
    def has_guide(self) -> bool:
        return any(inner.has_guide for inner in self.inners.values())

    def step_bias_bound(self, study: Study) -> float:
        """0 if no steps are taken, and NaN if the user chose them."""
        if self.step_bias:
            return self.step_bias.bound()
        return (
            np.nan if study.has_step_bias and not all(each.is_exact_in_time for each in self.inners.values()) else 0.0
        )

    def is_finer_than(self, other: "Plan", study: Study) -> bool:
        pairs = {(inner, other.settings[k].inner) for k, inner in self.inners.items()}
        return any(
            new.stepping.is_finer_than(old.stepping, study) or new.size > FINER_BY * old.size for new, old in pairs
        )
