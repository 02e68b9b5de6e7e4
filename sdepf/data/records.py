"""What the rows of a table mean: observations, doses and covariates, by subject and in time order."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ..errors import DataError, listed, suggest
from .table import Table, folded, load_table

SUPPORTED = ("id", "time", "dv", "amt", "evid", "cmt", "mdv", "dvid")
# Standard columns that would change the meaning of the records. They are refused when in use.
UNSUPPORTED = {
    **dict.fromkeys(("rate", "dur", "tinf"), "infusions"),
    **dict.fromkeys(("addl", "ii"), "repeated doses"),
    "ss": "steady-state doses",
    **dict.fromkeys(("cens", "limit"), "censored observations"),
}
SINGLE_VALUED = {
    "ytype": "name it with dvid= if it tells outputs apart",
    "adm": "name it with cmt= if it tells doses apart",
}


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Repeated measurements, as `read_data` returns them.

    Attributes
    ----------
    subjects
        The IDs, in order of first appearance.
    records
        Every row, by subject and in time order, indexed by its position in the file.
    table
        The cells as they were read, in file order.
    columns
        The name in the table of each standard column that it has.
    """

    subjects: list[Any]
    records: pd.DataFrame
    table: Table
    columns: dict[str, Any]

    def _rows(self, kind: str, columns: list[str]) -> pd.DataFrame:
        rows = self.records[self.records["kind"] == kind].sort_index()
        return rows[columns].reset_index(drop=True)

    @property
    def observations(self) -> pd.DataFrame:
        """``ID``, ``TIME`` and ``DV`` of each observation, in file order."""
        return self._rows("observation", ["ID", "TIME", "DV"])

    @property
    def doses(self) -> pd.DataFrame:
        """``ID``, ``TIME``, ``AMT`` and ``CMT`` of each dose, in file order."""
        return self._rows("dose", ["ID", "TIME", "AMT", "CMT"])

    def where(self, position: int) -> str:
        """The row at this position in the file, as the user would look for it."""
        return f"Subject {self.records.at[position, 'ID']}, row {self.table.cells.index[position]}"

    def __repr__(self) -> str:
        count = self.records["kind"].value_counts()
        roles = listed(f"{role.upper()} = {name!r}" for role, name in self.columns.items())
        others = listed(name for name in self.table.cells.columns if name not in self.columns.values())
        return (
            f"Data: {len(self.subjects)} subjects, {count.get('observation', 0)} observations, "
            f"{count.get('dose', 0)} doses, {count.get('missing', 0)} missing values\n"
            f"  {roles}" + (f"\n  other columns: {others}" if others else "")
        )


def read_data(
    source: Any,
    *,
    sort: bool = False,
    decimal: Literal[".", ","] | None = None,
    encoding: str = "utf-8-sig",
    **columns: Any,
) -> Data:
    """Read repeated measurements from a delimited text file or a DataFrame, one row per record.

    Parameters
    ----------
    source
        A path, an open text file or a DataFrame.
    sort
        Order each subject's rows by time even though the table has doses. Without doses, rows are
        always sorted. Rows at the same time keep their order.
    decimal, encoding
        For a file in which they cannot be told.
    **columns
        ``id=``, ``time=``, ``dv=``, ``amt=``, ``evid=``, ``cmt=``, ``mdv=`` and ``dvid=`` name the standard columns,
        which are otherwise found by those names in any letter case. ``rate=False``, for example, says
        that the column RATE is an ordinary covariate.
    """
    roles = (*SUPPORTED, *UNSUPPORTED, *SINGLE_VALUED)
    for role in columns:
        if role not in roles:
            raise DataError(f"read_data has no argument {role!r}. {suggest(role, roles, 'column arguments')}")
    columns = {role: name for role, name in columns.items() if name is not None}
    table = load_table(source, [columns.get(role, role) for role in ("id", "time", "dv")], decimal, encoding)
    if not len(table.cells):
        raise DataError("The table is empty: it has no rows of data. Give one row per observation or dose.")
    found = _find_columns(table, roles, columns)
    first = table.cells.columns[0]
    if folded(first) == "c" and first not in found.values():  # NONMEM's way to comment a row out
        table = Table(table.cells[table.text(first).str.upper().ne("C").to_numpy()], table.decimal)
    rows = _Rows(table, found)
    rows.refuse_summary()
    rows.refuse_unsupported()
    records = rows.in_time_order(rows.classify(), sort)
    return Data(pd.unique(rows.ids).tolist(), records, table, found)


def _find_columns(table: Table, roles: tuple[str, ...], named: dict[str, Any]) -> dict[str, Any]:
    names = list(table.cells.columns)
    found: dict[str, Any] = {}
    for role in sorted(roles, key=lambda role: role not in named):  # a named column is taken first
        wanted = named.get(role, role.upper())
        if wanted is False and role not in ("id", "dv"):
            continue
        free = [name for name in names if name not in found.values()]
        exact = [name for name in free if name == wanted]
        matches = exact or [name for name in free if folded(name) == folded(wanted)]
        if len(matches) > 1:
            raise DataError(
                f"The columns {listed(map(repr, matches))} could each be {role.upper()}. Rename all but one."
            )
        if matches:
            found[role] = matches[0]
        elif role in named or role in ("id", "dv"):
            raise DataError(
                f'The table has no column {wanted!r} to use as {role.upper()}. Name it with {role}="...". '
                + suggest(wanted, free, "columns")
            )
    return {role: found[role] for role in roles if role in found}


