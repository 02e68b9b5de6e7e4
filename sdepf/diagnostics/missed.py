"""Paths that a guide misses. Its own runs agree with each other however many there are, so they cannot show that."""

import math
from typing import NamedTuple

import numpy as np

from ..errors import listed
from ..estimator import Setting, under
from ..inner import Bootstrap
from ..logspace import root_sum_squares
from ..outer import Sobol
from ..tuning import judge_guides, step_counts
from .trial import Finding, PlanOnTrial

BOOTSTRAP_BUDGET, EXPLORING_BUDGET = 1e8, 2e7  # in particle-steps: a few tenths of a second
NODES, FEWEST_PARTICLES, MOST_PARTICLES = 64, 64, 2**16
RELIABLE = 0.3  # a subject's standard error, above which its log-likelihood is far from normal
FOR_THE_TOTAL, FOR_ONE_SUBJECT = 3, 4.5  # standard errors, before an excess is believed


class Missed(NamedTuple):
    by_subject: np.ndarray  # in log-likelihood
    remark: str


def _against_bootstrap(trial: PlanOnTrial, guided: list[int]) -> Missed:
    """The bootstrap filter is unbiased, so it is seldom much too high, even where it is far too low."""
    level, inners = trial.level, trial.plan.inners
    sweep = math.fsum(step_counts(level.study, {k: inners[k] for k in guided}))
    particles = int(np.clip(BOOTSTRAP_BUDGET / sweep / NODES, FEWEST_PARTICLES, MOST_PARTICLES))
    plain = inners | {k: Bootstrap(particles, *inners[k].step_arguments) for k in guided}
    nodes = {k: max(outer.size(level.dim) * outer.random, NODES) for k, (_, outer) in trial.plan.settings.items()}
    own = level.collect(trial.outcomes({k: Setting(inners[k], Sobol(nodes[k])) for k in inners}, "guided"))
    # Independent nodes, since a few scrambles give some subject far too small a standard error.
    other = level.collect(trial.outcomes(under(Sobol(NODES, NODES), plain), "unguided"))

    se = np.hypot(own.se, other.se)
    judged = np.isin(np.arange(len(se)), guided) & (se < RELIABLE) & ~other.collapsed
    excess = np.subtract(other.value, own.value, out=np.zeros(len(se)), where=judged)
    total, noise = math.fsum(excess), root_sum_squares(se[judged])
    missed = excess * ((total > FOR_THE_TOTAL * noise) | (excess > FOR_ONE_SUBJECT * se))
    if not judged.any():
        return Missed(missed, "The data are too precise for a bootstrap filter to check the guide.")
    who = "" if judged.sum() == len(guided) else f", for the {judged.sum()} subjects that it can follow"
    return Missed(missed, f"A bootstrap filter, which has no guide, differs by {total:+.2f} ± {noise:.2f}{who}.")


def _by_exploring(trial: PlanOnTrial, alone: list[int]) -> np.ndarray:
    """Particles that aim at each observation by themselves, which works where the data are too precise for others."""
    guides = {k: trial.plan.inners[k] for k in alone}
    tolerance, keys = trial.plan.tolerance, trial.keys("explorers")
    verdict = judge_guides(trial.level, trial.at_modes, guides, tolerance, keys, EXPLORING_BUDGET)
    trial.cost += verdict.cost
    return -np.log1p(-np.minimum(verdict.missed, 0.99)) * (not verdict.is_sound)


def with_missed_paths(trial: PlanOnTrial, noise: Finding) -> Finding:
    """The finding on the particles' `noise`, with what their guides miss."""
    study, inners = trial.level.study, trial.plan.inners
    guided = [k for k, inner in inners.items() if inner.has_guide and inner.particle_count(study, trial.plan.theta)]
    if not guided or study.model.is_linear_gaussian or not math.isfinite(noise.error):
        return noise
    missed, remarks = np.zeros(len(inners)), list(noise.remarks)
    if not study.model.observes_exactly:
        missed, remark = _against_bootstrap(trial, guided)
        remarks.append(remark)
    if alone := [k for k in guided if not inners[k].is_defended]:
        missed = np.where(missed != 0, missed, _by_exploring(trial, alone))
    if (total := math.fsum(missed)) <= 0:
        return noise._replace(remarks=remarks)
    worst = trial.level.ids[np.argsort(-missed)[: min(np.count_nonzero(missed > 0), 3)]]
    remarks.append(f"The guide misses paths worth about {total:.2g}, most of all in subjects {listed(worst)}.")
    most = max(inners[k].size for k in guided)
    remedy = f"inner=sde.inner.Guided({16 * most}, ..., defended=True)" if total > noise.error else noise.remedy
    return Finding(noise.error + total, noise.by_subject + abs(missed), remedy, remarks, noise.tables)
