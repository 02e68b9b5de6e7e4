"""Choosing the time step: first one that is stable, then one whose bias is small."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..codegen.schemes import default_scheme
from ..estimator import COARSENINGS, Batch, StepBias, SubjectLevel, regrouped, under
from ..inner import InnerMethod, Kalman, Mesh
from ..logspace import root_sum_squares
from ..study import Study
from .meshes import points_around, with_pieces
from .places import Places
from .request import Request

MOST_STEPS = 2**19  # for one subject
SETTLED, SETTLED_SHARE = 0.5, 0.03  # a change in the pilot's value that shows a step to be stable, if not yet precise
RUNS_PER_STEP = 1000  # the fewest particles that any estimate will take through each step
SMALL_FILTER, SMALL_FILTERS, MOST_HALVINGS = 16, 8, 5  # particles, replicates, and rounds of a rough look at the step
FURTHEST = 1 / 4  # the shortest multiple of a trial's step to extrapolate to
NEARLY = 0.8  # of the best gain: subjects that offer as much are shortened together, to save rounds
MOSTLY = 0.6  # the share of the bound above which its noise is the thing to lower


def step_counts(study: Study, inners: Mapping[int, InnerMethod]) -> np.ndarray:
    """What one particle takes for each of these subjects, with a record counted as a step."""
    by_method = {inner: study.per_subject(inner.stepping.steps(study) + 1) for inner in set(inners.values())}
    return np.array([by_method[inner][k] for k, inner in inners.items()])


def stable_steps(request: Request, places: Places, like: InnerMethod | None = None) -> dict[int, InnerMethod]:
    """The inner methods, with an open step halved until the pilot's value at b = 0 is roughly settled.

    If another method is given, the pieces and the scheme are `like` its own.
    """
    level, theta, study = places.level, places.theta, places.level.study
    default = Kalman(scheme=default_scheme(study.model).name)
    inners = {k: inner or default for k, inner in request.inner.items()}
    no_noise = np.zeros(len(study.ids), np.uint64)
    for inner in dict.fromkeys(inners.values()):
        active = np.array([k for k in inners if inners[k] == inner])
        if inner.solves_exactly and study.takes_steps:
            inners |= dict.fromkeys(active.tolist(), _with_enough_doublings(level, active, inner, theta))
        if isinstance(inner.dt, Mesh) and not inner.dt.covers(study, active):
            made_at = np.array(inner.dt.theta) if len(inner.dt.theta) == len(theta) else theta
            found = with_pieces(Places(level, made_at), np.array(list(inners)), inner, may_swap=False)
            inners |= dict.fromkeys(active.tolist(), found)
        if not inner.leaves_step_open:
            continue
        if study.takes_steps and not study.has_step_bias:
            inners |= dict.fromkeys(active.tolist(), inner.using(dt=float(study.gaps.max())))
            continue
        if like:
            inner = inner.using(dt=like.dt, scheme=like.scheme)
        elif study.takes_steps:
            inner = with_pieces(places, active, inner, inner is default or inner.leaves_scheme_open)
        inner = inner.using(dt=inner.dt or study.typical_gap, substeps=max(COARSENINGS))
        inners |= dict.fromkeys(active.tolist(), inner)
        while study.takes_steps and active.size:
            steps = study.per_subject(inner.stepping.steps(study))[active]
            if steps.max() > MOST_STEPS / 2 or steps.sum() * RUNS_PER_STEP > request.cost_limit:
                break
            batch = replace(level.at_prior(active, inner.pilot(), theta), coarsenings=(1, 2))
            fine, coarse = level.run_at_mode(batch, 1, no_noise).log_lik[..., 0].T
            inners |= dict.fromkeys(active[np.isfinite(fine)].tolist(), inner)
            with np.errstate(invalid="ignore"):
                active = active[~(abs(fine - coarse) < SETTLED + SETTLED_SHARE * np.minimum(abs(fine), abs(coarse)))]
            inner = inner.using(substeps=2 * inner.substeps)
    return inners


def settled_under_noise(level: SubjectLevel, placed: list[Batch], keys: np.ndarray) -> dict[int, InnerMethod]:
    """The batches' guides, with steps halved for as long as small filters can tell them from steps twice as long.

    The pilot's path has no noise, so it stays clear of the states where a step is too long.
    """
    guides = {k: batch.inner for batch in placed for k in batch.units.tolist()}
    active = list(guides)
    for halvings in range(MOST_HALVINGS):
        filters = {k: guides[k].using(particles=SMALL_FILTER, defended=True) for k in active}
        change, variance = np.zeros((2, len(keys)))
        for batch in regrouped(placed, under(placed[0].outer, filters)):
            logs = level.run_at_mode(replace(batch, coarsenings=(1, 2)), SMALL_FILTERS, keys).log_lik.clip(-1e100)
            change[batch.units] = (logs[:, 0] - logs[:, 1]).mean(axis=1)
            variance[batch.units] = (logs[:, 0] - logs[:, 1]).var(axis=1, ddof=1) / SMALL_FILTERS
        each_alone = abs(change) > SETTLED + 3 * np.sqrt(variance)
        pooled = ~each_alone | (not halvings)  # later, a few that began behind must not drag the rest along
        together = abs(math.fsum(change[pooled])) > SETTLED + 3 * math.sqrt(math.fsum(variance[pooled]))
        active = [k for k in active if each_alone[k] or together]
        guides |= {k: guides[k].using(substeps=2 * guides[k].substeps) for k in active}
        if not active:
            break
    return guides


def _with_enough_doublings(
    level: SubjectLevel, subjects: np.ndarray, inner: InnerMethod, theta: np.ndarray
) -> InnerMethod:
    """An exact transition is NaN if its first step is long beside the fastest time scale."""

    def lost(each: InnerMethod) -> int:
        batch = level.at_prior(subjects, each, theta)
        z = points_around(level, batch)
        return int(level.run(batch, z, np.zeros(z.shape[:2], np.uint64)).lost.sum())

    return min((inner.using(substeps=each * inner.substeps) for each in (1, 2, 4)), key=lost) if lost(inner) else inner


def _blame(trial: StepBias) -> np.ndarray:
    return abs(trial.terms()).sum(axis=1) + trial.bias()[1] + trial.lost_share


def to_blame(trial: StepBias) -> np.ndarray:
    """The subjects with at least half the average share in the bound."""
    blame = _blame(trial)
    return blame >= 0.5 * math.fsum(blame) / max(int(np.count_nonzero(blame)), 1)


def stands_out(trial: StepBias) -> np.ndarray:
    """The subjects whose bias is more than noise."""
    bias, error = trial.bias()
    return abs(bias) + trial.lost_share > 2.5 * error


def is_mostly_noise(trial: StepBias) -> bool:
    """Whether more nodes would lower the bound more surely than a shorter step."""
    return (1 + max(trial.caution, 0)) * root_sum_squares(trial.bias()[1]) > MOSTLY * trial.bound()


def off_the_power_law(trial: StepBias) -> np.ndarray:
    """The subjects whose longest step is too long for the error to have begun to fall as a power of it.

    The error can then pause as the step shrinks, and an extrapolation would take the pause for the limit.
    """
    departure, error = trial.departure()
    departure = np.nan_to_num(departure, posinf=0)  # where a step gave no likelihood, the bound says so
    each_alone = abs(departure) > SETTLED + 3 * error
    together = abs(math.fsum(departure)) > max(SETTLED, 1.5 * root_sum_squares(error))  # a false alarm costs little
    return each_alone | (together & (abs(departure) >= 0.5 * abs(departure).mean()))


def extrapolated(trial: StepBias, limit: float, most_shift: float, costs: np.ndarray) -> StepBias | None:
    """At steps whose bound and shift are within these limits, if they are near enough to the trial's to be trusted.

    Steps are shortened first where that buys the most. `costs` are each subject's at the trial's step.
    """
    furthest = np.full(len(trial.orders), FURTHEST)
    if is_mostly_noise(trial):  # a shorter step is then far cheaper than a trial that could show it to be needless
        furthest = np.minimum(FURTHEST, FURTHEST ** (2 / trial.orders[:, 0]))
    rungs = np.zeros(len(furthest), int)
    while trial.bound() > limit or trial.shift() > most_shift:
        can_shorten = (trial.multiple > furthest) & np.isfinite(_blame(trial))
        if not (to_blame(trial) & can_shorten).any():
            return None
        gain = np.where(can_shorten, _blame(trial) * trial.multiple / costs, 0)
        rungs += gain >= NEARLY * gain.max()
        trial = trial.at(1 / (2.0 ** (rungs // 2) * np.where(rungs % 2, 1.5, 1)))
    return trial
