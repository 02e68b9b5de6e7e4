"""What a plan is for, and the one way to ask for it."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from ..errors import ToleranceError, TooLarge
from ..estimator import Setting
from ..inner import Guided, InnerMethod
from ..inner.filters import guided_if_possible
from ..inner.forward import ChainFilter
from ..model import MarkovModel
from ..outer import Laplace, Sobol
from .filters import FIRST_DEFENDED
from .places import Places
from .plan import Plan
from .request import Request, exact_method
from .steps import stable_steps
from .tuner import ONE_NODE, Tuner

SEARCH_NODES = 32  # few, since a search repeats them as often as it needs
SEARCH_USES, SEARCH_SLACK = 20, 1.5  # likelihoods; and tolerances of step bias, of which a third may shift an estimate
FEW_SUBJECTS = 50  # with more, an error that grows as their root leaves the estimates in place
CHAIN_PARTICLES = 512  # to draw a Markov chain's paths, which no guide can help with


class Goal(Enum):
    VALUE = auto()  # a log-likelihood within the tolerance
    LOOSE_VALUE = auto()  # one that is only as precise as estimates need
    PILOT = auto()  # the pilots under Laplace's rule: cheap and smooth, to start from
    GLANCE = auto()  # a value without trials, and so without a wait or a refusal
    SEARCH = auto()  # differences in θ, repeated as needed
    CHAIN = auto()  # single runs of a sound filter at each point of a chain
    DRAWS = auto()  # weighted draws of the effects, by methods that approximate nothing but time
    PATHS = auto()  # the same with paths, which takes particles


def tune(request: Request, theta: np.ndarray, goal: Goal, as_given: bool = False, around: Sequence = ()) -> Plan:
    """The plan depends on nothing but the arguments.

    Unless `as_given`, a search or a chain may swap the user's filter and random rule for more efficient ones on
    the same steps. A chain's steps also suit the θ `around` this one.
    """
    match goal:
        case Goal.VALUE:
            return Tuner(request, theta).plan()
        case Goal.LOOSE_VALUE:
            return Tuner(_loosened(request), theta).plan()
        case Goal.PILOT:
            return Plan(
                theta,
                {
                    k: Setting(each.pilot(), Laplace())
                    for k, each in stable_steps(request, Places(request.level, theta)).items()
                },
            )
        case Goal.GLANCE:
            return _for_search(_untried(request, theta), request, as_given)
        case Goal.SEARCH:
            return _for_search(_repeatable(_loosened(request, SEARCH_SLACK), theta, as_given), request, as_given)
        case Goal.CHAIN:
            return _with_steps_for(around, _repeatable(request, theta, as_given), request)
        case Goal.DRAWS | Goal.PATHS:
            return _for_draws(_loosened(request), theta, goal is Goal.PATHS)


def search_rule(subjects: int) -> Sobol:
    """Fewer scrambles of more points are more precise, and many subjects still give a good standard error."""
    return Sobol(SEARCH_NODES, 16 if subjects < 4 else 8 if subjects < 8 else 4)


def _loosened(request: Request, slack: float = 1) -> Request:
    factor = max(math.sqrt(len(request.inner) / FEW_SUBJECTS), slack)
    return replace(request, tolerance=request.tolerance * factor)


def _untried(request: Request, theta: np.ndarray) -> Plan:
    model, settings = request.level.study.model, {}
    for k, inner in stable_steps(request, Places(request.level, theta)).items():
        if not (request.inner[k] or model.is_normal_given_effects):
            inner = guided_if_possible(model, FIRST_DEFENDED, *inner.step_arguments)
            inner = inner.using(defended=True) if inner.has_guide else inner
        settings[k] = Setting(inner, request.outer[k] or search_rule(len(request.inner)))
    return Plan(theta, settings)


def _repeatable(request: Request, theta: np.ndarray, as_given: bool) -> Plan:
    if not as_given and any(inner and inner.has_particles for inner in request.inner.values()):
        with contextlib.suppress(ToleranceError, TooLarge):
            return Tuner(request, theta, repeated=True, swaps_filters=True, uses=SEARCH_USES).plan()
    return Tuner(request, theta, repeated=True, uses=SEARCH_USES).plan()


def _for_search(plan: Plan, request: Request, as_given: bool) -> Plan:
    """The user's quadrature is part of the function to maximise, but a random rule only estimates it."""
    if as_given:
        return plan
    settings = {}
    for k, (inner, outer) in plan.settings.items():
        rule = search_rule(len(plan.settings)) if outer.is_unbiased else outer
        settings[k] = Setting(inner, rule if request.level.has_nodes else ONE_NODE)
    return replace(plan, settings=settings)


def _with_steps_for(thetas: Sequence[np.ndarray], plan: Plan, request: Request) -> Plan:
    """The shortest steps that any of these θ needs, and the largest bias."""
    settings, biases = dict(plan.settings), [plan.step_bias] if plan.step_bias else []
    for theta in thetas if biases else ():
        with contextlib.suppress(ToleranceError, TooLarge):  # it may lie where the posterior does not reach
            other = Tuner(request, theta, repeated=True, like=next(iter(plan.inners.values())), uses=SEARCH_USES).plan()
            biases += [other.step_bias] if other.step_bias else []
            for k, (inner, outer) in settings.items():
                settings[k] = Setting(
                    inner.using(substeps=max(inner.substeps, other.settings[k].inner.substeps)), outer
                )
    return replace(plan, settings=settings, step_bias=max(biases, key=lambda each: each.bound(), default=None))


def _for_draws(request: Request, theta: np.ndarray, paths: bool) -> Plan:
    """Particle filters that the user named are kept. Any other method gives way to the default."""
    model = request.level.study.model
    named = {k: inner for k, inner in request.inner.items() if inner and inner.has_particles}
    kept = Tuner(request, theta, repeated=True).plan() if named else Plan(theta, {})
    if len(named) == len(request.inner):
        return kept
    default: InnerMethod | None = exact_method(model)
    if paths:
        default = ChainFilter(CHAIN_PARTICLES) if isinstance(model, MarkovModel) else None
    opened = replace(request, inner=dict.fromkeys(request.inner, default), outer=dict.fromkeys(request.inner))
    plan = Tuner(opened, theta, repeated=True).plan()
    settings = dict(plan.settings)
    for k, (inner, outer) in plan.settings.items():
        if paths and not inner.has_particles:  # where the Kalman filter is exact, so is one guided particle
            settings[k] = Setting(Guided(1, *inner.step_arguments), outer)
    return replace(plan, settings=settings | {k: kept.settings[k] for k in named})