def _subject_ids(table: Table, column: Any) -> np.ndarray:
    """Whole numbers if every ID is written as one; otherwise text, so that 007 is not 7."""
    codes, spellings = pd.factorize(table.text(column))
    if (empty := np.isin(spellings, ("", "."))[codes]).any():
        raise DataError(f"Row {table.cells.index[empty][0]} has no {column}. Give every row its subject's ID.")
    if spellings.str.fullmatch(r"(?:0|-?[1-9]\d{0,17})(?:\.0+)?").all():
        whole = np.array([int(text.partition(".")[0]) for text in spellings])
        # Text such as 1.0 and 1.00 may be two subjects, as 1.1 and 1.10 are.
        if len(set(whole)) == len(whole) or table.cells[column].map(type).nunique() > 1:
            return whole[codes]
    return spellings.to_numpy(object)[codes]


class _Rows:
    """The standard columns of a table, with checks that name the subject and the row."""

    def __init__(self, table: Table, columns: dict[str, Any]) -> None:
        self.table, self.columns = table, columns
        self.ids = _subject_ids(table, columns["id"])

    def refuse(self, bad: np.ndarray, role: str, problem: str) -> None:
        if not bad.any():
            return None
        at, name = int(np.argmax(bad)), self.columns[role]
        cell = self.table.text(name).iloc[at]
        shown = repr(cell) if cell else "empty"
        raise DataError(f"Subject {self.ids[at]}, row {self.table.cells.index[at]}: {name} is {shown}, {problem}")

    def numbers(self, role: str, needed: Any = True) -> np.ndarray:
        if role not in self.columns:
            return np.full(len(self.ids), np.nan)
        values, bad = self.table.numbers(self.columns[role])
        remedy = {
            "time": "Give times as numbers, such as days since the start.",
            "dv": "Correct it, or leave the cell empty if the value is missing.",
        }.get(role, "Correct it, or leave the cell empty.")
        if any("," in cell or self.table.decimal == "," for cell in self.table.text(self.columns[role])[bad][:1]):
            remedy += ' Write no thousands separator, and name the decimal mark with decimal="," or ".".'
        self.refuse(bad & needed, role, f"which is not a finite number. {remedy}")
        return values

    def refuse_summary(self) -> None:
        last = self.ids == self.ids[-1]
        if last.sum() == 1 and str(self.ids[-1]).lower().rstrip(":s") in ("total", "sum", "mean", "average"):
            self.refuse(
                last, "id", "so the last row looks like a summary of the others. Delete it, or rename the subject."
            )

    def refuse_unsupported(self) -> None:
        for role in self.columns:
            otherwise = f"If the column means something else, pass {role}=False."
            if role in UNSUPPORTED:
                values, bad = self.table.numbers(self.columns[role])
                in_use = bad | (np.nan_to_num(values) != 0)
                self.refuse(in_use, role, f"but {UNSUPPORTED[role]} are not supported. {otherwise}")
            elif role in SINGLE_VALUED:
                labels = self.table.text(self.columns[role]).to_numpy(object)
                given = ~np.isin(labels, ("", ".", "0", "0.0"))
                several = given & (labels != labels[np.argmax(given)])
                self.refuse(several, role, f"unlike earlier rows: {SINGLE_VALUED[role]}. {otherwise}")

    def classify(self) -> pd.DataFrame:
        """The standard columns as numbers, and each row's `kind`."""
        amount, evid = self.numbers("amt"), self.numbers("evid")
        ignored = np.nan_to_num(self.numbers("mdv")) != 0
        has_amount = np.nan_to_num(amount) != 0
        evid = np.where(np.isnan(evid), has_amount, evid)
        self.refuse(np.isin(evid, (3, 4)), "evid", "but resets are not supported. Give each period its own ID.")
        self.refuse(~np.isin(evid, (0, 1, 2)), "evid", "but must be 0 (observation), 1 (dose) or 2 (other).")
        dose, measured = evid == 1, (evid == 0) & ~ignored
        self.refuse(
            dose & np.isnan(amount), "evid", 'but the row has no AMT. Fill it in, or name the column with amt="...".'
        )
        self.refuse(amount < 0, "amt", "but a dose cannot be negative. Correct it.")
        self.refuse(has_amount & ~dose, "amt", "but EVID is not 1. Set EVID to 1 for a dose, or AMT to 0.")

        dv = self.numbers("dv", needed=measured)
        kind = np.select([dose, measured & ~np.isnan(dv), measured], ["dose", "observation", "missing"], "other")
        time = self.numbers("time") if "time" in self.columns else np.zeros(len(dv))
        self.refuse(np.isnan(time) & (kind != "missing"), "time", "but the record needs a time. Fill it in.")
        compartment = np.nan_to_num(self.numbers("cmt", needed=dose))
        compartment = np.where(dose & (compartment == 0), 1, compartment)
        columns = {"ID": self.ids, "TIME": time, "DV": dv, "AMT": amount, "CMT": compartment, "kind": kind}
        output = self.table.text(self.columns["dvid"]).to_numpy(object) if "dvid" in self.columns else ""
        return pd.DataFrame({**columns, "DVID": output}).dropna(subset="TIME")

    def in_time_order(self, records: pd.DataFrame, sort: bool) -> pd.DataFrame:
        subject, time = pd.factorize(self.ids)[0][records.index], records["TIME"].to_numpy()
        if not sort and (records["kind"] == "dose").any():
            remedy = "With doses, the order of rows matters. Reorder them, or pass sort=True to order by ID and time."
            position, change = np.arange(len(self.ids)), np.diff(subject, prepend=0)
            returned = records.index[change < 0]
            self.refuse(np.isin(position, returned), "id", f"which comes back after another subject. {remedy}")
            backward = records.index[(change == 0) & (np.diff(time, prepend=-np.inf) < 0)]
            self.refuse(np.isin(position, backward), "time", f"which is before the row above it. {remedy}")
        return records.assign(subject=subject).iloc[np.lexsort((time, subject))]
