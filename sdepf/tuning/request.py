"""What the user fixed, checked: which inner methods and outer rules suit a model, and one another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from ..codegen.schemes import EXACT, default_scheme
from ..errors import ModelError
from ..estimator import SubjectLevel, estimator_for
from ..inner import Bootstrap, Forward, InnerMethod, Kalman, OwnMethod
from ..inner.own import Adapted
from ..model import Gaussian, MarkovModel, Model
from ..model.forms import has_linear_dynamics
from ..outer.rules import Rule, checked_rule
from ..study import Study

MOST_EXACT_STATES = 20  # for the default without noise; beyond this, steps cost less than squaring a matrix
PILOT_STEPS = 8  # per gap, for the pilot of a user's own method; it only places nodes


@dataclass(frozen=True)
class Request:
    """`inner` and `outer` are by subject, with None for what is left open. If one subject's step is, all are."""

    level: SubjectLevel
    inner: Mapping[int, InnerMethod | None]
    outer: Mapping[int, Rule | None]
    tolerance: float
    cost_limit: float

    @classmethod
    def of(cls, level: SubjectLevel, inner: Any, outer: Any, tolerance: float, cost_limit: float) -> "Request":
        """From the arguments of `Likelihood`."""
        inners = _by_subject(level.study, inner, partial(_checked_inner, level.study))
        outers = _by_subject(level.study, outer, checked_rule)
        paired = cache(partial(_paired_inner, level.study.model))
        inners = {k: paired(inners[k], outers[k]) for k in inners}
        distinct = set(inners.values())
        if len(distinct) > 1 and any(not each or each.leaves_step_open for each in distinct):
            raise ValueError("Inner methods that differ by subject each need a dt.")
        for rule in set(outers.values()) - {None}:
            rule.size(max(level.dim, estimator_for(level).dim))
        return cls(level, inners, outers, tolerance, cost_limit)


def _by_subject(study: Study, given: Any, check: Callable[[Any], Any]) -> dict[int, Any]:
    if not hasattr(given, "items"):
        return dict.fromkeys(range(len(study.ids)), None if given is None else check(given))
    check = cache(check)
    by_id = {str(name): check(each) for name, each in given.items()}
    if missing := [name for name in study.ids if str(name) not in by_id]:
        raise ValueError(f"The settings by subject have no entry for subject {missing[0]}. Give one for each.")
    return {k: by_id[str(name)] for k, name in enumerate(study.ids)}


def exact_method(model: Model) -> InnerMethod | None:
    """One that leaves nothing to choose and has no error, if the model has one."""
    if isinstance(model, MarkovModel):
        return Forward()
    solvable = model.is_normal_given_effects and has_linear_dynamics(model)
    solvable &= model.is_stochastic or len(model.states) <= MOST_EXACT_STATES
    return Kalman(scheme=EXACT.name) if solvable else None


def _checked_inner(study: Study, given: Any) -> InnerMethod:
    model = study.model
    if isinstance(given, OwnMethod) and not isinstance(given, type):
        given = Adapted(
            given, exact_method(model) or Kalman(study.typical_gap / PILOT_STEPS, default_scheme(model).name)
        )
    if not isinstance(given, InnerMethod):
        raise ValueError(
            f"The inner method must be one from sde.inner, such as sde.inner.Guided(4, dt=0.1), or follow "
            f"sde.inner.OwnMethod. It is {given!r}."
        )
    if reason := given.refuses(model):
        raise ModelError(reason)
    return given.for_model(model)


def _paired_inner(model: Model, inner: InnerMethod | None, outer: Rule | None) -> InnerMethod | None:
    """The inner method to run under this rule; None if it is still to be chosen by trials."""
    if not (outer and outer.needs_innovations):
        if not inner and model.jumps and (reason := Bootstrap(1, 1).refuses(model)):
            raise ModelError(reason)
        return inner or exact_method(model)
    if inner and not inner.has_innovations:
        cause = f"which {type(inner).__name__} does not give. Pair it with sde.inner.Kalman(), or"
    elif isinstance(model, MarkovModel) or not all(isinstance(each, Gaussian) for each in model.outputs.values()):
        cause = "which chains, counts, heavy tails and censored observations do not have. So"
    elif model.population.shared:
        cause = "one subject at a time, but some effects are shared. So"
    else:
        return inner or Kalman().for_model(model)
    raise ModelError(
        f"ConditionalMode takes its curvature from normal errors of prediction, {cause} use sde.outer.Laplace()."
    )
