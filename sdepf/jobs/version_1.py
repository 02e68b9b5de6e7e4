"""The digests of checkpoint format 1, which walked the attributes that release 0.2.0 gave its objects.

They are listed here, so an attribute can be added freely. One that is renamed or changed must still be made
to give its old value here: the tests hold digests that 0.2.0 wrote.
"""

import functools
import hashlib
import types
from collections.abc import Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .. import inner, model, outer
from ..data import Data
from ..data.table import Table
from ..model.expression import Expr
from ..model.parameters import CORRELATION, FRACTION, POSITIVE, REAL, Parameter, Scale
from ..model.population import Population
from ..model.walks import in_order

_MODEL = "states t0 population drift diffusion initial outputs declares_doses doses covariate_lines covariates inputs"
_ATTRIBUTES: dict[type, str] = {
    model.Model: _MODEL,
    model.MarkovModel: f"{_MODEL} in_discrete_time moves",
    Population: "parameters declared varying terms discrete shared_by correlations blocks names omegas shared "
    "occasions per_occasion slots effects",
    Parameter: "value scale estimated",
    Scale: "low high rule",
    model.Effect: "sd within shared_by distribution",
    model.Discrete: "values probabilities",
    model.Gaussian: "sd location requirements",
    model.StudentT: "scale df location requirements",
    model.Poisson: "location requirements",
    model.NegativeBinomial: "size location requirements",
    model.Binomial: "n location requirements",
    model.Custom: "formulas can_be_drawn location requirements",
    Data: "subjects records table columns covariates notes",
    Table: "cells decimal skipped mixed",
    **dict.fromkeys((inner.Bootstrap, inner.Guided), "particles dt scheme substeps resample_below"),
    **dict.fromkeys((inner.Kalman, inner.Laplace), "dt scheme substeps"),
    inner.Grid: "points dt scheme substeps",
    **dict.fromkeys((outer.GaussHermite, outer.MonteCarlo), "nodes"),
    outer.Sobol: "nodes scrambles",
    outer.PlugIn: "at",
}
_LINKS = {REAL: "positive positive", POSITIVE: "log exp", FRACTION: "logit expit", CORRELATION: "arctanh tanh"}


class _Text(str):
    """Digested as it stands, as a function's name was."""


def digests(settings: Mapping[str, Any]) -> dict[str, str]:
    found = {name: _digest(value) for name, value in settings.items() if name != "priors"}
    if "priors" in settings:
        found["priors"] = _digest({name: _prior(each) for name, each in settings["priors"].items()})
    return found


def _prior(prior: Any) -> tuple[Any, ...]:
    if not hasattr(prior, "dist"):  # which that release refused
        return ()
    return prior.dist.name, prior.args, sorted(prior.kwds.items()), f"{np.ptp(prior.ppf([0.16, 0.84])) / 2:.9g}"


def _digest(value: Any) -> str:
    if not isinstance(value, Expr):
        return hashlib.sha256(_described(value).encode()).hexdigest()
    done: dict[Expr, str] = {}
    for node in in_order([value]):
        done[node] = _digest(_Text(f"{node.op} {node.label!r} {[done[arg] for arg in node.args]}"))
    return done[value]


def _described(value: Any) -> str:
    match value:
        case _Text():
            return value
        case model.Model() if value.jumps or value.accumulators:  # which that release lacked
            return ""
        case model.Model():
            return _described(_attributes(value) | {"covariate_lines": None})
        case Data():  # OCC had no role then
            columns = {role: name for role, name in value.columns.items() if role != "occ"}
            return "Data" + _described(_attributes(value) | {"columns": columns})
        case Scale():
            link, inverse = map(_Text, _LINKS[value].split())
            return "Scale" + _described(_attributes(value) | {"link": link, "inverse": inverse})
        case model.Effect() if value.distribution is not None:
            return "Effect" + _described(_attributes(value) | {"_spline": _Text("CubicSpline")})
        case pd.DataFrame() | pd.Series():
            return str(value.to_csv(lineterminator="\n"))
        case Mapping():
            return _described(list(value.items()))
        case Set():
            return str(sorted(map(_digest, value)))
        case list() | tuple() | np.ndarray():
            return str(list(map(_digest, value)))
        case Real():
            return repr(float(value))
        case types.FunctionType():
            return _described([value.__code__.co_code, value.__code__.co_names])
        case _ if callable(value):
            return str(getattr(value, "__name__", type(value).__name__))
        case _ if hasattr(value, "__dict__"):
            return type(value).__name__ + _described(_attributes(value))
    return repr(value)


def _attributes(value: Any) -> dict[str, Any]:
    for kind in type(value).__mro__:
        if kind in _ATTRIBUTES:
            return {name: getattr(value, name) for name in _ATTRIBUTES[kind].split()}
    cached = {name for name in vars(value) if isinstance(getattr(type(value), name, None), functools.cached_property)}
    return {name: each for name, each in vars(value).items() if name not in cached}
