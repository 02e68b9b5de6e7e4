"""A digest of what the user gave, the same in every process and release. docs/scaling.md describes its form."""

import dataclasses
import hashlib
import json
import types
from collections.abc import Mapping, Set
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..data import Data
from ..model import Distribution, MarkovModel, Model
from ..model.expression import Expr
from ..model.parameters import Parameter
from ..model.walks import in_order

RECORD_COLUMNS = [
    "ID",
    "TIME",
    "kind",
    "reset",
    "DV",
    "DVID",
    "CENS",
    "LIMIT",
    "AMT",
    "CMT",
    "RATE",
    "DUR",
    "ADDL",
    "II",
    "SS",
]


def digest(value: Any) -> str:
    return _sha256(described(value))


def _sha256(plain: Any) -> str:
    return hashlib.sha256(json.dumps(plain, separators=(",", ":")).encode()).hexdigest()


def described(value: Any) -> Any:
    """In what JSON can hold."""
    match value:
        case None | str():
            return value
        case Real() | np.bool_():
            return float(value) + 0.0
        case Model():
            return _model(value)
        case Data():
            return _data(value)
        case Parameter():
            return described([value.value, value.scale.low, value.scale.high, value.estimated])
        case pd.DataFrame():
            return [[str(name), _column(column)] for name, column in value.items()]
        case Mapping() | pd.Series():
            return sorted(([str(name), described(each)] for name, each in value.items()), key=lambda pair: pair[0])
        case Set():
            return sorted(map(digest, value))
        case list() | tuple() | np.ndarray():
            return [described(each) for each in value]
        case types.FunctionType():  # such as a lambda in one's own inner method
            return described(value.__code__)
        case types.CodeType():
            return [value.co_code.hex(), *described([value.co_names, value.co_consts])]
        case _ if hasattr(value, "dist") and hasattr(value, "kwds"):  # a frozen SciPy distribution
            return [value.dist.name, *described([value.args, value.kwds, f"{np.ptp(value.ppf([0.2, 0.7])):.9g}"])]
        case _ if hasattr(value, "icdf"):  # one of its newer kind, whose arguments are private
            return [f"{each:.9g}" for each in value.icdf(np.arange(1, 20) / 20)]
        case _ if callable(value):
            return str(getattr(value, "__name__", type(value).__name__))
        case _ if hasattr(value, "__dict__"):
            return [type(value).__name__, described(_arguments(value))]
    return repr(value)


def _arguments(value: Any) -> dict[str, Any]:
    """Leaving the defaults out lets a later release add an argument."""
    if not dataclasses.is_dataclass(value):
        cached = {name for name in vars(value) if isinstance(getattr(type(value), name, None), cached_property)}
        return {name: each for name, each in vars(value).items() if name not in cached}
    given = {each: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
    return {
        field.name: each
        for field, each in given.items()
        if field.default is dataclasses.MISSING or described(each) != described(field.default)
    }


def _model(model: Model) -> list[Any]:
    population = model.population
    names = {"state": model.states, "parameter": population.declared}

    def formula(root: Expr | Distribution) -> Any:
        if isinstance(root, Distribution):
            return [type(root).__name__, [[name, formula(each)] for name, each in sorted(root.arguments.items())]]
        done: dict[Expr, str] = {}  # a graph shares its nodes, and can be exponentially larger as a tree
        for node in in_order([root]):
            label = names[node.op][node.label] if node.op in names else node.label
            done[node] = _sha256([node.op, [done[arg] for arg in node.args] or described(label)])
        return done[root]

    if isinstance(model, MarkovModel):
        moves = sorted([model.states[a], model.states[b], formula(each)] for (a, b), each in model.moves.items())
        dynamics: list[Any] = ["transitions" if model.in_discrete_time else "rates", moves]
    else:
        dynamics = [[formula(each) for each in column] for column in (model.flow[0], *model.flow[1])]
        if model.jumps or model.accumulators:
            sizes = [
                [[model.states[each.state], formula(each.total)] for each in changes] for _, changes in model.jumps
            ]
            rates = [formula(channel.rate) for channel in model.jumps]
            dynamics.append([rates, sizes, [model.states[k] for k in model.accumulators]])
    return [
        list(model.states),
        described([(name, population.parameters[name]) for name in population.declared]),
        described([(term.parameter, term.effect) for term in population.terms + population.discrete]),
        described(population.blocks),
        described(model.t0),
        dynamics,
        [formula(each) for each in model.initial],
        [[described(label), formula(each)] for label, each in model.outputs.items()],
        [[str(cmt), model.states[state], *map(formula, parts)] for cmt, (state, *parts) in model.doses.items()],
    ]


def _data(data: Data) -> list[Any]:
    """The rows as they were read, and every cell on them, since any column can serve as a covariate."""
    table = data.table
    cells = {}
    for name in table.cells.columns[~table.cells.columns.duplicated(keep=False)]:
        numbers, not_numbers = table.numbers(name)
        cells[str(name)] = _column(
            (table.text(name) if not_numbers.any() else pd.Series(numbers)).iloc[data.records.index]
        )
    tool = [data.dialect] * (data.dialect not in (None, "plain"))
    return [described(data.records[RECORD_COLUMNS]), described(cells), data.covariates, *tool]


def _column(values: pd.Series) -> str:
    if pd.api.types.is_numeric_dtype(values):
        return _sha256((values.to_numpy(float, na_value=np.nan) + 0.0).tolist())
    return _sha256([str(each) for each in values])
