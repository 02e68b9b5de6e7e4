"""Real data sets. They keep the credit and licence of their sources: see CREDITS.md beside them."""

from pathlib import Path

from ..data import Data, read_data

_FOLDER = Path(__file__).parent


def soybean() -> Data:
    """Leaf weight per plant (g) against days since planting, in 48 plots (Davidian & Giltinan 1995)."""
    return read_data(_FOLDER / "soybean.csv", id="Plot", time="Time", dv="weight")


def theophylline() -> Data:
    """Serum concentration (mg/L) against hours since one oral dose (mg), in 12 subjects of weight ``WT``.

    Upton's data, in Boeckmann, Sheiner & Beal 1994.
    """
    return read_data(_FOLDER / "theoph.csv")


def ovary() -> Data:
    """Follicle counts against time in oestrous cycles, in 11 mares (Pierson & Ginther 1987)."""
    return read_data(_FOLDER / "ovary.csv", id="Mare", time="Time", dv="follicles")


def orange() -> Data:
    """Trunk circumference (mm) against age in days, in 5 orange trees (Draper & Smith 1998)."""
    return read_data(_FOLDER / "orange.csv", id="Tree", time="age", dv="circumference")
