"""Without a dialect, refuse a table that another tool would read differently, if that matters to this model.

Only event tables are in doubt: those with doses, EVID or MDV. A tidy table of measurements belongs to no tool.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from ..data.dialects import reading, tools_differ
from ..data.names import bare
from ..data.order import restarts
from ..model import Gaussian
from ..model.expression import ZERO, Expr
from ..model.tracing import flatten
from ..model.walks import labels, substitute
from .binding import Binding, column_values
from .doses import dose_routes
from .observations import output_targets

#: Names of standard columns that only one tool gives them.
MARKS = {
    "monolix": {"amount", "observation", "obsid", "observationid", "ytype", "adm", "admid", "administrationid"}
    | {"eventid", "ignoredobservation", "censoring", "tinf", "infusionrate", "infusionduration"},
    "pmetrics": {"out", "outeq"},
}

#: Which records are in doubt, and what to say of the first.
Doubts = Iterator[tuple[np.ndarray, str]]


def refuse_ambiguity(binding: Binding) -> None:
    for rule, doubts in _RULES.items() if binding.data.dialect is None else ():
        for rows, problem in doubts(binding):
            binding.refuse(binding.data.records[rows], f"{problem}. {tools_differ(rule)}")


def _is_event_table(binding: Binding) -> bool:
    return bool({"amt", "evid", "mdv"} & set(binding.data.columns))


def _likely_tool(binding: Binding) -> str | None:
    data = binding.data
    if "evid" in data.columns and (data.table.numbers(data.columns["evid"])[0] > 100).any():
        return "nlmixr2"
    return next((tool for tool, marks in MARKS.items() if marks & set(map(bare, data.columns.values()))), None)


def _is(binding: Binding, *kinds: str) -> np.ndarray:
    return binding.data.records["kind"].isin(kinds).to_numpy()


def _goes_on(records: pd.DataFrame) -> np.ndarray:
    """For all but the last record: whether the next is of the same period."""
    return (np.diff(records["subject"]) == 0) & ~(records["reset"] | records["SS"]).to_numpy()[1:]


def _empty_covariates(binding: Binding) -> Doubts:
    """A value given once for a subject is its own throughout, unless the column is a flag that is only ever set."""
    model, data = binding.model, binding.data
    records = data.records
    used_on = (
        (model.dynamics, np.ones(len(records), bool)),
        (flatten(model.initial), np.append(True, ~_goes_on(records))),
        (flatten(model.outputs), _is(binding, "observation", "missing")),
        (flatten(model.doses), _is(binding, "dose")),
    )
    for name in (each for each in model.covariates if isinstance(each, str)):
        column, given = binding.column(name), pd.Series(binding.numbers(name))
        is_flag, is_empty = set(given.dropna()) == {1}, given.isna().to_numpy()
        is_settled = data.states_covariates and not (is_flag and data.covariates == "next")  # that is NONMEM's way
        if column == data.columns["dv"] or is_settled or not is_empty.any():
            continue
        if not _is_event_table(binding):
            is_empty = is_flag & (data.table.text(column).iloc[records.index] == ".").to_numpy()
        counts = given.groupby(records["subject"].to_numpy()).transform("count").to_numpy()
        matters = np.any([rows for roots, rows in used_on if name in labels(roots, "covariate")], axis=0)
        doubted = is_empty & matters & (counts > (0 if is_flag else 1))
        yield doubted & (binding.covariate(name) != 0), f"{name} is empty"


def _changing_covariates(binding: Binding) -> Doubts:
    data, records = binding.data, binding.data.records
    if data.states_covariates or not _is_event_table(binding):
        return
    takes_time = _goes_on(records) & (np.diff(records["TIME"]) > 0)
    for label in labels(binding.model.dynamics, "covariate"):
        changes = np.append(False, takes_time & (np.diff(binding.covariate(label)) != 0))
        name = label if isinstance(label, str) else label[0]
        yield (
            changes,
            f'{name} has changed since the row before. Pass covariates="previous", "next" or "linear"',
        )


def _restarted_occasions(binding: Binding) -> Doubts:
    data = binding.data
    if "occ" in data.columns and binding.model.states:
        problem = f"this {data.columns['occ']} begins before the last has ended. Mark a washout with EVID 3 or 4"
        yield restarts(data.table, data.columns["occ"], data.records)[1], problem


def _ties(binding: Binding) -> Doubts:
    """A file's own order says which came first, unless it is from a tool that ignores that order."""
    model, records = binding.model, binding.data.records
    order = reading(_likely_tool(binding), "a dose and a sample at one time")
    dose, sample = _is(binding, "dose"), _is(binding, "observation")
    if order == "file order" or not (dose.any() and sample.any()):
        return
    doses, samples = (records[rows].assign(place=np.flatnonzero(rows)) for rows in (dose, sample))
    doses["route"], samples["output"] = dose_routes(binding, doses), output_targets(binding, samples).astype(int)
    pairs = samples[["subject", "TIME", "place", "output"]].merge(doses, on=["subject", "TIME"], suffixes=("", "_dose"))
    # Only a bolus without a lag, into a state that is observed, shows at once.
    shows = [
        [route.lag is ZERO and route.state in labels(flatten(output), "state") for output in model.outputs.values()]
        for route in model.doses.values()
    ]
    matters = np.array(shows)[pairs["route"], pairs["output"]] & (pairs["RATE"] == 0) & (pairs["DUR"] == 0)
    swapped = pairs["place"][matters & ((pairs["place"] < pairs["place_dose"]) == (order == "dose first"))]
    yield np.isin(range(len(records)), swapped), "this sample is at the time of a dose"


