"""Which of a model's outputs each observation is of, and whether that output can have it."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from ..errors import DataError, listed, suggest
from ..model import Event, Exact
from ..model.censoring import ABOVE, BELOW, UNSEEN, Variant
from ..model.tracing import flatten
from ..model.walks import labels
from .binding import Binding


def output_targets(binding: Binding, rows: pd.DataFrame) -> np.ndarray:
    """The position of each observation's output among the model's."""
    model, columns = binding.model, binding.data.columns
    if rows.empty:
        raise DataError(
            f"The table has no observations: {columns['dv']} is missing or ignored on every row. "
            'Check that dv="..." names the right column.'
        )
    if "time" not in columns and (model.states or labels(flatten(model.outputs), "time")):
        known = suggest("TIME", binding.data.table.cells.columns, "columns")
        raise DataError(f'The model needs times, but the table has no TIME. Name it with time="...". {known}')
    if None not in model.outputs:
        return _by_dvid(binding, rows)
    for role, given in (("cmt", rows[rows["CMT"] != 0]), ("dvid", rows[rows["DVID"] != ""])):
        if len(given) and str(columns[role]).lower() not in map(str.lower, model.covariate_lines):
            binding.refuse(
                given[given[role.upper()] != given[role.upper()].iloc[0]],
                f"the observations differ in {columns[role]}, but the model has one output. Let `observe` return "
                "a dict by that column's values.",
            )
    return np.zeros(len(rows))


def named_outputs(binding: Binding, rows: pd.DataFrame) -> np.ndarray:
    """The position of the output that each row names, or NaN. Without a DVID its compartment does, as in NONMEM."""
    if None in binding.model.outputs:
        return np.zeros(len(rows))
    codes, spellings = pd.factorize(rows["DVID" if "dvid" in binding.data.columns else "CMT"])
    known = {_plain(label): k for k, label in enumerate(binding.model.outputs)}
    return np.array([known.get(_plain(each), np.nan) for each in spellings])[codes]


def _by_dvid(binding: Binding, rows: pd.DataFrame) -> np.ndarray:
    if not {"dvid", "cmt"} & set(binding.data.columns):
        raise DataError('The model has outputs by DVID, but the table has no such column. Name it with dvid="...".')
    targets, known = named_outputs(binding, rows), map(_plain, binding.model.outputs)
    binding.refuse(
        rows.assign(output=rows["DVID" if "dvid" in binding.data.columns else "CMT"])[np.isnan(targets)],
        lambda row: (
            f"the output {_plain(row.output)!r} has no distribution. Add it to `observe`, which has: {listed(known)}."
        ),
    )
    return targets


def _plain(label: object) -> str:
    return re.sub(r"\.0*$", "", str(label))


def scorable(binding: Binding, rows: pd.DataFrame, targets: np.ndarray) -> np.ndarray:
    """Check the observations against their distributions. An exact one counts once, however often given."""

    def of_output(read: Callable[..., object]) -> np.ndarray:
        return np.array([read(each) for each in binding.model.outputs.values()])[targets.astype(int)]

    rows = rows.assign(family=of_output(lambda each: type(each).__name__))
    dv, censored = rows["DV"].to_numpy(), rows["CENS"].to_numpy() != 0
    for k, output in enumerate(binding.model.outputs.values()):
        own = rows[(targets == k) & (rows["CENS"] != UNSEEN)]
        rejected, needs = output.rejects(own["DV"].to_numpy(), own["CENS"].to_numpy())
        binding.refuse(
            own[rejected],
            f"the observation is {np.append(own['DV'][rejected], 0)[0]:g}, but {type(output).__name__} needs {needs}. "
            "Correct it, or leave the cell empty if it is missing; if it is below a limit, put the limit in DV and "
            "1 in CENS; or choose another distribution.",
        )
    counted = of_output(lambda each: each.discrete)
    binding.refuse(
        rows[counted & (rows["LIMIT"].clip(0) % 1 > 0)],
        lambda row: f"the LIMIT is {row.LIMIT:g}, but {row.family} needs whole numbers from 0 up. Correct it.",
    )
    binding.refuse(
        rows[counted & (rows["CENS"] == BELOW) & (dv == 0)],
        "CENS=1 says that the count is below 0. Put in DV the least count that would have been reported.",
    )
    exact = of_output(lambda each: isinstance(each, Exact)) & ~censored
    if not exact.any():
        return np.ones(len(rows), bool)
    same = ["period", "TIME", "DVID", "CENS"]
    again = exact & rows.duplicated(same).to_numpy()
    binding.refuse(
        rows[again & ~rows.duplicated([*same, "DV"])],
        "this exact observation differs from another at the same time. Remove one, or choose sde.Normal.",
    )
    return ~again


def with_variants(
    binding: Binding, rows: pd.DataFrame, targets: np.ndarray, scored: bool
) -> tuple[np.ndarray, list[Variant]]:
    """Each way in which an output is censored or truncated becomes a further one: see `Model.extended`."""
    outputs, side, limit = binding.model.outputs, rows["CENS"].to_numpy(), rows["LIMIT"].to_numpy()
    for k, output in enumerate(outputs.values()):
        side = np.where(targets == k, output.sides(rows["DV"].to_numpy(), side), side)
    has_limit = limit > np.array([each.lowest for each in outputs.values()])[targets.astype(int)]
    truncated = np.where(limit <= rows["DV"], ABOVE, BELOW) * (
        has_limit & (binding.data.reading("LIMIT") == "truncation")
    )
    ways = np.column_stack([targets, side * scored, has_limit & (truncated == 0) & scored, truncated]).astype(int)
    varied = ways[:, 1:].any(axis=1)
    survivals = [
        Variant(k, ABOVE, 0, 0) for k, each in enumerate(outputs.values()) if isinstance(each, Event) and scored
    ]
    distinct, which = np.unique(np.vstack([ways[varied], *survivals]), axis=0, return_inverse=True)
    targets = targets.copy()
    targets[varied] = len(outputs) + which.ravel()[: varied.sum()]
    return targets, [Variant(*each) for each in distinct.tolist()]
