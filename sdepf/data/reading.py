"""`read_data`: from a source to a table, to the roles of its columns, to records in order."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..errors import DataError, listed
from .data import Data
from .dialects import DIALECTS, RULES
from .events import events
from .layouts import as_one_series, one_record_each
from .names import Naming, bare
from .order import in_order
from .roles import Roles
from .rows import Rows
from .skipping import records_only, refuse_empty
from .sources import load_table
from .table import Table
from .times import TimeReader, Times


def read_data(
    source: Any,
    *,
    dialect: Literal["nonmem", "monolix", "nlmixr2", "pmetrics", "plain"] | None = None,
    time_unit: str | None = None,
    date_order: Literal["dmy", "mdy", "ymd", "ydm"] | None = None,
    covariates: Literal["previous", "next", "linear"] | None = None,
    sort: bool = False,
    sheet: str | int | None = None,
    comment: str | Literal[False] | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8-sig",
    **columns: Any,
) -> Data:
    """Read repeated measurements, one row per record. Print the result to see how they were read.

    Parameters
    ----------
    source
        The path of a text file (perhaps compressed), a workbook or a Parquet file; an open text file; or a DataFrame.
    dialect
        Whose rules to follow where the tools differ. Without one, a table for which that matters is refused.
    time_unit
        The model's unit for durations, and for dates and clock times, which count from each subject's first record.
    date_order
        The order of day, month and year, where the dates do not show it.
    covariates
        What holds between two rows: the "previous" row's values, the "next" one's, or a "linear" change.
    sort
        Order each subject's rows by time even though the table has doses. Without doses, rows are always sorted.
        Rows at the same time keep their order, and a row stays with the reset above it.
    sheet
        The name of a workbook's sheet, or its position from 0, if several could hold the data.
    comment
        Skip the rows that start with this mark, or with False none. By default C and # do, if they can be nothing else.
    decimal, encoding
        For a file in which they cannot be told.
    **columns
        ``id=``, ``time=``, ``date=``, ``dv=``, ``dvid=``, ``mdv=``, ``cens=``, ``limit=``, ``evid=``, ``amt=``,
        ``cmt=``, ``rate=``, ``dur=``, ``addl=``, ``ii=``, ``ss=`` and ``occ=`` name the standard columns, which are
        otherwise found by their usual names. ``rate=False`` makes RATE a covariate. ``dv=`` may list several outputs.

    Returns
    -------
    Data

    Examples
    --------
    >>> print(sde.read_data(pd.DataFrame({"Plot": "A", "Day": [14, 21], "DV": [0.1, 0.3]}), id="Plot", time="Day"))
    """
    ways = dict.fromkeys(RULES["a covariate between rows"])
    for name, value, known in (("dialect", dialect, DIALECTS), ("covariates", covariates, ways)):
        if not (value is None or (isinstance(value, str) and value.lower() in known)):
            raise DataError(f"{name} must be one of {listed(map(repr, known))}, not {value!r}.")
    wanted = list(columns["dv"]) if pd.api.types.is_list_like(columns.get("dv")) else []
    naming = Naming.of(columns | ({"dv": wanted[0]} if wanted else {}), dialect and dialect.lower())
    rows = _rows(load_table(source, naming.merit, decimal, encoding, sheet), naming, wanted, comment)
    times, fields = TimeReader(rows, naming, time_unit, date_order).times(), events(rows)
    timeless = np.isnan(times.values)
    rows.refuse(timeless & (fields["kind"] != "missing"), "time", "but the record needs a time. Fill it in.")
    records = pd.DataFrame({"ID": rows.subjects[rows.subject], "TIME": times.values, **fields, "subject": rows.subject})
    records["CMT"] = records["CMT"].astype(fields["CMT"].dtype)  # pandas would give names alone a dtype of their own
    records = in_order(rows, records[~timeless] if timeless.any() else records, sort, times.clock_only)
    carrying = (covariates or rows.reading("a covariate between rows")).lower()
    how = carrying, (*_notes(rows, times, carrying),), rows.dialect, bool(covariates)
    return Data(rows.subjects.tolist(), records, rows.table, rows.columns, *how)


def _rows(table: Table, naming: Naming, wanted: list[Any], comment: str | bool | None) -> Rows:
    refuse_empty(table)
    names = list(table.cells.columns)
    outputs = list(dict.fromkeys(Naming.of({"dv": each}, None).candidates(names)["dv"][0] for each in wanted))
    leading = naming.leading([name for name in names if name not in outputs[1:]])
    table = records_only(table, leading, comment)
    columns = Roles(table, naming, leading).columns
    if "id" not in columns:
        table = as_one_series(table, columns, outputs, is_declared="id" in naming.declined)
    return one_record_each(Rows(table, columns, naming.dialect), outputs)


def _notes(rows: Rows, times: Times, covariates: str) -> Iterator[str]:
    columns = rows.columns
    if times.how:
        yield f"time is {times.how}"
    if rows.table.decimal == ",":
        yield "numbers have decimal commas"
    if rows.dialect not in (None, "plain"):
        yield f"read by the rules of {rows.dialect}"
    if covariates != "previous":
        yield "between two rows, covariates " + ("take the later row's value" if covariates == "next" else "are linear")
    if "adm" in columns and columns["adm"] != columns["cmt"]:
        yield f"doses go by {columns['adm']}, not by {columns['cmt']}; to change that, pass cmt={columns['cmt']!r}"
    for name in rows.table.cells.columns:
        if "amt" not in columns and bare(name) in ("dose", "amount") and name not in columns.values():
            yield f"{name} is read as a covariate; if it holds the doses, pass amt={name!r}"