def _limits(binding: Binding) -> Doubts:
    """A LIMIT makes sense beside a measured value only as a truncation, or as Monolix's filler."""
    model, data, tool = binding.model, binding.data, _likely_tool(binding)
    sample = _is(binding, "observation")
    if "limit" not in data.columns or tool == "monolix" or not (_is_event_table(binding) and sample.any()):
        return
    limit = data.table.numbers(data.columns["limit"])[0][data.records.index]
    at_zero = {Expr("state", label=k): ZERO for k in range(len(model.states))}
    # Proportional errors hardly ever reach 0, so a limit there cuts nothing off.
    floors = [
        max(each.lowest, 0) if isinstance(each, Gaussian) and substitute([each.sd], at_zero)[0] is ZERO else each.lowest
        for each in model.outputs.values()
    ]
    cuts = np.zeros(len(limit), bool)
    cuts[sample] = limit[sample] > np.array(floors)[output_targets(binding, data.records[sample]).astype(int)]
    yield cuts & ((data.records["CENS"] == 0).to_numpy() | (tool == "nlmixr2")), "LIMIT may truncate this observation"


def _late_starts(binding: Binding) -> Doubts:
    model, records = binding.model, binding.data.records
    if _is(binding, "dose").any() and not (model.states_t0 or model.starts_at_rest):
        is_first = (np.diff(records["subject"], prepend=-1) != 0) & ~(records["reset"] | records["SS"]).to_numpy()
        problem = 'this first record is after time 0, and the states move in between. Give the model t0=0 or t0="first"'
        yield is_first & (records["TIME"] > 0).to_numpy(), problem


def _inputs(binding: Binding) -> Doubts:
    data, is_covariate = binding.data, "input" in map(str.lower, binding.model.covariate_lines)
    if "cmt" not in data.columns and not is_covariate and (given := column_values(data, "INPUT")) is not None:
        yield _is(binding, "dose") & (given.fillna(1) != 1).to_numpy(), "INPUT may say where this dose goes"


_RULES: dict[str, Callable[[Binding], Doubts]] = {
    "DOSE, OUT and INPUT": _inputs,
    "time that restarts with OCC": _restarted_occasions,
    "an empty covariate": _empty_covariates,
    "a covariate between rows": _changing_covariates,
    "a dose and a sample at one time": _ties,
    "LIMIT": _limits,
    "the default t0": _late_starts,
}
