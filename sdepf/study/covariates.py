"""A covariate's value on every row, from the cells that have one."""

import numpy as np
import pandas as pd

from ..data import Data


def filled_in(values: pd.Series, groups: np.ndarray, *ways: str) -> pd.Series:
    """Empty cells filled within their groups, by each of the `ways` in turn: "ffill" or "bfill"."""
    if not values.hasnans:
        return values.reset_index(drop=True)
    source = pd.Series(np.where(values.isna(), np.nan, np.arange(len(values))))
    for way in ways:
        source = source.groupby(groups).transform(way)
    return values.reset_index(drop=True).reindex(source.fillna(-1).astype(int)).reset_index(drop=True)


def _periods(data: Data) -> np.ndarray:
    return np.cumsum(data.records["reset"].to_numpy() | (np.diff(data.records["subject"], prepend=-1) != 0))


def completed(data: Data, values: pd.Series) -> pd.Series:
    """Numbers in record order, by the data's own rule for empty cells. A subject that has none keeps NaN."""
    if data.reading("an empty covariate") == "0":
        return values.fillna(0)
    if data.covariates == "linear":
        time, period = data.records["TIME"].reset_index(drop=True), _periods(data)
        (before, after), (since, until) = (
            [filled_in(each, period, way) for way in ("ffill", "bfill")]
            for each in (values, time.where(values.notna()))
        )
        share = ((time - since) / (until - since).where(until > since)).fillna(0)
        values = (before + share * (after - before)).fillna(before).fillna(after)
    return filled_in(values, data.records["subject"].to_numpy(), "ffill", "bfill")


def line_onward(data: Data, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By row, the intercept and the slope in time of the line through its value and the next row's."""
    time = data.records["TIME"].to_numpy()
    gaps = np.where(np.diff(_periods(data)) == 0, np.diff(time), 0)
    slope = np.append(np.diff(values) / np.where(gaps > 0, gaps, np.inf), 0)
    return values - slope * time, slope
