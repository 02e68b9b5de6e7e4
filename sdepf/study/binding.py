"""Reading a table's columns as a model needs them, and refusing rows that do not suit it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sdepf_kernels import layout

from ..data import Data
from ..data.table import MISSING, folded
from ..errors import DataError, ModelError, suggest
from ..model import Model
from ..model.dosing import LatestDose
from ..model.expression import Expr
from ..model.forms import Line
from ..model.model import Occasion
from ..model.walks import evaluate
from .covariates import completed, filled_in, line_onward

_FIELDS = ("time", "value", "target", "limit", "rate", "duration", "interval")


def symbol_values(model: Model, parameters: np.ndarray, fields: np.ndarray) -> dict[Expr, Any]:
    """Values for `evaluate`, from parameters (..., parameter) and records (..., column)."""
    values = {Expr(name): fields[..., getattr(layout, name.upper())] for name in _FIELDS}
    values |= {Expr("parameter", label=j): parameters[..., j] for j in range(parameters.shape[-1])}
    values |= {
        Expr("covariate", label=name): fields[..., j] for j, name in enumerate(model.covariates, layout.COVARIATES)
    }
    return values | {parameter: evaluate(now, values) for parameter, now in model.by_occasion().items()}


def column_values(data: Data, name: str, as_text: bool = False) -> pd.Series | None:
    """In record order: as numbers if it holds only those, with NaN for an empty cell. None if it is not there."""
    table, rows = data.table, data.records.index
    if not (alike := [each for each in table.cells.columns if str(each).lower() == name.lower()]):
        return None
    column = name if name in alike else alike[0]
    numbers, not_numbers = (each[rows] for each in table.numbers(column))
    if not (as_text or not_numbers.any()):
        return pd.Series(numbers)
    text = table.text(column).iloc[rows].reset_index(drop=True)
    return text.mask(text.str.lower().isin(MISSING))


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

    def column(self, name: str) -> Any:
        names = list(self.data.table.cells.columns)
        matches = [each for each in names if each == name]
        if name.lower() not in map(str.lower, self.model.population.declared):  # else it is a misspelt parameter
            matches = matches or [each for each in names if str(each).lower() == name.lower()]
        if len(matches) > 1:
            raise DataError(f"The table has {len(matches)} columns named {name!r}. Rename all but one.")
        if (
            matches
            and matches[0] == self.data.columns.get("amt")
            and folded(matches[0]) != "amt"
            and "evid" not in self.data.columns
            and not self.model.declares_doses
        ):
            raise DataError(
                f"The model uses {name} as a covariate, but that column was read as doses. If it holds none, read the "
                "table with amt=False; if it does, say where they go with the model's `doses`."
            )
        if matches:
            return matches[0]
        known = suggest(name, [*self.model.population.declared, *names], "parameters and columns")
        remedy = f"Write x.{name} for the state." if name in self.model.states else f"Add it to `parameters`. {known}"
        raise ModelError(
            f"{name!r} is neither a parameter nor a column of the data ({self.model.covariate_lines[name]})\n{remedy}"
        )

    def categories(self, name: str, role: str) -> pd.Series:
        """A column of labels, in record order: as numbers if it holds only those."""
        rows = self.data.records
        if (values := column_values(self.data, name)) is None:
            known = suggest(name, self.data.table.cells.columns, "columns")
            raise ModelError(f"{role}={name!r}, but the data have no such column. {known}")
        filled = self._filled(values.convert_dtypes().astype(object), f"{role.lower()}={name!r}, but that column")
        if values.dtype != float:
            spellings = filled.dropna().drop_duplicates()
            self.refuse(
                rows.assign(text=filled.to_numpy()).iloc[spellings.index[spellings.str.lower().duplicated()]],
                lambda row: f"{name} is {row.text!r}, and another row differs only in letter case. Spell them alike.",
            )
        return filled

    def _filled(self, values: pd.Series, what: str) -> pd.Series:
        """An empty cell takes the subject's last value, or else its next."""
        rows = self.data.records
        subject, observed = rows["subject"].to_numpy(), (rows["kind"] == "observation").to_numpy()
        values = filled_in(values, subject, "ffill", "bfill")
        self.refuse(
            rows[values.isna().to_numpy() & (np.isin(subject, subject[observed]) | ~observed.any())],
            f"{what} is missing on all of this subject's rows. Fill it in on at least one, or if that means 0, as in "
            'NONMEM, read the table with dialect="nonmem".',
        )
        return values

    def covariate(self, label: str | tuple[str, str] | Occasion | Line | LatestDose) -> np.ndarray:
        """In record order."""
        if isinstance(label, LatestDose):  # known once the repeats are written out
            return np.zeros(len(self.data.records))
        if isinstance(label, Line):
            return line_onward(self.data, self.covariate(label.column))[label.power]
        if isinstance(label, Occasion):
            subject = self.data.records["subject"].to_numpy()
            pairs = pd.factorize(
                subject * (len(subject) + 1) + pd.factorize(self.categories(label.column, "An effect has within"))[0]
            )[0]
            return pairs - pairs[np.searchsorted(subject, subject)]
        name, values = (label, self.numbers(label)) if isinstance(label, str) else (label[0], self._holds(*label))
        given = completed(self.data, pd.Series(values)) if isinstance(label, str) else pd.Series(values)
        return self._filled(given, f"the model uses the covariate {name}, but it").fillna(0).to_numpy()

    def numbers(self, name: str) -> np.ndarray:
        table, rows, column = self.data.table, self.data.records, self.column(name)
        values, bad = (each[rows.index] for each in table.numbers(column))

        def problem(row: Any) -> str:
            text = table.text(column).iloc[row.name]
            return (
                f"the model uses the covariate {name} as a number, but it is {text!r} here. "
                f"Correct the cell or, for a category, compare it: p[{name!r}] == {text!r} is 1 or 0."
            )

        self.refuse(rows[bad], problem)
        return values

    def _holds(self, name: str, level: str) -> np.ndarray:
        """Whether the column holds this text. A spelling that differs only in letter case could be either."""
        rows = self.data.records
        codes, spellings = pd.factorize(self.data.table.text(self.column(name)).iloc[rows.index])
        same, alike = spellings == level.strip(), spellings.str.lower() == level.strip().lower()
        named = {each[1].strip() for each in self.model.covariates if type(each) is tuple and each[0] == name}
        self.refuse(
            rows.assign(text=spellings[codes])[(alike & ~spellings.isin(named))[codes]],
            lambda row: f"{name} is {row.text!r}, and the model compares it with {level!r}. Spell the two alike.",
        )
        absent = spellings.str.lower().isin(MISSING) & ~spellings.isin(named)
        if not same.any():
            known = suggest(level, spellings[~absent], "values")
            warnings.warn(f"The model compares {name} with {level!r}, which no row holds. {known}", stacklevel=2)
        return np.where(absent, np.nan, same)[codes]
