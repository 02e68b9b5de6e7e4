"""Whether a guide can be trusted alone, or must be defended by particles that do not follow it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..estimator import Batch, SubjectLevel, guide_coverage, regrouped, under
from ..inner import InnerMethod
from ..outer import Sobol
from .steps import step_counts

TOO_RARE, FEW_SUBJECTS = 100, 50  # about the guided particles that a subject gets; more subjects get more each
MISSED_SHARE = 0.25  # of the tolerance: what all the subjects together may miss
LONG_TAIL = 0.25  # of that: from here on, a trial may show only half the variance
EXPLORERS = 30  # with this many at an observation, a bundle with a tenth of the mass is seen 19 times in 20
PLENTY = 10  # explorers that would fall on as much as may be missed: a cheap check need go no further
PLAINLY = 10  # times what may be missed: a loss so large is no accident of a small check
FIRST_BUDGET, USUAL_BUDGET, LAST_BUDGET = 2e5, 2e6, 2e8  # in particle-steps; the last takes about a second
FEWEST_PARTICLES, MOST_PARTICLES = 16, 2**14
NODES = 4


class Verdict(NamedTuple):
    """On the guides of all the subjects: one model has one kind of trouble, though a check sees it only in some."""

    missed: np.ndarray  # by subject, the share of its likelihood that the guide alone would miss
    is_sound: bool
    particles_to_explore: float  # in all, per subject, for enough explorers; infinite if too few were ever seen
    cost: int


def too_rare(subjects: int) -> float:
    """The weight, over the average, from which a path counts as missed. Its share times this is a least variance."""
    return TOO_RARE * max(subjects / FEW_SUBJECTS, 1)


def unseen_variance(verdict: Verdict, tolerance: float) -> float:
    """As a share of a trial's. A guide that has rare paths in some subjects has a long tail of weights in all."""
    return min(math.fsum(verdict.missed) / (LONG_TAIL * MISSED_SHARE * tolerance), 1) * verdict.is_sound


def judge_guides(
    level: SubjectLevel,
    placed: list[Batch],
    guides: Mapping[int, InnerMethod],
    tolerance: float,
    keys: np.ndarray,
    thorough: float = USUAL_BUDGET,
) -> Verdict:
    """The check grows until paths that owe nothing to the guides have reached the observations.

    A guide is found sound only by a check of `thorough` particle-steps or more, or one with explorers to match.
    """
    study = level.study
    if study.model.is_linear_gaussian:  # the guide is then exact
        return Verdict(np.zeros(len(keys)), True, 0, 0)
    sweep = math.fsum(step_counts(study, guides))
    allowed, cost = MISSED_SHARE * tolerance, 0
    plenty = PLENTY / allowed * len(guides) * thorough / USUAL_BUDGET
    budget = FIRST_BUDGET if sweep * NODES * FEWEST_PARTICLES < FIRST_BUDGET else thorough
    while True:
        particles = 2 ** int(np.log2(np.clip(budget / sweep / NODES, FEWEST_PARTICLES, MOST_PARTICLES)))
        rule = Sobol(int(max(budget / sweep / particles, NODES)), 2)
        explorers = {k: guide.with_particles(particles) for k, guide in guides.items()}
        found = guide_coverage(level, regrouped(placed, under(rule, explorers)), keys, too_rare(len(guides)))
        cost += found.cost
        seen, missed = math.fsum(found.explorers), math.fsum(found.missed)
        is_thorough = budget >= thorough or seen >= plenty
        if (seen >= EXPLORERS and (is_thorough or missed > PLAINLY * allowed)) or budget >= LAST_BUDGET:
            break
        growth = min(10, 1.5 * plenty / max(seen, 1))
        budget = min(growth * max(budget, sweep * NODES * particles), LAST_BUDGET)
    needed = EXPLORERS * math.fsum(found.particles) / seen if seen >= EXPLORERS / 10 else math.inf
    return Verdict(found.missed, missed <= allowed, needed, cost)
