"""From a file or a DataFrame to a table of cells whose rows are labelled as the user sees them."""

import csv
import io
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError

MISSING = ("", ".", "na", "nan", "n/a", "#n/a", "null")
WHITESPACE = r"\s+"
HEADER_WITHIN = 100  # lines

_COMMA_NUMBER = r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?"
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"


def folded(name: object) -> str:
    """A column name, without what does not matter in comparing it."""
    return str(name).strip().lstrip("#@").strip().lower()


@dataclass(frozen=True)
class Table:
    """`cells` is indexed by the file's row numbers, or by the DataFrame's own labels."""

    cells: pd.DataFrame
    decimal: str = "."

    def text(self, column: Any) -> pd.Series:
        cells = self.cells[column]
        return cells.astype(object).where(cells.notna(), "").astype(str).str.strip()

    def numbers(self, column: Any) -> tuple[np.ndarray, np.ndarray]:
        """A column as floats with NaN for missing cells, and which cells are not finite numbers."""
        if pd.api.types.is_numeric_dtype(self.cells[column]):
            values = self.cells[column].to_numpy(float, na_value=np.nan)
            return values, np.isinf(values)
        codes, spellings = pd.factorize(self.text(column))
        values = np.array([self._number(text) for text in spellings], float)[codes]
        return np.where(np.isinf(values), np.nan, values), np.isinf(values)

    def _number(self, text: str) -> float:
        if text.lower() in MISSING:
            return np.nan
        if "_" in text or (self.decimal == "," and "." in text):
            return np.inf
        try:
            return float(text.replace(self.decimal, ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            return np.inf


def load_table(source: Any, wanted: Collection[str], decimal: str | None, encoding: str) -> Table:
    """`wanted` are column names by which the header is known. Empty rows are dropped."""
    if decimal not in (None, ".", ","):
        raise DataError(f'decimal must be "." or ",", not {decimal!r}.')
    if isinstance(source, pd.DataFrame):
        levels = [name for name in source.index.names if name is not None and name not in source.columns]
        frame = source.reset_index(level=levels) if levels else source
        return Table(frame[frame.notna().any(axis=1)], decimal or ".")
    if not (isinstance(source, (str | os.PathLike, io.TextIOBase))):
        raise DataError(f"Give a path, an open text file or a pandas DataFrame, not {type(source).__name__}.")
    try:
        text = source.read() if isinstance(source, io.TextIOBase) else Path(source).expanduser().read_text(encoding)
    except UnicodeError as error:
        raise DataError(
            f"{source} is not {encoding} text ({error}). Save it as CSV UTF-8, or name its encoding, as in "
            'encoding="cp1252". For a workbook, pass pandas.read_excel(path).'
        ) from None
    return _parse(text, {folded(name) for name in wanted}, decimal)


def _split(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        line, separator = " ".join(line.split()), " "
    return next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])


def _find_header(lines: list[str], wanted: set[str]) -> tuple[int, str]:
    """The line and separator that show the most wanted names; title lines may come before it."""

    def merit(candidate: tuple[int, str]) -> tuple[int, bool, bool]:
        cells = {folded(cell) for cell in _split(lines[candidate[0]], candidate[1])} - {""}
        # A title in prose may mention the names too, but is not split by a real separator.
        return len(wanted & cells), len(cells) > 1 and candidate[1] != WHITESPACE, bool(cells)

    return max(((n, each) for n in range(len(lines)) for each in (",", ";", "\t", "|", WHITESPACE)), key=merit)


def _parse(text: str, wanted: set[str], decimal: str | None) -> Table:
    if not text.strip():
        raise DataError("The file is empty. It needs a header, such as ID,TIME,DV, and a row per record.")
    lines = text.split("\n", HEADER_WITHIN)
    skipped, separator = _find_header([line.rstrip("\r") for line in lines[:HEADER_WITHIN]], wanted)
    names = [name.strip() for name in _split(lines[skipped].rstrip("\r"), separator)]
    try:
        # Blank lines stand in for the title, so that pandas numbers the lines as the file does.
        cells = pd.read_csv(
            io.StringIO("\n" * (skipped + 1) + "\n".join(lines[skipped + 1 :])),
            sep=separator,
            names=range(len(names) + 1),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = re.sub(r"Expected \d+ fields in line (\d+), saw (\d+)", r"Row \1 has \2 cells", str(error))
        raise DataError(
            f"{cause.rpartition('error: ')[2].strip()}, and the header has {len(names)} names. "
            "Look for a stray separator or quotation mark there."
        ) from None
    cells.index += 1
    filled = (cells != "").to_numpy()
    ragged = filled[:, -1] | (filled.any(axis=1) & ~filled[:, -2] & (separator == WHITESPACE))
    if ragged.any():
        raise DataError(
            f"Row {cells.index[ragged][0]} does not have one cell for each of the header's {len(names)} names. "
            'Look for a stray separator, and write "." for an empty cell between spaces.'
        )
    cells = cells[filled.any(axis=1)].iloc[:, :-1].set_axis(names, axis=1)
    return Table(cells.loc[:, cells.columns != ""], decimal or _decimal_mark(cells, separator))


def _decimal_mark(cells: pd.DataFrame, separator: str) -> str:
    """A comma if the numbers show one. Alone, 1,234 shows nothing, unless semicolons separate the cells."""
    spellings = pd.Series(pd.unique(cells.to_numpy().ravel()), dtype=object)
    commas = [text.strip() for text in spellings if "," in text and re.fullmatch(_COMMA_NUMBER, text.strip())]
    clear = sum(separator == ";" or not re.fullmatch(_THOUSANDS, text) for text in commas)
    points = sum(bool(re.fullmatch(r"\s*[+-]?\d*\.\d+\s*", text)) for text in spellings) if clear else 0
    return "," if clear > points else "."
