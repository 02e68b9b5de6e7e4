"""Why there is no answer, in terms that the user can act on."""

import contextlib
from dataclasses import replace

import numpy as np

from ..errors import ModelError, ToleranceError, TooLarge
from ..estimator import Batch, Settings, SubjectLevel, partition
from ..inner import InnerMethod
from ..streams import spawn
from .places import Places
from .plan import Plan
from .request import Request
from .steps import stable_steps

REPLICATES = 8
ABSURD = -1e8  # a subject's log-likelihood that is as good as zero
MOST_PARTICLES = 4096  # the worst observation is the same with more
LASTING = 4  # trials, each with half the step of the one before


def why_filters_collapse(level: SubjectLevel, batch: Batch, keys: np.ndarray) -> str:
    """For the batch's one subject: whether one observation is to blame, or all of them."""
    study = level.study
    nodes = level.nodes_at_mode(batch, spawn(keys[batch.units], REPLICATES))
    runs, out = batch.inner.recorded(study, nodes, min(batch.inner.size, MOST_PARTICLES), level.threads)
    variances = np.clip(out.progress[..., 0], -1e100, None).var(axis=0)
    if (died := runs.log_lik[:, 0] == -np.inf).any():
        variances[runs.failed_at[died]] = np.inf
    where = study.where(study.first[batch.units[0]] + variances.argmax())
    if (variances > variances.max() / 100).sum() <= max((variances > 0).sum() / 4, 1):
        return (
            f"even the best filter collapses at s{where[1:]}, which hardly any path of the model comes near. Check "
            "that value and the parameters, or allow for outliers with sde.StudentT"
        )
    return (
        f"even the best filter collapses at many observations, worst at s{where[1:]}. They are too precise, or too far "
        "from the model's paths, for particles to find. Check the measurement SD and the other parameters"
    )


def refuse_lasting_losses(level: SubjectLevel, losses: list[np.ndarray], limit: float) -> None:
    """`losses` are by trial and subject. Those that much shorter steps have not halved are not the step's doing."""
    if len(losses) > LASTING and losses[-1].sum() > max(limit, 0.5 * losses[-LASTING].sum()):
        raise ToleranceError(
            level.study.ids[losses[-1].argmax()],
            "step",
            f"{losses[-1].max():.1%} of its particles {level.study.model.ways_to_be_lost} however short the step. Keep "
            "them inside, as with np.sqrt(np.maximum(x, 0)), or write the state on a log scale",
        )


def refuse_unstable_steps(request: Request, plan: Plan, values: np.ndarray) -> None:
    """Named steps that overflow must not pass for a likelihood of zero. `values` are by subject of the study."""
    level, named = request.level, {k: each for k, each in request.inner.items() if each and not each.leaves_step_open}
    lost = {k: plan.inners[k] for k, each in named.items() if not (each.is_exact_in_time or values[k] > ABSURD)}
    if not (lost and level.study.takes_steps):
        return

    def at_prior(inners: dict[int, InnerMethod]) -> np.ndarray:
        values, subjects = np.zeros(len(level.study.ids)), np.array(list(inners))
        for inner, which in partition(subjects, inners.get).items():
            batch = level.at_prior(subjects[which], inner.pilot(), plan.theta)
            values[batch.units] = level.run_at_mode(batch, 1, level.keys(0, "stability")).log_lik.ravel()
        return values

    with contextlib.suppress(TooLarge):
        opened = replace(request, inner=dict.fromkeys(lost))
        as_named, if_stable = at_prior(lost), at_prior(stable_steps(opened, Places(level, plan.theta)))
        for subject in np.flatnonzero(~(as_named > ABSURD) & (if_stable > as_named / 1e3)).tolist():
            raise ModelError(
                f"Subject {level.study.ids[subject]}: the steps of {lost[subject]} are unstable at these parameters: "
                "its paths overflow or leave the model's domain, but not on shorter steps. Leave `inner` open, "
                'shorten dt or, if the drift is stiff, use scheme="rosenbrock".'
            )


def refuse_lost_to_stiffness(level: SubjectLevel, settings: Settings, lost: np.ndarray) -> None:
    """Where no mesh could follow the states, the subjects whose paths were all `lost` may only have unstable steps."""
    for k in np.flatnonzero(lost).tolist():
        if (mesh := settings[k].inner.stepping.mesh) and not mesh.follows_states:
            raise ToleranceError(
                level.study.ids[k],
                "step",
                "its paths overflow at the shortest steps tried. A very fast state may have noise of its own or a "
                "threshold, or the scheme may be explicit. Replace that state by its equilibrium, or name "
                'scheme="rosenbrock"',
            )
