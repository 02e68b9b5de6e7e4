"""Why a subject's likelihood is zero: which quantity was invalid, judged on its path without noise or effects."""

import contextlib
import itertools

import numpy as np

from sdepf_kernels.layout import COVARIATES, OBSERVE, START, TARGET, TIME

from ..codegen import forecast_equations
from ..errors import NoSteadyState, TooLarge, listed
from ..inner import InnerMethod, Nodes
from ..inner.schedules import trace_paths
from ..model import Distribution, Exact, Gaussian, MarkovModel
from ..model.censoring import Censored
from ..model.expression import Expr
from ..model.walks import evaluate
from ..study import Study

PLACEHOLDERS = (-9, -99, -999, -9999)  # that people write for a missing value


def _invalid_argument(output: Distribution, symbols: dict[Expr, float]) -> str | None:
    for what, value, holds, rule in output.requirements:
        if not evaluate(holds, symbols):
            return f"The {what} of the observation is {evaluate(value, symbols):g} here, but {rule}. Check its formula."
    whole = getattr(output, "whole", output)
    if not isinstance(whole, Gaussian) or isinstance(whole, Exact):
        return None
    prediction, sd = (float(evaluate(each, symbols)) for each in (whole.fitted(), whole.sd))
    if np.isnan(prediction) or np.isinf(evaluate(whole.location, symbols)):
        return (
            f"The prediction is {prediction:g} here, as where it is the logarithm of a state that is 0 or negative. "
            "Leave this row out with MDV=1, censor it, or observe the state itself with sde.Normal."
        )
    if sd == 0 and not isinstance(output, Censored):
        return (
            f"The SD of the observation is 0 here, where the prediction is {prediction:g}. Add an additive error, "
            "leave this row out with MDV=1, or censor it. If it is measured without error, use sde.Exact."
        )
    return None


def _path(study: Study, record: int, inner: InnerMethod, parameters: np.ndarray) -> dict[int, np.ndarray]:
    """The states by record: at the start of this one's period, and at its observations up to this one."""
    subject, states = study.owners[record], len(study.model.states)
    if isinstance(study.model, MarkovModel) or not hasattr(inner, "stepping"):
        return {}
    start = int(np.flatnonzero(study.kind[:record] == START)[-1])
    means = (each if isinstance(each, Expr) else each.fitted() for each in study.model.initial)
    path = {start: np.array([evaluate(each, study.symbols(parameters, start)) for each in means])}
    nodes = Nodes(np.array([subject]), parameters[None, None], np.zeros(1, np.uint64), parameters[None])
    with contextlib.suppress(NoSteadyState, TooLarge):
        trace = trace_paths(study, forecast_equations, inner.pilot().stepping, nodes, 1)[0, :, :states]
        path |= {k: trace[k - study.first[subject]] for k in range(start, record + 1) if study.kind[k] == OBSERVE}
    return path


def _cause(study: Study, record: int, path: dict[int, np.ndarray], parameters: np.ndarray) -> str | None:
    model = study.model
    symbols = {
        k: study.symbols(parameters, k) | {Expr("state", label=j): x for j, x in enumerate(states)}
        for k, states in path.items()
    }
    for k, (whose, (what, value, _, rule)) in itertools.product(symbols, model.move_requirements()):
        if (found := evaluate(value, symbols[k])) < 0:
            time = study.records[k, TIME]
            return f"The {what} of {whose} is {found:g} at time {time:g}, but {rule}. Change its formula or parameters."
    if record not in path:
        return None
    if not (is_finite := np.isfinite(path[record])).all():
        return (
            f"By then {listed(np.compress(~is_finite, model.states))} was not finite: paths overflow, "
            f"{model.ways_to_be_lost}. Check the parameters, the covariates and t0."
        )
    return _invalid_argument(list(model.outputs.values())[int(study.records[record, TARGET])], symbols[record])


def _placeholders(study: Study, record: int) -> str:
    so_far = study.records[study.first[study.owners[record]] : record + 1, COVARIATES:]
    found = [
        f"{name} is {column[np.isin(column, PLACEHOLDERS)][0]:g}"
        for name, column in zip(study.model.covariates, so_far.T, strict=True)
        if isinstance(name, str) and np.isin(column, PLACEHOLDERS).any()
    ]
    return f" Its {listed(found)}: if that marks a missing value, fill it in." * bool(found)


def why_zero(study: Study, theta: np.ndarray, record: int, inner: InnerMethod, is_lost: bool, is_traced: bool) -> str:
    """`is_lost` if particles became NaN. Only a subject that `is_traced` is looked into."""
    population = study.model.population
    parameters = population.individual(theta, np.zeros(len(population.effects)))
    cause = _cause(study, record, _path(study, record, inner, parameters) if is_traced else {}, parameters) or (
        f"Particles overflow, {study.model.ways_to_be_lost}, or meet an SD that is not positive. Check the parameter "
        "values, and any dt that you named."
        if is_lost
        else "The model gives this observation no density. Check the value and the parameters."
    )
    return f"{study.where(record)}: the likelihood is zero. {cause}{_placeholders(study, record)}"
