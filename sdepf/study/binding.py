"""Reading a table's rows as a model needs them, and refusing those that do not suit it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data import Data
from ..errors import DataError, ModelError, listed, suggest
from ..model import Exact, LogNormal, Model
from ..model.expression import labels
from ..model.tracing import flatten


@dataclass(frozen=True)
class Binding:
    """Throughout, `rows` are some of ``data.records``."""

    model: Model
    data: Data

    def refuse(self, rows: pd.DataFrame, problem: str | Callable[[Any], str]) -> None:
        if len(rows):
            raise DataError(
                f"{self.data.where(rows.index[0])}: {problem if isinstance(problem, str) else problem(rows.iloc[0])}"
            )

    def outputs(self, rows: pd.DataFrame) -> np.ndarray:
        """Which of the model's outputs each observation is of."""
        model, columns = self.model, self.data.columns
        if rows.empty:
            raise DataError(
                f"The table has no observations: {columns['dv']} is missing or ignored on every row. "
                'Check that dv="..." names the right column.'
            )
        if "time" not in columns and (model.states or labels(flatten(model.outputs), "time")):
            known = suggest("TIME", self.data.table.cells.columns, "columns")
            raise DataError(f'The model needs times, but the table has no TIME. Name it with time="...". {known}')
        if None not in model.outputs:
            return self._outputs_by_dvid(rows)
        for role, given in (("cmt", rows[rows["CMT"] != 0]), ("dvid", rows[rows["DVID"] != ""])):
            if len(given) and columns[role] not in model.covariates:
                self.refuse(
                    given[given[role.upper()] != given[role.upper()].iloc[0]],
                    f"the observations differ in {columns[role]}, but the model has one output. Let `observe` return "
                    f"a dict by that column's values, and read it with dvid={columns[role]!r}.",
                )
        return np.zeros(len(rows))

    def _outputs_by_dvid(self, rows: pd.DataFrame) -> np.ndarray:
        if "dvid" not in self.data.columns:
            raise DataError('The model has outputs by DVID, but the table has no such column. Name it with dvid="...".')
        known = {re.sub(r"\.0*$", "", str(label)): k for k, label in enumerate(self.model.outputs)}
        targets = rows["DVID"].str.replace(r"\.0*$", "", regex=True).map(known).to_numpy(float)
        self.refuse(
            rows[np.isnan(targets)],
            lambda row: (
                f"the output {row.DVID!r} has no distribution. Add it to `observe`, which has: {listed(known)}."
            ),
        )
        return targets

    def scorable(self, rows: pd.DataFrame, targets: np.ndarray) -> np.ndarray:
        """Check the observations against their distributions. An exact one counts once, however often given."""

        def under(family: type) -> np.ndarray:
            return np.isin(
                targets, [k for k, each in enumerate(self.model.outputs.values()) if isinstance(each, family)]
            )

        self.refuse(
            rows[under(LogNormal) & (rows["DV"] <= 0)],
            lambda row: (
                f"the observation is {row.DV:g}, but LogNormal needs positive values. "
                "Leave the cell empty if it is missing, or choose sde.Normal."
            ),
        )
        if not self.model.observes_exactly:
            return np.ones(len(rows), bool)
        again = under(Exact) & rows.duplicated(["subject", "TIME", "DVID"]).to_numpy()
        self.refuse(
            rows[again & ~rows.duplicated(["subject", "TIME", "DVID", "DV"])],
            "this exact observation differs from another at the same time. Remove one, or choose sde.Normal.",
        )
        return ~again

    def dose_targets(self, rows: pd.DataFrame, is_dose: np.ndarray) -> np.ndarray:
        known = list(self.model.doses)
        if self.model.declares_doses and known and not is_dose.any():
            raise DataError('The model declares doses, but the table has no dose row. Name the amounts with amt="...".')
        targets = rows["CMT"].map({cmt: k for k, cmt in enumerate(known)}).to_numpy(float)
        self.refuse(
            rows[is_dose & np.isnan(targets)],
            lambda row: (
                f"the dose goes into CMT {row.CMT:g}, which the model does not have (it has "
                f"{listed(known) or 'none'}). Correct CMT, or say where it goes with the model's `doses`."
            ),
        )
        return targets

    def covariate(self, name: str) -> np.ndarray:
        """A column in record order. An empty cell takes the subject's last value, or else its next."""
        table, rows = self.data.table, self.data.records
        names = list(table.cells.columns)
        matches = [each for each in names if each == name]
        if name.lower() not in map(str.lower, self.model.population.declared):  # else it is a misspelt parameter
            matches = matches or [each for each in names if str(each).lower() == name.lower()]
        if len(matches) > 1:
            raise DataError(f"The table has {len(matches)} columns named {name!r}. Rename all but one.")
        if not matches:
            known = suggest(name, [*self.model.population.declared, *names], "parameters and columns")
            raise ModelError(
                f"{name!r} is neither a parameter nor a column of the data ({self.model.covariates[name]})\n"
                + (
                    f"Write x.{name} for the state."
                    if name in self.model.states
                    else f"Add it to `parameters`. {known}"
                )
            )
        values, bad = (each[rows.index] for each in table.numbers(matches[0]))
        self.refuse(
            rows[bad],
            lambda row: (
                f"the model uses the covariate {name}, but it is {table.text(matches[0]).iloc[row.name]!r} "
                "here. Covariates must be numbers: code a category as columns of 0 and 1."
            ),
        )
        subject = rows["subject"].to_numpy()
        filled = pd.Series(values).groupby(subject).ffill().groupby(subject).bfill().to_numpy()
        self.refuse(
            rows[np.isnan(filled)],
            f"the model uses the covariate {name}, but it is missing on all of this subject's rows. "
            "Fill it in on at least one.",
        )
        return filled
