"""Repeated measurements, as read."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..errors import count_of, listed
from .dialects import reading
from .table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """Repeated measurements, as `read_data` returns them. Print it to see how the table was read.

    Attributes
    ----------
    subjects
        The IDs, in order of first appearance.
    records
        One row per record, by subject and in the order in which they act, indexed by position in ``table.cells``.
        ``kind`` is "observation", "missing", "dose" or "other", and ``reset`` marks EVID 3 and 4. The dosing and
        censoring columns are always there, with 0 (NaN for ``LIMIT``) where they do not apply. ADDL is not expanded.
    table
        The cells as they were read, in file order.
    columns
        The name in the table of each standard column that it has.
    covariates, dialect, notes
        The first two as in `read_data`; and what else the printout says about the reading.
    """

    subjects: list[Any]
    records: pd.DataFrame
    table: Table
    columns: dict[str, Any]
    covariates: str = "previous"
    notes: tuple[str, ...] = ()
    dialect: str | None = None
    states_covariates: bool = False  # whether `covariates` was given, which settles that rule

    def reading(self, rule: str) -> str:
        return reading(self.dialect, rule)

    def _rows(self, kind: str, always: list[str], if_given: list[str]) -> pd.DataFrame:
        rows = self.records[self.records["kind"] == kind].sort_index()
        given = [name for name in if_given if name.lower() in self.columns or (name == "SS" and rows[name].any())]
        return rows[always + given].reset_index(drop=True)

    @property
    def observations(self) -> pd.DataFrame:
        """``ID``, ``TIME``, ``DV`` and, if the table has them, ``DVID``, ``CENS`` and ``LIMIT``, in file order."""
        return self._rows("observation", ["ID", "TIME", "DV"], ["DVID", "CENS", "LIMIT"])

    @property
    def doses(self) -> pd.DataFrame:
        """``ID``, ``TIME``, ``AMT``, ``CMT`` and the table's other dosing columns, per dose record in file order."""
        return self._rows("dose", ["ID", "TIME", "AMT", "CMT"], ["RATE", "DUR", "ADDL", "II", "SS"])

    def where(self, position: int) -> str:
        """The row at this position in the file, as the user would look for it."""
        return f"Subject {self.records.at[position, 'ID']}, row {self.table.cells.index[position]}"

    def __repr__(self) -> str:
        records, count = self.records, self.records["kind"].value_counts()
        observed = records[records["kind"] == "observation"]
        skipped = self.table.skipped | {"without a time or a value": len(self.table.cells) - len(records)}
        sizes = {
            "subject": len(self.subjects),
            "observation": len(observed),
            "dose": count.get("dose", 0),
            "missing value": count.get("missing", 0),
        }
        also = {
            "censored": (records["CENS"] != 0).sum(),
            "further doses by ADDL": records["ADDL"].sum(),
            "resets": records["reset"].sum(),
            "other records (EVID 2 or MDV 1)": ((records["kind"] == "other") & ~records["reset"]).sum(),
            "dose rows whose DV is ignored": ((records["kind"] == "dose") & (records["DV"].abs() > 0)).sum(),
            "subjects without observations": len(self.subjects) - observed["subject"].nunique(),
        }
        outputs = observed["DVID"].value_counts(sort=False) if "dvid" in self.columns else {}
        details = {
            "outputs": listed(f"{label!r} ({n})" for label, n in outputs.items()),
            "other columns": listed(name for name in self.table.cells.columns if name not in self.columns.values()),
            "rows skipped": listed(f"{n} {reason}" for reason, n in skipped.items() if n),
        }
        lines = [
            f"Data: {listed(count_of(int(n), noun) for noun, n in sizes.items())}, "
            f"{count_of(sum(skipped.values()), 'row')} skipped",
            listed(f"{role.upper()} = {name!r}" for role, name in self.columns.items()),
            listed(f"{what}: {n}" for what, n in also.items() if n),
            *(f"{what}: {text}" for what, text in details.items() if text),
            *self.notes,
        ]
        return "\n  ".join(line for line in lines if line)
