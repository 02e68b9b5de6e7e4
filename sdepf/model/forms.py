"""The forms in which a model is compiled: for a data set's columns, for steps cut at its switches, and so on.

They are remembered, so that the code written for each can be too.
"""

import copy
import functools
from typing import Any, NamedTuple

import numpy as np

from .censoring import Variant
from .derivatives import is_linear
from .distributions import Distribution, Exact, Gaussian, LogNormal, Normal
from .dosing import LatestDose, since_dose, since_dose_of_a_series
from .expression import TIME, ZERO, Expr
from .model import Model
from .roles import measurement_scales
from .switches import branches_in_time, jumps_with_states
from .tracing import flatten
from .walks import labels, substitute

NEARLY_EXACT = 1e-4  # a relative error of measurement


class Line(NamedTuple):
    """As a covariate: the coefficient of this `power` of the time in the column's line to the next row."""

    column: str
    power: int


@functools.lru_cache(maxsize=16)
def extended(
    given: Model,
    variants: tuple[Variant, ...],
    inputs: tuple[Any, ...],
    occasions: tuple[tuple[str, int], ...],
    linear: tuple[str, ...],
    steady: bool,
) -> Model:
    """The model as a data set needs it. Only what the data use is compiled.

    Each of the `variants` becomes a further output, the CMTs in `inputs` come first, and the `linear` covariates
    change between records. `steady` says whether there are steady states.
    """
    model, outputs = copy.copy(given), list(given.outputs.values())
    model.outputs = given.outputs | {each: each.of(outputs[each.output]) for each in variants}
    model.doses = {cmt: given.doses[cmt] for cmt in inputs} | given.doses
    model.inputs = len(inputs)
    model.population = given.population.with_occasions(dict(occasions))
    if linear:
        lines = {name: [Expr("covariate", label=Line(name, power)) for power in (0, 1)] for name in linear}
        in_time = {Expr("covariate", label=name): level + slope * TIME for name, (level, slope) in lines.items()}
        model = model.rewritten(lambda roots: substitute(roots, in_time))
    if steady and LatestDose("time") in labels(given.dynamics, "covariate"):
        model = model.rewritten(lambda roots: substitute(roots, {since_dose(): since_dose_of_a_series()}))
    further = [*(Line(name, power) for name in linear for power in (0, 1)), *labels(model.dynamics, "covariate")]
    model.covariates = list(dict.fromkeys(given.covariates + further))
    return model


@functools.lru_cache(maxsize=16)
def cut_at_switches(given: Model) -> Model:
    """For steps that end on its switches in time, so that each step keeps to one branch."""
    if given.is_cut or not (labels(given.dynamics, "time") or (jumps_with_states(given.drift) and not given.diffusion)):
        return given
    model = given.rewritten(lambda roots: branches_in_time(roots).roots)
    model.is_cut, model.margins = True, branches_in_time(given.dynamics).margins
    return model


def has_linear_dynamics(model: Model) -> bool:
    """Whether the drift is linear and the noise additive, with coefficients that change only by switching."""
    is_additive = not labels(flatten(model.diffusion), "state")
    return is_additive and not labels(cut_at_switches(model).dynamics, "time") and is_linear(*model.drift)


@functools.lru_cache(maxsize=16)
def started_at(given: Model, steady_states: int) -> Model:
    if not steady_states:
        return given
    model = copy.copy(given)
    model.steady_states = steady_states
    return model


def without_error(given: Model, theta: np.ndarray) -> Model:
    """With a stand-in that particles can weigh for each normal output whose SD is 0 at θ."""
    off = {Expr("parameter", label=j): ZERO for j in measurement_scales(given) if not theta[j]}
    exact = {
        label: _observed_exactly(each)
        for label, each in given.outputs.items()
        if off and isinstance(each, Gaussian) and substitute([each.sd], off)[0] is ZERO
    }
    model = copy.copy(given) if exact else given
    model.outputs = given.outputs | exact
    return model


def _observed_exactly(output: Gaussian) -> Distribution:
    location = output.location
    if isinstance(output, LogNormal):
        is_of_linear = location.op == "log" and is_linear(*location.args)
        return Exact(*location.args) if is_of_linear else LogNormal(location, NEARLY_EXACT)
    return Exact(location) if is_linear(location) else Normal(location, NEARLY_EXACT * abs(location))
