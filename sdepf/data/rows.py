"""The standard columns of a table, with checks that name the subject and the row."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from .dialects import reading, tools_differ
from .table import Table, whole


class Rows:
    """Arrays have one entry per row of `table`, in its order. `subject` indexes `subjects`."""

    def __init__(self, table: Table, columns: dict[str, Any], dialect: str | None) -> None:
        self.table, self.columns, self.dialect, self.size = table, columns, dialect, len(table.cells)
        codes, names = table.spellings(columns["id"])
        if (empty := ((names == "") | (names == "."))[codes]).any():
            row = table.cells.index[empty][0]
            raise DataError(f"Row {row} has no {columns['id']}. Give every row its subject's ID.")
        # Whole numbers if every ID is written as one; otherwise text, so that 007 is not 7, nor 1.10 1.1.
        numbers = [whole(name) for name in names]
        self.subject, self.subjects = pd.factorize((names if None in numbers else np.array(numbers))[codes])
        runs = np.diff(self.subject, prepend=-1) != 0
        if self.reading("an ID that returns") == "new subject" and runs.sum() > len(self.subjects):
            ids = pd.Series(self.subjects[self.subject[runs]]).astype(str)
            ids += ("#" + (ids.groupby(ids).cumcount() + 1).astype(str)).replace("#1", "")
            self.subject, self.subjects = np.cumsum(runs) - 1, ids.to_numpy(object)

    def reading(self, rule: str) -> str:
        return reading(self.dialect, rule)

    def doubt(self, rows: np.ndarray, role: str, problem: str, rule: str) -> None:
        """Refuse these rows, unless a dialect says how to read them."""
        self.refuse(rows & (self.dialect is None), role, f"{problem}. {tools_differ(rule)}")

    def refuse(self, bad: np.ndarray, role: str, problem: str) -> None:
        if bad.any():
            at, name = int(np.argmax(bad)), self.columns[role]
            cell = self.table.text(name).iloc[at]
            raise DataError(
                f"Subject {self.subjects[self.subject[at]]}, row {self.table.cells.index[at]}: "
                f"{name} is {repr(cell) if cell else 'empty'}, {problem}"
            )

    def numbers(self, role: str, needed: Any = True, remedy: str = "Correct it, or leave it empty.") -> np.ndarray:
        """NaN where a cell or the column is missing. Text is refused on the rows that are `needed`."""
        if role not in self.columns:
            return np.full(self.size, np.nan)
        values, bad = self.table.numbers(self.columns[role])
        self.refuse_text(bad & needed, role, remedy)
        return np.where(bad, np.nan, values)

    def refuse_text(self, bad: np.ndarray, role: str, remedy: str) -> None:
        if bad.any():
            cell = self.table.text(self.columns[role]).iloc[int(np.argmax(bad))]
            if re.search(r"\d[.,'\s]\d", cell) and re.fullmatch(r"[-+\d.,'\s]+", cell):
                remedy = 'Write no thousands separator, and name the decimal mark with decimal="," or ".".'
            self.refuse(bad, role, f"which is not a finite number. {remedy}")

    def on(self, role: str, rows: np.ndarray) -> np.ndarray:
        """A column that only these rows use: 0 on the others, and for an empty cell."""
        return np.where(rows, np.nan_to_num(self.numbers(role, rows)), 0.0) if rows.any() else np.zeros(self.size)
