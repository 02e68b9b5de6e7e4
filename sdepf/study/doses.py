"""Which of a model's routes each dose takes, and whether it acts between records."""

from typing import Any

import numpy as np
import pandas as pd

from sdepf_kernels import layout

from ..errors import DataError, listed
from ..model import Model
from ..model.dosing import MODELLED_DURATION, MODELLED_RATE, LatestDose, last_dose
from ..model.expression import ZERO
from ..model.walks import evaluate
from .binding import Binding, symbol_values


def _shown(cmt: Any) -> str:
    return f"{cmt:g}" if isinstance(cmt, float) else str(cmt)


def dose_routes(binding: Binding, rows: pd.DataFrame) -> np.ndarray:
    """The position of each dose's route among the model's. CMT may also be the name of the state."""
    model, routes = binding.model, list(binding.model.doses.values())
    if model.declares_doses and routes and rows.empty:
        raise DataError('The model declares doses, but the table has no dose row. Name the amounts with amt="...".')
    states = [model.states[route.state] for route in routes]
    known = {state: k for k, state in enumerate(states) if states.count(state) == 1}
    known |= {_shown(cmt): k for k, cmt in enumerate(model.doses)}
    codes, spellings = pd.factorize(rows["CMT"])
    targets = np.array([known.get(_shown(each), -1) for each in spellings], int)[codes]
    binding.refuse(
        rows[targets < 0],
        lambda row: (
            f"the dose goes into CMT {_shown(row.CMT)}, which the model does not have (it has "
            f"{listed(model.doses) or 'none'}). Correct CMT, or say where it goes with the model's `doses`."
        ),
    )
    for code, name in ((MODELLED_RATE, "rate"), (MODELLED_DURATION, "duration")):
        lacks = np.array([getattr(route, name).label != getattr(route, name).label for route in routes], bool)
        binding.refuse(
            rows[(rows["RATE"] == code) & lacks[targets]],
            f"RATE is {code}, which leaves the {name} to the model, but the model gives none for this CMT. "
            f"Add it to `doses`, as in sde.Dose(state, {name}=p.{name[0].upper()}).",
        )
    return targets


def inputs_among(model: Model, rows: pd.DataFrame, targets: np.ndarray) -> list[Any]:
    """The CMTs with a dose that is not a bolus at its own record."""
    lagged = np.array([route.lag is not ZERO for route in model.doses.values()], bool)
    timed = lagged[targets] | (rows["RATE"] != 0) | (rows["DUR"] > 0) | rows["SS"]
    return [list(model.doses)[k] for k in np.unique(targets[timed])]


def known_delays(model: Model, fields: np.ndarray, dosed: np.ndarray) -> np.ndarray:
    """(row, 2): from a dose record to the dose's start and end, or NaN where that depends on the estimates."""
    population, delays = model.population, np.full((len(fields), 2), np.nan)
    constants = np.array(
        [
            np.nan if population.parameters[name].estimated or name in population.varying else each.value
            for name, each in population.parameters.items()
        ]
    )
    constants = np.append(constants[: len(population.declared)], np.full(len(population.per_occasion), np.nan))
    for target, route in enumerate(list(model.doses.values())[: model.inputs]):
        own = dosed & (fields[:, layout.TARGET] == target)
        known = symbol_values(model, constants, fields[own]) | {last_dose(): fields[own, layout.VALUE]}
        lag, _, duration = (evaluate(each, known) for each in route.timing())
        delays[own, 0], delays[own, 1] = lag, lag + duration
    return delays


def latest_doses(kind: np.ndarray, records: np.ndarray) -> np.ndarray:
    """By record: its period's latest dose, or else its start."""
    is_dose = (kind == layout.DOSE) & (records[:, layout.TARGET] < layout.RESTART)
    return np.maximum.accumulate(np.where(is_dose | (kind == layout.START), np.arange(len(kind)), 0))


def note_latest_doses(model: Model, kind: np.ndarray, records: np.ndarray) -> None:
    """Fill in the columns of `LatestDose`. Before a steady state's own record, they are of the series that it ends."""
    wanted = {
        each.what: k for k, each in enumerate(model.covariates, layout.COVARIATES) if isinstance(each, LatestDose)
    }
    if not wanted:
        return
    is_run_in = np.append(records[1:, layout.INTERVAL] > 0, False)
    latest = latest_doses(kind, records) + is_run_in
    columns = {"amount": layout.VALUE, "time": layout.TIME, "interval": layout.INTERVAL}
    values = {what: records[latest, column] for what, column in columns.items()} | {"given": np.ones(len(kind))}
    for what, k in wanted.items():
        records[:, k] = values[what] * (is_run_in if what == "interval" else kind[latest] == layout.DOSE)
