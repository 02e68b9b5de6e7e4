"""What a likelihood returns: values with their errors, and warnings that name the subject at fault."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import listed
from ..study import Study
from .nesting import Outcome

NOTABLE_LOSS = 1e-3  # share of a subject's particles
MOST_NAMED = 10


def plus_minus(value: float, se: float) -> str:
    digits = int(np.clip(1 - math.floor(math.log10(se)), 1, 6)) if 0 < se < math.inf else 4
    return f"{value:.{digits}f}" + (f" ± {se:.{digits}f}" if se and math.isfinite(value) else "")


def warning_lines(warnings: list[str]) -> list[str]:
    more = [f"... and {len(warnings) - MOST_NAMED} more in .warnings"] if len(warnings) > MOST_NAMED else []
    return [f"Warning: {text}" for text in warnings[:MOST_NAMED]] + more


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A log-likelihood.

    Attributes
    ----------
    value, se
        `se` is the Monte Carlo standard error, 0 if nothing is random. It leaves out what `leaves_out`
        lists. ``exp(value)`` is unbiased, so `value` is low by about ``se**2 / 2``.
    cost
        Particle-steps run, replicates included.
    lost
        Particles that overflowed or left the model's domain, and so got weight zero.
    seed
        Give it again to repeat the result.
    """

    value: float
    se: float
    leaves_out: list[str]
    cost: int
    lost: int
    seed: int
    warnings: list[str]

    def __float__(self) -> float:
        return self.value

    def _report(self, title: str) -> str:
        lines = [f"{title} {plus_minus(self.value, self.se)}" + (" (Monte Carlo standard error)" if 0 < self.se < math.inf else "")]
        if self.leaves_out:
            lines.append(f"  not included: the error from {listed(self.leaves_out)}")
        lines.append(f"  {self.cost:.3g} particle-steps, {self.lost:,} particles lost, seed {self.seed}")
        return "\n".join(lines + warning_lines(self.warnings))


@dataclass(frozen=True, eq=False, repr=False)
class Conditional(Estimate):
    """One subject's log-likelihood at fixed effects.

    `steps` has a row per observation: ``TIME``, ``DV``, the filter's ``ess``, the log-likelihood
    ``increment``, and for each state its filtered ``<state>_mean``, ``_q05``, ``_q50`` and ``_q95``.
    """

    subject: object
    steps: pd.DataFrame

    def __repr__(self) -> str:
        return self._report(f"Conditional log-likelihood of subject {self.subject}:")


@dataclass(frozen=True, eq=False, repr=False)
class Marginal(Estimate):
    """The population's log-likelihood, with the effects and the paths integrated out.

    `by_subject` has each subject's ``value``, ``se``, number of ``nodes`` (replicates included), their
    effective number ``ess``, ``lost`` and ``cost``. `effects` has the mean of b given the subject's data.
    """

    by_subject: pd.DataFrame
    effects: pd.DataFrame

    def __repr__(self) -> str:
        return self._report(f"Marginal log-likelihood of {len(self.by_subject)} subjects:")


def zero_likelihood_warning(study: Study, subject: int, position: int, lost: int) -> str:
    cause = (
        "Particles overflowed, left the model's domain (the root or log of a negative) or met an SD that is not "
        "positive. Check the parameter values, or shorten dt."
        if lost
        else "The model gives this observation no density. Check the value and the parameters."
    )
    return f"{study.where(subject, position)}: the likelihood is zero. {cause}"


def loss_warning(subjects: Iterable[object], worst: float) -> str:
    return (
        f"Subjects {listed(subjects, MOST_NAMED)}: up to {worst:.1%} of the particles overflowed or left the model's "
        "domain, and got weight zero. If the true paths cannot do that, the value is too low: shorten dt, or "
        "write the state on a log scale."
    )


def collapse_warning(subjects: Iterable[object]) -> str:
    return (
        f"Subjects {listed(subjects, MOST_NAMED)}: a few runs carry nearly all the weight, so the value may be too "
        "low and its standard error too small. Use more particles, or more or better placed nodes."
    )


def collect(study: Study, theta: np.ndarray, outcomes: Iterable[Outcome], leaves_out: list[str], seed: int) -> Marginal:
    """Reduce each outcome as it arrives, so that only one is in memory at a time."""
    population, count = study.model.population, len(study.ids)
    value, se, ess, lost_share = np.zeros((4, count))
    nodes, lost, cost, failed_at = np.zeros((4, count), np.int64)
    collapsed, z = np.zeros(count, bool), np.zeros((count, len(population.effects)))
    for outcome in outcomes:
        at, terms = outcome.group.subjects, outcome.terms
        value[at], se[at], ess[at], collapsed[at], z[at] = terms.value, terms.se, terms.ess, terms.collapsed, terms.mean_z
        nodes[at], lost[at], cost[at], failed_at[at] = terms.weights[0].size, outcome.lost, outcome.cost, outcome.failed_at
        lost_share[at] = lost[at] / (nodes[at] * max(outcome.particles, 1))
    unobserved = np.diff(study.first) == 1
    value[unobserved], se[unobserved], z[unobserved] = 0, 0, 0

    ids, zero = pd.Index(study.ids, name="ID"), value == -np.inf
    warnings = [zero_likelihood_warning(study, k, failed_at[k], lost[k]) for k in np.flatnonzero(zero)]
    if (notable := (lost_share > NOTABLE_LOSS) & ~zero).any():
        warnings.append(loss_warning(ids[notable], min(lost_share[notable].max(), 1)))
    if collapsed.any():
        warnings.append(collapse_warning(ids[collapsed]))
    return Marginal(
        value=math.fsum(value),  # exact, so the order of subjects cannot change a bit
        se=math.sqrt(math.fsum(se**2)),
        leaves_out=leaves_out,
        cost=int(cost.sum()),
        lost=int(lost.sum()),
        seed=seed,
        warnings=warnings,
        by_subject=pd.DataFrame({"value": value, "se": se, "nodes": nodes, "ess": ess, "lost": lost, "cost": cost}, ids),
        effects=pd.DataFrame(z @ population.factor(theta).T, ids, list(population.effects)),
    )
