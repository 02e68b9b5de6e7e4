"""From the ways in which tables are laid out to one record in each row, with an ID."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from .names import bare, missing_column
from .rows import Rows
from .table import Table


def as_one_series(table: Table, columns: dict[str, Any], outputs: list[Any], is_declared: bool) -> Table:
    """With a column of 1s for the ID, unless another column may tell subjects apart."""
    spare = [name for name in table.cells.columns.unique() if name not in (*columns.values(), *outputs)]
    keys = table.cells[[columns[role] for role in ("time", "date", "dvid", "amt", "evid") if role in columns]]
    times = pd.Series(table.numbers(columns["time"])[0] if "time" in columns else [0.0, 0.0]).dropna()
    is_in_turn = (times.is_monotonic_increasing or times.is_monotonic_decreasing) and not keys.duplicated().any()
    for name in () if is_declared else spare:
        labels = table.cells[[name]].iloc[:, 0]
        is_text = table.cells[name].ndim > 1 or table.numbers(name)[1].any()
        is_label = (is_text and labels.duplicated().any()) or re.search("id$|subj|patient|indiv", bare(name))
        if labels.nunique() > 1 and (is_label or not is_in_turn or keys.empty):
            raise DataError(f"{missing_column('id', 'ID', spare)} If the table is one series, pass id=False.")
    columns["id"] = "(one series)"
    return replace(table, cells=table.cells.assign(**{columns["id"]: 1}))


def one_record_each(rows: Rows, outputs: list[Any]) -> Rows:
    """A row with several `outputs`, or with a dose and a sample that counts, is repeated for each."""
    evid, sources = rows.numbers("evid"), outputs or [rows.columns["dv"]]
    is_dose = (np.nan_to_num(rows.numbers("amt")) != 0) & np.isnan(evid)
    if not (outputs or is_dose.any()):
        return rows
    values = np.column_stack([rows.table.numbers(name)[0] for name in sources])
    both = is_dose & (np.nan_to_num(rows.numbers("mdv")) == 0) & ~np.isnan(values).all(axis=1)
    rows.doubt(both & np.nan_to_num(values).any(axis=1), "amt", "on a row that also has a sample", "a DV on a dose row")
    both &= rows.reading("a DV on a dose row") == "counted"
    if not (outputs or both.any()):
        return rows
    if outputs and {"cens", "dvid"} & set(rows.columns):
        raise DataError("With outputs in columns, a CENS or a DVID could belong to any. Give each value its own row.")
    is_event = is_dose | (np.nan_to_num(evid) != 0)
    row, part = np.nonzero(np.column_stack([is_event, *[~is_event | both] * len(sources)]))
    cells, columns = rows.table.cells.iloc[row].copy(), rows.columns | {"dv": " or ".join(map(str, sources))}
    for name in (columns[role] for role in ("amt", "evid", "ss", "addl", "rate", "dur") if role in columns):
        cells[name] = cells[name].astype(object).where(part == 0, None)
    given = np.column_stack([np.full(rows.size, None), *(rows.table.text(name) for name in sources)])
    cells[columns["dv"]] = np.where(np.isnan(value := values[row, part - 1]) | (part == 0), given[row, part], value)
    if outputs:
        cells[columns.setdefault("dvid", "(output)")] = np.array(["", *sources], object)[part]
    return Rows(replace(rows.table, cells=cells), columns, rows.dialect)
